"""The claims in the prose of the studies on overfitting."""

import numpy as np
import pytest
from tables import where


def test_overfitting_begins_past_degree_5(results):
    fits = results("overfitting")["degrees"].fits
    assert fits["true_rms"].argmin() == 5 and (np.diff(fits["train_rms"]) < 0).all() and fits["train_rms"][-1] == 0
    assert (fits["bias_rms"][7:] < 3 * fits["spread_rms"][7:] / np.sqrt(200)).all()


def test_the_best_ridge_has_shrunk_the_coefficients(results):
    result = results("ridge-path")["penalties"]
    errors, best = result.fits["true_rms"], where(result.coefficients, {"ridge": 0.01})
    assert result.fits["ridge"][errors.argmin()] == 0.01 and 4.5 < errors[0] / errors.min() < 5
    assert best["fitted"][1] / 3 == pytest.approx(5 / 6, abs=0.03) and 0 < best["fitted"][3] / -4.5 < 0.5


def test_the_error_descends_twice_under_one_norm_and_the_gap_under_neither(results):
    result = results("double-descent")["past-the-points"]
    past = result.fits[result.fits["degree"].astype(int) >= 15]
    orthogonal, monomial = (where(past, {"minimum_norm": norm})["true_rms"] for norm in ("orthogonal", "monomial"))
    assert result.fits["true_rms"].min() < orthogonal.min() < orthogonal[0] / 10 and (np.diff(monomial) > 0).all()
    rows = where(result.coefficients, {"order": 2})
    gaps, degrees = np.abs(rows["gap"]), rows["degree"].astype(int)
    assert gaps[degrees >= 15].min() > 20 * gaps[degrees == 5].max()


def test_descent_from_zero_finds_the_least_norm_of_its_basis(results):
    rows, x = results("double-descent")["from-zero"].coefficients, np.linspace(-1, 1, 6)
    scales = np.sqrt(2 * np.arange(16) + 1)
    legendre = scales * (np.linalg.pinv(np.polynomial.legendre.legvander(x, 15) * scales) @ np.sin(3 * x))
    powers = np.linalg.pinv(np.vander(x, 16, increasing=True)) @ np.sin(3 * x)
    for label, least in (("on Legendre", np.polynomial.legendre.leg2poly(legendre)), ("on powers", powers)):
        assert where(rows, {"optimizer": label})["fitted"] == pytest.approx(least, rel=1e-6, abs=1e-6)
