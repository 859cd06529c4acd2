"""The CSV and TSV reader. CleverCSV finds the delimiter, and Arrow reads every cell as text."""

from __future__ import annotations

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from latentd.errors import InvalidInput
from latentd_files.blocks import BLOCK_BYTES, Block, ReadPlan
from latentd_files.cells import NumberStyle, table_block
from latentd_files.headers import Header, find_header
from latentd_files.sources import Source
from latentd_files.text import TextFile, open_text

_HEAD_ROWS = 60
_SNIFFED_CHARACTERS = 20_000
_BLANK = " \t\xa0-"
_ONE_COLUMN = "\x1f"  # a delimiter that no file has
_TOTAL = re.compile(r"\s*((grand )?totals?|sum)\s*:?\s*", re.IGNORECASE)
_DELIMITERS = [",", ";", "\t", "|"]


def read(source: Source, plan: ReadPlan) -> Iterator[Block]:
    with open_text(source.file) as text:
        lines = list(io.StringIO(text.head, newline=""))
        delimiter = _delimiter_of(lines[:_HEAD_ROWS])
        header, skipped = _header_of(lines, delimiter)
        text.stream.read(len("".join(lines[:skipped]).encode()))
        style = NumberStyle.of_text(delimiter, source, plan)
        has_rows = not text.head_is_all or any(line.strip("\r\n") for line in lines[skipped:])
        first_row = 0
        for batch, errors in _Body(text, delimiter, header.names).batches() if has_rows else ():
            block = sheet_block(source, first_row, header, batch, plan, style)
            block.progress, block.errors = text.progress(), {**block.errors, **errors}
            yield block
            first_row += len(batch)
        if not first_row:
            yield sheet_block(source, 0, header, _batch_of([], header.names), plan, style)


def sheet_block(
    source: Source, first_row: int, header: Header, batch: Any, plan: ReadPlan, style: NumberStyle
) -> Block:
    if header.unnamed and all(name.isdecimal() for name in plan.columns or ()):
        plan = replace(plan, columns=None, without=())  # the model checks how many there are
    block = table_block(source, first_row, dict(zip(header.names, batch.columns, strict=True)), plan, style)
    block.unnamed = header.unnamed
    first_cells, last = batch.column(0), len(batch) - 1
    if (
        last > 0
        and _TOTAL.fullmatch(first_cells[last].as_py())
        and pc.index(first_cells, first_cells[last]).as_py() == last
    ):
        block.errors[last] = InvalidInput("it looks like a row of totals, not an observation; delete it", last)
    return block


def _delimiter_of(lines: list[str]) -> str:
    if lines and (stated := re.fullmatch(r'"?sep=([,;\t|])"?\s*', lines[0])):
        return stated[1]
    content = [line.strip() for line in lines if line.strip()]
    if content and all(re.fullmatch(r"[-+.\deE]+( [-+.\deE]+)+", line) for line in content):
        return " "  # NumPy's default
    if content[1:] and "," not in content[0] and all(re.fullmatch(r"[+-]?\d+(,\d+)?", line) for line in content[1:]):
        return _ONE_COLUMN  # one name above numbers with decimal commas
    sample = "\n".join(line.rstrip("\r\n")[: _SNIFFED_CHARACTERS // 4] for line in lines)[:_SNIFFED_CHARACTERS]
    dialect = clevercsv.Sniffer().sniff(sample.replace("\0", ""), delimiters=_DELIMITERS)
    return str(dialect.delimiter or _ONE_COLUMN) if dialect else max(_DELIMITERS, key=sample.count)


def _header_of(lines: list[str], delimiter: str) -> tuple[Header, int]:
    """The header, and how many lines come before the data."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, starts = [], [0]
    try:
        for row in islice(reader, _HEAD_ROWS):
            rows.append([] if row and row[0].startswith(("sep=", "```")) else row)
            starts.append(reader.line_num)
    except csv.Error:
        raise InvalidInput(f"a quote on line {starts[-1] + 1} is never closed, or a cell there is huge") from None
    header = find_header(rows)
    return header, starts[header.first_data_row]


def _batch_of(rows: list[list[str]], names: list[str]) -> Any:
    return pa.table({name: pa.array([row[at] for row in rows], pa.string()) for at, name in enumerate(names)})


class _Body:
    """The rows below the header. Arrow sets aside each row of the wrong width; this puts it back in its place."""

    def __init__(self, text: TextFile, delimiter: str, names: list[str]) -> None:
        self._text = text
        self._delimiter = delimiter
        self._names = names
        self._aside: deque[tuple[int, str]] = deque()
        self._seen = 0

    def batches(self) -> Iterator[tuple[Any, dict[int, InvalidInput]]]:
        reader = pyarrow.csv.open_csv(
            self._text.stream,
            pyarrow.csv.ReadOptions(column_names=self._names, block_size=BLOCK_BYTES // 4, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=self._set_aside
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self._names, pa.string())),
        )
        for batch in reader:
            yield self._mended(batch, last=False)
        if self._aside:
            yield self._mended(_batch_of([], self._names), last=True)

    def _set_aside(self, row: Any) -> str:
        self._aside.append((row.number - 1, row.text))
        return "skip"

    def _mended(self, batch: Any, last: bool) -> tuple[Any, dict[int, InvalidInput]]:
        places: list[int] = []
        cells, problems = [], {}
        while self._aside and (last or self._aside[0][0] - self._seen <= len(batch) + len(places)):
            number, line = self._aside.popleft()
            row, problem = self._reread(line)
            places.append(number - self._seen)
            cells.append(row)
            if problem:
                problems[places[-1]] = problem
        count = len(batch) + len(places)
        self._seen += count
        if places:
            order = np.full(count, -1)
            order[places] = np.arange(len(batch), count)
            order[order < 0] = np.arange(len(batch))
            batch = pa.concat_tables([pa.table(batch), _batch_of(cells, self._names)]).take(order)
        problems.update(self._swallowed_rows(batch))
        kept = ~_blank_rows(batch)
        kept[list(problems)] = True
        positions = np.cumsum(kept) - 1
        batch = batch if kept.all() else batch.filter(kept)
        errors = {int(positions[row]): InvalidInput(why, int(positions[row])) for row, why in problems.items()}
        return batch, errors

    def _reread(self, line: str) -> tuple[list[str], str | None]:
        width = len(self._names)
        try:
            cells = next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True), [])
        except csv.Error:
            return [""] * width, "a quote in it is never closed"
        if not "".join(cells).strip(_BLANK + "`\x1a"):
            return [""] * width, None
        if len(cells) >= width and not "".join(cells[width:]).strip():
            return cells[:width], None
        hint = "a quote in it is never closed, so " if "\n" in line.strip() else ""
        return [""] * width, f"{hint}it has {len(cells)} cells, but the table has {width} columns"

    def _swallowed_rows(self, batch: Any) -> dict[int, str]:
        """An unclosed quote takes in the rows below it, up to the next quote, and may leave the width right."""
        found = {}
        for column in batch.columns:
            # Looking at its bytes at once is far quicker than looking at each cell.
            chunks = getattr(column, "chunks", [column])
            if any((np.frombuffer(chunk.buffers()[2] or b"", np.uint8) == ord("\n")).any() for chunk in chunks):
                for row in np.flatnonzero(np.asarray(pc.match_substring(column, "\n"))).tolist():
                    cell = column[row].as_py()
                    lines = cell.rstrip().count("\n")
                    if cell.count(self._delimiter) == lines * (len(self._names) - 1) > 2:
                        found[row] = f"a quote in it is never closed, and takes in the {lines} rows below"
        return found


def is_blank(row: Sequence[str]) -> bool:
    """An empty row or a ruler. A single dash in every cell is a row of missing values."""
    return not "".join(row).strip(_BLANK) and {cell.strip() for cell in row} != {"-"}


def _blank_rows(batch: Any) -> Any:
    blank = np.ones(len(batch), bool)
    for column in batch.columns:
        blank &= np.asarray(pc.equal(pc.utf8_trim(column, _BLANK), ""))
        if not blank.any():
            return blank
    suspects = zip(*(column.filter(blank).to_pylist() for column in batch.columns), strict=True)
    # In a table of one column, a missing value is written as "".
    blank[blank] = [is_blank(row) and row != ("",) for row in suspects]
    return blank
