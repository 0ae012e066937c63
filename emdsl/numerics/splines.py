"""Natural cubic splines, in the basis of R's `splines::ns`."""

import numpy as np


def knots_at_quantiles(values: np.ndarray, counts: np.ndarray, columns: int) -> np.ndarray:
    """Returns the knots for so many columns, with both ends. A value with a count stands for that many values."""
    order = np.argsort(values)
    values, ends = values[order], np.cumsum(counts[order] / min(1, counts.min()))
    ranks, share = np.divmod(np.linspace(0, ends[-1] - 1, columns + 1), 1)
    below, above = values[np.searchsorted(ends[:-1], [ranks, ranks + 1], "right")]
    return np.r_[values[0], (below + share * (above - below))[1:-1], values[-1]]


def natural_basis(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Returns [column, row], with no intercept. Beyond the outer knots each column is a straight line."""
    from scipy.interpolate import BSpline

    padded, inside = np.pad(knots, 3, "edge"), x.clip(knots[0], knots[-1])
    cubics = np.eye(len(knots) + 2)[:, 1:]
    curvatures = BSpline(padded, cubics, 3)(knots[[0, -1]], 2)
    straight_at_ends = np.linalg.qr(curvatures.T + 0.0, "complete")[0][:, 2:]  # a zero's sign would turn a column
    basis = BSpline(padded, cubics @ straight_at_ends, 3)
    slopes = basis(knots[[0, -1]], 1).T
    return basis(inside).T + slopes @ np.array([np.minimum(x - inside, 0), np.maximum(x - inside, 0)])
