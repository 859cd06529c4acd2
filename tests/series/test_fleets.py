import numpy as np
import pytest

import latentd
from latentd import state as states
from logs import DAY, MACHINES, assert_same_incidents, fleet, in_pieces, part

FIRST = 10 * DAY


def test_each_machine_has_its_own_scale_and_past(fleet_model):
    log = fleet(MACHINES, 1500, FIRST)
    log["bearing"][3 * 700 + 2] += 2.5  # nothing for the others
    result = fleet_model.score(log)
    assert [(each.group, each.causes[0].column) for each in result.incidents] == [("Pump C", "bearing")]
    assert result.incidents[0].causes[0].expected == pytest.approx(-28, abs=1)
    for name in MACHINES:
        own = log["machine"] == name
        assert result.anomaly[own].mean() < 0.03
        np.testing.assert_allclose(fleet_model.score(part(log, own)).score, result.score[own], rtol=1e-5)


@pytest.mark.parametrize("own", [(1, 0), (40, 9000), (0.01, 3)])
def test_an_unknown_machine_learns_its_baseline(fleet_model, own):
    log = fleet({"new": own}, 2500, FIRST + 50)
    log["bearing"][[400, 1800]] += 15 * own[0]
    result = fleet_model.score(log)
    assert result.course.opened_at == [400, 1800]
    assert result.anomaly.mean() < 0.03 and result.anomaly[:200].mean() < 0.05


def test_uneven_machines_give_the_same_results_in_any_cuts(fleet_model):
    log = fleet({**MACHINES, "new": (7, 7), "rare": (2, 2)}, 900, FIRST)
    log["bearing"][2500:] += 200 * (log["machine"][2500:] == "new")
    log["flow"][1501] = np.nan
    log["time"][[1003, 3503, 3505]] -= np.timedelta64(1, "D")
    log = part(log, (log["machine"] != "rare") | (np.random.default_rng(0).random(4500) < 0.1))
    whole = fleet_model.score(log)
    assert whole.incidents and whole.course.late_rows == 3
    for step in (7, 500):
        scores, p_values, incidents, _ = in_pieces(fleet_model, log, list(range(step, len(whole), step)))
        np.testing.assert_allclose(scores, whole.score, rtol=1e-5)
        np.testing.assert_allclose(p_values, whole.p_value, rtol=1e-4)
        assert_same_incidents(incidents, whole.incidents)


def test_other_groups_pass_through_and_names_compare_by_value(fleet_model):
    before = states.unpack(fleet_model.score(fleet(MACHINES, 10, FIRST)).state)
    log = fleet({"Pump A": (1, 0)}, 10, FIRST + 10)
    log["machine"][::2] = " pump a"
    after = states.unpack(fleet_model.score(log, state=states.pack(before)).state)
    assert [key for key in after if after[key] != before[key]] == ["pump a"]


def test_a_fleet_needs_its_group_column(fleet_model):
    log = fleet(MACHINES, 5)
    del log["machine"]
    with pytest.raises(latentd.InvalidInput, match="machine"):
        fleet_model.score(log)
