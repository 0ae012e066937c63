"""What stands to the right of a `~`. To the derivation a law is only its log-density and its support."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import sympy
from sympy import Expr, S

from emdsl.algebra.functions import Log, LogGamma, Logistic, LogPhi
from emdsl.algebra.identities import bounds
from emdsl.algebra.indices import all_indices, free, rename, total
from emdsl.algebra.nodes import Delta, Differs, Form, Inside, Inverse, LogDet, Masked, Pick, Require
from emdsl.algebra.symbols import Array, Index, Ref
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
    span: Span
    built_in: bool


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

    def log_density(self, x: Tensor) -> Expr:
        raise NotImplementedError

    def _pair(self, x: Tensor) -> tuple[Index, Index]:
        beside = [x.body, *(value.body for _, value in self.arguments)]
        i = index_over(self.event[-1], *beside)
        return i, index_over(i.size, i, *beside)


@dataclass(frozen=True)
class Density(Law):
    distribution: Distribution

    def _fill(self, expr: Expr, x: Expr = S.Zero) -> Expr:
        actual = {formal.symbol: value.body for formal, value in self.arguments}
        return expr.xreplace(actual | {self.distribution.x.symbol: x})

    @property
    def support(self) -> Support:
        own = self.distribution.support
        return Support(self._fill(own.low), self._fill(own.high), own.whole, own.open)

    def log_density(self, x: Tensor) -> Expr:
        return total(self._fill(self.distribution.log_density, x.body), *x.axes)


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
        return Require(Delta(x.body, self["v"].body))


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
        supports = {branch.support for branch in self.branches}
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

    def _of(self, option: Law, x: Tensor) -> Expr:
        if len(option.event) < len(x.axes):  # a scalar law stands for independent entries
            i = index_over(x.shape[0], x.body)
            return total(self._of(option, Tensor(x.at(i))), i)
        # Beside a point mass, a density has no probability of giving that very point.
        atoms = [branch["v"].body for branch in self.branches if isinstance(branch, Point)]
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


class Markov(Law):
    """Ties each row to the one before, so it has a start and a transition in place of one log-density."""

    @property
    def support(self) -> Support:
        return Support(S.One, self["start"].shape[0], whole=True)
