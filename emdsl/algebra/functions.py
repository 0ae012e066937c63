"""The special functions. Each is defined here, once: its derivative, its values, its range, and how it is written.

For example, `LogPhi` says that its derivative is exp(LogMills(x)), that SciPy's `log_ndtr` computes it, how to get 50
digits of it for a check, that it is never positive, and that on paper it is the log of Φ. The interpreter, the back end
and the lesson all read that, and nothing else.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import sympy
from scipy import special
from sympy import Expr

from emdsl.algebra import precision
from emdsl.algebra.precision import mp
from emdsl.numerics import functions as kernels


@dataclass(frozen=True)
class Numerics:
    value: Callable[..., Any]  # of arrays of floats; the log of zero is minus infinity
    digits: Callable[..., Any]  # of single numbers with 50 digits
    kernel: Callable[..., Any] | None = None  # what compiled code calls, if that is not `value`
    check: Callable[..., Any] | None = None  # as `value`, by another method, if `value` is a kernel of our own
    work: int = 10  # multiplications that take as long as `digits`


@dataclass(frozen=True)
class Spelling:
    """How a function is written: its `letter`, after "log" if it `is_log`, with its order as a subscript or primes."""

    letter: str
    about: str = ""
    is_log: bool = False
    order: str = ""  # "subscript" or "primes", if the first argument is an order


class Special(sympy.Function):
    """A real function with a numerically stable implementation. On paper it has a `spelling`, or is `written_out`."""

    is_extended_real = True
    is_number = False
    numerics: ClassVar[Numerics]
    range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    spelling: ClassVar[Spelling | None] = None
    has_order: ClassVar[bool] = False  # as its first argument, by which it has no derivative

    def written_out(self) -> Expr:
        """Returns the same value, in more familiar functions."""
        raise NotImplementedError

    def _eval_evalf(self, prec: int) -> None:
        return None


def _same(x: Any) -> Any:
    return x


class Bracket(Special):
    """A bracket that is never multiplied out, as sympy would do just to find a polynomial's sign."""

    numerics = Numerics(_same, _same, work=1)

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return x if x.is_number else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.S.One

    def written_out(self) -> Expr:
        return self.args[0]


class Log(Special):
    """The logarithm. sympy's turns into a complex infinity at zero, which is a probability like any other."""

    numerics = Numerics(np.log, mp.log, kernels.log)
    spelling = Spelling("", is_log=True)

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return sympy.log(x) if x.is_number and x.is_positive else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / self.args[0]


class Logistic(Special):
    is_extended_positive = True
    numerics = Numerics(special.expit, lambda x: 1 / (1 + precision.exp(-x)))
    range = (0, 1)
    spelling = Spelling("logistic", "the function 1/(1 + exp(−t)), which turns log odds t into a probability")

    def fdiff(self, argindex: int = 1) -> Expr:
        return self * Logistic(-self.args[0])


class Softplus(Special):
    numerics = Numerics(kernels.softplus, lambda x: max(x, mp.zero) + mp.log1p(precision.exp(-abs(x))))
    range = (0, math.inf)

    def fdiff(self, argindex: int = 1) -> Expr:
        return Logistic(self.args[0])

    def written_out(self) -> Expr:
        return Log1p(sympy.exp(self.args[0]))


class Log1p(Special):
    """log(1 + x)."""

    numerics = Numerics(np.log1p, mp.log1p)
    spelling = Spelling("", is_log=True)

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / (1 + self.args[0])


class Log1m(Special):
    """log(1 - x), where x may be one."""

    numerics = Numerics(lambda x: np.log1p(-x), lambda x: mp.log1p(-x), kernels.log1m)

    def fdiff(self, argindex: int = 1) -> Expr:
        return -1 / (1 - self.args[0])

    def written_out(self) -> Expr:
        return Log(1 - self.args[0])


class Expm1(Special):
    numerics = Numerics(np.expm1, mp.expm1)

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.exp(self.args[0])

    def written_out(self) -> Expr:
        return sympy.exp(self.args[0]) - 1


class Log1mExp(Special):
    numerics = Numerics(
        lambda x: np.where(x > -0.7, np.log(-np.expm1(x)), np.log1p(-np.exp(x))),
        lambda x: mp.log(-mp.expm1(x)) if x > -1 else mp.log1p(-precision.exp(x)),
        kernels.log1m_exp,
    )

    def fdiff(self, argindex: int = 1) -> Expr:
        return -1 / Expm1(-self.args[0])

    def written_out(self) -> Expr:
        return Log(1 - sympy.exp(self.args[0]))


def _log_add_exp(*terms: Any) -> Any:
    if any(map(mp.isnan, terms)):
        return mp.nan
    top = max(terms)
    return top if mp.isinf(top) else top + mp.log(mp.fsum(precision.exp(term - top) for term in terms))


class LogAddExp(Special):
    numerics = Numerics(kernels.log_add_exp, _log_add_exp)

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.exp(self.args[argindex - 1] - self)

    def written_out(self) -> Expr:
        return Log(sympy.Add(*map(sympy.exp, self.args)))


class LogPower(Special):
    """LogPower(log b, p): the log of b^p, which is right also where b is zero."""

    numerics = Numerics(
        lambda log_base, power: np.where(power == 0, 0.0, power * log_base),
        lambda log_base, power: power * log_base if power else mp.zero,
        kernels.log_power,
    )

    def fdiff(self, argindex: int = 1) -> Expr:
        return self.args[2 - argindex]

    def written_out(self) -> Expr:
        return sympy.Mul(*self.args)


class LogGamma(Special):
    """The log of the gamma function. sympy's would turn LogGamma(10^9) into an exact factorial."""

    numerics = Numerics(special.gammaln, precision.log_gamma)
    spelling = Spelling("Γ", "the gamma function", is_log=True)

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return sympy.S.Zero if x in (1, 2) else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return Polygamma(0, self.args[0])


class Polygamma(Special):
    numerics = Numerics(special.polygamma, mp.polygamma)
    has_order = True
    spelling = Spelling("ψ", "the digamma function", order="primes")

    def fdiff(self, argindex: int = 2) -> Expr:
        return Polygamma(self.args[0] + 1, self.args[1])


def _log_rising(a: Any, step: Any) -> Any:
    with precision.room_for(a):
        return precision.log_gamma(a + step) - precision.log_gamma(a)


def _rising_by_beta(a: np.ndarray, step: np.ndarray) -> np.ndarray:
    """SciPy's log of the beta function does not cancel where one argument is far the larger."""
    by_beta = special.gammaln(step) - special.betaln(a, step)
    return np.where(step > 0, by_beta, special.gammaln(a + step) - special.gammaln(a))


class LogRising(Special):
    """LogRising(a, step): log Gamma(a + step) - log Gamma(a), which cancels at large a if computed so."""

    numerics = Numerics(kernels.log_rising, _log_rising, check=_rising_by_beta)

    @classmethod
    def eval(cls, a: Expr, step: Expr) -> Expr | None:
        return sympy.S.Zero if step == 0 else None

    def fdiff(self, argindex: int = 1) -> Expr:
        a, step = self.args
        return PolygammaStep(0, a, step) if argindex == 1 else Polygamma(0, a + step)

    def written_out(self) -> Expr:
        a, step = self.args
        return Log(sympy.exp(LogGamma(a + step) - LogGamma(a)))


def _polygamma_step(order: Any, a: Any, step: Any) -> Any:
    with precision.room_for(a):
        return mp.polygamma(order, a + step) - mp.polygamma(order, a)


class PolygammaStep(Special):
    """PolygammaStep(order, a, step): the polygamma function at a + step, less that at a."""

    numerics = Numerics(kernels.polygamma_step, _polygamma_step)
    has_order = True

    def fdiff(self, argindex: int = 2) -> Expr:
        order, a, step = self.args
        return PolygammaStep(order + 1, a, step) if argindex == 2 else Polygamma(order + 1, a + step)

    def written_out(self) -> Expr:
        order, a, step = self.args
        return Polygamma(order, a + step) - Polygamma(order, a)


class LogTail(Special):
    """The log of a probability, whose complement has a form that keeps its digits."""

    range = (-math.inf, 0)

    def complement(self) -> Expr:
        raise NotImplementedError


class Magnitude(Special):
    """|x|."""

    is_extended_nonnegative = True
    numerics = Numerics(np.abs, abs, work=1)
    range = (0, math.inf)

    def fdiff(self, argindex: int = 1) -> Expr:
        return Signum(self.args[0])

    def written_out(self) -> Expr:
        return sympy.Abs(self.args[0], evaluate=False)


class Ceiling(Special):
    numerics = Numerics(np.ceil, mp.ceil, work=1)
    spelling = Spelling("ceil", "the nearest whole number that is no smaller")


class Larger(Special):
    numerics = Numerics(np.maximum, max, work=1)
    spelling = Spelling("max")


class Smaller(Special):
    numerics = Numerics(np.minimum, min, work=1)
    spelling = Spelling("min")


class Signum(Special):
    numerics = Numerics(np.sign, mp.sign, work=1)
    spelling = Spelling("sign")

    def fdiff(self, argindex: int = 1) -> Expr:
        return Kink(self.args[0])


class Kink(Special):
    """1 / |x|: the curvature of the parabola that touches |x| from above.

    The true curvature is zero, which gives Newton's method nothing to go by. With this one its step is that of
    iteratively reweighted least squares.
    """

    numerics = Numerics(lambda x: 1 / np.abs(x), lambda x: 1 / abs(x), kernels.kink)

    def written_out(self) -> Expr:
        return 1 / Magnitude(self.args[0])


class Guard(Special):
    """A function that equals its first argument, except where floating point would make that wrong."""

    def written_out(self) -> Expr:
        return self.args[0]


def _guarded_by(kernel: Callable[..., Any]) -> Numerics:
    return Numerics(lambda x, *_: x, lambda x, *_: x, kernel, work=1)


class AboveZero(Guard):
    """A posterior's parameter that may be zero, where the formulas hold only as a limit."""

    numerics = Numerics(kernels.above_zero, lambda x: max(x, mp.mpf(kernels.NEARLY_ZERO)), work=1)


class Bounded(Guard):
    """Bounded(log, coefficient): undefined where the log is that of zero and its coefficient is negative."""

    numerics = _guarded_by(kernels.bounded_log)


class Finite(Guard):
    """Finite(x): zero where x is infinite or undefined."""

    numerics = _guarded_by(kernels.finite)


class Weighed(Guard):
    """Weighed(x, weight): zero where x is infinite and has no weight."""

    numerics = _guarded_by(kernels.weighed)


# Those of sympy's own that may stand in an expression. It knows their derivatives.
ELEMENTARY: dict[type, Numerics] = {
    sympy.exp: Numerics(np.exp, precision.exp),
    sympy.log: Numerics(np.log, mp.log),
    sympy.sin: Numerics(np.sin, mp.sin),
    sympy.cos: Numerics(np.cos, mp.cos),
    sympy.atan2: Numerics(np.arctan2, mp.atan2),
    sympy.Abs: Numerics(np.abs, abs),
    sympy.Max: Numerics(np.maximum, max),
    sympy.Pow: Numerics(np.float_power, precision.power),
}


def numerics_of(function: type) -> Numerics:
    return function.numerics if issubclass(function, Special) else ELEMENTARY[function]
