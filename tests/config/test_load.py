import json
import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from taylorfit.config.load import load_descent, load_experiment, parse_override
from taylorfit.config.schema import dump_config
from taylorfit.engines.registry import Loss, Optimizer
from taylorfit.errors import InputError
from taylorfit.expression.parser import parse
from taylorfit.expression.tree import number

BASE = "target: exp(x)\ndegree: 2\n"


def load(text, *sets):
    return load_experiment(text.encode(), [parse_override(pair) for pair in sets])


def cell(text, *sets):
    (only,) = load(text, *sets).cells
    return only


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "one.csv").write_text("load,response,error\n1,2,1\n2,3,1\n3,5,2\n4,9,2\n")
    (tmp_path / "two.csv").write_text("x,y\n1,2\n2,3\n3,5\n")
    return tmp_path


def load_file(folder, text, overrides=(), name="case.yaml"):
    (folder / name).write_text(text)
    return load_experiment(folder / name, overrides)


def test_defaults():
    only = cell(BASE)
    (uniform,) = only.source.distributions
    assert (uniform.name, uniform.support, only.source.n) == ("uniform", (-1, 1), 1000)
    assert (only.variables, only.center, only.terms.orders) == (("x",), (number(0),), (0, 1, 2))
    assert (only.noise, only.ridge, only.seed, only.repeats, only.loss) == (0, 0, 0, None, Loss())
    assert only.optimizers == (Optimizer("closed_form", "closed_form"),)


def test_the_stored_config_has_constant_defaults_and_no_derived_ones():
    assert load(BASE + "center: 0.1000000000000000000001\nsampling: {n: .inf, high: 1e1}").config == {
        "name": "adhoc",
        "target": "exp(x)",
        "center": "0.1000000000000000000001",
        "sampling": {"distribution": "uniform", "high": 10, "n": "inf"},
        "noise": 0,
        "degree": 2,
        "ridge": 0,
        "loss": "squared",
        "seed": 0,
    }


def test_scalars_are_the_text_written():
    only = cell("name: no\ntarget: 0.1*n\ncenter: 0.1\ndegree: 010\nnoise: 1e-3\nseed: 2^64\nsampling: {n: 1_000.0}")
    assert (only.center, only.target) == ((number(Fraction(1, 10)),), parse("n/10"))
    assert (only.terms.degree, only.noise, only.seed, only.source.n) == (10, 0.001, 2**64, 1000)


@pytest.mark.parametrize(
    "text",
    [
        "\ufefftarget: exp(x)\r\ndegree: 2\r\nsampling:\r\n  distribution: Half-Normal\r\n",
        '{\n\t"target": "exp(x)",\n\t"degree":2.0,\n\t"sampling": {"distribution": "half_normal"}\n}',
        "---\n<<: [{degree: 2}, {degree: 3, target: x}]\ntarget: exp(x)\nsampling: half_normal\nsweep:\n---\n",
        "target: >\n  exp(x)\ndegree: !!int '2'\nsampling: {distribution: half_normal, variables: {x: }}\nnoise: ~",
    ],
)
def test_other_spellings_give_the_same_cell(text):
    assert cell(text) == cell(BASE + "sampling: {distribution: half_normal}")


def test_parameters_bind_in_any_order():
    only = cell("target: exp(a*t)\nparameters: {h: 1/a, a: 4}\nsampling: {low: -h, high: h, n: 10*a}\ndegree: a")
    assert (only.variables, only.target, only.terms.degree) == (("t",), parse("exp(4*t)"), 4)
    assert (only.source.distributions[0].support, only.source.n) == ((-0.25, 0.25), 40)


def test_variables_share_the_keys_that_they_do_not_set():
    only = cell(
        "target: x*y\ndegree: 2\ncenter: {x: 3}\n"
        "sampling: {distribution: normal, std: 2, variables: {y: {std: 5}, x: {mean: 4}, z: uniform}}"
    )
    assert (only.variables, only.center, only.terms.count) == (("y", "x", "z"), tuple(map(number, (0, 3, 0))), 10)
    values = [distribution.value for distribution in only.source.distributions]
    assert values == [{"mean": 0, "std": 5}, {"mean": 1, "std": 2}, {"low": -1, "high": 1}]


@pytest.mark.parametrize(
    ("text", "orders"),
    [("terms: [5, 1]", (1, 5)), ("terms: odd\ndegree: 4", (1, 3)), ("terms: Even\ndegree: 4", (0, 2, 4))],
)
def test_terms(text, orders):
    assert cell("target: 1\n" + text).terms.orders == orders


def test_a_grid_counts_its_steps():
    assert cell(BASE + "sampling: {distribution: grid, low: 0.1, high: 0.8, step: 0.05}").source.n == 15


def test_each_loss_has_an_optimizer():
    cells = load(BASE + "huber_delta: 3\nparameters: {k: 2}\nsweep: {loss: [squared, huber, MAX, k*r^4]}").cells
    assert [c.optimizers[0].name for c in cells] == ["closed_form", "newton", "remez", "newton"]
    assert (cells[1].loss, cells[3].loss) == (Loss("huber", 3), Loss("expression", expression=parse("2*r^4")))


def test_estimator_options_have_ordinary_types():
    options = "{tol: 1e-3, fit_intercept: false, max_iter: 010, random_state: null, solver: svd}"
    (optimizer,) = cell(BASE + f"optimizer: {{name: sklearn, estimator: Ridge, options: {options}}}").optimizers
    wanted = {"fit_intercept": False, "max_iter": 10, "random_state": None, "solver": "svd", "tol": 0.001}
    assert repr(optimizer.options) == repr(tuple(wanted.items()))


def test_python_values():
    experiment = load_experiment(
        {
            "target": "exp(x)",
            "terms": range(1, 4, 2),
            "center": Fraction(1, 3),
            "noise": np.float32(0.1),
            "sampling": {"n": math.inf},
            "optimizer": ("gd", {"name": "adam", "init": np.array([1.5, 2])}),
            "sweep": {"seed": np.arange(2)},
        }
    )
    assert experiment.cells == (
        load(
            "target: exp(x)\nterms: [1, 3]\ncenter: 1/3\nnoise: 0.1\nsampling: {n: inf}\n"
            "optimizer: [gd, {name: adam, init: [1.5, 2]}]\nsweep: {seed: [0, 1]}"
        ).cells
    )
    assert json.loads(json.dumps(experiment.config, allow_nan=False)) == experiment.config


def test_names(tmp_path):
    (tmp_path / "study").mkdir()
    names = [load_file(tmp_path, BASE, name=n).name for n in ("a.b.yaml", "study/config.yaml", "..\tx.yaml", "...yaml")]
    assert names == ["a.b", "study", "-x", "adhoc"]


def test_overrides_apply_in_order():
    sets = ("degree=999", "degree=3", "target=max(x, 0)", "optimizer=gd", "optimizer.init=[1, 2, 3, 4]", "noise=null")
    only = cell(BASE + "noise: 1", *sets)
    assert (only.target, only.noise, only.optimizers[0].init) == (parse("max(x, 0)"), 0, (1, 2, 3, 4))
    assert load_experiment(None, [("target", "exp(x)"), ("degree", 2)]).cells == load(BASE).cells


def test_a_data_file_names_the_variable(folder):
    experiment = load_file(folder, "data: {file: one.csv, x: load, y: 2}\ntarget: exp(t)\nsweep: {degree: [1, auto]}")
    first, second = experiment.cells
    assert (first.variables, first.target, second.terms) == (("load",), parse("exp(load)"), None)
    assert first.source is second.source
    assert first.source.y.tolist() == [2, 3, 5, 9]
    assert experiment.config["data"] == {"file": str(folder.resolve() / "one.csv"), "x": "load", "y": 2}
    assert load(dump_config(experiment.config)).config == experiment.config


def test_the_data_option_keeps_columns_and_replaces_sampling(folder):
    given = [("data.file", folder / "one.csv")]
    kept = load_file(folder, "degree: 1\ndata: {file: gone.csv, x: [1, 3], y: response}", given)
    assert kept.cells[0].variables == ("load", "error")
    replaced = load_file(folder, BASE + "sampling: grid\nsweep: {sampling.n: [5, 6]}", [("data", folder / "two.csv")])
    assert (replaced.axes, "sampling" in replaced.config) == ((), False)


def test_swept_files_show_without_their_folder(folder):
    (folder / "three.csv").write_text("x,y\n1,2\n2,7\n")
    experiment = load_file(folder, "degree: 1\nsweep: {data.file: [two.csv, three.csv]}")
    assert [(c.coordinates, len(c.source.y)) for c in experiment.cells] == [(("two.csv",), 3), (("three.csv",), 2)]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("data: gone.csv\ndegree: 1", "case.yaml:1: data.file: there is no file"),
        ("data: two.csv\ndegree: 3", "4 terms need at least 4 distinct points, but the sample has only 3"),
        ("data: two.csv\ndegree: 1\nrepeats: 2", "repeats: does not go with data"),
        ("data: two.csv\ndegree: 1\nsampling: grid", "sampling: does not go with data"),
        ("data: two.csv\ndegree: auto\nterms: odd", "auto needs"),
        ("data: two.csv\ndegree: 1\ntarget: a*x", "free names a and x"),
        ("data: {file: one.csv, x: [1, 3], y: 2}\ndegree: 1\ntarget: laod", "did you mean load?"),
    ],
)
def test_refusals_with_data(folder, text, says):
    with pytest.raises(InputError) as refusal:
        load_file(folder, text)
    assert says in str(refusal.value)


@pytest.mark.parametrize("path", [Path("no such.yaml"), Path("."), Path("a\0b")])
def test_an_unreadable_config(path):
    with pytest.raises(InputError, match="cannot read the config"):
        load_experiment(path)


def test_a_free_objective():
    free = load_descent(b"objective: k*x^2 + y^4\nparameters: {k: 3}\nstart: {y: 1/k, x: 2}")
    (cell,) = free.cells
    assert (cell.objective, list(cell.start.items())) == (parse("3*x^2 + y^4"), [("y", 1 / 3), ("x", 2)])
    assert cell.optimizers == (Optimizer("gd", "gd"),)
    assert load_descent(dump_config(free.config).encode()) == free
    assert load_descent(BASE.encode()) == load(BASE)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("objective: x*y\nstart: {x: 1}", "start: needs a value for the objective's variable y"),
        ("objective: x\nstart: {x: 1, z: 2}", "start.z: is not among the variables"),
        ("objective: x\nstart: 1\noptimizer: sklearn", "sklearn cannot minimise an objective"),
        ("objective: x\nstart: 1\noptimizer: {epochs: 3}", "optimizer.epochs: is for a fit"),
        ("objective: x\nstart: 1\ndegree: 3", "degree: unknown key beside objective"),
        ("start: 1", "objective: missing"),
    ],
)
def test_refusals_of_a_free_objective(text, says):
    with pytest.raises(InputError, match=says):
        load_descent(text.encode())
