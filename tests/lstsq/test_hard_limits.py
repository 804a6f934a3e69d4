"""Targets on which two quadrature rules, or a scan, could agree and be wrong."""

import math

import mpmath as mp
import numpy as np
import pytest
from flint import ctx

import taylorfit
from taylorfit.data.distributions import build_distribution
from taylorfit.expression.tree import number
from taylorfit.lstsq.domain import survey
from taylorfit.lstsq.quadrature import rule_on


def limit(target, degree, sampling=None, **keys):
    return taylorfit.run({"target": target, "degree": degree, "sampling": {"n": "inf"} | (sampling or {})} | keys)


def slope_of_sine(k):
    return 3 * (math.sin(k) - k * math.cos(k)) / k**2


def test_no_two_levels_share_a_node():
    domain = survey(build_distribution("uniform", number(0), {}), [], 1)
    with ctx.workprec(64):
        nodes = [float(node) for level in range(11) for node in rule_on(domain, level, 1).nodes]
    assert len(set(nodes)) == len(nodes)


@pytest.mark.parametrize("k", [300, 1000, 4000])
def test_fast_oscillation(k):
    result = limit(f"sin({k}*x)", 1)
    assert result.coefficients["fitted"] == pytest.approx([0, slope_of_sine(k)], rel=1e-13, abs=0)
    x = (np.arange(-k, k) + 0.5) * math.pi / k
    x = x[np.abs(x) < 1]
    assert result.fits["max_error"][0] == pytest.approx(np.abs(np.sin(k * x) - slope_of_sine(k) * x).max(), rel=1e-7)


def test_another_loss_under_fast_oscillation():
    fitted = limit("sin(3000*x)", 1, loss="2*r^2").coefficients["fitted"]
    assert fitted[1] == pytest.approx(slope_of_sine(3000), rel=1e-8)


@pytest.mark.parametrize(
    ("target", "sampling", "center", "mean"),
    [
        ("sin(50*x)", {"distribution": "exponential"}, 0, 50 / 2501),
        ("1/x", {"low": 1, "high": 1e6}, 1, math.log(1e6) / (1e6 - 1)),
        ("1/x", {"low": 1e-100, "high": 1}, 0, math.log(1e100)),
        ("1/x", {"low": 1e-40, "high": 1}, 0.5, math.log(1e40)),
        ("tan(x)", {"low": 0, "high": 1.5707}, 0, -math.log(math.cos(1.5707)) / 1.5707),
        ("exp(x) + exp(-1e5*(x - 0.3)^2)", {}, 0, math.sinh(1) + math.sqrt(math.pi / 1e5) / 2),
        ("exp(x) + cos(x - 0.3)^1e8", {}, 0, math.sinh(1) + float(mp.beta(0.5, 5e7 + 0.5)) / 2),
    ],
)
def test_the_mean(target, sampling, center, mean):
    (row,) = limit(target, 0, sampling, center=center).coefficients
    assert row["fitted"] == pytest.approx(mean, rel=1e-11)
    assert row["digits"] >= 13


def test_max_error_sees_a_peak_between_chebyshev_nodes():
    assert limit("exp(x) + exp(-1e5*(x - 0.3)^2)", 6).fits["max_error"][0] == pytest.approx(1, abs=0.03)


def test_what_is_too_fast_has_no_limit():
    with pytest.raises(taylorfit.InputError, match="varies too fast"):
        limit("sin(1e7*x)", 1)


def test_two_grids_that_miss_a_ridge_do_not_agree():
    sampling = {"n": 30, "variables": {"x": {}, "y": {}}}
    assert np.isnan(limit("exp(x*y/9) + exp(-1e4*(x - y - 0.3)^2)", 0, sampling).coefficients["limit"][0])


@pytest.mark.parametrize("center", [0, 0.5, 0.7])
def test_a_pole_just_past_an_end_leaves_the_target_bounded(center):
    """The best constant lies halfway between the extremes."""
    result = limit("log(x)", 0, {"low": 1e-20, "high": 1}, center=center, loss="max")
    assert result.fits["max_error"][0] == pytest.approx(math.log(1e20) / 2, rel=1e-10)


def test_a_grid_has_its_true_end_about_any_center():
    grid = {"distribution": "grid", "low": 0, "high": 1, "n": 9}
    fitted = limit("x^0.1", 0, grid, center=0.1).coefficients["fitted"]
    assert fitted[0] == pytest.approx(np.mean(np.linspace(0, 1, 9) ** 0.1), rel=1e-13)
    with pytest.raises(taylorfit.InputError, match="at the sample point x = 0"):
        limit("log(x)", 0, grid, center=0.1)


def test_a_faint_peak_counts():
    """The slope is from `acb.integral`."""
    fitted = limit("exp(x) + 1e-8*(x + 0.145)*exp(-44000*(x + 0.145)^2)", 3, weight="1 + x^2").coefficients["fitted"]
    assert fitted[1] == pytest.approx(0.99745610080862633, rel=1e-15, abs=0)


def test_slow_convergence_states_no_wrong_digit():
    """The slope is from `acb.integral`."""
    row = limit("sin(log(x))", 1, {"low": 6.9e-5, "high": 1000}, center=0.5, weight="1 + x^2").coefficients
    assert row["fitted"][1] == pytest.approx(0.0013079155855772741, rel=10.0 ** -row["digits"][1], abs=0)
