"""Shards on Ray actors: one for each GPU if the model runs there, and otherwise one for each CPU."""

from __future__ import annotations

import contextlib
import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from latentd.errors import Unavailable, Unsupported, needs_extra
from latentd_batch.heatmaps import Heatmaps
from latentd_batch.job_folder import JobFolder
from latentd_batch.models import open_model
from latentd_batch.plan import Shard
from latentd_batch.shards import Advance, Write, run_shards
from latentd_batch.task import Counts, Task, Worker
from latentd_runtime.cores import usable_cores
from latentd_runtime.cuda.driver import CudaUnfit
from latentd_runtime.folder import ModelFiles
from latentd_runtime.model import Model

log = logging.getLogger("latentd")

_RESTARTS = 3
_PATIENCE = 30.0
_CLUSTER_LANES = 16


def import_ray() -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not os.environ.get("RAY_ADDRESS"):
        # Despite its name, this keeps the cluster that we start on loopback. Anyone who reaches Ray can run code.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    with needs_extra("cpu,ray"):
        import ray
    return ray


def lanes() -> int:
    """Into how many shares a fleet is cut. Each reads all the inputs, so more than there are cores only cost."""
    return _CLUSTER_LANES if os.environ.get("RAY_ADDRESS") else usable_cores()


def _open_worker(model: ModelFiles | str, version: str, device: str, task: Task, heatmaps: Heatmaps | None) -> Worker:
    opened = open_model(model, version=version) if isinstance(model, str) else Model(model, device=device)
    return Worker(opened, task, heatmaps)


class _Actor:
    def __init__(self, cwd: Path) -> None:
        os.environ["LATENTD_THREADS"] = "1"
        with contextlib.suppress(OSError):  # relative paths mean the same on a shared file system
            os.chdir(cwd)
        self._worker: Worker | None = None

    def started(self) -> None:
        pass

    def run(
        self, open_worker: Callable[[], Worker], folder: JobFolder, write: Write | None, shard: Shard
    ) -> tuple[Shard, Counts]:
        # Not in the constructor: its errors reach the driver only as a dead actor.
        self._worker = self._worker or open_worker()
        done: list[Counts] = []
        run_shards(self._worker, folder, [shard], lambda shard, counts, share: done.append(counts), write)
        return shard, Counts.total(done)


def run_on_ray(
    model: ModelFiles | str,
    version: str,
    device: str,
    task: Task,
    heatmaps: Heatmaps | None,
    folder: JobFolder,
    shards: Sequence[Shard],
    advance: Advance,
    write: Write | None = None,
) -> None:
    """Joins the cluster that RAY_ADDRESS names, or starts one here. The model travels to the nodes; data does not."""
    ray = import_ray()
    ray.init(
        os.environ.get("RAY_ADDRESS") or "local",
        include_dashboard=False,
        logging_level=logging.WARNING,
        log_to_driver=False,
    )
    left = {shard.number: shard for shard in shards}

    def run_on(device: str, count: int) -> None:
        open_worker = partial(_open_worker, model, version, device, task, heatmaps)
        for shard, counts in _on_actors(
            ray, count, device == "cuda", (open_worker, folder, write), list(left.values())
        ):
            advance(left.pop(shard.number), counts, 1)

    try:
        resources = ray.cluster_resources()
        gpus = 0 if device == "cpu" or isinstance(model, str) else int(resources.get("GPU", 0))
        if device == "cuda" and not gpus:
            raise Unsupported("the Ray cluster has no GPU")
        if gpus:
            try:
                run_on("cuda", gpus)
            except CudaUnfit as error:
                if device == "cuda":
                    raise
                # Here and not in each actor, which would leave one core working for each GPU, and tell nobody.
                log.warning("the job runs on the cluster's CPUs. %s", error)
        if left:
            run_on("cpu", int(resources.get("CPU", 1)))
    finally:
        ray.shutdown()


def _on_actors(
    ray: Any, count: int, on_gpus: bool, job: tuple[object, ...], shards: list[Shard]
) -> Iterator[tuple[Shard, Counts]]:
    """An actor gets a shard only once it has started, since another job may hold its CPU for ever."""
    kind = ray.remote(num_cpus=1, num_gpus=int(on_gpus))(_Actor).options(scheduling_strategy="SPREAD")
    shared = [ray.put(argument) for argument in job]
    waiting, idle, losses = deque(shards), list[Any](), Counter[int | None]()
    awaited: dict[Any, tuple[Any, Shard | None]] = {}  # with no shard, an actor's start

    def start_actor() -> None:
        actor = kind.remote(Path.cwd())
        awaited[actor.started.remote()] = actor, None

    try:
        for _ in range(min(len(shards), max(count, 1))):
            start_actor()
        while waiting or any(shard for _, shard in awaited.values()):
            while waiting and idle:
                free, next_shard = idle.pop(), waiting.popleft()
                awaited[free.run.remote(*shared, next_shard)] = free, next_shard
            done, _ = ray.wait(list(awaited), timeout=_PATIENCE)
            if not done:
                if not any(shard for _, shard in awaited.values()):
                    log.warning("waiting for a free %s in the Ray cluster", "GPU" if on_gpus else "CPU")
                continue
            actor, shard = awaited.pop(done[0])
            try:
                outcome = ray.get(done[0])
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayError as error:  # its process or its node has gone
                losses[key := shard.number if shard else None] += 1
                what = f"the rows of {shard.source.name}" if shard else "its start"
                if losses[key] > _RESTARTS * (1 if shard else max(count, 1)):
                    raise Unavailable(f"Ray lost an actor each time during {what}: {type(error).__name__}") from None
                log.warning("Ray lost an actor during %s, and another takes over", what)
                ray.kill(actor)
                waiting.extendleft([shard] if shard else [])
                start_actor()
            else:
                idle.append(actor)
                if shard:
                    yield outcome
    finally:
        for actor in [*idle, *(actor for actor, _ in awaited.values())]:
            ray.kill(actor)
