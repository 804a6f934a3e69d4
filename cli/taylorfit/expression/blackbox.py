"""A function that can only be called, and the sketch that stands for it wherever no sample asks for its own values.

The sketch is piecewise Chebyshev with a measured error. It is plain numbers, so a stored result can run nothing.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.polynomial.chebyshev import chebvander

from taylorfit.errors import SettingError
from taylorfit.expression.tree import Expression, variable
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.polynomial.terms import Terms

Point = tuple[float, ...]

_MOST_REMEMBERED = 200_000
"""Past this many points, looking a block of them up costs more than a vectorised call."""
_WORTH_VECTORISING = 30
_BLOCK = 4096


class BlackBox:
    """Asks for each point once, so that a noisy function gives the same labels on every pass."""

    budget = 6000
    """Calls that a sketch or a quadrature may spend on a function that will not settle."""

    def __init__(self, label: str, names: Sequence[str]) -> None:
        self.label, self.names = label, tuple(names)
        self.known: dict[Point, float] = {}
        self.failures: dict[Point, Exception] = {}
        self._ordered = np.zeros((len(names) + 1, 0))
        self._repeats = 0

    @property
    def calls(self) -> int:
        return len(self.known) + self._repeats

    @property
    def notes(self) -> list[str]:
        return []

    def values(self, points: Floats, strict: bool = False) -> Floats:
        """At points of shape (variables, ...). A failure is NaN, or if `strict` an error that quotes it."""
        flat = points.reshape(len(points), -1)
        if flat.shape[1] > _BLOCK and len(self.known) + flat.shape[1] > _MOST_REMEMBERED:
            return self.compute(flat, strict).reshape(points.shape[1:])
        wanted = list(map(tuple, flat.T.tolist()))
        if new := [point for point in dict.fromkeys(wanted) if point not in self.known]:
            self.known.update(zip(new, self.compute(np.array(new).T, strict).tolist(), strict=True))
        for point in wanted if strict and self.failures else ():
            if point in self.failures:
                raise self.failures[point]
        return np.array([self.known[point] for point in wanted]).reshape(points.shape[1:])

    def again(self, point: Point) -> float:
        """A fresh value at a known point."""
        self._repeats += 1
        return self.compute(np.array(point)[:, None], strict=True).item()

    def is_random(self, *point: float) -> bool:
        value = self.values(np.array(point)[:, None]).item()
        return math.isfinite(value) and not math.isclose(self.again(point), value, rel_tol=1e-12)

    def check_still_works(self) -> None:
        """Raises the failure if a point that had a value now has none, as when a licence has run out."""
        if points := [point for point, value in self.known.items() if math.isfinite(value)]:
            self.again(points[0])

    def in_order(self) -> Floats:
        """A row for each variable of the known points, ascending in the first, and a last row for their values."""
        if self._ordered.shape[1] != len(self.known):
            table = np.column_stack([list(self.known), list(self.known.values())])
            self._ordered = table[np.lexsort(table.T[::-1])].T
        return self._ordered

    def compute(self, points: Floats, strict: bool) -> Floats:
        raise NotImplementedError

    def place(self, point: Point) -> str:
        return ", ".join(f"{name} = {float(x)!r}" for name, x in zip(self.names, point, strict=True))

    def fail(self, point: Point, error: Exception, strict: bool) -> float:
        self.failures[point] = error
        if strict:
            raise error
        return math.nan


class Function(BlackBox):
    """A Python callable. It may take numbers or arrays, one for each variable, or all the variables in one array."""

    def __init__(self, function: Callable[..., Any], names: Sequence[str]) -> None:
        super().__init__(label_of(function), names)
        own = required_names(function)
        order = [self.names.index(name) for name in (own if set(own) == set(names) else names)]
        self._forms: list[Callable[[Floats], Any]] = [
            lambda point: function(*point[order]),
            lambda point: function(*point[order, None]),
            lambda point: function(point.copy()),
            lambda point: function(point[None].copy()),
        ]
        if len(own) == 1 < len(names):
            del self._forms[:2]
        elif isinstance(function, np.ufunc) and function.nin != len(names):
            raise SettingError("target", f"{self.label} takes {function.nin} of the {len(names)} variables")
        self._bulk_forms: list[Callable[[Floats], Any]] = [
            lambda points: function(*points[order]),
            lambda points: function(points.T.copy()),
        ]
        self._is_bulk_tried = False

    @np.errstate(all="ignore")
    def compute(self, points: Floats, strict: bool) -> Floats:
        if points.shape[1] >= _WORTH_VECTORISING and (bulk := self._bulk(points)):
            # It may refuse the whole array for the sake of one point, which is then found point by point.
            with suppress(Exception):
                return _real(bulk(points)).reshape(points.shape[1])
        return np.array([self._at(point, strict) for point in points.T])

    def _bulk(self, points: Floats) -> Callable[[Floats], Any] | None:
        """An array is passed only if that gives what single points give: x / norm(x), say, does not."""
        if not self._is_bulk_tried:
            known = [point for point, value in self.known.items() if math.isfinite(value)][-3:]
            trial = np.array(known).T if len(known) == 3 else points[:, :3]
            single, forms, self._bulk_forms = self.values(trial), self._bulk_forms, []
            for form in forms:
                with suppress(Exception):
                    if not self._bulk_forms and np.allclose(_real(form(trial)).reshape(3), single, 1e-6, 0):
                        self._bulk_forms = [form]
            self._is_bulk_tried = True
        return next(iter(self._bulk_forms), None)

    def _at(self, point: Floats, strict: bool) -> float:
        """The first way of calling that gives a number is kept."""
        errors = []
        for form in self._forms:
            try:
                value = _real(form(point))
                if value.size != 1:
                    raise TypeError(f"it returned {value.size} numbers, not one")
            except Exception as error:
                errors.append(error)
            else:
                self._forms = [form]
                return value.item()
        cause = f"{self.label} failed at {self.place(tuple(point))}: {type(errors[0]).__name__}: {errors[0]}"
        failure = SettingError("target", cause[:600])
        failure.__cause__ = errors[0]
        return self.fail(tuple(point.tolist()), failure, strict)


def label_of(function: Callable[..., Any]) -> str:
    return f"<function {str(getattr(function, '__name__', type(function).__name__)).strip('<>')}>"


def required_names(function: Callable[..., Any]) -> list[str]:
    """Its positional parameters that have no default, where it tells them."""
    if isinstance(function, np.ufunc):
        return list("xyzw"[: function.nin])
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [own.name for own in parameters if own.kind <= own.POSITIONAL_OR_KEYWORD and own.default is own.empty]


def _real(value: Any) -> Floats:
    """NaN for what is masked."""
    if value is None or isinstance(value, str):
        raise TypeError(f"it returned {value!r}, not a number")
    array = np.asanyarray(value)
    if array.dtype.kind == "c":
        if (np.abs(array.imag) > 0).any():
            raise TypeError(f"it returned the complex number {array.flat[np.abs(array.imag).argmax()]:.6g}")
        array = array.real
    return np.ma.filled(array.astype(float), np.nan)


class Sketch(Struct, frozen=True, eq=False):
    """A Chebyshev series on each of some boxes. One variable has several boxes, in ascending order."""

    boxes: np.ndarray
    """(boxes, variables, 2), in the user's coordinates."""
    degree: int
    series: np.ndarray
    """(boxes, terms). NaN where the function is undefined or unbounded."""
    errors: np.ndarray
    """(boxes,): how far the function may lie from the series, its noise included."""
    order: int
    taylor: np.ndarray
    """(2, terms up to `order`): Taylor's coefficients as estimated, and bounds on their errors."""

    @property
    def gaps(self) -> list[float]:
        """In one variable, the middles of a few boxes that have no series."""
        return self.boxes[np.isnan(self.series[:, 0]), 0].mean(axis=1)[:8].tolist() if self.boxes.shape[1] == 1 else []

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        """Values and errors at points of shape (variables, ...). Outside the boxes they are NaN."""
        flat, terms = points.reshape(len(points), -1), Terms.up_to(self.degree, len(points))
        owners = np.searchsorted(self.boxes[1:, 0, 0], flat[0])
        values = np.empty(len(owners))
        for start in range(0, len(owners), _BLOCK):
            rows = slice(start, start + _BLOCK)
            low, high = self.boxes[owners[rows]].T
            basis = chebyshev_basis(terms, (flat[:, rows] - low) / (high - low) * 2 - 1)
            values[rows] = np.einsum("pt,tp->p", self.series[owners[rows]], basis)
        low, high = self.boxes[0, :, :1], self.boxes[-1, :, 1:]
        slack = 16 * EPSILON * np.maximum(np.abs(low), np.abs(high))
        values[((flat < low - slack) | (flat > high + slack)).any(axis=0)] = np.nan
        return values.reshape(points.shape[1:]), self.errors[owners].reshape(points.shape[1:])


def chebyshev_basis(terms: Terms, points: Floats) -> Floats:
    """(terms, m), at points in [−1, 1] of shape (variables, m)."""
    return terms.tensor_values([chebvander(x, terms.degree).T for x in points])


class Symbol(str):
    """The name under which a black box's value enters an expression. It equals no other name."""

    sketch: Sketch
    box: BlackBox | None = None
    """None where the sketch is all that is left, or all that is needed."""

    __hash__ = object.__hash__

    @staticmethod
    def of(label: str, sketch: Sketch, box: BlackBox | None = None) -> "Symbol":
        symbol = Symbol(label)
        symbol.sketch, symbol.box = sketch, box
        return symbol

    def recalled(self, points: Floats) -> Floats:
        """For a second pass over a sample. In one variable it makes no calls: a point that is a rounding away from a
        known one has its value, and the nodes that stand for a long sample are read from the sketch.
        """
        if self.box is None:
            return self.sketch(points)[0]
        if len(points) > 1:
            return self.box.values(points, strict=True)
        x, values = self.box.in_order()
        nearest = np.searchsorted(x[1:] / 2 + x[:-1] / 2, points[0])
        is_known = np.abs(x[nearest] - points[0]) <= 4 * EPSILON * np.abs(points[0]).max()
        return np.where(is_known, values[nearest], self.sketch(points)[0])

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other


def sketch_in(target: Expression | None) -> Sketch | None:
    return target.value.sketch if target and isinstance(target.value, Symbol) else None


def without_sketch(target: Expression | None) -> Expression | None:
    """What is stored as the target: of a black box, only its name."""
    return variable(str(target.value)) if target and sketch_in(target) else target


def with_sketch(target: Expression, sketch: Sketch | None) -> Expression:
    return variable(Symbol.of(target.value, sketch)) if sketch else target
