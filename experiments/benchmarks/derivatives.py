"""First and second derivatives of black boxes, beside numdifftools, jacobi, scipy.differentiate and derivkit.

    python experiments/benchmarks/derivatives.py [tuning | tiny] [alone]

The manual quotes HELD_OUT with TINY. The search's accuracy was tuned on TUNING, but its number of calls on all three.
Noise is normal, and relative to the value at the point. Every peer runs with its defaults. The truth is mpmath's.
"""

import math
import sys
import warnings

import mpmath
import numpy as np

import taylorfit

TUNING = [
    ("exp(x)", 1), ("log(x)", 2), ("sin(x)", 0.7), ("atan(x)", 0.5), ("sqrt(x)", 1), ("1/(1+25*x*x)", 0.3),
    ("exp(-1e-4*x)", 1), ("exp(100*x)", 0.01), ("1/x", 0.01), ("x**4+3*x*x-10*x", 0.9), ("tanh(x)", 1.5),
    ("log(x)", 1e5), ("log(x)", 1e-12), ("sin(2*pi*1e9*x)", 1e-10), ("exp(-((x-5e-7)/1e-8)**2)", 5.05e-7),
]  # fmt: skip
HELD_OUT = [
    ("cos(x*x)", 0.9), ("exp(sin(x))", 0.2), ("x*log(x)", 3), ("tan(x)", 0.6), ("1/(1+exp(-3*x))", 0.4),
    ("exp(-x*x)", 1.1), ("sqrt(1+x**3)", 1.2), ("sinh(x)/x", 2), ("x**2.5", 4), ("(x+2)/(x*x+3)", -0.6),
    ("sin(300*x)", 0.002), ("sqrt(x)", 1e-4), ("cos(x/2000)", 1500), ("1e8*exp(-x/50)", 3), ("atan(1e3*x)", 1e-3),
    ("1e-9/x**2", 4e3),
]  # fmt: skip
TINY = [
    ("1e-14*(exp(x/2.6e-11)-1)", 5e-11), ("1/(1+exp((x-8e-19)/4e-21))", 8.03e-19), ("x**-1.5", 3e-14),
    ("1/(1+((x-6e-7)/2e-11)**2)", 6.0003e-7), ("exp(-x/3e-9)*cos(2e9*x)", 0), ("1/(1+3e12*x+2e24*x*x)", 0),
]  # fmt: skip
NOISES = (0, 1e-10, 1e-6, 1e-3)
SEEDS = 8


def ours(function, x):
    rows = taylorfit.series(function, 2, x).coefficients
    return [(k * rows["estimate"][k], k * (rows["ci_high"][k] - rows["ci_low"][k]) / 2) for k in (1, 2)]


def by_numdifftools(function, x):
    from numdifftools import Derivative

    found = [Derivative(function, n=order, full_output=True)(x) for order in (1, 2)]
    return [(own[0], own[1].error_estimate) if len(own) == 2 else (own[0], own[1]) for own in found]


def by_jacobi(function, x):
    from jacobi import jacobi

    return [jacobi(function, x), jacobi(lambda at: jacobi(function, at)[0], x)]


def by_scipy(function, x):
    from scipy.differentiate import derivative

    found = derivative(function, x), derivative(lambda at: derivative(function, at).df, x)
    return [(own.df, own.error) for own in found]


def by_derivkit(function, x):
    from derivkit import DerivativeKit

    return [(DerivativeKit(function, x).differentiate(order=order), math.nan) for order in (1, 2)]


def trial(method, text, x, noise, seed):
    """The relative errors of both derivatives, whether each stated error held, and the number of calls."""
    code, rng, calls = compile(text, text, "eval"), np.random.default_rng(seed), []
    with mpmath.workdps(80):
        value, *truths = map(float, mpmath.diffs(lambda at: eval(code, vars(mpmath) | {"x": at}), mpmath.mpf(x), 2))

    def function(at):
        calls.append(np.size(at))
        exact = eval(code, vars(np) | {"x": np.asarray(at, float)[()]})
        return exact + noise * abs(value) * rng.standard_normal(np.shape(at))

    try:
        found = np.array(method(function, float(x)), float).reshape(2, 2)
    except (ValueError, RuntimeError, np.linalg.LinAlgError):
        found = np.full((2, 2), math.nan)
    misses = np.abs(found[:, 0] - truths)
    return [*np.nan_to_num(misses / np.abs(truths), nan=math.inf), *(misses <= found[:, 1]), sum(calls)]


def main():
    warnings.simplefilter("ignore")
    problems = TUNING if "tuning" in sys.argv else TINY if "tiny" in sys.argv else HELD_OUT + TINY
    methods = {"taylorfit": ours}
    if "alone" not in sys.argv:
        methods |= {"numdifftools": by_numdifftools, "jacobi": by_jacobi, "scipy": by_scipy, "derivkit": by_derivkit}
    print("| noise | method | median error of f′ | of f″ | stated error held | median calls for both |")
    print("|---|---|---|---|---|---|")
    for noise in NOISES:
        for name, method in methods.items():
            cases = [(text, x) for text, x in problems for _ in range(SEEDS if noise else 1)]
            rows = np.array([trial(method, *case, noise, seed) for seed, case in enumerate(cases)])
            first, second, *_, calls = np.median(rows, axis=0)
            print(f"| {noise:g} | {name} | {first:.1e} | {second:.1e} | {rows[:, 2:4].mean():.0%} | {calls:.0f} |")


if __name__ == "__main__":
    main()
