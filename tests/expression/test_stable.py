import mpmath
import numpy as np
import pytest
from mpmath import cosh, exp, log

from taylorfit.engines.objectives import stabilised
from taylorfit.expression.calculus import derivative
from taylorfit.expression.floats import compile_floats
from taylorfit.expression.parser import parse


@pytest.mark.parametrize("r", [-5000, -30, -0.7, 1e-3, 19.5, 900])
@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("log(cosh(r))", lambda r: log(cosh(r))),
        ("log2(3*cosh(r/2)^2)", lambda r: log(3 * cosh(r / 2) ** 2, 2)),
        ("ln(exp(r) + 1)", lambda r: log(exp(r) + 1)),
        ("log1p(e^r)", lambda r: log(exp(r) + 1)),
        ("log(exp(r) + 2^(-r) + pi)", lambda r: log(exp(r) + 2**-r + mpmath.pi)),
        ("-log(sigmoid(r))", lambda r: log(1 + exp(-r))),
        ("log(2 + r^2)", lambda r: log(2 + r**2)),
    ],
)
def test_value_and_slope_are_right_where_an_intermediate_overflows(text, function, r):
    expr = stabilised(parse(text))
    with np.errstate(all="ignore"), mpmath.workdps(400):
        found = compile_floats([expr, derivative(expr, "r")], ["r"])(float(r))
        exact = [float(function(mpmath.mpf(r))), float(mpmath.diff(function, r))]
    assert found == pytest.approx(exact, rel=1e-13, abs=1e-300)
