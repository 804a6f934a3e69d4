import numpy as np
import pytest
from scipy import signal, stats

from taylorfit.analysis.residuals import residual_notes, variance_ratio_score

pytestmark = pytest.mark.filterwarnings("error")


def notes(x, labels, degree, sigma=None):
    fit = np.polynomial.Polynomial.fit(x, labels, degree, w=None if sigma is None else 1 / sigma)
    return " ".join(residual_notes(x, labels - fit(x), sigma, degree + 1))


@pytest.mark.parametrize("n", [8, 40, 400])
@pytest.mark.parametrize("kind", ["plain", "replicates", "sigma", "uneven"])
def test_a_correct_model_seldom_gets_a_note(n, kind):
    x = np.repeat(np.linspace(0, 1, n), 3 if kind == "replicates" else 1)
    noise = 1 + 3 * x if kind in ("sigma", "uneven") else 1
    samples = x**2 + noise * np.random.default_rng(0).standard_normal((150, len(x)))
    assert np.mean([bool(notes(x, labels, 2, noise if kind == "sigma" else None)) for labels in samples]) < 0.03


@pytest.mark.parametrize("n", [201, 100_000])
def test_too_low_a_degree_shows_in_any_row_order(n):
    random = np.random.default_rng(1)
    x = np.linspace(0, 2, n)
    labels = np.exp(-x) * np.sin(3 * x) + 0.01 * random.standard_normal(n)
    assert "lack of fit" in notes(x, labels, 4) and "autocorrelated" in notes(x, labels, 4)
    order = random.permutation(n)
    shuffled = notes(x[order], labels[order], 4)
    assert "lack of fit" in shuffled and "autocorrelated" not in shuffled
    assert notes(x, labels, 10) == ""


def test_drifting_noise_is_autocorrelated_in_file_order():
    random = np.random.default_rng(2)
    x = random.uniform(0, 1, 300)
    found = notes(x, x + signal.lfilter([1], [1, -0.6], random.standard_normal(300)), 1)
    assert "autocorrelated" in found and "lack of fit" not in found


def test_replicates_give_the_pure_error_ratio():
    # The means miss the line by 1/3, -2/3, 1/3: a mean square of 4/3, against a pure error of 0.0002.
    x, labels = np.repeat([-1.0, 0, 1], 2), np.array([0.99, 1.01, -0.01, 0.01, 0.99, 1.01])
    assert f"{(4 / 3 / 0.0002) ** 0.5:.3g} times as large as the scatter of repeated points" in notes(x, labels, 1)


def test_scatter_beyond_sigma_is_lack_of_fit():
    x = np.linspace(0, 1, 100)
    assert "as sigma allows" in notes(x, np.random.default_rng(3).standard_normal(100), 1, np.full(100, 0.5))


@pytest.mark.parametrize("unit", [1e-20, 1, 1e9])
def test_rounding_gets_no_note(unit):
    x = np.linspace(0, 3, 500)
    assert notes(x, unit * (0.1 + x / 3 + x**3), 3) == ""
    assert notes(x, unit * (0.1 + x / 3).round(1), 1) == ""
    assert residual_notes(x, np.zeros(500), None, 2) == []


@pytest.mark.parametrize("freedom", [2, 5, 30, 1000])
def test_quantiles_agree_with_scipy(freedom):
    assert variance_ratio_score(stats.chi2.ppf(0.975, freedom) / freedom, freedom) == pytest.approx(1.96, abs=0.05)
    assert variance_ratio_score(stats.f.ppf(0.975, freedom, 20), freedom, 20) == pytest.approx(1.96, abs=0.05)
