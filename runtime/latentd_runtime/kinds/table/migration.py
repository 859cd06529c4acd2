"""A table's schema of format 1."""

from __future__ import annotations

from latentd_runtime.kinds.table.schema import CategoryColumn, TableSchema


def from_format_1(schema: TableSchema) -> None:
    """Its categories such as `$1000` need nothing: any model matches a number however it is written."""
    schema.missing = list(dict.fromkeys([*schema.missing, "None"]))
    for column in schema.columns:
        column.name = repaired(column.name)
        if isinstance(column, CategoryColumn):
            known = set(column.categories)
            column.categories = [text if repaired(text) in known else repaired(text) for text in column.categories]


def repaired(text: str) -> str:
    """Its trainer took some UTF-8 files for Windows-1252."""
    try:
        return text.encode("cp1252").decode()
    except UnicodeError:
        return text
