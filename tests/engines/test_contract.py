"""What every registered rule must do."""

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose

from fitting import fit, least_squares, optimizer_of, powers_of, problem_of, runs_of, verdict
from taylorfit.engines.objectives import MeanLoss
from taylorfit.engines.registry import (
    BASES,
    DESCENT_RULES,
    FULL_BATCH_RULES,
    SCHEDULES,
    DesignRows,
    Loss,
    Runs,
    memory_needed,
    run_engine,
)
from taylorfit.errors import SettingError
from taylorfit.polynomial.terms import Terms

every_rule = pytest.mark.parametrize("name", DESCENT_RULES)
RANDOM = np.random.default_rng(3)
X = RANDOM.uniform(-0.5, 2, 61)
Y = np.exp(X) + 0.1 * RANDOM.normal(size=X.size)


@every_rule
@pytest.mark.parametrize(
    ("low", "high", "degree", "ridge"),
    [(0, 3, 6, 0), (200, 600, 3, 0), (-0.01, 0.01, 3, 0), (0, 3, 6, 0.5), (-1e-3, 1e-3, 5, 2), (200, 600, 4, 1)],
)
def test_defaults_reach_least_squares(name, low, high, degree, ridge):
    x = np.linspace(low, high, 40)
    y = np.exp(x / max(high / 3, 1))
    problem, exact = problem_of(x, y, degree, ridge=ridge, block=16), least_squares(x, y, range(degree + 1), ridge)
    assert_allclose(fit(problem, name)[0], exact, rtol=1e-7)
    assert verdict(problem, exact, name) == ("ok", "")


@every_rule
@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_defaults_ignore_the_labels_units(name, scale):
    assert_allclose(fit(problem_of(X, Y * scale, 2), name)[0], least_squares(X, Y, range(3)) * scale, rtol=1e-10)


@every_rule
@pytest.mark.parametrize("basis", BASES)
def test_weights_and_odd_terms_in_each_basis(name, basis):
    weights = np.linspace(1, 5, X.size)
    problem = problem_of(X, Y, Terms(1, (1, 3)), weights=weights, block=7)
    assert_allclose(fit(problem, name, basis=basis)[0], least_squares(X, Y, (1, 3), weights=weights), rtol=1e-9)


@every_rule
def test_several_variables(name):
    x, y = points = np.random.default_rng(0).normal(2, 1, (2, 1, 80))
    problem = problem_of(points, 1 + 2 * x - y + 3 * x * x + 4 * x * y - 5 * y * y, 2)
    assert_allclose(fit(problem, name)[0], [1, 2, -1, 3, 4, -5], rtol=1e-10)


@every_rule
@pytest.mark.parametrize(
    ("loss", "minimum"), [("absolute", np.median(Y)), ("exp(r) - r", -np.log(np.mean(np.exp(-Y))))]
)
def test_other_losses_have_their_known_constant(name, loss, minimum):
    fitted, solution = fit(problem_of(X, Y, 0, loss), name)
    assert_allclose(fitted, minimum, rtol=1e-12)
    assert solution.endings == ["converged"]


@every_rule
def test_huber_ends_where_the_clipped_residuals_balance(name):
    fitted, _ = fit(problem_of(X, Y, 3, "huber", delta=0.05), name)
    design = np.vander(X, 4, increasing=True)
    assert_allclose(np.clip(design @ fitted - Y, -0.05, 0.05) @ design, 0, atol=1e-11)


def test_log_cosh_of_huge_residuals_ends_where_their_slopes_balance():
    fitted, _ = fit(problem_of(X, 1e4 * Y, 2, "log(cosh(r))"), "newton")
    design = np.vander(X, 3, increasing=True)
    assert_allclose(np.tanh(design @ fitted - 1e4 * Y) @ design, 0, atol=1e-8)


def test_mini_batches_on_a_corner_spend_few_losses_on_backtracking(monkeypatch):
    calls, value = [], MeanLoss.value
    monkeypatch.setattr(MeanLoss, "value", lambda self, theta: calls.append(theta) or value(self, theta))
    _, solution = fit(problem_of(X, Y, 2, "absolute"), "gd", batch_size=8)
    assert solution.endings == ["converged"]
    assert len(calls) < 3 * solution.columns["steps"][0]


@every_rule
def test_mini_batches_without_a_rate_converge(name):
    assert_allclose(fit(problem_of(X, Y, 2, ridge=0.3), name, batch_size=8)[0], least_squares(X, Y, range(3), 0.3))


@every_rule
@pytest.mark.parametrize("rate", [None, 0.01])
@pytest.mark.parametrize(("settings", "steps"), [({"steps": 137}, 137), ({"epochs": 3, "batch_size": 10}, 21)])
def test_the_steps_asked_for_are_taken(name, rate, settings, steps):
    _, solution = fit(problem_of(X, Y, 2), name, learning_rate=rate, **settings)
    assert solution.columns["steps"].tolist() == [steps]
    assert solution.history.steps[[0, -1]].tolist() == [0, steps]
    assert solution.history.losses[0] == pytest.approx(np.mean(Y**2))


@every_rule
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    ("loss", "settings"),
    [
        ("squared", {}),
        ("huber", {"init": "normal"}),
        ("squared", {"learning_rate": 0.02, "steps": 30, "init": "uniform", "basis": "standardized"}),
        ("squared", {"learning_rate": 0.02, "steps": 300, "tolerance": 0.05}),
        ("squared", {"learning_rate": 0.01, "epochs": 5, "batch_size": 9, "schedule": "cosine"}),
        ("log(cosh(r))", {"learning_rate": 0.01, "steps": 8}),
    ],
)
def test_runs_stepped_together_equal_runs_made_alone(name, shared, loss, settings):
    if name in ("rmsprop", "lbfgs") and "tolerance" in settings:
        # Over hundreds of steps these two magnify rounding: one hovers chaotically, the other learns from tiny steps.
        settings = settings | {"steps": 60, "tolerance": 0.4}
    x = np.array([X] if shared else [X, X[::-1] / 2, X / 3 + 1])
    y = np.array([Y, Y / 2, np.sin(Y)])
    optimizer, datasets = optimizer_of(name, **settings), np.array([2, 0, 2, 1])
    rates = optimizer.learning_rate and optimizer.learning_rate * np.array([1, 0.5, 0.7, 1.2])
    together = run_engine(problem_of(x, y, 2, loss, ridge=0.1), optimizer, Runs(datasets, rates))
    for run, dataset in enumerate(datasets.tolist()):
        problem = problem_of(x[dataset % len(x)], y[dataset], 2, loss, ridge=0.1, first_repeat=dataset)
        fitted, alone = fit(problem, name, **{**settings, "learning_rate": None if rates is None else rates[run]})
        assert_allclose(powers_of(together)[run], fitted, rtol=1e-8)
        assert together.endings[run] == alone.endings[0]


@every_rule
@pytest.mark.parametrize(("loss", "batch_size"), [("squared", None), ("squared", 20), ("huber", None)])
def test_autodiff_takes_the_same_steps(name, loss, batch_size):
    problem, settings = problem_of(X, Y, 2, loss, 0.2), {"learning_rate": 0.01, "steps": 10, "batch_size": batch_size}
    assert_allclose(
        fit(problem, name, gradient="autodiff", **settings)[0], fit(problem, name, **settings)[0], rtol=1e-10
    )


@every_rule
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_schedule_without_a_rate_still_converges(name, schedule):
    assert_allclose(fit(problem_of(X, Y, 2), name, schedule=schedule)[0], least_squares(X, Y, range(3)), rtol=1e-9)


@pytest.mark.parametrize("name", [*FULL_BATCH_RULES, "sklearn"])
def test_rows_that_stand_for_a_distribution_need_no_column_of_ones(name):
    sample = problem_of(X, Y, 2)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(X.size, X.size)))[0]

    def rows(frame):
        return (DesignRows(block.design @ rotation, block.labels @ rotation, None) for block in sample.rows(frame))

    assert_allclose(fit(replace(sample, n=None, rows=rows), name)[0], least_squares(X, Y, range(3)), rtol=1e-10)


def test_full_batch_squared_loss_reads_the_points_twice_however_long_it_runs():
    sample, passes = problem_of(X, Y, 2), []
    problem = replace(sample, rows=lambda frame: passes.append(frame) or sample.rows(frame))
    optimizer = optimizer_of("gd", learning_rate=0.01, steps=1000)
    run_engine(problem, optimizer, runs_of(problem, optimizer))
    assert len(passes) == 2
    assert memory_needed(optimizer, Loss(), 10**9, 3) == 0
    assert memory_needed(replace(optimizer, batch_size=1), Loss(), 10**9, 3) > 24 * 10**9


def test_runs_too_many_for_one_array_are_stepped_in_groups(monkeypatch):
    problem, optimizer = problem_of(X, Y, 2), optimizer_of("gd", learning_rate=0.1, steps=20)
    runs = Runs(np.zeros(5, int), np.array([0.01, 5, 0.03, 0.04, 0.05]))
    whole = run_engine(problem, optimizer, runs)
    monkeypatch.setattr("taylorfit.engines.regression.NUMBERS_AT_ONCE", 18)
    grouped = run_engine(problem, optimizer, runs)
    assert_allclose(grouped.coefficients, whole.coefficients)
    assert_allclose(grouped.pace, whole.pace)
    assert grouped.endings == ["out_of_steps", "diverged", *["out_of_steps"] * 3]


def test_settings_that_do_not_fit_the_problem_are_refused():
    with pytest.raises(SettingError, match="2 values, but the polynomial has 3"):
        fit(problem_of(X, Y, 2), "gd", init=(1.0, 2.0))
    with pytest.raises(SettingError, match="finite n"):
        fit(replace(problem_of(X, Y, 2), n=None), "gd", batch_size=4)
    with pytest.raises(SettingError, match="sgd needs a finite n"):
        fit(replace(problem_of(X, Y, 2), n=None), "sgd")


def test_sgd_is_gd_on_one_point_at_a_time():
    problem, settings = problem_of(X, Y, 2), {"learning_rate": 0.01, "epochs": 2}
    assert fit(problem, "sgd", **settings)[0].tolist() == fit(problem, "gd", batch_size=1, **settings)[0].tolist()
