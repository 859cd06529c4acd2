"""A model that has been checked and warmed, and the queue in front of its name."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentd.calls import Call
from latentd.errors import InvalidInput, Overloaded
from latentd_runtime.model import Model
from latentd_runtime.stages import Work
from latentd_service.engine.arrivals import Arrivals
from latentd_service.engine.batcher import Batcher, StageTiming
from latentd_service.engine.metrics import ModelMetrics
from latentd_service.settings import MOST_ANSWER_VALUES, MOST_CALL_ROWS, MOST_CALL_VALUES, MOST_PENDING_BYTES

_QUEUE_SECONDS = 2.0
_QUEUE_ROWS = (64, 131_072)


@dataclass
class Warmed:
    model: Model
    timings: dict[str, StageTiming]  # by stage


def warm(model: Model) -> Warmed:
    """Run every graph, so that a broken one fails here and no caller pays for a first run."""
    *smaller, rows = model.graphs.batch_sizes
    for size in smaller:
        for work in map(model.prepare, model.example_calls(size)):
            work.stage.run(work.inputs)
    timings = {}
    for one, many in zip(model.example_calls(1), model.example_calls(rows), strict=True):
        work = model.prepare(one)
        outputs = work.stage.run(work.inputs)
        if work.stage.p_values and not np.isfinite(outputs[1]).all():
            raise InvalidInput("the model's scores are not finite")
        work.finish(outputs)
        one_row = _fastest(work)
        all_rows = _fastest(model.prepare(many)) if rows > 1 else one_row
        timings[work.stage.name] = StageTiming(one_row, all_rows / rows, least_batch=rows)
    return Warmed(model, timings)


def _fastest(work: Work) -> float:
    """Of a few runs, because other work may slow any one of them."""
    seconds: list[float] = []
    while len(seconds) < 4 and sum(seconds) < 0.05:
        started = time.perf_counter()
        work.stage.run(work.inputs)
        seconds.append(time.perf_counter() - started)
    return min(seconds)


class Served:
    """One model name. `current` changes on a reload; a call keeps the version that it began with."""

    def __init__(self, warmed: Warmed, metrics: ModelMetrics, arrivals: Arrivals, max_queued_rows: int | None) -> None:
        self.metrics = metrics
        self.batcher = Batcher(metrics, arrivals)
        self.converters = ThreadPoolExecutor(thread_name_prefix="latentd-convert")  # its own, like its batcher
        self._max_queued_rows = max_queued_rows
        self._held_rows = self._held_bytes = 0
        self.replace(warmed)

    def replace(self, warmed: Warmed) -> None:
        self.current = warmed
        self.metrics.model = warmed.model
        by_time = int(np.clip(_QUEUE_SECONDS / warmed.timings["score"].per_row, *_QUEUE_ROWS))
        self.metrics.pending_limit = self._max_queued_rows or by_time

    def admit(self, model: Model, call: Call[Any], size: int, seconds_left: float) -> tuple[int, int, int]:
        """Reserve room for a call, or refuse it at once. What it returns goes to `release`."""
        rows = max(call.count, len(call.rows))
        width = call.operation.cost(call, model.sizes).answer_width
        fits = max(1, min(MOST_CALL_ROWS, MOST_CALL_VALUES // model.sizes.row_values, MOST_ANSWER_VALUES // width))
        if rows > fits:
            hint = fits if len(call.rows) <= call.count or call.operation.row_wise else 0
            problem = f"a call like this may have {fits:,} rows, and this one has {rows:,}"
            raise Overloaded(problem, fits) if hint else InvalidInput(problem)
        limit = self.metrics.pending_limit
        # A huge call runs in turns with the others, so it takes up only a share of the queue.
        weight, weight_bytes = min(rows, limit // 5 + 1), size + 4 * rows * (width + model.sizes.row_values)
        if self._held_rows:
            if self._held_rows + weight > limit or self._held_bytes + weight_bytes > MOST_PENDING_BYTES:
                raise Overloaded(f"the queue for {model.name} is full; try again shortly")
            # With room to spare: work that is admitted on the very edge finishes just too late.
            if seconds_left < 1.5 * self.batcher.expected_seconds(self.current.timings["score"], self._held_rows):
                raise Overloaded(f"the queue for {model.name} is too long for the call's deadline")
        self._held_rows += weight
        self._held_bytes += weight_bytes
        self.metrics.pending_rows += rows
        return rows, weight, weight_bytes

    def release(self, rows: int, weight: int, weight_bytes: int) -> None:
        self.metrics.pending_rows -= rows
        self._held_rows -= weight
        self._held_bytes -= weight_bytes
