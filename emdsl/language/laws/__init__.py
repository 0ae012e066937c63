"""What stands to the right of a `~`. To the derivation a law is only its log-density and its support."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr, S

from emdsl.algebra.functions import Ceiling, Larger, Log, LogGamma, Logistic, Smaller
from emdsl.algebra.identities import bounds, guarded_count, tidy
from emdsl.algebra.indices import all_indices, arrays, free, rename, total
from emdsl.algebra.measures import Formulas, in_numbers
from emdsl.algebra.nodes import Delta, Differs, Exceeds, Form, Inside, Inverse, LogDet, Masked, Pick, Require
from emdsl.algebra.normal import LogPhi
from emdsl.algebra.plates import FIRST, LATER
from emdsl.algebra.symbols import ROW, Array, Index, Ref
from emdsl.errors import Span


@dataclass(frozen=True)
class Tensor:
    """A scalar, vector or matrix expression: `body`, with one placeholder index for each axis."""

    body: Expr
    axes: tuple[Index, ...] = ()

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(axis.size for axis in self.axes)

    def at(self, *positions: Expr | int) -> Expr:
        """One entry. A tensor with fewer axes is repeated along the leading positions."""
        return rename(self.body, dict(zip(reversed(self.axes), reversed(positions))))


def index_over(size: Expr, *beside: Expr) -> Index:
    """An index to sum with: d for a size D, and none that the expressions already use."""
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
    """A const stays under its name if it is a whole number."""
    low, high = bounds(x)
    if low != high:
        return Ceiling(x)
    return x if math.isinf(low) or low % 1 == 0 else S(math.ceil(low))


@dataclass(frozen=True)
class Formal:
    name: str
    must_be_named: bool = False
    domain: Support | None = None

    @property
    def symbol(self) -> Ref:
        return Array(f"#{self.name}", "param")[()]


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
    built_in: bool
    consts: Mapping[Array, np.ndarray] = field(compare=False)

    @cached_property
    def formulas(self) -> Formulas:
        """With no const and no index, so that code can call them at any value."""
        domains = {self.x: self.support} | {formal: formal.domain or Support() for formal in self.formals}
        # Logs of products come apart only where the factors' signs are known.
        signed = {
            own.symbol: Array(own.symbol.array.name, "param", *domain.range)[()] for own, domain in domains.items()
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


@dataclass(frozen=True)
class Law:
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

    def log_density(self, x: Tensor) -> Expr:
        raise NotImplementedError

    def log_mass(self, window: Window) -> Expr:
        """The log of its probability of those values. Only scalar laws of numbers have one."""
        raise NotImplementedError

    def _pair(self, x: Tensor) -> tuple[Index, Index]:
        beside = [x.body, *(value.body for _, value in self.arguments)]
        i = index_over(self.event[-1], *beside)
        return i, index_over(i.size, i, *beside)


def _may_vanish(expr: Expr) -> bool:
    """Whether it is zero, or may be so in some class. A parameter that a class picks is not."""
    if isinstance(expr, Ref):
        return expr.array.role == "latent"
    return expr == 0 or any(map(_may_vanish, expr.args))


@dataclass(frozen=True)
class Density(Law):
    distribution: Distribution

    def _fill(self, expr: Expr, x: Expr = S.Zero) -> Expr:
        actual = {formal.symbol: value.body for formal, value in self.arguments}
        actual[self.distribution.x.symbol] = x
        for power in expr.atoms(sympy.Pow):
            base, exponent = (own.xreplace(actual) for own in power.args)
            if _may_vanish(base) and (guarded := guarded_count(exponent)) != exponent:
                actual[power] = base**guarded
        return expr.xreplace(actual)

    @property
    def support(self) -> Support:
        own = self.distribution.support
        return Support(self._fill(own.low), self._fill(own.high), own.whole, own.open)

    def log_density(self, x: Tensor) -> Expr:
        return total(self._fill(self.distribution.log_density, x.body), *x.axes)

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
        """By its formula, if that holds wherever the end may be. It can then be taken apart, as a density is."""
        support, (first, last) = self.support, self.support.range
        end = low if high == sympy.oo else high
        if end is low and last == math.inf and not support.whole and not is_inside:
            end = larger(low, support.low)
        lowest, highest = bounds(end)
        is_within = not free(support.low + support.high) and first <= lowest and highest <= last
        is_value = not support.whole or lowest == highest and lowest % 1 == 0
        own = self.distribution.formulas
        if (tail := own.plain_tail(is_upper=high == sympy.oo)) is None or not (is_inside or is_within and is_value):
            return None
        return tail.xreplace(dict(zip((own.x, *own.arguments), (end, *(value.body for _, value in self.arguments)))))


@dataclass(frozen=True)
class Truncated(Law):
    """A density kept between two bounds. Its arguments are the density's, and then the bounds that it has."""

    inner: Density
    lower: Expr
    upper: Expr

    @property
    def support(self) -> Support:
        own, lower, upper = self.inner.support, self.lower, self.upper
        if own.whole:  # as a latent it needs a first value that is a number
            lower = S(math.ceil(first)) if (first := bounds(lower)[0]) == bounds(lower)[1] > -math.inf else lower
            upper = upper if free(upper) else -ceiling(-upper)
        low = larger(own.low, lower)
        return Support(low, smaller(own.high, upper), own.whole, own.open and low == own.low)

    @property
    def untruncated(self) -> Law:
        return self.inner

    @property
    def log_kept(self) -> Expr:
        return self.inner.log_mass(Window(self.lower, self.upper, is_closed=True))

    def log_density(self, x: Tensor) -> Expr:
        return total(self.inner.log_density(Tensor(x.body)) - self.log_kept, *x.axes)

    def narrowed(self, window: Window) -> Window:
        """To the bounds."""
        high = smaller(window.high, self.upper)
        if window.is_inside:
            return replace(window, high=high)
        is_shifted = self.support.whole and not window.is_closed
        lower = ceiling(self.lower) - 1 if is_shifted else self.lower
        return Window(larger(window.low, lower), high, window.is_closed)

    def log_mass(self, window: Window) -> Expr:
        return self.inner.log_mass(self.narrowed(window)) - self.log_kept


class Categorical(Law):
    @property
    def support(self) -> Support:
        return Support(S.One, self["p"].shape[0], whole=True)

    def log_density(self, x: Tensor) -> Expr:
        c = index_over(self["p"].shape[0], x.body, self["p"].body)
        return total(Delta(x.body, c) * Log(self["p"].at(c)), c)


@dataclass(frozen=True)
class Ordinal(Categorical):
    """P(x <= c) = F(cuts[c] - eta), for a distribution function F that is symmetric about zero."""

    levels: Expr  # one more than the cuts

    def cdf(self, t: Expr) -> Expr:
        raise NotImplementedError

    def log_odds(self, t: Expr) -> Expr:
        return Log(self.cdf(t)) - Log(self.cdf(-t))

    def __getitem__(self, name: str) -> Tensor:
        return self._probabilities if name == "p" else super().__getitem__(name)

    @cached_property
    def _probabilities(self) -> Tensor:
        c, eta = Index("#level", self.levels), self["eta"].body
        if self.levels.is_Integer:
            below = [S.Zero, *(self.cdf(self["cuts"].at(j) - eta) for j in range(1, self.levels)), S.One]
            return Tensor(Pick(c, *(b - a for a, b in itertools.pairwise(below))), (c,))
        lower, upper = (Masked(Differs(c, end), self.cdf(cut - eta)) for end, cut in self._cuts_around(c))
        return Tensor(Delta(c, self.levels) + upper - lower, (c,))

    def _cuts_around(self, x: Expr) -> list[tuple[Expr, Expr]]:
        """The one below a level and the one above, each after the level that has none."""
        j = index_over(self["cuts"].shape[0], x, self["cuts"].body, self["eta"].body)
        return [(end, total(Delta(x, at) * self["cuts"].at(j), j)) for end, at in ((S.One, j + 1), (self.levels, j))]

    def log_density(self, x: Tensor) -> Expr:
        """F(b) - F(a) is F(b) F(-a) (1 - odds(a) / odds(b)), which keeps its digits in both tails."""
        (has_lower, a), (has_upper, b) = (
            (Differs(x.body, end), cut - self["eta"].body) for end, cut in self._cuts_around(x.body)
        )
        between = Log(1 - sympy.exp(self.log_odds(a) - self.log_odds(b)))
        tails = Masked(has_upper, Log(self.cdf(b))) + Masked(has_lower, Log(self.cdf(-a)))
        return tails + Masked(has_lower * has_upper, between)


class OrderedLogistic(Ordinal):
    def cdf(self, t: Expr) -> Expr:
        return Logistic(t)

    def log_odds(self, t: Expr) -> Expr:
        return t


class OrderedProbit(Ordinal):
    def cdf(self, t: Expr) -> Expr:
        return sympy.exp(LogPhi(t))


class Multinomial(Law):
    @property
    def support(self) -> Support:
        return Support(S.Zero, sympy.oo, whole=True)

    @property
    def event(self) -> tuple[Expr, ...]:
        return self["p"].shape

    def log_density(self, x: Tensor) -> Expr:
        c, _ = self._pair(x)
        ways = LogGamma(total(x.at(c), c) + 1) - total(LogGamma(x.at(c) + 1), c)
        return ways + total(x.at(c) * Log(self["p"].at(c)), c)


class Box(Law):
    """Uniform between two corners."""

    @property
    def event(self) -> tuple[Expr, ...]:
        return self["a"].shape

    def log_density(self, x: Tensor) -> Expr:
        i, _ = self._pair(x)
        low, high = self["a"].at(i), self["b"].at(i)
        return total(Require(Inside(x.at(i), low, high, 0)) - Log(high - low), i)


class Point(Law):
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


@dataclass(frozen=True)
class Cases(Law):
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

    def log_density(self, x: Tensor) -> Expr:
        return Pick(self.selector, *(self._of(option, x) for option in self.options))

    def log_mass(self, window: Window) -> Expr:
        own = (replace(window, is_inside=window.is_inside and law.support == self.support) for law in self.options)
        return Pick(self.selector, *(law.log_mass(window) for law, window in zip(self.options, own)))

    def _of(self, option: Law, x: Tensor) -> Expr:
        if len(option.event) < len(x.axes):  # a scalar law stands for independent entries
            i = index_over(x.shape[0], x.body)
            return total(self._of(option, Tensor(x.at(i))), i)
        # Beside a point mass, a density has no probability of giving that very point.
        atoms = [branch["v"].body for branch in self.branches if isinstance(branch, Point) and not branch.is_never]
        is_density = not x.axes and not any(branch.support.whole for branch in option.branches)
        apart = sympy.Add(*(Require(Differs(x.body, atom)) for atom in atoms if is_density))
        if isinstance(option, Point | Cases) or option.support == self.support:
            return apart + option.log_density(x)
        possible = option.support.contains(x.body)
        return apart + Require(possible) + Masked(possible, option.log_density(x))


class MvNormal(Law):
    @property
    def event(self) -> tuple[Expr, ...]:
        return self.arguments[1][1].shape[:1]

    def log_density(self, x: Tensor) -> Expr:
        i, j = self._pair(x)
        formal, matrix = self.arguments[1][0], self.arguments[1][1].at(i, j)
        metric, sign = (matrix, 1) if formal.name == "precision" else (Inverse(matrix, i, j, i, j), -1)
        distance = Form(x.at(i) - self["mean"].at(i), metric, i, j)
        return -i.size * Log(2 * sympy.pi) / 2 + sign * LogDet(matrix, i, j) / 2 - distance / 2


class Dirichlet(Law):
    @property
    def support(self) -> Support:
        return Support(S.Zero, S.One)

    @property
    def event(self) -> tuple[Expr, ...]:
        return self["alpha"].shape

    def log_density(self, x: Tensor, slots: Tensor | None = None) -> Expr:
        """`slots` is 0 where a column lacks a level, and 1 elsewhere."""
        c, _ = self._pair(x)
        alpha, used = self["alpha"].at(c), slots.at(c) if slots else S.One
        constant = LogGamma(total(used * alpha, c)) - total(used * LogGamma(alpha), c)
        return constant + total(used * (alpha - 1) * Log(x.at(c)), c)


class InverseWishart(Law):
    @property
    def event(self) -> tuple[Expr, ...]:
        return self["scale"].shape

    def log_density(self, x: Tensor) -> Expr:
        i, j = self._pair(x)
        df, scale, size = self["df"].body, self["scale"].at(i, j), i.size
        log_gamma = size * (size - 1) * Log(sympy.pi) / 4 + total(LogGamma((df + 1 - i) / 2), i)
        constant = df * (LogDet(scale, i, j) - size * Log(2)) / 2 - log_gamma
        trace = total(scale * Inverse(x.at(i, j), i, j, i, j), i, j)
        return constant - (df + size + 1) * LogDet(x.at(i, j), i, j) / 2 - trace / 2


@dataclass(frozen=True)
class Evolving(Law):
    """Of a continuous state: one law for the first row of a series, and one for each later row."""

    first: Law
    later: Law

    @property
    def branches(self) -> tuple[Law, ...]:
        return *self.first.branches, *self.later.branches

    @property
    def event(self) -> tuple[Expr, ...]:
        return min(self.first.event, self.later.event, key=len)

    @cached_property
    def has_noise(self) -> Expr:
        """The condition on a row's data that its step has a variance, as q * dt has unless dt is zero."""
        spreads = [value.body for formal, value in self.later.arguments if formal.name in ("sd", "var", "cov")]
        zeros = (part for spread in spreads for part in _data_in(spread) if spread.xreplace({part: S.Zero}) == 0)
        return sympy.Mul(*{Differs(part, 0) for part in zeros if not isinstance(part, sympy.exp)})

    def log_density(self, x: Tensor) -> Expr:
        """A step with no variance is certain, and has no term."""
        return Masked(FIRST, self.first.log_density(x)) + Masked(LATER * self.has_noise, self.later.log_density(x))


def _data_in(expr: Expr) -> Iterator[Expr]:
    """Yields the largest parts that are one number for each row, and that no unknown enters."""
    if free(expr) == {ROW} and not arrays(expr, "param", "latent"):
        yield expr.base if isinstance(expr, sympy.Pow) and expr.exp.is_positive else expr
    elif not isinstance(expr, Ref):
        yield from (part for child in expr.args for part in _data_in(child))


class Markov(Law):
    """Of a discrete state. It has a start and a transition in place of one log-density."""

    @property
    def support(self) -> Support:
        return Support(S.One, self["start"].shape[0], whole=True)
