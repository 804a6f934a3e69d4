"""A stored fit's values and its inverse, with the estimate's band where it was fitted to data."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from taylorfit.analysis.estimate import estimate
from taylorfit.analysis.posterior import Interval, Posterior
from taylorfit.errors import InputError
from taylorfit.polynomial.balls import Floats
from taylorfit.study.result import Result, Table
from taylorfit.study.stored import StoredFit, StoredRun

_SCAN = 1025
_REFINEMENTS = 11
"""Each cuts a bracket into 32, which makes 55 bits."""
_BEYOND = 0.5
"""How far, as a share of the range, the interval of an inverse is followed beyond it."""
_COLUMNS = ("fitted", "estimate", "ci_low", "ci_high")


def _stored_arrays(result: Result, index: int) -> Sequence[Floats] | None:
    return next((block.curve for block in result.blocks if index in block.rows), None)


def stored_curve(result: Result, index: int) -> tuple[Posterior, float] | None:
    """The posterior, in pieces, and the level of the fit in this row of `fits`."""
    curve = _stored_arrays(result, index)
    if curve is not None and len(curve) == 1:  # one of a batch of curves, which keeps just its points
        from taylorfit.study.curves import posterior_again

        return posterior_again(result, index), float(curve[0][1])
    return None if curve is None else (Posterior(int(curve[0][0]), *curve[1:]), float(curve[0][1]))


def band(result: Result, index: int, offsets: Floats) -> Interval | None:
    """That fit's estimate and interval, each (m,), at offsets (variables, m) from its center. None without data."""
    found = stored_curve(result, index)
    return found[0].pieced_band(offsets, found[1]) if found else None


@np.errstate(all="ignore")
def predict(result: Result, indices: Sequence[int], asked: Sequence[Sequence[float]], is_inverse: bool) -> Result:
    """For these rows of `fits`. `asked` are lists of numbers: of inputs, a point after another, or else of values."""
    run, notes = StoredRun(result), []
    keys = [key for key in run.keys if key != "optimizer" or len(set(result.fits[key])) > 1]
    numbers, parts, level = np.concatenate(asked), [], None
    for index in indices:
        fit = run.fit(index)
        size = len(fit.variables)
        if fit.unit:
            notes.append(f"{fit.variables[0]} counts in {fit.unit}.")
        if fit.polynomial is None:
            notes.append("A fit has no polynomial, so its `fitted` is empty.")
        if is_inverse and size > 1:
            raise InputError(f"--inverse needs a fit in one variable, and {result.name} has {size}")
        if any(len(own) % size for own in asked):
            raise InputError(f"--at: a point of {result.name} takes {size} numbers, for {', '.join(fit.variables)}")
        if fit.polynomial is None and not fit.plan and not (fit.data and len(fit.data.y)):
            continue
        columns = _inverse(result, index, fit, numbers, notes) if is_inverse else _at(result, index, fit, numbers)
        rows = len(columns["fitted"])
        parts.append({key: np.full(rows, fit.row[key], dtype=object) for key in keys} | columns)
        level = found[1] if (found := stored_curve(result, index)) else level
    if not parts:
        raise InputError(f"{result.name} holds no polynomial to evaluate")
    if not is_inverse and len(set(map(tuple, parts))) > 1:
        raise InputError(f"--at: the fits of {result.name} have different variables; choose one with --cell")
    # Each of many curves has its own name for the labels.
    names = [name if all(name in part for part in parts) else "y" for name in parts[0]]
    stacked = map(np.concatenate, zip(*(part.values() for part in parts), strict=True))
    table = Table(dict(zip(names, stacked, strict=True)))
    if outside := sum(table["extrapolated"]):
        notes.append(f"{outside:,} of the {len(table):,} rows reach outside the fitted range, and are extrapolated.")
    subject = "the inputs at which the curve has these values" if is_inverse else "the curve at these points"
    facts = {"axes": keys, "subject": subject, "level": level}
    return Result("predict", result.name, result.config, {"predictions": table}, list(dict.fromkeys(notes)), facts)


def _fitted(fit: StoredFit, offsets: Floats) -> Floats:
    return fit.polynomial(offsets)[0] if fit.polynomial else np.full(offsets.shape[1], np.nan)


def _is_outside(fit: StoredFit, points: Floats) -> np.ndarray:
    low, high = np.array(fit.range).T[..., None]
    slack = 1e-12 * (high - low)
    return ((points < low - slack) | (points > high + slack)).any(axis=0).astype(object)


def _at(result: Result, index: int, fit: StoredFit, numbers: Floats) -> dict[str, np.ndarray]:
    points = numbers.reshape(-1, len(fit.variables)).T
    offsets = points - fit.origin[:, None]
    ends = np.array(band(result, index, offsets) or np.full((3, points.shape[1]), np.nan))
    is_outside, heading = _is_outside(fit, points), (_stored_arrays(result, index) or [np.zeros(0)])[0]
    if fit.data and len(heading) == 3 and np.isnan(heading[2]):  # nothing is known but the rows
        # A series soon runs wild beyond its box, so such a point gets the estimate that it would as the center.
        sigma = fit.data.sigma if fit.data.sigma is not None else fit.noise or None
        for place in np.flatnonzero(is_outside).tolist():
            about = fit.data.x - points[:, [place]]
            if not np.ptp(about, axis=1).all():  # so far away that float64 sees the rows as one
                ends[:, place] = np.nan
                continue
            found = estimate(about, fit.data.y[None], sigma)
            ends[:, place] = np.ravel(found.coefficients(np.zeros((1, len(points)), np.intp), heading[1]))
    names = [f"{name}_" if name in (*_COLUMNS, "extrapolated", "optimizer") else name for name in fit.variables]
    columns = dict(zip([*names, *_COLUMNS], [*points, _fitted(fit, offsets), *ends], strict=True))
    return columns | {"extrapolated": is_outside}


def _inverse(result: Result, index: int, fit: StoredFit, values: Floats, notes: list[str]) -> dict[str, np.ndarray]:
    """An input's interval is the stretch about it where the band holds the value, as in Fieller's method."""
    ((low, high),), found = fit.box, stored_curve(result, index)
    if found and fit.data:
        low, high = fit.data.x.min() - fit.origin[0], fit.data.x.max() - fit.origin[0]
    # Each stretch is scanned on its own, since the band can be vast beyond the range.
    beyond = _BEYOND * (high - low)
    stretches = (low - beyond, low), (low, high), (high, high + beyond)

    def edge(place: int) -> Callable[[Floats], Floats]:
        assert found
        return lambda offsets: found[0].pieced_band(offsets[None], found[1])[place]

    rows = []
    for value in values.tolist():
        fitted = list(_crossings(lambda offsets: _fitted(fit, offsets[None]), value, *fit.box[0]))
        own = [(root, np.nan, np.nan, np.nan) for root in fitted]
        if found and (roots := np.array(list(_crossings(edge(0), value, low, high)))).size:
            scans = (_crossings(edge(place), value, *own) for place in (1, 2) for own in stretches)
            ends = np.array([root for scan in scans for root in scan])
            # Each of the fit's crossings stands beside the estimate's that is nearest to it.
            nearest = {int(np.abs(roots - root).argmin()): root for root in fitted}
            own = [row for row in own if row[0] not in nearest.values()]
            slack = 1e-13 * (high - low)
            for place, root in enumerate(roots):
                below, above = ends[ends <= root + slack], ends[ends >= root - slack]
                own.append((nearest.get(place, np.nan), root, max(below, default=np.nan), min(above, default=np.nan)))
                if not (len(below) and len(above)):
                    notes.append(f"The data do not bound the input for {value:.10g} on both sides.")
        if not own:
            notes.append(f"The curve does not reach {value:.10g} within its range.")
        own.sort(key=lambda row: row[0] if np.isnan(row[1]) else row[1])
        rows += [(value, *row) for row in own or [(np.nan,) * 4]]
    asked, *offsets = np.array(rows).T
    places = np.array(offsets) + fit.origin[0]
    name = fit.data.y_name if fit.data and fit.data.y_name not in (*_COLUMNS, "extrapolated", "optimizer") else "y"
    is_outside = (places[:2] < fit.range[0][0] - 1e-12 * (high - low)) | (
        places[:2] > fit.range[0][1] + 1e-12 * (high - low)
    )
    return {
        name: asked,
        **dict(zip(_COLUMNS, places, strict=True)),
        "extrapolated": is_outside.any(axis=0).astype(object),
    }


def _crossings(curve: Callable[[Floats], Floats], value: float, low: float, high: float) -> Iterator[float]:
    """Where the curve has the value: each change of sign in a scan, refined. The scan includes each turning point."""
    scan = (low + high) / 2 - (high - low) / 2 * np.cos(np.linspace(0, np.pi, _SCAN))
    scan[[0, _SCAN // 2, -1]] = low, (low + high) / 2, high
    gaps = curve(scan) - value
    rises = np.diff(gaps)
    dust = 1e-14 * np.abs(gaps + value).max()
    if not np.ptp(gaps) > dust:
        return
    turns = np.flatnonzero(
        (rises[:-1] * rises[1:] < 0) & (np.abs(gaps[1:-1]) <= np.abs(rises[:-1]) + np.abs(rises[1:]))
    )
    for turn in turns:
        near = scan[[turn, turn + 2]]
        for _ in range(_REFINEMENTS // 2):
            points = np.linspace(near[0], near[1], 65)
            best = int((np.sign(rises[turn]) * curve(points)).argmax())
            near = points[[max(best - 1, 0), min(best + 1, 64)]]
        if abs(gap := curve(near[:1])[0] - value) > dust or abs(gaps[turn + 1]) > dust:
            scan[turn + 1], gaps[turn + 1] = near[0], gap
    signs = np.sign(gaps) * (np.abs(gaps) > dust)
    for place in np.flatnonzero((signs == 0) & (np.append(1, signs[:-1]) != 0) | (signs * np.append(signs[1:], 0) < 0)):
        near = scan[place : place + 2] if signs[place] else scan[[place, place]]
        for _ in range(_REFINEMENTS if signs[place] else 0):
            points = np.linspace(near[0], near[1], 33)
            after = max(int(np.append(np.sign(curve(points[:-1]) - value) != signs[place], True).argmax()), 1)
            near = points[after - 1 : after + 1]
        yield float(near[1])
