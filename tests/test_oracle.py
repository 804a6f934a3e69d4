"""The oracle objects to what is wrong, since every test of digits leans on it."""

import math

import mpmath as mp
import pytest

import oracle


@pytest.mark.parametrize("exact", [1, -1e-30, 1e-300])
def test_a_zero_in_place_of_a_value_has_no_right_digit(exact):
    assert oracle.correct_digits([0.0], [mp.mpf(exact)]).tolist() == [0]


def test_a_zero_is_right_only_for_what_is_negligible():
    exact = [0, mp.mpf("-1e-200"), mp.mpf("-1e-100")]
    assert oracle.correct_digits([0.0] * 3, exact, negligible=1e-150).tolist() == [17, 17, 0]


def test_a_wrong_digit_is_counted():
    with mp.workdps(40):
        found = oracle.correct_digits([math.pi, 3.141592753589793, 3.241592653589793, -math.pi], [+mp.pi] * 4)
    assert list(map(math.floor, found)) == [17, 7, 1, -1]


@pytest.mark.parametrize(("found", "exact"), [(math.nan, 1), (math.inf, 1), (1e-20, 0)])
def test_what_is_missing_or_spurious_has_no_right_digit(found, exact):
    assert oracle.correct_digits([found], [mp.mpf(exact)], negligible=1e-10).tolist() == [0]
