"""The queue that a client's streams draw from, and what becomes of each answer."""

from __future__ import annotations

import copy
import queue
import random
import sched
import threading
import time
from collections.abc import Callable
from typing import Any

from latentd.client.merging import Group
from latentd.client.pending import PartedCall, Pending
from latentd.errors import DeadlineExceeded, Error, InvalidInput, Overloaded, RowsNotIndependent, Unavailable
from latentd.results import Result
from latentd.rows import size_in_bytes
from latentd.wire import MAX_MESSAGE_BYTES

PART_BYTES = 2**20
PART_ROWS = 4096
# Small enough that the server works on one message while the client fills the next.
MESSAGE_CALLS = 32
MESSAGE_BYTES = PART_BYTES // 8
_RESENDS = 8
_REFUSALS = 12  # about eight seconds of backing off


class Dispatcher:
    """`deliver` is called, on any thread, with calls whose outcome has been set."""

    def __init__(self, deliver: Callable[[list[Pending]], None]) -> None:
        self._deliver = deliver
        self._waiting: queue.SimpleQueue[Pending | None] = queue.SimpleQueue()
        self._delayed = sched.scheduler()
        self._delaying = threading.Lock()
        self.closed = threading.Event()
        self.has_series = False  # known once the server has refused rows that were merged or cut
        self.enqueue: Callable[[Pending], None] = self._waiting.put

    def submit(self, pending: Pending) -> None:
        call = pending.call
        if call.count > 1 and call.splittable:
            weight = size_in_bytes(call.rows) if call.operation.row_wise else 0
            rows = min(PART_ROWS, max(1, call.count * PART_BYTES // max(weight, 1)))
            if call.count > rows:
                PartedCall(pending, rows, self.enqueue).start()
                return
        self.enqueue(pending)

    def idle(self) -> bool:
        return self._waiting.empty()

    def wake(self) -> None:
        """Make a stream that is waiting in `take` look around."""
        self._waiting.put(None)

    def take(self, patience: float) -> list[Pending]:
        """A message's worth of calls: the first to come, and whatever waits behind it."""
        taken: list[Pending] = []
        weight = rows = 0
        try:
            pending = self._waiting.get(timeout=patience)
            while pending is not None:
                if not pending.unwanted():
                    size = size_in_bytes(pending.call.rows)
                    if taken and weight + size > MAX_MESSAGE_BYTES // 4:
                        self.enqueue(pending)
                        break
                    taken.append(pending)
                    weight += size
                    rows += pending.call.count
                    if len(taken) >= MESSAGE_CALLS or weight >= MESSAGE_BYTES or rows >= PART_ROWS // 4:
                        break
                pending = self._waiting.get_nowait()
        except queue.Empty:
            pass
        return taken

    def succeed(self, group: Group, result: Result) -> None:
        if len(group.members) == 1:
            group.members[0].outcome = result
        else:
            merged: Any = result
            start = 0
            for member in group.members:
                stop = start + member.call.count
                member.outcome = merged[start:stop]
                start = stop
        self._settle(group.members)

    def refuse(self, group: Group, error: Error) -> None:
        """Act on the refusal of an item: try it again in a way that may work, or fail its calls."""
        fits = error.fits if isinstance(error, Overloaded) else 0
        first = group.members[0]
        self.has_series |= isinstance(error, RowsNotIndependent)
        if len(group.members) > 1 and (fits or type(error) in (InvalidInput, RowsNotIndependent, Error)):
            for member in group.members:
                member.alone = True
                self.enqueue(member)
        elif fits and fits < first.call.count and first.call.splittable:
            PartedCall(first, fits, self.enqueue).start()
        elif not fits and isinstance(error, Overloaded | Unavailable):
            self._back_off(group.members, error)
        else:
            self.fail(group.members, error)

    def resend(self, members: list[Pending], reason: str) -> None:
        """Queue calls again whose stream broke. Every call is pure, so none can happen twice."""
        for member in members:
            member.resends += 1
            if member.resends > _RESENDS:
                self.fail([member], Unavailable(f"the connection broke each time: {reason}"))
            else:
                self.enqueue(member)

    def fail(self, members: list[Pending], error: Error) -> None:
        for member in members:
            member.outcome = copy.copy(error)  # each is raised with a traceback of its own
        self._settle(members)

    def fail_waiting(self, error: Error) -> None:
        while not self.idle():
            self.fail(self.take(0), error)

    def settle_if_closed(self) -> None:
        """Whoever queues a call that no stream may ever take calls this."""
        if self.closed.is_set():
            self.fail_waiting(Unavailable("the client was closed"))

    def _back_off(self, members: list[Pending], error: Error) -> None:
        now, jitter = time.monotonic(), random.uniform(0.5, 1.5)
        for member in members:
            member.refusals += 1
            delay = min(0.01 * 2 ** min(member.refusals, 10), 1.0) * jitter
            patient = member.refusals <= _REFUSALS or member.deadline < float("inf")
            if patient and now + delay < member.deadline:
                self._delayed.enterabs(now + delay, 0, self._retry, (member,))
            elif patient and type(member.waiter) is PartedCall:  # what it waited behind may be its own parts
                self.fail([member], DeadlineExceeded("the call can't be finished within its timeout"))
            else:
                self.fail([member], error)
        if not self._delayed.empty() and self._delaying.acquire(blocking=False):
            threading.Thread(target=self._run_delayed, daemon=True, name="latentd-back-off").start()

    def _run_delayed(self) -> None:
        while True:
            while (delay := self._delayed.run(blocking=False)) is not None:
                time.sleep(min(delay, 0.01))
            self._delaying.release()
            if self._delayed.empty() or not self._delaying.acquire(blocking=False):
                return

    def _retry(self, pending: Pending) -> None:
        self.enqueue(pending)
        self.settle_if_closed()

    def _settle(self, members: list[Pending]) -> None:
        whole = [member for member in members if type(member.waiter) is not PartedCall]
        if whole:
            self._deliver(whole)
        if len(whole) < len(members):
            for part in members:
                if type(part.waiter) is PartedCall and part.waiter.take(part):
                    self._settle([part.waiter.whole])
