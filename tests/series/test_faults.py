"""Planted faults, and rows that only look like faults."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from latentd_training import train
from logs import DAY, part, plant, row_of
from support import shared

AT = 5 * DAY + 20


def test_normal_rows_hold_the_rate_and_raise_no_incident(plant_model, plant_state, later):
    for rate in (0.01, 0.05):
        result = plant_model.score(later, state=plant_state, false_alarm_rate=rate)
        assert rate / 5 < result.anomaly.mean() < 1.5 * rate
    assert result.incidents == []


def spike(log):
    log["bearing"][AT] += 12


def frozen(log):
    log["bearing"][AT : AT + 300] = log["bearing"][AT - 1]


def dead(log):
    log["bearing"][AT : AT + 300] = np.nan


def broken_relation(log):
    log["flow"][AT : AT + 40] += 10


def noise(log):
    log["bearing"][AT : AT + 200] += np.random.default_rng(0).normal(size=200) * 2


def shift_that_ends(log):
    log["bearing"][AT : AT + 900] += 8


def unseen_category(log):
    log["valve"][AT : AT + 5] = "jammed"


@pytest.mark.parametrize(
    ("fault", "columns", "rows"),
    [
        (spike, ["bearing"], 1),
        (frozen, ["bearing"], 300),
        (dead, ["bearing"], 300),
        (broken_relation, ["flow", "demand"], 40),
        (noise, ["bearing"], 200),
        (shift_that_ends, ["bearing"], 900),
        (unseen_category, ["valve"], 5),
    ],
)
def test_a_fault_is_one_incident_with_its_cause(plant_model, plant_state, later, fault, columns, rows):
    fault(later)
    result = plant_model.score(later, state=plant_state)
    (incident,) = result.incidents
    start, end = row_of(incident.start, later), row_of(incident.end, later)
    assert AT <= start < AT + 20 and abs(end - (AT + rows)) < 50
    assert incident.causes[0].column in columns
    assert (incident.open, incident.rows, result.course.opened_at) == (False, end - start + 1, [start])
    assert result.anomaly[start] and incident.p_value < 0.002


def test_a_normal_value_at_the_wrong_hour_is_found(plant_model, plant_state, later):
    noon = slice(6 * DAY + 30, 6 * DAY + 114)
    later["flow"][noon] += 2 * (later["demand"][noon.start] - later["demand"][noon]) * 0.95
    later["demand"][noon] += (later["demand"][noon.start] - later["demand"][noon]) * 0.95
    (incident,) = plant_model.score(later, state=plant_state).incidents
    cause = incident.causes[0]
    assert noon.start < row_of(incident.start, later) < noon.start + 42
    assert cause.column in ("demand", "flow") and cause.expected > 1.2 * cause.observed


def test_a_lasting_change_stays_open_and_hides_no_new_fault(plant_model, plant_state, later):
    later["bearing"][AT:] += 15
    later["flow"][AT + 700] += 25
    later["demand"][AT + 1400 : AT + 1440] = later["demand"][AT + 1399]
    result = plant_model.score(later, state=plant_state)
    assert [(each.causes[0].column, each.open) for each in result.incidents] == [
        ("bearing", True),
        ("flow", False),
        ("demand", False),
    ]
    assert result.anomaly[[AT, AT + 700]].all() and result.anomaly[AT:].sum() < 200


def test_faults_that_repeat_are_each_an_incident(plant_model, plant_state, later):
    rows = list(range(300, 2800, 350))
    later["bearing"][rows] += 15
    assert plant_model.score(later, state=plant_state).course.opened_at == rows


def test_a_slow_decline_is_one_incident_and_few_alarms(plant_model, plant_state, later):
    later["bearing"] -= np.linspace(0, 6, len(later["time"]))
    result = plant_model.score(later, state=plant_state)
    (incident,) = result.incidents
    assert incident.open and incident.causes[0].column == "bearing"
    assert incident.causes[0].observed < incident.causes[0].expected
    assert result.anomaly.mean() < 0.04


def test_gaps_and_missing_cells_are_no_faults(plant_model, plant_state, later):
    random = np.random.default_rng(0)
    for column in ("demand", "bearing"):
        later[column][random.random(len(later[column])) < 0.02] = np.nan
    kept = random.random(len(later["time"])) > 0.02
    kept[1000:1250] = False
    result = plant_model.score(part(later, kept), state=plant_state)
    assert result.incidents == [] and result.anomaly.mean() < 0.02


def test_the_first_rows_of_a_series_hold_the_rate_and_show_a_fault(plant_model):
    log = plant(6000, 5000)
    starts = [plant_model.score(part(log, slice(start, start + 20))) for start in range(0, 6000, 20)]
    assert np.mean([result.anomaly for result in starts]) < 0.02
    assert np.mean([result.anomaly[0] for result in starts]) < 0.03
    log["bearing"][0] += 10
    assert plant_model.score(part(log, slice(1))).anomaly.all()


def test_rows_without_a_time_are_judged_alone(plant_model, later):
    del later["time"]
    result = plant_model.score(later)
    assert result.state is None and result.anomaly.mean() < 0.025
    np.testing.assert_allclose(plant_model.score(part(later, slice(None, None, -1))).score[::-1], result.score, 1e-5)


def test_a_stated_range_always_raises_an_alarm(later):
    model = train(plant(400), range=["bearing=50:63.5"], epochs=1)
    later["bearing"][[900, 901]] = 63.6
    result = model.score(later, explain=1, false_alarm_rate=1e-9)
    np.testing.assert_array_equal(result.anomaly, later["bearing"] > 63.5)
    assert result.causes[900][0].column == "bearing" and 900 in result.course.opened_at


@pytest.mark.parametrize("rises", [np.full(2000, 0.25), np.random.default_rng(0).uniform(1, 2, 2000)])
def test_a_meter_is_followed_by_its_increments(rises):
    log = plant(2000)
    log["meter"] = np.where(np.arange(2000) // 50 == 30, 0, rises).cumsum()
    model = train(part(log, slice(1000)), epochs=1)
    (incident,) = model.score(part(log, slice(1000, None))).incidents
    cause = incident.causes[0]
    assert 1500 <= row_of(incident.start, log) < 1510
    assert cause.column == "meter" and 0 < cause.expected - cause.observed < 2


@pytest.fixture(scope="module")
def real():
    """Twelve days of a web service's load, which has a daily peak, and the model of the days before."""
    folder = shared("series/wsd/99")
    log = pq.read_table(folder / "train.parquet").to_pydict()
    log = {"time": np.array(log["time"], "datetime64[s]"), "value": np.array(log["x0"])}
    before, after = part(log, slice(8 * 1440)), part(log, slice(8 * 1440, None))
    model = train(before, epochs=1)
    return model, model.score(before).state, after


def real_frozen(values):
    values[2000:2400] = values[1999]


def real_missing_peak(values):
    day = values[1440 + values[1440:2880].argmin() :][:1440]  # from one night to the next
    day[:] = np.minimum(day, np.quantile(day, 0.3) + 0.1 * (day - np.quantile(day, 0.3)))


def real_decline(values):
    values -= np.linspace(0, 2.5 * values.std(), len(values))


@pytest.mark.parametrize("fault", [real_frozen, real_missing_peak, real_decline])
def test_a_fault_planted_in_real_data_is_one_incident(real, fault):
    model, state, log = real
    assert model.score(log, state=state).incidents == []
    log = {**log, "value": log["value"].copy()}
    fault(log["value"])
    (incident,) = model.score(log, state=state).incidents
    assert incident.open == (fault is real_decline)
