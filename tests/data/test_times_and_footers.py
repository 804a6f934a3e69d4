"""Dates that look like arithmetic, clocks that read two ways, and rows that sum up the others."""

import numpy as np
import pytest
from click.testing import CliRunner

import taylorfit
from taylorfit.commands.group import taylorfit as command
from taylorfit.data.dataset import DataSpec
from taylorfit.data.reader import read_data
from taylorfit.errors import InputError

NAMED = "id,x,y\n" + "".join(f"{name},{x},{2 * x}.5\n" for x, name in enumerate("abcdef", 1))
DAYS = "date,m\n" + "".join(f"2024-03-{day:02},{day}\n" for day in range(1, 16))


def column(heading, cells):
    return f"{heading},v\n" + "".join(f"{cell},{n}\n" for n, cell in enumerate(cells.split("|")))


@pytest.mark.parametrize("labels", ["Mean|SD", "Mean|SEM|CV%", "S.D.|Average", "Std. Error", "Mean (n=6)|RSD|Total"])
def test_summaries_are_no_points(read, labels):
    data = read(NAMED + "".join(f"{label},3.5,7.5\n" for label in labels.split("|")))
    assert data.x.tolist() == [[1, 2, 3, 4, 5, 6]] and "below the data" in data.notes[0]


def test_rows_after_a_summary_are_another_table(read):
    content = NAMED + "Mean,3.5,7.5\nLOD,0.1,0.2\n"
    with pytest.raises(InputError, match="2 tables.*above 'Mean"):
        read(content)
    assert read(content, table=1).x.tolist() == [[1, 2, 3, 4, 5, 6]]
    assert read(content, table="all").x.tolist() == [[1, 2, 3, 4, 5, 6, 0.1]]
    assert read(content, x=("x",), y="y", where="id == 'Mean'").x.tolist() == [[3.5]]


@pytest.mark.parametrize(("rows", "count"), [("Max,7,14.5\n", 7), ("Max,6,12.5\n", 6), ("SD,7,1\nTX,8,2\n", 8)])
def test_a_name_that_could_label_a_summary(read, rows, count):
    assert len(read(NAMED + rows).y) == count


@pytest.mark.parametrize("date", ["2024-3-13", "2024/03/13", "13.3.2024", "13/03/2024", "3/13/2024", "'2024-3-13'"])
def test_a_date_that_reads_one_way(read, date):
    assert read(DAYS, where=f"date >= {date}").y.tolist() == [13, 14, 15]


@pytest.mark.parametrize("date", ["03/05/2024", "'03/05/2024'", "3-5-24", "2024-03", "2024-02-30", "'March 5'"])
def test_any_other_date_is_refused(read, date):
    with pytest.raises(InputError, match="2024-03-31"):
        read(DAYS, where=f"date >= {date}")


def test_typed_dates_are_no_arithmetic(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d.csv").write_text(DAYS)
    config = {"name": "d", "data": "d.csv", "degree": 1}
    assert taylorfit.run(config | {"center": "2024-3-5"}, out="results").coefficients["fitted"].tolist() == [5, 1]
    assert "11.0,12.0" in CliRunner().invoke(command, ["predict", "d", "--at", "2024-3-12", "--format", "csv"]).stdout
    assert CliRunner().invoke(command, ["predict", "d", "--at", "03/05/2024"]).exit_code == 2
    for arguments in (["predict", "d", "--at", "3"], ["export", "d", "--to", "python"]):
        assert "in days from 2024-03-01" in CliRunner().invoke(command, arguments).output
    for keys in ({"center": "2024-3-5 + 1"}, {"center": "c", "parameters": {"c": "2024-03-05"}}):
        with pytest.raises(InputError, match="date"):
            taylorfit.run(config | keys)


@pytest.mark.parametrize(
    ("heading", "cells", "x"),
    [
        ("t (mm:ss)", "00:00|00:30|01:00", [0, 30, 60]),
        ("t,v\nmin:s", "00:00|00:30|01:00", [0, 30, 60]),
        ("t (hh:mm)", "00:00|00:30|01:00", [0, 1800, 3600]),
        ("t", "00:00|00:30.5|01:00", [0, 30.5, 60]),
        ("t", "59:00|59:30|1:00:00", [0, 30, 60]),
        ("t", "0:00:00|2:00:00|0:00:00", [0, 7200, 0]),
        ("t", "12:00|11:00|10:00", [7200, 3600, 0]),
        ("t", "01.03.2024|02.03.2024|01.04.2024", [0, 1, 31]),
        ("t", "3/1/2024 6:00 PM|3/2/2024|3/13/2024 18:00", [0, 0.25, 12]),
    ],
)
def test_a_column_is_read_as_its_heading_and_cells_show(read, heading, cells, x):
    assert read(column(heading, cells)).x.tolist() == [x]


def test_a_typed_time_is_read_as_its_column_is(read):
    assert read(column("t (mm:ss)", "00:00|00:30|01:00"), where="t >= 0:30").x.tolist() == [[30, 60]]


@pytest.mark.parametrize(
    ("cells", "says"),
    [("09:00|18:00|08:00|11:00", "line 4.*falls back"), ("3/1/2024|3/2/2024|3/4/2024", "day or its month")],
)
def test_a_column_that_reads_two_ways_is_refused(read, cells, says):
    with pytest.raises(InputError, match=says):
        read(column("t", cells))


def test_each_curve_may_start_its_clock_again(read):
    data = read("g,t,v\na,09:00,1\na,10:00,2\nb,09:00,3\nb,10:00,4\n", by="g")
    assert [curve.x.tolist() for curve in data.curves] == [[[0, 3600]]] * 2


@pytest.mark.parametrize(("name", "key"), [("d.xlsx", "separator"), ("d.xlsx", "encoding"), ("d.npy", "decimal")])
def test_a_key_for_text_is_refused_elsewhere(tmp_path, name, key):
    with (tmp_path / name).open("wb") as file:
        np.save(file, np.eye(3, 2))
    with pytest.raises(InputError, match=f"data.{key} has no meaning"):
        read_data(DataSpec(tmp_path / name, **{key: "comma"}))


def test_a_mean_in_the_inputs_column_ends_a_table(tmp_path):
    (tmp_path / "m.csv").write_text("x,y\n0,1\n1,2\n2,3\nMean,2\n0,2\n1,4\n2,6\nMean,4\n")
    result = taylorfit.run({"data": {"file": str(tmp_path / "m.csv"), "table": 2}, "degree": 1})
    assert result.coefficients["fitted"].tolist() == [2, 2]
