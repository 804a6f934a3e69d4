import numpy as np
import pytest

from taylorfit.analysis.intervals import Choice, choose_model, taylor_intervals
from taylorfit.analysis.residuals import residual_notes
from taylorfit.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")


def auto_fit(x, labels):
    choice = choose_model(x, labels, None)
    inside = (x >= choice.low) & (x <= choice.high)
    fit = np.polynomial.Chebyshev.fit(x[inside], labels[inside], choice.degree)
    return np.array([fit(0), fit.deriv()(0), fit.deriv(2)(0) / 2])


def test_the_chosen_fit_is_accurate_and_lies_inside_the_intervals():
    x = np.linspace(-1, 1, 201)
    samples = np.exp(-x - 1) * np.sin(3 * x + 3) + 0.01 * np.random.default_rng(0).standard_normal((40, 201))
    rate = complex(-1, 3)
    truth = (np.exp(rate) * np.array([1, rate, rate**2 / 2])).imag
    fits = np.array([auto_fit(x, labels) for labels in samples])
    # Degree 4 on all the points misses the last coefficient by 0.19.
    assert np.all(np.sqrt(np.mean((fits - truth) ** 2, axis=0)) < [0.003, 0.015, 0.05])
    intervals = [taylor_intervals(x, labels, None, 2) for labels in samples]
    assert np.mean([(one.low <= fit) & (fit <= one.high) for one, fit in zip(intervals, fits, strict=True)]) > 0.95


def test_a_kink_is_left_out_of_the_window():
    x = np.linspace(-1, 1, 500)
    choice = choose_model(x, np.abs(x - 0.4) + 0.001 * np.random.default_rng(1).standard_normal(500), None)
    assert choice.low < 0 < choice.high <= 0.4


@pytest.mark.parametrize("n", [12, 100, 20_000])
@pytest.mark.parametrize("degree", [0, 1, 2, 3, 5])
def test_an_exact_polynomial_gets_its_degree_and_every_row(n, degree):
    x = np.linspace(-1, 2, n)
    assert choose_model(x, np.polyval(np.ones(degree + 1), x), None) == Choice(max(degree, 2), -1, 2)


def test_three_distinct_points_are_the_fewest():
    assert choose_model(np.array([1.0, 2, 3]), np.array([1.0, 4, 2]), None) == Choice(2, 1, 3)
    with pytest.raises(InputError, match="at least 3 distinct points, and the data have 2"):
        choose_model(np.array([1.0, 2, 1, 2]), np.arange(4.0), None)


@pytest.mark.parametrize("seed", range(150))
def test_awkward_data_never_raise_or_warn(seed):
    random = np.random.default_rng(seed)
    n = random.choice([3, 4, 5, 7, 13, 60, 2500])
    spacings = [random.standard_cauchy(n), 10 ** random.uniform(-15, 0, n), np.arange(n) % 4, 1e9 + np.arange(n)]
    x = spacings[random.integers(4)] * 10.0 ** random.integers(-30, 30)
    shapes = [np.zeros(n), np.ones(n), x, np.sign(x - np.median(x)), random.standard_cauchy(n)]
    labels = shapes[random.integers(5)] * 10.0 ** random.integers(-100, 100)
    sigma = [None, np.ones(n), 10 ** random.uniform(-12, 12, n)][random.integers(3)]
    choice = choose_model(x, labels, sigma)
    assert 2 <= choice.degree < len(set(x[(x >= choice.low) & (x <= choice.high)]))
    found = taylor_intervals(x, labels, sigma, 12)
    assert np.array_equal(found.low <= found.high, ~np.isnan(found.low)) and found.notes
    assert "nan" not in " ".join(residual_notes(x, labels, sigma, 2))
