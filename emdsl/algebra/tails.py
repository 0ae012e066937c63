"""The special functions of censoring and truncation: incomplete integrals, and moments over an interval."""

import math
from typing import TYPE_CHECKING, Any, ClassVar

import sympy
from sympy import Expr, S

from emdsl.algebra import precision
from emdsl.algebra.functions import Log, LogGamma, LogTail, Numerics, Polygamma, Special, Spelling
from emdsl.algebra.normal import LogNormalDensity, LogPhi
from emdsl.algebra.precision import mp
from emdsl.numerics import functions as kernels

if TYPE_CHECKING:
    from emdsl.algebra.measures import Formulas


class Incomplete(LogTail):
    """Incomplete(is_upper, *orders, *shapes, x): the log of a tail of a standard law, or a derivative by its shapes.

    These stand only in a distribution function, which code does not rely on where it underflows.
    """

    @classmethod
    def below(cls, *arguments: Expr) -> Expr:
        return sympy.exp(cls(0, *[0] * (len(arguments) - 1), *arguments))

    @property
    def orders(self) -> tuple[Expr, ...]:
        return self.args[1 : len(self.args) // 2]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args[len(self.args) // 2 :]

    def density(self) -> tuple[Expr, ...]:
        """Returns the log-density at x, and its derivative by each shape."""
        raise NotImplementedError

    def complement(self) -> Expr:
        return self.func(1 - self.args[0], *self.args[1:])

    def fdiff(self, argindex: int = 1) -> Expr:
        is_upper, orders = self.args[0], self.orders
        if argindex < len(self.args):
            shape = argindex - 2 - len(orders)
            return self.func(is_upper, *(order + int(at == shape) for at, order in enumerate(orders)), *self.operands)
        log_density, *scores = self.density()
        slope = (1 - 2 * is_upper) * sympy.exp(log_density - self.func(is_upper, *[0] * len(orders), *self.operands))
        assert sum(orders) <= 1
        return slope * (scores[orders.index(1)] - self) if any(orders) else slope


def _in_digits(kernel: Any) -> Numerics:
    return Numerics(kernel, lambda *arguments: mp.mpf(float(kernel(*map(float, arguments)))))


class LogGammaTail(Incomplete):
    numerics = _in_digits(kernels.log_gamma_tail)
    spelling = Spelling("gammainc", "the regularised incomplete gamma function, of a shape and a value", is_log=True)

    def density(self) -> tuple[Expr, ...]:
        a, x = self.operands
        return (a - 1) * Log(x) - x - LogGamma(a), Log(x) - Polygamma(0, a)


class LogBetaTail(Incomplete):
    numerics = _in_digits(kernels.log_beta_tail)
    spelling = Spelling("betainc", "the regularised incomplete beta function, of two shapes and a value", is_log=True)

    def density(self) -> tuple[Expr, ...]:
        a, b, x = self.operands
        log_density = (a - 1) * Log(x) + (b - 1) * Log(1 - x) + LogGamma(a + b) - LogGamma(a) - LogGamma(b)
        both = Polygamma(0, a + b)
        return log_density, Log(x) - Polygamma(0, a) + both, Log(1 - x) - Polygamma(0, b) + both


class LogMass(Special):
    """LogMass(low, high, *arguments): log P(low < Y <= high) under a law, or a derivative of that `by` its arguments.

    Each law has its own subclasses, which `Formulas.log_mass` makes.
    """

    law: ClassVar["Formulas"]
    by: ClassVar[tuple[int, ...]]

    @property
    def arguments_by(self) -> list[str]:
        return [self.law.arguments[at].array.name.lstrip("#") for at in self.by]

    def fdiff(self, argindex: int = 1) -> Expr:
        assert argindex > 2, "the ends are never estimated"
        return self.law.log_mass(tuple(sorted((*self.by, argindex - 3))))(*self.args)

    def written_out(self) -> Expr:
        return self.law.difference(self.by, *self.args)


def _normal_moments(low: Any, high: Any) -> tuple[Any, Any]:
    if low < -high:
        mean, variance = _normal_moments(-high, -low)
        return -mean, variance
    with precision.room_for(1 + max(low, 0) + 1 / (high - low), 6):
        mass = mp.ncdf(-low) - mp.ncdf(-high)
        ends = [(mp.npdf(end) / mass, end if mp.isfinite(end) else 0) for end in (low, high)]
        mean = ends[0][0] - ends[1][0]
        return mean, 1 + math.prod(ends[0]) - math.prod(ends[1]) - mean**2


def _between(low: Expr, high: Expr, power: int) -> Expr:
    """Returns the change in x^power times the normal density, over that in its distribution function."""
    first, last = (S.Zero if end.is_infinite else end**power * sympy.exp(LogNormalDensity(end)) for end in (low, high))
    below, up_to = (S(int(end == sympy.oo)) if end.is_infinite else sympy.exp(LogPhi(end)) for end in (low, high))
    return (first - last) / (up_to - below)


class NormalMean(Special):
    """NormalMean(low, high): the mean of a standard normal variable that lies between these."""

    numerics = Numerics(kernels.normal_mean, lambda *ends: _normal_moments(*ends)[0], work=200)

    def written_out(self) -> Expr:
        return _between(self.args[0], self.args[1], 0)


class NormalVariance(Special):
    numerics = Numerics(kernels.normal_variance, lambda *ends: _normal_moments(*ends)[1], work=200)
    range = (0, 1)

    def written_out(self) -> Expr:
        low, high = self.args
        return 1 + _between(low, high, 1) - _between(low, high, 0) ** 2


class ExponentialMean(Special):
    """ExponentialMean(high): the mean of an exponential variable of rate 1 that is at most `high`."""

    numerics = Numerics(kernels.exponential_mean, lambda t: 1 - t / mp.expm1(t) if t < precision.FAR else mp.one)
    range = (0, 1)

    def written_out(self) -> Expr:
        (end,) = self.args
        return S.One if end.is_infinite else 1 - end / (sympy.exp(end) - 1)
