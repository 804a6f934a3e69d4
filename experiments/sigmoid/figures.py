"""The figures of this study's page."""

import math
from collections.abc import Mapping

from tables import markdown, number, numbers

from taylorfit.study.result import Result


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    result = results["sigmoid-interval"]
    squares, minimax = result.fits
    limit, sample = results["sigmoid-tails"].fits
    # Taylor's error grows with the distance from the center, so it is largest at the window's end.
    edge = result.config["sampling"]["high"]
    taylor_at_edge = sum(row["taylor"] * edge ** row["order"] for row in result.coefficients if row["loss"] == "max")
    rows = [
        ["Taylor", *numbers([squares["taylor_rms"], abs(taylor_at_edge - 1 / (1 + math.exp(-edge)))])],
        ["least squares", *numbers([squares["true_rms"], squares["max_error"]])],
        ["minimax", *numbers([minimax["true_rms"], minimax["max_error"]])],
    ]
    return {
        "table": markdown(["on [−6, 6]", "RMS error", "largest error"], rows),
        "limit": number(limit["true_rms"], "#.2g"),
        "seen": number(sample["train_rms"], "#.2g"),
        "true": number(sample["true_rms"], "#.2g"),
    }
