import csv
import io
import json
import math
import os
import re
from pathlib import Path

import click
import pytest

import taylorfit
from taylorfit.commands.group import COMMANDS
from taylorfit.commands.group import taylorfit as group

DOCS = Path(__file__).parents[2] / "docs"
LINE = "{target: exp(x), degree: 1, sampling: {distribution: uniform, n: inf}}"
LINE_COEFFICIENTS = [math.sinh(1), 3 / math.e]
DIVERGING = "--set 'optimizer={name: gd, learning_rate: 5, steps: 50}'"


def test_run_prints_and_stores_a_repeatable_result(cli):
    document = json.loads(cli("run - --format json", config=LINE).stdout)
    assert [row["fitted"] for row in document["coefficients"]] == pytest.approx(LINE_COEFFICIENTS, rel=1e-12)
    folder = Path(document["path"])
    assert folder == Path("results/adhoc/latest").resolve()
    assert {"coefficients.csv", "fits.csv", "table.md", "config.yaml", "run.json"} <= set(os.listdir(folder))
    assert json.loads(cli(f"run {folder}/config.yaml --format json").stdout)["path"] == document["path"]


@pytest.mark.parametrize("form", ["table", "csv", "json", "markdown", "latex"])
@pytest.mark.parametrize(
    "command",
    [
        "run -",
        "run - --set 'sweep={sampling.n: [10, 100, inf], target: [-x^2, \"2\", exp(x)]}'",
        "descent - --set 'optimizer=[gd, newton]'",
        "advise - --term 1 --set sampling.n=20 --set noise=0.1 --set 'sweep.degree=[1, 2]'",
    ],
)
def test_show_prints_what_the_command_printed(cli, command, form):
    first = cli(f"{command} --format {form}", config=LINE)
    again = cli(f"show adhoc --format {form}")
    assert (again.stdout, again.stderr) == (first.stdout, first.stderr)


def test_each_command_and_question_has_its_own_folder(cli):
    config = "{target: exp(x), degree: 2, noise: 0.1, optimizer: gd, sweep: {sampling.n: [20]}}"
    for command in ("run -", "descent -", "advise - --term 0", "advise - --term 1"):
        cli(command, config=config)
    runs = json.loads(cli("list --format json").stdout)["runs"]
    assert [run["kind"] for run in runs] == ["advise", "advise", "descent", "run"]
    assert all(run["id"] in cli("list").stdout for run in runs)


def test_several_configs_give_a_name_column_or_an_object_a_line(cli):
    Path("a.yaml").write_text(LINE)
    Path("b.yaml").write_text(LINE)
    rows = list(csv.reader(io.StringIO(cli("run a.yaml b.yaml --format csv").stdout)))
    assert [row[0] for row in rows] == ["name", "a", "a", "b", "b"]
    lines = cli("run a.yaml b.yaml --format json").stdout.splitlines()
    assert [json.loads(line)["name"] for line in lines] == ["a", "b"]


@pytest.mark.parametrize("bad", ["{target: x, degre: 1}", "{target: log(x), degree: 1}"])
def test_one_refused_config_stores_none(cli, bad):
    Path("good.yaml").write_text(LINE)
    Path("bad.yaml").write_text(bad)
    done = cli("run good.yaml bad.yaml", 2)
    assert "bad.yaml" in done.stderr
    assert not done.stdout
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("options", "status"),
    [
        (DIVERGING, 1),
        (f"{DIVERGING} --set 'sweep.degree=[1, 2]'", 0),
        (f"{DIVERGING} --set 'sweep.degree=[1, 2]' --strict", 1),
        ("--set 'optimizer={name: gd, learning_rate: 0.1, steps: 1}'", 0),
        ("--set 'optimizer={name: gd, learning_rate: 0.1, steps: 1}' --strict", 1),
        ("--strict", 0),
    ],
)
def test_exit_status(cli, options, status):
    cli(f"run - {options}", status, LINE)
    assert Path("results/adhoc/latest/fits.csv").exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run", "Give a config"),
        ("rnu", "taylorfit run"),
        ("fit.yaml", "taylorfit run fit.yaml"),
        ("run missing.yaml", "missing.yaml"),
        ("show nothing", "no result named nothing"),
        ("series x --order 1 --center x=1,x=2", "--center"),
        ("advise --target x --term 1 --tolerance nan", "positive"),
        ("advise --target x --term 1 --degree 999", "100"),
    ],
)
def test_bad_usage(cli, line, words):
    assert words in cli(line, 2).stderr
    assert not os.listdir()


def test_an_interruption_has_its_own_status(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("taylorfit.commands.compute.run_experiment", interrupt)
    assert "interrupted" in cli("run -", 130, LINE).stderr


def test_a_dry_run_lists_cells_and_writes_nothing(cli):
    line = "run - --dry-run --set 'sweep.degree=[1, 3]'"
    cells = json.loads(cli(f"{line} --format json", config=LINE).stdout)["cells"]
    assert [(cell["degree"], cell["term_count"], cell["n"]) for cell in cells] == [(1, 2, "inf"), (3, 4, "inf")]
    assert "2 cells" in cli(line, config=LINE).stdout
    assert not os.listdir()


def test_samples_and_repeats_are_saved_and_kept(cli):
    config = "{target: x^2, degree: 1, sampling: {distribution: grid, low: 0, high: 2, n: 3}}"
    cli("run - --save-samples", config=config)
    cli("run -", config=config)
    assert Path("results/adhoc/latest/samples.csv").read_text() == "x,value\n0.0,0.0\n1.0,1.0\n2.0,4.0\n"
    cli("run - --save-repeats --set repeats=5 --set noise=1", config=config)
    assert len(Path("results/adhoc/latest/repeats.csv").read_text().splitlines()) == 1 + 5 * 2


@pytest.mark.parametrize(
    ("arguments", "taylor"),
    [
        ("-x^2 --order 2", [0, 0, -1]),
        ("--order 1 -sinh(x)", [0, -1]),
        ("x^2 --order 1 --center -3", [9, -6]),
        ("x*y --order 1 --center 'x=max(2, 1), y=3'", [6, 3, 2]),
    ],
)
def test_series(cli, arguments, taylor):
    rows = json.loads(cli(f"series {arguments} --format json").stdout)["coefficients"]
    assert [row["taylor"] for row in rows] == taylor
    assert not os.listdir()


def test_advise_needs_no_degree_and_its_advice_runs(cli):
    assert "advised.yaml" in cli("advise - --term 1", config="{target: exp(x), noise: 0.01}").stdout
    cli("run results/adhoc/latest/advised.yaml")


def test_init_gives_a_config_that_runs_and_overwrites_nothing(cli):
    cli("init first.yaml")
    assert Path("first.yaml").read_text(encoding="utf-8") == cli("init").stdout
    assert "exists" in cli("init first.yaml", 2).stderr
    cli("run first.yaml")
    assert "target" in json.loads(cli("schema").stdout)["properties"]


def test_python_gives_the_same_tables_and_writes_only_when_asked(cli):
    Path("line.yaml").write_text(LINE)
    result = taylorfit.run("line.yaml")
    assert os.listdir() == ["line.yaml"]
    assert list(result["coefficients"]) == json.loads(cli("run line.yaml --format json").stdout)["coefficients"]
    stored = taylorfit.run({"target": "x"}, overrides={"degree": 2}, out="kept")
    assert json.loads(cli("show adhoc --out kept --format json").stdout) == stored.to_dict()
    assert taylorfit.series("exp(x)", 2).coefficients["taylor"].tolist() == [1, 1, 0.5]
    with pytest.raises(taylorfit.InputError):
        taylorfit.run({"target": "x"})


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in ("export", "report")])
def test_the_reference_has_every_option(name):
    page = (DOCS / "commands.md").read_text(encoding="utf-8")
    command = group.get_command(click.Context(group), name)
    flags = {option.opts[0] for option in command.params if isinstance(option, click.Option)}
    assert f"| `{name}" in page or f"| [`{name}`]" in page
    assert flags <= set(re.findall(r"`(--[a-z-]+)", page))


def test_the_reference_has_every_column(cli):
    page = (DOCS / "results.md").read_text(encoding="utf-8")
    run = json.loads(cli("run --target x --degree 1 --set repeats=2 --format json").stdout)
    descent = json.loads(cli("descent - --set optimizer=gd --format json", config=LINE).stdout)
    assert {*run["coefficients"][0], *run["fits"][0], *descent["trajectory"][0]} <= set(re.findall(r"`(\w+)`", page))
