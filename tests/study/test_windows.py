"""A batch of windows must give what each cell gives alone, and what mpmath gives."""

import random

import mpmath as mp
import numpy as np
import pytest

import oracle
import taylorfit
from taylorfit.study import batches, windows

TARGETS = ("exp(a*x)", "sin(3*x) + a", "1/(a + 4*x^2)", "log(4 + a*x)", "abs(x - a)", "a*x^3 - x", "exp(-a*x^2)")
AXES = {
    "sampling.high": {"from": 0.001, "to": 2, "count": 16, "log": True},
    "center": {"from": -1, "to": 2, "count": 16},
    "parameters.a": {"from": 0.25, "to": 1.5, "count": 16},
}


def drawn(seed):
    rng = random.Random(seed)
    key = rng.choice(list(AXES))
    sampling = {"distribution": rng.choice(["uniform", "sobol", "grid", "chebyshev"]), "n": rng.choice([9, 200, "inf"])}
    sampling |= rng.choice([{"low": 0, "high": 1}, {"low": -0.5, "high": 0.5}] + [{}] * (key != "sampling.high"))
    config = {"target": rng.choice(TARGETS), "parameters": {"a": 0.7}, "sampling": sampling, "seed": seed}
    return config | {"sweep": {key: AXES[key], "degree": [0, rng.randint(1, 7)], "noise": [0, 0.01]}}


@pytest.mark.parametrize("seed", range(14))
def test_a_batch_agrees_with_its_cells_alone(seed, monkeypatch):
    together = taylorfit.run(drawn(seed), jobs=1)
    monkeypatch.setattr(batches, "_LEAST_WINDOWS", 10**6)
    alone = taylorfit.run(drawn(seed), jobs=1)
    assert together.notes == alone.notes
    for name in ("coefficients", "fits"):
        found, wanted = together[name], alone[name]
        assert list(found.columns) == list(wanted.columns)
        for column in found.columns.keys() - {"seconds", "digits", "gap_digits"}:
            if found[column].dtype == object:
                assert found.values(column) == wanted.values(column)
                continue
            floor = 1e-7 * np.abs(np.nan_to_num(wanted["gap"])) if "gap_" in column else 0
            floor += 1e-12 * np.abs(np.nan_to_num(wanted[column])).max() * (column == "chebyshev")
            is_close = np.abs(found[column] - wanted[column]) <= 1e-6 * np.abs(wanted[column]) + floor
            assert (is_close | np.isnan(found[column]) & np.isnan(wanted[column])).all(), column
    found, wanted = together.coefficients, alone.coefficients
    for column, digits in (("fitted", "digits"), ("limit", "digits"), ("gap", "gap_digits")):
        allowed = np.abs(wanted[column]) * (10 ** -found[digits] + 10 ** -wanted[digits])
        assert not (np.abs(found[column] - wanted[column]) > allowed).any()


def test_a_batch_takes_its_cells_and_has_the_digits_of_mpmath(monkeypatch):
    handed_back, fit_windows = [], windows.fit_windows
    monkeypatch.setattr(windows, "fit_windows", lambda *given: handed_back.append(fit_windows(*given)) or [])
    config = {"target": "exp(x)", "degree": 4, "noise": 0.01, "sampling": {"low": 0, "n": 30}}
    result = taylorfit.run(config | {"sweep": {"sampling.high": {"from": 0.125, "to": 2, "count": 16}}}, jobs=1)
    assert handed_back == [[]]
    for high in (0.125, 2):
        one = result.select(**{"sampling.high": high})
        with mp.workdps(60):
            exact = oracle.fit(config | {"sampling": config["sampling"] | {"high": high}})["optimum"]
            assert (oracle.correct_digits(one.coefficients["fitted"], exact) >= one.coefficients["digits"]).all()
        assert one(high) == pytest.approx(float(mp.fsum(c * high**k for k, c in enumerate(exact))), rel=1e-12)
        assert np.sqrt(one.covariance.diagonal()) == pytest.approx(one.coefficients["std_error"], rel=1e-12)
