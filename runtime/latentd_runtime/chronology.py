"""Feeding files to a series: the oldest file first, and the oldest block of each."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from latentd.operations import Blocking
from latentd.results import Course, Scores
from latentd.rows import take
from latentd.state import groups_of
from latentd_files.blocks import Block, ReadPlan
from latentd_files.reading import read_blocks
from latentd_files.scanning import all_blocks
from latentd_files.sources import Source
from latentd_files.spool import spool
from latentd_runtime.pipeline import ordered_map

_PROBED_ROWS = 256
_FEWEST_PROBED_ROWS = 8  # fewer may be in reverse by chance, and a pipe would then be held until its end


def oldest_first(model: Blocking, sources: Sequence[Source], plan: ReadPlan) -> Iterator[tuple[int, Block]]:
    """Each block with its source's index. The rows of a block stay as they are: the model turns those itself."""
    order = list(range(len(sources)))
    if len(sources) > 1 and not any(source.is_stream for source in sources):
        starts = [_start_of(model, source, plan) for source in sources]
        order.sort(key=starts.__getitem__)
    for index in order:
        blocks = read_blocks(sources[index], plan)
        first = next(blocks)
        if sources[index].is_stream and not len(first.rows):  # its header alone has come
            yield index, first
            first = next(blocks, first)
        if is_newest_first(model, first):
            with spool() as set_aside:
                yield from (
                    (index, fetch()) for fetch in reversed([set_aside(block) for block in chain([first], blocks)])
                )
        else:
            yield from ((index, block) for block in chain([first], blocks))


def is_newest_first(model: Blocking, block: Block) -> bool:
    course = _probe(model, block, _FEWEST_PROBED_ROWS)
    return course is not None and course.newest_first


def _start_of(model: Blocking, source: Source, plan: ReadPlan) -> float:
    blocks: Any = read_blocks(source, plan)
    with closing(blocks):
        course = _probe(model, next(blocks), 1)
    return course.first_time if course and not math.isnan(course.first_time) else math.inf


def _probe(model: Blocking, block: Block, fewest_rows: int) -> Course | None:
    """From the first rows of the block's largest group."""
    _, groups = groups_of(block.rows, model.info().group_column)
    rows = np.flatnonzero(groups == np.bincount(groups, minlength=1).argmax())[:_PROBED_ROWS]
    if len(rows) < fewest_rows:
        return None
    with block.placing_errors(rows):
        return model.score(take(block.rows, rows), on_bad_row="mark").course


class Reading(NamedTuple):
    """How to score all of some sources: what to call, on which blocks, and whether several at a time."""

    score: Callable[..., Scores]
    blocks: Iterable[Block]
    spread: Callable[..., Any]


def reading_for(model: Blocking, sources: Sequence[Source], plan: ReadPlan) -> Reading:
    if not model.info().time_columns:
        return Reading(model.score, all_blocks(sources, plan), ordered_map)
    return Reading(model.tracker().score, (block for _, block in oldest_first(model, sources, plan)), map)
