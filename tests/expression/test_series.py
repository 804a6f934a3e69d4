import math
import random
from fractions import Fraction

import mpmath as mp
import pytest

from expression.oracle import DRAWN, Outside, oracle, random_text, to_mp
from taylorfit.expression.parser import parse
from taylorfit.expression.series import taylor, triangle
from taylorfit.expression.tree import substitute, variable


def series(text, order, center="0", bits=64):
    shifted = substitute(parse(text), {"x": parse(center) + variable("x")})
    return taylor(shifted, ["x"], [(k,) for k in range(order + 1)], bits)


def check(found, expected):
    """The expected ones to float64's accuracy, with exact zeros, and None after them."""
    assert [float(value) for value in found[: len(expected)]] == pytest.approx(expected, rel=1e-14, abs=0)
    assert all(value.is_zero() for value, exact in zip(found, expected, strict=False) if exact == 0)
    assert all(value is None for value in found[len(expected) :])


@pytest.mark.parametrize(
    ("text", "center", "expected"),
    [
        ("sin(x)*(1/x)", "0", [1, 0, -1 / 6, 0, 1 / 120]),
        ("(log(2 + x) - log(2))/x", "0", [1 / 2, -1 / 8, 1 / 24, -1 / 64, 1 / 160]),
        ("1/sin(x) - 1/x", "0", [0, 1 / 6, 0, 7 / 360, 0]),
        ("log(sin(x)) - log(x)", "0", [0, 0, -1 / 6, 0, -1 / 180]),
        ("x*gamma(x)/gamma(1 + x)", "0", [1, 0, 0, 0, 0]),
        ("sin(x^40)/x^40", "0", [1, 0, 0, 0, 0]),
        ("sin(x)/(x - pi)", "pi", [-1, 0, 1 / 6, 0, -1 / 120]),
        ("1e600*(exp(1e-700) - 1) + x", "0", [1e-100, 1, 0, 0, 0]),
        ("abs(x)", "0", [0]),
        ("x*abs(x)", "0", [0, 0]),
        ("abs(x)^3", "0", [0, 0, 0]),
        ("abs(x)^2", "0", [0, 0, 1, 0, 0]),
        ("sqrt(x^4)", "0", [0, 0, 1, 0, 0]),
        ("cbrt(x^3)", "0", [0, 1, 0, 0, 0]),
        ("abs(x - 1)", "0", [1, -1, 0, 0, 0]),
        ("abs(x)", "1e-200", [1e-200, 1, 0, 0, 0]),
        ("relu(x)^2", "0", [0, 0]),
        ("relu(x)", "-1", [0, 0, 0, 0, 0]),
        ("max(x, x^2)", "0", [0]),
        ("min(cos(x), 1)", "0", [1, 0, -1 / 2, 0, 1 / 24]),
        ("abs(sin(x))", "pi", [0]),
        ("sqrt(x)", "0", [0]),
        ("x^2.5", "0", [0, 0, 0]),
        ("x^pi + x", "0", [0, 1, 0, 0]),
        ("cos(sqrt(x))", "0", [1, -1 / 2, 1 / 24, -1 / 720, 1 / 40320]),
        ("cos(sqrt(-x))", "0", [1, 1 / 2, 1 / 24, 1 / 720, 1 / 40320]),
        ("x*log(x)", "0", [0]),
        ("x^x", "0", [1]),
        ("x^(2 + x)", "0", [0, 0, 1]),
        ("(1 + x)^(1/x)/e", "0", [1, -1 / 2, 11 / 24, -7 / 16, 2447 / 5760]),
        ("acos(x)", "1", [0]),
        ("acos(x)^2", "1", [0, -2, 1 / 3, -4 / 45, 1 / 35]),
        ("exp(-1/x^2)", "0", [0, 0, 0, 0, 0]),
        ("x^2*sin(1/x)", "0", [0, 0]),
        ("x^3*sin(1/x)", "0", [0, 0]),
        ("x + x^4*sin(1/x)", "0", [0, 1, 0]),
        ("x^4*cos(1/x^2)", "0", [0, 0]),
        ("atan(1/x^2)", "0", [math.pi / 2, 0, -1, 0, 0]),
        ("x^200", "-1", [1, -200, 19900, -1313400, 64684950]),
        *[(text, "0", []) for text in ("abs(x)/x", "1/x", "log(x)", "exp(-1/x)", "sin(1/x)", "x/0", "9^9^9^9")],
        ("sqrt(x)", "-1", []),
        ("0*log(x)", "-1", []),
        ("acosh(x)", "-2", []),
        ("tan(x)", "pi/2", []),
    ],
)
def test_singular_points(text, center, expected):
    check(series(text, 4, center), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("exp(x + 2*y)", [1, 1, 2, 1 / 2, 2, 2]),
        ("exp(y)", [1, 0, 1, 0, 0, 1 / 2]),
        ("sin(x*y)/(x*y)", [1, 0, 0, 0, 0, 0]),
        ("sin(x)/x*exp(y)", [1, 0, 1, -1 / 6, 0, 1 / 2]),
        ("sin(x)*abs(y)/x", [0]),
        ("(x^2 - y^2)/(x - y)", [0, 1, 1, 0, 0, 0]),
        ("cos(sqrt(x^2 + y^2))", [1, 0, 0, -1 / 2, 0, -1 / 2]),
        ("cos(sqrt(-x))*cos(sqrt(y))", [1, 1 / 2, -1 / 2, 1 / 24, -1 / 4, 1 / 24]),
        ("abs(x) + y", [0]),
        ("sqrt(x^2 + y^2)", [0]),
        ("abs(x*y)", [0, 0, 0]),
        ("abs(x^2 - 1000*y^2)", [0, 0, 0]),
        ("x*y/(x^2 + y^2)", []),
        ("y^4/x", []),
    ],
)
def test_two_variables(text, expected):
    check(taylor(parse(text), ["x", "y"], [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]), expected)


@pytest.mark.parametrize(("count", "degree"), [(20, 3), (2, 61), (4, 10)])
def test_many_terms(count, degree):
    names, powers = [f"x{k}" for k in range(count)], triangle(count, degree)
    expr = parse("exp(" + " + ".join(f"{k + 1}*{name}" for k, name in reversed(list(enumerate(names)))) + ")")
    expected = [math.prod(Fraction((k + 1) ** p, math.factorial(p)) for k, p in enumerate(power)) for power in powers]
    check(taylor(expr, names, powers), list(map(float, expected)))


def test_bernoulli_numbers_to_thousands_of_bits():
    with mp.workprec(3200):
        for k, value in enumerate(series("x/(exp(x) - 1)", 100, bits=3000)):
            exact = mp.bernoulli(k) / mp.factorial(k)
            assert abs(to_mp(value) - exact) <= mp.ldexp(abs(exact), -3000)


def test_order_1000_tells_tiny_from_zero():
    *_, odd, even = series("sin(x) + exp(x) - exp(x)", 1000)
    assert even.is_zero()
    assert to_mp(odd) * mp.factorial(999) == pytest.approx(-1)


def test_random_series_agree_with_mpmath():
    smooth = tuple(name for name in DRAWN if "gamma" not in name)
    rng, compared = random.Random(4), 0
    for _ in range(120):
        text = random_text(rng, 3, functions=smooth)
        with mp.workdps(60):
            try:
                expected = mp.taylor(oracle(text), mp.mpf("0.4"), 4, chop=False)
            except Outside:
                continue
            for value, exact in zip(series(text, 4, "0.4"), expected, strict=True):
                assert value is not None and abs(to_mp(value) - exact) <= 1e-19 * abs(exact) + 1e-40, text
        compared += 1
    assert compared > 60


def test_a_distant_step_leaves_a_series_below_float64():
    assert [float(value) for value in series("x + 1 + tanh(1e5*(x - 0.3))", 3)] == [0, 1, 0, 0]
