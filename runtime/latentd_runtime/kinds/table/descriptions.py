"""A schema in words, for `train`, `inspect` and the report."""

from __future__ import annotations

from latentd.values import listing
from latentd_runtime.schema import CategoryColumn, ColumnSchema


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
    return "; ".join([*parts, "some missing"] if column.has_missing else parts)
