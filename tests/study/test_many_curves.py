"""A batch of curves must give what each gives alone."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import taylorfit
from taylorfit.commands.group import taylorfit as command
from taylorfit.study import curves
from taylorfit.study.predictions import band


def write_curves(path, count, is_shared=False):
    rng, rows = np.random.default_rng(0), ["well,x,y,s"]
    for well in range(count):
        x = np.linspace(-1, 2, 12) + 0.02 * rng.random(12) * (not is_shared)
        y = (np.exp(x / 2) + 0.01 * rng.standard_normal(12)) * 10.0 ** rng.integers(-6, 6)
        rows += [f"w{well},{a:.4f},{b:.6e},{abs(b) * rng.uniform(0.01, 0.02):.2e}" for a, b in zip(x, y, strict=True)]
    path.write_text("\n".join(rows) + "\n")
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2)).reshape(count, 12, 2)


@pytest.fixture
def handed_back(monkeypatch):
    """For each batch, how many curves it left to single fits."""
    counts, together = [], curves.fit_together

    def counting(*given):
        counts.append(len(places := together(*given)))
        return places

    monkeypatch.setattr(curves, "fit_together", counting)
    return counts


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("degree", [1, 2, 5, 8])
def test_a_batch_gives_least_squares_whether_or_not_float64_is_enough(tmp_path, handed_back, is_shared, degree):
    """At a high degree the solver would take another pass, as it does for the repeats of a target."""
    points = write_curves(tmp_path / "d.csv", 101, is_shared)
    result = taylorfit.run(
        {"data": {"file": str(tmp_path / "d.csv"), "x": "x", "y": "y", "by": "well"}, "degree": degree}, jobs=1
    )
    assert handed_back and (result.fits["status"] == "ok").all()
    expected = np.array([np.polynomial.polynomial.polyfit(*own.T, degree) for own in points])
    errors = np.abs(result.coefficients["fitted"].reshape(expected.shape) - expected)
    assert (errors <= 1e-9 * np.abs(expected).max(axis=1, keepdims=True)).all()


@pytest.mark.parametrize(
    ("sigma", "keys"),
    [
        (None, {}),
        ("s", {}),
        (None, {"ridge": 0.1}),
        (None, {"ridge": 0.1, "noise": 0.5, "fixed": {"c0": 0}}),
        ("s", {"fixed": {"c1": 0.5}, "center": 0.5}),
        (None, {"terms": "even"}),
        (None, {"derive": {"ratio": "c1/c0", "bend": "d2"}}),
    ],
)
def test_a_batch_agrees_with_single_fits(tmp_path, handed_back, sigma, keys):
    write_curves(path := tmp_path / "d.csv", 30)
    path.write_text(
        path.read_text() + "".join(f"exact,{x},{1 + x / 2},1\n" for x in np.arange(-4, 8) / 4) + "short,0,1,1"
    )
    data, config = {"file": str(path), "x": "x", "y": "y", "sigma": sigma}, {"degree": 2} | keys
    many = taylorfit.run(config | {"data": data | {"by": "well"}}, jobs=1)
    assert 0 <= max(handed_back) < 15 and (many.fits["status"][:31] == "ok").all()
    if not keys:
        assert many.fits["status"][31] == "failed" and many.coefficients["fitted"][90:93].tolist() == [1, 0.5, 0]
    for index in (0, 7, 17, 29):
        one = taylorfit.run(config | {"data": data | {"where": f"well == 'w{index}'"}})
        own = {name: table[table["well"] == f"w{index}"] for name, table in many.main_tables().items()}
        fitted, digits = one.coefficients["fitted"], own["coefficients"]["digits"]
        assert (np.abs(own["coefficients"]["fitted"] - fitted) <= np.abs(fitted) * (10.0**-digits + 3e-16)).all()
        for name, table in own.items():
            for key, column in one.tables[name].columns.items():
                if column.dtype == float and key not in ("seconds", "digits", "gap_digits"):
                    assert table[key] == pytest.approx(
                        column, rel=1e-9 if name == "fits" else 1e-5, abs=0, nan_ok=True
                    ), key
        at = np.array([[0.3]])
        assert np.array(band(many, index, at)) == pytest.approx(np.array(band(one, 0, at)), rel=1e-6, abs=0)


def test_each_curve_has_its_own_minimum_or_fails_alone(tmp_path):
    x = np.arange(21) / 4
    np.savetxt(tmp_path / "d.csv", np.array([x, (x - 2) ** 2, x, (x - 3) ** 2]).T, header="x a line b")
    result = taylorfit.run({"data": {"file": str(tmp_path / "d.csv"), "y": "all"}, "degree": 2, "center": "min"})
    assert result.fits["status"].tolist() == ["ok", "failed", "ok"]
    assert result.tables["derived"]["estimate"] == pytest.approx([2, 3])


@pytest.mark.parametrize("keys", [{"by": "g"}, {"where": "g == 'b'"}])
def test_chosen_rows_take_their_part_of_the_covariance(tmp_path, keys):
    x, y = np.arange(8.0), np.array([1, 2, 4, 3, 7, 9, 8, 14.0])
    matrix, rows = 0.6 ** np.abs(x - x[:, None]) * np.outer(1 + x, 1 + x), np.arange(1, 8, 2)
    np.savetxt(tmp_path / "c.txt", matrix)
    (tmp_path / "d.csv").write_text("g,x,y\n" + "".join(f"{'ab'[n % 2]},{x[n]},{y[n]}\n" for n in range(8)))
    data = {"file": str(tmp_path / "d.csv"), "covariance": str(tmp_path / "c.txt")} | keys
    design = np.vander(x[rows], 2, increasing=True)
    weighted = np.linalg.solve(matrix[np.ix_(rows, rows)], design).T
    fitted = taylorfit.run({"data": data, "degree": 1}).coefficients["fitted"][-2:]
    assert fitted == pytest.approx(np.linalg.solve(weighted @ design, weighted @ y[rows]), rel=1e-12)


def test_dates_stay_dates_in_a_sweep_and_a_prediction(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d.csv").write_text("day,v\n" + "".join(f"2024-03-0{1 + n},{n * n}\n" for n in range(6)))
    days = ["2024-03-02", "2024-03-03"]
    result = taylorfit.run({"name": "d", "data": "d.csv", "degree": 2, "sweep": {"center": days}}, out="results")
    assert result.fits["center"].tolist() == days
    printed = CliRunner().invoke(command, ["predict", "d", "--at", "2024-03-04", "--format", "json"]).stdout
    assert [row["fitted"] for row in json.loads(printed)["predictions"]] == pytest.approx([9, 9])
