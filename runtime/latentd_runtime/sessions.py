"""ONNX Runtime sessions on the CPU, for batches of any size."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Protocol

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import

import numpy as np
import onnxruntime

from latentd.errors import InvalidInput
from latentd.rows import Array
from latentd_runtime.workers import shared_map

ort: Any = onnxruntime  # other modules take it from here, where its telemetry is off

BATCH_AXIS = "batch"
_RUNS_PER_THREAD = 2


class Session(Protocol):
    def run(self, outputs: list[str], inputs: Sequence[Array]) -> list[Array]: ...


def session_options(threads: int = 1) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Otherwise idle threads spin between calls, and take cores from the rest of the process.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A graph may name other files for its weights. With this, it finds none.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    return options


def open_session(graph: bytes, threads: int = 1) -> Any:
    try:
        return ort.InferenceSession(graph, session_options(threads), ["CPUExecutionProvider"], enable_fallback=0)
    except Exception as error:  # its exceptions share no base
        raise InvalidInput(f"a graph of the model can't be loaded: {first_line(error)[:400]}") from None


def first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0]


def in_chunks(
    run: Callable[[Sequence[Array]], list[Array]],
    inputs: Sequence[Array],
    rows: int,
    spread: Callable[..., Iterable[list[Array]]] = map,
) -> list[Array]:
    chunks = ([array[start : start + rows] for array in inputs] for start in range(0, len(inputs[0]), rows))
    return [np.concatenate(parts) for parts in zip(*spread(run, chunks), strict=True)]


class CpuSession:
    """Runs chunks that fit the cache, one to a core. That scales better than sharing each operator does,
    except for a graph so heavy that a single row is worth sharing."""

    def __init__(self, graph: bytes, batch_rows: int, threads: int) -> None:
        shares_operators = batch_rows == 1
        self._session = open_session(graph, threads if shares_operators else 1)
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._rows = batch_rows
        self._threads = 1 if shares_operators else threads

    def run(self, outputs: list[str], inputs: Sequence[Array]) -> list[Array]:
        count = len(inputs[0])
        if count <= self._rows or self._threads == 1:
            return self._run_here(outputs, inputs)
        # A few long runs of chunks, because handing over each one would have the threads fight for the GIL.
        share = self._rows * math.ceil(count / (self._rows * self._threads * _RUNS_PER_THREAD))
        return in_chunks(partial(self._run_here, outputs), inputs, share, partial(shared_map, threads=self._threads))

    def _run_here(self, outputs: list[str], inputs: Sequence[Array]) -> list[Array]:
        if len(inputs[0]) > self._rows:
            return in_chunks(partial(self._run_here, outputs), inputs, self._rows)
        arrays: list[Array] = self._session.run(outputs, dict(zip(self._inputs, inputs, strict=True)))
        return arrays
