"""Users' arrays, frames, records and images to `Rows`, without importing their libraries."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import ABSENT, Array, Cells, Column, Images, Rows, Table
from latentd.values import EXACT_INTEGERS

_NUMERIC_KINDS = "biuf"
_FEW_ROWS = 128
_PNG_MODES = {"1", "L", "LA", "P", "RGB", "RGBA", "I;16"}


def pack(data: Any) -> Rows:
    if isinstance(data, np.ndarray):
        return _from_array(data)
    if isinstance(data, list | tuple):
        return _from_list(data)
    if isinstance(data, Table | Images):
        return data
    if isinstance(data, Mapping):
        return _from_named(data.items())
    if hasattr(data, "column_names"):  # Arrow
        return _from_named(zip(data.column_names, data.columns, strict=True))
    if hasattr(data, "iter_columns"):  # Polars
        return _from_named((series.name, series) for series in data.iter_columns())
    if hasattr(data, "columns") and hasattr(data, "items"):  # pandas
        # Making a Series of each column would cost more than scoring a few rows does.
        few = len(data) <= _FEW_ROWS and not any(map(_changes_as_object, data.dtypes.values))
        return _from_named(zip(data.columns, data.to_numpy(object).T.tolist(), strict=True) if few else data.items())
    if _is_image(data):
        return _from_list([data])
    if hasattr(data, "__array__"):
        return _from_array(np.asarray(data))
    raise InvalidInput(
        "rows must be an array, a dict of columns, a list of dicts, a data frame or a list of images, "
        f"not {type(data).__name__}"
    )


def _changes_as_object(dtype: Any) -> bool:
    """A float32 0.1 would no longer be 0.1."""
    held = dtype.categories.dtype if hasattr(dtype, "categories") else dtype
    return bool(held.kind == "f" and getattr(held, "itemsize", 0) < 8)


def _from_array(array: Array) -> Rows:
    if type(array) is np.ndarray and array.ndim and array.dtype.kind in _NUMERIC_KINDS:
        return array
    if array.dtype.names:
        return _from_named((name, array[name]) for name in array.dtype.names)
    if array.ndim and array.dtype.kind in _NUMERIC_KINDS:
        return np.asarray(_unmasked(array))
    if array.ndim and array.dtype.kind == "O":
        return _from_list(array.tolist())
    raise InvalidInput(f"expected an array of numbers with a row axis, got {array.dtype} {list(array.shape)}")


def _unmasked(array: Array) -> Array:
    return np.ma.filled(array.astype(float), np.nan) if isinstance(array, np.ma.MaskedArray) else array


def _from_list(items: Sequence[Any]) -> Rows:
    if not items:
        return Table({}, 0)
    if isinstance(items[0], Mapping):
        return from_records(items)
    if _is_image(items[0]):
        names = [os.fspath(item) if isinstance(item, str | os.PathLike) else None for item in items]
        return Images([_encoded(item, row) for row, item in enumerate(items)], names)
    try:
        array = np.asarray(items)
        return array if array.dtype.kind in _NUMERIC_KINDS else array.astype(float)
    except (ValueError, TypeError, OverflowError):
        raise InvalidInput("rows in a list must be numbers, and all of one shape") from None


def from_records(records: Sequence[Mapping[Any, Any]]) -> Table:
    if len(records) == 1:
        return Table({str(name): Cells([value]) for name, value in records[0].items()}, 1)
    if set(map(type, records)) == {dict} and len(set(map(len, records))) == 1 and len(first := records[0]) > 1:
        with contextlib.suppress(KeyError):  # nearly always, they all have the same keys
            by_name = zip(first, zip(*map(itemgetter(*first), records), strict=True), strict=True)
            return Table({str(name): Cells(cells) for name, cells in by_name}, len(records))
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InvalidInput(f"expected a dict like the first row, got {type(record).__name__}", row)
    names = dict.fromkeys(name for record in records for name in record)
    if len(names) * len(records) > 1_000_000 + 100 * sum(map(len, records)):
        raise InvalidInput(f"the rows have {len(names)} different keys, and almost none in common")
    columns: dict[str, Column] = {str(name): Cells([record.get(name, ABSENT) for record in records]) for name in names}
    return Table(columns, len(records))


def _from_named(pairs: Iterable[tuple[Any, Any]]) -> Table:
    columns: dict[str, Column] = {}
    for label, values in pairs:
        name = str(label)
        if name in columns:
            raise InvalidInput("two columns have this name", column=name)
        if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
            raise InvalidInput("expected a value for each row; write one row as a list of one dict", column=name)
        columns[name] = pack_column(values)
    return Table.checked(columns)


def pack_column(values: Any) -> Column:
    if isinstance(values, list | tuple | range):
        return Cells(values)
    if hasattr(values, "to_pylist"):
        return _from_arrow(values)
    if hasattr(values, "factorize") and values.dtype.name in ("str", "string"):  # pandas
        codes, distinct = values.factorize()
        return Cells(distinct.tolist(), codes.astype(np.int32))
    array = _unmasked(np.asanyarray(values))
    if array.ndim == 1 and array.dtype.kind == "m":
        return array / np.timedelta64(1, "s")
    if array.ndim == 1 and array.dtype.kind in _NUMERIC_KINDS:
        converted = not isinstance(getattr(values, "dtype", None), np.dtype)
        return Cells(list(values)) if converted and _may_be_rounded(array) else array
    # Dates stay as they are: they are rarely read, and tolist() would make integers of them.
    return Cells(array if array.dtype.kind in "Mm" else np.atleast_1d(array).tolist())  # type: ignore[arg-type]


def _may_be_rounded(array: Array) -> bool:
    """A gap turns a column of integers into floats, and 64-bit identifiers would not survive that."""
    return bool(array.dtype == np.float64 and (np.abs(array) >= EXACT_INTEGERS).any())


def _from_arrow(values: Any) -> Column:
    import pyarrow as pa

    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_():
        exact = values.cast(pa.float64(), safe=False) if values.null_count and kind != pa.float32() else values
        array = np.asarray(exact)
        return Cells(values.to_pylist()) if pa.types.is_integer(kind) and _may_be_rounded(array) else array
    if pa.types.is_decimal(kind) and not _may_be_rounded(array := np.asarray(values.cast("string").cast("f8"))):
        return array
    if pa.types.is_duration(kind):
        return pack_column(np.asarray(values))
    if not len(values):
        return Cells([])
    if pa.types.is_nested(kind):
        return Cells(python_cells(values))
    if pa.types.is_temporal(kind):
        values = values.cast(pa.string())
    encoded = values.dictionary_encode()
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return Cells(encoded.dictionary.to_pylist(), np.asarray(encoded.indices.cast(pa.int32()).fill_null(-1)))


def python_cells(column: Any) -> list[Any]:
    """An Arrow column's values. Times that Python's own types can't hold, as fine or far-out ones, become text."""
    import pyarrow as pa

    def held(kind: Any, unheld: str) -> Any:
        if not re.search(unheld, str(kind)):
            return kind
        if pa.types.is_struct(kind):
            return pa.struct([field.with_type(held(field.type, unheld)) for field in kind])
        if pa.types.is_map(kind):
            return pa.map_(held(kind.key_type, unheld), held(kind.item_type, unheld))
        return pa.large_list(held(kind.value_type, unheld)) if pa.types.is_nested(kind) else pa.string()

    try:
        cells: list[Any] = column.cast(held(column.type, r"\[ns")).to_pylist()
    except (OverflowError, ValueError):
        cells = column.cast(held(column.type, r"\[(day|[mun]?s)\b")).to_pylist()
    return cells


def _is_image(item: Any) -> bool:
    return isinstance(item, bytes | bytearray | str | os.PathLike) or hasattr(item, "getexif")


def _encoded(item: Any, row: int) -> bytes:
    if isinstance(item, bytes | bytearray):
        return bytes(item)
    if not _is_image(item):
        raise InvalidInput(f"expected an image like the first row, got {type(item).__name__}", row)
    try:
        if isinstance(item, str | os.PathLike):
            return Path(item).read_bytes()
        from PIL import ImageOps

        upright, file = ImageOps.exif_transpose(item), io.BytesIO()
        upright.save(file, "PNG" if upright.mode in _PNG_MODES else "TIFF", compress_level=0)
        return file.getvalue()
    except OSError as error:
        raise InvalidInput(f"the image can't be read: {error}", row) from None
