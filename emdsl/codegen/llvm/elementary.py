"""NumPy's and SciPy's functions from arithmetic alone, so that they run on whole vectors.

Each is good to a few units in the last place. Arguments for which a formula is not made go to C's library.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import special

from emdsl.codegen.llvm.scalars import FORMULAS, ROUNDER, Primitive, Scalar, call, where
from emdsl.numerics.functions import TINY

# log 2 in two parts, of which the first has so few digits that its product with an exponent is exact.
LOG_2_HIGH = round(math.log(2) * 2**32) / 2**32
LOG_2_LOW = -4.2009150726810846e-11
# pi in three parts, whose leading products with the turns of an angle up to MAX_ANGLE are exact.
PI_PARTS, MAX_ANGLE = (3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21), 1e6
# With these numbers of terms, each series has every digit.
EXP_TERMS, LOG_TERMS, SINE_TERMS, STIRLING_TERMS, ERFCX_TERMS = 10, 7, 8, 8, 26
STEPS = 8  # of Gamma(x + 1) = x Gamma(x), which bring any positive x into the reach of Stirling's series
NEGLIGIBLE = -380  # the log of a probability whose products would soon be subnormal, and so very slow
MAX_MULTIPLIED = 16  # the highest power that is written as a product

multiply_add = partial(call, Primitive.multiply_add)
rarely = partial(call, Primitive.rarely)
slow_sin, slow_cos = partial(call, Primitive.slow_sin), partial(call, Primitive.slow_cos)


def formula(function: Callable[..., Any]) -> Callable[..., Any]:
    FORMULAS[function.__name__] = function
    return function


def polynomial(x: Any, coefficients: Sequence[Any]) -> Any:
    """Evaluates by Estrin's scheme, whose products do not wait for each other. The constant term comes first."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = [multiply_add(high, x, low) for low, high in zip(coefficients[::2], coefficients[1::2])]
    return polynomial(x * x, [*pairs, *coefficients[2 * len(pairs) :]])


def economised(series: Sequence[float], low: float, high: float, terms: int) -> list[float]:
    """Returns the polynomial with this many terms that is nearest to a series between `low` and `high`."""
    chebyshev = np.polynomial.Polynomial(series).convert([low, high], np.polynomial.Chebyshev)
    return list(chebyshev.truncate(terms).convert(kind=np.polynomial.Polynomial).coef)


EXP_SERIES = economised([1 / math.factorial(n) for n in range(2, 20)], -math.log(2) / 2, math.log(2) / 2, EXP_TERMS)
SINE_SERIES = economised([(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 15)], 0, math.pi**2 / 4, SINE_TERMS)
LOG_SERIES = economised([2 / n for n in range(3, 33, 2)], 0, (3 - 8**0.5) ** 2, LOG_TERMS)


@formula
def divide(x: Any, by: Any) -> Any:
    is_exact = not isinstance(by, Scalar) and abs(math.frexp(by)[0]) == 0.5
    return x * (1 / by) if is_exact else call(Primitive.divide, x, by)


@formula
def isnan(x: Any) -> Any:
    return x != x


@formula
def isinf(x: Any) -> Any:
    return abs(x) == math.inf


@formula
def isfinite(x: Any) -> Any:
    return abs(x) < math.inf


@formula
def maximum(a: Any, b: Any) -> Any:
    return where((a < b) | np.isnan(b), b, a)


@formula
def minimum(a: Any, b: Any) -> Any:
    return where((a > b) | np.isnan(b), b, a)


@formula
def sign(x: Any) -> Any:
    return where(x > 0, 1, where(x < 0, -1, x))


@formula
def ones_like(x: Any) -> float:
    return 1.0


@formula
def zeros_like(x: Any) -> float:
    return 0.0


def _small_expm1(x: Any) -> Any:
    """Returns exp(x) - 1, for |x| up to half of log 2."""
    return multiply_add(x * x, polynomial(x, EXP_SERIES), x)


def _moderate_exp(x: Any) -> Any:
    rounded = multiply_add(x, 1 / math.log(2), ROUNDER)
    k, scale = rounded - ROUNDER, call(Primitive.two_to, rounded)
    return multiply_add(_small_expm1(multiply_add(k, -LOG_2_LOW, multiply_add(k, -LOG_2_HIGH, x))), scale, scale)


@formula
def exp(x: Any) -> Any:
    usual = where(x < -750, 0, _moderate_exp(x))
    return rarely((abs(x) > 700) & (x >= -750), call(Primitive.slow_exp, x), usual)


def exp_below(x: Any, top: Any) -> Any:
    """exp(x - top), flushed to zero where it is negligible."""
    gap = x - top
    return where(gap < NEGLIGIBLE, 0, _moderate_exp(gap))


@formula
def expm1(x: Any) -> Any:
    return where(abs(x) < math.log(2) / 2, _small_expm1(x), exp(x) - 1)


def _log_plus(x: Any, small: Any = None) -> Any:
    """Returns log(x) + small.

    With s = (m - 1) / (m + 1), log m is 2 (s + s^3 / 3 + ...), and 2 s is m - 1 less a small correction.
    """
    e, f = call(Primitive.exponent, x), call(Primitive.mantissa, x) - 1
    s = f / (2 + f)
    square = s * s
    series = multiply_add(square, polynomial(square, LOG_SERIES), -f)
    low = e * LOG_2_LOW if small is None else multiply_add(e, LOG_2_LOW, small)
    usual = multiply_add(e, LOG_2_HIGH, f + multiply_add(s, series, low))
    return rarely(~((x >= TINY) & (x < math.inf)), call(Primitive.slow_log, x), usual)


@formula
def log(x: Any) -> Any:
    return _log_plus(x)


@formula
def log1p(x: Any) -> Any:
    """What rounding took from 1 + x is put back to first order."""
    rounded = 1 + x
    return _log_plus(rounded, (x - (rounded - 1)) / rounded)


@formula
def logaddexp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + log1p(exp(where(a == b, 0, -abs(a - b))))


@formula
def expit(x: Any) -> Any:
    return 1 / (1 + exp(-x))


@formula
def power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, Scalar) and exponent % 1 == 0 and 0 < abs(exponent) <= MAX_MULTIPLIED:
        return _multiplied(base if exponent > 0 else 1 / base, abs(int(exponent)))
    logarithm = exponent * np.log(base)
    return rarely(~(abs(logarithm) < 700), call(Primitive.slow_power, base, exponent), _moderate_exp(logarithm))


def _multiplied(base: Any, times: int) -> Any:
    if times == 1:
        return base
    squared = _multiplied(base * base, times // 2)
    return squared * base if times % 2 else squared


def _sine(x: Any, shift: float) -> Any:
    """Returns sin(x + shift pi), after half turns have brought the angle to within a quarter turn of zero."""
    turns = np.floor(x * (1 / math.pi) + (shift + 0.5))
    for part in PI_PARTS:
        x = multiply_add(turns - shift, -part, x)
    square = x * x
    value = multiply_add(x * square, polynomial(square, SINE_SERIES), x)
    return where(turns / 2 == np.floor(turns / 2), value, -value)


@formula
def sin(x: Any) -> Any:
    return rarely(abs(x) > MAX_ANGLE, slow_sin(x), _sine(x, 0))


@formula
def cos(x: Any) -> Any:
    return rarely(abs(x) > MAX_ANGLE, slow_cos(x), _sine(x, 0.5))


def _stirling(z: Any, factor: Callable[[int], float]) -> Any:
    """The sum over n of Bernoulli's number B(2n), times factor(2n), over z^(2n - 2)."""
    numbers, inverse = special.bernoulli(2 * STIRLING_TERMS), 1 / z
    return polynomial(inverse * inverse, [numbers[n] * factor(n) for n in range(2, len(numbers), 2)])


def _reflected(x: Any) -> tuple[Any, Any]:
    """Returns x, or 1 - x if x is negative, and the angle that the reflection formula needs."""
    return where(x < 0, 1 - x, x), math.pi * (x - np.floor(x + 0.5))


def _steps(x: Any) -> tuple[Any, list[Any]]:
    """Returns x + STEPS, and the products (x + i)(x + STEPS - 1 - i) of the steps on the way there."""
    outer = x * (x + (STEPS - 1))
    return x + STEPS, [outer + i * (STEPS - 1 - i) for i in range(STEPS // 2)]


@formula
def gammaln(x: Any) -> Any:
    y, angle = _reflected(x)
    stepped, (first, *others) = _steps(y)
    z, product = where(y < STEPS, stepped, y), where(y < STEPS, math.prod(others, start=first), 1)
    rest = math.log(2 * math.pi) / 2 - 0.5 + _stirling(z, lambda n: 1 / (n * (n - 1))) / z
    usual = where((y == 1) | (y == 2), 0, multiply_add(z - 0.5, log(z) - 1, -log(product)) + rest)
    return rarely(x < 0, call(Primitive.slow_log, math.pi / abs(slow_sin(angle))) - usual, usual)


@formula
def psi(x: Any) -> Any:
    y, angle = _reflected(x)
    z, (a, b, c, d) = _steps(y)
    passed = (2 * y + (STEPS - 1)) * ((a + b) / (a * b) + (c + d) / (c * d))
    passed = where(y < 1e50, passed, 0)
    usual = log(z) - (0.5 + _stirling(z, lambda n: 1 / n) / z) / z - passed
    return rarely(x < 0, where(angle == 0, math.nan, usual - math.pi * slow_cos(angle) / slow_sin(angle)), usual)


@formula
def _zeta(order: float, x: Any, *_: Any) -> Any:
    """Hurwitz's zeta function, under the name of SciPy's ufunc. Only order 2, the trigamma function, is needed."""
    if order != 2:
        return NotImplemented
    y, angle = _reflected(x)
    z, passed = y + STEPS, sum(1 / (y + i) ** 2 for i in reversed(range(STEPS)))
    usual = (1 + (0.5 + _stirling(z, lambda n: 1) / z) / z) / z + passed
    return rarely(x < 0, (math.pi / slow_sin(angle)) ** 2 - usual, usual)


@cache
def _erfcx_series() -> np.ndarray:
    """Returns a polynomial for (x + 4) erfcx(x) in t = (x - 4) / (x + 4), in which it is smooth up to infinity."""
    t = np.polynomial.chebyshev.chebpts1(500)
    wanted, series = 8 / (1 - t) * special.erfcx(4 * (1 + t) / (1 - t)), np.zeros(ERFCX_TERMS)
    for _ in range(2):  # the second fit is of what rounding left of the first
        rest = wanted - np.polynomial.polynomial.polyval(t, series)
        series += np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebfit(t, rest, ERFCX_TERMS - 1))
    return series


def _positive_erfcx(x: Any) -> Any:
    inverse = 1 / (x + 4)
    return inverse * polynomial(1 - 8 * inverse, list(_erfcx_series()))


@formula
def erfcx(x: Any) -> Any:
    usual = _positive_erfcx(abs(x))
    return rarely(x < 0, 2 * exp(x * x) - usual, usual)


@formula
def log_ndtr(x: Any) -> Any:
    scaled, half_square = _positive_erfcx(abs(x) * math.sqrt(0.5)) / 2, x * x / 2
    return where(x < 0, log(scaled) - half_square, log1p(-scaled * exp(-half_square)))
