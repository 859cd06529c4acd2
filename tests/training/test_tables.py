import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng

import latentd
from latentd_batch.evaluating import evaluate_sources
from latentd_files.blocks import ReadPlan
from latentd_files.reading import read_blocks
from latentd_files.sources import find_sources
from latentd_runtime.kinds.table.schema import CategoryColumn
from latentd_training import train
from latentd_training.data import examples
from latentd_training.data.splits import split
from support import correlated, dataset_of, pumps, read_rows, shared

COUNT = 600
NOISE = default_rng(0).normal(size=COUNT)


def reading_of(name, values, **settings):
    schema = dataset_of({"other": NOISE, name: values}, **settings).schema
    return schema.left_out.get(name) or schema.columns[1]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("n", np.arange(COUNT), "a row counter"),
        ("n", default_rng(1).permutation(COUNT) + 5000, "a row counter"),
        ("t", np.arange(COUNT) * 0.1, "a row counter"),
        ("CustomerId", default_rng(2).integers(10**6, 10**7, COUNT), "an identifier"),
        ("order", [f"A{row // 3}" for row in range(COUNT)], "an identifier"),
        ("invoice", [f"C{row}" if row % 9 == 0 else str(row) for row in range(COUNT)], "an identifier"),
        ("note", [f"seen by the night shift {row}" for row in range(COUNT)], "free text"),
        ("x", 1.7e9 + default_rng(3).exponential(60, COUNT).cumsum(), "a date or time"),
        ("x", 20240101 + np.arange(COUNT) % 28, "a date or time"),
        ("x", pd.date_range("2024-01-01", periods=COUNT, tz="UTC"), "a date or time"),
        ("x", [f"{row % 5 + 1} March 2024" for row in range(COUNT)], "a date or time"),
        ("x", [f"{row % 24}:00" for row in range(COUNT)], "a date or time"),
        ("x", [None] * COUNT, "no values"),
    ],
)
def test_columns_that_would_flag_every_new_row_are_left_out(name, values, reason):
    assert reading_of(name, values) == reason


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("price", np.sort(default_rng(4).integers(10**4, 10**7, COUNT))),
        ("hour", np.arange(COUNT) % 24),
        ("response time", default_rng(5).exponential(size=COUNT)),
        ("bytes", default_rng(6).integers(1e9, 2e9, COUNT)),
        ("share", [f"{value:.1f}%" for value in NOISE]),
    ],
)
def test_measurements_are_kept_as_numbers(name, values):
    assert reading_of(name, values).deviation > 0


def test_options_override_what_a_column_is_taken_for():
    assert reading_of("n", np.arange(COUNT), numeric="N").high == COUNT - 1
    assert reading_of("zip", ["007", "007", "010"] * (COUNT // 3), categorical="zip").categories == ["007", "010"]
    assert reading_of("x", NOISE, ignore="X") == "ignored"
    assert isinstance(reading_of("flag", NOISE > 0), CategoryColumn)
    with pytest.raises(latentd.InvalidInput, match="no such column"):
        reading_of("x", NOISE, ignore="y")


@pytest.mark.parametrize("marker", [-200, 9999])
def test_a_far_out_repeated_value_does_not_distort_the_scale(marker):
    values = np.where(np.arange(COUNT) % 10, 20 + NOISE, marker)
    assert (reading_of("x", values).specials, reading_of("x", values).deviation) == ([marker], pytest.approx(1, 0.1))
    declared = reading_of("x", values, missing=f"{marker}.0")
    assert declared.has_missing and not declared.specials


def test_text_in_a_number_column_is_refused_with_its_place(tmp_path):
    frame = pd.DataFrame({"a": NOISE, "b": NOISE.astype(object)})
    frame.to_csv(tmp_path / "1.csv", index=False)
    frame.loc[41, "b"] = "error"
    frame.to_csv(tmp_path / "2.csv", index=False)
    with pytest.raises(latentd.InvalidInput, match=r"2.csv, row 41 .*'b'.*--missing"):
        dataset_of(tmp_path)
    assert dataset_of(tmp_path, missing="ERROR").schema.columns[1].has_missing


def test_two_labels_need_normal_and_labels_compare_by_value():
    rows = {"x": NOISE, "y": (np.arange(COUNT) % 10 == 0).astype(float)}
    with pytest.raises(latentd.InvalidInput, match="--normal"):
        dataset_of(rows, label_column="y")
    with pytest.raises(latentd.InvalidInput, match="no row has the label"):
        dataset_of(rows, label_column="y", normal=[0, 2])
    assert [len(dataset_of(rows, label_column="Y", normal=normal).tensor) for normal in ("0", [0, 1])] == [540, 600]


@pytest.mark.parametrize("nothing", ["None", "-", ""])
def test_a_label_that_means_no_fault_is_not_taken_for_a_gap(nothing):
    rows = {"x": NOISE, "failure": np.where(np.arange(COUNT) % 10, nothing, "Leak")}
    with pytest.raises(latentd.InvalidInput, match="--normal"):
        dataset_of(rows, label_column="failure")
    assert len(dataset_of(rows, label_column="failure", normal=nothing).tensor) == 540


def test_a_file_without_a_header_must_keep_its_width(tmp_path):
    frame = pd.DataFrame({"x": NOISE, "y": -NOISE, "sex": ["M", "F"] * (COUNT // 2)})
    frame.to_csv(tmp_path / "rows.csv", header=False, index=False)
    frame.to_csv(tmp_path / "wider.csv", header=False)
    model = train(tmp_path / "rows.csv", epochs=1)
    assert len(model.score(read_rows(tmp_path / "rows.csv"))) == COUNT
    with pytest.raises(latentd.InvalidInput, match="expected 3 columns, got 4"):
        model.score(read_rows(tmp_path / "wider.csv"))


def test_a_model_remembers_the_decimal_mark(tmp_path):
    (tmp_path / "rows.tsv").write_text(
        "a\tb\n" + "".join(f"1.{row:03}\t{row % 7}\n" for row in default_rng(7).integers(0, 999, 50))
    )
    wanted = ReadPlan.by(train(tmp_path / "rows.tsv", decimal="comma", epochs=1).info())
    assert next(read_blocks(find_sources([str(tmp_path)])[0], wanted)).rows.columns["a"].min() >= 1000


def test_a_table_past_the_cap_trains_on_a_seeded_sample_of_blocks(monkeypatch, caplog):
    monkeypatch.setattr(examples, "MOST_ROWS", 5120)
    rows = np.arange(200_000.0)[:, None]
    first, again, other = (dataset_of(rows, seed=seed).tensor[:, 0] for seed in (0, 0, 1))
    assert len(first) == 5120 and (first == again).all() and (first != other).any()
    assert first.max() > 190_000 and (np.diff(first) == 1).mean() > 0.9 and "5,120 of the 200,000" in caplog.text


def test_held_out_rows_are_contiguous_blocks_that_leave_every_class():
    labels = np.repeat(np.arange(40), 100)
    parts = split(len(labels), labels, default_rng(8))
    assert sorted(np.concatenate(parts)) == list(range(4000)) and len(set(labels[parts.training])) == 40
    assert (np.diff(split(4000, labels * 0, default_rng(9)).calibration) > 1).sum() <= 9


@pytest.mark.parametrize("sizes", [[10] * 10, [3000, 50, 1950]])
def test_every_class_keeps_most_of_its_rows_for_training(sizes):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    for seed in range(50):
        training = split(len(labels), labels, np.random.default_rng(seed)).training
        assert (np.bincount(labels[training], minlength=len(sizes)) >= 0.5 * np.array(sizes)).all()


@pytest.mark.parametrize(
    "rows",
    [
        correlated(30),
        correlated(40, columns=300),
        np.column_stack([correlated(300), np.full(300, 5.0), np.zeros(300)]),
        np.random.default_rng(0).standard_cauchy((500, 4)),
        correlated(300) * 1e200,
        correlated(300) + 1e12,
        np.repeat(correlated(8), 40, axis=0)[np.random.default_rng(0).permutation(320)],
        np.ones((50, 3)),
        correlated(200, columns=1),
    ],
    ids=["30 rows", "wide", "constant", "heavy tails", "huge", "offset", "duplicates", "all alike", "one column"],
)
def test_awkward_tables_give_finite_sensible_scores(rows):
    model = train(rows)
    usual, far = model.score(rows), model.score(rows[:1] + 1000 * (np.ptp(rows, axis=0) + 1))
    assert np.isfinite(usual.score).all() and usual.anomaly.mean() < 0.1 and far.anomaly[0]
    nudged = model.score(rows[:20] + 0.001 * (np.ptp(rows, axis=0) == 0))
    assert nudged.score.max() < 2 * usual.score.max() and np.isfinite(model.sample(10, seed=0).rows).all()


def test_a_table_of_categories_alone_learns_their_combinations():
    kinds = default_rng(10).integers(0, 4, 2000)
    rows = {
        "a": [f"a{kind}" for kind in kinds],
        "b": [f"b{kind}" for kind in kinds],
        "c": [f"c{code}" for code in default_rng(11).integers(0, 200, 2000)],
    }
    model = train(rows)
    assert model.score(
        {"a": ["a0", "a0", "a0"], "b": ["b0", "b1", "b0"], "c": ["c1", "c1", "new"]}
    ).anomaly.tolist() == [False, True, True]
    drawn = model.sample(3000, seed=0).rows
    assert (
        len(set(drawn["c"])) > 180
        and np.mean([a[1] == b[1] for a, b in zip(drawn["a"], drawn["b"], strict=True)]) > 0.8
    )


def test_a_column_that_often_brings_new_categories_keeps_the_rate():
    def visits(seed):
        random = np.random.default_rng(seed)
        return {"x": random.normal(size=4000), "page": [f"p{code}" for code in random.zipf(1.7, 4000)]}

    model = train(visits(0))
    assert model.score(visits(1)).anomaly.mean() < 0.02 and model.score([{"x": 7, "page": "p1"}]).anomaly[0]


def test_samples_are_valid_rows_with_the_datas_spread_and_no_copies(table_model):
    real, drawn = pd.DataFrame(pumps(4000)), pd.DataFrame(table_model.sample(4000, seed=0).rows)
    assert set(drawn["mode"]) == set(real["mode"]) and drawn["speed"].dtype == int and drawn["valve open"].dtype == bool
    assert (drawn["flow"] == drawn["flow"].round(1)).all() and 0.02 < drawn["vibration"].isna().mean() < 0.09
    numbers = ["speed", "flow", "pressure", "vibration"]
    ratios = drawn[numbers].quantile([0.25, 0.75]).diff().iloc[1] / real[numbers].quantile([0.25, 0.75]).diff().iloc[1]
    assert ratios.between(0.8, 1.25).all() and drawn["flow"].corr(drawn["speed"]) > 0.95 and len(drawn.merge(real)) < 10


def test_from_keeps_the_schema_and_settings_and_learns_the_new_rows(tmp_path):
    train(pumps(500), tmp_path / "old", ignore="vibration", latent=3, false_alarm_rate=0.05)
    moved = {**pumps(500, seed=1), "mode": ["reverse"] * 500, "added": NOISE[:500]}
    model = train(moved, from_model=tmp_path / "old")
    assert model.info().columns == latentd.load(tmp_path / "old").info().columns
    assert (model.info().latent_size, model.info().false_alarm_rate) == (3, 0.05) and model.score(
        moved
    ).anomaly.mean() < 0.1


def test_weights_steer_what_is_learned():
    far = np.arange(2000) % 2 == 0
    model = train({"x": default_rng(12).normal(size=2000) + 10 * far, "w": np.where(far, 9, 1)}, weight_column="w")
    assert model.info().columns == ["x"] and 0.8 < (model.sample(1000, seed=0).rows["x"] > 5).mean() < 0.97


@pytest.mark.parametrize("conditional", [False, True])
def test_a_label_picks_the_class_of_table_samples(conditional):
    model = train(pumps(2000), label_column="mode", conditional=conditional)
    assert (
        np.median(model.sample(200, seed=0, label="IDLE").rows["speed"])
        < 800
        < 2000
        < np.median(model.sample(200, seed=0, label="boost").rows["speed"])
    )
    assert (
        model.score({name: column for name, column in pumps(500, seed=1).items() if name != "mode"}).anomaly.mean()
        < 0.05
    )


@pytest.mark.parametrize("labelled", [1, 100])
def test_samples_follow_the_rows_without_a_label_too(labelled):
    marked = np.arange(1000) < labelled
    rows = {"x": np.random.default_rng(0).normal(size=1000), "worn": marked, "note": np.where(marked, "worn", "")}
    model = train(rows, label_column="note", normal=["", "worn"], epochs=60)
    assert model.sample(500, seed=0).rows["worn"].mean() == pytest.approx(marked.mean(), abs=0.06)


def test_a_rare_label_in_a_long_table_picks_its_class():
    rare = np.arange(40_000) % 1000 == 0
    x = np.random.default_rng(0).normal(size=40_000) + 8 * rare
    rows = {"x": x, "kind": np.where(rare, "rare", "usual")}
    model = train(rows, label_column="kind", normal=["rare", "usual"], epochs=2)
    codes, drawn = model.encode(rows).mean, model.sample(100, seed=0, label="rare").latent.mean(0)
    assert np.linalg.norm(drawn - codes[rare].mean(0)) < 0.5 * np.linalg.norm(drawn - codes[~rare].mean(0))


@pytest.mark.parametrize(
    ("name", "settings", "least_auroc"),
    [
        ("hypothyroid.csv", {"label_column": "Target", "normal": "negative"}, 0.92),
        (
            "ai4i2020.csv",
            {"label_column": "Machine_failure", "normal": 0, "ignore": ["TWF", "HDF", "PWF", "OSF", "RNF"]},
            0.82,
        ),
    ],
)
def test_public_tables_train_and_score_untouched(name, settings, least_auroc):
    figures = evaluate_sources(
        train(shared(f"tables/{name}"), **settings), find_sources([str(shared(f"tables/{name}"))])
    )
    assert figures.auroc > least_auroc and figures.false_alarm_rate < 0.02


def test_the_air_quality_log_is_read_as_its_authors_meant():
    schema = dataset_of(shared("tables/AirQualityUCI.csv")).schema
    assert list(schema.left_out) == ["Date", "Time"] and all(column.specials == [-200] for column in schema.columns)
    assert schema.columns[0].high == 11.9
