"""A model that has been checked, and how long its stages take."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd_runtime.model import Model
from latentd_runtime.stages import Stage, Work
from latentd_service.engine.batcher import StageTiming, attempt


@dataclass(eq=False)
class Warmed:
    model: Model
    timings: dict[str, StageTiming] = field(default_factory=dict)  # of the stages that have been used
    _timing: threading.Lock = field(default_factory=threading.Lock)

    def time(self, work: Work) -> StageTiming:
        """Opens the stage's graph, which is slow the first time."""
        with self._timing:
            if work.stage.name not in self.timings:
                self.timings[work.stage.name] = self._measure(work)
            return self.timings[work.stage.name]

    def _measure(self, work: Work) -> StageTiming:
        def repeated(count: int) -> list[Array]:
            return [np.resize(array[:count], (count, *array.shape[1:])) for array in work.inputs]

        *smaller, rows = self.model.graphs.batch_sizes
        for size in smaller:  # on CUDA each has a session of its own
            _seconds(work.stage, repeated(size))
        one_row = _fastest(work.stage, repeated(1))
        all_rows = _fastest(work.stage, repeated(rows)) if rows > 1 else one_row
        return StageTiming(one_row, all_rows / rows, least_batch=rows)


def warm(model: Model) -> Warmed:
    """Score a row, so that a broken model fails here and no caller pays for a first run.

    The other graphs wait for their first call: most are never used, and each takes time and memory.
    """
    work = model.prepare(model.example_calls(1)[0])
    outputs = work.stage.run(work.inputs)
    if not np.isfinite(outputs[1]).all():
        raise InvalidInput("the model's scores are not finite")
    work.finish(outputs)
    warmed = Warmed(model)
    warmed.time(work)
    return warmed


def _fastest(stage: Stage, inputs: Sequence[Array]) -> float:
    """Of a few runs, because other work may slow any one of them. The first also allocates."""
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < 4 and sum(seconds) < 0.02):
        seconds.append(_seconds(stage, inputs))
    return min(seconds)


def _seconds(stage: Stage, inputs: Sequence[Array]) -> float:
    started = time.perf_counter()
    if isinstance(outcome := attempt(stage, inputs), Exception):
        raise outcome
    return time.perf_counter() - started
