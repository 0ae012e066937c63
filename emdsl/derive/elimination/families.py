"""The conjugate families. Each is a row of `FAMILIES`: a support, statistics, and what their coefficients give."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr, S

from emdsl.algebra.bessel import LogBesselK, LogBesselKSlope
from emdsl.algebra.functions import AboveZero, Larger, Log, Log1p, LogRising, Magnitude, Polygamma
from emdsl.algebra.indices import total
from emdsl.algebra.nodes import Exceeds
from emdsl.algebra.normal import LogHalfIntegral, TruncatedMoment
from emdsl.algebra.symbols import Look, Ref
from emdsl.derive.definitions import Definition, Names
from emdsl.derive.elimination.protocol import Cusp
from emdsl.derive.joint import Continuous
from emdsl.numerics import quantiles


@dataclass(frozen=True, kw_only=True)
class Collected:
    """The log joint as a function of the latent: the sum of each statistic times its coefficient.

    The latent's own density is kept apart from what the data add, so that the evidence need not subtract the two.
    """

    unknown: Continuous
    statistics: Sequence[Expr]
    prior: Sequence[Expr]
    data: Sequence[Expr]
    names: Names

    @property
    def coefficients(self) -> list[Expr]:
        return [prior + data for prior, data in zip(self.prior, self.data)]

    def parameter(self, word: str, letter: str, value: Expr, positive: bool = True) -> Definition:
        axes = [self.unknown.axis] if self.unknown.axis else []
        return self.names.define(f"{word}_{self.unknown.variable.name}", Look(letter), value, axes, positive)


@dataclass(frozen=True, kw_only=True)
class Solution:
    """The integral of the terms that hold the latent is exp(`evidence`).

    Where their parts would cancel, as those of (y - u)^2 / s do at small s, it is that times their value at `anchor`.
    """

    parameters: tuple[Definition, ...]
    moments: Sequence[Expr]  # of the statistics
    mean: Expr
    square: Expr  # the mean of the latent's square
    evidence: Expr
    anchor: Definition | None = None
    cusp: Cusp | None = None
    keywords: Sequence[str] = ()  # for the parameters, where the law's name leaves a doubt
    power: Expr = S.One  # the law is that of the latent to this power

    @property
    def definitions(self) -> tuple[Definition, ...]:
        return (*self.parameters, self.anchor) if self.anchor else self.parameters


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    law: str
    high: float  # the support runs from zero to here
    statistics: Callable[[Ref, Sequence[Expr]], list[Expr]]  # of a latent, given those that its own density has
    solve: Callable[[Collected], Solution]
    quantile: Callable[..., np.ndarray]  # takes standard normal scores, and then the solution's parameters
    is_vector: bool = False


def _log_and_power(h: Ref, of_prior: Sequence[Expr]) -> list[Expr]:
    powers = (
        statistic for statistic in of_prior if statistic.as_base_exp()[0] == h and statistic.as_base_exp()[1].is_number
    )
    return [Log(h), next(powers, h)]


def _gamma(given: Collected) -> Solution:
    """h^(a m - 1) exp(-b h^m) makes h^m a gamma variable with shape a and rate b."""
    m = given.statistics[1].as_base_exp()[1]
    shape, rate, more_shape, more_rate = (given.prior[0] + 1) / m, -given.prior[1], given.data[0] / m, -given.data[1]
    parameters = given.parameter("shape", "a", shape + more_shape), given.parameter("rate", "b", rate + more_rate)
    a, b = (parameter.ref for parameter in parameters)
    # The mean of a negative power is infinite, unless the shape is large enough.
    mean = {1: a / b, -1: b / Magnitude(a - 1)}.get(m, sympy.exp(LogRising(a, 1 / m)) / b ** (1 / m))
    return Solution(
        parameters=parameters,
        moments=[(Polygamma(0, a) - Log(b)) / m, a / b],
        mean=mean if m > 0 else mean / Exceeds(a + 1 / m, S.Zero),
        square=sympy.exp(LogRising(a, 2 / m)) / b ** (2 / m) / Exceeds(a + 2 / m, S.Zero),
        evidence=LogRising(shape, more_shape) - shape * Log1p(more_rate / rate) - more_shape * Log(b),
        keywords=["", "rate"],
        power=m,
    )


def _beta(given: Collected) -> Solution:
    (first, second), data = (coefficient + 1 for coefficient in given.prior), given.data
    parameters = given.parameter("a", "a", first + data[0]), given.parameter("b", "b", second + data[1])
    a, b = (parameter.ref for parameter in parameters)
    return Solution(
        parameters=parameters,
        moments=[Polygamma(0, a) - Polygamma(0, a + b), Polygamma(0, b) - Polygamma(0, a + b)],
        mean=a / (a + b),
        square=a * (a + 1) / (a + b) / (a + b + 1),
        evidence=LogRising(first, data[0]) + LogRising(second, data[1]) - LogRising(first + second, data[0] + data[1]),
    )


def _dirichlet(given: Collected) -> Solution:
    c, alpha, counts = given.unknown.axis, given.prior[0] + 1, given.data[0]
    assert c
    a = given.parameter("a", "a", alpha + counts)
    return Solution(
        parameters=(a,),
        moments=[Polygamma(0, a.ref) - Polygamma(0, total(a.ref, c))],
        mean=a.ref / total(a.ref, c),
        square=a.ref * (a.ref + 1) / total(a.ref, c) / (total(a.ref, c) + 1),
        evidence=total(LogRising(alpha, counts), c) - LogRising(total(alpha, c), total(counts, c)),
    )


def _generalised_inverse_gaussian(given: Collected) -> Solution:
    """h^(p - 1) exp(-(a h + b / h) / 2). As a or b goes to zero it becomes an inverse gamma or a gamma."""
    of_log, of_h, of_inverse = given.coefficients
    parameters = (
        given.parameter("order", "κ", of_log + 1, positive=False),
        given.parameter("a", "a", AboveZero(-2 * of_h)),
        given.parameter("b", "b", AboveZero(-2 * of_inverse)),
    )
    p, a, b = (parameter.ref for parameter in parameters)
    size, scale = sympy.sqrt(a * b), given.parameter("scale", "v", sympy.sqrt(b / a))
    mean, inverse, square = (
        scale.ref**k * sympy.exp(LogBesselK(p + k, size) - LogBesselK(p, size)) for k in (1, -1, 2)
    )
    return Solution(
        parameters=parameters,
        moments=[Log(scale.ref) + LogBesselKSlope(p, size), mean, inverse],
        mean=mean,
        square=square,
        evidence=Log(2) + Log(scale.ref) + LogBesselK(p, size),
        anchor=scale,
        cusp=Cusp(given.data[2], of_log + 1) if given.prior[2] == 0 else None,  # as the Laplace has at its centre
    )


def _truncated_normal(given: Collected) -> Solution:
    """A normal with this mean and precision, cut off at zero."""
    of_h, of_square = given.coefficients
    precision = given.parameter("precision", "Λ", AboveZero(-2 * of_square))
    centre = given.parameter("centre", "m", of_h / precision.ref, positive=False)
    root = sympy.sqrt(precision.ref)
    moments = [TruncatedMoment(order, centre.ref * root) / root**order for order in (1, 2)]
    return Solution(
        parameters=(precision, centre),
        moments=moments,
        mean=moments[0],
        square=moments[1],
        evidence=LogHalfIntegral(centre.ref * root) - Log(root),
        anchor=given.parameter("mode", "v", Larger(centre.ref, 0)),
        keywords=["precision", "centre"],
    )


# The first that has all of a latent's statistics is taken.
FAMILIES = (
    Family(name="gamma", law="Gamma", high=math.inf, statistics=_log_and_power, solve=_gamma, quantile=quantiles.gamma),
    Family(
        name="beta",
        law="Beta",
        high=1,
        statistics=lambda h, of_prior: [Log(h), Log(1 - h)],
        solve=_beta,
        quantile=quantiles.beta,
    ),
    Family(
        name="Dirichlet",
        law="Dirichlet",
        high=1,
        statistics=lambda h, of_prior: [Log(h)],
        solve=_dirichlet,
        quantile=quantiles.dirichlet,
        is_vector=True,
    ),
    Family(
        name="generalised inverse Gaussian",
        law="GIG",
        high=math.inf,
        statistics=lambda h, of_prior: [Log(h), h, 1 / h],
        solve=_generalised_inverse_gaussian,
        quantile=quantiles.generalised_inverse_gaussian,
    ),
    Family(
        name="truncated normal",
        law="PositiveNormal",
        high=math.inf,
        statistics=lambda h, of_prior: [h, h**2],
        solve=_truncated_normal,
        quantile=quantiles.positive_normal,
    ),
)


def families_for(unknown: Continuous) -> list[Family]:
    support = unknown.array.low, unknown.array.high, bool(unknown.axis)
    return [family for family in FAMILIES if (0, family.high, family.is_vector) == support]
