"""Derivatives and degrees, through sums and matrices."""

import math
from collections.abc import Callable, Collection, Sequence

import sympy
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra.indices import all_indices, free, holds, opened, rename, rows, spread, total
from emdsl.algebra.nodes import Binder, Delta, Form, Inverse, Log, LogDet, LogSumExp, Masked, Over, Pick, Rows
from emdsl.algebra.symbols import Array, Index, Ref


def derivative(expr: Expr, unknowns: Collection[Array], seed: Callable[[Ref], Expr]) -> Expr:
    """The chain rule, given the derivative `seed(entry)` of each entry of the unknown arrays.

    The indices that a seed brings in must not occur in the expression.
    """

    def d(e: Expr) -> Expr:
        if not holds(e, *unknowns):
            return S.Zero
        if isinstance(e, Ref):
            return seed(e)
        if isinstance(e, Add):
            return Add(*map(d, e.args))
        if isinstance(e, Mul):
            return Add(*(Mul(*e.args[:i], d(factor), *e.args[i + 1 :]) for i, factor in enumerate(e.args)))
        if isinstance(e, Pow):
            base, power = e.args
            if not holds(power, *unknowns):
                return power * base ** (power - 1) * d(base)
            ratio = Add(*(d(factor) / factor for factor in Mul.make_args(base)))
            return e * (d(power) * Log(base) + power * ratio)
        if isinstance(e, Binder):
            return _of_binder(e, d)
        if isinstance(e, Rows):
            return rows(d(e.args[0]), *e.args[1:])
        if isinstance(e, Masked | Pick):
            return e.func(e.args[0], *map(d, e.args[1:]))
        return Add(*(e.fdiff(i) * d(arg) for i, arg in enumerate(e.args, 1) if holds(arg, *unknowns)))

    return d(expr)


def _of_binder(e: Binder, d: Callable[[Expr], Expr]) -> Expr:
    if isinstance(e, Over):
        return contract(d(e.body), *e.bound)
    if isinstance(e, LogSumExp):
        return contract(sympy.exp(e.body - e) * d(e.body), *e.bound)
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


def contract(body: Expr, *indices: Index) -> Expr:
    """Term by term, so that each Kronecker delta takes its index with it."""
    return Add(*(total(term, *indices) for term in Add.make_args(_free_deltas(body, indices))))


def _free_deltas(expr: Expr, indices: Sequence[Index]) -> Expr:
    def blocked(factor: Expr) -> bool:
        deltas = [f for term in factor.args for f in Mul.make_args(term) if isinstance(f, Delta | Add)]
        return any(blocked(f) if isinstance(f, Add) else not free(f).isdisjoint(indices) for f in deltas)

    if isinstance(expr, Add):
        return Add(*(_free_deltas(term, indices) for term in expr.args))
    for factor in Mul.make_args(expr):
        if isinstance(factor, Add) and blocked(factor):
            rest = Mul(*(other for other in Mul.make_args(expr) if other != factor))
            return Add(*(_free_deltas(rest * term, indices) for term in factor.args))
    return expr


def partial(expr: Expr, entry: Ref) -> Expr:
    """The derivative by one entry of an array. The entry's indices must not be free in the expression."""
    taken, stand_ins = all_indices(expr, entry), {}
    for index in entry.indices:
        if isinstance(index, Index):
            stand_ins[index] = index.fresh(taken)
            taken.add(stand_ins[index])

    def seed(ref: Ref) -> Expr:
        return Mul(*(Delta(mine, stand_ins.get(index, index)) for mine, index in zip(ref.indices, entry.indices)))

    return rename(derivative(expr, [entry.array], seed), {new: old for old, new in stand_ins.items()})


def curvature(slope: Expr, unknowns: Collection[Array], seed: Callable[[Ref], Expr], a: Index, b: Index) -> Expr:
    """The derivative along b of a slope along a, as a sum of products."""
    return spread(derivative(slope, unknowns, seed), a, b)


def degree(expr: Expr, unknowns: Collection[Array]) -> float:
    """The degree as a polynomial in the unknown arrays; infinite if it is no polynomial."""
    if not holds(expr, *unknowns):
        return 0
    if isinstance(expr, Ref):
        return 1
    if isinstance(expr, Mul):
        return sum(degree(factor, unknowns) for factor in expr.args)
    if isinstance(expr, Pow) and expr.exp.is_Integer and expr.exp > 0:
        return int(expr.exp) * degree(expr.base, unknowns)
    if isinstance(expr, Form):
        return degree(opened(expr), unknowns)
    if isinstance(expr, Add | Over | Rows | Masked | Pick):
        return max(degree(arg, unknowns) for arg in expr.args)
    return math.inf
