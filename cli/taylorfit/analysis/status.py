"""Each run's status: an engine says why it stopped, and the distance from the optimum says what that is worth.

A message says what happened. It offers no remedy: `study.remedies` adds those that it has tried.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from taylorfit.engines.algebra import Flags
from taylorfit.engines.objectives import curve_of, smoothing_of
from taylorfit.engines.registry import Optimizer, PaceForecast, Problem, Runs, Solution
from taylorfit.engines.rules import rule_of
from taylorfit.lstsq.model import LeastSquares
from taylorfit.lstsq.qr import finite, weights_of
from taylorfit.polynomial.balls import EPSILON, Floats, times
from taylorfit.polynomial.fit import pick
from taylorfit.polynomial.frames import Box, Frame
from taylorfit.polynomial.terms import Indices, Terms

GOAL = 1e-6
"""The relative distance from the optimum within which a run is `ok`."""
ROUNDING = np.log(64 * EPSILON)
"""The logarithm of the relative error that float64 leaves in a fit's values."""
_MOST_ROUNDED = 1e-9
"""A generous bound on how much rounding changes the labels, with that of points far from the origin."""

_OTHER_MINIMUM = "The loss has many minimisers, and this is another than the one the gaps are taken from."
_TOLERANCE_MET = "The gradient had fallen by the tolerance."
_NO_MINIMUM = "It came to rest, but at no minimum: the loss levels off or curves down there."


class RunFacts(NamedTuple):
    """What is known of one run. NaN is unknown."""

    steps: float
    rate: float
    condition: float
    decay: float
    rate_limit: float


def judge(
    problem: Problem, optimizer: Optimizer, runs: Runs, solution: Solution, distance: Floats, optimum: Floats
) -> tuple[list[str], list[str]]:
    """Each run's status and message. `distance` is F − O and `optimum` is O, in powers, NaN where O is unknown."""
    relative = relative_distance(distance, optimum, problem.terms, problem.box, _most_dust(problem, runs))
    relative = np.broadcast_to(relative, len(runs.dataset))
    is_minimal = _is_other_minimum(problem, runs, solution, distance, optimum, relative)
    optimizer = replace(optimizer, batch_size=optimizer.batch_for(problem.n))
    facts = facts_of_runs(solution.columns, solution.pace) if solution.pace else None
    automatic = runs.learning_rate is None
    statuses, messages = [], []
    for index, (ending, miss) in enumerate(zip(solution.endings, relative.tolist(), strict=True)):
        has_arrived = miss <= GOAL or (math.isnan(miss) and ending == "converged")
        if has_arrived and ending not in ("diverged", "failed"):
            status, message = "ok", ""
        elif is_minimal[index]:
            status, message = "ok", _OTHER_MINIMUM
        elif facts:
            status, message = _judge_descent(problem, optimizer, solution, ending, miss, facts[index], automatic)
        else:
            status, message = _judge_stepless(optimizer, solution, ending, miss, solution.causes.get(index, ""))
        statuses.append(status)
        messages.append(message)
    return statuses, messages


def _most_dust(problem: Problem, runs: Runs) -> Floats | float:
    """What rounded labels can add to each coefficient. A ridge or a least norm makes that tiny, and real ones too."""
    fit = problem.least_squares
    if not isinstance(fit, LeastSquares) or not (problem.ridge or problem.norm):
        return math.inf
    with np.errstate(all="ignore"):
        label_size = np.abs(fit.chebyshev()).sum(axis=1) + fit.rms
        return pick(_MOST_ROUNDED * label_size[:, None] * fit.spread, runs.dataset)


def relative_distance(
    distance: Floats, optimum: Floats, terms: Terms, box: Box, most_dust: Floats | float = math.inf
) -> Floats:
    """Each row's worst |F − O| / |O|, or NaN where O is unknown.

    A zero is judged against its neighbours: the largest term of its own and the nearest non-zero orders, as sized at
    the window's edge. So is dust, which rounded labels or points leave of a zero, if its error is float64's own.
    Dust is lost in its neighbours' rounding, and small as printed too: on a narrow window every high power is lost.
    """
    with np.errstate(all="ignore"):
        # Logarithms, because a narrow window's high powers leave float64's range.
        reach = terms.table @ np.log([max(-low, high) or 1.0 for low, high in box])
        size, miss = np.log(np.abs(optimum)), np.log(np.abs(distance))
        frame = Frame.covering(terms, box)
        amplification = np.log(np.abs(frame.scaled_matrix).sum(axis=1)) + np.log(2) * frame.exponents
        resolution = ROUNDING + amplification + (size + reach).max(axis=1, keepdims=True)
        is_solid = (size > resolution) | ~(size > resolution).any(axis=1, keepdims=True)
        solid = np.where(is_solid, size, -np.inf)
        at_edge, as_printed = _neighbours(solid + reach, terms) - reach, _neighbours(solid, terms)
        dust = np.minimum(ROUNDING + amplification + reach + at_edge, np.log(1e-3) + as_printed)
        is_dust = (size <= np.fmin(dust, np.log(most_dust))) & (miss <= resolution)
        scale = np.where((optimum == 0) | is_dust, at_edge, size)
        return np.exp((miss - np.where(np.isneginf(scale), -reach, scale)).max(axis=1))


def _neighbours(sizes: Floats, terms: Terms) -> Floats:
    """For each term, the largest size in its own order and in the nearest one on each side that has any."""
    orders = terms.table.sum(axis=1)
    _, starts, level_of_term = np.unique(orders, return_index=True, return_inverse=True)
    levels = np.maximum.reduceat(sizes, starts, axis=1)
    largest = levels.copy()
    for places in (range(len(starts)), reversed(range(len(starts)))):
        nearest = np.full(len(sizes), -np.inf)
        for place in places:
            largest[:, place] = np.maximum(largest[:, place], nearest)
            nearest = np.where(np.isneginf(levels[:, place]), nearest, levels[:, place])
    return largest[:, level_of_term]


def _is_other_minimum(
    problem: Problem, runs: Runs, solution: Solution, distance: Floats, optimum: Floats, relative: Floats
) -> Flags:
    """For each run, whether it has the least loss although it may be far from O."""
    is_minimal = np.zeros(len(relative), bool)
    if solution.other_minimum:
        return np.array(solution.other_minimum) & (np.array(solution.endings) == "converged")
    if smoothing_of(problem.loss):
        # A ridge term leaves only the constant free to move at no cost.
        is_penalised = problem.terms.table.any(axis=1) & (problem.ridge > 0)
        rest = relative_distance(distance * is_penalised, optimum, problem.terms, problem.box)
        doubtful = np.flatnonzero((relative > GOAL) & (rest <= GOAL))
        with np.errstate(all="ignore"):
            for first in range(0, len(doubtful), 64):
                some = doubtful[first : first + 64]
                is_minimal[some] = _shares_least_loss(problem, runs.dataset, solution, distance, some)
    return is_minimal


def _shares_least_loss(
    problem: Problem, datasets: Indices, solution: Solution, distance: Floats, runs: Indices
) -> Flags:
    """For these runs, whether the loss is level and straight from O to F, and F further off than rounding explains."""
    assert solution.frame is not None and solution.coefficients is not None
    curve, monomial = curve_of(problem.loss), Frame.monomial(problem.terms)
    chosen, totals = datasets[runs], np.zeros((5, len(runs)))
    for rows, powers in zip(problem.rows(solution.frame), problem.rows(monomial), strict=True):
        labels = rows.labels[chosen]
        residuals = times(pick(rows.design.swapaxes(0, 1), chosen).mT, solution.coefficients[runs]) - labels
        moves = times(pick(powers.design.swapaxes(0, 1), chosen).mT, distance[runs])
        losses, slopes = curve(residuals), np.abs(curve(residuals, 1))
        parts = (
            losses - curve(residuals - moves),
            64 * EPSILON * (np.abs(losses) + slopes * np.abs(labels)),
            np.where(slopes > 0, slopes, losses == 0) * np.abs(moves),
            finite(curve(residuals, 2)) * moves**2,
            finite(slopes / np.abs(residuals)) * moves**2,
        )
        totals += np.array(parts) @ weights_of(rows)
    rise, rounding, travel, bend, full_bend = totals
    return (rise <= rounding) & (travel > 1e3 * rounding) & (bend <= 1e-6 * full_bend)


def facts_of_runs(columns: Mapping[str, Floats | str], pace: PaceForecast) -> list[RunFacts]:
    arrays = [*(columns[name] for name in ("steps", "learning_rate", "condition")), *pace]
    return list(map(RunFacts, *(array.tolist() for array in arrays if not isinstance(array, str))))


def _judge_descent(
    problem: Problem, optimizer: Optimizer, solution: Solution, ending: str, miss: float, run: RunFacts, automatic: bool
) -> tuple[str, str]:
    basis = str(solution.columns["basis"])
    if ending == "diverged":
        return "diverged", divergence(optimizer, run, automatic)
    if ending == "failed" and problem.loss.name == "squared":
        return "failed", f"The {basis} features overflow float64."
    if ending == "failed":
        where = "that the run met" if run.steps else "of the start"
        return "failed", f"The loss overflows or is undefined at the residuals {where}."
    if ending == "converged" and optimizer.tolerance is not None and optimizer.tolerance > 1e-14:
        return "stopped", f"{shortfall(miss, run)} {_TOLERANCE_MET}"
    if ending == "stalled" and math.isnan(miss):
        return "stopped", _NO_MINIMUM
    if ending in ("converged", "stalled"):
        return "imprecise", _imprecision(miss, basis)
    if ending == "oscillating":
        return "stopped", f"{shortfall(miss, run)} {oscillation(optimizer, run)}"
    return "stopped", f"{shortfall(miss, run)} {outlook(optimizer, run, miss, automatic)}"


def _judge_stepless(optimizer: Optimizer, solution: Solution, ending: str, miss: float, cause: str) -> tuple[str, str]:
    """For engines that report no steps of their own."""
    basis, name = str(solution.columns.get("basis", "orthogonal")), optimizer.estimator
    if ending == "failed":
        return "failed", cause
    if ending == "diverged":
        return "diverged", cause
    if ending == "converged" and solution.own_objective:
        return "ok", f"{name or 'The estimator'} has a penalty or loss of its own; gap_solver is its effect."
    if ending == "converged" and (name in (None, "LinearRegression", "Ridge")):
        return "imprecise", _imprecision(miss, basis)
    is_measured = not (math.isnan(miss) or solution.own_objective)
    distance = f" Its relative distance from the optimum is {miss:.2g}." if is_measured else ""
    return "stopped", f"{cause or f'{name or optimizer.name} stopped by its own test.'}{distance}"


def divergence(optimizer: Optimizer, run: RunFacts, automatic: bool) -> str:
    if automatic:
        return "The loss falls without end, so it has no minimum to find."
    if run.rate > run.rate_limit:
        return (
            f"The learning rate {run.rate:.6g} is above the stable rate of {optimizer.name} here, {run.rate_limit:.6g},"
            " so the error grows."
        )
    where = "some mini-batches" if optimizer.batch_size else "the curvature on the way"
    return f"The run blew up: the learning rate {run.rate:.6g} is too large for {where}."


def shortfall(distance: float, run: RunFacts, goal: str = "the optimum") -> str:
    steps = f"{run.steps:,.0f} step{'' if run.steps == 1 else 's'}"
    if math.isnan(distance):
        return f"Not converged after {steps}."
    return f"After {steps} its relative distance from {goal} is {distance:.2g}."


def oscillation(optimizer: Optimizer, run: RunFacts) -> str:
    if optimizer.batch_size:
        return f"Its later steps gained little beside the noise of the mini-batches{_conditioning(run)}."
    limit = f" The stable rate of {optimizer.name} here is {run.rate_limit:.6g}." * (run.rate > 0.999 * run.rate_limit)
    return f"It oscillates, and its later steps gained little.{limit}"


def outlook(optimizer: Optimizer, run: RunFacts, distance: float, automatic: bool) -> str:
    """Why it has not arrived, and where the spectrum tells, how many more steps it needs."""
    rule = rule_of(optimizer)
    if rule.second_order and math.isnan(run.condition) and not automatic:
        return "The Hessian is not positive definite here, so its steps need not lead downhill."
    # A rule that learns the curvature speeds up as it goes, so the spectrum gives only its worst case.
    if run.decay > 0 and GOAL < distance < math.inf and not (rule.second_order and rule.state_size):
        more = max(math.ceil(min(math.log(distance / GOAL) / run.decay, 1e300)), 1)
        rounded = f"{float(f'{more:.2g}'):,.0f}" if more < 1e9 else f"{more:.1e}"
        return f"The Hessian's spectrum{_conditioning(run)} forecasts about {rounded} more."
    if not optimizer.is_steady:
        return f"The {optimizer.schedule} schedule slowed it before it arrived."
    if rule.adaptive and not automatic:
        return f"At a constant rate {optimizer.name.capitalize()} creeps, or hovers about the optimum."
    return f"It ran out of steps{_conditioning(run)}."


def _conditioning(run: RunFacts) -> str:
    return f" (condition number {run.condition:.2g})" if run.condition >= 10 else ""


def _imprecision(miss: float, basis: str) -> str:
    return (
        f"It converged, but float64 cannot resolve these coefficients in the {basis} basis:"
        f" their relative distance from the optimum is {miss:.2g}."
    )
