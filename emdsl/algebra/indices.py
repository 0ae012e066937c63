"""Finding, renaming and summing over indices."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import sympy
from sympy import Add, Expr, Mul

from emdsl.algebra.nodes import Binder, Delta, Form, Groups, Masked, Over, Rows
from emdsl.algebra.numbers import factors_of
from emdsl.algebra.symbols import LONG, ROW, Array, Index, Ref, ordered, remembered


def children(expr: Expr) -> tuple[Expr, ...]:
    return expr.indices if isinstance(expr, Ref) else expr.args


def walk(expr: Expr) -> Iterator[Expr]:
    """Yields every distinct part, in order of appearance."""
    seen, waiting = set(), [expr]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            yield node
            waiting += reversed(children(node))


@remembered
def refs(expr: Expr) -> tuple[Ref, ...]:
    """Returns every array entry in the expression, in order of appearance."""
    itself = (expr,) if isinstance(expr, Ref) else ()
    return tuple(dict.fromkeys((*itself, *(ref for child in children(expr) for ref in refs(child)))))


@remembered
def arrays(expr: Expr, *roles: str) -> tuple[Array, ...]:
    return tuple(dict.fromkeys(ref.array for ref in refs(expr) if not roles or ref.array.role in roles))


@remembered
def array_set(expr: Expr) -> frozenset[Array]:
    itself = [expr.array] if isinstance(expr, Ref) else []
    return frozenset(itself).union(*map(array_set, children(expr)))


def holds(expr: Expr, *wanted: Array) -> bool:
    return not array_set(expr).isdisjoint(wanted)


@remembered
def free(expr: Expr) -> frozenset[Index]:
    if isinstance(expr, Index):
        return frozenset([expr])
    if isinstance(expr, Rows):
        inner = {index for index in free(expr.args[0]) if index != ROW and not index.follows_row}
        return frozenset([*inner, *expr.args[1:]])
    if isinstance(expr, Groups):
        body, groups, outer = expr.args
        return frozenset([*_beside(free(body), [groups]), outer])
    if isinstance(expr, Binder):
        inner = _beside((index for part in expr.args[: expr.scope] for index in free(part)), expr.bound)
        return frozenset(inner).union(*map(free, expr.args[len(expr.args) - expr.outside :]))
    return frozenset().union(*map(free, children(expr)))


def _beside(indices: Iterable[Index], bound: Sequence[Index]) -> set[Index]:
    """Returns the indices that are neither bound, nor hold a group that is."""
    groups = [index for index in bound if index.kind == "group"]
    return {index for index in indices if index not in bound and not any(map(index.follows, groups))}


def all_indices(*exprs: Expr) -> set[Index]:
    return set().union(*map(_indices_in, exprs))


@remembered
def _indices_in(expr: Expr) -> frozenset[Index]:
    itself = [expr] if isinstance(expr, Index) else []
    return frozenset(itself).union(*map(_indices_in, children(expr)))


def rebuild(expr: Expr, parts: Iterable[Expr]) -> Expr:
    new = tuple(parts)
    if new == children(expr):
        return expr
    if isinstance(expr, Ref):
        return expr.array[new]
    builders: dict[type, Callable[..., Expr]] = {Over: total, Rows: rows, Groups: over_groups}
    return builders.get(type(expr), expr.func)(*new)


def rename(expr: Expr, mapping: Mapping[Index, Expr | int]) -> Expr:
    """Substitute for free indices, all at once. Bound indices step aside where they would capture one."""
    active = {old: sympy.S.Zero + new for old, new in mapping.items() if old in free(expr) and old != new}
    return _renamed(expr, tuple(active.items())) if active else expr


@remembered
def _renamed(expr: Expr, pairs: tuple[tuple[Index, Expr], ...]) -> Expr:
    active = dict(pairs)
    if isinstance(expr, Index):
        return active[expr]
    if not isinstance(expr, Binder):
        return rebuild(expr, (rename(child, active) for child in children(expr)))
    arriving = set().union(*map(free, active.values()))
    inside = {old: new for old, new in active.items() if old not in expr.bound}
    taken = arriving | all_indices(expr)
    for index in expr.bound:
        if index.name in {other.name for other in arriving}:
            inside[index] = index.fresh(taken)
            taken.add(inside[index])
    cut = len(expr.args) - expr.outside
    return rebuild(expr, [rename(arg, inside if i < cut else active) for i, arg in enumerate(expr.args)])


def rewrite(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Applies the rule to every node, from the leaves up."""
    return _rewritten(expr, rule, None, {})


def _rewritten(node: Expr, rule: Callable[[Any], Expr], array: Array | None, known: dict[Expr, Expr]) -> Expr:
    """With an array, the rule is for its entries alone.

    A closure that called itself would be a cycle, and would keep alive whatever large arrays the rule refers to.
    """
    if array and not holds(node, array):
        return node
    if node not in known:
        if isinstance(node, Ref) and node.array == array:
            known[node] = rule(node)
        else:
            rebuilt = rebuild(node, (_rewritten(child, rule, array, known) for child in children(node)))
            known[node] = rebuilt if array else rule(rebuilt)
    return known[node]


def replaced(expr: Expr, parts: Mapping[Expr, Expr]) -> Expr:
    """Returns the expression with these parts exchanged, also where they are indices."""
    return rewrite(expr, lambda node: parts.get(node, node)) if parts else expr


def substitute(expr: Expr, array: Array, value: Callable[[Ref], Expr]) -> Expr:
    """Replaces each entry of the array by `value(entry)`."""
    return _rewritten(expr, value, array, {})


def total(body: Expr, *indices: Index) -> Expr:
    """Returns the sum of the body over the indices, with what does not depend on them taken outside."""
    if not indices or body == 0:
        return body
    number, factors = factors_of(body)
    if sifting := _sifting(factors, indices):
        delta, index, other = sifting
        rest = Mul(number, *(factor for factor in factors if factor != delta))
        return total(rename(rest, {index: other}), *(i for i in indices if i != index))
    if collapsed := _over_places(body, factors, indices):
        return total(*collapsed)
    used = [index for index in indices if _varies(body, [index])]
    count = Mul(*(index.size for index in indices if index not in used))
    inside = Mul(*(factor for factor in factors if _varies(factor, used)))
    outside = Mul(number, *(factor for factor in factors if not _varies(factor, used)))
    if not used:
        return count * body
    if isinstance(inside, Over):
        return count * outside * Over(inside.body, *ordered([*used, *inside.bound]))
    return count * outside * Over(inside, *ordered(used))


def _over_places(body: Expr, factors: Iterable[Expr], indices: tuple[Index, ...]) -> tuple[Expr, ...] | None:
    """Returns the body and the indices that are left, if the sum meets each place of a unit vector once."""
    for delta in filter(is_place_in_vector, factors):
        place, axis = delta.args
        if free(place) <= set(indices) and Mul(*(index.size for index in free(place))) == axis.size:
            rest = replaced(body / delta, {place: axis})
            if free(place).isdisjoint(free(rest)):
                return rest, *(index for index in indices if index not in free(place))
    return None


def _varies(expr: Expr, indices: Sequence[Index]) -> bool:
    return _beside(free(expr), indices) != free(expr)


def _sifting(factors: Iterable[Expr], indices: tuple[Index, ...]) -> tuple[Delta, Index, Expr] | None:
    """Returns a Kronecker delta that leaves one term of the sum, the index that it fixes, and that index's value."""
    for delta in factors:
        if isinstance(delta, Delta):
            for index, other in (delta.args, delta.args[::-1]):
                if index in indices and (other.is_Integer or isinstance(other, Index) and other.size == index.size):
                    return delta, index, other
            if is_place_in_vector(delta) and delta.args[1] in indices:
                return delta, delta.args[1], delta.args[0]
    return None


def is_place_in_vector(expr: Expr) -> bool:
    """Tells whether this is a unit vector along a long axis, whose 1 stands at a place that does not run along one."""
    return isinstance(expr, Delta) and [getattr(side, "of", "") == LONG for side in expr.args] == [False, True]


def rows(body: Expr, *keep: Index) -> Expr:
    number, factors = factors_of(body)
    return number * Rows(Mul(*factors), *keep)


def over_groups(body: Expr, inner: Index, outer: Index) -> Expr:
    number, factors = factors_of(body)
    return number * Groups(Mul(*factors), inner, outer) if body != 0 else body


def over_rows(body: Expr, *keep: Index) -> Expr:
    """Returns the sum over rows, with the factors that do not change from row to row taken outside."""
    if isinstance(body, Add):
        return Add(*(over_rows(term, *keep) for term in body.args))
    # Sums are split by one kind of level at most: a table over two, such as raters and items, would be mostly empty.
    allowed = (
        keep or ordered(i for f in Mul.make_args(body) if ROW not in free(f) for i in free(f) if i.follows_row)[:1]
    )
    fixed = [f for f in Mul.make_args(body) if all(i in allowed for i in free(f) if i == ROW or i.follows_row)]
    outside, inside = Mul(*fixed), Mul(*(factor for factor in Mul.make_args(body) if factor not in fixed))
    levels = ordered(index for index in free(outside) if index.follows_row and index not in keep)
    return total(outside * rows(inside, *ordered([*keep, *levels])), *levels)


def summands(expr: Expr) -> list[Expr]:
    """Returns the terms of a sum, also from under a mask or a sum over indices."""
    if isinstance(expr, Add):
        return [part for term in expr.args for part in summands(term)]
    if isinstance(expr, Masked):
        return [Masked(expr.args[0], part) for part in summands(expr.args[1])]
    if isinstance(expr, Over):
        return [total(part, *expr.bound) for part in summands(expr.body)]
    return [] if expr == 0 else [expr]


def with_plain_dummies(expr: Expr) -> Expr:
    """Rewrites sums over d' and d'' as sums over one letter, so that equal ones can be added."""

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Over) or len(node.bound) > 1:
            return node
        (old,) = node.bound
        new = Index(old.name.rstrip("'"), old.size).fresh(all_indices(node) - {old})
        return total(rename(node.body, {old: new}), new) if old.kind == "plain" else node

    return rewrite(expr, rule)


def scalar_and_matrix(product: Expr, axes: Sequence[Index]) -> tuple[Expr, Expr]:
    """Returns the factors that have none of the axes, and the others."""
    factors = Mul.make_args(product)
    scalars = [factor for factor in factors if free(factor).isdisjoint(axes)]
    return Mul(*scalars), Mul(*(factor for factor in factors if factor not in scalars))


def opened(form: Form) -> Expr:
    """Returns a quadratic form as the double sum that it stands for."""
    residual, metric, i, j = form.args
    return total(residual * metric * rename(residual, {i: j}), i, j)


def unnest(expr: Expr, taken: Iterable[Index] = ()) -> tuple[tuple[Index, ...], Expr]:
    """Returns a product of sums as one sum of a product: its indices, and its body."""
    used, over, factors = {*taken, *free(expr)}, [], []
    for factor in Mul.make_args(expr):
        if isinstance(factor, Over):
            names = {}
            for index in factor.bound:
                names[index] = index.fresh(used) if index.name in {other.name for other in used} else index
                used.add(names[index])
            deeper, factor = unnest(rename(factor.body, names), used)
            over += [*names.values(), *deeper]
            used.update(deeper)
        factors.append(factor)
    return tuple(over), Mul(*factors)
