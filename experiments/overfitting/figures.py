"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, numbers, where

from taylorfit.study.result import Result


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    rows = []
    for degree in (1, 3, 5, 7, 10, 14):
        (fit,) = where(results["degrees"].fits, {"degree": degree})
        rows.append([str(degree), *numbers(fit[f"{name}_rms"] for name in ("train", "true", "bias", "spread"))])
    return {"table": markdown(["degree", "error on the sample", "true error", "bias", "spread"], rows)}
