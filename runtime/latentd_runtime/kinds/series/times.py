"""A table's time columns to ticks, and ticks back to what a person reads."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta, timezone
from typing import Any, NamedTuple

import numpy as np

from latentd.errors import InvalidInput
from latentd.rows import ABSENT, FEW_CELLS, Array, Column, Rows, Table
from latentd.values import key_of, match_name, number_of, text_of
from latentd_runtime.kinds.series import dates
from latentd_runtime.kinds.series.schema import DAY, SECOND, Time

# Ticks that no time has. Differences with them still fit 64 bits.
NEVER, _BAD = -(2**62), -(2**62) - 1
MOST_TICKS = 2**61
NO_OFFSET = 86_400
WEEK_SECONDS = 7 * 86_400

_EPOCH, _UTC_EPOCH, _TICK = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_FIRST, _LAST = ((moment - _EPOCH) // _TICK for moment in (datetime(1, 1, 3), datetime(9999, 12, 29)))
_SECOND = timedelta(seconds=1)
_FIRST_MONDAY = 4 * 86_400
# Unix times below these are in seconds, milliseconds and microseconds. Those above are in nanoseconds.
_UNIX_LIMITS, _UNIX_TICKS = [1e11, 1e14, 1e17], np.array([1e6, 1e3, 1, 1e-3])


class Times(NamedTuple):
    ticks: Array  # NEVER where a row has none
    offsets: Array  # the seconds ahead of UTC that each cell gave, or NO_OFFSET
    errors: dict[int, InvalidInput]


class TimeCodec:
    def __init__(self, time: Time, markers: Collection[str] = ()) -> None:
        self.time = time
        self._markers = set(map(key_of, markers)) | {None}

    def columns_in(self, rows: Rows) -> list[Column] | None:
        if not isinstance(rows, Table):
            return None
        names = [match_name(name, rows.columns) for name in self.time.columns]
        return None if None in names else [rows.columns[name] for name in names if name is not None]

    def read(self, columns: Sequence[Column]) -> Times:
        first = columns[0]
        held = first if isinstance(first, np.ndarray) or first.codes is not None else first.values
        offsets = np.full(len(first), NO_OFFSET)
        if len(columns) > 1:
            ticks, offsets = self._read_cells(list(zip(*(column.tolist() for column in columns), strict=True)))
        elif isinstance(held, np.ndarray) and held.dtype.kind == "M":
            ticks = np.where(np.isnat(held), NEVER, held.astype("datetime64[us]").astype(np.int64))
        elif isinstance(first, np.ndarray) and self.time.numbers != "digits":
            ticks = self._read_numbers(first.astype(np.float64))
        elif isinstance(first, np.ndarray) or first.codes is None:
            ticks, offsets = self._read_cells(first.tolist())
        else:
            ticks, offsets = self._read_cells(first.values)
            ticks, offsets = np.append(ticks, NEVER)[first.codes], np.append(offsets, NO_OFFSET)[first.codes]
        if self.time.offset and self.time.has_dates:  # a time that names no zone is in that of training
            ticks = ticks - (offsets == NO_OFFSET) * (ticks > NEVER) * self.time.offset * SECOND
        low, high = (_FIRST, _LAST) if self.time.has_dates else (-MOST_TICKS, MOST_TICKS)
        bad = (ticks != NEVER) & ((ticks <= low) | (ticks >= high))
        if not np.count_nonzero(bad):
            return Times(ticks, offsets, {})
        problem = "expected a date and time, as in 2024-01-31 15:30:00" if self.time.has_dates else "expected a number"
        errors = {row: InvalidInput(problem, row, self.time.columns[0]) for row in np.flatnonzero(bad).tolist()}
        return Times(np.where(bad, NEVER, ticks), offsets, errors)

    def clocks(self, times: Times) -> Array:
        """The second of the local week, from Monday."""
        own, trained = times.offsets, self.time.offset
        if trained is None:
            ahead = own * (own != NO_OFFSET)
        else:  # a row's own offset counts as daylight saving; any other is just another way to write the moment
            ahead = np.where((own != 0) & (trained != 0) & (np.abs(own - trained) <= 3600), own, trained)
        clocks: Array = (times.ticks // SECOND + ahead - _FIRST_MONDAY) % WEEK_SECONDS
        return clocks

    def shown(self, ticks: int, offset: int) -> datetime | float:
        if not self.time.has_dates:
            return ticks / SECOND
        ticks = min(max(ticks, _FIRST), _LAST)
        if offset == NO_OFFSET:
            return _EPOCH + (ticks + (self.time.offset or 0) * SECOND) * _TICK
        return (_UTC_EPOCH + ticks * _TICK).astimezone(timezone(timedelta(seconds=offset)))

    def example_cells(self) -> Sequence[object]:
        if self.time.parts:
            return [2000 if part == "year" else 1 for part in self.time.parts]
        return ["2000-01-01", "00:00"][: len(self.time.columns)] if self.time.has_dates else [0]

    def _read_numbers(self, numbers: Array) -> Array:
        unit = _UNIX_TICKS[np.searchsorted(_UNIX_LIMITS, np.abs(numbers))] if self.time.has_dates else SECOND
        ticks = np.nan_to_num(numbers).clip(-1e20, 1e20) * unit
        return np.where(np.isnan(numbers), NEVER, ticks.round().clip(-MOST_TICKS, MOST_TICKS).astype(np.int64))

    def _read_cells(self, cells: Sequence[Any]) -> tuple[Array, Array]:
        if len(cells) > FEW_CELLS and self.time.has_dates and (read := _read_iso(cells)):
            return read
        pairs = np.array(list(map(self._read_cell, cells)), np.int64).reshape(-1, 2)
        return pairs[:, 0], pairs[:, 1]

    def _read_cell(self, cell: Any) -> tuple[int, int]:
        try:
            moment = self._moment(cell)
        except (ValueError, OverflowError):
            cells = cell if type(cell) is tuple else (cell,)
            is_missing = any(part is ABSENT or key_of(part) in self._markers for part in cells)
            return NEVER if is_missing else _BAD, NO_OFFSET
        if isinstance(moment, float):
            return int(self._read_numbers(np.array(moment))), NO_OFFSET
        if (offset := moment.utcoffset()) is None:
            return (moment - _EPOCH) // _TICK, NO_OFFSET
        return (moment - _UTC_EPOCH) // _TICK, int(offset.total_seconds())

    def _moment(self, cell: Any) -> datetime | float:
        time = self.time
        if type(cell) is tuple:
            texts = [text_of(part).strip() for part in cell]
            return self._from_parts(texts) if time.parts else self._from_date_and_clock(*texts)
        text = text_of(cell).strip()
        if time.has_dates and (":" in text or (number := number_of(text.lower())) is None):
            return dates.parse(text, time.order)
        if time.numbers == "digits":
            return dates.from_digits(text_of(number))
        return float(text)

    def _from_date_and_clock(self, date: str, clock: str) -> datetime:
        if not dates.is_time_of_day(clock):
            raise ValueError
        # A spreadsheet gives each date a time of midnight.
        return dates.parse(f"{dates.parse(date, self.time.order).date()} {clock}", "ymd")

    def _from_parts(self, texts: list[str]) -> datetime:
        parts = {
            part: dates.month_number(text) if part == "month" and text.isalpha() else float(text)
            for part, text in zip(self.time.parts, texts, strict=True)
        }
        date = datetime(int(parts["year"]), int(parts.get("month", 1)), int(parts.get("day", 1)))
        days = 0 if "day" in parts else parts.get("day of the year", 1) - 1
        seconds = 3600 * parts.get("hour", 0) + 60 * parts.get("minute", 0) + parts.get("second", 0)
        if not 0 <= seconds <= DAY // SECOND:
            raise ValueError
        return date.replace(month=1) + timedelta(days, seconds) if days else date + timedelta(0, seconds)


def _read_iso(cells: Sequence[Any]) -> tuple[Array, Array] | None:
    """All at once, if all are ISO dates and times, with a zone or all without."""
    if not all(type(cell) is str and cell[13:14] == ":" for cell in cells):
        return None
    try:
        moments = list(map(datetime.fromisoformat, cells))
        if moments[0].tzinfo is None:
            offsets, epoch = np.full(len(cells), NO_OFFSET), _EPOCH
        else:
            offsets, epoch = np.array([moment.utcoffset() // _SECOND for moment in moments]), _UTC_EPOCH  # type: ignore[operator]
        return np.array([(moment - epoch) // _TICK for moment in moments], np.int64), offsets
    except (ValueError, TypeError):
        return None
