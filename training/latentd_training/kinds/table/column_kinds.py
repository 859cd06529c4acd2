"""Whether one column holds numbers or categories, or is better left out."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field

import numpy as np

from latentd.errors import InvalidInput
from latentd.numerals import FEW_VALUES, IN_DOUBT, Marks, Numeral, column_marks, numeral
from latentd.rows import ABSENT, Array, Cells, Column
from latentd.values import (
    EXACT_INTEGERS,
    NOT_A_NUMBER,
    fold,
    key_of,
    number_of,
    text_of,
)
from latentd_files.labels import Distinct, distinct
from latentd_runtime.kinds.table.columns import NumberCodec, cell_at
from latentd_runtime.kinds.table.schema import CategoryColumn, NumberColumn
from latentd_training.kinds.table.column_roles import (
    MOST_CATEGORIES,
    reason_to_leave_out_numbers,
    reason_to_leave_out_text,
)
from latentd_training.settings import Settings


@dataclass
class Numbers:
    values: Array
    unit: str = ""
    marks: Marks = field(default_factory=Marks)


class ColumnReader:
    def __init__(self, settings: Settings, named: bool) -> None:
        self._settings, self._named = settings, named
        self._markers = {key for marker in settings.missing if (key := key_of(marker))}

    def read(self, name: str, column: Column, kind: str | None, marks: Marks) -> Numbers | CategoryColumn | str:
        """The column's numbers, its categories, or the reason to leave it out. `marks` are its table's."""
        if isinstance(column, Cells) and column.codes is None and kind != "category":
            plain = set(map(type, column.values)) <= {float, int, type(None)}
            column = np.array(column.values, np.float64) if plain else column
        if kind != "category" and isinstance(column, np.ndarray) and (column.dtype != bool or kind):
            return self._numbers(name, column, kind, "", marks.as_used(bool(marks.thousands)))
        if isinstance(column, Cells) and column.codes is None and any(cell is ABSENT for cell in column.values):
            row = next(row for row, cell in enumerate(column.values) if cell is ABSENT)
            if not self._settings.skips_bad_rows:
                raise InvalidInput("the row has no such key; use null for a missing value", row, name)
            column = Cells([None if cell is ABSENT else cell for cell in column.values])
        texts = _without(distinct(column), self._markers)
        if not texts.keys:
            return "no values"
        cells = _without(texts, NOT_A_NUMBER)  # `None` is a category only beside other text
        if kind != "category" and cells.keys and not (kind is None and _are_booleans(cells)):
            typed = {cell for cell in getattr(column, "values", ()) if type(cell) is str}
            spelled = {text: numeral(fold(text)) for text in typed}
            numbers = [spelled[text] if text in spelled else numeral(fold(text)) for text in cells.texts]
            unit, many = _common_unit(numbers), len(numbers) > max(FEW_VALUES, 20 * numbers.count(None))
            if kind or _holds_numbers(cells, numbers, unit, None if many and not self._settings.decimal else marks):
                marks = marks if self._settings.decimal else column_marks(spelled.values(), marks)
                if doubtful := {text for text, number in spelled.items() if number and number.under(marks) is None}:
                    row = next(row for row, cell in enumerate(column.tolist()) if text_of(cell) in doubtful)
                    raise InvalidInput(IN_DOUBT, row, name)
                grouped = bool(marks.thousands) and any(marks.thousands in text for text in typed if spelled[text])
                return self._numbers(name, column, kind, unit, marks.as_used(grouped))
        if cells.keys and (_are_booleans(cells) or _are_plain_numbers(cells)):
            texts = cells
        return (kind is None and reason_to_leave_out_text(texts)) or _category_column(name, texts)

    def _numbers(
        self, name: str, column: Column, kind: str | None, unit: str, marks: Marks
    ) -> Numbers | CategoryColumn | str:
        codec = NumberCodec(NumberColumn(name, 0, 1, 0, 0, unit=unit, marks=marks), self._markers)
        values = np.asarray(codec.read(column), np.float64)
        bad = np.isinf(values)
        if bad.any() and not self._settings.skips_bad_rows:
            problem = codec.problem(cell_at(column, row := int(bad.argmax())))
            hint = "; if it means missing, name it with --missing, and if these are categories, use --categorical"
            raise InvalidInput(
                f"{problem}{hint * ('but found' in problem)}; --on-bad-row skip leaves such rows out", row, name
            )
        values = np.where(bad, np.nan, values)
        present = values[~np.isnan(values)]
        if not len(present):
            return "no values" if kind is None or self._named else Numbers(values)
        if kind is None and (reason := reason_to_leave_out_numbers(name, present)):
            return reason
        if kind is None and self._named and not bad.any() and set(np.unique(present)) == {0, 1}:
            return _category_column(name, distinct(values))
        return Numbers(values, unit, marks)


def _without(cells: Distinct, markers: Set[str]) -> Distinct:
    if markers.isdisjoint(cells.keys):
        return cells
    return distinct(
        Cells(
            [None if key in markers else text for key, text in zip(cells.keys, cells.texts, strict=True)], cells.codes
        )
    )


def _common_unit(numbers: list[Numeral | None]) -> str:
    """The one unit, such as % or kg, that is typed beside the numbers of a column of many values."""
    units = Counter(number.unit for number in numbers if number)
    marked = [unit for unit in units if unit]
    enough = len(numbers) > FEW_VALUES and units.total() > 0.9 * len(numbers)
    return marked[0] if len(marked) == 1 and enough and 2 * units[marked[0]] > units.total() else ""


def _holds_numbers(cells: Distinct, found: list[Numeral | None], unit: str, marks: Marks | None) -> bool:
    """True as well where a few cells are text by mistake, so that they are refused and not learned.

    With `marks`, a comma counts only as they allow, because a few values such as 1,2 may as well be lists.
    """

    def value(key: str, number: Numeral | None) -> float | None:
        if not number or number.unit not in ("", unit):
            return number_of(key)
        allowed = not marks or number.mark != "," or "," in marks.decimal + marks.thousands * number.either_way
        return number.value if allowed else None

    numbers = list(map(value, cells.keys, found))
    is_number, counts = np.array([number is not None for number in numbers]), cells.counts()
    if is_number.all():
        return True
    coded = [key for key, number in zip(cells.keys, numbers, strict=True) if number is None and re.search(r"\d", key)]
    if len(coded) >= 5 and all(number is None or number.is_integer() for number in numbers):
        return False  # codes such as 536365 and C536379
    share = counts[is_number].sum() / counts.sum()
    return bool(share > 0.5 if is_number.sum() > 10 else share > 0.95 and counts[~is_number].sum() <= 2)


def _are_booleans(cells: Distinct) -> bool:
    return all(text.lower() in ("true", "false") for text in cells.texts)


def _are_plain_numbers(cells: Distinct) -> bool:
    """Text such as 007 would lose its zeros as a number."""
    return all(
        number_of(key) is not None and abs(float(key)) < EXACT_INTEGERS and not re.match(r"0\d", text)
        for key, text in zip(cells.keys, cells.texts, strict=True)
    )


def _category_column(name: str, cells: Distinct) -> CategoryColumn:
    if len(cells.keys) > MOST_CATEGORIES:
        raise InvalidInput(f"it has {len(cells.keys):,} categories, and the limit is {MOST_CATEGORIES:,}", column=name)
    counts = cells.counts()
    order = sorted(range(len(counts)), key=lambda index: (-counts[index], cells.keys[index]))
    column = CategoryColumn(name, [cells.texts[index] for index in order], has_missing=bool((cells.codes < 0).any()))
    column.holds = "booleans" if _are_booleans(cells) else "numbers" if _are_plain_numbers(cells) else "text"
    return column
