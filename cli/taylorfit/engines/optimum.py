"""O for the losses that have no closed form: absolute, Huber's and expressions, with or without ridge.

The minimum of plain absolute loss lies at a vertex, a fit through as many points as it has terms, which the simplex
method finds. For every other convex loss Newton's method runs to rounding level.
"""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.data.measure import Population
from taylorfit.engines import near
from taylorfit.engines.descent import Rounds
from taylorfit.engines.loop import DescentTask
from taylorfit.engines.objectives import MeanLoss, curve_of
from taylorfit.engines.registry import DesignRows, Loss, Optimizer, Problem
from taylorfit.engines.regression import Regression
from taylorfit.engines.rules import Parabola
from taylorfit.lstsq.model import LeastSquares
from taylorfit.lstsq.qr import finite
from taylorfit.lstsq.quadrature import float_rule
from taylorfit.lstsq.residual import Residual
from taylorfit.polynomial.balls import EPSILON, Floats, norm, times
from taylorfit.polynomial.fit import Estimate, Fit, Polynomials, Shift, pick
from taylorfit.polynomial.frames import Frame
from taylorfit.polynomial.terms import Indices

TIE = 1e-9
"""A point's load this near its weight is equal to it, but for the rounding of a sum over all points."""

_NEWTON = Optimizer("newton", "newton")
_NOT_CONVEX = "The loss is not convex, so no minimum can be shown to be the lowest: the last two gaps are left empty."
_NOT_FOUND = "The loss has no minimum in reach (it overflows or keeps falling): the last two gaps are left empty."
_NOT_UNIQUE = "Many polynomials share the least loss; the gaps are taken from one of them."


class Optimum(Struct, frozen=True):
    frame: Frame
    coefficients: Floats
    """(K, terms), in `frame`. NaN where the optimum cannot be established."""
    error: Floats
    """(K, terms): an estimate of the error of each coefficient of powers."""
    notes: list[str]
    shortcut: "Shortcut | None" = None


class Shortcut(NamedTuple):
    """Far fewer rows with the same minimum, and coefficients of powers around which they have the same loss too."""

    problem: Problem
    start: tuple[float, ...]


class Vertex(NamedTuple):
    points: Indices
    is_unique: bool


def optimum_of(problem: Problem) -> tuple[Problem, list[str], Shortcut | None]:
    """What the engines are to solve, with its optimum for each dataset; notes on that; and any quicker way to it."""
    assert problem.least_squares is not None
    frame = Frame.covering(problem.terms, problem.box)
    start = np.broadcast_to(problem.least_squares.in_frame(frame), (len(problem.draws), frame.terms.count)).copy()
    if isinstance(problem.measure, Population):
        problem, optimum = _under_distribution(problem, problem.measure, start)
    else:
        optimum = _from_near_points(problem, start) or find_optimum(problem, start)
    shift = Shift.of(optimum.frame, optimum.coefficients)
    shift = replace(shift, powers=Estimate(shift.powers.value, shift.powers.error + optimum.error))
    polynomials = Polynomials.zero(problem.terms.count).plus(shift)
    fit = Fit.of(polynomials, problem.terms, problem.box)
    return replace(problem, optimum=fit), optimum.notes, optimum.shortcut


def _from_near_points(problem: Problem, start: Floats) -> Optimum | None:
    """None where the points are too few to gain by it, or a subsample tells too little of the rest."""
    if not _has_vertex(problem) or problem.norm or len(start) > 1 or (problem.n or 0) < near.LEAST_POINTS:
        return None
    frame = Frame.covering(problem.terms, problem.box)
    few = near.subsample(problem.during(0, 0.25), frame)
    if not few.is_sound:
        return None
    center = find_optimum(replace(problem, rows=few.rows), start).coefficients
    for share in near.shares(few):
        if (band := near.band_about(center[0], few, share)) is None:
            continue
        reduced = replace(problem.during(0.6, 1), rows=near.within(problem.during(0.25, 0.6), frame, band).rows)
        optimum = find_optimum(reduced, center)
        if band.holds(optimum.coefficients[0]):
            return replace(optimum, shortcut=Shortcut(reduced, tuple((frame.matrix @ band.center).tolist())))
        center = optimum.coefficients  # It has heard the outlying points, which a subsample may miss.
    return None


def _has_vertex(problem: Problem) -> bool:
    return curve_of(problem.loss) == curve_of(Loss("absolute")) and not problem.ridge


def _under_distribution(problem: Problem, measure: Population, start: Floats) -> tuple[Problem, Optimum]:
    """Solve on a rule, lay the next rule about the loss's kinks under that solution, and repeat until it stays."""
    assert isinstance(problem.least_squares, LeastSquares)
    target, frame = measure.target, Frame.covering(problem.terms, problem.box)
    bends = (-problem.loss.delta, problem.loss.delta) if problem.loss.name == "huber" else (0.0,)
    change, negligible = np.full_like(start, np.inf), 1e-10 * problem.least_squares.spread
    for done in range(12 if len(measure.distributions) == 1 else 2):
        residual = Residual(frame, start[:1], lambda points: -target.floats(points)[0], weight=measure.weight)
        problem = _on_rule(problem, measure, *float_rule(target, measure.distributions, residual, bends, done))
        optimum = find_optimum(problem, start)
        found = optimum.coefficients @ frame.change_from(optimum.frame).T
        if not np.isfinite(found).all():
            break
        change, start = np.abs(found - start) @ np.abs(frame.matrix.T), found
        if done and (change <= np.maximum(negligible, 4 * optimum.error)).all():
            break
    return problem, replace(optimum, error=optimum.error + 4 * change)


def _on_rule(problem: Problem, measure: Population, points: Floats, weights: Floats) -> Problem:
    """The problem with a quadrature rule for its rows."""
    weight = measure.weight
    points = weight.off_pole(points) if weight else points
    scale = weight.at_sample(points) if weight else 1.0
    values = measure.target.at_sample(points, sharp=weight is not None)[0] * scale
    labels = np.broadcast_to(values, (len(problem.draws), len(weights)))

    def rows(frame: Frame) -> Iterator[DesignRows]:
        yield DesignRows(frame.values(points[:, None]) * scale, labels, weights / weights.mean())

    return replace(problem, rows=rows)


def find_optimum(problem: Problem, start: Floats) -> Optimum:
    """`start` is each dataset's least-squares solution in the covering frame. A quadrature rule is taken as exact."""
    if not curve_of(problem.loss).is_convex:
        unknown = np.full(start.shape, np.nan)
        return Optimum(Frame.covering(problem.terms, problem.box), unknown, unknown, [_NOT_CONVEX])
    with np.errstate(all="ignore"):
        return _minimise(problem, start)


def _minimise(problem: Problem, start: Floats) -> Optimum:
    regression = Regression(replace(problem, progress=lambda share: None), _NEWTON, automatic=True)
    basis, datasets = regression.basis, np.arange(len(start))
    thetas, errors, notes = times(basis.inverse, start), np.empty(start.shape), set()
    to_powers = basis.frame.matrix @ basis.features
    has_vertex = _has_vertex(problem)
    minimise = _by_vertex if has_vertex else _by_newton
    groups = datasets[:, None] if has_vertex else [datasets[part] for part in regression.groups(len(start))]
    for group in groups:
        task = replace(regression.task(group), start=thetas[group])
        thetas[group], errors[group], is_unique = minimise(task, pick(to_powers, group))
        notes |= set() if is_unique else {_NOT_UNIQUE}
    coefficients = times(basis.features, thetas)
    errors += 4 * EPSILON * times(np.abs(basis.features), np.abs(thetas)) @ np.abs(basis.frame.matrix.T)
    notes |= {_NOT_FOUND} if np.isnan(coefficients).any() else set()
    return Optimum(basis.frame, coefficients, errors, sorted(notes))


def _by_newton(task: DescentTask, to_powers: Floats) -> tuple[Floats, Floats, bool]:
    """The error is the step that is left, and what rounding could move the minimum by."""
    descent = Rounds(task, _NEWTON).run()
    theta, loss = finite(descent.iterates.theta), cast(MeanLoss, task.objective)
    size = np.maximum(task.size, task.measure(theta))
    if task.smoothing:
        width = np.maximum(task.smoothing.last_width, 64 * EPSILON * size)[:, None]
        loss = replace(loss, curve=task.smoothing.curve, width=width)
    hessian = loss.hessian(theta)
    model = Parabola.of(loss.gradient(theta), hessian, size)
    response = to_powers @ model.whitening @ model.whitening.mT @ loss.design
    from_labels = norm(response * (loss.weighted(theta, 2) * _rounding(loss, theta))[:, None])
    from_slopes = 4 * EPSILON * norm(response * loss.weighted(theta, 1)[:, None])
    unsettled = from_slopes + 4 * np.abs(times(to_powers, model.step))
    # Where the loss is level, rounding moves the answer far, but only to another minimiser.
    plain = 64 * EPSILON * size[:, None] * np.abs(to_powers).sum(axis=2)
    is_straight = np.abs(hessian).max(axis=(1, 2)) * size**2 <= 1e-10 * np.abs(loss.value(theta))
    is_level = (is_straight | np.any(unsettled > 1e6 * plain, axis=1))[:, None] & (task.smoothing is not None)
    is_found = descent.iterates.converged & ~descent.stalled
    error = np.where(is_level, plain, from_labels + unsettled)
    return np.where(is_found[:, None], theta, np.nan), error, not is_level.any()


def _rounding(loss: MeanLoss, theta: Floats) -> Floats:
    """A bound on the rounding error of each residual."""
    return 8 * EPSILON * (np.abs(loss.labels) + times(np.abs(loss.design.mT), np.abs(theta)))


def _by_vertex(task: DescentTask, to_powers: Floats) -> tuple[Floats | float, Floats | float, bool]:
    loss = cast(MeanLoss, task.objective)
    design, residuals = loss.design[0].T, -loss.residuals(task.start)[0]
    vertex = best_vertex(design, residuals, loss.weights)
    if vertex is None:
        return np.nan, np.nan, True
    inverse = np.linalg.inv(design[vertex.points])
    theta = task.start + inverse @ residuals[vertex.points]
    return theta, np.abs(to_powers[0] @ inverse) @ _rounding(loss, theta)[0, vertex.points], vertex.is_unique


def best_vertex(design: Floats, residuals: Floats, weights: Floats) -> Vertex | None:
    """The simplex method with long steps, on a design of shape (n, p) and the residuals of any good fit.

    A vertex is optimal when the force of all other points can be held by its own, none past its weight. Until then the
    most overloaded point is let go, and the fit moves to the weighted median along the edge that opens.
    """
    # Nudging the labels breaks the ties of symmetric or exact data, on which the method could go round in circles.
    nudges = np.random.default_rng(0).uniform(-1, 1, len(residuals)) * (1e-13 * np.abs(residuals).max() or 1.0)
    labels = residuals + nudges
    points = _spread_points(design, labels)
    for _ in range(200 + 100 * len(points)):
        cardinal = design @ np.linalg.inv(design[points])
        misses = labels - cardinal @ labels[points]
        misses[points] = 0
        forces = (weights * np.sign(misses)) @ cardinal
        loads = np.abs(forces) / weights[points]
        worst = int(loads.argmax())
        if loads[worst] <= 1 + TIE:
            is_unique = bool(loads[worst] < 1 - TIE) or _is_pinned(cardinal, residuals, points, weights, forces)
            return Vertex(points, is_unique)
        edge = cardinal[:, worst] * np.sign(forces[worst])
        ahead = np.flatnonzero(misses * edge > 0)
        ahead = ahead[np.argsort(misses[ahead] / edge[ahead])]
        relief = 2 * np.cumsum(weights[ahead] * np.abs(edge[ahead]))
        excess = (loads[worst] - 1 - TIE / 2) * weights[points[worst]]
        points[worst] = ahead[min(np.searchsorted(relief, excess), len(ahead) - 1)]
    return None


def _spread_points(design: Floats, residuals: Floats) -> Indices:
    """Independent rows, by Gram and Schmidt with pivoting, preferring those that the fit is already near."""
    rows = design / (np.abs(residuals) + np.abs(residuals).mean())[:, None]
    rows /= np.abs(rows).max()
    points = np.empty(design.shape[1], np.intp)
    for place in range(len(points)):
        points[place] = np.vecdot(rows, rows).argmax()
        chosen = rows[points[place]]
        rows = rows - np.outer(rows @ chosen, chosen / (chosen @ chosen))
    return points


def _is_pinned(cardinal: Floats, residuals: Floats, points: Indices, weights: Floats, forces: Floats) -> bool:
    """Whether each edge that looks level is held by a further point that the fit passes through."""
    misses = residuals - cardinal @ residuals[points]
    is_met = np.abs(misses) <= 1e-12 * np.abs(residuals).max()
    level = np.abs(forces) >= (1 - TIE) * weights[points]
    free_forces = (weights * np.sign(misses) * ~is_met) @ cardinal[:, level]
    return bool(np.all(np.abs(free_forces) < (1 - TIE) * (weights * is_met) @ np.abs(cardinal[:, level])))
