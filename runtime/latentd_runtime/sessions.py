"""ONNX Runtime sessions that run where they were asked to, on batches of any size."""

from __future__ import annotations

import ctypes
import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read on import

import numpy as np
import onnxruntime as ort

from latentd.errors import InvalidInput, Unsupported
from latentd.rows import Array

BATCH_AXIS = "batch"
CUDA = "CUDAExecutionProvider"
PROVIDERS: dict[str, Any] = {
    "cpu": ("CPUExecutionProvider", {}),
    # TF32 would move scores away from those that the threshold was calibrated on.
    "cuda": (CUDA, {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}),
}
_RUNS_PER_WORKER = 2
_GPU_BATCH_FACTOR = 32
_LARGEST_GPU_BATCH = 4096


def session_options(device: str, threads: int = 1, batch: int | None = None) -> Any:
    """With `batch`, the session takes exactly that many rows, and its shape arithmetic is folded away."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Otherwise idle threads spin between calls, and take cores from the rest of the process.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A graph may name other files for its weights. With this, it finds none.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    if batch is not None:
        options.add_free_dimension_override_by_name(BATCH_AXIS, batch)
    if device == "cuda":
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return options


def open_session(graph: bytes, device: str, threads: int = 1, batch: int | None = None) -> Any:
    options = session_options(device, threads, batch)
    try:
        session = ort.InferenceSession(graph, options, providers=[PROVIDERS[device]], enable_fallback=0)
    except Exception as error:  # its exceptions share no base
        if device == "cuda":
            raise Unsupported(f"CUDA can't run this model: {_first_line(error)}") from None
        raise InvalidInput(f"a graph of the model can't be loaded: {_first_line(error)}") from None
    if session.get_providers()[0] != PROVIDERS[device][0]:
        raise Unsupported("ONNX Runtime could not start CUDA: check the driver and the CUDA and cuDNN libraries")
    return session


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:400]


def _in_chunks(
    run: Callable[[Sequence[Array]], list[Array]], inputs: Sequence[Array], rows: int, spread: Callable[..., Any]
) -> list[Array]:
    chunks = ([array[start : start + rows] for array in inputs] for start in range(0, len(inputs[0]), rows))
    return [np.concatenate(parts) for parts in zip(*spread(run, chunks), strict=True)]


class CpuSession:
    """Runs chunks that fit the cache, one to a core. That scales better than sharing each operator does,
    except for a graph so heavy that a single row is worth sharing."""

    def __init__(self, graph: bytes, batch_rows: int, threads: int) -> None:
        shares_operators = batch_rows == 1
        self._session = open_session(graph, "cpu", threads if shares_operators else 1)
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._rows = batch_rows
        self._workers = 1 if shares_operators else threads
        self._pool = ThreadPoolExecutor(self._workers, "latentd-run")

    def run(self, outputs: list[str], inputs: Sequence[Array]) -> list[Array]:
        count = len(inputs[0])
        if count <= self._rows or self._workers == 1:
            return self._run_here(outputs, inputs)
        # A few long runs of chunks, because handing over each one would have the threads fight for the GIL.
        share = self._rows * math.ceil(count / (self._rows * self._workers * _RUNS_PER_WORKER))
        return _in_chunks(partial(self._run_here, outputs), inputs, share, self._pool.map)

    def _run_here(self, outputs: list[str], inputs: Sequence[Array]) -> list[Array]:
        if len(inputs[0]) > self._rows:
            return _in_chunks(partial(self._run_here, outputs), inputs, self._rows, map)
        arrays: list[Array] = self._session.run(outputs, dict(zip(self._inputs, inputs, strict=True)))
        return arrays


def padded_sizes(batch_rows: int) -> list[int]:
    largest = min(_LARGEST_GPU_BATCH, batch_rows * _GPU_BATCH_FACTOR)
    return [size for size in (1, 8, 64, 512) if size < largest] + [largest]


class PaddedSession:
    """For a GPU, which plans anew for every shape: a session for each of a few batch sizes, with its
    inputs and outputs bound to buffers on the device."""

    def __init__(self, graph: bytes, batch_rows: int, device: str) -> None:
        self._fixed = [_FixedBatch(graph, device, size) for size in padded_sizes(batch_rows)]
        self._lock = threading.Lock()

    def run(self, outputs: list[str], inputs: Sequence[Array]) -> list[Array]:
        count, largest = len(inputs[0]), self._fixed[-1].size
        if count > largest:
            return _in_chunks(lambda chunk: self.run(outputs, chunk), inputs, largest, map)
        with self._lock:
            return next(fixed for fixed in self._fixed if fixed.size >= count).run(outputs, inputs)


class _FixedBatch:
    def __init__(self, graph: bytes, device: str, size: int) -> None:
        self.size = size
        self._session = open_session(graph, device, batch=size)
        self._binding = self._session.io_binding()
        self._staged: list[Array] = []
        self._inputs, self._outputs = [], {}
        for node in self._session.get_inputs():
            self._staged.append(self._zeros(node))
            self._inputs.append(ort.OrtValue.ortvalue_from_numpy(self._staged[-1], device, 0))
            self._binding.bind_ortvalue_input(node.name, self._inputs[-1])
        for node in self._session.get_outputs():
            self._outputs[node.name] = ort.OrtValue.ortvalue_from_numpy(self._zeros(node), device, 0)
            self._binding.bind_ortvalue_output(node.name, self._outputs[node.name])
        self._session.run_with_iobinding(self._binding)  # planning happens on the first run

    def _zeros(self, node: Any) -> Array:
        element = node.type.removeprefix("tensor(").removesuffix(")")
        return np.zeros([self.size, *node.shape[1:]], "float32" if element == "float" else element)

    def run(self, outputs: list[str], inputs: Sequence[Array]) -> list[Array]:
        count = len(inputs[0])
        # The padding is whatever rows came before. No row's result depends on another.
        for staged, bound, array in zip(self._staged, self._inputs, inputs, strict=True):
            staged[:count] = array
            bound.update_inplace(staged)
        self._session.run_with_iobinding(self._binding)
        self._binding.synchronize_outputs()
        return [self._outputs[name].numpy()[:count].copy() for name in outputs]


def require_cuda() -> None:
    if CUDA not in ort.get_available_providers():
        raise Unsupported('this ONNX Runtime has no CUDA: uninstall onnxruntime, then pip install ".[gpu]"')
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        raise Unsupported("CUDA is not available: no NVIDIA driver is installed") from None
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        raise Unsupported("CUDA is not available: the NVIDIA driver shows no GPU")
    ort.preload_dlls()
