"""The figures of this study's page."""

import math
from collections.abc import Mapping

from tables import markdown, number

from taylorfit.study.result import Result


def figures(results: Mapping[str, Result]) -> dict[str, str]:
    terms = results["tanh"].coefficients.values("term")
    rows = [["exp", *(number(1 / math.factorial(order), ".3f") for order in range(len(terms)))]]
    for name in ("tanh", "relu"):
        rows.append([f"{name} network", *(number(value, ".3f") for value in results[name].coefficients["taylor"])])
    return {"table": markdown(["Taylor coefficients at 0", *terms], rows)}
