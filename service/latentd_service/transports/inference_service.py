"""The Open Inference Protocol over gRPC."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from google.protobuf.empty_pb2 import Empty

from latentd import operations
from latentd.errors import Error
from latentd.wire import inference_pb2 as pb
from latentd_runtime.model import Model
from latentd_service.engine.handler import Handler
from latentd_service.merging import Merger
from latentd_service.settings import MOST_CALL_ROWS
from latentd_service.transports import open_inference as protocol
from latentd_service.transports.decoding import Bytes
from latentd_service.transports.duplex import Duplex
from latentd_service.transports.exchange import MERGED_BYTES, Exchange, without_frames
from latentd_service.transports.grpc_calls import Services, Streaming, Unary
from latentd_service.transports.grpc_inference import Form, known_form

SERVICE = "inference.GRPCInferenceService"


_BRIEF_BYTES = 2**14  # a longer form is not remembered

# With its raw contents, its id and its size.
_Inference = tuple[Form, list[bytes], str, int, Exchange]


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

    async def _take(self, duplex: Duplex, data: Bytes) -> None:
        duplex.stream.exchange.lone = duplex.is_lone
        request: pb.InferRequest | Error
        try:
            request = await duplex.stream.parsed(pb.InferRequest, data)
        except Error as error:
            request = error
        await duplex.start(object(), partial(self._streamed, request, len(data), duplex.stream.exchange))

    async def _streamed(self, request: pb.InferRequest | Error, size: int, exchange: Exchange) -> bytes:
        message, answering = pb.StreamInferResponse(), None
        try:
            if isinstance(request, Error):
                raise request
            message.infer_response.id = request.id
            answering = self._infer(request, size, exchange)
            message.infer_response.MergeFromString(await answering)
        except Error as error:
            if answering is None:
                self._handler.count_refusal("infer", error)
            message.error_message = str(without_frames(error))
            message.infer_response.SetInParent()
        return message.SerializeToString()

    def _infer(self, request: pb.InferRequest, size: int, exchange: Exchange) -> Awaitable[bytes]:
        raw, name = request.raw_input_contents[:], request.id
        if raw:
            request.ClearField("raw_input_contents")
        if name:
            request.ClearField("id")
        is_brief = raw and size - sum(map(len, raw)) <= _BRIEF_BYTES
        form = known_form(request.SerializeToString()) if is_brief else Form(request)
        inference = form, raw, name, size, exchange
        if is_brief and exchange.may_merge(size):
            exchange.handled = True
            return self._merger.answer(form, inference, size / MERGED_BYTES, exchange.deadline)
        return self._answer_one(inference)

    async def _answer_one(self, inference: _Inference) -> bytes:
        return (await self._answer_all([inference], inference[-1].deadline))[0]

    def _answer_all(self, inferences: list[_Inference], deadline: float) -> Awaitable[list[bytes]]:
        (form, *_), contents, names, (size, *_), (exchange, *_) = zip(*inferences, strict=True)
        envelope = exchange.envelope(form.operation.name, form.model, form.version, size * len(names))
        envelope.deadline, envelope.calls, envelope.gathered = deadline, len(names), bool(contents[0])
        return self._handler.handle(envelope, partial(form.read, contents), partial(form.write, names))


def _probe(kind: Any, holds: Callable[[Any], bool]) -> Unary:
    async def answer(request: Any, size: int, exchange: Exchange) -> bytes:
        return pb.Probe(ok=holds(request)).SerializeToString()

    return Unary("probe", kind, answer, is_open=True)


async def _server_metadata(request: Empty, size: int, exchange: Exchange) -> bytes:
    return pb.ServerMetadata(**protocol.SERVER_METADATA).SerializeToString()


def _config_of(model: Model) -> pb.ModelConfigResponse:
    return pb.ModelConfigResponse(config=pb.ModelConfigResponse.Config(name=model.name, max_batch_size=MOST_CALL_ROWS))
