"""`latentd.v1.LatentService`."""

from __future__ import annotations

import math
import time
from functools import partial
from typing import Any

from latentd.errors import Error, InvalidInput
from latentd.operations import LIST_MODELS, OPERATIONS
from latentd.results import Result
from latentd.wire import latent_service_pb2 as pb
from latentd.wire.status import write_failure
from latentd_service.engine.handler import LIGHT_BYTES, Envelope
from latentd_service.transports.duplex import Duplex, Streams
from latentd_service.transports.grpc_calls import Gate, deadline_of, parse

_MOST_MERGED_CALLS = 4096


class LatentService:
    def __init__(self, gate: Gate, streams: Streams) -> None:
        self._gate = gate
        self._handler = gate.handler
        self.methods = {
            operation.rpc: gate.unary(
                name,
                getattr(pb, f"{operation.rpc}Request"),
                partial(self._unary, name, getattr(pb, f"{operation.rpc}Response")),
            )
            for name, operation in OPERATIONS.items()
        }
        self.methods["Stream"] = streams.handler(self._take, joins_answers=True)

    async def _unary(self, method: str, kind: Any, request: Any, size: int, context: Any) -> bytes:
        response = kind()
        envelope = Envelope(method, size=size, deadline=deadline_of(context), trace=self._gate.trace_of(context))
        return await self._answer(envelope, request, response, response)

    async def _take(self, duplex: Duplex, data: bytes) -> None:
        message = self._gate.counted("stream", parse, pb.StreamRequest, data)
        arrived, items = time.monotonic(), message.items
        for key in message.cancel:
            duplex.cancel(key)
        for item in items:
            size = len(data) // len(items) if len(data) <= LIGHT_BYTES or len(items) == 1 else item.ByteSize()
            await duplex.start(item.id, partial(self._item, item, size, arrived, self._gate.trace_of(duplex.context)))

    async def _item(self, item: pb.Item, size: int, arrived: float, trace: str | None) -> bytes:
        message, method = pb.StreamResponse(), item.WhichOneof("request")
        try:
            if method is None:
                raise InvalidInput("the item holds no request")
            deadline = arrived + item.timeout if item.timeout > 0 else math.inf
            envelope = Envelope(method, "", "", size, deadline, min(item.calls or 1, _MOST_MERGED_CALLS), trace)
            return await self._answer(
                envelope, getattr(item, method), getattr(message.answers.add(id=item.id), method), message
            )
        except Error as error:
            message = pb.StreamResponse()
            write_failure(message.answers.add(id=item.id).failure, error)
            return message.SerializeToString()

    async def _answer(self, envelope: Envelope, request: Any, response: Any, outer: Any) -> bytes:
        """Fill `response`, and serialise `outer`, which is that response or holds it."""

        operation = OPERATIONS[envelope.method]

        def write(model: object, result: Result) -> bytes:
            operation.write_response(response, result, getattr(request, "raw", False))
            data: bytes = outer.SerializeToString()
            return data

        if operation is LIST_MODELS:
            return write(None, self._handler.list_models(envelope))
        envelope.model, envelope.version = request.model, request.version
        return await self._handler.handle(envelope, lambda model: operation.read_request(request), write)
