"""The Open Inference Protocol's HTTP bodies: JSON, with or without binary tensors behind it."""

from __future__ import annotations

import base64
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from latentd.calls import Call
from latentd.errors import InvalidInput
from latentd.results import Result
from latentd.rows import Array
from latentd.values import EXACT_INTEGERS
from latentd.wire.rows import narrowed, shaped
from latentd_runtime.model import Model
from latentd_service.transports import open_inference as protocol
from latentd_service.transports.decoding import parse_json

JSON_LENGTH = "Inference-Header-Content-Length"


class _Input(msgspec.Struct, gc=False):
    name: str
    datatype: str
    shape: tuple[int, ...]
    data: Any = None
    parameters: dict[str, Any] | None = None


class _Output(msgspec.Struct, gc=False):
    name: str
    parameters: dict[str, Any] | None = None


class _Request(msgspec.Struct, gc=False):
    id: str | None = None
    parameters: dict[str, Any] | None = None
    inputs: list[_Input] = []
    outputs: list[_Output] | None = None


class Inference:
    """One request."""

    def __init__(self, body: bytes, json_length: str | None) -> None:
        if json_length is None:
            self.request: _Request = parse_json(body, _Request)
            self._binary = memoryview(b"")
        elif json_length.isascii() and json_length.isdecimal() and len(json_length) < 10:
            self.request = parse_json(body[: int(json_length)], _Request)
            self._binary = memoryview(body)[int(json_length) :]
        else:
            raise InvalidInput(f"{JSON_LENGTH} must be a number of bytes")
        self.parameters = self.request.parameters or {}
        self.operation = protocol.operation_of(self.parameters)

    def key(self) -> Hashable:
        """Equal for requests that differ only in their ids and their tensors' contents."""
        request = self.request
        tensors = [(tensor.name, tensor.datatype, tensor.shape) for tensor in request.inputs]
        return msgspec.json.encode((tensors, request.parameters, request.outputs))

    def contents(self) -> list[Any]:
        """Of each input: its bytes, or what its JSON holds."""
        contents, position = [], 0
        for tensor in self.request.inputs:
            size = tensor.parameters.get("binary_data_size") if tensor.parameters else None
            if size is None:
                contents.append(tensor.data)
                continue
            if not isinstance(size, int) or not 0 <= size <= len(self._binary) - position:
                raise InvalidInput("its binary_data_size does not fit the body", column=tensor.name)
            contents.append(self._binary[position : (position := position + size)])
        return contents


def read(inferences: Sequence[Inference], model: Model) -> Call[Any]:
    """One call with the rows of all these requests, whose keys are equal."""
    first, inputs = inferences[0], []
    by_input = zip(*(inference.contents() for inference in inferences), strict=True)
    for tensor, parts in zip(first.request.inputs, by_input, strict=True):
        if set(map(type, parts)) == {memoryview}:
            inputs.append((tensor.name, protocol.from_raw(parts, tensor.datatype, tensor.shape)))
        else:
            inputs.append((tensor.name, _from_json(tensor, parts)))
    for tensor in first.request.inputs if len(inferences) == 1 else ():
        tensor.data = None  # as objects it is many times its size, and a call by itself is read only once
    return protocol.build_call(first.operation, first.parameters, inputs, model, _image_of)


def write(inferences: Sequence[Inference], model: Model, result: Result) -> list[tuple[bytes, list[bytes]]]:
    """For each request, the JSON and the binary tensors that follow it."""
    first, count = inferences[0], len(inferences)
    wishes = {output.name: output.parameters or {} for output in first.request.outputs or ()}
    outputs: list[list[dict[str, Any]]] = []
    binary: list[list[bytes]] = []
    for name, array in protocol.outputs_of(first.operation, result, list(wishes)).items():
        datatype, shape = protocol.datatype_of(array.dtype), protocol.shape_of_one(array, count)
        output = {"name": name, "datatype": datatype, "shape": shape}
        if wishes.get(name, {}).get("binary_data", first.parameters.get("binary_data_output")):
            binary.append(protocol.to_raw(array, count))
            outputs.append([{**output, "parameters": {"binary_data_size": len(part)}} for part in binary[-1]])
        else:
            outputs.append([{**output, "data": part} for part in array.reshape(count, array.size // count).tolist()])
    answers = []
    for index, (inference, *own) in enumerate(zip(inferences, *outputs, strict=True)):
        answer = {"model_name": model.name, "model_version": model.version, "outputs": own}
        named = answer if inference.request.id is None else {"id": inference.request.id, **answer}
        answers.append((msgspec.json.encode(named), [parts[index] for parts in binary] if binary else []))
    return answers


def _from_json(tensor: _Input, parts: Sequence[Any]) -> Array:
    if set(map(type, parts)) != {list}:
        raise InvalidInput("expected its data as a list", column=tensor.name)
    cells = parts[0] if len(parts) == 1 else list(chain.from_iterable(parts))
    kinds = set(map(type, cells))
    if kinds == {list}:
        return _from_json(tensor, [_flattened(part) for part in parts])
    shape = protocol.shape_of_all(tensor.shape, parts)
    if tensor.datatype == protocol.BYTES and not kinds & {list, dict}:
        return protocol.object_array(cells, shape)
    if not kinds <= {int, float, bool, type(None)}:
        raise InvalidInput("its data doesn't fit its datatype; text needs BYTES", column=tensor.name)
    try:
        values = np.array(cells, np.float64)
    except OverflowError:
        raise InvalidInput("a number is too large", column=tensor.name) from None
    name = protocol.numpy_name(tensor.datatype)
    if name.endswith("int64") and (np.abs(values) >= EXACT_INTEGERS).any():
        return protocol.object_array(cells, shape)  # identifiers, which floats would round
    if type(None) not in kinds or name.startswith("float"):
        return shaped(narrowed(values, name), shape)
    narrowed(values[~np.isnan(values)], name)  # a null is a missing value, whatever the type of the others
    return shaped(values, shape)


def _flattened(cells: list[Any]) -> list[Any]:
    while cells and set(map(type, cells)) == {list}:
        cells = list(chain.from_iterable(cells))
    return cells


def _image_of(cell: Any) -> bytes:
    try:
        return cell if isinstance(cell, bytes) else base64.b64decode(cell, validate=True)
    except (ValueError, TypeError):
        raise InvalidInput("an image file in JSON must be base64 text") from None
