"""gRPC and HTTP as one ASGI application. It runs on any server that has HTTP/2 and the trailers extension."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from latentd_service.engine.handler import Handler
from latentd_service.security import Tokens
from latentd_service.transports.exchange import Departed, Exchange, Exchanges, Receive, Scope, Send
from latentd_service.transports.grpc_router import GrpcRouter
from latentd_service.transports.http_router import HttpRouter


class Application:
    def __init__(self, handler: Handler, metrics: Callable[[], Awaitable[bytes]], read_timeout: float) -> None:
        self.tokens: Tokens | None = None
        self.exchanges = Exchanges(read_timeout, handler)
        self.grpc = GrpcRouter(handler, self._authenticate)
        self.http = HttpRouter(handler, self._authenticate, metrics)

    def serve(self, scope: Scope, receive: Receive, send: Send, admin_only: bool = False) -> Awaitable[None]:
        self.exchanges.arrived += 1  # a server calls this for all that have arrived before any of them runs
        return self._serve(scope, receive, send, admin_only)

    async def _serve(self, scope: Scope, receive: Receive, send: Send, admin_only: bool) -> None:
        if scope["type"] != "http":
            if scope["type"] == "websocket":
                await send({"type": "websocket.close"})
            return
        exchange = self.exchanges.begin(scope, receive, send)
        try:
            if admin_only:
                await self.http.serve(exchange, self.http.admin_routes)
            elif exchange.headers.get(b"content-type", b"").startswith(b"application/grpc"):
                await self.grpc.serve(exchange)
            else:
                await self.http.serve(exchange, self.http.routes)
        except (Departed, OSError):  # ASGI's `send` raises the second when the caller has left
            pass
        finally:
            exchange.close()

    def _authenticate(self, exchange: Exchange) -> None:
        if self.tokens:
            self.tokens.check(exchange.headers.get(b"authorization", b""))
