"""A stored run evaluates, plots and exports from its own folder alone."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.polynomial import chebyshev

import taylorfit
from taylorfit.errors import InputError
from taylorfit.output.documents import markdown_summary
from taylorfit.output.export import export_code
from taylorfit.output.plots.curves import fit_picture
from taylorfit.output.plots.figures import render_plot
from taylorfit.output.plots.scene import Scene
from taylorfit.polynomial.balls import computing
from taylorfit.polynomial.terms import Terms
from taylorfit.store.runs import open_result
from taylorfit.store.saving import save_result
from taylorfit.study.result import FitBlock
from taylorfit.study.stored import StoredRun

EXP = {"target": "exp(x)", "degree": 2}


def test_neither_the_config_nor_the_data_file_is_read_again(tmp_path):
    path = tmp_path / "d.csv"
    path.write_text("t (s),y,s\n" + "".join(f"{x},{x % 7},{1 + x / 4}\n" for x in range(12)))
    config = {"data": {"file": str(path), "sigma": "s"}, "degree": 2, "sweep": {"center": [0, "pi"]}}
    fresh = taylorfit.run(config, out=tmp_path)
    code, picture = export_code(fresh, 1, "c", "float64").code, render_plot(fresh, "fit")
    path.unlink()
    stored = replace(taylorfit.load(fresh.path), config={})
    assert export_code(stored, 1, "c", "float64").code == code and "Maximum error" in code
    assert render_plot(stored, "fit") == picture

    fit, x = StoredRun(stored).fit(1), np.arange(12.0)
    expected = np.polyval(np.polyfit(x, x % 7, 2, w=1 / (1 + x / 4)), x)
    assert fit.polynomial(x[None] - np.pi)[0] == pytest.approx(expected)


def test_an_objective_is_drawn_without_its_config(tmp_path):
    fresh = taylorfit.descent({"objective": "x^2 + 5*y^4", "start": {"x": 2, "y": 1}}, out=tmp_path)
    stored = replace(taylorfit.load(fresh.path), config={})
    assert render_plot(stored, "path") == render_plot(fresh, "path")


def test_settings_come_back_exactly_and_each_is_held_once(tmp_path):
    config = {"target": "exp(x/3) + 1e-400*pi", "degree": 1, "noise": 0.1, "center": "1/7"}
    sweep = {"seed": [1, str(2**100 + 1)], "sampling.distribution": ["normal", "grid"], "sampling.n": [5, 9]}
    fresh = taylorfit.run(config | {"sweep": sweep}, out=tmp_path)
    stored = taylorfit.load(fresh.path)
    assert stored.settings.target.distinct == fresh.settings.target.distinct
    assert [len(getattr(stored.settings, key).distinct) for key in ("target", "seed", "distributions")] == [1, 2, 2]
    fit = StoredRun(stored).fit(6)
    assert (fit.seed, fit.plan.distributions[0].name, fit.plan.n, fit.noise) == (2**100 + 1, "grid", 5, 0.1)
    assert fit.range[0] == pytest.approx((1 / 7 - 1, 1 / 7 + 1))


def test_a_descent_that_leaves_out_an_optimizer_keeps_each_fit_with_its_cell():
    result = taylorfit.descent(EXP | {"optimizer": ["closed_form", "gd"], "sweep": {"center": [0, 5]}})
    assert [StoredRun(result).fit(row).range for row in (0, 1)] == [((-1, 1),), ((4, 6),)]


def test_the_stored_block_is_what_is_evaluated_and_drawn(tmp_path):
    """At this degree the float64 powers are wrong by more than the size of the target."""
    result = taylorfit.run({"target": "tanh(x)", "degree": 63, "sampling": {"low": -8, "high": 8, "n": "inf"}})
    series = chebyshev.chebinterpolate(lambda t: np.tanh(8 * t), 63)
    block = FitBlock(np.array([0]), Terms.up_to(63), ((-8.0, 8.0),), series[None], np.eye(64)[None], None)
    stored = open_result(save_result(replace(result, blocks=[block]), tmp_path).path, tmp_path)
    polynomial = StoredRun(stored).fit(0).polynomial
    assert polynomial.status == "ok" and (polynomial.covariance == np.eye(64)).all()
    with computing():
        x, drawn = fit_picture(Scene(stored)).figure.axes[1].lines[0].get_data()
    assert polynomial(x[None])[0] == pytest.approx(chebyshev.chebval(x / 8, series), abs=1e-14)
    assert drawn == pytest.approx(chebyshev.chebval(x / 8, series) - np.tanh(x), abs=1e-14)


@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "one bit"])
def test_a_damaged_file_is_named(damage, tmp_path):
    path = Path(taylorfit.run(EXP, out=tmp_path).path, "fits.bin")
    content = path.read_bytes()
    path.unlink()
    if damage != "missing":
        flipped = content[:-1] + bytes([content[-1] ^ 1])
        path.write_bytes({"empty": b"", "cut": content[:-3], "one bit": flipped}[damage])
    with pytest.raises(InputError, match="fits.bin is damaged or unreadable"):
        taylorfit.load(path.parent)


def test_columns_for_programs_stay_out_of_markdown():
    result = taylorfit.run(EXP)
    result.coefficients.columns["chebyshev"] = np.ones(3)
    result.fits.columns |= {"low": -np.ones(1), "high": np.ones(1)}
    assert not {"chebyshev", "low", "high"} & set(markdown_summary(result).split())
