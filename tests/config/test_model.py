"""The keys of the model: fixed terms, weights, too few points, and known and correlated errors."""

import numpy as np
import pytest

from taylorfit.config.load import load_experiment, parse_override
from taylorfit.config.schema import dump_config
from taylorfit.data import tables
from taylorfit.data.dataset import LABEL
from taylorfit.errors import InputError
from taylorfit.expression.parser import parse
from taylorfit.expression.tree import number, variable

BASE = "target: exp(x)\ndegree: 3\n"
TWO = "target: x*y\ndegree: 3\nsampling: {variables: [x, y]}\n"
TABLE = "t (s),v,err,gain error\n0,1,0.1,5\n1,2,0.2,6\n2,4,0.3,7\n"
MATRIX = np.array([[4, 1.5, 0.25], [1.5, 3, -1], [0.25, -1, 2]])
WITH_MATRIX = "degree: 1\ndata: {file: d.csv, x: t, y: v, covariance: c.txt}\n"


def data(keys=""):
    return f"degree: 1\ndata: {{file: d.csv, x: t, y: v, {keys}}}\n"


@pytest.fixture
def load(tmp_path):
    def load(config, *sets, table=TABLE, matrix="4,1.5,0.25\n1.5,3,-1\n0.25,-1,2\n"):
        for name, content in (("d.csv", table), ("c.txt", matrix), ("case.yaml", config)):
            (tmp_path / name).write_text(content)
        return load_experiment(tmp_path / "case.yaml", [parse_override(pair) for pair in sets])

    return load


def test_fixed_terms_are_sorted_exact_coefficients(load):
    [cell] = load(BASE + "parameters: {a: 0.5}\nfixed: {d3: a, c1: Taylor, c2: null}", "fixed.c0=pi").cells
    assert cell.fixed == (((0,), parse("pi")), ((1,), None), ((3,), parse("1/12")))
    assert load(TWO + "fixed: {d2_1: 4}").cells[0].fixed == (((2, 1), number(2)),)
    assert load(data() + "fixed: {c7: 0}", "degree=auto").cells[0].fixed == (((7,), number(0)),)


def test_the_keys_sweep_and_load_back(load):
    sweep = "sweep: {fixed.c0: [1, taylor, null], weight: [relative, 1/x], minimum_norm: [monomial, orthogonal]}"
    loaded = load(BASE + sweep)
    assert [cell.fixed for cell in loaded.cells[::4]] == [(((0,), number(1)),), (((0,), None),), ()]
    assert [cell.weight for cell in loaded.cells[:4:2]] == ["relative", parse("1/x")]
    assert [cell.minimum_norm for cell in loaded.cells[:2]] == ["monomial", "orthogonal"]
    assert load(dump_config(loaded.config)).cells == loaded.cells


@pytest.mark.parametrize("line", ["minimum_norm: monomial", "ridge: 0.1", "fixed: {c0: 1}"])
def test_fewer_points_than_terms(load, line):
    assert load(BASE + "sampling: {n: 3}\n" + line).cells[0].source.n == 3


def test_a_weight_takes_any_name_for_the_one_input(load):
    assert load(data() + "weight: 1/(1 + u)").cells[0].weight == parse("1/(1 + t)")


def test_systematic_errors_name_columns_and_load_back(load):
    loaded = load(data("systematic: [0.05, gain error, k*y, v*err, x + t]") + "parameters: {k: 0.01}\nnoise: 0.5")
    for [cell] in (loaded.cells, load(dump_config(loaded.config)).cells):
        source, label = cell.source, variable(LABEL)
        expected = (parse("0.05"), variable("gain error"), label / 100, label * variable("err"), parse("x + t"))
        assert (cell.noise, source.systematic) == (0.5, expected)
        columns = {name: values.tolist() for name, values in source.columns.items()}
        assert columns == {"gain error": [5, 6, 7], "err": [0.1, 0.2, 0.3], "x": [0, 1, 2], "t": [0, 1, 2]}
        assert source.decimals() == [["0", "1", "2"], ["1", "2", "4"]]


def test_cells_share_what_they_read(load):
    sweep = "sweep: {data.systematic: [0.1, 0.2], parameters.a: [1, 2], degree: [0, 1]}\ntarget: a*x"
    sources = [cell.source for cell in load(WITH_MATRIX + sweep).cells]
    assert len({id(source) for source in sources}) == 2
    assert len({id(source.covariance) for source in sources}) == 1


@pytest.mark.parametrize(
    "matrix",
    [
        "# covariance\n 4.0e+00  1.5e+00  2.5e-01\n 1.5 3 -1\n\n0.25 -1 2",
        "\ufeff4;1,5;0,25;\r\n1,5;3;-1;\r\n0,25;-1;2;\r\n",
        ",0,1,2\n0,4,1.5,0.25\n1,1.5,3,-1\n2,0.25,-1,2\n",
        "0\t1\t2\n4\t1.5\t0.25\n1.5\t3\t-1\n0.25\t-1\t2\n",
        '"","a","b","c"\n"a",4,1.5,0.25\n"b",1.5,3,-1\n"c",0.25,-1,2\n',
        '"V1" "V2" "V3"\n"1" 4 1.5 0.25\n"2" 1.5 3 -1\n"3" 0.25 -1 2\n',
    ],
)
def test_a_matrix_as_people_save_it(load, matrix):
    assert np.array_equal(load(WITH_MATRIX, matrix=matrix).cells[0].source.covariance, MATRIX)


def test_a_matrix_is_symmetrised_and_part_of_the_digest(load, tmp_path):
    np.save(tmp_path / "c.npy", MATRIX)
    stored = load(WITH_MATRIX.replace("c.txt", "c.npy")).cells[0].source
    rounded = load(WITH_MATRIX, matrix="4,1.501,0.25\n1.500,3,-1\n0.25,-1,2").cells[0].source
    assert np.array_equal(stored.covariance, MATRIX)
    assert rounded.covariance[0, 1] == rounded.covariance[1, 0] == pytest.approx(1.5005)
    assert len({stored.digest, rounded.digest, load(data()).cells[0].source.digest}) == 3


@pytest.mark.parametrize("in_bulk", [False, True])
def test_rows_with_a_missing_value_drop_out_of_the_matrix(load, monkeypatch, in_bulk):
    if in_bulk:
        monkeypatch.setattr(tables, "SMALL_FILE", 0)
        monkeypatch.setattr(tables, "BLOCK", 150)
    kinds = np.random.default_rng(0).choice(["{},1,2", "{},NA,2", "{},1,NA", "# a\n{},1,2"], 60, p=[0.6, 0.1, 0.1, 0.2])
    table = "t,v,err\n" + "".join(kind.format(row + 1) + "\n" for row, kind in enumerate(kinds))
    matrix = "\n".join(" ".join(map(str, row)) for row in np.diag(np.arange(1, 61)))
    source = load(WITH_MATRIX, "data.systematic=err", table=table, matrix=matrix).cells[0].source
    kept = [row + 1 for row, kind in enumerate(kinds) if "NA" not in kind]
    assert source.x[0].tolist() == source.covariance.diagonal().tolist() == kept


@pytest.mark.parametrize(
    ("matrix", "says"),
    [
        ("", "holds no matrix"),
        ("1,0,0\n0,1,0\n", "must be square"),
        ("1,0,0\n0,1\n0,0,1\n", "line 2 has 2 cells"),
        ("1,0\n0,1\n", "is 2 by 2, but the data has 3 rows"),
        ("1,0,0\n0,1,O\n0,0,1\n", "line 2: 'O' is not a number"),
        ("1,0,0\n0,1,NA\n0,0,1\n", "row 2, column 3 is nan"),
        ("1,0.5,0\n0.4,1,0\n0,0,1\n", "symmetric, but row 1, column 2 is 0.5 and row 2, column 1 is 0.4"),
        ("1,0.50100,0\n0.50000,1,0\n0,0,1\n", "symmetric"),
        ("1,0e99999999999999999999,0\n0.5,1,0\n0,0,1\n", "symmetric"),
        ("1,2,0\n2,1,0\n0,0,1\n", "positive definite"),
        ("0.1,0.1,0\n0.1,0.1,0\n0,0,1\n", "positive definite"),
        ("1,0,0\n0,0,0\n0,0,1\n", "the variance in row 2"),
        ("1,1\n" * 6000, "limit of 5,000"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_no_covariance_is_refused(load, matrix, says):
    with pytest.raises(InputError, match=f"c.txt: .*{says}"):
        load(WITH_MATRIX, matrix=matrix)


@pytest.mark.parametrize(
    ("config", "says"),
    [
        (BASE + "fixed: {c5: 1}", "case.yaml:3: fixed.c5: c5 is of degree 5, but the highest is 3"),
        (BASE + "fixed: {c2: 1}\nterms: odd", "not among the terms"),
        (BASE + "fixed: {c2: 1, d2: 2}", "d2 and c2 are the same term"),
        (BASE + "fixed: {a0: 1}", "names no coefficient"),
        (BASE + "fixed: {c0: tailor}", "did you mean taylor"),
        (BASE + "fixed: {c1: 1, c3: 0}\nterms: odd", "holds every term"),
        (TWO + "fixed: {c1: 1}", "as in c1_0"),
        (data() + "fixed: {c0: taylor}", "needs a target"),
        (BASE + "fixed: {c0: 1}\noptimizer: {name: gd, init: [1, 2, 3, 4]}", "there are 3 free terms"),
        (BASE + "sampling: {n: 3}", "minimum_norm or a positive ridge"),
        (BASE + "sampling: {n: 3}\nridge: 1\nloss: huber", "with the squared loss"),
        (BASE + "weight: 1/t", "t is neither a parameter nor one of the variables"),
        (BASE + "weight: 1 - 1", "is 0"),
        (data() + "weight: relativ", "did you mean relative"),
        (data() + "weight: 1/y", "y is a column but no input"),
        (data() + "weight: 1/err", "err is a column but no input"),
        (data("sigma: err") + "noise: 1", "does not go with data.sigma"),
        (WITH_MATRIX + "noise: 1", "does not go with data.covariance"),
        (data("sigma: err, covariance: c.txt"), "does not go with data.sigma"),
        (data("covariance: none.txt"), "data.covariance: there is no file"),
        (WITH_MATRIX + "loss: huber", "only with the squared loss"),
        (WITH_MATRIX.replace("degree: 1", "degree: auto"), "does not go with degree: auto"),
        (data("systematic: 1") + "loss: max", "only with the squared loss"),
        (data("systematic: 2*er"), "did you mean err"),
        (data("systematic: 1/0"), "not a real, finite number"),
        (data("systematic: 2*err") + "parameters: {err: 1}", "a parameter needs another name"),
    ],
)
def test_refusals(load, config, says):
    with pytest.raises(InputError, match=says):
        load(config)
