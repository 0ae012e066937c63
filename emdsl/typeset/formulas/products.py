"""Products on paper: the order of vectors and matrices, and what goes above and below a fraction's bar.

A matrix product is a walk along the indices that it hides, from its row to its column. With a row i and no column,

    sum over j of  x_j w_i A_ij    is    diag(w) A x

The walk starts at i, where w scales entry by entry. A leads on from i to j, and x leads from j to no index, which is
where the walk has to end. A walk that gets stuck, or ends elsewhere, has no matrix notation.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import sympy
from sympy import Expr

from emdsl.algebra.indices import arrays, free
from emdsl.algebra.nodes import Delta
from emdsl.algebra.symbols import Index, ordered
from emdsl.typeset.formulas.arrangement import divides, is_sum, reading_order, side_by_side
from emdsl.typeset.formulas.phrases import Axis, Show
from emdsl.typeset.formulas.symbols import (
    GAP,
    MINUS,
    ONE,
    Big,
    Fraction,
    Math,
    Name,
    Number,
    Operator,
    applied,
    fenced,
    join,
    word,
)

IDENTITY = (Name("I", "bold"),)
LONG = 34  # symbols, past which a numerator leaves its fraction so that the line can break
LONG_OVER_A_NUMBER = 12  # likewise where the denominator is a mere number, which reads well in front
MAX_DENOMINATOR = 100  # past which a number that has a short decimal form was most likely written in it


class NoMatrix(Exception):
    """The expression has to be written entry by entry."""


@dataclass(frozen=True)
class _Operand:
    value: Expr
    ends: frozenset[Index]  # the hidden indices that it has

    @property
    def is_vector(self) -> bool:
        return len(self.ends) == 1

    @property
    def is_matrix(self) -> bool:
        """Whether it can be written as a matrix. Reciprocals of entries cannot, as they would read as an inverse."""
        return len(self.ends) == 2 and not divides(self.value)


def matrix_product(show: Show, factors: list[Expr], row: Axis, column: Axis, inner: Iterable[Index] = ()) -> Math:
    """Writes the product of the factors, summed over `inner`."""
    waiting = _operands(factors, {*inner, row, column})
    is_trace = not (row or column or any(operand.is_vector for operand in waiting))
    at = ordered(waiting[0].ends)[0] if is_trace else row
    parts = []
    while waiting:
        if scales := _scales(waiting, at, column):
            parts.append(_diagonal([show(scale.value, at, None) for scale in scales]))
            for scale in scales:
                waiting.remove(scale)
            continue
        operand = _next(waiting, at, column)
        waiting.remove(operand)
        onward = next(iter(operand.ends - {at}), None)
        is_identity = isinstance(operand.value, Delta) and set(operand.value.args) == operand.ends
        if not (is_identity and len(factors) > 1):  # I A is A
            parts.append(show(operand.value, at, onward))
        at = onward
    if is_trace:
        return applied(word("tr"), side_by_side(parts))
    if at != column:
        raise NoMatrix
    return side_by_side(parts) or IDENTITY


def _operands(factors: list[Expr], hidden: set[Axis]) -> list[_Operand]:
    operands = [_Operand(factor, free(factor) & hidden) for factor in sorted(factors, key=reading_order)]
    if not all(operand.is_vector or operand.is_matrix for operand in operands):
        raise NoMatrix
    return operands


def _scales(waiting: list[_Operand], at: Axis, column: Axis) -> list[_Operand]:
    """Returns the vectors along this index, less one if that is needed to lead away from it."""
    here = [operand for operand in waiting if at in operand.ends]
    vectors = [operand for operand in here if operand.is_vector]
    return vectors if at == column or any(operand.is_matrix for operand in here) else vectors[1:]


def _next(waiting: list[_Operand], at: Axis, column: Axis) -> _Operand:
    """Returns the walk's next operand. Parameters lead, as in β'x, unless they would end the walk too soon."""
    choices = [operand for operand in waiting if (at in operand.ends if at else operand.is_vector)]
    if not choices:
        raise NoMatrix
    if at:
        return choices[0]
    return min(choices, key=lambda vector: not arrays(vector.value, "param") or column in vector.ends)


def _diagonal(vectors: list[Math]) -> Math:
    factors = list(map(_as_factor, vectors)) if len(vectors) > 1 else vectors
    return applied(word("diag"), join(factors, Operator("∘")))


def _as_factor(math: Math) -> Math:
    return fenced(math) if is_sum(math) else math


def numeral(number: Expr) -> Math:
    size = abs(number)
    letter = {sympy.E: "e", sympy.oo: "∞"}.get(size)
    symbol = Name(letter, "upright") if letter else Number(str(size) if size.is_Integer else f"{float(size):.10g}")
    return (MINUS, symbol) if number.is_extended_negative else (symbol,)


def scaled(number: Expr, tops: list[Math], bottoms: list[Math]) -> Math:
    """Writes the number times the product of `tops`, over that of `bottoms`."""
    sign: Math = (MINUS,) if number < 0 else ()
    above, below = (() if part == 1 else numeral(part) for part in _as_fraction(abs(number)))
    top, bottom = side_by_side([above, *tops]), side_by_side([below, *bottoms])
    if not bottom:
        return (MINUS, *_as_factor(top)) if sign else top
    if _fits_over_a_bar(top, len(tops), is_over_a_number=not bottoms):
        return (*sign, Fraction(top or ONE, bottom))
    # A lone symbol in front stays with the number, as in (N/2) log(s).
    lead = tops[0] if len(tops) == 2 and len(tops[0]) == 1 and not isinstance(tops[0][0], Fraction) else ()
    rest = side_by_side([part for part in tops if part != lead])
    return (*sign, Fraction(side_by_side([above, lead]) or ONE, bottom), GAP, *_as_factor(rest))


def _as_fraction(number: Expr) -> tuple[Expr, Expr]:
    if not number.is_Rational:
        return number, sympy.S.One
    is_decimal = number.q > MAX_DENOMINATOR and 10**12 % number.q == 0
    return (sympy.Float(number), sympy.S.One) if is_decimal else number.as_numer_denom()


def _fits_over_a_bar(top: Math, factors: int, is_over_a_number: bool) -> bool:
    size = sum(len(symbol.text) / 2 if isinstance(symbol, Number) else 1 for symbol in top)
    if size > LONG or any(isinstance(symbol, Fraction) for symbol in top):
        return False
    has_function = any(isinstance(s, Big) or isinstance(s, Name) and s.style == "upright" for s in top)
    return not (is_over_a_number and (has_function or factors > 2 or len(top) > LONG_OVER_A_NUMBER))
