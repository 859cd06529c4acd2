import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latentd.numerals import MARKS, Marks, numeral
from latentd.values import fold, key_of
from latentd_files.cells import _numbers


@pytest.mark.parametrize(
    ("text", "value", "unit"),
    [
        ("1,234.5", 1234.5, ""),
        ("1.234,5", 1234.5, ""),
        ("1\xa0234,5", 1234.5, ""),
        ("1'234.5", 1234.5, ""),
        ("1.234.567", 1234567, ""),
        ("0,123", 0.123, ""),
        ("\N{MINUS SIGN}1,5E3", -1500, ""),
        ("-$1,000.50", -1000.5, "$"),
        ("12,5 %", 12.5, "%"),
        ("20 °C", 20, "°c"),
    ],
)
def test_spellings_that_show_their_own_mark(text, value, unit):
    number = numeral(fold(text))
    assert number.unit == unit and {number.under(marks) for marks in (*MARKS.values(), Marks(""))} == {value}


def test_three_digits_after_one_mark_need_to_be_told():
    assert [numeral("-1,234").under(marks) for marks in (*MARKS.values(), Marks())] == [-1234, -1.234, None]


@pytest.mark.parametrize("text", ["1.2.3", "1,2,3", "12,34.5", "10³", "1 2", "--1", "1_000", "$5%", "0x10", "e5", "."])
def test_other_text_is_no_number(text):
    assert not (number := numeral(fold(text))) or number.unit


@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    st.lists(st.sampled_from([*"0159.,.,-+e '", "000", "234"]), max_size=6).map("".join),
    st.sampled_from(["", ".", ","]),
)
def test_arrow_reads_a_column_as_the_grammar_reads_its_cells(text, decimal):
    if (numbers := _numbers(pa.array([text]), decimal)) is not None and key_of(text) is not None:
        assert numbers[0] == numeral(fold(text)).under(MARKS[decimal or "."])
