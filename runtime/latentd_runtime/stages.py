"""The tensor-only step of each operation, which is all that a batch shares."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from latentd.errors import InvalidInput, Unsupported
from latentd.results import Result
from latentd.rows import Array
from latentd_runtime.calibration import PValues
from latentd_runtime.cores import usable_cores
from latentd_runtime.folder import ModelFiles
from latentd_runtime.manifest import GraphFile
from latentd_runtime.sessions import CpuSession, PaddedSession, require_cuda


class Graphs:
    """A model's sessions on one device. The scorer opens at once, and the others when first used."""

    def __init__(self, files: ModelFiles, device: str, threads: int | None) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise InvalidInput(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}")
        if threads is not None and threads < 1:
            raise InvalidInput(f"threads must be 1 or more, not {threads}")
        self._files = files
        self._sessions: dict[GraphFile, CpuSession | PaddedSession] = {}
        self._lock = threading.Lock()
        self.threads = threads or usable_cores()
        self.device, why = "cpu", ""
        if device != "cpu":
            try:
                require_cuda()
                self.device = "cuda"
                self.session("scorer.onnx")
            except Unsupported as error:
                if device == "cuda":
                    raise
                self.device, why = "cpu", f" ({str(error).partition(':')[0]})"
        self.session("scorer.onnx")
        self.choice = "CUDA" if self.device == "cuda" else f"{self.threads} CPU thread{'s' * (self.threads > 1)}{why}"

    def session(self, name: GraphFile) -> CpuSession | PaddedSession:
        if name not in self._sessions:
            with self._lock:
                if name not in self._sessions:
                    self._sessions[name] = self._open(name)
        return self._sessions[name]

    def _open(self, name: GraphFile) -> CpuSession | PaddedSession:
        if name not in self._files.graphs:
            raise InvalidInput(f"the model's description does not list {name}")
        graph, rows = self._files.graphs[name], self._files.manifest.batch_rows
        return CpuSession(graph, rows, self.threads) if self.device == "cpu" else PaddedSession(graph, rows, "cuda")


@dataclass(eq=False)
class Stage:
    """A graph and the outputs wanted of it. A stage that scores puts the p-values first."""

    name: str
    graphs: Graphs
    file: GraphFile
    outputs: list[str]
    p_values: PValues | None = None

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        session = self.graphs.session(self.file)
        if len(inputs[0]):
            arrays = session.run(self.outputs, inputs)
        else:  # not every operator takes an empty batch
            blank = [np.zeros((1, *array.shape[1:]), array.dtype) for array in inputs]
            arrays = [array[:0] for array in session.run(self.outputs, blank)]
        return arrays if self.p_values is None else [self.p_values(arrays[0]), *arrays]


@dataclass(slots=True)
class Work:
    """A prepared call. Row i of the stage's outputs belongs to row i of `inputs`, and `finish` makes the
    result of them, or more work."""

    stage: Stage
    inputs: Sequence[Array]
    finish: Callable[[Sequence[Array]], Result | Work]
