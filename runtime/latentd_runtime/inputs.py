"""What the kinds' schemas and codecs share."""

from __future__ import annotations

from typing import Annotated, NamedTuple, Protocol

import numpy as np
from msgspec import Meta

from latentd.errors import InvalidInput
from latentd.results import UserRows
from latentd.rows import Array, Rows, Table

Size = Annotated[int, Meta(gt=0)]


class Summary(NamedTuple):
    """A schema in words."""

    heading: str
    entries: list[tuple[str, str]]
    threshold_scope: str = ""  # where the calibration's threshold does not hold for every row


class Codec(Protocol):
    """Users' rows to the tensor that the graphs take, and back."""

    def read(self, rows: Rows, mark_bad_rows: bool = False) -> Tensorised: ...

    def write(self, tensor: Array) -> UserRows: ...


class Tensorised(NamedTuple):
    """Rows as the graphs take them. A bad row holds harmless values, and has an entry in `errors`."""

    tensor: Array
    errors: dict[int, InvalidInput]

    def checked(self) -> Array:
        if self.errors:
            raise self.errors[min(self.errors)]
        return self.tensor


def describe(rows: Rows) -> str:
    if isinstance(rows, np.ndarray):
        return f"{rows.dtype} {list(rows.shape)}"
    return "named columns" if isinstance(rows, Table) else "encoded images"


def batch_shape(row_shape: list[int]) -> str:
    return f"[{', '.join(['N', *map(str, row_shape)])}]"


def rows_where(bad: Array, every: bool) -> list[int]:
    """The rows with any true entry: all of them, or just the first."""
    rows: list[int] = np.flatnonzero(bad.any(axis=tuple(range(1, bad.ndim))))[: None if every else 1].tolist()
    return rows
