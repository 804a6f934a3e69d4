from fractions import Fraction

import numpy as np
import pytest

import taylorfit
from taylorfit.output.horner import horner
from taylorfit.output.plots.scene import relative_density, sample_points, taylor_polynomial
from taylorfit.polynomial.terms import Terms
from taylorfit.study.stored import StoredRun


def stored(config, index=0):
    return StoredRun(taylorfit.run(config)).fit(index)


def test_a_fit_finds_its_own_cell():
    config = {"target": "exp(x)", "optimizer": ["closed_form", "cg"], "sweep": {"center": [0, 5], "degree": [1, 3]}}
    fit = stored(config, 7)
    assert (fit.range, fit.terms.orders, fit.row["optimizer"]) == (((4, 6),), (0, 1, 2, 3), "cg")


def test_the_points_drawn_are_those_that_were_fitted():
    fit = stored({"target": "exp(x)", "degree": 2, "noise": 0.3, "seed": 4, "sampling": {"n": 50}})
    (x,), labels, *_ = sample_points(fit, 100)
    assert np.polynomial.polynomial.polyfit(x, labels, 2) == pytest.approx(fit.fitted)
    thinned = sample_points(fit, 20)
    assert (len(thinned.labels), thinned.total) == (20, 50)


@pytest.mark.parametrize(
    "sampling, shape",
    [
        ({"distribution": "normal", "std": 2}, lambda x: np.exp(-x * x / 8)),
        ({"distribution": "chebyshev"}, lambda x: (1 - x * x) ** -0.5),
        ({"distribution": "beta", "a": 1, "b": 3}, lambda x: (1 - x) ** 2),
    ],
)
def test_densities(sampling, shape):
    x = np.linspace(-0.9, 0.9, 7)
    (distribution,) = stored({"target": "x", "degree": 1, "sampling": sampling}).plan.distributions
    assert relative_density(distribution, x) == pytest.approx(shape(x) / shape(x).max())


def test_taylors_polynomial_stops_before_a_missing_derivative():
    series, order = taylor_polynomial(stored({"target": "1 + x + abs(x)^3", "degree": 5}))
    assert (order, list(map(float, series))) == (2, [1, 1, 0, 0, 0, 0])


@pytest.mark.parametrize("seed", range(20))
def test_horners_rule_stays_within_its_rounding_bound(seed):
    rng = np.random.default_rng(seed)
    terms, kind = Terms.up_to(int(rng.integers(7)), int(rng.integers(1, 4))), [np.float32, np.float64][seed % 2]
    sparse = (rng.normal(size=terms.count) * rng.integers(2, size=terms.count)).astype(kind).tolist()
    center = (rng.normal(size=terms.variables) * rng.integers(2, size=terms.variables)).astype(kind).tolist()
    points = rng.normal(size=(terms.variables, 20)).astype(kind)
    values, bounds = horner(dict(zip(terms.powers, sparse, strict=True)), center).run(points, np.zeros(points.shape))
    for point, value, bound in zip(points.T.tolist(), values, bounds, strict=True):
        offsets = np.array([Fraction(x) - Fraction(at) for x, at in zip(point, center, strict=True)])
        parts = [Fraction(c) * np.prod(offsets**powers) for c, powers in zip(sparse, terms.powers, strict=True)]
        assert abs(Fraction(value) - sum(parts)) <= bound <= 20 * np.finfo(kind).eps * float(sum(map(abs, parts)))
