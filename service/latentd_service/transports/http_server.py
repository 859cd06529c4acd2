"""The HTTP port: probes, metrics and the Open Inference Protocol."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from latentd import errors, operations
from latentd.wire import MAX_MESSAGE_BYTES
from latentd_runtime.model import Model
from latentd_service.engine.handler import Envelope, Handler
from latentd_service.security import Certificates, Tokens
from latentd_service.settings import MOST_CALL_ROWS, SHUTDOWN_GRACE
from latentd_service.transports import open_inference as protocol
from latentd_service.transports.http_inference import JSON_LENGTH, Exchange

_STATUSES: dict[type[errors.Error], int] = {
    errors.InvalidInput: 400,
    errors.Unsupported: 422,
    errors.ModelNotFound: 404,
    errors.ModelChanged: 409,
    errors.Unauthenticated: 401,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
    errors.DeadlineExceeded: 504,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}

# aiohttp logs a malformed request with its bytes, which may hold a token or a row.
_SILENT = logging.getLogger("latentd.aiohttp")
_SILENT.disabled = True

Route = Callable[[web.Request], Awaitable[web.Response]]


def _json(body: Any, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body), status=status, content_type="application/json", headers=_HEADERS.get(status)
    )


def _probe(name: str, holds: Callable[[web.Request], bool]) -> Route:
    async def answer(request: web.Request) -> web.Response:
        passed = holds(request)
        return _json({name: passed}, 200 if passed else 503)

    return answer


def _named(request: web.Request) -> tuple[str, str]:
    return request.match_info["name"], request.match_info.get("version", "")


class HttpServer:
    def __init__(self, handler: Handler, tokens: Tokens | None, admin_only: bool = False) -> None:
        self._handler = handler
        self._tokens = tokens
        app = web.Application(client_max_size=MAX_MESSAGE_BYTES)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/v2/health/live", _probe("live", lambda _: not handler.device_failed))
        app.router.add_get("/v2/health/ready", _probe("ready", lambda _: handler.ready))
        for model in () if admin_only else ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            app.router.add_post(f"{model}/infer", self._guarded(self._infer))
            app.router.add_get(f"{model}/ready", _probe("ready", lambda request: handler.serves(*_named(request))))
            app.router.add_get(
                f"{model}/config",
                self._describing(lambda model: {"name": model.name, "max_batch_size": MOST_CALL_ROWS}),
            )
            app.router.add_get(model, self._describing(lambda model: protocol.model_metadata(model.info())))
        if not admin_only:
            app.router.add_get("/v2", self._guarded(self._server_metadata))
        # Cancelling the handler of a caller that left drops its queued work.
        self._runner = web.AppRunner(
            app, access_log=None, logger=_SILENT, handler_cancellation=True, shutdown_timeout=SHUTDOWN_GRACE
        )

    async def start(self, host: str, port: int, tls: Certificates | None) -> int:
        await self._runner.setup()
        try:
            await web.TCPSite(
                self._runner, host, port, ssl_context=tls.for_http() if tls else None, backlog=1024
            ).start()
        except OSError:
            raise errors.InvalidInput(
                f"HTTP can't listen on {host}:{port}: the port is in use, or not allowed"
            ) from None
        return int(self._runner.addresses[0][1])

    async def stop(self) -> None:
        await self._runner.cleanup()

    def _guarded(self, route: Route) -> Route:
        async def answer(request: web.Request) -> web.Response:
            try:
                if self._tokens:
                    with self._handler.counting_refusals("infer"):
                        self._tokens.check(request.headers.get("Authorization"))
                return await route(request)
            except errors.Error as error:
                too_large = isinstance(error, errors.Overloaded) and error.fits
                message = str(error).encode(errors="replace").decode()
                return _json({"error": message}, 413 if too_large else _STATUSES.get(type(error), 500))

        return answer

    async def _metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self._handler.metrics.exposition(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _server_metadata(self, request: web.Request) -> web.Response:
        return _json(protocol.SERVER_METADATA)

    def _describing(self, describe: Callable[[Model], Any]) -> Route:
        async def answer(request: web.Request) -> web.Response:
            envelope = Envelope("get_model", *_named(request))
            return _json(
                await self._handler.handle(envelope, lambda _: operations.info(), lambda model, _: describe(model))
            )

        return self._guarded(answer)

    async def _infer(self, request: web.Request) -> web.Response:
        with self._handler.counting_refusals("infer"):
            body = await _body_of(request)
            # A byte of JSON costs many times what a byte of a tensor does.
            cost = (
                len(body) if JSON_LENGTH in request.headers else min(16 * len(body), MAX_MESSAGE_BYTES // 8 + len(body))
            )
            exchange = await self._handler.convert(cost, Exchange, body, request.headers.get(JSON_LENGTH))
        envelope = Envelope(exchange.operation.name, *_named(request), cost, trace=request.headers.get("traceparent"))
        text, binary = await self._handler.handle(envelope, exchange.read, exchange.write)
        if not binary:
            return web.Response(body=text, content_type="application/json")
        return web.Response(body=b"".join([text, *binary]), headers={JSON_LENGTH: str(len(text))})


async def _body_of(request: web.Request) -> bytes:
    try:
        if (request.content_length or 0) <= MAX_MESSAGE_BYTES:
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        pass
    except web.RequestPayloadError:
        raise errors.InvalidInput("the body is not encoded as its headers say") from None
    raise errors.Overloaded(f"a request may hold {MAX_MESSAGE_BYTES // 2**20} MiB", fits=1)
