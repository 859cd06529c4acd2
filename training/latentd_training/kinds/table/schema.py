"""Working out what each column of a table is."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from latentd.errors import InvalidInput
from latentd.numerals import Marks, shown_by, table_marks
from latentd.rows import Array, Cells, Column, Rows, Table
from latentd.values import (
    key_of,
    listing,
    match_name,
    name_key,
    number_of,
    require_name,
)
from latentd_files.blocks import MOST_COLUMNS
from latentd_files.labels import distinct
from latentd_runtime.kinds.table.schema import DATE_PARTS, CategoryColumn, ColumnSchema, NumberColumn, TableSchema
from latentd_training.kinds.table.column_kinds import ColumnReader, Numbers
from latentd_training.kinds.table.dates import date_parts, month_numbers
from latentd_training.kinds.table.number_columns import find_specials, number_column
from latentd_training.settings import Settings


def infer_schema(
    rows: Rows, unnamed: bool, settings: Settings, earlier: TableSchema | None, marks: Mapping[str, Marks]
) -> TableSchema:
    """With an earlier schema, its columns keep their kinds, and only their ranges and categories are new."""
    is_array = isinstance(rows, np.ndarray)
    columns = (
        _by_position(rows) if isinstance(rows, np.ndarray) else dict(rows.columns if isinstance(rows, Table) else {})
    )
    shape = list(rows.shape[1:]) if isinstance(rows, np.ndarray) else [len(columns)] if unnamed else None
    left_out = dict(earlier.left_out) if earlier else {}
    for names, reason in (
        ([settings.label_column], "the label"),
        ([settings.weight_column], "the weight"),
        (settings.ignore, "ignored"),
    ):
        for name in filter(None, names):
            left_out[match_name(name, columns) or name] = reason
            columns.pop(match_name(name, columns) or name, None)
    kinds = _forced_kinds(columns, settings, earlier)
    texts = {name: column for name, column in columns.items() if isinstance(column, Cells) and name not in kinds}
    shown = [shown_by({cell for cell in column.values[:2048] if type(cell) is str}) for column in texts.values()]
    in_memory = table_marks(shown, settings.decimal, None, "", False)
    reader = ColumnReader(settings, named=shape is None)
    parts = {} if is_array or earlier else date_parts(_as_numbers(columns, kinds))

    found: dict[str, Numbers | CategoryColumn] = {}
    for name, column in columns.items():
        kind = kinds.get(name, "number" if is_array else None)
        if earlier and name not in kinds:
            left_out.setdefault(name, "not in the earlier model")
        elif name in parts:
            left_out[name] = DATE_PARTS[parts[name]]
        elif isinstance(reading := reader.read(name, column, kind, marks.get(name, in_memory)), str):
            left_out[name] = reading
        else:
            found[name] = reading
            left_out.pop(name, None)
    if not found:
        raise InvalidInput(
            f"no column is left to learn from: {listing([f'{n} ({why})' for n, why in left_out.items()])}"
        )
    if any(isinstance(column, CategoryColumn) and column.holds == "text" for column in found.values()):
        shape = None
    return TableSchema(_with_specials(found, earlier), shape, settings.missing, left_out)


def _by_position(array: Array) -> dict[str, Column]:
    if (width := math.prod(array.shape[1:])) > MOST_COLUMNS:
        raise InvalidInput(f"its rows have {width:,} values, and the limit for anything but images is {MOST_COLUMNS:,}")
    return {str(position): column for position, column in enumerate(array.reshape(len(array), -1).T.copy())}


def _forced_kinds(columns: dict[str, Column], settings: Settings, earlier: TableSchema | None) -> dict[str, str]:
    not_learned = {name_key(name) for name in (*settings.ignore, settings.label_column, settings.weight_column) if name}
    asked = [
        (column.name, "number" if isinstance(column, NumberColumn) else "category")
        for column in (earlier.columns if earlier else ())
    ]
    asked += [(name, "category") for name in settings.categorical] + [(name, "number") for name in settings.numeric]
    return {require_name(name, columns): kind for name, kind in asked if name_key(name) not in not_learned}


def _as_numbers(columns: dict[str, Column], kinds: dict[str, str]) -> dict[str, Array]:
    """The columns that could be parts of a date: small whole numbers, or the names of months."""
    found = {}
    for name, column in columns.items():
        if name in kinds or (isinstance(column, np.ndarray) and column.dtype == bool):
            continue
        if isinstance(column, np.ndarray):
            found[name] = column.astype(np.float64, copy=False)
        elif all(
            (key := key_of(cell)) is None or month_numbers([key]) or number_of(key) is not None
            for cell in column[:20].tolist()
        ):
            cells = distinct(column)
            found[name] = np.array([*(month_numbers(cells.keys) or map(number_of, cells.keys)), None], np.float64)[
                cells.codes
            ]
    return found


def _with_specials(found: dict[str, Numbers | CategoryColumn], earlier: TableSchema | None) -> list[ColumnSchema]:
    present = {
        name: column.values[~np.isnan(column.values)] for name, column in found.items() if isinstance(column, Numbers)
    }
    for name, values in present.items():
        if not len(values):
            raise InvalidInput("it holds nothing but NaN", column=name)
    specials = {name: find_specials(values) for name, values in present.items()}
    known = [value for column in (earlier.columns if earlier else ()) for value in getattr(column, "specials", ())]
    if suspects := {*known, *(value for values in specials.values() for value in values)} - {0}:
        specials = {name: find_specials(values, suspects) for name, values in present.items()}
    return [
        number_column(name, column.values, specials[name], column.unit, column.marks)
        if isinstance(column, Numbers)
        else column
        for name, column in found.items()
    ]
