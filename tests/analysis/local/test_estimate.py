import numpy as np
import pytest
from pytest import approx
from scipy import signal, stats

from taylorfit.analysis.estimate import Known, estimate
from taylorfit.analysis.posterior import normal_score, taylor_rows
from taylorfit.analysis.tables import automatic_model
from taylorfit.errors import InputError
from taylorfit.polynomial.terms import Terms

pytestmark = pytest.mark.filterwarnings("error")

POWERS = np.arange(3)[:, None]
EXP = np.array([1, 1, 0.5])
X = np.linspace(-1, 1, 60)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def intervals(x, labels, **known):
    return estimate(np.atleast_2d(x), np.atleast_2d(labels), **known).coefficients(POWERS)


def coverage(found, truth=EXP):
    return np.mean((found.low <= truth) & (truth <= found.high))


@pytest.mark.parametrize("level", [0.68, 0.95])
def test_coverage_is_near_the_level_and_a_wrong_truth_is_missed(level):
    found = estimate(X[None], np.exp(X) + 0.01 * normal(200, 60)).coefficients(POWERS, level)
    assert level - 0.04 < coverage(found) < level + (1 - level) * 0.8
    assert coverage(found, EXP + 0.1) < 0.05


def test_exact_labels_give_a_slope_to_rounding():
    x = 0.25 * np.cos(np.pi * (np.arange(31) + 0.5) / 31)
    found = intervals(x, np.exp(x))
    assert coverage(found) == 1 and (found.high - found.low)[0, 1] < 1e-13


def test_a_curve_of_a_batch_gets_what_it_gets_alone():
    x = np.random.default_rng(1).uniform(-1, 1, (70, 1, 30))
    labels = np.sin(2 * x[:, 0]) + 0.01 * normal(70, 30)
    labels[66, 7] += 1
    together = estimate(x, labels)
    assert together.outliers[66].tolist() == [7]
    for curve in (0, 66):
        alone = np.array(intervals(x[curve], labels[curve]))[:, 0]
        assert np.array(together.coefficients(POWERS))[:, curve] == approx(alone, abs=1e-5)


def test_a_long_file_uses_every_row():
    x = np.linspace(-1, 1, 300_000)
    found = intervals(x, 1 + x + normal(len(x)))
    assert coverage(found, [1, 1, 0]) == 1
    assert 1 <= (found.high - found.low)[0, 0] / (2 * 1.96 / len(x) ** 0.5) < 1.7


def test_fixed_coefficients_and_parity_are_kept_and_help():
    labels = np.sin(2 * X) + 0.05 * normal(60)
    odd = intervals(X + 1, np.sin(2 * X + 2) + 0.05 * normal(60), known=Known(parity=1))
    free = intervals(X + 1, np.sin(2 * X + 2) + 0.05 * normal(60))
    assert odd.high[0, [0, 2]] == approx(0, abs=1e-12) and odd.low[0, 1] < 2 < odd.high[0, 1]
    assert (odd.high - odd.low)[0, 1] < (free.high - free.low)[0, 1] / 2
    held = intervals(X, labels, known=Known((((1,), 2.0),)))
    assert np.array(held)[:, 0, 1] == approx(2, abs=1e-9)


@pytest.mark.parametrize("as_matrix", [False, True])
def test_a_shared_scale_error_widens_and_does_not_pull(as_matrix):
    known = {"sigma": 1e-4, "shared": lambda curve: 0.05 * curve[None]}
    if as_matrix:
        known = {"covariance": 1e-8 * np.eye(60) + 0.05**2 * np.outer(np.exp(X), np.exp(X))}
    found = intervals(X, np.exp(X) + 1e-4 * normal(60), **known)
    assert found.estimate[0] == approx(EXP, rel=0.02)
    assert (found.high - found.low)[0] / 2 == approx(1.96 * 0.05 * EXP, rel=0.03)


@pytest.mark.parametrize("kind", ["drifting", "uneven", "understated"])
def test_noise_that_is_not_as_told_is_allowed_for(kind):
    x, noise = np.linspace(-1, 1, 400), 0.01 * normal(30, 400)
    noise = {"drifting": signal.lfilter([1], [1, -0.7], noise), "uneven": noise * np.exp(-3 * x**2)}.get(kind, noise)
    assert coverage(intervals(x, np.exp(x) + noise, sigma=0.002 if kind == "understated" else None)) > 0.88


def test_outliers_are_named_and_clean_curves_have_none():
    labels = np.exp(X) + 0.01 * normal(100, 60)
    labels[0, [3, 30, 31]] += [0.3, -5, 0.2]
    found = estimate(X[None], labels)
    assert found.outliers[0].tolist() == [3, 30, 31] and len(found.outliers) <= 2
    assert found.coefficients(POWERS).estimate[0] == approx(EXP, abs=0.04)


def test_a_gradient_and_a_hessian():
    x = np.random.default_rng(2).uniform(-1, 1, (3, 300))
    found = estimate(x, np.exp(x[0] - x[2] / 2) + x[1] + 0.002 * normal(10, 300))
    truth = [1, 1, 1, -0.5, 0.5, 0, -0.5, 0, 0, 0.125]
    ends = found.coefficients(Terms.up_to(2, 3).table)
    assert coverage(ends, truth) > 0.88 and np.median(ends.high - ends.low) < 0.02


def test_draws_have_the_same_interval():
    curve = estimate(X[None], np.exp(X)[None] + 0.01 * normal(60)).near
    drawn = (curve.draws(16384) @ taylor_rows(curve.terms, curve.box, POWERS))[0]
    _, low, high = curve.coefficients(POWERS)
    assert np.diff(np.quantile(drawn, [0.025, 0.975], axis=0), axis=0) == approx(high - low, rel=0.04)


@pytest.mark.parametrize("freedom", [2, 5, 40])
def test_the_normal_score_agrees_with_scipy(freedom):
    tails = np.array([0.001, 0.025, 0.84])
    assert normal_score(stats.t.ppf(tails, freedom), freedom) == approx(stats.norm.ppf(tails), rel=0.04)


def automatic(x, labels):
    return automatic_model(estimate(x[None], labels[None]), x)


@pytest.mark.parametrize("n", [12, 100, 20_000])
@pytest.mark.parametrize("degree", [0, 1, 2, 3, 5])
def test_an_exact_polynomial_gets_its_degree_and_every_row(n, degree):
    x = np.linspace(-1, 2, n)
    rows, found = automatic(x, np.polyval(np.ones(degree + 1), x))
    assert (len(rows), found) == (n, max(degree, 2))


def test_a_kink_is_left_out_of_the_window():
    x = np.linspace(-1, 1, 500)
    rows, _ = automatic(x, np.abs(x - 0.4) + 0.001 * normal(500))
    assert x[rows].min() < 0 < x[rows].max() <= 0.41


def test_three_distinct_points_are_the_fewest():
    assert automatic(np.array([1.0, 2, 3]), np.array([1.0, 4, 2]))[1] == 2
    with pytest.raises(InputError, match="at least 3 distinct points, and the data have 2"):
        automatic(np.array([1.0, 2, 1, 2]), np.arange(4.0))


@pytest.mark.parametrize("seed", range(100))
def test_awkward_data_never_raise_or_warn(seed):
    random = np.random.default_rng(seed)
    n = random.choice([1, 2, 3, 4, 5, 7, 13, 60, 5000])
    spacings = [random.standard_cauchy(n), 10 ** random.uniform(-15, 0, n), np.arange(n) % 4, 1e9 + np.arange(n)]
    x = spacings[random.integers(4)] * 10.0 ** random.integers(-30, 30)
    shapes = [np.zeros(n), np.ones(n), x, np.sign(x - np.median(x)), random.standard_cauchy(n)]
    labels = shapes[random.integers(5)] * 10.0 ** random.integers(-100, 100)
    found = intervals(x, labels, sigma=[None, 1.0, 10 ** random.uniform(-12, 12, n)][random.integers(3)])
    assert np.array_equal(found.low <= found.high, ~np.isnan(found.low))


def test_copied_rows_do_not_pass_for_a_lack_of_noise():
    x, labels = X[::6], np.exp(X[::6]) + 0.01 * normal(10)
    assert np.array_equal(intervals(np.tile(x, 2), np.tile(labels, 2)), intervals(x, labels))


def test_a_jump_away_from_the_center_is_left_out_of_the_window():
    x = np.linspace(-1, 1, 200)
    found = intervals(x, x + (x > 0.5) + 0.01 * normal(200))
    assert coverage(found, [0, 1, 0]) == 1 and (found.high - found.low)[0, 1] < 0.2


def test_the_quick_factorization_changes_no_interval(monkeypatch):
    labels = np.exp(X) + 0.01 * np.random.default_rng(0).standard_t(3, (80, len(X)))
    quick = np.array(intervals(X, labels))
    alone = np.hstack([np.array(intervals(X, own)) for own in labels])
    monkeypatch.setattr("taylorfit.analysis.posterior._by_qr", lambda *_: None)
    assert quick == approx(np.array(intervals(X, labels)), rel=1e-9)
    assert quick == approx(alone, rel=1e-9)


@pytest.mark.parametrize("kind", ["plain", "stated", "uneven", "outliers", "exact"])
def test_bins_give_what_all_the_rows_of_a_long_curve_give(monkeypatch, kind):
    x = np.random.default_rng(1).uniform(-1, 1, 50_000)
    size = {"stated": 0.01 * (2 + x), "uneven": 0.01 * np.exp(x), "exact": 1e-11}.get(kind, 0.01)
    labels, sigma = np.exp(x) + size * normal(len(x)), size if kind == "stated" else None
    labels[[5, 40_000]] += 0.3 * (kind == "outliers")
    with monkeypatch.context() as patch:
        patch.setattr("taylorfit.analysis.smoothing._reduced", None)
        binned = estimate(x[None], labels[None], sigma)
    monkeypatch.setattr("taylorfit.analysis.estimate._binned", lambda *_: None)
    (quick, low, high), slow = binned.coefficients(POWERS), intervals(x, labels, sigma=sigma)
    assert (np.abs(quick - slow.estimate) < 0.1 * (high - low)).all()
    assert high - low == approx(slow.high - slow.low, rel=0.12)
    assert list(binned.outliers.get(0, [])) == [5, 40_000] * (kind == "outliers")
