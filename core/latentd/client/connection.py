"""Keeps a stream open to each of a client's addresses."""

from __future__ import annotations

import threading
import time
from typing import ClassVar

import grpc

from latentd.client.dispatcher import Dispatcher
from latentd.client.stream import Stream, Target
from latentd.errors import DeadlineExceeded, Error, Overloaded, Unauthenticated, Unavailable
from latentd.forks import at_fork

# How long calls wait for a server to come back before they fail.
PATIENCE = 5.0


class Connection:
    _open: ClassVar[set[Connection]] = set()
    # A fork took over open connections without their threads. gRPC then hangs or aborts, on new channels too.
    forked: ClassVar[bool] = False

    def __init__(self, channels: dict[str, grpc.Channel], dispatcher: Dispatcher, target: Target) -> None:
        self._channels = channels
        self._dispatcher = dispatcher
        self._target = target
        self._streams: dict[str, Stream] = {}
        self._failures: dict[str, Error] = {}
        self._unreachable_since: float | None = None
        self._lock = threading.Lock()
        self.started = False

    def start(self) -> None:
        with self._lock:
            if not self.started:
                self.started = True
                self._open.add(self)
                for address in self._channels:
                    threading.Thread(target=self._keep, args=(address,), daemon=True, name="latentd").start()

    def close(self) -> None:
        if self.forked:  # the sockets are the parent's
            return
        self._dispatcher.closed.set()
        for channel in self._channels.values():
            channel.close()
        self._dispatcher.settle_if_closed()
        self._open.discard(self)

    def report_abandoned(self) -> None:
        """Have the streams tell their servers of calls that nobody waits for."""
        for stream in list(self._streams.values()):
            if not stream.has_abandoned:
                stream.has_abandoned = True
                self._dispatcher.wake()

    def timeout_error(self, timeout: float) -> Error:
        return self._failure_of_all() or DeadlineExceeded(f"no answer came within {timeout:g} s")

    def _failure_of_all(self) -> Error | None:
        failures = list(self._failures.values())
        if len(failures) < len(self._channels):
            return None
        return type(failures[0])("; ".join(map(str, failures)))

    def _keep(self, address: str) -> None:
        delay = 0.0
        while not self._dispatcher.closed.wait(delay):
            try:
                stream = Stream(self._channels[address], self._dispatcher, self._target)
            except ValueError:  # the channel was closed meanwhile
                return
            failure = stream.open()
            if failure is None:
                self._streams[address] = stream
                self._failures.pop(address, None)
                self._unreachable_since, delay = None, 0.0
                stream.retired.wait()
            else:
                self._note(address, failure)
                delay = min(2 * delay + 0.01, 0.25)

    def _note(self, address: str, failure: grpc.RpcError) -> None:
        kind = {grpc.StatusCode.UNAUTHENTICATED: Unauthenticated, grpc.StatusCode.RESOURCE_EXHAUSTED: Overloaded}
        self._failures[address] = kind.get(failure.code(), Unavailable)(f"{address}: {failure.details()}")
        error = self._failure_of_all()
        if error is None:
            return
        now = time.monotonic()
        if self._dispatcher.idle() or self._unreachable_since is None:
            self._unreachable_since = now
        if isinstance(error, Unauthenticated) or now - self._unreachable_since > PATIENCE:
            self._dispatcher.fail_waiting(error)
            self._unreachable_since = None


def _note_fork() -> None:
    Connection.forked = bool(Connection._open)


at_fork(after_in_child=_note_fork)
