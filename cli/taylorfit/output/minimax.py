"""What the view of a minimax result leads with, and ranks by: its maximum error."""

from decimal import ROUND_CEILING, Context

import numpy as np

from taylorfit.output.cells import varied_keys
from taylorfit.output.numbers import described, has_values, number
from taylorfit.study.result import Result, Table

_TIE = 1e-6


def is_minimax(fits: Table) -> bool:
    """Whether every fit has `loss: max`. Only that gives the column `error_bound`, even where it is empty."""
    is_mixed = "loss" in fits.columns and set(fits.values("loss")) != {"max"}
    return "error_bound" in fits.columns and has_values(fits, "max_error") and not is_mixed


def rounded_up(bound: float, digits: int = 3) -> float:
    """So that the printed digits are a bound too."""
    return float(Context(digits, ROUND_CEILING).create_decimal(bound))


def max_error_lines(result: Result) -> list[str]:
    """On the best fit, or the first of those that tie."""
    fits = result.fits
    if not is_minimax(fits) or not np.isfinite(fits["max_error"]).any():
        return []
    best = int(np.argmax(fits["max_error"] <= np.nanmin(fits["max_error"]) * (1 + _TIE)))
    fit, weight = fits[best], result.config.get("weight")
    kind = "" if weight is None else "relative " if weight == "relative" else "weighted "
    text = f"{kind}error is {number(fit['max_error'], 4)}"
    if len(fits) > 1:
        text = f"lowest maximum {text}, at {described(fit, varied_keys(result) or ['optimizer'])}"
    else:
        text = f"maximum {text}"
    proof = (
        ""
        if fit["error_bound"] is None
        else f", and is proven to be at most {number(rounded_up(fit['error_bound'], 4), 4)}"
    )
    return [f"The {text}{proof}."]
