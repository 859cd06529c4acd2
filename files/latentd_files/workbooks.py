"""The reader of workbooks. Below the choice of a sheet, its rows are read as a CSV file's are."""

from __future__ import annotations

import io
import logging
import re
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from itertools import chain, islice
from typing import Any

import python_calamine as calamine

from latentd.errors import InvalidInput
from latentd.values import listing, match_name, text_of
from latentd_files.blocks import BLOCK_ROWS, Block, ReadPlan, Skipped
from latentd_files.headers import HEAD_LINES, Record, best_named, find_header
from latentd_files.records import MixedBlockMaker, Stored
from latentd_files.sheets import Sheet
from latentd_files.sources import Source

log = logging.getLogger("latentd")

MOST_UNPACKED_BYTES = 2**31
# Calamine holds a sheet's whole rectangle, at 32 bytes a cell, however little of it is filled.
_SMALL_AREA, _LEAST_FILLED = 2**22, 1 / 50
_CELL = re.compile(rb"""(<(?:\w+:)?c\s[^>]*?\br=["'])([A-Z]{1,3})(\d+)""")
_ROW_NUMBER = re.compile(rb"""(<(?:\w+:)?row\s[^>]*?)\br=["']\d+["']""")


def read(source: Source, plan: ReadPlan, skipped: Skipped) -> Iterator[Block]:
    try:
        sheet = _data_sheet(_opened(source.file.read_bytes()), plan, source.options.sheet)
    except calamine.CalamineError as error:
        raise InvalidInput(f"it is damaged, protected, too large, or not a workbook: {error}") from None
    records, stated = _records(sheet), source.options.header_row
    head = list(islice(records, (stated or 0) + HEAD_LINES))
    header, maker = find_header(head, plan, stated), MixedBlockMaker(source, plan)
    body, records = Sheet(header, head, maker, skipped), chain(head[header.first_line - 1 :], records)
    while True:
        block = body.sifted(chunk := list(islice(records, BLOCK_ROWS // 4)))
        block.progress = maker.rows / max(sheet.height, 1)
        yield block
        if len(chunk) < BLOCK_ROWS // 4:
            break
    body.finish()
    log.info("%s: read the sheet %r", source.name, sheet.name)


def _opened(content: bytes) -> Any:
    if not content.startswith(b"PK"):
        return calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    # Packed anew, because Calamine refuses an archive whose two lists of members differ in as little as a time.
    with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(packed := io.BytesIO(), "w") as plain:
        if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
            raise InvalidInput(f"it unpacks to over {MOST_UNPACKED_BYTES // 2**30} GiB, which is the limit")
        for name in dict.fromkeys(archive.namelist()):
            try:
                part = archive.read(name)
            except (RuntimeError, NotImplementedError) as error:
                raise InvalidInput(f"it is protected, or packed in an unusual way: {error}") from None
            plain.writestr(name, _compacted(part) if b"sheetData" in part else part)
    packed.seek(0)
    return calamine.CalamineWorkbook.from_filelike(packed)


def _compacted(sheet: bytes) -> bytes:
    """A sheet's XML, with far stray cells moved in beside the rest."""
    letters, last, count = set[bytes](), 0, 0
    for start in range(0, len(sheet), 2**22):
        found = _CELL.findall(sheet, start, start + 2**22 + 1000)
        letters.update(cell[1] for cell in found)
        last, count = max(last, max((int(cell[2]) for cell in found), default=0)), count + len(found)
    allowed = max(_SMALL_AREA, count / _LEAST_FILLED)
    if last * max(map(_column_number, letters), default=0) <= allowed and last <= count + 2**16:
        return sheet
    rows = _closed_up({int(cell[2]) for cell in _CELL.findall(sheet)}, 1000)
    columns = _closed_up(set(map(_column_number, letters)), 10)
    if max(rows.values()) * max(columns.values()) > allowed:
        raise InvalidInput(f"one of its sheets has {count:,} cells scattered over {len(rows):,} rows, and no table")

    def moved(cell: re.Match[bytes]) -> bytes:
        return b"%s%s%d" % (cell[1], _column_letters(columns[_column_number(cell[2])]), rows[int(cell[3])])

    return _ROW_NUMBER.sub(rb"\1", _CELL.sub(moved, sheet))


def _closed_up(used: set[int], widest_gap: int) -> dict[int, int]:
    places, before = {0: 0}, 0
    for number in sorted(used):
        places[number], before = places[before] + (number - before if number - before <= widest_gap else 2), number
    return places


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _column_letters(number: int) -> bytes:
    return _column_letters((number - 1) // 26) + bytes([65 + (number - 1) % 26]) if number else b""


def _data_sheet(workbook: Any, plan: ReadPlan, asked: str | None) -> Any:
    """The one asked for, or the only visible one that holds a table. Notes and charts on others don't count."""
    found = {sheet.name: sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet}
    if asked is not None:
        if (name := match_name(asked, found)) is None:
            raise InvalidInput(f"it has no sheet {asked!r}; its sheets are {listing(found)}")
        return workbook.get_sheet_by_name(name, load_merged_cells=False)
    visible = [name for name, sheet in found.items() if sheet.visible == calamine.SheetVisibleEnum.Visible]
    tables = [sheet for name in visible if (sheet := workbook.get_sheet_by_name(name, load_merged_cells=False)).height]
    if not tables:
        raise InvalidInput("the file is empty")
    if len(tables) > 1 and plan.by_name:
        named = [best_named(list(islice(_records(sheet), HEAD_LINES)), plan)[0] for sheet in tables]
        tables = [sheet for sheet, count in zip(tables, named, strict=True) if count == max(named)]
        tables = tables if max(named) else tables[:1]
    else:
        largest = max(sheet.height * sheet.width for sheet in tables)
        tables = [sheet for sheet in tables if 10 * sheet.height * sheet.width > largest]
    if len(tables) > 1:
        raise InvalidInput(f"the sheets {listing([sheet.name for sheet in tables])} each hold a table; pick a --sheet")
    return tables[0]


def _records(sheet: Any) -> Iterator[Record]:
    for line, row in enumerate(sheet.iter_rows(preserve_errors=True) if sheet.height else (), 1):
        cells = list(map(_cell_text, row))
        yield Record(line, cells if any(cells) else [])


def _cell_text(cell: object) -> str:
    if type(cell) in (float, int):
        return Stored(repr(cell).removesuffix(".0"))
    if isinstance(cell, calamine.CellError):
        return cell.value
    return str(cell.date()) if isinstance(cell, datetime) and cell.time() == time() else text_of(cell)
