"""Fixed terms, weights, the least norm and known errors, against dense linear algebra in mpmath."""

import random

import mpmath as mp
import numpy as np
import pytest
from numpy.polynomial.polynomial import polyval

import oracle
import taylorfit


@pytest.fixture(autouse=True)
def _high_precision():
    with mp.workdps(120):
        yield


def design(points, powers):
    return mp.matrix([[mp.fprod(x**k for x, k in zip(point, own, strict=True)) for own in powers] for point in points])


def response(matrix, precision, powers, ridge=0):
    """The matrix that takes labels to coefficients."""
    penalty = mp.diag([ridge * any(own) for own in powers])
    return oracle.invert(matrix.T * precision * matrix + penalty) * matrix.T * precision


def assert_digits(table, column, expected, least=10):
    assert table["digits"].min() >= least
    assert (oracle.correct_digits(table[column], list(expected)) >= table["digits"]).all()


def random_model(seed):
    rng = random.Random(seed)
    variables = ["x", "y"] if seed % 4 == 3 else ["x"]
    name = "c1" if len(variables) == 1 else "c1_0"
    return {
        "target": rng.choice(["exp(x)", "2 + sin(3*x)", "1/(4 + x^2)"]) + "*exp(y/2)" * (len(variables) - 1),
        "degree": rng.choice([2, 4, 7] if len(variables) == 1 else [2, 3]),
        "sampling": {"distribution": rng.choice(["uniform", "normal"]), "n": 30, "variables": variables},
        "seed": seed,
        "noise": rng.choice([0, 0.125]),
        "ridge": rng.choice([0, 0, 0.5]),
        "fixed": rng.choice([None, {name: 0.25}]),
        "weight": rng.choice([None, "1/(1 + x^2)", "exp(-x)"]),
    }


@pytest.mark.parametrize("seed", range(24))
def test_fixed_terms_and_weights_on_a_sample(seed):
    config = random_model(seed)
    result, (cell, offsets, noise) = taylorfit.run(config), oracle.drawn(config)
    points = [list(map(mp.mpf, point)) for point in offsets.T.tolist()]
    target, weight = (oracle.function(text, cell.variables) for text in (config["target"], config["weight"] or "1"))
    held = 0.25 * bool(config["fixed"])
    free = [powers for row, powers in enumerate(cell.terms.powers) if not (held and row == 1)]
    labels = mp.matrix(
        [target(*point) - held * point[0] + cell.noise * mp.mpf(z) for point, z in zip(points, noise, strict=True)]
    )
    matrix, scale = design(points, free), mp.diag([weight(*point) for point in points])
    gains = response(matrix, scale * scale, free, cell.ridge)
    best, covariance = gains * labels, gains * gains.T * cell.noise**2
    fitted, errors = list(best), [mp.sqrt(covariance[k, k]) for k in range(len(free))]
    if held:
        fitted.insert(1, held)
        errors.insert(1, 0)

    assert_digits(result.coefficients, "fitted", fitted)
    np.testing.assert_allclose(result.coefficients["std_error"], oracle.floats(errors), rtol=1e-7)
    assert result.fits["train_rms"][0] == pytest.approx(float(mp.norm(scale * (matrix * best - labels)) / mp.sqrt(30)))
    steps = sum(result.coefficients[f"gap_{cause}"] for cause in ("truncation", "sampling", "noise", "objective"))
    np.testing.assert_allclose(steps, result.coefficients["gap"], rtol=1e-9, atol=1e-14)
    if cell.noise:
        stored = result.blocks[0].covariance[0]
        stored = np.delete(np.delete(stored, 1, 0), 1, 1) if held else stored
        np.testing.assert_allclose(stored, np.array(covariance.tolist(), float), rtol=1e-6, atol=1e-14)


@pytest.mark.parametrize(
    ("keys", "rest", "square", "orders"),
    [
        ({"target": "exp(x)", "weight": "1/(1+x^2)"}, "exp(x)", "1/(1+x^2)^2", [0, 1, 2, 3]),
        ({"target": "exp(x)", "weight": "relative", "fixed": {"c0": 1}}, "exp(x) - 1", "exp(-2*x)", [1, 2, 3]),
        ({"target": "exp(x)", "fixed": {"c0": 2, "d3": "taylor"}}, "exp(x) - 2 - x^3/6", "1", [1, 2]),
        ({"target": "sin(x)", "weight": "relative"}, "sin(x)", "1/sin(x)^2", [1, 2, 3]),
        ({"target": "1 - cos(x)", "weight": "relative"}, "2*sin(x/2)^2", "1/(2*sin(x/2)^2)^2", [2, 3]),
    ],
)
def test_the_limit_honours_the_model(keys, rest, square, orders):
    result = taylorfit.run(keys | {"degree": 3, "sampling": {"low": -0.5, "high": 1, "n": "inf"}})
    function, density = oracle.function(rest), oracle.function(square)

    def mean(integrand):
        return mp.quad(lambda x: integrand(x) * density(x), [-0.5, 0, 1], method="gauss-legendre") / 1.5

    def error(coefficients, x):
        return mp.fsum(c * x**k for c, k in zip(coefficients, orders, strict=True)) - function(x)

    with mp.workdps(30):
        gram = mp.matrix([[mean(lambda x, k=i + j: x**k) for j in orders] for i in orders])
        best = list(gram**-1 * mp.matrix([mean(lambda x, k=k: function(x) * x**k) for k in orders]))
        true_rms = mp.sqrt(mean(lambda x: error(best, x) ** 2))
        most = max(abs(error(best, x)) * mp.sqrt(density(x)) for x in mp.linspace(-0.5, 1, 500))
        target = oracle.function(keys["target"])
        series = mp.taylor(target, 0, 3)
        taylor_rms = mp.sqrt(mean(lambda x: (polyval(x, series) - target(x)) ** 2))
    assert_digits(result.coefficients[np.array(orders)], "limit", best)
    assert result.fits["true_rms"][0] == pytest.approx(float(true_rms), rel=1e-10)
    assert result.fits["taylor_rms"][0] == pytest.approx(float(taylor_rms), rel=1e-10)
    assert result.fits["max_error"][0] == pytest.approx(float(most), rel=1e-4)


def test_each_degree_of_a_sweep_with_a_fixed_term_has_its_own_taylor_rms():
    config = {"target": "exp(x)", "sampling": {"n": 50}, "fixed": {"c0": 0}, "sweep": {"degree": [3, 1, 2]}}

    def rms(degree):
        series = mp.taylor(mp.exp, 0, degree)
        return float(mp.sqrt(mp.quad(lambda x: (polyval(x, series) - mp.exp(x)) ** 2, [-1, 1]) / 2))

    assert taylorfit.run(config).fits["taylor_rms"] == pytest.approx([rms(3), rms(1), rms(2)], rel=1e-10)


def test_a_weight_that_couples_variables():
    config = {
        "target": "x^2*y^2",
        "weight": "sqrt(3 + x + y)",
        "degree": 1,
        "sampling": {"variables": ["x", "y"], "n": "inf"},
    }
    nodes, weights = np.polynomial.legendre.leggauss(6)
    x, y = (axis.ravel() for axis in np.meshgrid(nodes, nodes))
    roots = np.sqrt(np.outer(weights, weights).ravel() * (3 + x + y))
    expected = np.linalg.lstsq(np.column_stack([x**0, x, y]) * roots[:, None], x**2 * y**2 * roots)[0]
    np.testing.assert_allclose(taylorfit.run(config).coefficients["limit"], expected, rtol=1e-11)


@pytest.mark.parametrize("n", [21, 20_001])
def test_a_grid_point_on_the_targets_zero_takes_the_relative_errors_limit(n):
    config = {"target": "exp(x) - 1", "weight": "relative", "degree": 3, "sampling": {"distribution": "grid", "n": n}}
    x = np.linspace(-1, 1, n)
    ratios = np.divide(x, np.expm1(x), out=np.ones(n), where=x != 0)
    expected = np.linalg.lstsq(np.vander(x, 3, increasing=True) * ratios[:, None], np.ones(n))[0]
    table = taylorfit.run(config).coefficients
    np.testing.assert_allclose(table["fitted"], [0, *expected], rtol=1e-11)
    assert table["digits"].min() >= 10


@pytest.mark.parametrize("optimizer", ["gd", "newton", "sklearn"])
@pytest.mark.parametrize("n", [40, "inf"])
def test_every_engine_solves_the_same_model(optimizer, n):
    config = {"target": "exp(x)", "degree": 3, "fixed": {"c1": "taylor"}, "weight": "relative", "sampling": {"n": n}}
    result = taylorfit.run(config | {"optimizer": optimizer})
    assert result.fits["status"][0] == "ok"
    np.testing.assert_allclose(result.coefficients["fitted"], taylorfit.run(config).coefficients["fitted"], rtol=1e-9)


def test_a_descent_keeps_the_fixed_term():
    config = {"target": "exp(x)", "degree": 2, "fixed": {"c0": 1}, "sampling": {"distribution": "grid", "n": 9}}
    x = np.linspace(-1, 1, 9)
    expected = np.linalg.lstsq(np.column_stack([x, x**2]), np.exp(x) - 1)[0]
    np.testing.assert_allclose(taylorfit.descent(config).coefficients["fitted"], [1, *expected], rtol=1e-9)


@pytest.mark.parametrize("fixed", [None, {"c1": 3}])
@pytest.mark.parametrize("norm", ["monomial", "orthogonal"])
def test_the_least_norm(norm, fixed):
    config = {"target": "exp(x)", "degree": 11, "noise": 0.25, "minimum_norm": norm, "fixed": fixed}
    config["sampling"] = {"low": 0, "high": 2, "n": 5}
    _, (x,), noise = oracle.drawn(config)
    rows = design([[mp.mpf(value)] for value in x], [(k,) for k in range(12)]).tolist()
    labels = [mp.exp(value) + mp.mpf(z) / 4 for value, z in zip(x, noise, strict=True)]
    if fixed:
        rows, labels = [*rows, [int(k == 1) for k in range(12)]], [*labels, 3]
    gram = mp.matrix([[mp.mpf(2) ** (i + j) / (i + j + 1) for j in range(12)] for i in range(12)])
    span = (mp.eye(12) if norm == "monomial" else gram**-1) * mp.matrix(rows).T
    result = taylorfit.run(config)
    assert_digits(result.coefficients, "fitted", span * (mp.matrix(rows) * span) ** -1 * mp.matrix(labels))
    assert result.fits["train_rms"][0] == 0


def test_with_too_few_points_the_chain_passes_through_the_ridge_paths_end():
    config = {"target": "exp(x)", "degree": 8, "ridge": 0.5, "sampling": {"n": 4}}
    _, (x,), _ = oracle.drawn(config)
    powers, labels = [(k,) for k in range(9)], mp.matrix(list(map(mp.exp, x)))
    matrix = design([[mp.mpf(value)] for value in x], powers)
    best, end = (response(matrix, mp.eye(4), powers, ridge) * labels for ridge in (0.5, mp.mpf(10) ** -40))
    table = taylorfit.run(config).coefficients
    assert_digits(table, "fitted", best)
    np.testing.assert_allclose(table["gap_objective"], oracle.floats(best - end), rtol=1e-10)


def table_of(tmp_path, n):
    rng = np.random.default_rng(n)
    x = np.round(np.linspace(0.5, 3, n), 4)
    y = np.round(np.exp(x / 2) + 0.05 * rng.normal(size=n), 3)
    (tmp_path / "d.csv").write_text("x,y\n" + "".join(f"{a},{b}\n" for a, b in zip(x, y, strict=True)))
    return x, y


@pytest.mark.parametrize("n", [12, 400])
def test_a_covariance_matrix_with_a_shared_error(tmp_path, n):
    x, y = table_of(tmp_path, n)
    covariance = 0.0025 * 0.5 ** np.abs(np.subtract.outer(np.arange(n), np.arange(n)))
    np.save(tmp_path / "c.npy", covariance)
    data = {"file": tmp_path / "d.csv", "covariance": tmp_path / "c.npy", "systematic": "0.125*x^3"}
    result = taylorfit.run({"data": data, "degree": 2, "fixed": {"c0": 1}})
    whitening = np.linalg.inv(np.linalg.cholesky(covariance + np.outer(x**3, x**3) / 64))
    matrix, labels = whitening @ np.column_stack([x, x**2]), whitening @ (y - 1)
    best, (square,), *_ = np.linalg.lstsq(matrix, labels)
    np.testing.assert_allclose(result.coefficients["fitted"], [1, *best], rtol=1e-10)
    errors = np.sqrt(np.linalg.inv(matrix.T @ matrix).diagonal())
    np.testing.assert_allclose(result.coefficients["std_error"], [0, *errors], rtol=1e-9)
    assert result.fits["chi_squared"][0] == pytest.approx(square / (n - 2), rel=1e-9)


@pytest.mark.parametrize("n", [12, 70_000])
def test_a_scale_error_widens_the_errors_and_leaves_the_fit(tmp_path, n):
    x, y = table_of(tmp_path, n)
    best, covariance = np.polyfit(x, y, 2, w=np.full(n, 20.0), cov="unscaled")
    data = {"file": tmp_path / "d.csv", "systematic": "0.2*y"}
    table = taylorfit.run({"data": data, "degree": 2, "noise": 0.05}).coefficients
    np.testing.assert_allclose(table["fitted"], best[::-1], rtol=1e-9)
    np.testing.assert_allclose(table["std_error"], np.sqrt(covariance.diagonal() + 0.04 * best**2)[::-1], rtol=1e-8)


def test_relative_residuals_of_a_table(tmp_path):
    x, y = table_of(tmp_path, 20)
    best, covariance = np.polyfit(x, y, 2, w=1 / y, cov=True)
    table = taylorfit.run({"data": tmp_path / "d.csv", "degree": 2, "weight": "relative"}).coefficients
    np.testing.assert_allclose(table["fitted"], best[::-1], rtol=1e-11)
    np.testing.assert_allclose(table["std_error"], np.sqrt(covariance.diagonal())[::-1], rtol=1e-10)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"target": "cos(x)", "weight": "relative", "sampling": {"low": 0, "high": 2}}, "zero at x = 1.570796"),
        ({"target": "sin(x)", "weight": "relative", "fixed": {"c0": 1}}, "zero at x = 0"),
        ({"target": "x^3", "weight": "relative"}, "zero at x = 0"),
        ({"target": "x + y - 0.5", "weight": "relative", "sampling": {"variables": ["x", "y"]}}, "zero at x = "),
        ({"target": "sin(x)", "weight": "relative", "noise": 0.1}, "noise"),
        ({"target": "abs(x)", "fixed": {"c1": "taylor"}}, "no Taylor coefficient of order 1"),
        ({"target": "exp(x)", "weight": "x", "sampling": {"distribution": "grid", "n": 3}}, "weight is 0"),
        ({"target": "x", "weight": "log(x)"}, "weight: log.* not a finite"),
    ],
)
def test_a_model_that_cannot_be_fitted_is_refused(keys, words):
    with pytest.raises(taylorfit.InputError, match=words):
        taylorfit.run({"degree": 2} | keys)
