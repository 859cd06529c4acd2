"""What a model's table looks like.

The graphs take it as float64, with a column for each of the schema's: a number as it is, a category as its
index or `UNSEEN`, a missing value as NaN.
"""

from __future__ import annotations

import math
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from latentd.numerals import Marks
from latentd.values import listing
from latentd_runtime.inputs import Size, Summary

UNSEEN = -1.0
# Reasons in `left_out` that a time can be told by.
DATE = "a date or time"
DATE_PARTS = {
    part: f"the {part} of a date"
    for part in ("year", "quarter", "month", "week", "day", "day of the year", "hour", "minute", "second")
}

_MOST_LISTED_COLUMNS = 60

# The least and the most, of which either may be open.
Limits: TypeAlias = tuple[float | None, float | None]


class NumberColumn(Struct, tag="number", tag_field="kind", omit_defaults=True):
    name: str
    mean: float
    deviation: float  # never 0, even for a constant column
    low: float
    high: float
    decimals: int | None = None  # if the data has a fixed precision
    unit: str = ""  # typed beside each number, as in "12%"
    specials: list[float] = []  # far-out repeated values, each a state of its own
    has_missing: bool = False
    marks: Marks = Marks()  # for text such as "1,234", as the training data wrote it
    limits: Limits | None = None  # an ordinary number past them always raises an alarm

    @property
    def possible(self) -> tuple[float, float]:
        """The limits, with room for a value that has passed through float32 or some arithmetic."""
        least, most = self.limits or (None, None)
        return (
            -math.inf if least is None else least - self._room(least),
            math.inf if most is None else most + self._room(most),
        )

    def _room(self, limit: float) -> float:
        return min(1e-7 * abs(limit), 1e-3 * self.deviation) + 1e-9 * self.deviation


class CategoryColumn(Struct, tag="category", tag_field="kind", omit_defaults=True):
    name: str
    categories: list[str]  # most common first
    holds: Literal["text", "numbers", "booleans"] = "text"
    has_missing: bool = False


ColumnSchema: TypeAlias = NumberColumn | CategoryColumn


class TableSchema(Struct, tag="table", tag_field="kind"):
    columns: Annotated[list[ColumnSchema], Meta(min_length=1)]
    # Set for a model trained on an unnamed array, whose columns are named by their position.
    shape: list[Size] | None = None
    missing: list[str] = []  # the user's own markers
    left_out: dict[str, str] = {}  # column name to reason

    @property
    def text_columns(self) -> list[str]:
        return [column.name for column in self.columns if isinstance(column, CategoryColumn)]

    @property
    def decimal(self) -> str:
        """The usual decimal mark of its files, where a point in them is known not to be one."""
        return "comma" * any(
            isinstance(column, NumberColumn) and column.marks.thousands == "." for column in self.columns
        )

    def example_row(self) -> object:
        """As JSON holds it. None where it would be too long to show."""
        row = {
            column.name: column.categories[0] if isinstance(column, CategoryColumn) else float(f"{column.mean:.4g}")
            for column in self.columns
        }
        return row if len(row) <= _MOST_LISTED_COLUMNS else None

    def summary(self) -> Summary:
        columns = [(column.name, describe_column(column)) for column in self.columns]
        if len(columns) > _MOST_LISTED_COLUMNS:  # those that need a look are the ones that are not plain numbers
            odd = [entry for entry in columns if not entry[1].startswith("number") or ";" in entry[1]]
            odd = odd[:_MOST_LISTED_COLUMNS]
            columns = [*odd, (f"{len(columns) - len(odd)} others", "see latentd inspect --json")]
        return Summary("Columns:", [*columns, *((name, f"left out: {why}") for name, why in self.left_out.items())])


def describe_column(column: ColumnSchema) -> str:
    if isinstance(column, CategoryColumn):
        count = len(column.categories)
        parts = [f"{count} {'category' if count == 1 else 'categories'}: {listing(column.categories, most=5)}"]
    else:
        unit = f" in {column.unit}" if column.unit else ""
        parts = [
            f"number{unit}, "
            + (f"always {column.low:g}" if column.low == column.high else f"{column.low:g} to {column.high:g}")
        ]
        parts += [f"{special:g} is a state of its own" for special in column.specials]
        ends = zip(("below", "above"), column.limits or (), strict=False)
        if past := [f"{side} {limit:g}" for side, limit in ends if limit is not None]:
            parts[0] += f", never {' or '.join(past)}"
    return "; ".join([*parts, "some missing"] if column.has_missing else parts)
