from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentd import InvalidInput
from latentd.values import key_of, match_name, number_of, text_of


@pytest.mark.parametrize(
    "spellings",
    [
        (0, 0.0, "0", "0.0", " -0 ", False, "FALSE"),
        ("Yes", " yes ", "YES"),
        (0.1, np.float32(0.1), "1e-1"),
        ("007", 7),
        ("2020-01-02", "2020-01-02T00:00:00.000", np.datetime64("2020-01-02", "ns")),
        ("2020-01-02 01:00:00+01:00", "2020-01-02T00:00Z"),
        (np.timedelta64(2, "m"), timedelta(minutes=2), 120),
    ],
)
def test_spellings_of_one_value_share_a_key(spellings):
    assert len(set(map(key_of, spellings))) == 1


@pytest.mark.parametrize("cell", [None, float("nan"), "", " ? ", "NA", "n/a", "NULL", "#N/A"])
def test_missing_markers_have_no_key(cell):
    assert key_of(cell) is None


def test_long_integers_stay_apart():
    assert key_of("9007199254740993") != key_of("9007199254740992")


@given(st.floats(allow_nan=False))
def test_a_number_survives_being_text(number):
    assert number_of(key_of(text_of(number))) == number


def test_names_match_in_any_case_but_not_ambiguously():
    assert match_name("Flow_Rate", ["x", " flow rate"]) == " flow rate"
    assert match_name("a", ["A", "a"]) == "a"
    with pytest.raises(InvalidInput, match="any of"):
        match_name("ab", ["Ab", "aB"])
