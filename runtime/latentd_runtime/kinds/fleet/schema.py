"""What a model of a fleet knows of its groups."""

from __future__ import annotations

from msgspec import Struct

from latentd_runtime.inputs import Summary
from latentd_runtime.kinds.table.schema import CategoryColumn, TableSchema


class FleetSchema(TableSchema, tag="fleet"):
    """The last column is the group."""

    @property
    def group(self) -> CategoryColumn:
        column = self.columns[-1]
        assert isinstance(column, CategoryColumn)
        return column

    def summary(self) -> Summary:
        heading, entries, _ = super().summary()
        name = self.group.name
        return Summary(heading, [(key, f"the group; {text}" if key == name else text) for key, text in entries])


class Baseline(Struct, omit_defaults=True):
    """One group's normal. The lists of numbers have an entry for each number column."""

    rows: int
    centres: list[float]
    spreads: list[float]
    whitening: list[float] = []  # a lower triangle, row by row; none for a wide table
    spellings: list[tuple[int, float, float]] = []  # a number column, a rounded value and what it stands for
    counts: list[dict[int, int]] = []  # of each category column's categories
    # The group's scores are stretched and shifted, so that the model's one threshold is right for it.
    stretch: float = 1.0
    shift: float = 0.0


class Fleet(Struct):
    baselines: dict[int, Baseline]  # by index among the group's categories; -1 for rows without a group
    others: Baseline  # for groups with too few rows
    expects_new_groups: bool  # if not, a group that it has never seen is an alarm
