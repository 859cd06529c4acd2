"""`Client` and `AsyncClient`. They differ only in how a caller waits."""

from __future__ import annotations

import asyncio
import contextlib
import math
import threading
import time
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any, Self, cast

from latentd.calls import Call
from latentd.client.channels import Pem, open_channel
from latentd.client.connection import Connection
from latentd.client.dispatcher import Dispatcher
from latentd.client.pending import Pending
from latentd.client.stream import Target
from latentd.errors import Error, InvalidInput, RowsNotIndependent, Unsupported
from latentd.operations import SCORE, Awaited, Blocking, models
from latentd.operations.pieces import Piecewise, run, run_awaited
from latentd.results import ModelInfo, ModelList, Result


def _refuse_if_forked() -> None:
    if Connection.forked:
        raise Unsupported(
            "this process was forked while a client was connected, which gRPC doesn't survive. "
            "Close the clients before forking, or start processes with spawn"
        )


class _Remote:
    def __init__(
        self,
        address: str | Sequence[str] = "localhost:9000",
        model: str | None = None,
        *,
        version: str | None = None,
        timeout: float | None = None,
        token: str | None = None,
        tls: bool = False,
        ca: Pem | None = None,
        cert: Pem | None = None,
        key: Pem | None = None,
    ) -> None:
        """`address` is HOST:PORT, or a list of replicas. `timeout` is in seconds, for each call.

        `ca`, `cert` and `key` are PEM files or their bytes, and each implies `tls`.
        """
        _refuse_if_forked()
        addresses = [address] if isinstance(address, str) else list(address)
        if not addresses:
            raise InvalidInput("a client needs at least one address")
        if timeout is not None and not timeout > 0:
            raise InvalidInput("timeout must be above 0, or None")
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("a token must be one line of ASCII text")
        target = Target(model or "", version or "", (("authorization", f"Bearer {token}"),) if token else ())
        channels = {address: open_channel(address, tls, ca, cert, key) for address in addresses}
        self._timeout = timeout if timeout and timeout < threading.TIMEOUT_MAX / 2 else None
        self._dispatcher = Dispatcher(self._deliver)
        self._connection = Connection(channels, self._dispatcher, target)
        self._piecewise = Piecewise()
        self._place = addresses, model
        self._options = {
            "version": version,
            "timeout": timeout,
            "token": token,
            "tls": tls,
            "ca": ca,
            "cert": cert,
            "key": key,
        }
        self._close = weakref.finalize(self, self._connection.close)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy makes connections of its own."""
        return partial(type(self), **self._options), self._place  # type: ignore[arg-type]

    def __repr__(self) -> str:
        addresses, model = self._place
        return f"<latentd {type(self).__name__} of {repr(model) if model else 'the model'} at {', '.join(addresses)}>"

    @staticmethod
    def _deliver(settled: list[Pending]) -> None:
        raise NotImplementedError

    def _deadline(self) -> float:
        return time.monotonic() + self._timeout if self._timeout else math.inf

    def _is_series(self, call: Call[Any]) -> bool:
        return bool(call.state or self._dispatcher.has_series) and call.operation is SCORE and not call.indivisible

    def _submit(self, call: Call[Any], deadline: float, waiter: Any) -> Pending:
        _refuse_if_forked()
        pending = Pending(call, deadline, waiter)
        if not self._connection.started:
            self._connection.start()
        self._dispatcher.submit(pending)
        self._dispatcher.settle_if_closed()
        return pending

    def _abandon(self, pending: Pending) -> None:
        pending.abandoned = True
        self._connection.report_abandoned()

    def _result(self, pending: Pending) -> Result:
        outcome = pending.outcome
        if outcome is None:
            self._abandon(pending)
            raise self._connection.timeout_error(self._timeout or 0)
        if isinstance(outcome, Error):
            raise outcome
        return outcome


class Client(_Remote, Blocking):
    """A model on a server. Share one between threads: their calls travel together."""

    def answer(self, call: Call[Any]) -> Result:
        deadline = self._deadline()
        if not self._is_series(call):
            try:
                return self._exchange(deadline, call)
            except RowsNotIndependent:
                pass
        return run(self._piecewise.score_whole(call), partial(self._exchange, deadline))

    def _exchange(self, deadline: float, call: Call[Any]) -> Result:
        answered = threading.Lock()
        answered.acquire()
        pending = self._submit(call, deadline, answered)
        try:
            answered.acquire(timeout=max(deadline - time.monotonic(), 0) if self._timeout else -1)
        except BaseException:
            self._abandon(pending)
            raise
        return self._result(pending)

    @staticmethod
    def _deliver(settled: list[Pending]) -> None:
        for pending in settled:
            pending.waiter.release()

    def models(self) -> list[ModelInfo]:
        """Every model that the server has."""
        return cast(ModelList, self.answer(models())).models

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(_Remote, Awaited):
    """A model on a server, awaited. Concurrent calls travel together. It belongs to no one event loop."""

    async def answer(self, call: Call[Any]) -> Result:
        deadline = self._deadline()
        if not self._is_series(call):
            try:
                return await self._exchange(deadline, call)
            except RowsNotIndependent:
                pass
        return await run_awaited(self._piecewise.score_whole(call), partial(self._exchange, deadline))

    async def _exchange(self, deadline: float, call: Call[Any]) -> Result:
        loop = asyncio.get_running_loop()
        answered = loop.create_future()
        pending = self._submit(call, deadline, answered)
        timer = loop.call_later(deadline - time.monotonic(), _wake, (answered,)) if self._timeout else None
        try:
            await answered
        except asyncio.CancelledError:
            self._abandon(pending)
            raise
        finally:
            if timer:
                timer.cancel()
        return self._result(pending)

    @staticmethod
    def _deliver(settled: list[Pending]) -> None:
        by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
        for pending in settled:
            by_loop.setdefault(pending.waiter.get_loop(), []).append(pending.waiter)
        for loop, futures in by_loop.items():
            with contextlib.suppress(RuntimeError):  # the loop has closed, and its callers are gone
                loop.call_soon_threadsafe(_wake, futures)

    async def models(self) -> list[ModelInfo]:
        """Every model that the server has."""
        return cast(ModelList, await self.answer(models())).models

    async def close(self) -> None:
        self._close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._close()


def _wake(futures: Sequence[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
