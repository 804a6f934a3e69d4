"""What only a real process shows: pipes, locales, terminals, imports and Make."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "taylorfit"]
FIT = [*COMMAND, "run", "--target", "exp(x)", "--degree", "2"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_closed_pipe_is_quiet_and_the_result_is_stored():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*FIT, "--format", "csv"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
    assert Path("results/adhoc/latest/run.json").exists()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output_gets_one_line():
    with open("/dev/full", "w") as full:
        done = subprocess.run(FIT, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "error: cannot write to standard output: No space left on device\n")


def test_an_ascii_locale_loses_nothing():
    Path("d.csv").write_text("θ,Δ\n0,1\n1,3\n2,5.5\n", encoding="utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    subprocess.run([*COMMAND, "run", "--data", "d.csv", "--degree", "1"], env=ascii_only, check=True)
    shown = subprocess.check_output([*COMMAND, "show", "adhoc", "--format", "json"], env=ascii_only)
    assert json.loads(shown)["coefficients"][1]["term"] == "θ"


def test_a_path_that_is_not_text_gets_one_line():
    name = os.fsdecode(b"caf\xe9.csv")
    Path(name).write_text("x,y\n0,1\n1,3\n")
    done = subprocess.run([*COMMAND, "run", "--data", name, "--degree", "1"], capture_output=True)
    assert done.returncode
    assert done.stderr.startswith(b"error: ")
    assert done.stderr.count(b"\n") == 1


def test_a_plain_run_imports_no_heavy_library():
    done = subprocess.run([sys.executable, "-X", "importtime", *FIT[1:]], capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in modules
    assert not modules & {"rich", "scipy", "sklearn", "matplotlib", "polars", "autograd", "importlib.metadata"}


def test_long_work_shows_a_bar_on_a_terminal():
    script = """
import sys
from taylorfit.commands.printing import progress_bar
with progress_bar("[bold]work") as report:
    report(0.25)
    sys.stdin.read()
"""
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stderr=terminal, env=environment):
        os.close(terminal)
        seen = b""
        while b"25%" not in seen:
            seen += os.read(reader, 4096)
    os.close(reader)
    assert b"[bold]work" in seen


@pytest.mark.skipif(not shutil.which("make"), reason="needs Make")
def test_make_sweep_reruns_only_what_needs_it():
    def rerun():
        command = ["make", "-j2", "-f", ROOT / "Makefile", "sweep", "DIR=my configs", "ARGS=--format json", "READY="]
        printed = subprocess.check_output([*command, f"BIN={Path(sys.executable).parent}", "-s", "-O"], text=True)
        return sorted(json.loads(line)["name"] for line in printed.splitlines())

    folder = Path("my configs")
    folder.mkdir()
    (folder / "a formula.yaml").write_text("{target: x, degree: 1}")
    (folder / "file.yml").write_text("{data: d (1).csv, degree: 1}")
    (folder / "d (1).csv").write_text("x,y\n0,1\n1,3\n2,4\n")
    assert rerun() == ["a formula", "file"]
    assert rerun() == []
    (folder / "d (1).csv").write_text("x,y\n0,1\n1,3\n2,5\n")
    assert rerun() == ["file"]
    (folder / "a formula.yaml").write_text("{target: x, degree: 2}")
    assert rerun() == ["a formula"]
    shutil.rmtree("results/a formula")
    assert rerun() == ["a formula"]


@pytest.mark.parametrize("more", [[], ["--set", "sweep.start.x={from: 1, to: 7}", "--strict"]], ids=["one", "summary"])
def test_a_divergence_is_explained_once_wherever_errors_go(more):
    settings = ["objective=x^2", "start.x=1", "optimizer={name: gd, learning_rate: 1.5, steps: 4}"]
    command = [*COMMAND, "descent", *(f"--set={setting}" for setting in settings), *more]
    together = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    apart = subprocess.run(command, capture_output=True, text=True).stderr
    for text in (together, apart):
        assert "gd ended as diverged" in text and " ".join(text.split()).count("1.5 is above") == 1
