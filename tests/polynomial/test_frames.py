from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx

from taylorfit.polynomial.balls import balls, midpoints, norm, power_sums
from taylorfit.polynomial.fit import Estimate, Polynomials, Shift
from taylorfit.polynomial.frames import Frame
from taylorfit.polynomial.terms import Terms


def test_terms_go_by_degree_then_by_variable():
    assert Terms.up_to(2, 2).powers == ((0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2))
    assert Terms(3, (1, 3)).count == len(Terms(3, (1, 3)).powers) == 3 + 10
    assert Terms(2, (3,)).factorials == [6, 2, 2, 6]


def test_a_chebyshev_frame_has_numpys_powers():
    coefficients = np.random.default_rng(0).normal(size=7)
    expected = np.polynomial.Chebyshev(coefficients, domain=(1, 5)).convert(kind=np.polynomial.Polynomial).coef
    frame = Frame.covering(Terms.up_to(6), ((1.0, 5.0),))
    np.testing.assert_allclose(midpoints(frame.to_powers(balls(coefficients))), expected, rtol=1e-12)
    np.testing.assert_allclose(frame.matrix @ coefficients, expected, rtol=1e-12)


@pytest.mark.parametrize("terms", [Terms.up_to(5), Terms.up_to(3, 3), Terms(2, (1, 3))], ids=str)
def test_a_change_of_basis_keeps_the_values(terms):
    rng = np.random.default_rng(1)
    frame = Frame.covering(terms, ((-1.0, 3.0), (0.5, 1.0), (-2.0, -1.0))[: terms.variables])
    coefficients, points = rng.normal(size=terms.count), rng.uniform(0.5, 1, (terms.variables, 9))
    with ctx.workprec(200):
        powers = frame.to_powers(balls(coefficients))
    monomials = np.prod(points.T[:, None] ** np.array(terms.powers), axis=2)
    np.testing.assert_allclose(monomials @ midpoints(powers), coefficients @ frame.values(points), rtol=1e-9)
    np.testing.assert_allclose(midpoints(frame.from_powers(powers)), coefficients, rtol=1e-14)


def test_a_shift_far_below_its_anchor_survives_subtraction():
    frame = Frame.monomial(Terms.up_to(1))
    anchor = Polynomials(balls([1, 2]))
    moved = anchor.plus(Shift.of(frame, np.array([[3.0, 5.0]]), power=-200))
    assert moved.minus(anchor).cleaned().tolist() == [[3 * 2.0**-200, 5 * 2.0**-200]]
    assert moved.rounded.value.tolist() == [[1, 2]]


def test_a_value_within_its_error_is_zero_and_one_with_no_bound_is_missing():
    estimate = Estimate(np.array([1e-20, 2.0, 3.0]), np.array([1e-18, 1e-9, np.inf]))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(estimate.cleaned(), [0, 2, np.nan])
        assert estimate.digits(neighbours=1e-5).tolist() == [12, 8, 0]


@pytest.mark.parametrize("count", [1, 2, 5, 16, 17])
def test_power_sums_are_exact_on_integers(count):
    x, weights = [2, -3, 5], [1, 4, -2]
    with ctx.workprec(200):
        found = power_sums(balls(x), balls(weights), count)
    expected = [sum(w * Fraction(v) ** k for v, w in zip(x, weights, strict=True)) for k in range(count)]
    assert list(found) == [arb(int(value)) for value in expected]


@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
def test_a_norm_neither_overflows_nor_underflows(scale):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(norm(np.tile([3 * scale, 4 * scale], (200, 1))), 5 * scale, rtol=1e-15)
