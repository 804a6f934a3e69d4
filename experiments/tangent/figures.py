"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, numbers, where

from taylorfit.study.result import Result


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    result = results["line"]
    rows = [
        [f"regression, h = {h:g}", *numbers(where(result.coefficients, {"parameters.h": h})["fitted"], ".4f")]
        for h in result.fits["parameters.h"]
    ]
    rows.append(["tangent", *numbers(result.coefficients["taylor"][:2], "g")])
    return {"table": markdown(["", "intercept", "slope"], rows)}
