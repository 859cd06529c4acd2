"""A cell to a moment, however it was typed."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone

from latentd_runtime.kinds.series.schema import DateOrder

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = r"""
    (?P<hour>\d\d?) (?:[:.](?P<minute>\d\d) (?:[:.](?P<second>\d\d) (?:[.,:](?P<fraction>\d+))? )? )?
    \ ?(?:(?P<half>[ap])\.?m\.?)?
    \ ?(?P<zone>[a-z]{1,5})? \ ?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?
"""
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\ )?"
_FIELD = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATED = re.compile(rf"{_WEEKDAY} {_FIELD} [-/.,\ ]+ {_FIELD} (?:[-/.,\ ]+ {_FIELD})? (?:[-t_:,\ ]+ {_CLOCK})?", re.X)
_YEAR_LAST = re.compile(rf"{_WEEKDAY} ([a-z]{{3}}) \ (\d\d?) \ (?=\d\d:) {_CLOCK} \ (?P<year>\d{{4}})", re.X)
_ONLY_CLOCK = re.compile(rf"(?=\d\d?[:.]\d\d|\d\d?\ ?[ap]m) {_CLOCK}", re.X)
_DIGITS = re.compile(r"(\d{4})(\d\d)(\d\d)?(\d\d)?(\d\d)?(\d\d)?")
# Hours ahead of UTC. With any other name, the time is taken as the local one that it is.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}


def is_time_of_day(text: str) -> bool:
    return _ONLY_CLOCK.fullmatch(text.strip().lower()) is not None


def parse(text: str, order: DateOrder) -> datetime:
    """Raises ValueError for what is no date."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        text = " ".join(text.lower().split())
    if match := _YEAR_LAST.fullmatch(text):
        return _at_its_time(_date([match[1], match[2], match["year"]], order), match)
    if match := _DATED.fullmatch(text):
        return _at_its_time(_date([field for field in match.group(1, 2, 3) if field], order), match)
    raise ValueError


def from_digits(text: str) -> datetime:
    """As in 202401311530, down to any part."""
    if not (match := _DIGITS.fullmatch(text)):
        raise ValueError
    year, month, day, hour, minute, second = map(int, match.groups("0"))
    return datetime(year, month, day if match[3] else 1, hour, minute, second)


def month_number(text: str) -> int:
    return _MONTHS.index(text[:3].lower()) + 1


def _date(fields: list[str], order: DateOrder) -> datetime:
    if len(fields) == 2:  # a month
        year, month = fields if len(fields[0]) == 4 and fields[0].isdecimal() else fields[::-1]
        if len(year) != 4:
            raise ValueError
        day = "1"
    else:
        if fields[0].isalpha():
            order = "mdy"
        elif len(fields[0]) == 4:
            order = "ymd"
        elif fields[1].isalpha():
            order = "dmy"
        year, month, day = (fields[order.index(letter)] for letter in "ymd")
    if len(year) not in (2, 4):
        raise ValueError
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    return datetime(century + int(year), month_number(month) if month.isalpha() else int(month), int(day))


def _at_its_time(date: datetime, clock: re.Match[str]) -> datetime:
    hour, minute, second, fraction, half, zone, sign = clock.group(
        "hour", "minute", "second", "fraction", "half", "zone", "sign"
    )
    if hour is None:
        return date
    hours, minutes, seconds = int(hour), int(minute or 0), int(second or 0)
    # 24:00 ends a day, and a leap second is the 60th.
    if hours > (12 if half else 24) or minutes > 59 or seconds > 60:
        raise ValueError
    if half:
        hours = hours % 12 + 12 * (half == "p")
    moment = date + timedelta(0, 3600 * hours + 60 * minutes + seconds, int((fraction or "")[:6].ljust(6, "0")))
    if sign:
        ahead = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
        return moment.replace(tzinfo=timezone(-ahead if sign == "-" else ahead))
    return moment.replace(tzinfo=timezone(timedelta(hours=_ZONES[zone]))) if zone in _ZONES else moment
