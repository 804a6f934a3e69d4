"""The descent table: each step beside its Taylor prediction, for a fit's loss or a free objective.

J(θ + d) − J(θ) = ∇J·d + ½dᵀHd + ⅙∇³J[d, d, d] + remainder. The steps are rows, all worked at once.
A free objective has no optimum to compare with, so its status comes from its values around the last point.
"""

import math
from collections.abc import Callable
from functools import cache
from math import factorial
from typing import Any

import numpy as np
from msgspec.structs import replace

from taylorfit.analysis.status import GOAL, RunFacts, divergence, facts_of_runs, oscillation, outlook, shortfall
from taylorfit.engines.algebra import extreme_eigenvalues, is_finite
from taylorfit.engines.descent import DescentReport, descend
from taylorfit.engines.loop import DescentTask
from taylorfit.engines.objectives import Formula, FreeObjective, MeanLoss, Objective, Quadratic, tabulate
from taylorfit.engines.registry import Optimizer, Problem, Solution
from taylorfit.engines.regression import Regression
from taylorfit.engines.rules import Parabola
from taylorfit.errors import InputError
from taylorfit.expression.calculus import is_smooth
from taylorfit.expression.floats import evaluate
from taylorfit.expression.tree import Expression
from taylorfit.lstsq.qr import finite
from taylorfit.machine import available_memory
from taylorfit.polynomial.balls import EPSILON, Floats, norm, times

TERMS = ("first_order", "second_order", "third_order", "remainder")
RANDOM_DIRECTIONS = 32
"""Rays for where the Hessian is flat: a falling cone that holds a tenth of all lines escapes them once in 30."""
NUMBERS_AT_ONCE = 2**13
"""A fourth derivative has hundreds of intermediate arrays, which should all stay in cache."""
BYTES_A_STEP = 600
"""A step's columns and their text, apart from θ."""

Along = Callable[[int, float], Floats]
"""The derivative of this order of J(θ + t·d) at this t, a row a step and a column a point."""


def trace_fit(problem: Problem, optimizer: Optimizer) -> tuple[Solution, dict[str, Floats]]:
    """One run on the first dataset. With mini-batches the table is of the full loss."""
    with np.errstate(all="ignore"):
        regression, first = Regression(problem, optimizer, automatic=optimizer.learning_rate is None), np.array([0])
        task = regression.task(first)
        report, path = _follow(task, optimizer)
        objective = regression.squares.take(first) if task.spectrum else task.objective
        table = _table(objective, path)
        if task.batches:
            table["stable_rate"][:] = np.nan
        return regression.solution(task, report, first), table


def trace_objective(
    objective: Expression, start: dict[str, float], optimizer: Optimizer
) -> tuple[dict[str, Any], dict[str, Floats]]:
    """The row of the `fits` table, and the trajectory."""
    function, origin = FreeObjective(Formula(objective, tuple(start))), np.array([list(start.values())], dtype=float)
    size = norm(origin) if origin.any() else np.ones(1)
    stepped = replace(function, autodiff=optimizer.gradient == "autodiff")
    with np.errstate(all="ignore"):
        report, path = _follow(DescentTask(stepped, origin, np.eye(len(start))[None], size, 1e-12), optimizer)
        table = _table(function, path)
        status, message = _verdict(function, optimizer, report, path, size)
        end = report.iterates.theta if status in ("ok", "stopped") else np.full_like(origin, np.nan)
        row = {"status": status, "message": message, **{name: float(at[0]) for name, at in report.columns.items()}}
        row["loss"] = float(function.value(end)[0])
    for axis, name in enumerate(start):
        row[f"at_{name}"], table[f"at_{name}"] = float(end[0, axis]), path[: len(table["step"]), axis]
    return row, table


def _follow(task: DescentTask, optimizer: Optimizer) -> tuple[DescentReport, Floats]:
    """The report, and θ at the start and after each step."""
    steps = task.asked_steps(optimizer) or 0
    room = available_memory() // (BYTES_A_STEP + 32 * task.start.size) // 2
    if steps > room and optimizer.tolerance is None:
        raise InputError(f"a table of {steps:,} steps would not fit in memory; the most is {room:,}")
    if steps > room:
        optimizer = replace(optimizer, steps=room, epochs=None)
    trail = [task.start]
    rates = None if optimizer.learning_rate is None else np.array([optimizer.learning_rate])
    return descend(replace(task, trail=trail), optimizer, rates), np.concatenate(trail)


def _table(objective: Objective, path: Floats) -> dict[str, Floats]:
    """A row for each step, up to the first whose loss or change is not finite."""
    numbers = objective.labels.size if isinstance(objective, MeanLoss) else path.shape[1]
    chunk = max(1, NUMBERS_AT_ONCE // numbers)
    parts = [_rows(objective, path[first : first + chunk + 1]) for first in range(0, len(path) - 1, chunk)]
    names = ("loss", "change", *TERMS, "gradient_norm", "stable_rate")
    columns = np.concatenate([np.empty((len(names), 0)), *parts], axis=1)
    count = int(np.logical_and.accumulate(np.isfinite(columns[:2]).all(axis=0)).sum())
    return {"step": np.arange(1.0, count + 1), **dict(zip(names, columns[:, :count] + 0.0, strict=True))}


def _rows(objective: Objective, path: Floats) -> Floats:
    theta, losses = path[:-1], objective.value(path)
    terms = taylor_terms(objective, theta, np.diff(path, axis=0))
    total, actual = terms.sum(axis=0), np.diff(losses)
    # Terms that are huge beside the losses, or missing at a corner, say less about the change than the losses do.
    change = np.where(np.abs(terms).sum(axis=0) <= 1e3 * (np.abs(losses[1:]) + np.abs(losses[:-1])), total, actual)
    change[np.isnan(actual) | np.isinf(actual)] = np.nan
    high = np.broadcast_to(extreme_eigenvalues(objective.hessian(theta))[1], len(theta))
    stable_rate = np.where(high > 0, 2 / high, np.nan)
    return np.array([losses[:-1], change, *terms, norm(objective.gradient(theta)), stable_rate])


def taylor_terms(objective: Objective, theta: Floats, step: Floats) -> Floats:
    """TERMS as rows. They add up to the change, without the rounding of a difference of two losses."""
    if isinstance(objective, Quadratic):
        slope, zeros = np.vecdot(objective.gradient(theta), step), np.zeros(len(theta))
        return np.array([slope, (times(objective.factor, step) ** 2).sum(axis=1), zeros, zeros])
    if isinstance(objective, FreeObjective):
        along = objective.formula.along
        return _expand(lambda order, t: tabulate(along(order), theta + t * step, step))[..., 0]
    assert isinstance(objective, MeanLoss)
    residuals, moves = objective.residuals(theta), times(objective.design.mT, step)
    squares = moves**2
    powers = [1.0, moves, squares, squares * moves, squares**2]
    terms = _expand(lambda order, t: objective.curve(residuals + t * moves, order) * powers[order]) @ objective.weights
    return terms + taylor_terms(objective.penalty, theta, step) if objective.penalty else terms


def _expand(along: Along) -> Floats:
    """The remainder is what the change leaves, unless that cancels: then it is Taylor's integral.

    The integral sees no corner that a step crosses, so it must agree with the difference to within its rounding.
    """
    before, after = along(0, 0.0), along(0, 1.0)
    terms = np.array([along(order, 0.0) / factorial(order) for order in (1, 2, 3)])
    difference = after - before - terms.sum(axis=0)
    rounding = 64 * EPSILON * (np.abs(before) + np.abs(after) + np.abs(terms).sum(axis=0))
    if np.all(np.abs(difference) > 1e10 * rounding):
        return np.array([*terms, difference])
    fine = _integral(along, 1)
    for count in (2, 3, 6):
        rough, fine = fine, _integral(along, count)
        is_resolved = np.abs(rough - fine) <= 1e-6 * np.abs(fine).max(axis=1, keepdims=True)
        if is_resolved.all():
            break
    # Cancellation inside the formula, as in cosh(x) − 1, escapes `rounding`. The end's slope vouches instead.
    predicted = terms[0] + 2 * terms[1] + 3 * terms[2] + 4 * fine
    is_predicted = np.abs(along(1, 1.0) - predicted) <= 1e-6 * np.abs(terms).sum(axis=0) + np.abs(fine)
    is_settled = is_predicted & is_resolved
    return np.array([*terms, np.where(is_settled | (np.abs(fine - difference) <= rounding), fine, difference)])


def _integral(along: Along, count: int) -> Floats:
    """∫ (1 − t)³/6 · J⁗(θ + t·d) dt over [0, 1]."""
    return np.sum([weight * along(4, node) for node, weight in _gauss_jacobi(count)], axis=0)


@cache
def _gauss_jacobi(count: int) -> list[tuple[float, float]]:
    """The Gauss rule for the weight (1 − t)³/6 on [0, 1], from the recurrence of its orthogonal polynomials."""
    k = np.arange(count)
    diagonal = -9 / ((2 * k + 3) * (2 * k + 5))
    k = k[1:]
    beside = 2 * k * (k + 3) / (2 * k + 3) / np.sqrt((2 * k + 2) * (2 * k + 4))
    nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))
    return list(zip(((nodes + 1) / 2).tolist(), (vectors[0] ** 2 / 24).tolist(), strict=True))


def _verdict(
    function: FreeObjective, optimizer: Optimizer, report: DescentReport, path: Floats, size: Floats
) -> tuple[str, str]:
    (ending,), (run,) = report.endings, facts_of_runs(report.columns, report.pace)
    losses = function.value(path)
    is_defined = np.isfinite(losses) & is_finite(path)
    if ending == "diverged":
        is_falling = bool(losses[is_defined][-1] < losses[0])
        return "diverged", divergence(optimizer, run, optimizer.learning_rate is None or is_falling)
    if not is_defined[0] or not np.isfinite(function.gradient(path[:1])).all():
        return "failed", "The objective or its gradient is not a finite real number at the start. Change start."
    if not is_defined.all():
        step = is_defined.argmin()
        return "failed", f"Step {step} left the objective's domain."
    return _arrival(function, optimizer, run, ending, path, np.maximum(size, norm(report.iterates.theta)))


def _arrival(
    function: FreeObjective, optimizer: Optimizer, run: RunFacts, ending: str, path: Floats, scale: Floats
) -> tuple[str, str]:
    """With no optimum to compare with, Newton's step from the end measures the distance to the nearest one."""
    end, automatic = path[-1:], optimizer.learning_rate is None
    gradient, hessian = function.gradient(end), function.hessian(end)
    step = Parabola.of(gradient, hessian, scale).step
    distance = float((norm(step) / scale)[0])
    is_level = distance <= GOAL and norm(gradient)[0] <= norm(function.gradient(path[:1]))[0]
    if not is_level and ending in ("converged", "stalled") and is_at_corner(function, end, GOAL * scale[0]):
        is_level, step = True, -GOAL * scale * gradient / norm(gradient)
    # With a learning rate, `stalled` is a tolerance that was met where the Hessian curves down.
    has_passed_test = ending == "converged" or (ending == "stalled" and not automatic)
    if is_level or (has_passed_test and optimizer.tolerance is not None):
        if not (share := falling_share(function, end, step, scale[0])):
            return "ok", ""
        kind = "a maximum" if share == 1 else "a saddle or an inflection"
        return "stopped", f"The gradient vanishes here, but this is {kind}, not a minimum. Change start."
    if ending in ("converged", "stalled"):
        return "stopped", "It came to rest, but at no minimum: it is caught on a corner, or the objective levels off."
    if ending == "oscillating":
        return "stopped", f"{shortfall(math.nan, run)} {oscillation(optimizer, run)}"
    distance = distance if run.condition > 0 else math.nan
    cause = shortfall(distance, run, "the minimum of its local parabola")
    return "stopped", f"{cause} {outlook(optimizer, run, distance, automatic)}"


def falling_share(function: FreeObjective, end: Floats, step: Floats, scale: float) -> float:
    """The share of the rays from `end` along which the objective first falls: 0 at a minimum and 1 at a maximum.

    The stationary point is about Newton's `step` away, so the rays start well beyond that, and a change counts only
    if it is well above what that step would gain. The Hessian alone cannot tell x² + y⁴ from x² − y⁴.
    """
    hessian, formula = finite(function.hessian(end)[0]), function.formula
    nearest = max(10 * norm(step)[0], 1e-8 * scale)
    radii = np.geomspace(nearest, max(nearest, scale), 28)
    lines = end + radii[:, None, None] * _directions(hessian)
    # A Newton step along the steep axes bends each line into a curved valley, as of (y − x²)(y − 2x²).
    slopes = function.gradient(lines.reshape(-1, end.size)).reshape(lines.shape)
    rays = np.concatenate([lines, lines - finite(slopes) @ np.linalg.pinv(hessian, rtol=1e-8)], axis=1)
    (level, blur), (values, errors) = (
        evaluate(formula.expr, dict(zip(formula.names, points.T, strict=True))) for points in (end, rays)
    )
    # `end` is itself rounded, so it may lie that little above a valley's floor.
    rounding = np.abs(hessian).sum() * (8 * EPSILON * scale) ** 2
    slack = 10 * np.abs(np.vecdot(function.gradient(end), step)) + rounding + blur + errors
    signs = np.where(np.abs(values - level) > slack, np.sign(values - level), 0)
    first = signs[np.arange(len(signs)), (signs != 0).argmax(axis=1)]
    return float(np.mean(first[first != 0] < 0)) if first.any() else 0.0


def is_at_corner(function: FreeObjective, end: Floats, radius: float) -> bool:
    """Whether some mean of the gradients around `end` vanishes, which is how a corner is stationary."""
    if is_smooth(function.formula.expr):
        return False
    from scipy.optimize import nnls

    slopes = function.gradient(end + radius * _directions(np.eye(end.size)))
    units = finite(slopes / norm(slopes)[:, None])
    return bool(nnls(np.vstack([units.T, np.ones(len(units))]), np.append(np.zeros(end.size), 1))[1] < 1e-9)


def _directions(hessian: Floats) -> Floats:
    """Unit rows, both ways: the variables, the Hessian's axes, and a fixed random few for where it says nothing."""
    scattered = np.random.default_rng(0).normal(size=(RANDOM_DIRECTIONS, len(hessian)))
    rows = np.concatenate([np.eye(len(hessian)), np.linalg.eigh(hessian)[1].T, scattered / norm(scattered)[:, None]])
    return np.concatenate([rows, -rows])
