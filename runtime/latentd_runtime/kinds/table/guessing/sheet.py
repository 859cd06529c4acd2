"""Rows of which some cells are known, and the guesser's input for them."""

from __future__ import annotations

import numpy as np

from latentd.rows import Array
from latentd_runtime.kinds.table.guessing.layout import Layout

_CELLS_AT_ONCE = 2**14


class Sheet:
    def __init__(self, layout: Layout, count: int) -> None:
        self.layout = layout
        self.values = np.full((count, layout.width), np.nan)
        self.known = np.zeros((count, layout.width), bool)
        self._cells = np.zeros((count, layout.width + layout.numbers), np.float32)
        self._is_unranked = np.zeros((count, layout.width), bool)

    @classmethod
    def of(cls, layout: Layout, tensor: Array, known: Array) -> Sheet:
        sheet, width = cls(layout, len(tensor)), tensor.shape[1]
        options = layout.options_of(np.arange(width), tensor)
        sheet.values[:, :width], sheet.known[:, :width] = np.where(known, tensor, np.nan), known
        sheet._cells[:, :width], sheet._is_unranked[:, :width] = known * (options + 1), known
        return sheet

    @property
    def cells(self) -> Array:
        """Ranks are costly, and the last cells that are put need none, so they are found only now."""
        layout, numbers = self.layout, np.flatnonzero(self.layout.is_number)
        places, rows = np.nonzero((self._is_unranked[:, numbers] & (self._cells[:, numbers] == 1)).T)
        for start in range(0, len(rows), _CELLS_AT_ONCE):
            own, theirs = rows[start : start + _CELLS_AT_ONCE], places[start : start + _CELLS_AT_ONCE]
            starts, ends = layout.stretches(columns := numbers[theirs], self.values[own, columns])
            # The network extrapolates badly, so it sees a far-out number as the end of the range.
            self._cells[own, layout.width + theirs] = np.clip((starts + ends) / 2, *layout.rank_range(columns))
        self._is_unranked[:] = False
        return self._cells

    def put(self, rows: Array, columns: Array, values: Array) -> None:
        self.values[rows, columns], self._cells[rows, columns] = values, self.layout.options_of(columns, values) + 1
        self.known[rows, columns] = self._is_unranked[rows, columns] = True

    def hide(self, rows: Array, columns: Array) -> None:
        self.values[rows, columns], self.known[rows, columns] = np.nan, False
        self.blank(self._cells, rows, columns)

    def blank(self, cells: Array, rows: Array, columns: Array) -> None:
        is_number = self.layout.is_number[columns]
        cells[rows, columns] = 0
        cells[rows[is_number], self.layout.width + self.layout.number_of[columns[is_number]]] = 0

    def readings(self, rows: Array, column: int) -> Array:
        """A number column's values, with NaN for all that is hidden, missing or a code."""
        return np.where(self._cells[rows, column] == 1, self.values[rows, column], np.nan)
