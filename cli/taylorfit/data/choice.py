"""What the `data` keys ask of a table's columns: each of x, y, sigma, where and by as an expression in them."""

import re
from collections import Counter
from typing import NamedTuple

from taylorfit.data.cells import is_missing
from taylorfit.data.dataset import Column, DataSpec, Layout, counted, matches, quoted, quoted_list
from taylorfit.data.times import LIKE_DATE, read_time, stamps
from taylorfit.errors import InputError
from taylorfit.expression.functions import CONSTANTS
from taylorfit.expression.parser import COMPARISONS, parse
from taylorfit.expression.tree import Expression, substitute, variable, walk

_QUOTES_OR_DATE = re.compile(rf"""{LIKE_DATE.pattern}|(?P<quotes>`[^`]*`|'[^']*'|"[^"]*"|[‘“][^’”]*[’”])""")


class Role(NamedTuple):
    key: str
    name: str
    expression: Expression
    """In the keys of `Choice.columns`."""


class Choice:
    def __init__(self, layout: Layout, spec: DataSpec) -> None:
        self.layout, self.names, self.parameters = layout, layout.names, dict(spec.parameters)
        self.columns: dict[str, Column] = {}
        """All that are to be read."""
        self.times = [place for place, cell in enumerate(layout.examples) if read_time(cell)]
        self.stamps = {place for place in stamps(layout.examples) if not self.names[place + 1]}
        """The dates that are read with the time beside them."""
        self.times = [place for place in self.times if place - 1 not in self.stamps]
        self.is_pooled = spec.table == "all"
        self.notes: list[str] = []
        inputs = spec.x or ()
        self.x = [self._role("x", given, f"x{n}" if len(inputs) > 1 else "x") for n, given in enumerate(inputs, 1)]
        is_all = spec.y == "all" and "all" not in self.names
        labels = spec.y if isinstance(spec.y, tuple) else () if is_all or spec.y is None else (spec.y,)
        self.has_curves = is_all or isinstance(spec.y, tuple)
        self.y = [self._role("y", given, f"column {given}" if self.has_curves else "y") for given in labels]
        self.sigma = [] if spec.sigma is None else [self._role("sigma", spec.sigma, "sigma")]
        self.by = [] if spec.by is None else [self._role("by", spec.by, "group")]
        self._fill_in(is_all, spec.has_target)
        self._check_distinct()
        self.where = [] if spec.where is None else [self._role("where", spec.where, "")]
        self.extra = [self._plain("systematic", place, name) for place, name, _ in spec.extra]
        if len({role.name for role in self.x}) < len(self.x):
            self.x = [role._replace(name=f"x{number}") for number, role in enumerate(self.x, 1)]

    @property
    def wanted(self) -> list[Column]:
        """The columns to read, the first input's first."""
        return [self.columns[key] for key in dict.fromkeys([*self.x[0].expression.names, *self.columns])]

    @property
    def _has_dates(self) -> bool:
        return any(map(LIKE_DATE.match, self.layout.examples))

    def place(self, role: Role) -> int | None:
        return self.columns[role.expression.value].place if role.expression.op == "variable" else None

    def _column(self, place: int, name: str, kind: str = "column") -> Expression:
        """As a `column` of values, as `text`, or as a `moment` to compare. Times are counted once all are read."""
        key = f"{kind} {place}"
        self.columns.setdefault(key, Column(place, name, kind != "column" or place in self.times))
        if place in self.stamps:
            self.columns.setdefault(f"time {place}", Column(place + 1, name, True))
        return variable(key)

    def _plain(self, key: str, place: int, name: str) -> Role:
        return Role(key, name, self._column(place, name, "text" if key == "by" else "column"))

    def _role(self, key: str, given: str | int, unnamed: str) -> Role:
        found = matches(str(given), self.names)
        if isinstance(given, int) and 1 <= given <= len(self.names):
            if found and given - 1 not in found:
                raise InputError(
                    f"data.{key} is {given}, which is also the name of column {found[0] + 1}: write `{given}` in back "
                    f"quotes for that one, or {quoted(self.names[given - 1])} for column {given}"
                )
            return self._plain(key, given - 1, self.names[given - 1] or unnamed)
        if found:
            return self._plain(key, _only(found, key, str(given)), str(given))
        if isinstance(given, int):
            raise InputError(f"data.{key} is {given}, but the columns are numbered from 1 to {len(self.names)}")
        for date in stamps(self.layout.examples):
            if given == " ".join(self.names[date : date + 2]):
                self.stamps.add(date)
                return self._plain(key, date, self.names[date])
        try:
            written = parse(_dates_quoted(given) if self._has_dates else given, in_columns=True)
        except InputError as error:
            cause = error if key == "where" else f"{self._unknown(given)}. Nor is it an expression: {error}"
            raise InputError(f"data.{key}: {cause}") from None
        if written.op == "variable" and (place := self._find(key, written.value)) is not None:
            return self._plain(key, place, written.value)
        return Role(key, " ".join(given.replace("`", "").split()), self._bound(key, written))

    def _bound(self, key: str, written: Expression) -> Expression:
        """With parameters and constants put in. A column that is compared with text is read as text."""
        done: dict[Expression, Expression] = {}
        for node in walk(written):
            kinds = sorted(arg.op for arg in node.args)
            if "text" in kinds or written.op == "text":
                if node.op not in COMPARISONS or kinds != ["text", "variable"]:
                    raise InputError(f"data.{key}: text can only be compared with a column; `back quotes` hold a name")
                name, text = (arg.value for arg in sorted(node.args, key=lambda arg: arg.op == "text"))
                is_time = read_time(text) or node.op not in ("==", "!=") and LIKE_DATE.fullmatch(text)
                holds_times = self._find(key, name) in self.times and not is_missing(text)
                column = self._named(key, name, "moment" if is_time or holds_times else "text")
                sides = (arg if arg.op == "text" else column for arg in node.args)
                done[node] = Expression(node.op, tuple(sides))
        written = substitute(written, {}, done)
        bound = substitute(written, {n: self._named(key, n) for n in written.names if n not in self.columns})
        if not bound.names and key != "sigma":
            raise InputError(f"data.{key} names no column")
        return bound

    def _named(self, key: str, name: str, kind: str = "column") -> Expression:
        place = self._find(key, name)
        if place is None and kind == "column" and (name in self.parameters or name in CONSTANTS):
            return self.parameters.get(name, Expression(name))
        if place is None:
            hint = ". Text goes in quotes, as in run == 'b'" if key == "where" else ""
            raise InputError(f"data.{key}: {self._unknown(name)}{hint}")
        return self._column(place, name, kind)

    def _find(self, key: str, name: str) -> int | None:
        """Only a column of just that name hides a constant. A number in back quotes that is no name is a place."""
        if name in self.parameters and name in self.names:
            raise InputError(f"data.{key}: {quoted(name)} is both a column and a parameter; rename the parameter")
        if (name in self.parameters or name in CONSTANTS) and name not in self.names:
            return None
        if found := matches(name, self.names):
            return _only(found, key, name)
        return int(name) - 1 if name.isdecimal() and len(name) < 9 and 1 <= int(name) <= len(self.names) else None

    def _unknown(self, name: str) -> str:
        from difflib import get_close_matches

        if not any(self.names):
            return f"no header names the columns, so for {quoted(name)} give a number from 1, or `1` in an expression"
        near = get_close_matches(name, [*self.names, *self.parameters], 1)
        hint = "".join(f"; did you mean {quoted(other)}?" for other in near)
        return f"no column is named {quoted(name)}. The columns are {quoted_list(self.names)}{hint}"

    def _fill_in(self, is_all: bool, has_target: bool) -> None:
        """The columns named x and y, or else the columns of numbers that are left, if they are just enough."""
        names, taken = self.names, {column.place for column in self.columns.values()}
        roles = {key: given for key, given in (("x", self.x), ("y", self.y)) if not given}
        free = [place for place in self.layout.numeric if place not in taken]
        if len(free) > len(roles) and any(names) and not names[free[0]]:
            del free[0]  # an index, as pandas and R write it
        times = [place for place in self.times if place not in taken]
        if "x" in roles and len(times) == 1 and (len(free) < len(roles) or is_all and times[0] < min(free)):
            free.insert(0, times[0])
        named = {key: [place for place in matches(key, names) if place not in taken] for key in roles}
        if is_all and len(free) >= len(roles):
            if not self.x:
                place = _only(named["x"], "x", "x") if named["x"] else free[0]
                self.x.append(self._plain("x", place, names[place] or "x"))
            others = (place for place in free if place != self.place(self.x[0]))
            self.y += [self._plain("y", place, names[place] or f"column {place + 1}") for place in others]
            used = {*self.times, *(column.place for column in self.columns.values())}
            if left := [name for place, name in enumerate(names) if name and place not in used]:
                self.notes.append(f"y: all leaves out {quoted_list(left)}, for want of numbers.")
        elif all(named.values()):
            for key, found in named.items():
                roles[key].append(self._plain(key, _only(found, key, key), key))
        elif len(free) == len(roles) or has_target and "y" in roles and len(free) == len(roles) - 1 and not is_all:
            for key, place in zip(roles, free, strict=False):
                roles[key].append(self._plain(key, place, names[place] or key))
        else:
            raise self._undecided(list(roles), len(free))

    def _undecided(self, keys: list[str], free: int) -> InputError:
        names, numeric, examples, _ = self.layout
        found = counted(len(numeric), "column") + " of numbers"
        found += f" ({quoted_list([names[place] for place in numeric])})" if any(names) else ""
        if free > len(keys) or len(self.times) > 1:
            return InputError(f"found {found}: say which to use with {' and '.join(f'data.{key}' for key in keys)}")
        others = [place for place, cell in enumerate(examples) if cell and place not in (*numeric, *self.times)]
        hint = "inputs alone need a target, and if there are more columns, set data.separator"
        if others:
            hint = f"column {others[0] + 1} holds {quoted(examples[others[0]])}, which is no number, ISO date or time"
        return InputError(f"found only {found}, too few for x and y; {hint}")

    def _check_distinct(self) -> None:
        seen = set()
        for role in (*self.x, *self.y, *self.sigma):
            if role.expression in seen:
                raise InputError(f"{quoted(role.name)} is used twice among data.x, data.y and data.sigma")
            seen.add(role.expression)
        labels = Counter(role.name for role in self.y)
        for index, role in enumerate(self.y):
            if labels[role.name] > 1 and (own := self.place(role)) is not None:
                self.y[index] = role._replace(name=f"{role.name} (column {own + 1})")


def _dates_quoted(text: str) -> str:
    """2024-3-5 is no subtraction."""
    return _QUOTES_OR_DATE.sub(lambda found: found["quotes"] or f"'{found[0]}'", text)


def _only(found: list[int], key: str, name: str) -> int:
    if len(found) > 1:
        raise InputError(
            f"columns {found[0] + 1} and {found[1] + 1} are both named {quoted(name)}: give data.{key} as a number"
        )
    return found[0]
