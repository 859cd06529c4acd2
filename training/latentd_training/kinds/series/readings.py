"""What to follow through time in each column, and each group's baseline. Arrays are in a timeline's order."""

from __future__ import annotations

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.series.learned import Baseline, Reading, State
from latentd_runtime.kinds.table.schema import ColumnSchema, NumberColumn

# A category that comes and goes this much is followed like a number. Rarer ones are events, and would be noise.
_BUSY_SHARE = 0.25
_MOST_SWITCHES = 3
_MARKER_SHARE = 0.01  # a special value that is rarer is an outlier like any other
FEWEST_BASELINE_ROWS = 16
_MOST_FACTORS = 6


def choose_readings(columns: list[ColumnSchema], tensor: Array) -> tuple[list[Reading], list[State]]:
    readings, states = [], []
    for index, (column, values) in enumerate(zip(columns, tensor.T, strict=True)):
        if isinstance(column, NumberColumn):
            if column.low == column.high and column.low in (0, 1) and not column.specials:  # a flag that never changed
                states.append(State(index, _rarities(np.array([len(values)])), column.low))
            else:
                markers = [special for special in column.specials if (values == special).mean() >= _MARKER_SHARE]
                readings.append(Reading(index, markers=markers))
            continue
        counts = np.bincount(values[values >= 0].astype(np.intp), minlength=len(column.categories))
        states.append(State(index, _rarities(counts)))
        shares = counts[:_MOST_SWITCHES] / max(1, counts.sum())
        busy = np.flatnonzero((shares >= _BUSY_SHARE) & (shares <= 1 - _BUSY_SHARE)).tolist()
        readings += [Reading(index, category) for category in busy[-1 if len(counts) == 2 else 0 :]]
    if not readings:
        busiest = min(states, key=lambda state: -state.rarities[1])
        readings = [Reading(busiest.column, 0 if busiest.constant is None else None)]
    return readings, states


def mark_totals(readings: list[Reading], values: Array, follows: Array) -> None:
    """A meter's level is new in every row, so only its increments can be normal."""
    for reading, rises in zip(readings, np.diff(values, axis=0)[follows[1:]].T, strict=True):
        ups, downs = rises[rises > 0], rises[rises < 0]
        # Each fall must undo a long climb, or the reading is just a sawtooth.
        if reading.category is None and len(ups) >= max(len(rises) / 10, 50, 500 * len(downs)):
            reading.total = "restarts" if len(downs) else "rises"


def _rarities(counts: Array) -> list[float]:
    unseen = np.count_nonzero(counts == 1) + 0.5  # Good and Turing's estimate
    return short(np.sqrt(max(1, counts.sum()) / np.maximum([unseen, *counts], 0.5)) - 1)


def short(values: Array) -> list[float]:
    """To the digits that matter, so that model.json stays small."""
    return [float(f"{value:.5g}") for value in values.tolist()]


def fit_baselines(
    values: Array, totals: Array, codes: Array, keys: list[str]
) -> tuple[dict[str, Baseline], Baseline, Array]:
    """Those of the groups that have rows enough, that of all rows, and the scales of a typical group."""
    (centre,), (scale,) = _centres_and_scales(values, totals, np.zeros(1, np.intp))
    centre = np.nan_to_num(centre)
    scale = np.where(scale > 0, scale, 0.1 * np.where(centre == 0, 1, np.abs(centre)))
    firsts = np.flatnonzero(np.diff(codes, prepend=-1))
    sizes = np.diff(firsts, append=len(codes))
    centres, scales = _centres_and_scales(values, totals, firsts)
    typical = np.array([np.median(own[own > 0]) if (own > 0).any() else 0 for own in scales.T])
    typical = np.where(typical > 0, typical, scale)
    centres, scales = np.where(np.isnan(centres), centre, centres), np.where(scales > 0, scales, typical)
    baselines = {
        keys[codes[first]]: Baseline(int(size), own_centres.tolist(), short(own_scales))
        for first, size, own_centres, own_scales in zip(firsts, sizes, centres, scales, strict=True)
        if size >= FEWEST_BASELINE_ROWS
    }
    return baselines, Baseline(len(values), centre.tolist(), short(scale)), typical


def _centres_and_scales(values: Array, totals: Array, firsts: Array) -> tuple[Array, Array]:
    sizes, present = np.diff(firsts, append=len(values)), ~np.isnan(values)
    counts = np.add.reduceat(present.astype(float), firsts)
    spans = np.fmax.reduceat(values, firsts) - np.fmin.reduceat(values, firsts)
    with np.errstate(invalid="ignore", divide="ignore"):
        centres = np.add.reduceat(np.where(present, values / np.repeat(counts, sizes, 0), 0), firsts)
        centres[counts == 0] = np.nan
        gaps = np.nan_to_num((values - np.repeat(centres, sizes, 0)) / np.repeat(spans, sizes, 0), posinf=0, neginf=0)
        # A reading with rare peaks would drown the others at each of them, if its deviation were its scale.
        scales = spans * np.maximum(np.sqrt(np.add.reduceat(gaps * gaps, firsts) / counts), 1 / 12)
    scales[:, totals] = np.maximum(scales, 0.1 * np.abs(centres))[:, totals]  # even increments differ by rounding alone
    return centres, scales


def describe_courses(readings: list[Reading], values: Array, scaled: Array, levels: Array, follows: Array) -> None:
    """Fills in how each reading moves. `follows` is false for a group's first row."""
    longest_group = np.diff(np.flatnonzero(~follows), append=len(follows)).max()
    factors = _factors(np.nan_to_num(levels[:: max(1, len(levels) // 20_000)]))
    for index, reading in enumerate(readings):
        own, level = values[:, index], np.nan_to_num(levels[:, index])
        distinct, counts = np.unique(own[~np.isnan(own)], return_counts=True)
        # Not a value that a few rows happen to share, which would be a training row's own.
        reading.rest = float(distinct[counts.argmax()]) if counts.max(initial=0) >= max(10, len(own) / 50) else 0.0
        starts = np.flatnonzero(
            ~follows | np.r_[True, (own[1:] != own[:-1]) & ~(np.isnan(own[1:]) & np.isnan(own[:-1]))]
        )
        lengths, missing, rests = np.diff(starts, append=len(own)), np.isnan(own[starts]), own[starts] == reading.rest
        other, resting, absent = (int(lengths[runs].max(initial=0)) for runs in (~missing & ~rests, rests, missing))
        frozen, rested, dead = (
            run if run < longest_group / 4 else None for run in (other, max(resting, other), absent)
        )
        reading.longest_runs = frozen, rested, dead
        changes = np.abs(np.diff(scaled[:, index]))[follows[1:]]
        move = np.nanmean(changes) if (changes > 0).any() else 1.0
        persistence = (level[1:] * level[:-1])[follows[1:]].sum() / max(np.square(level).sum(), 1e-9)
        reading.move, reading.persistence = short(np.array([move, persistence]))
        reading.factors = short(factors[index])


def _factors(levels: Array) -> Array:
    """Those of probabilistic PCA, less the noise: a missing reading is estimated from them. See `Follower`."""
    count = min(_MOST_FACTORS, levels.shape[1] // 2)
    variances, directions = np.linalg.eigh(levels.T @ levels / len(levels))
    kept = len(variances) - count
    noise = max(float(variances[:kept].mean()), 1e-2)
    factors: Array = directions[:, kept:] * np.sqrt(np.maximum(variances[kept:] / noise - 1, 0))
    return factors
