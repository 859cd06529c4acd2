import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from numpy.random import default_rng

import latentd
from latentd_files.sources import find_sources
from latentd_runtime.kinds.table.spellings import short_spellings
from latentd_runtime.model import Model
from latentd_runtime.recalibration import recalibrated
from latentd_training import train
from latentd_training.data.splits import folds_of
from latentd_training.kinds.table.sums import SumByOwner
from latentd_training.settings import resolve_settings
from support import correlated, dataset_of


def plant(count, seed):
    random = default_rng(seed)
    load = random.normal(size=count)
    return pd.DataFrame(
        {
            "hours": np.abs(40 + 12 * load).round(),
            "gain": np.where(random.random(count) < 0.9, 0, random.exponential(8000, count)).round(),
            "balance": random.normal(size=count),
            "level": np.where(random.random(count) < 0.02, -200, 50 + 5 * load + random.normal(size=count)),
            "ratio": 2.97578 + 1e-5 * random.integers(-2, 3, count) * (random.random(count) < 0.1),
            "leak": 0.3137 + 1e-4 * random.normal(size=count),
            "offset": np.full(count, 0.31),
        }
    )


@pytest.fixture(scope="module")
def model():
    return train(plant(2000, 0), range={"balance": (-2.5, None), "LEVEL": "-300:62"}, epochs=30)


@pytest.mark.parametrize(
    "written",
    [
        {"ratio": 2.98},
        {"ratio": np.float32(2.976)},
        {"ratio": 3},
        {"leak": 0.31},
        {"leak": 0.3, "offset": 0.3},
    ],
    ids=str,
)
def test_a_value_written_with_fewer_digits_is_no_anomaly(model, written):
    rows = plant(1000, 1)
    assert model.score(rows.assign(**written)).anomaly.mean() <= model.score(rows).anomaly.mean() + 0.005


@pytest.mark.parametrize(("column", "value"), [("leak", 0), ("offset", 0), ("ratio", 2.99), ("leak", 0.32)])
def test_another_value_in_a_steady_column_is_an_alarm(model, column, value):
    result = model.score(plant(100, 1).assign(**{column: value}), explain=1)
    assert result.anomaly.all() and np.mean([causes[0].column == column for causes in result.causes]) > 0.9


def test_only_spellings_that_would_look_strange_are_kept():
    noise = default_rng(0).normal(size=1000)
    assert short_spellings(noise, 1) == short_spellings((20 + noise).round(1), 1) == {}
    assert short_spellings(np.full(9, 0.125), 1e-4).keys() >= {0.1, 0.12, 0.13}
    assert short_spellings(np.full(9, 1.4), 1e-4) == {} and short_spellings(np.full(9, 123456.0), 1)[123000] == 123456


@pytest.mark.parametrize(("column", "value"), [("hours", -5), ("gain", -0.01), ("balance", -2.6), ("level", 62.1)])
def test_an_impossible_value_is_an_alarm_at_any_rate_and_its_cause(model, column, value):
    rows = plant(200, 1).query("balance > -2.5 and level < 62").assign(**{column: value})
    result = model.score(rows, explain=1, false_alarm_rate=1e-6)
    assert result.anomaly.all() and {causes[0].column for causes in result.causes} == {column}


def test_a_limit_itself_and_a_known_marker_are_possible(model):
    rows = plant(200, 1).assign(gain=-0.0, balance=-2.5, level=-200)
    assert not model.score(rows, false_alarm_rate=1e-6).anomaly.any()
    assert 0.002 < model.score(plant(3000, 2).query("balance > -2.5 and level < 62")).anomaly.mean() < 0.02


def test_impossible_rows_do_not_raise_the_threshold_in_calibrate(model, tmp_path, caplog):
    rows = plant(1000, 3).query("balance > -2.5 and level < 62")
    rows.iloc[:50, 0] = -5
    rows.to_csv(tmp_path / "rows.csv", index=False)
    calibrated = Model(recalibrated(model, find_sources([str(tmp_path / "rows.csv")])))
    assert calibrated.threshold == pytest.approx(model.threshold, rel=0.3) and "50 rows have a value" in caplog.text


def test_few_rows_do_not_rule_out_a_sign_and_a_range_allows_it():
    assert dataset_of(plant(300, 0)).schema.columns[0].limits is None
    assert dataset_of(plant(2000, 0), range="hours=-10:").schema.columns[0].limits == (-10, None)


def test_rows_outside_a_range_are_left_out_of_training(caplog):
    rows = plant(300, 0)
    data = dataset_of(rows, range=["level=0:"])
    assert len(data.tensor) == (rows["level"] > 0).sum() and not data.schema.columns[3].specials
    assert f"leaving out {(rows['level'] < 0).sum()} rows" in caplog.text


@pytest.mark.parametrize(
    ("stated", "problem"),
    [
        ("hours", "COLUMN=LOW:HIGH"),
        ("hours=5", "COLUMN=LOW:HIGH"),
        ("hours=9:1", "COLUMN=LOW:HIGH"),
        ("hours=nan:1", "COLUMN=LOW:HIGH"),
        ("ours=0:1", "no such column"),
        ("hours=0:1", "of its values are outside"),
        ("mode=0:1", "read as numbers"),
    ],
)
def test_a_range_that_makes_no_sense_is_refused(stated, problem):
    with pytest.raises(latentd.InvalidInput, match=problem):
        dataset_of(plant(100, 0).assign(mode="on"), range=stated)


def test_a_new_range_replaces_only_that_of_its_column(tmp_path):
    (tmp_path / "settings.toml").write_text('range = ["a=0:1", "b=0:1"]')
    assert resolve_settings({"range": "B=2:3"}, tmp_path / "settings.toml", None)[0].range == ["a=0:1", "B=2:3"]


def test_every_row_of_a_small_table_is_a_reference_and_calibrates():
    """Whichever rows are held out from the network, rows like them are normal."""
    places = np.repeat(default_rng(0).normal(size=(25, 4)) * 10, 4, axis=0)
    model = train(places + default_rng(1).normal(size=places.shape), epochs=20)
    p_values = model.score(places).p_value
    assert model.manifest.calibration.rows == 100 and p_values.min() > 0.3


def test_folds_are_blocks_of_equal_size_that_share_out_every_class():
    labels = np.repeat([0, 1], [2400, 600])
    folds = folds_of(labels)
    assert np.bincount(folds).tolist() == [600] * 5 and np.bincount(folds[labels == 1]).tolist() == [120] * 5
    assert np.count_nonzero(np.diff(folds)) < 100


@pytest.mark.parametrize("count", [60, 3000])
def test_no_serving_file_holds_a_training_row(count):
    rows = correlated(count)
    graph = onnx.load_from_string(train(rows, epochs=1).files.graphs["scorer.onnx"]).graph
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    arrays = [onnx.numpy_helper.to_array(tensor) for tensor in tensors if tensor.dims]
    centres = next(array for array in arrays if array.shape == (min(count, 1024), 10))
    standard = (rows - np.quantile(rows, 0.5, axis=0, method="lower")) / rows.std(axis=0)
    assert 0.02 < min(np.abs(standard - centre).max(axis=1).min() for centre in centres) < 0.4


def test_sums_by_owner_agree_with_a_matrix_where_it_would_be_too_large():
    owners, features = torch.from_numpy(default_rng(0).integers(-1, 300, 700)), torch.randn(5, 700)
    summed = SumByOwner(owners, 300)
    assert summed.matrix is None
    torch.testing.assert_close(summed(features), features @ (owners[:, None] == torch.arange(300)).float())


def test_the_size_of_a_model_grows_in_proportion_to_its_columns():
    def wide(columns):
        random = default_rng(0)
        rows = {f"flag {index}": random.integers(0, 2, 60) for index in range(columns)}
        return rows | {f"x {index}": np.append(random.normal(size=59), np.nan) for index in range(columns)}

    narrow, broad = (train(wide(columns), epochs=1) for columns in (200, 600))
    assert sum(map(len, broad.files.graphs.values())) < 3 * sum(map(len, narrow.files.graphs.values()))
    result = broad.score(wide(600) | {"flag 77": [2] * 60}, explain=1)
    assert result.anomaly.all() and {causes[0].column for causes in result.causes} == {"flag 77"}
