"""Where a density's mass lies, found from nothing but its values. It serves to check a density, and to invert it."""

from collections.abc import Callable, Iterator

import numpy as np
from sympy import Expr

from emdsl.algebra.evaluate import Values, evaluate
from emdsl.algebra.symbols import Array
from emdsl.numerics import real_line

LogDensity = Callable[[np.ndarray], np.ndarray]
DROP = 30  # the log-density this far below its peak is left out
ZOOMS, HALVINGS = 6, 55
FAR_OUT = 28.0  # the log of a count, at which a difference of two lgammas still has some digits


def as_function(log_density: Expr, x: Array, known: Values) -> LogDensity:
    return lambda points: np.broadcast_to(evaluate(log_density, {**known, x: points}), points.shape)


def mass(log_density: LogDensity, low: np.ndarray, high: np.ndarray, whole: bool, cells: int) -> tuple[np.ndarray, ...]:
    """Returns the edges (cells + 1, m) of cells that cover m densities, and the probability (cells, m) in each.

    The log-density maps points (any, m) to values of that shape. A count c owns the cell from c to c + 1.
    """
    # The grid is even in u, which stretches towards each end of the support, and zooms in on the mass.
    left, right = np.full(low.shape, -230.0), np.full(low.shape, 230.0)
    columns = np.arange(len(low))
    with np.errstate(all="ignore"):
        if whole:
            right = np.where(_cancels_far_out(log_density, low, high), FAR_OUT, right)
        else:
            low, high = _thresholds(log_density, low, high)
        for _ in range(ZOOMS):
            u = np.linspace(left, right, 201)
            x, stretch = from_line(u, low, high + whole)
            height = log_density(np.minimum(np.floor(x), high) if whole else x) + np.log(stretch)
            height[~np.isfinite(height)] = -np.inf
            kept = height >= height.max(0) - DROP
            left = u[np.maximum(kept.argmax(0) - 1, 0), columns]
            right = u[np.minimum(201 - kept[::-1].argmax(0), 200), columns]
        u = np.linspace(left, right, cells + 1)
        edges = from_line(u, low, high + whole)[0]
        if whole:
            edges = np.floor(edges)
            edges[-1] = np.minimum(edges[-1] + 1, high + 1)
            x, widths = np.floor((edges[:-1] + edges[1:] - 1) / 2), np.diff(edges, axis=0)
        else:
            x, stretch = from_line((u[:-1] + u[1:]) / 2, low, high)
            widths = stretch * (right - left) / cells
        inside = (widths > 0) & (whole | (x > low) & (x < high))
        return edges, np.where(inside, np.exp(log_density(x)) * widths, 0.0)


def crossing(rising: LogDensity, levels: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Returns the point of each support at which a rising function reaches its level, by bisection."""
    u, step = np.zeros(len(levels)), 115.0
    for _ in range(HALVINGS):
        heights = rising(from_line(u, low, high)[0])
        is_short = np.where(np.isnan(heights), u < 0, heights < levels)  # a formula may overflow far out
        u, step = u + np.where(is_short, step, -step), step / 2
    return from_line(u, low, high)[0]


def _thresholds(log_density: LogDensity, low: np.ndarray, high: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the ends of the support, moved in to where the density stops short, since it may have a spike there."""
    x = from_line(np.linspace(-30, 30, 121)[:, None], low, high)[0]
    heights, columns = log_density(x), np.arange(len(low))
    for end, points, logs in ((low, x, heights), (high, x[::-1], heights[::-1])):
        first = (logs > -np.inf).argmax(0)
        is_abrupt = (first > 0) & (logs[first, columns] > np.fmax.reduce(logs) - 10 * DROP)
        outside, inside = points[first - 1, columns], points[first, columns]
        for _ in range(HALVINGS if is_abrupt.any() else 0):
            middle = (outside + inside) / 2
            outside, inside = np.where(log_density(middle[None]) > -np.inf, [outside, middle], [middle, inside])
        yield np.where(is_abrupt, outside, end)


def _cancels_far_out(log_density: LogDensity, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Marks the densities whose mass in each decade seems to grow again, which no true tail does."""
    u = np.linspace(FAR_OUT, 230, 30)[:, None]
    heights = log_density(np.minimum(np.floor(np.maximum(low, 0) + np.exp(u)), high)) + u
    return np.isfinite(low) & np.isinf(high) & (np.diff(heights, axis=0) > 1).any(0)


def from_line(u: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a point of the support for each real u, and dx/du."""
    is_reversed = np.isinf(low) & np.isfinite(high)  # so that x rises with u there too
    x, log_stretch = real_line.from_line(np.where(is_reversed, -u, u), low, high)
    return x, np.exp(log_stretch)
