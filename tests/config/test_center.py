"""A center for several variables, in each way that it may be written."""

import json
import math

import pytest
from click.testing import CliRunner

import taylorfit
from taylorfit.commands.group import taylorfit as command
from taylorfit.errors import InputError

CONFIG = {"target": "exp(x + 2*y)", "sampling": {"variables": ["y", "x"], "n": 20}, "degree": 1}
TAYLOR = [math.e**2, 2 * math.e**2, math.e**2]  # about y = 1 and x = 0


@pytest.mark.parametrize("keys", [{"center": [1, 0]}, {"center": ("2/2", 0)}, {"sweep": {"center": [[1, 0]]}}])
def test_a_list_is_in_the_order_of_the_variables(keys):
    result = taylorfit.run(CONFIG | keys)
    assert result.coefficients["taylor"] == pytest.approx(TAYLOR)
    assert taylorfit.run(result.config).coefficients["taylor"] == pytest.approx(TAYLOR)


def test_a_callable_takes_a_list():
    result = taylorfit.run({"target": lambda y, x: math.exp(x + 2 * y), "center": [1, 0], "degree": 1})
    assert result.coefficients["taylor"] == pytest.approx(TAYLOR)


def test_the_flag_takes_pairs_as_in_series(tmp_path):
    line = ["run", "-", "--center", "x=0,y=1", "--format", "json", "--out", str(tmp_path)]
    rows = json.loads(CliRunner().invoke(command, line, input=json.dumps(CONFIG)).stdout)["coefficients"]
    assert [row["taylor"] for row in rows] == pytest.approx(TAYLOR)


@pytest.mark.parametrize(
    ("config", "overrides", "says"),
    [
        (CONFIG | {"center": [1]}, {}, "center: needs one number for each of y and x, not 1"),
        ({"target": "x", "degree": 1, "center": [0, 1]}, {}, "put the key under sweep"),
        (CONFIG | {"center": [0, 0]}, {"center.x": 1}, "write it as a mapping"),
        (CONFIG | {"center": [0, 0], "sweep": {"center.x": [1]}}, {}, "write it as a mapping"),
    ],
)
def test_a_list_that_does_not_fit_is_refused(config, overrides, says):
    with pytest.raises(InputError, match=says):
        taylorfit.run(config, overrides=overrides)


def test_the_series_of_a_formula_wants_names():
    with pytest.raises(InputError, match="name them"):
        taylorfit.series("x*y", 1, [1, 0])
