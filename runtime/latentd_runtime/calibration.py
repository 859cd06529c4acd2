"""Scores to p-values."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from latentd.errors import InvalidInput
from latentd.rows import Array

FEWEST_ROWS = 4
_MOST_QUANTILES = 600
# Anomaly scores have heavier tails than an exponential, and a tail that is too light raises false alarms.
_TAIL_WEIGHT = 0.15
_LIGHT_SCALE = 0.7  # in deviations: a little more than a normal tail needs, when it is judged from a few scores
_SMALLEST_P = np.finfo(np.float64).tiny


class Calibration(Struct):
    """How high normal rows score: quantiles, and a tail fitted to the highest."""

    false_alarm_rate: Annotated[float, Meta(gt=0, lt=1)]
    rows: int
    scores: Annotated[list[float], Meta(min_length=1)]  # ascending
    shares: list[float]  # of normal rows that score at least so high
    tail_scale: float
    tail_shape: float
    heat_scale: float = 1.0  # the raw heat that the hottest 2% of a normal image rarely pass
    has_light_tail: bool = False


def fit_calibration(
    scores: Array, false_alarm_rate: float, hottest: Array | None = None, has_light_tail: bool = False
) -> Calibration:
    """From the scores of normal rows that were not trained on, and how hot each gets if they are images."""
    count = len(scores)
    if count < FEWEST_ROWS:
        raise InvalidInput(f"calibration needs at least {FEWEST_ROWS} normal rows, got {count}")
    if not np.isfinite(scores).all():
        raise InvalidInput("the model gives normal rows scores that are not finite")
    ordered = np.sort(scores.astype(np.float64))
    # Ranks are dense at the top, where the alarms are, and even below.
    half = _MOST_QUANTILES // 2
    ranks = np.concatenate([np.geomspace(1, count, half), np.linspace(1, count, half)]).round().astype(int)
    knots = np.unique(ordered[count - ranks])
    # A new row passes the r-th highest of n with probability r / (n + 1).
    shares = (count - np.searchsorted(ordered, knots)) / (count + 1)

    highest = min(count // 2, max(10, count // 100))
    excess = float((ordered[-highest:] - ordered[-highest - 1]).mean())
    if has_light_tail:
        excess = min(excess, _LIGHT_SCALE * float(ordered.std(ddof=1)))
    # Duplicates may leave no excess at all, and then rounding alone must not raise an alarm.
    least_scale = max(0.1 * float(ordered.std()), 1e-3 * abs(float(ordered[-1])), 1e-9)
    heat = 1.0 if hottest is None else max(float(np.quantile(hottest, 1 - false_alarm_rate)), 1e-12)
    return Calibration(
        false_alarm_rate=false_alarm_rate,
        rows=count,
        scores=knots.tolist(),
        shares=shares.tolist(),
        tail_scale=max(excess, least_scale),
        # Not knowing an exponential's scale makes its prediction a Pareto tail of shape 1 / k.
        tail_shape=1 / highest + (0 if has_light_tail else _TAIL_WEIGHT),
        heat_scale=heat,
        has_light_tail=has_light_tail,
    )


class PValues:
    """The calibration as one table, tail included, so that a look-up is one interpolation."""

    def __init__(self, calibration: Calibration) -> None:
        scores, log_shares = np.array(calibration.scores), np.log(calibration.shares)
        scale, shape = calibration.tail_scale, calibration.tail_shape
        beyond = np.geomspace(1e-2, 1e40, 1000)
        tail = log_shares[-1] - np.log1p(shape * beyond) / shape
        self._scores = np.concatenate([[scores[0] - scale], scores, scores[-1] + scale * beyond])
        self._log_shares = np.concatenate([[0.0], log_shares, tail])

    def __call__(self, scores: Array) -> Array:
        # fmax also turns a NaN into an alarm.
        p_values: Array = np.fmax(np.exp(np.interp(scores, self._scores, self._log_shares)), _SMALLEST_P)
        return p_values

    def threshold(self, false_alarm_rate: float) -> float:
        """The score from which rows are flagged."""
        return float(np.interp(-np.log(false_alarm_rate), -self._log_shares, self._scores))
