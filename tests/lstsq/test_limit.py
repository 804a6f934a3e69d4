"""The limit, against closed forms and mpmath's quadrature."""

import math

import mpmath as mp
import numpy as np
import pytest

import oracle
import taylorfit


def run(target, degree, **sampling):
    return taylorfit.run({"target": target, "degree": degree, "sampling": {"n": 60} | sampling})


def gaussian(x):
    return mp.exp(-(x**2) / 2)


@pytest.mark.parametrize(
    ("target", "sampling", "density", "cuts"),
    [
        ("atan(3*x)", {"low": -1, "high": 2}, lambda x: 1, [-1, 0, 2]),
        ("abs(x-0.3)", {}, lambda x: 1, [-1, "0.3", 1]),
        ("log(x)", {"low": 0, "high": 1}, lambda x: 1, [0, 1]),
        ("max(sin(x), 0.5)", {"low": 0, "high": 2}, lambda x: 1, [0, mp.pi / 6, 2]),
        ("exp(-1e6*(x-0.3)^2)", {}, lambda x: 1, [-1, "0.28", "0.3", "0.32", 1]),
        ("sqrt(x)", {"distribution": "beta", "a": 1.5, "b": 2, "low": 0}, lambda x: mp.sqrt(x) * (1 - x), [0, 1]),
        ("softplus(x)", {"distribution": "normal"}, gaussian, [-14, -4, 0, 4, 14]),
        ("1/(1+x)", {"distribution": "half_normal"}, gaussian, [0, 4, 14]),
        ("cos(x)", {"distribution": "laplace", "mean": 1}, lambda x: mp.exp(-abs(x - 1)), range(-79, 82, 20)),
    ],
)
def test_one_variable(target, sampling, density, cuts):
    result = run(target, 3, **sampling)
    with mp.workdps(25):
        limit, rms = oracle.limit(target, density, list(map(mp.mpf, cuts)), range(4))
    np.testing.assert_allclose(result.coefficients["limit"], oracle.floats(limit), rtol=1e-12, atol=1e-25)
    assert result.fits["true_rms"][0] >= rms
    assert run(target, 3, **sampling, n="inf").fits["true_rms"][0] == pytest.approx(float(rms), rel=1e-11)


def test_chosen_terms():
    result = taylorfit.run({"target": "exp(x)", "terms": [1, 4], "sampling": {"low": 0, "high": 2, "n": "inf"}})
    limit, rms = oracle.limit("exp(x)", lambda x: 1, [0, 2], [1, 4])
    np.testing.assert_allclose(result.coefficients["fitted"], oracle.floats(limit), rtol=1e-11)
    assert result.fits["true_rms"][0] == pytest.approx(float(rms), rel=1e-11)


@pytest.mark.parametrize("std", ["1", "1e-8"])
def test_exp_under_a_normal_at_degree_30(std):
    """Hermite's expansion gives c_k = (e^(s²/2) / k!) · Σ_{j ≤ (d−k)/2} (−s²/2)^j / j!."""
    table = run("exp(x)", 30, distribution="normal", std=std, n="inf").coefficients
    with mp.workdps(400):
        half = mp.mpf(std) ** 2 / 2
        sums = [mp.fsum((-half) ** j / mp.factorial(j) for j in range((30 - k) // 2 + 1)) for k in range(31)]
        gaps = [(mp.exp(half) * total - 1) / mp.factorial(k) for k, total in enumerate(sums)]
    np.testing.assert_allclose(table["gap_truncation"], oracle.floats(gaps), rtol=1e-11)


@pytest.mark.parametrize(
    ("target", "sampling", "words"),
    [
        ("exp(x)", {"distribution": "exponential"}, "diverge"),
        ("exp(x^2/2)", {"distribution": "normal"}, "diverge"),
        ("1/x", {}, "pole, near x = 0"),
        ("1/sqrt(1-x)", {"distribution": "chebyshev"}, "pole, near x = 1"),
        ("1/(1+x)", {"distribution": "normal", "std": 0.01}, "pole, near x = -1"),
        ("abs(y - 0.3)^(-x^2/2)", {"variables": ["x", "y"]}, "unbounded in a factor"),
        ("log(5+x)", {"distribution": "normal", "std": 0.1}, "not a finite real"),
    ],
)
def test_a_limit_that_does_not_exist_is_empty(target, sampling, words):
    result = run(target, 2, **sampling)
    assert (
        result.coefficients.values("limit")
        == result.coefficients.values("gap_sampling")
        == [None] * len(result.coefficients)
    )
    assert None not in result.coefficients.values("fitted")
    assert words in " ".join(result.notes)


def test_the_error_can_be_infinite_where_the_limit_exists():
    """Laguerre's expansion of exp(x/2) is 2·(L₀ − L₁ + L₂ − …)."""
    result = run("exp(x/2)", 2, distribution="exponential")
    np.testing.assert_allclose(result.coefficients["limit"], [2, -2, 1], rtol=1e-13)
    assert result.fits.values("true_rms") == [None]


@pytest.mark.parametrize("width", [1e-30, 1e-70])
def test_a_symmetric_window_hides_no_gap(width):
    """Legendre's expansion of exp gives −h⁴/280, h²/10 and h²/28."""
    table = run("exp(x)", 2, low=-width, high=width, distribution="grid").coefficients
    np.testing.assert_allclose(table["gap_truncation"], [-(width**4) / 280, width**2 / 10, width**2 / 28], rtol=1e-12)
    assert table["gap_sampling"].all()


def test_a_constant_that_is_not_real_is_refused():
    with pytest.raises(taylorfit.InputError, match="not a finite real"):
        run("asin(2)*y*exp(x)", 1, distribution="chebyshev", variables=["x", "y"], n="inf")


def test_twenty_variables():
    names = [f"x{k}" for k in range(20)]
    table = run(f"exp(({'+'.join(names)})/10)", 1, distribution="normal", variables=names).coefficients
    np.testing.assert_allclose(table["limit"], math.exp(0.1) * np.array([1] + [0.1] * 20), rtol=1e-13)


def test_a_neuron_under_normal_inputs():
    """The parabola of relu under N(0, s²) is s/(2√(2π)) + u/2 + u²/(2s√(2π)), and here s = 3."""
    names = [f"x{k}" for k in range(9)]
    result = run(f"relu(x0 - {' - '.join(names[1:])})", 2, distribution="normal", variables=names, n="inf")
    limit, unit = dict(zip(*map(result.coefficients.values, ("term", "limit")), strict=True)), (8 * math.pi) ** -0.5
    found = [limit[term] for term in ("1", "x0", "x1", "x0^2", "x0*x1", "x1*x2")]
    assert found == pytest.approx([3 * unit, 0.5, -0.5, unit / 3, -2 * unit / 3, 2 * unit / 3], rel=1e-12)
    assert result.fits["true_rms"][0] == pytest.approx(3 * math.sqrt(1 / 4 - 3 / (4 * math.pi)), rel=1e-12)


@pytest.mark.parametrize("target", ["log(3 + x*y + x)", "abs(x) + sin(x*y + y)"])
def test_coupled_variables(target):
    nodes, weights = np.polynomial.legendre.leggauss(40)
    x, y = (grid.ravel() for grid in np.meshgrid(np.r_[nodes - 1, nodes + 1] / 2, nodes))
    root = np.sqrt(np.outer(weights, np.r_[weights, weights]).ravel())
    values = eval(target, {"log": np.log, "sin": np.sin, "x": x, "y": y})
    expected = np.linalg.lstsq((np.array([x**0, x, y, x * x, x * y, y * y]) * root).T, values * root)[0]
    np.testing.assert_allclose(run(target, 2, variables=["x", "y"]).coefficients["limit"], expected, atol=1e-13)


@pytest.mark.parametrize("target", ["sin(3*x)", "abs(x-0.3)", "exp(x/1000)"])
def test_errors_of_a_fit_on_a_sample(target):
    config = {"target": target, "degree": 4, "sampling": {"n": 12}}
    fits, function = taylorfit.run(config).fits, oracle.function(target)
    with mp.workdps(50):
        fit = oracle.fit(config)["optimum"][::-1]

        def error(x):
            return mp.fsum(c * mp.mpf(x) ** k for k, c in enumerate(reversed(fit))) - function(mp.mpf(x))

        rms = mp.sqrt(mp.quad(lambda x: error(x) ** 2, [-1, mp.mpf("0.3"), 1]) / 2)
        sampled = max(abs(error(x)) for x in np.linspace(-1, 1, 1001).tolist())
    assert fits["true_rms"][0] == pytest.approx(float(rms), rel=1e-10)
    assert sampled * (1 - 1e-12) <= fits["max_error"][0] <= sampled * (1 + 1e-4)


def test_terms_that_leave_out_part_of_a_polynomial():
    result = taylorfit.run({"target": "x^2 + x", "terms": [1, 3], "sampling": {"n": "inf"}})
    assert result.coefficients.values("fitted") == [1, 0]
    assert result.fits["true_rms"][0] == pytest.approx(math.sqrt(1 / 5), rel=1e-13)


def test_a_limit_beyond_float64_is_refused():
    with pytest.raises(taylorfit.InputError, match="too large for float64"):
        taylorfit.run({"target": "exp(x)", "center": 800, "degree": 2, "sampling": {"n": "inf"}})
