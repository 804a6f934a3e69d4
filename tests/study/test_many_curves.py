"""A batch of curves must give what each gives alone."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import taylorfit
from taylorfit.commands.group import taylorfit as command
from taylorfit.study import curves


@pytest.mark.parametrize("sigma", [None, "s"])
def test_a_batch_agrees_with_single_fits(tmp_path, monkeypatch, sigma):
    rng, rows = np.random.default_rng(0), ["well,x,y,s"]
    for well in range(110):
        x = np.linspace(-1, 2, 12) + 0.02 * rng.random(12)
        y = (np.exp(x / 2) + 0.01 * rng.standard_normal(12)) * 10.0 ** rng.integers(-6, 6)
        rows += [f"w{well},{a:.4f},{b:.6e},{abs(b) * rng.uniform(0.01, 0.02):.2e}" for a, b in zip(x, y, strict=True)]
    rows += [f"exact,{x},{1 + x / 2},1" for x in np.arange(-4, 8) / 4] + ["short,0,1,1"]
    (tmp_path / "d.csv").write_text("\n".join(rows))
    data, batches, together = (
        {"file": str(tmp_path / "d.csv"), "x": "x", "y": "y", "sigma": sigma},
        [],
        curves.fit_together,
    )
    monkeypatch.setattr(curves, "fit_together", lambda *given: batches.append(given) or together(*given))
    many = taylorfit.run({"data": data | {"by": "well"}, "degree": 2}, jobs=1)
    assert batches and many.fits["status"].tolist() == ["ok"] * 111 + ["failed"]
    assert many.coefficients["fitted"][330:333].tolist() == [1, 0.5, 0]
    for well in ("w0", "w57", "w109"):
        one = taylorfit.run({"data": data | {"where": f"well == '{well}'"}, "degree": 2})
        own, fit = (table[table["well"] == well] for table in (many.coefficients, many.fits))
        assert (np.abs(own["fitted"] / one.coefficients["fitted"] - 1) <= 10.0 ** -own["digits"] + 3e-16).all()
        for name in ("std_error", "chebyshev", "estimate", "ci_low", "ci_high"):
            assert own[name] == pytest.approx(one.coefficients[name], rel=1e-6, abs=0)
        for name in (
            "n",
            "train_rms",
            "cv_rms",
            "residual_std",
            "r_squared",
            "low",
            "high",
            *["chi_squared"] * bool(sigma),
        ):
            assert fit[name] == pytest.approx(one.fits[name], rel=1e-9, abs=0)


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
