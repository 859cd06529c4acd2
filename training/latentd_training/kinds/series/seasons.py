"""Daily and weekly seasons, for the readings whose other days they predict."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.series.learned import Reading
from latentd_runtime.kinds.series.schema import DAY, SECOND
from latentd_runtime.kinds.series.seasons import Seasons
from latentd_runtime.kinds.series.times import WEEK_SECONDS
from latentd_training.kinds.series.readings import short

FOLDS = 4  # of whole days. It shares no factor with 7, so that a fold holds every weekday in turn.
_MOST_BINS, _MOST_VALUES = 144, 40_000
_FEWEST_IN_A_MEAN = 3  # so that no value in the model is a training row's
# A daily season must leave less than this of a reading's variance, and each finer one of what the last left.
_GAINS = 0.8, 0.9, 0.9
# Which days are alike: all, workdays and weekends, or none.
_KINDS_OF_DAY = np.array([[0] * 7, [0] * 5 + [1] * 2, list(range(7))])


class FittedSeasons(NamedTuple):
    bins: int
    start: int
    without_fold: list[list[Reading]]  # the readings, with seasons that never saw that fold's days


class HeldOutSeasons(Seasons):
    """Gives each training row the season of other days, as a new row will get. Its clock has its fold as the week."""

    def __init__(self, fitted: FittedSeasons) -> None:
        self._folds = [Seasons(readings, fitted.bins, fitted.start) for readings in fitted.without_fold]

    def at(self, clocks: Array) -> tuple[Array, Array]:
        means, spreads = self._folds[0].at(clocks)
        for fold, seasons in enumerate(self._folds[1:], 1):
            own = clocks // WEEK_SECONDS == fold
            means[own], spreads[own] = seasons.at(clocks[own])
        return means, spreads


def fit_seasons(readings: Sequence[Reading], scaled: Array, clocks: Array, days: Array, step: int) -> FittedSeasons:
    """Also gives each reading its season, if it has one. `days` numbers each row's day."""
    bins = int(np.clip(round(DAY / step), 1, min(_MOST_BINS, max(24, _MOST_VALUES // (7 * len(readings))))))
    start = int(np.median(clocks % (86_400 / bins))) if step * bins >= 0.99 * DAY else 0
    places = np.round((clocks - start) * bins / 86_400).astype(np.intp) % (7 * bins)
    folds, without_fold = days % FOLDS, [list(readings) for _ in range(FOLDS)]
    if len(np.unique(days)) < 3 or step > 1.5 * DAY:
        return FittedSeasons(1, 0, without_fold)
    for index, reading in enumerate(readings):
        present = ~np.isnan(scaled[:, index])
        values, cells = scaled[present, index], folds[present] * 7 * bins + places[present]
        counts, sums = (
            np.bincount(cells, weights, FOLDS * 7 * bins).reshape(FOLDS, 7, bins) for weights in (None, values)
        )
        held_out = np.array([_profiles(counts.sum(0) - counts[f], sums.sum(0) - sums[f], 2) for f in range(FOLDS)])
        left, chosen = float(np.square(values).sum()), None
        for level, gain in enumerate(_GAINS):
            squares = np.square(values - held_out[:, level].ravel()[cells])
            if squares.sum() < gain * left:
                left, chosen = float(squares.sum()), (level, squares)
        if chosen is None:
            continue
        level, squares = chosen
        length = 7 * bins if level else bins
        spread = _spread(places[present] % bins, squares, bins)
        reading.season = short(_profiles(counts.sum(0), sums.sum(0), _FEWEST_IN_A_MEAN)[level].ravel()[:length])
        reading.season_spread = short(spread)
        for fold, own in enumerate(without_fold):
            own[index] = msgspec.structs.replace(reading, season=held_out[fold, level].ravel()[:length].tolist())
    return FittedSeasons(bins, start, without_fold)


def _profiles(counts: Array, sums: Array, fewest: int) -> Array:
    """[kinds of day, 7, bins]. Each leans on the one before it, and is that one where it has too few rows."""
    bins, enough = np.arange(counts.shape[1]), counts.sum(0) >= fewest
    means = sums.sum(0)[enough] / counts.sum(0)[enough]
    daily = np.interp(bins, bins[enough], means, period=len(bins)) if enough.any() else np.zeros(len(bins))
    profiles = [np.tile(daily, (7, 1))]
    for kinds in _KINDS_OF_DAY[1:]:
        alike = kinds[:, None] == kinds
        count, total = alike @ counts, alike @ sums
        profiles.append(np.where(count >= fewest, (total + 0.25 * profiles[-1]) / (count + 0.25), profiles[-1]))
    return np.array(profiles)


def _spread(places: Array, squares: Array, bins: int) -> Array:
    """Through the day, relative to the whole. Neighbouring hours and the whole steady it."""
    near = np.abs((np.arange(bins)[:, None] - np.arange(bins) + bins // 2) % bins - bins // 2) <= bins // 24
    whole = max(float(squares.mean()), 1e-12)
    own = (near @ np.bincount(places, squares, bins) + 5 * whole) / (near @ np.bincount(places, minlength=bins) + 5)
    spread: Array = np.sqrt(0.25 + 0.75 * own / whole)
    return spread


def day_numbers(ticks: Array, clocks: Array) -> Array:
    """Of the local day."""
    days: Array = (ticks // SECOND - clocks % 86_400 + 43_200) // 86_400
    return days
