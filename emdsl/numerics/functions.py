"""Scalar functions that stay accurate at the edges of their domains."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import special

from emdsl.numerics.differences import central_difference, extrapolated_difference

TINY = np.finfo(float).tiny
LOG_TINY = np.log(TINY)
UNDERFLOW = LOG_TINY + 1  # a log below this is that of zero, or of a number that has lost its digits
NEARLY_ZERO = 1e-100  # its square root and its reciprocal can still be computed with
ASYMPTOTIC = 100  # from here on, a few terms of Stirling's series give every digit


def log(x: np.ndarray) -> np.ndarray:
    """The log, kept finite at zero so that 0 * log(0) is 0."""
    return np.log(x + TINY)


def log1m(x: np.ndarray) -> np.ndarray:
    """log(1 - x), kept finite at one."""
    return np.maximum(np.log1p(-x), LOG_TINY)


def log1m_exp(x: np.ndarray) -> np.ndarray:
    """log(1 - exp(x)), by whichever form does not cancel."""
    return np.where(x > -0.7, log(-np.expm1(x)), np.log1p(-np.exp(x)))


def softplus(x: np.ndarray) -> np.ndarray:
    """log(1 + exp(x)). NumPy's logaddexp is slower, as it takes one number at a time."""
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def log_add_exp(*terms: np.ndarray) -> np.ndarray:
    return functools.reduce(np.logaddexp, terms)


def log_power(log_base: np.ndarray, power: np.ndarray) -> np.ndarray:
    """The log of base^power. Zero to a small power is still zero, and to the power zero it is one."""
    return np.where(power == 0, 0.0, power * np.where(log_base < UNDERFLOW, -np.inf, log_base))


def bounded_log(logarithm: np.ndarray, coefficient: np.ndarray) -> np.ndarray:
    """The log, but undefined where a negative coefficient would turn the finite stand-in for log(0) into a gain."""
    return np.where((logarithm < UNDERFLOW) & (coefficient < 0), np.nan, logarithm)


def finite(x: np.ndarray) -> np.ndarray:
    """Zeroes an infinite factor of a derivative. Another factor is zero there, and so is the limit of their product."""
    return x if np.isfinite(np.add.reduce(x, None)) else np.where(np.isfinite(x), x, 0.0)


def weighed(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Zeroes x where it is infinite and has no weight, so that their product is zero."""
    if np.shape(x) == np.shape(weight) and np.isfinite(np.add.reduce(x, None)):
        return x
    return np.where(np.isinf(x) & (weight == 0), 0.0, x)


def log_rising(a: np.ndarray, step: np.ndarray) -> np.ndarray:
    """log Gamma(a + step) - log Gamma(a). At large a the two cancel, so Stirling's series is subtracted on paper."""
    b = a + step
    direct = special.gammaln(b) - special.gammaln(a)
    if np.max(a) < ASYMPTOTIC:
        return direct
    tail = (1 / b - 1 / a) / 12 - (b**-3.0 - a**-3.0) / 360 + (b**-5.0 - a**-5.0) / 1260
    series = step * (np.log(a) - 1) + (b - 0.5) * np.log1p(step / a) + tail
    return np.where(np.minimum(a, b) < ASYMPTOTIC, direct, series)


def polygamma_step(order: int, a: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The first (order 0) or second (order 1) derivative of `log_rising` by a, with the same care."""
    function = special.digamma if order == 0 else functools.partial(special.zeta, 2)
    direct = function(a + step) - function(a)
    if np.max(a) < ASYMPTOTIC:
        return direct
    growth = np.log1p(step / a)
    digamma = {1: -1 / 2, 2: -1 / 12, 4: 1 / 120, 6: -1 / 252}  # the coefficient of each power of 1 / a
    trigamma = {1: 1, 2: 1 / 2, 3: 1 / 6, 5: -1 / 30, 7: 1 / 42}
    terms = (c * (1 / a) ** n * np.expm1(-n * growth) for n, c in (trigamma if order else digamma).items())
    return np.where(np.minimum(a, a + step) < ASYMPTOTIC, direct, sum(terms, 0.0 if order else growth))


def log_bessel(order: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The log of the modified Bessel function I. SciPy's underflows at a high order, and gives up near 1e9."""
    scaled = special.ive(order, x)
    direct = np.log(scaled) + np.abs(x)
    holds = ((scaled > 1e-280) & (x < 1e8)) | (x <= 0)
    if np.all(holds):
        return direct
    # Below x = 0.001 three terms of the power series are enough. Any other underflow needs an order above 50.
    quarter, v = x * x / 4, np.where(order % 1 == 0, np.abs(order), order)
    series = v * np.log(x / 2) - special.gammaln(v + 1) + np.log1p(quarter / (v + 1) * (1 + quarter / (2 * v + 4)))
    return np.where(holds, direct, np.where(x < 1e-3, series, x + debye_expansion(np.abs(order), x)))


def debye_expansion(order: np.ndarray, x: np.ndarray, sign: int = 1) -> np.ndarray:
    """Debye's series for log I - x, or with the other sign for log(K / pi) + x, where the order or x is large."""
    radius = np.hypot(order, x)
    p = (order / radius) ** 2
    first = (3 - 5 * p) / 24
    second = (81 + p * (-462 + p * 385)) / 1152
    third = (30375 + p * (-369603 + p * (765765 - p * 425425))) / 414720
    fourth = (4465125 + p * (-94121676 + p * (349922430 + p * (-446185740 + p * 185910725)))) / 39813120
    small = sign / radius
    correction = np.log1p((first + (second + (third + fourth * small) * small) * small) * small)
    return sign * order * (order / (radius + x) - np.arcsinh(order / x)) - np.log(2 * np.pi * radius) / 2 + correction


def log_bessel_k(order: np.ndarray, x: np.ndarray) -> np.ndarray:
    """log K + x, for the modified Bessel function K. SciPy's overflows at a high order or a tiny x."""
    order = np.abs(order)
    direct = np.log(special.kve(order, x))
    if np.all(np.isfinite(direct)):
        return direct
    # Below order 50 an overflow needs so small an x that the first term of the power series is enough.
    series = special.gammaln(order) + order * np.log(2 / x) - np.log(2) + x
    expansion = np.where(np.maximum(order, x) < 50, series, np.log(np.pi) + debye_expansion(order, x, -1))
    return np.where(np.isfinite(direct), direct, expansion)


def log_bessel_k_slope(order: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The derivative of `log_bessel_k` by the order, by differences since it has no formula."""
    step = 2e-3 * (np.abs(order) + 1 / (1 + np.maximum(0, -np.log(x))) + np.sqrt(x))
    return extrapolated_difference(lambda shift: log_bessel_k(order + shift, x), step)


def log_normal_density(x: np.ndarray) -> np.ndarray:
    return -(x**2 + np.log(2 * np.pi)) / 2


def log_mills(x: np.ndarray) -> np.ndarray:
    """The log of the standard normal's density over its distribution function."""
    left = -np.log(np.sqrt(np.pi / 2) * special.erfcx(np.abs(x) / np.sqrt(2)))
    return np.where(x < 0, left, log_normal_density(x) - special.log_ndtr(x))


def log_half_integral(x: np.ndarray) -> np.ndarray:
    """The log of the integral of a normal density with mean x and variance 1 over v > 0, over its height there."""
    return np.where(x < 0, -log_mills(x), special.log_ndtr(x) + np.log(2 * np.pi) / 2)


def truncated_moment(order: int, x: np.ndarray) -> np.ndarray:
    """E[v^order | v > 0], where v is normal with mean x and variance 1."""
    moments = [np.ones_like(x), x + np.exp(log_mills(x))]
    for power in range(1, int(order)):
        moments.append(x * moments[-1] + power * moments[-2])
    if np.min(x) > -8:
        return moments[-1]
    # Far to the left that recursion cancels. Run backwards, as a continued fraction for the ratios, it does not.
    ratio, product = np.zeros_like(x), 1.0
    for power in range(25, 0, -1):
        ratio = power / (ratio - np.minimum(x, -8))
        product = product * ratio if power <= order else product
    return np.where(x > -8, moments[-1], product)


def normal_between(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of a standard normal variable that lies between these."""
    is_turned = low < -high  # so that the interval leans to the right, where the tails are the small ones
    a, b = np.maximum(np.where(is_turned, -high, low), -40), np.minimum(np.where(is_turned, -low, high), 1e150)
    log_ratio = -(b - a) * (b + a) / 2  # of the density at b to that at a
    first, second = np.exp(log_mills(-a)), np.exp(log_mills(-b))
    log_tails = np.where(a > 0, log_ratio + np.log(first / second), special.log_ndtr(-b) - special.log_ndtr(-a))
    at_a = first / -np.expm1(log_tails)  # the density there, over the interval's probability
    mean = -at_a * np.expm1(log_ratio)
    variance = 1 + at_a * (a - mean - (b - mean) * np.exp(log_ratio))
    is_narrow, even = (b - a) * (1 + np.abs(a)) < 1e-3, (b - a) ** 2 / 12
    mean, variance = np.where(is_narrow, (a + b) / 2 * (1 - even), mean), np.where(is_narrow, even, variance)
    return np.where(is_turned, -mean, mean), np.clip(variance, 0, np.minimum(1, 3 * even))


def normal_mean(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return normal_between(low, high)[0]


def normal_variance(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return normal_between(low, high)[1]


def exponential_mean(high: np.ndarray) -> np.ndarray:
    """The mean of an exponential variable of rate 1 that is at most `high`."""
    t = np.minimum(high, 700)
    return np.where(t < 1e-3, t / 2 - t**2 / 12 + t**4 / 720, 1 - t / np.expm1(t))


def by_differences(function: Callable[..., np.ndarray], orders: tuple[int, ...], *shapes: np.ndarray) -> np.ndarray:
    """A derivative by shapes. A slope gets about ten digits, and a curvature, which only guides a step, about five."""
    if not any(orders):
        return function(*shapes)
    at = next(at for at, order in enumerate(orders) if order)
    rest = tuple(order - (place == at) for place, order in enumerate(orders))
    step = 5e-3 * shapes[at] / np.sqrt(1 + shapes[at])

    def shifted(shift: np.ndarray) -> np.ndarray:
        return by_differences(function, rest, *shapes[:at], shapes[at] + shift, *shapes[at + 1 :])

    return central_difference(shifted, step) if any(rest) else extrapolated_difference(shifted, step)


def log_gamma_tail(is_upper: int, order: int, shape: np.ndarray, x: np.ndarray) -> np.ndarray:
    tail = special.gammaincc if is_upper else special.gammainc
    return by_differences(lambda a: np.log(tail(a, x)), (order,), shape)


def log_beta_tail(is_upper: int, i: int, j: int, first: np.ndarray, second: np.ndarray, x: np.ndarray) -> np.ndarray:
    tail = special.betaincc if is_upper else special.betainc
    return by_differences(lambda a, b: np.log(tail(a, b, x)), (i, j), first, second)


def above_zero(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, NEARLY_ZERO)


def kink(x: np.ndarray) -> np.ndarray:
    """1 / |x|, the curvature of the parabola that touches |x| from above, kept finite at the corner."""
    size = np.abs(x)
    return 1 / (size + 1e-11 * np.nanmean(size) + TINY)


def within(x: np.ndarray, low: float, high: float, whole: bool) -> np.ndarray:
    return (low <= x) & (x <= high) & (x == np.floor(x) if whole else True)


def falling_root(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The root at which a x^2 + b x + c turns negative, by whichever form of the formula does not cancel."""
    root = np.sqrt(np.maximum(b**2 - 4 * a * c, 0))
    return np.where(b > 0, -(b + root) / (2 * a), 2 * c / (root - b))


def settle(new: np.ndarray, old: np.ndarray, low: float = -np.inf, high: float = np.inf) -> np.ndarray:
    """Clips an update to its domain. Where no row speaks to it (0 / 0), the old value stays."""
    return np.where(np.isnan(new), old, np.minimum(np.maximum(new, low), high))


def uphill(
    root: np.ndarray, old: np.ndarray, slope: np.ndarray, low: float = -np.inf, high: float = np.inf
) -> np.ndarray:
    """Returns the root if it is in the domain. If not, Q rises along its slope: to the edge, or a step that way."""
    edge = np.where(slope > 0, high, low)
    onward = np.where(np.isfinite(edge), edge, old + np.sign(slope) * (1 + np.abs(old)))
    return np.where(np.isfinite(root) & (low <= root) & (root <= high), root, np.where(np.abs(slope) > 0, onward, old))


def proportions(counts: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Counts divided by their total along the last axis. Where there are none, the old values stay."""
    counts = np.maximum(counts, 0)
    totals = counts.sum(-1, keepdims=True)
    return np.where(totals > 0, counts / totals, old)
