"""What a model's rows look like.

The graphs take one tensor. For images it is the pixels. For a table it is float64 with a column for
each of the schema's: a number as it is, a category as its index or `UNSEEN`, a missing value as NaN.
"""

from __future__ import annotations

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

UNSEEN = -1.0

Size = Annotated[int, Meta(gt=0)]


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


class ImageSchema(Struct, tag="image", tag_field="kind"):
    height: Size
    width: Size
    channels: Literal[1, 3]
    dtype: Literal["uint8", "float32"] = "uint8"
    resizes: bool = False  # arrays of another size; encoded images are always resized

    @property
    def shape(self) -> list[int]:
        return [self.height, self.width] if self.channels == 1 else [self.height, self.width, 3]


Schema: TypeAlias = TableSchema | ImageSchema
