"""What a number column's values say of it: its spread, its precision and its special values."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from latentd.numerals import Marks
from latentd.rows import Array
from latentd.values import EXACT_INTEGERS
from latentd_runtime.kinds.table.schema import NumberColumn

_MOST_SPECIALS = 3
_FEWEST_ORDINARY_VALUES = 10
_MOST_DECIMALS = 6


def find_specials(values: Array, suspects: Collection[float] = ()) -> list[float]:
    """Repeated values far outside the rest, such as -200 or 9999. `suspects` were found in other columns."""
    distinct, counts = np.unique(values, return_counts=True)
    specials: list[float] = []
    while len(distinct) > _FEWEST_ORDINARY_VALUES and len(specials) < _MOST_SPECIALS:
        # Two markers may lie side by side, as -999 and -998 do.
        ends = [slice(0, 1), slice(-1, None), slice(0, 2), slice(-2, None)]
        end = next((end for end in ends if _stands_apart(distinct, counts, end, suspects)), None)
        if end is None:
            break
        specials += distinct[end].tolist()
        distinct, counts = np.delete(distinct, end), np.delete(counts, end)
    return specials


def _stands_apart(distinct: Array, counts: Array, end: slice, suspects: Collection[float]) -> bool:
    marks, rest = distinct[end], np.delete(distinct, end)
    known = all(mark in suspects for mark in marks)
    if counts[end].min() < (1 if known else 2 if counts.sum() < 200 else 3):
        return False
    shares = np.cumsum(np.delete(counts, end))
    low, lower, upper, high = rest[np.searchsorted(shares, np.array([0.05, 0.25, 0.75, 0.95]) * shares[-1])]
    gap = max(rest[0] - marks[-1], marks[0] - rest[-1])
    wrong_sign = marks[-1] < 0 <= rest[0] and (marks == marks.round()).all()
    return bool(
        gap > max(3 * (high - low), rest[-1] - rest[0])
        or (known and gap > upper - lower > 0)
        or (wrong_sign and gap > 0.1 * (upper - lower) > 0)
    )


def number_column(name: str, values: Array, specials: list[float], unit: str, marks: Marks) -> NumberColumn:
    ordinary = values[~np.isnan(values) & ~np.isin(values, specials)]
    peak = float(np.abs(ordinary).max()) or 1.0  # dividing by it keeps squares from overflowing
    deviation = float((ordinary / peak).std())
    return NumberColumn(
        name=name,
        mean=float((ordinary / peak).mean()) * peak,
        # A constant column has only its own size to be measured by.
        deviation=deviation * peak if deviation > 1e-15 else peak,
        low=float(ordinary.min()),
        high=float(ordinary.max()),
        decimals=_decimals(ordinary[:: max(1, len(ordinary) // 20_000)]) if peak < EXACT_INTEGERS else None,
        unit=unit,
        specials=specials,
        has_missing=bool(np.isnan(values).any()),
        marks=marks,
    )


def _decimals(values: Array) -> int | None:
    for decimals in range(_MOST_DECIMALS + 1):
        rounded = values.round(decimals)
        if ((rounded == values) | (rounded.astype(np.float32) == values)).all():
            return decimals
    return None
