"""Tables of results to CSV, Parquet, JSON Lines and .npy, a part at a time."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from latentd.errors import InvalidInput
from latentd.packing import python_cells
from latentd.rows import Array

# A spreadsheet runs a cell that starts like this, unless the whole of it is a number.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^\s*[+-](\d[\d.,]*|\.\d+)?([eE][+-]?\d+)?\s*$"


def write_tables(file: BinaryIO, extension: str, tables: Iterable[Any]) -> None:
    """There must be at least one table, if only an empty one."""
    remaining = iter(tables)
    first = next(remaining)
    TABLE_WRITERS[extension](file, first.schema, chain([first], (_like(first, table) for table in remaining)))


def _like(first: Any, table: Any) -> Any:
    """A kept column may have another type in a later input. Text must not become numbers: 007 is not 7."""
    for index, (field, other) in enumerate(zip(first.schema, table.schema, strict=True)):
        if field.type != other.type:
            refusal = InvalidInput(f"it is {field.type} in one input and {other.type} in another", column=field.name)
            if "string" in str(other.type) and "string" not in str(field.type):
                raise refusal
            try:
                table = table.set_column(index, field, table[index].cast(field.type))
            except pa.ArrowException:
                raise refusal from None
    return table


def _inert(cells: Any) -> Any:
    formulas = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER))
    return pc.if_else(formulas, pc.binary_join_element_wise("'", cells, ""), cells)


def _csv_cells(column: Any) -> Any:
    kind = column.type
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return column
    if pa.types.is_nested(kind) or "binary" in str(kind):
        as_text = msgspec.json.encode if pa.types.is_nested(kind) else base64.b64encode
        column = pa.array([None if cell is None else as_text(cell) for cell in python_cells(column)], pa.string())
    encoded = (
        pa.chunked_array([column] if isinstance(column, pa.Array) else column).combine_chunks().dictionary_encode()
    )
    return _inert(encoded.dictionary.cast(pa.string())).take(encoded.indices)


def _write_csv(file: BinaryIO, schema: Any, tables: Iterator[Any]) -> None:
    names = _inert(pa.array(schema.names)).to_pylist()
    for index, table in enumerate(tables):
        cells = pa.table([_csv_cells(column) for column in table.columns], names)
        pyarrow.csv.write_csv(cells, file, pyarrow.csv.WriteOptions(include_header=index == 0, batch_size=8192))


def _write_parquet(file: BinaryIO, schema: Any, tables: Iterator[Any]) -> None:
    # A dictionary of scores never pays, and building one is most of the cost of writing.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type) and field.name != "row"]
    with pq.ParquetWriter(file, schema, use_dictionary=repeating) as writer:
        for table in tables:
            writer.write_table(table)


def _write_json_lines(file: BinaryIO, schema: Any, tables: Iterator[Any]) -> None:
    encoder = msgspec.json.Encoder(enc_hook=str)
    for table in tables:
        for batch in table.to_batches(8192):
            names, rows = schema.names, zip(*map(python_cells, batch.columns), strict=True)
            file.write(encoder.encode_lines([dict(zip(names, row, strict=True)) for row in rows]))


TABLE_WRITERS: dict[str, Callable[[BinaryIO, Any, Iterator[Any]], None]] = {
    "csv": _write_csv,
    "parquet": _write_parquet,
    "jsonl": _write_json_lines,
}


def write_arrays(file: BinaryIO, arrays: Iterable[Array]) -> None:
    """One .npy of them all. Its header leaves room for the row count to grow, so it is written again at the end."""
    count = 0
    for array in arrays:
        if not file.tell():
            first = array
            file.write(_npy_header(first, 0))
        file.write(array.astype(first.dtype, copy=False).tobytes())
        count += len(array)
    file.seek(0)
    file.write(_npy_header(first, count))


def _npy_header(like: Array, count: int) -> bytes:
    header = io.BytesIO()
    fields = {
        "descr": np.lib.format.dtype_to_descr(like.dtype),
        "fortran_order": False,
        "shape": (count, *like.shape[1:]),
    }
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()
