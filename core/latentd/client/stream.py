"""One two-way stream: a thread that sends what the dispatcher has, and one that reads the answers."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import grpc

from latentd.client.dispatcher import MESSAGE_BYTES, MESSAGE_CALLS, Dispatcher
from latentd.client.merging import Group, group_calls
from latentd.client.pending import Pending
from latentd.errors import Error, InvalidInput, Overloaded
from latentd.wire import MAX_MESSAGE_BYTES, SERVICE
from latentd.wire import latent_service_pb2 as pb
from latentd.wire.status import read_failure

# A stream stays with one replica, so it is renewed now and then to find the new ones.
LIFETIME = 30.0
_POLL = 0.25
# Behind this many unanswered items, a call would only queue at the server. So it waits here for
# company instead, but briefly, because those items may be slow ones.
_BUSY_ITEMS = 2
_LINGER = 0.002


@dataclass(frozen=True)
class Target:
    """What every request of a client carries."""

    model: str
    version: str
    metadata: tuple[tuple[str, str], ...]


class Stream:
    def __init__(self, channel: grpc.Channel, dispatcher: Dispatcher, target: Target) -> None:
        self._dispatcher = dispatcher
        self._target = target
        self._lock = threading.Lock()
        self._caught_up = threading.Condition(self._lock)
        self._unanswered: dict[int, Group] = {}
        self._ids = itertools.count()
        self._decided = threading.Event()
        self.retired = threading.Event()  # it takes no more calls
        self.has_abandoned = False
        method: Any = channel.stream_stream(f"/{SERVICE}/Stream", None, self._take_answers)
        self._rpc = method(self._requests(), metadata=target.metadata)

    def open(self) -> grpc.RpcError | None:
        """Wait for the server's greeting, so that no call is handed to a dead address."""
        if not any(key == "latentd-stream" for key, _ in self._rpc.initial_metadata() or ()):
            self.retired.set()
            self._decided.set()
            failure: grpc.RpcError = self._rpc.exception() or self._rpc
            return failure
        threading.Thread(target=self._read, daemon=True, name="latentd-stream").start()
        self._decided.set()
        return None

    def _requests(self) -> Iterator[bytes]:
        self._decided.wait()
        renewal = time.monotonic() + LIFETIME
        while not self.retired.is_set() and time.monotonic() < renewal:
            waiting = self._dispatcher.take(_POLL)
            if (waiting or self.has_abandoned) and (message := self._message(waiting)):
                yield message
                if len(waiting) < MESSAGE_CALLS and len(message) < MESSAGE_BYTES:
                    self._linger()
        self.retired.set()
        self._dispatcher.settle_if_closed()

    def _linger(self) -> None:
        if len(self._unanswered) >= _BUSY_ITEMS:
            with self._caught_up:
                self._caught_up.wait_for(lambda: len(self._unanswered) < _BUSY_ITEMS, _LINGER)

    def _message(self, waiting: list[Pending]) -> bytes:
        request, groups = pb.StreamRequest(), {}
        for group in group_calls(waiting):
            item = request.items.add(id=next(self._ids))
            try:
                group.write(item, self._target.model, self._target.version)
                groups[item.id] = group
            except Exception as error:  # one call's odd value must not end everyone's stream
                del request.items[-1]
                problem = f"the rows can't be sent: {type(error).__name__}"
                self._dispatcher.refuse(group, error if isinstance(error, Error) else InvalidInput(problem))
        with self._lock:
            if self.retired.is_set():
                for group in groups.values():
                    for member in group.members:
                        self._dispatcher.enqueue(member)
                return b""
            if self.has_abandoned:
                self.has_abandoned = False
                unwanted = [key for key, group in self._unanswered.items() if group.unwanted()]
                request.cancel.extend(unwanted)
                for key in unwanted:
                    del self._unanswered[key]
            message = request.SerializeToString()
            if len(message) <= MAX_MESSAGE_BYTES:
                self._unanswered.update(groups)
                return message
        self._refuse_oversized(list(groups.values()))
        return b""

    def _refuse_oversized(self, groups: list[Group]) -> None:
        problem = f"a message may hold {MAX_MESSAGE_BYTES // 2**20} MiB, and these rows can't be split to fit"
        for group in groups:
            self._dispatcher.refuse(group, Overloaded(problem, fits=max(1, group.members[0].call.count // 2)))

    def _read(self) -> None:
        reason = "the server ended the stream"
        try:
            for _ in self._rpc:
                pass
        except grpc.RpcError as error:
            reason = error.details() or error.code().name
        finally:
            self._rpc.cancel()
            with self._lock:
                self.retired.set()
                groups, self._unanswered = self._unanswered, {}
            self._dispatcher.resend([member for group in groups.values() for member in group.members], reason)
            self._dispatcher.settle_if_closed()

    def _take_answers(self, message: bytes) -> bool:
        """As the deserialiser, this runs on the thread that received the message, which saves a hop."""
        for answer in pb.StreamResponse.FromString(message).answers:
            self._take(answer)
        if len(self._unanswered) < _BUSY_ITEMS:
            with self._caught_up:
                self._caught_up.notify()
        return True

    def _take(self, answer: pb.Answer) -> None:
        with self._lock:
            group = self._unanswered.pop(answer.id, None)
        if group is None:
            return
        if answer.HasField("failure"):
            self._dispatcher.refuse(group, read_failure(answer.failure))
            return
        call = group.members[0].call
        try:
            result = call.operation.read_response(getattr(answer, call.operation.name), call)
        except Error as error:
            self._dispatcher.fail(group.members, Error(f"the server's answer can't be read: {error}"))
        else:
            self._dispatcher.succeed(group, result)
