"""`/v1/models/NAME/score` and its like, and the routes that lead a newcomer to them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import NamedTuple

from latentd import operations
from latentd.calls import Operation
from latentd.results import ModelInfo
from latentd_service.engine.handler import LIGHT_BYTES, Handler
from latentd_service.merging import Merger
from latentd_service.transports import openapi, plain_json
from latentd_service.transports.exchange import MERGED_BYTES, Exchange
from latentd_service.transports.http_answers import Answer, Route, body_of, json_answer, json_cost

DIRECTIONS = (
    'To score rows, POST {"rows": [{"column": value}]} to /v1/models/NAME/score. '
    "GET /v1/models lists the models, and /openapi.json describes every call."
)


class _Arrived(NamedTuple):
    request: plain_json.Request
    model: str
    version: str
    cost: int
    exchange: Exchange


class PlainRoutes:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._merger = Merger(self._answer_all)
        self.routes = {
            "/": Route("GET", self._welcome),
            "/openapi.json": Route("GET", self._description),
            "/v1/models": Route("GET", self._models),
            "/v1/models/*": Route("GET", self._model),
            **{
                f"/v1/models/*/{name}": Route("POST", partial(self._call, operation))
                for name, operation in operations.OPERATIONS.items()
                if operation.records
            },
        }

    def _infos(self, exchange: Exchange) -> list[ModelInfo]:
        return self._handler.list_models(exchange.envelope(operations.LIST_MODELS.name)).models

    async def _welcome(self, exchange: Exchange, name: str, version: str) -> Answer:
        routes = {model.name: openapi.route_of(model.name, "score") for model in self._infos(exchange)}
        return json_answer({"name": "latentd", "help": DIRECTIONS, "models": routes})

    async def _description(self, exchange: Exchange, name: str, version: str) -> Answer:
        models = self._infos(exchange)
        return await asyncio.to_thread(lambda: json_answer(openapi.describe(models)))

    async def _models(self, exchange: Exchange, name: str, version: str) -> Answer:
        return json_answer({"models": self._infos(exchange)})

    async def _model(self, exchange: Exchange, name: str, version: str) -> Answer:
        envelope = exchange.envelope(operations.GET_MODEL.name, name, version)
        return await self._handler.handle(envelope, lambda _: operations.info(), lambda _, info: json_answer(info))

    async def _call(self, operation: Operation, exchange: Exchange, name: str, version: str) -> Answer:
        body = await body_of(exchange)
        size, parts = (
            len(body),
            (operation, body, exchange.header(b"content-type") or "", exchange.scope["query_string"]),
        )
        cost = json_cost(size) if plain_json.is_json(body) or body.startswith(b"--") else size
        request = (
            plain_json.Request(*parts) if cost <= LIGHT_BYTES else await exchange.decode(plain_json.Request, *parts)
        )
        del body, parts
        arrived, exchange.handled = _Arrived(request, name, version, cost, exchange), True
        if exchange.may_merge(size) and (key := request.key()):
            return Answer(
                await self._merger.answer((name, version, key), arrived, size / MERGED_BYTES, exchange.deadline)
            )
        return Answer((await self._answer_all([arrived], exchange.deadline))[0])

    def _answer_all(self, calls: list[_Arrived], deadline: float) -> Awaitable[list[bytes]]:
        first, requests = calls[0], [call.request for call in calls]
        envelope = first.exchange.envelope(first.request.operation.name, first.model, first.version, first.cost)
        envelope.calls, envelope.gathered = len(calls), first.request.key() is not None
        return self._handler.handle(envelope, partial(plain_json.read, requests), partial(plain_json.write, requests))
