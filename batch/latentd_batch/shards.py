"""Running one shard. The local runner, an Indexed Job's pods and Ray's actors all call `run_shard`."""

from __future__ import annotations

import errno
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

import pyarrow.parquet as pq

from latentd.data.blocks import Block
from latentd.data.reading import read_blocks
from latentd.data.stores import Disk
from latentd.errors import Unavailable
from latentd.pipeline import ordered_map
from latentd_batch.job_folder import JobFolder
from latentd_batch.plan import Shard
from latentd_batch.task import Counts, Worker

log = logging.getLogger("latentd")

PART_ROWS = 2**20
_RETRY_DELAYS = (1, 2, 4, 8, 15, 30)

# Takes a block's counts, and the share of its shard that is then done.
Advance = Callable[[Counts, float], None]


def run_shard(worker: Worker, folder: JobFolder, shard: Shard, advance: Advance) -> None:
    """An object store or a server that goes away for a minute only delays it."""
    all_on_disk = isinstance(folder.location, Disk) and isinstance(shard.source.file, Disk)
    for delay in (*_RETRY_DELAYS, None):
        try:
            _write_missing_parts(worker, folder, shard, advance)
            return
        except (OSError, Unavailable) as error:
            if delay is None or (isinstance(error, OSError) and (all_on_disk or error.errno == errno.ENOSPC)):
                raise
            log.warning("trying %s again in %d s: %s", shard.source.name, delay, error)
            time.sleep(delay)


def _write_missing_parts(worker: Worker, folder: JobFolder, shard: Shard, advance: Advance) -> None:
    present: dict[int, bool] = {}
    counts: dict[int, Counts] = {}

    def missing(pieces: Iterable[tuple[int, Block]]) -> Iterator[tuple[int, Block]]:
        for index, block in pieces:
            if index not in present:
                present[index] = folder.part(shard.number, index).is_file()
            if not present[index]:
                yield index, block

    def counted(results: Iterable[tuple[int, float, Any]]) -> Iterator[Any]:
        for index, share, table in results:
            counts[index] = counts.get(index, Counts()).plus(added := Counts.of(table))
            advance(added, share)
            yield table

    blocks = read_blocks(shard.source, worker.wanted, shard.span)
    pieces = missing(_cut_at_parts(blocks, shard.span.start if shard.span else 0))
    # A part must be able to land before the next one's first block can fail it.
    for index, of_part in groupby(pieces, key=lambda piece: piece[0]):
        results = ordered_map(lambda piece: (piece[0], piece[1].progress, worker.process(piece[1])), of_part)
        folder.write_part(folder.part(shard.number, index), counted(results))
    total = Counts()
    for index in present:
        total = total.plus(counts[index] if index in counts else _counts_in(folder, shard, index))
    folder.record(shard.number, len(present), total)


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


def _counts_in(folder: JobFolder, shard: Shard, index: int) -> Counts:
    with folder.part(shard.number, index).open() as file:
        part = pq.ParquetFile(file)
        return Counts.of(part.read([name for name in part.schema_arrow.names if name in ("model_version", "anomaly")]))
