"""From cells to what the library takes, a measure and models, with the checks that only the points can settle."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial

import numpy as np
from msgspec.structs import replace

from taylorfit.config.cells import Cell
from taylorfit.data.dataset import LABEL
from taylorfit.data.distributions import Distribution, Plan, build_distribution
from taylorfit.data.measure import Draw, Measure, Population, Sample
from taylorfit.data.samples import DrawnSample, TableSample
from taylorfit.data.weights import Correlation, Weight
from taylorfit.errors import InputError, SettingError
from taylorfit.expression.floats import evaluate
from taylorfit.expression.precise import constant_float
from taylorfit.expression.target import Target, shared_target, with_ends
from taylorfit.expression.tree import Expression, add, call, multiply, number, variable
from taylorfit.lstsq.model import TAYLOR_BITS, Fixed, LeastNorm, Model
from taylorfit.lstsq.quadrature import orthonormal_frame
from taylorfit.lstsq.residual import poles, scattered
from taylorfit.lstsq.solve import solve
from taylorfit.polynomial.balls import Floats
from taylorfit.polynomial.frames import Box, Frame
from taylorfit.polynomial.terms import Monomial, Terms

_COLLINEAR = 1e-15
"""Scaled inputs with a singular value this small are dependent but for the rounding of their decimals."""
_NOWHERE_SPECIAL = np.euler_gamma
"""Other variables are held at powers of this share of their ranges, so that a pole which moves with them is missed."""
_BESIDE_CENTER = 2.0**-64
"""Of the range: a weighted residual there is its limit at the center, to float64's accuracy."""
_MOST_REFITS = 50
"""Of a fit whose shared errors depend on the curve."""


def target_of(cell: Cell) -> Target | None:
    return None if cell.target is None else _function(cell.target, cell)


def _function(written: Expression, cell: Cell) -> Target:
    target = shared_target(Target(written, cell.variables, cell.center))
    return with_ends(target, cell.source.distributions[0].exact_ends) if isinstance(cell.source, Plan) else target


def prepare(cells: Sequence[Cell], draws: Sequence[Draw], is_noisy: bool) -> tuple[Measure, list[Model]]:
    """The measure that these cells share, and each one's model."""
    cell, rows = cells[0], None
    if cell.terms is None:
        from taylorfit.study.observed import automatic_window

        rows, chosen = automatic_window(cell)
        cells = [replace(each, terms=chosen) for each in cells]
    fixed, target = fixed_values(cell), target_of(cell)
    part = _polynomial(fixed, cell.variables)
    reduced = shared_target(replace(target, less=part)) if target and part else target
    weight = _weight(cell)

    if isinstance(cell.source, Plan):
        assert reduced is not None
        support = tuple(each.central_range for each in cell.source.distributions)
        models = [_model(each, fixed, support) for each in cells]
        weight = weight and _checked_weight(weight, cell, reduced, models, support, is_noisy)
        if cell.source.n is None:
            return Population(cell.source.distributions, reduced, weight, draws), models
        sample: Sample = DrawnSample(cell.source, draws, is_noisy, reduced, weight)
    else:
        table = partial(
            TableSample,
            cell.source,
            cell.center,
            draws,
            rows,
            target=reduced,
            weight=weight,
            is_relative=cell.weight == "relative" and target is None,
            fixed=fixed_part(fixed, cell.variables),
            knows_noise=is_noisy,
        )
        sample = table()
        models = [_model(each, fixed) for each in cells]
        if cell.source.covariance is not None or cell.source.systematic:
            sample = _correlated(table, cell, _determined(sample, cells[:1], models[:1])[0])
    return sample, _determined(sample, cells, models)


def dependent_terms(terms: Terms, is_weighted: bool) -> InputError:
    cause = "the inputs are collinear, or one takes too few distinct values for its powers"
    if terms.variables == 1:
        cause = "points that mirror each other about the center, or lie on it, are not distinct to odd or even terms"
    cause += ", or the weight is 0 at too many of them" * is_weighted
    return SettingError("degree", f"the {terms.count} terms are linearly dependent at these points: {cause}")


def fixed_values(cell: Cell) -> Fixed:
    """With `precision`, each is held at the nearest such number."""
    fixed = tuple((powers, _taylor_value(cell, powers) if value is None else value) for powers, value in cell.fixed)
    if cell.precision is None:
        return fixed
    nearest = cell.precision.rounded(np.array([constant_float(value) for _, value in fixed]))
    if not np.isfinite(nearest).all():
        raise SettingError("fixed", f"{cell.precision.name} cannot hold so large a coefficient")
    return tuple((powers, number(value)) for (powers, _), value in zip(fixed, nearest.tolist(), strict=True))


def _taylor_value(cell: Cell, powers: Monomial) -> Expression:
    """As a rational: a simple one where its ball holds one, so that a polynomial target cancels exactly."""
    target = target_of(cell)
    assert target is not None
    (ball,) = target.taylor_at((powers,), TAYLOR_BITS)
    if not ball.is_finite():
        center = target.place([0.0] * len(powers))
        raise SettingError("fixed", f"{target.quoted} has no Taylor coefficient of order {sum(powers)} at {center}")
    mantissa, exponent = map(int, ball.mid().man_exp())
    value = mantissa * Fraction(2) ** exponent
    simple = value.limit_denominator(10**60)
    return number(simple if abs(simple - value) <= abs(value) / 2 ** (TAYLOR_BITS - 64) else value)


def fixed_part(fixed: Fixed, names: tuple[str, ...]) -> Target | None:
    """As a function of the offsets, to take out of a table's labels."""
    part = _polynomial(fixed, names)
    return Target(part, names, (number(0),) * len(names)) if part else None


def _polynomial(fixed: Fixed, names: Sequence[str]) -> Expression | None:
    """In the offsets, or None where it is zero."""
    monomials = [
        multiply(value, *(variable(name) ** power for name, power in zip(names, powers, strict=True) if power))
        for powers, value in fixed
        if value is not number(0)
    ]
    return add(*monomials) if monomials else None


def _weight(cell: Cell) -> Weight | None:
    if isinstance(cell.weight, Expression):
        return Weight(_function(cell.weight, cell))
    if cell.weight and cell.target is not None:
        return Weight(_function(1 / call("abs", cell.target), cell))
    return None


def _model(cell: Cell, fixed: Fixed, support: Box | None = None) -> Model:
    """A relative error is finite only if the fit vanishes where the target does, so the powers below a zero at the
    center are held at 0.
    """
    terms, target = cell.terms, target_of(cell)
    assert terms is not None
    if target and cell.weight == "relative" and support and len(support) == 1 and support[0][0] <= 0 <= support[0][1]:
        series = target.taylor(terms.completed).anchor
        order = next((order for order, value in enumerate(series) if not value.is_zero()), len(series))
        held = {powers: number(0) for powers in terms.powers if sum(powers) < order} | dict(fixed)
        if len(held) == terms.count:
            raise _zero_of(target, [0.0])
        fixed = tuple(sorted(held.items()))
    return Model(terms, fixed, cell.ridge)


def _checked_weight(
    weight: Weight, cell: Cell, reduced: Target, models: Sequence[Model], support: Box, is_noisy: bool
) -> Weight:
    """Lets the weight have a pole at the center if every residual cancels it. A relative weight may have no other."""
    target = replace(reduced, less=None)
    if len(support) > 1:
        if cell.weight == "relative" and (zero := _zero_within(target, support)):
            raise _zero_of(target, zero)
        return weight
    (low, high), name, places = support[0], cell.variables[0], poles(weight.factor, *support[0])
    if 0 in places:
        lowest = variable(name) ** min(model.terms.orders[0] for model in models)
        parts = (Target(weight.factor.expression * own, (name,), (number(0),)) for own in (lowest, reduced.expression))
        if not any(0 in poles(part, low, high) for part in parts):
            if is_noisy:
                raise SettingError("noise", f"has no finite weighted size at {target.place([0.0])}, the weight's pole")
            weight, places = replace(weight, beside_center=(high or low) * _BESIDE_CENTER), places - {0}
    if places and cell.weight == "relative":
        raise _zero_of(target, [min(places, key=abs)])
    return weight


def _zero_within(target: Target, box: Box) -> list[float] | None:
    """The center if the target vanishes there, or else a zero between two of many probes that differ in sign."""
    low, high = np.array(box).T[..., None]
    probes = np.hstack([np.clip(0, low, high), scattered(box, 4096, crowding=2)])
    signs = np.sign(target.floats(probes)[0])
    if signs[0] and not (signs == -signs[0]).any():
        return None
    near, far = probes[:, 0], probes[:, (signs == -signs[0]).argmax()]
    for _ in range(60):
        middle = (near + far) / 2
        near, far = (middle, far) if np.sign(target.floats(middle[:, None])[0][0]) == signs[0] else (near, middle)
    return far.tolist()


def _zero_of(target: Target, offsets: Sequence[float]) -> SettingError:
    return SettingError(
        "weight",
        f"relative divides by {target.quoted}, which is zero at {target.place(offsets)}, where the terms cannot follow "
        "it; leave that place out of the range, or in one variable make it the center",
    )


def _correlated(table: "partial[TableSample]", cell: Cell, model: Model) -> TableSample:
    """The table under its covariance and shared errors.

    An error that is a share of the label is taken at the fitted curve. Taken at the labels themselves, it would count
    the low ones as the more precise, and pull the fit down.
    """
    sample, model = table(), replace(model, ridge=0.0)
    data = sample.data
    if cell.weight:
        raise SettingError("weight", "does not go with data.covariance or data.systematic, which set the weights")
    own = data.covariance if data.covariance is not None else sample.sigma
    if own is None:
        noise = cell.noise or float(solve([model], sample)[model].noise[0, 0])
        if not noise > 0:
            raise SettingError(
                "data.systematic", "the residuals do not show the rows' own errors; give noise or data.sigma"
            )
        own = np.full(sample.n, noise)

    correlated = sample if data.covariance is None else table(correlation=Correlation(own, np.zeros((0, sample.n))))
    curve, refits = sample.y, _MOST_REFITS * any(LABEL in error.names for error in data.systematic)
    if not model.fixed and all(map(_is_scale_error, data.systematic)):
        refits = min(refits, 1)  # it lies in the terms' span, and so does not move the fit
    for _ in range(refits):
        earlier, curve = curve, model.whole(solve([model], correlated)[model])(sample.offsets)[0]
        correlated = table(correlation=Correlation(own, _shared_errors(sample, curve)))
        if np.abs(curve - earlier).max() <= 1e-13 * np.abs(curve).max():
            break
    return table(correlation=Correlation(own, _shared_errors(sample, curve)))


def _is_scale_error(error: Expression) -> bool:
    return error.op == "mul" and [factor for factor in error.args if factor.names] == [variable(LABEL)]


def _shared_errors(sample: TableSample, labels: Floats) -> Floats:
    columns = {name: values[sample.rows] for name, values in sample.data.columns.items()} | {LABEL: labels}
    errors = np.array([evaluate(error, columns)[0] for error in sample.data.systematic]).reshape(-1, sample.n)
    if not (is_finite := np.isfinite(errors).all(axis=0)).all():
        raise SettingError("data.systematic", f"is not a finite real number at {sample.place(int(is_finite.argmin()))}")
    return errors


def _determined(sample: Sample, cells: Sequence[Cell], models: Sequence[Model]) -> list[Model]:
    """The models, with a norm for those that the points leave open. Refuses those that have no way to choose."""
    norms: dict[tuple[Terms, str | None], LeastNorm | None] = {}
    found, strict = [], []
    for cell, model in zip(cells, models, strict=True):
        key = model.terms, cell.minimum_norm
        if not (cell.minimum_norm or cell.ridge):
            strict.append(model.terms)
        elif key not in norms:
            norms[key] = _least_norm(sample, cell, model)
        found.append(replace(model, least_norm=norms.get(key)))
    if strict:
        _check_enough(sample, max(strict, key=lambda terms: terms.count), cells[0].variables)
    if sample.target is not None:
        for axis in sample.chosen_axes:
            _check_off_poles(sample, sample.target, axis)
    return found


def _least_norm(sample: Sample, cell: Cell, model: Model) -> LeastNorm | None:
    points = sample.telling_points(model.terms)
    if len(points) == model.terms.count:
        return None
    if not len(points):
        raise dependent_terms(model.terms, bool(cell.weight))
    return LeastNorm(points, norm_frame(sample, cell, model), spares_constant=cell.minimum_norm is None)


def norm_frame(sample: Sample, cell: Cell, model: Model) -> Frame:
    """The frame whose coefficients `minimum_norm` keeps small."""
    if cell.minimum_norm == "orthogonal":
        return orthonormal_frame(_distributions(sample), model.all_terms)
    return Frame.monomial(model.all_terms)


def _distributions(sample: Sample) -> Sequence[Distribution]:
    """All exact fits agree at a table's points, so its norm is taken evenly over their range."""
    if isinstance(sample.population, Population):
        return sample.population.distributions
    ends = [(low, high) if low < high else (low - 1, high + 1) for low, high in sample.box]
    return [build_distribution("uniform", number(0), {"low": number(low), "high": number(high)}) for low, high in ends]


def _check_enough(sample: Sample, terms: Terms, names: Sequence[str]) -> None:
    distinct = int(sample.distinct(terms.count).min())
    if distinct < terms.count:
        points = "1 distinct point" if distinct == 1 else f"{distinct} distinct points"
        remedy = "lower the degree, add points, or give a ridge or minimum_norm"
        raise SettingError("degree", f"{points} cannot determine {terms.count} terms; {remedy}")
    if isinstance(sample, TableSample) and len(names) > 1 and terms.orders[:2] == (0, 1) and not terms.left_out:
        _check_independent(sample, names)


def _check_independent(sample: TableSample, names: Sequence[str]) -> None:
    for name, (low, high) in zip(names, sample.box, strict=True):
        if low == high:
            raise SettingError("data.x", f"{name} has one distinct value, so it is collinear with the constant term")
    # Inputs that are independent on some rows are so on all, which spares most large files the full check.
    for x in (sample.x[:, :: max(sample.n // 4096, 1)], sample.x):
        centred = x - x.mean(axis=1, keepdims=True)
        sizes = np.abs(x).max(axis=1, keepdims=True) * np.sqrt(x.shape[1])
        _, values, directions = np.linalg.svd(np.linalg.qr((centred / np.where(sizes, sizes, 1)).T, mode="r"))
        if values[-1] > _COLLINEAR:
            return
    involved = [name for name, share in zip(names, directions[-1], strict=True) if abs(share) > 1e-6]
    raise SettingError("data.x", f"the inputs {', '.join(involved)} are collinear; leave one of them out")


def _check_off_poles(sample: Sample, target: Target, axis: int) -> None:
    """A grid point that is meant to be 0.3 misses a pole at 0.3 by a rounding, and would get a huge finite value."""
    low, high = sample.box[axis]
    inside = [start + _NOWHERE_SPECIAL**place * (end - start) for place, (start, end) in enumerate(sample.box, 1)]
    for pole in poles(target.along(axis, inside), low, high) if low < high else ():
        tolerance = 4e-16 * max(abs(pole), (high - low) * bool(pole))
        for block in sample.blocks():
            if (hits := np.abs(block.points[axis] - pole) <= tolerance).any():
                point = block.points[:, hits][:, 0].tolist()
                raise target.undefined_at([*point[:axis], pole, *point[axis + 1 :]])
