"""Text files as people save them. Each case runs through the row-by-row reader and through the bulk one."""

import hashlib
import random
import subprocess
import sys
from fractions import Fraction

import pytest
from flint import arb

from taylorfit.data import tables
from taylorfit.data.dataset import DataSpec
from taylorfit.data.reader import read_data
from taylorfit.errors import InputError

X, Y = [-1.5, 0.25, 1200.0], [0.223, 1.284, -3.0]
ROWS = "-1.5,0.223\n0.25,1.284\n1200,-3\n"
ALIGNED = "  -1.5   0.223\n  0.25   1.284 \n  1200  -3\n"
GERMAN = "-1,5;0,223\n0,25;1,284\n1200;-3\n"


@pytest.fixture(params=["small", "large"])
def read(request, tmp_path, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(tables, "SMALL_FILE", 0)

    def read(content, **keys):
        path = tmp_path / "d.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_data(DataSpec(path, **keys))

    return read


def each_row(template):
    return "".join(template.format(*row.split(",")) + "\n" for row in ROWS.split())


ORDINARY = {
    "no header": ROWS,
    "no final line end": "x,y\n" + ROWS.strip(),
    "title, BOM, CRLF": ("\ufeffCalibration, 3 March\n\nX,Y\n" + ROWS + ",\n\n").replace("\n", "\r\n"),
    "old Mac line ends": ("x,y\n" + ROWS).replace("\n", "\r"),
    "title without header": "Calibration of 03.04.2024\n" + ROWS,
    "date without header": "2024-03-04\n" + ROWS,
    "metadata": "Gain,10\nRange,0,10\nDate,2024-01-01\n\nload,response\n" + ROWS,
    "metadata without header": "Gain:,10\n" + ROWS,
    "reversed": "Y,X\n" + each_row("{1},{0}"),
    "names with units": "y (mV),x [kN]\n" + each_row("{1},{0}"),
    "units row": "y,x\n1/s,10^3 kg\n" + each_row("{1},{0}"),
    "group row": "output,input\ny,x\n" + each_row("{1},{0}"),
    "name with a digit": "2theta,I0\n" + ROWS,
    **{f"header {names}": f"{names}\n{ROWS}" for names in ["2θ,I", "E,3He", "x,10 K", "a,=1+1", "13C,1H", "T,5%"]},
    "units row with a 1": "k,y\n1/cm,1\n" + ROWS,
    "aligned units row with a 1": "y x\n1 mV\n" + each_row("{1} {0}"),
    "units after a slash": "y/mV,x/kN\n" + each_row("{1},{0}"),
    "R's row names": '"load" "response"\n' + each_row('"a b" {0} {1}'),
    "R's row names and a factor": '"x","y","kind"\n' + each_row('"7",{0},{1},"a"'),
    "R's row names, unquoted": "y x\n1 0.223 -1.5\n2 1.284 0.25\n3 -3 1200\n",
    "remarks under a commented header": "# x y\n" + each_row("{0} {1}\n# lamp replaced") + "# B V\n",
    "remark on the last point": "x,y,note\n" + ROWS.strip() + ",max\n",
    "category in the last column": "x,y,kind\n" + each_row("{0},{1},raw").removesuffix("raw\n") + "mean\n",
    "commented header": "# made today\n# y x\n" + each_row("{1} {0}"),
    "commented header over commas": "# y x\n" + each_row("{1},{0}"),
    "savetxt header": "# y,x\n" + each_row("{1},{0}"),
    "decimal commas": "x;y\n" + GERMAN,
    "decimal commas without header": GERMAN,
    "decimal commas, aligned": ALIGNED.replace(".", ","),
    "decimal commas, tabs": GERMAN.replace(";", "\t"),
    "decimal commas, quoted": "x,y\n" + '"-1,5","0,223"\n"0,25","1,284"\n1200,-3\n',
    "Excel's hint": "sep=;\nx;y\n" + GERMAN,
    "thousands points": "x;y\n" + GERMAN.replace("1200", "1.200,0"),
    "thousands spaces": "x;y\n" + GERMAN.replace("1200", "1\u00a0200"),
    "thousands commas": "x,y\n" + ROWS.replace("1200", '"1,200.00"'),
    "aligned": "# run 4\n  x  y\n------\n" + ALIGNED + "# done\n",
    "aligned names with blanks": "applied load   cell response\n" + ALIGNED,
    "aligned names with units": "y (mV) x (kN)\n" + each_row("{1} {0}"),
    "labelled header": "Data: 1 Response (y)\n 3 Observations\nB0 0.67 0.1\n\nData:  y  x\n" + each_row(" {1} {0}"),
    "tabs as padding": "y\t\tx\n0.223\t-1.5\n1.284\t0.25\n-3\t\t1200\n",
    "tabs as padding in the header": "y\t\tx\n" + each_row("{1}\t{0}"),
    "blanks in the header, tabs below": "y x\n" + each_row("{1}\t{0}"),
    "padded": "x , y \n" + each_row(" {0} , {1} "),
    "quoted": '"x","y"\n' + each_row('"{0}","{1}"'),
    "trailing separator": "x,y,\n" + each_row("{0},{1},"),
    "trailing separator below the header only": "x,y\n" + each_row("{0},{1},"),
    "index": ",load,response\n" + each_row("7,{0},{1}"),
    "pandas' own names": ",0,1\n" + each_row("7,{0},{1}"),
    "dates and text": "day,load,who,response\n" + each_row('2024-01-02 10:00,{0},"Doe, J.",{1}'),
    "numbers in remarks": "a,b,note\n" + each_row("{0},{1},run 12345 of 45678"),
    "remark over two lines": "x,y,note\n" + each_row('{0},{1},"one\n5,6,two"'),
    "ditto marks": "x,y,note\n" + each_row('{0},{1},"'),
    "inch marks": "x,y,note\n" + each_row('{0},{1},5" pipe'),
    "comment after a row": "x y\n" + each_row("{0} {1} # checked 3 times"),
    "commented row with a label": "id,x,y\n#b,9,9\n" + each_row("a,{0},{1}\n#b,9,9"),
    "typographic minus": ROWS.replace("-", "−"),
    "Fortran": "-0.15D+01 2.23d-1\n.25 1.284E0\n1200. -3.\n",
    "Markdown": "```\n| y | x |\n|---|---|\n" + each_row("| {1} | {0} |") + "```\n",
}


@pytest.mark.parametrize("content", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_files_give_the_same_points(read, content):
    data = read(content)
    assert (data.x.tolist(), data.y.tolist()) == ([X], Y)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("x,y\n#N/A,1\n2,\n" + ROWS + "NaN,3\n4,-\n", "4 rows with a missing value (lines 2, 3, 7, 8)"),
        ("x y\n" + ALIGNED + "7\n", "1 row with a missing value (line 5)"),
        ("x\ty\tz\n7\t\t5\n" + each_row("{0}\t{1}"), "1 row with a missing value (line 2)"),
        ("x,y\n" + ROWS + "Total,7\n", "line 5 below the data: 'Total,7'"),
        ("id,x,y\n" + each_row("a,{0},{1}") + "\nSum,7,8\n", "'Sum,7,8'"),
        ("x,y,\n" + each_row("{0},{1},") + "\n4,9.25,mean\n", "line 6 below the data: '4,9.25,mean'"),
        ("x,y\n" + ROWS + "4,9.25,mean\n7,8,max\n", "lines 5, 6 below the data"),
        ("Run 4\n" + ALIGNED, "line 1 for a title: 'Run 4'"),
        ("Run 4 of 5\n" + ALIGNED, "line 1 for a title"),
        ("# T R\n" + ALIGNED.replace("\n", "\n# T R\n", 1), "one table (line 3)"),
        ("x,y\n" + ROWS + "Exported by the logger\n", "Exported"),
        ("x,y\nm,s\n" + ROWS.replace("\n", "\nx,y\nm,s\n", 1), "one table (lines 4, 5)"),
        ("x,y\nkN,mV\n" + ROWS, "line 2 below the header"),
        ("id,x,y\n" + each_row("a,{0},{1}").replace("\n", "\n#2,7,8\n", 1), "like a comment (line 3)"),
    ],
)
def test_what_is_left_out_is_noted(read, content, says):
    data = read(content)
    assert (data.x.tolist(), data.y.tolist()) == ([X], Y)
    assert says in " ".join(data.notes)


@pytest.mark.parametrize("header", ["x,y\n", "load,response\n", ""])
@pytest.mark.parametrize("place", [0, 2, 3])
@pytest.mark.parametrize(
    "row",
    [
        "3,4.O",
        "O.5,4",
        "l.5,1..5",
        "1O,2O",
        "abc,4",
        "1,abc",
        "1,2^3",
        "3.O,4.O",
        "3,abc",
        "3,1.2.3",
        "3,inf",
        "3,1e999",
        "3,4,5",
        "3.5;4.5",
        "3,(4)",
        "3,4#5",
        "1.5m,2V",
    ],
)
def test_a_mistyped_row_is_an_error_wherever_it_stands(read, header, place, row):
    lines = ROWS.split()
    lines.insert(place, row)
    with pytest.raises(InputError, match=rf"d\.csv: line {place + 1 + bool(header)}\b") as error:
        read(header + "\n".join(lines))
    assert any(repr(part) in str(error.value) for part in [row, *row.split(",")])


@pytest.mark.parametrize(
    ("content", "keys", "says"),
    [
        ("", {}, "holds no data"),
        ("x,y\n", {}, "no rows of numbers"),
        ("1\n2\n3\n", {}, "only 1 column"),
        ("x,y\n1,\n2,NA\n", {}, "no row has a number in every column"),
        ("x,y\n1,2 kg\n2,3 kg\n", {}, "line 2, column 'y': '2 kg'"),
        ("x\ty\n1,200\t5\n2,400\t6\n", {}, "data.decimal"),
        ("x;y\n950;5\n1.200;6\n", {}, "data.decimal"),
        ("x;y\n0,5;1\n1.200;6\n", {}, "'1.200' is ambiguous"),
        ("x;y\n0,5;1,5\n2.5;6,5\n", {}, "line 3, column 'x': '2.5'"),
        ("x,y\n1,5,2,5\n2,5,3,5\n", {"x": (1,), "y": 2}, "names 2 columns"),
        ("x,y,note\n1,2,a\n2,3,5,b\n3,4,c\n", {}, "line 3"),
        ("x y z\n1 2 3\n4 5\n6 7 8\n", {}, "line 3"),
        ("x\ty\n1\t2\n2\t3\n3,4\n4\t5\n", {}, "line 4: '3,4'"),
        ("name x y\nNew York 1 2\nParis 2 3\nSan Jose 3 4\n", {}, "line 3"),
        ("y value x value\n1 2\n3 4\n", {}, "y before x"),
        ("x,y\n1,2\n2,3\n\nt,v\n5,6\n7,8\n", {}, "2 tables.*2: lines 6 to 7, under 't,v'.*data.table"),
        ("# T R\n1 2\n2 3\n\n\n# B V\n5 6\n", {}, "2 tables.*'# B V'"),
        ("# time,volts\n1,2\n# time,amps\n5,6\n", {}, "2 tables.*'# time,amps'"),
        ("x,1..5\n" + ROWS, {}, "line 1.*'1..5'"),
        ("O 4\n" + ALIGNED, {}, "line 1.*'O'"),
        ("T R\nRun 4\n" + ALIGNED, {}, "line 2.*'Run'"),
        ("date time R\n2020-01-01 12:00 1 2\n", {"x": ("date",), "y": "R"}, "names 3 columns.*4 cells"),
        ("x,y\n1,2,5\n2,3,7\n3,4,1\n", {}, "names 2 columns"),
        ("Calibration run\n1 2 5\n2 3 7\n3 4 1\n", {}, "data.x and data.y"),
        ('"x","y"\n"1","2","3"\n', {}, "names 2 columns"),
        ("a,b,c\n1,2,3\n", {}, "data.x and data.y"),
        ("a,b,c\n1,2%,3\n2,3%,4\n", {}, "data.x and data.y"),
        ("x,y,y\n1,2,3\n", {}, "columns 2 and 3 are both named 'y'"),
        ("load,y\n1,2\n", {"x": ("laod",)}, "did you mean 'load'"),
        ("1,2\n", {"x": ("load",)}, "no header"),
        ("1,2\n", {"x": (3,)}, "from 1 to 2"),
        ("1,2\n", {"x": (1,), "y": 1}, "used twice"),
        ("x,y,s\n1,2,1\n2,3,0\n", {"sigma": "s"}, "line 3, column 's': sigma must be positive"),
        ("1,2\n", {"separator": "banana"}, "data.separator"),
        ("1,2\n", {"decimal": ";"}, "data.decimal"),
        ("1,2\n", {"encoding": "hex"}, "data.encoding"),
        ("1,2\n", {"sheet": 1}, "data.sheet"),
        ("µ,y\n1,2\n".encode("cp1252"), {}, "data.encoding"),
        ("x,y\n1,2\n".encode("utf-16-le"), {}, "data.encoding"),
    ],
)
def test_refusals_name_the_cause(read, content, keys, says):
    with pytest.raises(InputError, match=says):
        read(content, **keys)


@pytest.mark.parametrize(
    ("content", "keys", "x"),
    [
        ("1,200\t5\n", {"decimal": "point"}, 1200),
        ("1,200\t5\n", {"decimal": ","}, 1.2),
        ("1,200;5\n", {}, 1.2),
        ("1.200;5\n", {}, 1.2),
        ("1.200;5\n", {"decimal": "comma", "separator": "semicolon"}, 1200),
        ("4:5\n", {"separator": ":"}, 4),
        ("µ,y\n4,5\n".encode("utf-16"), {"encoding": "utf-16", "x": ("µ",)}, 4),
        ("lambda,300,310\n4,5,6\n", {"x": (1,), "y": 2}, 4),
        *[(f"{names},y\n3,4,5\n", {"x": ("T",)}, 4) for names in ["t,T (K)", "t (s),T (K)", "t,T/K", "T (K),T"]],
        ("depth,2020,2021\n4,3,5\n", {"x": ("depth",), "y": 2021}, 4),
    ],
)
def test_keys_settle_how_a_file_is_read(read, content, keys, x):
    data = read(content, **keys)
    assert (data.x.tolist(), data.y.tolist()) == ([[x]], [5])


@pytest.mark.parametrize(
    ("content", "keys", "names"),
    [
        ("Y,X\n1,2\n", {}, ("x", "y")),
        ("Load,Response\nkN,mV\n1,2\n", {}, ("Load", "Response")),
        ("Run, second\nLoad,Response\n1,2\n", {}, ("Load", "Response")),
        ("Load,Response\n1,2\n", {"x": ("LOAD",)}, ("LOAD", "Response")),
        ("# load response\n1 2\n", {}, ("load", "response")),
        ("1,2,3\n", {"x": (3, 1)}, ("x1", "x2", "y")),
    ],
)
def test_names(read, content, keys, names):
    data = read(content, **keys)
    assert (*data.x_names, data.y_name) == names


def test_several_inputs_sigma_and_digest(read):
    content = b"s,a,y,b\n0.5,1,2,3\n0.25,4,5,6\n"
    data = read(content, x=("b", 2), sigma="s")
    assert (data.x.tolist(), data.y.tolist(), data.sigma.tolist()) == ([[3, 6], [1, 4]], [2, 5], [0.5, 0.25])
    assert [list(map(Fraction, column)) for column in data.decimals()] == [[3, 6], [1, 4], [2, 5], [0.5, 0.25]]
    assert data.digest == hashlib.sha256(content).hexdigest()


def test_a_small_file_keeps_its_own_digits(tmp_path):
    path = tmp_path / "d.txt"
    path.write_text("+.1D1 0.12345678901234567890123\n760. 1e-999999999\n-2.E+1 007\n")
    x, y = read_data(DataSpec(path)).decimals()
    assert list(map(Fraction, x + y)) == [1, 760, -20, Fraction(12345678901234567890123, 10**23), 0, 7]
    assert [float(arb(number)) for number in x] == [1, 760, -20]


def test_values_are_correctly_rounded(read):
    generator = random.Random(1)
    cells = [f"{generator.randrange(10**25)}e{generator.randrange(-330, 280)}" for _ in range(300)]
    data = read("".join(f"0.5,{cell}\n" for cell in cells))
    assert data.y.tolist() == [float(Fraction(cell)) for cell in cells]


def test_many_blocks_keep_rows_and_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "SMALL_FILE", 0)
    monkeypatch.setattr(tables, "BLOCK", 300)
    path = tmp_path / "d.csv"
    rows = [f'{n};{n if n < 100 else f"{n},5"};"a\nb"' for n in range(400)]
    rows[250] = "250;;\n"
    path.write_text("\n".join(["x;y;note", *rows, "Total;1;"]))
    data = read_data(DataSpec(path))
    assert data.y.tolist() == [n + 0.5 * (n >= 100) for n in range(400) if n != 250]
    assert "line 502" in data.notes[0] and "line 802" in data.notes[1]


def test_damaged_files_read_alike_small_and_large(tmp_path, monkeypatch):
    generator, path = random.Random(2), tmp_path / "d.csv"

    def outcome(small_file):
        monkeypatch.setattr(tables, "SMALL_FILE", small_file)
        try:
            data = read_data(DataSpec(path))
        except InputError as error:
            return str(error)
        return data.x.tolist(), data.y.tolist(), data.notes

    for _ in range(400):
        characters = list(generator.choice(list(ORDINARY.values())))
        for _ in range(generator.randint(1, 3)):
            place = generator.randrange(len(characters))
            characters[place : place + generator.randint(0, 1)] = generator.choice(',;.\t \n"#-eO09%')
        path.write_bytes("".join(characters).encode())
        assert outcome(0) == outcome(10**6), "".join(characters)


def test_what_is_no_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="folder"):
        read_data(DataSpec(tmp_path))
    with pytest.raises(InputError, match="absent.csv: cannot read"):
        read_data(DataSpec(tmp_path / "absent.csv"))


def test_a_small_file_does_not_import_polars(tmp_path):
    (tmp_path / "d.csv").write_text(ROWS)
    script = (
        "import pathlib, sys; from taylorfit.data import reader, dataset as spec;"
        "reader.read_data(spec.DataSpec(pathlib.Path('d.csv'))); assert 'polars' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
