"""Arrays and rows to messages and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from latentd.errors import InvalidInput
from latentd.packing import from_records
from latentd.results import UserRows
from latentd.rows import ABSENT, Array, Cells, Column, Images, Rows, Table
from latentd.values import EXACT_INTEGERS, text_of

if TYPE_CHECKING:  # a model in this process does without protobuf
    from google.protobuf.struct_pb2 import Value

    from latentd.wire import latent_service_pb2 as pb

_NAMES = ("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64")
DTYPES = {name: np.dtype(name).newbyteorder("<") for name in (*_NAMES, "float16", "float32", "float64")}
_NAME_OF = {dtype: name for name, dtype in DTYPES.items()}


def write_tensor(message: pb.Tensor, array: Array, raw: bool = True) -> None:
    name = _NAME_OF.get(array.dtype)
    if name is None:  # big-endian, or wider than 64 bits
        name = array.dtype.name if array.dtype.name in DTYPES else "float64"
        array = array.astype(DTYPES[name])
    message.shape.extend(array.shape)
    message.dtype = name
    if raw:
        message.data = array.tobytes()
    else:
        message.values.extend(array.astype(float).ravel().tolist())


def read_tensor(message: pb.Tensor) -> Array:
    data, shape = message.data, message.shape[:]
    if not message.values:
        return array_from_bytes(data, message.dtype, shape)
    if data:
        raise InvalidInput("a tensor takes data or values, not both")
    values = np.array(message.values, np.float64)
    return shaped(narrowed(values, message.dtype), shape or [1, len(values)])


def array_from_bytes(data: bytes | memoryview, dtype_name: str, shape: Sequence[int]) -> Array:
    dtype = _dtype(dtype_name)
    if len(data) % dtype.itemsize:
        raise InvalidInput(f"{len(data)} bytes are not a whole number of {dtype_name} values")
    flat = np.frombuffer(data, dtype)
    return shaped(flat.view(np.uint8) > 0 if dtype_name == "bool" else flat, shape)


def narrowed(values: Array, dtype_name: str) -> Array:
    """Numbers as JSON gives them, in the type named or, without one, as integers if they are whole."""
    dtype = _dtype(dtype_name or "int64")
    with np.errstate(all="ignore"):
        typed = values.astype(dtype)
    if dtype.kind == "f" or (typed == values).all():
        return typed
    if dtype_name:
        raise InvalidInput(f"the values don't all fit the type {dtype_name}")
    return values


def shaped(flat: Array, shape: Sequence[int]) -> Array:
    if not 0 < len(shape) <= 8 or min(shape) < 0 or max(shape) >= 2**32:
        raise InvalidInput("a tensor needs a shape of 1 to 8 sizes, the first of which counts the rows")
    if math.prod(shape) != len(flat) or math.prod(filter(None, shape)) >= 2**48:
        raise InvalidInput(f"the shape {list(shape)} doesn't fit the {len(flat)} values given")
    return flat.reshape(shape)


def _dtype(name: str) -> np.dtype[np.generic]:
    if name not in DTYPES:
        raise InvalidInput(f"a tensor's dtype must be one of {', '.join(DTYPES)}")
    return DTYPES[name]


def write_rows(message: pb.Rows, rows: Rows, raw: bool = True) -> None:
    if isinstance(rows, np.ndarray):
        write_tensor(message.tensor, rows, raw)
    elif isinstance(rows, Images):
        message.images.extend(rows.files)
    elif len(rows) and not rows.columns:
        raise InvalidInput("the rows have no columns")
    else:
        for name, column in rows.columns.items():
            _write_column(message.columns.add(name=name), column, raw)


def _write_column(message: pb.Column, column: Column, raw: bool) -> None:
    if isinstance(column, np.ndarray):
        if raw:
            write_tensor(message.tensor, column)
        else:
            message.numbers.extend(column.astype(float).tolist())
    elif (column := column.coded()).codes is not None:
        message.text.extend([_text_for(value) for value in column.values] or [""])
        write_tensor(message.tensor, column.codes.astype(np.int8) if len(column.values) < 128 else column.codes)
    elif all(type(v) is float or (type(v) is int and abs(v) < EXACT_INTEGERS) for v in column.values):
        message.numbers.extend(column.values)
    elif all(type(v) is float or v is None for v in column.values):
        message.numbers.extend([math.nan if value is None else value for value in column.values])
    else:
        message.text.extend(["" if value is ABSENT else _text_for(value) for value in column.values])
        message.absent.extend([row for row, value in enumerate(column.values) if value is ABSENT])


def _text_for(value: object) -> str:
    """A number among text gets a fourth decimal, so that its three can't be taken for thousands."""
    text = text_of(value)
    return f"{text}0" if isinstance(value, float | np.floating) and text[-4:-3] == "." else text


def read_rows(message: pb.Rows) -> Rows:
    present = message.ListFields()
    if len(present) > 1:
        raise InvalidInput("rows takes one of tensor, columns, records and images, not several")
    if not present:
        return Table({}, 0)
    field, content = present[0]
    if field.name == "tensor":
        return read_tensor(content)
    if field.name == "images":
        return Images(content[:])
    if field.name == "records":
        return from_records([{key: read_value(cell) for key, cell in row.fields.items()} for row in content])
    columns = {column.name: _read_column(column) for column in content}
    if len(columns) < len(content):
        raise InvalidInput("two columns have the same name")
    return Table.checked(columns)


def write_value(message: Value, value: float | str | None) -> None:
    if value is None:
        message.null_value = 0  # type: ignore[assignment]
    elif isinstance(value, str):
        message.string_value = value
    else:
        message.number_value = value


def read_value(message: Value) -> Any:
    kind = message.WhichOneof("kind")
    if kind in ("struct_value", "list_value"):
        return "[nested]"
    return None if kind in (None, "null_value") else getattr(message, str(kind))


def _read_column(message: pb.Column) -> Column:
    has_tensor = message.HasField("tensor")
    if message.numbers:
        if has_tensor or message.text:
            raise InvalidInput("a column takes one of numbers, text and tensor", column=message.name)
        return np.array(message.numbers, np.float64)
    cells: list[object] = list(message.text)
    if not has_tensor:
        for row in message.absent:
            if row >= len(cells):
                raise InvalidInput("an absent row lies past the column's end", column=message.name)
            cells[row] = ABSENT
        return Cells(cells)
    array = read_tensor(message.tensor)
    if array.ndim != 1:
        raise InvalidInput(f"expected a shape of one size, got {list(array.shape)}", column=message.name)
    if not cells:
        return array
    if array.dtype.kind not in "iu" or (len(array) and not -1 <= array.min() <= array.max() < len(cells)):
        raise InvalidInput("beside text, a tensor holds indexes into it, or -1", column=message.name)
    return Cells(cells, array.astype(np.int32))


def write_user_rows(message: pb.Rows, rows: UserRows, raw: bool) -> None:
    if isinstance(rows, np.ndarray):
        write_tensor(message.tensor, rows, raw)
        return
    for name, column in rows.items():
        target = message.columns.add(name=name)
        if column.dtype != object:
            _write_column(target, column, raw)
        elif raw:
            _write_column(target, Cells(column.tolist()), raw)
        else:
            target.text.extend([cell or "" for cell in column.tolist()])


def read_user_rows(message: pb.Rows) -> UserRows:
    if message.HasField("tensor"):
        return read_tensor(message.tensor).copy()
    return {column.name: _user_column(_read_column(column)) for column in message.columns}


def _user_column(column: Column) -> Array:
    if isinstance(column, np.ndarray):
        return column.copy()
    texts = np.array([cell or None for cell in column.values], object)
    return texts if column.codes is None else texts[column.codes]
