"""Which columns hold the time, and how they spell it."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Mapping
from typing import cast, get_args

import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import Array, Column, Table, take_column
from latentd.values import key_of, match_name, number_of, require_name, text_of
from latentd_runtime.kinds.series import dates
from latentd_runtime.kinds.series.schema import DateOrder, Part, Time
from latentd_runtime.kinds.series.times import NEVER, NO_OFFSET, TimeCodec, Times
from latentd_runtime.kinds.table.schema import DATE, DATE_PARTS

log = logging.getLogger("latentd")

_SAMPLED_CELLS = 200
_UNIX_TIMES = [(3e8 * unit, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]  # of the years 1979 to 2096
_NUMBERS_FIRST = re.compile(r"\d\d?([-/.])\d\d?\1\d\d")


def candidates(rows: Table, left_out: Mapping[str, str]) -> Iterator[Time]:
    """From the columns that a table leaves out as dates. The most exact come first."""
    dated = [name for name, reason in left_out.items() if reason == DATE and name in rows.columns]
    clocks = [name for name in dated if _holds_times_of_day(rows.columns[name])]
    for name in (name for name in dated if name not in clocks):
        yield from (Time([name, clock]) for clock in clocks[:1])
        yield Time([name], numbers=_meaning_of_numbers(rows.columns[name]))  # type: ignore[arg-type]
    parts = {part: name for part in get_args(Part) for name, why in left_out.items() if why == DATE_PARTS[part]}
    if "year" in parts and len(parts) > 1:
        yield Time(list(parts.values()), cast(list[Part], list(parts)))


def named(rows: Table, typed: str) -> Time:
    """One column, or several with commas between: a date and a time of day, or a date's parts from the year down."""
    names = [typed] if match_name(typed, rows.columns) else [name.strip() for name in typed.split(",")]
    names = [require_name(name, rows.columns) for name in names]
    parts: list[Part] = ["year", "month", "day", "hour", "minute", "second"]
    if len(names) > len(parts):
        raise InvalidInput(f"--time takes at most {len(parts)} columns: {', '.join(parts)}")
    if len(names) == 2 and _holds_times_of_day(rows.columns[names[1]]):
        return Time(names)
    if len(names) > 1:
        return Time(names, parts[: len(names)])
    if _holds_times_of_day(rows.columns[names[0]]):
        raise InvalidInput("it holds times of day, which need a date: name both, as in --time Date,Time", column=typed)
    return Time(names, numbers=_meaning_of_numbers(rows.columns[names[0]]))  # type: ignore[arg-type]


def read_times(rows: Table, time: Time, markers: list[str]) -> tuple[Time, Times]:
    """Also settles the order of a date such as 01/02/03, as the one that gives the smoothest course, and the zone."""
    columns = [rows.columns[name] for name in time.columns]
    spelled = [] if time.parts else [match for text in _sample(columns[0]) if (match := _NUMBERS_FIRST.match(text))]
    # Where nothing else decides, the first is taken. Dates with dots never have the month first.
    orders: list[DateOrder] = ["dmy", "ymd"] if spelled and spelled[0][1] == "." else ["dmy", "mdy", "ymd"]
    readings = []
    for order in orders if spelled else [time.order]:
        times = TimeCodec(Time(time.columns, time.parts, order, time.numbers), markers).read(columns)
        steps = np.abs(np.diff(times.ticks[times.ticks != NEVER]).astype(np.float64))
        readings.append(((len(times.errors), float(steps.sum())), order, times))
    best, order, times = min(readings, key=lambda reading: (reading[0], reading[1] != time.order))
    if [fit for fit, other, _ in readings if other != "ymd"] == [best] * 2 and not times.errors:
        log.warning(
            "%r does not show whether the day or the month comes first; taking it as %s", time.columns[0], order
        )
    given = times.offsets[times.offsets != NO_OFFSET]
    time = Time(
        time.columns, time.parts, order, time.numbers, int(np.sort(given)[len(given) // 2]) if len(given) else None
    )
    return time, TimeCodec(time, markers).read(columns) if time.offset and len(given) < len(times.ticks) else times


def _sample(column: Column) -> list[str]:
    rows: Array = np.arange(0, len(column), max(1, len(column) // _SAMPLED_CELLS))
    return [text_of(cell).strip() for cell in take_column(column, rows).tolist() if key_of(cell) is not None]


def _holds_times_of_day(column: Column) -> bool:
    texts = _sample(column)
    clocks = [text for text in texts if dates.is_time_of_day(text) and number_of(text) is None]
    # 10.03.04 could be either, but some of a column's times of day would be no date.
    dotted = [text for text in clocks if re.fullmatch(r"\d\d?\.\d\d\.\d\d", text)]
    if dotted and all(_is_date(text) for text in dotted):
        return False
    return len(clocks) > 0.8 * len(texts)


def _is_date(text: str) -> bool:
    try:
        dates.parse(text, "dmy")
    except ValueError:
        return False
    return True


def _meaning_of_numbers(column: Column) -> str:
    texts = _sample(column)
    numbers = [number for text in texts if (number := number_of(text.lower())) is not None]
    if 2 * len(numbers) <= len(texts):
        return "unix"
    try:
        if all(1900 <= dates.from_digits(text_of(number)).year <= 2100 for number in numbers):
            return "digits"
    except ValueError:
        pass
    return "unix" if any(low < min(numbers) and max(numbers) < high for low, high in _UNIX_TIMES) else "count"
