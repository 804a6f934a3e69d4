"""A run as people should read it: with enough digits that each polynomial, as printed, has its stated error.

Rounding c to d digits moves it by at most 5·10^(e−d), for e = ⌊log₁₀|c|⌋, and the polynomial by that times max|xᵏ|.
Each term gets an equal share of what is allowed. Where float64 has too few digits for that, the powers cancel, and the
fit is given as a sum of Chebyshev polynomials too, whose terms are at most 1 on the range.
"""

import numpy as np
from msgspec.structs import replace

from taylorfit.expression.target import Target
from taylorfit.lstsq.residual import scattered
from taylorfit.output.cells import owners, varied_keys
from taylorfit.output.numbers import FITTED_DIGITS, NEEDED_DIGITS, number, setting
from taylorfit.polynomial.balls import EPSILON, Floats
from taylorfit.polynomial.fit import MOST_DIGITS
from taylorfit.polynomial.frames import Frame
from taylorfit.polynomial.terms import Terms
from taylorfit.study.facts import term_names
from taylorfit.study.result import FitBlock, FitSettings, Result, Table

_SHARE = 0.05
"""Of the stated error, which rounding for print may add. Float64's own may add as much, which makes 10%."""
_ALL_DIGITS = 17
"""These tell any two float64 apart."""
_EXACT = 1e-5
"""A fit that has no error is held to this share of its size, or else 1/3 would need every digit."""
_PROBES = 64


def for_reading(result: Result) -> Result:
    """With the digits that each coefficient needs, the table `chebyshev` and the fact `rounding` where they apply."""
    if result.kind != "run" or NEEDED_DIGITS in result.coefficients.columns:
        return result
    with np.errstate(all="ignore"):
        return _with_chosen_degrees(_with_digits(result) if result.blocks else result)


def _with_digits(result: Result) -> Result:
    fits, rows = result.fits, result.coefficients
    starts = np.searchsorted(owners(result), np.arange(len(fits)))
    stated = np.fmin.reduce([np.where(fits[name] > 0, fits[name], np.nan) for name in ("train_rms", "true_rms")])
    needed, losses, parts = np.zeros(len(rows)), np.zeros(len(fits)), []
    # A black box's `digits` are those of Taylor and the limit. Its fit is as exact as one to a table.
    is_black_box = bool(result.settings and result.settings.sketch[0])
    alike: dict[Terms, list[FitBlock]] = {}
    for block in result.blocks:
        alike.setdefault(block.terms, []).append(block)
    for terms, blocks in alike.items():
        each = [(block, place) for block in blocks for place in range(len(block.rows))]
        own, chebyshev = (np.concatenate([getattr(block, name) for block in blocks]) for name in ("rows", "chebyshev"))
        places = starts[own, None] + np.arange(terms.count)
        reach, weight = _reaches(result, blocks)
        size = weight * np.abs(chebyshev).sum(axis=1)
        error = stated[own]
        allowed = _SHARE * np.where(np.isnan(error), _EXACT * size, error)
        sizes = np.nan_to_num(np.exp(np.log(np.abs(rows["fitted"][places])) + reach), posinf=np.inf)
        needed[places] = _digits(rows["fitted"][places], reach, allowed)
        # With all the digits that `digits` counts right, what is left is float64's own rounding.
        right = rows["digits"][places]
        blur = np.where((right < MOST_DIGITS) & (not is_black_box), 10.0 ** (1 - right), EPSILON)
        lost = np.nansum(sizes * blur, axis=1)
        if result.settings:  # machine coefficients are exact
            lost *= [result.settings.precision[row] is None for row in own]
        losses[own] = np.where((lost > allowed) & np.isfinite(size), lost, 0)
        # A weight can magnify the Chebyshev sum's own rounding past the error.
        is_better = (lost > 10 * EPSILON * size) & ((weight == 1) | ~(EPSILON * size > error))
        for at in np.flatnonzero((losses[own] > 0) & is_better).tolist():
            digits = _digits(chebyshev[[at]], np.log(weight[at]), allowed[[at]])[0]
            parts.append((own[at], _chebyshev_rows(result, *each[at], digits)))
    counts = {NEEDED_DIGITS: needed} | ({FITTED_DIGITS: np.fmax(rows["digits"], needed)} if is_black_box else {})
    tables = result.tables | {"coefficients": Table(rows.columns | counts)}
    if parts:
        ordered = [columns for _, columns in sorted(parts, key=lambda part: part[0])]
        tables["chebyshev"] = Table({name: np.concatenate([own[name] for own in ordered]) for name in ordered[0]})
    facts = {"rounding": _on_rounding(losses, stated, bool(parts))} if losses.any() else {}
    return replace(result, tables=tables, facts=result.facts | facts)


def _digits(coefficients: Floats, reach: Floats, allowed: Floats) -> Floats:
    """A row for each fit. `reach` is the natural logarithm of the largest size of what each coefficient multiplies."""
    share = allowed[:, None] / coefficients.shape[1]
    digits = np.ceil(np.floor(np.log10(np.abs(coefficients))) + reach / np.log(10) + np.log10(5 / share))
    return np.clip(np.nan_to_num(digits), 0, _ALL_DIGITS)


def _reaches(result: Result, blocks: list[FitBlock]) -> tuple[Floats, Floats]:
    """For each fit: the logarithm of each power's largest size on its range, and the largest weight, which the errors
    include. The blocks have the same terms.
    """
    edges = np.maximum(np.abs([block.box for block in blocks]).max(axis=2), 1e-300)
    reaches, weights, settings = np.log(edges) @ blocks[0].terms.table.T, np.ones(len(blocks)), result.settings
    for place, block in enumerate(blocks):
        if settings and (settings.weight[block.rows[0]] is not None or settings.is_relative[block.rows[0]]):
            reaches[place], weights[place] = _weighted_reach(settings, block)
    counts = [len(block.rows) for block in blocks]
    return np.repeat(reaches, counts, axis=0), np.repeat(weights, counts)


def _weighted_reach(settings: FitSettings, block: FitBlock) -> tuple[Floats, float]:
    row = block.rows[0]
    points = scattered(block.box, _PROBES, crowding=1)
    if (factor := settings.weight[row]) is not None:
        weights = np.abs(Target(factor, settings.variables[row], settings.center[row]).floats(points)[0])
    else:
        weights = 1 / np.abs(block.chebyshev[0] @ Frame.covering(block.terms.completed, block.box).values(points))
    return (block.terms.table @ np.log(np.abs(points)) + np.log(weights)).max(axis=1), float(weights.max())


def _chebyshev_rows(result: Result, block: FitBlock, place: int, digits: Floats) -> dict[str, np.ndarray]:
    assert result.settings
    row, powers = block.rows[place], block.terms.completed.powers
    variables = result.settings.variables[row]
    offsets = term_names(Terms(len(variables), (1,)), variables, result.settings.center[row])
    ranges = [f"{name} from {low!r} to {high!r}" for name, (low, high) in zip(offsets, block.box, strict=True)]
    terms = [" ".join(f"T{k}({name})" for name, k in zip(variables, own, strict=True) if k) or "T0" for own in powers]
    return {key: np.repeat(result.fits[key][row : row + 1], len(terms)) for key in varied_keys(result)} | {
        "term": np.array(terms, dtype=object),
        "chebyshev": block.chebyshev[place],
        "range": np.array([", ".join(ranges), *[None] * (len(terms) - 1)], dtype=object),
        NEEDED_DIGITS: digits,
    }


def _on_rounding(losses: Floats, stated: Floats, has_chebyshev: bool) -> str:
    worst = int(np.argmax(losses / np.nan_to_num(stated, nan=1.0)))
    which = "this fit" if len(losses) == 1 else f"{np.count_nonzero(losses):,} of the {len(losses):,} fits"
    error = "no error of its own" if np.isnan(stated[worst]) else f"an RMS error of {number(stated[worst])}"
    cause = f"rounding to the digits that are right can move a fit with {error} by up to {number(losses[worst], 2)}"
    if not has_chebyshev:
        return f"float64 is too coarse for {which}: {cause}."
    return (
        f"Powers in float64 cannot carry {which}: {cause}. "
        "Evaluate this sum of Chebyshev polynomials instead, with the range mapped to [-1, 1]."
    )


def _with_chosen_degrees(result: Result) -> Result:
    """A swept `auto` names its fit, as 3 names another, and shows the degree that it chose beside it."""
    fits = result.fits
    if "chosen_degree" not in fits.columns:
        return result
    pairs = zip(fits["degree"], fits.values("chosen_degree"), strict=True)
    shown = np.array(
        [f"auto ({setting(own)})" if key == "auto" and own is not None else key for key, own in pairs], object
    )
    tables = {"fits": Table(fits.columns | {"degree": shown})}
    tables["coefficients"] = Table(result.coefficients.columns | {"degree": shown[owners(result)]})
    return replace(result, tables=result.tables | tables)
