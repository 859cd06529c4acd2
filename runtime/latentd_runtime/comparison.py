"""How two models' answers for the same rows differ, and whether labels tell which is better."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from latentd.rows import Array
from latentd_runtime.evaluation import Evaluation, evaluate

_SURE = 0.05
_DEVIATIONS = 1.96  # either side, for 95%
_FEWEST_OF_EACH = 5  # with fewer anomalies, or normal rows, the interval itself is a guess


@dataclass
class Change:
    """Rows that only one of the models flags, and how often chance alone would be so one-sided."""

    appeared: int
    vanished: int
    p_value: float


@dataclass
class Judgement:
    """`auroc_gain` is the new model's AUROC less the old one's, and `better` is None unless that is beyond chance."""

    old: Evaluation
    new: Evaluation
    true_alarms: Change
    false_alarms: Change
    auroc_gain: float | None = None
    auroc_gain_interval: tuple[float, float] | None = None
    p_value: float | None = None
    better: str | None = None


def judge(scores: tuple[Array, Array], flagged: tuple[Array, Array], is_anomaly: Array) -> Judgement:
    """Each pair is the old model's, then the new one's."""
    old, new = (evaluate(*answers, is_anomaly) for answers in zip(scores, flagged, strict=True))
    true, false = (_change(flagged[0][rows], flagged[1][rows]) for rows in (is_anomaly, ~is_anomaly))
    judgement = Judgement(old, new, true, false)
    if old.auroc is None or new.auroc is None:
        return judgement
    judgement.auroc_gain = gain = new.auroc - old.auroc
    if min(old.anomalies, old.rows - old.anomalies) >= _FEWEST_OF_EACH:
        error = _error_of_gain(scores, is_anomaly)
        judgement.auroc_gain_interval = gain - _DEVIATIONS * error, gain + _DEVIATIONS * error
        judgement.p_value = math.erfc(abs(gain) / max(error, 1e-12) / math.sqrt(2))
        if judgement.p_value < _SURE:
            judgement.better = "new" if gain > 0 else "old"
    return judgement


def _error_of_gain(scores: tuple[Array, Array], is_anomaly: Array) -> float:
    """DeLong's standard error, which allows for both models having seen the same rows."""
    variance = 0.0
    for own in (is_anomaly, ~is_anomaly):
        old, new = (_share_below(some[own], some[~own]) for some in scores)
        variance += float(np.var(new - old, ddof=1)) / len(old)
    return math.sqrt(variance)


def _share_below(scores: Array, others: Array) -> Array:
    ordered = np.sort(others)
    return (np.searchsorted(ordered, scores) + np.searchsorted(ordered, scores, "right")) / (2 * len(ordered))


def _change(old: Array, new: Array) -> Change:
    """McNemar's exact test."""
    appeared, vanished = int((new & ~old).sum()), int((old & ~new).sum())
    count, fewer = appeared + vanished, np.arange(min(appeared, vanished))
    log_ways = np.append(0, np.cumsum(np.log((count - fewer) / (fewer + 1))))
    return Change(appeared, vanished, min(1.0, 2 * float(np.exp(log_ways - count * math.log(2)).sum())))
