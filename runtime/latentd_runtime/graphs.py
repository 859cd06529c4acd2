"""A model's graphs, opened on the device that was asked for."""

from __future__ import annotations

import ctypes
import logging
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence

from latentd.errors import InvalidInput
from latentd.forks import at_fork
from latentd.rows import Array
from latentd_runtime.cores import usable_cores
from latentd_runtime.cuda.driver import CudaUnfit, NoCuda, require_cuda
from latentd_runtime.cuda.sessions import PaddedSession, padded_sizes
from latentd_runtime.cuda.trials import Trial, make_trials
from latentd_runtime.folder import ModelFiles
from latentd_runtime.graph_names import GraphFile
from latentd_runtime.sessions import CpuSession, Session

log = logging.getLogger("latentd")

_LIVE: weakref.WeakSet[Graphs] = weakref.WeakSet()


class Graphs:
    """A model's sessions on one device. Each opens when it is first used."""

    def __init__(self, files: ModelFiles, device: str, threads: int | None) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise InvalidInput(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}")
        if threads is not None and threads < 1:
            raise InvalidInput(f"threads must be 1 or more, not {threads}")
        self._files, self._asked = files, device
        self._sessions: dict[GraphFile, Session] = {}
        self._trials: dict[GraphFile, Trial] = {}
        self._lock = threading.Lock()
        self._why_not_cuda = ""
        self.threads = threads or usable_cores()
        self.device = "cpu" if device == "cpu" else "cuda"
        _LIVE.add(self)

    @property
    def choice(self) -> str:
        if self.device == "cuda":
            return "CUDA"
        return f"{self.threads} CPU thread{'s' * (self.threads > 1)}{self._why_not_cuda}"

    @property
    def batch_sizes(self) -> list[int]:
        """Ascending. A run at each leaves nothing to be opened later, and the last keeps the whole device busy."""
        rows = self._files.manifest.batch_rows
        return padded_sizes(rows) if self.device == "cuda" else [rows * self.threads if rows > 1 else 1]

    def settle_device(self, blanks: Callable[[], Mapping[GraphFile, Sequence[Array]]]) -> None:
        """CUDA is kept only if every graph gives the CPU's results there. `blanks` gives example inputs."""
        if self.device == "cpu":
            return
        try:
            require_cuda()
            if self._files.manifest.precision == "int8":
                raise CudaUnfit("an int8 model runs only on the CPU", "on a GPU, use the fp32 model that it came from")
            self._trials = make_trials(self._files.graphs, blanks(), self.threads)
            for name in sorted(self._trials.keys() - {"scorer.onnx"}):
                self._on_cuda(name).open(self.batch_sizes[0])  # and closed again, as it may never be used
            scorer = self._on_cuda("scorer.onnx")
            scorer.open(self.batch_sizes[-1])  # so that too little memory shows now
            self._sessions["scorer.onnx"] = _WhileFit(self, "scorer.onnx", scorer)
        except CudaUnfit as error:
            self.leave_cuda(error)

    def leave_cuda(self, error: CudaUnfit) -> None:
        if self._asked == "cuda":
            raise error
        with self._lock:
            if self.device == "cuda" and not isinstance(error, NoCuda):
                log.warning("%s runs on the CPU. %s", self._files.name, error)
            self.device, self._why_not_cuda, self._sessions = "cpu", f" ({error.cause})", {}

    def session(self, name: GraphFile) -> Session:
        return self._sessions.get(name) or self._open(name)

    def _open(self, name: GraphFile) -> Session:
        with self._lock:
            if name not in self._sessions:
                self._sessions[name] = (
                    CpuSession(self._graph(name), self._files.manifest.batch_rows, self.threads)
                    if self.device == "cpu"
                    else _WhileFit(self, name, self._on_cuda(name))
                )
            return self._sessions[name]

    def _on_cuda(self, name: GraphFile) -> PaddedSession:
        # Only scoring is worth the memory of the largest batch: the other results take longer to finish than to run.
        sizes = padded_sizes(self._files.manifest.batch_rows)[: None if name == "scorer.onnx" else -1]
        return PaddedSession(name, self._graph(name), sizes, self._trials[name])

    def _graph(self, name: GraphFile) -> bytes:
        if name not in self._files.graphs:
            raise InvalidInput(f"the model's description does not list {name}")
        return self._files.graphs[name]

    def _forget_sessions(self) -> None:
        # They are never freed, since that would wait for threads that a forked child doesn't have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._sessions))
        self._sessions, self._lock = {}, threading.Lock()


class _WhileFit:
    """Memory may run out, or a batch size fail its trial, long after the model has loaded."""

    def __init__(self, graphs: Graphs, name: GraphFile, session: PaddedSession) -> None:
        self._graphs = weakref.proxy(graphs)  # a cycle would keep a dropped model's memory on the device
        self._name, self._session = name, session

    def run(self, outputs: list[str], inputs: Sequence[Array]) -> list[Array]:
        if self._graphs.device == "cuda":
            try:
                require_cuda()
                return self._session.run(outputs, inputs)
            except CudaUnfit as error:
                self._graphs.leave_cuda(error)
        on_cpu: Session = self._graphs.session(self._name)
        return on_cpu.run(outputs, inputs)


def _after_fork() -> None:
    for graphs in _LIVE:
        graphs._forget_sessions()


at_fork(after_in_child=_after_fork)
