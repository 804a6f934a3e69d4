"""`fit`, frames, the result's own methods and the regressor."""

import doctest
import pickle
import re
import tempfile
import tracemalloc
from fractions import Fraction

import mpmath
import numpy as np
import polars as pl
import pytest
from numpy.polynomial import Chebyshev, Polynomial
from numpy.testing import assert_allclose

import taylorfit
from taylorfit import InputError, api, interactive, regressor
from taylorfit.api import load_with_frame
from taylorfit.config.load import load_experiment

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 2, 30)
Y = np.exp(X) + 0.01 * RNG.standard_normal(30)


@pytest.mark.parametrize("module", [api, interactive, regressor])
def test_the_docstrings_examples_hold(module):
    failed, tried = doctest.testmod(module)
    assert tried and not failed


def test_a_weighted_fit_and_its_covariance_are_numpys():
    sigma = RNG.uniform(0.01, 0.03, 30)
    result = pickle.loads(pickle.dumps(taylorfit.fit(X, Y, degree=3, sigma=sigma, center=0.5)))
    expected, covariance = np.polyfit(X - 0.5, Y, 3, w=1 / sigma, cov="unscaled")
    assert_allclose(result.to_numpy().coef, expected[::-1], rtol=1e-10)
    assert_allclose(result.covariance, covariance[::-1, ::-1], rtol=1e-8)
    for polynomial in (result, result.to_numpy()):
        assert_allclose(polynomial(X.reshape(5, 6)), np.polyval(expected, X - 0.5).reshape(5, 6), rtol=1e-11)


def test_a_polynomial_that_powers_cannot_hold_goes_to_numpy_as_a_chebyshev_series():
    polynomial = taylorfit.fit(X + 1000, Y, degree=7).to_numpy()
    assert isinstance(polynomial, Chebyshev)
    assert_allclose(polynomial(X + 1000), Polynomial.fit(X, Y, 7)(X), rtol=1e-9)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.arange(5), [1, 3, 5, 7, 9]),
        (np.arange(5, dtype=np.float32)[:, None], np.array([[1], [3], [5], [7], [9]], dtype=np.uint8)),
        ([0, 1, np.nan, 3, 4], [1, 3, 99, None, 9]),
        (range(5), np.ma.array([1, 3, 99, 7, 9], mask=[0, 0, 1, 0, 0])),
        (pl.Series([0, 1, None, 3]), pl.Series([1, 3, 99, 7])),
    ],
)
def test_awkward_arrays_give_the_line(x, y):
    assert_allclose(taylorfit.fit(x, y, 1).coefficients["fitted"], [1, 2])


@pytest.mark.parametrize(
    ("x", "y", "complaint"),
    [
        ([1, 2, 3], [1, 2], "x has 3 and y has 2"),
        ([1, 2, 3], [1j, 2, 3], "y must be an array of real numbers"),
        ([1, 2, 3], np.ones((3, 2)), "y must be one column"),
        ([1, 2, np.inf], [1, 2, 3], "data: .*row 3.*finite"),
        ([], [], "no data"),
    ],
)
def test_bad_arrays_are_refused(x, y, complaint):
    with pytest.raises(InputError, match=complaint):
        taylorfit.fit(x, y, 1)


@pytest.mark.parametrize("kind", ["dict", "polars", "pandas"])
def test_a_frame_is_fitted_stored_and_converted(kind, tmp_path):
    make = dict if kind == "dict" else pytest.importorskip(kind).DataFrame
    frame = make({"t": X, "v": Y, "run": ["a", "b"] * 15})
    data = {"frame": frame, "x": "t", "y": "v", "where": "run == 'a'"}
    stored = taylorfit.load(taylorfit.run({"data": data, "degree": 2}, out=tmp_path).path)
    assert_allclose(stored(X), Polynomial.fit(X[::2], Y[::2], 2)(X))
    assert_allclose(taylorfit.run({"data": make({"t": X, "v": Y}), "degree": 1})(0), np.polyfit(X, Y, 1)[1])
    if kind != "dict":
        table = getattr(stored.coefficients, f"to_{kind}")()
        assert list(table["order"]) == [0, 1, 2] and list(table["fitted"]) == stored.coefficients.values("fitted")


def test_select_picks_the_fit_that_a_run_alone_gives():
    sweep = taylorfit.run({"target": "exp(x)", "sweep": {"degree": [1, 2], "sampling.n": [20, "inf"]}})
    alone = taylorfit.run({"target": "exp(x)", "degree": 2, "sampling": {"n": 20}})
    assert_allclose(sweep.select(n=20).select(degree=2)(X), alone(X))
    assert "x^2" in str(sweep.select(degree=2, n=np.inf))
    with pytest.raises(InputError, match=r"4 fits.*select\(degree=1, n=20\)"):
        sweep(0)
    with pytest.raises(InputError, match="degree is 1 or 2, never 5"):
        sweep.select(degree=5)


def test_a_result_shows_its_coefficients_and_keeps_names_as_text():
    result = taylorfit.run({"data": {"<b>t": [0, 1, 2, 3], "v": [1.25, 3.25, 5.25, 7.25]}, "degree": 1})
    assert "1.25" in str(result) and "\x1b" not in str(result)
    assert "1.25" in result._repr_html_() and "<b>t" not in result._repr_html_()
    assert result.plot()._repr_png_().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_regressor_passes_scikit_learns_checks_and_finds_a_degree():
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils.estimator_checks import check_estimator

    check_estimator(taylorfit.TaylorRegressor())
    inputs = RNG.uniform(-1, 1, (40, 2))
    labels = inputs[:, 0] * inputs[:, 1] + 0.01 * RNG.standard_normal(40)
    pipeline = make_pipeline(StandardScaler(), taylorfit.TaylorRegressor())
    search = GridSearchCV(pipeline, {"taylorregressor__degree": [1, 2, 5]}, cv=3).fit(inputs, labels)
    assert search.best_params_ == {"taylorregressor__degree": 2}


@pytest.mark.parametrize(("text", "top", "bottom"), [("exp(x)", 12, 12), ("log(2+x)", 3, 5), ("tan(x)", 5, 2)])
def test_a_pade_approximant_is_mpmaths(text, top, bottom):
    table = taylorfit.series(text, pade=(top, bottom))["pade"]
    with mpmath.workdps(80):
        series = mpmath.taylor(lambda x: eval(text, vars(mpmath) | {"x": x}), 0, top + bottom)
        expected = [np.array(part, float) for part in mpmath.pade(series, top, bottom)]
    assert_allclose(table["numerator"][: top + 1], expected[0], rtol=1e-14, atol=1e-60)
    assert_allclose(table["denominator"][: bottom + 1], expected[1], rtol=1e-14, atol=1e-60)
    poles = (table["pole_real"] + 1j * table["pole_imag"])[:bottom]
    assert_allclose(Polynomial.fromroots(poles).coef / np.prod(-poles), expected[1], rtol=1e-9, atol=1e-60)


def test_a_degenerate_pade_approximant_is_reduced_or_refused():
    table = taylorfit.series("1/(1-3*x)^2", pade="4/4")["pade"]
    assert table.values("denominator") == [1, -6, 9, 0, 0]
    assert table.values("pole_real")[:3] == [float(Fraction(1, 3))] * 2 + [None]
    with pytest.raises(InputError, match="no ratio of degrees 1/1"):
        taylorfit.series("cos(x)", pade="1/1")


def test_a_covariance_may_be_an_array():
    covariance = 1e-4 * 0.5 ** abs(np.subtract.outer(range(30), range(30)))
    design = np.vander(X, 3, increasing=True)
    weighted = np.linalg.solve(covariance, design).T
    fitted = taylorfit.fit(X, Y, 2, covariance=covariance).coefficients["fitted"]
    assert_allclose(fitted, np.linalg.solve(weighted @ design, weighted @ Y))


def test_the_regressor_takes_an_indicator_whose_square_is_itself():
    inputs = np.column_stack([X, X > 0.5])
    model = taylorfit.TaylorRegressor().fit(inputs, Y)
    design = (inputs[:, None] ** model.powers_).prod(axis=2)
    assert_allclose(model.predict(inputs), design @ np.linalg.lstsq(design, Y)[0])


@pytest.mark.parametrize("kind", ["f8", "f4", "i4"])
def test_columns_are_copied_once_and_to_no_file(kind, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/no/such/folder")
    x = np.arange(500_000).astype(kind)
    frame = {"x": x, "y": 2 * x, "unused": x}
    config = {"data": {"frame": frame, "x": "x", "y": "y"}, "degree": 1}
    tracemalloc.start()
    try:
        columns = load_with_frame(load_experiment, config, []).cells[0].source
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 1.5 * 2 * 8 * len(x)
    x[:] = 0
    assert columns.x[0, -1] == 499_999


def test_a_frame_keeps_pandas_missing_values_out_of_numbers_and_groups():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"x": range(8), "y": pd.array([1, 3, None, 7, 9, 11, 13, 99], "Int64")})
    frame["group"] = pd.array([*"aaaabbb", None], "string")
    frame["good"] = pd.array([True] * 7 + [None], "boolean")
    for keys, groups in (({"by": "group"}, 2), ({"where": "good"}, 1)):
        result = taylorfit.run({"data": {"frame": frame, "x": "x", "y": "y", **keys}, "degree": 1})
        assert_allclose(result.coefficients["fitted"], [1, 2] * groups)


def test_arrays_may_come_as_overrides():
    matrix = 0.5 ** np.abs(np.subtract.outer(range(30), range(30)))
    result = taylorfit.run({"degree": 1}, overrides={"data": {"x": X, "y": Y}, "data.covariance": matrix})
    whitener = np.linalg.inv(np.linalg.cholesky(matrix))
    assert_allclose(result.coefficients["fitted"], np.linalg.lstsq(whitener @ np.vander(X, 2, True), whitener @ Y)[0])
    assert result.config["data"] == {"file": "<frame>", "covariance": "<frame>"}
    assert type(result.config["data"]["file"]) is str
    with pytest.raises(InputError, match="covariance: a covariance matrix must be square"):
        taylorfit.fit(X, Y, 1, covariance=matrix[1:])


def test_a_center_may_be_a_list_or_name_a_frames_columns():
    frame = pl.DataFrame({"a": X, "b": np.cos(9 * X)})
    expected = np.linalg.lstsq(np.column_stack([X**0, X - 1, frame["b"]]), Y)[0]
    assert_allclose(taylorfit.fit(frame.to_numpy(), Y, 1, center=[1, 0]).coefficients["fitted"], expected)
    for center in ({"a": 1}, [1, 0]):
        assert_allclose(taylorfit.TaylorRegressor(1, center).fit(frame, Y).coef_, expected)


def test_options_may_not_repeat_a_parameter_of_the_regressor():
    with pytest.raises(InputError, match="options: degree"):
        taylorfit.TaylorRegressor(1, options={"degree": 3}).fit(X[:, None], Y)


def test_numbered_columns_get_names_and_a_lazy_frame_an_error():
    assert taylorfit.run({"data": {"frame": {0: X, 1: Y}}, "degree": 1}).coefficients["term"][1] == "column0"
    with pytest.raises(InputError, match="collect"):
        taylorfit.run({"data": pl.LazyFrame({"x": X, "y": Y}), "degree": 1})


def test_a_notebook_rounds_estimates_as_the_terminal_does():
    result = taylorfit.fit(X, Y, degree=2)
    cells = re.findall("<td>([^<]*)</td>", result._repr_html_())
    assert set(cells[3:6]) <= set(str(result).split())
