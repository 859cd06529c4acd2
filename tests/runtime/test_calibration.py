import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from latentd_runtime.calibration import PValues, fit_calibration
from latentd_runtime.evaluation import evaluate


@pytest.mark.parametrize(
    ("rows", "least", "most"), [(2000, 0.008, 0.012), (200, 0.007, 0.013), (20, 0.002, 0.02), (6, 0.001, 0.025)]
)
@pytest.mark.parametrize(
    "draw", [lambda random, n: random.chisquare(5, n), lambda random, n: random.lognormal(0, 0.5, n)]
)
def test_about_one_percent_of_new_scores_are_flagged(rows, least, most, draw):
    random = np.random.default_rng(0)
    rates = [
        (PValues(fit_calibration(draw(random, rows), 0.01))(draw(random, 5000)) <= 0.01).mean() for _ in range(150)
    ]
    assert least < np.mean(rates) < most


@pytest.mark.parametrize(("rows", "gain"), [(10, 0.15), (20, 0.1), (60, 0)])
def test_a_light_tail_keeps_the_rate_and_flags_more_of_what_lies_out(rows, gain):
    random, flagged = np.random.default_rng(0), []
    for _ in range(300):
        scores, new = random.chisquare(20, rows), random.chisquare(20, 2000)
        light, heavy = (PValues(fit_calibration(scores, 0.01, has_light_tail=is_light)) for is_light in (True, False))
        flagged.append([(p_values <= 0.01).mean() for p_values in (light(new), light(new + 20), heavy(new + 20))])
    false_alarms, by_light, by_heavy = np.mean(flagged, 0)
    assert 0.005 < false_alarms < 0.015 and by_light > by_heavy + gain


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=4, max_size=50))
def test_p_values_fall_as_scores_rise_and_a_far_one_is_flagged(scores):
    p_values = PValues(fit_calibration(np.array(scores), 0.01))(np.sort([*scores, -1e30, 1e10, 1e30, np.inf]))
    assert (np.diff(p_values) <= 1e-12).all() and p_values[0] == 1 and 0 < p_values[-1] <= p_values[-3] < 0.01


def test_rounding_around_a_repeated_score_raises_no_alarm():
    for scores in (np.full(500, 2.0), np.append(np.linspace(0, 1, 450), np.full(50, 2.0))):
        assert PValues(fit_calibration(scores, 0.01))(np.array([2.000001]))[0] > 0.09


def test_the_threshold_is_where_the_p_value_meets_the_rate():
    p_values = PValues(fit_calibration(np.random.default_rng(0).normal(size=300), 0.01))
    for rate in (0.1, 0.01, 1e-5):
        assert p_values(np.array([p_values.threshold(rate)]))[0] == pytest.approx(rate)


def test_evaluation_agrees_with_scikit_learn_on_tied_scores():
    random = np.random.default_rng(0)
    is_anomaly = random.random(500) < 0.2
    scores = (random.normal(size=500) + is_anomaly).round(1)
    figures = evaluate(scores, scores > 1, is_anomaly)
    assert figures.auroc == pytest.approx(roc_auc_score(is_anomaly, scores))
    assert figures.average_precision == pytest.approx(average_precision_score(is_anomaly, scores))
    assert (figures.recall, figures.false_alarm_rate) == (
        (scores[is_anomaly] > 1).mean(),
        (scores[~is_anomaly] > 1).mean(),
    )
