"""Columns that would make every new row an anomaly: counters, identifiers, dates and free text."""

from __future__ import annotations

import re

import numpy as np

from latentd.rows import Array
from latentd_files.labels import Distinct
from latentd_runtime.kinds.table.schema import DATE
from latentd_training.kinds.table.dates import are_dates

MOST_CATEGORIES = 10_000
ROW_COUNTER = "a row counter"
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
    if are_dates(some):
        return DATE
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
        and np.isin(values % 100, range(1, 32)).all()
        and np.isin(values // 100 % 100, range(1, 13)).all()
    ):
        return DATE
    if any(start < low and high < end for start, end in _UNIX_TIMES):
        if ordered or timely or words[-1:] == ["at"]:
            return DATE
    elif timely and ordered and (len(words) == 1 or "time" not in words or unique):
        return DATE
    # A name only says where to look. Identifiers are handed out in turn, or spread flat; a measurement has a middle.
    named = not _IDENTIFIER_WORDS.isdisjoint(words[-1:]) or words in (["serial", "number"], ["serial", "no"])
    if named and whole and distinct > min(count - 1, max(20, count / 20)) and (ordered or _are_handed_out(values)):
        return "an identifier"
    step = np.median(steps)
    evenly = step != 0 and np.isclose(steps, step, rtol=1e-3, atol=0).mean() > 0.5
    if (
        (unique and ordered and (evenly or not _ORDER_WORDS.isdisjoint(words)))
        or (whole and unique and count >= 30 and high - low < 3 * count)  # shuffled: a measurement would repeat
        or (whole and (steps == 1).mean() > 0.9 and distinct > max(400, count / 20))  # restarts in each file
    ):
        return ROW_COUNTER
    return None


def _are_handed_out(values: Array) -> bool:
    """Whether they are too long to be readings and never repeat, or lie as evenly as readings don't."""
    distinct = np.unique(values)
    if len(distinct) == len(values) and distinct[0] >= 10**5:
        return True
    lower, upper = np.quantile(values, (0.25, 0.75))
    return bool(len(values) >= 30 and 0.45 < (upper - lower) / np.ptp(values) < 0.55 and len(distinct) > 100)
