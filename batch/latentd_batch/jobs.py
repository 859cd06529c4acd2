"""`score` and `encode` over data files, to one file or to a folder of parts."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentd.errors import InvalidInput
from latentd_batch import ray_engine
from latentd_batch.heatmaps import Heatmaps
from latentd_batch.job_folder import JobFolder
from latentd_batch.models import open_model
from latentd_batch.outputs import is_folder, output_file
from latentd_batch.plan import Shard, describe_job, shards_of, sizes_of
from latentd_batch.shards import run_shards
from latentd_batch.tally import Tally
from latentd_batch.task import Counts, Task, Worker
from latentd_files.reading import read_blocks
from latentd_files.sources import Source
from latentd_files.writing import TABLE_WRITERS, write_arrays, write_tables
from latentd_runtime.model import Model
from latentd_runtime.pipeline import ordered_map
from latentd_runtime.progress import progress

log = logging.getLogger("latentd")


@dataclass(frozen=True)
class Execution:
    """How and where a job runs. None of it changes the output."""

    device: str = "auto"
    engine: str = "local"
    share: tuple[int, int] | None = None  # this worker's number, and how many there are
    overwrite: bool = False
    pushgateway: str | None = None


@dataclass(frozen=True)
class Outcome:
    counts: Counts  # of the whole job once it is complete, and until then of this run
    complete: bool
    rows_now: int
    seconds: float


class Job:
    def __init__(self, model: str, sources: Sequence[Source], out: str, task: Task, execution: Execution) -> None:
        if not is_folder(out) and (execution.share or execution.engine == "ray"):
            raise InvalidInput("--shard and --engine ray write parts, so --out must be a folder, ending in /")
        on_ray = execution.engine == "ray"
        if on_ray:
            ray_engine.import_ray()
        self._spec, self._sources, self._out, self._task, self._execution = model, sources, out, task, execution
        self._model = open_model(model, "cpu" if on_ray else execution.device)
        self._heatmaps = Heatmaps(task.heatmaps, sources) if task.heatmaps else None
        self._worker = Worker(self._model, task, self._heatmaps)
        self._tally = Tally()

    def run(self) -> Outcome:
        tally, succeeded = self._tally, False
        try:
            with progress("scoring" if self._task.operation == "score" else "encoding") as tally.report:
                total = self._to_folder() if is_folder(self._out) else self._to_file()
            succeeded = True
        finally:
            if gateway := self._execution.pushgateway:
                share = str((self._execution.share or (0,))[0])
                tally.push(
                    gateway,
                    {"model": self._worker.info.name, "operation": self._task.operation, "shard": share},
                    succeeded,
                )
        return Outcome(tally.counts if total is None else total, total is not None, tally.counts.rows, tally.seconds)

    def _to_file(self) -> Counts:
        extensions = [*TABLE_WRITERS, "npy"] if self._task.operation == "encode" else list(TABLE_WRITERS)
        location, extension = output_file(self._out, extensions, self._sources)
        if extension == "npy" and self._task.keep:
            raise InvalidInput("a .npy file holds the means alone; --keep needs .csv, .parquet or .jsonl")
        with location.replacing() as file:
            if extension == "npy":
                means = [f"mean_{index}" for index in range(self._worker.info.latent_size)]
                write_arrays(file, (np.stack([table[name] for name in means], axis=1) for table in self._tables()))
            else:
                write_tables(file, extension, self._tables())
        return self._tally.counts

    def _tables(self) -> Iterator[Any]:
        worker, sizes = self._worker, sizes_of(self._sources)
        self._tally.total_weight = sum(sizes)
        blocks = (
            (unit, block) for unit, source in enumerate(self._sources) for block in read_blocks(source, worker.plan)
        )
        for unit, share, table in ordered_map(
            lambda item: (item[0], item[1].progress, worker.process(item[1])), blocks
        ):
            self._tally.advance(unit, sizes[unit], Counts.of(table), share)
            yield table

    def _to_folder(self) -> Counts | None:
        shards, version, tally = shards_of(self._sources), self._worker.info.model_version, self._tally
        folder = JobFolder(self._out, describe_job(self._task, version, self._sources, shards))
        # A wrong column name must not leave a plan behind that the corrected command then conflicts with.
        first = read_blocks(shards[0].source, self._worker.plan, shards[0].span)
        self._worker.process(next(first)[:0])
        folder.claim(self._execution.overwrite)
        index, workers = self._execution.share or (0, 1)
        done = folder.finished()
        to_do = [shard for shard in shards[index::workers] if shard.number not in done]
        if done and to_do:
            log.info("resuming: %d of %d shards are already done", len(done), len(shards))
        if to_do:
            folder.reopen()
        tally.total_weight = sum(shard.weight for shard in to_do)

        def advance(shard: Shard, counts: Counts, share: float) -> None:
            tally.advance(shard.number, shard.weight, counts, share)

        if to_do and self._execution.engine == "ray":
            model, device = self._model.files if isinstance(self._model, Model) else self._spec, self._execution.device
            ray_engine.run_on_ray(model, version, device, self._task, self._heatmaps, folder, to_do, advance)
        else:
            run_shards(self._worker, folder, to_do, advance)
        return folder.complete()
