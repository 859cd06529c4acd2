"""A number column's distribution: as fine as its values give evidence for, and smooth elsewhere."""

from __future__ import annotations

import numpy as np
import torch

from latentd.rows import Array
from latentd_runtime.kinds.table.guessing.learned import Ranks

_PENALTY = 2.0  # nats for each edge; with less, samples repeat the chance clumps of the training rows
_FEWEST_IN_A_SPIKE = 3  # a rarer value has no ranks of its own, so it is never drawn for having been seen
_NEIGHBOURS, _COARSER_DIGITS = 21, 6
_COMMON = 100  # rows; such a value's share is known well enough to be listed in any case


def fit_ranks(readings: Array, decimals: int | None, budget: int) -> Ranks:
    values, counts = np.unique(readings, return_counts=True)
    through = np.cumsum(counts)
    some = _candidates(values, counts, budget)
    steps = np.zeros(len(some)) if decimals is None else _steps(values, some, decimals)
    values, counts, through = values[some], counts[some], through[some]
    # A spike takes up the ranks of all its rows, and any other value is a point among them.
    reach = counts / 2 * (counts >= _FEWEST_IN_A_SPIKE)
    starts, ends = through - counts / 2 - reach, through - counts / 2 + reach
    kept = _listed(values, starts, ends, steps)
    shares = np.stack([starts[kept] + 0.01 * (reach[kept] > 0), ends[kept] - 0.01 * (reach[kept] > 0)])
    shares = shares.clip(0.5, len(readings) - 0.5) / len(readings)
    normal = torch.special.ndtri(torch.from_numpy(shares)).numpy().round(5)
    between = steps[(kept + np.append(kept[1:], kept[-1])) // 2]
    return Ranks(values[kept].tolist(), normal[0].tolist(), normal[1].tolist(), between.tolist())


def _steps(values: Array, some: Array, decimals: int) -> Array:
    """The precision around some of the values. Prices come in hundreds, and large readings with fewer decimals."""
    count = min(_NEIGHBOURS, len(values))
    around = values[(some - count // 2).clip(0, len(values) - count)[:, None] + np.arange(count)]
    units, powers = np.rint(around * 10.0**decimals), 10.0 ** np.arange(1, _COARSER_DIGITS + 1)
    spare = sum(((units % power == 0).mean(1) > 0.8) & (count > 2) for power in powers)
    return np.asarray(10.0 ** (spare - decimals))


def _candidates(values: Array, counts: Array, budget: int) -> Array:
    """The commonest values, evenly spaced quantiles, the tails, and the edges of the widest voids."""
    if len(values) <= budget:
        return np.arange(len(values))
    through = np.cumsum(counts)
    tail = np.geomspace(1, max(2, 4 * through[-1] / budget), max(2, budget // 16))
    places = np.concatenate([np.linspace(1, through[-1], budget // 4), tail, through[-1] + 1 - tail])
    spikes = np.argsort(-counts, kind="stable")[: budget // 2]
    voids = np.argsort(-np.diff(values / 2), kind="stable")[: max(1, budget // 16)]
    chosen = [np.searchsorted(through, places.round()), spikes[counts[spikes] >= _FEWEST_IN_A_SPIKE], voids, voids + 1]
    return np.unique(np.concatenate(chosen).clip(0, len(values) - 1))


def _listed(values: Array, starts: Array, ends: Array, steps: Array) -> Array:
    """The values that make the likeliest histogram, as in Bayesian blocks (Scargle et al., 2013)."""
    own, halves = ends - starts, values / 2  # halved, so that no difference overflows
    least, room = max(steps.min() / 4, 1e-9 * (halves[-1] - halves[0]), 1e-300), steps / 4 * (own > 0)

    def nats(rows: Array, widths: Array | float) -> Array:
        return np.asarray(rows * (np.log(np.maximum(rows, 1e-9)) - np.log(np.maximum(widths, least))))

    gains = nats(own, 2 * room) - _PENALTY * (1 + (own > 0))
    best, before, first = np.zeros(len(values)), np.zeros(len(values), int), 0
    for last in range(1, len(values)):
        rows, widths = starts[last] - ends[first:last], halves[last] - room[last] - (halves + room)[first:last]
        totals = best[first:last] + nats(rows, widths)
        best[last], before[last] = totals.max() + gains[last], first + totals.argmax()
        first = last if own[last] >= _COMMON else first
    kept = [len(values) - 1]
    while kept[-1]:
        kept.append(before[kept[-1]])
    return np.array(kept[::-1])
