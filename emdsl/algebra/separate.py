"""The normal form: an expression as a sum of products that keep two sets of symbols apart.

With the data inside and the parameters outside,

    x log(theta) + (M - x) log(1 - theta) - (x - mu)^2 / s

has the pieces log(theta) * x, M log(1 - theta) * 1, -log(1 - theta) * x and -1/s * (x - mu)^2. The square is left
whole, as `mixed`: multiplied out it would cancel in floating point and be unreadable on paper.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

import sympy
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra.indices import all_indices, arrays, free, rename, total, unnest
from emdsl.algebra.nodes import Form, Masked, Over
from emdsl.algebra.symbols import ROW, Index

MAX_POWER = 8  # that is multiplied out
MAX_PIECES = 256  # a product that would multiply out to more is left whole

Test = Callable[[Expr], bool]


@dataclass(frozen=True)
class Piece:
    """The sum over `over` of outer * inner * mixed, where `mask` holds."""

    outer: Expr = S.One
    inner: Expr = S.One
    mixed: Expr = S.One
    mask: Expr = S.One
    over: tuple[Index, ...] = ()

    @property
    def value(self) -> Expr:
        """The piece as an expression. What changes by row stays under the mask, as it may be undefined elsewhere."""
        guarded = Mul(*(factor for factor in Mul.make_args(self.outer) if ROW in free(factor)))
        return total(self.outer / guarded * Masked(self.mask, guarded * self.inner * self.mixed), *self.over)

    def times(self, other: "Piece") -> "Piece":
        parts = [part for piece in (self, other) for part in (piece.outer, piece.inner, piece.mixed, piece.mask)]
        taken = {*self.over, *other.over, *all_indices(*parts)}
        names: dict[Index, Index] = {}
        for index in other.over:
            names[index] = index.fresh({*taken, *names.values()}) if index in self.over else index
        return Piece(
            self.outer * rename(other.outer, names),
            self.inner * rename(other.inner, names),
            self.mixed * rename(other.mixed, names),
            Mul(*{*Mul.make_args(self.mask), *Mul.make_args(rename(other.mask, names))}),
            (*self.over, *names.values()),
        )


def separate(
    expr: Expr, is_inner: Test, is_outer: Test, keep_squares: bool = True, taken: Iterable[Index] = ()
) -> list[Piece]:
    """Returns pieces whose `inner` has no outer symbol and whose `outer` has no inner one. The rest is `mixed`."""

    @cache
    def split(e: Expr) -> list[Piece]:
        if not is_inner(e):
            return [Piece(outer=e)]
        if isinstance(e, Add):
            if not is_outer(e) and arrays(e, "param") and arrays(e, "data"):
                return [Piece(inner=e)]  # x - centre, with the centre held: the powers of x alone would cancel
            return [piece for term in e.args for piece in split(term)]
        if isinstance(e, Masked):
            return [Piece(mask=e.args[0]).times(piece) for piece in split(e.args[1])]
        if isinstance(e, Mul):
            return product(e, map(split, e.args))
        is_polynomial = isinstance(e, Pow) and isinstance(e.base, Add) and e.exp.is_Integer and 1 < e.exp <= MAX_POWER
        if is_polynomial and not keep_squares:  # y - m stays whole in (y - m + u)^2
            return product(e, [combine(split(e.base))] * int(e.exp))
        if not is_outer(e):
            return [Piece(inner=e)]
        if isinstance(e, Over):
            over, body = unnest(e, {*free(expr), *taken})
            return [Piece(over=over).times(piece) for piece in split(body)]
        if isinstance(e, Pow) and e.exp.is_Integer and (2 if keep_squares else 1) < e.exp <= MAX_POWER:
            return product(e, [split(e.base)] * int(e.exp))
        if isinstance(e, Form) and not keep_squares and not is_inner(e.args[1]):
            return _of_form(e, combine(split(e.body)))
        if (parts := _by_identity(e, is_inner, is_outer)) is not None:
            return [Piece(outer, inner) for outer, inner in parts]
        return [Piece(mixed=e)]

    def product(whole: Expr, factors: Iterable[list[Piece]]) -> list[Piece]:
        pieces = [Piece()]
        for factor in factors:
            if len(pieces) * len(factor) > MAX_PIECES:
                return [Piece(mixed=whole) if is_outer(whole) else Piece(inner=whole)]
            pieces = [piece.times(other) for other in factor for piece in pieces]
        return pieces

    return split(expr)


def _of_form(form: Form, parts: list[Piece]) -> list[Piece]:
    """Expands (a + h b)' M (a + h b) to a' M a + h a' M b + h b' M a + h^2 b' M b, where h is a scalar."""
    metric, i, j = form.args[1:]
    if any(part.mixed != 1 or part.mask != 1 or part.over or i in free(part.inner) for part in parts):
        return [Piece(mixed=form)]
    squares = [Piece(Form(part.outer, metric, i, j), part.inner**2) for part in parts]
    pairs = itertools.permutations(parts, 2)  # in both orders, so that a derivative by M is symmetric
    crosses = [Piece(total(a.outer * metric * rename(b.outer, {i: j}), i, j), a.inner * b.inner) for a, b in pairs]
    return squares + crosses


def _by_identity(e: Expr, is_inner: Test, is_outer: Test) -> list[tuple[Expr, Expr]] | None:
    """Applies the addition formulas, where the argument is an outer part plus an inner part."""
    if not isinstance(e, sympy.exp | sympy.cos | sympy.sin):
        return None
    a = Add(*(term for term in Add.make_args(e.args[0]) if not is_inner(term)))
    x = e.args[0] - a
    if is_outer(x):
        return None
    if isinstance(e, sympy.exp):
        return [(sympy.exp(a), sympy.exp(x))]
    if isinstance(e, sympy.cos):
        parts = [(sympy.cos(a), sympy.cos(x)), (-sympy.sin(a), sympy.sin(x))]
    else:
        parts = [(sympy.sin(a), sympy.cos(x)), (sympy.cos(a), sympy.sin(x))]
    return [(-outer, -inner) if inner.could_extract_minus_sign() else (outer, inner) for outer, inner in parts]


def combine(pieces: Iterable[Piece]) -> list[Piece]:
    """Add up the outer factors of pieces that agree in everything else."""
    outers: dict[Piece, list[Expr]] = {}
    for piece in pieces:
        outers.setdefault(replace(piece, outer=S.One), []).append(piece.outer)
    return [replace(key, outer=outer) for key, parts in outers.items() if (outer := Add(*parts)) != 0]
