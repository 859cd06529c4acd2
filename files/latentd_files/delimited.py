"""The CSV and TSV reader. Arrow splits runs of regular lines, and Python's `csv` the head and the other runs."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from latentd.numerals import is_number, numeral
from latentd.values import NOT_A_NUMBER, fold
from latentd_files.blocks import EMPTY, PADDING, Block, ReadPlan, Skipped
from latentd_files.cells import BlockMaker
from latentd_files.headers import HEAD_LINES, Record, best_named, find_header
from latentd_files.sheets import Sheet
from latentd_files.sources import Source
from latentd_files.text import LONGEST_ROW, runs_of_lines

csv.field_size_limit(max(csv.field_size_limit(), 4 * LONGEST_ROW))
_LF, _CR = b"\n\r"
_ONE_COLUMN = "\x1f"  # a delimiter that no file has
_DELIMITERS = [_ONE_COLUMN, "\t", ";", "|", ",", "  ", " "]  # a tie goes to the one that cells are less apt to hold


def read(source: Source, plan: ReadPlan, skipped: Skipped) -> Iterator[Block]:
    runs, text, stated = chain(runs_of_lines(source), [("", 1.0)]), "", source.options.header_row
    while True:  # no further than the header needs, for the rest of a pipe may be long in coming
        run, share = next(runs)
        text += run
        lines = list(islice(io.StringIO(text[: 2**18 + 20 * text.find("\n")], ""), (stated or 0) + HEAD_LINES))
        whole = not run or len("".join(lines)) < len(text)
        if whole or plan.by_model:
            delimiter, head = _head(lines, plan, stated or 0)
            if whole or _reaches_data(head, plan):
                break
    header = find_header(head, plan, stated)
    sheet, line = Sheet(header, head, BlockMaker(source, plan, delimiter), skipped), header.first_line
    waiting, runs = "", chain([(text[len("".join(lines[: line - 1])) :], share)], runs, [("", 1.0)])
    for index, (run, share) in enumerate(runs):
        columns, starts, empty = _split_at_once(waiting + run, delimiter, header.width)
        if columns and (block := sheet.regular(columns, line + np.flatnonzero(starts))):
            line, waiting, skipped[EMPTY] = line + len(starts), "", skipped[EMPTY] + empty
        else:
            lines, more = list(io.StringIO(waiting + run, "")), bool(run) and len(waiting) < LONGEST_ROW
            records, taken = _split(lines, delimiter, line, header.width, more)
            padded = [line for line in lines[:taken] if "\0" in line]
            skipped.update({PADDING: len(padded), EMPTY: -sum(not line.strip("\0\r\n") for line in padded)})
            block, line, waiting = sheet.sifted(records), line + taken, "".join(lines[taken:])
        if len(block.rows) or not index:
            block.progress = share
            yield block
    sheet.finish()


def _reaches_data(head: list[Record], plan: ReadPlan) -> bool:
    count, header = best_named(head, plan)
    numbers = any(map(is_number, map(fold, head[-1].cells))) or all(map(plan.is_text, plan.columns or ["0"]))
    return numbers and header is not head[-1] and (count > 0 or not plan.by_name)


def _head(lines: list[str], plan: ReadPlan, first_line: int) -> tuple[str, list[Record]]:
    """The delimiter under which a row names the model's columns, and then the most rows are equally wide."""
    name, *filled = [line for line in map(fold, lines) if line] or [""]
    if stated := re.fullmatch(r'"?sep=([,;|]?)"?', name):
        return stated[1] or "\t", _split(["sep\n", *lines[1:]], stated[1] or "\t", 1, 0, False)[0]
    one_column = not re.search(r"[,;|]|^[-\d]", name) and all(line in NOT_A_NUMBER or numeral(line) for line in filled)
    possible = [mark for mark in _DELIMITERS if mark == _ONE_COLUMN or any(mark in line for line in lines)]
    heads = {mark: _split(lines, mark, 1, 0, True)[0] or _split(lines, mark, 1, 0, False)[0] for mark in possible}

    def fit(mark: str) -> tuple[int, float]:
        rows = [cells for line, cells, _ in heads[mark] if len(cells) > 1 and line >= first_line]
        width, count = next(iter(Counter(map(len, rows)).most_common(1)), (0, 0))
        usual = [cells for cells in rows if len(cells) == width] or [[""]]
        if " " in mark and (re.search("[,;|\t]", "".join(usual[0])) or not any(map(is_number, usual[-1]))):
            count = 0  # these spaces are within cells
        alone = len(lines) if one_column and filled and "\t" not in lines[0] else min(map(len, heads.values())) / 4
        return best_named(heads[mark], plan)[0], alone if mark == _ONE_COLUMN else count

    return (best := max(possible, key=fit)), heads[best]


def _dialect(text: str, delimiter: str) -> tuple[str, str, bool]:
    """Columns that are lined up with spaces get one delimiter. Also says whether spaces come before quotes."""
    if " " in delimiter:
        delimiter = " " if delimiter == " " else "\t"
        if text[:1] == " " or any(spaces in text for spaces in ("  ", "\n ", " \n", " \r")):
            text = "".join(re.sub("  +", delimiter, line.strip()) + "\n" for line in io.StringIO(text, ""))
    return text, delimiter, '"' in text and bool(re.search(f'{re.escape(delimiter)} +"(?!")', text))


def _split_at_once(text: str, delimiter: str, width: int) -> tuple[list[Any], Any, int]:
    """The columns, which lines start a row, and how many are empty. No columns unless every row is sound."""
    text, delimiter, spaced = _dialect(text, delimiter)
    data, names = text.encode(), list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return [], [], 0
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes <= _CR)
    ends = ends[(codes[ends] == _LF) | ((codes[ends] == _CR) & (codes.take(ends + 1, mode="clip") != _LF))]
    firsts = np.append(0, ends[:-1] + 1)
    starts = filled = ~np.isin(codes[firsts], (_LF, _CR))
    sound = len(table) and not (spaced or "\0" in text or table[-1][-1].as_py().endswith(("\n", "\r")))
    if sound and len(table) != starts.sum():  # cells of several lines, which may as well be rows that a quote took in
        goes_on = np.searchsorted(np.flatnonzero(codes == ord('"')), ends) % 2 > 0
        starts, filled = filled & ~np.roll(goes_on, 1), filled | goes_on
        joined = [data[firsts[at] : ends[at] + 1].decode() for at in np.flatnonzero(goes_on | np.roll(goes_on, 1))]
        sound = len(_split(joined, delimiter, 0, width, False)[0]) == (starts & goes_on).sum() and not goes_on[-1]
    return table.to_batches()[0].columns if sound and len(table) == starts.sum() else [], starts, int((~filled).sum())


def _split(lines: list[str], delimiter: str, first_line: int, width: int, more: bool) -> tuple[list[Record], int]:
    """The records, and how many lines they take. If `more` may follow, a last one with an open quote is left."""
    unpadded = (line.rstrip("\r\n").strip("\0") + "\r\n" if "\0" in line else line for line in lines)
    text, delimiter, spaced = _dialect("".join(unpadded), delimiter)
    lines, records, at, singly_until = list(io.StringIO(text, "")), list[Record](), 0, 0
    dialect: Any = csv.reader([], delimiter=delimiter, skipinitialspace=spaced).dialect
    while (start := at) < len(lines):
        cells, at = next(csv.reader(lines[at : at + 1], dialect)), at + 1
        if (unclosed := bool(cells) and cells[-1].endswith(("\n", "\r"))) and start >= singly_until:
            rest = chain(map(lines.__getitem__, range(start, len(lines))), [""])
            reader = csv.reader(rest, dialect, strict=True)
            try:
                joined = next(reader)
            except csv.Error:
                joined = []
            end, expected = start + reader.line_num, width or len(joined)
            if not _are_rows(lines[start:end], delimiter, expected):
                if end > len(lines) and more:
                    return records, start
                if joined and len(joined) >= expected and not any(joined[expected:]):
                    cells, unclosed, at = joined, False, end
            singly_until = end - 1
        records.append(Record(first_line + start, cells, "a quote in it is never closed" * unclosed))
    return records, at


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether lines that a quote joins would each be a row without it. A later stray quote may well close it."""
    first, *others = [line.replace('"', "").split(delimiter) for line in lines]
    numbers = any(len(cells) == width and any(is_number(fold(cell)) for cell in cells) for cells in others)
    all_wide = 1 < width <= min(map(len, others), default=0) and (width > 2 or len(others) > 2)
    return len(first) >= width and (numbers or all_wide)
