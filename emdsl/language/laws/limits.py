"""The two limits of a normal law: with an infinite variance, and with one that is zero in some direction."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from sympy import Expr, S

from emdsl.algebra.indices import holds, total
from emdsl.algebra.symbols import Array, Index, Look, Ref
from emdsl.language.laws.law import Law, Places, Reader, Rng, Sampler, Tensor
from emdsl.numerics.paths import correlated


@dataclass(frozen=True)
class Limit(Law):
    """Its first argument is the mean, which has the shape of a draw."""

    @property
    def centre(self) -> Tensor:
        return self.arguments[0][1]

    @property
    def event(self) -> tuple[Expr, ...]:
        return self.centre.shape

    def mean_formula(self, *column: Index) -> Expr:
        return self.centre.at(*column)

    def sampler(self, read: Reader, rng: Rng) -> Sampler:
        return read(self.centre)

    def shift(self, moving: Collection[Array], *column: Index) -> Expr | None:
        return None if any(holds(value.body, *moving) for _, value in self.arguments[1:]) else self.centre.at(*column)


class Flat(Limit):
    """A density of one. It cannot be drawn from, so its mean stands in for a value that is not given."""

    def log_density(self, x: Tensor) -> Expr:
        return S.Zero


def multiplier_of(array: Array) -> Array:
    return Array(f"multiplier_{array.name}", "latent", look=Look("λ", array.name))


class Noiseless(Limit):
    """An equation, x = mean + noise, whose noise has a singular variance. It has no density.

    In the log joint it stands as its Lagrangian, with a multiplier for each entry. Where the variance has an inverse,
    the multiplier's stationary value turns that into the exponent of the normal density.
    """

    @property
    def variance(self) -> Tensor:
        if not self.arguments[1:] or self.arguments[1][0].name == "precision":  # which is then infinite
            return Tensor(S.Zero)
        formal, spread = self.arguments[1]
        return Tensor(spread.body ** (2 if formal.name == "sd" else 1), spread.axes)

    def log_density(self, x: Tensor) -> Expr:
        assert isinstance(x.body, Ref)
        multiplier, pair = Tensor(multiplier_of(x.body.array)[x.body.indices], x.axes), self._pair(x) if x.axes else ()
        i, j = pair[:1], pair[1:]
        equation = total(multiplier.at(*i) * (self.centre.at(*i) - x.at(*i)), *i)
        return equation + total(multiplier.at(*i) * self.variance.at(*pair) * multiplier.at(*j), *pair) / 2

    def sampler(self, read: Reader, rng: Rng) -> Sampler:
        mean, variance = read(self.centre), read(self.variance)

        def draw(places: Places) -> np.ndarray:
            scores, spread = rng.normal(size=np.shape(centre := mean(places))), variance(places)
            return centre + (correlated(spread, scores) if self.variance.axes else spread**0.5 * scores)

        return draw
