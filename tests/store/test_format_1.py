"""Results stored in format 1 still open, print, plot and export.

The folders were written by the last version that stored only tables, and must never be made again by a later one.
"""

import csv
import html
import io
import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import taylorfit
from taylorfit.commands.group import taylorfit as command

STORED = Path(__file__).parent / "format-1"
FIT, GAP, SPREAD, LOSS = "The fit and its error", "by cause", "their uncertainty", "Loss against steps"
BEFORE_AFTER, STEPS = "before and after", "predicted and actual"
PICTURES = {
    "noise": [FIT, GAP, SPREAD],
    "limit": [FIT, GAP],
    "variables": [FIT, GAP, "The fit at the points"],
    "odd-terms": [FIT, GAP],
    "repeats": [FIT, GAP, SPREAD, "against degree"],
    "gd": [FIT, GAP, LOSS, BEFORE_AFTER],
    "two-engines": [FIT, GAP, LOSS, BEFORE_AFTER, "against degree", "against optimizer", "Over degree and optimizer"],
    "minimax": [FIT, GAP],
    "sigma": [FIT, GAP, SPREAD],
    "auto": [FIT, SPREAD],
    "descent-fit": [FIT, GAP, LOSS, BEFORE_AFTER, STEPS],
    "descent-objective": [LOSS, STEPS, "The path over the objective"],
    "advise": ["Bias against spread", "Every candidate"],
}
"""Words from the title of each picture."""
MAIN_TABLES = {"run": "coefficients", "descent": "trajectory", "advise": "candidates"}
TARGETS = dict.fromkeys(("noise", "limit", "repeats", "gd", "two-engines", "minimax", "sigma", "descent-fit"), np.exp)
TARGETS |= {"odd-terms": np.sin, "variables": lambda x, y: np.exp(x) * np.cos(y)}
CHOICES = {"repeats": {"degree": "2"}, "two-engines": {"degree": "1", "optimizer": "gd"}}


@pytest.fixture
def folder(name, tmp_path):
    """A copy, since a result names its data file by an absolute path."""
    shutil.copy(STORED / "points.csv", tmp_path)
    copy = shutil.copytree(STORED / name, tmp_path / name)
    for path in (copy / "run.json", copy / "config.yaml"):
        path.write_text(path.read_text("utf-8").replace("DATA_FOLDER", tmp_path.as_posix()), "utf-8")
    return copy


def cli(*words, status=0):
    done = CliRunner().invoke(command, list(map(str, words)), env={"COLUMNS": "200"}, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def record(folder):
    return json.loads((folder / "run.json").read_text("utf-8"))


def rows(path):
    return list(csv.DictReader(io.StringIO(path.read_text("utf-8"))))


def assert_same(found, written):
    """Columns that later versions add are let through."""
    assert len(found) == len(written) > 0
    for row, cells in zip(found, written, strict=True):
        for column, cell in cells.items():
            if cell in ("", "inf"):
                assert row[column] in (None, cell), column
            elif column in ("optimizer", "term", "status", "message", "basis"):
                assert row[column] == cell, column
            else:
                assert row[column] == float(cell), column


def report(folder):
    """The titles of the pictures, and the notes."""
    done = json.loads(cli("report", folder, "--format", "json").stdout)
    page = Path(done["path"]).read_text("utf-8")
    return html.unescape("\n".join(re.findall(r'<img alt="([^"]*)" src="data:image/svg', page))), done["notes"]


def exported(folder):
    """The function, once it is seen to be the stored polynomial, and what is stated about it."""
    choice = CHOICES.get(folder.name, {})
    options = [
        f"--optimizer={value}" if key == "optimizer" else f"--cell={key}={value}" for key, value in choice.items()
    ]
    stated = json.loads(cli("export", folder, "--to=python", "--name=f", "--format=json", *options).stdout)
    scope, facts = {}, record(folder)["facts"]
    exec(stated["code"], scope)
    terms = [row for row in rows(folder / "coefficients.csv") if choice.items() <= row.items()]
    for point in ([-0.7, 0.4], [0.1, 1.9], [0.9, 1.2]):
        place = dict(zip(facts["variables"], point, strict=False))
        value = math.fsum(float(row["fitted"]) * eval(row["term"].replace("^", "**"), dict(place)) for row in terms)
        assert scope["f"](*place.values()) == pytest.approx(value, rel=1e-13)
    assert " f(double x" in cli("export", folder, "--to=c", "--name=f", *options).stdout
    return scope["f"], stated


def test_every_folder_is_tested():
    assert {path.name for path in STORED.iterdir() if path.is_dir()} == set(PICTURES)


@pytest.mark.parametrize("name", PICTURES)
def test_it_opens_whole(folder):
    result, stored = taylorfit.load(folder), record(folder)
    assert stored["format"] == 1
    for key in ("kind", "name", "config", "notes"):
        assert result[key] == stored[key]
    assert stored["facts"].items() <= result.facts.items()
    for path in folder.glob("*.csv"):
        assert_same(list(result[path.stem]), rows(path))


@pytest.mark.parametrize("name", PICTURES)
def test_it_prints_in_each_format(folder):
    def show(form):
        return cli("show", folder, "--format", form).stdout

    stored, document = record(folder), json.loads(show("json"))
    for table in stored["tables"].keys() - {"history"}:
        assert_same(document[table], rows(folder / f"{table}.csv"))
    main = folder / f"{MAIN_TABLES[stored['kind']]}.csv"
    assert show("csv") == main.read_text("utf-8")
    tabulated = {line for line in (folder / "table.md").read_text("utf-8").splitlines() if line.startswith("|")}
    assert tabulated and tabulated <= set(show("markdown").splitlines())
    assert show("latex").count("\\\\\n") == 1 + len(rows(main))
    heading, *body = show("table").splitlines()
    assert heading.startswith(f"{stored['name']}: ") and stored["facts"]["subject"] in heading
    assert any(line.startswith("--") for line in body)


@pytest.mark.parametrize("name", PICTURES)
def test_its_report_has_every_picture(name, folder):
    titles, notes = report(folder)
    assert [words for words in PICTURES[name] if words not in titles] == notes == []


@pytest.mark.parametrize("name", TARGETS)
def test_it_exports_with_its_error(name, folder):
    function, stated = exported(folder)
    ranges = stated["range"].values() if name == "variables" else [stated["range"]]
    points = np.meshgrid(*(np.linspace(*ends, 201) for ends in ranges))
    if name == "sigma":
        assert stated["range"] == [-1, 1]
    largest = abs(function(*points) - TARGETS[name](*points)).max()
    assert largest <= stated["max_error"] <= 1.02 * largest


@pytest.mark.parametrize("name", ["auto"])
def test_without_a_target_the_error_is_against_the_labels(folder):
    function, stated = exported(folder)
    x, y, _ = np.loadtxt(STORED / "points.csv", delimiter=",", skiprows=1).T
    assert stated["largest_measured"] == pytest.approx(abs(function(x) - y).max(), rel=1e-9)


@pytest.mark.parametrize("name", ["descent-objective", "advise"])
def test_what_has_no_polynomial_is_not_exported(folder):
    assert "holds no polynomial" in cli("export", folder, "--to=c", status=2).stderr


@pytest.mark.parametrize("name", ["sigma", "auto"])
@pytest.mark.parametrize("content", [None, "x,y,s\n0,1,1\n1,2,1\n2,5,1\n3,9,1\n4,9,1\n"], ids=["gone", "changed"])
def test_it_serves_without_its_data_file(folder, content):
    data = folder.parent / "points.csv"
    data.unlink()
    if content:
        data.write_text(content)
    assert_same(list(taylorfit.load(folder).coefficients), rows(folder / "coefficients.csv"))
    assert "fitted" in cli("show", folder).stdout
    titles, notes = report(folder)
    cause = "has changed" if content else "has moved"
    assert SPREAD in titles and FIT not in titles and cause in " ".join(notes)
    _, stated = exported(folder)
    assert stated["max_error"] is None and cause in " ".join(stated["notes"])


@pytest.mark.parametrize("name", ["sigma"])
def test_a_full_page_outlives_its_data_file(folder):
    cli("report", folder)
    page = folder / "report.html"
    full = page.read_bytes()
    (folder.parent / "points.csv").write_text("x,y\n0,1\n")
    assert "earlier is kept" in cli("report", folder).stderr
    assert CliRunner().invoke(command, ["report", str(folder), "-o", str(page)]).exit_code == 2
    assert page.read_bytes() == full
