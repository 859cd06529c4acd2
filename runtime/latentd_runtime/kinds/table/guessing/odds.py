"""The guesser's output for some cells, as distributions to take medians, ranges and draws from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.table.guessing.layout import MOST_OPTIONS, Layout

LOG_SCALES = -6.0, 2.0
USUAL = 0.01, 0.99  # the quantiles that a number's usual range lies between
_RARE = 0.02  # an option that is less likely is unusual
_RANK_SPAN = 8.0  # about, from the least of a column's numbers to the greatest
_BISECTIONS = 15
_CELLS_AT_ONCE = 2**14
_TINY = 1e-30


class Allowed(NamedTuple):
    """What the rules leave open to some cells of one column."""

    options: Array  # [options, cells]
    bounds: tuple[Array, Array] | None  # the least and the most, where an ordering sets any


def alike(layout: Layout, columns: Array) -> Iterator[Array]:
    """Indexes of cells in runs that `Odds` takes: all numbers or all categories, and few enough for the cache."""
    for cells in (np.flatnonzero(layout.is_number[columns]), np.flatnonzero(~layout.is_number[columns])):
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            yield cells[start : start + _CELLS_AT_ONCE]


def _sigmoid(values: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-np.clip(values, -60, 60))))


def _shares(logits: Array) -> Array:
    weights: Array = np.exp(logits - logits.max(0))
    return np.asarray(weights / weights.sum(0))


def _chosen(weights: Array, uniform: Array) -> Array:
    bounds = weights.cumsum(0)
    return np.asarray((bounds <= uniform * bounds[-1]).sum(0))


class Odds:
    """Cells lie along the last axis of every array."""

    def __init__(self, layout: Layout, output: Array, rows: Array, columns: Array, allowed: Allowed | None = None):
        self._layout, self._columns, self._bounds = layout, columns, allowed.bounds if allowed else None
        self._are_numbers, self._each = bool(layout.is_number[columns[0]]), np.arange(len(rows))
        flat, counts = output.ravel(), layout.option_counts[columns]
        places = np.arange(counts.max())[:, None]
        slots = layout.option_starts[columns] + np.minimum(places, counts - 1)
        self._values = layout.option_values[slots]
        logits = np.where(places < counts, flat[rows * output.shape[1] + slots], -np.inf)
        # What the rules forbid stays as a last resort, for given cells that contradict each other.
        self._logits = logits if allowed is None else np.where(allowed.options, logits, logits - 1e3)
        if self._are_numbers:
            size = 3 * layout.components
            first = rows * output.shape[1] + len(layout.option_values) + layout.number_of[columns] * size
            logits, self._means, scales = flat[first + np.arange(size)[:, None]].reshape(3, layout.components, -1)
            self._weights, self._scales = _shares(logits), np.exp(np.clip(scales, *LOG_SCALES))
            self._floor, self._ceiling = layout.rank_range(columns)
            if self._bounds:
                self._floor = np.clip(layout.stretches(columns, self._bounds[0])[0], self._floor, self._ceiling)
                self._ceiling = np.clip(layout.stretches(columns, self._bounds[1])[1], self._floor, self._ceiling)

    def best(self) -> Array:
        """A number's median, or the likeliest category; never a gap or a code."""
        if self._are_numbers:
            return self.quantiles(0.5)[0]
        logits = np.where(np.isnan(self._values), -np.inf, self._logits)
        if len(logits) >= MOST_OPTIONS:
            logits[MOST_OPTIONS - 1] -= np.log(self._layout.sharing[self._columns])
        return np.asarray(self._values[logits.argmax(0), self._each])

    def quantiles(self, *shares: float) -> list[Array]:
        """Of numbers."""
        least, most = (self._share_below(rank[None]) for rank in (self._floor, self._ceiling))
        wanted = (least + np.array(shares)[:, None] * (most - least)).astype(np.float32)
        step = ((self._ceiling - self._floor) / 2).astype(np.float32)
        ranks = np.tile(self._floor.astype(np.float32) + step, (len(shares), 1))
        for _ in range(_BISECTIONS):
            step /= 2
            ranks += np.copysign(step, wanted - self._share_below(ranks))
        return list(map(self._numbers_at, ranks))

    def draw(self, noise: Array, with_gaps: bool) -> Array:
        """`noise` is three uniform numbers for each cell. Without gaps, there are no codes either."""
        is_absent = np.isfinite(self._values) | np.isnan(self._values) if self._are_numbers else np.isnan(self._values)
        logits = self._logits if with_gaps else np.where(is_absent, -np.inf, self._logits)
        options = _chosen(_shares(logits), noise[0])
        values = self._layout.values_for(self._columns, options, noise[1])
        if not self._are_numbers:
            return values
        least, most = (_sigmoid((rank - self._means) / self._scales) for rank in (self._floor, self._ceiling))
        part = _chosen(self._weights * (most - least) + _TINY, noise[1]), self._each
        share = np.clip(least[part] + noise[2] * (most[part] - least[part]), _TINY, 1 - 1e-15)
        ranks = self._means[part] + self._scales[part] * np.log(share / (1 - share))
        return np.where(options == 0, self._numbers_at(ranks), values)

    def absence(self) -> Array:
        """The chance of a gap or a code."""
        shares = _shares(self._logits)
        return np.asarray(1 - shares[0] if self._are_numbers else (shares * np.isnan(self._values)).sum(0))

    def judge(self, values: Array) -> tuple[Array, Array]:
        """How much likelier each value is as a random error than as the truth, in nats, and whether it is unusual."""
        layout, columns = self._layout, self._columns
        options, shares = layout.options_of(columns, values), _shares(self._logits)
        chance = np.where(options < 0, 1e-4, shares[options, self._each])
        is_unusual = chance < np.minimum(_RARE, shares.max(0) / 10)
        surprise = -np.log(chance * layout.option_counts[columns] + 1e-9)
        if self._are_numbers:
            is_ordinary = options == 0
            starts, ends = layout.stretches(columns, np.where(is_ordinary, values, 0))
            below, through, least, most = self._share_below(np.stack([starts, ends, self._floor, self._ceiling]))
            is_outside = (through < least + USUAL[0] * (most - least)) | (below > least + USUAL[1] * (most - least))
            is_unusual |= is_ordinary & is_outside
            # In logarithms, so that two values far out in a tail can still be told apart.
            low, high = (starts - self._means) / self._scales, (ends - self._means) / self._scales
            parts = np.log(-np.expm1(low - high)) - np.logaddexp(0, -high) - np.logaddexp(0, low)
            mass = np.logaddexp.reduce(parts + np.log(self._weights + _TINY), 0)
            surprise += is_ordinary * (np.log((ends - starts) / _RANK_SPAN) - mass)
        return surprise, is_unusual

    def _share_below(self, ranks: Array) -> Array:
        """[any, cells] to the same."""
        halves = np.tanh((ranks[:, None] - self._means) / (2 * self._scales))
        return np.asarray(0.5 + 0.5 * (halves * self._weights).sum(1))

    def _numbers_at(self, ranks: Array) -> Array:
        numbers = self._layout.values_at(self._columns, np.clip(ranks, self._floor, self._ceiling))
        return np.clip(numbers, *self._bounds) if self._bounds else numbers
