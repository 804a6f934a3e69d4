"""The result as Python hands it out: it evaluates, selects, converts, prints, displays and plots itself."""

import io
import re
import shutil
from functools import cached_property, partial
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import asdict, astuple, replace
from numpy.typing import ArrayLike

from taylorfit.config.nodes import listed, shown, suggestion
from taylorfit.data.dataset import real_array
from taylorfit.errors import InputError
from taylorfit.polynomial.balls import EPSILON, Floats, computing
from taylorfit.study import result as plain
from taylorfit.study.result import FitBlock, FitSettings, Table
from taylorfit.study.stored import StoredFit, StoredRun, fit_keys, matching

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLOCK_NUMBERS = 2**20
"""Points are evaluated in blocks whose table of terms has this many entries, so memory is flat in their number."""
_MOST_CANCELLATION = 1e-13 / EPSILON
"""Powers are handed to numpy if their sum keeps 13 digits of the polynomial's size."""
_MOST_SHOWN_ROWS = 40
_SHOWN_COLUMNS = ("term", "fitted", "std_error", "estimate", "ci_low", "ci_high", "taylor", "gap", "digits")


class Result(plain.Result, dict=True):
    """Tables, such as `coefficients` and `fits`, with the polynomials behind them.

    >>> import taylorfit
    >>> result = taylorfit.fit([0, 1, 2, 3], [1, 2, 5, 10], degree=2)
    >>> result.coefficients.values("fitted")
    [1.0, 0.0, 1.0]
    >>> result([4, 5]).round(9)
    array([17., 26.])
    """

    @staticmethod
    def of(result: plain.Result) -> "Result":
        return Result(*astuple(result))

    def select(self, **keys: Any) -> "Result":
        """The fits with these values of the swept keys, or of `optimizer`. `n` will do for `sampling.n`.

        >>> import taylorfit
        >>> sweep = taylorfit.run({"target": "exp(x)", "sweep": {"degree": [1, 2, 3]}})
        >>> sweep.select(degree=2).coefficients.values("term")
        ['1', 'x', 'x^2']
        """
        settings = self._run.settings
        wanted = {self._key(name): value for name, value in keys.items()}
        wanted = {key: self._value(key, value) for key, value in wanted.items()}
        rows = np.flatnonzero(matching(self.fits, wanted, list(wanted)))
        if not len(rows):
            raise InputError(f"select: no fit has {listed((f'{key} = {wanted[key]}' for key in wanted), 'and')}")
        return replace(
            self,
            tables={
                name: table[matching(table, wanted, [key for key in wanted if key in table.columns])]
                for name, table in self.tables.items()
            },
            facts=self.facts | {"axes": [axis for axis in self.facts["axes"] if axis not in wanted]},
            blocks=[_block_at(block, rows) for block in self.blocks if np.isin(block.rows, rows).any()],
            settings=FitSettings(**{name: values.take(rows) for name, values in asdict(settings).items()}),
        )

    def __call__(self, *inputs: ArrayLike) -> Any:
        """The fitted polynomial's values. Give one array for each variable, or one with a column for each."""
        fit = self._fit
        assert fit.polynomial is not None
        arrays = [real_array(values, "the input") for values in inputs]
        count = len(fit.variables)
        if count > 1 and len(arrays) == 1 and arrays[0].shape[-1:] == (count,):
            header = [str(name) for name in getattr(inputs[0], "columns", ())]
            places = map(header.index, fit.variables) if set(header) == set(fit.variables) else range(count)
            arrays = [arrays[0][..., place] for place in places]
        if len(arrays) != count:
            raise InputError(f"the fit takes {listed(fit.variables, 'and')}: give an array or a column for each")
        try:
            points = np.array(np.broadcast_arrays(*arrays))
        except ValueError:
            raise InputError(f"the inputs' shapes differ: {listed((str(x.shape) for x in arrays), 'and')}") from None
        offsets = points.reshape(count, -1) - fit.origin[:, None]
        blocks = np.array_split(offsets, 1 + offsets.shape[1] * fit.polynomial.terms.count // _BLOCK_NUMBERS, axis=1)
        with computing():
            values = np.concatenate([fit.polynomial(block)[0] for block in blocks])
        return values.reshape(points.shape[1:])[()]

    @property
    def covariance(self) -> Floats | None:
        """Of the fitted coefficients, in the order of their rows. None where they have no `std_error`."""
        fit = self._fit
        assert fit.polynomial is not None
        if fit.polynomial.covariance is None and (fit.coefficients["std_error"] == 0).all():
            return np.zeros((fit.terms.count, fit.terms.count))
        return fit.polynomial.covariance

    def to_numpy(self) -> np.polynomial.Polynomial | np.polynomial.Chebyshev:
        """A `Polynomial` whose `coef` are those fitted, or a `Chebyshev` series where powers would lose accuracy."""
        fit = self._fit
        assert fit.polynomial is not None
        if len(fit.variables) > 1:
            raise InputError(f"numpy's polynomials have one variable, and this fit has {len(fit.variables)}")
        (center,), (box,) = fit.origin, fit.polynomial.box
        powers = np.zeros(fit.terms.degree + 1)
        powers[fit.terms.places] = fit.fitted
        offsets = np.linspace(*box, 65)
        values = self(offsets + center)
        largest_sum = np.polynomial.polynomial.polyval(np.abs(box).max(), np.abs(powers))
        if box[0] == box[1] or largest_sum <= _MOST_CANCELLATION * np.abs(values).max() and abs(center) < 2**52:
            return np.polynomial.Polynomial(powers, domain=[center - 1, center + 1])
        return np.polynomial.Chebyshev.interpolate(self, fit.terms.degree, np.add(box, center))

    def plot(self, name: str | None = None) -> "Figure":
        """A matplotlib figure: the most telling picture, or the one that `--plot` would store under this name."""
        from taylorfit.output.plots.figures import pictures
        from taylorfit.output.plots.scene import Scene

        for picture in pictures(Scene(self), (), name):
            # Without pyplot a notebook knows no way to show a figure.
            picture.figure._repr_png_ = partial(_png, picture.figure)  # type: ignore[attr-defined]
            return picture.figure
        names = [picture.name for picture in pictures(Scene(self), ())]
        raise InputError(
            f"plot: the pictures are {listed(names, 'and')}" if names else "plot: there is nothing to draw"
        )

    def __str__(self) -> str:
        """What the command prints, and then the notes."""
        from rich.text import Text

        from taylorfit.output.terminal import terminal_view
        from taylorfit.output.text import printable

        view = terminal_view(self, max(shutil.get_terminal_size((100, 24)).columns, 40))
        return "\n".join([Text.from_ansi(view).plain.rstrip(), *(f"note: {printable(note)}" for note in self.notes)])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        """For a notebook: the leading table, the verdict and the notes."""
        from taylorfit.output.cells import leading_table, varied_keys
        from taylorfit.output.numbers import has_values
        from taylorfit.output.reading import for_reading
        from taylorfit.output.verdicts import heading, verdict

        readable = for_reading(self)
        table = leading_table(readable)
        names = list(table.columns)
        if table is readable.tables.get("coefficients"):
            keys = varied_keys(self) if "fits" in self.tables else []
            names = [name for name in [*keys, *_SHOWN_COLUMNS] if has_values(table, name)]
            names = [name for name in names if name != "std_error" or table[name].any()]
        tables = self._html_table(table, names)
        if derived := self.tables.get("derived"):
            tables += self._html_table(derived, [name for name in derived.columns if has_values(derived, name)])
        troubles = dict.fromkeys(self.fits.values("message") if "fits" in self.tables else ())
        findings = [*verdict(self), self.facts.get("method"), *list(troubles)[:4], *self.notes]
        paragraphs = "".join(re.sub("`([^`<]+)`", r"<code>\1</code>", _tag("p", text)) for text in findings if text)
        return f"<div><p>{_tag('b', heading(self))}</p>{tables}{paragraphs}</div>"

    def _html_table(self, table: Table, names: list[str]) -> str:
        from taylorfit.output.documents import table_cells
        from taylorfit.output.estimates import estimate_columns
        from taylorfit.output.numbers import has_values

        first = table[:_MOST_SHOWN_ROWS]
        cells = {name: list(table_cells(first, name, self.facts.get("axes", []), str, str)) for name in names}
        if has_values(first, "ci_low"):  # rounded to what the intervals support, as in the terminal
            with np.errstate(all="ignore"):
                rounded = [[cell.strip() for cell in column.cells] for column in estimate_columns(self, first)]
            held = [name for name in ("fitted", "estimate", "ci_low", "ci_high") if has_values(first, name)]
            cells |= zip(held, rounded, strict=False)
        head = "".join(_tag("th", name) for name in names)
        lines = zip(*(cells[name] for name in names), strict=True)
        rows = "".join(f"<tr>{''.join(_tag('td', cell) for cell in line)}</tr>" for line in lines)
        rest = _tag("p", f"These are the first {len(first)} of {len(table):,} rows.") * (len(first) < len(table))
        return f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>{rest}"

    @cached_property
    def _run(self) -> StoredRun:
        if "fits" not in self.tables or "coefficients" not in self.tables:
            raise InputError(f"this result of `{self.kind}` holds no fitted polynomial")
        return StoredRun(self)

    @cached_property
    def _fit(self) -> StoredFit:
        run = self._run
        if len(self.fits) != 1:
            keys = (key for key in run.keys if len(set(self.fits.values(key))) > 1)
            example = ", ".join(f"{key.rpartition('.')[2]}={self.fits[0][key]!r}" for key in keys)
            raise InputError(f"the result has {len(self.fits):,} fits; pick one, as in .select({shown(example, 200)})")
        with computing():
            fit = run.fit(0)
        if fit.polynomial is None:
            raise InputError(f"the fit ended as {fit.row['status']}, with no polynomial: {fit.row['message']}")
        return fit

    def _key(self, name: str) -> str:
        keys = fit_keys(self)
        found = [key for key in keys if key == name] or [key for key in keys if key.endswith(f".{name}")]
        if len(found) != 1:
            advice = suggestion(name, keys) * (not found)
            raise InputError(f"select: the fits are told apart by {listed(keys, 'and')}, not by {shown(name)}{advice}")
        return found[0]

    def _value(self, key: str, wanted: Any) -> Any:
        """As the table spells it. A number may be off by its rounding, as 3 * 0.1 is."""
        values = list(dict.fromkeys(self.fits.values(key)))
        found = [value for value in values if str(value) == str(wanted)]
        if not found and isinstance(wanted, int | float | np.number):
            numbers = (value for value in values if isinstance(value, int | float))
            found = [value for value in numbers if abs(value - wanted) <= 8 * EPSILON * abs(value)]
        if not found:
            raise InputError(f"select: {key} is {listed(map(str, values))}, never {shown(str(wanted))}")
        return found[0]


def _block_at(block: FitBlock, rows: np.ndarray) -> FitBlock:
    """The part of a block that lies in these ascending rows, numbered by its places among them."""
    kept = np.isin(block.rows, rows)
    arrays = {name: value[kept] for name, value in asdict(block).items() if isinstance(value, np.ndarray)}
    return replace(block, **arrays | {"rows": np.searchsorted(rows, block.rows[kept])})


def _png(figure: "Figure") -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png")
    return stream.getvalue()


def _tag(name: str, text: str) -> str:
    """A notebook reads what stands between dollar signs as mathematics, unless they are in elements of their own."""
    from taylorfit.output.text import printable

    return f"<{name}>{escape(printable(text)).replace('$', '<span>$</span>')}</{name}>"
