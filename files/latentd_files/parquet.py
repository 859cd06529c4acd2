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
from latentd_files.stores import Disk

_LEAST_SPAN_ROWS = 4 * BLOCK_ROWS
_FETCHED_BYTES = 2**27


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


def _opened(file: Any, is_on_disk: bool) -> Any:
    """From an object store, where each read is a request, a row group is fetched at once, or a huge one in parts."""
    if is_on_disk:
        return pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
    metadata = pq.read_metadata(file)
    sizes = (metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    if max(sizes, default=0) <= _FETCHED_BYTES:
        return pq.ParquetFile(file, metadata=metadata, pre_buffer=True)
    for_a_column = max(2**16, _FETCHED_BYTES // max(metadata.num_columns, 16))
    return pq.ParquetFile(file, metadata=metadata, buffer_size=for_a_column, pre_buffer=False)


def read_span(source: Source, plan: ReadPlan, span: range | None) -> Iterator[Block]:
    with source.file.open() as file:
        parquet = _opened(file, isinstance(source.file, Disk))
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
