import random
from decimal import Decimal

import numpy as np
import pytest

from taylorfit.output.numbers import number, numbers, setting, settings
from taylorfit.study.result import Table


@pytest.mark.parametrize(
    ("value", "digits", "text"),
    [
        (1.0, 10, "1"),
        (0.5, 3, "0.5"),
        (1.0000001, 4, "1.000"),
        (123.4, 3, "123"),
        (1234567.0, 3, "1.23e6"),
        (-1.5e-7, 3, "-1.5e-7"),
        (-0.0, 3, "0"),
        (1.5, 0, "?"),
        (np.inf, 3, "inf"),
        (np.nan, 3, ""),
    ],
)
def test_spelling(value, digits, text):
    assert number(value, digits) == text


def test_every_printed_digit_is_right():
    draw = random.Random(0)
    for _ in range(2000):
        value, digits = draw.uniform(-10, 10) * 10.0 ** draw.randint(-30, 30), draw.randint(1, 12)
        printed = Decimal(number(value, digits))
        assert len(printed.as_tuple().digits) == digits
        assert abs(printed - Decimal(value)) <= Decimal(5).scaleb(printed.as_tuple().exponent - 1)


def test_a_row_shows_only_its_right_digits_and_a_tiny_gap_is_not_hidden():
    columns = {
        "fitted": [1, 1, np.pi],
        "taylor": [1, 1, 3.25],
        "gap": [0, 1e-28, -0.108],
        "digits": [15, 15, 2],
        "gap_digits": [15, 15, 1],
    }
    table = Table({name: np.array(values, dtype=float) for name, values in columns.items()})
    assert numbers(table, "fitted", 6) == ["1", "1.00000", "3.1"]
    assert numbers(table, "taylor", 6) == ["1", "1", "3.2"]
    assert numbers(table, "gap") == ["0", "1e-28", "-0.1"]


def test_settings_are_short_but_distinct():
    assert [setting(value) for value in (0.1 + 0.2, 1e6, 7, "gd", None)] == ["0.3", "1000000", "7", "gd", ""]
    close = Table({"h": np.array([1.00000001, 1.00000002], dtype=object)})
    assert settings(close, "h") == ["1.00000001", "1.00000002"]
