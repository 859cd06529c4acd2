"""Finding the time, and reading it as users write it."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import latentd
from latentd.packing import pack
from latentd_runtime.kinds.series.dates import parse
from latentd_runtime.kinds.series.schema import SECOND
from latentd_runtime.kinds.series.times import TimeCodec
from latentd_training import train
from latentd_training.kinds.series.kind import SeriesKind
from logs import DAY, MACHINES, fleet, part, plant
from support import dataset_of, shared

BERLIN = ZoneInfo("Europe/Berlin")


def schema_of(data, **settings):
    """None for a table."""
    kind = dataset_of(data, **settings)
    return kind.series.schema if isinstance(kind, SeriesKind) else None


def with_times(log, **spellings):
    moments = log["time"].astype(datetime)
    rest = {name: values for name, values in log.items() if name != "time"}
    return {name: [spell(moment) for moment in moments] for name, spell in spellings.items()} | rest


@pytest.mark.parametrize(
    ("text", "order", "moment"),
    [
        ("2024-03-09T14:05:06.5Z", "dmy", "2024-03-09 14:05:06.500000+00:00"),
        ("2024/3/9 2:05 PM", "dmy", "2024-03-09 14:05:00"),
        ("03/09/2024 12:05:06 am", "mdy", "2024-03-09 00:05:06"),
        ("09.03.24 14.05.06", "dmy", "2024-03-09 14:05:06"),
        ("09/03/24 14", "dmy", "2024-03-09 14:00:00"),
        ("09/Mar/2024:14:05:06 -0700", "mdy", "2024-03-09 14:05:06-07:00"),
        ("Sat, 9 Mar 2024 14:05:06 GMT", "mdy", "2024-03-09 14:05:06+00:00"),
        ("Sat Mar  9 14:05:06 CET 2024", "dmy", "2024-03-09 14:05:06+01:00"),
        ("March 9th, 2024", "dmy", "2024-03-09 00:00:00"),
        ("2024-03-09 14:05:06,250 UTC", "dmy", "2024-03-09 14:05:06.250000+00:00"),
        ("2024-03-09 24:00", "dmy", "2024-03-10 00:00:00"),
        ("2024-03", "dmy", "2024-03-01 00:00:00"),
    ],
)
def test_dates_are_read_as_typed(text, order, moment):
    assert str(parse(text, order)) == moment


@pytest.mark.parametrize("text", ["31/02/2024", "2024-03-09 25:00", "1.2.3", "14:05", "soon", ""])
def test_other_text_is_no_date(text):
    with pytest.raises(ValueError):
        parse(text, "dmy")


@pytest.mark.parametrize(
    "spellings",
    [
        {"when": str},
        {"stamp": lambda moment: moment.strftime("%m/%d/%Y %I:%M %p")},
        {"Date": lambda moment: moment.strftime("%d/%m/%Y"), "Time": lambda moment: moment.strftime("%H.%M.%S")},
        {"Time": lambda moment: moment.time(), "Date": lambda moment: moment.replace(hour=0, minute=0)},
        {"ts": lambda moment: moment.replace(tzinfo=UTC).timestamp()},
        {"ts": lambda moment: int(moment.replace(tzinfo=UTC).timestamp()) * 10**9},
        {"time": lambda moment: int(moment.strftime("%Y%m%d%H%M"))},
        {name: lambda moment, name=name: getattr(moment, name) for name in ("year", "month", "day", "hour", "minute")},
    ],
)
def test_auto_finds_the_time_the_step_and_the_season(spellings):
    log = plant(5 * DAY, 28 * DAY)
    rows = with_times(log, **spellings)
    schema = schema_of(rows)
    assert (set(schema.time.columns), schema.step, schema.season) == (set(spellings), 600 * SECOND, "daily")
    codec = TimeCodec(schema.time)
    ticks = codec.read(codec.columns_in(pack(rows))).ticks
    np.testing.assert_array_equal(ticks, log["time"].astype("datetime64[us]").astype(int))


def test_the_air_quality_log_is_a_series_with_a_weekly_season():
    schema = schema_of(shared("tables/AirQualityUCI.csv"))
    assert (schema.time.columns, schema.step, schema.season) == (["Date", "Time"], 3600 * SECOND, "weekly")


def test_auto_keeps_other_rows_apart_and_says_why(caplog):
    log, random = plant(600), np.random.default_rng(0)
    assert schema_of(log, time="none") is None and schema_of(log, ignore=["time"]) is None
    assert schema_of(part(log, random.permutation(600))) is None
    assert schema_of({**part(log, random.permutation(600)), "time": log["time"]}) is None
    assert "don't resemble" in caplog.text
    assert schema_of(fleet(MACHINES, 200)) is None and "add --group machine" in caplog.text
    assert schema_of(part(log, slice(None, None, -1))).step == 600 * SECOND


def test_a_named_time_may_be_any_count_in_any_order():
    log = {**plant(400), "time": np.arange(400) * 0.5}
    model = train(part(log, np.random.default_rng(0).permutation(400)), time="TIME", epochs=1)
    log["bearing"][300] += 20
    assert [incident.start for incident in model.score(log).incidents] == [150.0]


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {"time": "tme"}, "no such column"),
        ({}, {"time": "valve"}, "expected a date and time"),
        ({}, {"time": "time", "group": "time"}, "both the time and the group"),
        ({"time": ["2024-01-01"] * 200}, {"time": "time"}, "the same time"),
        ({"time": ["10:00"] * 200}, {"time": "time"}, "need a date"),
        ({"time": ["2024-01-01"] * 50 + [None] * 150}, {"time": "time"}, "at least 100 rows"),
    ],
)
def test_a_time_that_cannot_work_is_refused(change, settings, message):
    with pytest.raises(latentd.InvalidInput, match=message):
        schema_of({**plant(200), **change}, **settings)


def test_a_bad_time_names_its_row(plant_model):
    log = with_times(plant(5), time=str)
    log["time"][3] = "2024-13-01 00:00"
    with pytest.raises(latentd.InvalidInput) as caught:
        plant_model.score(log)
    assert (caught.value.row, caught.value.column) == (3, "time")


def test_every_container_gives_the_same_scores(plant_model):
    log = plant(300)
    wanted = plant_model.score(log).score
    for rows in (pd.DataFrame(log), pd.DataFrame(log).to_dict("records"), with_times(log, time=datetime.isoformat)):
        np.testing.assert_array_equal(plant_model.score(rows).score, wanted)


def test_the_hour_that_repeats_in_autumn_is_not_late(plant_model):
    log = plant(200, 299 * DAY + 50)
    aware = with_times(log, time=lambda moment: moment.replace(tzinfo=UTC).astimezone(BERLIN))
    naive = {**aware, "time": [moment.replace(tzinfo=None) for moment in aware["time"]]}
    assert len(set(naive["time"])) == 194
    result = plant_model.score(naive)
    assert result.course.late_rows == 0
    np.testing.assert_array_equal(result.score, plant_model.score(aware).score)


def test_seasons_follow_the_local_clock_and_a_moment_may_be_in_any_zone():
    def local(log):
        return with_times(log, time=lambda moment: moment.replace(tzinfo=BERLIN).isoformat())

    model = train(local(plant(10 * DAY)), epochs=1)
    winter, summer = local(plant(5 * DAY, 14 * DAY)), local(plant(5 * DAY, 182 * DAY))
    assert np.median(model.score(summer).score) < 1.2 * np.median(model.score(winter).score)
    winter["bearing"][300] += 15
    wanted = model.score(winter)
    assert wanted.incidents[0].start.utcoffset() == timedelta(hours=1)
    for zone in (UTC, ZoneInfo("Asia/Tokyo")):
        result = model.score({**winter, "time": [datetime.fromisoformat(t).astimezone(zone) for t in winter["time"]]})
        np.testing.assert_array_equal(result.score, wanted.score)
        assert result.incidents == wanted.incidents


def test_irregular_steps_are_learned_as_normal():
    random = np.random.default_rng(0)
    log = part(plant(40 * DAY), random.random(40 * DAY) < 0.5)
    log["time"] = log["time"] + random.integers(0, 300, len(log["time"])).astype("timedelta64[s]")
    model = train(part(log, slice(1500)), epochs=1)
    log["bearing"][2200] += 15
    result = model.score(part(log, slice(1500, None)))
    assert result.course.opened_at == [700] and result.anomaly.mean() < 0.04
