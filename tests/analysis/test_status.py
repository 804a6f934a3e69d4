import re

import numpy as np
import pytest

import taylorfit
from fitting import least_squares, problem_of, verdict
from taylorfit.analysis.status import relative_distance
from taylorfit.polynomial.terms import Terms

X = np.linspace(0, 1, 41)
Y = np.exp(X)
PROBLEM, EXACT = problem_of(X, Y, 2), least_squares(X, Y, range(3))
DESIGN = np.vander(X, 3, increasing=True)
STEEPEST = np.linalg.eigvalsh(2 * DESIGN.T @ DESIGN / len(X))[-1]


@pytest.mark.parametrize(
    ("optimum", "distance", "reach", "expected"),
    [
        ([1, 2, 4], [0, 1e-3, 1e-3], 1, 5e-4),
        ([1, 0, 4], [0, 1e-3, 0], 1, 2.5e-4),
        ([1, 0, 4], [0, 1e-3, 0], 1e-3, 1e-6),
        ([1, 0, 0], [0, 0, 1e-3], 10, 0.1),
        ([0, 0, 0], [0, 0, 1e-17], 1, 1e-17),
        ([1, 1e-16, 4], [0, 4e-16, 0], 1, 1e-16),
        ([1, 1e-8, 5e-17], [0, 0, 5e-17], 1, 1),
        ([1, 1e-12, 4], [0, 4e-16, 0], 1, 4e-4),
        ([1, 1e-5, 4], [0, 1e-9, 0], 1, 1e-4),
        ([1, 1, 0.5], [0, 0, 0.1], 1e-8, 0.2),
        ([np.nan] * 3, [np.nan] * 3, 1, np.nan),
    ],
)
def test_relative_distance(optimum, distance, reach, expected):
    found = relative_distance(
        np.array([distance], float), np.array([optimum], float), Terms.up_to(2), ((-reach, reach),)
    )
    assert found == pytest.approx([expected], rel=1e-9, abs=0, nan_ok=True)


@pytest.mark.parametrize(("name", "gain"), [("gd", 2), ("momentum", 3.8), ("nesterov", 3.8 / 2.8)])
def test_divergence_is_caught_after_one_step_and_names_the_rules_own_limit(name, gain):
    status, message = verdict(PROBLEM, EXACT, name, learning_rate=1.001 * gain / STEEPEST, steps=1)
    assert status == "diverged"
    assert f"{gain / STEEPEST:.6g}" in message
    assert verdict(PROBLEM, EXACT, name, learning_rate=0.99 * gain / STEEPEST)[0] == "ok"


@pytest.mark.parametrize(("name", "rate"), [("gd", 0.3), ("momentum", 0.02), ("nesterov", 0.02), ("newton", 0.01)])
def test_the_forecast_comes_true(name, rate):
    status, message = verdict(PROBLEM, EXACT, name, learning_rate=rate, steps=500)
    more = int(re.search(r"about ([\d,]+) more", message)[1].replace(",", ""))
    assert status == "stopped"
    assert verdict(PROBLEM, EXACT, name, learning_rate=rate, steps=500 + int(0.9 * more))[0] == "stopped"
    assert verdict(PROBLEM, EXACT, name, learning_rate=rate, steps=500 + int(1.1 * more))[0] == "ok"


@pytest.mark.parametrize(
    ("settings", "status", "says"),
    [
        ({"learning_rate": 0.1, "steps": 100}, "stopped", "condition number"),
        ({"learning_rate": 0.1, "tolerance": 1e-3}, "stopped", "tolerance"),
        ({"learning_rate": 0.1, "batch_size": 2, "epochs": 300}, "stopped", "noise of the mini-batches"),
        ({"learning_rate": 1e-5, "batch_size": 2, "epochs": 3}, "stopped", "ran out of steps"),
        ({"learning_rate": 1e-5, "batch_size": 41, "epochs": 3}, "stopped", "forecasts"),
        ({"learning_rate": 1, "basis": "orthogonal", "steps": 9}, "stopped", "oscillates"),
        ({"epochs": 1, "batch_size": 20}, "stopped", "ran out of steps"),
        ({"learning_rate": 2, "batch_size": 1, "epochs": 2}, "diverged", "mini-batches"),
        ({"learning_rate": 2, "steps": 20, "schedule": "cosine"}, "diverged", "above the stable rate"),
    ],
)
def test_messages_give_the_cause(settings, status, says):
    found, message = verdict(PROBLEM, EXACT, "gd", **settings)
    assert found == status
    assert says in message


@pytest.mark.parametrize("name", ["gd", "adam", "newton", "sklearn"])
def test_coefficients_that_float64_cannot_resolve_are_imprecise(name):
    x = np.linspace(-1e-8, 1e-8, 41)
    status, message = verdict(problem_of(x, np.exp(x), 3), [1, 1, 1 / 2, 1 / 6], name)
    assert status == "imprecise"
    assert "float64 cannot resolve" in message


@pytest.mark.parametrize(
    ("loss", "name", "rate", "steps", "oscillates"),
    [
        ("log(cosh(r))", "gd", 3, 100, True),
        ("huber", "gd", 10, 1000, True),
        ("squared", "newton", 2, 10, True),
        ("absolute", "gd", 0.1, 1000, True),
        ("absolute", "gd", 0.001, 5, False),
        ("log(cosh(r))", "gd", 1, 100, False),
        ("log(cosh(r))", "momentum", 0.3, 20, False),
    ],
)
def test_only_a_run_that_gains_nothing_is_told_that_it_oscillates(loss, name, rate, steps, oscillates):
    status, message = verdict(problem_of(X, Y, 2, loss), EXACT, name, learning_rate=rate, steps=steps)
    assert status == "stopped"
    assert ("oscillates" in message) == oscillates


def test_a_loss_that_overflows_at_the_start_does_not_blame_the_rate():
    status, message = verdict(problem_of(X, 1e6 * Y, 1, "cosh(r)"), [np.nan] * 2, "newton")
    assert status == "failed"
    assert "learning_rate" not in message


def test_features_that_overflow_fail():
    x = np.linspace(1e30, 2e30, 41)
    assert verdict(problem_of(x, Y, 12), np.ones(13), "gd", learning_rate=0.1, steps=3)[0] == "failed"


@pytest.mark.parametrize(
    ("loss", "status"),
    [("log(1 + r^2)", "ok"), ("exp(r)", "stopped"), ("r", "diverged"), ("log(r - 100)", "failed")],
)
def test_without_an_optimum_the_stopping_test_decides(loss, status):
    assert verdict(problem_of(X, Y, 1, loss), [np.nan] * 2, "newton")[0] == status


@pytest.mark.parametrize("model", [{"ridge": 0.01}, {"ridge": 100}, {"minimum_norm": "monomial"}])
def test_a_coefficient_that_a_penalty_makes_tiny_is_no_dust(model):
    config = {"target": "exp(x/300)", "sampling": {"low": 200, "high": 600, "n": 3}, "degree": 6} | model
    result = taylorfit.run(config | {"optimizer": ["closed_form", "gd"]})
    exact, fitted = result.coefficients["fitted"].reshape(2, -1)
    assert (result.fits["status"][1] == "ok") == np.allclose(fitted, exact, rtol=1e-6, atol=0)


@pytest.mark.parametrize("n", [4, 21])
def test_what_rounding_leaves_of_a_symmetry_is_dust_under_a_ridge_too(n):
    sampling = {"distribution": "chebyshev", "low": 0.1, "high": 0.5, "n": n}
    config = {"target": "cos(x - 0.3)", "center": 0.3, "sampling": sampling, "degree": 4, "ridge": 0.01}
    assert taylorfit.run(config | {"optimizer": "gd"}).fits["status"].tolist() == ["ok"]


def test_a_gap_stays_right_where_the_optimum_is_lost_in_rounding():
    sampling = {"low": 1000, "high": 1000.001}
    rows = taylorfit.run({"target": "log(x)", "degree": 3, "center": 1, "sampling": sampling, "loss": "absolute"})
    rows = rows.coefficients
    assert rows["gap"] == pytest.approx(rows["fitted"] - [0, 1, -1 / 2, 1 / 3], rel=1e-3)
