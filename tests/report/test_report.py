"""What the report concludes and draws."""

import numpy as np
import pandas as pd
import pytest

import latentd
from latentd_batch.evaluating import evaluate_sources
from latentd_files.sources import find_sources
from latentd_report.conclusion import conclude
from latentd_report.figures import detection
from latentd_report.kinds import image_insides, table_insides
from latentd_report.kinds.choice import view_of
from latentd_report.page import render
from latentd_report.subject import gather
from latentd_runtime import trained_rows
from latentd_training import train
from support import correlated, pumps


def subject_of(model, file, **options):
    return gather(view_of(model), {}, find_sources([str(file)]), **options)


def test_the_roc_curve_leaves_out_rows_without_a_label_as_evaluate_does(table_model, tmp_path):
    frame = pd.DataFrame(pumps(90, seed=1)).assign(state=["ok", "bad", None] * 30)
    frame["pressure"] += np.tile([0, 1, 3], 30)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    labels = {"label_column": "state", "normal": ["ok"]}
    figures = evaluate_sources(table_model, find_sources([str(tmp_path)]), **labels)
    caption = detection.detection_section(subject_of(table_model, tmp_path, **labels)).pictures[1].caption
    assert f"AUROC {figures.auroc:.3f}" in caption and f"{figures.false_alarm_rate:.1%} false alarms" in caption
    with pytest.raises(latentd.InvalidInput, match="no row has a normal label"):
        subject_of(table_model, tmp_path, label_column="state", normal=["okay"])


def test_original_rows_are_shown_as_they_are(tmp_path):
    random = np.random.default_rng(0)
    model = train({"flag": random.integers(0, 2, 50), "cost": random.normal(1e5, 1e4, 50)}, epochs=1)
    (tmp_path / "rows.csv").write_text("flag,cost\n2,123456\n")
    assert table_insides.row_section(subject_of(model, tmp_path)).grids[0].rows[0] == ["original", "(unseen)", "123456"]


def test_a_file_without_a_header_may_have_gaps_that_training_had_not(array_model, tmp_path):
    rows = correlated(20)
    rows[3, 2] = np.nan
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", header=False, index=False)
    assert "Latent space" in render(subject_of(array_model, tmp_path))


@pytest.mark.parametrize(
    "convert",
    [lambda rows: rows[..., None], lambda rows: rows > 99, lambda rows: (rows.astype(np.int16) - 128) * 250],
    ids=["one channel", "booleans", "int16"],
)
@pytest.mark.filterwarnings("error:overflow")
def test_arrays_of_any_pixel_type_get_heat_maps(convert, tmp_path):
    np.save(tmp_path / "rows.npy", convert(np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8)))
    items = subject_of(train(tmp_path, epochs=1, false_alarm_rate=0.9), tmp_path).items
    assert items and all(item.details()["picture"].startswith("data:image/jpeg") for item in items)


def test_arithmetic_names_no_label_for_items_without_one(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8)
    np.savez(tmp_path / "rows.npz", X=pixels, y=[np.nan, 1] * 10)
    subject = subject_of(train(tmp_path, normal=["", 1], epochs=1), tmp_path)
    assert "dark items" in image_insides.path_section(subject).pictures[-1].caption


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("flow", lambda values: values, None),
        ("flow", lambda values: 50.1, "flow has died: it stands at 50.1 in the last 200 rows"),
        ("flow", lambda values: np.nan, "flow has died: it has no reading in the last 200 rows"),
        ("vibration", lambda values: np.nan, "vibration has died"),
        ("pressure", lambda values: values + 3, "pressure has drifted"),
        ("mode", lambda values: "turbo", "mode has drifted: 100% of the last 200 rows"),
    ],
)
def test_a_column_that_has_drifted_or_died_is_named(table_model, tmp_path, column, change, words):
    rows = pd.DataFrame(pumps(1000, seed=1))
    rows.loc[800:, column] = change(rows[column][800:])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    warnings = conclude(subject_of(table_model, tmp_path)).warnings
    assert [warning[: len(words or "")] for warning in warnings] == ([words] if words else [])


def test_the_file_with_the_most_alarms_is_named(table_model, tmp_path):
    for name, shift in (("a", 0), ("b", 2)):
        rows = pd.DataFrame(pumps(100, seed=1))
        rows.assign(pressure=rows.pressure + shift).to_csv(tmp_path / f"{name}.csv", index=False)
    assert "b.csv has the most: 100 of its 100 rows" in conclude(subject_of(table_model, tmp_path)).reading


@pytest.mark.parametrize("levels", [None, 3], ids=["measurements", "rows that often repeat"])
def test_rows_that_were_trained_on_are_recognised_and_new_ones_are_not(levels):
    old, new = (correlated(20_000, seed) for seed in (0, 1))
    if levels:
        old, new = ((levels * rows[:, :6]).round() for rows in (old, new))
    for rows, share in ((old[::-1], 1), (np.vstack([old[:5000], new[:5000]]), 0.5), (new, 0)):
        found = trained_rows.share_trained_on(trained_rows.sketch(old), trained_rows.row_hashes(rows))
        assert found == pytest.approx(share, abs=0.07)
