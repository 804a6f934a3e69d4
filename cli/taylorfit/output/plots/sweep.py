"""Results along swept keys, as lines and heat maps: a sweep's gaps, and the candidates of `advise`."""

from functools import cached_property
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import MaxNLocator
from msgspec import Struct

from taylorfit.output.cells import codes, owners, term_places
from taylorfit.output.minimax import is_minimax
from taylorfit.output.numbers import are_numbers, described, has_values, setting
from taylorfit.output.plots.coefficients import spread_ends
from taylorfit.output.plots.scene import brief
from taylorfit.output.plots.sheet import (
    BLACK,
    GREY,
    PALE,
    Sheet,
    Style,
    framing,
    is_wide,
    line_style,
    log_ticks,
    marker_style,
    set_ticks,
    short,
    sizes,
    term_title,
    use_best_scale,
    use_log,
)
from taylorfit.output.trends import distances, term_name
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.terms import Indices
from taylorfit.study.result import Result, Table
from taylorfit.study.stored import matching

_MOST_LABELS = 10
_MOST_TERMS = 5
_MOST_LINES = 4
_MOST_MARKED = 30
_ERRORS = {"max_error": "maximum error", "true_rms": "true RMS error", "train_rms": "RMS error on the sample"}

Line = tuple[Indices, Style]
"""Rows of the `fits` table in the order of a key, and their style."""

_MEASURES = {"rmse": "RMSE", "bias": "|bias|", "std": "spread"}
_MOST_KEYS = 4


class Key(Struct, frozen=True):
    name: str
    values: list[Any]
    """The distinct ones: numbers ascending, and text as it came."""
    ranks: Indices
    """For each row of the table, its value's place among them."""
    is_ordered: bool

    @staticmethod
    def of(table: Table, name: str) -> "Key":
        values, ranks = list(dict.fromkeys(table[name].tolist())), codes(table[name])
        if not are_numbers(values):
            return Key(name, values, ranks, False)
        order = np.argsort(np.array(values, dtype=float))
        return Key(name, [values[place] for place in order], np.argsort(order)[ranks], name != "seed")

    @property
    def is_numeric(self) -> bool:
        """Whether a scale can hold the values. None can with `inf`, or with 0 beside values that span decades."""
        if not self.is_ordered or self.values[-1] == "inf":
            return False
        return self.values[0] != 0 or not _is_geometric(np.array(self.values[1:], dtype=float))

    @property
    def positions(self) -> Floats:
        """Of the values along an axis."""
        return np.array(self.values if self.is_numeric else range(len(self.values)), dtype=float)

    def spread(self, most: int) -> list[int]:
        """The ranks of at most this many values, both ends among them."""
        stride = -(-(len(self.values) - 1) // (most - 1)) or 1
        ranks = list(range(0, len(self.values), stride))
        last = len(self.values) - 1
        return ranks[: len(ranks) - (last - ranks[-1] < stride * 0.6)] + [last]

    def text(self, rank: int, most: int = 16) -> str:
        value = self.values[rank]
        if self.is_numeric and isinstance(value, float):
            nearest = np.abs(np.delete(self.positions, rank) - value).min(initial=np.inf)
            value = float(f"{value:.3g}") if nearest > 0.002 * abs(value) else value
        return short(setting(value), most)

    def mark(self, axes: Axes) -> None:
        """Make this the x axis."""
        x = self.positions
        if not self.is_numeric:
            self.mark_ranks(axes)
            axes.set_xlim(-0.5, len(x) - 0.5)
        elif _is_geometric(x):
            use_log(axes, "x", x)
        else:
            axes.set_xlim(framing([x]))
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=bool((x % 1 == 0).all()), steps=[1, 2, 4, 5, 10]))
            if len(x) <= 5 and np.diff(x).min(initial=np.inf) > np.ptp(x) / 6 > 1e-3 * np.abs(x).max():
                set_ticks(axes.xaxis, x.tolist())
        axes.set_xlabel(short(self.name))

    def mark_ranks(self, axes: Axes) -> None:
        """Label the x axis with the values, evenly spaced."""
        ranks = self.spread(6 if self.is_ordered or len(self.values) > _MOST_LABELS else _MOST_LABELS)
        texts = [self.text(rank) for rank in ranks]
        is_crowded = (max(map(len, texts)) + 1) * len(texts) > 28
        slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        axes.set_xticks(ranks, texts, **slant)
        axes.set_xlabel(short(self.name))


class Sweep:
    def __init__(self, result: Result, keys: list[str]) -> None:
        self.result, self.fits = result, result.fits
        self.keys = [key for name in keys if len((key := Key.of(self.fits, name)).values) > 1]
        self.measure = "gap" if has_values(result.coefficients, "gap") else "fitted"
        names = [name for name in _ERRORS if name != "max_error" or is_minimax(self.fits)]
        self.error = next((name for name in names if sizes([self.fits[name]]).size), None)

    @cached_property
    def terms(self) -> dict[str, Table]:
        """The first terms that have something to show, each with one row for each fit."""
        table, owner, place = self.result.coefficients, owners(self.result), term_places(self.result)
        found = {}
        for term in np.unique(place[np.abs(table[self.measure]) > 0])[:_MOST_TERMS]:
            rows = table[place == term]
            columns = {name: np.full(len(self.fits), np.nan) for name in rows.columns if rows[name].dtype != object}
            for name, column in columns.items():
                column[owner[place == term]] = rows[name]
            found[term_name(rows)] = Table(columns)
        return found

    def along(self, key: Key) -> Sheet | None:
        """A line for each of a few values of the next key, with any further keys held."""
        others = [other for other in self.keys if other is not key]
        sheet = Sheet(f"The {'gap from Taylor' if self.measure == 'gap' else 'fit'} against {short(key.name)}")
        rows = self._section(sheet, others[1:])
        lines = _lines(key, others[0] if others else None, rows)
        drawn = np.concatenate([line for line, _ in lines])
        terms = {name: table for name, table in self.terms.items() if sizes([table[self.measure][drawn]]).size}
        has_error = self.error is not None and sizes([self.fits[self.error][drawn]]).size > 0
        if not terms and not has_error:
            return None
        panels = sheet.grid(len(terms) + has_error)
        for axes, (name, table) in zip(panels, terms.items(), strict=False):
            axes.set_title(term_title(name))
            self._draw_term(axes, key, table, lines)
        if has_error:
            self._draw_error(panels[-1], key, lines)
        lost = drawn[np.isin(self.fits["status"][drawn], ("diverged", "failed"))]
        for axes in panels:
            key.mark(axes)
            if len(lost):
                x, edge = key.positions[key.ranks[lost]], axes.get_xaxis_transform()
                axes.plot(x, np.ones(len(x)), "x", c=BLACK, transform=edge, clip_on=False, label="diverged or failed")
        return sheet

    def heat_map(self) -> Sheet | None:
        if len(self.keys) < 2:
            return None
        across, up, *held = sorted(self.keys, key=lambda key: -len(key.values))
        sheet = Sheet(f"Over {short(across.name, 24)} and {short(up.name, 24)}")
        rows = self._section(sheet, held)
        is_gap, has_repeats = self.measure == "gap", has_values(self.result.coefficients, "rmse")
        what = "RMS gap in" if has_repeats else "|gap| in" if is_gap else "|coefficient| of"
        measures = {
            f"{what} {short(name, 16)}": distances(own) if is_gap else own["fitted"] for name, own in self.terms.items()
        }
        measures |= {_ERRORS[self.error]: self.fits[self.error]} if self.error else {}
        measures = {title: values for title, values in measures.items() if sizes([values[rows]]).size}
        if not measures:
            return None
        _draw_maps(sheet, measures, across, up, rows)
        return sheet

    def _section(self, sheet: Sheet, held: list[Key]) -> np.ndarray:
        """Keys are held at the last fit that went well."""
        is_ok = self.fits["status"] == "ok"
        rows, remarks = section(self.fits, held, len(is_ok) - 1 - int(is_ok[::-1].argmax()))
        sheet.remarks += remarks
        return rows

    def _draw_term(self, axes: Axes, key: Key, table: Table, lines: list[Line]) -> None:
        """Signed and linear, unless the sizes span decades."""
        values, (reach, name) = table[self.measure], spread_ends(table)
        drawn = np.concatenate([rows for rows, _ in lines])
        is_log = self.measure == "gap" and is_wide([np.fmax(np.abs(values), np.abs(reach).max(axis=0))[drawn]])
        ends, limit = values + reach, table["gap_truncation"][drawn] * (1 if len(lines) == 1 else np.nan)
        if is_log:
            ends = np.array([np.where(ends[0] * ends[1] > 0, np.abs(ends).min(axis=0), 0), np.abs(ends).max(axis=0)])
            values = np.abs(values)
            seen = sizes([values[drawn], ends[1, drawn]])
            use_log(axes, "y", sizes([seen, np.clip(np.abs(limit), seen.min() / 10, seen.max() * 10)]))
            ends = np.maximum(ends, axes.get_ylim()[0])
        else:
            axes.set_ylim(framing([values[drawn], ends[:, drawn]], [limit], 2, finest=1e-4))
            axes.axhline(0, color=GREY, linewidth=0.6)
        for rows, style in lines:
            x = key.positions[key.ranks[rows]]
            axes.plot(x, np.where(is_log & (values[rows] == 0), np.nan, values[rows]), **style)
            if sizes([reach[:, rows]]).size:
                band = {"color": style["color"], "alpha": 0.2, "label": name, "linewidth": 0 if key.is_ordered else 7}
                (axes.fill_between if key.is_ordered else axes.vlines)(x, *ends[:, rows], **band)
        if sizes([limit]).size and not np.allclose(limit, table["gap"][drawn], 0.01, 0, True):
            _draw_reference(axes, key, drawn, np.abs(limit) if is_log else limit, "least-squares limit")
        axes.set_ylabel("|gap|" if is_log else self.measure)

    def _draw_error(self, axes: Axes, key: Key, lines: list[Line]) -> None:
        assert self.error
        errors = self.fits[self.error]
        for rows, style in lines:
            axes.plot(key.positions[key.ranks[rows]], np.where(errors[rows] > 0, errors[rows], np.nan), **style)
        seen, (rows, _) = sizes(errors[rows] for rows, _ in lines), lines[0]
        taylor = self.fits["taylor_rms"][rows]
        if len(lines) == 1 and sizes([taylor]).size and np.nanmin(taylor) < 1e3 * seen.max():
            _draw_reference(axes, key, rows, taylor, "Taylor polynomial", "--")
            seen = sizes([seen, np.minimum(taylor, 1e3 * seen.max())])
        use_best_scale(axes, seen)
        axes.set_title(_ERRORS[self.error])


def trade_picture(result: Result) -> Sheet | None:
    table = _candidates(result)
    keys = _free_keys(table)
    if not keys or not sizes([table["rmse"]]).size:
        return None
    sheet = Sheet(f"Bias against spread for the coefficient of {short(result.facts['term'], 20)}")
    sheet.remarks += ["Each panel holds the other keys at the best candidate."] * (len(keys) > 1)
    for axes, key in zip(sheet.grid(min(len(keys), _MOST_KEYS), 3.0), keys, strict=False):
        rows = in_order(key, section(table, [other for other in keys if other is not key], 0)[0])
        x, values = key.positions[key.ranks], np.abs([table[name][rows] for name in _MEASURES])
        for place, label in enumerate(_MEASURES.values()):
            if values[place].any():
                axes.plot(x[rows], np.where(values[place] > 0, values[place], np.nan), **key_style(key, place, label))
        axes.plot(x[0], table["rmse"][0], "*", color=BLACK, markersize=12, label="best")
        least = sizes([values[0]]).min(initial=np.inf) / 100
        use_best_scale(axes, np.where(values > 0, np.maximum(values, least), 0))
        key.mark(axes)
    return sheet


def candidates_map(result: Result) -> Sheet | None:
    table = _candidates(result)
    keys = _free_keys(table)
    if len(keys) < 2:
        return None
    sheet = Sheet(f"Every candidate for the coefficient of {short(result.facts['term'], 20)}")
    rows, sheet.remarks = section(table, keys[2:], 0)
    if not sizes([table["rmse"][rows]]).size:
        return None
    _draw_maps(sheet, {"RMSE": table["rmse"]}, keys[1], keys[0], rows)
    return sheet


def _is_geometric(x: Floats) -> bool:
    return len(x) > 2 and x[0] > 0 and x[-1] > 12 * x[0] and x[-1] - x[-2] > 2 * (x[1] - x[0])


def section(table: Table, held: list[Key], at: int) -> tuple[np.ndarray, list[str]]:
    """The rows that agree with row `at` on the held keys, and a remark that says so."""
    names, row = [key.name for key in held], table[at]
    return matching(table, row, names), [f"At {short(described(row, names), 150)}."] * bool(held)


def _draw_maps(sheet: Sheet, measures: dict[str, Floats], across: Key, up: Key, rows: np.ndarray) -> None:
    """A panel for each measure, which has a value for each row of the keys' table."""
    for axes, (title, values) in zip(sheet.grid(len(measures), 2.7), measures.items(), strict=True):
        grid = np.full((len(up.values), len(across.values)), np.nan)
        grid[up.ranks[rows], across.ranks[rows]] = np.abs(values[rows])
        grid[np.isinf(grid)] = np.nan
        _draw_map(axes, grid)
        across.mark_ranks(axes)
        axes.set_yticks(up.spread(8), [up.text(rank, 12) for rank in up.spread(8)])
        axes.set(title=title, ylabel=short(up.name, 24))
        if np.isnan(grid).any():
            sheet.remarks.append("A grey cell has no value.")
        if (grid == 0).any():
            sheet.remarks.append("An exact 0 has the darkest colour.")


def _draw_map(axes: Axes, grid: Floats) -> None:
    size, is_log = sizes([grid]), is_wide([grid], 10)
    norm = LogNorm(size.min(), size.max()) if is_log else Normalize(0, size.max())
    colours = colormaps["viridis"].with_extremes(bad=PALE)
    shown = np.clip(grid, norm.vmin, norm.vmax)
    image = axes.imshow(shown, colours, norm, aspect="auto", origin="lower", interpolation="nearest")
    bar = axes.figure.colorbar(image, ax=axes, pad=0.02, use_gridspec=False)
    if is_log:
        set_ticks(bar.ax.yaxis, log_ticks(size.min(), size.max()))
    row, column = np.unravel_index(np.nanargmin(grid), grid.shape)
    axes.plot(column, row, "*", color="white", mec=BLACK, mew=0.6, ms=11, label="smallest", clip_on=False)
    axes.grid(False)


def _lines(key: Key, other: Key | None, rows: np.ndarray) -> list[Line]:
    groups = {"fit": rows}
    if other:
        name = short(brief(other.name), 24) or other.name
        groups = {f"{name} {other.text(rank, 24)}": rows & (other.ranks == rank) for rank in other.spread(_MOST_LINES)}
    return [(in_order(key, own), key_style(key, place, label)) for place, (label, own) in enumerate(groups.items())]


def in_order(key: Key, rows: np.ndarray) -> Indices:
    found = np.flatnonzero(rows)
    return found[np.argsort(key.ranks[found], kind="stable")]


def key_style(key: Key, place: int, label: str) -> Style:
    """Values without an order are not joined by a line."""
    style = line_style(place, label=label) | ({} if key.is_ordered else {"linestyle": ""})
    return style | (marker_style(place) if len(key.values) <= _MOST_MARKED or not key.is_ordered else {})


def _draw_reference(axes: Axes, key: Key, rows: Indices, values: Floats, label: str, dashes: str = ":") -> None:
    marker = "_" if dashes == ":" else "+"
    style = {"linestyle": dashes} if key.is_ordered else {"linestyle": "", "marker": marker, "markersize": 12}
    axes.plot(key.positions[key.ranks[rows]], values, color=BLACK, linewidth=1.2, label=label, **style)


def _candidates(result: Result) -> Table:
    """Where both ends of the window vary, its width is what matters."""
    table = result.tables["candidates"]
    ends = [table.columns.get(f"sampling.{end}") for end in ("low", "high")]
    if any(end is None or not all(type(value) in (int, float) for value in end) for end in ends):
        return table
    widths = np.diff(np.array(ends, dtype=float), axis=0)[0]
    is_alike = all(np.array_equal(codes(widths), codes(end)) for end in np.array(ends))
    return Table(table.columns | {"window width": widths}) if is_alike else table


def _free_keys(table: Table) -> list[Key]:
    """The keys that vary, less those that move in step with a later one, as a window's ends do with its width."""
    keys: list[Key] = []
    for name in reversed([name for name in table.columns if name not in _MEASURES]):
        ranks = codes(table[name])
        if ranks.any() and not any(np.array_equal(ranks, codes(table[key.name])) for key in keys):
            keys.insert(0, Key.of(table, name))
    return keys
