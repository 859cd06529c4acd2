"""gRPC's rules on top of HTTP/2: framed messages, a timeout in a header, and a status in the trailers."""

from __future__ import annotations

import struct
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

from latentd.errors import Error, InvalidInput, Unavailable
from latentd.wire import MAX_MESSAGE_BYTES
from latentd.wire.status import code_of
from latentd_service.transports.decoding import HARMLESS_MESSAGE_BYTES, Bytes, inflated, parse, parse_large
from latentd_service.transports.exchange import SMALL_BYTES, Exchange, too_large

_PREFIX = struct.Struct(">BI")  # whether the message is compressed, and its size
_HEADERS = [(b"content-type", b"application/grpc"), (b"grpc-accept-encoding", b"identity,deflate,gzip")]
_START = {"type": "http.response.start", "status": 200, "headers": _HEADERS[:1], "trailers": True}
_NO_MORE = {"type": "http.response.body"}
_OK = {"type": "http.response.trailers", "headers": [(b"grpc-status", b"0")]}
_UNITS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_PRINTABLE = bytes(range(32, 127)).replace(b"%", b"")
_LONGEST_DETAILS = 700  # they travel in a header, and clients refuse large ones


class Unary(NamedTuple):
    name: str  # in the metrics
    kind: Any
    answer: Callable[[Any, int, Exchange], Awaitable[bytes]]  # takes the message and its size
    is_open: bool = False  # to callers without a token


class Streaming(NamedTuple):
    name: str
    serve: Callable[[Stream], Awaitable[None]]
    is_open: bool = False


Services = Mapping[str, Mapping[str, Unary | Streaming]]


def read_deadline(exchange: Exchange) -> None:
    if timeout := exchange.headers.get(b"grpc-timeout"):
        exchange.deadline = time.monotonic() + _seconds(timeout)


@lru_cache(256)
def _seconds(timeout: bytes) -> float:
    if len(timeout) > 10 or not timeout[:-1].isdigit() or timeout[-1:] not in _UNITS:
        raise InvalidInput("grpc-timeout must be a number of up to 8 digits, and a unit")
    return int(timeout[:-1]) * _UNITS[timeout[-1:]]


def whole_message(event: Any) -> memoryview | None:
    """If this first event of a call holds a small message, whole and uncompressed, as nearly all do."""
    body = event.get("body", b"")
    if _PREFIX.size <= len(body) <= SMALL_BYTES and _PREFIX.unpack_from(body) == (0, len(body) - _PREFIX.size):
        return memoryview(body)[_PREFIX.size :]
    return None


async def only_message(exchange: Exchange, first: Any, kind: Any) -> tuple[Any, int]:
    """The message of a unary call, and its size."""
    body = await exchange.body(first, MAX_MESSAGE_BYTES + _PREFIX.size)
    compressed, size = _PREFIX.unpack_from(body) if len(body) >= _PREFIX.size else (0, 0)
    if size != len(body) - _PREFIX.size:
        raise InvalidInput("the call must carry one whole message")
    data: Any = memoryview(body)[_PREFIX.size :]
    if compressed:
        data = await _inflated(exchange, data)
        size = len(data)
    return parse(kind, data) if size <= HARMLESS_MESSAGE_BYTES else await parse_large(exchange, kind, data), size


def _inflated(exchange: Exchange, data: Bytes) -> Awaitable[bytes]:
    return inflated(exchange, data, exchange.header(b"grpc-encoding") or "")


async def reply(exchange: Exchange, message: bytes) -> None:
    send = exchange.send
    await send(_START)
    await send({"type": "http.response.body", "body": _PREFIX.pack(0, len(message)) + message})
    await send(_OK)


async def refuse(exchange: Exchange, error: Error) -> None:
    """With the status among the headers where possible, because clients retry no call whose answer has begun."""
    if exchange.all.headers_can_end:
        await exchange.send({"type": "http.response.start", "status": 200, "headers": _HEADERS + _status(error)})
        await exchange.send(_NO_MORE)
    else:
        for event in ({**_START, "headers": _HEADERS}, _NO_MORE, {**_OK, "headers": _status(error)}):
            await exchange.send(event)


def _status(error: Error) -> list[tuple[bytes, bytes]]:
    details = quote(str(error)[:_LONGEST_DETAILS].strip(), _PRINTABLE, errors="replace")
    return [(b"grpc-status", b"%d" % code_of(error)), (b"grpc-message", details.encode())]


class Stream:
    """A call with any number of messages each way."""

    def __init__(self, exchange: Exchange, authenticate: Callable[[], None]) -> None:
        self.exchange = exchange
        self._authenticate = authenticate
        self._begun = self._idle = self.closing = False

    def close(self) -> None:
        """Read no further message but one that is already arriving."""
        self.closing = True
        if self._idle:
            self.exchange.interrupt(Unavailable("the server is shutting down"))

    async def messages(self) -> AsyncIterator[Bytes]:
        exchange = self.exchange
        chunks: list[Bytes] = []
        size, needed = 0, _PREFIX.size  # before there is anything new to learn of the next message
        while not exchange.received:
            self._idle = not size
            try:
                chunks.append(await exchange.chunk())
            finally:
                self._idle = False
            size += len(chunks[-1])
            if size > SMALL_BYTES or size < needed:
                exchange.hold(size)
            if size < needed:
                if len(chunks) == 1:
                    exchange.expect(size > 0)
                    chunks = chunks if size else []
                continue
            exchange.expect(False)
            rest, chunks, needed = memoryview(b"".join(chunks)), [], _PREFIX.size
            while len(rest) >= needed:
                compressed, length = _PREFIX.unpack_from(rest)
                if length > MAX_MESSAGE_BYTES:
                    raise too_large()
                if len(rest) < (end := _PREFIX.size + length):
                    needed = end
                    break
                self._authenticate()  # a revoked token ends its open streams too
                yield await _inflated(exchange, rest[_PREFIX.size : end]) if compressed else rest[_PREFIX.size : end]
                if self.closing:
                    raise Unavailable("the server is shutting down")
                rest = rest[end:]
            if size := len(rest):
                chunks.append(bytes(rest))
                exchange.expect()
            del rest
            if exchange.held or size:
                exchange.hold(size)
        if size:
            raise InvalidInput("the stream ended within a message")

    async def only_message(self, kind: Any) -> Any:
        self.exchange.expect()
        return (await only_message(self.exchange, await self.exchange.receive(), kind))[0]

    async def parsed(self, kind: Any, data: Bytes) -> Any:
        return (
            parse(kind, data) if len(data) <= HARMLESS_MESSAGE_BYTES else await parse_large(self.exchange, kind, data)
        )

    async def begin(self, *headers: tuple[bytes, bytes]) -> None:
        self._begun = True
        await self.exchange.send({**_START, "headers": [*_HEADERS, *headers]})
        # Some servers keep the headers back until there is a body.
        await self.exchange.send({"type": "http.response.body", "more_body": True})

    async def write(self, *messages: bytes) -> None:
        body = b"".join([part for message in messages for part in (_PREFIX.pack(0, len(message)), message)])
        await self.exchange.send({"type": "http.response.body", "body": body, "more_body": True})

    async def end(self, error: Error | None) -> None:
        if error and not self._begun:
            await refuse(self.exchange, error)
            return
        await self.exchange.send(_NO_MORE)
        await self.exchange.send({**_OK, "headers": _status(error)} if error else _OK)
