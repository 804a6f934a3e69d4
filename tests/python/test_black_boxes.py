"""A callable or a program as the target, against the same function as a formula."""

import json
import math
import pickle
import shlex
import sys
from fnmatch import fnmatch

import mpmath
import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import taylorfit
from taylorfit import InputError
from taylorfit.commands.group import taylorfit as command_line

WINDOW = {"low": -1, "high": 1, "n": 40}
PROGRAM = """\
import math, os, sys, time
x = float(sys.argv[1])
with open("calls.log", "a") as log:
    log.write(f"{x!r}\\n")
if os.path.exists("broken") and x > 0.9:
    sys.exit("the mesh is inverted")
if os.path.exists("slow"):
    time.sleep(60)
print(math.exp(x))
"""


def noisy(function, level, seed=0):
    rng = np.random.default_rng(seed)
    return lambda x: function(x) + level * rng.standard_normal(np.shape(x))


@pytest.mark.parametrize(
    ("function", "text", "keys", "least"),
    [
        (math.exp, "exp(x)", {"sampling": WINDOW}, 10),
        (np.exp, "exp(x)", {"sampling": {"distribution": "normal", "n": 500}, "fixed": {"c1": "taylor"}}, 10),
        (np.exp, "exp(x)", {"sampling": WINDOW | {"n": "inf"}, "loss": "max"}, 9),
        (np.exp, "exp(x)", {"sampling": WINDOW, "weight": "relative", "center": 0.3}, 9),
        (lambda x: abs(x + 0.4) + np.exp(x), "abs(x+0.4)+exp(x)", {"sampling": WINDOW}, 8),
        (lambda x: np.exp(np.float32(x)), "exp(x)", {"sampling": WINDOW}, 3),
        (noisy(np.exp, 1e-6), "exp(x)", {"sampling": WINDOW | {"distribution": "grid"}}, 2),
        (lambda y, x: math.exp(x + y / 2), "exp(x+y/2)", {"sampling": WINDOW | {"variables": ["x", "y"]}}, 6),
    ],
)
def test_the_gap_table_has_the_digits_that_it_claims(function, text, keys, least):
    found, exact = (taylorfit.run({"target": target, "degree": 3} | keys) for target in (function, text))
    digits = found.coefficients["digits"]
    assert digits.min() >= least
    for name in ("fitted", "taylor", "limit"):
        assert (abs(found.coefficients[name] / exact.coefficients[name] - 1) <= 10**-digits).all()
    assert_allclose(found.fits["true_rms"], exact.fits["true_rms"], rtol=1e-2)
    assert found.fits[0].get("error_bound") is None


def test_a_function_that_misuses_arrays_is_called_point_by_point():
    config = {"degree": 2, "sampling": WINDOW}
    found = taylorfit.run(config | {"target": lambda x: np.exp(x) / np.size(x)})
    assert_allclose(found(0.5), taylorfit.run(config | {"target": "exp(x)"})(0.5))


def test_a_failure_quotes_the_point_and_the_cause():
    with pytest.raises(InputError, match=r"<function log> failed at x = -.*ValueError"):
        taylorfit.run({"target": math.log, "degree": 2, "center": 0.5, "sampling": WINDOW})


def test_stored_results_hold_no_function_and_still_plot_and_export(tmp_path):
    config = {"degree": 3, "sampling": WINDOW}
    first, second = (taylorfit.run(config | {"target": f}, out=tmp_path) for f in (lambda x: x**4, lambda x: x**5))
    assert first.path != second.path
    assert pickle.loads(pickle.dumps(first))(0.5) == taylorfit.load(first.path)(0.5) == first(0.5)
    assert taylorfit.load(first.path).plot().axes
    assert "<function lambda>" in CliRunner().invoke(command_line, ["export", first.path, "--to", "python"]).output
    with pytest.raises(InputError, match="target"):
        taylorfit.run(f"{first.path}/config.yaml")


def test_intervals_hold_under_noise_and_shrink_with_it():
    held = []
    for seed, level in enumerate([1e-10, 1e-6, 1e-3] * 10):
        result = taylorfit.series(noisy(np.sin, level, seed), 2, 0.7)
        rows, exact = result.coefficients, [math.sin(0.7), math.cos(0.7), -math.sin(0.7) / 2]
        held += list((rows["ci_low"] <= exact) & (exact <= rows["ci_high"]))
        assert rows["ci_high"][1] - rows["ci_low"][1] < 60 * level
        assert level / 3 < result.facts["noise"] < 3 * level
    assert np.mean(held) > 0.85


@pytest.mark.parametrize(
    ("function", "center", "slope"),
    [
        (math.log, 1e-9, 1e9),
        (math.sin, 1e6, math.cos(1e6)),
        (lambda x: math.exp(-1e-6 * x), 0, -1e-6),
        (lambda x: math.exp(x) if x >= 0 else math.nan, 0, 1),
        (math.acos, 0.999, -1 / math.sqrt(1 - 0.999**2)),
    ],
)
def test_a_slope_is_found_at_any_scale_and_beside_an_edge(function, center, slope):
    assert taylorfit.series(function, 1, center).coefficients["estimate"][1] == pytest.approx(slope, rel=1e-11)


@pytest.mark.parametrize("function", [abs, np.sign, math.sqrt])
def test_a_slope_that_does_not_exist_is_left_empty(function):
    assert taylorfit.series(function, 2).coefficients.values("estimate")[1:] == [None, None]


@pytest.mark.parametrize("budget", [30, 45, 200])
def test_the_budget_is_kept(budget):
    calls = []
    taylorfit.series(lambda x: calls.append(x) or math.log(x), 2, 1e-4, budget=budget)
    assert len(calls) <= budget


def test_several_variables_may_come_as_one_array():
    rows = taylorfit.series(lambda v: math.exp(v[0] * v[1]), 2, [1, 0]).coefficients
    assert_allclose(rows["estimate"], [1, 0, 1, 0, 1, 0.5], atol=1e-9)


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(PROGRAM)
    text = f"{shlex.quote(sys.executable)} -IS model.py {{x}} calls.log"
    return lambda line: CliRunner().invoke(command_line, [*line.split(), "--command", text, "--format", "json"])


def test_a_failed_run_quotes_the_program_and_goes_on_where_it_stopped(program, tmp_path):
    line = "run --degree 2 --set sampling.low=-1 --set sampling.high=1 --set sampling.n=10"
    (tmp_path / "broken").touch()
    failed = program(line)
    assert failed.exit_code == 1 and "at x = 0.9" in failed.stderr and "the mesh is inverted" in failed.stderr
    (tmp_path / "broken").unlink()
    rows = json.loads(program(line).stdout)["coefficients"]
    assert_allclose([row["taylor"] for row in rows], [1, 1, 0.5], rtol=1e-10)
    finished = [x for x in map(float, (tmp_path / "calls.log").read_text().split()) if x <= 0.9]
    assert len(finished) - 4 < len(set(finished)) < 150
    assert not list(tmp_path.glob("results/.evaluations*"))


def test_a_program_has_a_series_and_a_time_limit(program, tmp_path):
    rows = json.loads(program("series --order 1 --center 1").stdout)["coefficients"]
    assert rows[1]["estimate"] == pytest.approx(math.e, rel=1e-13)
    (tmp_path / "slow").touch()
    assert "at x = 0.0: took longer than 0.2 s" in program("series --order 1 --timeout 0.2").stderr


def test_a_depfile_lists_the_program_and_its_script_but_not_its_log(program, tmp_path):
    (tmp_path / "calls.log").touch()
    assert program("run --degree 1 --set sampling.n=3 --depfile fit.json.d").exit_code == 0
    target, program_file, *others = (tmp_path / "fit.json.d").read_text().splitlines()[0].split()
    assert (target, others) == ("fit.json:", ["model.py"]) and fnmatch(sys.executable, program_file)


@pytest.mark.parametrize("config", ["command: touch ran {x}", "target: <command touch ran {x}>"])
def test_a_config_runs_nothing(config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(command_line, ["run", "-"], input=f"degree: 1\n{config}").exit_code == 2
    assert not (tmp_path / "ran").exists()


def test_a_function_labels_a_table_of_inputs():
    x = np.linspace(0, 1, 9)
    result = taylorfit.run({"target": math.exp, "data": {"x": x}, "degree": 2})
    assert_allclose(result.coefficients["fitted"], np.polyfit(x, np.exp(x), 2)[::-1])


def test_a_limit_whose_integrals_diverge_is_left_empty():
    config = {"target": lambda x: np.exp(x * x), "degree": 2, "sampling": {"distribution": "normal", "n": 20}}
    assert taylorfit.run(config).coefficients.values("limit") == [None] * 3


def test_an_extremum_as_the_center_is_refused_by_name():
    with pytest.raises(InputError, match="center: min and max need a formula"):
        taylorfit.run({"target": math.cosh, "degree": 2, "center": "min", "sampling": WINDOW})


def assert_holds(rows, exact, share):
    """The intervals hold the truth, and the slope's is no wider than this share of it."""
    assert ((rows["ci_low"] <= exact) & (exact <= rows["ci_high"])).all()
    assert rows["ci_high"][1] - rows["ci_low"][1] <= share * abs(exact[1])


def series_and_truth(text, center, order=2, rounded=float):
    with mpmath.workdps(120):
        exact = mpmath.taylor(lambda x: eval(text, vars(mpmath) | {"x": x}), mpmath.mpf(center) + 1e-70, order)
    found = taylorfit.series(lambda x: rounded(eval(text, vars(math) | {"x": float(x)})), order, center)
    return found.coefficients, np.array(exact, float)


@pytest.mark.parametrize(
    ("text", "center"),
    [
        *(("log(x)", center) for center in (1e-11, 1e-12, 1e-15, 1e-19)),
        ("1/x", 1e-9),
        ("1/(2*pi*sqrt(1e-6*x))", 1e-11),
        ("sin(2*pi*1e9*x)", 0),
        ("exp(-((x-500e-9)/10e-9)**2)", 505e-9),
        ("x+1e-9*sin(1e9*x)", 0),
        ("x*exp(-(x/1e-9)**2)", 0),
        ("exp(x)", 1e-12),
        ("cos(x)-1+x*x+1e-3*x", 0),  # smooth, with the wrong curvature, where cos(x) rounds to 1
        ("sin(x)/x+x", 0),
    ],
)
def test_a_function_is_not_taken_for_noise_on_any_scale(text, center):
    assert_holds(*series_and_truth(text, center), 1e-10)


@pytest.mark.parametrize("rounded", [lambda y: float(f"{y:.6g}"), lambda y: float(np.float32(y * math.e)) / math.e])
@pytest.mark.parametrize(("text", "center"), [("log(x)", 1e-15), ("1/sqrt(1e-6*x)", 1e-11), ("exp(1e5*x)", 0)])
def test_the_steps_of_a_rounded_function_are_its_noise(text, center, rounded):
    assert_holds(*series_and_truth(text, center, rounded=rounded), 1e-2)


def test_intervals_hold_at_high_orders():
    assert_holds(*series_and_truth("exp(x)", 0, order=9), 1e-12)


def test_a_pole_is_not_taken_for_a_hole():
    with pytest.raises(InputError, match="failed at x = 0.0: ZeroDivisionError"):
        taylorfit.series(lambda x: 1 / float(x), 1)


def test_a_narrow_range_has_its_own_taylor_coefficients():
    config = {"target": math.log, "center": 1e-12, "degree": 1, "sampling": {"low": 5e-13, "high": 2e-12}}
    assert_allclose(taylorfit.run(config).coefficients["taylor"], [math.log(1e-12), 1e12], rtol=1e-10)


@pytest.mark.parametrize("rate", [1e3, 1e6])
def test_a_scale_that_shows_only_off_the_axes_is_found(rate):
    rows = taylorfit.series(lambda a, b: np.exp(a * rate) * b, 2, {"a": 0, "b": 0}).coefficients
    assert_allclose(rows["estimate"][[2, 4]], [1, rate], rtol=1e-9)


def test_a_function_without_values_near_the_center_is_an_error():
    with pytest.raises(InputError, match="complex number"):
        taylorfit.series(lambda x: np.exp(1j * x), 1)
    with pytest.raises(InputError, match="no finite real value near the center"):
        taylorfit.series(lambda x: math.nan if x else 1.0, 1)
    licences = iter(range(20))
    with pytest.raises(InputError, match="StopIteration"):
        taylorfit.series(lambda x: 0 * next(licences) + math.exp(x), 1)


def test_a_program_that_fails_off_the_center_is_quoted(tmp_path):
    text = "sh -c 'test {x} = 0.0 && echo 1 || { echo licence expired >&2; exit 3; }'"
    ended = CliRunner().invoke(command_line, ["series", "--order", "1", "--command", text, "--out", str(tmp_path)])
    assert ended.exit_code == 1 and "licence expired" in ended.stderr


def test_a_random_function_is_averaged_until_its_gap_shows():
    result = taylorfit.run({"target": noisy(np.exp, 0.01), "degree": 2})
    assert_allclose(result.coefficients["taylor"], [1, 1, 0.5], atol=0.01)
    assert result.coefficients["gap"][1] == pytest.approx(3 / math.e - 1, abs=0.005)
    text = " ".join(str(result).split())
    assert "1.10" in text and "The gap in x is mostly truncation" in text
    assert "float64" not in text and "Rounding" not in text


@pytest.mark.parametrize(("rate", "note"), [(1, "came from an unfinished run"), (2, "none was reused")])
def test_kept_values_are_checked_and_counted(rate, note, program, tmp_path):
    (tmp_path / "model.py").write_text(PROGRAM.replace("exp(x)", "exp(x * float(open('rate').read()))"))
    line = "run --degree 1 --set sampling.n=10"
    (tmp_path / "rate").write_text("1")
    (tmp_path / "broken").touch()
    assert program(line).exit_code == 1
    (tmp_path / "broken").unlink()
    (tmp_path / "rate").write_text(str(rate))
    ended = program(line)
    assert note in ended.stderr
    assert json.loads(ended.stdout)["coefficients"][1]["taylor"] == pytest.approx(rate)


def test_parameters_that_reach_nothing_are_refused():
    config = {"target": math.exp, "degree": 1, "parameters": {"k": 2}}
    with pytest.raises(InputError, match="parameters.k"):
        taylorfit.run(config)
    assert taylorfit.run(config | {"sampling": {"low": 0, "high": "k"}}).fits["high"] == 2


def test_noise_that_vanishes_at_the_center_hides_no_slope():
    random = np.random.default_rng(0)
    rows = taylorfit.series(lambda x: math.sin(x) * random.normal(1, 1e-6), 2).coefficients
    assert_holds(rows, np.array([0, 1, 0]), 1e-4)


@pytest.mark.parametrize("function", [lambda x: np.exp(1e4 * x), lambda x: abs(x - 1e-9), lambda x: np.tanh(1e12 * x)])
def test_a_budget_too_small_to_find_the_scale_gives_no_slope(function):
    assert taylorfit.series(function, 1, budget=30).coefficients.values("estimate")[1] is None
