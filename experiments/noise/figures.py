"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, numbers, where

from taylorfit.study.result import Result


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    candidates = results["noisy-slope"]["candidates"]
    best = candidates[0]
    degree, h = best["degree"], best["parameters.h"]
    choices = {
        "the best": (degree, h),
        "lowest degree": (candidates["degree"].min(), h),
        "highest degree": (candidates["degree"].max(), h),
        "narrowest window": (degree, candidates["parameters.h"].min()),
        "widest window": (degree, candidates["parameters.h"].max()),
    }
    rows = []
    for label, choice in choices.items():
        (row,) = where(candidates, {"degree": choice[0], "parameters.h": choice[1]})
        rows.append([label, *numbers(choice, "g"), *numbers([row["bias"], row["std"], row["rmse"]])])
    return {"table": markdown(["", "degree", "h", "bias", "spread", "RMSE"], rows)}
