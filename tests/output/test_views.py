import re

import click
import pytest

import taylorfit
from taylorfit.config.load import load_descent
from taylorfit.output.formats import document_chunks
from taylorfit.output.terminal import terminal_view
from taylorfit.study.descent import run_descent

HALF_NORMAL = {"target": "exp(x)", "degree": 2, "sampling": {"distribution": "half_normal"}}
GRID = {"target": "exp(x)", "degree": 2, "sampling": {"distribution": "grid", "n": 21}}
FIVE_VARIABLES = {
    "target": "exp(alpha + beta) * c + d * q",
    "degree": 2,
    "center": {"alpha": 1234.5e-3, "beta": -2, "c": 0, "d": 0, "q": 3},
    "sampling": {
        "n": 100,
        "variables": {name: {"distribution": "uniform"} for name in ("alpha", "beta", "c", "d", "q")},
    },
}


def view(config, width=80):
    return click.unstyle(terminal_view(taylorfit.run(config), width))


def prose(config):
    return " ".join(view(config).split())


@pytest.mark.parametrize(
    "config",
    [
        GRID | {"degree": 20},
        GRID
        | {"optimizer": ["closed_form", "cg", {"name": "gd", "learning_rate": 9, "steps": 20, "label": "long " * 9}]},
        GRID | {"noise": 0.1, "repeats": 20},
        GRID | {"target": "0"},
        GRID | {"target": "abs(x)/x", "sampling": {"n": 20}},
        GRID | {"sweep": {"center": [0, 0.5, 1], "degree": {"from": 0, "to": 14}}},
        FIVE_VARIABLES,
    ],
)
def test_a_view_fits_its_width(config):
    result = taylorfit.run(config)
    for width in (60, 80, 140):
        lines = click.unstyle(terminal_view(result, width)).splitlines()
        assert max(map(len, lines)) <= width
        assert len(lines) < 120


def test_the_first_run_leads_with_the_gap_and_blames_truncation():
    lines = view(HALF_NORMAL).splitlines()
    assert lines[2].split()[:6] == ["term", "fitted", "Taylor", "gap", "main", "cause"]
    text = prose(HALF_NORMAL)
    assert "mostly truncation, which more data will not close" in text
    assert "to the limit, -1.475, not to Taylor's 1." in text
    assert "with std 0.5" in text


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"target": "x^2"}, "no gap to explain"),
        ({"target": "x^2", "noise": 1}, "mostly noise"),
        ({"target": "x^2", "noise": 1, "repeats": 50}, "scatter between repeats"),
        ({"target": "x^2", "ridge": 5}, "the ridge moves"),
        ({"target": "x^2", "optimizer": {"name": "gd", "learning_rate": 0.1, "steps": 3}}, "did not reach"),
        ({"optimizer": {"name": "gd", "learning_rate": 0.1, "steps": 3}}, "monomial basis, rate 0.1, 3 steps"),
        ({"target": "abs(x)"}, "no Taylor coefficient to compare with in x and x^2"),
        ({"terms": [1, 2]}, "with all terms"),
        ({"sampling": {"distribution": "exponential"}}, "Without a limit"),
    ],
)
def test_the_verdict_names_the_cause(changes, words):
    assert words in prose(GRID | changes)


def test_a_shrinking_window_shows_the_orders_that_theory_gives():
    window = {"parameters": {"h": 1}, "sampling": {"low": "-h", "high": "h", "n": "inf"}}
    text = prose(GRID | window | {"sweep": {"parameters.h": [0.1, 0.01, 0.001]}})
    assert re.findall(r"about as (h\^[\d.]+)", text) == ["h^4.0", "h^2.0", "h^2.0"]


def test_more_data_levels_off_at_the_limit():
    text = prose(HALF_NORMAL | {"sweep": {"sampling.n": [100, 1000, 10000, "inf"]}})
    assert "x levels off at the limit, -1.475" in text
    assert "approaches Taylor's" not in text


def test_coefficients_can_run_away_while_the_error_falls():
    sampling = {"low": -0.9, "high": -0.5, "n": "inf"}
    text = prose({"target": "log(1+x)", "sampling": sampling, "sweep": {"degree": {"from": 2, "to": 8}}})
    assert "x grows away from Taylor's" in text
    assert "lowest at degree 8, but the largest gap in the terms that all fits share is least at degree 2" in text


def test_a_data_file_shows_its_columns_and_names_stay_text(tmp_path):
    path = tmp_path / "d.csv"
    path.write_text("load,<b>$5%|[red]\n" + "".join(f"{x},{2 * x + (-1) ** x}\n" for x in range(30)))
    result = taylorfit.run({"data": str(path), "degree": 1, "optimizer": {"name": "cg", "label": "<b>$5%|[a]_"}})
    text = " ".join(click.unstyle(terminal_view(result, 80)).split())
    assert "Fitted <b>$5%|[red] against load, on the 30 rows of d.csv" in text
    assert all(title in text for title in ("std error", "estimate", "95% from", "residual std", "R^2"))
    assert "so it may be read as Taylor's coefficients" in text
    assert r"| &lt;b&gt;\$5%\|\[a\]\_ |" in b"".join(document_chunks([result], "markdown")).decode()


def test_latex_sets_terms_and_numbers_as_mathematics_and_labels_as_text():
    optimizers = ["closed_form", {"name": "cg", "label": r"\input{a}&5%"}]
    result = taylorfit.run(GRID | {"target": "x^2/10^7", "optimizer": optimizers})
    text = b"".join(document_chunks([result], "latex")).decode()
    assert r"closed\_form & $x^{2}$ & $1 \times 10^{-7}$" in text
    assert r"\textbackslash{}input\{a\}\&5\%" in text


@pytest.mark.parametrize(
    ("rate", "words"),
    [
        # On x^2, a step of gd gains 4*rate*x^2 to first order and gives back 4*rate^2*x^2.
        (0.25, "never overtakes the slope: it takes back at most 25% of"),
        (1.5, "first overtakes the slope at step 1, where it adds 9 against a gain of 6"),
    ],
)
def test_a_descent_is_thinned_and_says_where_curvature_wins(rate, words):
    optimizer = {"name": "gd", "learning_rate": rate, "steps": 200}
    result = run_descent(load_descent({"objective": "x^2", "start": {"x": 1}, "optimizer": optimizer}))
    text = click.unstyle(terminal_view(result, 80))
    assert words in " ".join(text.split())
    assert len(text.splitlines()) < 35


def test_a_sweeps_verdict_reports_a_tie():
    # Across both windows 1 + x grows fivefold, so the errors of log(1 + x) are the same.
    sampling = {"low": "low", "high": "5*low + 4", "n": "inf"}
    text = prose({"target": "log(1+x)", "sampling": sampling, "degree": 12, "sweep": {"parameters.low": [0, -0.9]}})
    assert "is a tie, at parameters.low 0 and at parameters.low -0.9." in text and "lowest" not in text
    assert "more data over the same range will not close" in text
