"""The prose of the pages that estimate from data."""

import numpy as np
from tables import where

from taylorfit.study.predictions import predict


def holds(table, values):
    return ((table["ci_low"] <= values) & (values <= table["ci_high"])).tolist()


def test_the_crystals_intervals_hold_the_truth_and_not_the_cubics_modulus(results):
    table = results("equation-of-state")["crystal"]["derived"]
    assert all(holds(table, np.array([40, 100, 4.5]))) and not holds(table, table["fitted"])[1]


def test_one_interval_holds_the_value_at_zero_noise_which_the_line_misses(results):
    table = where(results("extrapolation")["zero-noise"].coefficients, {"order": 0})
    assert all(holds(table, 1)) and len(set(table["ci_low"])) == 1
    assert 1 - table["fitted"][0] > 10 * table["std_error"][0]


def test_the_calibration_names_the_misread_standard_and_gives_the_doses(results):
    result, signals = results("calibration")["sensor"], np.array([0.1, 0.35, 0.55])
    table = predict(result, [0], [signals], is_inverse=True)["predictions"]
    assert all(holds(table, 4 * signals / (1 - signals))) and not any(holds(table, table["fitted"]))
    assert "1 outlier (line 11)" in " ".join(result.notes)
