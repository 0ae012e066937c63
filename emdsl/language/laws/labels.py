"""Laws of labels: unordered, ordered, and along a Markov chain."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr, S

from emdsl.algebra.evaluate import Positions, Values, tabulate
from emdsl.algebra.functions import Log, Logistic
from emdsl.algebra.indices import total
from emdsl.algebra.nodes import Delta, Differs, Masked, Pick
from emdsl.algebra.normal import LogPhi
from emdsl.algebra.symbols import Index
from emdsl.language.laws.cases import Evolving
from emdsl.language.laws.law import Formal, Law, Reader, Rng, Sampler, Support, Tensor, index_over
from emdsl.numerics.paths import chosen, followed


class Categorical(Law):
    signatures = [(Formal("p"),)]

    @property
    def support(self) -> Support:
        return Support(S.One, self["p"].shape[0], whole=True)

    def log_density(self, x: Tensor) -> Expr:
        c = index_over(self["p"].shape[0], x.body, self["p"].body)
        return total(Delta(x.body, c) * Log(self["p"].at(c)), c)

    def sampler(self, read: Reader, rng: Rng) -> Sampler:
        probabilities = read(self["p"])
        return lambda places: chosen(probabilities(places), rng.random(np.shape(places))) + 1

    def mean(self, values: Values, at: Positions, *column: Index) -> np.ndarray:
        """Beside a law of numbers, the levels are numbers too."""
        shares = tabulate(self["p"].body, self["p"].axes, values, at)
        return np.arange(1, len(shares) + 1) @ shares


@dataclass(frozen=True)
class Ordinal(Categorical):
    """P(x <= c) = F(cuts[c] - eta), for a distribution function F that is symmetric about zero."""

    signatures = [(Formal("eta"), Formal("cuts"))]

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
        """Returns the cut below the level `x` and the cut above, each paired with the level that has no such cut."""
        j = index_over(self["cuts"].shape[0], x, self["cuts"].body, self["eta"].body)
        return [(end, total(Delta(x, at) * self["cuts"].at(j), j)) for end, at in ((S.One, j + 1), (self.levels, j))]

    def log_density(self, x: Tensor) -> Expr:
        """F(b) - F(a) is F(b) F(-a) (1 - odds(a) / odds(b)), which keeps its digits in both tails."""
        (first, below), (last, above) = self._cuts_around(x.body)
        has_lower, has_upper = Differs(x.body, first), Differs(x.body, last)
        a, b = below - self["eta"].body, above - self["eta"].body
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


class Markov(Law):
    """The law of a discrete state. It has a start and a transition in place of one log-density."""

    signatures = [(Formal("start"), Formal("A"))]

    @property
    def support(self) -> Support:
        return Support(S.One, self["start"].shape[0], whole=True)

    def step(self, previous: Expr) -> Law:
        """Returns the law of one row's state, given the state in the row before."""
        moves = self["A"]
        row = Tensor(moves.at(previous, moves.axes[1]), moves.axes[1:])
        first, later = (Categorical("Categorical", ((Formal("p"), p),), self.span) for p in (self["start"], row))
        return Evolving(self.name, (), self.span, first, later)

    def path(self, read: Reader, rng: Rng, is_first: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Draws the states of all rows at once. Those in `kept` that are not NaN are taken as they are.

        One uniform number in each row settles which state would follow each state, and these maps are composed.
        """
        chance = rng.random(len(is_first))
        start, moves = (read(value)(slice(None)) for _, value in self.arguments)
        following = np.where(is_first, chosen(start, chance), [chosen(row, chance) for row in moves])
        following = np.where(np.isnan(kept), following, kept - 1).astype(int)
        return followed(following) + 1.0
