"""`latentd.v1.LatentService`."""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable
from functools import partial
from typing import Any

from latentd.calls import Operation
from latentd.errors import Error, InvalidInput
from latentd.operations import LIST_MODELS, OPERATIONS
from latentd.results import Result
from latentd.wire import SERVICE
from latentd.wire import latent_service_pb2 as pb
from latentd.wire.status import write_failure
from latentd_service.engine.handler import LIGHT_BYTES, Envelope, Handler
from latentd_service.merging import Merger
from latentd_service.transports.decoding import Bytes
from latentd_service.transports.duplex import Duplex
from latentd_service.transports.exchange import MERGED_BYTES, Exchange, without_frames
from latentd_service.transports.grpc_calls import Services, Streaming, Unary

_MOST_MERGED_CALLS = 4096


class LatentService:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        stream = Streaming("stream", lambda stream: Duplex(stream, joins_answers=True).serve(self._take))
        self.services: Services = {
            SERVICE: {"Stream": stream, **{operation.rpc: self._unary(operation) for operation in OPERATIONS.values()}}
        }

    def _unary(self, operation: Operation) -> Unary:
        request_kind, response_kind = (getattr(pb, operation.rpc + part) for part in ("Request", "Response"))
        takes_records = operation.row_wise and "rows" in request_kind.DESCRIPTOR.fields_by_name
        merger = Merger(partial(self._answer_records, operation, response_kind))

        def answer(request: Any, size: int, exchange: Exchange) -> Awaitable[bytes]:
            if takes_records and exchange.may_merge(size) and (count := len(request.rows.records)):
                exchange.handled, rows = True, request.rows.SerializeToString()
                request.ClearField("rows")
                key = request.SerializeToString(), count
                return merger.answer(key, (request, rows, exchange), size / MERGED_BYTES, exchange.deadline)
            response = response_kind()
            return self._answer(operation, exchange.envelope(operation.name, size=size), request, response, response)

        return Unary(operation.name, request_kind, answer)

    def _answer_records(
        self, operation: Operation, response_kind: Any, calls: list[tuple[Any, bytes, Exchange]], deadline: float
    ) -> Awaitable[list[bytes]]:
        """The requests differ only in the cells of their records. Reading those is costly, and so is done once."""
        (request, _, exchange), rows = calls[0], b"".join([call[1] for call in calls])
        request.rows.ParseFromString(rows)

        def write(model: object, result: Any) -> list[bytes]:
            answers, each, raw = [], len(request.rows.records) // len(calls), request.raw
            for start in range(0, each * len(calls), each):
                part = result[start : start + each] if len(calls) > 1 else result
                operation.write_response(response := response_kind(), part, raw)
                answers.append(response.SerializeToString())
            return answers

        envelope = exchange.envelope(operation.name, request.model, request.version, len(rows))
        envelope.deadline, envelope.calls, envelope.gathered = deadline, len(calls), True
        return self._handler.handle(envelope, lambda model: operation.read_request(request), write)

    async def _take(self, duplex: Duplex, data: Bytes) -> None:
        message = await duplex.stream.parsed(pb.StreamRequest, data)
        arrived, items = time.monotonic(), message.items
        trace, lone = duplex.stream.exchange.headers.get(b"traceparent"), len(items) == 1 and duplex.is_lone
        for key in message.cancel:
            duplex.cancel(key)
        for item in items:
            size = len(data) // len(items) if len(data) <= LIGHT_BYTES or len(items) == 1 else item.ByteSize()
            await duplex.start(item.id, partial(self._item, item, size, arrived, trace, lone))

    async def _item(self, item: pb.Item, size: int, arrived: float, trace: bytes | None, lone: bool) -> bytes:
        message, method = pb.StreamResponse(), item.WhichOneof("request")
        try:
            if method is None:
                raise InvalidInput("the item holds no request")
            deadline = arrived + item.timeout if item.timeout > 0 else math.inf
            envelope = Envelope(method, "", "", size, deadline, min(item.calls or 1, _MOST_MERGED_CALLS), trace, lone)
            response = getattr(message.answers.add(id=item.id), method)
            return await self._answer(OPERATIONS[method], envelope, getattr(item, method), response, message)
        except Error as error:
            message = pb.StreamResponse()
            write_failure(message.answers.add(id=item.id).failure, without_frames(error))
            return message.SerializeToString()

    async def _answer(self, operation: Operation, envelope: Envelope, request: Any, response: Any, outer: Any) -> bytes:
        """Fill `response`, and serialise `outer`, which is that response or holds it."""

        def write(model: object, result: Result) -> bytes:
            operation.write_response(response, result, getattr(request, "raw", False))
            data: bytes = outer.SerializeToString()
            return data

        if operation is LIST_MODELS:
            return write(None, self._handler.list_models(envelope))
        envelope.model, envelope.version = request.model, request.version
        return await self._handler.handle(envelope, lambda model: operation.read_request(request), write)
