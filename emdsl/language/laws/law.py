"""What every law can be asked, and the terms in which it answers."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import sympy
from sympy import Expr, S

from emdsl.algebra.evaluate import Positions, Values, tabulate
from emdsl.algebra.functions import Ceiling, Larger, Smaller
from emdsl.algebra.identities import bounds
from emdsl.algebra.indices import all_indices, refs, rename
from emdsl.algebra.nodes import Delta, Exceeds, Inside
from emdsl.algebra.symbols import Array, Index, Ref
from emdsl.errors import Span

Rng = np.random.Generator
Ends = np.ndarray | float
Places = Any  # which rows or cells, counted from 0: an array, a slice, or one number, which leaves that axis out
Sampler = Callable[[Places], np.ndarray]  # its draws have the places as their last axis


@dataclass(frozen=True)
class Tensor:
    """A scalar, vector or matrix expression: `body`, with one placeholder index for each axis."""

    body: Expr
    axes: tuple[Index, ...] = ()

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(axis.size for axis in self.axes)

    def at(self, *positions: Expr | int) -> Expr:
        """Returns one entry. A tensor with fewer axes is repeated along the leading positions."""
        return rename(self.body, dict(zip(reversed(self.axes), reversed(positions))))


Reader = Callable[[Tensor], Callable[[Places], np.ndarray]]  # prepares a tensor, to be read at any places


def index_over(size: Expr, *beside: Expr) -> Index:
    """Returns an index to sum with: d for a size D, and none that the expressions already use."""
    letter = size.array.name[0].lower() if isinstance(size, Ref) else "j"
    return Index(letter, size).fresh(all_indices(*beside))


@dataclass(frozen=True)
class Support:
    low: Expr = -sympy.oo
    high: Expr = sympy.oo
    whole: bool = False
    open: bool = False  # whether the bounds themselves are left out

    def contains(self, x: Expr) -> Expr:
        if self.low == self.high:
            return Delta(x, self.low)
        if (self.low, self.high) == (-sympy.oo, sympy.oo):
            return S.One
        inside = Inside(x, self.low, self.high, int(self.whole))
        return inside * Inside(x, sympy.Float(math.ulp(0)), self.high, 0) if self.open else inside

    @property
    def range(self) -> tuple[float, float]:
        return bounds(self.low)[0], bounds(self.high)[1]


POSITIVE = Support(S.Zero, sympy.oo, open=True)


@dataclass(frozen=True)
class Window:
    """The values above `low` and up to `high`."""

    low: Expr = -sympy.oo
    high: Expr = sympy.oo
    is_closed: bool = False  # whether `low` itself belongs
    is_inside: bool = False  # whether its end is a value that the law can take

    def contains(self, x: Expr) -> Expr:
        low, high = self.low, self.high
        above = Inside(x, low, sympy.oo, 0) if self.is_closed else Exceeds(x, low)
        if low == -sympy.oo or bounds(x)[0] > bounds(low)[1] or bounds(x)[0] == math.inf:
            above = S.One
        return above * (S.One if bounds(x)[1] <= bounds(high)[0] else Inside(x, -sympy.oo, high, 0))


def larger(a: Expr, b: Expr) -> Expr:
    return a if a == b or bounds(a)[0] >= bounds(b)[1] else b if bounds(b)[0] >= bounds(a)[1] else Larger(a, b)


def smaller(a: Expr, b: Expr) -> Expr:
    return a if a == b or bounds(a)[1] <= bounds(b)[0] else b if bounds(b)[1] <= bounds(a)[0] else Smaller(a, b)


def ceiling(x: Expr) -> Expr:
    """Rounds up. A const stays under its name if it is a whole number."""
    low, high = bounds(x)
    if low != high:
        return Ceiling(x)
    return x if math.isinf(low) or low % 1 == 0 else S(math.ceil(low))


@dataclass(frozen=True)
class Formal:
    """A named argument of a law."""

    name: str
    must_be_named: bool = False
    domain: Support | None = None

    @cached_property
    def symbol(self) -> Ref:
        return Array(f"#{self.name}", "param")[()]


@dataclass(frozen=True)
class Law:
    """A law with its arguments, which are expressions in parameters, data and other variables."""

    signatures: ClassVar[list[tuple[Formal, ...]]]  # the ways to call a law that the language cannot write itself

    name: str
    arguments: tuple[tuple[Formal, Tensor], ...]
    span: Span

    def __getitem__(self, name: str) -> Tensor:
        return next(value for formal, value in self.arguments if formal.name == name)

    @property
    def support(self) -> Support:
        return Support()

    @property
    def event(self) -> tuple[Expr, ...]:
        """The shape of one draw."""
        return ()

    @property
    def branches(self) -> tuple["Law", ...]:
        return (self,)

    @property
    def untruncated(self) -> "Law":
        return self

    @property
    def inputs(self) -> tuple[Ref, ...]:
        """The entries that it depends on."""
        return tuple(ref for _, value in self.arguments for ref in refs(value.body))

    def log_density(self, x: Tensor) -> Expr:
        raise NotImplementedError

    def log_mass(self, window: Window) -> Expr:
        """Returns the log of the probability of the window. Only scalar laws of numbers have one."""
        raise NotImplementedError

    def within(self, low: Expr, high: Expr) -> "Law":
        """Returns the law given that its value lies between these ends. A point that can be taken is there already."""
        return self

    def sampler(self, read: Reader, rng: Rng) -> Sampler:
        """Returns a function that draws once at each place. It raises `ValueError` if an argument is out of range."""
        raise NotImplementedError

    def shift(self, moving: Collection[Array], *column: Index) -> Expr | None:
        """Returns m if a draw is m plus a part that the `moving` arrays do not affect, and otherwise None."""
        return None if any(ref.array in moving for ref in self.inputs) else S.Zero

    def mean_formula(self, *column: Index) -> Expr | None:
        """Returns the mean of one entry, for a law that is no scalar density. A `Multinomial` has a total of one."""
        return None

    def mean(self, values: Values, at: Positions, *column: Index) -> np.ndarray:
        """Returns the mean at each place, or NaN where there is none. A law of vectors needs the `column`'s index."""
        if (formula := self.mean_formula(*column)) is not None:
            return tabulate(formula, (), values, at)
        mean = self.mean_within(-np.inf, np.inf, values, at)
        return np.where(np.isfinite(mean), mean, np.nan)

    def mean_within(self, low: Ends, high: Ends, values: Values, at: Positions) -> np.ndarray:
        """Returns the mean of the values above `low` and up to `high`: infinite where the tail is too heavy."""
        raise NotImplementedError

    def tails(
        self, low: np.ndarray, high: np.ndarray, values: Values, at: Positions, column: Index | None
    ) -> np.ndarray:
        """Returns the probabilities below and above a value or a window, as [2, place]. Each has half of that within.

        They are NaN for a law whose values have no order.
        """
        return np.full((2, len(low)), np.nan)

    def _pair(self, x: Tensor) -> tuple[Index, Index]:
        """Returns two unused indices that run over the entries of a draw."""
        beside = [x.body, *(value.body for _, value in self.arguments)]
        i = index_over(self.event[-1], *beside)
        return i, index_over(i.size, i, *beside)
