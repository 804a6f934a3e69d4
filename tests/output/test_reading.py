"""The polynomial as printed, read back and summed in 60 digits, has the error that is stated beside it."""

import random
import re
import shutil
import subprocess

import click
import mpmath
import numpy as np
import pytest

import taylorfit
from taylorfit.output.documents import latex_chunks, markdown_chunks
from taylorfit.output.terminal import terminal_view

TARGETS = {"tanh(x)": mpmath.tanh, "sin(20*x)": lambda x: mpmath.sin(20 * x), "exp(x)": mpmath.exp}
POINTS = 81


def printed(result, form):
    """The coefficients as text, and whether they are Chebyshev's."""
    if form == "terminal":
        lines = [line.split() for line in click.unstyle(terminal_view(result, 80)).splitlines()]
    elif form == "markdown":
        text = "".join(markdown_chunks(result)).replace("| closed_form ", "").replace("| remez ", "")
        lines = [line.replace("|", " ").split() for line in text.splitlines()]
        lines = [line[:1] + line[2:] if line and not line[0].startswith("T") else line for line in lines]
    else:
        text = re.sub(r" \\times 10\^", "e", "".join(latex_chunks(result)))
        lines = [re.sub(r"[${}&]", "", line).split() for line in text.splitlines()]
    chebyshev = [line[1] for line in lines if line and re.fullmatch(r"T\d+(\(x\))?", line[0])]
    powers = [line[1] for line in lines if line[1:] and re.fullmatch(r"1|x(\^\d+)?", line[0])]
    return chebyshev or powers[: len(result.coefficients)], bool(chebyshev)


def rms_error(texts, is_chebyshev, config):
    with mpmath.workdps(60):
        low, high = (mpmath.mpf(str(config["sampling"][end])) for end in ("low", "high"))
        values, errors = list(map(mpmath.mpf, texts)), []
        for x in mpmath.linspace(low, high, POINTS):
            angle = mpmath.acos(max(min((2 * x - low - high) / (high - low), 1), -1))
            fit = sum(value * (mpmath.cos(k * angle) if is_chebyshev else x**k) for k, value in enumerate(values))
            target = TARGETS[config["target"]](x)
            errors.append(float((fit - target) / (target if "weight" in config else 1)))
    return np.sqrt(np.mean(np.square(errors)))


def on_grid(target, degree, low, high, **keys):
    sampling = {"distribution": "grid", "low": low, "high": high, "n": POINTS}
    return {"target": target, "degree": degree, "sampling": sampling} | keys


def drawn():
    rng = random.Random(0)
    for _ in range(14):
        low = rng.choice([-1, 0.5, 3.25])
        yield on_grid(rng.choice(list(TARGETS)), rng.randint(1, 5), low, low + rng.choice([0.25, 0.5, 2]))


@pytest.mark.parametrize(
    "config",
    [
        on_grid("sin(20*x)", 5, 3.25, 3.3),
        on_grid("sin(20*x)", 9, 3.25, 3.3),
        on_grid("tanh(x)", 45, -8, 8, loss="max"),
        on_grid("exp(x)", 11, -1, 1),
        on_grid("exp(x)", 6, -41, -40, weight="relative"),
        *drawn(),
    ],
)
def test_the_printed_polynomial_has_the_stated_error(config):
    result = taylorfit.run(config)
    for form in ("terminal", "markdown", "latex"):
        assert rms_error(*printed(result, form), config) == pytest.approx(result.fits["train_rms"][0], rel=0.1), form


def test_six_digits_would_not_do_and_chebyshev_is_shown_only_where_needed():
    config = on_grid("sin(20*x)", 3, 3.25, 3.3)
    result = taylorfit.run(config)
    error = result.fits["train_rms"][0]
    assert rms_error([f"{value:.6g}" for value in result.coefficients["fitted"]], False, config) > 9 * error
    assert not printed(result, "terminal")[1]
    assert "cannot carry" in terminal_view(taylorfit.run(config | {"degree": 9}), 80)


def test_a_swept_auto_shows_the_degree_that_it_chose(tmp_path):
    (tmp_path / "d.csv").write_text("x,y\n" + "".join(f"{x},{x * x + 0.01 * (-1) ** x}\n" for x in range(-15, 15)))
    config = {"data": str(tmp_path / "d.csv"), "sweep": {"degree": [1, "auto", 2]}}
    taylorfit.run(config, out=tmp_path)
    result = taylorfit.load("adhoc", tmp_path)
    chosen = taylorfit.run({"data": config["data"], "degree": "auto"}).fits[0]["degree"]
    assert result.fits.values("chosen_degree") == [1, chosen, 2]
    assert f"auto ({chosen})" in terminal_view(result, 80)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_of_every_kind_of_result_compiles(tmp_path):
    (tmp_path / "d.csv").write_text("Δt_µs é 温°,y\n" + "".join(f"{x},{x % 3}\n" for x in range(12)), encoding="utf-8")
    labels = [{"name": "cg", "label": label} for label in ("[α] ^~&%$#_{}\\", '*ñ "<ü>" ☃')]
    results = [
        taylorfit.run({"target": "sin(θ)", "center": "pi/2", "degree": 2, "optimizer": labels}),
        taylorfit.run({"target": "exp(x)", "degree": 1, "sweep": {"sampling.n": [9, "inf"], "center": [0, "pi"]}}),
        taylorfit.run(on_grid("sin(20*x)", 9, 3.25, 3.3)),
        taylorfit.run({"data": str(tmp_path / "d.csv"), "degree": 2}),
        taylorfit.descent({"objective": "θ^2 + λ_1^4", "start": 1, "optimizer": {"learning_rate": 9, "steps": 9}}),
        taylorfit.advise({"target": "exp(θ)", "noise": 0.1, "sweep": {"degree": [1, 2]}}, 1),
        taylorfit.series("cos(θ*φ)", 2, "pi"),
    ]
    text = "\n".join("".join(latex_chunks(result, name)) for result in results for name in result.tables)
    body = re.sub(r"(?m)^%.*", "", text)
    assert body.isascii() and r"{\theta}-0.5\,{\pi}" in body and not re.search(r"(?<!\\)\bpi\b", body)
    page = f"\\documentclass{{article}}\\begin{{document}}\n{text}\\end{{document}}\n"
    (tmp_path / "page.tex").write_text(page, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "page.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1500:]
