"""Serving a two-way stream: many calls at once, answers as they are ready, and bounded memory."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any

import grpc

from latentd.errors import Error, Overloaded, Unavailable
from latentd_service.settings import MOST_STREAMS
from latentd_service.transports.eager import start_now
from latentd_service.transports.grpc_calls import Gate, abort

# Past either, the stream is not read until the client has taken some answers.
_MOST_OPEN_CALLS = 1024
_MOST_UNSENT_BYTES = 4 * 2**20
_JOINED_BYTES = 2**18


class Duplex:
    def __init__(self, context: Any, joins_answers: bool) -> None:
        self.context = context
        self._joins_answers = joins_answers  # protobuf messages of one repeated field join as their bytes do
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._unsent: list[bytes] = []
        self._unsent_bytes = 0
        self._writing = False
        self._progress = asyncio.Event()

    async def start(self, key: Hashable, answer: Callable[[], Coroutine[Any, Any, bytes]]) -> None:
        while len(self._running) >= _MOST_OPEN_CALLS or self._unsent_bytes >= _MOST_UNSENT_BYTES:
            await self._progressed()
        if task := start_now(self._answer(answer)):
            key = object() if key in self._running else key
            self._running[key] = task
            task.add_done_callback(lambda _: self._forget(key))

    def cancel(self, key: Hashable) -> None:
        if task := self._running.get(key):
            task.cancel()

    async def finish(self) -> None:
        while self._running or self._writing:
            await self._progressed()

    def abandon(self) -> None:
        for task in self._running.values():
            task.cancel()

    def _forget(self, key: Hashable) -> None:
        del self._running[key]
        self._progress.set()

    async def _progressed(self) -> None:
        self._progress.clear()
        await self._progress.wait()

    async def _answer(self, answer: Callable[[], Coroutine[Any, Any, bytes]]) -> None:
        data = await answer()
        self._unsent.append(data)
        self._unsent_bytes += len(data)
        if not self._writing:
            self._writing = True
            self._writer = start_now(self._write())

    async def _write(self) -> None:
        try:
            while self._unsent:
                count = len(self._unsent) if self._joins_answers and self._unsent_bytes <= _JOINED_BYTES else 1
                data = b"".join(self._unsent[:count])
                del self._unsent[:count]
                await self.context.write(data)
                self._unsent_bytes -= len(data)
                self._progress.set()
        except (grpc.aio.BaseError, asyncio.InvalidStateError):  # the client has gone
            self._unsent, self._unsent_bytes = [], 0
        finally:
            self._writing = False
            self._progress.set()


class Streams:
    """All open streams, so that they can be counted and drained."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._readers: set[asyncio.Task[None]] = set()
        self._closed = False

    def close(self) -> None:
        """Stop reading. Each stream answers what it has accepted, and then ends."""
        self._closed = True
        for reader in self._readers:
            reader.cancel()

    def handler(self, take: Callable[[Duplex, bytes], Awaitable[None]], joins_answers: bool) -> Any:
        async def call(requests: Any, context: Any) -> None:
            duplex = Duplex(context, joins_answers)
            try:
                await self._serve(duplex, take)
            except Error as error:
                await duplex.finish()
                await abort(context, error)
            finally:
                duplex.abandon()

        return grpc.stream_stream_rpc_method_handler(call)

    async def _serve(self, duplex: Duplex, take: Callable[[Duplex, bytes], Awaitable[None]]) -> None:
        self._gate.authenticate("stream", duplex.context)
        if len(self._readers) >= MOST_STREAMS:
            raise Overloaded(f"the server has {MOST_STREAMS} streams open, which is its limit")
        if not self._closed:
            reader = asyncio.create_task(self._read(duplex, take))
            self._readers.add(reader)
            try:
                await asyncio.wait([reader])
            finally:
                reader.cancel()
                self._readers.discard(reader)
            if not reader.cancelled():
                reader.result()
                await duplex.finish()
                return
        raise Unavailable("the server is shutting down")

    async def _read(self, duplex: Duplex, take: Callable[[Duplex, bytes], Awaitable[None]]) -> None:
        context = duplex.context
        await context.send_initial_metadata((("latentd-stream", "1"),))  # tells a client that it may begin
        while (data := await context.read()) is not grpc.aio.EOF:
            self._gate.authenticate("stream", context)  # a revoked token ends its open streams too
            await take(duplex, data)
