import numpy as np
import pytest

import taylorfit
from taylorfit.output.trends import Draws, sweep_trends, trend
from taylorfit.study.result import Table

WIDTHS = np.array([1, 0.1, 0.01, 0.001])
COUNTS = np.array([1e2, 1e3, 1e4, 1e5])
DEGREES = np.arange(1.0, 7)


def rows(gap, truncation=None):
    gap = np.array(gap, dtype=float)
    truncation = gap if truncation is None else np.full(len(gap), truncation)
    steps = {"gap_truncation": truncation, "gap_solver": gap - truncation}
    return Table({"gap": gap, "fitted": 1 + gap, "taylor": np.ones(len(gap)), "limit": 1 + truncation} | steps)


@pytest.mark.parametrize(
    ("key", "places", "table", "words"),
    [
        ("h", WIDTHS, rows(-3 * WIDTHS**2), ["approaches Taylor's", "h^2.0"]),
        ("degree", DEGREES, rows(5.0**-DEGREES), ["approaches Taylor's", "5.0-fold per degree"]),
        ("degree", DEGREES, rows(2.6**DEGREES), ["grows", "2.6-fold per degree"]),
        ("degree", DEGREES, rows([1, 0.5, 0, 0, 0, 0]), ["equals Taylor's from degree 3 on"]),
        ("degree", DEGREES, rows([1, 0.1, 0.01, 0.02, 0.04, 0.1]), ["nearest Taylor's at degree 3"]),
        ("degree", DEGREES, rows([1, 0.5, 0.2, 0.1, 0.1, 0.1]), ["levels off short of Taylor's"]),
        ("n", COUNTS, rows(0.5 + COUNTS**-0.5, 0.5), ["levels off at the limit, 1.5"]),
        ("n", COUNTS, rows(1e-9 + COUNTS**-0.5, 1e-9), ["approaches the limit", "n^-0.5"]),
        ("n", COUNTS, rows(COUNTS**-0.5, 0.0), ["approaches Taylor's", "n^-0.5"]),
        ("steps", COUNTS, rows([0.9, 0.41, 0.4, 0.4], 0.5), ["levels off at 1.4", "0.1", "from the limit"]),
        ("h", DEGREES, rows([0.1, 0.2, 0.9, 1, 1, 1]), ["grows, then levels off"]),
        ("n", COUNTS, rows([2e-16, -5e-17, 0, -5e-17], 0.0), ["equals Taylor's throughout"]),
        ("n", COUNTS, rows([0.5] * 4), ["stays at the limit"]),
        ("noise", WIDTHS[::-1], rows(1e-9 + WIDTHS[::-1], 1e-9), ["grows", "noise^1.0"]),
    ],
)
def test_phrase(key, places, table, words):
    phrase = trend(key, places, table, Draws())
    assert all(word in phrase for word in words), phrase


def test_a_lucky_sample_is_no_optimum_and_scatter_has_no_rate():
    phrase = trend("n", np.geomspace(10, 1e6, 6), rows([1, 0.001, 0.1, 0.002, 0.01, 0.003], 0.0), Draws())
    assert phrase.startswith("approaches")
    assert "^" not in phrase


def test_a_peak_is_named_and_its_fall_is_no_rate_of_growth():
    assert "furthest from Taylor's at degree 3" in trend("degree", DEGREES, rows([1, 30, 1e4, 1e3, 100, 10]), Draws())
    assert "furthest from Taylor's at degree 3" in trend("degree", DEGREES, rows([1, 30, 80, 40, 20, 10]), Draws())


def test_two_points_are_no_trend():
    assert trend("degree", DEGREES[:3], rows([np.nan, 1, 0.1]), Draws()) is None


def phrases(config):
    return [phrase for _, found in sweep_trends(taylorfit.run(config, jobs=1)) for phrase in found.values()]


@pytest.mark.parametrize("more", [{}, {"repeats": 5}, {"loss": "huber"}])
def test_noise_that_falls_with_n_never_grows_or_levels_off(more):
    config = {"target": "x^2", "degree": 2, "noise": 0.1, "sweep": {"sampling.n": [20, 50, 100, 200, 500]}} | more
    found = [phrase for seed in range(10) for phrase in phrases(config | {"seed": seed})]
    assert len(found) == 30
    assert not [phrase for phrase in found if any(word in phrase for word in ("grows", "levels", "nearest", "stays"))]


def test_a_trend_above_the_scatter_is_still_seen():
    config = {"target": "x^2", "degree": 2, "noise": 0.1, "sweep": {"sampling.n": [30, 300, 3000]}, "repeats": 200}
    assert all(phrase.startswith("approaches Taylor's") and "n^-0.5" in phrase for phrase in phrases(config))


def test_a_ridge_path_goes_to_zero_and_not_to_the_limit():
    config = {"target": "sin(3*x)", "degree": 5, "noise": 0.3, "sampling": {"low": 0, "n": 8}}
    found = phrases(config | {"sweep": {"ridge": [1e-9, 1e-6, 1e-3, 1, 1e3]}})
    assert all(phrase.startswith("shrinks toward zero") for phrase in found[1:])
    assert not any("limit" in phrase for phrase in found)


def test_more_steps_lead_to_the_samples_fit_and_not_to_the_limit():
    config = {"target": "exp(x)", "degree": 2}
    sweep = {"optimizer": {"name": "gd", "learning_rate": 0.1}, "sweep": {"optimizer.steps": [1, 10, 100, 1000]}}
    ((_, phrases),) = sweep_trends(taylorfit.run(config | sweep))
    assert phrases["x^2"].startswith(f"ends at {taylorfit.run(config).coefficients['fitted'][2]:.4f},")


@pytest.mark.parametrize(
    ("keys", "term", "said"),
    [
        ({"sweep": {"center": [0, 0.5, 1, 1.5, 2, 2.5, 3]}}, "(x-center)^2", "is furthest from Taylor's at center 1.5"),
        ({"sweep": {"center": {"from": 0, "to": 12, "count": 49}}}, "(x-center)^2", "swings about Taylor's"),
        ({"target": "exp(x) + a", "sweep": {"parameters.a": [0, 10, 20]}}, "1", "stays at a distance"),
        (
            {"target": "exp(x)", "sampling": {"n": 100}, "noise": 0.1}
            | {"sweep": {"fixed.c0": {"from": 0.5, "to": 1.5, "count": 21}}},
            "x",
            "passes Taylor's value: gap 0.38 to -0.10",
        ),
    ],
)
def test_a_course_that_turns_or_moves_with_taylors_is_named_so(keys, term, said):
    [(_, phrases)] = sweep_trends(taylorfit.run({"target": "sin(x)", "degree": 3, "sampling": {"n": "inf"}} | keys))
    assert phrases[term].startswith(said)
