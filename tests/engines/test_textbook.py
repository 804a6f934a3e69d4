"""With a learning rate, each rule is its published equation, step for step."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitting import fit, least_squares, problem_of
from taylorfit.data.measure import Draw, Stream, generator
from taylorfit.engines.objectives import Formula, FreeObjective
from taylorfit.expression.functions import FUNCTIONS
from taylorfit.expression.parser import parse

X = np.linspace(-1, 1.5, 50)
Y = np.exp(X)
DESIGN = np.vander(X, 4, increasing=True)
START = (0.3, -0.2, 0.5, 0.1)


def gradient(theta, design=DESIGN):
    return 2 / len(Y) * design.T @ (design @ theta - Y)


def by_hand(name, gradients, rates, mu=0.9):
    """Polyak's and Sutskever's forms, in which the velocity is the step itself, and Kingma and Ba's algorithm 1."""
    theta, step, mean, square = np.array(START), np.zeros(4), 0, 0
    for t, (slope, rate) in enumerate(zip(gradients, rates, strict=True), 1):
        if name == "adam":
            mean, square = mu * mean + (1 - mu) * slope(theta), 0.999 * square + 0.001 * slope(theta) ** 2
            step = -rate * mean / (1 - mu**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
        elif name == "rmsprop":
            square = 0.9 * square + 0.1 * slope(theta) ** 2
            step = -rate * slope(theta) / (np.sqrt(square) + 1e-8)
        else:
            step = (name != "gd") * mu * step - rate * slope(theta + mu * step if name == "nesterov" else theta)
        theta = theta + step
    return theta


@pytest.mark.parametrize("name", ["gd", "momentum", "nesterov", "adam", "rmsprop"])
@pytest.mark.parametrize("steps", [1, 2, 3, 80])
@pytest.mark.parametrize("momentum", [None, 0.4])
def test_first_order_rules(name, steps, momentum):
    rate = 0.005 if name == "rmsprop" else 0.05  # Once RMSprop bounces about the minimum, it magnifies rounding.
    fitted, _ = fit(problem_of(X, Y, 3), name, learning_rate=rate, steps=steps, init=START, momentum=momentum)
    assert_allclose(fitted, by_hand(name, [gradient] * steps, [rate] * steps, momentum or 0.9), rtol=1e-11)


def test_lbfgs_is_the_dense_update_from_the_last_pairs():
    theta, pairs, hessian = np.array(START), [], 2 / len(Y) * DESIGN.T @ DESIGN
    for _ in range(14):
        inverse = np.eye(4) * (pairs[-1][0] @ pairs[-1][1] / (pairs[-1][1] @ pairs[-1][1]) if pairs else 1)
        for s, y in pairs[-10:]:
            left = np.eye(4) - np.outer(s, y) / (s @ y)
            inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)
        direction = inverse @ gradient(theta)
        step = -0.5 * (gradient(theta) @ direction) / (direction @ hessian @ direction) * direction
        pairs.append((step, hessian @ step))
        theta = theta + step
    assert_allclose(fit(problem_of(X, Y, 3), "lbfgs", learning_rate=0.5, steps=14, init=START)[0], theta, rtol=1e-9)


@pytest.mark.parametrize(
    ("schedule", "factor"),
    [("inverse_time", lambda t: 1 / (1 + t)), ("cosine", lambda t: (1 + np.cos(np.pi * t / 40)) / 2)],
)
def test_schedules(schedule, factor):
    fitted, _ = fit(problem_of(X, Y, 3), "gd", learning_rate=0.1, steps=40, init=START, schedule=schedule)
    assert_allclose(fitted, by_hand("gd", [gradient] * 40, 0.1 * factor(np.arange(40))), rtol=1e-11)


@pytest.mark.parametrize(
    ("name", "size", "epochs", "ridge", "schedule"),
    [
        ("gd", 1, 90, 0, None),
        ("gd", 7, 300, 2, "cosine"),
        ("momentum", 1, 40, 0.5, None),
        ("nesterov", 3, 150, 0, None),
        ("adam", 7, 10, 0.5, "cosine"),
    ],
)
@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 1.5, 50)])
def test_mini_batches_are_shuffled_passes(name, size, epochs, ridge, schedule, weights):
    def on_batch(rows):
        share = 1 if weights is None else weights[rows]
        penalty = 2 * ridge / 50 * np.array([0, 1, 1, 1])
        return lambda theta: 2 / len(rows) * (share * (DESIGN[rows] @ theta - Y[rows])) @ DESIGN[rows] + penalty * theta

    shuffler = generator(Draw(0, 0), Stream.SHUFFLE)
    orders = [shuffler.permutation(50) for _ in range(epochs)]
    gradients = [on_batch(order[first : first + size]) for order in orders for first in range(0, 50, size)]
    rates = 0.002 * (1 + np.cos(np.pi * np.arange(len(gradients)) / len(gradients) * bool(schedule))) / 2
    settings = {"learning_rate": 0.002, "batch_size": size, "epochs": epochs, "schedule": schedule, "init": START}
    fitted, solution = fit(problem_of(X, Y, 3, ridge=ridge, weights=weights), name, **settings)
    assert_allclose(fitted, by_hand(name, gradients, rates), rtol=1e-10)
    assert np.isnan(solution.columns["stable_rate"]).all()


def test_standardized_features_are_z_scores():
    means, spreads = DESIGN.mean(axis=0), DESIGN.std(axis=0)
    means[0], spreads[0] = 0, 1
    scores = (DESIGN - means) / spreads
    theta = np.linalg.lstsq(scores, DESIGN @ START)[0]
    for _ in range(20):
        theta -= 0.1 * gradient(theta, scores)
    fitted, solution = fit(problem_of(X, Y, 3), "gd", learning_rate=0.1, steps=20, init=START, basis="standardized")
    assert_allclose(DESIGN @ fitted, scores @ theta, rtol=1e-11)
    assert_allclose(solution.columns["condition"], np.linalg.cond(scores) ** 2)


def test_the_orthogonal_basis_takes_one_step_at_half_the_stable_rate():
    fitted, solution = fit(problem_of(X, Y, 3), "gd", learning_rate=0.5, steps=1, basis="orthogonal")
    assert_allclose(fitted, least_squares(X, Y, range(4)), rtol=1e-12)
    assert_allclose([solution.columns["condition"], solution.columns["stable_rate"]], 1)


def test_the_condition_number_is_right_far_beyond_float64():
    x = np.linspace(0, 10, 30)
    with mpmath.workdps(90):
        design = mpmath.matrix([[mpmath.mpf(a) ** k for k in range(13)] for a in x])
        values = mpmath.eigsy(2 * design.T * design / 30, eigvals_only=True)
    columns = fit(problem_of(x, x, 12), "gd", learning_rate=1e-30, steps=1)[1].columns
    assert_allclose(columns["condition"], float(max(values) / min(values)), rtol=1e-9)
    assert_allclose(columns["stable_rate"], float(2 / max(values)), rtol=1e-12)


def test_tolerance_stops_at_the_first_step_that_meets_it():
    theta, steps = np.zeros(4), 0
    while np.linalg.norm(gradient(theta)) > 1e-5 * np.linalg.norm(gradient(np.zeros(4))):
        theta, steps = theta - 0.1 * gradient(theta), steps + 1
    fitted, solution = fit(problem_of(X, Y, 3), "gd", learning_rate=0.1, tolerance=1e-5)
    assert solution.columns["steps"].tolist() == [steps]
    assert_allclose(fitted, theta, rtol=1e-11)


@pytest.mark.parametrize("rate", [None, 1.0])
def test_cg_needs_as_many_steps_as_there_are_terms(rate):
    exact, problem = least_squares(X, Y, range(4)), problem_of(X, Y, 3)
    assert_allclose(fit(problem, "cg", learning_rate=rate, steps=4, basis="monomial")[0], exact, rtol=1e-9)
    assert not np.allclose(fit(problem, "cg", learning_rate=rate, steps=3, basis="monomial")[0], exact, rtol=1e-4)


@pytest.mark.parametrize(("name", "order"), [("newton", 2), ("halley", 3)])
@pytest.mark.parametrize("rate", [None, 1.0])
def test_orders_of_convergence(name, order, rate):
    problem, exact = problem_of(X, 1 + 2 * X, 1, "exp(r) - r"), np.array([1.0, 2.0])
    errors = [
        np.linalg.norm(fit(problem, name, learning_rate=rate, steps=1, init=tuple(exact + offset))[0] - exact)
        for offset in (1e-2, 1e-3)
    ]
    assert np.log10(errors[0] / errors[1]) == pytest.approx(order, abs=0.05)


UNARY = [f"{name}(U)" for name, function in FUNCTIONS.items() if len(function.arguments) == 1]


@pytest.mark.parametrize("call", [*UNARY, "hypot(U, y)", "besselj(2, U)", "min(U, x)", "max(U, x)", "x^(U)", "2^(U)/y"])
def test_autodiff_equals_the_analytic_gradient(call):
    inner = "1 + x*y" if "acosh" in call else "x*y"
    formula = Formula(parse(call.replace("U", inner)), ("x", "y"))
    points = np.random.default_rng(0).uniform(0.2, 0.9, (5, 2))
    analytic, plain = FreeObjective(formula).gradient(points), FreeObjective(formula)
    assert_allclose(FreeObjective(formula, autodiff=True).gradient(points), analytic, rtol=1e-13)
    differences = [(plain.value(points + move) - plain.value(points - move)) / 2e-6 for move in 1e-6 * np.eye(2)]
    assert_allclose(analytic.T, differences, rtol=1e-6, atol=1e-9)
