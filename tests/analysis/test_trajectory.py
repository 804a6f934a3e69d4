import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitting import fit, optimizer_of, problem_of
from taylorfit.analysis.trajectory import trace_fit, trace_objective
from taylorfit.engines.registry import DESCENT_RULES
from taylorfit.errors import InputError
from taylorfit.expression.parser import parse

X = np.linspace(-1, 1, 12)
Y = np.exp(X)
PARTS = ("change", "first_order", "second_order", "third_order", "remainder")


def trace(text, start, name="gd", **settings):
    return trace_objective(parse(text), start, optimizer_of(name, **settings))


def split(function, theta, step):
    """PARTS in 120 digits."""
    with mpmath.workdps(120):

        def along(t):
            return function(*(mpmath.mpf(a) + t * mpmath.mpf(b) for a, b in zip(theta, step, strict=True)))

        terms, change = mpmath.taylor(along, 0, 3, chop=False)[1:], along(1) - along(0)
        return [float(part) for part in (change, *terms, change - sum(terms))]


@pytest.mark.parametrize("rate", [0.5, 0.1, 1e-2, 1e-3, 1e-5, 1e-9])
@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("1e6 + exp(x*y) + sin(x)", lambda x, y: 10**6 + mpmath.exp(x * y) + mpmath.sin(x)),
        (
            "cosh(x/100) - 1 + log(cosh(y/100))",
            lambda x, y: mpmath.cosh(x / 100) - 1 + mpmath.log(mpmath.cosh(y / 100)),
        ),
        ("x^4 + sqrt(1 + y^2)", lambda x, y: x**4 + mpmath.sqrt(1 + y**2)),
    ],
)
def test_terms_are_right_however_small_beside_the_loss(text, function, rate):
    row, table = trace(text, {"x": 1.0, "y": 0.5}, learning_rate=rate, steps=1)
    exact = split(function, (1, 0.5), (row["at_x"] - 1, row["at_y"] - 0.5))
    assert_allclose([table[name][0] for name in PARTS], exact, rtol=1e-9)


@pytest.mark.parametrize("rate", [0.3, 1e-6])
@pytest.mark.parametrize(
    ("loss", "function"),
    [("exp(r) - r", lambda r: mpmath.exp(r) - r), ("huber", lambda r: r**2 / 2 if abs(r) < 1 else abs(r) - 0.5)],
)
def test_a_fits_terms_include_the_ridge(loss, function, rate):
    def objective(a, b):
        return (sum(function(a + b * x - y) for x, y in zip(X, Y, strict=True)) + 2 * b**2) / len(X)

    solution, table = trace_fit(problem_of(X, Y, 1, loss, 2), optimizer_of("gd", learning_rate=rate, steps=1))
    exact = split(objective, (0, 0), solution.coefficients[0])
    assert_allclose([table[name][0] for name in PARTS], exact, rtol=1e-9, atol=1e-45)
    assert table["loss"][0] == pytest.approx(float(objective(0, 0)))


@pytest.mark.parametrize("name", DESCENT_RULES)
@pytest.mark.parametrize(
    "settings", [{}, {"learning_rate": 0.05, "steps": 40}, {"learning_rate": 0.05, "steps": 9, "batch_size": 5}]
)
def test_a_quadratics_table_follows_the_run_and_ends_at_second_order(name, settings):
    problem = problem_of(X, Y, 2)
    solution, table = trace_fit(problem, optimizer_of(name, **settings))
    fitted, plain = fit(problem, name, **settings)
    assert_allclose(solution.coefficients, plain.coefficients)
    assert table["step"].tolist() == list(range(1, int(plain.columns["steps"][0]) + 1))
    assert not np.any([table["third_order"], table["remainder"]])
    last = np.mean((np.polyval(fitted[::-1], X) - Y) ** 2)
    assert_allclose(table["loss"] + table["change"], [*table["loss"][1:], last], rtol=1e-10)


def test_a_step_across_a_corner_leaves_a_remainder():
    _, table = trace("abs(x)", {"x": 1.0}, learning_rate=0.75, steps=2)
    assert table["change"].tolist() == [-0.75, 0.25]
    assert table["remainder"].tolist() == [0, 1]


def test_a_free_quadratic_has_no_higher_terms():
    _, table = trace("1000 + x^2 + 3*y^2 + x*y", {"x": 1.0, "y": 0.3}, learning_rate=0.1, steps=200)
    assert not np.any([table["third_order"], table["remainder"]])
    assert_allclose(table["change"], table["first_order"] + table["second_order"], rtol=1e-14)
    assert_allclose(table["stable_rate"], 2 / (4 + np.sqrt(5)))


@pytest.mark.parametrize("name", DESCENT_RULES)
def test_defaults_follow_a_curved_valley(name):
    row, table = trace("(1 - x)^2 + 10*(y - x^2)^2", {"x": -1.2, "y": 1.0}, name)
    assert row["status"] == "ok"
    assert_allclose([row["at_x"], row["at_y"]], 1, rtol=1e-9)
    assert (table["at_x"][0], len(table["step"])) == (-1.2, row["steps"])


@pytest.mark.parametrize(("name", "factor"), [("newton", 2 / 3), ("halley", 1 / 2)])
def test_without_a_rate_second_order_steps_are_still_the_plain_ones(name, factor):
    assert_allclose(trace("x^4", {"x": 1.0}, name, steps=4)[1]["at_x"], factor ** np.arange(4), rtol=1e-13)


@pytest.mark.parametrize(
    ("text", "x", "settings", "status", "says"),
    [
        ("x^2 - y^2", 1, {}, "stopped", "saddle"),
        ("-x^2 - y^2", 1, {"name": "newton", "learning_rate": 1}, "stopped", "maximum"),
        ("x^3 + y^2", 1, {"name": "newton"}, "stopped", "inflection"),
        ("abs(x - 0.1) - y^4", 1, {}, "stopped", "saddle"),
        ("x^2 - y^4", 1, {}, "stopped", "saddle"),
        ("x^2 + y^3", 1, {}, "stopped", "inflection"),
        ("x^3 - 3*x*y^2", 0, {}, "stopped", "saddle"),
        ("(y - x^2)*(y - 2*x^2)", 0, {}, "stopped", "saddle"),
        ("7 - x^4 - y^6", 0, {}, "stopped", "maximum"),
        ("x^2 - y^2", 1, {"learning_rate": 0.1, "tolerance": 1e-3}, "stopped", "saddle"),
        ("x^2 + y^2", 1, {"learning_rate": 1, "steps": 10}, "stopped", "oscillates"),
        ("cos(x) + y^2/9", 0.5, {"learning_rate": 3, "steps": 100}, "stopped", "oscillates"),
        ("exp(-x) + y^2", 0, {"name": "cg"}, "stopped", "levels off"),
        ("y^2 - x^2", 1, {}, "diverged", "without end"),
        ("x^2 + y^2", 1, {"learning_rate": 1.1, "steps": 3}, "diverged", "stable rate of gd here, 1,"),
        ("x - log(x) + y^2", 2, {"learning_rate": 9, "steps": 3}, "failed", "Step 1 left"),
        ("log(x) + y^2", -1, {}, "failed", "at the start"),
    ],
)
def test_endings_that_are_no_minimum(text, x, settings, status, says):
    row, _ = trace(text, {"x": x, "y": 0.0}, **settings)
    assert row["status"] == status
    assert says in row["message"]


@pytest.mark.parametrize("name", ["gd", "newton"])
@pytest.mark.parametrize(
    "text",
    ["x^2*y^2", "(x - y/3)^2", "(x^2 + y^2 - 1)^2", "abs(x) + abs(y)", "sin(40*x) + y^2", "log(cosh(x - 900)) + y^2"],
)
def test_a_minimum_may_be_flat_sharp_local_or_far(text, name):
    assert trace(text, {"x": 1.0, "y": 1.0}, name)[0]["status"] == "ok"


def test_a_run_that_overflows_keeps_its_finite_steps():
    row, table = trace("x^4", {"x": 1.0}, learning_rate=1, steps=50)
    assert row["status"] == "diverged"
    assert table["at_x"][:3].tolist() == [1, -3, 105]
    assert np.isfinite(table["change"]).all()


def test_a_table_too_long_for_memory_is_refused():
    with pytest.raises(InputError, match="would not fit in memory"):
        trace("x^2", {"x": 1.0}, learning_rate=0.1, steps=10**13)


def test_a_hessian_whose_terms_cancel():
    """Newton's step on √(1 + x²) takes x to −x³, and its parabola's term is half its line's."""
    _, table = trace("sqrt(1 + x^2)", {"x": 2.0}, "newton", learning_rate=1, steps=4)
    assert_allclose(table["at_x"], [2, -8, 2**9, -(2**27)], rtol=1e-8)
    assert_allclose(table["change"][-1], 2.0**81, rtol=1e-8)
    assert_allclose(table["second_order"], -table["first_order"] / 2, rtol=1e-8)
