"""Picking rows from a result, and writing numbers and tables for a page."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from taylorfit.study.result import Table


def where(table: Table, wanted: dict[str, object]) -> Table:
    return table[np.all([table[column] == value for column, value in wanted.items()], axis=0)]


def number(value: float, form: str = "#.3g") -> str:
    """Three digits by default: few enough that every machine prints the same."""
    return re.sub(r"e\+?(−?)0*", r"e\1", format(value, form).replace("-", "−")).rstrip(".")


def numbers(values: Iterable[float], form: str = "#.3g") -> list[str]:
    return [number(value, form) for value in values]


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table with its first column of labels and the rest of numbers, set off from the marks around it."""
    head, *body = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join(["", "", head, "|---|" + "--:|" * (len(header) - 1), *body, "", ""])
