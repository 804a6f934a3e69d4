"""closed_form on drawn samples, against an outright solve in mpmath."""

import random

import mpmath as mp
import numpy as np
import pytest

import oracle
import taylorfit
from taylorfit.lstsq import solve, tolerances

TARGETS = ["exp(x)", "sin(x)", "sigmoid(2*x)", "1/(1+25*x^2)", "abs(x-0.3)", "erf(x)", "sqrt(abs(x))", "x^7+x"]
NARROW_GRID = {"distribution": "grid", "low": -1e-8, "high": 1e-8, "n": 40}
PLANE = {"n": 150, "variables": {"x": {"distribution": "normal", "std": 0.01}, "y": {"low": 0, "high": 0.02}}}
NEGLIGIBLE = 1e-150
"""Above what the oracle's 400 digits leave of an exact zero."""


@pytest.fixture(autouse=True)
def _high_precision():
    with mp.workdps(400):
        yield


def random_config(seed):
    rng = random.Random(seed)
    name = rng.choice(["uniform", "grid", "normal", "half_normal", "exponential", "laplace"])
    width, degree = rng.choice([1, 1, 3, 1e-3, 1e-8]), rng.choice([1, 3, 6, 10, 16])
    sampling = {"distribution": name, "n": degree + rng.choice([1, 20, 120])}
    if name in ("uniform", "grid"):
        middle = rng.choice([0, 0.4, 30]) * width
        sampling |= {"low": middle - width, "high": middle + width}
    else:
        sampling["std" if "normal" in name else "scale"] = width
    extras = rng.choice([{}, {}, {"noise": 1e-3}, {"ridge": 0.1}, {"terms": "odd"}, {"noise": 1, "ridge": 1e-6}])
    return {"target": rng.choice(TARGETS), "degree": degree, "sampling": sampling, "seed": seed} | extras


def check(config, least=10):
    """`digits` is at least `least` and never overstates, and only what is negligible is reported as 0."""
    result, exact = taylorfit.run(config), oracle.fit(config)
    table = result.coefficients
    assert table["digits"].min() >= least
    assert (oracle.correct_digits(table["fitted"], exact["optimum"], NEGLIGIBLE) >= table["digits"]).all()
    np.testing.assert_allclose(table["std_error"], oracle.floats(exact["std_error"]), rtol=1e-9)
    assert result.fits["train_rms"][0] == pytest.approx(float(exact["train_rms"]), rel=1e-7, abs=1e-200)
    for column, later, earlier in (("gap_noise", "labels", "sample"), ("gap_objective", "optimum", "labels")):
        steps = [after - before for after, before in zip(exact[later], exact[earlier], strict=True)]
        assert oracle.correct_digits(table[column], steps, NEGLIGIBLE).min() >= 9
    return table, exact


@pytest.mark.parametrize("seed", range(40))
def test_random_samples(seed):
    check(random_config(seed))


@pytest.mark.parametrize("seed", range(100, 160))
def test_the_float64_error_bound_holds_by_itself(seed, monkeypatch):
    monkeypatch.setattr(
        tolerances.Accuracy, "to_redo", lambda self, fits, sample: dict.fromkeys(fits, np.array([False]))
    )
    config = random_config(seed)
    table = taylorfit.run(config).coefficients
    claimed = table["digits"] > 0
    exact = oracle.fit(config)
    # Without a second solve a coefficient can be lost in its error bound. It is then 0, to the digits stated.
    lost = np.fmax(oracle.floats(exact["zero_scale"]) * 10 ** -table["digits"], NEGLIGIBLE)
    found = oracle.correct_digits(table["fitted"], exact["optimum"], lost)
    assert (found[claimed] >= table["digits"][claimed]).all()


@pytest.mark.parametrize(
    "config",
    [
        {"target": "exp(x)", "degree": 30, "sampling": {"distribution": "exponential", "scale": 0.4, "n": 150}},
        {"target": "sin(x)", "degree": 8, "sampling": {"low": 3e9, "high": 3e9 + 2, "n": 40}},
        {"target": "sin(x)", "center": 3e9, "degree": 8, "sampling": {"n": 40}},
        {"target": "exp(x)*cos(y)", "degree": 3, "noise": 1e-9, "sampling": PLANE},
        {"target": "log(1+x+y)", "degree": 3, "ridge": 1e-9, "sampling": PLANE},
        {"target": "exp(x)", "degree": 12, "terms": "even", "sampling": NARROW_GRID},
        {"target": "x^7+x", "degree": 10, "ridge": 1e-6, "sampling": NARROW_GRID | {"n": 11}},
    ],
    ids=["heavy tail", "far window", "far center", "two variables", "two variables with ridge", "even", "ridge"],
)
def test_hard_samples(config):
    check(config)


def test_a_gap_far_below_float64_is_reported():
    config = {"target": "exp(x)", "degree": 12, "sampling": {"low": -1e-8, "high": 1e-8, "n": 60}}
    table, exact = check(config)
    gaps = [value - 1 / mp.factorial(order) for order, value in enumerate(exact["optimum"])]
    assert abs(gaps[0]) < 1e-110
    assert table["gap_digits"].min() >= 10
    assert (oracle.correct_digits(table["gap"], gaps) >= table["gap_digits"]).all()


@pytest.mark.parametrize("target", ["sin(x)", "abs(x-0.3)", "sqrt(x)"])
def test_a_compressed_sample_stands_in_for_the_whole(target, monkeypatch):
    monkeypatch.setattr(tolerances, "MOST_RAW_POINTS", 100)
    monkeypatch.setattr(solve.Nodes, "of", None)
    monkeypatch.setattr(tolerances, "_CHEAP_SECONDS", 0)
    with mp.workdps(80):
        check({"target": target, "degree": 12, "noise": 1e-4, "sampling": {"distribution": "exponential", "n": 2500}})


def test_refinement_stands_in_for_an_outright_solve(monkeypatch):
    monkeypatch.setattr(solve, "solve_exactly", None)
    sampling = {"n": 160, "low": -0.001, "high": 0.001, "variables": ["x", "y", "z", "w"]}
    with mp.workdps(80):
        check({"target": "exp(x+y)*sin(1+z-w)", "degree": 4, "sampling": sampling})


@pytest.mark.parametrize(
    "keys",
    [
        {"target": "sigmoid(x)", "degree": 6, "sampling": {"distribution": "normal", "std": 2, "n": 25}},
        {"target": "abs(x)", "degree": 5, "noise": 0.1, "sampling": {"distribution": "laplace", "n": 15}},
        {"target": "exp(x)", "degree": 4, "noise": 0.1, "ridge": 0.5, "sampling": {"distribution": "grid", "n": 9}},
    ],
)
def test_statistics_over_repeats(keys):
    config = keys | {"repeats": 40}
    table = taylorfit.run(config).coefficients
    with mp.workdps(60):
        fits = [oracle.fit(config, repeat)["optimum"] for repeat in range(40)]
        means = [mp.fsum(column) / 40 for column in zip(*fits, strict=True)]
        assert (oracle.correct_digits(table["fitted"], means) >= np.maximum(table["digits"], 10)).all()
    values = np.array([oracle.floats(fit) for fit in fits])
    np.testing.assert_allclose(table["std"], values.std(axis=0, ddof=1), rtol=1e-8)
    np.testing.assert_allclose([table["q025"], table["q975"]], np.quantile(values, [0.025, 0.975], axis=0), rtol=1e-8)
    np.testing.assert_allclose(table["rmse"], np.sqrt(((values - table["taylor"]) ** 2).mean(axis=0)), rtol=1e-8)


@pytest.mark.parametrize(
    "keys",
    [
        {"target": "sin(2*pi*x)", "degree": 9, "ridge": 1e-9, "sampling": {"low": 0, "high": 1, "n": 30}},
        {"target": "sin(2*pi*x)", "degree": 9, "ridge": 10, "sampling": {"low": 0, "high": 1, "n": 30}},
        {"target": "exp(x)", "degree": 12, "ridge": 1e-3, "sampling": {"distribution": "grid", "low": 0, "n": 15}},
        {"target": "log1p(x)", "degree": 8, "sampling": {"distribution": "exponential", "n": 40}},
        {"target": "abs(x-0.7)", "degree": 8, "sampling": {"distribution": "laplace", "n": 40}},
    ],
)
def test_ill_conditioned_repeats_get_ten_digits_without_balls(keys, monkeypatch):
    monkeypatch.setattr(solve._Retry, "improve", lambda self, attempts: attempts)
    config = keys | {"noise": 0.3, "repeats": 8}
    result = taylorfit.run(config)
    table = result.coefficients
    with mp.workdps(80):
        fits = [oracle.fit(config, repeat) for repeat in range(8)]
        means = [mp.fsum(column) / 8 for column in zip(*(fit["optimum"] for fit in fits), strict=True)]
        assert (oracle.correct_digits(table["fitted"], means) >= table["digits"]).all()
    assert table["digits"].min() >= 10
    rms = np.sqrt(np.mean([float(fit["train_rms"]) ** 2 for fit in fits]))
    np.testing.assert_allclose(result.fits["train_rms"], rms, rtol=1e-7)


def test_a_sample_of_many_blocks_agrees_with_numpy():
    config = {"target": "exp(x)", "degree": 3, "noise": 0.5, "sampling": {"distribution": "normal", "n": 150_000}}
    _, (x,), noise = oracle.drawn(config)
    expected = np.polynomial.polynomial.polyfit(x, np.exp(x) + 0.5 * noise, 3)
    np.testing.assert_allclose(taylorfit.run(config).coefficients["fitted"], expected, rtol=1e-11)


GRID_BESIDE_RANDOM = {"y": {"distribution": "normal"}, "x": {"distribution": "grid"}}


@pytest.mark.parametrize("target", ["sin(y*(x-0.3))/(x-0.3)", "y/(x-0.35)", "1/(x-y)"])
def test_a_grid_in_several_variables_that_misses_every_pole_is_fitted(target):
    config = {"target": target, "degree": 1, "sampling": {"n": 21, "variables": GRID_BESIDE_RANDOM}}
    with mp.workdps(60):
        expected = oracle.floats(oracle.fit(config)["sample"])
    np.testing.assert_allclose(taylorfit.run(config).coefficients["fitted"], expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"target": "1/(x-0.3)", "sampling": {"distribution": "grid", "low": 0, "high": 1, "n": 11}}, "x = 0.3"),
        ({"target": "log(x)", "center": 0.1, "sampling": {"distribution": "grid", "low": 0, "high": 1}}, "x = 0"),
        ({"target": "y + 1/(x-0.3)", "sampling": {"n": 21, "variables": GRID_BESIDE_RANDOM}}, ", x = 0.3$"),
        ({"target": "tan(pi*x/0.6)*y", "sampling": {"n": 21, "variables": GRID_BESIDE_RANDOM}}, ", x = -0.9$"),
        ({"target": "exp(x)", "sampling": {"low": 800, "high": 900}}, "not a finite real number"),
        ({"target": "x", "terms": "odd", "degree": 5, "sampling": {"distribution": "grid", "n": 4}}, "dependent"),
    ],
)
def test_what_only_the_points_reveal_is_refused(keys, words):
    with pytest.raises(taylorfit.InputError, match=words):
        taylorfit.run({"degree": 2} | keys)
