"""Peaks, gross errors, rounded labels and several extrema, from a file to what is printed."""

import numpy as np
import pytest
from pytest import approx

import taylorfit
from taylorfit.analysis.estimate import estimate
from taylorfit.errors import InputError
from taylorfit.study.predictions import predict

LONG, SHORT = np.linspace(0, 10, 201), np.linspace(-1, 1, 21)


def noisy(values, size=0.01, shape=None):
    return values + size * np.random.default_rng(0).standard_normal(shape or len(values))


def lorentzian(x):
    return 1 / (1 + ((x - 4) / 0.3) ** 2)


def gaussian(width, height=1.0):
    return 1 + height * np.exp(-(((LONG - 4) / width) ** 2) / 2)


def holds(table, truth):
    return bool(((table["ci_low"] <= truth) & (truth <= table["ci_high"])).all())


def said(result):
    return " ".join(" ".join([str(result), *result.notes]).split())


@pytest.mark.parametrize(
    ("values", "curvature", "known"),
    [
        (lorentzian(LONG), -1 / 0.09, {}),
        (lorentzian(LONG), -1 / 0.09, {"covariance": 1e-4 * np.eye(201)}),
        (gaussian(0.1), -50, {}),
        (gaussian(0.2, 0.1), -1.25, {}),
    ],
)
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_peak_on_a_long_baseline_is_covered(values, curvature, known, is_shuffled):
    rows = np.random.default_rng(1).permutation(201) if is_shuffled else slice(None)
    found = estimate(LONG[None, rows] - 4, noisy(values, shape=(12, 201))[:, rows], **known)
    _, low, high = found.coefficients(np.array([[2]]))
    assert np.mean((low < curvature) & (curvature < high)) >= 0.75 and np.median(high) < curvature / 3
    assert not found.outliers


def test_a_narrow_peak_is_found():
    result = taylorfit.fit(LONG, noisy(gaussian(0.1)), degree=2, center="max", derive={"height": "c0"})
    assert holds(result.tables["derived"], [4, 2])


def test_a_peak_as_fine_as_the_spacing_gets_no_estimate():
    result = taylorfit.fit(LONG, noisy(gaussian(0.04)), degree=2, center=4)
    assert "There is no interval" in said(result) and "may be read" not in said(result)


def test_predictions_follow_a_peak_and_its_baseline():
    result, x = taylorfit.fit(LONG, noisy(lorentzian(LONG)), degree=2, center=3), np.linspace(0, 10, 101)
    rows = predict(result, [0], [x], is_inverse=False).tables["predictions"]
    assert rows["estimate"] == approx(lorentzian(x), abs=0.025) and (rows["ci_high"] - rows["ci_low"]).max() < 0.05
    assert rows["ci_low"][30] == approx(result.coefficients["ci_low"][0])
    rows = predict(result, [0], [[0.95]], is_inverse=True).tables["predictions"]
    assert holds(rows, 4 + 0.3 * np.sqrt(1 / 0.95 - 1) * np.array([-1, 1]))


def test_a_far_prediction_is_the_estimate_about_that_center():
    y = noisy(10 + 2 * SHORT, 0.05)
    rows = predict(taylorfit.fit(SHORT, y, degree=1), [0], [[5]], is_inverse=False).tables["predictions"]
    assert holds(rows, 20) and rows["ci_high"][0] < 60
    assert rows["ci_low"][0] == approx(taylorfit.fit(SHORT, y, degree=1, center=5).coefficients["ci_low"][0])


def test_labels_are_no_surer_than_their_last_decimal():
    x, y = [20, 25, 30, 35], [100.0, 100.1, 100.2, 100.3]
    # Lines with slopes from 0.2/15 to 0.4/15 round to these labels.
    assert all(holds(taylorfit.fit(x, y, degree=1, center=25).coefficients[1:], slope) for slope in (0.014, 0.026))
    assert not holds(taylorfit.fit(x, y, degree=1, center=25, noise=1e-9).coefficients[1:], 0.021)


@pytest.mark.parametrize("has_target", [False, True])
def test_an_extremum_that_is_not_the_only_one_is_found_and_said_to_be_local(has_target):
    x = np.linspace(-1.5, 1.5, 41)
    config = {"data": {"x": x, "y": noisy((x**2 - 1) ** 2)}, "degree": 4}
    if has_target:
        config = {"target": "(x^2 - 1)^2", "sampling": {"low": -1.5, "high": 1.5}, "degree": 4}
    top, bottom = (taylorfit.run(config | {"center": kind}) for kind in ("max", "min"))
    assert top.tables["derived"]["fitted"][0] == approx(0, abs=0.01) and "a local maximum" in said(top)
    other = -round(bottom.tables["derived"]["fitted"][0])
    assert f"as low or lower near x = {other}." in said(bottom)


def test_a_ripple_of_the_noise_is_no_maximum_and_a_single_one_gets_no_note():
    with pytest.raises(InputError, match="no smooth maximum"):
        taylorfit.fit(LONG, noisy(np.exp(-3 * LONG)), degree=2, center="max")
    assert "local" not in said(taylorfit.fit(LONG, noisy(lorentzian(LONG)), degree=2, center="max"))


@pytest.mark.parametrize("rows", [[3, 9, 15], [9, 10, 11], [0, 1, 20], [1, 5, 8, 12, 17]])
def test_marks_for_missing_values_are_outliers(rows):
    y = noisy(10 + 2 * SHORT, 0.05)
    y[rows] = -999
    result = taylorfit.fit(SHORT, y, degree=1)
    assert result.coefficients["estimate"] == approx([10, 2], abs=0.1)
    assert f"(rows {', '.join(str(row + 1) for row in rows)})" in said(result) and "Do not read" in said(result)


def test_intervals_that_say_nothing_do_not_vouch_for_the_fit():
    text = said(taylorfit.fit([0, 1], [1, 3], degree=1, noise=0.1))
    assert "next to nothing" in text and "may be read" not in text


def test_notes_give_reasons_name_the_right_key_and_come_once():
    y = noisy(10 + 2 * SHORT, 0.05)
    text = said(taylorfit.fit(SHORT, y, degree=1, noise=0.3, derive={"l": "log(-c1)", "z": "c30"}))
    assert "l has no estimate: it is not a finite" in text and "z has no estimate: orders from 24" in text
    assert "`noise` implies" in text and "as noise allows" in said(taylorfit.fit(SHORT, y, degree=1, noise=0.01))
    notes = taylorfit.fit(SHORT, noisy(np.sin(3 * SHORT), 0.05), center=1, sweep={"degree": list(range(1, 13))}).notes
    assert sum("next to nothing" in note for note in notes) == 1


def test_only_chi_squared_is_of_whitened_residuals(tmp_path):
    y, lags = noisy(10 + 2 * SHORT, 0.05), np.abs(np.subtract.outer(range(21), range(21)))
    np.savetxt(tmp_path / "d.csv", np.column_stack([SHORT, y]), delimiter=",", header="x,y", comments="")
    np.savetxt(tmp_path / "c.txt", covariance := 0.0025 * 0.7**lags)
    result = taylorfit.run(
        {"data": {"file": str(tmp_path / "d.csv"), "covariance": str(tmp_path / "c.txt")}, "degree": 1}
    )
    residuals, fit = y - np.polyval(result.coefficients["fitted"][::-1], SHORT), result.fits[0]
    assert fit["train_rms"] == approx(np.sqrt(np.mean(residuals**2)))
    assert fit["residual_std"] == approx(np.sqrt(residuals @ residuals / 19))
    assert fit["r_squared"] == approx(1 - np.mean(residuals**2) / y.var())
    assert fit["chi_squared"] == approx(residuals @ np.linalg.solve(covariance, residuals) / 19)


def test_a_curve_in_pieces_may_have_a_fixed_coefficient():
    x = np.linspace(-2, 6, 300)
    y = 1 / (1 + ((x - 4) / 0.3) ** 2) + np.sin(x) + 0.01 * np.random.default_rng(0).standard_normal(300)
    result = taylorfit.fit(x, y, 2, fixed={"c0": 1 / (1 + (4 / 0.3) ** 2)})
    assert result.coefficients["ci_low"][1] < 1.003 < result.coefficients["ci_high"][1]
