"""Derivatives and degrees, through sums and matrices."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from functools import cache

import sympy
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra.functions import Log
from emdsl.algebra.indices import (
    all_indices,
    array_set,
    free,
    is_place_in_vector,
    opened,
    rebuild,
    rename,
    scalar_and_matrix,
    total,
    unnest,
    walk,
)
from emdsl.algebra.nodes import (
    Binder,
    Delta,
    Expm,
    Form,
    Groups,
    Inverse,
    LogDet,
    LogSumExp,
    Masked,
    MatrixFunction,
    Over,
    Pick,
    Require,
    Rows,
)
from emdsl.algebra.symbols import ROW, Array, Index, Ref, remembered


def derivative(expr: Expr, unknowns: Collection[Array], seed: Callable[[Ref], Expr]) -> Expr:
    """Applies the chain rule, given the derivative `seed(entry)` of each entry of the unknown arrays.

    The indices that a seed brings in must not occur in the expression.
    """
    wanted = frozenset(unknowns)

    def varies(e: Expr) -> bool:
        return not array_set(e).isdisjoint(wanted)

    @cache
    def d(e: Expr) -> Expr:
        if not varies(e) or isinstance(e, Require):  # which is zero wherever the density is not
            return S.Zero
        if isinstance(e, Ref):
            return seed(e)
        if isinstance(e, Add):
            return Add(*map(d, e.args))
        if isinstance(e, Mul):
            places = [i for i, factor in enumerate(e.args) if varies(factor)]
            return Add(*(Mul(*e.args[:i], d(e.args[i]), *e.args[i + 1 :]) for i in places))
        if isinstance(e, Pow):
            base, power = e.args
            if not varies(power):
                return power * base ** (power - 1) * d(base)
            ratio = Add(*(d(factor) / factor for factor in Mul.make_args(base) if varies(factor)))
            return e * (d(power) * Log(base) + power * ratio)
        if isinstance(e, Binder):
            return _of_binder(e, d)
        if isinstance(e, Rows | Groups):
            return rebuild(e, [d(e.args[0]), *e.args[1:]])
        if isinstance(e, Masked | Pick):
            return e.func(e.args[0], *map(d, e.args[1:]))
        return Add(*(e.fdiff(i) * d(arg) for i, arg in enumerate(e.args, 1) if varies(arg)))

    return d(expr)


def _of_binder(e: Binder, d: Callable[[Expr], Expr]) -> Expr:
    if isinstance(e, Over):
        return contract(d(e.body), *e.bound)
    if isinstance(e, LogSumExp):
        return contract(sympy.exp(e.body - e) * d(e.body), *e.bound)
    if isinstance(e, MatrixFunction):
        return Add(*(_along(e, at, term) for at, part in enumerate(e.matrices) for term in Add.make_args(d(part))))
    i, j = e.bound
    if isinstance(e, LogDet):
        return contract(Inverse(e.body, i, j, i, j) * d(e.body), i, j)
    if isinstance(e, Form):
        residual, metric = e.args[:2]
        return contract(rename(residual, {i: j}) * (2 * metric * d(residual) + residual * d(metric)), i, j)
    taken = all_indices(e, d(e.body))
    a = i.fresh(taken)
    b = j.fresh({*taken, a})
    row, column = e.args[3:]
    change = rename(d(e.body), {i: a, j: b})
    return -contract(Inverse(e.body, i, j, row, a) * change * Inverse(e.body, i, j, b, column), a, b)


def _along(e: MatrixFunction, at: int, change: Expr) -> Expr:
    """Returns what a change in one of the matrices does: it is a new direction, or takes the place of its own."""
    scalar, direction = scalar_and_matrix(change, e.bound)
    kept = [matrix for place, matrix in enumerate(e.matrices) if place != at or place == 0]
    return scalar * e.func(*kept, direction, *e.bound, *e.position) if change != 0 else change


def contract(body: Expr, *indices: Index) -> Expr:
    """Sums over the indices term by term, so that each Kronecker delta takes its index with it."""
    return Add(*(_total(term, indices) for term in Add.make_args(_free_deltas(body, indices))))


def _total(product: Expr, indices: Sequence[Index]) -> Expr:
    """Sums a product. A list that is zero at all but one place, as a derivative by an item is, acts as a delta."""
    for factor in Mul.make_args(product):
        if isinstance(factor, Over | Masked | Pick) and (along := [i for i in indices if i in _under_deltas(factor)]):
            inner = _summed_inside(factor, product / factor, along)
            return contract(inner, *(index for index in indices if index not in along))
        if isinstance(factor, Pick) and (index := factor.args[0]) in indices:
            places = [place for place, item in enumerate(factor.args[1:], 1) if item != 0]
            if len(places) == 1:
                return contract(rename(product, {index: places[0]}), *(i for i in indices if i != index))
    return total(product, *indices)


def _summed_inside(node: Expr, beside: Expr, indices: Sequence[Index]) -> Expr:
    """Sums a node times what stands beside it, by taking both inside the node, where its unit vectors are."""
    if isinstance(node, Over):
        bound, body = unnest(node, all_indices(beside, *indices))
        return contract(contract(beside * body, *indices), *bound)
    return node.func(node.args[0], *(contract(beside * item, *indices) for item in node.args[1:]))


def _free_deltas(expr: Expr, indices: Sequence[Index]) -> Expr:
    if isinstance(expr, Add):
        return Add(*(_free_deltas(term, indices) for term in expr.args))
    for factor in Mul.make_args(expr):
        if isinstance(factor, Add) and not _under_deltas(factor).isdisjoint(indices):
            rest = Mul(*(other for other in Mul.make_args(expr) if other != factor))
            return Add(*(_free_deltas(rest * term, indices) for term in factor.args))
    return expr


@remembered
def _under_deltas(expr: Expr) -> frozenset[Index]:
    """Returns the indices of the deltas that multiplying out would reach. A long unit vector is sought further in."""
    if isinstance(expr, Over | Masked | Pick):
        long = (node.args[1] for node in walk(expr) if is_place_in_vector(node))
        return frozenset().union(*map(_under_deltas, expr.args)).intersection(long, free(expr))
    if isinstance(expr, Add | Mul):
        return frozenset().union(*map(_under_deltas, expr.args))
    return free(expr) if isinstance(expr, Delta) else frozenset()


def partial(expr: Expr, entry: Ref) -> Expr:
    """Returns the derivative by one entry of an array. The entry's indices must not be free in the expression."""
    taken, stand_ins = all_indices(expr, entry), {}
    for index in entry.indices:
        if isinstance(index, Index):
            stand_ins[index] = index.fresh(taken)
            taken.add(stand_ins[index])

    def seed(ref: Ref) -> Expr:
        return Mul(*(Delta(mine, stand_ins.get(index, index)) for mine, index in zip(ref.indices, entry.indices)))

    return rename(derivative(expr, [entry.array], seed), {new: old for old, new in stand_ins.items()})


def curvature(slope: Expr, unknowns: Collection[Array], seed: Callable[[Ref], Expr], a: Index, b: Index) -> Expr:
    """Returns the derivative along b of a slope along a, as a sum of products."""
    return _spread(derivative(slope, unknowns, seed), frozenset([a, b]))


@remembered
def _spread(expr: Expr, axes: frozenset[Index]) -> Expr:
    """Multiply out just the brackets that hold both axes, so that sums over rows become matrix products.

    A bracket with no further index is one small matrix, and stays.
    Products that agree in the factors along the axes are added up, or their number would double with each bracket.
    """
    if not free(expr) >= axes:
        return expr
    if isinstance(expr, Over | Rows | Groups | Masked):
        at = 1 if isinstance(expr, Masked) else 0
        terms = Add.make_args(_spread(expr.args[at], axes))
        if isinstance(expr, Masked):
            return Add(*(_mask_factors(expr.args[0], term) for term in terms))
        return Add(*(rebuild(expr, [term, *expr.args[1:]]) for term in terms))
    if not isinstance(expr, Add | Mul):
        return expr
    coefficients: dict[Expr, list[Expr]] = {}
    for term in Add.make_args(expr):
        factors = Mul.make_args(term)
        choices = [Add.make_args(_spread(f, axes)) if free(f) > axes or _is_long(f) else [f] for f in factors]
        for chosen in itertools.product(*choices):
            factors = tuple(factor for part in chosen for factor in Mul.make_args(part))
            along = Mul(*(factor for factor in factors if not free(factor).isdisjoint(axes)))
            coefficients.setdefault(along, []).append(Mul(*(f for f in factors if free(f).isdisjoint(axes))))
    return Add(*(Add(*parts) * along for along, parts in coefficients.items()))


def _is_long(expr: Expr) -> bool:
    """Tells whether it sums over the rows, or over as many terms, as a table of counts at nested nodes has."""
    return expr.has(Rows) or isinstance(expr, Over) and len(expr.bound) > 3


def _mask_factors(condition: Expr, product: Expr) -> Expr:
    """Returns Masked(condition, product), still as a product, and inside any sum over the entries of an expm."""
    factors = Mul.make_args(product)
    for factor in factors:
        if isinstance(factor, Over) and any(isinstance(part, Expm) for part in Mul.make_args(factor.body)):
            summed, body = unnest(factor, free(condition * product))
            return total(_mask_factors(condition, product / factor * body), *summed)
    if not any(ROW in free(factor) for factor in factors):
        return Masked(condition, S.One) * product
    return Mul(*(Masked(condition, factor) if ROW in free(factor) else factor for factor in factors))


def degree(expr: Expr, unknowns: Collection[Array]) -> float:
    """Returns the degree as a polynomial in the unknown arrays; infinite if it is no polynomial."""
    wanted = frozenset(unknowns)

    @cache
    def of(e: Expr) -> float:
        if array_set(e).isdisjoint(wanted):
            return 0
        if isinstance(e, Ref):
            return 1
        if isinstance(e, Mul):
            return sum(map(of, e.args))
        if isinstance(e, Pow) and e.exp.is_Integer and e.exp > 0:
            return int(e.exp) * of(e.base)
        if isinstance(e, Form):
            return of(opened(e))
        if isinstance(e, Add | Over | Rows | Groups | Masked | Pick):
            return max(map(of, e.args))
        return math.inf

    return of(expr)
