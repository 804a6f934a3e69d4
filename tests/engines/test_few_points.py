"""Fewer points than terms, and rows whose constant is no column of ones."""

import mpmath
import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose

from fitting import fit, least_squares, optimizer_of, problem_of, verdict
from taylorfit.engines.registry import BASES, DESCENT_RULES, DesignRows, Runs, run_engine
from taylorfit.polynomial.fit import Fit, Polynomials
from taylorfit.polynomial.frames import Frame
from taylorfit.polynomial.terms import Terms

every_engine = pytest.mark.parametrize("name", [*DESCENT_RULES, "sklearn"])
X = np.linspace(-1, 1.5, 4)
Y = np.exp(X)


def monomial_norm(problem):
    return replace(problem, norm=lambda frame: frame.matrix)


def least_norm(x, y, degree, gram=None):
    """G⁻¹Aᵀ(AG⁻¹Aᵀ)⁻¹y in 80 digits."""
    with mpmath.workdps(80):
        design = mpmath.matrix([[mpmath.mpf(a) ** k for k in range(degree + 1)] for a in x])
        spread = design.T if gram is None else mpmath.matrix(gram) ** -1 * design.T
        return np.array([float(value) for value in spread * mpmath.lu_solve(design * spread, mpmath.matrix(y))])


@every_engine
@pytest.mark.parametrize("copies", [1, 5])
@pytest.mark.parametrize(
    ("low", "high", "n", "degree"), [(-1, 1.5, 6, 9), (0, 10, 5, 8), (-0.1, 0.2, 3, 7), (2, 3, 1, 3), (-1, 1, 10, 20)]
)
def test_defaults_reach_the_ridge_optimum_and_the_least_norm(name, copies, low, high, n, degree):
    x = np.linspace(low, high, n)
    y = np.exp(x / high)
    points = np.tile(x, copies), np.tile(y, copies)
    ridged = problem_of(*points, degree, ridge=0.25)
    assert verdict(ridged, least_squares(*points, range(degree + 1), 0.25), name) == ("ok", "")
    assert verdict(monomial_norm(problem_of(*points, degree)), least_norm(x, y, degree), name) == ("ok", "")


@every_engine
def test_the_norm_may_be_an_rms(name):
    nodes, weights = np.polynomial.legendre.leggauss(12)
    problem = replace(problem_of(X, Y, 6), norm=lambda frame: (frame.values([nodes]) * np.sqrt(weights)).T)
    gram = [[(i + j + 1) % 2 / (i + j + 1) for i in range(7)] for j in range(7)]
    assert_allclose(fit(problem, name)[0], least_norm(X, Y, 6, gram), rtol=1e-9)
    status, message = verdict(problem, least_norm(X, Y, 6, gram), name, basis="monomial")
    assert status == "ok" and "many minimisers" in message
    assert_allclose(fit(problem, name, basis="monomial")[0], least_norm(X, Y, 6), rtol=1e-8)


@every_engine
@pytest.mark.parametrize("basis", BASES)
def test_ridge_in_each_basis_and_for_each_dataset(name, basis):
    x = np.array([X, X / 2, [0.0, 0, 1, 1]])
    problem, optimizer = problem_of(x, np.exp(x), 5, ridge=0.5), optimizer_of(name, basis=basis)
    solution = run_engine(problem, optimizer, Runs(np.arange(3), None))
    expected = [least_squares(row, np.exp(row), range(6), 0.5) for row in x]
    assert_allclose(solution.coefficients @ solution.frame.matrix.T, expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {"learning_rate": 0.01}) for name in ("gd", "momentum", "nesterov")),
        *((name, {"learning_rate": 1}) for name in ("cg", "newton", "halley")),
        ("gd", {"batch_size": 2, "basis": "monomial"}),
    ],
)
def test_a_descent_keeps_the_part_of_its_start_that_no_point_sees(name, settings):
    design, start = np.vander(X, 6, increasing=True), np.arange(6.0)
    fitted, solution = fit(monomial_norm(problem_of(X, Y, 5)), name, init=tuple(start), **settings)
    assert_allclose(fitted, start + least_norm(X, Y - design @ start, 5), rtol=1e-8)
    assert_allclose(solution.columns["condition"], np.linalg.cond(design) ** 2)


def test_a_run_that_is_cut_short_is_not_taken_for_another_minimum():
    problem = monomial_norm(problem_of(X, Y, 5))
    status, message = verdict(problem, least_norm(X, Y, 5), "gd", learning_rate=0.01, steps=20)
    assert status == "stopped" and "forecasts" in message


def test_rows_multiplied_by_a_weight_keep_a_free_intercept_and_standard_features():
    x = np.linspace(0, 2, 30)
    plain, factors = problem_of(x, np.exp(x), 2), 5 / (1 + x**2)
    labels = np.exp([x]) * factors
    scaled = replace(plain, rows=lambda frame: [DesignRows(frame.values([x[None]]) * factors, labels, None)])
    expected = least_squares(x, np.exp(x), range(3), 2 / np.mean(factors**2), factors**2)
    assert_allclose(fit(replace(scaled, ridge=2), "sklearn", estimator="Ridge")[0], expected, rtol=1e-10)
    correlations = np.cov([x, x**2], aweights=factors**2)
    correlation = correlations[0, 1] / np.sqrt(correlations[0, 0] * correlations[1, 1])
    condition = fit(scaled, "newton", basis="standardized")[1].columns["condition"]
    assert_allclose(condition, (1 + correlation) / (1 - correlation))


def test_closed_form_hands_each_run_its_datasets_optimum():
    problem, rows = problem_of(X, [Y, Y], 1), np.array([[1.0, 2], [3, 4]])
    best = Fit.of(Polynomials.in_frame(Frame.monomial(problem.terms), rows), problem.terms, problem.box)
    runs = Runs(np.array([1, 0, 1]), None)
    solution = run_engine(replace(problem, least_squares=best), optimizer_of("closed_form"), runs)
    assert_allclose(solution.exact.coefficients().value, rows[[1, 0, 1]])


def test_ransac_adds_no_intercept_to_terms_without_a_constant():
    x = np.linspace(0, 1, 33)
    problem, options = problem_of(x, np.exp(x), Terms(1, (1, 3))), (("residual_threshold", 1e9),)
    fitted, _ = fit(problem, "sklearn", estimator="RANSACRegressor", options=options)
    assert_allclose(fitted, least_squares(x, np.exp(x), (1, 3)), rtol=1e-10)
