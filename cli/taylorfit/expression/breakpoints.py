"""The places where an expression in one variable may fail to be analytic, or changes abruptly.

Each is a zero of a guard: a subexpression such as a denominator or the argument of abs, or that one's derivative.
Zeros are bracketed in float64, then refined in balls.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from flint import arb, ctx
from msgspec import Struct
from msgspec.structs import replace

from taylorfit.expression.calculus import derivative, polynomial_degree, spelled_out
from taylorfit.expression.floats import compile_floats, evaluate
from taylorfit.expression.functions import EXTREMES, TABLE
from taylorfit.expression.parser import formula_at
from taylorfit.expression.precise import nearest_float, run_balls
from taylorfit.expression.target import just_wider
from taylorfit.expression.tree import Expression, call, integer, walk
from taylorfit.polynomial.balls import EPSILON, Floats

MOST_BREAKPOINTS = 2000
SCAN = 1025

STEEP = 2.0
"""A transition is narrow if its argument changes by more than this between two points of the scan."""

HIGH_POWER = 1000
"""Past this, u^p = exp(p log u) can have a peak that is narrower than a cell of the scan."""

MOST_STEPS = 24
"""Each step of `polish` doubles the correct bits, so these reach any precision in use."""


class Breakpoint(Struct, frozen=True):
    position: float
    guard: Expression
    cell: tuple[float, float]
    """An interval that holds this zero of the guard."""

    def ball(self) -> arb:
        """The place at the current precision."""
        return polish(self.guard, self.position, *self.cell)


def find_breakpoints(expr: Expression, name: str, scan: Floats) -> list[Breakpoint]:
    """The breakpoints in [scan[0], scan[-1]], ascending."""
    guards = _guards(expr)
    if not guards:
        return []
    low, high = float(scan[0]), float(scan[-1])
    # The ends are roundings, so a zero just outside them counts: tan(x) up to pi/2 has its pole.
    margins = [low - 4 * EPSILON * abs(low), high + 4 * EPSILON * abs(high), min(max(low, 0.0), high)]
    grid = _joined(scan, margins)
    found: list[Breakpoint] = []
    with np.errstate(all="ignore"), ctx.workprec(64):
        for guard, steep in guards:
            for rough in _Scan(guard, name, steep).breakpoints(grid):
                _insert(found, replace(rough, position=min(max(float(rough.ball()), low), high)))
            del found[MOST_BREAKPOINTS:]
            # An outer guard may be undefined on one side of an inner breakpoint, or turn there.
            grid = _joined(grid, [point.position for point in found])
    return found


@lru_cache(maxsize=256)
def breakpoints_between(expr: Expression, low: float, high: float) -> list[Breakpoint]:
    """The same on an even scan, which the limit and the largest error share."""
    return find_breakpoints(expr, expr.names[0], just_wider(np.linspace(low, high, SCAN))) if expr.names else []


@lru_cache(maxsize=256)
def _guards(expr: Expression) -> list[tuple[Expression, float]]:
    """Inner ones first, each with how steep it must be for its zeros to count."""
    guards: dict[tuple[Expression, float], None] = {}
    for node in walk(spelled_out(expr)):
        if node.names:
            guards |= {(factor, 0.0): None for zero in _singular_where(node) for factor in _factors(zero)}
            if (argument := _transition(node)) is not None:
                guards[argument, STEEP] = None
    return list(guards)


def _singular_where(node: Expression) -> list[Expression]:
    if node.op == "pow":
        count = integer(node.args[1])
        return [node.args[0]] if count is None or count < 0 else []
    if node.op in EXTREMES:
        return [node.args[0] - node.args[1]]
    return [formula_at(text, node) for text in TABLE[node.op].singular] if node.op in TABLE else []


def _transition(node: Expression) -> Expression | None:
    if node.op == "pow" and node.args[1].names:
        return node.args[1]
    if node.op == "pow" and abs(nearest_float(node.args[1])) > HIGH_POWER:
        return node.args[1] * call("log", node.args[0] ** 2) / 2
    return node.args[-1] if node.op in TABLE and TABLE[node.op].transition else None


def _factors(guard: Expression) -> Iterator[Expression]:
    """Simpler expressions with the same zeros between them."""
    pending = [guard]
    while pending:
        node = pending.pop()
        if node.op in ("mul", "abs", "sqrt", "cbrt"):
            pending.extend(node.args)
        elif node.op == "pow":
            pending.append(node.args[0])
        elif node.names and node.op != "exp":
            yield node


class _Scan(Struct):
    """Finds one guard's zeros and near misses between the points of a grid, in float64."""

    guard: Expression
    name: str
    steep: float

    def breakpoints(self, grid: Floats) -> list[Breakpoint]:
        values = self._values(grid)
        turns = [] if polynomial_degree(self.guard) == 1 else self._turns(grid, values)
        if turns:  # Two zeros may hide in one cell, either side of a turn.
            grid = _joined(grid, [turn.position for turn in turns])
            values = self._values(grid)
        changes = np.abs(np.diff(values))
        abrupt = ~(changes < self.steep)
        cells = np.flatnonzero((np.sign(values[:-1]) * np.sign(values[1:]) < 0) & abrupt)
        return turns + self._landed(grid, values, abrupt) + self._inside(self.guard, grid, cells)

    def _values(self, grid: Floats) -> Floats:
        """With exact zeros where rounding hides the sign."""
        if self.steep:
            return np.asarray(compile_floats([self.guard], [self.name])(grid)[0])
        values, errors = evaluate(self.guard, {self.name: grid})
        return np.where(np.isfinite(values) & (np.abs(values) <= errors), 0.0, values)

    def _turns(self, grid: Floats, values: Floats) -> list[Breakpoint]:
        """Where the guard turns away from zero, at a distance that it would have covered within a cell."""
        slope = derivative(self.guard, self.name)
        if not slope.names:
            return []
        (slopes,) = compile_floats([slope], [self.name])(grid)
        swing = np.maximum(np.abs(slopes[:-1]), np.abs(slopes[1:])) * np.diff(grid)
        distance = np.minimum(np.abs(values[:-1]), np.abs(values[1:]))
        receding = np.sign(slopes) * np.sign(values)
        turning = (np.sign(slopes[:-1]) * np.sign(slopes[1:]) <= 0) & (receding[:-1] <= 0) & (receding[1:] >= 0)
        return self._inside(slope, grid, np.flatnonzero(turning & (swing > np.maximum(distance / 2, self.steep))))

    def _landed(self, grid: Floats, values: Floats, abrupt: np.ndarray) -> list[Breakpoint]:
        """Zeros on the grid itself. Of a run of them, the one nearest the origin, unless the guard is flat there."""
        found = []
        for start, stop in np.flatnonzero(np.diff(values == 0, prepend=False, append=False)).reshape(-1, 2):
            position = float(min(grid[start:stop], key=abs))
            if (stop - start <= 3 or position == 0) and abrupt[max(start - 1, 0) : stop].any():
                cell = float(grid[max(start - 1, 0)]), float(grid[min(stop, grid.size - 1)])
                found.append(Breakpoint(position, self.guard, cell))
        return found[:MOST_BREAKPOINTS]

    def _inside(self, guard: Expression, grid: Floats, cells: np.ndarray) -> list[Breakpoint]:
        lows, highs = grid[cells[:MOST_BREAKPOINTS]], grid[cells[:MOST_BREAKPOINTS] + 1]
        places = zip(bracketed(guard, lows, highs).tolist(), lows.tolist(), highs.tolist(), strict=True)
        return [Breakpoint(position, guard, (low, high)) for position, low, high in places]


def _joined(grid: Floats, more: list[float]) -> Floats:
    both = np.sort(np.concatenate([grid, more]))
    return both[np.concatenate([[True], both[1:] > both[:-1]])]


def _insert(found: list[Breakpoint], point: Breakpoint) -> None:
    """Keep the list sorted. Of two at one place the earlier stays, since its guard is the simpler."""
    slack = 4 * EPSILON * abs(point.position)
    place = bisect_left(found, point.position - slack, key=lambda other: other.position)
    if place == len(found) or found[place].position > point.position + slack:
        found.insert(place, point)


def bracketed(expr: Expression, lows: Floats, highs: Floats) -> Floats:
    """In each cell, by bisection, a place where the sign changes; an end itself if the expression is zero there."""
    if not lows.size:
        return lows
    function = compile_floats([expr], expr.names)
    at_low, at_high = function(lows)[0], function(highs)[0]
    left, right = np.where(at_high == 0, highs, lows), np.where(at_low == 0, lows, highs)
    for _ in range(64):
        middle = left / 2 + right / 2
        if ((middle == left) | (middle == right)).all():
            break
        beyond = function(middle)[0] * np.sign(at_low) > 0
        left, right = np.where(beyond, middle, left), np.where(beyond, right, middle)
    return right


def polish(expr: Expression, start: float, low: float, high: float) -> arb:
    """The zero or pole near `start` at the current precision, or `start` if the iteration leaves [low, high].

    Schroeder's iteration x - g g' / (g'^2 - g g'') converges quadratically whatever the multiplicity.
    """
    (name,) = expr.names
    slope = derivative(expr, name)
    exprs = (expr, slope, derivative(slope, name))
    tolerance, slack = arb((1, -ctx.prec - 8)), (high - low) / 2
    place = arb(start)
    with ctx.workprec(4 * ctx.prec + 64):  # A zero of multiplicity m is known to 1/m of the bits.
        for _ in range(MOST_STEPS):
            value, first, second = run_balls(exprs, {name: place})
            step = value * first / (first * first - value * second)
            if value.contains(0) or not step.is_finite():
                break
            place = (place - step).mid()
            if not low - slack <= place <= high + slack:
                return arb(start)
            if abs(step) <= tolerance * abs(place):
                break
    return +place
