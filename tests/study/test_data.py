"""Fits to data files, against exact solves on the files' own decimals."""

import mpmath as mp
import numpy as np
import pytest

import oracle
import taylorfit


@pytest.fixture
def fit(tmp_path):
    def run(columns, data=None, **keys):
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        (tmp_path / "d.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return taylorfit.run({"data": {"file": tmp_path / "d.csv"} | (data or {})} | keys)

    with mp.workdps(120):
        yield run


def decimals(values, places):
    return [f"{value:.{places}f}" for value in values]


def exact(texts):
    return [mp.mpf(text) for text in texts]


@pytest.mark.parametrize(("low", "high", "degree", "n"), [(-9, -3, 10, 82), (1.7e9, 1.7e9 + 5, 3, 30), (0, 1, 6, 5000)])
def test_ill_conditioned_files_keep_14_digits(fit, low, high, degree, n):
    rng = np.random.default_rng(n)
    x = rng.uniform(low, high, n)
    columns = {"x": decimals(x, 6), "y": decimals(np.sin(x) + 0.01 * rng.normal(size=n), 4)}
    result = fit(columns, degree=degree)
    powers, labels = [[value**k for value in exact(columns["x"])] for k in range(degree + 1)], exact(columns["y"])
    (best,), inverse = oracle.solve(powers, [labels])
    square = mp.fsum((y - mp.fdot(best, row)) ** 2 for y, row in zip(labels, zip(*powers, strict=True), strict=True))
    spread = mp.sqrt(square / (n - degree - 1))
    assert oracle.correct_digits(result.coefficients["fitted"], best).min() >= 14
    errors = [spread * mp.sqrt(inverse[k, k]) for k in range(degree + 1)]
    np.testing.assert_allclose(result.coefficients["std_error"], oracle.floats(errors), rtol=1e-13)
    assert result.fits["residual_std"][0] == pytest.approx(float(spread), rel=1e-13)
    assert result.fits["r_squared"][0] == pytest.approx(
        1 - float(square) / n / np.var(oracle.floats(labels)), rel=1e-12
    )


def test_weights_ridge_and_a_target(fit):
    rng = np.random.default_rng(0)
    x, sigma = rng.uniform(0, 2, 25), rng.uniform(0.05, 0.5, 25)
    columns = {"t": decimals(x, 3), "v": decimals(np.exp(x) + sigma * rng.normal(size=25), 3), "s": decimals(sigma, 2)}
    table = fit(columns, {"x": "t", "y": "v", "sigma": "s"}, degree=2, center=1, ridge=3, target="exp(t)").coefficients
    powers = [[(value - 1) ** k for value in exact(columns["t"])] for k in range(3)]
    weights, labels = [value**-2 for value in exact(columns["s"])], exact(columns["v"])
    (plain, limit), inverse = oracle.solve(powers, [labels, list(map(mp.exp, exact(columns["t"])))], weights)
    (ridged,), penalised = oracle.solve(powers, [labels], weights, penalty=[0, 3, 3])
    assert table.values("term") == ["1", "(t-1)", "(t-1)^2"]
    assert table.values("gap_sampling") == [0, 0, 0]
    expected = {
        "fitted": ridged,
        "limit": limit,
        "gap_noise": np.subtract(plain, limit),
        "std_error": [mp.sqrt(oracle.ridge_covariance(penalised, inverse)[k, k]) for k in range(3)],
    }
    for column, values in expected.items():
        np.testing.assert_allclose(table[column], oracle.floats(values), rtol=1e-13, err_msg=column)


@pytest.mark.parametrize(("target", "center"), [("sqrt(x - 0.3)", 1), ("sqrt(x - 0.3)", 0.7), ("acos(x - 0.3)", 0.9)])
def test_a_row_on_the_edge_of_the_targets_domain(fit, target, center):
    x = ["0.3", "0.55", "0.8", "1.3"]
    function = {"s": mp.sqrt, "a": mp.acos}[target[0]]
    values = [function(mp.mpf(text)) for text in ("0", "0.25", "0.5", "1")]
    (limit,), _ = oracle.solve([[1] * 4, [value - mp.mpf(str(center)) for value in exact(x)]], [values])
    result = fit({"x": x, "y": [0, 1, 1, 2]}, degree=1, target=target, center=center)
    np.testing.assert_allclose(result.coefficients["limit"], oracle.floats(limit), rtol=1e-14)
    with pytest.raises(taylorfit.InputError, match="x = 0.3"):
        fit({"x": x, "y": [0, 1, 1, 2]}, degree=1, target="log(x - 0.3)", center=center)


def test_exact_data_give_exact_zeros(fit):
    x = np.arange(21)
    result = fit({"x": x / 10, "y": decimals(1 + x**2 / 100, 2)}, degree=4)
    assert result.coefficients.values("fitted") == [1, 0, 1, 0, 0]
    assert (result.fits[0]["status"], result.coefficients["digits"].min()) == ("ok", 15)
    assert (result.fits[0]["residual_std"], result.fits[0]["r_squared"]) == (0, 1)


@pytest.mark.parametrize(
    ("second", "degree", "words"),
    [
        ([0.1 * value + 3 for value in range(9)], 1, "a, b are collinear"),
        ([4] * 9, 1, "b has one distinct value"),
        ([0, 1, 1, 0, 1, 0, 0, 0, 1], 2, "too few distinct values"),
    ],
)
def test_dependent_inputs_are_refused(fit, second, degree, words):
    with pytest.raises(taylorfit.InputError, match=words):
        fit({"a": range(9), "b": second, "y": np.sin(range(9))}, {"x": ["a", "b"], "y": "y"}, degree=degree)


def test_a_biased_fit_is_flagged_and_degree_auto_mends_it(fit):
    x = np.linspace(0, 2, 201)
    columns = {"x": x, "y": np.exp(-x) * np.sin(3 * x) + 0.01 * np.random.default_rng(1).normal(size=201)}
    truth = oracle.floats(mp.taylor(lambda x: mp.exp(-x) * mp.sin(3 * x), 1, 2))
    biased, chosen = fit(columns, center=1, degree=3), fit(columns, center=1, degree="auto")
    assert "outside the 95% interval" in " ".join(biased.notes)
    assert ((biased.coefficients["ci_low"][:3] < truth) & (truth < biased.coefficients["ci_high"][:3])).all()
    np.testing.assert_allclose(chosen.coefficients["fitted"][:3], truth, rtol=0.1)
    assert f"chose degree {chosen.fits[0]['degree']}" in " ".join(chosen.notes)
    assert "extrapolated" in " ".join(fit(columns, center=3, degree=1).notes)


def test_a_fit_that_only_scatters_is_not_called_biased(fit):
    x = np.linspace(-1, 1, 200)
    noise = np.random.default_rng(3).normal(size=200)
    overfitted = " ".join(fit({"x": x, "y": 1 + 2 * x + 0.05 * noise}, degree=10).notes)
    underfitted = " ".join(fit({"x": x, "y": np.exp(2 * x) + 0.01 * noise}, degree=2).notes)
    assert "this fit is biased or too noisy." in overfitted
    assert "this fit is biased." in underfitted
