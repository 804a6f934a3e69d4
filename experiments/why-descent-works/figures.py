"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, numbers, where

from taylorfit.study.result import Result

COLUMNS = ("first_order", "second_order", "third_order", "remainder", "change")


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    first_steps = where(results["three-rates"]["trajectory"], {"step": 1})
    rows = [[step["optimizer"], *numbers(step[column] for column in COLUMNS)] for step in first_steps]
    return {"table": markdown(["first step", "∇J·d", "½dᵀHd", "third order", "remainder", "actual change"], rows)}
