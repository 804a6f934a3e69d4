"""Expressions, rows, tables, times and curves, from text of any size and from columns in memory."""

import os
import threading
from fractions import Fraction

import numpy as np
import pytest

from taylorfit.data.dataset import DataSpec
from taylorfit.data.reader import from_columns, read_data
from taylorfit.errors import InputError
from taylorfit.expression.tree import number

RUNS = "run,t,v (mV),e\nb,1,10,1\nD-1,2,20,1\nb,4,,2\nb,8,40,2\nD-1,0,50,0\n"
FIRST, SECOND = "0 1\n1 2\n2 4\n", "0 7\n1 8\n2 9\n"


@pytest.mark.parametrize(
    ("keys", "x", "y", "lines"),
    [
        ({"x": ("k/t",), "y": "`v (mV)`*e", "where": "t > 0"}, [4, 2, 0.5], [10, 20, 80], [2, 3, 5]),
        ({"x": ("t",), "y": "v", "where": "run == 'D-1'"}, [2, 0], [20, 50], [3, 6]),
        (
            {"x": ("t",), "y": "v*(t >= 2)", "where": "not 1 < t <= 2 and (e == 1 or run != 'D-1')"},
            [1, 8],
            [0, 40],
            [2, 5],
        ),
        ({"x": ("`2` + 1",), "y": 3, "sigma": "e", "where": "e > 0"}, [2, 3, 9], [10, 20, 40], [2, 3, 5]),
    ],
)
def test_text_and_arrays_choose_alike(read, keys, x, y, lines):
    keys = keys | {"parameters": (("k", number(4)),)}
    data = read(RUNS, **keys)
    assert (data.x.tolist(), data.y.tolist(), data.lines.tolist()) == ([x], y, lines)
    columns = {"run": ["b", "D-1", "b", "b", "D-1"], "t": [1, 2, 4, 8, 0], "v (mV)": [10, 20, None, 40, 50]}
    data = from_columns(columns | {"e": np.array([1, 1, 2, 2, 0])}, DataSpec(**keys))
    assert (data.x.tolist(), data.y.tolist(), (data.lines + 1).tolist()) == ([x], y, lines)


def test_an_expression_is_taken_from_the_decimals(read):
    data = read("t,v\n1700000000.1,1\n1700000000.3,2\n", x=("t - 1700000000",), y="v")
    assert list(map(Fraction, data.decimals()[0])) == [Fraction(1, 10), Fraction(3, 10)]


@pytest.mark.parametrize(
    ("content", "keys", "says"),
    [
        (RUNS, {"x": ("1/t",), "y": "v"}, "line 6, column '1/t': has no finite"),
        (RUNS, {"x": ("t",), "y": "v", "where": "run == b"}, "Text goes in quotes"),
        (RUNS, {"x": ("t",), "y": "v", "where": "t = 1"}, "write =="),
        (RUNS, {"x": ("t",), "y": "v", "where": "t"}, "must be a condition"),
        (RUNS, {"x": ("2*t",), "y": "v", "parameters": (("t", number(1)),)}, "both a column and a parameter"),
        ("x-axis,1,2\n0,1,5\n1,2,6\n", {"x": ("x-axis",), "y": 2}, "also the name of column 3"),
        ("day,v\n03/04/2021,1\n03/05/2021,2\n", {}, "day or its month"),
        ("day,v\n2021-02-27,1\n2021-02-30,2\n", {}, "line 3.*'2021-02-30'"),
        ("x,y\n" + "0.5,1\n" * 9 + '"0 ,223",2\n', {}, "line 11.*'0 ,223'"),
        ("x,y\n" + '"0,5",1\n' * 9 + '"0 ,223",2\n', {}, "line 11.*'0 ,223'"),
        ("x,y\n1,2\n2,3\n3,4\0\0005\n", {}, "line 4"),
        ("x y\n" + FIRST, {"table": 2}, "holds 1 table"),
    ],
)
def test_refusals(read, content, keys, says):
    with pytest.raises(InputError, match=says):
        read(content, **keys)


@pytest.mark.parametrize(
    ("above", "between"),
    [
        ("# run 1\n", "# run 2\n"),
        ("# x y\n# run 1\n", "\n\n# run 2\n"),
        ("", "# lamp off\n"),
        ("Sample A\nx y\n", "\nSample B\nx y\n"),
        ("Run 1\nx y\n", "Mean 2.3\nRun 2\nx y\n"),
        ("x y\n", "dark reference follows\n"),
    ],
)
def test_several_tables_are_listed_chosen_or_pooled(read, above, between):
    content = above + FIRST + between + SECOND
    with pytest.raises(InputError, match="2 tables.*data.table"):
        read(content)
    assert [read(content, table=table).y.tolist() for table in (1, 2, "all")] == [
        [1, 2, 4],
        [7, 8, 9],
        [1, 2, 4, 7, 8, 9],
    ]


def test_pooled_tables_are_joined_by_name(read):
    assert read("a b\n" + FIRST + "b a\n" + SECOND, table="all").y.tolist() == [1, 2, 4, 0, 1, 2]


@pytest.mark.parametrize("between", ["x y\n", "\n"])
def test_a_repeated_header_alone_keeps_one_table(read, between):
    assert read("x y\n" + FIRST + between + SECOND).y.tolist() == [1, 2, 4, 7, 8, 9]


def test_commas_in_a_header_over_aligned_columns(read):
    data = read("# time,applied load,strain\n0 1 5\n1 2 6\n", x=("time",), y="strain")
    assert (data.header, data.y.tolist()) == (("time", "applied load", "strain"), [5, 6])


@pytest.mark.parametrize(
    ("times", "x"),
    [
        (
            ["2024-03-01", "2024-02-28", "2024-03-01 06:00", "2024-03-02T01:00+01:00", "2025-02-28"],
            [2, 0, 2.25, 3, 366],
        ),
        (["23:59:00", "23:59:30.5", "00:00:10", "00:01:00", "00:02:00"], [0, 30.5, 70, 120, 180]),
        (["0:00:00", "12:00:00", "24:00:00", "100:00:00", "100:00:01"], [0, 43200, 86400, 360000, 360001]),
    ],
)
def test_times_count_from_the_earliest(read, times, x):
    data = read("when,v\n" + "".join(f"{time},1.5\n" for time in times))
    assert data.x.tolist() == [x] and "when counts in" in data.notes[0]


def test_dates_compare_as_dates(read):
    data = read("day,v\n2024-02-28,1\n2024-03-01 00:00,2\n2024-03-02,3\n", where="day <= 2024-03-01")
    assert data.y.tolist() == [1, 2]


def test_curves_by_group_and_by_column(read):
    found = read(RUNS, x=("t",), y=("v", "e"), by="run").curves
    assert [(*each.curve.values(), each.x[0].tolist(), each.y.tolist()) for each in found] == [
        ("b", "v", [1, 8], [10, 40]),
        ("b", "e", [1, 4, 8], [1, 2, 2]),
        ("D-1", "v", [2, 0], [20, 50]),
        ("D-1", "e", [2, 0], [1, 0]),
    ]


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (", ", "."), (";", ","), (" ", "."), ("\t", ",")])
def test_plain_numbers_are_rounded_as_python_rounds_them(read, separator, mark):
    rng = np.random.default_rng(0)
    cells = ["0.5"] * 8 + ["9007199254740993", "9007199254740993.000000000000000000001", "4.9e-324", "1" * 30]
    cells += [f"{rng.integers(1, 10**18)}.{rng.integers(10**18)}e{rng.integers(-330, 280)}" for _ in range(500)]
    content = "".join(f"{n}{separator}{cell.replace('.', mark)}\n" for n, cell in enumerate(cells))
    assert read(content).y.tolist() == list(map(float, cells))


def test_rows_that_are_short_and_long_by_turns_are_not_recut(read):
    with pytest.raises(InputError, match="line 10"):
        read("x,y\n" + "1.5,2.5\n" * 8 + "1.5\n2.5,3.5,4.5\n")


def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[FIRST], daemon=True).start()
    assert read_data(DataSpec(pipe)).y.tolist() == [1, 2, 4]


def test_a_group_without_numbers_keeps_its_place(read):
    data = read("g,x,y\nb,0,\na,1,2\nc,1,3\nA,2,4\na,2,5\n", by="g")
    assert [(each.curve["g"], each.y.tolist()) for each in data.curves] == [
        ("b", []),
        ("a", [2, 5]),
        ("c", [3]),
        ("A", [4]),
    ]
    assert "'a', 'A' in g look alike" in data.notes[-1]


@pytest.mark.parametrize("inputs", [["0", "1", "2"], ["2024-03-01", "2024-03-02", "2024-03-03"]])
@pytest.mark.parametrize("titles", [("Run 1", "Run 2"), ("Sample", "Dark")])
@pytest.mark.parametrize("label", ["", "a,"])
def test_titles_padded_to_the_width_of_a_sheet_part_tables(read, inputs, titles, label):
    content = "".join(
        f"{title},{',' * bool(label)}\n{'g,' * bool(label)}x,y\n" + "".join(f"{label}{x},{y}\n" for x in inputs) + ",\n"
        for title, y in zip(titles, (1.5, 2.5), strict=True)
    )
    with pytest.raises(InputError, match=f"2 tables.*{titles[0]}.*{titles[1]}"):
        read(content)
    assert read(content, table=2).y.tolist() == [2.5] * 3


@pytest.mark.parametrize("footer", ["Elapsed 12.5 s\n", "\nSlope 2.5 0.1\nR2 0.99 0.01\n"])
def test_a_footer_as_wide_as_the_table(read, footer):
    content = "x y z\n" + "0.5 1 2\n" * 6 + footer
    data = read(content)
    assert data.y.tolist() == [1] * 6 and "below the data" in data.notes[0]
    with pytest.raises(InputError, match="is not a number|2 tables"):
        read(content + "0.7 1 2\n")


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (FIRST + "\n\n" + SECOND, "starts over after a break, and the parts are pooled (line 6)"),
        ("# forward\n" + FIRST + "# reverse\n2 5\n1 3\n", "both sides of a comment as one table (line 5)"),
    ],
)
def test_doubtful_pooling_is_noted(read, content, says):
    assert says in read(content).notes[0]


def test_numbered_channels_over_units_are_a_header(read):
    content = "x-axis,1,2\nsecond,Volt,Volt\n0,1.5,5\n1,2.5,6\n2,3.5,7\n"
    with pytest.raises(InputError, match="also the name"):
        read(content, x=(1,), y=2)
    assert [each.curve["curve"] for each in read(content, y="all").curves] == ["1", "2"]


@pytest.mark.parametrize(("header", "keys"), [("", {}), ("when v\n", {}), ("day time v\n", {"x": ("day time",)})])
def test_a_date_and_its_time_in_two_cells(read, header, keys):
    rows = [f"2024-03-0{1 + step // 4} {step % 4 * 6:02}:00:00 {step}.5\n" for step in range(2, 9)]
    assert read(header + "".join(rows), **keys).x.tolist() == [[step / 4 for step in range(7)]]


def test_where_follows_a_clock_past_midnight(read):
    content = "t,v\n23:59:58,1\n23:59:59,2\n00:00:00,3\n00:00:01,4\n00:00:02,5\n"
    assert read(content, where="23:00 < t < 00:00:02").y.tolist() == [1, 2, 3, 4]


def test_every_column_of_a_plate(read):
    data = read('"t, s",A,A,B,C\n0,1,2,3,\n1,2,3,4,\n2,3,4,OVRFLW,\n', x=("t",), y="all")
    found = {each.curve["curve"]: each.y.tolist() for each in data.curves}
    assert found == {"A (column 2)": [1, 2, 3], "A (column 3)": [2, 3, 4], "B": [3, 4]}
    assert "leaves out 'C'" in data.notes[0]


def test_a_rating_after_the_numbers_is_no_summary(read):
    assert len(read("x,y,rating\n\n" + "1,2,good\n\n2,3,average\n\n3,4,poor\n\n" * 2).y) == 6
