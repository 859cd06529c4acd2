"""What the operations return."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from latentd.errors import InvalidInput
from latentd.frames import Tabular
from latentd.rows import Array

# Rows in the user's units: an array, or a dict of columns for a model trained on a table.
UserRows: TypeAlias = Array | dict[str, Array]


class _Triple(NamedTuple):
    column: str
    observed: float | str | None
    expected: float | str | None


class Cause(_Triple):
    """A column to blame. None stands for a missing value. It unpacks into three, and a number also has its usual
    range, from `low` to `high`."""

    low: float | None = None
    high: float | None = None

    def __new__(cls, column: str, observed: Any, expected: Any, low: Any = None, high: Any = None) -> Self:
        cause = tuple.__new__(cls, (column, observed, expected))
        if low is not None:
            cause.low, cause.high = low, high
        return cause

    def __repr__(self) -> str:
        return f"Cause({', '.join(f'{name}={value!r}' for name, value in self.as_json().items())})"

    def as_json(self) -> dict[str, Any]:
        return {"column": self[0], "observed": self[1], "expected": self[2], "low": self.low, "high": self.high}


def cause_columns(causes: Sequence[Sequence[Cause]], ranks: int) -> dict[str, list[Any]]:
    """`cause_1`, `observed_1`, `expected_1` and so on. Where a row has fewer causes, the rest are None."""
    return {
        f"{name}_{rank + 1}": [row[rank][position] if rank < len(row) else None for row in causes]
        for rank in range(ranks)
        for position, name in enumerate(("cause", "observed", "expected"))
    }


def range_columns(causes: Sequence[Sequence[Cause]], ranks: int) -> dict[str, list[float | None]]:
    """`low_1`, `high_1` and so on."""
    return {
        f"{name}_{rank + 1}": [getattr(row[rank], name) if rank < len(row) else None for row in causes]
        for rank in range(ranks)
        for name in ("low", "high")
    }


class Box(NamedTuple):
    """In the pixels of the upright image as it was given. As in a slice, `right` and `bottom` are just outside."""

    left: int
    top: int
    right: int
    bottom: int


class Incident(NamedTuple):
    """A stretch of a series that is worth one alert. Its group and start identify it from call to call."""

    group: str | None
    start: datetime | float  # a number where the time column holds plain numbers
    end: datetime | float  # so far, while it is open
    open: bool
    rows: int
    p_value: float
    causes: list[Cause]

    def as_json(self) -> dict[str, Any]:
        times = {
            name: moment.isoformat() for name in ("start", "end") if isinstance(moment := getattr(self, name), datetime)
        }
        return {**self._asdict(), **times, "causes": [cause.as_json() for cause in self.causes]}


class Course(NamedTuple):
    """How a call's rows lay in time."""

    newest_first: bool  # they came in that order, and were judged from the last to the first
    first_time: float  # the earliest, in seconds since 1970 or as the column's own number; NaN if there is none
    late_rows: int  # older than their series' latest row
    opened_at: list[int]  # the row at which each new incident was raised


def latest_reports(incidents: Iterable[Incident]) -> list[Incident]:
    """Each incident once, as it was last reported."""
    return list({(incident.group, incident.start): incident for incident in incidents}.values())


@dataclass(slots=True)
class Scores(Tabular):
    """One entry per row. Where `error` is set, the numbers are NaN."""

    score: Array
    p_value: Array
    anomaly: Array
    reconstruction_error: Array
    model_version: str
    causes: list[list[Cause]] | None = None
    heatmap: Array | None = None
    error: list[str | None] | None = None
    boxes: list[list[Box]] | None = None  # none for an image that is not flagged
    # For a series, and of the call as a whole:
    state: bytes | None = None
    incidents: list[Incident] | None = None  # those that were open during any of these rows
    course: Course | None = None
    index: Any = field(default=None, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: slice) -> Scores:
        return Scores(
            self.score[rows],
            self.p_value[rows],
            self.anomaly[rows],
            self.reconstruction_error[rows],
            self.model_version,
            None if self.causes is None else self.causes[rows],
            None if self.heatmap is None else self.heatmap[rows],
            None if self.error is None else self.error[rows],
            None if self.boxes is None else self.boxes[rows],
        )

    def taken(self, rows: Array) -> Scores:
        def own(values: Any) -> Any:
            if isinstance(values, list):
                return [values[row] for row in rows.tolist()]
            return values[rows] if isinstance(values, np.ndarray) else values

        part = self[:]
        return Scores(*(own(getattr(part, each.name)) for each in fields(part)))

    def columns(self) -> dict[str, Any]:
        columns = {name: getattr(self, name) for name in ("score", "p_value", "anomaly", "reconstruction_error")}
        causes = self.causes or ()
        ranks = max(map(len, causes), default=0)
        columns |= cause_columns(causes, ranks) | range_columns(causes, ranks)
        return columns | {name: value for name in ("boxes", "error") if (value := getattr(self, name)) is not None}

    def heading(self) -> str:
        incidents = "" if self.incidents is None else f", {len(self.incidents):,} incidents"
        return f"{len(self):,} rows, {self.anomaly.sum():,} flagged{incidents}; model version {self.model_version}"

    @property
    def incidents_opened(self) -> int:
        return len(self.course.opened_at) if self.course else 0

    def mark(self, row: int, error: InvalidInput) -> None:
        """Replace a row's results with its error."""
        self.error = self.error or [None] * len(self)
        # Without the row's number, so that it reads the same however the call was split or merged.
        self.error[row] = str(InvalidInput(error.problem, column=error.column))
        self.score[row] = self.p_value[row] = self.reconstruction_error[row] = np.nan
        self.anomaly[row] = False
        if self.causes is not None:
            self.causes[row] = []
        if self.heatmap is not None:
            self.heatmap[row] = np.nan
        if self.boxes is not None:
            self.boxes[row] = []


@dataclass(slots=True)
class Codes(Tabular):
    """Each row's posterior over the latent space."""

    mean: Array
    log_variance: Array
    model_version: str
    index: Any = field(default=None, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, rows: slice) -> Codes:
        return Codes(self.mean[rows], self.log_variance[rows], self.model_version)

    def columns(self) -> dict[str, Any]:
        parts = {"mean": self.mean, "log_variance": self.log_variance}
        return {f"{name}_{at}": column for name, codes in parts.items() for at, column in enumerate(codes.T.copy())}

    def heading(self) -> str:
        return f"{len(self):,} codes of {self.mean.shape[1]}; model version {self.model_version}"


@dataclass(slots=True)
class Decoded:
    """Rows from the decoder. Callers get `rows` alone; the version is for the wire."""

    rows: UserRows
    model_version: str

    def __getitem__(self, rows: slice) -> Decoded:
        if isinstance(self.rows, dict):
            return Decoded({name: column[rows] for name, column in self.rows.items()}, self.model_version)
        return Decoded(self.rows[rows], self.model_version)


@dataclass(slots=True)
class Samples(Tabular):
    rows: UserRows
    latent: Array
    seed: int
    model_version: str
    index: Any = field(default=None, repr=False, compare=False)

    def columns(self) -> dict[str, Any]:
        if isinstance(self.rows, dict):
            return self.rows
        return (
            {"rows": list(self.rows)}
            if self.rows.ndim > 2
            else {str(at): column for at, column in enumerate(self.rows.T)}
        )

    def heading(self) -> str:
        return f"{len(self.latent):,} samples with seed {self.seed}; model version {self.model_version}"


@dataclass(slots=True)
class ModelInfo:
    """What a model takes and what it can do."""

    name: str
    model_version: str
    operations: list[str]
    input: str  # "table", "array" or "image"
    shape: list[int]  # of one row; empty for a table
    dtype: str
    columns: list[str]
    text_columns: list[str]
    latent_size: int
    labels: list[str]
    conditional: bool
    label_column: str
    normal_labels: list[str]
    false_alarm_rate: float
    device: str
    decimal: str  # "point" or "comma" if training was told, and otherwise empty
    time_columns: list[str]  # what puts a series' rows in order
    group_column: str


@dataclass(slots=True)
class ModelList:
    models: list[ModelInfo]


Result: TypeAlias = Scores | Codes | Decoded | Samples | ModelInfo | ModelList
R = TypeVar("R", bound=Result)


def join_results(parts: Sequence[R]) -> R:
    """The answer to a call, from the answers to its consecutive parts."""
    values = (_join([getattr(part, each.name) for part in parts]) for each in fields(parts[0]))
    return type(parts[0])(*values)


def _join(values: list[Any]) -> Any:
    first = values[0]
    if isinstance(first, np.ndarray):
        return np.concatenate(values)
    if isinstance(first, dict):
        return {name: np.concatenate([value[name] for value in values]) for name in first}
    return list(chain.from_iterable(values)) if isinstance(first, list) else first


def text_array(cells: Sequence[str | None]) -> Array:
    return np.array([cell or "" for cell in cells], object)
