"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, numbers, where

from taylorfit.study.result import Result

COLUMNS = ("fitted", "estimate", "ci_low", "ci_high")


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    constants = where(results["zero-noise"].coefficients, {"order": 0})
    rows = [[str(row["degree"]), *numbers(map(row.get, ("std_error", *COLUMNS)), ".3f")] for row in constants]
    return {"table": markdown(["degree", "std error", "fitted", "estimate", "95% from", "95% to"], rows)}
