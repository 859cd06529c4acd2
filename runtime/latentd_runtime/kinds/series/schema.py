"""What a series looks like: a table, its time, its groups, and how far back the model looks."""

from __future__ import annotations

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from latentd.values import listing
from latentd_runtime.inputs import Size, Summary
from latentd_runtime.kinds.table.schema import NumberColumn, TableSchema

# Times are counted in ticks: microseconds, or millionths where a column holds plain numbers.
SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR

DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]
Part: TypeAlias = Literal["year", "month", "day", "day of the year", "hour", "minute", "second"]


class Time(Struct, omit_defaults=True):
    columns: Annotated[list[str], Meta(min_length=1)]  # one, a date and a time of day, or a date's parts
    parts: list[Part] = []  # what each column is, for a date in parts
    order: DateOrder = "dmy"  # of a date such as 01/02/03
    # What a number in the column is: a date's digits run together, Unix time, or a count of anything.
    numbers: Literal["digits", "unix", "count"] = "unix"
    offset: int | None = None  # seconds ahead of UTC, if the training rows said so

    @property
    def has_dates(self) -> bool:
        return self.numbers != "count"


class SeriesSchema(TableSchema, tag="series", tag_field="kind", kw_only=True):
    time: Time
    group: str = ""
    step: Size = 1  # the usual ticks from one row to the next
    gap: Size = 1  # after a longer step, the rows before it are no context
    window: Literal[32, 64, 128, 256, 512] = 32
    season: Literal["", "daily", "weekly"] = ""
    totals: tuple[NumberColumn, ...] = ()  # that rise so evenly that the table leaves them out

    @property
    def with_totals(self) -> TableSchema:
        return TableSchema([*self.columns, *self.totals], missing=self.missing)

    def summary(self) -> Summary:
        heading, entries, _ = super().summary()
        roles = dict.fromkeys(self.time.columns, "the time") | {self.group: "the group"}
        roles |= {column.name: "a running total" for column in self.totals}
        return Summary(
            f"{self.describe()}\n{heading}",
            [(name, roles.get(name, text)) for name, text in entries],
            "in a row without a time, ",
        )

    def describe(self) -> str:
        return (
            f"A series in the order of {listing(self.time.columns)}"
            + (f", for each {self.group!r}" if self.group else "")
            + f": a row every {_duration(self.step) if self.time.has_dates else f'{self.step / SECOND:g}'}"
            + f", judged by the last {self.window}"
            + (f" and by a {self.season} season." if self.season else ".")
        )


def _duration(ticks: int) -> str:
    units = (("day", DAY), ("hour", HOUR), ("minute", 60 * SECOND))
    name, size = next((unit for unit in units if ticks >= unit[1]), ("second", SECOND))
    return name if ticks == size else f"{ticks / size:.3g} {name}s"
