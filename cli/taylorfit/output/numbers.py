"""Numbers for people: rounded, and never showing a digit that is not known to be right."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taylorfit.polynomial.fit import MOST_DIGITS
from taylorfit.study.result import WHOLE_COLUMNS, Table

FULL_DIGITS = 10
BRIEF_DIGITS = 3
UNKNOWN = "?"
"""Stands for a value of which no digit is right."""

NEEDED_DIGITS = "needed_digits"
"""The column in which `for_reading` says how many digits of a polynomial's coefficient must be printed."""
FITTED_DIGITS = "fitted_digits"
"""Where `for_reading` adds it, this counts for `fitted`: a black box's noise blurs only Taylor and the limit."""

_VALUE_COLUMNS = ("fitted", "taylor", "limit", "derivative")


def number(value: float, digits: int = BRIEF_DIGITS, exact: bool = True) -> str:
    """Trailing zeros go only where nothing was rounded away, so 1 is one and 1.00 is merely near it."""
    if value == 0 or not math.isfinite(value):
        return "" if math.isnan(value) else f"{value + 0.0:g}"
    if digits < 1:
        return UNKNOWN
    text = f"{value:.{digits}g}"
    if digits > MOST_DIGITS and float(short := f"{value:.{MOST_DIGITS}g}") == value:
        text = short  # 0.1, and not 0.10000000000000001
    if not (exact and float(text) == value):
        text = f"{value:#.{digits}g}"
    mantissa, _, exponent = text.partition("e")
    return mantissa.removesuffix(".") + (f"e{int(exponent)}" if exponent else "")


def setting(value: Any) -> str:
    """A value from a config, such as a swept key's."""
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e15):
        return number(float(f"{value:.12g}"), 6)
    if value is None:
        return ""
    return f"{value:.0f}" if isinstance(value, float) else str(value)


def settings(table: Table, name: str) -> list[str]:
    """A key's column. Values that differ keep enough digits to look different."""
    values = table[name].tolist()
    texts = list(map(setting, values))
    return texts if len(set(texts)) >= len(set(map(str, values))) else list(map(str, values))


def are_numbers(values: Iterable[Any]) -> bool:
    """Whether a key's values are all numbers, as `inf` is."""
    return all(type(value) in (int, float) or value == "inf" for value in values)


def described(row: Mapping[str, Any], keys: list[str]) -> str:
    """Which fit a row is, as in `degree 3, optimizer gd`."""
    return ", ".join(f"{key} {setting(row[key])}" for key in keys)


def numbers(table: Table, name: str, most: int = BRIEF_DIGITS) -> list[str]:
    """A column with `most` digits: more where the polynomial needs more, and fewer where fewer are right."""
    values = table[name].astype(float)
    if name in WHOLE_COLUMNS:
        return ["" if math.isnan(value) else f"{value:,.0f}" for value in values.tolist()]
    counter = "gap_digits" if "gap" in name.split("_") else ""
    if name in _VALUE_COLUMNS:
        counter = FITTED_DIGITS if name == "fitted" and FITTED_DIGITS in table.columns else "digits"
    wanted = np.maximum(most, table.columns.get(NEEDED_DIGITS, 0) if name in ("fitted", "chebyshev") else 0)
    right = table.columns.get(counter, np.full(len(table), np.inf))
    # The count stops short of the 17 digits that spell a float64.
    right = np.where(right >= MOST_DIGITS, np.inf, right)
    digits = np.fmin(right, wanted).astype(int)
    texts = map(number, values.tolist(), digits.tolist(), _is_exact(table, name, right < wanted).tolist())
    # A gap that is lost in its own error is stored as 0.
    is_lost = (values == 0) & (right == 0) & (counter == "gap_digits")
    return [UNKNOWN if lost else text for text, lost in zip(texts, is_lost.tolist(), strict=True)]


def has_values(table: Table, name: str) -> bool:
    """Whether the table has this column, with anything in it."""
    column = table.columns.get(name)
    if column is None:
        return False
    return any(cell not in (None, "") for cell in column) if column.dtype == object else not np.isnan(column).all()


def _is_exact(table: Table, name: str, doubtful: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A gap below float64's step leaves `fitted` equal to `taylor` as a float, but it must not look so."""
    gap = table.columns.get({"fitted": "gap", "limit": "gap_truncation"}.get(name, ""))
    return ~doubtful if gap is None else ~doubtful & ~((abs(gap) > 0) & (table[name] == table["taylor"]))
