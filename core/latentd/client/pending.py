"""Calls that wait for an answer: whole ones, and the parts of a large one."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from latentd.calls import Call
from latentd.errors import Error, InvalidInput, ModelChanged
from latentd.results import Result, join_results

PARTS_IN_FLIGHT = 4
_MISMATCHES = 16
_RESTARTS = 10


class Pending:
    """One call. `waiter` is whatever its client wakes the caller with."""

    __slots__ = ("abandoned", "alone", "call", "deadline", "outcome", "refusals", "resends", "waiter")

    def __init__(self, call: Call[Any], deadline: float, waiter: Any) -> None:
        self.call = call
        self.deadline = deadline  # on the monotonic clock; infinite for none
        self.waiter = waiter
        self.outcome: Result | Error | None = None
        self.abandoned = False
        self.alone = False  # set once a merged call has failed, to find out whose fault it was
        self.refusals = 0
        self.resends = 0

    def unwanted(self) -> bool:
        return self.abandoned or (type(self.waiter) is PartedCall and self.waiter.unwanted())


class PartedCall:
    """Sends a large call a few parts at a time, so that it neither floods the server nor blocks others."""

    def __init__(self, whole: Pending, rows: int, send: Callable[[Pending], None]) -> None:
        self.whole = whole
        self._rows = rows
        self._send = send
        self._lock = threading.Lock()
        self._restarts = self._mismatches = 0
        self._refused: tuple[int, InvalidInput] | None = None
        self._sent: dict[Pending, int] = {}
        self._results: dict[int, Any] = {}
        self._next = 0

    def unwanted(self) -> bool:
        return self.whole.outcome is not None or self.whole.unwanted()

    def start(self) -> None:
        with self._lock:
            self._send_more()

    def take(self, part: Pending) -> bool:
        """Take a part's outcome. True if that settled the whole call."""
        with self._lock:
            start = self._sent.pop(part, None)
            if start is None or self.unwanted():
                return False
            self.whole.outcome = self._outcome_with(start, part.outcome)
            if self.whole.outcome is None:
                self._send_more()
            return self.whole.outcome is not None

    def _outcome_with(self, start: int, outcome: Any) -> Result | Error | None:
        if isinstance(outcome, InvalidInput):
            moved = outcome.moved(start) if self.whole.call.operation.row_wise else outcome
            self._refused, self._next = min(self._refused or (start, moved), (start, moved)), self.whole.call.count
        elif isinstance(outcome, Error):
            return outcome
        if self._refused:  # an earlier part may yet hold an earlier bad row
            return None if min(self._sent.values(), default=self._next) < self._refused[0] else self._refused[1]
        if next(iter(self._results.values()), outcome).model_version != outcome.model_version:
            return self._after_other_version(start)
        self._mismatches = 0
        self._results[start] = outcome
        if self._sent or self._next < self.whole.call.count:
            return None
        joined: Result = join_results([self._results.pop(first) for first in sorted(self._results)])
        return joined

    def _after_other_version(self, start: int) -> Error | None:
        """One call uses one version. Another replica may still have the first; if none does, begin again."""
        self._mismatches += 1
        if self._mismatches < _MISMATCHES:
            self._send_part(start)
            return None
        self._restarts += 1
        self._sent, self._results, self._next, self._mismatches = {}, {}, 0, 0
        return ModelChanged("the model kept changing during the call") if self._restarts > _RESTARTS else None

    def _send_more(self) -> None:
        while len(self._sent) < PARTS_IN_FLIGHT and self._next < self.whole.call.count:
            self._next += self._rows
            self._send_part(self._next - self._rows)

    def _send_part(self, start: int) -> None:
        part = Pending(self.whole.call.part(start, start + self._rows), self.whole.deadline, self)
        part.alone = True
        self._sent[part] = start
        self._send(part)
