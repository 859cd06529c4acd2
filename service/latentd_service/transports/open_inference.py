"""The Open Inference Protocol's tensors and parameters to calls, and results to its tensors.

Its gRPC and HTTP forms both come through here.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence, Sized
from itertools import chain
from typing import Any

import msgspec
import numpy as np

import latentd
from latentd.calls import Call, Operation
from latentd.errors import InvalidInput, Overloaded
from latentd.operations import OPERATIONS, SCORE
from latentd.results import ModelInfo, Result
from latentd.rows import Array, Cells, Column, Images, Rows, Table
from latentd.values import listing
from latentd.wire.rows import DTYPES, array_from_bytes, shaped
from latentd_runtime.model import Model
from latentd_service.settings import MOST_CALL_ROWS

SERVER_METADATA: dict[str, Any] = {
    "name": "latentd",
    "version": latentd.__version__,
    "extensions": ["binary_tensor_data"],
}
BYTES = "BYTES"
MOST_TENSORS = 2**16
_NUMPY_NAMES = {name.upper().replace("FLOAT", "FP"): name for name in DTYPES}
_DATATYPES = {DTYPES[name]: datatype for datatype, name in _NUMPY_NAMES.items()}
_LENGTH = struct.Struct("<I")

_OPERATIONS = {name: operation for name, operation in OPERATIONS.items() if operation.arrays}


def operation_of(parameters: Mapping[str, Any]) -> Operation:
    name = parameters.get("operation", SCORE.name)
    if not isinstance(name, str) or name not in _OPERATIONS:
        raise InvalidInput(f"the parameter operation must be one of {listing(_OPERATIONS)}")
    return _OPERATIONS[name]


def numpy_name(datatype: str) -> str:
    if datatype not in _NUMPY_NAMES:
        raise InvalidInput(f"a datatype must be one of {', '.join([*_NUMPY_NAMES, BYTES])}")
    return _NUMPY_NAMES[datatype]


def object_array(cells: Sequence[Any], shape: Sequence[int]) -> Array:
    return shaped(np.fromiter(cells, object, len(cells)), shape)


def shape_of_all(shape: Sequence[int], parts: Sequence[Sized]) -> Sequence[int]:
    """Of the contents of several requests' tensors, each of which claims this shape, one after the other."""
    if len(parts) == 1:
        return shape
    if not shape or len(set(map(len, parts))) > 1:  # or one caller would get another's row
        raise InvalidInput("a tensor's shape doesn't fit its values")
    return [shape[0] * len(parts), *shape[1:]]


def shape_of_one(array: Array, count: int) -> tuple[int, ...]:
    return len(array) // count, *array.shape[1:]


def from_raw(parts: Sequence[bytes | memoryview], datatype: str, shape: Sequence[int]) -> Array:
    if datatype != BYTES:
        data = parts[0] if len(parts) == 1 else b"".join(parts)
        return array_from_bytes(data, numpy_name(datatype), shape_of_all(shape, parts))
    elements = {part: _elements_of(bytes(part)) for part in set(parts)}  # a column's texts mostly repeat
    each = list(map(elements.__getitem__, parts))
    return object_array(list(chain.from_iterable(each)), shape_of_all(shape, each))


def _elements_of(data: bytes) -> list[bytes]:
    cells, position, length_at = list[bytes](), 0, _LENGTH.unpack_from
    while position + 4 <= len(data):
        start = position + 4
        position = start + length_at(data, position)[0]
        cells.append(data[start:position])
        if len(cells) > MOST_CALL_ROWS:
            raise Overloaded(f"a call may have {MOST_CALL_ROWS:,} rows", MOST_CALL_ROWS)
    if position != len(data):
        raise InvalidInput("each BYTES element must be a 4-byte length and then that many bytes")
    return cells


def to_raw(array: Array, count: int) -> list[bytes]:
    """The contents for each of so many requests, which have equal shares."""
    if array.dtype != object:
        data = array.tobytes()
        size = len(data) // count
        return [data] if count == 1 else [data[size * index : size * (index + 1)] for index in range(count)]
    elements = {text: _LENGTH.pack(len(cell := text.encode())) + cell for text in set(array.ravel().tolist())}
    return [b"".join(map(elements.__getitem__, texts)) for texts in array.reshape(count, array.size // count).tolist()]


def datatype_of(dtype: Any) -> str:
    return _DATATYPES.get(dtype, BYTES)


def build_call(
    operation: Operation,
    parameters: Mapping[str, Any],
    inputs: Sequence[tuple[str, Array]],
    model: Model,
    image_of: Callable[[Any], bytes] = bytes,
) -> Call[Any]:
    options = {}
    for name, kind in operation.parameters.items():  # clients that can only send strings may do so
        if name in parameters:
            try:
                options[name] = msgspec.convert(parameters[name], kind, strict=False)
            except (msgspec.ValidationError, UnicodeError) as error:
                raise InvalidInput(f"the parameter {name} is wrong: {error}") from None
    if inputs:
        takes_columns = operation.rows_argument != "latent" and not model.kind.facts.shape
        options[operation.rows_argument] = _rows_of(inputs, takes_columns, image_of)
    elif operation.rows_argument != "like":
        raise InvalidInput("expected an input named rows, or one input for each column")
    return operation.build(**options)


def _rows_of(inputs: Sequence[tuple[str, Array]], takes_columns: bool, image_of: Callable[[Any], bytes]) -> Rows:
    name, first = inputs[0]
    is_column = takes_columns and first.size == len(first)
    if len(inputs) == 1 and name in ("rows", "latent") and not is_column:
        return Images([image_of(cell) for cell in _flat(name, first)]) if first.dtype == object else first
    columns: dict[str, Column] = {}
    for name, array in inputs:
        if name in columns:
            raise InvalidInput("two inputs have this name", column=name)
        flat = _flat(name, array)
        columns[name] = _text_column(name, flat) if flat.dtype == object else flat
    return Table.checked(columns)


def _text_column(name: str, array: Array) -> Cells:
    cells = Cells(array.tolist()).coded()
    try:
        return Cells([cell.decode() if isinstance(cell, bytes) else cell for cell in cells.values], cells.codes)
    except UnicodeDecodeError:
        raise InvalidInput("text must be UTF-8", column=name) from None


def _flat(name: str, array: Array) -> Array:
    if array.shape[1:] not in ((), (1,)):
        raise InvalidInput(f"expected the shape [N] or [N, 1], got {list(array.shape)}", column=name)
    return array.reshape(len(array))


def outputs_of(operation: Operation, result: Result, requested: Sequence[str]) -> dict[str, Array]:
    assert operation.arrays
    outputs = operation.arrays(result)
    try:
        return {name: outputs[name] for name in requested} if requested else outputs
    except KeyError:
        raise InvalidInput(f"this call's outputs are {listing(outputs)}") from None


def model_metadata(info: ModelInfo) -> dict[str, Any]:
    """The inputs and outputs of `score`, which is the default operation."""

    def tensor(name: str, datatype: str, *shape: int) -> dict[str, Any]:
        return {"name": name, "datatype": datatype, "shape": [-1, *shape]}

    if not info.shape:
        inputs = [tensor(name, BYTES if name in info.text_columns else "FP64", 1) for name in info.columns]
    else:
        inputs = [tensor("rows", _DATATYPES[DTYPES[info.dtype]], *info.shape)]
    kinds = {"score": "FP32", "p_value": "FP64", "anomaly": "BOOL", "reconstruction_error": "FP32"}
    outputs = [tensor(name, datatype) for name, datatype in kinds.items()]
    return {
        "name": info.name,
        "versions": [info.model_version],
        "platform": "latentd",
        "inputs": inputs,
        "outputs": outputs,
    }
