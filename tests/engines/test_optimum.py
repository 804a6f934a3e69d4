import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import oracle
import taylorfit
from fitting import fit, powers_of, problem_of, verdict
from taylorfit.engines import near
from taylorfit.engines.optimum import find_optimum
from taylorfit.polynomial.frames import Frame


def optimum_of(problem):
    (rows,) = problem.rows(Frame.covering(problem.terms, problem.box))
    designs = np.broadcast_to(rows.design.swapaxes(0, 1), (len(rows.labels), *rows.design.shape[::2]))
    start = [np.linalg.lstsq(design.T, labels)[0] for design, labels in zip(designs, rows.labels, strict=True)]
    return find_optimum(problem, np.array(start))


def linear_program(x, y, degree, weights, above=1.0, below=1.0):
    """Coefficients and the least total loss."""
    design, identity = np.vander(x, degree + 1, increasing=True), np.eye(len(x))
    costs = np.concatenate([np.zeros(degree + 1), above * weights, below * weights])
    bounds = [(None, None)] * (degree + 1) + [(0, None)] * 2 * len(x)
    result = linprog(costs, A_eq=np.hstack([design, -identity, identity]), b_eq=y, bounds=bounds)
    return result.x[: degree + 1], result.fun


@pytest.mark.parametrize("seed", range(12))
def test_absolute_and_quantile_losses_equal_the_linear_program(seed):
    random, degree = np.random.default_rng(seed), seed % 6
    x, weights = random.uniform(-1, 2, (2, 70)), random.uniform(0.2, 3, 70)
    y = np.exp(x) + random.standard_cauchy(x.shape)
    for loss, slopes in (("absolute", (1, 1)), ("max(0.9*r, -0.1*r)", (0.9, 0.1))):
        problem = problem_of(x, y, degree, loss, weights=weights)
        exact = [linear_program(x[k], y[k], degree, weights, *slopes)[0] for k in range(2)]
        optimum = optimum_of(problem)
        assert_allclose(powers_of(optimum), exact, rtol=1e-8)
        assert_allclose(powers_of(fit(problem, "newton")[1]), exact, rtol=1e-8)
        assert not optimum.notes


@pytest.mark.parametrize("narrowing", [1, 0.05])
@pytest.mark.parametrize("distribution", ["uniform", "normal", "grid"])
def test_the_points_near_a_subsample_give_the_same_fit(distribution, narrowing, monkeypatch):
    shares, holds, verdicts = near.shares, near.Band.holds, []
    monkeypatch.setattr(near, "LEAST_POINTS", 1000)
    monkeypatch.setattr(near, "shares", lambda few: [share * narrowing for share in shares(few)])
    monkeypatch.setattr(near.Band, "holds", lambda *found: verdicts.append(holds(*found)) or verdicts[-1])
    config = {"target": "sin(x)", "degree": 2, "noise": 0.3, "sampling": {"distribution": distribution, "n": 1200}}
    result = taylorfit.run(config | {"loss": "absolute"})
    _, (x,), noise = oracle.drawn(config)
    exact = linear_program(x, np.sin(x) + 0.3 * noise, 2, np.ones(1200))[0]
    assert_allclose(result.coefficients["fitted"], exact, rtol=1e-8)
    assert result.fits["status"][0] == "ok"
    assert verdicts[-1] if narrowing == 1 else not verdicts[0]


@pytest.mark.parametrize("n", [10, 11, 24, 41])
@pytest.mark.parametrize("degree", range(5))
@pytest.mark.parametrize("target", [np.cos, np.abs, np.exp, np.round, np.square])
def test_ties_on_a_symmetric_grid_do_not_stop_it(n, degree, target):
    x = np.linspace(-1, 1, n)
    problem = problem_of(x, target(x), degree, "absolute")
    optimum = optimum_of(problem)
    found = powers_of(optimum)[0]
    least = linear_program(x, target(x), degree, np.ones(n))[1]
    assert np.abs(np.polyval(found[::-1], x) - target(x)).sum() == pytest.approx(least, rel=1e-9, abs=1e-12)
    assert verdict(problem, np.where(np.abs(found) <= optimum.error[0], 0, found), "newton")[0] == "ok"


@pytest.mark.parametrize("loss", ["absolute", "huber", "max(r, -r)"])
def test_any_median_of_an_even_count_is_a_minimum(loss):
    problem = problem_of(np.arange(4), [0, 1, 2, 7], 0, loss, delta=0.01)
    optimum = optimum_of(problem)
    assert 1 - 1e-12 <= powers_of(optimum).item() <= 2 + 1e-12
    assert optimum.error.item() < 1e-12
    assert "Many polynomials" in optimum.notes[0]
    settings = {"learning_rate": 1e-9, "steps": 1}
    assert verdict(problem, powers_of(optimum), "gd", init=(1.23,), **settings)[0] == "ok"
    assert verdict(problem, powers_of(optimum), "gd", init=(2.001,), **settings)[0] == "stopped"


@pytest.mark.parametrize(
    ("loss", "slope"),
    [("huber", lambda r: max(min(r, 0.25), -0.25)), ("exp(r) - r", mpmath.expm1), ("r^4", lambda r: 4 * r**3)],
)
@pytest.mark.parametrize("ridge", [0, 0.7])
def test_the_error_estimate_covers_the_true_error(loss, slope, ridge):
    random = np.random.default_rng(1)
    x = random.uniform(1, 3, 25)
    y = np.exp(x) + 0.3 * random.normal(size=25)
    optimum = optimum_of(problem_of(x, y, 3, loss, ridge, delta=0.25))

    def gradient(*c):
        slopes = [
            slope(mpmath.fsum(c[k] * mpmath.mpf(a) ** k for k in range(4)) - b) for a, b in zip(x, y, strict=True)
        ]
        return [mpmath.fdot(slopes, [mpmath.mpf(a) ** k for a in x]) + 2 * ridge * c[k] * (k > 0) for k in range(4)]

    found = powers_of(optimum)[0]
    with mpmath.workdps(40):
        exact = np.array([float(value) for value in mpmath.findroot(gradient, found.tolist())])
    assert np.all(np.abs(found - exact) <= optimum.error[0])
    assert np.all(optimum.error[0] < 1e-10 * np.abs(exact))


@pytest.mark.parametrize(
    ("loss", "note"), [("log(1 + r^2)", "not convex"), ("r", "no minimum"), ("exp(r)", "no minimum")]
)
def test_an_optimum_that_cannot_be_established_is_not_guessed(loss, note):
    optimum = optimum_of(problem_of(np.arange(5), np.arange(5) ** 2, 1, loss))
    assert np.isnan(optimum.coefficients).all()
    assert note in optimum.notes[0]
