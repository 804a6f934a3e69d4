"""The figures of this study's page."""

from collections.abc import Mapping

from tables import markdown, number, numbers, where

from taylorfit.study.result import Result

DEGREES = (2, 5, 10, 20)
CASES = {
    "exp(x), half-normal": ("exp-degrees", {"sampling.distribution": "half_normal"}),
    "exp(x), normal": ("exp-degrees", {"sampling.distribution": "normal"}),
    "log(1 + x) on [0, 4]": ("log-degrees", {"parameters.low": 0}),
    "log(1 + x) on [−0.9, −0.5]": ("log-degrees", {"parameters.low": -0.9}),
}


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    rows = []
    for label, (name, cell) in CASES.items():
        slopes = where(results[name].coefficients, cell | {"order": 1})
        gaps = [where(slopes, {"degree": degree})["gap"].item() for degree in DEGREES]
        error = where(results[name].fits, cell | {"degree": DEGREES[-1]})["true_rms"].item()
        rows.append([label, *numbers(gaps, "#.2g"), number(error, "#.2g")])
    header = ["gap in the slope", *(f"degree {degree}" for degree in DEGREES), f"RMS error at {DEGREES[-1]}"]
    return {"table": markdown(header, rows)}
