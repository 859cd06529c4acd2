"""A call to a model as plain data, which a client can merge or split and the runtime can answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from latentd.errors import InvalidInput
from latentd.rows import Rows, Table, layout_of

T = TypeVar("T")

# Each answer row of these depends on the same input row alone.
ROW_WISE = frozenset({"score", "encode", "decode", "reconstruct"})
NO_ROWS = Table({}, 0)


class Options(NamedTuple):
    """Named as the request fields are on the wire. Each method reads its own."""

    explain: int = 0
    heatmap: bool = False
    mark_bad_rows: bool = False
    false_alarm_rate: float | None = None
    steps: int = 0
    seed: int | None = None
    prior: str = "fitted"


DEFAULTS = Options()


@dataclass(slots=True)
class Call(Generic[T]):
    """`T` is what the caller gets back."""

    method: str
    rows: Rows
    count: int  # of rows in the answer
    options: Options = DEFAULTS
    labels: Sequence[str] = ()  # none, one for all rows, or one for each
    offset: int = 0

    @property
    def splittable(self) -> bool:
        return self.count > 1 and (self.method in ROW_WISE or self.method == "sample")

    def part(self, start: int, stop: int) -> Call[T]:
        stop = min(stop, self.count)
        labels = self.labels[start:stop] if len(self.labels) > 1 else self.labels
        if self.method == "sample":
            return replace(self, count=stop - start, labels=labels, offset=self.offset + start)
        return replace(self, rows=self.rows[start:stop], count=stop - start, labels=labels)

    def merge_key(self) -> object:
        """Equal for calls whose rows can travel as one call; None if this one can't."""
        if self.method not in ROW_WISE or len(self.labels) > 1:
            return None
        return self.method, self.options, self.labels, layout_of(self.rows)


def check_rate(rate: float) -> float:
    if not isinstance(rate, float | int) and not hasattr(rate, "dtype"):
        raise InvalidInput(f"false_alarm_rate must be a number, not {type(rate).__name__}")
    if not 0 < rate < 1:
        raise InvalidInput(f"false_alarm_rate must be above 0 and below 1 (0.01 is 1%), not {rate}")
    return float(rate)
