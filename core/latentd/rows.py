"""`Rows`: a tensor, named columns or encoded images. Each has a length and can be sliced."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from latentd.errors import InvalidInput

Array: TypeAlias = NDArray[Any]

# Stands in a column for a record that lacks the key. Unlike None, it is an error.
ABSENT = object()
# Up to here, a loop over cells is quicker than any preparation.
FEW_CELLS = 16


@dataclass(slots=True)
class Cells:
    """A column of text or mixed values. With `codes`, row i is `values[codes[i]]` and -1 is missing."""

    values: Sequence[Any]
    codes: Array | None = None

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def __getitem__(self, rows: slice) -> Cells:
        if self.codes is None:
            return Cells(self.values[rows])
        part = Cells(self.values, self.codes[rows])
        # A small slice must not drag a large dictionary along.
        return Cells(part.tolist()) if len(part) < len(self.values) else part

    def coded(self) -> Cells:
        """With each distinct cell once, if these are many cells of text and gaps."""
        if self.codes is not None or len(self.values) <= FEW_CELLS:
            return self
        kinds = set(map(type, self.values))
        # Equal cells of other types differ in meaning, as True and 1 do. A float is mostly pandas' NaN.
        if not (kinds & {str, bytes} and kinds <= {str, bytes, float, type(None)}):
            return self
        indexes = {cell: index for index, cell in enumerate(dict.fromkeys(self.values))}
        return Cells(list(indexes), np.fromiter(map(indexes.__getitem__, self.values), np.int32, len(self.values)))

    def tolist(self) -> list[Any]:
        if self.codes is None:
            return list(self.values)
        return [self.values[code] if code >= 0 else None for code in self.codes.tolist()]


Column: TypeAlias = Array | Cells


@dataclass(slots=True)
class Table:
    columns: dict[str, Column]
    count: int

    @staticmethod
    def checked(columns: dict[str, Column]) -> Table:
        count = len(next(iter(columns.values()), ()))
        for name, column in columns.items():
            if len(column) != count:
                raise InvalidInput(f"it has {len(column)} values, but the first has {count}", column=name)
        return Table(columns, count)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: slice) -> Table:
        count = len(range(*rows.indices(self.count)))
        return Table({name: column[rows] for name, column in self.columns.items()}, count)


@dataclass(slots=True)
class Images:
    """The contents of image files. `names` are for messages, and stay in this process."""

    files: Sequence[bytes]
    names: Sequence[str | None] = ()

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: slice) -> Images:
        return Images(self.files[rows], self.names[rows])


Rows: TypeAlias = Array | Table | Images


def take(rows: Rows, indexes: Array) -> Rows:
    if isinstance(rows, np.ndarray):
        taken: Array = rows[indexes]
        return taken
    if isinstance(rows, Images):
        return Images([rows.files[row] for row in indexes], [rows.names[row] for row in indexes] if rows.names else ())
    return Table({name: take_column(column, indexes) for name, column in rows.columns.items()}, len(indexes))


def take_column(column: Column, indexes: Array) -> Column:
    if isinstance(column, np.ndarray):
        taken: Array = column[indexes]
        return taken
    if column.codes is None:
        return Cells([column.values[row] for row in indexes.tolist()])
    return Cells(column.values, column.codes[indexes])[:]


def layout_of(rows: Rows) -> object:
    """Equal for rows that `concatenate` can join without changing a value."""
    if isinstance(rows, np.ndarray):
        return rows.dtype, rows.shape[1:]
    if isinstance(rows, Table):
        return tuple((name, getattr(column, "dtype", None)) for name, column in rows.columns.items())
    return Images


def concatenate(parts: Sequence[Rows]) -> Rows:
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, np.ndarray):
        return np.concatenate(cast(Sequence[Array], parts))
    if isinstance(first, Images):
        return Images([file for part in cast(Sequence[Images], parts) for file in part.files])
    tables = cast(Sequence[Table], parts)
    columns = {name: join_columns([table.columns[name] for table in tables]) for name in first.columns}
    return Table(columns, sum(map(len, tables)))


def join_columns(parts: Sequence[Column]) -> Column:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(cast(Sequence[Array], parts))
    coded = [(part.values, part.codes) for part in parts if isinstance(part, Cells) and part.codes is not None]
    if len(coded) == len(parts):
        starts = accumulate((len(values) for values, _ in coded), initial=0)
        shifted = [np.where(codes < 0, -1, codes + start) for (_, codes), start in zip(coded, starts, strict=False)]
        return Cells(list(chain.from_iterable(values for values, _ in coded)), np.concatenate(shifted))
    return Cells(list(chain.from_iterable(part.tolist() for part in parts)))


def size_in_bytes(rows: Rows) -> int:
    """Roughly what the rows weigh on the wire."""
    if isinstance(rows, np.ndarray):
        return rows.nbytes
    if isinstance(rows, Table):
        return 8 * rows.count * len(rows.columns)
    return sum(map(len, rows.files))
