"""What a cell should be, given the others: filled gaps, expected values, and samples that keep a table's rules."""

import pickle

import numpy as np
import pandas as pd
import pytest

import latentd
from latentd_training import train
from support import assert_same_rows, correlated, pumps, shared

PRICES = {"bolt": 0.35, "nut": 0.2, "gear": 14.5, "belt": 7.25}
ROW = {"mode": "normal", "speed": 1500, "flow": 50.0, "pressure": 3.0, "vibration": 1.0, "valve open": True}


def orders(count, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"part": random.choice(list(PRICES), count), "ordered": random.integers(1, 200, count)})
    table["price"] = table.part.map(PRICES)
    table["shipped"] = random.binomial(table.ordered, 0.97)
    table["net"] = (table.price * table.ordered).round(2)
    table["freight"] = np.where(random.random(count) < 0.6, 0, random.lognormal(3, 1, count).round(2))
    table["total"] = (table.net + table.freight).round(2)
    table["weighed"] = random.choice(["yes", "no"], count)
    table["weight"] = np.where(table.weighed == "yes", random.lognormal(1, 0.5, count).round(3), np.nan)
    table["sensor"] = np.where(random.random(count) < 0.6, -200, random.normal(5, 1, count).round(1))
    return table


def broken_rules(table):
    kept = {
        "price": table.price == table.part.map(PRICES),
        "shipped": table.shipped <= table.ordered,
        "net": np.isclose(table.net, table.price * table.ordered, atol=0.006),
        "total": np.isclose(table.total, table.net + table.freight, atol=0.006),
        "weight": table.weight.isna() == (table.weighed == "no"),
    }
    return [name for name, holds in kept.items() if not holds.all()]


@pytest.fixture(scope="module")
def shop():
    return train(orders(2000))


def test_fill_is_near_the_truth_and_changes_no_given_cell(table_model):
    real = pd.DataFrame(pumps(1000, seed=1))[table_model.info().columns].astype({"valve open": object})
    gappy = real.mask(np.random.default_rng(0).random(real.shape) < 0.2)
    filled = pd.DataFrame(table_model.fill(gappy))
    assert filled.notna().all(axis=None) and ((filled == gappy) | gappy.isna()).all(axis=None)
    assert (filled["mode"] == real["mode"])[gappy["mode"].isna()].mean() > 0.97
    assert (filled.flow - real.flow)[gappy.flow.isna()].abs().median() < 1.2
    assert (filled.flow == filled.flow.round(1)).all()


def test_fill_keeps_what_the_model_has_never_seen(table_model):
    rows = [{**ROW, "mode": "Turbo", "speed": 1e9, "flow": None}, {**ROW, "mode": "IDLE", "flow": 50.123456}]
    filled = table_model.fill(rows)
    assert filled["mode"].tolist() == ["Turbo", "IDLE"] and filled["speed"][0] == 1e9
    assert np.isfinite(filled["flow"][0]) and filled["flow"][1] == 50.123456
    with pytest.raises(latentd.InvalidInput, match="valve open"):
        table_model.fill([{**ROW, "valve open": "ajar"}])
    assert [len(column) for column in table_model.fill([]).values()] == [0] * 6


def test_the_best_guess_is_a_median_and_never_a_code(shop):
    rows = orders(300, seed=1).assign(freight=np.nan, total=np.nan, sensor=np.nan)
    filled = pd.DataFrame(shop.fill(rows))
    assert filled.freight.median() == 0 and filled.sensor.between(4, 6).all()
    assert pd.DataFrame(shop.fill(rows, seed=0)).sensor.between(0, 10).all()
    assert set(broken_rules(filled)) == {"weight"}  # which had gaps, and has none now


def test_draws_show_the_uncertainty_and_depend_on_the_rows_number_alone(array_model):
    rows = np.repeat(correlated(1, seed=1), 1000, axis=0)
    rows[:, :2] = np.nan
    drawn = array_model.fill(rows, seed=1)
    assert (drawn[:, 2:] == rows[:, 2:]).all() and drawn[:, 0].std() == pytest.approx(0.47, rel=0.25)
    assert np.median(drawn[:, 0]) == pytest.approx(array_model.fill(rows[:1])[0, 0], abs=0.08)
    np.testing.assert_allclose(array_model.fill(rows[:5], seed=1, offset=990), drawn[990:995], atol=1e-3)
    assert not np.allclose(array_model.fill(rows, seed=2), drawn)


@pytest.mark.parametrize("seed", [None, 1])
def test_whole_rows_between_the_gappy_ones_change_nothing(array_model, seed):
    whole = correlated(40_000, seed=1)  # enough to be filled in several parts
    gappy = np.where(np.arange(whole.shape[1]) == 0, np.nan, whole)
    is_gappy = np.random.default_rng(0).random((len(whole), 1)) < 0.01
    filled = array_model.fill(np.where(is_gappy, gappy, whole), seed=seed)
    np.testing.assert_allclose(filled, np.where(is_gappy, array_model.fill(gappy, seed=seed), whole), atol=1e-3)


@pytest.mark.parametrize("flow", [20.0, 65.0, 5000.0])
def test_expected_is_what_fill_gives_however_wrong_the_cell_is(table_model, flow):
    ((cause,),) = table_model.score([{**ROW, "flow": flow}], explain=5).causes
    assert cause == ("flow", flow, table_model.fill([{**ROW, "flow": None}])["flow"][0])
    assert 45 < cause.low < 49 < cause.expected < 51 < cause.high < 55
    assert pickle.loads(pickle.dumps(cause)).high == cause.high


def test_two_wrong_cells_are_both_hidden_and_an_ordinary_row_keeps_one_cause(table_model):
    both, ordinary, category = table_model.score(
        [{**ROW, "flow": 150, "pressure": 9}, ROW, {**ROW, "mode": "idle"}], explain=6
    ).causes
    assert {cause.column: cause.expected for cause in both} == pytest.approx({"flow": 50, "pressure": 3}, rel=0.06)
    assert len(ordinary) == 1
    assert category == [("mode", "idle", "normal")] and category[0].low is None


def test_numbers_that_are_extreme_together_do_not_excuse_each_other():
    patients = pd.read_csv(shared("tables/hypothyroid.csv"), na_values="?")
    model = train(patients, label_column="Target", normal=["negative"])
    causes = model.score(patients[patients.TSH >= 140], explain=1).causes
    assert len(causes) > 20 and np.mean([row[0].column == "TSH" for row in causes]) > 0.9


def test_a_code_is_never_expected(shop):
    causes = [row[0] for row in shop.score(orders(50, seed=1).assign(sensor=40), explain=1).causes]
    assert all(cause.column == "sensor" and 4 < cause.expected < 6 for cause in causes)


def test_samples_keep_rules_spikes_and_tails(shop):
    real, drawn = orders(2000), shop.sample(5000, seed=0).to_pandas()
    assert not broken_rules(drawn)
    assert (drawn.freight == 0).mean() == pytest.approx(0.6, abs=0.05) and drawn.freight.min() == 0
    assert (drawn.sensor == -200).mean() == pytest.approx(0.6, abs=0.05)
    assert (drawn.weight == real.weight.max()).sum() <= 1 and drawn.weight.max() > real.weight.quantile(0.995)
    assert shop.score(drawn).anomaly.mean() < 0.03
    assert len(drawn.merge(real)) <= 5 + len(orders(5000, seed=1).merge(real)) * 1.5


@pytest.mark.parametrize("options", [{"like": orders(20, seed=1)}, {"prior": "normal"}])
def test_samples_from_codes_keep_rules_too(shop, options):
    assert not broken_rules(shop.sample(500, seed=0, **options).to_pandas())


@pytest.mark.parametrize(
    "given", [{"part": "gear"}, {"price": 7.25, "shipped": 150}, {"weight": 2.34567}, {"Weight": None}]
)
def test_samples_have_the_given_values_and_keep_the_rules(shop, given):
    drawn = shop.sample(300, seed=0, given=given).to_pandas()
    assert not broken_rules(drawn) and drawn.ordered.nunique() > 5
    for name, value in given.items():
        assert (drawn[name.lower()].isna() if value is None else drawn[name] == value).all()


def test_the_other_columns_follow_the_given_ones(table_model):
    drawn = table_model.sample(500, seed=0, given={"flow": 80}).to_pandas()
    assert (drawn["mode"] == "boost").mean() > 0.95 and drawn.speed.median() == pytest.approx(2400, abs=40)
    part = table_model.sample(5, seed=0, offset=495, given={"flow": "80"}).rows
    assert_same_rows(part, {name: drawn[name].to_numpy()[495:] for name in drawn}, atol=0.11)


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"mode": "turbo"}, "one of"),
        ({"colour": "red"}, "colour"),
        ({"flow": "much"}, "expected a number"),
        ({"flow": None}, "never was"),
        ({"flow": [1, 2]}, "one value"),
        ({"flow": 1, "FLOW": 2}, "twice"),
        ("flow=3", "must map"),
    ],
)
def test_wrong_given_values_are_named(table_model, given, problem):
    with pytest.raises(latentd.InvalidInput, match=problem):
        table_model.sample(1, given=given)


def test_a_fleet_is_filled_explained_and_drawn_on_each_machines_scale():
    sizes = {"small": 1, "middle": 30, "large": 1000}
    machine = np.resize(list(sizes), 900)
    fleet = pd.DataFrame((correlated(900, columns=3) + 10) * [[sizes[name]] for name in machine], columns=list("abc"))
    model = train(fleet.assign(machine=machine), group="machine")
    rows = [{"a": None, "b": 11 * size, "c": 11 * size, "machine": name} for name, size in sizes.items()]
    filled = model.fill(rows)["a"]
    np.testing.assert_allclose(filled / list(sizes.values()), 10.9, atol=0.3)
    for (cause,), value in zip(model.score([{**row, "a": 1e5} for row in rows], explain=1).causes, filled, strict=True):
        assert cause.low < cause.expected == pytest.approx(value, rel=1e-3) and cause.high < 1.2 * value
    drawn = model.sample(200, seed=0, given={"machine": "middle", "a": 270}).to_pandas()
    assert set(drawn.machine) == {"middle"} and set(drawn.a) == {270} and drawn.b.median() == pytest.approx(276, abs=9)


def test_rules_hold_no_training_row():
    random = np.random.default_rng(0)
    people = pd.DataFrame({name: random.integers(100, 999, 40) for name in "abc"}).assign(
        who=[f"p{i}" for i in range(40)]
    )
    model = train(people.loc[people.index.repeat(4)], epochs=1, categorical=["who"])
    assert not [rule for rule in model.manifest.guessing.rules if getattr(rule, "keys", ())]


def test_a_wide_table_is_filled_and_drawn_several_columns_at_a_time():
    model, real = train(correlated(600, columns=150)), correlated(50, seed=1, columns=150)
    gappy = np.where(np.random.default_rng(0).random(real.shape) < 0.2, np.nan, real)
    assert np.abs(model.fill(gappy) - real)[np.isnan(gappy)].mean() < 0.5  # the median's is 0.8
    drawn = model.sample(50, seed=0, given={"0": 1.5}).rows
    assert (drawn[:, 0] == 1.5).all() and drawn[:, 1:].mean() > 0.3


def test_images_and_released_tables_say_why_they_cannot_fill(image_model, images):
    with pytest.raises(latentd.Unsupported, match="only tables"):
        image_model.fill(images[:1])
    with pytest.raises(latentd.Unsupported, match="given is for tables"):
        image_model.sample(1, given={"0": 1})
    released = map(
        latentd.load, sorted(path.parent for path in shared("../released").glob("format-1/*/explainer.onnx"))
    )
    model = next(released)
    for call in (lambda: model.fill([]), lambda: model.sample(1, given={"0": 1})):
        with pytest.raises(latentd.Unsupported, match="Retrain"):
            call()
