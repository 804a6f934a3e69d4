"""What is said of approximations and of the teaching sweeps is borne out by their numbers."""

import re

import click
import mpmath as mp
import numpy as np
import pytest

import taylorfit
from taylorfit.output.export import export_code
from taylorfit.output.formats import document_chunks
from taylorfit.output.plots.figures import main_figure, pictures
from taylorfit.output.plots.scene import Scene
from taylorfit.output.terminal import terminal_view


def minimax(target, low, high, **keys):
    return taylorfit.run({"target": target, "loss": "max", "sampling": {"low": low, "high": high, "n": "inf"}} | keys)


def said(result):
    return " ".join(click.unstyle(terminal_view(result, 200)).split())


def figure_in(pattern, text):
    return float(re.search(pattern.replace("#", r"([\d.e-]*\d)"), text)[1])


def errors_as(form, result):
    return b"".join(document_chunks([result], form, "errors")).decode()


def test_an_error_below_float64s_is_set_beside_that_of_the_coefficients_given():
    result = minimax("exp(x)", 0, 1, degree="auto", accuracy=1e-25)
    powers = list(enumerate(result.coefficients["fitted"].tolist()))
    with mp.workdps(40):
        error = max(abs(mp.fsum(value * x**k for k, value in powers) - mp.exp(x)) for x in mp.linspace(0, 1, 101))
    assert figure_in("of `fitted` it is #", said(result)) == pytest.approx(float(error), rel=0.01)
    assert "float64" not in said(minimax("exp(x)", 0, 1, degree=5))


def test_coefficients_that_horners_rule_cannot_use():
    result = minimax("sin(x)", 0, 20, degree=20, precision="float32")
    x = np.linspace(0, 20, 2000, dtype=np.float32)
    error = np.abs(np.polyval(result.coefficients["fitted"][::-1].astype(np.float32), x) - np.sin(x)).max()
    assert error / 10 < figure_in("Horner's rule in float32 adds errors of the order of #", said(result)) < 10 * error
    proven = export_code(result, 0, "c", form="horner").facts["error_bound"]
    assert proven == pytest.approx(result.fits["max_error"][0], rel=0.01)
    assert "Horner" not in said(minimax("sin(x)", 0, 1, degree=9, precision="float32"))


def test_a_relative_error_in_integers_is_not_overstated():
    result = minimax("sin(x)", "-pi/4", "pi/4", degree=7, weight="relative", terms="odd", fixed={"c1": 1})
    export, scope = export_code(result, 0, "python", "q15", "f"), {}
    exec(export.code, scope)
    whole = np.setdiff1d(np.arange(-25735, 25736), 0)
    error = np.abs(scope["f"](whole) / 2**15 / np.sin(whole / 2**15) - 1).max()
    assert error <= export.facts["max_error"] <= 1.02 * error


def test_the_plot_has_the_stated_error_under_weights_of_any_range():
    (picture,) = pictures(Scene(minimax("exp(x)", 0, 40, degree=20, weight="relative")), (), "fit")
    assert np.abs(picture.figure.axes[1].lines[0].get_ydata()).max() == pytest.approx(0.3235, rel=1e-3)


def test_a_sweep_of_accuracy_shows_each_degree():
    result = minimax("1/(3-x)", -1, 1, degree="auto", sweep={"accuracy": [1e-2, 1e-5, 1e-9]})
    assert "accuracy degree max error" in said(result)
    assert "| accuracy | degree | true error | maximum error |" in errors_as("markdown", result)
    assert "| 1e-5 | 6 |" in errors_as("markdown", result)


def test_a_minimax_sweep_of_degree_leads_with_its_errors():
    (axes,) = main_figure(minimax("exp(x)", 0, 1, sweep={"degree": [2, 3, 4]})).axes
    assert "maximum error" in [line.get_label() for line in axes.lines]


def test_bias_that_is_only_chance_is_left_out_except_from_csv():
    """Degree 9 follows sin(πx) to 1e-5, and a line misses it by √(1/2 − 3/π²)."""
    config = {"target": "sin(pi*x)", "noise": 0.2, "repeats": 200, "sampling": {"n": 20}}
    result = taylorfit.run(config | {"sweep": {"degree": [1, 9, 12]}})
    (bias,) = (line.get_ydata() for line in main_figure(result).axes[0].lines if line.get_label() == "bias")
    assert bias == pytest.approx([(0.5 - 3 / np.pi**2) ** 0.5, np.nan, np.nan], rel=0.02, nan_ok=True)
    assert "A bias is left out" in said(result) and errors_as("latex", result).count("&  &") == 2
    assert "bias_rms" in errors_as("csv", result) and ",," not in errors_as("csv", result)


NOISY = {"target": "sin(pi*x)", "noise": 0.1, "sampling": {"n": 12}}


@pytest.mark.parametrize(
    ("config", "true", "false"),
    [
        (
            NOISY | {"repeats": 30, "minimum_norm": "orthogonal", "sweep": {"degree": [1, 3, 5, 8, 11, 20, 80]}},
            "around degree 5 (RMSE 0.39), but is furthest at degree 11",
            "Evaluate this sum",
        ),
        ({"target": "exp(x)", "degree": 2, "sweep": {"ridge": [0, 1e2, 1e4, 1e6]}}, " 1 goes from", " 1 shrinks"),
        ({"target": "x^2", "degree": 2, "noise": 1, "sweep": {"sampling.n": [9, 99, "inf"]}}, "at n inf", "inf on"),
        ({"target": "exp(x)", "degree": 3, "fixed": {"c0": 2}}, "`fixed` holds the constant", "in the constant"),
        (NOISY | {"degree": 3, "optimizer": {"name": "lbfgs", "learning_rate": 1, "steps": 3}}, "ran out", "forecasts"),
    ],
    ids=["double descent", "ridge", "n", "fixed", "lbfgs"],
)
def test_sentences(config, true, false):
    text = said(taylorfit.run(config))
    assert true in text and false not in text
