import mpmath
import numpy as np
import pytest

from taylorfit.analysis.intervals import taylor_intervals

pytestmark = pytest.mark.filterwarnings("error")


def damped(x):
    return np.exp(-x) * np.sin(3 * x)


def damped_taylor(center, order=2):
    return np.array(mpmath.taylor(lambda x: mpmath.exp(-x) * mpmath.sin(3 * x), center, order), dtype=float)


def covers(intervals, truth):
    return (intervals.low <= truth) & (truth <= intervals.high)


@pytest.mark.parametrize(
    ("x", "center"),
    [
        (np.linspace(0, 2, 201), 1),
        (np.linspace(0, 2, 201), 0),
        (np.linspace(0, 2, 30), 2),
        (np.linspace(0, 2, 8), 1),
        (np.linspace(0.2, 2, 100), 0),
        (np.geomspace(1e-4, 10, 100), 0),
        (np.repeat(np.linspace(0, 2, 9), 5), 1),
        (np.r_[np.linspace(0, 0.6, 40), np.linspace(1.4, 2, 40)], 1),
        (np.r_[np.linspace(0, 2, 100), 1e9], 1),
    ],
    ids=["middle", "edge", "small", "tiny", "outside", "log-spaced", "replicates", "gap", "stray"],
)
def test_intervals_cover_the_taylor_coefficients(x, center):
    samples = damped(x) + 0.01 * np.random.default_rng(0).standard_normal((60, len(x)))
    truth = damped_taylor(center)
    hits = [covers(taylor_intervals(x - center, labels, None, 2), truth) for labels in samples]
    assert np.mean(hits, axis=0).min() >= 0.9


@pytest.mark.parametrize("stated", [None, 1, 0.1], ids=["unknown", "right", "understated"])
def test_uneven_noise_is_covered_whatever_sigma_says(stated):
    x = np.linspace(0, 2, 120)
    noise = 0.002 + 0.03 * np.exp(-4 * (x - 1) ** 2)
    samples = damped(x) + noise * np.random.default_rng(1).standard_normal((60, len(x)))
    sigma, truth = None if stated is None else stated * noise, damped_taylor(1)
    hits = [covers(taylor_intervals(x - 1, labels, sigma, 2), truth) for labels in samples]
    assert np.mean(hits, axis=0).min() >= 0.88


def test_intervals_are_about_as_short_as_those_of_an_adequate_fit():
    x = np.linspace(-1, 1, 201)
    found = taylor_intervals(x, damped(x + 1) + 0.01 * np.random.default_rng(2).standard_normal(201), None, 2)
    textbook = 2 * 1.96 * 0.01 * np.linalg.norm(np.linalg.pinv(np.vander(x, 7, increasing=True))[:3], axis=1)
    assert np.all(found.high - found.low < 2.5 * textbook)


def test_a_narrow_peak_at_the_center_is_not_smoothed_away():
    x = np.linspace(-1, 1, 2000)
    labels = x + np.exp(-((x / 0.03) ** 2)) + 0.01 * np.random.default_rng(3).standard_normal(2000)
    found = taylor_intervals(x, labels, None, 2)
    assert covers(found, [1, 1, -1 / 0.03**2]).all()
    assert found.high[2] < -900


@pytest.mark.parametrize("n", [15, 500, 30_000])
@pytest.mark.parametrize("decimals", [2, 5, 16])
def test_noise_free_and_rounded_labels(n, decimals):
    x = np.linspace(-1, 1, n)
    found = taylor_intervals(x, np.cos(x).round(decimals), None, 2)
    assert covers(found, [1, 0, -0.5]).all()
    assert np.all(found.high - found.low < 0.2)


@pytest.mark.parametrize("truth", [[0, 0, 0, 0], [3, 0, 0, 0], [1, 2, 0, -1]])
def test_exact_polynomials_get_tight_intervals(truth):
    x = np.linspace(-1, 2, 40)
    found = taylor_intervals(x, np.polynomial.polynomial.polyval(x, truth), None, 3)
    assert covers(found, truth).all()
    assert np.all(found.high - found.low < 1e-9)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e9), (1e9, 1e-9), (1, 1e200), (1, 1e-200)])
def test_units_row_order_and_top_order_change_nothing(x_unit, y_unit):
    random = np.random.default_rng(4)
    x, sigma = random.uniform(-1, 1, 150), random.uniform(0.01, 0.02, 150)
    labels = damped(x) + sigma * random.standard_normal(150)
    plain = taylor_intervals(x, labels, sigma, 2)
    scaled = taylor_intervals(x[::-1] * x_unit, labels[::-1] * y_unit, sigma[::-1] * y_unit, 5)
    units = y_unit / x_unit ** np.arange(3.0)
    np.testing.assert_allclose([scaled.low[:3] / units, scaled.high[:3] / units], [plain.low, plain.high], rtol=1e-7)


def test_a_long_file_that_cycles_through_its_points():
    x = np.tile(np.linspace(0, 2, 40), 25_000)
    found = taylor_intervals(x - 1, damped(x) + 0.1 * np.random.default_rng(5).standard_normal(len(x)), None, 2)
    assert covers(found, damped_taylor(1)).all()
    assert found.high[0] - found.low[0] < 0.004


@pytest.mark.parametrize(
    ("x", "top_order", "filled", "reason"),
    [
        (np.array([-1.0, 0, 1]), 2, 0, "the data have 3"),
        (np.zeros(5000), 1, 0, "the data have 1"),
        (np.linspace(3, 4, 50), 2, 0, "outside the data"),
        (np.repeat([-1, -0.3, 0.3, 1], 10) + np.linspace(0, 1e-3, 40), 2, 0, "too close together"),
        (np.linspace(-1, 1, 7), 6, 4, "from order 4 on"),
        (np.linspace(-1, 1, 200), 14, 11, "so high an order"),
    ],
)
def test_empty_intervals_are_explained(x, top_order, filled, reason):
    found = taylor_intervals(x, damped(x), None, top_order)
    assert list(np.isfinite(found.low)) == list(np.isfinite(found.high)) == [k < filled for k in range(top_order + 1)]
    assert len(found.notes) == 1 and reason in found.notes[0]
