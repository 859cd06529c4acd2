"""A file's Arrow columns to a block's. Text that spells numbers becomes numbers, as its writer meant them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentd.errors import InvalidInput
from latentd.packing import pack_column
from latentd.rows import Array, Column, Table
from latentd.values import MISSING_WORDS, require_name
from latentd_files.blocks import Block, ReadPlan
from latentd_files.sources import Source

_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_MISSING = pa.array(sorted(MISSING_WORDS))
_EITHER_WAY = r"^[+-]?[1-9]\d{{0,2}}[_{marks}]\d{{3}}$"
_PROBE_ROWS = 64
_MARKS = {"point": ".", "comma": ","}


def _spelled_with(decimal: str) -> str:
    """Matches a number with this decimal mark, the other one between its thousands, and perhaps a unit."""
    other = "," if decimal == "." else "."
    fraction = rf"([{decimal}]\d+)?"
    digits = rf"(\d*{fraction}([eE][+-]?\d+)?|[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+{fraction})"
    return rf"^[+-]?[$€£¥]? ?{digits}[{_SPACES}]?[%$€£¥]?$"


def _votes(cells: Any) -> Counter[str]:
    """How many cells can only be read with each decimal mark. A column that is mostly text has no say."""
    point, comma = (pc.match_substring_regex(cells, _spelled_with(mark)) for mark in ".,")
    if 2 * _count(pc.or_(point, comma)) <= len(cells):
        return Counter()
    return +Counter({".": _count(pc.and_not(point, comma)), ",": _count(pc.and_not(comma, point))})


@dataclass
class NumberStyle:
    """How one file writes its numbers. Without a delimiter, its text is taken as it is."""

    delimiter: str | None = None
    decimal: str | None = "."
    stated: bool = False  # by the user, and so not to be second-guessed
    usual: str | None = None  # that of the model's training data, for a file that shows none

    @staticmethod
    def of_text(delimiter: str, source: Source, plan: ReadPlan) -> NumberStyle:
        stated, usual = (_MARKS.get(name or "") for name in (source.options.decimal, plan.usual_decimal))
        return NumberStyle(delimiter, stated, stated is not None, usual)

    def _doubtful_marks(self, decimal: str, own: Counter[str]) -> str:
        """The marks that, before three digits, could be read either way in a column that is read with `decimal`."""
        if self.stated:
            return ""
        if self.decimal is None:  # between commas, 1,234 is how spreadsheets write thousands
            return {",": "", ";": ".,"}.get(self.delimiter or "", ",")
        if decimal != self.decimal:
            return ".,"
        return "." if decimal == self.delimiter and not own else ""

    def learn(self, columns: Iterable[Any]) -> None:
        """Settle the decimal mark as soon as some cell can only be read one way."""
        if self.decimal is not None:
            return
        votes = sum((_votes(pc.utf8_trim_whitespace(pc.unique(column))) for column in columns), Counter[str]())
        self.decimal = votes.most_common()[0][0] if votes else self.usual

    def reads_points_as_typed(self) -> bool:
        # Semicolons are what programs write where the decimal mark is a comma.
        return self.decimal == "." or (self.decimal is None and self.delimiter != ";")

    def plain(self, cells: Any) -> Any:
        """The cells, with numbers respelled as Python would write them."""
        if self.delimiter is None or not _count(pc.match_substring_regex(cells, r"\d")):
            return cells
        # A column may have been pasted in from elsewhere, so what it shows of itself counts too.
        own = Counter[str]() if self.stated else _votes(cells)
        decimal = next(iter(own)) if len(own) == 1 else self.decimal or "."
        unclear = pc.match_substring_regex(cells, _EITHER_WAY.format(marks=self._doubtful_marks(decimal, own)))
        if (row := pc.index(unclear, True).as_py()) >= 0:
            raise InvalidInput(
                "the file does not show whether a number like 1,234 or 1.234 has decimals or thousands; "
                "say which mark is the decimal one with --decimal point or --decimal comma",
                row,
            )
        joined = pc.replace_substring_regex(cells, f"[{',' if decimal == '.' else '.'}{_SPACES}]", "")
        is_number = pc.match_substring_regex(cells, _spelled_with(decimal))
        return pc.if_else(is_number, pc.replace_substring(joined, ",", "."), cells)


def _count(flags: Any) -> int:
    return int(pc.sum(flags).as_py() or 0)


def _numbers(cells: Any) -> Array | None:
    try:
        cells.slice(0, _PROBE_ROWS).cast(pa.float64())  # a cast reads on past its first failure
        return np.asarray(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _column_of(cells: Any, as_text: bool, style: NumberStyle) -> Column:
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.string())
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return pack_column(cells)
    if not as_text and style.reads_points_as_typed() and (numbers := _numbers(cells)) is not None:
        return numbers
    # The slower steps need see each distinct cell only once.
    encoded = cells.dictionary_encode()
    distinct = pc.utf8_trim_whitespace(encoded.dictionary)
    if style.delimiter:
        distinct = pc.replace_substring_regex(distinct, '^"(.*)"$', r"\1")  # quotes after a stray space
    try:
        distinct = style.plain(distinct)
    except InvalidInput as error:
        raise InvalidInput(error.problem, pc.index(encoded.indices, error.row).as_py()) from None
    if not as_text:
        missing = pc.is_in(pc.utf8_lower(distinct), _MISSING.cast(distinct.type))
        if (numbers := _numbers(pc.if_else(missing, None, distinct))) is not None:
            return np.take(np.append(numbers, np.nan), np.asarray(encoded.indices.fill_null(-1), np.intp))
    return pack_column(pa.DictionaryArray.from_arrays(encoded.indices, distinct))


def table_block(source: Source, first_row: int, typed: Mapping[str, Any], plan: ReadPlan, style: NumberStyle) -> Block:
    count = len(next(iter(typed.values()), ()))
    typed = {**typed, **{key: pa.repeat(value, count) for key, value in source.partitions.items() if key not in typed}}
    for name in plan.columns or ():
        require_name(name, typed)
    style.learn(cells for name, cells in typed.items() if not plan.is_text(name))
    columns = {}
    for name, cells in typed.items():
        if plan.makes_rows_of(name):
            try:
                columns[name] = _column_of(cells, plan.is_text(name), style)
            except InvalidInput as error:
                raise InvalidInput(error.problem, error.row, name).moved(first_row) from None
    return Block(source.name, first_row, Table(columns, count), typed=typed)
