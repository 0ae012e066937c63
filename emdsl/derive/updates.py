"""The kinds of update in an M-step, each with the steps that led to it."""

from dataclasses import dataclass, field
from functools import cached_property

from sympy import Expr, Mul

from emdsl.algebra.calculus import derivative
from emdsl.algebra.indices import rename
from emdsl.algebra.nodes import Delta
from emdsl.algebra.symbols import Array, Index, Ref, size_symbol

DIRECTIONS = size_symbol("#directions")  # how many there are, in Newton's method


@dataclass(frozen=True)
class Formula:
    """The update target <- value. `terms` are those of Q that hold the target, and `slope` is their derivative."""

    target: Ref
    value: Expr
    terms: Expr
    slope: Expr
    unexpanded: "Formula | None" = field(default=None, kw_only=True)  # the same, with each sum of squares left whole

    @property
    def arrays(self) -> tuple[Array, ...]:
        return (self.target.array,)


@dataclass(frozen=True)
class Proportions(Formula):
    """The update of a simplex, where Q is the sum of counts * log(target)."""

    counts: Expr


@dataclass(frozen=True)
class Intercept(Formula):
    """The target sits in one square alone, and can make it zero whatever the other parameters are."""


@dataclass(frozen=True)
class Redundant(Formula):
    """The intercept `rival` makes up for any change in the target, which therefore keeps its value."""

    rival: Ref


@dataclass(frozen=True)
class Root(Formula):
    """A root of `equation`, a polynomial in `variable` that is zero where the slope is."""

    equation: Expr
    variable: Expr
    coefficients: tuple[Expr, ...]  # highest first; three of them if the quadratic formula is needed
    rejected: Expr | None = None
    why_rejected: str = ""
    may_escape: bool = False  # whether the root can pass through infinity, and come back on the wrong side


@dataclass(frozen=True)
class Angle(Formula):
    """The terms are a cosine wave in the target, which peaks at `value`."""


@dataclass(frozen=True)
class Covariance(Formula):
    """The terms are -count/2 log|target| - 1/2 tr(target^-1 scatter), or the same in a precision."""

    count: Expr
    scatter: Expr
    is_precision: bool


@dataclass(frozen=True)
class Rescaled(Formula):
    """The target has a product or a determinant of one, and is `unscaled` brought to that size."""

    unscaled: Expr
    axes: tuple[Index, ...]  # the one along which the product is taken, or the two of the matrix


@dataclass(frozen=True)
class Linear(Formula):
    """Normal equations: the sum over `other` of matrix * target[other] is `vector`."""

    matrix: Expr
    vector: Expr
    axis: Index
    other: Index


@dataclass(frozen=True)
class Derivatives:
    value: Expr
    slope: Expr
    curvature: Expr


@dataclass(frozen=True, kw_only=True)
class System:
    """Unknowns that a procedure finds together, separately for each value of `batch`."""

    arrays: tuple[Array, ...]
    batch: tuple[Index, ...]
    terms: Expr
    entries: tuple[Ref, ...]  # a general one of each array
    on_rows: Derivatives | None = None  # the part that statistics do not sum up
    reason: str = ""  # why Newton's method has to iterate, if it does
    profiled: tuple[Formula, ...] = ()  # updates that were substituted into Q first

    @cached_property
    def equations(self) -> tuple[tuple[Ref, Expr], ...]:
        """Each entry, with the derivative of the terms by it. Only the lesson needs these."""
        return tuple(equation for equation in map(self._equation, self.entries) if equation[1] != 0)

    def _equation(self, entry: Ref) -> tuple[Ref, Expr]:
        shared = len(self.batch)
        inner = entry.indices[shared:]
        spare = [Index(f"#{at}", index.size) for at, index in enumerate(inner)]
        slope = derivative(self.terms, [entry.array], lambda ref: Mul(*map(Delta, ref.indices[shared:], spare)))
        return entry.array[(*self.batch, *inner)], rename(slope, dict(zip(spare, inner)))


@dataclass(frozen=True, kw_only=True)
class Newton(System):
    """Unknowns that Newton's method finds. One step of it is exact if Q is quadratic.

    Derivatives are taken along directions that the caller supplies, one array for each unknown. Good directions keep a
    badly scaled problem accurate, and respect a simplex or a symmetric matrix.
    """

    directions: tuple[Array, ...]
    axes: tuple[Index, Index]
    on_statistics: Derivatives


@dataclass(frozen=True, kw_only=True)
class Ascent(System):
    """Unknowns that take a Newton step on the likelihood itself (ECME). The terms have its slope at the old values."""


@dataclass(frozen=True, kw_only=True)
class Rotation(System):
    """One orthogonal matrix. The terms are minus the sum over its columns u_j of u_j' M_j u_j.

    M_j is `matrix`, along `rows`. If the columns differ only in a factor, that is `weights` and `matrix` is the rest.
    """

    rows: tuple[Index, Index]
    matrix: Expr
    weights: Expr | None


Update = Formula | System


class NoUpdate(Exception):
    """Why a rule does not apply, in words that can follow "because"."""
