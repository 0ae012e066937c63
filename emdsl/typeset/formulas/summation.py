"""Sums on paper: which indices get a sum sign, what stands under it, and which sums are matrix products."""

from collections.abc import Sequence

from sympy import Add, Expr, Mul, Pow

from emdsl.algebra import nodes
from emdsl.algebra.indices import free, rename, unnest
from emdsl.algebra.numbers import factors_of
from emdsl.algebra.plates import FIRST
from emdsl.algebra.symbols import ROW, Index, Ref, innermost
from emdsl.derive.elimination.operations import PATTERNS
from emdsl.typeset.equations import independent_columns
from emdsl.typeset.forms import guards_of
from emdsl.typeset.formulas.arrangement import (
    divides,
    in_order_of_subscripts,
    is_linear,
    place_in_product,
    side_by_side,
)
from emdsl.typeset.formulas.phrases import Axis, Show
from emdsl.typeset.formulas.products import NoMatrix, matrix_product, scaled
from emdsl.typeset.formulas.shapes import Nth
from emdsl.typeset.formulas.symbols import COMMA, GAP, IN, Big, Mark, Math, Script, applied, every, join, related, word


def sum_over_indices(show: Show, expr: Expr, row: Axis = None, column: Axis = None) -> Math:
    """Writes an index that joins two vectors or matrices as a matrix product. The others keep their sum signs."""
    bound, body = unnest(expr, filter(None, (row, column))) if is_linear(expr) else (expr.bound, expr.body)
    if isinstance(body, Ref) and len(bound) == 1 and body.indices.count(bound[0]) == 2 and not (row or column):
        return _trace(show, body, bound[0])
    if not (row or column) and (products := _term_by_term(show, body, bound)):
        return products
    limits = {}
    for index in in_order_of_subscripts(bound, body):
        limits[index], body = guarded_limit(show, body, index)
    factors, columns = _with_squares_twice(body), independent_columns(show.model)
    inner = {i for i in bound if i.kind == "plain" and i not in columns and _joins_two(i, factors)}
    inner = {index for index in inner if limits[index] == show(index)}
    try:
        summand = _contraction(show, factors, row, column, inner)
    except NoMatrix:
        inner, summand = set(), show(body, row, column)
    return _with_signs(summand, *(limit for index, limit in limits.items() if index not in inner))


def _term_by_term(show: Show, body: Expr, bound: Sequence[Index]) -> Math:
    """Writes a sum of several terms as matrix products, if then none needs a sum sign. Otherwise it gives ()."""
    products = show(Add(*(nodes.Over(term, *bound) for term in body.args))) if body.is_Add else ()
    return () if any(isinstance(symbol, Big) for symbol in every(products)) else products


def _trace(show: Show, diagonal: Ref, index: Index) -> Math:
    places, other = list(diagonal.indices), index.fresh(free(diagonal))
    places[places.index(index)] = other
    return applied(word("tr"), show(diagonal.array[places], other, index))


def sum_over_units(show: Show, expr: nodes.Rows | nodes.Groups, row: Axis, column: Axis) -> Math:
    body, *levels = expr.args
    if isinstance(expr, nodes.Groups):
        return _with_signs(show(body, row, column), join(map(show, levels), IN))
    body = rename(body, {index: at for index, at in show.positions.items() if index not in levels})
    if body == 1 and show.positions.keys().isdisjoint(levels):
        count = show.letters.symbol("M", "rows") if levels else show.letters.symbol("N")
        return (Script(count, show.subscript(levels)),)
    if levels:
        columns = [i for i in levels if isinstance(i, Index) and i.kind == "lookup" and i != PATTERNS]
        rows = join([show(ROW), *(show(level) for level in levels if level not in columns)], IN)
        tests = [related(show(show.model.variable(level.of).entry), "=", show(level)) for level in columns]
        limit = join([rows, join(tests, COMMA)], Mark(": "))
        return _with_signs(show(body, row, column), limit)
    if (unit := innermost(free(body) - {ROW})) not in (None, ROW):
        return sum_over_indices(show, nodes.Over(nodes.Rows(body, unit), unit), row, column)
    guard, unguarded = guards_of(body, ROW)
    if guard == FIRST and not show.model.group:
        return show(rename(unguarded, {ROW: Nth(1)}), row, column)
    limit, body = guarded_limit(show, body, ROW)
    return _with_signs(show(body, row, column), limit)


def guarded_limit(show: Show, body: Expr, index: Index) -> tuple[Math, Expr]:
    """Returns what stands under the sign, with conditions such as "x seen", and the body without those."""
    tests, rest = guards_of(body, index)
    if tests == 1:
        return show(index), body
    return show.test(tests) if isinstance(tests, Ref) else (*show(index), Mark(": "), *show.test(tests)), rest


def _with_signs(summand: Math, *limits: Math) -> Math:
    return side_by_side([join([(Big("∑", limit),) for limit in limits], GAP), summand], is_open=True)


def _contraction(show: Show, factors: list[Expr], row: Axis, column: Axis, inner: set[Index]) -> Math:
    if not inner:
        raise NoMatrix
    linked = [f for f in factors if not free(f).isdisjoint({*inner, row, column})]
    product = matrix_product(show, linked, row, column, inner)
    number, others = factors_of(Mul(*(f for f in factors if f not in linked)))
    tops = [show(f) for f in sorted(others, key=place_in_product) if not divides(f)]
    return scaled(number, [*tops, product], [show(1 / f) for f in others if divides(f)])


def _with_squares_twice(product: Expr) -> list[Expr]:
    """Returns the factors with each square as two, so that the sum of x_i^2 can be x'x."""
    factors = []
    for factor in Mul.make_args(product):
        is_square = isinstance(factor, Pow) and factor.exp == 2 and isinstance(factor.base, Ref)
        factors += [factor.base, factor.base] if is_square else [factor]
    return factors


def _joins_two(index: Index, factors: list[Expr]) -> bool:
    joined = [factor for factor in factors if index in free(factor)]
    return len(joined) == 2 and all(map(is_linear, joined))
