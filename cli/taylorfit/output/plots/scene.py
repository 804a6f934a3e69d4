"""What the pictures of one result share: the few fits that stand for all, and their values and errors."""

import re
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from flint import arb, ctx

from taylorfit.data.distributions import Distribution
from taylorfit.data.samples import first_points
from taylorfit.expression.precise import constant_float
from taylorfit.lstsq.residual import poles, scattered
from taylorfit.output.cells import varied_keys
from taylorfit.output.numbers import setting
from taylorfit.output.plots.sheet import MOST_SERIES, Sheet, body, known, short
from taylorfit.output.prediction import best_fit, rows_with_best
from taylorfit.output.weighting import Weighting
from taylorfit.polynomial.balls import EPSILON, Balls, Floats, balls, centres, midpoints, powers_of, radii
from taylorfit.polynomial.frames import Frame
from taylorfit.study.result import Result, Table
from taylorfit.study.stored import StoredFit, StoredRun, matching

_MOST_CELLS = 6

_BALL_OPERATIONS = 150_000
_MOST_BITS = 2048
_TAYLOR_BITS = 1024


class Scene:
    def __init__(self, result: Result) -> None:
        self.result = result

    @cached_property
    def run(self) -> StoredRun:
        return StoredRun(self.result)

    @cached_property
    def keys(self) -> list[str]:
        """What tells the fits apart. The optimizer does not where it merely follows a swept loss."""
        axes, fits = self.result.facts.get("axes", []), self.result.fits
        is_enough = len(set(zip(*(fits[axis].tolist() for axis in axes), strict=True))) == len(fits)
        return axes if is_enough else varied_keys(self.result)

    @cached_property
    def shown(self) -> list[int]:
        """Rows of the `fits` table, spread over a sweep, with its best among them."""
        most = _MOST_CELLS if self.result.facts.get("axes") else MOST_SERIES
        return rows_with_best(self.result, self.keys, most).tolist()

    @cached_property
    def comparable(self) -> dict[int, StoredFit]:
        """By place in `shown`, the fits that can be drawn on one pair of axes: those of one target and center."""
        if "coefficients" not in self.result.tables or self.run.lost_data:
            return {}
        fits = {place: self.run.fit(index) for place, index in enumerate(self.shown)}
        fits = {place: fit for place, fit in fits.items() if fit.row["status"] != "failed" and len(fit.fitted)}
        kinds = {place: (fit.target, fit.variables, fit.center, fit.data) for place, fit in fits.items()}
        chosen = kinds.get(self.best_place, kinds[max(kinds)]) if kinds else None
        return {place: fit for place, fit in fits.items() if kinds[place] == chosen}

    @cached_property
    def best_place(self) -> int:
        """In `shown`, or else −1."""
        best = best_fit(self.result)
        return self.shown.index(best[0]) if best else -1

    @cached_property
    def weighting(self) -> Weighting:
        """That of the comparable fits, if they have one in common."""
        settings, rows = self.run.settings, [self.shown[place] for place in self.comparable]
        kinds = {Weighting.of(settings, row) for row in rows}
        return kinds.pop() if len(kinds) == 1 else Weighting()

    def powers(self, row: int, fit: StoredFit) -> Balls:
        """Of the fit in this row of `fits`, for all terms up to its degree. Machine coefficients are exact."""
        if self.run.settings.precision[row]:
            return fit.terms.padded(balls(fit.fitted))
        return _exact_powers(fit, Weighting.of(self.run.settings, row))

    def has_sheaf(self, place: int) -> bool:
        return any(block.sheaf is not None and self.shown[place] in block.rows for block in self.result.blocks)

    def sheaf(self, place: int, offsets: Floats) -> Floats:
        return single_repeats(self.result, self.shown[place], offsets)

    def rows(self, table: str) -> list[tuple[dict[str, Any], Table]]:
        """Each fit that is shown, with its rows of a table. There are none if the result lacks the table."""
        if table not in self.result.tables:
            return []
        whole, fits = self.result.tables[table], [self.result.fits[index] for index in self.shown]
        return [(fit, whole[matching(whole, fit, self.keys)]) for fit in fits]

    def name(self, fit: dict[str, Any]) -> str:
        if self.result.facts.get("axes"):
            return ", ".join(f"{brief(key)} {setting(fit[key])}".strip() for key in self.keys)
        return "fit" if fit["optimizer"] == "closed_form" and not self.keys else fit["optimizer"]

    def label(self, fit: dict[str, Any], most: int = 56) -> str:
        """The name, and how the fit ended unless it is ok."""
        name, status = self.name(fit), "" if fit["status"] == "ok" else f" ({fit['status']})"
        # Matplotlib leaves a label that begins with an underscore out of the legend.
        return " " * name.startswith("_") + short(name, most - len(status)) + status

    def sheet(self, title: str, count: int) -> Sheet:
        """A sheet that shows this many of the fits."""
        sheet, total = Sheet(title), len(self.result.fits)
        if count < total and self.result.facts.get("axes") or total > MOST_SERIES:
            sheet.remarks.append(f"This shows {count} of the {total:,} fits.")
        return sheet


def brief(key: str) -> str:
    """A key as a legend has it, where its value says the rest."""
    return re.sub(r"^(optimizer|parameters|sampling)(\.(variables\.)?|$)", "", key)


class Curve(NamedTuple):
    values: Floats
    errors: Floats
    """Against the target, and NaN without one."""


class ShownPoints(NamedTuple):
    offsets: Floats
    """(variables, m), which may be fewer than the `total` in the sample."""
    labels: Floats
    total: int
    sigmas: Floats | None = None


def affordable(fit: StoredFit, most: int) -> int:
    """How many points to evaluate a polynomial of this many terms at."""
    return min(most, max(_BALL_OPERATIONS // fit.terms.completed.count, 120))


def _exact_powers(fit: StoredFit, weighting: Weighting) -> Balls:
    """The stored polynomial in powers of the offset, with none of the rounding that `fitted` has.

    Where the error is below the rounding of even the Chebyshev coefficients, Taylor's plus the gaps still hold it.
    """
    assert fit.polynomial
    by_chebyshev, by_gaps = _roundings(fit, weighting)
    if fit.target and by_gaps < by_chebyshev:
        with ctx.workprec(_TAYLOR_BITS):
            powers = fit.target.taylor(fit.terms, _TAYLOR_BITS).anchor + balls(fit.coefficients["gap"])
        return fit.terms.padded(centres(powers))
    (part,) = fit.polynomial.parts
    return centres(part.anchor)


def _roundings(fit: StoredFit, weighting: Weighting) -> tuple[float, float]:
    """How far the last digits of the Chebyshev coefficients, and of the gaps, can move the weighted error."""
    assert fit.polynomial
    corner = np.array([max(side, key=abs) for side in fit.box])
    rows, points = fit.coefficients, np.column_stack([scattered(fit.box, 64, crowding=1), corner])
    weights = np.nan_to_num(np.abs(weighting.at(fit, points))) if fit.target else np.ones(1)
    blurs = np.abs(rows["gap"]) * 10.0 ** -rows["gap_digits"]
    by_gaps = float((blurs @ np.abs(Frame.monomial(fit.terms).values(points)) * weights).max())
    return EPSILON * np.abs(fit.polynomial.chebyshev()).sum() * weights.max(), np.inf if np.isnan(by_gaps) else by_gaps


def single_repeats(result: Result, row: int, offsets: Floats) -> Floats:
    """The values of the first few repeats of this row of `fits`, a row each. There are none without repeats."""
    for block in result.blocks:
        if block.sheaf is not None and row in block.rows:
            frame = Frame.covering(block.terms.completed, block.box)
            return block.sheaf[np.argmax(block.rows == row)] @ frame.values(offsets)
    return np.empty((0, offsets.shape[1]))


def shown_values(fit: StoredFit, values: Floats) -> Floats:
    """What the limits must hold of a curve."""
    return body(values) if has_poles(fit) else known([values])


def curve(fit: StoredFit, coefficients: Balls, offsets: Floats) -> Curve:
    """A polynomial of all terms up to the fit's degree, in balls so that the tiniest error keeps its shape."""
    terms = fit.terms.completed
    exact = [balls(x) for x in offsets]
    bits = 64 + Frame.covering(terms, fit.box).bits
    while True:
        with ctx.workprec(bits), np.errstate(all="ignore"):
            values = coefficients @ terms.tensor_values([powers_of(x, terms.degree) for x in exact])
            if fit.target is None:
                return Curve(midpoints(values), np.full(len(values), np.nan))
            errors = values - fit.target.balls(exact)
        size, doubt = midpoints(errors), radii(errors)
        is_known = np.isfinite(doubt) & np.isfinite(size)
        if bits > _MOST_BITS or np.count_nonzero((doubt > 1e-6 * abs(size))[is_known]) <= len(size) // 20:
            return Curve(midpoints(values), np.where(is_known, np.where(abs(size) > doubt, size, 0), np.nan))
        bits *= 2


def taylor_polynomial(fit: StoredFit) -> tuple[Balls, int] | None:
    """Taylor's coefficients up to the last order at which all exist, and that order."""
    if fit.target is None:
        return None
    series, orders = fit.target.taylor(fit.terms, _TAYLOR_BITS).anchor, fit.terms.table.sum(axis=1)
    missing = orders[[not value.is_finite() for value in series]]
    kept = orders < missing.min(initial=fit.terms.degree + 1)
    if not kept.any():
        return None
    return fit.terms.padded(centres(np.where(kept, series, arb(0)))), int(orders[kept].max())


def shows_rounding(fit: StoredFit, errors: Floats) -> bool:
    """Whether the last digits of the stored coefficients are a visible part of these errors."""
    if fit.polynomial is None:
        return False
    return bool(0 < np.fmax.reduce(np.abs(errors)) < 10 * min(_roundings(fit, Weighting())))


def has_poles(fit: StoredFit) -> bool:
    return fit.target is not None and len(fit.box) == 1 and bool(poles(fit.target, *fit.box[0]))


def sample_points(fit: StoredFit, most: int) -> ShownPoints | None:
    """At most this many points of the first sample, without drawing the rest. `n: inf` has none."""
    if data := fit.data:
        kept = len(data.y)
        rows = np.random.default_rng(0).choice(kept, most, replace=False) if kept > most else np.arange(kept)
        sigmas = None if data.sigma is None else data.sigma[rows]
        return ShownPoints(data.x[:, rows] - fit.origin[:, None], data.y[rows], data.total, sigmas)
    if not (fit.target and fit.plan and fit.plan.n):
        return None
    points, noise = first_points(fit.plan, fit.seed, fit.noise > 0, most)
    values = fit.target.floats(points)[0]
    return ShownPoints(points, values if noise is None else values + fit.noise * noise, fit.plan.n)


def relative_density(distribution: Distribution, offsets: Floats) -> Floats:
    """The density up to a constant factor. It is infinite at an end where the distribution piles up."""
    low, high = distribution.support
    with ctx.workprec(64), np.errstate(all="ignore"):
        logs = midpoints(np.log(balls(np.ones(len(offsets))) * distribution.density(balls(offsets))))
        for power, distance in zip(distribution.end_powers or (), (offsets - low, high - offsets), strict=False):
            if exponent := constant_float(power):
                logs += exponent * np.log(distance)
        return np.exp(logs - logs[np.isfinite(logs)].max(initial=-np.inf))
