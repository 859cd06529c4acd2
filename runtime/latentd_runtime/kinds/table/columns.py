"""One column's cells to the numbers that the graphs take, and back."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from latentd.errors import InvalidInput
from latentd.numerals import IN_DOUBT, MARKS, numeral
from latentd.rows import ABSENT, FEW_CELLS, Array, Cells, Column
from latentd.values import EXACT_INTEGERS, NOT_A_NUMBER, SPREADSHEET_ERROR, TRUTH, fold, key_of, number_of, text_of
from latentd_runtime.kinds.table.schema import UNSEEN, CategoryColumn, ColumnSchema, NumberColumn

# What a bad cell reads as. One check for infinity then finds every kind of bad cell.
BAD = math.inf
_TRUTHS = {"true": 1.0, "false": 0.0}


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
        number = numeral(text := fold(text_of(cell)))
        if number_of(text) is not None and not (number and math.isfinite(number.value)):
            return "infinity is not a valid value"
        if number:
            return (
                IN_DOUBT if number.either_way and not number.unit else "its number has another unit than the column's"
            )
        return f"expected a number, but found {'a spreadsheet error' if SPREADSHEET_ERROR.fullmatch(text) else 'text'}"

    def _read_cells(self, cells: Sequence[Any]) -> Array | Sequence[float]:
        return [self._read_cell(cell) for cell in cells]

    def _read_cell(self, cell: Any) -> float:
        raise NotImplementedError

    def _read_numbers(self, numbers: Array) -> Array:
        raise NotImplementedError

    def rounded(self, values: Array) -> Array:
        """To the precision that the data has."""
        return values

    def write(self, values: Array, rounded: bool) -> Array:
        raise NotImplementedError

    def shown(self, values: Array, is_estimate: bool = False) -> Array:
        """As Python objects for a cause, with None for a missing value."""
        raise NotImplementedError


class NumberCodec(ColumnCodec):
    def __init__(self, column: NumberColumn, markers: Collection[str]) -> None:
        super().__init__(column, markers)
        self._column = column
        self._marker_numbers = [number.value for key in markers if (number := numeral(key)) and not number.unit]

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
        is_plain = type(cell) is float or (type(cell) is int and abs(cell) < 1e300)
        value = float(cell) if is_plain else BAD if cell is ABSENT else self._read_text(cell)
        return math.nan if value in self._marker_numbers else value

    def _read_text(self, cell: Any) -> float:
        text = fold(text_of(cell))
        if text in NOT_A_NUMBER or (self._markers and key_of(text) in self._markers):
            return math.nan
        if not (number := numeral(text)):
            return _TRUTHS.get(text, BAD)
        value = number.under(self._column.marks) if isinstance(cell, str | bytes) else number.value
        return value if value is not None and number.unit in ("", self._column.unit) else BAD

    def _read_numbers(self, numbers: Array) -> Array:
        for marker in self._marker_numbers:
            numbers = np.where(numbers == marker, np.nan, numbers)
        return numbers

    def rounded(self, values: Array) -> Array:
        return values if self._column.decimals is None else self._rounded(values, self._column.decimals)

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
        super().__init__(column, markers if column.holds == "text" else {*markers, *NOT_A_NUMBER})
        self._column = column
        keys = [key_of(category) or "" for category in column.categories]
        self._indexes = {key: float(index) for index, key in enumerate(keys)}
        truths = {TRUTH[key]: index for key, index in self._indexes.items() if key in TRUTH}
        if len(truths) == len(keys):  # yes and no, however a file or a frame spells them
            self._indexes.update({key: truths[truth] for key, truth in TRUTH.items() if truth in truths})
        for index, category in enumerate(column.categories):
            self._indexes.setdefault(_by_value(category)[0], float(index))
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
        if cell is ABSENT or (isinstance(cell, float | np.floating) and math.isinf(cell)):
            return BAD
        if (key := key_of(cell)) is None or key in self._markers:
            return math.nan
        if key in self._indexes:
            return self._indexes[key]
        others = _by_value(cell) if isinstance(cell, str) else ()
        return next((self._indexes[other] for other in others if other in self._indexes), UNSEEN)

    def _read_numbers(self, numbers: Array) -> Array:
        distinct, codes = (
            np.unique(numbers, return_inverse=True) if len(numbers) > FEW_CELLS else (numbers, slice(None))
        )
        values: Array = np.array([self._read_cell(number) for number in distinct])
        return values[codes]

    def write(self, values: Array, rounded: bool) -> Array:
        return self._written.take(np.fmax(values, -1).astype(np.intp))

    def with_given(self, typed: Column, read: Array, filled: Array) -> Array:
        """Writes `filled`, but the cells that were no gaps as they were typed. The type never depends on the rows."""
        written = self.write(filled, False)
        if written.dtype == object:
            cells = (Cells(typed.tolist()) if isinstance(typed, np.ndarray) else typed).coded()
            texts = np.array([*map(text_of, cells.values), None], object)
            return np.where(np.isnan(read), written, texts[:-1] if cells.codes is None else texts[cells.codes])
        written = written if written.dtype == bool else np.where(np.isnan(filled), np.nan, written)
        for row in np.flatnonzero(read == UNSEEN).tolist():
            if written.dtype == bool or (number := number_of(key_of(cell_at(typed, row)) or "")) is None:
                raise InvalidInput(f"it holds {self._column.holds}, but this cell is something else", row, self.name)
            written[row] = number
        return written

    def shown(self, values: Array, is_estimate: bool = False) -> Array:
        return self._texts.take(np.fmax(values, -1).astype(np.intp))


def _by_value(text: str) -> list[str]:
    """Looser keys, the likelier first: `$1,000` is `$1000`, `1,5` is `1.5`, and `"open."` is `open`."""
    if not (number := numeral(folded := fold(text).strip('"'))):
        return [folded.rstrip(".")]
    return [f"{text_of(number.under(marks))}{number.unit}" for marks in MARKS.values()]


def cell_at(column: Column, row: int) -> Any:
    if isinstance(column, np.ndarray):
        return column[row]
    if column.codes is None:
        return column.values[row]
    return column.values[column.codes[row]] if column.codes[row] >= 0 else None


def typed_text(column: Column, row: int) -> str:
    return text_of(cell_at(column, row)).strip()
