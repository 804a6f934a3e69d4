"""The figures of this study's page."""

import math
from collections.abc import Mapping

from tables import markdown, number, where

from taylorfit.study.result import Result


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    result = results["three-bases"]
    rows = []
    for fit in result.fits:
        top = where(result.coefficients, {"optimizer": fit["optimizer"]})[-1]
        measures = [number(fit["condition"], ".2g"), number(fit["train_rms"], ".1e"), number(top["fitted"], ".4f")]
        rows.append([fit["optimizer"], *measures, f"`{fit['status']}`"])
    monomial, top = result.fits[0], result.coefficients[-1]
    shrink = monomial["learning_rate"] * 2 / monomial["stable_rate"] / monomial["condition"]
    return {
        "table": markdown(["after 10,000 steps", "condition number", "RMS residual", "x⁵", "status"], rows),
        "million_steps": number(math.log(10) / shrink / 1e6, ".0f"),
        "optimum": number(top["fitted"] - top["gap_solver"], ".4f"),
    }
