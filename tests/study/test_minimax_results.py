"""What the rest of the tool makes of a minimax fit, or of one with machine coefficients."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest

import taylorfit
from taylorfit.config.load import load_experiment
from taylorfit.errors import InputError
from taylorfit.output.reading import for_reading
from taylorfit.output.verdicts import verdict
from taylorfit.study.advice import advise

MINIMAX = {"loss": "max", "sampling": {"low": 0, "high": 3, "n": "inf"}}


def test_a_minimax_sweep_is_ranked_by_its_maximum_error():
    """A constant errs by 0.5 almost everywhere on x^40, and by 0.6 only at the ends on 0.6x."""
    keys = {"loss": "max", "sampling": {"n": "inf"}, "degree": 0, "sweep": {"target": ["x^40", "0.6*x"]}}
    result = taylorfit.run(keys)
    assert result.fits["max_error"].argmin() == 0 and result.fits["true_rms"].argmin() == 1
    assert verdict(result)[0].startswith("The maximum error is lowest at target x^40")


@pytest.mark.parametrize("keys", [{"degree": 3, "precision": "q7"}, {"degree": "auto", "accuracy": 1e-3}])
def test_advise_refuses_the_keys_of_an_approximation(keys):
    with pytest.raises(InputError, match=f"{list(keys)[1]}: advise does not take it"):
        advise(load_experiment({"target": "exp(x)", "noise": 0.01} | keys), 1)


def test_machine_coefficients_lose_nothing_to_float64():
    keys = {"target": "tanh(x)", "loss": "max", "sampling": {"low": -8, "high": 8, "n": "inf"}, "degree": 45}
    assert "rounding" in for_reading(taylorfit.run(keys)).facts
    assert "rounding" not in for_reading(taylorfit.run(keys | {"precision": "float32", "terms": "odd"})).facts


def test_the_relative_error_of_a_bessel_function_at_its_zero():
    result = taylorfit.run(MINIMAX | {"target": "besselj(1, x)", "weight": "relative", "degree": 7})
    x = np.linspace(1e-6, 3, 300)
    values = np.polynomial.polynomial.polyval(x, result.coefficients["fitted"])
    error = np.abs(values / [float(mp.besselj(1, each)) for each in x] - 1).max()
    assert 0.99 * result.fits["error_bound"][0] < error <= result.fits["error_bound"][0]


def test_a_small_kernel_leaves_the_slow_parts_of_numpy_unloaded():
    keys = MINIMAX | {"target": "log1p(x)", "weight": "relative", "degree": 5, "precision": "float32"}
    script = f"import sys, taylorfit; str(taylorfit.run({keys})); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "taylorfit.engines.lattice" in loaded and not {"numpy.ma", "numpy.random"} & set(loaded)
