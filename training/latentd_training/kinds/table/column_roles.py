"""Columns that would make every new row an anomaly: counters, identifiers, dates and free text."""

from __future__ import annotations

import re

import numpy as np

from latentd.rows import Array
from latentd_files.labels import Distinct

MOST_CATEGORIES = 10_000
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"([a-z]{{3,9}},? )?(\d{{1,4}}([-/.])\d{{1,2}}\3\d{{1,4}}([ t,]|$)"
    rf"|\d{{1,2}}:\d\d|(19|20)\d\d[-/]\d\d$|\d{{8}}t\d{{4}}"
    rf"|\d{{1,4}}(st|nd|rd|th|\.)?[- /]?{_MONTH}[- /,]*\d|{_MONTH}[- /]\d)"
)
_IDENTIFIER_WORDS = {"id", "uid", "uuid", "guid", "key", "serial"}
_ORDER_WORDS = {"index", "idx", "row", "no", "nr", "number", "seq", "sequence", "step", "unnamed"}
_TIME_WORDS = {"date", "time", "timestamp", "datetime", "ts", "epoch", "created", "updated"}
_FEWEST_TO_JUDGE = 8
# Unix times of the years 2001 to 2049, in seconds down to nanoseconds.
_UNIX_TIMES = [(1e9 * unit, 2.5e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]


def reason_to_leave_out_text(cells: Distinct) -> str | None:
    counts = cells.counts()
    present = int(counts.sum())
    some = cells.keys[:: max(1, len(counts) // 200)]
    if sum(bool(_DATE.match(key)) for key in some) > 0.8 * len(some):
        return "a date or time"
    # The share of values seen just once estimates how often a new row brings a new one.
    keeps_changing = (counts == 1).sum() > max(0.3 * present, _FEWEST_TO_JUDGE - 1)
    if not keeps_changing and len(counts) > max(20, present / 20):
        codes = cells.codes[cells.codes >= 0]
        keeps_changing = np.isin(codes[-present // 5 :], codes[: -present // 5]).mean() < 0.5
    if keeps_changing or len(counts) > MOST_CATEGORIES:
        return "free text" if np.mean([key.count(" ") for key in some]) >= 2 else "an identifier"
    return None


def reason_to_leave_out_numbers(name: str, values: Array) -> str | None:
    """`values` are the column's numbers in file order, without the missing ones."""
    count, distinct = len(values), len(np.unique(values))
    if count < _FEWEST_TO_JUDGE or distinct < 3:
        return None
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    low, high, steps = values.min(), values.max(), np.diff(values)
    whole = bool((values == values.round()).all())
    ordered = (
        max((steps > 0).sum(), (steps < 0).sum()) >= 0.98 * np.count_nonzero(steps) and distinct >= _FEWEST_TO_JUDGE
    )
    unique = distinct == count
    timely = not _TIME_WORDS.isdisjoint(words)
    if (
        whole
        and low >= 19000101
        and high <= 21001231
        and (values % 100 <= 31).all()
        and (values // 100 % 100 <= 12).all()
    ):
        return "a date or time"
    if any(start < low and high < end for start, end in _UNIX_TIMES):
        if ordered or timely or words[-1:] == ["at"]:
            return "a date or time"
    elif timely and ordered and (len(words) == 1 or "time" not in words or unique):
        return "a date or time"
    if (
        whole
        and not _IDENTIFIER_WORDS.isdisjoint(words[-1:] + words[:1])
        and (unique or distinct > max(20, count / 20))
    ):
        return "an identifier"
    step = np.median(steps)
    evenly = step != 0 and np.isclose(steps, step, rtol=1e-3, atol=0).mean() > 0.5
    if (
        (unique and ordered and (evenly or not _ORDER_WORDS.isdisjoint(words)))
        or (whole and unique and count >= 30 and high - low < 3 * count)  # shuffled: a measurement would repeat
        or (whole and (steps == 1).mean() > 0.9 and distinct > max(400, count / 20))  # restarts in each file
    ):
        return "a row counter"
    return None
