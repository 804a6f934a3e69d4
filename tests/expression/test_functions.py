"""One contract for every entry of the function table."""

import re

import autograd
import mpmath as mp
import numpy as np
import pytest
from flint import ctx

import taylorfit
from expression.oracle import ORACLES, Outside, oracle, to_mp
from taylorfit.expression import functions
from taylorfit.expression.calculus import derivative
from taylorfit.expression.floats import compile_floats, evaluate
from taylorfit.expression.functions import FUNCTIONS
from taylorfit.expression.parser import parse
from taylorfit.expression.precise import evaluate_balls
from taylorfit.expression.series import taylor
from taylorfit.polynomial.balls import balls

POINTS = [-20.25, -2.5, -0.875, -(2.0**-20), 2.0**-30, 0.375, 0.9375, 1.0625, 3.25, 17.5]
CALLS = [f"{name}(x)" for name, function in FUNCTIONS.items() if len(function.arguments) == 1]
CALLS += ["hypot(x, 3)", *(f"bessel{kind}({order}, x)" for kind in "ji" for order in (0, 1, -3, 8, 40))]
each_function = pytest.mark.parametrize("call", CALLS)


@pytest.fixture(autouse=True)
def fifty_digits():
    with mp.workdps(50):
        yield


def exactly(call):
    name, _, arguments = call[:-1].partition("(")
    return lambda x: ORACLES[name](*(x if each == "x" else int(each) for each in arguments.split(", ")))


def real_points(call):
    return [point for point in POINTS if isinstance(exactly(call)(mp.mpf(point)), mp.mpf)]


@each_function
@pytest.mark.parametrize("few_points", [0, 10**9])
def test_floats_lie_within_their_bounds(call, few_points, monkeypatch):
    monkeypatch.setattr(functions, "FEW_POINTS", few_points)
    rng = np.random.default_rng(0)
    points = np.concatenate([POINTS, rng.uniform(-1, 1, 40), rng.uniform(0.9, 2.1, 40), rng.uniform(-26, 26, 40)])
    exact = oracle(call)
    for point, value, error in zip(points, *evaluate(parse(call), {"x": points}), strict=True):
        try:
            assert abs(value - exact(mp.mpf(point))) <= error <= 1e-12 * max(1, abs(value))
        except Outside:
            assert np.isnan(value)


@each_function
def test_balls_enclose_the_value(call):
    inside = real_points(call)
    with ctx.workprec(120):
        values = evaluate_balls(parse(call), {"x": balls(POINTS)})
    for point, value in zip(POINTS, values, strict=True):
        assert value.is_finite() == (point in inside)
        if point in inside:
            exact = exactly(call)(mp.mpf(point))
            assert abs(to_mp(value) - exact) <= to_mp(value.rad()) + 1e-45 * abs(exact) <= 1e-30 * abs(exact)


@each_function
def test_series_and_three_derivatives(call):
    exprs = [parse(call)]
    for _ in range(3):
        exprs.append(derivative(exprs[-1], "x"))
    for point in (point for point in real_points(call) if 0.1 < abs(point) < 5):
        expected = mp.taylor(exactly(call), point, 5, chop=False)
        found = taylor(parse(re.sub(r"\bx\b", f"{point} + x", call)), ["x"], [(k,) for k in range(6)], 100)
        assert all(abs(to_mp(a) - b) <= 1e-28 * abs(b) for a, b in zip(found, expected, strict=True))
        derivatives = [float(expected[k] * mp.factorial(k)) for k in range(4)]
        assert compile_floats(exprs, ["x"])(point) == pytest.approx(derivatives, rel=1e-12)
        in_balls = [float(evaluate_balls(expr, {"x": balls([point])})[0]) for expr in exprs]
        assert in_balls == pytest.approx(derivatives, rel=1e-11)


@each_function
def test_autograd_differentiates_three_times(call):
    expr, points = parse(call), np.array(real_points(call))
    traced = compile_floats([expr], ["x"], autodiff=True)

    def function(x):
        return traced(x)[0] + x**4

    for quartic in (4 * points**3, 12 * points**2, 24 * points):
        expr, function = derivative(expr, "x"), autograd.elementwise_grad(function)
        assert function(points) == pytest.approx(compile_floats([expr], ["x"])(points)[0] + quartic, rel=1e-11)


@pytest.mark.parametrize(
    ("text", "slopes"),
    [
        ("abs(x)", [-1, 0, 1]),
        ("relu(x)", [0, 0, 1]),
        ("max(x, 0)", [0, 0.5, 1]),
        ("min(x, 0, 1e4)", [1, 0.5, 0]),
        ("sigmoid(x)", [0, 0.25, 0]),
        ("tanh(x)", [0, 1, 0]),
        ("softplus(x)", [0, 0.5, 1]),
        ("gelu(x)", [0, 0.5, 1]),
        ("silu(x)", [0, 0.5, 1]),
    ],
)
def test_slopes_at_kinks_and_far_out(text, slopes):
    points, traced = np.array([-1e3, 0, 1e3]), compile_floats([parse(text)], ["x"], autodiff=True)
    with np.errstate(all="ignore"):
        assert compile_floats([derivative(parse(text), "x")], ["x"])(points)[0].tolist() == slopes
        assert autograd.elementwise_grad(lambda x: traced(x)[0])(points).tolist() == slopes


@pytest.mark.parametrize(("kind", "order", "low"), [("j", 1000, 990), ("j", -40, -60), ("j", 2, 700), ("i", 40, 20)])
def test_bessel_functions_at_crowded_points(kind, order, low):
    """These come from Taylor's series about a few of them."""
    x = np.random.default_rng(0).uniform(low, low + 12, 60)
    with mp.workdps(30):
        expected = [float(getattr(mp, f"bessel{kind}")(order, each)) for each in x]
    assert FUNCTIONS[f"bessel{kind}"].floats(order, x) == pytest.approx(expected, rel=1e-15, abs=0)


@pytest.mark.parametrize("target", ["besselj(0.5, x)", "besseli(x, 1)", "besselj(1001, x)", "besselj(k/2, x)"])
def test_an_order_must_be_whole(target):
    with pytest.raises(taylorfit.InputError, match="must be a whole number from -1000 to 1000"):
        taylorfit.run({"target": target, "degree": 1} | ({"parameters": {"k": 3}} if "k" in target else {}))


def test_an_order_may_be_a_parameter():
    result = taylorfit.run({"target": "besselj(k, x)", "parameters": {"k": 2}, "degree": 4})
    assert result.coefficients["taylor"].tolist() == [0, 0, 1 / 8, 0, -1 / 96]
