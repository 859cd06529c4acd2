"""The ranges that the user stated, which no drift excuses.

A table also takes a column that was never negative to be so for good. A series can't: winter comes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from latentd.rows import Array
from latentd.values import match_name
from latentd_runtime.kinds.series.learned import Learned, Reading, State
from latentd_runtime.kinds.series.schema import SeriesSchema
from latentd_runtime.kinds.table.schema import NumberColumn

P_VALUE = 1e-12
_BLAME = 1e6


class Ranges:
    def __init__(self, schema: SeriesSchema, learned: Learned, stated: Sequence[str]) -> None:
        """`stated` are as `--range` takes them."""
        names = [typed.rpartition("=")[0].strip() for typed in stated]
        columns = schema.with_totals.columns
        parts: list[Reading | State] = [*learned.readings, *learned.states]
        self._ranged = [
            (index, part.column, column)
            for index, part in enumerate(parts)
            if isinstance(column := columns[part.column], NumberColumn) and match_name(column.name, set(names))
        ]

    def __bool__(self) -> bool:
        return bool(self._ranged)

    def broken(self, tensor: Array, blame: Array) -> Array:
        """Which rows are past a range. Adds to the `blame` of those columns."""
        rows = np.zeros(tensor.shape[:-1], bool)
        for index, position, column in self._ranged:
            values, (least, most) = tensor[..., position], column.possible
            past = ((values < least) | (values > most)) & ~np.isin(values, column.specials)
            blame[..., index] += _BLAME * past
            rows |= past
        return rows
