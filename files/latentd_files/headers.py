"""Where a table starts among a sheet's first rows, and what its columns are called."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from latentd.errors import InvalidInput
from latentd.values import key_of

MOST_COLUMNS = 20_000
_NUMBER_LIKE = re.compile(r"[+-]?[$€£¥]?[.,]?\d[\d.,' \xa0]*([eE][+-]?\d+)?%?")


@dataclass
class Header:
    names: list[str]
    first_data_row: int
    unnamed: bool = False  # there was none, and the names are positions


def find_header(rows: Sequence[Sequence[str]]) -> Header:
    rows = [[cell.strip() for cell in row] for row in rows]
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise InvalidInput("the file is empty")
    lengths = Counter(len(row) for row, count in zip(rows, filled, strict=True) if 2 * count > max(filled))
    width = max(lengths, key=lambda length: (lengths[length], length))
    if width > MOST_COLUMNS:
        raise InvalidInput(f"it has {width:,} columns, and the limit is {MOST_COLUMNS:,}")

    # Titles and notes fill few cells. An unnamed first column, as pandas writes its index, counts as filled.
    fullness = [count + bool(count and not row[0]) for row, count in zip(rows, filled, strict=True)]
    wide = [
        index
        for index, row in enumerate(rows)
        if (2 * fullness[index] > max(filled) or _is_data(row[:1]))
        and (len(row) >= width or filled[index] == max(filled))
        if not row[0].startswith("#") or filled[index] == max(filled)
    ]
    # Export details may hold numbers too, but an empty row and a fuller row of names follow them.
    fullest = filled.index(max(filled))
    if fullest and not filled[fullest - 1] and not _is_data(rows[fullest]) and any(map(_is_data, rows[fullest:])):
        wide = [index for index in wide if index >= fullest]
    data = next((index for index in wide if _is_data(rows[index])), len(rows))
    above = [index for index in wide if index < data]
    if not above and data and filled[data - 1] == len(rows[data - 1]) == width - 1 > 1 and not _is_data(rows[data - 1]):
        return Header(_distinct_names(["", *rows[data - 1]]), data)  # R gives its column of row names no header
    if not above:
        if not _names_are_numbers(rows[data], [rows[index] for index in wide[1:]]):
            # A short or sparse row of numbers is no title.
            first = next(
                (at for at, row in enumerate(rows[:data]) if filled[at] and all(map(_is_number_or_gap, row))), data
            )
            return Header([str(position) for position in range(width)], first, unnamed=True)
        chosen = data
    elif data < len(rows) and above[-1] == data - 1 and data > 1 and not filled[data - 2] and len(above) > 1:
        chosen = data - 1  # notes as wide as the table, then an empty row, then the header
    elif data == len(rows) and len(above) > 3:
        chosen = above[0]  # all text, where a fuller row says nothing
    else:
        chosen = max(above, key=lambda index: fullness[index])
    return Header(_distinct_names([*rows[chosen], *[""] * (width - len(rows[chosen]))]), chosen + 1)


def _is_data(row: Sequence[str]) -> bool:
    return any(_NUMBER_LIKE.fullmatch(cell) for cell in row)


def _is_number_or_gap(cell: str) -> bool:
    return key_of(cell) is None or _is_data([cell])


def _names_are_numbers(first: Sequence[str], rest: Sequence[Sequence[str]]) -> bool:
    """Whether a first row with numbers in it is a header all the same: years, wavelengths or 0, 1, 2."""
    if len(first) > 1 and [cell for cell in first if cell] == [str(n) for n in range(sum(map(bool, first)))]:
        return not all(first) or not any(list(row) == list(first) for row in rest)
    for position, cell in enumerate(first):
        below = [row[position] for row in rest if position < len(row) and row[position]]
        if key_of(cell) and not _is_data([cell]):
            if below and all(_is_data([other]) for other in below):
                return True  # a word above numbers
            if (
                cell not in below
                and not re.search(r"\d", cell)
                and all(other.isdecimal() or not _is_data([other]) for other in first)
            ):
                return True  # a word that its column never repeats, beside whole numbers
    return _ascends(first) and len(rest) > 1 and not any(map(_ascends, rest))


def _ascends(row: Sequence[str]) -> bool:
    try:
        return len(row) >= 10 and all(a < b for a, b in pairwise(float(cell.replace(",", ".")) for cell in row))
    except ValueError:
        return False


def _distinct_names(cells: Sequence[str]) -> list[str]:
    names = [" ".join(cell.removeprefix("# ").strip('"').split()) for cell in cells]
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else f"{name} (column {position})".strip()
        for position, name in enumerate(names, 1)
    ]
