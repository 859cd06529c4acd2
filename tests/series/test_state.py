"""A series gives the same results however it is cut, and its state is checked."""

import numpy as np
import pandas as pd
import pytest

import latentd
from latentd import state as states
from latentd_training import train
from logs import DAY, STEP, TRAINED, assert_same_incidents, in_pieces, part, plant
from support import run


@pytest.fixture
def troubled(later):
    """Faults, gaps, missing cells, repeated times and late rows."""
    later["bearing"][300:] += 9
    later["flow"][900] += 30
    later["demand"][1300:1340] = np.nan
    later["time"][600] = later["time"][599]
    later["time"][[450, 1100]] -= 40 * STEP
    later["time"][1200] = np.datetime64("NaT")
    return part(later, np.r_[:700, 720:1600])


def test_any_cuts_give_the_same_scores_and_incidents(plant_model, plant_state, troubled):
    whole = plant_model.score(troubled, state=plant_state)
    assert len(whole.incidents) == 3 and whole.course.late_rows == 2
    for cuts in (range(1, 1580), range(DAY, 1580, DAY), [5, 128, 129, 1000]):
        scores, p_values, incidents, _ = in_pieces(plant_model, troubled, list(cuts), plant_state)
        np.testing.assert_allclose(scores, whole.score, rtol=1e-5)
        np.testing.assert_allclose(p_values, whole.p_value, rtol=1e-4)
        assert_same_incidents(incidents, whole.incidents)


def test_a_row_is_never_judged_by_its_future(plant_model, later):
    before = plant_model.score(later)
    later["bearing"][1000:] = 1e9
    after = plant_model.score(later)
    np.testing.assert_array_equal(after.score[:1000], before.score[:1000])
    np.testing.assert_array_equal(after.p_value[:1000], before.p_value[:1000])


def test_a_resent_call_gets_the_same_answer(plant_model, plant_state, troubled):
    first, again = (plant_model.score(troubled, state=plant_state) for _ in range(2))
    assert (first.state, first.incidents) == (again.state, again.incidents)


def test_late_and_bad_rows_change_nothing(plant_model, plant_state, later):
    clean = plant_model.score(part(later, slice(400)), state=plant_state)
    rows = np.r_[:200, 50:80, 200:300, 299, 300:400]
    log = part(later, rows)
    log["bearing"][[210, 330]] = 500, np.inf
    result = plant_model.score(log, state=plant_state, on_bad_row="mark")
    np.testing.assert_allclose(np.delete(result.score, np.r_[200:230, 330]), clean.score, rtol=1e-5)
    assert result.anomaly[200:230].nonzero()[0].tolist() == [10] and "infinity" in result.error[330]
    assert (result.course.late_rows, result.incidents) == (30, [])


def test_one_wrong_clock_does_not_make_all_later_rows_late(plant_model, plant_state, later):
    later["time"][100] = np.datetime64("2099-01-01")
    assert plant_model.score(later, state=plant_state).course.late_rows == 0
    state = in_pieces(plant_model, part(later, slice(101)), [100], plant_state)[3]
    assert plant_model.score(part(later, slice(101, None)), state=state).course.late_rows == 0


def test_newest_first_is_judged_oldest_first(plant_model, plant_state, later):
    later["bearing"][500] += 15
    forward = plant_model.score(later, state=plant_state)
    backward = plant_model.score(part(later, slice(None, None, -1)), state=plant_state)
    np.testing.assert_array_equal(backward.score[::-1], forward.score)
    assert backward.course.newest_first and not forward.course.newest_first
    assert backward.incidents == forward.incidents and backward.state == forward.state


def test_no_rows_and_rows_without_a_time_return_the_state(plant_model, plant_state, later):
    assert plant_model.score([], state=plant_state).state == plant_state
    assert plant_model.score(part(later, slice(0)), state=plant_state).state == plant_state
    later["time"] = [None] * len(later["time"])
    result = plant_model.score(later, state=plant_state)
    assert result.state == plant_state and result.anomaly.mean() < 0.025


def test_a_damaged_state_is_refused_or_harmless(plant_model, plant_state, troubled):
    with pytest.raises(latentd.InvalidInput, match="damaged"):
        plant_model.score(troubled, state=plant_state[:-1])
    past = states.unpack(plant_model.score(part(troubled, slice(500)), state=plant_state).state)[""]
    rows, random, refused = part(troubled, slice(500, 520)), np.random.default_rng(0), 0
    for trial in range(400):
        broken = bytearray(past[: random.integers(len(past))] if trial % 10 == 0 else past)
        place = int(random.choice([random.integers(400), random.integers(len(past)), len(past) - random.integers(150)]))
        broken[place : place + 8] = random.choice([b"\xff" * 8, random.bytes(8), b"\x7f" * 8])
        try:
            result = plant_model.score(rows, state=states.pack({"": bytes(broken)}))
        except latentd.InvalidInput:
            refused += 1
        else:
            assert np.isfinite(result.score).all() and ((result.p_value > 0) & (result.p_value <= 1)).all()
    assert refused > 100


def test_a_state_survives_a_reload_and_a_calibration(plant_folder, plant_model, plant_state, later, tmp_path):
    later["bearing"] += 3
    pd.DataFrame(later).to_csv(tmp_path / "later.csv", index=False)
    run("calibrate", plant_folder, tmp_path / "later.csv", "--out", tmp_path / "calibrated")
    log = plant(10 * DAY, TRAINED + 20 * DAY)
    log["bearing"] += 3
    state = plant_model.score(later, state=plant_state).state
    reloaded, calibrated = (latentd.load(folder) for folder in (plant_folder, tmp_path / "calibrated"))
    np.testing.assert_array_equal(calibrated.score(log, state=state).score, reloaded.score(log, state=state).score)
    # The new level is now normal.
    assert [incident.open for incident in reloaded.score(log, state=state).incidents] == [True]
    assert [incident.open for incident in calibrated.score(log, state=state).incidents] == [False]


def test_a_retrained_model_takes_a_state_over_unless_its_columns_differ(plant_folder, plant_model, plant_state, later):
    later["bearing"][380:] += 15
    before, after = part(later, slice(400)), part(later, slice(400, 500))
    old = plant_model.score(before, state=plant_state)
    retrained = train(plant(300, seed=1), from_model=plant_folder)
    assert retrained.manifest.schema.window != plant_model.manifest.schema.window
    (incident,) = retrained.score(after, state=old.state).incidents
    assert incident.open and incident.start == old.incidents[0].start
    other = train(plant(300), ignore=["flow"], epochs=1)
    with pytest.raises(latentd.InvalidInput, match="model of other columns"):
        other.score(after, state=old.state)


def test_the_widest_series_has_a_state_under_64_kb():
    random = np.random.default_rng(0)
    log = {f"a sensor with a long name, number {index}": random.normal(size=600).cumsum() for index in range(200)}
    log["time"] = plant(600)["time"]
    model = train(part(log, slice(300)), epochs=1)
    result = model.score(log)
    assert result.incidents[-1].open and len(result.state) < 64_000
