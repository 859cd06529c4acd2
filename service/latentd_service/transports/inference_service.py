"""The Open Inference Protocol over gRPC."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from google.protobuf.empty_pb2 import Empty

from latentd import operations
from latentd.calls import Call
from latentd.errors import Error, InvalidInput
from latentd.results import Result
from latentd.rows import Array
from latentd.wire import inference_pb2 as pb
from latentd.wire.rows import narrowed, shaped
from latentd_runtime.model import Model
from latentd_service.engine.handler import Handler
from latentd_service.merging import Merger
from latentd_service.settings import MOST_CALL_ROWS
from latentd_service.transports import open_inference as protocol
from latentd_service.transports.duplex import Duplex
from latentd_service.transports.exchange import MERGED_BYTES, Exchange
from latentd_service.transports.grpc_calls import Services, Streaming, Unary

SERVICE = "inference.GRPCInferenceService"


# With its raw contents, its id and its size.
_Inference = tuple[pb.InferRequest, list[bytes], str, int, Exchange]


class InferenceService:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._merger = Merger(self._answer_all)
        self.services: Services = {
            SERVICE: {
                "ServerLive": _probe(Empty, lambda request: handler.live),
                "ServerReady": _probe(Empty, lambda request: handler.ready),
                "ModelReady": _probe(pb.ModelRequest, lambda request: handler.serves(request.name, request.version)),
                "ServerMetadata": Unary("get_model", Empty, _server_metadata),
                "ModelMetadata": self._describing(lambda m: pb.ModelMetadata(**protocol.model_metadata(m.info()))),
                "ModelConfig": self._describing(_config_of),
                "ModelInfer": Unary("infer", pb.InferRequest, self._infer),
                "ModelStreamInfer": Streaming("stream", lambda stream: Duplex(stream, False).serve(self._take)),
            }
        }

    def _describing(self, describe: Callable[[Model], Any]) -> Unary:
        def answer(request: pb.ModelRequest, size: int, exchange: Exchange) -> Awaitable[bytes]:
            return self._handler.handle(
                exchange.envelope("get_model", request.name, request.version),
                lambda _: operations.info(),
                lambda model, _: describe(model).SerializeToString(),
            )

        return Unary("get_model", pb.ModelRequest, answer)

    async def _take(self, duplex: Duplex, data: bytes) -> None:
        duplex.stream.exchange.lone = duplex.is_lone
        request: pb.InferRequest | Error
        try:
            request = await duplex.stream.parsed(pb.InferRequest, data)
        except Error as error:
            request = error
        await duplex.start(object(), partial(self._streamed, request, len(data), duplex.stream.exchange))

    async def _streamed(self, request: pb.InferRequest | Error, size: int, exchange: Exchange) -> bytes:
        message = pb.StreamInferResponse()
        try:
            if isinstance(request, Error):
                self._handler.count_refusal("infer", request)
                raise request
            message.infer_response.id = request.id
            message.infer_response.MergeFromString(await self._infer(request, size, exchange))
        except Error as error:
            message.error_message = str(error)
            message.infer_response.SetInParent()
        return message.SerializeToString()

    def _infer(self, request: pb.InferRequest, size: int, exchange: Exchange) -> Awaitable[bytes]:
        exchange.handled = True
        raw, name = request.raw_input_contents[:], request.id
        inference = request, raw, name, size, exchange
        if not raw or not exchange.may_merge(size):
            return self._answer_one(inference)
        request.ClearField("raw_input_contents")
        if name:
            request.ClearField("id")
        key = request.SerializeToString()
        return self._merger.answer(key, inference, size / MERGED_BYTES, exchange.deadline)

    async def _answer_one(self, inference: _Inference) -> bytes:
        return (await self._answer_all([inference], inference[-1].deadline))[0]

    def _answer_all(self, inferences: list[_Inference], deadline: float) -> Awaitable[list[bytes]]:
        """They differ only in their ids and raw contents."""
        request, raw, _, size, exchange = inferences[0]
        count, given = len(inferences), request.parameters
        parameters = {name: _value_of(parameter) for name, parameter in given.items()} if given else {}
        try:
            operation = protocol.operation_of(parameters)
        except Error as error:
            if count == 1:
                self._handler.count_refusal("infer", error)
            raise

        def read(model: Model) -> Call[Any]:
            return protocol.build_call(
                operation, parameters, _inputs_of(request, [inference[1] for inference in inferences]), model
            )

        def write(model: Model, result: Result) -> list[bytes]:
            outputs = protocol.outputs_of(operation, result, [output.name for output in request.outputs[:]])
            layout = [(name, array.dtype, protocol.shape_of_one(array, count)) for name, array in outputs.items()]
            description = _description(model.name, model.version, tuple(layout))
            # tritonclient reads only raw contents. Protobuf messages join as their bytes do.
            fields = [_contents_fields(protocol.to_raw(array, count)) for array in outputs.values()]
            names = [name and pb.InferResponse(id=name).SerializeToString() for _, _, name, _, _ in inferences]
            return [b"".join((description, name or b"", *own)) for name, *own in zip(names, *fields, strict=True)]

        envelope = exchange.envelope(operation.name, request.model_name, request.model_version, size * count)
        envelope.deadline, envelope.calls, envelope.gathered = deadline, count, bool(raw)
        return self._handler.handle(envelope, read, write)


def _probe(kind: Any, holds: Callable[[Any], bool]) -> Unary:
    async def answer(request: Any, size: int, exchange: Exchange) -> bytes:
        return pb.Probe(ok=holds(request)).SerializeToString()

    return Unary("probe", kind, answer, is_open=True)


async def _server_metadata(request: Empty, size: int, exchange: Exchange) -> bytes:
    return pb.ServerMetadata(**protocol.SERVER_METADATA).SerializeToString()


@lru_cache(256)
def _description(model: str, version: str, layout: tuple[tuple[str, Any, tuple[int, ...]], ...]) -> bytes:
    """The part of a response that is the same from call to call."""
    response = pb.InferResponse(model_name=model, model_version=version)
    for name, dtype, shape in layout:
        response.outputs.add(name=name, datatype=protocol.datatype_of(dtype), shape=shape)
    return response.SerializeToString()


def _contents_fields(contents: list[bytes]) -> list[bytes]:
    return [_contents_head(len(data)) + data for data in contents]


@lru_cache(256)
def _contents_head(size: int) -> bytes:
    """What stands before raw contents of this size."""
    return pb.InferResponse(raw_output_contents=[bytes(size)]).SerializeToString()[: -size or None]


def _config_of(model: Model) -> pb.ModelConfigResponse:
    return pb.ModelConfigResponse(config=pb.ModelConfigResponse.Config(name=model.name, max_batch_size=MOST_CALL_ROWS))


def _value_of(parameter: pb.Parameter) -> Any:
    choice = parameter.WhichOneof("choice")
    return getattr(parameter, choice) if choice else None


def _inputs_of(request: pb.InferRequest, contents: list[list[bytes]]) -> list[tuple[str, Array]]:
    tensors = request.inputs[:]
    if not contents[0]:
        return [(tensor.name, _typed_contents(tensor)) for tensor in tensors]
    if set(map(len, contents)) != {len(tensors)}:
        raise InvalidInput(f"there are {len(tensors)} inputs, but {len(contents[0])} raw contents")
    return [
        (tensor.name, protocol.from_raw(parts, tensor.datatype, tensor.shape[:]))
        for tensor, parts in zip(tensors, zip(*contents, strict=True), strict=True)
    ]


def _typed_contents(tensor: pb.InferTensor) -> Array:
    filled = tensor.contents.ListFields()
    holds_bytes = bool(tensor.contents.bytes_contents)
    if len(filled) > 1 or (filled and holds_bytes != (tensor.datatype == protocol.BYTES)):
        raise InvalidInput("expected just the contents field of its datatype", column=tensor.name)
    values = filled[0][1] if filled else []
    if tensor.datatype == protocol.BYTES:
        return protocol.object_array(values, tensor.shape[:])
    return shaped(narrowed(np.array(values), protocol.numpy_name(tensor.datatype)), tensor.shape[:])
