"""The Open Inference Protocol's HTTP bodies: JSON, with or without binary tensors behind it."""

from __future__ import annotations

import base64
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


class _Input(msgspec.Struct):
    name: str
    datatype: str
    shape: list[int]
    data: Any = None
    parameters: dict[str, Any] | None = None


class _Output(msgspec.Struct):
    name: str
    parameters: dict[str, Any] | None = None


class _Request(msgspec.Struct):
    id: str | None = None
    parameters: dict[str, Any] | None = None
    inputs: list[_Input] = []
    outputs: list[_Output] | None = None


class Inference:
    """One request, and the way that it wants its answer."""

    def __init__(self, body: bytes, json_length: str | None) -> None:
        if json_length is not None and not (
            json_length.isascii() and json_length.isdecimal() and len(json_length) < 10
        ):
            raise InvalidInput(f"{JSON_LENGTH} must be a number of bytes")
        split = len(body) if json_length is None else int(json_length)
        self._binary = memoryview(body if split < len(body) else b"")[split:]
        self._request: _Request = parse_json(body[:split], _Request)
        self._parameters = self._request.parameters or {}
        self.operation = protocol.operation_of(self._parameters)

    def read(self, model: Model) -> Call[Any]:
        inputs, position = [], 0
        for tensor in self._request.inputs:
            size = (tensor.parameters or {}).get("binary_data_size")
            if size is None:
                inputs.append((tensor.name, _from_json(tensor)))
                continue
            if not isinstance(size, int) or not 0 <= size <= len(self._binary) - position:
                raise InvalidInput("its binary_data_size does not fit the body", column=tensor.name)
            data = self._binary[position : position + size]
            inputs.append((tensor.name, protocol.from_raw(data, tensor.datatype, tensor.shape)))
            position += size
        return protocol.build_call(self.operation, self._parameters, inputs, model, _image_of)

    def write(self, model: Model, result: Result) -> tuple[bytes, list[bytes]]:
        """The JSON, and the binary tensors that follow it."""
        wishes = {output.name: output.parameters or {} for output in self._request.outputs or ()}
        outputs, binary = [], []
        for name, array in protocol.outputs_of(self.operation, result, list(wishes)).items():
            output: dict[str, Any] = {"name": name, "datatype": protocol.datatype_of(array.dtype), "shape": array.shape}
            if wishes.get(name, {}).get("binary_data", self._parameters.get("binary_data_output")):
                binary.append(protocol.to_raw(array))
                output["parameters"] = {"binary_data_size": len(binary[-1])}
            else:
                output["data"] = array.ravel().tolist()
            outputs.append(output)
        answer = {"model_name": model.name, "model_version": model.version, "outputs": outputs}
        return msgspec.json.encode(answer if self._request.id is None else {"id": self._request.id, **answer}), binary


def _from_json(tensor: _Input) -> Array:
    cells = tensor.data
    if not isinstance(cells, list):
        raise InvalidInput("expected its data as a list", column=tensor.name)
    while cells and all(type(part) is list for part in cells):
        cells = [cell for part in cells for cell in part]
    kinds = set(map(type, cells))
    if tensor.datatype == protocol.BYTES and not kinds & {list, dict}:
        return protocol.object_array(cells, tensor.shape)
    if not kinds <= {int, float, bool, type(None)}:
        raise InvalidInput("its data doesn't fit its datatype; text needs BYTES", column=tensor.name)
    try:
        values = np.array(cells, np.float64)
    except OverflowError:
        raise InvalidInput("a number is too large", column=tensor.name) from None
    if tensor.datatype.endswith("INT64") and float not in kinds and (np.abs(values) >= EXACT_INTEGERS).any():
        return shaped(np.array(cells), tensor.shape)  # identifiers, which floats would round
    # A null is a missing value, whatever the type of the others.
    name = protocol.numpy_name(tensor.datatype)
    return shaped(values if type(None) in kinds else narrowed(values, name), tensor.shape)


def _image_of(cell: Any) -> bytes:
    try:
        return cell if isinstance(cell, bytes) else base64.b64decode(cell, validate=True)
    except (ValueError, TypeError):
        raise InvalidInput("an image file in JSON must be base64 text") from None
