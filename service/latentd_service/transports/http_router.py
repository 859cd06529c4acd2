"""An HTTP request from its path to its status: probes, metrics, the Open Inference Protocol and the plain routes."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

from prometheus_client import CONTENT_TYPE_LATEST

from latentd import errors, operations
from latentd_runtime.model import Model
from latentd_service.engine.handler import LIGHT_BYTES, Handler
from latentd_service.merging import Merger
from latentd_service.settings import MOST_CALL_ROWS
from latentd_service.transports import open_inference as protocol
from latentd_service.transports.exchange import MERGED_BYTES, SMALL_BYTES, Exchange
from latentd_service.transports.http_answers import JSON, Answer, Route, body_of, json_answer, json_cost
from latentd_service.transports.http_inference import JSON_LENGTH, Inference, read, write
from latentd_service.transports.plain_routes import DIRECTIONS, PlainRoutes

_STATUSES: dict[type[errors.Error], int] = {
    errors.InvalidInput: 400,
    errors.Unsupported: 422,
    errors.ModelNotFound: 404,
    errors.ModelChanged: 409,
    errors.Unauthenticated: 401,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
    errors.DeadlineExceeded: 408,  # HTTP calls have no deadline, so their sender was too slow
}
_JSON_LENGTH = JSON_LENGTH.lower().encode()


_Call = tuple[Inference, str, str, int, Exchange]  # with the model's name and version, and the cost of reading it


@lru_cache(1024)
def _pattern_of(path: bytes) -> tuple[str, str, str]:
    """The path with * for the model's name and without its version, and those two."""
    parts = [unquote(part) for part in path.split(b"/")]
    if len(parts) < 4 or parts[2] != "models" or not parts[3]:
        return "/".join(parts), "", ""
    name, version, parts[3] = parts[3], "", "*"
    if len(parts) > 5 and parts[4] == "versions":
        version = parts[5]
        del parts[4:6]
    return "/".join(parts), name, version


class HttpRouter:
    def __init__(
        self, handler: Handler, authenticate: Callable[[Exchange], None], metrics: Callable[[], Awaitable[bytes]]
    ) -> None:
        self._handler = handler
        self._authenticate = authenticate
        self._metrics_page = metrics
        self._merger = Merger(self._answer_all)
        self.shedding_until = 0.0  # on the monotonic clock; until then, answers close their connections
        self.admin_routes = {
            "/metrics": Route("GET", self._metrics, is_open=True),
            "/v2/health/live": _probe(lambda *_: {"live": handler.live}),
            "/v2/health/ready": _probe(lambda *_: {"ready": handler.ready}),
        }
        self.routes = {
            **self.admin_routes,
            **PlainRoutes(handler).routes,
            "/v2": Route("GET", self._server_metadata),
            "/v2/models/*": self._describing(lambda model: protocol.model_metadata(model.info())),
            "/v2/models/*/config": self._describing(lambda m: {"name": m.name, "max_batch_size": MOST_CALL_ROWS}),
            "/v2/models/*/ready": _probe(lambda name, version: {"name": name, "ready": handler.serves(name, version)}),
            "/v2/models/*/infer": Route("POST", self._infer),
        }

    async def serve(self, exchange: Exchange, routes: dict[str, Route]) -> None:
        scope = exchange.scope
        pattern, name, version = _pattern_of(scope["raw_path"])
        route = routes.get(pattern)
        try:
            if route is None:
                answer = json_answer({"error": f"nothing is served at this path. {DIRECTIONS}"}, 404)
            elif scope["method"] != route.verb and (scope["method"], route.verb) != ("HEAD", "GET"):
                allowed = (b"allow", route.verb.encode())
                answer = json_answer({"error": f"this path takes {route.verb}. {DIRECTIONS}"}, 405)._replace(
                    headers=(*JSON, allowed)
                )
            else:
                if not route.is_open:
                    self._authenticate(exchange)
                answer = await route.answer(exchange, name, version)
                if len(answer.body) > SMALL_BYTES and not route.is_open:
                    exchange.hold(len(answer.body))
        except (Exception, asyncio.CancelledError) as failure:
            error = exchange.error_for(failure, "infer")
            status = 413 if isinstance(error, errors.Overloaded) and error.fits else _STATUSES.get(type(error), 500)
            answer = json_answer({"error": str(error).encode(errors="replace").decode()}, status)
        if not exchange.received and scope["method"] == "POST" and answer.status != 408:
            await exchange.discard_rest()
        exchange.settle()
        headers = [*answer.headers, (b"content-length", b"%d" % len(answer.body))]
        if scope["http_version"] == "1.1" and time.monotonic() < self.shedding_until:
            headers.append((b"connection", b"close"))
        await exchange.send({"type": "http.response.start", "status": answer.status, "headers": headers})
        await exchange.send({"type": "http.response.body", "body": answer.body})

    async def _metrics(self, exchange: Exchange, name: str, version: str) -> Answer:
        return Answer(await self._metrics_page(), 200, ((b"content-type", CONTENT_TYPE_LATEST.encode()),))

    async def _server_metadata(self, exchange: Exchange, name: str, version: str) -> Answer:
        return json_answer(protocol.SERVER_METADATA)

    def _describing(self, describe: Callable[[Model], Any]) -> Route:
        async def answer(exchange: Exchange, name: str, version: str) -> Answer:
            envelope = exchange.envelope("get_model", name, version)
            return await self._handler.handle(
                envelope, lambda _: operations.info(), lambda model, _: json_answer(describe(model))
            )

        return Route("GET", answer)

    async def _infer(self, exchange: Exchange, name: str, version: str) -> Answer:
        body, json_length = await body_of(exchange), exchange.header(_JSON_LENGTH)
        size = len(body)
        cost = json_cost(size)
        if json_length is not None and len(json_length) < 5:  # nearly all of it is tensors
            cost = size
        if cost <= LIGHT_BYTES:
            inference = Inference(body, json_length)
        else:
            inference = await exchange.decode(Inference, body, json_length)
        del body
        call, exchange.handled = (inference, name, version, cost, exchange), True
        if not exchange.may_merge(size):
            ((text, binary),) = await self._answer_all([call], exchange.deadline)
        else:
            key = name, version, inference.key()
            text, binary = await self._merger.answer(key, call, size / MERGED_BYTES, exchange.deadline)
        if not binary:
            return Answer(text)
        headers = (b"content-type", b"application/octet-stream"), (_JSON_LENGTH, b"%d" % len(text))
        return Answer(b"".join([text, *binary]), 200, headers)

    def _answer_all(self, calls: list[_Call], deadline: float) -> Awaitable[list[tuple[bytes, list[bytes]]]]:
        first, name, version, cost, exchange = calls[0]
        inferences = [call[0] for call in calls]
        envelope = exchange.envelope(first.operation.name, name, version, cost)
        envelope.calls, envelope.gathered = len(calls), True
        return self._handler.handle(envelope, partial(read, inferences), partial(write, inferences))


def _probe(findings: Callable[[str, str], dict[str, Any]]) -> Route:
    async def answer(exchange: Exchange, name: str, version: str) -> Answer:
        body = findings(name, version)
        return json_answer(body, 200 if all(body.values()) else 503)

    return Route("GET", answer, is_open=True)
