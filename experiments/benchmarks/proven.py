"""Limits that are hard to integrate, and what they should be by Arb's proven integration, `acb.integral`."""

import random
import re
from collections.abc import Callable

import mpmath as mp
import numpy as np
from flint import acb, arb, arb_mat, ctx
from truth import Columns, error_range

from expression.oracle import to_mp

BITS, GOAL_BITS = 256, 80
TAILS = {"normal": 14, "exponential": 100}
"""Where the integrals stop, in scales. Targets under these stay below 10, which bounds what is left out."""


def hard_config(seed: int) -> dict:
    rng = random.Random(seed)
    target, keys, center = (oscillation, decades, near_pole, narrow_peak)[seed % 4](rng)
    sampling = {"n": "inf", "variables": {"x": {"distribution": "uniform"} | keys}}
    config = {"target": target, "center": center, "degree": rng.choice([1, 2, 2, 3, 5]), "sampling": sampling}
    return config | ({"weight": "1 + x^2"} if rng.random() < 0.1 and "high" in keys else {})


def spread(rng: random.Random, least: float, most: float) -> float:
    """Between two powers of ten, with two digits."""
    return float(f"{10 ** rng.uniform(least, most):.2g}")


def oscillation(rng: random.Random) -> tuple[str, dict, float]:
    shape = rng.choice(["sin(K*x)", "cos(K*x + 1)", "sin(K*x)^2", "exp(sin(K*x/4))", "atan(x) + 1e-6*sin(K*x)"])
    if rng.random() < 0.25:
        name = rng.choice(list(TAILS))
        keys = {"distribution": name, "std" if name == "normal" else "scale": rng.choice([0.5, 1])}
        return shape.replace("K", str(spread(rng, 0.5, 1.7))), keys, 0
    shape = rng.choice([shape, shape, "exp(x)*cos(K*x)", "sin(K*x^2)", "abs(x - 0.3)*sin(K*x)", "sin(K/(x + 2))"])
    low, high = rng.choice([(-1, 1), (0, 1), (-0.7, 1.3)])
    beta = {"distribution": "beta", "a": 2, "b": 3} if rng.random() < 0.15 else {}
    return shape.replace("K", str(spread(rng, 1, 3.5))), {"low": low, "high": high} | beta, rng.choice([0, 0.1])


def decades(rng: random.Random) -> tuple[str, dict, float]:
    target = rng.choice(["1/x", "log(x)", "sqrt(x)", "1/sqrt(x)", "1/x^2", "x/(1 + x)", "sin(log(x))", "log(x)/x"])
    low, high = rng.choice([(1, spread(rng, 2, 12)), (spread(rng, -25, -2), 1), (spread(rng, -6, -1), 1000)])
    return target, {"low": low, "high": high}, rng.choice([1, 0.5, 0.7])


def near_pole(rng: random.Random) -> tuple[str, dict, float]:
    gap, center = spread(rng, -12, -1), rng.choice([0, 0.5, 0.7])
    if rng.random() < 0.25:
        return "tan(x)", {"low": 0, "high": float("1.5707963267948"[: rng.randint(4, 15)])}, center
    shapes = ["1/(1 + D - x)", "1/(x + D)^2", "log(1 + D - x)", "1/((x - 0.3)^2 + D)", "sqrt((x - 0.4)^2 + D)"]
    return rng.choice(shapes).replace("D", str(gap)), {"low": 0, "high": 1}, center


def narrow_peak(rng: random.Random) -> tuple[str, dict, float]:
    peak = rng.choice(["exp(-K*U^2)", "1/(1 + K*U^2)", "U*exp(-K*U^2)", "1/(1 + (K*U^2)^4)"])
    peak = peak.replace("K", str(spread(rng, 2, 9))).replace("U", f"(x - {rng.uniform(-0.9, 0.9):.3f})")
    ground = rng.choice(["exp(x)", "x^2", "abs(x)", "cos(x)"])
    return f"{ground} + {rng.choice([1, 1, 1e-4, 1e-8])}*{peak}", {"low": -1, "high": 1}, 0


def in_balls(text: str) -> Callable[[acb, bool], acb]:
    """As `acb.integral` wants it: not finite where it is asked to be analytic and is not."""
    numbers: list[acb] = []

    def constant(match: re.Match) -> str:
        numbers.append(acb(arb(match[0])))
        return f"numbers[{len(numbers) - 1}]"

    source = re.sub(r"(?<![\w.^])[\d.]+(e[-+]?\d+)?", constant, text).replace("^", "**")
    source = re.sub(r"\b(log|sqrt|abs)\(", r"\1(analytic, ", source)
    scope = {name: getattr(acb, name) for name in ("sin", "cos", "tan", "exp")} | {
        "log": lambda analytic, u: u.log(analytic=analytic),
        "sqrt": lambda analytic, u: u.sqrt(analytic=analytic),
        "abs": lambda analytic, u: u.real_abs(analytic=analytic),
        "atan": lambda u: u.atan() if abs(u.imag) < 1 or not u.real.contains(0) else acb("nan"),
    }
    return eval(f"lambda x, analytic: {source}", scope | {"numbers": numbers})


def proven_answers(config: dict) -> list[Columns]:
    """The lower and the upper end of each value's ball."""
    keys, count = config["sampling"]["variables"]["x"], config["degree"] + 1
    with ctx.workprec(BITS):
        target, center, name = in_balls(config["target"]), arb(str(config["center"])), keys["distribution"]
        weight = in_balls(config.get("weight", "1"))
        if name in TAILS:
            scale = arb(keys.get("std") or keys["scale"])
            low, high = -TAILS[name] * scale * (name == "normal"), TAILS[name] * scale
        else:
            low, high = arb(str(keys["low"])), arb(str(keys["high"]))
        density = {
            "uniform": lambda x: 1,
            "beta": lambda x: (x - low) ** (keys["a"] - 1) * (high - x) ** (keys["b"] - 1),
            "normal": lambda x: (-((x / scale) ** 2) / 2).exp(),
            "exponential": lambda x: (-x / scale).exp(),
        }[name]

        def integral(order: int, power: int, weighted: int = 2) -> arb:
            def integrand(x: acb, analytic: bool) -> acb:
                value = density(x) * (x - center) ** order * weight(x, analytic) ** weighted
                return value * target(x, analytic) ** power if power else value

            tolerance = arb((1, -GOAL_BITS))
            found = acb.integral(integrand, low, high, rel_tol=tolerance, abs_tol=tolerance**1.5, eval_limit=10**6)
            tail = 1000 * high**order * density(high) if name in TAILS else 0
            return found.real + arb(0, 1) * tail

        moments = [integral(order, 0) for order in range(2 * count - 1)]
        products = arb_mat([[integral(order, 1)] for order in range(count)])
        limit = arb_mat([moments[row : row + count] for row in range(count)]).solve(products, nonstop=True)
        square = (integral(0, 2) - (limit.transpose() * products)[0, 0]) / integral(0, 0, 0)
        balls = {"limit": limit.entries(), "fitted": limit.entries()}
        if "weight" not in config:
            balls["true_rms"] = [square.sqrt()]
        finite = {column: own for column, own in balls.items() if all(ball.is_finite() for ball in own)}
        with mp.workprec(BITS):
            return [
                {column: [to_mp(end(ball)) for ball in own] for column, own in finite.items()}
                for end in (arb.lower, arb.upper)
            ]


def scanned_error(config: dict, fitted: list[float]) -> float:
    """The largest error on a dense scan, which `max_error` must reach."""
    keys = config["sampling"]["variables"]["x"]
    low, high = (float(end) for end in error_range(keys, mp.mpf(0)))
    x = np.linspace(low, high, 100_001)[1:-1]
    target = eval(config["target"].replace("^", "**"), vars(np) | {"x": x})
    weight = eval(config.get("weight", "1").replace("^", "**"), {"x": x})
    return float(np.abs(weight * (target - np.polyval(fitted[::-1], x - config["center"]))).max())
