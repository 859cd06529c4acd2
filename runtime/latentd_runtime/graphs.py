"""A model's graphs, opened on the device that was asked for."""

from __future__ import annotations

import threading

from latentd.errors import InvalidInput, Unsupported
from latentd_runtime.cores import usable_cores
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import GraphFile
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
