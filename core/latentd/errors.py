"""The errors that callers see, the same in process and over the wire."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Error(Exception):
    """The base of every latentd error."""


class InvalidInput(Error):
    """The rows, a file or an option is wrong. `row` counts from 0."""

    def __init__(
        self, problem: str, row: int | None = None, column: str | None = None, source: str | None = None
    ) -> None:
        super().__init__(problem, row, column, source)
        self.problem = problem
        self.row = row
        self.column = column
        self.source = source

    def __str__(self) -> str:
        place = [self.source] if self.source else []
        if self.row is not None:
            place.append(f"row {self.row} (counting from 0)" if self.source else f"row {self.row}")
        if self.column is not None:
            place.append(f"column {self.column!r}")
        return f"{', '.join(place)}: {self.problem}" if place else self.problem

    def moved(self, first_row: int, source: str | None = None) -> InvalidInput:
        """The same error, for rows that start at `first_row` of something larger."""
        row = None if self.row is None else self.row + first_row
        return InvalidInput(self.problem, row, self.column, source or self.source)

    def among(self, rows: Any) -> InvalidInput:
        """The same error, for rows that were taken from these places in something larger."""
        return InvalidInput(self.problem, None if self.row is None else int(rows[self.row]), self.column, self.source)


class Unsupported(Error):
    """This model, or this machine, can't do what was asked."""


class MissingExtra(Unsupported):
    """A package that the feature needs is not installed."""


class ModelNotFound(Error):
    """No model has that name or path."""


class ModelChanged(Error):
    """The model is not the version that the caller asked for."""


class Unauthenticated(Error):
    """The server did not accept the token."""


class Overloaded(Error):
    """The server has no room for the call. If the call alone is too large, `fits` rows would do."""

    def __init__(self, message: str, fits: int = 0) -> None:
        super().__init__(message)
        self.fits = fits


class Unavailable(Error):
    """No server could be reached, or it can't work at present."""


class DeadlineExceeded(Error):
    """The call's timeout passed."""


class RowsNotIndependent(Error):
    """A client merged or cut calls whose rows are a series. It sends them again whole, so no user sees this."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f'{error.name} is not installed. In the latentd checkout, run: pip install ".[{extra}]"'
        ) from None
