"""Where each column lies in the guesser's input and output.

A cell takes one of its column's options: a category, "an ordinary number", a code such as -200, or a gap. The input
has each column's option, counted from 1 and with 0 for a hidden cell, and then each number's rank. The output has a
logit for each option, and then for each number a mixture of logistics over its rank: logits, means and log-scales.

The methods take cells as flat arrays of equal length, so that a wide table needs no loop over its columns.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.table.guessing.learned import Ranks
from latentd_runtime.kinds.table.schema import CategoryColumn, ColumnSchema, NumberColumn

MOST_OPTIONS = 256  # past this many, a column's rarest categories share the last
_NARROWEST = 0.004  # stretch of ranks that a value takes up
_TINY = 1e-300
_APART = 100.0  # columns' ranks lie this far apart on one axis


def codes_of(column: NumberColumn) -> list[float]:
    """Special values that stand for no reading. A far-out 0 is a reading."""
    return [value for value in column.specials if value]


def is_reading(column: NumberColumn, values: Array) -> Array:
    readings: Array = ~np.isnan(values)
    for code in codes_of(column):
        readings &= ~_is_code(values, code)
    return readings


def _is_code(values: Array, codes: Array | float) -> Array:
    """With some room, since the value may have passed through float32."""
    return np.asarray(np.abs(values - codes) <= 1e-7 * np.abs(codes))


def with_label(columns: Sequence[ColumnSchema], classes: list[str], labelled: bool) -> list[ColumnSchema]:
    return [*columns, CategoryColumn("the label", classes, has_missing=True)] if labelled else list(columns)


def _options(column: ColumnSchema) -> list[float]:
    if isinstance(column, NumberColumn):
        options = [math.inf, *codes_of(column)]
    else:
        options = list(map(float, range(min(len(column.categories), MOST_OPTIONS))))
    return options + [math.nan] * column.has_missing


def _paired(columns: Array, values: Array) -> Array:
    """Complex numbers sort by column first, so one search serves all columns."""
    pairs = np.empty(len(values), complex)
    pairs.real, pairs.imag = columns, values
    return pairs


class Layout:
    def __init__(self, columns: Sequence[ColumnSchema], ranks: Sequence[Ranks], components: int) -> None:
        self.columns, self.components = columns, components
        options = list(map(_options, columns))
        self.option_counts = np.array(list(map(len, options)))
        self.option_starts = np.cumsum(self.option_counts) - self.option_counts
        self.option_values = np.concatenate(options)
        self.is_number = np.array([isinstance(column, NumberColumn) for column in columns])
        self.number_of = np.cumsum(self.is_number) - 1
        self.width, self.numbers = len(columns), len(ranks)
        self._gap_options = np.where([column.has_missing for column in columns], self.option_counts - 1, -1)
        categories = np.array([len(getattr(column, "categories", ())) for column in columns])
        self.sharing = np.maximum(1, categories - MOST_OPTIONS + 1)  # how many categories the last option stands for

        numbers = [column for column in columns if isinstance(column, NumberColumn)]
        self._codes = np.full((max((len(codes_of(column)) for column in numbers), default=0), self.width), np.nan)
        for index, column in zip(np.flatnonzero(self.is_number), numbers, strict=True):
            self._codes[: len(codes_of(column)), index] = codes_of(column)
        decimals = (getattr(column, "decimals", None) for column in columns)
        self.grids = np.array([np.nan if digits is None else 10.0**digits for digits in decimals])
        self._deviations = np.array([getattr(column, "deviation", 1.0) for column in columns])

        counts = np.zeros(self.width, int)
        counts[self.is_number] = [len(each.values) for each in ranks]
        self._first, self._last = np.cumsum(counts) - counts, np.cumsum(counts) - 1
        self._values, self._starts, self._ends, self._steps = (
            np.array([value for each in ranks for value in getattr(each, name)], float)
            for name in ("values", "starts", "ends", "steps")
        )
        owners = np.repeat(np.arange(self.width), counts)
        self._keys = _paired(owners, self._values)
        self._axis = self._starts + _APART * owners
        # From each listed value to the next, ranks rise evenly. A spike also stands for what is rounded to it.
        following, is_spike = np.minimum(np.arange(len(owners)) + 1, self._last[owners]), self._ends > self._starts
        room = np.minimum(self._steps / 4, (self._values[following] / 2 - self._values / 2) / 4)
        self._lows = self._values / 2 + room * is_spike  # halved, so that no difference overflows
        self._highs = self._values[following] / 2 - room * is_spike[following]
        self._rises = np.maximum(self._starts[following] - self._ends, _TINY)

    def options_of(self, columns: Array, values: Array) -> Array:
        """-1 for a category, or a gap, that training never saw."""
        options = np.where(self.is_number[columns], 0, np.minimum(values, MOST_OPTIONS - 1))
        for option, codes in enumerate(self._codes, 1):
            options[_is_code(values, codes[columns])] = option
        return np.where(np.isnan(values), self._gap_options[columns], options).astype(np.intp)

    def stretches(self, columns: Array, values: Array) -> tuple[Array, Array]:
        """Where numbers start and end among the ranks. Past a column's range, ranks go on with the logarithm."""
        first, last = self._first[columns], self._last[columns]
        inside = np.clip(values, self._values[first], self._values[last])
        below = np.searchsorted(self._keys, _paired(columns, inside), "right") - 1
        with np.errstate(all="ignore"):
            low, span, reach = self._lows[below], self._highs[below] - self._lows[below], self._steps[below] / 4
            shares = (np.clip((inside / 2 + side - low) / span, 0, 1) for side in (-reach, reach))
            starts, ends = (self._ends[below] + self._rises[below] * share for share in shares)
            beyond = np.clip((values - inside) / self._deviations[columns], -1e30, 1e30)
        is_listed = self._values[below] == inside
        starts, ends = np.where(is_listed, self._starts[below], starts), np.where(is_listed, self._ends[below], ends)
        if beyond.any():
            further = np.where(beyond > 0, ends, starts) + np.sign(beyond) * np.log1p(np.abs(beyond))
            starts, ends = np.where(beyond == 0, starts, further), np.where(beyond == 0, ends, further)
        padding = np.maximum(_NARROWEST - (ends - starts), 0) / 2
        return starts - padding, ends + padding

    def listed_stretches(self, column: int) -> Array:
        """Where the listed values of a number column start and end among the ranks."""
        return np.stack([self._starts, self._ends])[:, self._first[column] : self._last[column] + 1]

    def values_for(self, columns: Array, options: Array, uniform: Array) -> Array:
        """`uniform` chooses among the categories that share an option. An ordinary number is infinite."""
        values: Array = self.option_values[self.option_starts[columns] + options]
        return np.asarray(values + (options == MOST_OPTIONS - 1) * np.floor(uniform * self.sharing[columns]))

    def values_of(self, cells: Array, uniform: Array) -> Array:
        """The rows that these cells stand for."""
        options, numbers = cells[:, : self.width].astype(np.intp) - 1, np.flatnonzero(self.is_number)
        values = self.values_for(np.arange(self.width), options, uniform)
        readings = self.values_at(numbers[:, None], cells[:, self.width :].T).T
        values[:, numbers] = np.where(options[:, numbers] == 0, readings, values[:, numbers])
        return values

    def rank_range(self, columns: Array) -> tuple[Array, Array]:
        return self._starts[self._first[columns]], self._ends[self._last[columns]]

    def values_at(self, columns: Array, ranks: Array) -> Array:
        """In the data's own precision."""
        ranks = np.clip(ranks, *self.rank_range(columns))
        below = np.searchsorted(self._axis, ranks + _APART * columns, "right") - 1
        share, steps = np.minimum((ranks - self._ends[below]) / self._rises[below], 1), self._steps[below]
        with np.errstate(all="ignore"):
            between = 2 * (self._lows[below] + share * (self._highs[below] - self._lows[below]))
            between = np.where(steps > 0, np.rint(between / steps) * steps, between)
        between = np.clip(between, self._values[below], self._values[self._last[columns]])
        return self.rounded(columns, np.where(share > 0, between, self._values[below]))

    def rounded(self, columns: Array, values: Array) -> Array:
        grids = self.grids[columns]
        return np.where(np.isnan(grids), values, np.rint(values * grids) / grids + 0.0)
