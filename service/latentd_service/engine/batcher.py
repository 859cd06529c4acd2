"""Batching without a timer: when the model is free, it takes whatever waits, up to a cap in rows."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from latentd.errors import DeadlineExceeded
from latentd.rows import Array
from latentd_runtime.stages import Stage
from latentd_service.engine.metrics import ModelMetrics

# A longer batch is no more efficient, and everything that arrives meanwhile waits for it.
_BATCH_SECONDS = 0.02
_MOST_BATCH_ROWS = 8192
_BATCHES_IN_A_ROW = 4
# A hop to a thread costs more than a short batch, and a long one on the event loop stalls probes.
_INLINE_SECONDS = 0.002


@dataclass
class StageTiming:
    """How long a stage takes, as measured when it was first used."""

    one_row: float
    per_row: float
    least_batch: int = 1

    def __post_init__(self) -> None:
        # In whole rounds of a chunk for each core, or some cores would idle through the last.
        rounds = min(_MOST_BATCH_ROWS, int(_BATCH_SECONDS / self.per_row)) // self.least_batch
        self.batch_rows = max(rounds, 1) * self.least_batch

    def seconds(self, rows: int) -> float:
        return max(self.one_row, rows * self.per_row)


@dataclass(slots=True)
class _Ticket:
    inputs: Sequence[Array]
    rows: int
    deadline: float
    arrived: float
    future: asyncio.Future[Sequence[Array]]
    taken: int = 0
    outputs: list[Sequence[Array]] = field(default_factory=list)


@dataclass(slots=True)
class _Lane:
    stage: Stage
    timing: StageTiming
    tickets: deque[_Ticket] = field(default_factory=deque)


class Batcher:
    """One for each model, with a thread of its own, so that a busy model can't starve another."""

    def __init__(self, metrics: ModelMetrics) -> None:
        self._metrics = metrics
        self._lanes: dict[Stage, _Lane] = {}  # only those with work, in the order of their turns
        self._thread = ThreadPoolExecutor(1, "latentd-model")
        self._loop = asyncio.get_running_loop()
        self._busy = False
        self._slowdown = 1.0  # of recent long batches, against their timing

    def expected_seconds(self, timing: StageTiming, rows: int) -> float:
        return timing.seconds(rows) * self._slowdown

    def submit(
        self, stage: Stage, timing: StageTiming, inputs: Sequence[Array], deadline: float
    ) -> asyncio.Future[Sequence[Array]]:
        """The stage's outputs for these rows. Cancelling the future drops those that have not run."""
        ticket = _Ticket(inputs, len(inputs[0]), deadline, time.monotonic(), self._loop.create_future())
        lane = self._lanes.get(stage)
        if lane is None:
            lane = self._lanes[stage] = _Lane(stage, timing)
        lane.tickets.append(ticket)
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._run_next)
        return ticket.future

    def run_if_brief(self, stage: Stage, timing: StageTiming, inputs: Sequence[Array]) -> Sequence[Array] | None:
        """The outputs at once, if the model is free and the event loop can spare the time."""
        rows = len(inputs[0])
        if self._busy or timing.seconds(rows) >= _INLINE_SECONDS:
            return None
        self._metrics.queue_wait.observe(0)
        self._count(stage, inputs, rows)
        if isinstance(outcome := attempt(stage, inputs), Exception):
            raise outcome
        return outcome

    def _count(self, stage: Stage, inputs: Sequence[Array], rows: int) -> None:
        self._metrics.batch_rows.observe(rows)
        if stage.p_values and rows:
            self._metrics.count_gaps(stage, inputs[0])

    def _run_next(self) -> None:
        if not self._lanes:
            self._busy = False
            return
        lane = self._lanes.pop(next(iter(self._lanes)))
        batch, rows = self._take(lane)
        if lane.tickets:
            self._lanes[lane.stage] = lane
        if not batch:
            self._loop.call_soon(self._run_next)
            return
        parts = [inputs for _, inputs in batch]
        inputs = parts[0] if len(parts) == 1 else [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
        self._count(lane.stage, inputs, rows)
        expected = lane.timing.seconds(rows)
        if expected < _INLINE_SECONDS:
            self._finish(batch, attempt(lane.stage, inputs))
        else:
            self._thread.submit(self._run_off_loop, lane.stage, inputs, batch, expected)

    def _run_off_loop(self, stage: Stage, inputs: Sequence[Array], batch: Any, expected: float) -> None:
        started = time.monotonic()
        outcome = attempt(stage, inputs)
        self._slowdown += 0.2 * ((time.monotonic() - started) / expected - self._slowdown)
        self._loop.call_soon_threadsafe(self._finish, batch, outcome)

    def _take(self, lane: _Lane) -> tuple[list[tuple[_Ticket, Sequence[Array]]], int]:
        batch: list[tuple[_Ticket, Sequence[Array]]] = []
        now, cap, rows = time.monotonic(), lane.timing.batch_rows, 0
        for _ in range(len(lane.tickets)):
            ticket = lane.tickets[0]
            left = ticket.rows - ticket.taken
            # A batch that already fills the cores gains nothing from being copied together with more.
            if rows >= min(cap, 2 * lane.timing.least_batch) or (rows and rows + left > cap >= left):
                break
            lane.tickets.popleft()
            if ticket.future.done():
                continue
            # Work that has waited until it can no longer finish in time would only delay the rest.
            margin = self.expected_seconds(lane.timing, cap) if lane.tickets and ticket.deadline < now + 60 else 0
            if ticket.deadline < now + min(margin, now - ticket.arrived):
                ticket.future.set_exception(DeadlineExceeded("the call ran out of time in the queue"))
                continue
            if not ticket.taken:
                self._metrics.queue_wait.observe(now - ticket.arrived)
            start, count = ticket.taken, min(left, cap - rows)
            whole = count == ticket.rows
            batch.append(
                (ticket, ticket.inputs if whole else [array[start : start + count] for array in ticket.inputs])
            )
            ticket.taken += count
            rows += count
            if ticket.rows - ticket.taken > _BATCHES_IN_A_ROW * cap:
                lane.tickets.append(ticket)  # behind the others, so that a huge call holds up no small one
            elif ticket.taken < ticket.rows:
                lane.tickets.appendleft(ticket)  # queuing twice could waste what has been done
        return batch, rows

    def _finish(self, batch: list[tuple[_Ticket, Sequence[Array]]], outcome: Sequence[Array] | Exception) -> None:
        start = 0
        for ticket, inputs in batch:
            stop = start + len(inputs[0])
            if ticket.future.done():
                pass
            elif isinstance(outcome, Exception):
                ticket.future.set_exception(outcome)
            else:
                ticket.outputs.append(outcome if len(batch) == 1 else [array[start:stop] for array in outcome])
                if ticket.taken == ticket.rows:
                    parts = ticket.outputs
                    joined = parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts, strict=True)))
                    ticket.future.set_result(joined)
            start = stop
        if self._lanes:
            self._loop.call_soon(self._run_next)
        else:
            self._busy = False


class RunFailed(Exception):
    """ONNX Runtime failed on rows that had passed every check."""


def attempt(stage: Stage, inputs: Sequence[Array]) -> Sequence[Array] | Exception:
    try:
        return stage.run(inputs)
    except Exception as error:
        return RunFailed(f"{stage.name} failed on {stage.graphs.device}: {error}")
