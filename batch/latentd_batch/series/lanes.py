"""A series to a folder of parts, so that it can be resumed and shared.

A lane is a share of the groups. It reads every input, judges its own rows, and leaves checkpoints. Whoever finds
all the lanes done joins their rows into parts that are in input order.
"""

from __future__ import annotations

import hashlib
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, cast

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from latentd import state
from latentd.errors import InvalidInput
from latentd.results import Scores
from latentd.rows import Array
from latentd_batch.job_folder import JobFolder
from latentd_batch.plan import Shard
from latentd_batch.series.findings import Findings
from latentd_batch.shards import PART_ROWS, Advance, counts_in
from latentd_batch.task import Counts, Worker
from latentd_files.blocks import Block
from latentd_files.sources import Source
from latentd_files.stores import Location
from latentd_runtime.chronology import oldest_first

# A part ends with a whole block, so it may pass this by one.
_PART_ROWS = PART_ROWS // 2
_CHECKPOINT_SECONDS = 1.0


@dataclass(frozen=True)
class Lane(Shard):
    sources: Sequence[Source]
    lanes: int

    def owns(self, group: str) -> bool:
        return zlib.crc32(group.encode(errors="replace")) % self.lanes == self.number

    def part(self, folder: JobFolder, source: int, index: int) -> Location:
        """A lone lane's parts are the job's."""
        own = folder.working_file("lane", f"{self.number:06}-{source:06}-{index:05}", "parquet")
        return own if self.lanes > 1 else folder.part(source, index)

    def checkpoint(self, folder: JobFolder) -> Location:
        return folder.working_file("lane", f"{self.number:06}", "msgpack")


@dataclass
class _Progress:
    findings: Findings
    parts: list[tuple[int, int]] = field(default_factory=list)  # by source and index, in time order
    done: bool = False


def _start_file(folder: JobFolder) -> Location:
    return folder.working_file("series", "0", "state")


def _findings_file(folder: JobFolder) -> Location:
    return folder.working_file("series", "1", "msgpack")


def final_findings(folder: JobFolder) -> Findings | None:
    file = _findings_file(folder)
    return msgspec.msgpack.decode(file.read_bytes(), type=Findings) if file.is_file() else None


def claim(out: str, plan: dict[str, Any], start: bytes, lanes: int, overwrite: bool) -> JobFolder:
    """A job that is under way keeps its number of lanes. One that has replaced its state file is still that job."""

    def folder_for(start: bytes, lanes: int) -> JobFolder:
        return JobFolder(out, {**plan, "state": hashlib.sha256(start).hexdigest()[:16], "lanes": lanes})

    folder = folder_for(start, lanes)
    if stored := folder.stored_plan():
        earlier = JobFolder(out, stored)
        final = final_findings(earlier)
        its_start = _start_file(earlier).read_bytes() if final and final.state == start else start
        if folder_for(its_start, stored.get("lanes", lanes)).id == earlier.id:
            folder, start = earlier, its_start
    folder.claim(overwrite)
    if not _start_file(folder).is_file():
        folder.write_bytes(_start_file(folder), start)
    return folder


def write_lanes(worker: Worker, folder: JobFolder, lanes: list[Shard], advance: Advance) -> Iterator[Shard]:
    for lane in cast(list[Lane], lanes):
        progress = _progress_of(lane, folder) or _Progress(Findings(state=_own_start(lane, folder)))
        if not progress.done:
            _write_lane(worker, folder, lane, progress, advance)
        yield lane


def _own_start(lane: Lane, folder: JobFolder) -> bytes:
    pasts = state.unpack(_start_file(folder).read_bytes())
    return state.pack({group: past for group, past in pasts.items() if lane.owns(group)})


def _progress_of(lane: Lane, folder: JobFolder) -> _Progress | None:
    if not lane.checkpoint(folder).is_file():
        return None
    progress = msgspec.msgpack.decode(lane.checkpoint(folder).read_bytes(), type=_Progress)
    return progress if all(lane.part(folder, *part).is_file() for part in progress.parts) else None


def _write_lane(worker: Worker, folder: JobFolder, lane: Lane, progress: _Progress, advance: Advance) -> None:
    tracker, written = worker.model.tracker(progress.findings.state), set(progress.parts)
    begun, due = set[int](), 0.0

    def save() -> None:
        progress.findings.state = tracker.state
        folder.write_bytes(lane.checkpoint(folder), msgspec.msgpack.encode(progress))

    def table_of(source: int, block: Block) -> tuple[int, Any]:
        own = _own_rows(lane, block, worker.info.group_column)
        scores = cast(Scores, worker.answer(block, tracker.score, own))
        progress.findings.add(scores)
        table = worker.table_of(block, scores, own)
        advance(lane, Counts.of(table), (len(begun - {source}) + block.progress) / len(lane.sources))
        return block.first_row, table

    blocks = oldest_first(worker.model, lane.sources, worker.plan)
    for part, of_part in groupby(blocks, lambda entry: (entry[0], entry[1].first_row // _PART_ROWS)):
        begun.add(part[0])
        if part not in written:
            tables = sorted((table_of(*entry) for entry in of_part), key=lambda entry: entry[0])
            folder.write_part(lane.part(folder, *part), (table for _, table in tables))
            progress.parts.append(part)
            if (started := time.monotonic()) >= due:
                save()
                due = started + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - started))
    progress.done = True
    save()


def _own_rows(lane: Lane, block: Block, column: str) -> Array | None:
    if lane.lanes == 1:
        return None
    groups, codes = state.groups_of(block.rows, column)
    return np.flatnonzero(np.array([lane.owns(group) for group in groups], bool)[codes])


def is_joined(folder: JobFolder) -> bool:
    return _findings_file(folder).is_file() and len(folder.finished()) == folder.plan["shards"]


def join(folder: JobFolder, lanes: Sequence[Lane]) -> Findings | None:
    """None while some lane is not done."""
    try:
        if not is_joined(folder):
            done = [progress for lane in lanes if (progress := _progress_of(lane, folder)) and progress.done]
            if len(done) == len(lanes):
                _join(folder, lanes, done)
    except (InvalidInput, FileNotFoundError):
        if not is_joined(folder):  # else another worker was quicker, and has tidied up
            raise
    if not is_joined(folder):
        return None
    folder.remove_working_files("lane")
    return final_findings(folder)


def _join(folder: JobFolder, lanes: Sequence[Lane], done: list[_Progress]) -> None:
    for source, parts in groupby(sorted(done[0].parts), lambda part: part[0]):
        counts = []
        for _, index in parts:
            if len(lanes) > 1:
                shares = [pq.read_table(pa.py_buffer(lane.part(folder, source, index).read_bytes())) for lane in lanes]
                folder.write_part(folder.part(source, index), [pa.concat_tables(shares).sort_by("row")])
            counts.append(counts_in(folder.part(source, index)))
        folder.record(source, len(counts), Counts.total(counts))
    each = [progress.findings for progress in done]
    findings = Findings(
        [incident for own in each for incident in own.incidents],
        sum(own.late_rows for own in each),
        sum(own.timed_rows for own in each),
        state.pack({group: past for own in each for group, past in state.unpack(own.state).items()}),
    )
    folder.write_bytes(_findings_file(folder), msgspec.msgpack.encode(findings))
