"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, numbers

from taylorfit.study.result import Result

COLUMNS = ("fitted", "estimate", "ci_low", "ci_high")

TRUTH = (40, 100, 4.5)


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    pairs = zip(results["crystal"]["derived"], TRUTH, strict=True)
    rows = [[row["name"], *numbers([truth, *map(row.get, COLUMNS)], "#.4g")] for row, truth in pairs]
    return {"table": markdown(["", "true", "cubic", "estimate", "95% from", "95% to"], rows)}
