"""One picture: its heading, panels, legend and scales, in the look that all pictures share."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator
from matplotlib.transforms import Bbox

from taylorfit.output.numbers import number
from taylorfit.output.text import printable
from taylorfit.polynomial.balls import Floats

Style = dict[str, Any]

# Okabe and Ito's palette, with grey for its yellow, which is faint on white.
_COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#999999", "#000000"
BLUE, VERMILION = _COLOURS[:2]
BLACK, GREY, PALE = "#000000", "#6b6b6b", "#d4d4d4"
MOST_SERIES = len(_COLOURS)

_DASHES = (), (5, 2), (6, 2, 1.5, 2), (3, 3), (9, 2), (3, 1.5, 1, 1.5, 1, 1.5), (2, 1), (5, 5)
_MARKERS = "os^DvP<>"
_WIDTH, _LINE, _MARGIN = 7.0, 0.18, 0.1
"""In inches."""
_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.formatter.limits": (-3, 5),
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "axes.unicode_minus": False,
    "grid.color": "#ececec",
    "legend.fontsize": 9,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "lines.linewidth": 1.9,
    "lines.markersize": 4.5,
    "savefig.dpi": 150,
    "svg.hashsalt": "taylorfit",
    "text.parse_math": False,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
}

Limits = tuple[float, float]

WIDE = 50
"""Sizes that differ by more than this factor go on a logarithmic scale."""

_MOST_ACROSS = 6
"""Entries in a row of the legend. However short their labels, more would leave the page."""

_HUGE = 1e305
"""Matplotlib's own arithmetic overflows beyond this."""


class Sheet:
    def __init__(self, title: str) -> None:
        self.title = title
        self.remarks: list[str] = []
        self.figure = Figure()
        FigureCanvasAgg(self.figure)
        self._height = 0.0

    def stack(self, heights: Sequence[float]) -> list[Axes]:
        """Panels of these heights in inches, above one shared x axis."""
        self._height = sum(heights) + 0.5
        return list(self.figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights).flat)

    def grid(self, count: int, height: float = 2.3) -> list[Axes]:
        """Panels in two columns. An odd last one takes the whole width."""
        rows = math.ceil(count / 2)
        self._height = max(rows * height, 3.0 if count == 1 else 0)
        cells = self.figure.add_gridspec(rows, 2)
        places = [cells[place] for place in range(count - count % 2)] + [cells[-1, :]] * (count % 2)
        return [self.figure.add_subplot(place) for place in places]

    def finish(self, subject: str) -> None:
        """Add heading and legend, and fix the layout so that saving need not work it out again."""
        lines = textwrap.wrap(short(subject, 170), 92)
        lines += textwrap.wrap(printable(" ".join(dict.fromkeys(self.remarks))), 92)
        head = _MARGIN + _LINE * (1.5 + 0.92 * len(lines))
        height = head + self._height + _LINE * 1.15 * self._add_legend()
        self.figure.set_size_inches(_WIDTH, height)
        left, top = _MARGIN / _WIDTH, 1 - _MARGIN / height
        self.figure.text(left, top, self.title, va="top", size=12, weight="bold")
        self.figure.text(left, top - 1.4 * _LINE / height, "\n".join(lines), va="top", size=9, color=GREY)
        ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.12, rect=(0, 0, 1, 1 - head / height)).execute(self.figure)
        for axes in self.figure.axes:
            # The layout's last bits vary from run to run, and an SVG's ids are hashes of them.
            axes.set_position(Bbox(axes.get_position(original=True).get_points().round(6)))

    def encode(self, form: str) -> bytes:
        """As `png` or `svg`."""
        stream = io.BytesIO()
        self.figure.savefig(stream, format=form, metadata={"Date": None} if form == "svg" else None)
        return stream.getvalue()

    def _add_legend(self) -> int:
        """One legend for all panels. Returns its number of rows."""
        handles: dict[str, Artist] = {}
        for axes in self.figure.axes:
            for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
                handles.setdefault(label, handle)
        if not handles:
            return 0
        rows = math.ceil(len(handles) / max(1, min(100 // (max(map(len, handles)) + 9), _MOST_ACROSS)))
        self.figure.legend(handles.values(), handles, loc="outside lower center", ncols=math.ceil(len(handles) / rows))
        return rows


@contextmanager
def house_style() -> Iterator[None]:
    """Hold this while drawing and saving. The user's matplotlibrc has no say, so a picture is the same everywhere."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def line_style(place: int, **more: Any) -> Style:
    """Series differ in dashes as well as colour."""
    return {"color": _COLOURS[place], "linestyle": (0, _DASHES[place])} | more


def marker_style(place: int, **more: Any) -> Style:
    return {"color": _COLOURS[place], "marker": _MARKERS[place]} | more


def dots(count: int, **more: Any) -> Style:
    """A cloud of points. A large one is pixels even in an SVG, which keeps the file small."""
    size, alpha = (4.5, 0.8) if count <= 100 else (3.5, 0.5) if count <= 300 else (3, 0.25)
    return {"linestyle": "", "marker": "o", "ms": size, "mew": 0, "alpha": alpha, "rasterized": count > 300} | more


def short(text: str, most: int = 32) -> str:
    """Users' text on one line, with its middle cut out if it is long."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - (most + 1) // 2 :]}"


def term_title(term: str) -> str:
    return f"coefficient of {term}" if len(term) <= 12 else short(term, 24)


def known(arrays: Iterable[Floats]) -> Floats:
    """The values that can be drawn, as one array."""
    values = np.concatenate([np.empty(0), *map(np.ravel, arrays)])
    return values[np.abs(values) < _HUGE]


def sizes(arrays: Iterable[Floats]) -> Floats:
    """The absolute values that a logarithmic scale can show."""
    values = np.abs(known(arrays))
    return values[values > 1 / _HUGE]


def is_wide(arrays: Iterable[Floats], factor: float = WIDE) -> bool:
    values = sizes(arrays)
    return bool(values.size and values.max() > factor * values.min())


def body(values: Floats) -> Floats:
    """A curve's least and greatest value, short of a spike, as at a pole, that would flatten the rest."""
    values = known([values])
    if not values.size:
        return values
    low, high = np.quantile(values, [0.02, 0.98])
    reach = (high - low) / 2 or math.inf
    return np.array([max(values.min(), low - reach), min(values.max(), high + reach)])


def framing(main: Iterable[Floats], others: Iterable[Floats] = (), reach: float = 0.3, finest: float = 1e-14) -> Limits:
    """Limits that hold all of `main`, and of `others` what lies within the share `reach` of its span.

    Relative differences below `finest` are not blown up to fill the panel.
    """
    inner, outer = known(main), known(others)
    if not inner.size or not np.ptp(inner):
        inner = known([inner, outer]) if inner.size + outer.size else np.zeros(1)
    low, high = inner.min(), inner.max()
    seen = np.concatenate([inner, np.clip(outer, low - reach * (high - low), high + reach * (high - low))])
    margin = max(0.06 * np.ptp(seen), finest * np.abs(seen).max()) if np.ptp(seen) else 0.1 * abs(low) or 1
    return float(seen.min() - margin), float(seen.max() + margin)


def use_log(axes: Axes, name: str, values: Floats) -> None:
    """Put the axis `x` or `y` on a logarithmic scale that holds these positive values."""
    low, high = np.log10([values.min(), values.max()])
    margin = max(0.05 * min(high - low, 40), 0.05 if high - low > 1 else 0.6)
    limits = np.clip(10 ** np.array([low - margin, high + margin]), 1 / _HUGE, _HUGE).tolist()
    axes.set(**{f"{name}scale": "log", f"{name}lim": limits})
    set_ticks(getattr(axes, f"{name}axis"), log_ticks(*limits))


def use_best_scale(axes: Axes, values: Floats) -> None:
    """For the y axis: linear, logarithmic, or logarithmic on both sides of zero."""
    values, size = known([values]), sizes([values])
    if not is_wide([size]):
        axes.set_ylim(framing([values], finest=1e-4))
    elif values.min() >= 0:
        use_log(axes, "y", size)
    else:
        least = 10.0 ** math.floor(math.log10(max(size.min(), size.max() / 1e300)))
        decades = math.log10(size.max()) - math.log10(least)
        axes.set_yscale("symlog", linthresh=least, linscale=max(decades / 5, 0.5))
        spare = 10 ** min(decades / 15, 2)
        axes.set_ylim(values.min() * spare, max(values.max() * spare, values.max() / spare) or least)
        stride = math.ceil(decades / (3 if values.max() > 0 else 6))
        ticks = [10.0**power for power in np.arange(0, decades + 1, stride) + math.log10(least)]
        set_ticks(axes.yaxis, [*(-tick for tick in reversed(ticks)), 0, *ticks])


def log_ticks(low: float, high: float) -> list[float]:
    first, last = math.log10(low), math.log10(high)
    if last - first < 2.5:
        steps = (1, 2, 5) if last - first < 1.6 else (1, 3)
        ticks = [step * 10.0**power for power in range(math.floor(first), math.ceil(last) + 1) for step in steps]
    else:
        ticks = [10.0**power for power in MaxNLocator(6, integer=True).tick_values(first, last) if abs(power) < 300]
    return [tick for tick in ticks if low <= tick <= high]


def set_ticks(axis: Axis, ticks: list[float]) -> None:
    axis.set_major_locator(FixedLocator(ticks))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda tick, _: number(float(f"{tick:.4g}"), 4)))


def use_steps(axes: Axes, first: int, last: float) -> None:
    """An x axis of step numbers, which is logarithmic for a long run because the early steps do the most."""
    axes.set_xlabel("step")
    if last > 200:
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        axes.set_xlim(0.8 * first, 1.2 * last)
        set_ticks(axes.xaxis, [0, *log_ticks(1, max(last, 400))])
    else:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
