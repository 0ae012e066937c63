"""Scalar functions that stay accurate at the edges of their domains."""

import numpy as np
from scipy import special

TINY = np.finfo(float).tiny


def log(x: np.ndarray) -> np.ndarray:
    """Finite at zero, so that 0 * log(0) is 0."""
    return np.log(x + TINY)


def log_rising(a: np.ndarray, step: np.ndarray) -> np.ndarray:
    """log Gamma(a + step) - log Gamma(a). At large a the two cancel, so Stirling's series is subtracted on paper."""
    b = a + step
    direct = special.gammaln(b) - special.gammaln(a)
    if np.max(a) < 100:
        return direct
    tail = (1 / b - 1 / a) / 12 - (b**-3.0 - a**-3.0) / 360 + (b**-5.0 - a**-5.0) / 1260
    return np.where(np.minimum(a, b) < 100, direct, step * (np.log(a) - 1) + (b - 0.5) * np.log1p(step / a) + tail)


def log_bessel(order: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The log of the modified Bessel function I. SciPy's gives up near 1e9, where the asymptote is exact."""
    far = (1 - 4 * order**2) / (8 * x) - np.log(2 * np.pi * x) / 2
    return np.where(x < 1e8, np.log(special.ive(order, x)), far) + np.abs(x)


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
    """An update stops at the edge of the domain. Where no row speaks to it (0 / 0), the old value stays."""
    return np.where(np.isnan(new), old, np.minimum(np.maximum(new, low), high))


def proportions(counts: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Counts divided by their total along the last axis. Where there are none, the old values stay."""
    counts = np.maximum(counts, 0)
    totals = counts.sum(-1, keepdims=True)
    return np.where(totals > 0, counts / totals, old)
