"""What rounding makes of an approximation's error.

Rounding each coefficient, or each step of Horner's rule, by a share u moves a value by about u·Σ|cₖxᵏ|.
"""

import numpy as np

from taylorfit.engines.ripples import weighted_maxima
from taylorfit.lstsq.residual import scattered
from taylorfit.output.numbers import number
from taylorfit.output.weighting import Weighting
from taylorfit.polynomial.balls import EPSILON, balls
from taylorfit.polynomial.batch import Polynomials
from taylorfit.polynomial.fit import Fit
from taylorfit.polynomial.frames import Frame
from taylorfit.study.result import Result
from taylorfit.study.stored import StoredRun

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
