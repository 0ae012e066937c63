"""Laws that choose among other laws, by a class or by the place in a series, and the point mass that may be one."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr, S

from emdsl.algebra.evaluate import Positions, Values
from emdsl.algebra.identities import bounds
from emdsl.algebra.indices import arrays, free, holds, refs, total
from emdsl.algebra.nodes import Delta, Differs, Masked, Pick, Require
from emdsl.algebra.plates import from_row, up_to_row
from emdsl.algebra.symbols import ROW, Array, Index, Ref, lag_of
from emdsl.language.laws.law import Ends, Formal, Law, Places, Reader, Rng, Sampler, Support, Tensor, Window, index_over
from emdsl.language.laws.limits import Noiseless


class Point(Law):
    signatures = [(Formal("v"),)]

    @property
    def support(self) -> Support:
        return Support(self["v"].body, self["v"].body, whole=True)

    def log_density(self, x: Tensor) -> Expr:
        return Require(S.Zero if self.is_never else Delta(x.body, self["v"].body))

    def log_mass(self, window: Window) -> Expr:
        return Require(window.contains(self["v"].body))

    @property
    def is_never(self) -> bool:
        """Whether it lies at infinity, as the time of an event that does not come."""
        return math.isinf(bounds(self["v"].body)[0]) and len(set(bounds(self["v"].body))) == 1

    def sampler(self, read: Reader, rng: Rng) -> Sampler:
        return read(self["v"])

    def mean_formula(self, *column: Index) -> Expr:
        return self["v"].body

    def mean_within(self, low: Ends, high: Ends, values: Values, at: Positions) -> np.ndarray:
        return self.mean(values, at)

    def tails(
        self, low: np.ndarray, high: np.ndarray, values: Values, at: Positions, column: Index | None
    ) -> np.ndarray:
        point = self.mean(values, at)
        above = np.where(point > high, 1, np.where((point > low) | (point == high), 0.5, 0 * low))
        return np.array([1 - above, above])


@dataclass(frozen=True)
class Cases(Law):
    """One of several laws, as the selector says, counted from 1."""

    selector: Expr
    options: tuple[Law, ...]

    @property
    def branches(self) -> tuple[Law, ...]:
        return tuple(branch for option in self.options for branch in option.branches)

    @property
    def support(self) -> Support:
        """The smallest interval around the supports of the branches."""
        supports = {branch.support for branch in self.branches if not (isinstance(branch, Point) and branch.is_never)}
        supports = supports or {self.branches[0].support}
        if len(supports) == 1:
            return supports.pop()
        # Of two edges that reach equally far, one that is the same in all rows holds the other.
        low = min((s.low for s in supports), key=lambda edge: (bounds(edge)[0], bool(free(edge)), str(edge)))
        high = max((s.high for s in supports), key=lambda edge: (bounds(edge)[1], not free(edge), str(edge)))
        return Support(low, high, all(s.whole for s in supports))

    @property
    def event(self) -> tuple[Expr, ...]:
        return max((option.event for option in self.options), key=len)

    @property
    def inputs(self) -> tuple[Ref, ...]:
        return *refs(self.selector), *(ref for option in self.options for ref in option.inputs)

    def log_density(self, x: Tensor) -> Expr:
        return Pick(self.selector, *(self._log_density_of(option, x) for option in self.options))

    def log_mass(self, window: Window) -> Expr:
        windows = (replace(window, is_inside=window.is_inside and law.support == self.support) for law in self.options)
        return Pick(self.selector, *(law.log_mass(window) for law, window in zip(self.options, windows)))

    def _log_density_of(self, option: Law, x: Tensor) -> Expr:
        if len(option.event) < len(x.axes):  # a scalar law stands for independent entries
            i = index_over(x.shape[0], x.body)
            return total(self._log_density_of(option, Tensor(x.at(i))), i)
        # Beside a point mass, a density has no probability of giving that very point.
        atoms = [branch["v"].body for branch in self.branches if isinstance(branch, Point) and not branch.is_never]
        is_density = not x.axes and not any(branch.support.whole for branch in option.branches)
        apart = sympy.Add(*(Require(Differs(x.body, atom)) for atom in atoms if is_density))
        if isinstance(option, Point | Cases) or option.support == self.support:
            return apart + option.log_density(x)
        possible = option.support.contains(x.body)
        return apart + Require(possible) + Masked(possible, option.log_density(x))

    def within(self, low: Expr, high: Expr) -> Law:
        return replace(self, options=tuple(option.within(low, high) for option in self.options))

    def sampler(self, read: Reader, rng: Rng) -> Sampler:
        event = [int(read(Tensor(size))(0)) for size in self.event]
        selector = read(Tensor(self.selector))

        def of_option(option: Law) -> Sampler:
            sampler = option.sampler(read, rng)
            if len(option.event) == len(event):
                return sampler
            return lambda places: np.stack([sampler(places) for _ in range(event[0])])

        samplers = list(map(of_option, self.options))

        def draw(places: Places) -> np.ndarray:
            chosen = selector(places)
            if isinstance(places, int):
                return samplers[int(chosen) - 1](places)
            draws = np.full((*event, len(chosen)), np.nan)
            for number, sampler in enumerate(samplers, 1):
                if (takes := chosen == number).any():
                    draws[..., takes] = sampler(places[takes])
            return draws

        return draw

    def shift(self, moving: Collection[Array], *column: Index) -> Expr | None:
        shifts = [option.shift(moving, *column) for option in self.options]
        return None if None in shifts or holds(self.selector, *moving) else Pick(self.selector, *shifts)


@dataclass(frozen=True)
class Evolving(Law):
    """The law of a continuous state: one law for the rows of a series that lack their past, and one for the rest."""

    first: Law
    later: Law

    @property
    def branches(self) -> tuple[Law, ...]:
        return *self.first.branches, *self.later.branches

    @property
    def event(self) -> tuple[Expr, ...]:
        return min(self.first.event, self.later.event, key=len)

    @property
    def inputs(self) -> tuple[Ref, ...]:
        return *self.first.inputs, *self.later.inputs

    @property
    def opening(self) -> int:
        """The number of rows that have the first law."""
        return max([1, *map(lag_of, self.later.inputs)])

    @property
    def as_cases(self) -> Cases:
        return Cases(self.name, (), self.span, 1 + from_row(self.opening), (self.first, self.later))

    @cached_property
    def has_noise(self) -> Expr:
        """The condition on a row's data that its step has a variance, as q * dt has unless dt is zero."""
        if isinstance(self.later, Noiseless):
            return S.One
        spreads = [value.body for formal, value in self.later.arguments if formal.name in ("sd", "var", "cov")]
        zeros = (part for spread in spreads for part in _data_in(spread) if spread.xreplace({part: S.Zero}) == 0)
        return sympy.Mul(*{Differs(part, 0) for part in zeros if not isinstance(part, sympy.exp)})

    def log_density(self, x: Tensor) -> Expr:
        """A step with no variance is certain, and has no term."""
        first, later = up_to_row(self.opening), from_row(self.opening) * self.has_noise
        return Masked(first, self.first.log_density(x)) + Masked(later, self.later.log_density(x))

    def sampler(self, read: Reader, rng: Rng) -> Sampler:
        return self.as_cases.sampler(read, rng)

    def shift(self, moving: Collection[Array], *column: Index) -> Expr | None:
        return self.as_cases.shift(moving, *column)


def _data_in(expr: Expr) -> Iterator[Expr]:
    """Yields the largest parts that are one number for each row, and that no unknown enters."""
    if free(expr) == {ROW} and not arrays(expr, "param", "latent"):
        yield expr.base if isinstance(expr, sympy.Pow) and expr.exp.is_positive else expr
    elif not isinstance(expr, Ref):
        yield from (part for child in expr.args for part in _data_in(child))
