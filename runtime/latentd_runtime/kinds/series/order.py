"""Which series each row belongs to, and which rows follow on from the one before."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from latentd.rows import Array, Column
from latentd.state import group_key
from latentd.values import text_of
from latentd_runtime.kinds.series.layout import Layout
from latentd_runtime.kinds.series.schema import HOUR, SeriesSchema
from latentd_runtime.kinds.series.times import NEVER

# Where a row leaps so many steps ahead and later rows go on from before it, its clock was wrong.
_LEAP_STEPS = 1000
_CHANGE_MONTHS = (3, 4, 10, 11)
_SATURDAY = 5
_VALUES_AT_ONCE = 2**21


class Groups(NamedTuple):
    keys: list[str]
    codes: Array  # each row's index into `keys`


def groups_of(column: Column | None, count: int) -> Groups:
    if column is None:
        return Groups([""], np.zeros(count, np.intp))
    if isinstance(column, np.ndarray):
        distinct, codes = np.unique(column, return_inverse=True)
        cells = list(distinct)
    elif (column := column.coded()).codes is None:
        cells, codes = list(column.values), np.arange(count)
    else:  # the dictionary may hold cells of other rows
        used, codes = np.unique(column.codes, return_inverse=True)
        cells = [column.values[code] if code >= 0 else None for code in used.tolist()]
    texts = list(map(text_of, cells))
    numbers: dict[str, int] = {}
    of_text = {text: numbers.setdefault(group_key(text), len(numbers)) for text in dict.fromkeys(texts)}
    return Groups(list(numbers), np.array([of_text[text] for text in texts], np.intp)[codes])


def by_group(rows: Array, codes: Array, ticks: Array) -> tuple[Array, bool]:
    """`rows`, group after group, each in the order of its reports; and whether they came newest first."""
    if len(rows) < 2:
        return rows, False
    rows = rows[np.argsort(codes[rows], kind="stable")]
    steps = np.diff(ticks[rows])[np.diff(codes[rows]) == 0]
    # Not none: a clock that was put back makes one step the other way.
    if np.count_nonzero(steps < 0) > 20 * np.count_nonzero(steps > 0):
        return rows[::-1][np.argsort(codes[rows[::-1]], kind="stable")], True
    return rows, False


def follow(schema: SeriesSchema, codes: Array, ticks: Array, clock: Array) -> Array:
    """The ticks since each row's predecessor; negative for a late row. The rows are as `by_group` orders them.

    Updates `clock`, which holds each group's latest time and both ends of its last leap.
    """
    is_last = np.ones(len(codes), bool)
    is_last[:-1] = codes[1:] != codes[:-1]
    before = clock[codes, 0]
    before[1:] = np.where(is_last[:-1], before[1:], ticks[:-1])
    steps: Array = ticks - before
    unusual = (steps < 0) | ((steps > _LEAP_STEPS * schema.step) & (before != NEVER))
    if np.count_nonzero(unusual):
        for code in np.unique(codes[unusual]).tolist():
            own = slice(*np.searchsorted(codes, [code, code + 1]))
            steps[own], clock[code] = _one_by_one(schema, ticks[own].tolist(), *clock[code].tolist())
            is_last[own] = False
    clock[codes[is_last], 0] = ticks[is_last]
    return steps


def _one_by_one(
    schema: SeriesSchema, ticks: list[int], latest: int, leap_from: int, leap_to: int
) -> tuple[list[int], list[int]]:
    steps, leap = [], _LEAP_STEPS * schema.step
    for tick in ticks:
        step = tick - latest
        if step > leap and latest != NEVER:
            leap_from, leap_to = latest, tick
        elif step < 0 and leap_from < tick < (leap_from + leap_to) // 2:
            step, leap_from, leap_to = leap, NEVER, NEVER
        elif step < 0 and _is_clock_put_back(schema, latest, tick):
            step += HOUR
        steps.append(step)
        latest = latest if step < 0 else tick
    return steps, [latest, leap_from, leap_to]


def _is_clock_put_back(schema: SeriesSchema, latest: int, tick: int) -> bool:
    """Daylight saving ends on a weekend night of autumn, and a log in local time then repeats an hour."""
    time, slack = schema.time, min(schema.gap, HOUR // 2 + 1)
    if not (time.has_dates and time.offset is None):
        return False
    if not (0 < tick + HOUR - latest <= slack and tick % HOUR < slack and latest // HOUR == tick // HOUR):
        return False
    moment = datetime(1970, 1, 1) + timedelta(microseconds=tick)
    return moment.month in _CHANGE_MONTHS and moment.weekday() >= _SATURDAY and moment.hour in (23, 0, 1, 2, 3)


def rounds(codes: Array, layout: Layout) -> Iterator[tuple[Array, Array]]:
    """Cuts rows that lie group after group into rectangles: some groups, and as many of each one's next rows.

    So any number of groups is handled by whole arrays, of a bounded size.
    """
    most_rows = max(1, _VALUES_AT_ONCE // layout.row_values)
    if len(codes) and codes[0] == codes[-1]:
        for start in range(0, len(codes), most_rows):
            yield codes[:1], np.arange(start, min(start + most_rows, len(codes)))[None]
        return
    groups, firsts, left = np.unique(codes, return_index=True, return_counts=True)
    while left.any():
        chosen = np.flatnonzero(2 * left > left.max())
        count = min(int(left[chosen].min()), most_rows)
        # A group's past costs about as much as a quarter of a window of new rows.
        at_once = max(1, most_rows // (count + layout.window // 4))
        for some in np.split(chosen, range(at_once, len(chosen), at_once)):
            yield groups[some], firsts[some, None] + np.arange(count)
        firsts[chosen] += count
        left[chosen] -= count
