"""The map from the real line onto an interval, by which integrals over any support are taken on the line."""

import numpy as np


def from_line(u: np.ndarray, low: np.ndarray | float, high: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Returns a point x of the interval for each u, and log |dx/du|.

    Between two ends u is a logit. On a half line it is the log of the distance from the end, and else it is arcsinh x.
    """
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    distance = np.exp(u)
    x, log_stretch = np.where(has_low, low + distance, high - distance), u
    if (is_bounded := has_low & has_high).any():
        width, odds = np.where(is_bounded, high - low, 1), np.exp(-np.abs(u))
        from_end = width * odds / (1 + odds)  # the nearer end, beside which this keeps its digits
        x = np.where(is_bounded, np.where(u < 0, low + from_end, high - from_end), x)
        log_stretch = np.where(is_bounded, np.log(width) - np.abs(u) - 2 * np.log1p(odds), log_stretch)
    if (is_open := ~has_low & ~has_high).any():
        x, log_stretch = np.where(is_open, np.sinh(u), x), np.where(is_open, np.log(np.cosh(u)), log_stretch)
    return x, log_stretch
