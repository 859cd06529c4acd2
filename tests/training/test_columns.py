"""What becomes of a column, on the evidence of its values."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import latentd
from latentd_runtime.kinds.table.schema import DATE, DATE_PARTS
from latentd_training import train
from support import dataset_of, read_rows, run

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=360)
TIMES = pd.date_range("2025-01-01", periods=360, freq="6h")


def left_out(**columns):
    return dataset_of({**{name: list(values) for name, values in columns.items()}, "flow": NOISE}).schema.left_out


@pytest.mark.parametrize(
    "values",
    [
        ["Separator 1", "Separator 2"],
        ["Marker 12", "Decanter 3", "Junction 5", "Octane 95", "Mayfair 1"],
        ["1.2.3", "1.2.4", "1.10.12"],
        ["10.0.0.1", "10.0.0.2"],
        ["1:10", "1:20", "1:50"],
        ["3-2-1", "4-4-2"],
        ["2 marbles", "3 decks"],
    ],
)
def test_text_that_only_resembles_a_date_is_learned(values):
    assert left_out(x=RANDOM.choice(values, 360)) == {}


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%d.%m.%y", "%d/%m/%Y %H.%M", "%m/%d/%y", "%d-%b-%Y", "%B %d, %Y", "%a %b %d %H:%M:%S %Y"),
        *("%H:%M", "%H.%M.%S", "%Y%m%dT%H%M%S", "%I:%M %p", "%b-%y", "%Y-%m"),
    ],
)
def test_dates_are_left_out_however_they_are_spelled(spelling):
    assert left_out(x=TIMES.strftime(spelling)) == {"x": DATE}


@pytest.mark.parametrize("name", ["key_force", "force key", "id", "motor_id", "serial_delay", "index", "time", "day"])
def test_a_name_alone_leaves_no_measurement_out(name):
    assert left_out(**{name: (500 + 40 * NOISE).round()}) == {}


PARTS = {"year": TIMES.year, "month": TIMES.month, "day": TIMES.day, "hour": TIMES.hour}


@pytest.mark.parametrize(
    ("names", "parts"),
    [
        ("Year Month Day Hour", "year month day hour"),
        ("YY MM DD hh", "year month day hour"),
        ("Tag Monat Jahr", "day month year"),
        ("rok miesiąc dzień godzina", "year month day hour"),
        ("a b c", "month day year"),
        ("year month", "year month"),
        ("month", "month"),
    ],
)
def test_a_date_in_parts_is_left_out(names, parts):
    pairs = list(zip(names.split(), parts.split(), strict=True))
    assert left_out(**{name: PARTS[part] for name, part in pairs}) == {name: DATE_PARTS[part] for name, part in pairs}


def test_parts_are_found_in_shuffled_rows_and_as_names_of_months():
    times = TIMES[RANDOM.permutation(360)]
    assert list(left_out(year=times.year, month=times.strftime("%b"), day=times.day)) == ["year", "month", "day"]


def test_a_year_or_an_hour_that_describes_a_row_is_learned():
    assert left_out(year=RANDOM.integers(1950, 2020, 360), hour=TIMES.hour, doors=RANDOM.integers(2, 6, 360)) == {}


def test_inspect_lists_what_is_left_out(models):
    assert run("inspect", models / "pumps").stdout.count("left out: ") == 3


@pytest.mark.parametrize(
    ("values", "gap"), [(["None", "Leak"], False), (["None", "2.5", "7"], True), (["None", "True", "False"], True)]
)
def test_none_is_a_category_only_among_text(values, gap):
    assert dataset_of({"x": values * 30}).schema.columns[0].has_missing == gap


def test_a_model_of_format_1_keeps_its_gaps_and_respelled_categories(tmp_path):
    def rows(none, plan, ratio, check, name):
        cells = {"fault": [none, "Leak", none], "plan": [plan, "free", "free"], "ratio": ["x", ratio, "x"]}
        return {**{key: column * 20 for key, column in cells.items()}, name: [check, "no", "no"] * 20}

    as_it_was_read = rows(None, "$1000", "1.5", "✓".encode().decode("cp1252"), "Δp".encode().decode("cp1252"))
    wanted = train(as_it_was_read, tmp_path / "new", epochs=2).score(as_it_was_read).score
    manifest = shutil.copytree(tmp_path / "new", tmp_path / "old") / "model.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text("utf-8")), "format": 1}))
    assert (latentd.load(tmp_path / "old").score(rows("None", "$1,000", "1,5", "✓", "Δp")).score == wanted).all()


def test_text_numbers_read_alike_in_files_and_frames(tmp_path):
    speed = (1000 + 300 * NOISE).round()
    text = {
        "speed": [f"{value:,.0f}".replace(",", ".") for value in speed],
        "flow": [f"{v:.2f}".replace(".", ",") for v in NOISE],
    }
    pd.DataFrame(text).to_csv(tmp_path / "rows.csv", sep=";", index=False)
    numbers = {"speed": speed, "flow": NOISE.round(2)}
    np.testing.assert_array_equal(dataset_of(text).tensor, dataset_of(numbers).tensor)
    model = train(tmp_path / "rows.csv", epochs=1)
    from_file = read_rows(tmp_path / "rows.csv", columns=list(text), by_model=True)
    assert (model.score(text).score == model.score(numbers).score).all() and model.info().decimal == "comma"
    assert (model.score(from_file).score == model.score(numbers).score).all()
    with pytest.raises(latentd.InvalidInput, match="decimals or thousands"):
        train(numbers, epochs=1).score([{"speed": "1,499", "flow": 0}])


def test_training_can_skip_bad_rows_and_says_how_many(tmp_path, caplog):
    lines = [f"{value:.2f},{['on', 'off'][row % 2]}" for row, value in enumerate(NOISE)]
    (tmp_path / "clean.csv").write_text("\n".join(["x,mode", *lines]))
    bad = ["oops,never", "1,on,extra", "inf,on", '2,"open']
    (tmp_path / "dirty.csv").write_text("\n".join(["x,mode", *lines[:50], *bad, *lines[50:]]))
    with pytest.raises(latentd.InvalidInput, match="row 51"):
        dataset_of(tmp_path / "dirty.csv")
    clean, dirty = dataset_of(tmp_path / "clean.csv"), dataset_of(tmp_path / "dirty.csv", on_bad_row="skip")
    assert dirty.schema == clean.schema and (dirty.tensor == clean.tensor).all()
    assert caplog.text.count("skipped 2 bad rows") == 2 and "dirty.csv, row 50" in caplog.text
