"""A graph on the GPU. CUDA plans anew for every shape, so batches are padded to a few sizes."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from latentd.errors import Unavailable
from latentd.rows import Array
from latentd_runtime.cuda.driver import PROVIDER, CudaUnfit, OutOfMemory, WrongResults, diagnosis
from latentd_runtime.cuda.trials import Trial
from latentd_runtime.sessions import BATCH_AXIS, in_chunks, ort, session_options

# TF32 would move scores away from those that the threshold was calibrated on.
PROVIDERS: list[Any] = [(PROVIDER, {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"})]
_BATCH_FACTOR = 32  # a GPU's largest batch, over a core's
_LARGEST_BATCH = 4096


def padded_sizes(batch_rows: int) -> list[int]:
    """Few, because each has a session with its own copy of the weights and its own cuBLAS handles."""
    largest = min(_LARGEST_BATCH, batch_rows * _BATCH_FACTOR)
    return [max(1, largest // 64), largest // 8, largest]


def cuda_options(batch: int) -> Any:
    options = session_options()
    # With a fixed batch the shape arithmetic is folded away, so no node needs the CPU.
    options.add_free_dimension_override_by_name(BATCH_AXIS, batch)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern = False  # it would take a second, contiguous copy of the first run's memory
    return options


def open_on_cuda(graph: bytes, batch: int) -> Any:
    session = ort.InferenceSession(graph, cuda_options(batch), PROVIDERS, enable_fallback=0)
    if session.get_providers()[0] != PROVIDER:
        raise CudaUnfit("ONNX Runtime could not start it", "check the CUDA and cuDNN libraries")
    return session


class PaddedSession:
    """Opens each size when it is first needed, and uses it only if it passes the trial."""

    def __init__(self, name: str, graph: bytes, sizes: Sequence[int], trial: Trial) -> None:
        self._name, self._graph, self._sizes, self._trial = name, graph, sizes, trial
        self._sessions: dict[int, Any] = {}
        self._lock = threading.Lock()  # each run at the same time would take memory and handles of its own

    def run(self, outputs: list[str], inputs: Sequence[Array]) -> list[Array]:
        count = len(inputs[0])
        if count > self._sizes[-1]:
            return in_chunks(partial(self.run, outputs), inputs, self._sizes[-1])
        size = next(size for size in self._sizes if size >= count)
        with self._lock:
            session = self.open(size)
            try:
                return self._padded(session, size, outputs, inputs)
            except Exception as error:  # its exceptions share no base
                unfit = diagnosis(error, "ONNX Runtime", self._name)
        raise unfit if isinstance(unfit, OutOfMemory) else Unavailable(f"the GPU has failed: {unfit.cause}")

    def open(self, size: int) -> Any:
        if size not in self._sessions:
            self._sessions[size] = self._tried(size)
        return self._sessions[size]

    def _tried(self, size: int) -> Any:
        trial = self._trial
        try:
            session = open_on_cuda(self._graph, size)
            run = partial(self._padded, session, size, list(trial.expected))
            results = in_chunks(run, list(trial.inputs.values()), size)
        except CudaUnfit:
            raise
        except Exception as error:
            raise diagnosis(error, "ONNX Runtime", self._name) from None
        if differing := trial.differing(results):
            raise WrongResults(f"{differing[0]} of {self._name}")
        return session

    def _padded(self, session: Any, size: int, outputs: list[str], inputs: Sequence[Array]) -> list[Array]:
        """A plain run copies on the session's own stream, and waits for that alone. I/O binding would have to wait
        for the whole device, and so for every other model."""
        count = len(inputs[0])
        feed = {name: _filled(array, size) for name, array in zip(self._trial.inputs, inputs, strict=True)}
        arrays: list[Array] = session.run(outputs, feed)
        # Copies, or a kept result would hold on to its padding.
        return arrays if count == size else [array[:count].copy() for array in arrays]


def _filled(array: Array, size: int) -> Array:
    if len(array) == size:
        return array
    filled = np.zeros((size, *array.shape[1:]), array.dtype)  # no row's result depends on another
    filled[: len(array)] = array
    return filled
