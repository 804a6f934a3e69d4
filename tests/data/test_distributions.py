"""One contract for every registered distribution, with scipy's as the oracle."""

import numpy as np
import pytest
from scipy import stats
from scipy.stats import qmc

import oracle
import taylorfit
from taylorfit.data.distributions import BITS, DISTRIBUTIONS, sobol_integers

CASES = [
    ({"distribution": "uniform", "low": 1, "high": 4}, stats.uniform(1, 3)),
    ({"distribution": "sobol", "low": 1, "high": 4}, stats.uniform(1, 3)),
    ({"distribution": "grid", "low": 1, "high": 4}, stats.uniform(1, 3)),
    ({"distribution": "chebyshev", "low": 1, "high": 4}, stats.arcsine(1, 3)),
    ({"distribution": "normal", "mean": 1, "std": 2}, stats.norm(1, 2)),
    ({"distribution": "normal", "std": 2, "low": 1, "high": 4}, stats.truncnorm(-0.5, 1, 2, 2)),
    ({"distribution": "normal", "low": 11}, stats.truncnorm(9, np.inf, 2, 1)),
    ({"distribution": "half_normal", "std": 3}, stats.halfnorm(2, 3)),
    ({"distribution": "exponential", "low": 1, "scale": 2}, stats.expon(1, 2)),
    ({"distribution": "laplace", "scale": 0.5}, stats.laplace(2, 0.5)),
    ({"distribution": "beta", "a": 0.5, "b": 3}, stats.beta(0.5, 3, 1, 2)),
]


def config_of(sampling, **keys):
    return {"target": "x", "center": 2, "degree": 0, "sampling": sampling} | keys


def test_every_distribution_has_a_case():
    assert {sampling["distribution"] for sampling, _ in CASES} == set(DISTRIBUTIONS)


@pytest.mark.parametrize(("sampling", "law"), CASES)
def test_points_follow_the_law(sampling, law):
    points = oracle.drawn(config_of(sampling | {"n": 70_000}))[1][0] + 2
    assert stats.kstest(points, law.cdf).pvalue > 1e-3
    assert law.support()[0] <= points.min()
    assert points.max() <= law.support()[1]


@pytest.mark.parametrize(("sampling", "law"), CASES)
def test_the_limit_is_taken_under_the_law(sampling, law):
    """A constant's limit is the mean, its error the standard deviation, and its greatest error at an end."""
    result = taylorfit.run(config_of(sampling | {"n": "inf"}))
    ends = law.support() if np.isfinite(law.support()).all() else law.interval(0.999)
    assert result.coefficients["limit"][0] == pytest.approx(law.mean(), rel=1e-11)
    assert result.fits["true_rms"][0] == pytest.approx(law.std(), rel=1e-9)
    assert result.fits["max_error"][0] == pytest.approx(np.abs(np.array(ends) - law.mean()).max(), rel=1e-9)


@pytest.mark.parametrize("name", ["grid", "chebyshev"])
@pytest.mark.parametrize("n", [1, 2, 33, 1000])
def test_a_symmetric_grid_is_exactly_so(name, n):
    sampling = {"distribution": name, "low": "0.3 - pi", "high": "0.3 + pi", "n": n}
    offsets = oracle.drawn(config_of(sampling, center=0.3))[1][0]
    np.testing.assert_array_equal(offsets, -offsets[::-1])


def test_points_depend_on_the_seed_and_the_repeat_alone():
    def points(repeat=0, **keys):
        return oracle.drawn(config_of({"n": 50}, **keys), repeat)[1].tolist()

    assert points() == points(degree=3, noise=1, optimizer="gd", repeats=5)
    assert points() != points(seed=1) != points(repeat=1) != points()


def test_grids_in_several_variables_are_paired_at_random():
    config = {"target": "x*y", "degree": 1, "sampling": {"distribution": "grid", "n": 400, "variables": ["x", "y"]}}
    x, y = oracle.drawn(config)[1]
    np.testing.assert_allclose(np.sort(y), np.linspace(-1, 1, 400), atol=1e-15)
    assert abs(np.corrcoef(x, y)[0, 1]) < 0.2


def test_sobol_points_are_scipys():
    expected = qmc.Sobol(20, scramble=False).random(2048)[1024:]
    found = np.array([sobol_integers(axis, 1024, 1024) * 2.0**-BITS for axis in range(20)]).T
    assert sorted(found.tolist()) == sorted(expected.tolist())
