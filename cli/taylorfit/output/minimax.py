"""What the view of an approximation leads with: its maximum error, and what rounding makes of that."""

from decimal import ROUND_CEILING, Context

import numpy as np

from taylorfit.output.cells import naming_keys
from taylorfit.output.numbers import described, has_values, number
from taylorfit.polynomial.balls import computing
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
    fits = result.fits if result.kind == "run" else None
    if not fits or not np.isfinite(errors := fits.columns.get("max_error", np.zeros(0))).any():
        return []
    best = int(np.argmax(errors <= np.nanmin(errors) * (1 + _TIE)))
    fit, settings = fits[best], result.settings
    weight = fit.get("weight", result.config.get("weight"))
    kind = "" if weight is None else "relative " if weight == "relative" else "weighted "
    text = f"{kind}error is {number(fit['max_error'], 4)}"
    if len(fits) > 1:
        text = f"The lowest maximum {text}, at {described(fit, naming_keys(result) or ['optimizer'])}"
    else:
        text = f"The maximum {text}"
    if fit.get("error_bound") is not None:
        text += f", and is proven to be at most {number(rounded_up(fit['error_bound'], 4), 4)}"
    if not settings or not (is_minimax(fits) or settings.precision[best]):
        return [f"{text}."] * is_minimax(fits)
    from taylorfit.output.rounding import on_rounding

    with computing():
        rounding = on_rounding(result, best)
    return [f"{text}.{rounding}"] if rounding or is_minimax(fits) else []
