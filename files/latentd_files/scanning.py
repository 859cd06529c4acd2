"""The one loop over blocks for whatever needs every row to be good: it places errors and takes labels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from latentd_files.blocks import Block, ReadPlan
from latentd_files.labels import Distinct, labels_of
from latentd_files.reading import read_blocks
from latentd_files.sources import Source

T = TypeVar("T")


def all_blocks(sources: Sequence[Source], plan: ReadPlan) -> Iterator[Block]:
    return (block for source in sources for block in read_blocks(source, plan))


def scan(
    function: Callable[[Block, Distinct | None], T],
    blocks: Iterable[Block],
    label_column: str | None = None,
    labels_required: bool = True,
    spread: Callable[[Callable[[Block], T], Iterable[Block]], Any] = map,
) -> Iterator[T]:
    """What `function` makes of each block and its labels. An error, its own too, names the file and the row."""

    def step(block: Block) -> T:
        with block.placing_errors():
            block.raise_first_error()
            return function(block, labels_of(block, label_column, labels_required))

    yield from spread(step, blocks)
