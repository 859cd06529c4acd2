"""What the graph for windows takes and gives, for training to write and the runtime to read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

INPUTS = ("windows", "rarities", "known")
OUTPUTS = ["score", "reconstruction_error", "terms", "blame", "expected"]

SHORT = 8
BLAMES = 32  # a series keeps records of so many readings' blame. More readings share them.
# After a window's bins, each reading has these planes.
PLANES = ("level", "short level", "long level", "movement", "season", "stillness")


class Term(NamedTuple):
    """One sign of strangeness. The score is their sum."""

    name: str
    stage: int  # an index into `Layout.stages`: it is 0 until so many rows are known
    # "present" terms judge the row itself, and "change" terms don't mind a level that has moved for good.
    role: Literal["present", "change", "both", ""] = ""


TERMS = (
    Term("rarity", 0, "both"),
    Term("row", 0, "present"),
    Term("relation", 0, "present"),
    Term("odd reading", 0, "present"),
    Term("level", 1, "present"),
    Term("stillness", 1, "both"),
    Term("forecast", 2, "change"),
    Term("short level", 2),
    Term("short relation", 2),
    Term("short window", 2),
    Term("short swing", 2, "change"),
    Term("long level", 3),
    Term("vae", 3),
    Term("quarter window", 3),
    Term("quarter shape", 3),
    Term("movement", 4, "change"),
    Term("half swing", 4, "change"),
    Term("half shape", 4),
    Term("whole window", 5),
    Term("whole shape", 5),
    Term("whole course", 5),
)


@dataclass(frozen=True)
class Layout:
    """A window is four spans that end at the row, each as the means of a few bins, newest first."""

    window: int
    readings: int

    @cached_property
    def quarter(self) -> int:
        return self.window // 4

    @cached_property
    def spans(self) -> tuple[int, ...]:
        return SHORT, self.quarter, self.window // 2, self.window

    @cached_property
    def bins(self) -> tuple[int, ...]:
        most = 32 if self.readings <= 2 else 16 if self.readings <= 4 else 8 if self.readings <= 8 else 4
        return SHORT, *(min(span, most) for span in self.spans[1:])

    @cached_property
    def stages(self) -> tuple[int, ...]:
        """How many rows in a run may be known, the row included. A row without a time counts as none."""
        return 0, 1, *self.spans

    @cached_property
    def row_values(self) -> int:
        return (sum(self.bins) + len(PLANES)) * self.readings
