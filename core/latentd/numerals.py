"""Numbers as people write them: `1.234,5`, `1 234.5`, `$1,000`, `12%`. Files, frames and the wire share this."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from latentd.errors import InvalidInput
from latentd.values import NOT_A_NUMBER, UNGROUPED, fold

FEW_VALUES = 10  # a column with no more than this may hold codes or lists, such as 1,2
GROUPING_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}"
# A number with each decimal mark, and one that fits both. Arrow's regular expressions read these too.
SPELLED = {
    mark: rf"(?:{UNGROUPED.format(mark=mark)}|[1-9]\d{{0,2}}(?:[{other}{GROUPING_SPACES}]\d{{3}})+(?:[{mark}]\d*)?)"
    for mark, other in (".,", ",.")
}
_EITHER_WAY = r"[1-9]\d{0,2}[.,]\d{3}"
EITHER_WAY = rf"(^|[^\d.,]){_EITHER_WAY}($|[^\d.,])"
IN_DOUBT = (
    "a number like 1,234 or 1.234 may have decimals or thousands, and nothing shows which; "
    "name the decimal mark with --decimal point or --decimal comma"
)

_NUMERAL = re.compile(
    rf"([+-]?)(?:([$€£¥]) ?([+-]?))?(?:({_EITHER_WAY})|({SPELLED['.']})|({SPELLED[',']}))"
    r" ?([%$€£¥]|[°a-zμ][a-zμ/23]{0,5})?",
    re.ASCII,
)
_AS_PLAIN = {mark: str.maketrans(mark, ".", other + GROUPING_SPACES) for mark, other in (".,", ",.")}


class Marks(NamedTuple):
    """What the marks of `1.234` and `1,234` mean. One that is in neither field is in doubt."""

    decimal: str = "."
    thousands: str = ""

    def as_used(self, grouped: bool) -> Marks:
        """What to remember of a column. A point is decimal unless it was seen between thousands."""
        return self if grouped else Marks(".," if "," in self.decimal else ".")


MARKS = {".": Marks(".", ","), ",": Marks(",", ".")}
NAMED_MARKS = {"point": MARKS["."], "comma": MARKS[","]}


class Numeral(NamedTuple):
    value: float  # with `mark` as the decimal one
    mark: str  # empty if it has neither a point nor a comma
    either_way: bool
    unit: str

    def under(self, marks: Marks) -> float | None:
        if not self.either_way or self.mark in marks.decimal:
            return self.value
        return float(round(self.value * 1000)) if self.mark in marks.thousands else None


def numeral(folded: str) -> Numeral | None:
    if not (match := _NUMERAL.fullmatch(folded)):
        return None
    sign, currency, late_sign, either_way, with_point, with_comma, unit = match.groups("")
    if (sign and late_sign) or (currency and unit):
        return None
    digits = either_way or with_point or with_comma
    mark = "," if with_comma or "," in either_way else "."
    value = float(sign + late_sign + digits.translate(_AS_PLAIN[mark]))
    return Numeral(value, mark if "." in digits or "," in digits else "", bool(either_way), currency or unit)


def is_number(folded: str) -> bool:
    """Without letters after it, which names such as `1st` have too."""
    return bool((number := numeral(folded)) and not number.unit[:1].isalpha())


def is_word(folded: str) -> bool:
    return folded not in NOT_A_NUMBER and not is_number(folded)


def shown_by(distinct: Iterable[str | None], known_numbers: bool = False) -> Counter[str]:
    """How many of a column's distinct cells need each decimal mark. A column of text has no say."""
    cells = [cell for cell in distinct if cell]
    if not any("." in cell or "," in cell for cell in cells):
        return Counter()
    found = [numeral(text) for cell in cells if (text := fold(cell)) not in NOT_A_NUMBER]
    has_say = known_numbers or found.count(None) <= len(found) // 20
    return Counter(number.mark for number in found if has_say and number and number.mark and not number.either_way)


def table_marks(
    shown: Collection[Counter[str]], stated: str | None, usual: str | None, delimiter: str, known_numbers: bool
) -> Marks:
    """From the user's word, or else what the columns show, the model's `usual` mark, and the delimiter."""
    points, commas = (max((counts[mark] for counts in shown), default=0) for mark in ".,")
    semicolons = delimiter == ";"  # what programs write where the decimal mark is a comma
    if stated:
        return NAMED_MARKS[stated]
    if commas > points:
        # One sign of decimal commas is enough to read them by, but it takes two to make thousands of 1.234.
        signs = semicolons + (commas > FEW_VALUES) + (known_numbers and (delimiter != "," or commas <= FEW_VALUES))
        return (Marks(""), Marks(","), MARKS[","])[min(signs, 2)]
    if points:
        return Marks() if commas or (semicolons and points <= FEW_VALUES) else MARKS["."]
    if usual:
        return Marks(",") if (usual, delimiter) == ("comma", ",") else NAMED_MARKS[usual]
    # Between commas, 1,234 is how spreadsheets write thousands.
    return Marks("") if semicolons else MARKS["."] if delimiter == "," else Marks()


def agreed(seen: Collection[Marks]) -> Marks:
    """For a column that comes from several blocks or files."""
    if all(marks in seen for marks in MARKS.values()):
        return Marks("")
    return max(seen, key=lambda marks: (bool(marks.thousands), marks.decimal == ",", not marks.decimal, marks))


def column_marks(numbers: Iterable[Numeral | None], around: Marks) -> Marks:
    """A column may have been pasted in from elsewhere, so what it shows of itself wins over the table's marks."""
    counts = Counter((number.mark, number.either_way) for number in numbers if number and number.value)
    shown = [mark for mark in MARKS if counts[mark, False]]
    if len(shown) == 1:  # one stray 3,7 must not make thousands of every 3.747 beside it
        own = MARKS[shown[0]]
        return own if own == around or counts[own.decimal, False] >= counts[own.thousands, True] else Marks(own.decimal)
    # With three decimals throughout, there would be no 535 beside 1.499.
    return MARKS[","] if not shown and counts["", False] and around.decimal == "," else around


def settled(cells: Sequence[str], marks: Marks, stated: bool) -> list[str]:
    """A number column's cells, spelled so that they need no marks. A comma in doubt is left for the model's own."""
    numbers, spelled = [numeral(fold(cell)) for cell in cells], list(cells)
    marks = marks if stated else column_marks(numbers, marks)
    for index, number in enumerate(numbers):
        if number and number.either_way and (value := number.under(marks)) is not None:
            spelled[index] = f"{value}e0{number.unit}"
        elif number and number.either_way and number.mark == ".":
            raise InvalidInput(IN_DOUBT, index)
    return spelled
