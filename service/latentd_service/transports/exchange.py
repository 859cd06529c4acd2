"""One request and its answer as ASGI presents them, with bounds on its bytes and its time."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from latentd.errors import DeadlineExceeded, Error, Overloaded, Unavailable
from latentd.wire import MAX_MESSAGE_BYTES
from latentd_service.engine.handler import Envelope, Handler
from latentd_service.settings import LEAST_BYTES_A_SECOND, MOST_RECEIVED_BYTES

T = TypeVar("T")
Scope = dict[str, Any]
Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]

SMALL_BYTES = 2**16  # a request up to this size has room set aside, which larger ones can't take
MERGED_BYTES = 2**17  # of the requests that are read as one
_SWEEP_SECONDS = 0.05


class Departed(Exception):
    """The caller has left, so there is nobody to answer."""


def too_large() -> Overloaded:
    return Overloaded(f"a request may hold {MAX_MESSAGE_BYTES // 2**20} MiB", fits=1)


def without_frames(error: Error) -> Error:
    """They hold the request in a cycle, until the collector comes. That counts objects, not bytes."""
    link: BaseException | None = error
    while link:
        link.__traceback__, link.__context__, link = None, None, link.__context__
    return error


class Exchange:
    deadline = math.inf  # on the monotonic clock
    interruption: Exception | None = None
    received = False  # to its end
    handled = False  # and so counted
    held = 0  # bytes
    _sender_due = math.inf
    _watcher: asyncio.Task[None] | None = None

    def __init__(self, scope: Scope, receive: Receive, send: Send, all_open: Exchanges) -> None:
        self.scope, self.receive, self.send, self.all = scope, receive, send, all_open
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.lone = all_open.arrived == 1 and not all_open.open  # so it need not wait for company
        self._task: Any = asyncio.current_task()

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode("latin-1")

    @property
    def is_slow(self) -> bool:
        return self._watcher is not None

    def may_merge(self, size: int) -> bool:
        """Whether its call of so many bytes should look for others to be read with. A span needs a call of its own."""
        is_traced = self.all.handler.traces and b"traceparent" in self.headers
        return size <= MERGED_BYTES // 8 and not self.lone and not is_traced

    def envelope(self, method: str, model: str = "", version: str = "", size: int = 0) -> Envelope:
        """For the call that this exchange carries."""
        self.handled = True
        return Envelope(method, model, version, size, self.deadline, 1, self.headers.get(b"traceparent"), self.lone)

    async def body(self, first: Any, most: int = MAX_MESSAGE_BYTES) -> bytes:
        """`first` is the first event, which the caller has awaited after `expect`. Mostly it is the only one."""
        chunks = [self._content(first)]
        size = len(chunks[0])
        while True:
            if size > most:
                raise too_large()
            if size > SMALL_BYTES or not self.received:
                self.hold(size)
            if self.received:
                self._sender_due = math.inf
                return b"".join(chunks)
            chunks.append(self._content(await self.receive()))
            size += len(chunks[-1])

    async def chunk(self) -> bytes:
        return self._content(await self.receive())

    def _content(self, event: Any) -> bytes:
        if event["type"] != "http.request":
            raise Departed
        data: bytes = event.get("body", b"")
        self.received = not event.get("more_body")
        if not self.received and self._sender_due < math.inf:
            # Bytes buy time, but no more than one pause, so neither a stall nor a trickle lasts.
            bought = self._sender_due + len(data) / LEAST_BYTES_A_SECOND
            self._sender_due = min(bought, time.monotonic() + self.all.patience)
        return data

    async def discard_rest(self) -> None:
        """Many HTTP clients read no answer until they have sent everything."""
        self.expect()
        size = 0
        try:
            while not self.received and size < 4 * MAX_MESSAGE_BYTES:
                size += len(await self.chunk())
        except asyncio.CancelledError:
            self.why_cancelled()

    async def decode(self, function: Callable[..., T], *arguments: Any) -> T:
        """Off the event loop, and one at a time, because a request may grow manyfold."""
        return await asyncio.get_running_loop().run_in_executor(self.all.decoder, function, *arguments)

    def expect(self, more: bool = True) -> None:
        """Whether the sender is in the middle of something, and so must keep up."""
        self._sender_due = time.monotonic() + self.all.patience if more else math.inf

    def hold(self, size: int) -> None:
        """This exchange now takes up `size` bytes, if all of them together leave room for that."""
        total = self.all.held + size - self.held
        room = self.all.room if size > SMALL_BYTES else self.all.room * 5 // 4
        if total > room and size > self.held:
            raise Overloaded("the server is busy receiving other requests; try again shortly")
        self.all.held, self.held = total, size

    def interrupt(self, reason: Exception) -> None:
        """Cancel what the exchange waits for. `why_cancelled` then gives the reason."""
        if self.interruption is None and self._task:
            self.interruption = reason
            self._task.cancel()

    def why_cancelled(self) -> Exception:
        """Call this while handling a CancelledError, which goes on its way unless `interrupt` caused it."""
        reason, self.interruption = self.interruption, None
        if reason is None or self._task.uncancel():
            raise
        return reason

    def error_for(self, failure: BaseException, method: str) -> Error:
        """What to tell the caller. Call this while handling the failure. It raises if the caller has left."""
        reason = self.why_cancelled() if isinstance(failure, asyncio.CancelledError) else failure
        if isinstance(reason, Departed | ConnectionError):
            raise Departed
        self.hold(0)
        self.expect(False)
        error = without_frames(self.all.handler.masked(reason))
        if not self.handled:
            self.all.handler.count_refusal(method, error)
        return error

    def settle(self) -> None:
        """The outcome is known, and nothing may interrupt its delivery."""
        self.all.open.discard(self)
        if self._watcher:
            self._watcher.cancel()

    def close(self) -> None:
        self.settle()
        self.all.held -= self.held
        self._task = self._watcher = None  # a cancelled one holds its frames, and they hold this exchange

    def look(self, now: float) -> None:
        if now > self._sender_due and not self.received:
            self.interrupt(DeadlineExceeded("the request stopped arriving, or came too slowly"))
        elif now > self.deadline:
            self.interrupt(DeadlineExceeded("the call ran out of time"))
        elif self.received and not self._watcher:
            self._watcher = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
        self.interrupt(Departed())


class Exchanges:
    """All that are open. One timer looks over them, since a timer and a watcher each would cost as much as a call."""

    def __init__(self, patience: float, handler: Handler) -> None:
        self.handler = handler
        self.patience = patience
        self.room = MOST_RECEIVED_BYTES
        self.headers_can_end = True  # whether the server sends an answer without a body as one HTTP/2 frame
        self.held = 0
        self.arrived = 0  # since one last began
        self.open: set[Exchange] = set()
        self.decoder = ThreadPoolExecutor(1, "latentd-decode")
        self.inflating = asyncio.Lock()
        self._sweeping = False

    def begin(self, scope: Scope, receive: Receive, send: Send) -> Exchange:
        exchange = Exchange(scope, receive, send, self)
        self.open.add(exchange)
        self.arrived = 0
        if not self._sweeping:
            self._sweeping = True
            asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)
        return exchange

    def abandon(self) -> None:
        for exchange in self.open:
            exchange.interrupt(Unavailable("the server is shutting down"))

    def drop_callers(self, find_gone: Callable[[], set[object]]) -> None:
        """For a server that doesn't tell of HTTP/1 callers that have left. `find_gone` gives their addresses."""
        waiting = [exchange for exchange in self.open if exchange.is_slow and exchange.scope["http_version"] != "2"]
        gone = find_gone() if waiting else ()
        for exchange in waiting:
            if tuple(exchange.scope["client"]) in gone:
                exchange.interrupt(Unavailable("the caller closed its connection"))

    def _sweep(self) -> None:
        now = time.monotonic()
        for exchange in self.open:
            exchange.look(now)
        self._sweeping = bool(self.open)
        if self._sweeping:
            asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)
