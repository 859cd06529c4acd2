"""The Open Inference Protocol over gRPC."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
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
from latentd_service.engine.handler import Envelope
from latentd_service.settings import MOST_CALL_ROWS
from latentd_service.transports import open_inference as protocol
from latentd_service.transports.duplex import Duplex, Streams
from latentd_service.transports.grpc_calls import Gate, deadline_of, parse

SERVICE = "inference.GRPCInferenceService"


class InferenceService:
    def __init__(self, gate: Gate, streams: Streams) -> None:
        self._gate = gate
        self._handler = handler = gate.handler
        self.methods = {
            "ServerLive": self._probe(Empty, lambda request: not handler.device_failed),
            "ServerReady": self._probe(Empty, lambda request: handler.ready),
            "ModelReady": self._probe(pb.ModelRequest, lambda request: handler.serves(request.name, request.version)),
            "ServerMetadata": gate.unary("get_model", Empty, self._server_metadata),
            "ModelMetadata": self._describing(lambda model: pb.ModelMetadata(**protocol.model_metadata(model.info()))),
            "ModelConfig": self._describing(_config_of),
            "ModelInfer": gate.unary("infer", pb.InferRequest, self._unary),
            "ModelStreamInfer": streams.handler(self._take, joins_answers=False),
        }

    def _probe(self, kind: Any, holds: Callable[[Any], bool]) -> Any:
        async def answer(request: Any, size: int, context: Any) -> bytes:
            return pb.Probe(ok=holds(request)).SerializeToString()

        return self._gate.unary("probe", kind, answer, is_probe=True)

    async def _server_metadata(self, request: Empty, size: int, context: Any) -> bytes:
        return pb.ServerMetadata(**protocol.SERVER_METADATA).SerializeToString()

    def _describing(self, describe: Callable[[Model], Any]) -> Any:
        async def answer(request: pb.ModelRequest, size: int, context: Any) -> bytes:
            envelope = Envelope("get_model", request.name, request.version)
            message = await self._handler.handle(
                envelope, lambda _: operations.info(), lambda model, _: describe(model)
            )
            return bytes(message.SerializeToString())

        return self._gate.unary("get_model", pb.ModelRequest, answer)

    async def _unary(self, request: pb.InferRequest, size: int, context: Any) -> bytes:
        response = pb.InferResponse()
        return await self._infer(request, size, deadline_of(context), context, response, response)

    async def _take(self, duplex: Duplex, data: bytes) -> None:
        await duplex.start(object(), partial(self._streamed, data, duplex.context))

    async def _streamed(self, data: bytes, context: Any) -> bytes:
        message, request = pb.StreamInferResponse(), pb.InferRequest()
        try:
            request = self._gate.counted("infer", parse, pb.InferRequest, data)
            return await self._infer(request, len(data), math.inf, context, message.infer_response, message)
        except Error as error:
            failed = pb.StreamInferResponse(error_message=str(error), infer_response=pb.InferResponse(id=request.id))
            return failed.SerializeToString()

    async def _infer(
        self, request: pb.InferRequest, size: int, deadline: float, context: Any, response: pb.InferResponse, outer: Any
    ) -> bytes:
        parameters = (
            {name: _value_of(parameter) for name, parameter in request.parameters.items()} if request.parameters else {}
        )
        operation = self._gate.counted("infer", protocol.operation_of, parameters) if parameters else operations.SCORE

        def read(model: Model) -> Call[Any]:
            return protocol.build_call(operation, parameters, _inputs_of(request), model)

        def write(model: Model, result: Result) -> bytes:
            response.model_name, response.model_version, response.id = model.name, model.version, request.id
            for name, array in protocol.outputs_of(
                operation, result, [output.name for output in request.outputs]
            ).items():
                response.outputs.add(name=name, datatype=protocol.datatype_of(array), shape=array.shape)
                response.raw_output_contents.append(protocol.to_raw(array))  # tritonclient reads no other
            return bytes(outer.SerializeToString())

        trace = self._gate.trace_of(context)
        envelope = Envelope(operation.name, request.model_name, request.model_version, size, deadline, 1, trace)
        return await self._handler.handle(envelope, read, write)


def _config_of(model: Model) -> pb.ModelConfigResponse:
    return pb.ModelConfigResponse(config=pb.ModelConfigResponse.Config(name=model.name, max_batch_size=MOST_CALL_ROWS))


def _value_of(parameter: pb.Parameter) -> Any:
    choice = parameter.WhichOneof("choice")
    return getattr(parameter, choice) if choice else None


def _inputs_of(request: pb.InferRequest) -> list[tuple[str, Array]]:
    tensors, raw = request.inputs, request.raw_input_contents
    if not raw:
        return [(tensor.name, _typed_contents(tensor)) for tensor in tensors]
    if len(raw) != len(tensors):
        raise InvalidInput(f"there are {len(tensors)} inputs, but {len(raw)} raw contents")
    return [
        (tensor.name, protocol.from_raw(data, tensor.datatype, tensor.shape[:]))
        for tensor, data in zip(tensors, raw, strict=True)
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
