"""Results as tables: for pandas, and for a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any

_SHOWN_ROWS = 10
_SHOWN_COLUMNS = 30


class Tabular:
    """A result with an entry for each row."""

    __slots__ = ()
    index: Any  # that of the pandas frame that it answers, or None

    def columns(self) -> dict[str, Any]:
        """Named as in an output file."""
        raise NotImplementedError

    def heading(self) -> str:
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """A data frame, with the index of the one that was passed in."""
        import pandas

        return pandas.DataFrame(self.columns(), index=self.index)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """A dict for each row."""
        columns = self.columns()
        return iter(
            records_of({name: cells if isinstance(cells, list) else cells.tolist() for name, cells in columns.items()})
        )

    def _repr_html_(self) -> str:
        columns = dict(list(self.columns().items())[:_SHOWN_COLUMNS])
        names = range(_SHOWN_ROWS) if self.index is None else self.index[:_SHOWN_ROWS]
        rows = zip(names, *(column[:_SHOWN_ROWS] for column in columns.values()), strict=False)
        return html_table(self.heading(), ["", *columns], rows)


def records_of(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=False)) for row in zip(*columns.values(), strict=True)]


def html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(_brief(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return (
        f"<table><caption>{escape(caption)}</caption><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"
    )


def _brief(cell: Any) -> str:
    if getattr(cell, "ndim", 0):
        return f"{cell.dtype} {list(cell.shape)}"
    is_float = isinstance(cell, float) or getattr(getattr(cell, "dtype", None), "kind", "") == "f"
    return f"{cell:.4g}" if is_float else "" if cell is None else str(cell)
