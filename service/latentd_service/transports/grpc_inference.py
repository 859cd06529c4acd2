"""The Open Inference Protocol's gRPC messages."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from latentd.calls import Call
from latentd.errors import InvalidInput
from latentd.results import Result
from latentd.rows import Array
from latentd.wire import inference_pb2 as pb
from latentd.wire.rows import narrowed, shaped
from latentd_runtime.model import Model
from latentd_service.transports import open_inference as protocol


class Form:
    """A request without its id and raw contents. A client mostly sends the same one again and again."""

    def __init__(self, request: pb.InferRequest) -> None:
        self.model, self.version = request.model_name, request.model_version
        if max(len(request.inputs), len(request.outputs), len(request.parameters)) > protocol.MOST_TENSORS:
            raise InvalidInput(f"a request may have {protocol.MOST_TENSORS:,} inputs, outputs and parameters")
        self._parameters = {name: _value_of(parameter) for name, parameter in request.parameters.items()}
        self.operation = protocol.operation_of(self._parameters)
        self._tensors = request.inputs
        self._inputs = [(tensor.name, tensor.datatype, tensor.shape[:9]) for tensor in request.inputs]
        self._outputs = [output.name for output in request.outputs]

    def read(self, contents: Sequence[list[bytes]], model: Model) -> Call[Any]:
        """One call with the rows of several requests, from the raw contents of each."""
        if not contents[0]:
            inputs = [(tensor.name, _typed_contents(tensor)) for tensor in self._tensors]
        elif set(map(len, contents)) == {len(self._inputs)}:
            by_input = zip(self._inputs, zip(*contents, strict=True), strict=True)
            inputs = [(name, protocol.from_raw(parts, datatype, shape)) for (name, datatype, shape), parts in by_input]
        else:
            raise InvalidInput(f"there are {len(self._inputs)} inputs, but {len(contents[0])} raw contents")
        return protocol.build_call(self.operation, self._parameters, inputs, model)

    def write(self, ids: Sequence[str], model: Model, result: Result) -> list[bytes]:
        """A response for each id. Protobuf messages join as their bytes do."""
        count, layout, fields = len(ids), [], []
        for name, array in protocol.outputs_of(self.operation, result, self._outputs).items():
            layout.append((name, array.dtype, protocol.shape_of_one(array, count)))
            # Always raw, because tritonclient reads no other contents.
            fields.append([_contents_head(len(data)) + data for data in protocol.to_raw(array, count)])
        description = _description(model.name, model.version, tuple(layout))
        return [
            b"".join((description, pb.InferResponse(id=name).SerializeToString() if name else b"", *own))
            for name, *own in zip(ids, *fields, strict=True)
        ]


@lru_cache(256)
def known_form(request: bytes) -> Form:
    return Form(pb.InferRequest.FromString(request))


@lru_cache(256)
def _description(model: str, version: str, layout: tuple[tuple[str, Any, tuple[int, ...]], ...]) -> bytes:
    """The part of a response that is the same from call to call."""
    response = pb.InferResponse(model_name=model, model_version=version)
    for name, dtype, shape in layout:
        response.outputs.add(name=name, datatype=protocol.datatype_of(dtype), shape=shape)
    return response.SerializeToString()


@lru_cache(256)
def _contents_head(size: int) -> bytes:
    """What stands before raw contents of this size."""
    return pb.InferResponse(raw_output_contents=[bytes(size)]).SerializeToString()[: -size or None]


def _value_of(parameter: pb.Parameter) -> Any:
    choice = parameter.WhichOneof("choice")
    return getattr(parameter, choice) if choice else None


def _typed_contents(tensor: pb.InferTensor) -> Array:
    filled = tensor.contents.ListFields()
    holds_bytes = bool(tensor.contents.bytes_contents)
    if len(filled) > 1 or (filled and holds_bytes != (tensor.datatype == protocol.BYTES)):
        raise InvalidInput("expected just the contents field of its datatype", column=tensor.name)
    values = filled[0][1] if filled else []
    if tensor.datatype == protocol.BYTES:
        return protocol.object_array(values, tensor.shape[:])
    return shaped(narrowed(np.array(values), protocol.numpy_name(tensor.datatype)), tensor.shape[:])
