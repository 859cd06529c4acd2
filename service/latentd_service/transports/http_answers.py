"""What every HTTP route is made of."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec

from latentd.wire import MAX_MESSAGE_BYTES
from latentd_service.transports.decoding import inflated
from latentd_service.transports.exchange import Exchange, too_large

_JSON_COST = 16  # a byte of JSON, in bytes of a tensor
Headers = tuple[tuple[bytes, bytes], ...]
JSON: Headers = ((b"content-type", b"application/json"),)
_ADVICE: dict[int, Headers] = {401: ((b"www-authenticate", b"Bearer"),), 429: ((b"retry-after", b"1"),)}


class Answer(NamedTuple):
    body: bytes
    status: int = 200
    headers: Headers = JSON


class Route(NamedTuple):
    verb: str
    answer: Callable[[Exchange, str, str], Awaitable[Answer]]  # takes the model's name and version
    is_open: bool = False  # to callers without a token


def json_answer(body: Any, status: int = 200) -> Answer:
    return Answer(msgspec.json.encode(body), status, JSON + _ADVICE.get(status, ()))


def json_cost(size: int) -> int:
    return min(_JSON_COST * size, MAX_MESSAGE_BYTES // 8 + size)


async def body_of(exchange: Exchange) -> bytes:
    if int(exchange.headers.get(b"content-length", 0)) > MAX_MESSAGE_BYTES:
        raise too_large()
    exchange.expect()
    body, encoding = await exchange.body(await exchange.receive()), exchange.header(b"content-encoding")
    return body if encoding in (None, "identity") else await inflated(exchange, body, str(encoding).lower())
