"""Readers for JSON Lines and workbooks. Like CSV, they give every cell as text, so that no block's
content decides a column's type."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from datetime import datetime, time
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import python_calamine

from latentd.errors import InvalidInput
from latentd.values import listing, match_name, text_of
from latentd_files.blocks import BLOCK_BYTES, BLOCK_ROWS, Block, ReadPlan
from latentd_files.cells import NumberStyle, table_block
from latentd_files.delimited import is_blank, sheet_block
from latentd_files.headers import MOST_COLUMNS, find_header
from latentd_files.sources import Source
from latentd_files.text import open_text

_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_HEAD_ROWS = 60


def read_json_lines(source: Source, plan: ReadPlan) -> Iterator[Block]:
    """A key that a line lacks is a missing value, as Spark and others write them."""
    names: dict[str, None] = {}
    first_row = 0
    with open_text(source.file) as text:
        if text.head.lstrip().startswith("["):
            raise InvalidInput("expected one JSON object on each line, but it is one JSON array")
        file = io.TextIOWrapper(io.BufferedReader(text.stream), "utf-8")
        while lines := file.readlines(BLOCK_BYTES // 2):
            records, errors = _parsed([line for line in lines if line.strip()])
            names.update(dict.fromkeys(chain.from_iterable(records)))
            if len(names) > MOST_COLUMNS:
                raise InvalidInput(f"it has over {MOST_COLUMNS:,} different keys, which is the limit")
            if errors and not names:
                raise errors[0]
            if records:
                block = table_block(source, first_row, _columns_of(records, names, plan), plan, NumberStyle())
                block.progress, block.errors = text.progress(), errors
                yield block
                first_row += len(records)
    if not first_row:
        raise InvalidInput("the file is empty")


def _parsed(lines: list[str]) -> tuple[list[dict[str, Any]], dict[int, InvalidInput]]:
    records, errors = [], {}
    for row, line in enumerate(lines):
        try:
            record, problem = _JSON.decode(line), "expected a JSON object"
        except json.JSONDecodeError as error:
            record, problem = None, f"it is not valid JSON: {error.msg} (character {error.colno})"
        except RecursionError:
            record, problem = None, "it is nested too deeply"
        if not isinstance(record, dict):
            record, errors[row] = {}, InvalidInput(problem, row)
        records.append(record)
    return records, errors


def _columns_of(records: list[dict[str, Any]], names: dict[str, None], plan: ReadPlan) -> dict[str, Any]:
    columns = {}
    for name in names:
        cells = [record.get(name) for record in records] if plan.reads(name) else [None] * len(records)
        if not set(map(type, cells)) <= {str, type(None)}:
            cells = [cell if cell is None or type(cell) is str else json.dumps(cell) for cell in cells]
        columns[name] = pa.array(cells, pa.string())
    return columns


def read_workbook(source: Source, plan: ReadPlan) -> Iterator[Block]:
    try:
        workbook = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(source.file.read_bytes()))
        sheet = _data_sheet(workbook, plan)
    except python_calamine.CalamineError as error:
        raise InvalidInput(f"it is damaged, protected, too large, or not a workbook: {error}") from None
    # Numbers that were typed as text follow some locale. The real ones are then spelled the same way.
    style = NumberStyle.of_text("\t", source, plan)
    first_columns = zip(*islice(sheet.iter_rows(), _HEAD_ROWS), strict=True)
    style.learn(pa.array([cell for cell in column if isinstance(cell, str)], pa.string()) for column in first_columns)
    style.decimal = style.decimal or "."
    rows = _text_rows(sheet, style.decimal)
    head = list(islice(rows, _HEAD_ROWS))
    header = find_header(head)
    body = (row for row in chain(head[header.first_data_row :], rows) if not is_blank(row))
    first_row = 0
    while (chunk := list(islice(body, BLOCK_ROWS // 4))) or not first_row:
        columns = [pa.array([row[at] for row in chunk], pa.string()) for at in range(len(header.names))]
        block = sheet_block(source, first_row, header, pa.record_batch(columns, header.names), plan, style)
        first_row += len(chunk)
        block.progress = first_row / max(sheet.height, 1)
        yield block
        if not chunk:
            return


def _data_sheet(workbook: Any, plan: ReadPlan) -> Any:
    """The only visible sheet that holds a table. Notes and charts on other sheets don't count."""
    visible = [
        workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in workbook.sheets_metadata
        if sheet.visible == python_calamine.SheetVisibleEnum.Visible
        and sheet.typ == python_calamine.SheetTypeEnum.WorkSheet
    ]
    tables = [sheet for sheet in visible if sheet.height]
    if len(tables) > 1 and plan.columns:
        tables = [sheet for sheet in tables if _has_columns(sheet, plan)] or tables[:1]
    elif tables:
        largest = max(sheet.height * sheet.width for sheet in tables)
        tables = [sheet for sheet in tables if 10 * sheet.height * sheet.width > largest]
    if not tables:
        raise InvalidInput("the file is empty")
    if len(tables) > 1:
        raise InvalidInput(
            f"the sheets {listing([sheet.name for sheet in tables])} each hold a table; save "
            "the one you mean in a file of its own"
        )
    return tables[0]


def _has_columns(sheet: Any, plan: ReadPlan) -> bool:
    head = list(islice(_text_rows(sheet), _HEAD_ROWS))
    names = find_header(head).names if any(cell.strip() for row in head for cell in row) else []
    return all(match_name(name, names) for name in plan.columns or ())


def _text_rows(sheet: Any, decimal: str = ".") -> Iterator[list[str]]:
    return ([_cell_text(cell, decimal) for cell in row] for row in sheet.iter_rows())


def _cell_text(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return text_of(cell).replace(".", decimal)
    return str(cell.date()) if isinstance(cell, datetime) and cell.time() == time() else text_of(cell)
