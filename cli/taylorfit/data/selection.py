"""From a table's named columns to the points: rows chosen, expressions evaluated, and curves told apart."""

import operator
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from flint import ctx
from msgspec.structs import replace
from numpy.typing import NDArray

from taylorfit.data.cells import is_missing
from taylorfit.data.choice import Choice, Role
from taylorfit.data.dataset import (
    Cells,
    Column,
    DataSet,
    Rows,
    Texts,
    counted,
    named,
    places,
    quoted,
    quoted_list,
    spelled,
    tidied,
    with_y,
)
from taylorfit.data.times import OddTimeError, elapsed
from taylorfit.errors import InputError
from taylorfit.expression.floats import evaluate
from taylorfit.expression.precise import evaluate_balls
from taylorfit.expression.tree import Expression, substitute, variable, walk
from taylorfit.polynomial.balls import Floats, balls

_CONDITIONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "and": np.logical_and,
    "or": np.logical_or,
}
_MOST_EXACT_ROWS = 20_000
"""Up to here an expression is worked out from the cells' decimals, which takes about 0.1 s."""
_MOST_NOTES = 5
_GROUP = "group"
_DIGITS, _BITS = 40, 256
_PIECE = 2**17
"""Rows evaluated together, so that an expression's parts take little memory."""

Mask = NDArray[np.bool_]


def select(choice: Choice, rows: Rows, digest: str) -> DataSet:
    """Empties `rows.cells`, so that no more than one column of a large table is held twice."""
    table = _Table(choice, rows)
    if choice.where:
        table.keep_where(choice.where[0])
    names = table.sort_by(choice.by[0]) if choice.by else []
    shared = [*choice.x, *choice.sigma, *choice.extra]
    table.leave_out_missing(shared if choice.has_curves else shared + choice.y)
    if not len(table.lines):
        raise InputError(" ".join(["no row has a number in every column used.", *table.notes]))
    if len(choice.x) == 1 and len(choice.x[0].expression.names) == 1 and not choice.is_pooled:
        table.refuse_other_days(choice.x[0].expression.names[0])
    inputs, sigma = [table.values(role) for role in choice.x], [table.values(role) for role in choice.sigma]
    if sigma:
        table.refuse(sigma[0].values <= 0, choice.sigma[0], "sigma must be positive", sigma[0].values)
    labels = [table.values(role) for role in choice.y] or [Cells(np.broadcast_to(np.nan, len(table.lines)))]
    label_places = [None] if choice.has_curves or not choice.y else [choice.place(choice.y[0])]
    data = DataSet(
        x_names=tuple(role.name for role in choice.x),
        y_name=choice.y[0].name if choice.y else "",
        sigma_name=choice.sigma[0].name if sigma else None,
        x=inputs[0].values[np.newaxis] if len(inputs) == 1 else np.stack([cells.values for cells in inputs]),
        y=labels[0].values,
        sigma=sigma[0].values if sigma else None,
        notes=(),
        digest=digest,
        spell=rows.spell,
        digits=[cells.digits for cells in (*inputs, labels[0], *sigma)],
        columns={role.name: table.values(role).values for role in choice.extra},
        header=tuple(choice.names),
        places=(*map(choice.place, choice.x), *label_places, *map(choice.place, choice.sigma)),
        lines=table.lines,
        all_lines=rows.lines,
        unit=rows.unit,
        clocks={role.name: cells.clock for role, cells in zip(choice.x, inputs, strict=True) if cells.clock},
    )
    curves = [data]
    if choice.has_curves:
        curves = [with_y(data, y.name, own, curve={"curve": y.name}) for y, own in zip(choice.y, labels, strict=True)]
    if choice.by:
        key = choice.by[0].name + "_" * (choice.has_curves and choice.by[0].name == "curve")
        edges = np.searchsorted(table.cells[_GROUP].values, np.arange(len(names) + 1)).tolist()
        groups = zip(names, starmap(slice, pairwise(edges)), strict=True)
        curves = [_part(each, span, {key: name} | each.curve) for name, span in groups for each in curves]
    if choice.has_curves:
        curves = table.without_gaps(curves)
    notes = tuple(table.notes)
    return replace(data, notes=notes, curves=tuple(replace(each, notes=notes) for each in curves if each.curve))


def with_labels(data: DataSet, target: Expression) -> DataSet:
    """Inputs alone, labelled with the target's values."""
    if data.curves:
        return replace(data, y_name="the target", curves=tuple(with_labels(curve, target) for curve in data.curves))
    inputs = {name: Cells(x, digits) for name, x, digits in zip(data.x_names, data.x, data.digits, strict=False)}
    labels = _computed(target, inputs, len(data.y), data.spell)
    if not (is_finite := np.isfinite(labels.values)).all():
        raise InputError(f"has no finite real value at the point in {data.unit} {data.lines[is_finite.argmin()]}")
    return with_y(data, "the target", labels)


def _part(data: DataSet, rows: slice | Mask, curve: dict[str, Any]) -> DataSet:
    return replace(
        data,
        x=data.x[:, rows],
        y=data.y[rows],
        sigma=None if data.sigma is None else data.sigma[rows],
        digits=[None if digits is None else digits[rows] for digits in data.digits],
        columns={name: values[rows] for name, values in data.columns.items()},
        lines=data.lines[rows],
        curve=curve,
    )


class _Table:
    """The rows that are still in use."""

    def __init__(self, choice: Choice, rows: Rows) -> None:
        self.choice, self.lines, self.unit, self.spell = choice, rows.lines, rows.unit, rows.spell
        self.cells = {key: rows.cells[column] for key, column in choice.columns.items()}
        rows.cells.clear()
        self.notes = [*rows.notes, *choice.notes]
        for key, column in choice.columns.items():
            if column.place in choice.stamps:
                self.cells[key] = _stamped(self.cells[key], self.cells[f"time {column.place}"])
            if column.is_text and key.startswith(("column", "moment")):
                self.cells[key] = self._as_times(self.cells[key], column, f"column {column.place}" in choice.columns)
            if (clock := self.cells[key].clock) and key.startswith("column"):
                self.notes.append(clock.note(column.name))

    def _as_times(self, cells: Cells, column: Column, is_log: bool) -> Cells:
        """Dates or times as numbers."""
        known, layout = Texts(), self.choice.layout
        codes = known.codes(["" if is_missing(text) else text for text in cells.texts], cells.values)
        if not (texts := list(known)):
            return Cells(codes)
        heading = " ".join([layout.names[column.place], *layout.units[column.place : column.place + 1]])
        try:
            values, clock = elapsed(texts, codes, heading, is_log)
        except OddTimeError as error:
            [place] = error.args
            where = f"{self.unit} {self.lines[np.argmax(codes == place)]}, column {quoted(column.name)}"
            raise InputError(f"{where}: {quoted(texts[place])} is not an ISO date or a time like the others") from None
        except InputError as error:
            raise InputError(f"column {quoted(column.name)}: {error}") from None
        return Cells(values, clock=clock)

    def refuse_other_days(self, key: str) -> None:
        """Times of day that fall back within a curve would put several days on top of each other."""
        if (clock := self.cells[key].clock) is None:
            return
        edges = np.flatnonzero(np.diff(self.cells[_GROUP].values)) + 1 if _GROUP in self.cells else 1
        for seconds, lines in zip(np.split(self.cells[key].values, edges), np.split(self.lines, edges), strict=True):
            if (row := clock.turns_back(seconds)) is not None:
                raise InputError(
                    f"{self.unit} {lines[row]}, column {quoted(self.choice.columns[key].name)}: the time falls back, "
                    "perhaps to another day. Add the dates, or sort the rows if they are of one day"
                )

    def _keep(self, rows: NDArray[Any]) -> None:
        self.lines = self.lines[rows]
        for key, cells in self.cells.items():
            self.cells[key] = cells.take(rows)

    def _gaps(self, roles: list[Role]) -> Mask:
        is_gap = np.zeros(len(self.lines), bool)
        for key in {key for role in roles for key in role.expression.names}:
            is_gap |= np.isnan(self.cells[key].values)
        return is_gap

    def leave_out_missing(self, roles: list[Role]) -> None:
        if (is_gap := self._gaps(roles)).any():
            self.notes.insert(0, _missing_note(self.unit, np.sort(self.lines[is_gap])))
            self._keep(~is_gap)

    def keep_where(self, role: Role) -> None:
        """An empty cell of text is simply unequal to any other, but a missing number leaves the condition open."""
        numbers = [variable(key) for key in role.expression.names if key.startswith("column")]
        self.leave_out_missing([role._replace(expression=column) for column in numbers])
        if role.expression.op not in _CONDITIONS:
            values = self.values(role).values
            self.refuse((values != 0) & (values != 1), role, "data.where must be a condition, or 0 or 1", values)
        holds = np.zeros(len(self.lines), bool)
        for piece, values in _in_pieces(role.expression, self.cells, len(self.lines)):
            holds[piece] = values
        if not holds.any():
            raise InputError(f"data.where, {quoted(role.name)}, holds for none of the {counted(len(holds), 'row')}")
        self._keep(holds)

    def sort_by(self, role: Role) -> list[Any]:
        """Bring each group's rows together, in order of first appearance, and give the groups' names."""
        self.leave_out_missing([role])
        cells = self.values(role)
        distinct, firsts, codes = np.unique(cells.values, return_index=True, return_inverse=True)
        names = _typed([cells.texts[int(code)] for code in distinct] if cells.texts else distinct.tolist())
        ordered = dict.fromkeys(names[code] for code in np.argsort(firsts).tolist())  # 300 and 300.0 are one value
        numbers = {name: place for place, name in enumerate(ordered)}
        self.cells[_GROUP] = Cells(np.array([numbers[name] for name in names], float)[codes])
        self._keep(np.argsort(self.cells[_GROUP].values, kind="stable"))
        alike: dict[str, list[str]] = {}
        for name in filter(lambda name: isinstance(name, str), ordered):
            alike.setdefault(re.sub(r"\s|\.$", "", unicodedata.normalize("NFKC", name).casefold()), []).append(name)
        for twins in [own for own in alike.values() if len(own) > 1][:_MOST_NOTES]:
            self.notes.append(f"{quoted_list(twins)} in {role.name} look alike, but are fitted apart.")
        return list(ordered)

    def values(self, role: Role) -> Cells:
        """NaN only where one of its columns is missing."""
        if role.expression.op == "variable":
            return self.cells[role.expression.value]
        cells = _computed(role.expression, self.cells, len(self.lines), self.spell)
        gaps = self._gaps([role])
        self.refuse(~(np.isfinite(cells.values) | gaps), role, "has no finite real value; data.where can leave it out")
        cells.values[gaps] = np.nan
        return cells

    def refuse(self, is_wrong: Mask, role: Role, cause: str, values: Floats | None = None) -> None:
        if is_wrong.any():
            row = int(is_wrong.argmax())
            found = "" if values is None else f", not {values[row]:.15g}"
            raise InputError(f"{self.unit} {self.lines[row]}, column {quoted(role.name)}: {cause}{found}")

    def without_gaps(self, curves: list[DataSet]) -> list[DataSet]:
        """A value that one curve lacks costs the others no row."""
        notes = []
        for place, curve in enumerate(curves):
            if (gaps := np.isnan(curve.y)).any():
                notes.append(named(curve, _missing_note(self.unit, curve.lines[gaps])))
                curves[place] = _part(curve, ~gaps, curve.curve)
        self.notes += notes[:_MOST_NOTES]
        if len(notes) > _MOST_NOTES:
            self.notes.append(f"So it is with {counted(len(notes) - _MOST_NOTES, 'more curve')}; see `n`.")
        return curves


def _stamped(dates: Cells, times: Cells) -> Cells:
    """Each date with its time, as one text."""
    pairs, rows = np.unique(np.nan_to_num(dates.values * len(times.texts) + times.values, nan=-1), return_inverse=True)
    both = (divmod(int(pair), len(times.texts) or 1) for pair in pairs)
    texts = Texts()
    codes = texts.codes([f"{dates.texts[date]} {times.texts[time]}" if date >= 0 else "" for date, time in both], rows)
    return Cells(codes, None, list(texts))


def _missing_note(unit: str, lines: NDArray[Any]) -> str:
    return f"Left out {counted(len(lines), 'row')} with a missing value ({places(unit, lines)})."


def _typed(values: list[Any]) -> list[Any]:
    """Numbers if all are, so that they sort and plot as such. Codes such as 007 stay text."""
    try:
        numbers = [float(value) for value in values]
    except ValueError:
        return values
    texts = [value for value in values if isinstance(value, str)]
    is_code = any(
        text[0] == "0" and text[1:2].isdigit() or "_" in text or len(text) > 15 and text.isdigit() for text in texts
    )
    if is_code or not np.isfinite(numbers).all():
        return values
    return [int(number) if number.is_integer() and abs(number) < 2**53 else number for number in numbers]


# Evaluating an expression in columns


def _computed(expression: Expression, cells: Mapping[str, Cells], size: int, spell: Callable[[float], object]) -> Cells:
    values = np.empty(size)
    for piece, part in _in_pieces(expression, cells, size):
        values[piece] = part
    if size > _MOST_EXACT_ROWS:
        return Cells(values)
    expression, columns = _without_conditions(expression, cells)
    rows, digits = np.flatnonzero(np.isfinite(values)), values.astype(str).astype(object)
    with ctx.workprec(_BITS):
        exact = {key: balls(spelled(columns[key].take(rows), spell)) for key in expression.names}
        for row, ball in zip(rows, np.broadcast_to(evaluate_balls(expression, exact), len(rows)), strict=True):
            if ball.is_finite():
                is_zero = ball.contains(0) or not float(ball)
                digits[row] = "0" if is_zero else ball.mid().str(_DIGITS, radius=False)
    return Cells(digits.astype(float), digits)


def _in_pieces(expression: Expression, cells: Mapping[str, Cells], size: int) -> Iterator[tuple[slice, Floats]]:
    for start in range(0, size, _PIECE):
        piece = slice(start, start + _PIECE)
        own = {key: cells[key].take(piece) for key in expression.names}
        yield piece, _floats(*_without_conditions(expression, own))


def _floats(expression: Expression, cells: Mapping[str, Cells]) -> Floats:
    if expression.op == "variable":
        return cells[expression.value].values
    return evaluate(expression, {key: cells[key].values for key in expression.names})[0]


def _without_conditions(expression: Expression, cells: Mapping[str, Cells]) -> tuple[Expression, dict[str, Cells]]:
    """Plain arithmetic, in which a column of 0 and 1 stands for each condition."""
    columns, done = dict(cells), dict[Expression, Expression]()
    shape = np.broadcast_shapes(*(each.values.shape for each in cells.values()))
    for node in walk(expression):
        if node.op in _CONDITIONS:
            if any(arg.op == "text" for arg in node.args):
                holds = _compared_as_text(node, columns[node.names[0]])
            else:
                holds = _CONDITIONS[node.op](*(_floats(substitute(arg, {}, done), columns) for arg in node.args))
            done[node] = variable(key := f"condition {len(done)}")
            columns[key] = Cells(np.broadcast_to(holds, shape or 1).astype(float))
    return substitute(expression, {}, done), columns


def _compared_as_text(node: Expression, cells: Cells) -> Mask:
    """Dates and times compare as such, whichever way they are written."""
    text = next(tidied(arg.value) for arg in node.args if arg.op == "text")

    def compare(own: Any, other: Any) -> Any:
        return _CONDITIONS[node.op](*((own, other) if node.args[1].op == "text" else (other, own)))

    if cells.clock:
        return compare(cells.values, float(cells.clock.position(text)))
    holds = [*(compare(cell, text) for cell in cells.texts), node.op in ("==", "!=") and compare("", text)]
    return np.array(holds)[np.nan_to_num(cells.values, nan=len(cells.texts)).astype(np.intp)]
