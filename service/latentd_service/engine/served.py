"""One model name: the queue in front of it, and a call's way through prepare, run and finish."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from latentd.calls import Call
from latentd.errors import InvalidInput, Overloaded
from latentd.results import Result
from latentd.rows import Table, concatenate
from latentd_runtime.model import Model
from latentd_runtime.stages import Work
from latentd_service.engine.batcher import Batcher
from latentd_service.engine.metrics import ModelMetrics
from latentd_service.engine.warming import Warmed
from latentd_service.merging import Merger
from latentd_service.settings import MOST_ANSWER_VALUES, MOST_CALL_ROWS, MOST_CALL_VALUES, MOST_PENDING_BYTES

T = TypeVar("T")

# Below these, converting on the event loop takes a few milliseconds at most.
LIGHT_BYTES = 2**20 + 2**16
_LIGHT_VALUES = 2**14

_QUEUE_SECONDS = 2.0
_QUEUE_ROWS = (64, 131_072)


@dataclass(slots=True)
class Room:
    """What a call takes up."""

    rows: int
    weight: int  # in the queue, in rows
    size: int  # in bytes
    effort: float  # of converting it, where 1 is the most that the event loop may spend at a stretch


class Served:
    """`current` changes on a reload; a call keeps the version that it began with."""

    def __init__(self, warmed: Warmed, metrics: ModelMetrics, max_queued_rows: int | None) -> None:
        self.metrics = metrics
        self._batcher = Batcher(metrics)
        self._merger = Merger(self._run_merged)
        # Its own, like its batcher. The threads start when they are needed.
        self._converters = ThreadPoolExecutor(warmed.model.graphs.threads + 1, "latentd-convert")
        self._max_queued_rows = max_queued_rows
        self._held_rows = self._held_bytes = 0
        self.replace(warmed)

    def replace(self, warmed: Warmed) -> None:
        self.current = warmed
        self._timing = warmed.timings["score"]
        self.metrics.model = warmed.model
        by_time = int(np.clip(_QUEUE_SECONDS / self._timing.per_row, *_QUEUE_ROWS))
        self.metrics.pending_limit = self._max_queued_rows or by_time

    def admit(self, model: Model, call: Call[Any], size: int, seconds_left: float) -> Room:
        """Reserve room for a call, or refuse it at once."""
        given, values = call.rows, model.sizes.row_values
        count = len(given)
        rows = call.count if call.count > count else count
        width, effort = call.operation.cost(call, model.sizes)
        if rows > MOST_CALL_ROWS or rows * values > MOST_CALL_VALUES or rows * width > MOST_ANSWER_VALUES:
            _check_size(call, rows, min(MOST_CALL_ROWS, MOST_CALL_VALUES // values, MOST_ANSWER_VALUES // width))
        limit = self.metrics.pending_limit
        # A huge call runs in turns with the others, so it takes up only a share of the queue.
        weight = rows if rows <= limit // 5 else limit // 5 + 1
        size += 4 * rows * (width + values)
        if self._held_rows:
            if self._held_rows + weight > limit or self._held_bytes + size > MOST_PENDING_BYTES:
                raise Overloaded(f"the queue for {model.name} is full; try again shortly")
            # With room to spare: work that is admitted on the very edge finishes just too late.
            if seconds_left < 60 and seconds_left < 1.5 * self._batcher.expected_seconds(self._timing, self._held_rows):
                raise Overloaded(f"the queue for {model.name} is too long for the call's deadline")
        self._held_rows += weight
        self._held_bytes += size
        self.metrics.pending_rows += rows
        if type(given) is Table:
            reading = count * values / _LIGHT_VALUES
        else:  # there is no telling how long an image file takes
            reading = given.nbytes / LIGHT_BYTES if isinstance(given, np.ndarray) else 2
        finishing = call.count * effort / _LIGHT_VALUES
        return Room(rows, weight, size, reading if reading > finishing else finishing)

    def release(self, room: Room) -> None:
        self.metrics.pending_rows -= room.rows
        self._held_rows -= room.weight
        self._held_bytes -= room.size

    def answer(
        self, warmed: Warmed, call: Call[Any], effort: float, deadline: float, lone: bool, gathered: bool
    ) -> Awaitable[Result]:
        is_small = effort <= 1 and call.count < self._timing.least_batch
        if is_small and not (lone or gathered) and (key := warmed.model.merge_key(call)) is not None:
            return self._merger.answer((warmed, key), (warmed, call), effort, deadline)
        return self._run(warmed, call, deadline, effort <= 1, lone)

    def off_loop(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._converters, function, *arguments)

    async def _run_merged(self, members: list[tuple[Warmed, Call[Any]]], deadline: float) -> list[Result]:
        warmed, first = members[0]
        if len(members) == 1:
            return [await self._run(warmed, first, deadline)]
        rows, start = concatenate([call.rows for _, call in members]), 0
        merged: Call[Any] = Call(first.operation, rows, len(rows), first.options, first.labels)
        result: Any = await self._run(warmed, merged, deadline)
        return [result[start : (start := start + call.count)] for _, call in members]

    async def _run(
        self, warmed: Warmed, call: Call[Any], deadline: float, light: bool = True, lone: bool = False
    ) -> Result:
        prepare = warmed.model.prepare
        step: Work | Result = prepare(call) if light else await self.off_loop(prepare, call)
        while isinstance(step, Work):
            timing = warmed.timings.get(step.stage.name) or await self.off_loop(warmed.time, step)
            outputs = self._batcher.run_if_brief(step.stage, timing, step.inputs) if lone else None
            outputs = outputs or await self._batcher.submit(step.stage, timing, step.inputs, deadline)
            step = step.finish(outputs) if light else await self.off_loop(step.finish, outputs)
        return step


def _check_size(call: Call[Any], rows: int, fits: int) -> None:
    fits = max(1, fits)
    if rows > fits:
        problem = f"a call like this may have {fits:,} rows, and this one has {rows:,}"
        can_split = len(call.rows) <= call.count or call.operation.row_wise
        raise Overloaded(problem, fits) if can_split else InvalidInput(problem)
