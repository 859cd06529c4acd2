"""Calls between two of the server's own processes, over a socket pair that only they hold."""

from __future__ import annotations

import asyncio
import itertools
import pickle
import socket
import struct
from contextlib import suppress
from typing import Any

_SIZE = struct.Struct("<Q")


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count()
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()

    @staticmethod
    async def over(end: socket.socket) -> Link:
        return Link(*await asyncio.open_connection(sock=end))

    async def call(self, method: str, *arguments: Any) -> Any:
        """A method of the other end's target. Raises ConnectionError if that process has gone."""
        number = next(self._numbers)
        self._send(number, method, arguments)
        self._awaited[number] = asyncio.get_running_loop().create_future()
        try:
            return await self._awaited[number]
        finally:
            del self._awaited[number]

    async def serve(self, target: object) -> None:
        """Answer the other end's calls, and deliver its answers, until it has gone."""
        try:
            while True:
                (size,) = _SIZE.unpack(await self._reader.readexactly(_SIZE.size))
                self._take(target, *pickle.loads(await self._reader.readexactly(size)))
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            self.close()

    def close(self) -> None:
        self._writer.close()
        for future in self._awaited.values():
            if not future.done():
                future.set_exception(ConnectionError("it has ended"))

    def _take(self, target: object, number: int, method: str | None, content: Any) -> None:
        if method:
            task = asyncio.create_task(self._answer(number, getattr(target, method)(*content)))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
        elif (future := self._awaited.get(number)) and not future.done():
            (future.set_exception if isinstance(content, Exception) else future.set_result)(content)

    async def _answer(self, number: int, answering: Any) -> None:
        try:
            outcome = await answering
        except Exception as error:
            outcome = ConnectionError(str(error))
        with suppress(ConnectionError):
            self._send(number, None, outcome)

    def _send(self, *message: Any) -> None:
        if self._writer.is_closing():
            raise ConnectionError("it has ended")
        data = pickle.dumps(message)
        self._writer.writelines([_SIZE.pack(len(data)), data])
