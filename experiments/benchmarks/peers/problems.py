"""A config as plain numpy: its cells, samples, target and design matrix. Nothing here comes from taylorfit."""

import copy
import itertools
import os
from collections.abc import Callable, Iterator

import numpy as np

Sample = tuple[np.ndarray, np.ndarray]
"""Points of shape (variables, n), and labels."""
Answer = list[list[float]]
"""A vector for each cell."""


def with_keys(config: dict, keys: dict) -> dict:
    """A copy with these dotted keys set."""
    config = copy.deepcopy(config)
    for key, value in keys.items():
        outer, _, inner = key.rpartition(".")
        (config[outer] if outer else config)[inner] = value
    return config


def axis(values: list | dict) -> list:
    if isinstance(values, list):
        return values
    if "count" in values:
        spaced = np.geomspace if values.get("log") else np.linspace
        return spaced(values["from"], values["to"], values["count"]).tolist()
    return list(range(values["from"], values["to"] + 1))


def settings(sweep: dict) -> list[dict]:
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*map(axis, sweep.values()))]


def split(config: dict) -> tuple[dict, dict]:
    """The config without its sweep, and the sweep."""
    return {key: value for key, value in config.items() if key != "sweep"}, dict(config.get("sweep", {}))


def variables(cell: dict) -> dict[str, dict]:
    """Each variable's distribution keys."""
    sampling = cell["sampling"]
    listed = sampling.get("variables", ["x"])
    return {name: sampling | (listed[name] if isinstance(listed, dict) else {}) for name in listed}


def function(text: str, names: list[str], library: object = np) -> Callable:
    """An expression of the workload files, over the functions of `library`."""
    code = compile(f"lambda {', '.join(names)}: {text.replace('^', '**')}", "<workload>", "eval")
    scope = {name: getattr(library, name) for name in code.co_consts[0].co_names if hasattr(library, name)}
    if missing := set(code.co_consts[0].co_names) - {"abs", *scope}:
        import scipy.special

        scope |= {name: getattr(scipy.special, name) for name in missing}
    return eval(code, scope)


def draw(keys: dict, rng: np.random.Generator) -> np.ndarray:
    n, low, high = keys["n"], keys.get("low", -1), keys.get("high", 1)
    return {
        "uniform": lambda: rng.uniform(low, high, n),
        "grid": lambda: np.linspace(low, high, n),
        "normal": lambda: rng.normal(keys.get("mean", 0), keys.get("std", 1), n),
        "half_normal": lambda: np.abs(rng.normal(0, keys.get("std", 1), n)),
        "exponential": lambda: rng.exponential(keys.get("scale", 1), n),
        "laplace": lambda: rng.laplace(0, keys.get("scale", 1), n),
    }[keys.get("distribution", "uniform")]()


def draws(cell: dict) -> Iterator[tuple[np.ndarray, np.ndarray | float]]:
    """Each repeat's points and unit noise."""
    rng, plans = np.random.default_rng(cell.get("seed", 0)), variables(cell).values()
    for _ in range(cell.get("repeats", 1)):
        x = [draw(keys, rng) for keys in plans]
        yield x[0][None] if len(x) == 1 else np.array(x), rng.normal(size=len(x[0])) if cell.get("noise") else 0.0


def samples(cell: dict) -> Iterator[Sample]:
    if "data" in cell:
        yield read_file(cell["data"])
        return
    target, noise = function(cell["target"], list(variables(cell))), cell.get("noise")
    for x, unit in draws(cell):
        values = target(*x + cell["center"]) if "center" in cell else target(*x)
        yield x, values + noise * unit if noise else values


def read_file(path: str) -> Sample:
    """With numpy, or with polars where the file is large enough to repay its import."""
    if path.endswith(".npy"):
        x, y = np.load(path).T
    elif os.path.getsize(path) < 10**7:
        x, y = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)
    else:
        import polars

        x, y = (column.to_numpy() for column in polars.read_csv(path))
    return x[None], y


def design(x: np.ndarray, degree: int) -> np.ndarray:
    """(n, terms) in the order of taylorfit's tables, in the number type of `x`."""
    columns = {(): np.ones_like(x[0])}
    for order in range(1, degree + 1):
        for factors in itertools.combinations_with_replacement(range(len(x)), order):
            columns[factors] = columns[factors[:-1]] * x[factors[-1]]
    return np.array(list(columns.values())).T


def each_fit(fit: Callable[[dict, np.ndarray, np.ndarray], np.ndarray]) -> Callable[[dict], Answer]:
    """Loop a fit over cells and repeats. The degrees, which a sweep lists last, share each sample."""

    def peer(config: dict) -> Answer:
        base, sweep = split(config)
        degrees = axis(sweep.pop("degree", [base.get("degree")]))
        means = []
        for keys in settings(sweep):
            cell = with_keys(base, keys)
            cells = [cell | {"degree": degree} for degree in degrees]
            fits = [[fit(each, x, y) for each in cells] for x, y in samples(cell)]
            means += [np.mean(repeats, axis=0).tolist() for repeats in zip(*fits, strict=True)]
        return means

    return peer
