"""A file's Arrow columns to a block's. Cells stay as they were typed, but a column of numbers becomes an array."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentd import numerals
from latentd.errors import InvalidInput
from latentd.numerals import MARKS, Marks
from latentd.packing import pack_column
from latentd.rows import Array, Cells, Column, Table
from latentd.values import MISSING_WORDS, require_name
from latentd_files.blocks import Block, ReadPlan
from latentd_files.sources import Source

_GAPS = pa.array(sorted(MISSING_WORDS))
_PROBE_ROWS = 64


class BlockMaker:
    """Makes the blocks of one file, and keeps what its columns have shown of its decimal mark."""

    def __init__(self, source: Source, plan: ReadPlan, delimiter: str = "", first_row: int = 0) -> None:
        self.plan, self.rows, self.source, self._delimiter = plan, first_row, source, delimiter
        self._shown: dict[str, Counter[str]] = {}

    def block(self, typed: Mapping[str, Any]) -> Block:
        plan, count, stated = self.plan, len(next(iter(typed.values()), ())), self.source.options.decimal
        typed = {key: pa.repeat(value, count) for key, value in self.source.partitions.items()} | {
            name: pa.array(cells, pa.string()) if isinstance(cells, tuple) else cells for name, cells in typed.items()
        }
        for name in plan.columns or ():
            require_name(name, typed)
        columns = {name: cells for name, cells in typed.items() if plan.makes_rows_of(name)}
        texts = {name: cells for name, cells in columns.items() if _is_text(cells) and not plan.is_text(name)}
        plain = {name: _numbers(cells) for name, cells in texts.items()}
        in_question = self._delimiter == ";" or plan.usual_decimal or any(found is None for found in plain.values())
        for name in texts.keys() - self._shown.keys() if in_question else ():
            some = pc.unique(texts[name][:2048])[:_PROBE_ROWS].to_pylist()
            if shown := numerals.shown_by(some, plan.by_model):
                self._shown[name] = shown
        marks = numerals.table_marks(self._shown.values(), stated, plan.usual_decimal, self._delimiter, plan.by_model)
        used = {}
        for name, cells in columns.items():
            if name not in texts:
                columns[name] = pack_column(cells)
            elif plain[name] is not None and ("." in marks.decimal or not _any(cells, numerals.EITHER_WAY)):
                columns[name] = plain[name]
            else:
                columns[name], used[name] = self._column(name, cells, marks)
        self.rows += count
        return Block(self.source.name, self.rows - count, Table(columns, count), typed=typed, marks=used)

    def _column(self, name: str, cells: Any, marks: Marks) -> tuple[Column, Marks]:
        conforms = self.source.options.decimal or set(self._shown.get(name, ())) <= {marks.decimal}
        if conforms and marks in MARKS.values() and (numbers := _numbers(cells, marks.decimal)) is not None:
            return numbers, marks.as_used(_any(cells, f"[{marks.thousands}]"))
        column = pack_column(cells)
        if self.plan.by_model and isinstance(column, Cells) and _any(cells, numerals.EITHER_WAY):
            try:  # the model, which may be on a server, sees the cells but not the file around them
                column.values = numerals.settled(column.values, marks, bool(self.source.options.decimal))
            except InvalidInput as error:
                row = self.rows + pc.index(cells, column.values[error.row or 0]).as_py()
                raise InvalidInput(error.problem, row, name) from None
        return column, marks


def _is_text(cells: Any) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def _any(cells: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _numbers(cells: Any, decimal: str = "") -> Array | None:
    """The grammar at Arrow's speed, if each cell is a gap or a number: plain, or else with this decimal mark."""
    if len(cells) > _PROBE_ROWS and _numbers(cells[:_PROBE_ROWS], decimal) is None:
        return None  # a cast reads on past its first failure
    for tidied in (True,) if decimal else (False, True):
        if tidied:
            cells = pc.utf8_trim_whitespace(cells)
            cells = pc.if_else(pc.is_in(pc.ascii_lower(cells), _GAPS.cast(cells.type)), None, cells)
        if decimal:
            if not pc.all(pc.match_substring_regex(cells, f"^[+-]?{numerals.SPELLED[decimal]}$"), min_count=0).as_py():
                return None
            cells = pc.replace_substring_regex(cells, f"[{MARKS[decimal].thousands}{numerals.GROUPING_SPACES}]", "")
            cells = pc.replace_substring(cells, ",", ".")
        try:
            return np.asarray(cells.cast(pa.float64()))
        except pa.ArrowInvalid:
            pass
    return None
