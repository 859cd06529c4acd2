import json

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.random import default_rng
from sklearn.metrics import roc_auc_score

import latentd
from latentd_training import train
from support import correlated, run

COLUMNS = list("abcdef")


def payments(count, seed, **shifts):
    rows = pd.DataFrame(default_rng(seed).normal(size=(count, 6)), columns=COLUMNS).assign(shop="web")
    return rows.assign(**{name: rows[name] * 0.3 + shift for name, shift in shifts.items()})


def frauds(count, seed):
    """Too near the normal rows to be found without verdicts."""
    return payments(count, seed, a=1.7, b=-1.7)


REJECTED = pd.concat(
    [payments(10, 5).assign(c=lambda rows: rows["c"] * 3 + np.tile([-9, 9], 5)), payments(1, 6).assign(shop="kiosk")]
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("feedback")
    reviewed = [frauds(20, 1).assign(verdict="Anomaly"), REJECTED.assign(verdict="normal"), payments(3, 7)]
    pd.concat(reviewed).assign(note="any text").to_csv(folder / "verdicts.csv", index=False)
    payments(1500, 0).to_csv(folder / "normal.csv", index=False)
    train(folder / "normal.csv", folder / "plain", epochs=20)
    train(folder / "normal.csv", folder / "taught", from_model=folder / "plain", feedback=folder / "verdicts.csv")
    return folder


@pytest.fixture(scope="module")
def plain(folder):
    return latentd.load(folder / "plain")


@pytest.fixture(scope="module")
def taught(folder):
    return latentd.load(folder / "taught")


def test_confirmed_anomalies_teach_the_model_and_the_rate_holds(plain, taught):
    rows, is_fraud = pd.concat([payments(5000, 2), frauds(300, 3)]), np.arange(5300) >= 5000
    before, after = plain.score(rows), taught.score(rows)
    assert roc_auc_score(is_fraud, after.score) > max(0.97, roc_auc_score(is_fraud, before.score) + 0.1)
    assert after.anomaly[is_fraud].mean() > 0.25 > 0.1 > before.anomaly[is_fraud].mean()
    assert 0.003 < after.anomaly[~is_fraud].mean() < 0.02


def test_anomalies_that_no_verdict_covers_are_still_found(taught):
    assert taught.score(payments(200, 4, a=-7)).anomaly.mean() > 0.95
    assert taught.score(payments(5, 4).assign(shop="van")).anomaly.all()


def test_rejected_alarms_stay_quiet_but_worse_rows_do_not(plain, taught):
    assert plain.score(REJECTED).anomaly.mean() > 0.8 and not taught.score(REJECTED).anomaly.any()
    assert taught.score(REJECTED.assign(e=12)).anomaly.all()


@pytest.mark.parametrize("verdict", ["anomaly", "normal"])
def test_one_verdict_is_enough_for_an_array(verdict):
    row = np.array([[1.6, 1.6, 1.6, 0.3, 0.3, 0.3]]) * (1 if verdict == "anomaly" else 9)
    feedback = {**{str(index): cells for index, cells in enumerate(row.T)}, "verdict": [verdict]}
    model = train(correlated(600, columns=6), feedback=feedback, epochs=10)
    assert model.score(row).anomaly[0] == (verdict == "anomaly")


def test_no_serving_file_holds_a_verdict_row_and_export_drops_them(folder, taught):
    run("export", folder / "taught", "--out", folder / "shipped")
    assert (folder / "taught/history/verdicts.json").exists() and not (folder / "shipped/history").exists()
    graph = onnx.load(folder / "shipped/scorer.onnx").graph
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    arrays = [onnx.numpy_helper.to_array(tensor) for tensor in tensors if len(tensor.dims) == 2]
    (pardons,) = (array.T[:, :6] / -2 for array in arrays if array.shape[0] == 8 and 8 < array.shape[1] <= 11)
    normal = pd.concat([payments(1500, 0), REJECTED])[COLUMNS]
    standard = ((REJECTED[COLUMNS] - normal.median()) / normal.std()).to_numpy()
    assert 0.15 < min(np.linalg.norm(standard - middle, axis=1).min() for middle in pardons) < 1.5


def test_from_carries_verdicts_forward_or_says_that_it_cannot(folder, caplog):
    changed = frauds(20, 1)[:1].assign(verdict="normal")
    facts = train(payments(100, 8), from_model=folder / "taught", feedback=changed, epochs=1).manifest.training
    assert (facts["confirmed_anomalies"], facts["rejected_alarms"]) == (19, 12) and "forward 31" in caplog.text
    run("export", folder / "taught", "--out", folder / "bare")
    facts = train(payments(100, 8), from_model=folder / "bare", epochs=1).manifest.training
    assert "rejected_alarms" not in facts and "31 verdicts can't be carried forward" in caplog.text


def test_a_confirmed_anomaly_in_the_data_is_not_learned_as_normal(caplog):
    rows = pd.concat([payments(100, 0), payments(2, 1, a=50)])
    model = train(rows, feedback=rows[-2:].assign(verdict="anomaly"), epochs=1)
    assert model.manifest.schema.columns[0].high < 5 and "left out of the data: 2" in caplog.text


def test_unused_labelled_rows_are_counted(caplog):
    train(payments(100, 0).assign(fraud=np.arange(100) < 7), label_column="fraud", normal=False, epochs=1)
    assert "7 labelled rows unused" in caplog.text and "--feedback" in caplog.text


@pytest.mark.parametrize(
    ("feedback", "settings", "problem"),
    [
        (frauds(3, 0), {}, "'verdict'.*no such column"),
        (frauds(3, 0).assign(verdict=["normal", "maybe", ""]), {}, "row 1.*'maybe'"),
        (frauds(3, 0).assign(verdict=""), {}, "has no row"),
        (frauds(3, 0).assign(verdict="anomaly").drop(columns="c"), {}, "'c'"),
        (frauds(3, 0).assign(verdict="anomaly"), {"score": "elbo"}, "default score"),
    ],
)
def test_bad_feedback_is_refused(feedback, settings, problem):
    with pytest.raises(latentd.InvalidInput, match=problem):
        train(payments(50, 0), feedback=feedback, **settings)


def test_images_refuse_feedback():
    with pytest.raises(latentd.InvalidInput, match="--feedback is for tables"):
        train(np.zeros((20, 8, 8), np.uint8), feedback="verdicts")


def test_compare_lists_the_changed_alarms_and_names_the_better_model(folder, plain, taught):
    rows = pd.concat([payments(1000, 9).assign(kind="fine"), frauds(60, 10).assign(kind="fraud")])
    rows.to_csv(folder / "april.csv", index=False)
    command = ["compare", folder / "plain", folder / "taught", folder / "april.csv"]
    before, after = plain.score(rows).anomaly, taught.score(rows).anomaly
    found = json.loads(run(*command, "--json").stdout)
    assert sorted(alarm["row"] for alarm in found["appeared"]) == np.flatnonzero(after & ~before).tolist()
    assert sorted(alarm["row"] for alarm in found["vanished"]) == np.flatnonzero(before & ~after).tolist()
    assert found["labelled"] is None and found["new"]["version"] == taught.version
    assert "The new model is better" in run(*command, "--label-column=kind", "--normal=fine").stdout
    assert "'fine', 'fraud'" in run(*command, "--label-column=kind", status=2).stderr


def test_inspect_tells_how_a_model_was_made_and_that_is_no_part_of_its_version(folder, plain, taught):
    run("calibrate", folder / "taught", folder / "normal.csv", "--out", folder / "calibrated")
    steps = json.loads(run("inspect", folder / "calibrated", "--json").stdout)["provenance"]
    assert [step["action"] for step in steps] == ["trained", "trained", "calibrated"]
    assert [step.get("parent_version") for step in steps] == [None, plain.version, taught.version]
    assert f"verdicts from {folder / 'verdicts.csv'}, from plain" in run("inspect", folder / "taught").stdout
    again = (folder / "normal.csv").read_bytes()
    (folder / "copy.csv").write_bytes(again)
    assert train(folder / "copy.csv", folder / "plain", overwrite=True, epochs=20).version == plain.version
