"""The mean of a density within an interval, by numerical integration."""

import numpy as np

from emdsl.numerics.intervals import INTERVALS_AT_A_TIME, Measure, different_columns, integrated

FAR, FAR_COUNT = 1e100, 2.0**48  # an integral that still grows out here has no limit


def interval_means(measure: Measure, table: np.ndarray) -> np.ndarray:
    """Returns a mean for each column of `table`, which holds an interval's two ends and then the law's arguments."""
    different, which = different_columns(table)
    parts = np.split(different, range(INTERVALS_AT_A_TIME, different.shape[1], INTERVALS_AT_A_TIME), axis=1)
    return np.concatenate([_means(measure, part) for part in parts])[which]


def _means(measure: Measure, table: np.ndarray) -> np.ndarray:
    """Integrates the distance to a point of the interval on each side of it, so that both integrands are positive."""
    (low, high, *_), arguments = measure.clipped(*table), table[2:]
    origin, log_mass = np.clip(0, low, high), measure.log_mass((), *table)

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
