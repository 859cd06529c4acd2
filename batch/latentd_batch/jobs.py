"""`score` and `encode` over data files, to one file or to a folder of parts."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentd.errors import InvalidInput
from latentd_batch import ray_engine
from latentd_batch.heatmaps import Heatmaps
from latentd_batch.inputs import Inputs
from latentd_batch.job_folder import JobFolder
from latentd_batch.models import open_model
from latentd_batch.outputs import is_folder, output_file
from latentd_batch.plan import Shard, describe_job, shards_of, sizes_of
from latentd_batch.series import lanes
from latentd_batch.series.findings import Destinations, Findings
from latentd_batch.series.whole import in_input_order, judged
from latentd_batch.shards import Write, run_shards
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
class Outputs:
    rows: str | None
    incidents: str | None = None
    state: str | None = None


@dataclass(frozen=True)
class Outcome:
    counts: Counts  # of the whole job once it is complete, and until then of this run
    complete: bool
    rows_now: int
    seconds: float
    false_alarm_rate: float
    findings: Findings | None  # where rows were judged as a series
    has_columns: bool


class Job:
    def __init__(
        self, model: str, sources: Sequence[Source], outputs: Outputs, task: Task, execution: Execution
    ) -> None:
        out = outputs.rows or ""
        if not (out or outputs.incidents or outputs.state):
            raise InvalidInput("name a file for the results with --out")
        if not is_folder(out) and (execution.share or execution.engine == "ray"):
            raise InvalidInput("--shard and --engine ray write parts, so --out must be a folder, ending in /")
        if is_folder(out) and any(source.is_stream for source in sources):
            raise InvalidInput("a job with a folder of parts can be resumed, which a pipe can't; write one file")
        on_ray = execution.engine == "ray"
        if on_ray:
            ray_engine.import_ray()
        self._spec, self._sources, self._out, self._task, self._execution = model, sources, out, task, execution
        self._model = open_model(model, "cpu" if on_ray else execution.device)
        self._heatmaps = Heatmaps(task.heatmaps, sources) if task.heatmaps else None
        self._worker = Worker(self._model, task, self._heatmaps)
        self._inputs = Inputs(sources)
        self._tally = Tally()
        self._series: Destinations | None = None
        self._findings = Findings()
        if self._worker.info.time_columns and task.operation == "score":
            self._series = Destinations(outputs.incidents, outputs.state, outputs.rows, sources)
        elif outputs.incidents or outputs.state:
            raise InvalidInput(
                f"--incidents and --state are for a series, and {self._worker.info.name} judges each row alone; "
                "train it with --time COLUMN"
            )

    def run(self) -> Outcome:
        tally, succeeded = self._tally, False
        try:
            with progress("scoring" if self._task.operation == "score" else "encoding") as tally.report:
                total = self._to_folder() if is_folder(self._out) else self._to_file()
            if self._series and total is not None:
                self._series.deliver(self._findings)
            succeeded = True
        except Exception:
            self._inputs.check_unchanged()  # which would be the cause
            raise
        finally:
            if gateway := self._execution.pushgateway:
                share = str((self._execution.share or (0,))[0])
                tally.push(
                    gateway,
                    {"model": self._worker.info.name, "operation": self._task.operation, "shard": share},
                    succeeded,
                )
        return Outcome(
            tally.counts if total is None else total,
            total is not None,
            tally.counts.rows,
            tally.seconds,
            self._task.false_alarm_rate or self._worker.info.false_alarm_rate,
            self._findings if self._findings.timed_rows else None,
            bool(self._worker.info.columns),
        )

    def _to_file(self) -> Counts:
        if not self._out:
            deque(self._counted(), maxlen=0)
            return self._tally.counts
        extensions = [*TABLE_WRITERS, "npy"] if self._task.operation == "encode" else list(TABLE_WRITERS)
        location, extension = output_file(self._out, extensions, self._sources, self._sources[0].options.format)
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
        return in_input_order(self._counted()) if self._series else (table for *_, table in self._counted())

    def _counted(self) -> Iterator[tuple[int, int, Any]]:
        """Each table of results with its source's index and its first row, in the order in which they are made."""
        worker, sizes = self._worker, sizes_of(self._sources)
        self._tally.total_weight = sum(sizes)
        if self._series:
            results = judged(worker, self._sources, self._series, self._findings)
        else:
            blocks = (
                (unit, block) for unit, source in enumerate(self._sources) for block in read_blocks(source, worker.plan)
            )
            # Working ahead would hold a pipe's rows back until more came.
            spread: Any = map if any(source.is_stream for source in self._sources) else ordered_map
            results = spread(
                lambda item: (item[0], item[1].first_row, item[1].progress, worker.process(item[1])), blocks
            )
        for unit, first_row, share, table in results:
            self._tally.advance(unit, sizes[unit], Counts.of(table), share)
            yield unit, first_row, table
        self._inputs.check_unchanged()

    def _to_folder(self) -> Counts | None:
        # A wrong column name must not leave a plan behind that the corrected command then conflicts with.
        self._worker.process(next(read_blocks(self._sources[0], self._worker.plan))[:0])
        version = self._worker.info.model_version
        if self._series:
            return self._to_lanes(
                describe_job(self._task, version, self._sources, len(self._sources)), self._series.start
            )
        shards = shards_of(self._sources)
        folder = JobFolder(self._out, describe_job(self._task, version, self._sources, len(shards)))
        folder.claim(self._execution.overwrite)
        done = folder.finished()
        to_do = [shard for shard in self._share_of(shards) if shard.number not in done]
        if done and to_do:
            log.info("resuming: %d of %d shards are already done", len(done), len(shards))
        self._work_on(folder, to_do)
        self._inputs.check_unchanged()
        return folder.complete()

    def _to_lanes(self, plan: dict[str, Any], start: bytes) -> Counts | None:
        execution, sources, info = self._execution, self._sources, self._worker.info
        self._model.score([], state=start or None)  # as for a wrong column name
        workers = execution.share[1] if execution.share else ray_engine.lanes() if execution.engine == "ray" else 1
        folder = lanes.claim(self._out, plan, start, workers if info.group_column else 1, execution.overwrite)
        count = folder.plan["lanes"]
        all_lanes = [lanes.Lane(number, sources[0], None, 1, sources, count) for number in range(count)]
        self._work_on(folder, [] if lanes.is_joined(folder) else self._share_of(all_lanes), lanes.write_lanes)
        self._inputs.check_unchanged()
        findings = lanes.join(folder, all_lanes)
        if findings is None:
            return None
        self._findings = findings
        return folder.complete()

    def _share_of(self, shards: Sequence[Shard]) -> Sequence[Shard]:
        index, workers = self._execution.share or (0, 1)
        return shards[index::workers]

    def _work_on(self, folder: JobFolder, shards: Sequence[Shard], write: Write | None = None) -> None:
        if not shards:
            return
        folder.reopen()
        self._tally.total_weight = sum(shard.weight for shard in shards)

        def advance(shard: Shard, counts: Counts, share: float) -> None:
            self._tally.advance(shard.number, shard.weight, counts, share)

        if self._execution.engine == "ray":
            model = self._model.files if isinstance(self._model, Model) else self._spec
            version, device = self._worker.info.model_version, self._execution.device
            ray_engine.run_on_ray(model, version, device, self._task, self._heatmaps, folder, shards, advance, write)
        else:
            run_shards(self._worker, folder, shards, advance, write)
