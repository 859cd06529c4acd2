"""Which of a sheet's first rows is the header, and where the data starts."""

from __future__ import annotations

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple, cast

from latentd.errors import InvalidInput
from latentd.numerals import is_number, is_word, numeral
from latentd.values import fold, listing, name_key
from latentd_files.blocks import MOST_COLUMNS, ReadPlan

HEAD_LINES = 500
FILLER = " \t\xa0-=+`\x1a\ufeff"  # what empty rows, rulers and code fences are made of
_UNIT = re.compile(r".{0,3}|.*[/°%^(\[].*|m?bar|volts?|amps?|deg.*|(yy|dd|hh).*")
_FAULT = re.compile(r"err|bad|fail|invalid|inf|over|off")
_NO_NAME = re.compile(r"#\S+[!?]|\d+[-/.:]\d+[-/.: ]\d.*|\d\d?:\d\d")  # a spreadsheet's error, or a time
_NAMES_ROWS = re.compile(r"(.*\b)?(id|index|n|no|nr|number|name|serial|row|t|time|step|sample|cycle)")


class Record(NamedTuple):
    line: int
    cells: list[str]
    problem: str = ""


class Header(NamedTuple):
    names: list[str]
    line: int  # 0 if there is none, and the names are positions
    width: int  # how many cells a usual row has
    first_line: int  # of the data


def is_blank(cells: list[str]) -> bool:
    """An empty row or a ruler. A single dash is a missing value, and so is a lone pair of quotes."""
    return not "".join(cells).strip(FILLER) and cells != [""] and "-" not in map(str.strip, cells)


class _Rows:
    """The rows that hold anything, folded, and the columns in which the last of them have numbers."""

    def __init__(self, records: list[Record]) -> None:
        self.records = [record for record in records if not is_blank(record.cells)]
        lengths = Counter(len(record.cells) for record in reversed(self.records))
        self.width = max(lengths, key=lambda length: lengths[length] * min(length, 4), default=0)
        if self.width > MOST_COLUMNS:
            raise InvalidInput(f"it has {self.width:,} columns, and the limit is {MOST_COLUMNS:,}")
        self.cells = [[*map(fold, cells), *[""] * (self.width - len(cells))] for _, cells, _ in self.records]
        last = [set(cells) for cells in zip(*self.cells[len(self.cells) // 2 :][-20:], strict=False)]
        self.used = [at for at, cells in enumerate(last) if any(cells)]
        self.numeric = [at for at in self.used if 2 * sum(map(is_number, last[at])) > sum(map(is_word, last[at]))]

    def holds_values(self, at: int) -> bool:
        """Whether one of its words recurs in the data below, as values do and names and units don't."""
        row = self.cells[at]
        data = [other for other in self.cells[at + 1 :] if other != row and not self.mostly_words(other)]
        words = [(column, cell) for column, cell in enumerate(row[: self.width]) if is_word(cell) or cell == "-"]
        return any(_NO_NAME.fullmatch(cell) or any(other[column] == cell for other in data) for column, cell in words)

    def mostly_words(self, row: list[str]) -> bool:
        return sum(is_word(row[at]) - is_number(row[at]) for at in self.numeric) > 0

    def is_units(self, at: int) -> bool:
        row, cells = self.cells[at], [self.cells[at][column] for column in self.numeric]
        words = [cell for cell in cells if is_word(cell)]
        plainly = len(words) > 1 or ((words or {*cells, ""} == {"", "-"}) and all(map(_UNIT.fullmatch, row)))
        return bool(plainly) and not any(map(is_number, cells)) and not any(map(_FAULT.match, words))


def best_named(records: list[Record], plan: ReadPlan) -> tuple[int, Record | None]:
    """The first row that names the most of the model's columns, and how many it names."""
    wanted, best = {name_key(name) for name in plan.columns or ()}, (0, cast(Record | None, None))
    for record in records if plan.by_name else ():
        if best[0] < len(wanted) and (count := len(wanted & {*map(name_key, _names(record.cells))})) > best[0]:
            best = count, record
    return best


def find_header(records: list[Record], plan: ReadPlan, stated: int | None) -> Header:
    rows = _Rows(records)
    if not rows.records:
        raise InvalidInput("the file is empty")
    if stated is not None:
        if not (found := next((record for record in rows.records if record.line == stated), None)) and stated:
            raise InvalidInput(f"--header-row {stated} names a line that is empty, or past the end")
    elif not (found := best_named(rows.records, plan)[1] if plan.by_name else _guess(rows, plan)) and plan.by_name:
        # None of its cells are quoted: without a header, they are the user's data.
        raise InvalidInput(f"no row near its top names any of the model's columns, {listing(plan.columns or ())}")
    if found is None:
        data = (line for at, (line, _, _) in enumerate(rows.records) if not rows.mostly_words(rows.cells[at]))
        return Header([str(at) for at in range(rows.width)], 0, rows.width, 1 if stated == 0 else next(data))
    below = _Rows([record for record in rows.records if record.line > found.line])
    cells, width = [found.cells[0].removeprefix("# "), *found.cells[1:]], below.width or len(found.cells)
    while len(cells) > width and not cells[-1].strip():
        cells.pop()
    if len(cells) == width - 1 and width - 1 in below.used and _has_row_names(cells[0], below, plan):
        cells.insert(0, "")
    units = next((at for at in range(len(below.records)) if not below.is_units(at) or below.holds_values(at)), 0)
    last = below.records[units - 1] if units else found
    first_line = last.line + 1 + len(re.findall(r"\r\n?|\n", " ".join(last.cells)))
    return Header(_names(cells), found.line, max(width, len(cells)), first_line)


def _guess(rows: _Rows, plan: ReadPlan) -> Record | None:
    """The header of data that no model's names help with. Where it is in doubt, the user must say."""
    # pandas gives its index no name, and R leaves out that cell altogether.
    filled = [
        min(sum(bool(row[at]) for at in rows.used) + (not row[0] or len(cells) == rows.width - 1 > 1), len(rows.used))
        for row, (_, cells, _) in zip(rows.cells, rows.records, strict=True)
    ]
    full = [at for at, row in enumerate(rows.cells) if 2 * filled[at] > len(rows.used) and not any(row[rows.width :])]
    named: list[int] = []
    for place, at in enumerate(full):
        if rows.mostly_words(rows.cells[at]) and not rows.holds_values(at):
            adjoins = named and rows.records[at].line == rows.records[named[-1]].line + 1
            named = named if rows.cells[at] in map(rows.cells.__getitem__, named) else [*named, at] if adjoins else [at]
        elif place > full.index(named[-1]) + 4 if named else place > 20:
            break
    at = max(named or (full[:1] if rows.numeric else full) or [0], key=filled.__getitem__)
    row, values = rows.cells[at], rows.holds_values(at)
    above = rows.cells[at - 1] if at and rows.records[at - 1].line == rows.records[at].line - 1 else []
    # Below it may only be units. Below data, it may be a row of bad cells.
    unclear = any(2 * len([*filter(_UNIT.fullmatch, rows.cells[other])]) < len(row) for other in named if other > at)
    unclear |= (
        bool(above) and at - 1 in full and not rows.mostly_words(above) and any(map(is_number, above[: rows.width]))
    )
    if (named or not rows.numeric or _labels_columns(rows.cells[at : at + 20])) and not (values or unclear):
        return rows.records[at]
    is_data = plan.by_model or values or all(re.search(r"\d", cell) for cell in row if is_word(cell))
    if rows.numeric and is_data and not named and (sum(map(is_word, above)) < 2 or above[0][:1] == "#"):
        return None
    raise InvalidInput(
        f"it is not clear whether line {rows.records[at].line} is the header; "
        "name the header's line with --header-row, or 0 for none"
    )


def _labels_columns(rows: list[list[str]]) -> bool:
    """Whether the first row's numbers are 0, 1, 2, or years or wavelengths, which ascend as no other row's do."""
    first, *others = [[number.value for cell in row if (number := numeral(cell))] for row in rows]
    if len(first) > 1 and [cell for cell in rows[0] if is_number(cell)] == list(map(str, range(len(first)))):
        return first not in others
    labels = [
        all(a < b for a, b in pairwise(row)) and (len(row) >= 10 or (len(row) > 1 and 1900 <= row[0] < row[-1] <= 2100))
        for row in (first, *others)
    ]
    return labels[0] and len(labels) > 1 and not any(labels[1:])


def _has_row_names(first_name: str, below: _Rows, plan: ReadPlan) -> bool:
    """They must plainly be that, or else each row has a cell too many."""
    firsts, count = [row[0] for row in below.cells], len(below.cells)
    counted = firsts in ([str(start + at) for at in range(count)] for start in (0, 1))
    worded = len(set(firsts)) == count and all(is_word(cell) and not _NO_NAME.fullmatch(cell) for cell in firsts)
    return (counted or (worded and not plan.is_text(first_name))) and not _NAMES_ROWS.fullmatch(name_key(first_name))


def _names(cells: list[str]) -> list[str]:
    names = [" ".join(cell.split()) for cell in cells]
    counts = Counter(names)
    return [name if name and counts[name] == 1 else f"{name} (column {at})".strip() for at, name in enumerate(names, 1)]
