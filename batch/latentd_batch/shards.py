"""Running shards. The local runner, an Indexed Job's pods and Ray's actors all call `run_shards`."""

from __future__ import annotations

import errno
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from latentd.errors import Unavailable
from latentd_batch.job_folder import JobFolder
from latentd_batch.plan import Shard
from latentd_batch.task import Counts, Worker
from latentd_files.blocks import Block
from latentd_files.reading import read_blocks
from latentd_files.stores import Disk, Location
from latentd_runtime.pipeline import ordered_map

log = logging.getLogger("latentd")

PART_ROWS = 2**20
_RETRY_DELAYS = (1, 2, 4, 8, 15, 30)

# Takes a block's shard, its counts, and the share of the shard that is then done.
Advance = Callable[[Shard, Counts, float], None]
# Does the work of some shards, and yields each once it is recorded.
Write = Callable[[Worker, JobFolder, list[Shard], Advance], Iterator[Shard]]


class _Scored(NamedTuple):
    part: int
    share: float
    table: Any


def run_shards(
    worker: Worker, folder: JobFolder, shards: Iterable[Shard], advance: Advance, write: Write | None = None
) -> None:
    """An object store or a server that goes away for a minute only delays them."""
    remaining, delays = deque(shards), iter(_RETRY_DELAYS)
    while remaining:
        try:
            for _ in (write or _write_missing_parts)(worker, folder, list(remaining), advance):
                remaining.popleft()
                delays = iter(_RETRY_DELAYS)
        except (OSError, Unavailable) as error:
            source, delay = remaining[0].source, next(delays, None)
            all_on_disk = isinstance(folder.location, Disk) and isinstance(source.file, Disk)
            if delay is None or (isinstance(error, OSError) and (all_on_disk or error.errno == errno.ENOSPC)):
                raise
            log.warning("trying the rows of %s again in %d s: %s", source.name, delay, error)
            time.sleep(delay)


def _write_missing_parts(worker: Worker, folder: JobFolder, shards: list[Shard], advance: Advance) -> Iterator[Shard]:
    """The shards share one pipeline, so no core idles while a part lands."""
    present: defaultdict[int, dict[int, bool]] = defaultdict(dict)  # by shard, then by part

    def missing_pieces() -> Iterator[tuple[int, Block] | None]:
        for shard in shards:
            blocks, found = read_blocks(shard.source, worker.plan, shard.span), present[shard.number]
            for index, block in _cut_at_parts(blocks, shard.span.start if shard.span else 0):
                if index not in found:
                    found[index] = folder.part(shard.number, index).is_file()
                if not found[index]:
                    yield index, block
            yield None  # ends the shard

    def part_tables(shard: Shard, results: Iterable[_Scored], counts: dict[int, Counts]) -> Iterator[Any]:
        for index, share, table in results:
            counts[index] = counts.get(index, Counts()).plus(added := Counts.of(table))
            advance(shard, added, share)
            yield table
            if counts[index].rows == PART_ROWS:  # it must land before the next one's first block can fail it
                return

    def scored(piece: tuple[int, Block] | None) -> _Scored | None:
        return piece and _Scored(piece[0], piece[1].progress, worker.process(piece[1]))

    with closing(ordered_map(scored, missing_pieces())) as results:
        for shard in shards:
            counts: dict[int, Counts] = {}
            of_shard = iter(results.__next__, None)
            for first in of_shard:
                tables = part_tables(shard, chain([first], of_shard), counts)
                try:
                    folder.write_part(folder.part(shard.number, first.part), tables)
                except Exception:  # its rows were counted, but they are not written
                    advance(shard, Counts(*(-count for count in counts.get(first.part, Counts()))), first.share)
                    raise
            parts = [
                counts.get(index) or counts_in(folder.part(shard.number, index)) for index in present.pop(shard.number)
            ]
            folder.record(shard.number, len(parts), Counts.total(parts))
            yield shard


def _cut_at_parts(blocks: Iterable[Block], first_row: int) -> Iterator[tuple[int, Block]]:
    """Parts end at fixed row numbers, so they don't depend on how a reader makes its blocks."""
    for block in blocks:
        if not len(block.rows) and block.first_row > first_row:
            continue
        index, used = divmod(block.first_row - first_row, PART_ROWS)
        while used + len(block.rows) > PART_ROWS:
            yield index, block[: PART_ROWS - used]
            index, used, block = index + 1, 0, block[PART_ROWS - used :]
        yield index, block


def counts_in(location: Location) -> Counts:
    with location.open() as file:
        part = pq.ParquetFile(file)
        return Counts.of(part.read([name for name in part.schema_arrow.names if name in ("model_version", "anomaly")]))
