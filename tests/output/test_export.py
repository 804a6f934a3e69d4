import ctypes
import json
import math
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest

import taylorfit
from taylorfit.errors import InputError
from taylorfit.output.export import chosen_fit, export_code

sys.path.append(str(Path(__file__).parents[2] / "experiments/benchmarks"))

import exhaustive

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
FUSED = ["-ffp-contract=fast", "-march=native" if platform.machine() == "x86_64" else "-O3"]
BOX = {"variables": {"x": {"distribution": "uniform"}, "y": {"distribution": "uniform", "low": 0, "high": 2}}}
CASES = {
    "plain": ({"target": "exp(x)", "degree": 4}, mp.exp),
    "all rounding": ({"target": "exp(x)", "degree": 20}, mp.exp),
    "odd": ({"target": "sin(x)", "degree": 15, "terms": "odd", "sampling": {"low": -3, "high": 3}}, mp.sin),
    "inexact center": ({"target": "cos(x)", "degree": 16, "center": "100*pi/3"}, mp.cos),
    "cancelling": ({"target": "log(1+x)", "degree": 14, "sampling": {"low": 0, "high": 4}}, mp.log1p),
    "kink": ({"target": "abs(x-0.3)", "degree": 6}, lambda x: abs(x - mp.mpf("0.3"))),
    "constant": ({"target": "exp(x)", "degree": 0}, mp.exp),
    "nested": (
        {"target": "exp(x)*cos(y)", "degree": 5, "center": {"x": 0, "y": 1.1}, "sampling": BOX},
        lambda x, y: mp.exp(x) * mp.cos(y),
    ),
}

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")


def exported(config, language="python", precision="float64", name="f", form=None):
    return export_code(taylorfit.run(config), 0, language, precision, name, form)


def python_function(export):
    scope = {}
    exec(compile(export.code.encode(), "exported.py", "exec"), scope)
    return scope[export.facts["name"]]


def c_function(export, path, flags=()):
    path.with_suffix(".c").write_text(export.code, encoding="utf-8")
    command = ["cc", "-std=c99", "-O2", "-shared", "-fPIC", *STRICT, *flags, path.with_suffix(".c"), "-o", path]
    subprocess.run(command, check=True)
    function = getattr(ctypes.CDLL(str(path)), export.facts["name"])
    function.restype = ctypes.c_float if export.facts["precision"] == "float32" else ctypes.c_double
    function.argtypes = [function.restype] * len(export.facts["parameters"])
    return function


def points_in(export, count=1500):
    ranges = export.facts["range"]
    low, high = np.array(list(ranges.values()) if isinstance(ranges, dict) else [ranges]).T
    return np.vstack([np.random.default_rng(7).uniform(low, high, (count, len(low))), low, high]).tolist()


def errors_of(function, oracle, points):
    with mp.workprec(200):
        return np.array([float(float(function(*point)) - oracle(*map(mp.mpf, point))) for point in points])


@needs_compiler
@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("case", CASES)
def test_compiled_c_keeps_to_its_stated_error(case, precision, tmp_path):
    config, oracle = CASES[case]
    export = exported(config, "c", precision)
    points, stated = points_in(export), export.facts["max_error"]
    plain = c_function(export, tmp_path / "plain.so", ["-ffp-contract=off"])
    for function in (plain, c_function(export, tmp_path / "fused.so", FUSED)):
        assert stated / 8 < np.abs(errors_of(function, oracle, points)).max() <= stated
    errors = errors_of(plain, oracle, np.array(points).astype(precision).tolist())
    assert math.sqrt(np.mean(errors**2)) == pytest.approx(export.facts["rms_error"], rel=0.15)
    assert float(export.code.split("Maximum error: ")[1].split()[0]) == stated


@needs_compiler
@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_python_on_arrays_gives_the_bits_of_c(precision, tmp_path):
    config, _ = CASES["nested"]
    export = exported(config, "python", precision)
    compiled = c_function(exported(config, "c", precision), tmp_path / "f.so", ["-ffp-contract=off"])
    points = points_in(export, 200)
    assert python_function(export)(*np.array(points).T).tolist() == [compiled(*point) for point in points]
    assert ("import" in export.code) == (precision == "float32")


def test_the_maximum_is_tight_where_the_approximation_sets_it():
    """Chebyshev: the best cubic for x^4 on [-1, 1] errs by T_4/8."""
    export = exported({"target": "x^4", "degree": 3, "loss": "max", "sampling": {"n": "inf"}})
    assert 0.125 <= export.facts["max_error"] <= 0.126
    assert export.facts["rms_error"] == pytest.approx(math.sqrt(31 / 63) / 8, rel=1e-4)


def test_odd_terms_go_in_squares_and_integers_do_not_wrap():
    export = exported({"target": "x^3/7 - x", "terms": [1, 3], "sampling": {"low": 0, "high": 250}})
    assert export.code.count("* x_2") == 1
    assert python_function(export)(np.array([210], np.uint8)) == pytest.approx([210**3 / 7 - 210])


def test_a_constant_keeps_the_shape_of_its_input():
    assert python_function(exported({"target": "x^0*3", "degree": 0}))(np.zeros(4)).tolist() == [3] * 4


@pytest.fixture
def table(tmp_path):
    rows = np.random.default_rng(1).uniform(1, 2, (30, 5))
    path = tmp_path / "runs.csv"
    path.write_text(
        "int,lambda,p,2 */ θ ??/,y /*\n" + "".join(",".join(map(repr, row)) + "\n" for row in rows.tolist())
    )
    return {"name": "coding: nonsense", "data": {"file": str(path), "x": [1, 2, 3, 4], "y": 5}, "degree": 2}, rows


def test_without_a_target_errors_are_against_the_labels(table):
    config, rows = table
    export = exported(config, name=None)
    errors = python_function(export)(*rows[:, :4].T) - rows[:, 4]
    assert np.abs(errors).max() <= export.facts["max_error"] <= 1.02 * np.abs(errors).max()
    assert export.facts["rms_error"] == pytest.approx(math.sqrt(np.mean(errors**2)))


@needs_compiler
def test_awkward_names_compile_as_c_and_cpp(table, tmp_path):
    config, rows = table
    export = exported(config, "c", name=None)
    assert abs(c_function(export, tmp_path / "f.so")(*rows[0, :4]) - rows[0, 4]) <= export.facts["max_error"]
    if shutil.which("c++"):
        subprocess.run(["c++", "-x", "c++", "-fsyntax-only", *STRICT, tmp_path / "f.c"], check=True)


def test_errors_on_a_long_file_name_their_sample(tmp_path):
    x = np.random.default_rng(1).normal(size=60_000)
    np.savetxt(tmp_path / "long.csv", np.c_[x, np.sin(x)], delimiter=",")
    export = exported({"data": str(tmp_path / "long.csv"), "degree": 3})
    errors = python_function(export)(x) - np.sin(x)
    assert export.facts["range"] == [x.min(), x.max()]
    # The errors of this fit peak at an end of the range, and the ends are always kept.
    assert export.facts["largest_measured"] == pytest.approx(np.abs(errors).max())
    assert export.facts["rms_error"] == pytest.approx(math.sqrt(np.mean(errors**2)), rel=0.1)
    header = " ".join(export.code.replace("#", "").split())
    assert "a fixed sample of 50,00" in header and "of the 60,000 rows" in header
    assert "sample of the rows" in export.notes[0]


def test_an_unbounded_target_has_no_maximum():
    export = exported({"target": "log(x)", "center": 1, "degree": 2, "sampling": {"low": 0, "high": 2}})
    assert export.facts["max_error"] is None and "Maximum error: none" in export.code
    json.dumps(export.to_dict(), allow_nan=False)


@needs_compiler
def test_underflow_is_counted_in_the_error(tmp_path):
    config = {"target": "exp(x/1e9)", "degree": 6, "sampling": {"low": -1e9, "high": 1e9}}
    export = exported(config, "c", "float32", form="horner")
    errors = errors_of(c_function(export, tmp_path / "f.so"), lambda x: mp.exp(x / 10**9), points_in(export))
    assert 0.005 < np.abs(errors).max() <= export.facts["max_error"]
    assert "too narrow" in export.notes[0]


@pytest.mark.parametrize(
    "config, cause",
    [
        ({"target": "exp(1e9*x)", "degree": 6, "sampling": {"low": -1e-9, "high": 1e-9}}, "hold a coefficient"),
        ({"target": "x^2", "degree": 2, "sampling": {"low": 0, "high": 1e30}}, "overflow"),
        ({"target": "sin(x)", "degree": 2, "center": 3e9}, "tell the ends"),
        ({"target": "exp(x)", "degree": 2, "optimizer": {"name": "gd", "learning_rate": 9}}, "diverged"),
    ],
)
def test_refusals(config, cause):
    with pytest.raises(InputError, match=cause):
        exported(config, "c", "float32", form="horner")


@pytest.mark.parametrize(
    "name", ["my-fit", "double", "lambda", "expf", "ldexp", "strlen", "isnan", "NAN", "size_t", "f\n", ""]
)
def test_an_unusable_name_is_refused(name):
    with pytest.raises(InputError, match="try poly"):
        exported(CASES["plain"][0], "c", name=name)


def test_choosing_among_fits():
    sweep = {"degree": [1, 2], "noise": {"from": 0.001, "to": 0.01, "count": 3, "log": True}}
    result = taylorfit.run({"target": "exp(x)", "sweep": sweep, "optimizer": ["closed_form", "cg"]})
    assert chosen_fit(result, [("degree", "2"), ("noise", "0.00316228"), ("optimizer", "cg")]) == 9
    with pytest.raises(InputError, match="--cell degree=2 --optimizer cg"):
        chosen_fit(result, [("noise", "1e-3")])
    with pytest.raises(InputError, match="there is 1 and 2"):
        chosen_fit(result, [("degree", "3")])
    with pytest.raises(InputError, match="does not sweep seed"):
        chosen_fit(result, [("seed", "3")])


@needs_compiler
@pytest.mark.parametrize("target", exhaustive.KERNELS)
def test_machine_kernels_keep_their_bounds_under_the_sanitizer(target):
    facts, count, worst, ulps = exhaustive.tried(target, 1 if target in ("sin(pi/2*x)/2", "log(x)") else 4999)
    assert count > 30_000 and 0.8 * facts["max_error"] < worst <= facts["max_error"]
    assert facts["error_bound"] < facts["max_error"]
    if facts["weight"]:
        assert ulps <= min(facts["max_ulps"], {"sin(x)": 0.8, "log1p(x)": 1.25}[target])


def minimax(target, low, high, **keys):
    return {"target": target, "loss": "max", "sampling": {"low": low, "high": high, "n": "inf"}} | keys


WIDE = {"n": 3000, "variables": {"x": {"low": 200, "high": 201}, "y": {"low": 50, "high": 51}}}


@pytest.mark.parametrize(
    "config, oracle, weight",
    [
        (minimax("tanh(x)", -8, 8, degree=63), mp.tanh, lambda x: 1),
        (minimax("tanh(x)", -8, 8, degree=51, weight="relative"), mp.tanh, lambda x: 1 / np.tanh(x)),
        (minimax("sin(x)", 500, 504, degree=9, weight="x/500"), mp.sin, lambda x: x / 500),
        (
            {"target": "sin(x)*cos(y)", "degree": 7, "sampling": WIDE},
            lambda x, y: mp.sin(x) * mp.cos(y),
            lambda x, y: 1,
        ),
    ],
)
def test_where_horner_cannot_clenshaw_has_the_fits_error(config, oracle, weight):
    result = taylorfit.run(config)
    export, own = export_code(result, 0, "python"), result.fits["max_error"][0]
    points = points_in(export, 500)
    errors = errors_of(python_function(export), oracle, points) * weight(*np.array(points).T)
    assert export.facts["form"] == "clenshaw"
    assert own / 4 < np.abs(errors).max() <= export.facts["max_error"] < 1.03 * own


def test_a_zero_at_an_inexact_center_keeps_its_relative_error():
    export = exported(minimax("cos(x)", 1, 2, center="pi/2", degree=7, weight="relative"), precision="float32")
    x = np.float32(math.pi / 2) + np.arange(-50, 50, dtype=np.float32) * np.float32(2**-23)
    assert np.abs(python_function(export)(x) / np.cos(x.astype(float)) - 1).max() <= export.facts["max_error"] < 1e-6


def test_integer_python_in_two_variables():
    config = {"target": "exp(x)*cos(y)", "degree": 4, "sampling": BOX, "center": {"x": 0, "y": 1}, "precision": "q12"}
    export = exported(config, precision=None)
    x, y = np.mgrid[-4096:4097:16, 0:8193:16]
    errors = python_function(export)(x, y) / 4096 - np.exp(x / 4096) * np.cos(y / 4096)
    assert 0.97 * export.facts["max_error"] < np.abs(errors).max() <= export.facts["max_error"]


def test_integers_that_could_overflow_are_refused():
    with pytest.raises(InputError, match="64-bit integers"):
        exported(minimax("exp(x)", 0, 4, degree=5, precision="q40"), precision=None)


def test_a_function_is_measured_against_its_sketch_and_proves_nothing():
    export = exported({"target": np.exp, "degree": 3})
    worst = np.abs(errors_of(python_function(export), mp.exp, points_in(export))).max()
    assert worst <= export.facts["max_error"] < 1.02 * worst and export.facts["error_bound"] is None
