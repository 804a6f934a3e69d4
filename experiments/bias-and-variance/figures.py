"""The figures of this study's page."""

from collections.abc import Mapping

import numpy as np
from tables import markdown, numbers, where

from taylorfit.study.result import Result

PRINTED = {
    (1, 0.4): (-0.1053, 0.0184),
    (1, 0.8): (-0.1021, 0.0057),
    (1, 1.2): (-0.0991, 0.0030),
    (1, 1.6): (-0.0963, 0.0019),
    (2, 0.4): (-0.1084, 0.1094),
    (2, 0.8): (-0.1092, 0.0281),
    (2, 1.2): (-0.1090, 0.0138),
    (2, 1.6): (-0.1087, 0.0085),
}
"""The paper's mean and spread of c1/c0, by degree and upper end."""


def ratios(result: Result, degree: int, high: float) -> np.ndarray:
    own = where(result["repeats"], {"degree": degree, "sampling.high": high})
    return where(own, {"order": 1})["fitted"] / where(own, {"order": 0})["fitted"]


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    result = results["form-factor"]
    slope = result.coefficients[1]["taylor"]
    rows = []
    for (degree, high), (mean, spread) in PRINTED.items():
        drawn = ratios(result, degree, high)
        measures = [mean, drawn.mean(), spread, drawn.std(), np.sqrt(np.mean((drawn - slope) ** 2))]
        rows.append([f"{'line' if degree == 1 else 'quadratic'} to {high}", *numbers(measures, ".4f")])
    return {"table": markdown(["c₁/c₀", "mean, paper", "mean, here", "spread, paper", "spread, here", "RMSE"], rows)}
