import numpy as np
import pandas as pd
import pytest
from numpy.random import default_rng

import latentd
from latentd_training import train
from support import dataset_of, run

SIZES = {"small": 1, "007": 10, "large": 100}


def machines(count, seed, sizes=SIZES):
    """In the large one, pressure falls with the load, and in the others it rises."""
    random, parts = default_rng(seed), []
    for name, size in sizes.items():
        load = random.uniform(1, 2, count)
        readings = {
            "speed": size * (load + random.normal(0, 0.02, count)),
            "pressure": size * ((3 - load if name == "large" else load) + random.normal(0, 0.02, count)),
            "heat": np.where(random.random(count) < 0.03, -9999, size * random.normal(5, 0.1, count)),
            "ratio": size * 0.297578 + random.normal(0, 1e-6, count),
            "mode": random.choice(["day", "night"], count),
        }
        parts.append(pd.DataFrame({"machine": name, **readings}))
    return pd.concat(parts, ignore_index=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    machines(600, 0).to_csv(folder / "normal.csv", index=False)
    train(folder / "normal.csv", folder / "model", group="Machine", epochs=60)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return latentd.load(folder / "model")


def test_each_group_keeps_the_rate_and_its_own_faults_are_found(model):
    rows = machines(2000, 1)
    rates = pd.Series(model.score(rows).anomaly).groupby(rows["machine"]).mean()
    assert rates.between(0.001, 0.025).all() and model.info().group_column == "machine"
    faulty = rows.assign(pressure=rows["pressure"] + 0.25 * rows["machine"].map(SIZES))
    assert (pd.Series(model.score(faulty).anomaly).groupby(rows["machine"]).mean() > 0.9).all()


def test_a_row_that_is_normal_for_another_group_is_an_alarm_explained_in_its_own_units(model):
    row = machines(1, 2)[:1].assign(speed=1.5, pressure=1.5, heat=50)
    result = model.score(row, explain=9)
    cause = result.causes[0][0]
    assert result.anomaly[0] and (cause.column, cause.observed) == ("heat", 50) and 4 < cause.expected < 6
    assert "machine" not in [cause.column for cause in result.causes[0]]


def test_rounding_and_impossible_values_work_within_a_group(model):
    rows = machines(300, 3)
    assert model.score(rows.assign(ratio=rows["ratio"].round(2))).anomaly.mean() < 0.03
    assert model.score(rows.assign(speed=-0.001), false_alarm_rate=1e-9).anomaly.all()


def test_an_unknown_group_is_an_alarm_that_names_it(model):
    result = model.score(machines(3, 4, {"new": 1}), explain=1)
    assert result.anomaly.all() and tuple(result.causes[0][0][:2]) == ("machine", "new")
    with pytest.raises(latentd.InvalidInput, match="machine"):
        model.score(machines(3, 4).drop(columns="machine"))


def test_calibrate_adds_a_group_and_changes_no_answer_for_the_others(folder, model):
    pd.concat([machines(400, 5, {"new": 5000}), machines(3, 5, {"brief": 1})]).to_csv(folder / "new.csv", index=False)
    told = run("calibrate", folder / "model", folder / "new.csv", "--out", folder / "larger").stderr
    assert "1 added, 0 set anew, 3 kept" in told and "'brief'" in told
    larger, old, new = latentd.load(folder / "larger"), machines(200, 6), machines(2000, 7, {"new": 5000})
    np.testing.assert_array_equal(larger.score(old).p_value, model.score(old).p_value)
    assert larger.score(new).anomaly.mean() < 0.03 and larger.score(machines(3, 5, {"brief": 1})).anomaly.all()
    assert larger.score(new.assign(pressure=new["pressure"] + 1250)).anomaly.mean() > 0.9


def test_rows_come_back_in_their_groups_units(model):
    rows = machines(100, 8)
    again, drawn = pd.DataFrame(model.reconstruct(rows)), pd.DataFrame(model.sample(900, seed=0).rows)
    assert (again["machine"] == rows["machine"]).all() and np.median(abs(again["speed"] / rows["speed"] - 1)) < 0.1
    assert (drawn["speed"] / drawn["machine"].map(SIZES)).between(0.8, 2.2).all() and (drawn["heat"] == -9999).any()
    assert drawn["machine"].value_counts().between(240, 360).all()
    assert len(model.interpolate(rows[::150], steps=4)["speed"]) == len(
        model.decode(np.zeros((4, model.info().latent_size)))["speed"]
    )


def test_jobs_and_the_report_take_a_fleet(folder, model):
    run("score", folder / "model", folder / "normal.csv", "--out", folder / "scores.csv", "--explain=1")
    np.testing.assert_allclose(
        pd.read_csv(folder / "scores.csv")["score"], model.score(machines(600, 0)).score, rtol=1e-4
    )
    run("report", folder / "model", folder / "normal.csv", "--out", folder / "report.html")
    assert "the group; 3 categories" in run("inspect", folder / "model").stdout


def test_from_and_feedback_work_on_a_fleet(folder, model):
    rejected = machines(1, 9).assign(speed=lambda rows: rows["speed"] * 1.5)
    taught = train(
        machines(200, 10), from_model=folder / "model", feedback=rejected.assign(verdict="normal"), epochs=10
    )
    assert model.score(rejected).anomaly.all() and not taught.score(rejected).anomaly.any()
    assert taught.info().group_column == "machine"


def test_where_small_groups_are_common_a_new_one_is_judged_like_them():
    def customers(seed):
        rows = machines(300, seed, {"regular": 10, "passing": 1})
        return rows.assign(
            machine=np.where(rows["machine"] == "regular", "regular", [f"{seed}-{row}" for row in rows.index])
        )

    model = train(customers(0), group="machine", time="none", epochs=10)
    assert model.score(customers(1)).anomaly.mean() < 0.04
    with pytest.raises(latentd.InvalidInput, match="12 rows or more"):
        dataset_of(machines(5, 0), group="machine")
