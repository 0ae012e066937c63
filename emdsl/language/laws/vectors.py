"""Laws of vectors and matrices."""

from collections.abc import Collection

import numpy as np
import sympy
from scipy.special import ndtr
from sympy import Expr, S

from emdsl.algebra.evaluate import Positions, Values, tabulate
from emdsl.algebra.functions import Log, LogGamma
from emdsl.algebra.indices import holds, total
from emdsl.algebra.nodes import Form, Inside, Inverse, LogDet, Require
from emdsl.algebra.symbols import ROW, Array, Index
from emdsl.language.laws.law import POSITIVE, Formal, Law, Places, Reader, Rng, Sampler, Support, Tensor, index_over

TOTAL = Array("#total", "data")  # of each row's counts, which a draw takes as given


class Multinomial(Law):
    signatures = [(Formal("p"),)]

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

    def sampler(self, read: Reader, rng: Rng) -> Sampler:
        totals, probabilities = read(Tensor(TOTAL[ROW])), read(self["p"])
        return lambda places: rng.multinomial(totals(places).astype(int), probabilities(places).T).T

    def mean_formula(self, *column: Index) -> Expr:
        return self["p"].at(*column)


class Box(Law):
    """The uniform law between two corners."""

    signatures = [(Formal("a"), Formal("b"))]

    @property
    def event(self) -> tuple[Expr, ...]:
        return self["a"].shape

    def log_density(self, x: Tensor) -> Expr:
        i, _ = self._pair(x)
        low, high = self["a"].at(i), self["b"].at(i)
        return total(Require(Inside(x.at(i), low, high, 0)) - Log(high - low), i)

    def sampler(self, read: Reader, rng: Rng) -> Sampler:
        low, high = read(self["a"]), read(self["b"])
        return lambda places: rng.uniform(low(places), high(places))

    def mean_formula(self, *column: Index) -> Expr:
        return (self["a"].at(*column) + self["b"].at(*column)) / 2


class MvNormal(Law):
    signatures = [(Formal("mean"), Formal("cov")), (Formal("mean"), Formal("precision", True))]

    @property
    def event(self) -> tuple[Expr, ...]:
        return self.arguments[1][1].shape[:1]

    def log_density(self, x: Tensor) -> Expr:
        i, j = self._pair(x)
        formal, matrix = self.arguments[1][0], self.arguments[1][1].at(i, j)
        metric, sign = (matrix, 1) if formal.name == "precision" else (Inverse(matrix, i, j, i, j), -1)
        distance = Form(x.at(i) - self["mean"].at(i), metric, i, j)
        return -i.size * Log(2 * sympy.pi) / 2 + sign * LogDet(matrix, i, j) / 2 - distance / 2

    def sampler(self, read: Reader, rng: Rng) -> Sampler:
        mean, spread = (read(value) for _, value in self.arguments)

        def draw(places: Places) -> np.ndarray:
            covariances = self._covariances(spread(places))
            certain = (covariances == 0) * np.eye(covariances.shape[-1])  # as a state is in a step of no length
            root = np.linalg.cholesky(covariances + certain) - certain
            return mean(places) + (root @ rng.normal(size=(*root.shape[:-1], 1)))[..., 0].T

        return draw

    def shift(self, moving: Collection[Array], *column: Index) -> Expr | None:
        return None if holds(self.arguments[1][1].body, *moving) else self.mean_formula(*column)

    def mean_formula(self, *column: Index) -> Expr:
        return self["mean"].at(*column)

    def tails(
        self, low: np.ndarray, high: np.ndarray, values: Values, at: Positions, column: Index | None
    ) -> np.ndarray:
        assert column
        spread = self.arguments[1][1]
        variances = self._covariances(tabulate(spread.body, spread.axes, values, at)).diagonal(0, 1, 2)
        z = (low - self.mean(values, at, column)) / np.sqrt(variances[np.arange(len(low)), at[column] - 1])
        return ndtr([z, -z])

    def log_marginal(self, x: np.ndarray, marks: np.ndarray, values: Values, at: Positions) -> np.ndarray:
        """Returns the log-density of the marked entries of x [entry, place], but for its factors of two pi."""
        (_, mean), (_, spread) = self.arguments
        marks, gaps = marks.T, np.where(marks, x - tabulate(mean.body, mean.axes, values, at), 0).T
        covariances = self._covariances(tabulate(spread.body, spread.axes, values, at))
        block = np.where(marks[:, :, None] & marks[:, None], covariances, np.eye(len(x)))
        return -(np.linalg.slogdet(block)[1] + (gaps * np.linalg.solve(block, gaps[..., None])[..., 0]).sum(1)) / 2

    def _covariances(self, spread: np.ndarray) -> np.ndarray:
        """Turns the second argument, as [i, j, place], into covariances as [place, i, j]."""
        matrices = np.moveaxis(spread, (0, 1), (-2, -1))
        return np.linalg.inv(matrices) if self.arguments[1][0].name == "precision" else matrices


class Dirichlet(Law):
    signatures = [(Formal("alpha", domain=POSITIVE),)]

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

    def sampler(self, read: Reader, rng: Rng) -> Sampler:
        alpha = read(self["alpha"])

        def draw(places: Places) -> np.ndarray:
            gammas = np.maximum(rng.gamma(alpha(places)), 1e-300)
            return gammas / gammas.sum(0)

        return draw

    def mean_formula(self, *column: Index) -> Expr:
        j = index_over(self["alpha"].shape[0], self["alpha"].body, *column)
        return self["alpha"].at(*column) / total(self["alpha"].at(j), j)


class InverseWishart(Law):
    signatures = [(Formal("df", domain=POSITIVE), Formal("scale", True))]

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
