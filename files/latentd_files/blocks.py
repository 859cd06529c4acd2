"""A run of rows from one source, and what a reader is asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from latentd.errors import InvalidInput
from latentd.numerals import Marks
from latentd.packing import pack_column
from latentd.results import ModelInfo
from latentd.rows import Array, Column, Rows, Table
from latentd.values import name_key, require_name

BLOCK_ROWS = 65_536
BLOCK_BYTES = 8 * 2**20
MOST_COLUMNS = 20_000
LABEL = "label"  # what `--keep` calls the labels that come with arrays and images
EMPTY, NOTES, PADDING = "empty line(s)", "line(s) of notes", "run(s) of NUL padding"


class Skipped(Counter[str]):
    """How many of a file's lines are not rows, by kind. An `(s)` in a kind is its plural."""

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {kind.replace('(s)', 's' * (count > 1))}" for kind, count in (+self).items())


@dataclass(frozen=True)
class ReadPlan:
    """Which columns to make rows of, and how. Names match in any case and spacing."""

    columns: Collection[str] | None = None  # None for all
    without: Collection[str] = ()
    as_text: Collection[str] = ()
    beside: Collection[str] = ()  # read as they were typed, to be kept or used as labels
    usual_decimal: str | None = None  # for a file that does not tell
    optional: Collection[str] = ()  # made rows of too, as they were typed, where the file has them
    by_model: bool = False  # so each column that is not text is known to hold numbers

    @staticmethod
    def by(model: ModelInfo, beside: Collection[str] = ()) -> ReadPlan:
        """The model, and no block's content, decides each column's type."""
        columns = None if model.shape else model.columns
        optional = [name for name in (*model.time_columns, model.group_column) if name]
        return ReadPlan(columns, (), [*model.text_columns, *optional], beside, model.decimal, optional, True)

    @cached_property
    def _keys(self) -> list[set[str]]:
        return [
            set(map(name_key, names or ()))
            for names in ([*(self.columns or ()), *self.optional], self.without, self.as_text, self.beside)
        ]

    @property
    def by_name(self) -> bool:
        """Whether the header can be known by its names. Columns called 0, 1, 2 are more likely to have none."""
        return any(not (name.isdecimal() and int(name) < 1000) for name in self.columns or ())

    def makes_rows_of(self, name: str) -> bool:
        key = name_key(name)
        return (self.columns is None or key in self._keys[0]) and key not in self._keys[1]

    def is_text(self, name: str) -> bool:
        return name_key(name) in self._keys[2]

    def reads(self, name: str) -> bool:
        return self.makes_rows_of(name) or name_key(name) in self._keys[3]


@dataclass
class Block:
    source: str
    first_row: int
    rows: Rows
    progress: float = 1.0  # the share of the source that has been read
    typed: Mapping[str, Any] = field(default_factory=dict)  # a table's Arrow columns, as the file has them
    labels: Column | None = None  # those that come with the format
    unnamed: bool = False  # a table without a header, whose columns are named by position
    errors: dict[int, InvalidInput] = field(default_factory=dict)  # rows that hold nothing but gaps
    lines: Array | None = None  # each row's line in its file or sheet, counted from 1
    pages: Array | None = None  # each image's page in its file, counted from 0
    marks: Mapping[str, Marks] = field(default_factory=dict)  # how each column's numbers are written

    def __getitem__(self, rows: slice) -> Block:
        start, stop, _ = rows.indices(len(self.rows))
        return replace(
            self,
            first_row=self.first_row + start,
            rows=self.rows[rows],
            typed={name: column[rows] for name, column in self.typed.items()},
            labels=None if self.labels is None else self.labels[rows],
            lines=None if self.lines is None else self.lines[rows],
            pages=None if self.pages is None else self.pages[rows],
            errors={row - start: error.moved(-start) for row, error in self.errors.items() if start <= row < stop},
        )

    @contextmanager
    def placing_errors(self, only: Any = None) -> Iterator[None]:
        """Give an error about these rows, or about those at the indexes `only`, its place in the source."""
        try:
            yield
        except InvalidInput as error:
            error = error if only is None else error.among(only)
            names = getattr(self.rows, "names", ())
            if names and error.row is not None:
                raise InvalidInput(error.problem, source=names[error.row]) from None
            raise error.moved(self.first_row, self.source) from None

    def raise_first_error(self) -> None:
        if self.errors:
            raise self.errors[min(self.errors)]

    def column(self, name: str) -> Column:
        """A column by the user's name for it, whether or not the model reads it."""
        if isinstance(self.rows, Table):
            names = {**self.rows.columns, **self.typed}
            match = require_name(name, names)
            return self.rows.columns[match] if match in self.rows.columns else pack_column(self.typed[match])
        if self.labels is not None and name_key(name) in (LABEL, "y"):
            return self.labels
        if isinstance(self.rows, np.ndarray) and self.rows.ndim == 2 and name.isdecimal():
            return self.rows[:, int(require_name(name, [str(index) for index in range(self.rows.shape[1])]))]
        hint = f"; its labels are called {LABEL!r}" if self.labels is not None else ""
        raise InvalidInput(f"this data has no named columns{hint}", column=name)
