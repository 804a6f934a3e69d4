"""Weighted minimax, the lowest degree, machine coefficients and the proven bound."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest

import taylorfit
from taylorfit.analysis.proof import proven_bound
from taylorfit.errors import InputError
from taylorfit.expression.parser import formula
from taylorfit.expression.target import Target
from taylorfit.expression.tree import number
from taylorfit.output.terminal import terminal_view
from taylorfit.polynomial.balls import balls, computing
from taylorfit.study import accuracy

polyval = np.polynomial.polynomial.polyval


def minimax(target, low=-1, high=1, **keys):
    return taylorfit.run({"target": target, "loss": "max", "sampling": {"low": low, "high": high, "n": "inf"}} | keys)


def exactly(powers, x):
    return mp.fsum(mp.mpf(value) * x**k for k, value in enumerate(powers.tolist()))


def powers_of(result):
    powers = np.zeros(int(result.fits["degree"][0]) + 1)
    powers[result.coefficients["order"].astype(int)] = result.coefficients["fitted"]
    return powers


@pytest.mark.parametrize(
    ("target", "function", "keys", "free"),
    [
        ("log1p(x)", np.log1p, {"degree": 6, "weight": "relative", "fixed": {"c1": 1}}, 5),
        ("1-cos(x)", lambda x: 2 * np.sin(x / 2) ** 2, {"terms": [2, 4], "weight": "relative"}, 2),
        ("exp(x)", np.exp, {"degree": 5, "weight": "1+9*x", "fixed": {"c2": 0.4}}, 5),
    ],
)
def test_the_weighted_error_alternates_at_its_maximum(target, function, keys, free):
    """Chebyshev's theorem: on [0, 1] the best fit, and no other, has one more equal ripple than free terms."""
    result, x = minimax(target, 0, 1, **keys), np.linspace(1e-9, 1, 100_001)
    errors = (polyval(x, powers_of(result)) - function(x)) * (1 + 9 * x if target == "exp(x)" else 1 / function(x))
    level = result.fits["max_error"][0]
    assert np.abs(errors).max() == pytest.approx(level, rel=1e-6)
    assert np.count_nonzero(np.diff(np.sign(errors[np.abs(errors) > level * (1 - 1e-5)]))) >= free
    assert level <= result.fits["error_bound"][0] <= 1.003 * level


def test_odd_terms_at_high_degree_give_the_fit_of_all_terms():
    odd, every = (minimax("atan(x)", -3, 3, degree=61, terms=terms).fits[0] for terms in ("odd", "all"))
    assert odd["status"] == "ok" and odd["max_error"] == pytest.approx(every["max_error"], rel=1e-7)


def test_a_degenerate_problem_converges():
    """sin(x²) has 72 ripples of height 1, which degree 40 cannot lower."""
    fit = minimax("sin(x)^2 + sin(x^2)", 0, 15, degree=40).fits[0]
    assert fit["status"] == "ok" and fit["max_error"] == pytest.approx(1, rel=1e-7)


@pytest.mark.parametrize(
    ("target", "function"),
    [
        ("abs(x - 0.3)", lambda x: abs(x - mp.mpf("0.3"))),
        ("abs(sin(4*x))", lambda x: abs(mp.sin(4 * x))),
        ("sin(x)/x", mp.sinc),
        ("sin(x - 1/3)^2/(x - 1/3)^2", lambda x: mp.sinc(x - mp.mpf(1) / 3) ** 2),
        ("asin(x)", mp.asin),
        ("cbrt(x)", lambda x: mp.sign(x) * mp.cbrt(abs(x))),
        ("max(x, x^2 - 0.5)", lambda x: max(x, x**2 - 0.5)),
        ("exp(x) + exp(-1e8*(x - 0.125)^2)", lambda x: mp.exp(x) + mp.exp(-1e8 * (x - 0.125) ** 2)),
    ],
)
def test_the_proof_finds_the_maximum_unaided(target, function):
    """It is told of no error, so it must find every peak itself, the narrow one too."""
    powers = np.random.default_rng(len(target)).normal(size=4) / 50
    powers[0] += float(function(mp.mpf("0.5")))
    corner = (math.sqrt(3) - 1) / -2
    places = [*np.linspace(-1, 1, 801).tolist(), 0.3, 0.125, math.pi / 4, -math.pi / 4, corner]
    worst = max(abs(polyval(x, powers) - function(mp.mpf(x))) for x in places)
    with computing():
        own = Target(formula(target), ("x",), (number(0),))
        assert worst <= proven_bound(balls(powers), own, None, (number(-1), number(1)), 0.0) <= 1.004 * worst


def test_a_pole_has_no_proof():
    with computing():
        pole = Target(formula("1e-30/(x^2 - 1/2)"), ("x",), (number(0),))
        assert math.isnan(proven_bound(balls([1.0]), pole, None, (number(0), number(1)), 1.0))


@pytest.mark.parametrize("loss", ["max", "squared"])
@pytest.mark.parametrize("seed", range(4))
def test_no_neighbouring_coefficients_do_better(seed, loss):
    rate, x = round(np.random.default_rng(seed).uniform(0.5, 1.5), 3), np.linspace(0, 1, 101)
    sampling = {"distribution": "grid", "low": 0, "high": 1, "n": 101}
    config = {"target": f"exp({rate}*x)", "degree": 3, "loss": loss, "sampling": sampling}
    result, exact = taylorfit.run(config | {"precision": "q6"}), taylorfit.run(config).coefficients["fitted"]
    found = result.coefficients["fitted"]
    others = (np.rint(exact * 64) + list(itertools.product(range(-4, 5), repeat=4))) / 64
    sizes = np.linalg.norm(polyval(x, np.vstack([found, others]).T) - np.exp(rate * x), {"max": np.inf}.get(loss), 1)
    assert (found * 64 % 1 == 0).all() and sizes[0] <= sizes.min() * (1 + 1e-4)
    assert result.coefficients["gap_solver"] == pytest.approx(found - exact, abs=1e-12)
    stated = result.fits["train_max"][0] if loss == "max" else result.fits["train_rms"][0] * math.sqrt(101)
    assert result.fits["status"][0] == "ok" and stated == pytest.approx(sizes[0])


@pytest.mark.parametrize(
    "keys",
    [
        {"loss": "max", "sampling": {"n": "inf"}, "terms": "even", "fixed": {"c2": "taylor"}},
        {"loss": "max", "noise": 1e-6, "precision": "q20"},
        {"loss": "huber", "precision": "float32"},
        {"optimizer": ["cg", "closed_form"], "ridge": 1e-9},
        {"target": "cos(x + y)", "sampling": {"variables": ["x", "y"]}, "precision": "float32"},
    ],
)
def test_the_degree_is_the_lowest_within_the_accuracy(keys):
    config, column = {"target": "cos(x)"} | keys, "max_error" if keys.get("loss") == "max" else "true_rms"
    result = taylorfit.run(config | {"degree": "auto", "accuracy": 1e-4})
    degree = int(result.fits["degree"][0])
    lower = taylorfit.run(config | {"degree": degree - 1})
    assert result.fits[column].max() <= 1e-4 < lower.fits[column].max()


def test_a_sweep_of_accuracies_is_ranked_by_its_maximum_error():
    """The minimax error of 1/(3 − x) is (3 − √8)^d / 8."""
    result = minimax("1/(3-x)", degree="auto", sweep={"accuracy": [1e-2, 1e-9, 1e-5]})
    expected = [math.ceil(math.log(8 * goal, 3 - math.sqrt(8))) for goal in (1e-2, 1e-9, 1e-5)]
    assert result.fits["degree"].tolist() == expected
    assert "lowest maximum error is 4.741e-10, at accuracy 1e-9, degree 11" in terminal_view(result, 120)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"degree": 3, "accuracy": 0.1}, "accuracy: only degree: auto"),
        ({"degree": "auto", "accuracy": 0.1, "repeats": 2}, "accuracy: does not go with repeats"),
        ({"degree": "auto", "accuracy": 1e-9, "noise": 0.01}, "accuracy: no degree .* best true_rms reached is"),
        ({"degree": 3, "precision": "q15", "repeats": 2}, "precision: does not go with repeats"),
        ({"degree": 3, "precision": "q63"}, "precision: must be"),
        ({"target": "1e60*exp(x)", "degree": 3, "precision": "float32"}, "precision: float32 cannot hold"),
    ],
)
def test_refusals(keys, cause):
    with pytest.raises(taylorfit.InputError, match=cause):
        taylorfit.run({"target": "exp(x)"} | keys)


@pytest.mark.parametrize("loss", ["max", "squared"])
def test_more_terms_with_machine_coefficients_are_not_far_worse(loss):
    x = np.linspace(0, 8, 200)
    powers = powers_of(minimax("tanh(x)", -8, 8, degree=63, terms="odd", precision="float32", loss=loss))
    assert (powers == powers.astype(np.float32)).all()
    with mp.workdps(50):
        error = max(abs(exactly(powers, mp.mpf(each)) - mp.tanh(each)) for each in x)
    assert error < (2.4e-4 if loss == "max" else 1e-3)


def test_the_search_follows_a_slow_gain():
    """Past degree 20 no single degree gains a tenth, but a few together do."""
    keys = {"target": "abs(x)", "sampling": {"distribution": "chebyshev", "n": 400}, "loss": "max"}
    errors = taylorfit.run(keys | {"sweep": {"degree": list(range(20, 33))}}).fits["max_error"]
    found = taylorfit.run(keys | {"degree": "auto", "accuracy": 0.0115}).fits[0]
    assert found["degree"] == 20 + np.argmax(errors <= 0.0115) > 22


def test_an_accuracy_out_of_reach_takes_few_tries(monkeypatch):
    """Bernstein: the least error of |x| at degree n tends to 0.2802/n."""
    degrees, error_of = [], accuracy._error
    monkeypatch.setattr(accuracy, "_error", lambda chain, cell: degrees.append(cell) or error_of(chain, cell))
    with pytest.raises(InputError, match=r"even with exact .* reached is 0\.0028, at degree 100"):
        minimax("abs(x)", degree="auto", accuracy=1e-7, precision="q15")
    assert len(degrees) <= 4


def test_a_refusal_shows_that_the_best_is_above_the_accuracy():
    """At 0, a polynomial with whole coefficients is at least 0.1001 off."""
    with pytest.raises(InputError, match=r"within 0\.1; the best max_error reached is 0\.1001,"):
        minimax("x + 0.1001", 0, 1, degree="auto", accuracy=0.1, precision="q0")


@pytest.mark.parametrize(("high", "least"), [(30, 0.007167), (35, 0.06731), (40, 0.3235)])
def test_weights_of_any_range_give_the_minimax_fit(high, least):
    """The least errors are Sollya's."""
    result = minimax("exp(x)", 0, high, degree=20, weight="relative")
    with mp.workdps(50):
        places = map(mp.mpf, high * np.sin(np.linspace(0, np.pi / 2, 60)) ** 2)
        error = max(abs(exactly(powers_of(result), x) / mp.exp(x) - 1) for x in places)
    assert result.fits["status"][0] == "ok"
    assert [result.fits["max_error"][0], float(error)] == pytest.approx([least] * 2, rel=2e-4)


def test_a_sample_with_such_weights_too():
    sampling = {"distribution": "chebyshev", "low": 0, "high": 40, "n": 1000}
    fit = minimax("exp(x)", degree=20, weight="relative", sampling=sampling).fits[0]
    assert fit["status"] == "ok" and fit["train_max"] == pytest.approx(0.3235, rel=0.01)


def test_and_a_sample_with_few_points():
    """With one point to spare, the least error is |Σ λₖ fₖ| / Σ |λₖ fₖ|, for the divided difference's λ."""
    sampling = {"distribution": "grid", "low": 0, "high": 42, "n": 22}
    fit = minimax("exp(x)", degree=20, weight="relative", sampling=sampling).fits[0]
    assert fit["status"] == "ok" and fit["train_max"] == pytest.approx(math.tanh(1) ** 21, rel=1e-6)


def test_a_fit_that_float64_cannot_hold_is_refused_unless_its_coefficients_are_searched_for():
    with pytest.raises(InputError, match="weight: float64 cannot hold this fit"):
        minimax("erfc(x)", 0, 6, degree=20, weight="relative")
    result = minimax("erfc(x)", 0, 6, degree=20, weight="relative", precision="float64")
    with mp.workdps(60):
        error = max(abs(exactly(powers_of(result), x) / mp.erfc(x) - 1) for x in mp.linspace(0, 6, 61))
    assert 0.99 * result.fits["max_error"][0] <= error <= result.fits["error_bound"][0] < 0.01


@pytest.mark.parametrize(
    ("target", "function", "low", "high", "center"),
    [("log(x)", mp.log, "1e-20", "1", "0.5"), ("log(1-x)", lambda x: mp.log(1 - x), "0", "0." + "9" * 30, "0")],
)
def test_the_bound_covers_an_end_that_float64_cannot_hold(target, function, low, high, center):
    result = minimax(target, low, high, center=center, degree=4, precision="float32")
    with mp.workdps(60):
        powers, ends = powers_of(result), map(mp.mpf, (low, high))
        error = max(abs(exactly(powers, x - mp.mpf(center)) - function(x)) for x in ends)
    assert error <= result.fits["error_bound"][0] <= 1.003 * error
