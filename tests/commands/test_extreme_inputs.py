"""Inputs that a fuzzer found to end in a traceback or a long wait."""

import json
from pathlib import Path

import numpy as np
import pytest

LINES = "x,a,b\n" + "".join(f"{x},{2 * x + 1},{4 * x - 1}\n" for x in range(8))


def run(cli, config, table=None, status=0):
    if table:
        Path("d.csv").write_text(table)
    return cli("run - --format json", status, json.dumps({"name": "f", "degree": 1} | config))


def test_the_word_for_an_extremum_may_have_capitals(cli):
    done = run(cli, {"target": "cosh(x - 1/4)", "center": "Min"})
    assert [row["taylor"] for row in json.loads(done.stdout)["coefficients"]] == pytest.approx([1, 0], abs=1e-12)


@pytest.mark.parametrize("weight", ["0*x", "relu(x - 5)", "sin(x) - sin(x)"])
@pytest.mark.parametrize("n", [20, "inf"])
def test_a_weight_that_is_zero_throughout_is_refused(cli, weight, n):
    assert "the weight is 0" in run(cli, {"target": "cos(x)", "weight": weight, "sampling": {"n": n}}, status=2).stderr


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"center": 1000, "loss": "absolute"}, "exp(x) is too large for float64"),
        ({"sampling": {"low": 700, "high": 712, "n": "inf"}, "loss": "absolute"}, "exp(x) is too large for float64"),
        ({"weight": "exp(900*x)", "loss": "max", "target": "sin(x)"}, "is not a finite real number"),
    ],
)
def test_overflow_under_a_distribution_is_refused(cli, config, words):
    done = run(cli, {"target": "exp(x)", "sampling": {"n": "inf"}} | config, status=2)
    assert words in done.stderr


@pytest.mark.parametrize(
    ("config", "table"),
    [
        ({"degree": 2, "fixed": {"c1": 1e300}}, "x,y\n" + "".join(f"{x},{x**3}\n" for x in range(9))),
        ({"fixed": {"c0": 1}, "weight": "relative"}, "x,y\n-1,1.8e200\n1,1.3e200\n"),
        ({"degree": 2, "precision": "q15", "minimum_norm": "orthogonal"}, "x,y\n-1e-160,1.8276\n"),
    ],
)
def test_numbers_at_the_ends_of_float64_are_fitted(cli, config, table):
    run(cli, config | {"data": "d.csv"}, table)


def test_many_curves_are_inverted_together(cli):
    run(cli, {"data": {"file": "d.csv", "x": "x", "y": "all"}}, LINES)
    rows = json.loads(cli("predict f --inverse 7 --format json").stdout)["predictions"]
    assert [(row["curve"], row["y"]) for row in rows] == [("a", 7), ("b", 7)]
    assert [row["fitted"] for row in rows] == pytest.approx([3, 2])


def test_fits_in_different_variables_are_predicted_one_at_a_time(cli):
    run(cli, {"data": {"file": "d.csv", "y": "b"}, "sweep": {"data.x": ["x", "a"]}}, LINES)
    assert "--cell" in cli("predict f --at 1", 2).stderr


def test_a_curve_without_rows_is_left_out_of_a_prediction(cli):
    table = "x,a,b\n" + "".join(f"{x},{2 * x + 1},NA\n" for x in range(8))
    run(cli, {"data": {"file": "d.csv", "x": "x", "y": ["a", "b"]}}, table, status=1)
    rows = json.loads(cli("predict f --at 2 --format json").stdout)["predictions"]
    assert [row["fitted"] for row in rows] == pytest.approx([5])


def test_a_point_too_far_away_has_no_estimate(cli):
    labels = np.random.default_rng(0).lognormal(size=15)
    run(cli, {"data": "d.csv"}, "x,y\n" + "".join(f"{x},{y}\n" for x, y in enumerate(labels)))
    (row,) = json.loads(cli("predict f --at 1e308 --format json").stdout)["predictions"]
    assert row["estimate"] is None


@pytest.mark.parametrize("known", [{"fixed": {"c1": 0}}, {"terms": "even"}])
def test_a_curve_in_pieces_may_have_known_terms(cli, known):
    x = np.linspace(-1, 1, 300)
    y = 1 / (1 + 400 * x**2) + np.random.default_rng(0).normal(0, 1e-3, len(x))
    run(cli, {"data": "d.csv", "degree": 2} | known, "x,y\n" + "".join(map("{},{}\n".format, x, y)))
    rows = json.loads(cli("predict f --at 0,0.05,0.5 --format json").stdout)["predictions"]
    assert [row["estimate"] for row in rows] == pytest.approx([1, 1 / 2, 1 / 101], abs=5e-3)
    assert all(0 < row["ci_high"] - row["ci_low"] < 0.02 for row in rows)
