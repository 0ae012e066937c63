"""The rules that give a parameter a formula. Each returns its update, or raises `NoUpdate` with the reason."""

from collections.abc import Sequence

import sympy
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra.calculus import contract, derivative, partial
from emdsl.algebra.functions import Log
from emdsl.algebra.identities import sign
from emdsl.algebra.indices import (
    all_indices,
    free,
    holds,
    opened,
    refs,
    rename,
    rewrite,
    substitute,
    total,
    unnest,
    walk,
    with_plain_dummies,
)
from emdsl.algebra.nodes import Binder, Delta, Form, Inverse, LogDet
from emdsl.algebra.numbers import shared_factors
from emdsl.algebra.separate import separate
from emdsl.algebra.symbols import Array, Index, Ref
from emdsl.derive import roots, rotations
from emdsl.derive.statistics import Summand
from emdsl.derive.updates import Covariance, Formula, Intercept, Linear, NoUpdate, Proportions, Rescaled, Rotation


def entries(expr: Expr, array: Array) -> list[Ref]:
    return [ref for ref in refs(expr) if ref.array == array] if holds(expr, array) else []


def touches(summand: Summand, target: Ref) -> bool:
    """Tells whether the term can hold this entry; `target` may fix some of its indices."""
    return any(_can_be(ref, target) for ref in entries(summand.body, target.array))


def _can_be(ref: Ref, target: Ref) -> bool:
    return all(a == b for a, b in zip(ref.indices, target.indices) if a.is_Integer and b.is_Integer)


def aligned(summand: Summand, target: Ref, positions: Sequence[int]) -> Summand | None:
    """Returns the term for one value of the target's indices at `positions`, if it is a sum over them."""
    candidates = [ref for ref in entries(summand.body, target.array) if _can_be(ref, target)]
    readings = {tuple(ref.indices[p] for p in positions) for ref in candidates}
    if len(readings) != 1:
        return None
    indices = readings.pop()
    bound = {
        index
        for node in walk(summand.body)
        if isinstance(node, Binder) and holds(node, target.array)
        for index in node.bound
    }
    if len(set(indices)) < len(indices) or not set(indices) <= set(summand.over) - bound:
        return None
    rest = total(summand.body, *(index for index in summand.over if index not in indices))
    names = {index: target.indices[p] for index, p in zip(indices, positions)}
    return Summand(*unnest(rename(rest, names), free(target)))


def _for_each(q: Sequence[Summand], target: Ref, positions: Sequence[int]) -> list[Summand]:
    terms = [aligned(summand, target, positions) for summand in q if touches(summand, target)]
    if None in terms:
        raise NoUpdate("its entries are tied to one another")
    return [term for term in terms if term]


def _running(target: Ref) -> list[int]:
    return [position for position, index in enumerate(target.indices) if isinstance(index, Index)]


def proportions(q: Sequence[Summand], target: Ref) -> Proportions:
    array, counts = target.array, []
    logs = Array("#log", "param")
    terms = [summand.value for summand in q if holds(summand.body, array)]

    def marked(node: Expr) -> Expr:
        is_log = isinstance(node, Log) and getattr(node.args[0], "array", None) == array
        return logs[node.args[0].indices] if is_log else node

    for term in terms:
        linear = rewrite(term, marked)
        counts.append(partial(linear, logs[target.indices]))
        if holds(linear, array) or holds(counts[-1], logs):
            raise NoUpdate("it enters Q other than by its logs, so the multiplier cannot be eliminated")
    count = Add(*counts)
    return Proportions(target, count / total(count, target.indices[-1]), Add(*terms), count / target, count)


def intercept(q: Sequence[Summand], target: Ref) -> Intercept:
    """Solves for a target that is added to the residual of one square, and is nowhere else."""
    touching = [summand for summand in q if touches(summand, target)]
    residual, square = _sole_residual(touching, target), touching[0]
    uses = [ref for ref in entries(residual, target.array) if _can_be(ref, target)]
    containing = [term for term in Add.make_args(residual) if term.has(uses[0])]
    names = {uses[0].indices[p]: target.indices[p] for p in _running(target)}
    factor = containing[0] / uses[0]
    has_entry_for_each = len(names) == len(_running(target)) and free(residual) == set(names)
    if len(uses) > 1 or len(containing) > 1 or not factor.is_number or not has_entry_for_each:
        raise NoUpdate("it cannot make its square zero")
    outside = {index: name for index, name in names.items() if index in square.over}
    terms = rename(total(square.body, *(index for index in square.over if index not in names)), outside)
    value = rename(Add(*(-term / factor for term in Add.make_args(residual) if term != containing[0])), names)
    return Intercept(target, value, terms, partial(square.value, target))


def _sole_residual(terms: Sequence[Summand], target: Ref) -> Expr:
    factors = [factor for summand in terms for factor in Mul.make_args(summand.body)]
    match [factor for factor in factors if touches(Summand((), factor), target)]:
        case [Form() as square] if not holds(square.args[1], target.array):
            return square.body
        case [Pow() as square] if square.exp == 2:
            return square.base
    raise NoUpdate("it is not in one square alone")


def scalar(q: Sequence[Summand], target: Ref) -> Formula:
    target_indices, terms, slopes = free(target), _for_each(q, target, _running(target)), []

    def varies(expr: Expr) -> bool:
        return bool(free(expr) - target_indices) or any(isinstance(node, Binder) for node in walk(expr))

    for term in terms:
        slope = derivative(term.body, [target.array], lambda ref: S.One if ref == target else S.Zero)
        if not term.over and not any(isinstance(node, Binder) and node.has(target) for node in walk(slope)):
            slopes.append(slope)
            continue
        taken = {*target_indices, *term.over}
        for piece in separate(slope, lambda expr: expr.has(target), varies, keep_squares=False, taken=taken):
            if piece.mixed != 1:
                raise NoUpdate("each term of a sum is a different nonlinear function of the unknown")
            slopes.append(piece.inner * total(piece.outer, *term.over, *piece.over))
    return roots.solve(target, Add(*(term.value for term in terms)), Add(*slopes))


def linear(q: Sequence[Summand], target: Ref) -> Linear:
    """Derives the normal equations of a vector in which Q is quadratic."""
    along = [p for p in _running(target) if None in (aligned(s, target, [p]) for s in q if touches(s, target))]
    if len(along) != 1:
        raise NoUpdate("it is not one vector")
    axis = target.indices[along[0]]
    terms = Add(*(term.value for term in _for_each(q, target, [p for p in _running(target) if p not in along])))
    taken = all_indices(terms, target)
    first = axis.fresh(taken)
    second = axis.fresh({*taken, first})
    other = axis.fresh(free(target))

    def by(expr: Expr, index: Index) -> Expr:
        return derivative(expr, [target.array], lambda ref: Delta(ref.indices[along[0]], index))

    slope = by(terms, first)
    matrix = rename(-by(slope, second), {first: axis, second: other})
    slope = with_plain_dummies(rename(slope, {first: axis}))
    matrix, vector = _without_common_factor(matrix, substitute(slope, target.array, lambda ref: S.Zero), {axis, other})
    value = total(Inverse(matrix, axis, other, axis, other) * rename(vector, {axis: other}), other)
    return Linear(target, value, terms, slope, matrix, vector, axis, other)


def _without_common_factor(matrix: Expr, vector: Expr, axes: set[Index]) -> tuple[Expr, Expr]:
    terms = [*Add.make_args(matrix), *Add.make_args(vector)]
    common = Mul(*(factor for factor in shared_factors(terms) if factor.is_positive and free(factor).isdisjoint(axes)))
    matrix, vector = (Add(*(term / common for term in Add.make_args(side))) for side in (matrix, vector))
    return matrix, vector


def covariance(q: Sequence[Summand], target: Ref) -> Covariance:
    """Maximises a log|S| + tr(B S^-1) over S, or a log|P| + tr(B P) over P."""
    array, (*batch, i, j) = target.array, target.indices
    terms = Add(*(term.value for term in _for_each(q, target, _running(target)[:-2])))
    log_det, inverse = Array("#logdet", "param"), Array("#inverse", "param")

    def marked(node: Expr) -> Expr:
        if isinstance(node, LogDet | Inverse) and node.body == array[(*batch, *node.bound)]:
            return log_det[()] if isinstance(node, LogDet) else inverse[node.args[3:]]
        return opened(node) if isinstance(node, Form) and holds(node, array, inverse) else node

    plain = rewrite(terms, marked)
    is_precision = holds(plain, array)
    plain = substitute(plain, array, lambda ref: inverse[ref.indices[-2:]])
    weight, trace = partial(plain, log_det[()]), partial(plain, inverse[i, j])
    mixed = is_precision and any(isinstance(node, Inverse) and holds(node, array) for node in walk(terms))
    if mixed or weight == 0 or holds(weight + trace * sympy.Dummy(), log_det, inverse):
        raise NoUpdate("it enters Q other than by its determinant and a trace")
    count, scatter = (2 if is_precision else -2) * weight, contract(-2 * trace)
    value = Inverse(scatter / count, i, j, i, j) if is_precision else scatter / count
    return Covariance(target, value, terms, S.Zero, count, scatter, is_precision)


def unit_determinant(q: Sequence[Summand], target: Ref) -> Rescaled:
    """Rescales the free solution, since a Lagrange multiplier changes only the log-determinant's weight."""
    free_size, (i, j) = covariance(q, _whole(target)), target.indices[-2:]
    scatter = _along(free_size.scatter, {i, j})
    unscaled = Inverse(scatter, i, j, i, j) if free_size.is_precision else scatter
    power = (1 if free_size.is_precision else -1) / i.size
    value = unscaled * sympy.exp(power * LogDet(scatter, i, j))
    return Rescaled(target, value, free_size.terms, S.Zero, unscaled, (i, j))


def unit_product(q: Sequence[Summand], target: Ref) -> Rescaled:
    """Maximises c sum(log a) - sum(w a^p). The first sum is fixed; the second is least with equal terms."""
    terms, axis = _for_each(q, _whole(target), _running(target)), target.indices[-1]
    parts: dict[Expr, list[Expr]] = {}
    for term in terms:
        unknown_part = Mul(*(factor for factor in Mul.make_args(term.body) if holds(factor, target.array)))
        parts.setdefault(unknown_part, []).append(total(-term.body / unknown_part, *term.over))
    is_even = axis not in free(Add(*parts.pop(Log(target), [])))
    base, power = next(iter(parts), S.One).as_base_exp()
    if not is_even or len(parts) != 1 or base != target or not power.is_number:
        raise NoUpdate("it enters Q other than by the sum of its logs and one power")
    weight = Add(*parts[target**power])
    along = _along(weight, {axis})
    if sign(along) < 0:
        raise NoUpdate("Q may rise without end at a fixed product")
    other, unscaled = axis.fresh(all_indices(along, target)), along ** (-1 / power)
    value = unscaled * sympy.exp(total(Log(rename(along, {axis: other})), other) / (power * axis.size))
    return Rescaled(target, value, Add(*(term.value for term in terms)), S.Zero, unscaled, (axis,))


def _along(expr: Expr, axes: set[Index]) -> Expr:
    """Drops the positive factors that all the terms share, and that are the same all along the axes."""
    terms = [Mul.make_args(term) for term in Add.make_args(expr)]
    common = Mul(
        *(f for f in terms[0] if free(f).isdisjoint(axes) and sign(f) > 0 and all(f in factors for factors in terms))
    )
    return Add(*(term / common for term in Add.make_args(expr)))


def orthogonal(q: Sequence[Summand], target: Ref) -> Rotation:
    return rotations.rotation([term.value for term in _for_each(q, _whole(target), _running(target)[:-2])], target)


def _whole(target: Ref) -> Ref:
    if len(_running(target)) < len(target.indices):
        raise NoUpdate("its parts are read one by one")
    return target
