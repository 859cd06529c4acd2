import numpy as np
import pytest
from scipy.stats import binomtest

from latentd_runtime.comparison import judge

IS_ANOMALY = np.arange(400) < 40


def judged(seed, lead):
    random = np.random.default_rng(seed)
    shared = random.normal(size=400)
    old, new = (shared + random.normal(size=400) + IS_ANOMALY * (1 + gain) for gain in (0, lead))
    return judge((old, new), (old > 2, new > 2), IS_ANOMALY)


def test_equal_models_are_told_apart_one_time_in_twenty_and_a_clear_lead_always():
    assert 0.02 < np.mean([judged(seed, 0).better is not None for seed in range(600)]) < 0.08
    assert {judged(seed, 2).better for seed in range(20)} == {"new"} and judged(0, -2).better == "old"


def test_changed_alarms_get_the_exact_binomial_test():
    change = judged(0, 0.5).true_alarms
    assert change.p_value == pytest.approx(binomtest(change.appeared, change.appeared + change.vanished).pvalue)


def test_the_same_scores_or_too_few_anomalies_decide_nothing():
    scores = np.arange(400.0)
    same = judge((scores, scores), (IS_ANOMALY, IS_ANOMALY), IS_ANOMALY)
    assert (same.better, same.p_value, same.true_alarms.p_value) == (None, 1, 1)
    few = judge((scores, -scores), (IS_ANOMALY, IS_ANOMALY), scores < 2)
    assert few.auroc_gain == 1 and few.better is None
