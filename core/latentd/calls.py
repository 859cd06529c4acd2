"""A call to a model as plain data, and the record that says how its operation splits, merges and travels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

from latentd.errors import InvalidInput
from latentd.results import Decoded
from latentd.rows import Array, Rows, Table, layout_of

T = TypeVar("T")

NO_ROWS = Table({}, 0)


class Options(NamedTuple):
    """Each operation reads its own."""

    explain: int = 0
    heatmap: bool = False
    boxes: bool = False
    mark_bad_rows: bool = False
    false_alarm_rate: float | None = None
    alone: bool = False  # the rows have nothing to do with each other, even if they have times
    steps: int = 0
    seed: int | None = None
    prior: str = "fitted"
    given: tuple[tuple[str, float | str | None], ...] = ()


DEFAULTS = Options()


class Sizes(NamedTuple):
    """What a call's cost depends on, of its model."""

    row_values: int
    latent_size: int
    effort_per_value: float  # of turning one of the decoder's values into the user's units


class Cost(NamedTuple):
    answer_width: int  # how many values one row of the answer holds, at most
    effort_per_row: float  # of finishing and writing it, where one cell of a table is 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """All that clients and transports know of a method. The messages are those of `latent_service.proto`."""

    name: str  # also its field in a stream's item
    build: Callable[..., Call[Any]]  # the method as users call it, which checks its arguments
    rows_argument: str = "rows"  # which of those holds the input
    parameters: Mapping[str, Any] = field(default_factory=dict)  # those that travel as plain values, with their types
    part: Callable[[Call[Any], int, int], Call[Any]] | None = None  # the call for a run of the answer's rows
    cost: Callable[[Call[Any], Sizes], Cost] = lambda call, sizes: Cost(1, 0)
    write_request: Callable[[Any, Call[Any]], None] = lambda request, call: None
    read_request: Callable[[Any], Call[Any]]
    write_response: Callable[[Any, Any, bool], None]  # the message, the result, and whether arrays go as bytes
    read_response: Callable[[Any, Call[Any]], Any]
    arrays: Callable[[Any], dict[str, Array]] | None = None  # its result, for protocols of named tensors
    records: Callable[[Any], dict[str, Any]] | None = None  # the same for JSON, with an entry a row under "results"

    def __repr__(self) -> str:
        return self.name

    @property
    def rpc(self) -> str:
        return self.name.title().replace("_", "")

    @property
    def row_wise(self) -> bool:
        """Whether each row of the answer belongs to the same row of the input."""
        return self.part is rows_part


@dataclass(slots=True)
class Call(Generic[T]):
    """`T` is what the caller gets back."""

    operation: Operation
    rows: Rows
    count: int  # of rows in the answer
    options: Options = DEFAULTS
    labels: Sequence[str] = ()  # none, one for all rows, or one for each
    offset: int = 0
    state: bytes | None = None  # a series' past
    regrouped: bool = False  # made by merging or cutting calls, which is right only if rows are independent
    indivisible: bool = False  # to be sent as it is
    index: Any = None  # of the pandas frame that the rows came in, which its result keeps

    @property
    def splittable(self) -> bool:
        return self.count > 1 and self.operation.part is not None and not self.indivisible

    def part(self, start: int, stop: int) -> Call[T]:
        assert self.operation.part is not None
        stop = min(stop, self.count)
        labels = self.labels[start:stop] if len(self.labels) > 1 else self.labels
        return replace(self.operation.part(self, start, stop), count=stop - start, labels=labels, regrouped=True)

    def shown(self, result: Any) -> T:
        """The result as its caller gets it."""
        if type(result) is Decoded:
            return result.rows  # type: ignore[return-value]
        if self.index is not None:
            result.index = self.index
        return result  # type: ignore[no-any-return]

    def merge_key(self) -> object:
        """Equal for calls whose rows can travel as one call; None if this one can't."""
        if self.operation.part is not rows_part or len(self.labels) > 1 or self.state or self.indivisible:
            return None
        if self.options.seed is not None:  # each row draws by its place in the call
            return None
        return self.operation, self.options, self.labels, layout_of(self.rows)


def rows_part(call: Call[T], start: int, stop: int) -> Call[T]:
    return replace(call, rows=call.rows[start:stop], offset=call.offset + start)


def index_of(rows: Any) -> Any:
    return rows.index if hasattr(rows, "iloc") else None


def check_rate(rate: float) -> float:
    if not isinstance(rate, float | int) and not hasattr(rate, "dtype"):
        raise InvalidInput(f"false_alarm_rate must be a number, not {type(rate).__name__}")
    if not 0 < rate < 1:
        raise InvalidInput(f"false_alarm_rate must be above 0 and below 1 (0.01 is 1%), not {rate}")
    return float(rate)
