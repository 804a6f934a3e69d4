"""Small problems for the engines' tests, with oracles that share no code with the engines."""

import mpmath
import numpy as np

from taylorfit.analysis.status import judge
from taylorfit.data.measure import Draw
from taylorfit.engines.registry import DesignRows, Loss, Optimizer, Problem, Runs, run_engine
from taylorfit.expression.parser import parse
from taylorfit.polynomial.fit import Polynomials
from taylorfit.polynomial.terms import Terms


def loss_of(text, delta=1.0):
    return Loss(text, delta) if text in ("squared", "absolute", "huber") else Loss("expression", expression=parse(text))


def problem_of(x, y, degree, loss="squared", ridge=0.0, weights=None, delta=1.0, first_repeat=0, block=4096):
    """`x` is (n,), (K, n) or (variables, K or 1, n), `y` is (n,) or (K, n), and `degree` may be a Terms."""
    x, y = np.array(x, ndmin=3, dtype=float), np.array(y, ndmin=2, dtype=float)
    terms = degree if isinstance(degree, Terms) else Terms.up_to(degree, len(x))

    def rows(frame):
        for first in range(0, y.shape[1], block):
            part = slice(first, first + block)
            yield DesignRows(frame.values(x[..., part]), y[:, part], None if weights is None else weights[part])

    box = tuple((float(axis.min()), float(axis.max())) for axis in x)
    draws = tuple(Draw(0, first_repeat + repeat) for repeat in range(len(y)))
    return Problem(terms, loss_of(loss, delta), ridge, y.shape[1], box, draws, rows)


def optimizer_of(name, **settings):
    return Optimizer(name, name, **settings)


def runs_of(problem, optimizer):
    count = len(problem.draws)
    rate = optimizer.learning_rate
    return Runs(np.arange(count), None if rate is None else np.full(count, float(rate)))


def powers_of(result):
    return Polynomials.in_frame(result.frame, result.coefficients).rounded.value


def fit(problem, name, **settings):
    """The first run's coefficients of powers, and the solution."""
    optimizer = optimizer_of(name, **settings)
    solution = run_engine(problem, optimizer, runs_of(problem, optimizer))
    return powers_of(solution)[0], solution


def verdict(problem, optimum, name, **settings):
    optimizer = optimizer_of(name, **settings)
    fitted, solution = fit(problem, name, **settings)
    optimum = np.array(optimum, ndmin=2, dtype=float)
    statuses, messages = judge(problem, optimizer, runs_of(problem, optimizer), solution, fitted - optimum, optimum)
    return statuses[0], messages[0]


def least_squares(x, y, powers, ridge=0.0, weights=None):
    """By the normal equations in 80 digits."""
    with mpmath.workdps(80):
        scales = np.ones(len(x)) if weights is None else np.sqrt(weights / weights.mean())
        design = mpmath.matrix([[mpmath.mpf(a) ** k * s for k in powers] for a, s in zip(x, scales, strict=True)])
        labels = mpmath.matrix([mpmath.mpf(label) * s for label, s in zip(y, scales, strict=True)])
        gram = design.T * design + mpmath.diag([ridge * (k > 0) for k in powers])
        return np.array([float(value) for value in mpmath.lu_solve(gram, design.T * labels)])
