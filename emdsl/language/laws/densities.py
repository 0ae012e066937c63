"""Scalar laws that are given by a formula, whether built in or typed by the user, and their truncations."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import sympy
from scipy.special import softmax
from sympy import Add, Expr, S

from emdsl.algebra.calculus import degree, derivative
from emdsl.algebra.evaluate import Positions, Values, evaluate, tabulate
from emdsl.algebra.functions import Log
from emdsl.algebra.identities import bounds, guarded_count, tidy
from emdsl.algebra.indices import arrays, free, holds, total
from emdsl.algebra.measures import Formulas, in_numbers
from emdsl.algebra.nodes import Masked, Require
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import Array, Index, Ref
from emdsl.errors import Span
from emdsl.language.laws.grids import as_function, crossing, mass
from emdsl.language.laws.integrals import interval_log_masses, interval_means
from emdsl.language.laws.law import (
    Ends,
    Formal,
    Law,
    Places,
    Reader,
    Rng,
    Sampler,
    Support,
    Tensor,
    Window,
    ceiling,
    larger,
    smaller,
)
from emdsl.language.laws.prelude import BuiltIn
from emdsl.numerics.intervals import Measure

GRID_POINTS = 2**19  # in hand at a time
REDRAWS = 40  # of a value outside the bounds of a truncation
LOG_KEPT = Array("#log kept", "const")


@dataclass(frozen=True)
class Distribution:
    """A scalar density as the prelude or the user typed it, over placeholders."""

    name: str
    x: Formal
    formals: tuple[Formal, ...]
    support: Support
    log_density: Expr
    cdf: Expr | None
    span: Span
    built_in: BuiltIn | None
    consts: Mapping[Array, np.ndarray] = field(compare=False)

    @property
    def is_angle(self) -> bool:
        return self.built_in is not None and self.built_in.is_angle

    @cached_property
    def location(self) -> Formal | None:
        """The argument that only moves the density along the line, if one does."""
        if self.support != Support() or self.is_angle:
            return None
        x = self.x.symbol
        moved = {formal: self.log_density.xreplace({x: x + formal.symbol}) for formal in self.formals}
        return next((formal for formal in moved if not holds(moved[formal], formal.symbol.array)), None)

    @cached_property
    def formulas(self) -> Formulas:
        """The formulas with no const and no index, so that code can call them at any value."""
        domains = {self.x: self.support} | {formal: formal.domain or Support() for formal in self.formals}
        # Logs of products come apart only where the factors' signs are known.
        signed = {
            formal.symbol: Array(formal.symbol.array.name, "param", *domain.range)[()]
            for formal, domain in domains.items()
        }
        x, *arguments = signed.values()

        def plain(expr: Expr) -> Expr:
            return in_numbers(expr, self.consts).xreplace(signed)

        return Formulas(
            name=self.name,
            x=x,
            arguments=tuple(arguments),
            support=(plain(self.support.low), plain(self.support.high)),
            is_whole=self.support.whole,
            log_density=plain(self.log_density),
            cdf=None if self.cdf is None else plain(self.cdf),
        )

    def inverted(self, rng: Rng, arguments: list[np.ndarray], kept: np.ndarray) -> np.ndarray:
        """Draws by inverting the distribution function, which is laid on a fine grid for each set of arguments.

        `kept` is [3, draw]: the bounds of a truncation, and the log of the probability between them.
        """
        sets, which = np.unique([*arguments, *kept], axis=1, return_inverse=True)
        has_many = sets.shape[1] >= 200
        if has_many and (solved := self._solved(rng, arguments, kept)) is not None:
            return solved
        order = np.argsort(which, kind="stable")
        places_of = np.split(order, np.flatnonzero(np.diff(which[order])) + 1)
        cells = 1000 if has_many else 20_000
        draws, step = np.empty(len(which)), GRID_POINTS // cells
        for start in range(0, sets.shape[1], step):
            edges, totals = self._cumulative(sets[:, start : start + step], cells)
            for places, points, below in zip(places_of[start : start + step], edges.T, totals.T):
                draws[places] = np.interp(rng.random(len(places)) * below[-1], below, points)
        return np.floor(draws) if self.support.whole else draws

    @np.errstate(all="ignore")
    def _solved(self, rng: Rng, arguments: list[np.ndarray], kept: np.ndarray) -> np.ndarray | None:
        """Draws by solving for the cdf's formula, which spares a grid for each draw. None if that does not work."""
        if self.cdf is None or self.support.whole:
            return None
        known = {**self.consts} | {formal.symbol.array: line for formal, line in zip(self.formals, arguments)}
        cdf, (lower, upper), share = as_function(self.cdf, self.x.symbol.array, known), kept[:2], np.exp(kept[2])
        low, high = (evaluate(end, known) + 0 * share for end in (self.support.low, self.support.high))
        chances = np.where(lower > low, cdf(lower), 0) + share * rng.random(len(share))
        draws = crossing(cdf, chances, np.maximum(low, lower), np.minimum(high, upper))
        # Far in a tail the formula has too few digits to tell the draws apart.
        return draws if (np.abs(cdf(draws) - chances) + 1e-16 < 1e-8 * share).all() else None

    def _cumulative(self, sets: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the edges of a grid's cells and the probability below each, as [edge, set]."""
        (*arguments, lower, upper, log_kept), support = sets, self.support
        known = {**self.consts, LOG_KEPT: log_kept} | {f.symbol.array: line for f, line in zip(self.formals, arguments)}
        low, high = np.maximum(evaluate(support.low, known), lower), np.minimum(evaluate(support.high, known), upper)
        log_density = as_function(tidy(self.log_density) - LOG_KEPT[()], self.x.symbol.array, known)
        edges, shares = mass(log_density, low, high, support.whole, cells)
        if not support.whole:  # if a density has no bound at its upper end, some mass lies within rounding of that end
            shares[-1] += np.isclose(edges[-1], high, 1e-12, 0) * (1 - shares.sum(0)).clip(0)
        totals = np.cumsum(np.pad(shares, ((1, 0), (0, 0))), 0)
        if not (np.abs(totals[-1] - 1) < 0.02).all():
            raise ValueError(f"{self.name} does not integrate to one there")
        # A count owns the cell above it, and a density may lack its very end.
        return np.minimum(edges, high + 1 if support.whole else np.nextafter(high, -np.inf)), totals


class Integrable(Law):
    """A scalar density, whole or truncated, whose means and tails can be found numerically."""

    def _table(self, low: Ends, high: Ends, values: Values, at: Positions) -> tuple[Measure, np.ndarray]:
        """Returns the measure and its input: the two ends, within any truncation, and then the arguments."""
        raise NotImplementedError

    @np.errstate(all="ignore")
    def mean_within(self, low: Ends, high: Ends, values: Values, at: Positions) -> np.ndarray:
        return interval_means(*self._table(low, high, values, at))

    @np.errstate(all="ignore")
    def tails(
        self, low: np.ndarray, high: np.ndarray, values: Values, at: Positions, column: Index | None
    ) -> np.ndarray:
        def log_mass(start: Ends, end: Ends) -> np.ndarray:
            return interval_log_masses(*self._table(start, end, values, at))

        low = np.where((low == high) & self.support.whole, np.ceil(low) - 1, low)
        below, within, above = softmax([log_mass(-np.inf, low), log_mass(low, high), log_mass(high, np.inf)], 0)
        return np.where(np.isnan(low), np.nan, [below + within / 2, above + within / 2])


def _kept_to(support: Support, x: Expr, log_density: Expr) -> Expr:
    """Makes a density zero outside a support that a latent moves. Any other is checked as the rows are read."""
    if not any(arrays(edge, "latent") for edge in (support.low, support.high)):
        return log_density
    return Require(support.contains(x)) + Masked(support.contains(x), log_density)


def _may_vanish(expr: Expr) -> bool:
    """Tells whether the expression is zero, or may be so in some class. A parameter that a class picks is not."""
    if isinstance(expr, Ref):
        return expr.array.role == "latent"
    return expr == 0 or any(map(_may_vanish, expr.args))


@dataclass(frozen=True)
class Density(Integrable):
    distribution: Distribution

    def _fill(self, expr: Expr, x: Expr = S.Zero) -> Expr:
        """Puts the arguments and `x` in place of the distribution's placeholders."""
        actual = {formal.symbol: value.body for formal, value in self.arguments}
        actual[self.distribution.x.symbol] = x
        for power in expr.atoms(sympy.Pow):
            base, exponent = (part.xreplace(actual) for part in power.args)
            if _may_vanish(base) and (guarded := guarded_count(exponent)) != exponent:
                actual[power] = base**guarded
        return expr.xreplace(actual)

    @property
    def support(self) -> Support:
        declared = self.distribution.support
        return replace(declared, low=self._fill(declared.low), high=self._fill(declared.high))

    def log_density(self, x: Tensor) -> Expr:
        formula = self._fill(self.distribution.log_density, x.body)
        is_counted = self.distribution.built_in and self.support.whole  # its factorials make it zero outside
        return total(formula if is_counted else _kept_to(self.support, x.body, formula), *x.axes)

    def _slopes(self, x: Ref) -> tuple[Expr, Expr] | None:
        """Returns the log-density's first two derivatives at zero, if it is a quadratic on the whole line."""
        log_density = tidy(self.log_density(Tensor(x)))
        if self.support != Support() or degree(log_density, [x.array]) != 2:
            return None
        first = derivative(log_density, [x.array], lambda _: S.One)
        return first.xreplace({x: S.Zero}), derivative(first, [x.array], lambda _: S.One)

    def centre(self, x: Ref) -> Expr | None:
        """Returns the mean, if the density of `x` is normal."""
        return -slopes[0] / slopes[1] if (slopes := self._slopes(x)) else None

    def scale(self, x: Ref) -> Expr | None:
        """Returns the standard deviation, if the density of `x` is normal."""
        return tidy(1 / sympy.sqrt(-slopes[1])) if (slopes := self._slopes(x)) else None

    def log_mass(self, window: Window) -> Expr:
        support, (first, last) = self.support, self.support.range
        low = ceiling(window.low) - 1 if support.whole and window.is_closed else window.low
        low = -sympy.oo if bounds(low)[1] <= first - support.whole else low
        high = sympy.oo if bounds(window.high)[0] >= last else window.high
        if (low, high) == (-sympy.oo, sympy.oo):
            return S.Zero
        if sympy.oo in (-low, high) and (tail := self._tail(low, high, window.is_inside)) is not None:
            return tail
        if support.whole and high == sympy.oo and bounds(low) == bounds(support.low) == (first, first):
            return Log(1 - sympy.exp(tidy(self.log_density(Tensor(S(int(first)))))))
        return self.distribution.formulas.log_mass()(low, high, *(value.body for _, value in self.arguments))

    def _tail(self, low: Expr, high: Expr, is_inside: bool) -> Expr | None:
        """Returns a tail's formula, if that holds wherever the end may be. It can be taken apart, as a density is."""
        support, (first, last) = self.support, self.support.range
        end = low if high == sympy.oo else high
        if end is low and last == math.inf and not support.whole and not is_inside:
            end = larger(low, support.low)
        lowest, highest = bounds(end)
        is_within = not free(support.low + support.high) and first <= lowest and highest <= last
        is_value = not support.whole or lowest == highest and lowest % 1 == 0
        formulas = self.distribution.formulas
        tail = formulas.plain_tail(is_upper=high == sympy.oo)
        if tail is None or not (is_inside or is_within and is_value):
            return None
        arguments = dict(zip(formulas.arguments, (value.body for _, value in self.arguments)))
        return tail.xreplace({formulas.x: end} | arguments)

    def within(self, low: Expr, high: Expr) -> Law:
        return Truncated(self.name, self.arguments, self.span, self, low, high)

    def sampler(self, read: Reader, rng: Rng) -> Sampler:
        arguments = [read(value) for _, value in self.arguments]
        if built_in := self.distribution.built_in:
            return lambda places: built_in.draw(rng, *[argument(places) for argument in arguments])

        def draw(places: Places) -> np.ndarray:
            line = np.atleast_1d(places)
            everything = np.broadcast_to([[-np.inf], [np.inf], [0]], (3, len(line)))
            draws = self.distribution.inverted(rng, [argument(line) for argument in arguments], everything)
            return draws.reshape(np.shape(places))

        return draw

    def shift(self, moving: Collection[Array], *column: Index) -> Expr | None:
        affected = {formal: value.body for formal, value in self.arguments if holds(value.body, *moving)}
        return Add(*affected.values()) if affected.keys() <= {self.distribution.location} else None

    @np.errstate(all="ignore")
    def mean(self, values: Values, at: Positions, *column: Index) -> np.ndarray:
        if built_in := self.distribution.built_in:
            return built_in.mean(*(tabulate(value.body, (), values, at) for _, value in self.arguments))
        return super().mean(values, at)

    def tails(
        self, low: np.ndarray, high: np.ndarray, values: Values, at: Positions, column: Index | None
    ) -> np.ndarray:
        if self.distribution.is_angle:
            return np.full((2, len(low)), np.nan)
        return super().tails(low, high, values, at, column)

    def _table(self, low: Ends, high: Ends, values: Values, at: Positions) -> tuple[Measure, np.ndarray]:
        arguments = (tabulate(value.body, (), values, at) for _, value in self.arguments)
        _, *table = np.broadcast_arrays(next(iter(at.values())), low, high, *arguments)
        return self.distribution.formulas.measure(), np.array(table, float)


@dataclass(frozen=True)
class Truncated(Integrable):
    """A density kept between two bounds. Its arguments are the density's, and then the bounds that it has."""

    inner: Density
    lower: Expr
    upper: Expr

    @property
    def support(self) -> Support:
        full, lower, upper = self.inner.support, self.lower, self.upper
        if full.whole:  # as a latent it needs a first value that is a number
            lower = S(math.ceil(first)) if (first := bounds(lower)[0]) == bounds(lower)[1] > -math.inf else lower
            upper = upper if free(upper) else -ceiling(-upper)
        low = larger(full.low, lower)
        return Support(low, smaller(full.high, upper), full.whole, full.open and low == full.low)

    @property
    def untruncated(self) -> Law:
        return self.inner

    @property
    def log_kept(self) -> Expr:
        return self.inner.log_mass(Window(self.lower, self.upper, is_closed=True))

    def log_density(self, x: Tensor) -> Expr:
        formula = self.inner.log_density(Tensor(x.body)) - self.log_kept
        return total(_kept_to(self.support, x.body, formula), *x.axes)

    def narrowed(self, window: Window) -> Window:
        """Returns the part of the window that lies between the bounds."""
        high = smaller(window.high, self.upper)
        if window.is_inside:
            return replace(window, high=high)
        is_shifted = self.support.whole and not window.is_closed
        lower = ceiling(self.lower) - 1 if is_shifted else self.lower
        return Window(larger(window.low, lower), high, window.is_closed)

    def log_mass(self, window: Window) -> Expr:
        return self.inner.log_mass(self.narrowed(window)) - self.log_kept

    def within(self, low: Expr, high: Expr) -> Law:
        return replace(self, lower=larger(low, self.lower), upper=smaller(high, self.upper))

    def sampler(self, read: Reader, rng: Rng) -> Sampler:
        """Draws outside the bounds are made again. Where few fall inside, the density is inverted."""
        support, distribution = self.support, self.inner.distribution
        lower, upper, log_kept = (read(Tensor(e)) for e in (support.low, support.high, stable(tidy(self.log_kept))))
        arguments, untruncated = [read(value) for _, value in self.inner.arguments], self.inner.sampler(read, rng)

        def draw(places: Places) -> np.ndarray:
            line = np.atleast_1d(places)
            low, high, draws, left = lower(line), upper(line), np.empty(len(line)), np.arange(len(line))
            for _ in range(REDRAWS if distribution.built_in else 0):
                draws[left] = untruncated(line[left])
                if not len(left := left[(draws[left] < low[left]) | (draws[left] > high[left])]):
                    break
            if len(left):
                low, high = (np.ceil(low), np.floor(high)) if support.whole else (low, high)
                kept = np.array([low[left], high[left], log_kept(line[left])])
                draws[left] = distribution.inverted(rng, [argument(line[left]) for argument in arguments], kept)
            return draws.reshape(np.shape(places))

        return draw

    def _table(self, low: Ends, high: Ends, values: Values, at: Positions) -> tuple[Measure, np.ndarray]:
        lower, upper = (tabulate(end, (), values, at) for end in (self.lower, self.upper))
        lower = np.ceil(lower) - 1 if self.support.whole else lower
        return self.inner._table(np.maximum(low, lower), np.minimum(high, upper), values, at)
