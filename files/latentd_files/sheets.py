"""The lines below a header, in a text file or a workbook. Each is a row, a bad row, or counted as skipped."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentd.errors import InvalidInput
from latentd.numerals import is_word
from latentd.rows import Array
from latentd.values import fold
from latentd_files.blocks import EMPTY, NOTES, Block, Skipped
from latentd_files.cells import BlockMaker
from latentd_files.headers import FILLER, Header, Record, is_blank

_UNITS, _HEADER, _FOOTER, _TOTALS = "row(s) of units", "repeated header(s)", "footer line(s)", "row(s) of totals"
_TOTAL_WORDS, _TRIMMED = {"total", "totals", "grand total", "grand totals", "sum"}, FILLER + '"'
_PROSE = re.compile(r"[^\W\d]{2}.*\s|\s.*[^\W\d]{3}|^\W*[^\W\d]+\W*$")


class Sheet:
    def __init__(self, header: Header, head: Iterable[Record], maker: BlockMaker, skipped: Skipped) -> None:
        self._header, self._maker, self._skipped = header, maker, skipped
        if not header.line and not maker.plan.by_name:
            maker.plan = replace(maker.plan, columns=None, without=())  # the model checks how many there are
        self._named = max((at for at, name in enumerate(header.names, 1) if name[:8] != "(column "), default=1)
        self._known: dict[str, str] = {}  # lines of the head, which recur where files were joined
        self._marks = {""}  # their cells
        for line, cells, _ in (record for record in head if record.line < header.first_line):
            kind = _HEADER if line == header.line else _UNITS if 0 < header.line < line else NOTES
            skipped[EMPTY if is_blank(cells) else kind] += kind != _HEADER
            if any(is_word(fold(cell)) for cell in cells):
                self._known[_joined(cells)] = kind
                self._marks.update(_joined([cell]) for cell in cells)
        self._held: list[tuple[Record, str]] = []  # a footer, unless rows follow
        self._last_line, self._starts = 0, deque[str](maxlen=200)  # of the latest rows

    def regular(self, columns: Sequence[Any], lines: Array) -> Block | None:
        """The block of rows of the usual width; None if some may not be rows, so that `sifted` must look."""
        suspects, marks, last = True, pa.array(self._marks), [column[-1].as_py() for column in columns]
        spare = any(pc.any(pc.not_equal(column, "")).as_py() for column in columns[len(self._header.names) :])
        for column in () if spare or self._held or (self._may_end(last) and is_word(fold(last[0]))) else columns:
            if not pc.any(suspects := pc.and_(suspects, pc.is_in(pc.utf8_trim(column, _TRIMMED), marks))).as_py():
                self._last_line = lines[-1]
                self._starts.extend(columns[0][-200:].to_pylist())
                return self._block(columns, lines, {})
        return None

    def sifted(self, records: Iterable[Record]) -> Block:
        kept, width = list[Record](), self._header.width
        for record in records:
            line, cells, problem = record
            usual = len(cells) == width and cells[0].strip(_TRIMMED) not in self._marks and not self._may_end(cells)
            if not (usual or problem) and (kind := self._not_a_row(cells)):
                self._skipped[kind] += 1
                if kind == _HEADER:  # so what was held is the end of one file, or the top of the next
                    self.finish()
            elif not (usual or problem) and self._starts and (kind := self._ending(record)):
                self._held.append((record, kind))
                self._starts.append(cells[0])
            else:
                kept += [*(held for held, _ in self._held), record] if self._held else [record]
                self._held, self._last_line = [], line
                self._starts.append(cells[0])
        gaps = [""] * len(self._header.names)
        odd = {row: record for row, record in enumerate(kept) if record.problem or len(record.cells) != len(gaps)}
        problems = {row: why for row, record in odd.items() if (why := record.problem or self._misfit(record.cells))}
        rows = [
            gaps if row in problems else cells + gaps if row in odd else cells for row, (_, cells, _) in enumerate(kept)
        ]
        columns = list(zip(*rows, strict=False)) or [()] * len(gaps)
        return self._block(columns, np.array([record.line for record in kept], np.int64), problems)

    def finish(self) -> None:
        self._skipped.update(kind for _, kind in self._held)
        self._held = []

    def _may_end(self, cells: list[str]) -> bool:
        return not any(cells[1:]) or cells[0].strip(" :").lower() in _TOTAL_WORDS

    def _not_a_row(self, cells: list[str]) -> str | None:
        if is_blank(cells):
            return EMPTY
        beside = len(cells) > self._named > 1 and is_blank(cells[: self._named])
        comment = len(cells) != self._header.width and cells[0].startswith("# ")
        return NOTES if beside or comment else self._known.get(_joined(cells))

    def _ending(self, record: Record) -> str | None:
        """What the line is if no row follows. One that was cut short starts like those above it, or with a number."""
        first, short, alone = record.cells[0].strip(), len(record.cells) < self._named, not any(record.cells[1:])
        apart = record.line > self._last_line + 1 or (alone and self._named > 1 and (short or ": " in first))
        prose = (short or alone) and apart and _PROSE.search(first[:99]) and is_word(fold(first))
        kind = _TOTALS if first.strip(" :").lower() in _TOTAL_WORDS else _FOOTER if prose else None
        return kind if kind and not any(start.lstrip().startswith(first) for start in self._starts) else None

    def _misfit(self, cells: list[str]) -> str:
        spare = "".join(cells[len(self._header.names) if len(cells) == self._header.width else self._named :])
        fits = len(cells) >= self._named and not spare.strip()
        return (
            "" if fits else f"it has {len(cells)} cell{'s' * (len(cells) > 1)}, but the table has {self._named} columns"
        )

    def _block(self, columns: Sequence[Any], lines: Array, problems: dict[int, str]) -> Block:
        block = self._maker.block(dict(zip(self._header.names, columns, strict=False)))
        errors = {row: InvalidInput(f"{why} (line {lines[row]:,})", row) for row, why in problems.items()}
        return replace(block, unnamed=not self._header.line, lines=lines, errors=errors)


def _joined(cells: list[str]) -> str:
    return "\n".join(cell.strip(_TRIMMED) for cell in cells).rstrip("\n")
