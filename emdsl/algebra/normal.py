"""The special functions of the standard normal law: its density, its tails, and its moments when truncated."""

import math
from typing import Any

import sympy
from scipy import special
from sympy import Expr

from emdsl.algebra import precision
from emdsl.algebra.functions import (
    Log,
    LogTail,
    Numerics,
    Smaller,
    Special,
    Spelling,
)
from emdsl.algebra.precision import mp
from emdsl.numerics import functions as kernels


def _log_phi(x: Any) -> Any:
    if x < -precision.FAR:
        return -(x**2) / 2 - mp.log(-x * mp.sqrt(2 * mp.pi))
    return mp.log1p(-mp.ncdf(-min(x, precision.FAR))) if x > 0 else mp.log(mp.ncdf(x))


class LogPhi(LogTail):
    numerics = Numerics(special.log_ndtr, _log_phi, work=100)
    spelling = Spelling("Φ", "the standard normal's distribution function", is_log=True)

    def complement(self) -> Expr:
        return LogPhi(-self.args[0])

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.exp(LogMills(self.args[0]))


class LogNormalDensity(Special):
    numerics = Numerics(kernels.log_normal_density, lambda x: -(x**2 + mp.log(2 * mp.pi)) / 2)
    spelling = Spelling("φ", "the standard normal density", is_log=True)


def _log_mills(x: Any) -> Any:
    with precision.room_for(x, 2):
        return mp.log(-x) if x < -precision.FAR else LogNormalDensity.numerics.digits(x) - _log_phi(x)


class LogMills(Special):
    """The log of the inverse Mills ratio. Far to the left its two logs would cancel."""

    numerics = Numerics(kernels.log_mills, _log_mills, work=100)

    def fdiff(self, argindex: int = 1) -> Expr:
        return -TruncatedMoment(1, self.args[0])

    def written_out(self) -> Expr:
        return Log(sympy.exp(LogNormalDensity(self.args[0]) - LogPhi(self.args[0])))


class LogHalfIntegral(Special):
    numerics = Numerics(
        kernels.log_half_integral, lambda x: -_log_mills(x) if x < 0 else _log_phi(x) + mp.log(2 * mp.pi) / 2, work=100
    )

    def written_out(self) -> Expr:
        return Log(sympy.exp(LogPhi(self.args[0]) - LogNormalDensity(Smaller(self.args[0], 0))))


def _truncated_moment(order: Any, x: Any) -> Any:
    if x < -precision.FAR:
        return mp.factorial(order) / (-x) ** order
    with precision.room_for(x, 2 * int(order)):
        moments = [mp.one, x + precision.exp(_log_mills(x))]
        for power in range(1, int(order)):
            moments.append(x * moments[-1] + power * moments[-2])
        return moments[-1]


class TruncatedMoment(Special):
    """TruncatedMoment(order, x): E[v^order | v > 0], where v is normal with mean x and variance 1."""

    numerics = Numerics(kernels.truncated_moment, _truncated_moment, work=100)
    has_order = True
    range = (0, math.inf)

    def fdiff(self, argindex: int = 2) -> Expr:
        order, x = self.args
        return TruncatedMoment(order + 1, x) - self * TruncatedMoment(1, x)

    def written_out(self) -> Expr:
        order, x = self.args
        if order == 1:
            return x + sympy.exp(LogNormalDensity(x) - LogPhi(x))
        return x * TruncatedMoment(order - 1, x) + (order - 1) * (TruncatedMoment(order - 2, x) if order > 2 else 1)
