import io
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib.image import imread

import taylorfit
from taylorfit.config.load import load_experiment
from taylorfit.errors import InputError
from taylorfit.output.plots.curves import before_after_picture, fit_picture
from taylorfit.output.plots.descent import loss_picture
from taylorfit.output.plots.figures import main_figure, pictures, render_plot, render_plots
from taylorfit.output.plots.overfitting import errors_picture
from taylorfit.output.plots.scene import Scene
from taylorfit.output.plots.sheet import Sheet, house_style
from taylorfit.polynomial.balls import computing
from taylorfit.study.advice import advise

pytestmark = pytest.mark.filterwarnings("error")

EXP = {"target": "exp(x)", "degree": 2}
TANH = {"target": "tanh(x)", "degree": 63, "loss": "max", "sampling": {"low": -8, "high": 8, "n": "inf"}}
WILD = {"name": "gd", "label": "_$\\frac{ <b>%", "learning_rate": 5}
PLANE = {"variables": {"x": {"distribution": "normal"}, "y": {"distribution": "uniform"}}}
BOWL = {"objective": "x^2 + 5*y^4", "start": {"x": 2, "y": 1}, "optimizer": ["newton", WILD]}
KINDS = {
    "minimax limit": (EXP | {"loss": "max", "sampling": {"n": "inf"}}, "fit gap"),
    "exact": ({"target": "x^2", "degree": 2}, "fit"),
    "no Taylor": ({"target": "sqrt(abs(x))", "degree": 4, "repeats": 5}, "fit gap intervals"),
    "optimizers": (EXP | {"optimizer": ["adam", WILD]}, "fit gap loss before-after"),
    "variables": ({"target": "sin(x)*y", "degree": 2, "sampling": PLANE}, "fit points gap"),
    "two keys": (
        {"degree": 1, "sweep": {"target": ["exp(x)", "log(x)"], "sampling.n": [10, 100, "inf"]}},
        "errors sweep-target sweep-sampling.n heatmap fit gap",
    ),
    "ridge path": (
        EXP | {"noise": 0.1, "repeats": 3, "sweep": {"ridge": [0, 0.01, 1, 100]}},
        "errors repeats ridge-path sweep-ridge fit gap intervals",
    ),
    "long ridge path": (
        {"target": "exp(x)", "degree": 9, "sweep": {"ridge": [0.1, 1]}},
        "errors ridge-path sweep-ridge fit gap",
    ),
    "all failed": ({"target": "log(x)", "sweep": {"degree": [1, 2]}}, ""),
    "objective": (BOWL, "path steps loss"),
    "advise": (EXP | {"noise": 0.01, "sampling": {"distribution": "grid", "n": 21}}, "candidates heatmap"),
}


def result_of(kind):
    config = KINDS[kind][0]
    if kind == "advise":
        return advise(load_experiment(config), 1)
    return taylorfit.descent(config) if kind == "objective" else taylorfit.run(config)


def fit_sheet(config):
    with computing(), house_style():
        return fit_picture(Scene(taylorfit.run(config)))


def check_layout(figure):
    """Every panel holds something, and panels, heading and legend lie apart and on the page."""
    assert all(axes.has_data() for axes in figure.axes)
    boxes = [part.get_tightbbox() for part in (*figure.axes, *figure.texts, *figure.legends)]
    page = figure.bbox.padded(1)
    assert all(page.contains(box.x0, box.y0) and page.contains(box.x1, box.y1) for box in boxes)
    assert not any(first.padded(-1).overlaps(second) for first, second in combinations(boxes, 2))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_result_has_its_pictures_well_laid_out(kind, monkeypatch):
    monkeypatch.setattr(Sheet, "encode", lambda sheet, form: check_layout(sheet.figure))
    assert [picture.name for picture in pictures(Scene(result_of(kind)), ("png",))] == KINDS[kind][1].split()


def test_files_are_the_same_every_time_whatever_the_users_settings():
    result = taylorfit.run(EXP)
    files = render_plots(result)
    assert sorted(files) == ["fit.png", "fit.svg", "gap.png", "gap.svg"]
    assert imread(io.BytesIO(files["fit.png"])).shape[1] == 1050
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert render_plots(result) == files
    assert render_plot(result, "gap") == files["gap.png"]
    with pytest.raises(InputError, match="it has fit, gap"):
        render_plot(result, "loss")


def test_a_taylor_polynomial_that_shoots_off_does_not_flatten_the_picture():
    values, errors, _ = fit_sheet({"target": "1/(1+25*x^2)", "degree": 20}).figure.axes
    assert np.ptp(values.get_ylim()) < 2 and np.ptp(errors.get_ylim()) < 0.5


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({"target": "exp(x)", "degree": 20}, "error"),
        (TANH, "error"),
        ({"target": "exp(x)", "degree": 5, "center": 0, "sampling": {"low": 3.25, "high": 3.3}}, "error"),
        ({"target": "sin(x)", "degree": 5, "weight": "relative"}, "relative error"),
        ({"target": "exp(x)", "degree": 3, "weight": "5 + 4*x"}, "weighted error"),
    ],
)
def test_the_error_that_is_drawn_is_the_one_stated(config, name):
    sheet = fit_sheet(config)
    axes, stated = sheet.figure.axes[1], taylorfit.run(config).fits[0]["max_error"]
    assert np.nanmax(np.abs(axes.lines[0].get_ydata())) == pytest.approx(stated, rel=0.01, abs=0)
    assert axes.get_ylabel() == name and "rounding" not in " ".join(sheet.remarks)


def test_a_minimax_fit_has_a_dot_on_each_of_its_alternating_ripples():
    lines = fit_sheet(EXP | {"degree": 6, "loss": "max", "sampling": {"n": "inf"}}).figure.axes[1].lines
    (peaks,) = [line.get_ydata() for line in lines if line.get_marker() == "o"]
    assert peaks[1:] == pytest.approx(-peaks[:-1], rel=0.01) and len(peaks) == 8


def test_a_sweep_leads_with_its_errors_and_draws_the_best_cell_with_its_repeats():
    config = {"target": "sin(4*x)", "sampling": {"n": 30}, "noise": 0.1, "repeats": 25}
    result = taylorfit.run(config | {"sweep": {"degree": list(range(21))}})
    drawn = {line.get_label(): line.get_ydata() for line in main_figure(result).axes[0].lines}
    for label, column in (("error on the sample", "train_rms"), ("true error", "true_rms"), ("spread", "spread_rms")):
        assert drawn[label] == pytest.approx(result.fits[column])
    with computing(), house_style():
        labels = [line.get_label() for line in fit_picture(Scene(result)).figure.axes[0].lines]
    best = f"degree {result.fits['true_rms'].argmin()} (best)"
    assert best in labels and labels.count(f"single repeats of {best}") == 20


def test_the_loss_plot_has_the_level_that_newton_reaches():
    config = EXP | {"loss": "huber", "huber_delta": 0.01, "ridge": 0.5}
    slow = taylorfit.run(config | {"optimizer": {"name": "gd", "learning_rate": 0.1, "steps": 5}})
    with computing(), house_style():
        level = loss_picture(Scene(slow)).figure.axes[0].lines[-1].get_ydata()[0]
    assert level == pytest.approx(taylorfit.run(config)["history"]["loss"][-1], rel=1e-10)


@pytest.mark.parametrize("rule", ["gd", "sgd"])
def test_with_repeats_the_loss_plot_has_the_first_repeats_curve_and_level(rule):
    config = EXP | {"noise": 0.3, "sampling": {"n": 10}}
    least = taylorfit.run(config).fits["train_rms"][0] ** 2
    with computing(), house_style():
        curve, level = (
            loss_picture(Scene(taylorfit.run(config | {"repeats": 3, "optimizer": rule}))).figure.axes[0].lines
        )
    assert [curve.get_ydata()[-1], level.get_ydata()[0]] == pytest.approx([least, least], rel=1e-10)


def test_errors_are_drawn_along_the_longer_key_and_say_what_is_left_out():
    sweep = {"degree": [1, 2, 3, 4, 5], "sampling.n": [8, 10, 20, 40, 80, 160]}
    with computing(), house_style():
        sheet = errors_picture(Scene(taylorfit.run({"target": "exp(x)", "sweep": sweep})))
    assert sheet.title.endswith("sampling.n")
    assert f"This shows {len(sheet.figure.axes)} of the 5 values of degree." in sheet.remarks


def test_users_text_stays_text():
    sheet = fit_sheet(EXP | {"optimizer": {"name": "cg", "label": WILD["label"]}})
    with house_style():
        sheet.finish("$x^$ 名 \x1b")
        assert b"<b>" not in sheet.encode("svg")
    assert WILD["label"] in [text.get_text().strip() for text in sheet.figure.legends[0].get_texts()]


@pytest.mark.parametrize("rows", [12, 2000])
def test_each_point_of_a_file_has_its_own_sigma_as_a_bar(rows, tmp_path):
    path = tmp_path / "d.csv"
    path.write_text("x,y,s\n" + "".join(f"{x},{x % 7},{1 + x / 4}\n" for x in range(rows)))
    values, residuals, _ = fit_sheet({"data": {"file": str(path), "sigma": "s"}, "degree": 1}).figure.axes
    for axes, dots in ((values, values.lines[0]), (residuals, residuals.lines[1])):
        x, y = dots.get_data()
        ends = np.array(axes.collections[0].get_segments())[:, :, 1]
        assert ends == pytest.approx(y[:, None] + np.outer(1 + x / 4, [-1, 1]))


def test_the_band_of_data_holds_the_curve_that_a_line_misses(tmp_path):
    x = np.linspace(0, 3, 40)
    y = np.sin(x) + 0.02 * np.random.default_rng(1).normal(size=x.size)
    np.savetxt(tmp_path / "d.csv", np.column_stack([x, y]), delimiter=",", header="x,y", comments="")
    (band,) = fit_sheet({"data": str(tmp_path / "d.csv"), "degree": 1}).figure.axes[0].collections
    across, up = band.get_paths()[0].vertices.T
    assert band.get_paths()[0].contains_point((1.5, np.sin(1.5))) and np.abs(up - np.sin(across)).max() < 0.1


@pytest.mark.parametrize(("init", "labels"), [("zeros", ["before"]), ("normal", ["before, gd and cg", "before, adam"])])
def test_starts_are_named_only_where_they_differ(init, labels):
    optimizers = ["gd", "cg", {"name": "adam", "learning_rate": 0.1, "steps": 3, "init": init}]
    with computing(), house_style():
        (axes,) = before_after_picture(Scene(taylorfit.run(EXP | {"optimizer": optimizers}))).figure.axes
    assert [label for label in axes.get_legend_handles_labels()[1] if label.startswith("before")] == labels
