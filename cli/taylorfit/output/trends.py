"""What a sweep shows: how each coefficient's distance from Taylor's changes along each numeric key."""

from collections.abc import Iterator

import numpy as np

from taylorfit.output.cells import codes, owners, term_places, varied_keys
from taylorfit.output.numbers import are_numbers, described, has_values, number, numbers, setting
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.polynomial.terms import Indices
from taylorfit.study.result import Result, Table

_CLEAR_CHANGE = 1.2
"""Two sizes within this factor count as alike."""
_GOOD_FIT = 0.95
"""The R² that a law needs, on a log scale, to be quoted."""
_STEEPEST_POWER = 6
"""In the degree, a steeper power law is a geometric one in disguise."""
_MOST_AXES = 3
_MOST_LINES = 3
_MOST_TERMS = 6


def sweep_trends(result: Result) -> Iterator[tuple[str, dict[str, str]]]:
    """For each path through the sweep along one numeric key: a heading, and a phrase for each of the first terms."""
    keys, fits = varied_keys(result), result.fits
    owner, place = owners(result), term_places(result)
    axes = [(key, values) for key in keys if (values := _numeric(fits, key)) is not None][:_MOST_AXES]
    for key, values in axes:
        others = [other for other in keys if other != key]
        for line in _lines(fits, others, _MOST_LINES if len(axes) == 1 else 1):
            if not (values[line[1:]] < values[line[:-1]]).all():
                line = line[np.argsort(values[line], kind="stable")]
            phrases = dict(_phrases(result.coefficients, key, values, line, owner, place))
            if phrases:
                yield _heading(key, values[line], described(fits[int(line[0])], others)), phrases


def term_name(rows: Table) -> str:
    """The name of a term over several fits, whose centers may differ."""
    return rows["term"][0] if len(set(rows["term"])) == 1 else f"{rows['term'][0]} etc."


def distances(rows: Table) -> Floats:
    """How far a fit typically lies from Taylor's value. A mean over repeats would hide their scatter."""
    size = np.fmax(abs(rows["gap"]), rows.columns.get("rmse", np.nan))
    # An engine that works in float64 leaves its rounding, which has no trend.
    return np.where((rows["gap_solver"] != 0) & (size <= 16 * EPSILON * abs(rows["taylor"])), 0, size)


def trend(key: str, places: Floats, rows: Table) -> str | None:
    """A phrase for one term's `rows`, which stand at `places` on the key's axis, in that order."""
    known = np.isfinite(distances(rows))
    places, rows = places[known], rows[known]
    if len(rows) < 3:
        return None
    size, truncation = distances(rows), rows["gap_truncation"]
    if not size.any():
        return "equals Taylor's throughout"
    if not size[-1]:
        return f"equals Taylor's from {key} {setting(float(places[np.flatnonzero(size)[-1] + 1]))} on"
    word = "RMSE" if has_values(rows, "rmse") else "gap"
    if truncation[-1] and np.allclose(truncation, truncation[-1], rtol=1e-6, atol=0):
        return _toward_limit(key, places, rows) or _course(key, places, size, word, "shrinks")
    return _course(key, places, size, word, "approaches Taylor's")


def _toward_limit(key: str, places: Floats, rows: Table) -> str | None:
    """Where the key leaves the limit alone, as n does, a settling fit settles there and not at Taylor's value."""
    truncation = rows["gap_truncation"][-1]
    away = np.hypot(rows["gap"] - truncation, np.nan_to_num(rows.columns.get("std", 0.0)))
    limit = f"the limit, {numbers(rows[-1:], 'limit', 4)[0]} ({number(abs(truncation))} from Taylor's)"
    if away.max() <= 0.01 * abs(truncation):
        return f"stays at {limit}"
    offset, move = abs(rows["gap"][-1] - truncation), abs(rows["gap"][-1] - rows["gap"][-2])
    if offset > max(20 * move, 0.01 * abs(truncation), away[-1] / 2):
        return f"levels off at {numbers(rows[-1:], 'fitted', 4)[0]}, which is {number(offset, 2)} from the limit"
    if away[-1] * _CLEAR_CHANGE >= away[: len(away) // 2].max():
        return None
    if away[-1] <= abs(truncation) / 2:
        return f"levels off at {limit}"
    return None if _has_valley(away) else f"approaches {limit}{_rate(key, places, away)}"


def _course(key: str, places: Floats, size: Floats, word: str, falling: str) -> str:
    first, last = size[0], size[-1]
    span = f"{word} {number(first, 2)} to {number(last, 2)}"
    if size.max() <= 1.05 * size.min():
        return f"stays at a distance of about {number(last, 2)}"
    if _has_valley(size):
        best = size.argmin()
        return (
            f"is nearest Taylor's at {key} {setting(float(places[best]))} ({word} {number(size[best], 2)}), then grows"
        )
    tail = size[-max(3, len(size) // 3) :]
    if tail.max() <= 1.05 * tail.min() and size.max() > 2 * size.min():
        return f"levels off short of Taylor's: {span}" if last < first else f"grows, then levels off: {span}"
    if last * _CLEAR_CHANGE < first:
        return f"{falling}: {span}{_rate(key, places, size)}"
    if first * _CLEAR_CHANGE < last:
        return f"grows away from Taylor's: {span}{_rate(key, places, size)}"
    return f"has no clear trend: {word} between {number(size.min(), 2)} and {number(size.max(), 2)}"


def _has_valley(size: Floats) -> bool:
    """A fall and then a real rise. One lucky sample on the way down does not count."""
    best = int(size.argmin())
    low, after = size[best], size[best:]
    if min(size[0], size[-1]) <= _CLEAR_CHANGE * low:
        return False
    steady = len(after) > 2 and (after[1:] * _CLEAR_CHANGE >= after[:-1]).all()
    return bool(steady or size[-1] >= np.sqrt(low) * np.sqrt(size[0]))


def _rate(key: str, places: Floats, size: Floats) -> str:
    """The power law or geometric rate that the sizes follow, over the whole axis or else its last half."""
    usable = np.isfinite(places) & (size > 0)
    places, logs = places[usable], np.log(size[usable])
    for start in (0, len(logs) // 2):
        along, values = places[start:], logs[start:]
        power, power_fit = _slope(np.log(along), values) if (along > 0).all() else (0.0, 0.0)
        slope, slope_fit = _slope(along, values)
        if key == "degree" and slope_fit >= _GOOD_FIT and (slope_fit >= power_fit or abs(power) > _STEEPEST_POWER):
            return f", about {number(np.exp(abs(slope)), 2)}-fold per degree"
        if power_fit >= max(slope_fit, _GOOD_FIT):
            return f", about as {key}^{power:.1f}"
    return ""


def _slope(along: Floats, values: Floats) -> tuple[float, float]:
    """The least-squares slope and its R²."""
    if len(along) < 3 or not np.ptp(along) or not np.ptp(values):
        return 0.0, 0.0
    scaled, rise = (along - along.mean()) / np.ptp(along), values - values.mean()
    slope = scaled @ rise / (scaled @ scaled)
    return float(slope / np.ptp(along)), float(slope * (scaled @ rise) / (rise @ rise))


def _numeric(fits: Table, key: str) -> Floats | None:
    """A key's values, if they are three or more numbers whose order means something."""
    distinct = set(fits[key].tolist())
    return fits[key].astype(float) if are_numbers(distinct) and len(distinct) > 2 and key != "seed" else None


def _lines(fits: Table, others: list[str], most: int) -> list[Indices]:
    """Rows that share their values of the other keys: every such group if there are few, else the last good one."""
    group = np.zeros(len(fits), dtype=np.intp)
    for key in others:
        ranks = codes(fits[key])
        group = group * (ranks.max() + 1) + ranks
    finished = np.bincount(group, weights=(fits["status"] != "failed") & (fits["status"] != "diverged"))
    chosen = range(len(finished)) if len(finished) <= most else np.flatnonzero(finished == finished.max())[-1:]
    return [line for number in chosen if len(line := np.flatnonzero(group == number))]


def _phrases(
    coefficients: Table, key: str, values: Floats, line: Indices, owner: Indices, place: Indices
) -> Iterator[tuple[str, str]]:
    position = np.full(len(values), -1)
    position[line] = np.arange(len(line))
    on_line = position[owner] >= 0
    for term in np.flatnonzero(np.bincount(place[on_line]))[:_MOST_TERMS]:
        rows = np.flatnonzero(on_line & (place == term))
        rows = rows[np.argsort(position[owner[rows]])]
        if phrase := trend(key.rpartition(".")[2], values[owner[rows]], table := coefficients[rows]):
            yield term_name(table), phrase


def _heading(key: str, values: Floats, held: str) -> str:
    first, last = float(values[0]), float(values[-1])
    verb = "grows" if last > first else "shrinks"
    return f"As {key} {verb} from {setting(first)} to {setting(last)}{f', at {held}' if held else ''}:"
