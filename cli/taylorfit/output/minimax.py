"""What the view of an approximation leads with: its maximum error, and what rounding makes of that."""

from decimal import ROUND_CEILING, Context

import numpy as np

from taylorfit.engines.ripples import weighted_maxima
from taylorfit.lstsq.residual import scattered
from taylorfit.output.cells import naming_keys
from taylorfit.output.numbers import described, has_values, number
from taylorfit.output.weighting import Weighting
from taylorfit.polynomial.balls import EPSILON, balls, computing
from taylorfit.polynomial.fit import Fit, Polynomials
from taylorfit.polynomial.frames import Frame
from taylorfit.study.result import Result, Table
from taylorfit.study.stored import StoredRun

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
    from taylorfit.output.minimax import on_rounding

    with computing():
        rounding = on_rounding(result, best)
    return [f"{text}.{rounding}"] if rounding or is_minimax(fits) else []


# What rounding makes of an approximation's error.
#
# Rounding each coefficient, or each step of Horner's rule, by a share u moves a value by about u·Σ|cₖxᵏ|.


_VISIBLE = 0.01
"""A smaller share of the error goes without saying."""
_CANCELLING = 100
"""Terms cancel if their sizes add up to this many times the largest value."""


def on_rounding(result: Result, index: int) -> str:
    """Sentences to follow the maximum error of this row of `fits`, where rounding adds visibly to it."""
    run = StoredRun(result)
    fit, precision = run.fit(index), run.settings.precision[index]
    if not (fit.target and fit.polynomial and fit.row["max_error"]) or precision not in (None, "float64", "float32"):
        return ""
    weighting = Weighting.of(run.settings, index)
    points = np.column_stack([scattered(fit.box, 256, crowding=1), *np.array(fit.box).T])
    weights, error = np.abs(weighting.at(fit, points)), fit.row["max_error"]
    terms = np.fmax.reduce(np.abs(fit.fitted) @ np.abs(Frame.monomial(fit.terms).values(points)) * weights)
    if precision:
        added = terms * np.finfo(precision).eps.item() / 2
        if not (added > error and terms > _CANCELLING * np.fmax.reduce(np.abs(fit.target.floats(points)[0]) * weights)):
            return ""
        return (
            f" That is in exact arithmetic. The terms cancel, so Horner's rule in {precision} adds errors of the order"
            f" of {number(added, 1)}; `export` takes Clenshaw's rule where that errs less."
        )
    if not terms * EPSILON > _VISIBLE * error:
        return ""
    own = Fit.of(Polynomials(balls(fit.fitted)), fit.terms, fit.box)
    if not (rounded := weighted_maxima(own, fit.target, weighting.factor(fit))[0]) > (1 + _VISIBLE) * error:
        return ""
    return (
        f" That takes more digits than float64 has: with the coefficients of `fitted` it is {number(rounded)}."
        " `precision: float64` searches among those that float64 holds."
    )
