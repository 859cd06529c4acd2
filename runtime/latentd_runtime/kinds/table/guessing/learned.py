"""What model.json holds beside the guesser's graph. Columns are indexes, and cells are as the graphs take them."""

from __future__ import annotations

from typing import TypeAlias

from msgspec import Struct

from latentd_runtime.kinds.table.schema import ColumnSchema

STRANGE = 0.01  # a p-value


class Ranks(Struct, array_like=True):
    """A number column's distribution. A spike takes up a stretch of the standard normal's axis, which is as long
    as the value is common, and any other listed value a point. What lies between two values lies evenly there."""

    values: list[float]
    starts: list[float]
    ends: list[float]
    steps: list[float]  # the precision of what lies between each value and the next, or 0


class Lookup(Struct, tag="lookup", tag_field="rule"):
    """Where `source` holds one of the keys, `target` holds that key's value. None is a gap."""

    source: int
    target: int
    keys: list[float | None]
    values: list[float | None]


class Order(Struct, tag="order", tag_field="rule"):
    smaller: int
    larger: int
    strict: bool


class Sum(Struct, tag="sum", tag_field="rule"):
    """The weighted columns add up to `total`. The last is the one that is worked out from the others."""

    columns: list[int]
    weights: list[float]
    total: float


class Product(Struct, tag="product", tag_field="rule"):
    """The third column is `factor` times the first, times or over the second."""

    columns: list[int]
    factor: float
    divides: bool


Rule: TypeAlias = Lookup | Order | Sum | Product


class Guessing(Struct):
    ranks: list[Ranks]  # for each number column
    components: int  # of a number's mixture
    labelled: bool  # the label is one more column, after the schema's
    order: list[int]  # in which columns are drawn
    rules: list[Rule]
    columns: list[ColumnSchema] | None = None  # where the graphs don't see the schema's own, as in a fleet
    redrawn: float = 0.0  # the chance that a sample which scores as strange is drawn again
