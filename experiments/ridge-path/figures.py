"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, numbers, where

from taylorfit.study.result import Result


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    result, rows = results["penalties"], []
    for ridge in (1e-8, 1e-4, 0.01, 1, 100):
        (fit,), own = where(result.fits, {"ridge": ridge}), where(result.coefficients, {"ridge": ridge})
        errors = [fit[f"{name}_rms"] for name in ("true", "bias", "spread")]
        rows.append([f"{ridge:g}", *numbers([*errors, *own["fitted"][[1, 3]]])])
    rows.append(["Taylor", "", "", "", *numbers(own["taylor"][[1, 3]], "g")])
    return {"table": markdown(["ridge", "true error", "bias", "spread", "mean of x", "mean of x³"], rows)}
