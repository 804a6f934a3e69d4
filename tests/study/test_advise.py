import numpy as np
import pytest

import taylorfit
from taylorfit.config.load import load_experiment
from taylorfit.study.advice import advise

GRID = {
    "target": "exp(x)",
    "degree": 2,
    "noise": 0.01,
    "sampling": {"distribution": "grid", "low": 0, "high": 1, "n": 30},
}


def slope_errors(degree, high, n=30, ridge=0):
    """The bias and spread of the slope, from its row of the hat matrix."""
    x = np.linspace(0, high, n)
    design = np.vstack([np.vander(x, degree + 1, increasing=True), np.sqrt(ridge) * np.eye(degree + 1)[1:]])
    row = np.linalg.pinv(design)[1, :n]
    return row @ np.exp(x) - 1, 0.01 * np.linalg.norm(row)


def test_fixed_points_are_ranked_exactly():
    sweep = {"degree": [0, 1, 2, 3], "sampling.high": [0.5, 2], "ridge": [0, 0.01]}
    result = advise(load_experiment(GRID | {"sweep": sweep}), 1)
    rows = result.tables["candidates"]
    assert len(rows) == 12
    assert rows.values("rmse") == sorted(rows.values("rmse"))
    for row in rows:
        expected = slope_errors(row["degree"], row["sampling.high"], ridge=row["ridge"])
        assert (row["bias"], row["std"]) == pytest.approx(expected, rel=1e-9)


def test_the_advised_config_has_the_advised_error():
    result = advise(load_experiment({"target": "sin(x)", "degree": 1, "noise": 0.1, "sampling": {"n": 200}}), 1)
    followed = taylorfit.run(result.facts["follow"] | {"repeats": 2000})
    assert followed.coefficients["rmse"][1] == pytest.approx(result.tables["candidates"][0]["rmse"], rel=0.08)


def test_the_smallest_n_is_the_smallest():
    n = advise(load_experiment(GRID | {"sweep": {"degree": [3]}}), 1, tolerance=0.025).facts["smallest_n"]
    assert np.hypot(*slope_errors(3, 1, n)) <= 0.025 < np.hypot(*slope_errors(3, 1, n - 1))


def test_no_n_beats_truncation():
    facts = advise(load_experiment(GRID | {"sweep": {"degree": [1, 2]}}), 1, tolerance=1e-3).facts
    assert facts["smallest_n"] is None
    assert "truncation" in facts["recommendation"][-1]


def test_a_derivative_that_does_not_exist_is_refused():
    with pytest.raises(taylorfit.InputError, match="no derivative of order 1"):
        advise(load_experiment(GRID | {"target": "sqrt(x)"}), 1)


def test_listed_terms_are_kept_while_the_window_varies():
    config = {key: value for key, value in GRID.items() if key != "degree"} | {"terms": [0, 1, 2]}
    rows = advise(load_experiment(config), 1).tables["candidates"]
    assert set(rows.values("degree")) == {2}
    assert len(set(rows.values("sampling.high"))) == len(rows) > 10
    assert (rows[0]["bias"], rows[0]["std"]) == pytest.approx(slope_errors(2, rows[0]["sampling.high"]), rel=1e-9)


def test_the_smallest_n_does_not_depend_on_the_config_having_one():
    config = GRID | {"sampling": GRID["sampling"] | {"n": "inf"}}
    facts = advise(load_experiment(config), 1, tolerance=0.025).facts
    degree, high, n = facts["follow"]["degree"], facts["follow"]["sampling"]["high"], facts["smallest_n"]
    assert np.hypot(*slope_errors(3, 1, 600)) < 0.025
    assert n < 600
    assert np.hypot(*slope_errors(degree, high, n)) <= 0.025


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_advice_scales_with_the_target(scale):
    def advised(factor):
        config = {"target": f"{factor}*exp(x)", "sampling": {"n": 500}, "sweep": {"degree": [3]}}
        result = advise(load_experiment(config), 1, tolerance=factor * 0.00207)
        return result.tables["candidates"][0]["std"] / factor, result.facts["smallest_n"]

    assert advised(scale) == pytest.approx(advised(1.0), rel=1e-9)


def test_a_huge_number_of_repeats_is_not_all_drawn():
    config = {"target": "exp(x)", "repeats": 1_000_000, "sampling": {"n": 10_000}, "sweep": {"degree": [1]}}
    result = advise(load_experiment(config), 1)
    assert "average 200 draws" in result.notes[0]
    assert result.tables["candidates"][0]["bias"] == pytest.approx(3 / np.e - 1, abs=1e-3)


@pytest.mark.parametrize(("target", "term", "tolerance"), [("exp(x)", 2, 0.01), ("log(2+x)", 1, 0.003)])
def test_the_promise_holds_although_few_random_points_have_a_heavy_tail(target, term, tolerance):
    follow = taylorfit.advise({"target": target, "noise": 0.001}, term, tolerance=tolerance).facts["follow"]
    sampling, rng = follow["sampling"], np.random.default_rng(1)
    x = rng.uniform(sampling["low"], sampling["high"], (40_000, sampling["n"]))
    y, taylor = (np.exp(x), 0.5) if term == 2 else (np.log(2 + x), 0.5)
    rows = np.linalg.pinv(x[..., None] ** np.arange(follow["degree"] + 1))[:, term]
    squares = ((rows * y).sum(axis=1) - taylor) ** 2 + 0.001**2 * (rows**2).sum(axis=1)
    assert 0.5 * tolerance < np.sqrt(squares.mean()) < 1.05 * tolerance


@pytest.mark.parametrize("tolerance", [0.03, 0.05, 0.08, 0.15])
def test_no_candidate_on_a_grid_does_with_fewer_points(tolerance):
    degrees, highs = [1, 2, 3, 4], [0.25, 0.5, 1, 2]
    config = GRID | {"sweep": {"degree": degrees, "sampling.high": highs}}
    n = taylorfit.advise(config, 1, tolerance=tolerance).facts["smallest_n"]
    errors = [(m, np.hypot(*slope_errors(d, high, m))) for d in degrees for high in highs for m in range(d + 1, n + 1)]
    assert min(m for m, error in errors if error <= tolerance) == n


def test_candidates_keep_a_fixed_term_above_the_one_asked_for():
    sampling = {"distribution": "grid", "n": 41}
    result = taylorfit.advise({"target": "exp(x)", "noise": 0.01, "sampling": sampling, "fixed": {"c3": "taylor"}}, 1)
    assert min(result["candidates"]["degree"]) == 3
    with pytest.raises(taylorfit.InputError, match="nothing to estimate"):
        taylorfit.advise({"target": "exp(x)", "fixed": {"c1": 1}}, 1)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"terms": "even"}, "terms: leaves out the power 1"),
        ({"terms": [0, 2]}, "terms: leaves out the power 1"),
        ({"sweep": {"fixed.c1": [1, 2]}}, "holds the coefficient of power 1"),
    ],
)
def test_a_term_that_is_never_estimated_is_refused_by_its_key(keys, cause):
    with pytest.raises(taylorfit.InputError, match=cause):
        taylorfit.advise(GRID | keys, 1)


@pytest.mark.parametrize("keys", [{"fixed": {"c0": 1}}, {"terms": "odd"}])
def test_chosen_terms_on_a_narrow_window_need_no_exact_solve(monkeypatch, keys):
    monkeypatch.setattr("taylorfit.lstsq.solve.solve_exactly", lambda *_: pytest.fail("solved in balls"))
    sampling = {"distribution": "grid", "low": -1e-6, "high": 1e-6, "n": 31}
    config = {"target": "exp(x)", "noise": 0.01, "sampling": sampling, "sweep": {"degree": [9]}} | keys
    (row,) = taylorfit.advise(config, 1)["candidates"]
    powers = np.arange(1, 10, 2 if "terms" in keys else 1)
    slope = np.linalg.pinv(np.linspace(-1, 1, 31)[:, None] ** powers)[0] / 1e-6
    assert row["rmse"] == pytest.approx(0.01 * np.linalg.norm(slope), rel=1e-6)
