"""Working out what each column of a table is."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import ABSENT, Array, Cells, Column, Rows, Table
from latentd.values import EXACT_INTEGERS, key_of, listing, match_name, name_key, number_of, require_name
from latentd_files.headers import MOST_COLUMNS
from latentd_files.labels import Distinct, distinct
from latentd_runtime.kinds.table.columns import NumberCodec
from latentd_runtime.kinds.table.schema import CategoryColumn, ColumnSchema, NumberColumn, TableSchema
from latentd_training.kinds.table.column_roles import (
    MOST_CATEGORIES,
    reason_to_leave_out_numbers,
    reason_to_leave_out_text,
)
from latentd_training.kinds.table.number_columns import find_specials, number_column
from latentd_training.settings import Settings

_WITH_UNIT = re.compile(r"([$€£¥]?) ?[+-]?(?:\d+\.?\d*|\.\d+) ?([%$€£¥]|[°a-zµμ][a-zµμ/23]{0,5})?")


@dataclass
class _Numbers:
    values: Array
    unit: str = ""


def infer_schema(rows: Rows, unnamed: bool, settings: Settings, earlier: TableSchema | None) -> TableSchema:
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
    markers = {key for marker in settings.missing if (key := key_of(marker))}

    found: dict[str, _Numbers | CategoryColumn] = {}
    for name, column in columns.items():
        kind = kinds.get(name, "number" if is_array else None)
        if earlier and name not in kinds:
            left_out.setdefault(name, "not in the earlier model")
        elif isinstance(reading := _read(name, column, kind, markers, shape is None), str):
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


def _read(
    name: str, column: Column, kind: str | None, markers: set[str], named: bool
) -> _Numbers | CategoryColumn | str:
    """The column's numbers, its categories, or the reason to leave it out."""
    unit, cells = "", None
    if isinstance(column, Cells) and column.codes is None and set(map(type, column.values)) <= {float, int, type(None)}:
        column = np.array(column.values, np.float64) if kind != "category" else column
    if kind == "category" or isinstance(column, Cells) or (column.dtype == bool and kind is None):
        if isinstance(column, Cells) and column.codes is None and any(cell is ABSENT for cell in column.values):
            row = next(row for row, cell in enumerate(column.values) if cell is ABSENT)
            raise InvalidInput("the row has no such key; use null for a missing value", row, name)
        cells = _without(distinct(column), markers)
        if not cells.keys:
            return "no values"
        unit = _common_unit(cells) if kind != "category" else ""
        if kind == "category" or (kind is None and not _holds_numbers(cells, unit)):
            return (kind is None and reason_to_leave_out_text(cells)) or _category_column(name, cells)
    codec = NumberCodec(NumberColumn(name, 0, 1, 0, 0, unit=unit), markers)
    values = np.asarray(codec.read(column if cells is None else Cells(cells.texts, cells.codes)), np.float64)
    for row in np.flatnonzero(np.isinf(values))[:1].tolist():
        problem = codec.problem(values[row] if cells is None else cells.texts[cells.codes[row]])
        hint = "; if it means missing, name it with --missing, and if these are categories, use --categorical"
        raise InvalidInput(problem + hint * problem.endswith("text"), row, name)
    present = values[~np.isnan(values)]
    if not len(present):
        return "no values" if kind is None or named else _Numbers(values)
    if kind is None and (reason := reason_to_leave_out_numbers(name, present)):
        return reason
    if kind is None and named and set(np.unique(present)) == {0, 1}:
        return _category_column(name, distinct(values))
    return _Numbers(values, unit)


def _without(cells: Distinct, markers: set[str]) -> Distinct:
    if markers.isdisjoint(cells.keys):
        return cells
    return distinct(
        Cells(
            [None if key in markers else text for key, text in zip(cells.keys, cells.texts, strict=True)], cells.codes
        )
    )


def _common_unit(cells: Distinct) -> str:
    """The one unit, such as % or kg, that is typed beside the numbers of a column of many values."""
    matches = (_WITH_UNIT.fullmatch(key) for key in cells.keys[:1000])
    units = Counter(match[1] or match[2] or "" for match in matches if match)
    marked = [unit for unit in units if unit]
    enough = len(cells.keys) > 10 and units.total() > 0.9 * min(len(cells.keys), 1000)
    return marked[0] if len(marked) == 1 and enough and 2 * units[marked[0]] > units.total() else ""


def _holds_numbers(cells: Distinct, unit: str) -> bool:
    """True as well where a few cells are text by mistake, so that they are refused and not learned."""
    if _are_booleans(cells):
        return False
    numbers = [number_of(key, unit) for key in cells.keys]
    is_number, counts = np.array([number is not None for number in numbers]), cells.counts()
    if is_number.all():
        return True
    coded = [key for key, number in zip(cells.keys, numbers, strict=True) if number is None and re.search(r"\d", key)]
    if len(coded) >= 5 and all(number is None or number.is_integer() for number in numbers):
        return False  # codes such as 536365 and C536379
    share = counts[is_number].sum() / counts.sum()
    return bool(share > 0.5 if is_number.sum() > 10 else share > 0.95 and counts[~is_number].sum() <= 2)


def _are_booleans(cells: Distinct) -> bool:
    return all(text.lower() in ("true", "false") for text in cells.texts)


def _category_column(name: str, cells: Distinct) -> CategoryColumn:
    if len(cells.keys) > MOST_CATEGORIES:
        raise InvalidInput(f"it has {len(cells.keys):,} categories, and the limit is {MOST_CATEGORIES:,}", column=name)
    counts = cells.counts()
    order = sorted(range(len(counts)), key=lambda index: (-counts[index], cells.keys[index]))
    # Text such as 007 would lose its zeros as a number.
    plain = all(
        number_of(key) is not None and abs(float(key)) < EXACT_INTEGERS and not re.match(r"0\d", text)
        for key, text in zip(cells.keys, cells.texts, strict=True)
    )
    column = CategoryColumn(name, [cells.texts[index] for index in order], has_missing=bool((cells.codes < 0).any()))
    column.holds = "booleans" if _are_booleans(cells) else "numbers" if plain else "text"
    return column


def _with_specials(found: dict[str, _Numbers | CategoryColumn], earlier: TableSchema | None) -> list[ColumnSchema]:
    present = {
        name: column.values[~np.isnan(column.values)] for name, column in found.items() if isinstance(column, _Numbers)
    }
    for name, values in present.items():
        if not len(values):
            raise InvalidInput("it holds nothing but NaN", column=name)
    specials = {name: find_specials(values) for name, values in present.items()}
    known = [value for column in (earlier.columns if earlier else ()) for value in getattr(column, "specials", ())]
    if suspects := {*known, *(value for values in specials.values() for value in values)} - {0}:
        specials = {name: find_specials(values, suspects) for name, values in present.items()}
    return [
        number_column(name, column.values, specials[name], column.unit) if isinstance(column, _Numbers) else column
        for name, column in found.items()
    ]
