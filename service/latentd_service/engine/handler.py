"""The one handler behind every transport."""

from __future__ import annotations

import asyncio
import logging
import math
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from latentd.calls import Call
from latentd.errors import DeadlineExceeded, Error, Overloaded, Unavailable
from latentd.operations import GET_MODEL
from latentd.results import ModelList, Result, Scores
from latentd.rows import Images
from latentd.wire.status import code_of
from latentd_runtime.model import Model
from latentd_runtime.stages import Work
from latentd_service.engine.batcher import RunFailed
from latentd_service.engine.metrics import Metrics, ModelMetrics
from latentd_service.engine.registry import Registry
from latentd_service.engine.served import Served, Warmed
from latentd_service.engine.tracing import Tracer
from latentd_service.settings import MOST_PENDING_BYTES

log = logging.getLogger("latentd")
T = TypeVar("T")

# Below these, converting on the event loop takes a few milliseconds at most.
LIGHT_BYTES = 2**20 + 2**16
_LIGHT_VALUES = 2**14


@dataclass(slots=True)
class Envelope:
    """What a transport knows of a call before reading its rows."""

    method: str
    model: str = ""
    version: str = ""
    size: int = 0  # in bytes
    deadline: float = math.inf  # on the monotonic clock
    calls: int = 1  # that the client merged
    trace: str | None = None  # a W3C traceparent


@dataclass(slots=True)
class _Refusals:
    metrics: Metrics
    method: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Error):
            self.metrics.by_model[""].calls[self.method, code_of(error).name] += 1


class Handler:
    def __init__(self, registry: Registry, metrics: Metrics, tracer: Tracer | None) -> None:
        self.registry = registry
        self.metrics = metrics
        self.tracer = tracer
        self.draining = False
        self.device_failed = False
        self._converting_bytes = 0

    @property
    def ready(self) -> bool:
        return bool(self.registry.served) and not self.draining and not self.device_failed

    async def handle(
        self, envelope: Envelope, read: Callable[[Model], Call[Any]], write: Callable[[Model, Result], T]
    ) -> T:
        """Raises nothing but `Error`. `read` and `write` leave the event loop if the call is large."""
        started, served, code = time.monotonic(), None, "CANCELLED"
        try:
            served = self.registry.find(envelope.model)
            answer = await self._answer(served, envelope, read, write, started)
            code = "OK"
            return answer
        except Exception as error:
            shown = error if isinstance(error, Error) else self._masked(error, served)
            code = code_of(shown).name
            raise shown from None
        finally:
            self._count(envelope, served.metrics if served else self.metrics.by_model[""], code, started)

    def list_models(self, envelope: Envelope) -> ModelList:
        self._count(envelope, self.metrics.by_model[""], "OK", time.monotonic())
        return ModelList([served.current.model.info() for _, served in sorted(self.registry.served.items())])

    def serves(self, name: str, version: str) -> bool:
        served = self.registry.served.get(name)
        return self.ready and served is not None and version in ("", served.current.model.version)

    def counting_refusals(self, method: str) -> _Refusals:
        """Around what a transport does before `handle`, so that its refusals show in the metrics too."""
        return _Refusals(self.metrics, method)

    async def convert(self, size: int, function: Callable[..., T], *arguments: Any) -> T:
        """Run a conversion of `size` bytes, off the event loop if that is large."""
        if size <= LIGHT_BYTES:
            return function(*arguments)
        if self._converting_bytes + size > MOST_PENDING_BYTES // 4:
            raise Overloaded("the server is busy reading other large calls; try again shortly")
        self._converting_bytes += size
        try:
            return await asyncio.to_thread(function, *arguments)
        finally:
            self._converting_bytes -= size

    async def _answer(
        self,
        served: Served,
        envelope: Envelope,
        read: Callable[[Model], Call[Any]],
        write: Callable[[Model, Result], T],
        now: float,
    ) -> T:
        warmed = served.current
        model = warmed.model
        model.require_version(envelope.version)
        call = read(model) if envelope.size <= LIGHT_BYTES else await self.convert(envelope.size, read, model)
        if call.operation is GET_MODEL:
            return write(model, model.info())
        if envelope.calls > 1 and not call.regrouped:  # merged by a client that gives no sign of it
            call.options = call.options._replace(alone=True)
        if envelope.deadline <= now:
            raise DeadlineExceeded("the call had run out of time when it arrived")
        room = served.admit(model, call, envelope.size, envelope.deadline - now)
        try:
            light = _is_light(model, call)
            result = await self._run(served, warmed, call, envelope.deadline, light)
            answer = write(model, result) if light else await _off_loop(served, write, model, result)
        finally:
            served.release(*room)
        served.metrics.rows[call.operation.name] += call.count
        if isinstance(result, Scores):
            served.metrics.count_scores(result)
        return answer

    async def _run(self, served: Served, warmed: Warmed, call: Call[Any], deadline: float, light: bool) -> Result:
        prepare = warmed.model.prepare
        step: Work | Result = prepare(call) if light else await _off_loop(served, prepare, call)
        while isinstance(step, Work):
            outputs = await served.batcher.submit(step.stage, warmed.timings[step.stage.name], step.inputs, deadline)
            step = step.finish(outputs) if light else await _off_loop(served, step.finish, outputs)
        return step

    def _masked(self, error: Exception, served: Served | None) -> Error:
        if isinstance(error, RunFailed):
            log.error("%s", error)
            if served and served.current.model.device == "cuda":  # CUDA's errors last until the process ends
                self.device_failed = True
                return Unavailable("the server's GPU has failed")
        else:  # where, but not the message, which might quote a row
            log.error("unexpected %s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
        return Error("the server failed; its log has the cause")

    def _count(self, envelope: Envelope, metrics: ModelMetrics, code: str, started: float) -> None:
        seconds = time.monotonic() - started
        metrics.calls[envelope.method, code] += envelope.calls
        if code == "OK":
            metrics.latency[envelope.method].observe(seconds, envelope.calls)
        if self.tracer:
            self.tracer.record(envelope.method, envelope.trace, metrics.model, code, seconds, envelope.calls)


def _off_loop(served: Served, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(served.converters, function, *arguments)


def _is_light(model: Model, call: Call[Any]) -> bool:
    rows = call.rows
    if isinstance(rows, Images):
        return False
    is_small = (
        rows.nbytes <= LIGHT_BYTES
        if isinstance(rows, np.ndarray)
        else len(rows) * model.sizes.row_values <= _LIGHT_VALUES
    )
    return is_small and call.count * call.operation.cost(call, model.sizes).effort_per_row <= _LIGHT_VALUES
