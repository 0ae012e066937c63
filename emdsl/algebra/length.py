"""The length of an expression, by which work on it is bounded."""

from collections.abc import Sequence

from sympy import Add, Expr, Mul

from emdsl.algebra.symbols import remembered

SORTED = 60  # parts. sympy's order for print reads the whole expression, which is slow for a longer one


@remembered
def length(expr: Expr) -> int:
    """Returns the number of parts when it is written out, where one that is used twice counts twice."""
    return 1 + sum(map(length, expr.args))


@remembered
def in_order(expr: Expr, kind: type[Add] | type[Mul]) -> Sequence[Expr]:
    """Returns the terms or the factors, in an order that is the same in every run."""
    if length(expr) > SORTED or not isinstance(expr, kind):
        return kind.make_args(expr)
    return tuple(expr.as_ordered_terms() if kind is Add else expr.as_ordered_factors())


@remembered
def spelling(expr: Expr) -> str:
    """Returns text to sort by."""
    if length(expr) > SORTED:
        return " ".join(map(spelling, expr.args))[: 10 * SORTED]
    return str(expr)
