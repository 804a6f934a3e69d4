"""Workbooks and NumPy arrays."""

import datetime
import json
from fractions import Fraction

import numpy as np
import openpyxl
import pytest
from click.testing import CliRunner

from taylorfit.commands.group import taylorfit
from taylorfit.data.dataset import DataSpec
from taylorfit.data.reader import read_data
from taylorfit.errors import InputError

TABLE = [["x", "y"], [950, 1.234], [1.2, -3]]


@pytest.fixture
def workbook(tmp_path):
    def read(sheets, **keys):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "d.xlsx")
        return read_data(DataSpec(tmp_path / "d.xlsx", **keys))

    return read


@pytest.fixture
def array(tmp_path):
    def read(values, **keys):
        np.save(tmp_path / "d.npy", values)
        return read_data(DataSpec(tmp_path / "d.npy", **keys))

    return read


def test_a_workbook_with_a_title_dates_gaps_and_totals(workbook):
    day = datetime.date(2024, 3, 3)
    rows = [["Calibration"], [], [None, "day", "load", "response"], [None, None, "kN", "mV"]]
    rows += [[None, day, 950, 1.234], [None, day, 2, None], [None, day, "1,5", 0.1], [None, "Total", 953.5, 1.334]]
    data = workbook({"About": [["Read me"]], "Data": rows})
    assert (data.x_names, data.y_name) == (("load",), "response")
    assert data.decimals() == [["950", "1.5"], ["1.234", "0.1"]]
    assert all(part in " ".join(data.notes) for part in ["'Data'", "missing value (row 6)", "Total"])


@pytest.mark.parametrize(("gap", "is_named"), [("=A4^2", True), (None, False)])
def test_unsaved_formulas_are_named_as_the_cause_of_gaps(workbook, gap, is_named):
    assert ("formulas" in " ".join(workbook({"A": [*TABLE, [3, gap]]}).notes)) == is_named


@pytest.mark.parametrize("name", ["d.xlsx", "d.npy"])
def test_exact_fits_through_the_command(tmp_path, workbook, array, name):
    rows = [[x, 2 - 3 * x + x**3 / 4] for x in range(1, 7)]
    for data in (workbook({"A": rows}), array(rows)):
        assert {type(number) for column in data.decimals() for number in column} == {str}
    options = ["--data", str(tmp_path / name), "--degree", "3", "--format", "json", "--out", str(tmp_path)]
    done = CliRunner().invoke(taylorfit, ["run", *options], catch_exceptions=False)
    assert [row["fitted"] for row in json.loads(done.stdout)["coefficients"]] == [2, -3, 0, 0.25]


def test_stored_numbers_ignore_the_decimal_mark(workbook):
    assert workbook({"A": TABLE}, decimal="comma").y.tolist() == [1.234, -3]


@pytest.mark.parametrize("sheet", ["b", 2])
def test_a_sheet_is_chosen_by_name_or_number(workbook, sheet):
    assert workbook({"A": TABLE, "B": [[7, 8]]}, sheet=sheet).y.tolist() == [8]


@pytest.mark.parametrize(
    ("sheets", "keys", "says"),
    [
        ({"A": TABLE, "B": TABLE}, {}, "'A', 'B'.*data.sheet"),
        ({"A": TABLE}, {"sheet": "C"}, "no sheet 'C'"),
        ({"A": [["x", "y"], [1, "=A2^2"]]}, {}, "formulas with no saved value"),
        ({"A": [["a", "b"], [1, "=A2^2"]]}, {}, "formulas with no saved value"),
        ({"A": []}, {}, "holds no data"),
        ({"A": [*TABLE, [3, "4.O"]]}, {}, "sheet 'A': row 4, column 'y': '4.O'"),
        ({"A": [*TABLE, [3, datetime.date(2024, 5, 1)]]}, {}, "row 4.*2024-05-01"),
        ({"A": [*TABLE, [3, True]]}, {}, "row 4.*True"),
    ],
)
def test_workbook_refusals(workbook, sheets, keys, says):
    with pytest.raises(InputError, match=says):
        workbook(sheets, **keys)


@pytest.mark.parametrize("name", ["d.xlsx", "d.npy"])
@pytest.mark.parametrize("content", [b"", b"x,y\n1,2\n", b"PK\x03\x04junk", b"\x93NUMPY\x01\x00\x02\x00{("])
def test_junk_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="cannot be read as"):
        read_data(DataSpec(tmp_path / name))


def test_an_array_keeps_its_binary_values(array):
    data = array([[0.1, 2], [np.nan, 3], [1e-300, 4]])
    assert list(map(Fraction, data.decimals()[0])) == [Fraction(0.1), Fraction(1e-300)]
    assert data.notes == ("Left out 1 row with a missing value (row 2).",)


def test_an_array_may_lie_on_its_side_or_have_names(array):
    assert array([[1, 2, 3], [4, 5, 6]]).y.tolist() == [4, 5, 6]
    named = np.array([("a", 1, 2.5)], dtype=[("id", "U1"), ("Y", ">i4"), ("X", "f4")])
    assert array(named).decimals() == [["2.5"], ["1"]]


@pytest.mark.parametrize(
    ("values", "keys", "says"),
    [
        ([1.0, 2.0], {}, r"shape \(2,\)"),
        ([[1j, 2]], {}, "not real numbers"),
        (np.array([[{}, 2]], object), {}, "cannot be read"),
        ([[1, 2], [3, np.inf]], {}, "row 2.*finite"),
        ([[1, 2, 1], [3, 4, 1], [5, 6, -1]], {"sigma": 3}, "row 3.*positive"),
    ],
)
def test_array_refusals(array, values, keys, says):
    with pytest.raises(InputError, match=says):
        array(values, **keys)
