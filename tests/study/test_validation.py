"""`cv_rms` against refits in 80 digits, and `bias_rms` and `spread_rms` against quadrature of the single fits."""

import mpmath as mp
import numpy as np
import pytest

import taylorfit
from taylorfit.config.load import load_experiment
from taylorfit.study.batches import Batch, Group
from taylorfit.study.evaluate import Request, evaluate
from taylorfit.study.tally import Tally

RANDOM = np.random.default_rng(5)
X = np.sort(RANDOM.uniform(0.2, 3, 9)).round(3)
Y = (np.exp(X) + 0.1 * RANDOM.normal(size=9)).round(4)
SIGMA = RANDOM.uniform(0.1, 1, 9).round(2)


def cv_of(tmp_path, x, y, **config):
    path = tmp_path / "d.csv"
    path.write_text(
        "x,y,s\n" + "".join(f"{a},{b},{s}\n" for a, b, s in zip(x, y, np.resize(SIGMA, len(x)), strict=True))
    )
    data = {"file": str(path), "x": "x", "y": "y"} | config.pop("data", {})
    return taylorfit.run({"data": data} | config).fits["cv_rms"]


def refitted(x, y, powers, weights=None, ridge=0, least_norm=False):
    """The weighted RMS error at each row of the fit to the others."""
    with mp.workdps(80):
        x, y, weights = (
            [mp.mpf(str(v)) for v in own] for own in (x, y, np.ones(len(x)) if weights is None else weights)
        )
        total = 0
        for out in range(len(x)):
            rest = [row for row in range(len(x)) if row != out]
            design = mp.matrix([[weights[row] * x[row] ** k for k in powers] for row in rest])
            labels = mp.matrix([weights[row] * y[row] for row in rest])
            if least_norm:
                fit = design.T * mp.lu_solve(design * design.T, labels)
            else:
                fit = mp.lu_solve(design.T * design + mp.diag([ridge * (k > 0) for k in powers]), design.T * labels)
            total += (weights[out] * (sum(c * x[out] ** k for c, k in zip(fit, powers, strict=True)) - y[out])) ** 2
        return float(mp.sqrt(total / len(x)))


@pytest.mark.parametrize(
    ("config", "labels", "oracle"),
    [
        ({"degree": 2}, Y, {"powers": range(3)}),
        ({"degree": 7}, Y, {"powers": range(8)}),
        ({"degree": 3, "optimizer": "cg"}, Y, {"powers": range(4)}),
        ({"degree": 4, "ridge": 0.3}, Y, {"powers": range(5), "ridge": 0.3}),
        ({"degree": 14, "ridge": 1e-6}, Y, {"powers": range(15), "ridge": 1e-6}),
        ({"degree": 5, "terms": "odd"}, Y, {"powers": (1, 3, 5)}),
        ({"degree": 2, "weight": "1/x"}, Y, {"powers": range(3), "weights": 1 / X}),
        ({"degree": 2, "weight": "relative"}, Y, {"powers": range(3), "weights": 1 / Y}),
        ({"degree": 3, "fixed": {"c0": 1, "c1": 2}}, Y - 1 - 2 * X, {"powers": (2, 3)}),
        ({"degree": 8, "minimum_norm": "monomial"}, Y, {"powers": range(9), "least_norm": True}),
        ({"degree": 15, "minimum_norm": "monomial"}, Y, {"powers": range(16), "least_norm": True}),
    ],
)
def test_cv_is_the_error_of_refits(config, labels, oracle, tmp_path):
    assert cv_of(tmp_path, X, Y, **config) == pytest.approx([refitted(X, labels, **oracle)], rel=1e-9)


@pytest.mark.parametrize("degree", [8, 9, 20])
def test_cv_with_the_orthogonal_least_norm(degree, tmp_path):
    """The norm is the RMS over the whole file's range, in which scaled Legendre polynomials are orthonormal."""
    design = np.polynomial.legendre.legvander(2 * (X - X[0]) / np.ptp(X) - 1, degree)
    design *= np.sqrt(2 * np.arange(degree + 1) + 1)
    errors = [design[out] @ np.linalg.pinv(np.delete(design, out, 0)) @ np.delete(Y, out) - Y[out] for out in range(9)]
    found = cv_of(tmp_path, X, Y, degree=degree, minimum_norm="orthogonal")
    assert found == pytest.approx([np.sqrt(np.mean(np.square(errors)))], rel=1e-8)


@pytest.mark.parametrize("ridge", [0, 2])
def test_cv_weighs_by_sigma_as_train_rms_does(ridge, tmp_path):
    expected = refitted(X, Y, range(4), 1 / SIGMA, ridge) / np.sqrt(np.mean(SIGMA**-2.0))
    assert cv_of(tmp_path, X, Y, data={"sigma": "s"}, degree=3, ridge=ridge) == pytest.approx([expected], rel=1e-9)


def test_cv_keeps_its_digits_where_residuals_are_the_labels_rounding(tmp_path):
    y = 1 / 3 + X / 7
    assert cv_of(tmp_path, X, y, degree=2) == pytest.approx([refitted(X, y, range(3))], rel=1e-9, abs=0)
    assert cv_of(tmp_path, range(9), range(9), degree=2).tolist() == [0]


@pytest.mark.parametrize(
    ("x", "config"),
    [
        (X, {"degree": 8}),
        ([0, 0, 0, 0, 1, 1, 1, 1, 2], {"degree": 2}),
        (X, {"degree": 2, "loss": "huber"}),
        (X, {"degree": 2, "optimizer": {"name": "gd", "learning_rate": 0.001, "steps": 3}}),
        (X, {"degree": 2, "optimizer": {"name": "sklearn", "estimator": "Lasso"}}),
    ],
)
def test_cv_is_empty_where_it_would_be_false(x, config, tmp_path):
    assert np.isnan(cv_of(tmp_path, x, Y, **config)).all()


def test_cv_of_a_file_of_several_blocks(tmp_path):
    x = np.linspace(-1, 2, 70_000)
    y = np.sin(x) + RANDOM.normal(size=x.size)
    basis = np.linalg.qr(np.vander(x, 4))[0]
    errors = (y - basis @ (basis.T @ y)) / (1 - (basis**2).sum(axis=1))
    assert cv_of(tmp_path, x, y, degree=3) == pytest.approx([np.sqrt(np.mean(errors**2))], rel=1e-11)


@pytest.mark.parametrize(
    ("config", "weight"),
    [
        ({}, 0),
        ({"ridge": 0.1}, 0),
        ({"terms": [0, 1, 4], "degree": 4}, 0),
        ({"weight": "exp(x)", "fixed": {"c0": 0.1}}, 1),
        ({"degree": 13, "minimum_norm": "orthogonal"}, 0),
        ({"loss": "huber"}, 0),
    ],
)
def test_bias_and_spread_are_those_of_the_single_fits(config, weight):
    sampling = {"low": 0, "high": 1, "n": 9, "distribution": "grid" if "minimum_norm" in config else "uniform"}
    config = {"target": "sin(4*x)", "degree": 3, "sampling": sampling, "noise": 0.1, "repeats": 12} | config
    result = taylorfit.run(config)
    (block,), fit = result.blocks, result.fits[0]
    nodes, shares = np.polynomial.legendre.leggauss(40)
    x = (nodes + 1) / 2
    errors = (np.polynomial.chebyshev.chebval(nodes, block.sheaf[0].T) - np.sin(4 * x)) * np.exp(weight * x)
    assert fit["bias_rms"] == pytest.approx(np.sqrt(errors.mean(axis=0) ** 2 @ shares / 2), rel=1e-10)
    assert fit["spread_rms"] == pytest.approx(np.sqrt(errors.var(axis=0) @ shares / 2), rel=1e-10)
    assert np.hypot(fit["bias_rms"], fit["spread_rms"]) == pytest.approx(fit["true_rms"], rel=1e-10)


def test_repeats_that_are_split_over_batches_give_the_same():
    config = {"target": "exp(x)", "degree": 3, "sampling": {"n": 8}, "noise": 0.1, "repeats": 30}
    groups, tally = [Group([0], load_experiment(config).cells)], Tally()
    for repeats in (range(1), range(1, 12), range(12, 30)):
        tally.absorb(evaluate(Batch(groups, repeats), Request(False, False, False)))
    split, whole = tally.finish([], [()])[0]["fits"], taylorfit.run(config).fits
    for name in ("bias_rms", "spread_rms"):
        assert split[name] == pytest.approx(whole[name], rel=1e-11)


def test_a_long_tables_leave_one_out_error_is_right_to_seven_digits():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 700_000)
    y = np.exp(x) + 0.1 * rng.standard_normal(len(x))
    q = np.linalg.qr(np.vander(x, 4))[0]
    errors = (y - q @ (q.T @ y)) / (1 - (q * q).sum(axis=1))
    assert taylorfit.fit(x, y, 3).fits["cv_rms"][0] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=2e-7)
