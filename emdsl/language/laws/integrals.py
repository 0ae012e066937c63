"""The probability of an interval and the mean within it, for many intervals at once."""

from collections.abc import Callable
from functools import partial

import numpy as np

from emdsl.numerics.interpolation import interpolated
from emdsl.numerics.intervals import INTERVALS_AT_A_TIME, Measure, different_columns, integrated

FAR, FAR_COUNT = 1e100, 2.0**48  # an integral that still grows out here has no limit


def interval_means(measure: Measure, table: np.ndarray) -> np.ndarray:
    """Returns a mean for each column of `table`, which holds an interval's two ends and then the law's arguments."""
    different, which = different_columns(table)
    means = partial(_in_parts, partial(_means, measure), INTERVALS_AT_A_TIME)
    return (means(different) if measure.is_whole else interpolated(means, different))[which]


def interval_log_masses(measure: Measure, table: np.ndarray) -> np.ndarray:
    """Returns the log of each interval's probability. Unlike a fit, it keeps no nodes for derivatives."""
    different, which = different_columns(table)
    most = INTERVALS_AT_A_TIME * (100 if measure.tails else 1)
    return _in_parts(lambda part: measure.sums(part)[0], most, different)[which]


def _in_parts(function: Callable[[np.ndarray], np.ndarray], most: int, table: np.ndarray) -> np.ndarray:
    return np.concatenate([function(part) for part in np.split(table, range(most, table.shape[1], most), axis=1)])


def _means(measure: Measure, table: np.ndarray) -> np.ndarray:
    """Integrates the distance to a point of the interval on each side of it, so that both integrands are positive."""
    (low, high, *_), arguments = measure.clipped(*table), table[2:]
    origin, log_mass = np.clip(0, low, high), measure.sums(table)[0]

    def side(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        distance, nonempty = np.zeros(len(low)), np.flatnonzero(start < end)

        def log_integrand(x: np.ndarray, owner: np.ndarray) -> np.ndarray:
            columns = nonempty[owner]
            return measure.density[()](x, *arguments[:, columns, None]) + np.log(np.abs(x - origin[columns, None]))

        if len(nonempty):
            nodes = integrated(log_integrand, start[nonempty], end[nonempty], measure.is_whole)
            is_endless = nodes.mean(np.abs(nodes.x) > (FAR_COUNT if measure.is_whole else FAR)) > 1e-3
            distance[nonempty] = np.where(is_endless, np.inf, np.exp(nodes.log_mass - log_mass[nonempty]))
        return distance

    return origin - side(low, origin) + side(origin, high)
