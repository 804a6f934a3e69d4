"""What a sweep shows: how each coefficient's distance from Taylor's changes along each numeric key.

A rise or a fall is claimed only where it stands above the scatter that other draws would show.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from taylorfit.output.cells import codes, owners, term_places, varied_keys
from taylorfit.output.numbers import are_numbers, described, has_values, number, numbers, setting
from taylorfit.polynomial.balls import EPSILON, Floats, norm
from taylorfit.polynomial.terms import Indices
from taylorfit.study.result import Result, Table

_CLEAR_CHANGE = 1.2
"""Two sizes within this factor count as alike."""
_DECISIVE = 10
"""A change by this factor from end to end is the news, whatever the turns between, as where parity makes a zigzag."""
_GOOD_FIT = 0.95
"""The R² that a law needs, on a log scale, to be quoted."""
_STEEPEST_POWER = 6
"""In the degree, a steeper power law is a geometric one in disguise."""
_SIGMAS = 3
"""How many standard deviations a draw may lie from its mean."""
_RATE_SLACK = 0.2
"""A rate is quoted if scatter can account for no more than this share of the change, on a log scale."""
_OFFSET = re.compile(r"\((\w+)[-+](?:\([^()]*\)|[^()]*)\)")
_MOST_AXES = 3
_MOST_LINES = 3
_MOST_TERMS = 6


class Draws(NamedTuple):
    has_random_points: bool = False
    repeats: int = 1


class Sizes(NamedTuple):
    """Distances along an axis as they came out, and bounds on the RMS distance over all draws."""

    seen: Floats
    low: Floats
    high: Floats

    def exceeds(self, larger: int, smaller: int) -> bool:
        """Whether the one is clearly above the other."""
        return self.low[larger] > self.high[smaller] and self.seen[larger] > _CLEAR_CHANGE * self.seen[smaller]

    def is_level(self, part: slice) -> bool:
        seen = self.seen[part]
        return seen.max() <= 1.05 * seen.min() and self.high[part].max() <= 2 * self.low[part].min()


def sweep_trends(result: Result) -> Iterator[tuple[str, dict[str, str]]]:
    """For each path through the sweep along one numeric key: a heading, and a phrase for each of the first terms."""
    keys, fits = varied_keys(result), result.fits
    owner, place = owners(result), term_places(result)
    axes = [(key, values) for key in keys if (values := _numeric(fits, key)) is not None][:_MOST_AXES]
    has_fixed_points = result.config.get("sampling", {}).get("distribution") in ("grid", "chebyshev")
    repeats = result.config.get("repeats")
    draws = Draws(not has_fixed_points, repeats if isinstance(repeats, int) else 1)
    for key, values in axes:
        others = [other for other in keys if other != key]
        for line in _lines(fits, others, _MOST_LINES if len(axes) == 1 else 1):
            if not (values[line[1:]] < values[line[:-1]]).all():
                line = line[np.argsort(values[line], kind="stable")]
            phrases = dict(_phrases(result.coefficients, key, values, line, owner, place, draws))
            if phrases:
                yield _heading(key, values[line], described(fits[int(line[0])], others)), phrases


def term_name(rows: Table) -> str:
    """The name of a term over several fits, whose centers may differ."""
    names = set(rows["term"])
    if len(names) == 1:
        return names.pop()
    general = _OFFSET.sub(r"(\1-center)", longest := max(sorted(names), key=len))
    return general if general != longest else f"{rows['term'][0]} etc."


def distances(rows: Table) -> Floats:
    """How far a fit typically lies from Taylor's value. A mean over repeats would hide their scatter."""
    size = np.fmax(abs(rows["gap"]), rows.columns.get("rmse", np.nan))
    # An engine that works in float64 leaves its rounding, which has no trend.
    return np.where((rows["gap_solver"] != 0) & (size <= 16 * EPSILON * abs(rows["taylor"])), 0, size)


def trend(key: str, places: Floats, rows: Table, draws: Draws) -> str | None:
    """A phrase for one term's `rows`, which stand at `places` on the key's axis, in that order."""
    known = np.isfinite(distances(rows))
    places, rows = places[known], rows[known]
    if len(rows) < 3:
        return None
    seen, truncation = distances(rows), rows["gap_truncation"]
    if not seen.any():
        return "equals Taylor's throughout"
    if not seen[-1]:
        place = f"{key} {setting(float(places[np.flatnonzero(seen)[-1] + 1]))}"
        return f"equals Taylor's at {place}" if seen[-2] else f"equals Taylor's from {place} on"
    sizes = _bounded(seen, key, places, rows, draws)
    word = "RMSE" if has_values(rows, "rmse") else "gap"
    if key == "ridge":
        return _on_ridge_path(places, rows, sizes, word)
    error = rows.columns.get("std_error", np.zeros(len(rows)))
    if not has_values(rows, "std") and (seen <= _SIGMAS * error).all():
        ends = " to ".join(dict.fromkeys(number(each, 2) for each in (error[0], error[-1])))
        rate = _rate(key, places, Sizes(error, error, error))
        return f"is within {_SIGMAS} standard errors of Taylor's throughout: std error {ends}{rate}"
    if word == "gap" and key not in ("n", "steps") and (crossing := _crossing(rows["gap"], sizes)):
        return crossing
    if truncation[-1] and all(np.allclose(own, own[-1], rtol=1e-6, atol=0) for own in (truncation, rows["limit"])):
        return _toward_limit(key, places, rows, draws) or _course(key, places, sizes, word, "shrinks")
    return _course(key, places, sizes, word, "approaches Taylor's")


def _crossing(gaps: Floats, sizes: Sizes) -> str | None:
    """For a gap that clearly changes its sign, and whose size has no overall course."""
    scatter, seen = (sizes.high - sizes.low).max(), sizes.seen
    is_steady = (np.diff(gaps) * (gaps[-1] - gaps[0]) >= 0).all()
    # Independent draws fall into order over eight places but once in 20,000 times.
    is_real = np.ptp(gaps) > scatter or is_steady and len(gaps) >= 8
    is_clear = is_real and min(gaps.max(), -gaps.min()) > seen.max() / _DECISIVE
    if not is_clear or max(seen[0], seen[-1]) > _DECISIVE * min(seen[0], seen[-1]) > 0:
        return None
    if is_steady:
        return f"passes Taylor's value: gap {number(gaps[0], 2)} to {number(gaps[-1], 2)}"
    return f"swings about Taylor's: gap between {number(gaps.min(), 2)} and {number(gaps.max(), 2)}"


def _bounded(seen: Floats, key: str, places: Floats, rows: Table, draws: Draws) -> Sizes:
    """An RMS over R repeats of spread s is uncertain by at most s/√R. A single draw lies some s from its bias b,
    and stands for an RMS distance of √(b² + s²).
    """
    if has_values(rows, "std"):
        margin = _SIGMAS * np.nan_to_num(rows["std"]) / np.sqrt(draws.repeats)
        return Sizes(seen, np.maximum(seen - margin, 0), seen + margin)
    noise = rows.columns.get("std_error", np.zeros(len(rows)))
    if np.isnan(noise).any():
        noise = _spread_of(rows["gap_noise"], key, places)
    spread = np.hypot(noise, _spread_of(rows["gap_sampling"], key, places) if draws.has_random_points else 0)
    least, most = np.maximum(seen - _SIGMAS * spread, 0), seen + _SIGMAS * spread
    return Sizes(seen, np.hypot(least, spread), np.hypot(most, spread))


def _spread_of(step: Floats, key: str, places: Floats) -> Floats:
    """A random step's spread from one draw at each place. Along n they are pooled, as it falls by 1/√n."""
    step = np.abs(np.nan_to_num(step))
    if key == "n":
        finite = np.isfinite(places)
        return norm(step[finite] * np.sqrt(places[finite] / finite.sum())) / np.sqrt(places)
    # A step that never changes is of one sample, which all the fits share.
    return step * (np.ptp(step) > 1e-6 * step.max())


def _on_ridge_path(places: Floats, rows: Table, sizes: Sizes, word: str) -> str:
    """A ridge pulls all but the constant toward zero, and may pass Taylor's value or the limit on the way."""
    fitted, strongest = abs(rows["fitted"]), int(places.argmax())
    ends = " to ".join(numbers(rows[np.array([0, -1])], "fitted"))
    verb = "shrinks toward" if strongest else "moves away from"
    shrinks = rows["order"][0] > 0 and fitted[strongest] * _CLEAR_CHANGE < fitted[places.argmin()]
    course = f"{verb} zero: {ends}" if shrinks else f"goes from {ends}"
    return f"{course}, and {_nearest('ridge', places, sizes, word)}" if _has_valley(sizes) else course


def _toward_limit(key: str, places: Floats, rows: Table, draws: Draws) -> str | None:
    """Where the key leaves the limit alone, as n does, a settling fit settles there and not at Taylor's value."""
    truncation = rows["gap_truncation"][-1]
    offsets = rows["gap"] - truncation
    away = _bounded(np.hypot(offsets, np.nan_to_num(rows.columns.get("std", 0.0))), key, places, rows, draws)
    limit = f"the limit, {numbers(rows[-1:], 'limit', 4)[0]} ({number(abs(truncation))} from Taylor's)"
    if away.seen.max() <= 0.01 * abs(truncation):
        return f"stays at {limit}"
    offset, move = abs(offsets[-1]), abs(offsets[-1] - offsets[-2])
    short = f"{numbers(rows[-1:], 'fitted', 4)[0]}, which is {number(offset, 2)} from the limit"
    if offset > max(20 * move, 0.01 * abs(truncation), away.high[-1] / 2):
        return f"levels off at {short}"
    if not any(away.exceeds(early, -1) for early in range(len(rows) // 2)):
        return None
    if away.seen[-1] <= abs(truncation) / 2:
        # More points close what is left. More steps, say, lead to the sample's own fit and no further.
        is_there = key == "n" or offset <= 0.01 * abs(truncation)
        return f"levels off at {limit}" if is_there else f"ends at {short}"
    return None if _has_valley(away) else f"approaches {limit}{_rate(key, places, away)}"


def _course(key: str, places: Floats, sizes: Sizes, word: str, falling: str) -> str:
    seen = sizes.seen
    span = f"{word} {number(seen[0], 2)} to {number(seen[-1], 2)}"
    if sizes.is_level(slice(None)):
        return f"stays at a distance of about {number(seen[-1], 2)}"
    top = int(seen.argmax())
    peak = f"{key} {setting(float(places[top]))} ({word} {number(seen[top], 2)}), then falls to {number(seen[-1], 2)}"
    if _has_valley(sizes):
        lowest = int(seen.argmin())
        if seen[lowest:].max() <= _CLEAR_CHANGE * seen[-1]:
            return f"{_nearest(key, places, sizes, word)}, then grows"
        after = f"is furthest at {peak}" if top > lowest else f"ends at {number(seen[-1], 2)}"
        return f"{_nearest(key, places, sizes, word)}, but {after}"
    if sizes.exceeds(top, 0) and sizes.exceeds(top, -1) and seen[0] < _DECISIVE * seen[-1] + seen[top] / _DECISIVE:
        return f"is furthest from Taylor's at {peak}"
    levels_off = sizes.is_level(slice(-max(3, len(seen) // 3), None)) and seen.max() > 2 * seen.min()
    if sizes.exceeds(0, -1):
        return (
            f"levels off short of Taylor's: {span}" if levels_off else f"{falling}: {span}{_rate(key, places, sizes)}"
        )
    if sizes.exceeds(-1, 0) and levels_off:
        return f"grows, then levels off: {span}"
    if sizes.exceeds(-1, 0):
        return f"grows away from Taylor's: {span}{_rate(key, places, sizes)}"
    trendless = "no trend above the scatter" if (sizes.high > sizes.low).any() else "no clear trend"
    return f"has {trendless}: {word} between {number(seen.min(), 2)} and {number(seen.max(), 2)}"


def _nearest(key: str, places: Floats, sizes: Sizes, word: str) -> str:
    """`around`, where the scatter leaves it open which place is the best."""
    best = sizes.seen.argmin()
    where = "at" if best == sizes.high.argmin() else "around"
    return f"is nearest Taylor's {where} {key} {setting(float(places[best]))} ({word} {number(sizes.seen[best], 2)})"


def _has_valley(sizes: Sizes) -> bool:
    """A fall and then a real rise. One lucky sample on the way down does not count."""
    best, seen = int(sizes.high.argmin()), sizes.seen
    if not (sizes.exceeds(0, best) and sizes.exceeds(-1, best)):
        return False
    after = seen[best:]
    steady = len(after) > 2 and (after[1:] * _CLEAR_CHANGE >= after[:-1]).all()
    return bool(steady or seen[-1] >= np.sqrt(seen[best]) * np.sqrt(seen[0]))


def _rate(key: str, places: Floats, sizes: Sizes) -> str:
    """The power law or geometric rate that the sizes follow, over the whole axis or else its last half."""
    usable = np.isfinite(places) & (sizes.seen > 0) & (sizes.low > 0)
    places, logs = places[usable], np.log(sizes.seen[usable])
    slack = np.log(sizes.high[usable] / sizes.low[usable]) / 2
    for start in (0, len(logs) // 2):
        along, values = places[start:], logs[start:]
        if len(values) < 3 or slack[start:].max() > _RATE_SLACK * np.ptp(values):
            continue
        if (values[-1] - values[0]) * (logs[-1] - logs[0]) <= 0:
            continue  # The last half runs against the whole.
        power, power_fit = _slope(np.log(along), values) if (along > 0).all() else (0.0, 0.0)
        slope, slope_fit = _slope(along, values)
        if key == "degree" and slope_fit >= _GOOD_FIT and (slope_fit >= power_fit or abs(power) > _STEEPEST_POWER):
            return f", about {number(np.exp(abs(slope)), 2)}-fold per degree"
        if power_fit >= max(slope_fit, _GOOD_FIT):
            return f", about as {key}^{power:.1f}"
    return ""


def _slope(along: Floats, values: Floats) -> tuple[float, float]:
    """The least-squares slope and its R²."""
    if not np.ptp(along) or not np.ptp(values):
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
    coefficients: Table, key: str, values: Floats, line: Indices, owner: Indices, place: Indices, draws: Draws
) -> Iterator[tuple[str, str]]:
    position = np.full(len(values), -1)
    position[line] = np.arange(len(line))
    on_line = position[owner] >= 0
    for term in np.flatnonzero(np.bincount(place[on_line]))[:_MOST_TERMS]:
        rows = np.flatnonzero(on_line & (place == term))
        rows = rows[np.argsort(position[owner[rows]])]
        if phrase := trend(key.rpartition(".")[2], values[owner[rows]], table := coefficients[rows], draws):
            yield term_name(table), phrase


def _heading(key: str, values: Floats, held: str) -> str:
    first, last = float(values[0]), float(values[-1])
    verb = "grows" if last > first else "shrinks"
    return f"As {key} {verb} from {setting(first)} to {setting(last)}{f', at {held}' if held else ''}:"
