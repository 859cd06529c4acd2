"""The Parquet reader."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from latentd.errors import InvalidInput
from latentd_files.blocks import BLOCK_BYTES, BLOCK_ROWS, Block, ReadPlan
from latentd_files.cells import BlockMaker
from latentd_files.sources import Source

_LEAST_SPAN_ROWS = 4 * BLOCK_ROWS


def _group_starts(metadata: Any) -> list[int]:
    return [0, *accumulate(metadata.row_group(index).num_rows for index in range(metadata.num_row_groups))]


def spans(source: Source) -> list[range]:
    """Whole row groups, with small ones joined."""
    with source.file.open() as file:
        starts = _group_starts(pq.read_metadata(file))
    bounds = [0]
    for start in starts[1:-1]:
        if start - bounds[-1] >= _LEAST_SPAN_ROWS and start < starts[-1]:
            bounds.append(start)
    return [range(start, stop) for start, stop in pairwise([*bounds, starts[-1]])]


def read_span(source: Source, plan: ReadPlan, span: range | None) -> Iterator[Block]:
    with source.file.open() as file:
        parquet = pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
        starts = _group_starts(parquet.metadata)
        span = range(starts[-1]) if span is None else span
        schema = parquet.schema_arrow
        stored = [name for name in schema.names if not name.startswith("__index_level_")]
        names = [name for name in stored if plan.reads(name)] or stored[:1]
        size = max(1, min(BLOCK_ROWS, BLOCK_BYTES // (8 * max(len(names), 1))))
        maker = BlockMaker(source, plan, first_row=span.start)

        def block(batch: Any) -> Block:
            # The columns that were not read still show in a message about an absent one.
            columns = {name: batch[name] if name in names else pa.nulls(len(batch)) for name in stored}
            made = maker.block(columns)
            made.progress = (maker.rows - span.start) / max(len(span), 1)
            return made

        if len(set(stored)) < len(stored):
            raise InvalidInput("two of its columns have the same name")
        if not span:
            yield block(schema.empty_table())
        # One group at a time: given many, Arrow holds on to the buffers of them all.
        for group in (index for index, start in enumerate(starts[:-1]) if start in span):
            yield from map(block, parquet.iter_batches(size, [group], names, use_threads=False))
