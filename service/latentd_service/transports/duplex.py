"""Serving a two-way stream: many calls at once, answers as they are ready, and bounded memory."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from contextlib import suppress
from typing import Any

from latentd.errors import Error, Unavailable
from latentd_service.transports.decoding import Bytes
from latentd_service.transports.exchange import SMALL_BYTES, without_frames
from latentd_service.transports.grpc_calls import Stream

# Past any of these, the stream is not read until the client has taken some answers.
_MOST_OPEN_CALLS = 1024
_MOST_UNSENT_BYTES = 4 * 2**20
_JOINED_BYTES = 2**18
# Calls started before the others on the event loop get a turn, and these show what their answers weigh.
_CALLS_IN_A_TURN = 128


class Duplex:
    def __init__(self, stream: Stream, joins_answers: bool) -> None:
        self.stream = stream
        self._joins_answers = joins_answers  # protobuf messages of one repeated field join as their bytes do
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._unsent: list[bytes] = []
        self._unsent_bytes = self._started = 0
        self._progress = asyncio.Event()
        self._writer: list[asyncio.Task[Any]] = []  # the task that is writing, if any

    @property
    def is_lone(self) -> bool:
        """Whether a call that started now would be the server's only one."""
        return not self._running and len(self.stream.exchange.all.open) == 1

    async def serve(self, take: Callable[[Duplex, Bytes], Awaitable[None]]) -> None:
        """`take` starts the calls of one message. Those that were started are answered before any error is raised."""
        await self.stream.begin((b"latentd-stream", b"1"))  # tells a client that it may begin
        try:
            failure = await self._read(take)
            while self._running or self._unsent_bytes:
                await self._progressed()
            if failure:
                raise failure
        finally:
            for task in (*self._running.values(), *self._writer):
                task.cancel()

    async def start(self, key: Hashable, answer: Callable[[], Coroutine[Any, Any, bytes]]) -> None:
        while len(self._running) >= _MOST_OPEN_CALLS or self._unsent_bytes >= _MOST_UNSENT_BYTES:
            await self._progressed()
        key = object() if key in self._running else key
        self._running[key] = asyncio.create_task(self._answer(key, answer))
        self._started += 1
        if not self._started % _CALLS_IN_A_TURN:
            await asyncio.sleep(0)

    def cancel(self, key: Hashable) -> None:
        if task := self._running.pop(key, None):
            task.cancel()

    async def _read(self, take: Callable[[Duplex, Bytes], Awaitable[None]]) -> Error | None:
        try:
            async for data in self.stream.messages():
                await take(self, data)
                if len(data) > SMALL_BYTES:
                    await asyncio.sleep(0)  # so that the queue has counted these bytes before more are read
                del data
        except Error as error:
            return without_frames(error)
        except asyncio.CancelledError:
            reason = self.stream.exchange.why_cancelled()
            if not isinstance(reason, Unavailable):
                raise reason from None
            return reason
        finally:
            self.stream.exchange.expect(False)
        return None

    async def _progressed(self) -> None:
        self._progress.clear()
        await self._progress.wait()

    async def _answer(self, key: Hashable, answer: Callable[[], Coroutine[Any, Any, bytes]]) -> None:
        task: Any = asyncio.current_task()
        try:
            data = await answer()
            self._unsent.append(data)
            self._unsent_bytes += len(data)
            del data
        finally:
            if self._running.get(key) is task:
                del self._running[key]
            self._progress.set()
        if not self._writer:
            self._writer.append(task)
            try:
                await self._write()
            finally:
                self._writer.clear()

    async def _write(self) -> None:
        if self._running:
            await asyncio.sleep(0)  # for the answers of the same batch
        while self._unsent:
            answers, self._unsent = self._unsent, []
            size = sum(map(len, answers))
            if self._joins_answers and size <= _JOINED_BYTES:
                answers = [b"".join(answers)]
            with suppress(OSError):  # the client has gone, and the reader learns of that too
                await self.stream.write(*answers)
            self._unsent_bytes -= size
            self._progress.set()
