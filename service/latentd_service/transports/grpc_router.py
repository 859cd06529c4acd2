"""A gRPC call from its path to its status."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial

from latentd.errors import Error, Overloaded, Unavailable, Unsupported
from latentd_service.engine.handler import Handler
from latentd_service.settings import MOST_STREAMS
from latentd_service.transports import grpc_calls
from latentd_service.transports.decoding import parse
from latentd_service.transports.exchange import SMALL_BYTES, Exchange
from latentd_service.transports.grpc_calls import Stream, Streaming, Unary
from latentd_service.transports.health import Health, reflection_services
from latentd_service.transports.inference_service import InferenceService
from latentd_service.transports.latent_service import LatentService


class GrpcRouter:
    def __init__(self, handler: Handler, authenticate: Callable[[Exchange], None]) -> None:
        self._authenticate = authenticate
        self._streams: set[Stream] = set()
        self._closed = False
        services = {
            **LatentService(handler).services,
            **InferenceService(handler).services,
            **Health(handler).services,
            **reflection_services(),
        }
        self._methods = {f"/{service}/{name}": m for service in services for name, m in services[service].items()}

    def close_streams(self) -> None:
        """Each answers what it has accepted, and then ends."""
        self._closed = True
        for stream in self._streams:
            stream.close()

    async def serve(self, exchange: Exchange) -> None:
        method = self._methods.get(exchange.scope["path"])
        if type(method) is not Unary:
            if isinstance(method, Streaming):
                return await self._serve_stream(method, exchange)
            return await grpc_calls.refuse(exchange, Unsupported("this server has no such method"))
        try:
            if not method.is_open:
                self._authenticate(exchange)
            if b"grpc-timeout" in exchange.headers:
                grpc_calls.read_deadline(exchange)
            exchange.expect()
            first = await exchange.receive()
            if (data := grpc_calls.whole_message(first)) is not None:
                message, size, exchange.received = parse(method.kind, data), len(data), True
            else:
                message, size = await grpc_calls.only_message(exchange, first, method.kind)
            del first
            answer = await method.answer(message, size, exchange)
            del message
            if len(answer) > SMALL_BYTES:
                exchange.hold(len(answer))
        except (Exception, asyncio.CancelledError) as failure:
            error = exchange.error_for(failure, method.name)
            exchange.settle()
            return await grpc_calls.refuse(exchange, error)
        exchange.settle()
        return await grpc_calls.reply(exchange, answer)

    async def _serve_stream(self, method: Streaming, exchange: Exchange) -> None:
        check: Callable[[], None] = (lambda: None) if method.is_open else partial(self._authenticate, exchange)
        stream = Stream(exchange, check)
        error: Error | None = None
        try:
            check()
            grpc_calls.read_deadline(exchange)
            if self._closed:
                raise Unavailable("the server is shutting down")
            if len(self._streams) >= MOST_STREAMS:
                raise Overloaded(f"the server has {MOST_STREAMS} streams open, which is its limit")
            self._streams.add(stream)
            await method.serve(stream)
        except (Exception, asyncio.CancelledError) as failure:
            exchange.handled = self._closed  # a stream that ends with the server has not failed
            error = exchange.error_for(failure, method.name)
        finally:
            self._streams.discard(stream)
        exchange.settle()
        await stream.end(error)
