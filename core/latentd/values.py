"""What a cell means, however it was typed: `0` is `0.0`, ` Yes` is `yes`, and `?` is missing."""

from __future__ import annotations

import contextlib
import math
import re
import unicodedata
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

import numpy as np

from latentd.errors import InvalidInput

MISSING_WORDS = frozenset({"", "?", "-", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", r"\n"})
NOT_A_NUMBER = MISSING_WORDS | {"none"}  # among text, `None` is a value like any other
SPREADSHEET_ERROR = re.compile(r"#[a-z/0]+[!?]|#{3,}")
EXACT_INTEGERS = 2**53  # as floats
TRUTH = {"1": True, "t": True, "y": True, "yes": True, "0": False, "f": False, "n": False, "no": False}
UNGROUPED = r"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"  # `numerals` builds the other spellings on it

_PLAIN = re.compile(rf"[+-]?({UNGROUPED.format(mark='.')}|inf(inity)?)", re.ASCII)
_POWER = re.compile(r"(?<=\d)(?=[⁰¹²³⁴-⁹⁻])")
_WHOLE = re.compile(r"[+-]?\d{1,40}", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[ t]\d\d:)", re.ASCII)
_TRUTH_DIGITS = {"true": "1", "false": "0"}


def fold(text: str) -> str:
    """Text without its letter case, stray spaces and Unicode look-alikes."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _POWER.sub("^", text)).replace("\N{MINUS SIGN}", "-").lstrip("\ufeff")
    return " ".join(text.casefold().split())


def text_of(value: object) -> str:
    """A cell as a person would type it, with a duration in seconds; empty for None and NaN."""
    if type(value) is str:
        return value
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return ""
        return str(int(value)) if value.is_integer() and abs(float(value)) < 1e16 else str(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, timedelta | np.timedelta64):
        return text_of(value / np.timedelta64(1, "s"))
    return "" if value is None else str(value)


def key_of(value: object) -> str | None:
    """One spelling for all cells of equal value; None for a missing one."""
    text = fold(text_of(value))
    if text in MISSING_WORDS:
        return None
    if _WHOLE.fullmatch(text):
        return str(int(text))
    if _PLAIN.fullmatch(text):
        return text_of(float(text))
    if _ISO_DATE.match(text):
        with contextlib.suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text.upper())
            return str(moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment)
    return _TRUTH_DIGITS.get(text, text)


def label_key(value: object) -> str | None:
    """Like `key_of`, but `null` and `-` are labels like any other: they often mean that nothing is wrong."""
    text = fold(text_of(value))
    return key_of(text) or (None if text in ("", "nan", "<na>") else text)


def number_of(key: str) -> float | None:
    """The number that a key spells; None for other text."""
    return float(key) if _PLAIN.fullmatch(key) else None


def name_key(name: str) -> str:
    """NumPy writes `# ` before a header, so that is no part of a name."""
    return fold(name.replace("_", " ")).removeprefix("# ").strip('"')


def match_name(name: str, present: Collection[str]) -> str | None:
    """The one of `present` that means `name`, whatever its case and spacing."""
    if name in present:
        return name
    wanted = name_key(name)
    matches = [candidate for candidate in present if name_key(candidate) == wanted]
    if len(matches) > 1:
        raise InvalidInput(f"it could be any of {listing(matches)}; rename the others", column=name)
    return matches[0] if matches else None


def require_name(name: str, present: Collection[str]) -> str:
    match = match_name(name, present)
    if match is None:
        raise InvalidInput(f"there is no such column among {listing(present)}", column=name)
    return match


def listing(names: Collection[object], most: int = 20) -> str:
    shown = ", ".join(repr(str(name)[:60]) for name, _ in zip(names, range(most), strict=False))
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown or "none"
