"""`derive`, `center: min`, `level` and `predict`, as a user meets them."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from pytest import approx

import taylorfit
from taylorfit.commands.group import taylorfit as command
from taylorfit.errors import InputError

X = np.linspace(0, 3, 40)
NOISE = 0.002 * np.random.default_rng(1).standard_normal(40)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(labels):
        np.savetxt("d.csv", np.column_stack([X, labels + NOISE]), delimiter=",", header="x,y", comments="")
        return "d.csv"

    return write


def cli(*words):
    done = CliRunner().invoke(command, [*words, "--format", "json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def holds(table, truth):
    return all(row["ci_low"] <= value <= row["ci_high"] for row, value in zip(table, truth, strict=True))


def test_quantities_at_a_maximum_cover_the_truth(data):
    config = {"data": data(X * np.exp(-X)), "degree": 2, "center": "max", "derive": {"k": "d2/c0", "third": "d3"}}
    table = taylorfit.run(config | {"level": 0.99})["derived"]
    assert table.values("name") == ["center", "k", "third"] and holds(table, [1, -1, 2 / np.e])
    a, b, c = np.polyfit(X, X * np.exp(-X) + NOISE, 2)
    assert table.values("fitted") == [approx(-b / (2 * a)), approx(2 * a / (c - b * b / (4 * a))), None]


def test_a_derivative_has_twice_its_coefficients_interval_whatever_the_degree(data):
    config = {"data": data(np.exp(-X)), "center": 1, "derive": {"second": "d2"}}
    low, high = (taylorfit.run(config | {"degree": degree}) for degree in (1, 2))
    for name in ("estimate", "ci_low", "ci_high"):
        assert low["derived"][name][0] == approx(2 * high.coefficients[name][2], rel=1e-6)


def test_a_targets_extremum_keeps_the_range_and_repeats_give_the_spread():
    sampling = {"distribution": "grid", "low": 0, "high": 3, "n": 30}
    config = {"target": "(x-1.25)^2", "sampling": sampling, "degree": 2, "center": "min", "derive": {"k": "c2"}}
    result = taylorfit.run(config | {"noise": 0.01, "repeats": 400})
    assert (result.fits[0]["low"], result.fits[0]["high"]) == (0, 3)
    assert result["derived"].values("taylor") == [1.25, 1]
    assert result["derived"]["std"][1] == approx(result.coefficients["std"][2])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"center": "min"}, "no smooth minimum inside"),
        ({"derive": {"a": "b"}}, "b is not a coefficient"),
        ({"derive": {"a": "c1"}, "parameters": {"c1": 2}}, "needs another name"),
        ({"center": "max", "fixed": {"c0": 1}}, "does not go with fixed"),
        ({"level": 95}, "level"),
    ],
)
def test_refusals(data, keys, cause):
    with pytest.raises(InputError, match=cause):
        taylorfit.run({"data": data(X), "degree": 2} | keys)


def test_an_outlier_and_an_idle_huber_delta_are_named(data):
    result = taylorfit.run({"data": data(X + 0.066 * (np.arange(40) == 9)), "degree": 1, "loss": "huber"})
    assert "1 outlier (" in " ".join(result.notes) and "plain least squares" in " ".join(result.notes)
    assert holds(result.coefficients, [0, 1])


def test_predictions_need_no_data_file(data, tmp_path):
    cli("run", "--data", data(np.sin(X)), "--degree", "5")
    (tmp_path / "d.csv").unlink()
    rows = cli("predict", "adhoc", "--at", "1,3.2")["predictions"]
    assert holds(rows, np.sin([1, 3.2])) and [row["extrapolated"] for row in rows] == [False, True]
    assert [row["fitted"] for row in rows] == approx(np.polyval(np.polyfit(X, np.sin(X) + NOISE, 5), [1, 3.2]))
    *rows, missing = cli("predict", "adhoc", "--inverse", "0.5,2")["predictions"]
    assert holds(rows, [np.pi / 6, 5 * np.pi / 6]) and missing["estimate"] is None


def test_a_targets_fit_is_inverted_even_where_it_only_touches(data):
    cli("run", "--target", "(x-0.3)^2", "--degree", "2")
    rows = cli("predict", "adhoc", "--inverse", "0.25,0")["predictions"]
    assert [row["fitted"] for row in rows] == approx([-0.2, 0.8, 0.3], abs=1e-6)


@pytest.mark.parametrize("size", [0, 0.066, 1])
def test_an_outlier_at_the_center_is_never_silent(data, size):
    result = taylorfit.run({"data": data(np.exp(X / 3) + size * (X == 0)), "degree": 2})
    assert ("(line 2)" in " ".join(result.notes)) == bool(size)
