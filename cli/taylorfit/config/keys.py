"""Every key of a config, declared once for validation, the JSON Schema and the reference's test."""

from __future__ import annotations

import math
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from taylorfit.data.distributions import DISTRIBUTIONS
from taylorfit.engines.registry import BASES, DEFAULT_OPTIMIZERS, GRADIENTS, INITS, OPTIMIZER_KEYS, SCHEDULES

MAX_BYTES = 2**20
MAX_DEGREE = 100
MAX_VARIABLES = 20
MAX_TERMS = 2000
MAX_POINTS = 10**9
MAX_CELLS = 10**6
MAX_AXES = 100

Kind = Literal["number", "count", "expression", "text", "path", "column", "any"]


class KeyRule(Struct, frozen=True, eq=False):
    """What one key may hold: any of a single value of some kind, a word, a list and a mapping."""

    about: str = ""
    kind: Kind | None = None
    words: tuple[str, ...] = ()
    low: float = -math.inf
    high: float = math.inf
    excluded: float | None = None
    """The one of `low` and `high` that is itself out of range."""
    item: KeyRule | None = None
    """For each item of a list."""
    keys: dict[str, KeyRule] = field(default_factory=dict)
    entry: KeyRule | None = None
    """For each value of a mapping whose keys the user names."""
    short_for: str | None = None
    """The one of `keys` that a single value stands for."""
    default: str | None = None
    """Only where it is constant."""

    @property
    def is_mapping(self) -> bool:
        return bool(self.keys or self.entry)

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "count")


ANY = KeyRule()
NUMBER = KeyRule(kind="number")
_COLUMN = KeyRule(kind="column")


def _positive(about: str) -> KeyRule:
    return KeyRule(about, "number", low=0, excluded=0)


def _count(about: str, high: int) -> KeyRule:
    return KeyRule(about, "count", low=1, high=high)


DISTRIBUTION_KEYS = {
    "distribution": KeyRule("Where the points fall.", words=tuple(DISTRIBUTIONS), default="uniform"),
    "low": KeyRule("The lower end of the points.", "number"),
    "high": KeyRule("The upper end of the points.", "number"),
    "mean": KeyRule("The middle of normal or laplace; the center unless given.", "number"),
    "std": _positive("The standard deviation of normal or half_normal; 1 unless given."),
    "scale": _positive("The decay length of exponential or laplace; 1 unless given."),
    "a": _positive("The first shape of beta."),
    "b": _positive("The second shape of beta."),
}

_SAMPLING = {
    **DISTRIBUTION_KEYS,
    "n": KeyRule("How many points; inf fits the distribution.", "count", ("inf",), 1, MAX_POINTS, default="1000"),
    "step": _positive("The spacing of a grid, in place of n."),
    "variables": KeyRule(
        "The variables in order, each with its own distribution keys.",
        item=KeyRule(kind="text"),
        entry=KeyRule(keys=DISTRIBUTION_KEYS, short_for="distribution"),
    ),
}

_DATA = {
    "file": KeyRule("The data file, relative to the config.", "path"),
    "x": KeyRule("The input: a column's name or number from 1, an expression, or a list.", "column", item=_COLUMN),
    "y": KeyRule("The labels, likewise. A list, or all, gives one fit for each.", "column", item=_COLUMN),
    "sigma": KeyRule("Each label's standard deviation: a column or an expression.", "column"),
    "where": KeyRule("Keep the rows for which this holds.", "expression"),
    "by": KeyRule("One fit for each value of this column.", "column"),
    "table": KeyRule("Which of the file's tables, from 1, or all to pool them.", "count", ("all",), 1, MAX_CELLS),
    "covariance": KeyRule("A file with the labels' covariance matrix, relative to the config.", "path"),
    "systematic": KeyRule(
        "An error shared by all rows: a constant, a column's name or an expression, or a list of them.",
        "expression",
        item=KeyRule(kind="expression"),
    ),
    "separator": KeyRule("What stands between the cells of a row.", "text"),
    "decimal": KeyRule("The decimal mark.", "text"),
    "encoding": KeyRule("The text encoding.", "text"),
    "sheet": KeyRule("The workbook's sheet, by name or by number from 1.", "column"),
}

_OPTIMIZER = KeyRule(
    "How the coefficients are found: a name, a mapping, or a list of them run on the same sample.",
    short_for="name",
    keys={
        "name": KeyRule("The engine; one that solves the loss unless given.", words=tuple(OPTIMIZER_KEYS)),
        "label": KeyRule("Its name in the tables.", "text"),
        "learning_rate": _positive("The step size. With it, the run is the textbook iteration."),
        "steps": _count("How many steps to take.", 10**9),
        "epochs": _count("How many shuffled passes over the sample, in place of steps.", 10**9),
        "batch_size": _count("How many points each step uses.", MAX_POINTS),
        "tolerance": KeyRule(
            "Stop when the gradient's norm is this share of its first.", "number", low=0, high=1, excluded=1
        ),
        "momentum": KeyRule("The share of the velocity that a step keeps.", "number", low=0, high=1, excluded=1),
        "schedule": KeyRule("How the learning rate falls.", words=SCHEDULES),
        "init": KeyRule("The first coefficients, or how to draw them.", words=INITS, item=NUMBER),
        "basis": KeyRule("The basis that the engine works in.", words=BASES),
        "gradient": KeyRule("How the loss is differentiated.", words=GRADIENTS),
        "estimator": KeyRule("A linear model of scikit-learn.", "text"),
        "options": KeyRule("The estimator's keyword arguments.", entry=KeyRule(kind="any", item=KeyRule(kind="any"))),
    },
)

_SHARED = {
    "name": KeyRule("The results folder's name; the file's stem unless given.", "text"),
    "parameters": KeyRule("Named constants, for use in any expression or number.", entry=NUMBER),
    "optimizer": replace(_OPTIMIZER, item=_OPTIMIZER),
    "seed": KeyRule(
        "Sets the points, the noise, the start and the shuffling.", "count", low=0, high=2**128, default="0"
    ),
    "sweep": KeyRule("Dotted keys, each with a list or a range of values. All combinations run.", entry=ANY),
}

FIT = KeyRule(
    keys={
        "name": _SHARED["name"],
        "target": KeyRule("The function to fit and to expand.", "expression"),
        "parameters": _SHARED["parameters"],
        "center": KeyRule(
            "The point of expansion: a number, one a variable, or the curve's min or max.",
            "number",
            ("min", "max"),
            item=NUMBER,
            entry=NUMBER,
            default="0",
        ),
        "sampling": KeyRule("How the points are drawn.", keys=_SAMPLING, short_for="distribution"),
        "data": KeyRule("A file of points and labels, in place of sampling.", keys=_DATA, short_for="file"),
        "noise": KeyRule(
            "The labels' standard deviation: added to a sample, known for data.",
            "number",
            low=0,
            high=1e150,
            default="0",
        ),
        "degree": KeyRule(
            "The total degree; auto picks one for a data file, or for an accuracy.", "count", ("auto",), 0, MAX_DEGREE
        ),
        "accuracy": _positive("For degree: auto with a target: the error that the lowest degree must be within."),
        "precision": KeyRule("The coefficients' number format: float64, float32, or qN for multiples of 2^-N.", "text"),
        "terms": KeyRule(
            "Fit only these total degrees.",
            words=("all", "odd", "even"),
            item=KeyRule(kind="count", low=0, high=MAX_DEGREE),
        ),
        "fixed": KeyRule(
            "Coefficients (c0, c1_0) or derivatives (d2) held at a number, or at Taylor's.",
            entry=KeyRule(kind="number", words=("taylor",)),
        ),
        "derive": KeyRule("Named formulas in the coefficients (c1, d2) and center.", entry=KeyRule(kind="expression")),
        "level": KeyRule("Of the intervals for data; 0.95 unless given.", "number", low=0.1, high=0.9999),
        "weight": KeyRule("An expression in the variables that multiplies each residual.", "expression", ("relative",)),
        "minimum_norm": KeyRule(
            "With more terms than points, the norm that the exact fit makes least.", words=("monomial", "orthogonal")
        ),
        "ridge": KeyRule("The weight of the penalty on the coefficients' squares.", "number", low=0, default="0"),
        "loss": KeyRule(
            "What is minimised: a name, or an expression in the residual r.",
            "expression",
            tuple(name for name in DEFAULT_OPTIMIZERS if name != "expression"),
            default="squared",
        ),
        "huber_delta": _positive("Where the huber loss turns from a parabola into a line; 1 unless given."),
        "optimizer": _SHARED["optimizer"],
        "seed": _SHARED["seed"],
        "repeats": _count("How many independent samples.", 10**7),
        "sweep": _SHARED["sweep"],
    }
)

FREE_DESCENT = KeyRule(
    keys={
        "name": _SHARED["name"],
        "objective": KeyRule("For `taylorfit descent`: the expression to minimise, in place of a fit.", "expression"),
        "start": KeyRule("Where each variable of the objective starts.", "number", entry=NUMBER),
        **_SHARED,
    }
)

RANGE = KeyRule(
    keys={
        "from": KeyRule("The first value.", "number"),
        "to": KeyRule("The last value.", "number"),
        "count": _count("How many values.", MAX_CELLS),
        "step": _positive("The distance between values, in place of count."),
        "log": KeyRule("Whether the values have equal ratios.", words=("true", "false", "yes", "no")),
    }
)
