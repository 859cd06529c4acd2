"""Compressed bytes, JSON and protobuf to objects, without letting a small request become a huge one."""

from __future__ import annotations

import json
import zlib
from typing import Any, TypeVar

import msgspec
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message

from latentd.errors import InvalidInput, Overloaded, Unsupported
from latentd.wire import MAX_MESSAGE_BYTES
from latentd_service.settings import MOST_JSON_CONTAINERS, MOST_PARSED_MESSAGES, MOST_PARSED_VALUES
from latentd_service.transports.exchange import SMALL_BYTES, Exchange, too_large

Bytes = bytes | memoryview
M = TypeVar("M", bound=Message)

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PIECE = 2**20  # work on this many bytes at a time, and other threads get their turns
# A message within a message takes two bytes at least.
HARMLESS_MESSAGE_BYTES = 2 * MOST_PARSED_MESSAGES


async def inflated(exchange: Exchange, data: Bytes, encoding: str) -> bytes:
    if encoding not in ("gzip", "deflate"):
        raise Unsupported("a request may be compressed with gzip or deflate")
    if (small := _inflate(data, SMALL_BYTES)) is not None:
        return small
    async with exchange.all.inflating:
        room = exchange.all.room - exchange.all.held + exchange.held
        whole = await exchange.decode(_inflate, data, min(room, MAX_MESSAGE_BYTES))
        if whole is None and room >= MAX_MESSAGE_BYTES:
            raise too_large()
        exchange.hold(exchange.all.room + 1 if whole is None else len(whole))
        return whole or b""


def _inflate(data: Bytes, most: int) -> bytes | None:
    """None if that is over `most` bytes."""
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        whole = inflater.decompress(data, max(most, 0) + 1)
    except zlib.error:
        whole = b""
    if len(whole) > most:
        return None
    if not inflater.eof or inflater.unused_data:
        raise InvalidInput("the request is not compressed as its headers say")
    return whole


def parse_json(text: bytes, kind: Any) -> Any:
    if len(text) > MOST_JSON_CONTAINERS:
        _count_json(text)
    try:
        try:
            return msgspec.json.decode(text, type=kind)
        except msgspec.DecodeError:  # Python clients write NaN for a missing number, which only this parser takes
            if len(text) > _PIECE and text[:1].isascii() and b"NaN" not in text:
                raise  # it would only fail again, and hold up the event loop
            parsed = json.loads(text)
            msgspec.json.encode(parsed)  # it takes lone surrogates too, which no answer could hold
            return msgspec.convert(parsed, kind)
    except UnicodeError:
        raise InvalidInput("the body's text must be valid Unicode, in UTF-8") from None
    except (ValueError, RecursionError) as error:
        reason = error if isinstance(error, json.JSONDecodeError | msgspec.ValidationError) else "it can't be parsed"
        raise InvalidInput(f"the body is not a valid request: {reason}") from None


def _count_json(text: bytes) -> None:
    containers = values = 0
    for start in range(0, len(text), _PIECE):
        piece = text[start : start + _PIECE]
        containers += piece.count(b"[") + piece.count(b"{")
        values += piece.count(b",")
        if containers > MOST_JSON_CONTAINERS or values > MOST_PARSED_VALUES:
            raise Overloaded(
                f"JSON may hold {MOST_PARSED_VALUES:,} values and {MOST_JSON_CONTAINERS:,} lists and objects; "
                "send fewer rows, or binary tensors",
                fits=1,
            )


def parse(kind: type[M], data: Bytes) -> M:
    try:
        return kind.FromString(data)  # type: ignore[arg-type]
    except DecodeError:
        raise InvalidInput(f"the message is not a valid {kind.DESCRIPTOR.name}") from None


async def parse_large(exchange: Exchange, kind: type[M], data: Bytes) -> M:
    """For more than HARMLESS_MESSAGE_BYTES, which as empty messages would take up fifty times as much."""
    await exchange.decode(_count_fields, kind.DESCRIPTOR, data)
    return parse(kind, data)


def _count_fields(root: Any, data: Bytes) -> None:
    """Steps over the fields, and into those that are messages. What is malformed is left for the parser to find."""
    pending: list[tuple[Descriptor, int, int]] = [(root, 0, len(data))]
    messages = fields = 0
    while pending:
        descriptor, position, end = pending.pop()
        known = descriptor.fields_by_number
        while position < end:
            tag, position = _varint(data, position, end)
            size = {1: 8, 5: 4}.get(tag & 7, 0)
            if tag & 7 == 0:
                _, position = _varint(data, position, end)
            elif tag & 7 == 2:
                size, position = _varint(data, position, end)
                if tag >> 3 in known and (inner := known[tag >> 3].message_type):
                    messages += 1
                    if size:
                        pending.append((inner, position, min(position + size, end)))
            position += size
            fields += 1
            if messages > MOST_PARSED_MESSAGES or fields > MOST_PARSED_VALUES:
                raise Overloaded(
                    f"a message may hold {MOST_PARSED_VALUES:,} fields, of which {MOST_PARSED_MESSAGES:,} may be "
                    "messages; send fewer rows, or columns in place of records",
                    fits=1,
                )


def _varint(data: Bytes, position: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while position < end and shift < 70:
        byte = data[position]
        value, shift, position = value | (byte & 127) << shift, shift + 7, position + 1
        if byte < 128:
            break
    return value, position
