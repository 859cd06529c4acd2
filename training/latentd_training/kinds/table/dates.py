"""Columns whose values are dates and times, whole or in parts."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np

from latentd.rows import Array
from latentd.values import name_key

MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_MONTH = f"(?:{'|'.join(f'{name}|{name[:3]}' for name in MONTHS)}|sept)\\.?"
_M, _D, _YEAR = r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])", r"(?:1[6-9]|2[01])\d\d"
_DAYS = "|".join(
    [
        rf"{_YEAR}[-/.] ?{_M}[-/.] ?{_D}|(?:{_D}[-/.] ?{_M}|{_M}[-/.]{_D})[-/.] ?{_YEAR}|{_YEAR}[-/]\d\d",
        rf"(?:{_D}/{_M}|{_M}/{_D})/\d\d|\d\d[-/.][0-3]\d[-/.]\d\d|{_YEAR}[01]\d[0-3]\d(?=[t _]\d)",
        rf"\d{{1,4}}(?:st|nd|rd|th|\.)?[- /]?{_MONTH}(?:[- /,]*\d+)?|{_MONTH}[- /]\d+(?:st|nd|rd|th)?(?:,? \d{{4}})?",
        r"\d{4}-(?:w\d\d|q[1-4])|\d{4}年\d\d?月(?:\d\d?日)?",
    ]
)
_CLOCK = r"(?:[01]\d|2[0-4]):[0-5]\d|\d:[0-5]\d(?=:\d\d| ?[ap]m)"
_MOMENT = re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:{_DAYS})(?:[ t_,:].*)?|(?:{_CLOCK})\b.*")
# So are versions and ratios written, but those are a few that recur.
_PERHAPS_A_MOMENT = re.compile(rf"(?:{_D}[-.]{_M}|{_M}-{_D})[-.]\d\d(?: .*)?|\d\d?:[0-5]\d.*|\d\d(\.[0-5]\d){{2}}")
_MANY = 12

_RANGES = {
    "year": (1900, 2100),
    "month": (1, 12),
    "day": (1, 31),
    "hour": (0, 24),
    "minute": (0, 59),
    "second": (0, 60),
    "day of the year": (1, 366),
    "week": (0, 53),
    "quarter": (1, 4),
}
_NAMES = {
    "year": "year|yr|yy|yyyy|jahr|année|annee|año|ano|anno|jaar",
    "month": "month|mo|mon|mnth|mm|monat|mois|mes|mês|mese|maand",
    "day": "day|dy|dd|mday|day of month|dayofmonth|tag|jour|día|dia|giorno|dag",
    "hour": "hour|hr|hh|stunde|heure|hora|ora|uur",
    "minute": "minute|min|mi|mn|minuto|minuut",
    "second": "second|sec|ss|sekunde|seconde|segundo",
    "day of the year": "doy|yday|day of year|dayofyear|julian day|jday|day",
    "week": "week|wk|week of year|weekofyear|kw|woche|semaine|semana",
    "quarter": "quarter|qtr|quartal|trimestre",
}
_CLOCK_PARTS = ("hour", "minute", "second")


def are_dates(keys: Sequence[str]) -> bool:
    """`keys` are distinct."""
    patterns = (_MOMENT, _PERHAPS_A_MOMENT) if len(keys) > _MANY else (_MOMENT,)
    return sum(any(pattern.fullmatch(key) for pattern in patterns) for key in keys) > 0.8 * len(keys)


def month_numbers(keys: Sequence[str]) -> list[int] | None:
    numbers = {spelling: number for number, name in enumerate(MONTHS, 1) for spelling in (name, name[:3])}
    return [numbers[key] for key in keys] if set(keys) <= set(numbers) else None


def date_parts(columns: Mapping[str, Array]) -> dict[str, str]:
    """Which columns are which part of a date. `columns` are in the file's order, with NaN for gaps."""
    named: dict[str, str] = {}  # by part
    for name, values in columns.items():
        key = re.sub(r"^(date|time|obs|utc|local) | \(?utc\)?$|^#", "", name_key(name))
        fitting = (part for part, names in _NAMES.items() if re.fullmatch(names, key) and _fits(values, part))
        if part := next(fitting, "minute" if key == "mm" and "hour" in named and _fits(values, "minute") else None):
            named.setdefault("minute" if key == "mm" and "month" in named else part, name)
    # Together they are a date in any order of rows. One alone may be a property, as the year of a building is.
    whole = ("month" in named and ("year" in named or "day" in named)) or {"year", "day of the year"} <= set(named)
    parts = {
        part: name
        for part, name in named.items()
        if part not in _CLOCK_PARTS and (whole or _turns_over(columns[name], part))
    }
    parts |= _side_by_side(columns, parts)
    if "day" in parts or "day of the year" in parts:
        parts |= {part: named[part] for part in _CLOCK_PARTS if part in named}
    return {name: part for part, name in parts.items()}


def _fits(values: Array, part: str, short_years: bool = True) -> bool:
    present, (low, high) = values[~np.isnan(values)], _RANGES[part]
    if not len(present) or (part != "second" and (present != present.round()).any()):
        return False
    low, high = (0, 99) if part == "year" and short_years and present.max() < 100 else (low, high)
    return bool(low <= present.min() and present.max() <= high)


def _turns_over(values: Array, part: str) -> bool:
    """Whether it runs as a calendar does: it stays for some rows, then steps on, or starts again."""
    steps = np.diff(values[~np.isnan(values)])
    changes = steps[steps != 0]
    if not len(changes):
        return part != "year" or np.nanmin(values) >= _RANGES["year"][0]
    onward = max((changes > 0).mean(), (changes < 0).mean()) > 0.7
    return bool(onward and (np.abs(changes) == 1).mean() > 0.6)


def _side_by_side(columns: Mapping[str, Array], known: Mapping[str, str]) -> dict[str, str]:
    """Neighbours under any names that, read as a year, a month, a day and then a time, put the rows in order."""
    names = list(columns)
    for at in (at for at, name in enumerate(names) if _fits(columns[name], "year", short_years=False)):
        for month, day in ((at + 1, at + 2), (at - 1, at - 2), (at - 2, at - 1)):
            if min(month, day) < 0 or max(month, day) >= len(names):
                continue
            parts = {"year": names[at], "month": names[month], "day": names[day]}
            moments = columns[names[at]] * 372 + columns[names[month]] * 31 + columns[names[day]]
            if not (all(_fits(columns[name], part) for part, name in parts.items()) and _in_order(moments)):
                continue
            for part, name in zip(_CLOCK_PARTS, names[max(at, month, day) + 1 :], strict=False):
                finer = moments * 61 + columns[name]
                if not (_fits(columns[name], part) and _in_order(finer) and np.ptp(columns[name]) > 0):
                    break
                if len(np.unique(finer)) < 1.5 * len(np.unique(moments)):
                    break
                parts[part], moments = name, finer
            return {part: name for part, name in parts.items() if part not in known and name not in known.values()}
    return {}


def _in_order(moments: Array) -> bool:
    steps = np.diff(moments[~np.isnan(moments)])
    return bool(steps.any() and max((steps > 0).sum(), (steps < 0).sum()) >= 0.9 * np.count_nonzero(steps))
