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

from latentd.calls import Call
from latentd.errors import DeadlineExceeded, Error, Overloaded, RowsNotIndependent, Unavailable
from latentd.operations import GET_MODEL
from latentd.results import ModelList, Result, Scores
from latentd.wire.status import code_of
from latentd_runtime.model import Model
from latentd_service.engine.batcher import RunFailed
from latentd_service.engine.metrics import ModelMetrics
from latentd_service.engine.registry import Registry
from latentd_service.engine.served import LIGHT_BYTES as LIGHT_BYTES
from latentd_service.engine.served import Served
from latentd_service.engine.tracing import Tracer
from latentd_service.settings import MOST_PENDING_BYTES

log = logging.getLogger("latentd")
T = TypeVar("T")


@dataclass(slots=True)
class Envelope:
    """What a transport knows of a call before reading its rows."""

    method: str
    model: str = ""
    version: str = ""
    size: int = 0  # in bytes
    deadline: float = math.inf  # on the monotonic clock
    calls: int = 1  # that were merged into this one
    trace: bytes | None = None  # a W3C traceparent
    lone: bool = False  # no other call is under way, so it need not wait for company
    gathered: bool = False  # the transport has merged all that it could, and tries the calls apart if this fails

    @property
    def merged_here(self) -> bool:
        return self.gathered and self.calls > 1


class Handler:
    def __init__(self, registry: Registry, tracer: Tracer | None) -> None:
        self._registry = registry
        self._unnamed = registry.metrics.by_model[""]
        self._tracer = tracer
        self._converting_bytes = 0
        self.traces = tracer is not None
        self.draining = False
        self.live = True  # until the GPU fails

    @property
    def ready(self) -> bool:
        return bool(self._registry.served) and not self.draining and self.live

    def knows(self, name: str) -> bool:
        return name in self._registry.served

    def serves(self, name: str, version: str) -> bool:
        served = self._registry.served.get(name)
        return self.ready and served is not None and version in ("", served.current.model.version)

    def list_models(self, envelope: Envelope) -> ModelList:
        self._count(envelope, self._unnamed, "OK", time.monotonic())
        return ModelList([served.current.model.info() for _, served in sorted(self._registry.served.items())])

    def count_refusal(self, method: str, error: Error) -> None:
        """For a call that a transport turned away before `handle`."""
        self._unnamed.calls[method, code_of(error).name] += 1

    async def handle(
        self, envelope: Envelope, read: Callable[[Model], Call[Any]], write: Callable[[Model, Result], T]
    ) -> T:
        """Raises nothing but `Error`. `read` and `write` leave the event loop if the call is large."""
        started, served, room, code = time.monotonic(), None, None, "OK"
        try:
            served = self._registry.find(envelope.model)
            warmed, deadline = served.current, envelope.deadline
            model = warmed.model
            model.require_version(envelope.version)
            call = (
                read(model) if envelope.size <= LIGHT_BYTES else await self._read_large(served, envelope, read, model)
            )
            if call.operation is GET_MODEL:
                return write(model, model.info())
            if envelope.merged_here:
                if model.merge_key(call) is None or call.count % envelope.calls:
                    raise RowsNotIndependent("these calls must be answered one by one")
            elif envelope.calls > 1 and not call.regrouped:  # merged by a client that gives no sign of it
                call.options = call.options._replace(alone=True)
            if deadline <= started:
                raise DeadlineExceeded("the call had run out of time when it arrived")
            room = served.admit(model, call, envelope.size, deadline - started)
            result = await served.answer(warmed, call, room.effort, deadline, envelope.lone, envelope.gathered)
            answer = write(model, result) if room.effort <= 1 else await served.off_loop(write, model, result)
            served.metrics.rows[call.operation.name] += call.count
            if type(result) is Scores:
                served.metrics.count_scores(result)
            return answer
        except asyncio.CancelledError:
            code = "CANCELLED" if time.monotonic() < envelope.deadline else "DEADLINE_EXCEEDED"
            raise
        except Exception as error:
            shown = self.masked(error, served)
            code = code_of(shown).name
            raise shown from None
        finally:
            if served and room:
                served.release(room)
            self._count(envelope, served.metrics if served else self._unnamed, code, started)

    def masked(self, error: BaseException, served: Served | None = None) -> Error:
        """What a caller may see of an error. The rest goes to the log."""
        if isinstance(error, Error):
            return error
        if isinstance(error, RunFailed):
            log.error("%s", error)
            if served and served.current.model.device == "cuda":  # CUDA's errors last until the process ends
                self.live = False
                return Unavailable("the server's GPU has failed")
        else:  # where, but not the message, which might quote a row
            log.error("unexpected %s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
        return Error("the server failed; its log has the cause")

    async def _read_large(self, served: Served, envelope: Envelope, read: Callable[[Model], T], model: Model) -> T:
        if self._converting_bytes + envelope.size > MOST_PENDING_BYTES // 4:
            raise Overloaded("the server is busy reading other large calls; try again shortly")
        self._converting_bytes += envelope.size
        try:
            return await served.off_loop(read, model)
        finally:
            self._converting_bytes -= envelope.size

    def _count(self, envelope: Envelope, metrics: ModelMetrics, code: str, started: float) -> None:
        seconds = time.monotonic() - started
        if envelope.merged_here and code != "OK":
            if code != "CANCELLED":
                return
            envelope.calls = 1  # the others go on
        metrics.calls[envelope.method, code] += envelope.calls
        if code == "OK":
            metrics.latency[envelope.method].observe(seconds, envelope.calls)
        if self._tracer:
            parent = envelope.trace.decode("latin-1") if envelope.trace else None
            self._tracer.record(envelope.method, parent, metrics.model, code, seconds, envelope.calls)
