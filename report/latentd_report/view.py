"""What the report needs of a kind of input."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from latentd.results import Scores
from latentd.rows import Array
from latentd_files.blocks import Block, ReadPlan
from latentd_files.scanning import all_blocks
from latentd_files.sources import Source
from latentd_report.parts import Section
from latentd_runtime.model import Model
from latentd_runtime.pipeline import ordered_map

if TYPE_CHECKING:
    from latentd_report.subject import Subject

# What the page shows of one item. It is asked for only if the item stays among the most unusual.
Details: TypeAlias = Callable[[], dict[str, Any]]


class View(ABC):
    noun = "row"
    most_items: int  # that the page lists
    beside: Sequence[str] = ()  # columns that help to find an item, where a file has them
    feedback_advice = "Give that file to latentd train as --feedback."
    feedback_columns: Sequence[str]  # what an item's `cells` are

    def __init__(self, model: Model) -> None:
        self.model = model

    def blocks(self, sources: Sequence[Source], plan: ReadPlan) -> Iterable[Block]:
        return all_blocks(sources, plan)

    def spread(self, function: Callable[[Block], Any], blocks: Iterable[Block]) -> Iterator[Any]:
        return ordered_map(function, blocks)

    def times(self, block: Block) -> Array | None:
        """Where each row lies on the timeline, if not simply after the one before."""
        return None

    def timeline(self) -> dict[str, Any]:
        """What the page's timeline needs beside the items."""
        return {"axis": f"{self.noun}s, in the order of the files", "dates": False, "incidents": None}

    def warnings(self, subject: Subject) -> list[str]:
        return []

    @abstractmethod
    def score(self, block: Block, tensor: Array) -> Scores: ...

    @abstractmethod
    def details(self, block: Block, rows: Array, tensor: Array, scores: Scores) -> list[Details]:
        """For the block's rows at these indexes."""

    @abstractmethod
    def insides(self, subject: Subject) -> list[Section | None]: ...
