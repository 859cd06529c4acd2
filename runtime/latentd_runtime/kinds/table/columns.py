"""One column's cells to the numbers that the graphs take, and back."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from latentd.rows import ABSENT, FEW_CELLS, Array, Column
from latentd.values import EXACT_INTEGERS, TRUTH, key_of, number_of, text_of
from latentd_runtime.kinds.table.schema import UNSEEN, CategoryColumn, ColumnSchema, NumberColumn

# What a bad cell reads as. One check for infinity then finds every kind of bad cell.
BAD = math.inf


class ColumnCodec:
    def __init__(self, column: ColumnSchema, markers: Collection[str]) -> None:
        self.name = column.name
        self._markers = markers

    def read(self, column: Column) -> Array | Sequence[float]:
        if isinstance(column, np.ndarray):
            return self._read_numbers(column)
        column = column.coded()
        values = self._read_cells(column.values)
        return values if column.codes is None else np.append(values, np.nan)[column.codes]

    def problem(self, cell: Any) -> str:
        """Why a cell read as `BAD`. It never quotes the cell, because errors end up in logs."""
        if cell is ABSENT:
            return "the row has no such key; use null for a missing value"
        if number_of(key_of(cell) or "") is not None:
            return "infinity is not a valid value"
        return "expected a number, but found text"

    def _read_cells(self, cells: Sequence[Any]) -> Array | Sequence[float]:
        return [self._read_cell(cell) for cell in cells]

    def _read_cell(self, cell: Any) -> float:
        if cell is ABSENT:
            return BAD
        key = key_of(cell)
        return math.nan if key is None or key in self._markers else self._read_key(key)

    def _read_key(self, key: str) -> float:
        raise NotImplementedError

    def _read_numbers(self, numbers: Array) -> Array:
        raise NotImplementedError

    def write(self, values: Array, rounded: bool) -> Array:
        raise NotImplementedError

    def shown(self, values: Array, is_estimate: bool = False) -> Array:
        """As Python objects for a cause, with None for a missing value."""
        raise NotImplementedError


class NumberCodec(ColumnCodec):
    def __init__(self, column: NumberColumn, markers: Collection[str]) -> None:
        super().__init__(column, markers)
        self._column = column
        self._marker_numbers = [number for key in markers if (number := number_of(key)) is not None]

    def _read_cells(self, cells: Sequence[Any]) -> Array | Sequence[float]:
        if len(cells) == 1 and type(cells[0]) is float and not self._marker_numbers:
            return cells
        if len(cells) > FEW_CELLS and set(map(type, cells)) <= {float, int, type(None)}:
            try:
                return self._read_numbers(np.array(cells, np.float64))
            except OverflowError:
                pass
        return super()._read_cells(cells)

    def _read_cell(self, cell: Any) -> float:
        if type(cell) is float or (type(cell) is int and abs(cell) < 1e300):
            return math.nan if cell in self._marker_numbers else float(cell)
        return super()._read_cell(cell)

    def _read_key(self, key: str) -> float:
        number = number_of(key, self._column.unit)
        return BAD if number is None else number

    def _read_numbers(self, numbers: Array) -> Array:
        for marker in self._marker_numbers:
            numbers = np.where(numbers == marker, np.nan, numbers)
        return numbers

    def write(self, values: Array, rounded: bool) -> Array:
        column = self._column
        if not rounded or column.decimals is None:
            return values.copy()
        values = self._rounded(values, column.decimals)
        extremes = [column.low, column.high, *column.specials]
        whole = column.decimals == 0 and all(value.is_integer() and abs(value) < EXACT_INTEGERS for value in extremes)
        return values.astype(np.int64) if whole and not column.has_missing else values

    def shown(self, values: Array, is_estimate: bool = False) -> Array:
        # A hundredth of the column's spread is all that an estimate is worth.
        digits = 2 - math.floor(math.log10(self._column.deviation))
        cells = (self._rounded(values, digits) if is_estimate and abs(digits) < 20 else values).astype(object)
        cells[np.isnan(values)] = None
        return cells

    def _rounded(self, values: Array, digits: int) -> Array:
        rounded: Array = values.round(digits) + 0.0  # and not -0.0
        for special in self._column.specials:
            rounded[values == special] = special
        return rounded


class CategoryCodec(ColumnCodec):
    def __init__(self, column: CategoryColumn, markers: Collection[str]) -> None:
        super().__init__(column, markers)
        self._column = column
        keys = [key_of(category) or "" for category in column.categories]
        self._indexes = {key: float(index) for index, key in enumerate(keys)}
        truths = {TRUTH[key]: index for key, index in self._indexes.items() if key in TRUTH}
        if len(truths) == len(keys):  # yes and no, however a file or a frame spells them
            self._indexes.update({key: truths[truth] for key, truth in TRUTH.items() if truth in truths})
        self._as_typed = {category: float(index) for index, category in enumerate(column.categories)}
        # What each index is written as. The last entry is for a missing value.
        self._texts: Array = np.array([*column.categories, None], object)
        self._written = self._texts
        if column.holds == "numbers":
            numbers = np.array([*map(float, keys), np.nan if column.has_missing else 0.0])
            self._written = numbers.astype(np.int64) if (numbers == numbers.round()).all() else numbers
        elif column.holds == "booleans" and not column.has_missing:
            self._written = np.array([*(key == "1" for key in keys), False])

    def _read_cell(self, cell: Any) -> float:
        if type(cell) is str and cell in self._as_typed:
            return self._as_typed[cell]
        return BAD if isinstance(cell, float | np.floating) and math.isinf(cell) else super()._read_cell(cell)

    def _read_key(self, key: str) -> float:
        return self._indexes.get(key, UNSEEN)

    def _read_numbers(self, numbers: Array) -> Array:
        distinct, codes = (
            np.unique(numbers, return_inverse=True) if len(numbers) > FEW_CELLS else (numbers, slice(None))
        )
        values: Array = np.array([self._read_cell(number) for number in distinct])
        return values[codes]

    def write(self, values: Array, rounded: bool) -> Array:
        return self._written.take(np.fmax(values, -1).astype(np.intp))

    def shown(self, values: Array, is_estimate: bool = False) -> Array:
        return self._texts.take(np.fmax(values, -1).astype(np.intp))


def cell_at(column: Column, row: int) -> Any:
    if isinstance(column, np.ndarray):
        return column[row]
    if column.codes is None:
        return column.values[row]
    return column.values[column.codes[row]] if column.codes[row] >= 0 else None


def typed_text(column: Column, row: int) -> str:
    return text_of(cell_at(column, row)).strip()
