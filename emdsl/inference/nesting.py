"""Whether a larger model holds a smaller one's fit at an ordinary point, as the chi-square law of their ratio needs.

No reading of two texts could tell. So the larger model is asked, by least squares, to give each row the log-likelihood
that the smaller one gives it. The point is ordinary if the scores span as many directions there as at the estimate.
"""

from collections.abc import Callable, Iterable
from enum import Enum, auto

import numpy as np

from emdsl.engine import boundary
from emdsl.engine.chart import Chart
from emdsl.engine.program import Params, Program

MAX_COORDINATES = 200
SAME = 1e-5  # of a row's log-likelihood
SPANNED, LOST = 1e-5, 1e-3  # singular values: beside the largest, and beside what a direction has at the estimate
FAR = 1e6  # stands for a log-likelihood that has no value


class Nesting(Enum):
    INSIDE = auto()
    ON_AN_EDGE = auto()
    APART = auto()
    UNKNOWN = auto()


def nesting(
    program: Program, gaps: Callable[[Params], np.ndarray], estimate: Params, guesses: Iterable[Params]
) -> Nesting:
    """`gaps` gives the differences between the two models' log-likelihoods, for each of some rows or groups."""
    from scipy.optimize import approx_fprime, least_squares  # slow to import, and few jobs come here

    chart, estimate = Chart(program.unknowns), boundary.softened(program, estimate, 1e-6)
    free, position = chart.free(estimate), chart.position(estimate)
    if free.sum() > min(MAX_COORDINATES, len(gaps(estimate))):
        return Nesting.UNKNOWN

    def residuals(x: np.ndarray) -> np.ndarray:
        moved = position.copy()
        moved[free] = x
        try:
            return np.nan_to_num(gaps(chart.params(moved)), nan=FAR).clip(-FAR, FAR)
        except np.linalg.LinAlgError:
            return np.full(len(scores), FAR)

    scores = np.atleast_2d(gaps(estimate)).T
    steps = 1e-7 * np.where(chart.is_log[free], 1, np.abs(position[free]) + 1e-3)
    scores = approx_fprime(position[free], residuals, steps).reshape(len(scores), -1)
    units = 1 / np.maximum(np.linalg.norm(scores, axis=0), 1e-8)

    def slopes(x: np.ndarray) -> np.ndarray:
        return approx_fprime(x, residuals, 1e-6 * np.where(chart.is_log[free], 1, units)).reshape(scores.shape)

    for guess in (*guesses, estimate):
        start = np.nan_to_num(chart.position(boundary.softened(program, guess, 1e-9))[free]).clip(-1e100, 1e100)
        found = least_squares(residuals, start, slopes, x_scale=units, gtol=1e-15, xtol=1e-14, max_nfev=60)
        if np.abs(found.fun).max() < SAME:
            _, sizes, axes = np.linalg.svd(scores * units, full_matrices=False)
            kept = sizes > SPANNED * sizes[0]
            left = np.linalg.svd(found.jac * units @ axes[kept].T / sizes[kept], compute_uv=False)
            return Nesting.ON_AN_EDGE if left.min() < LOST else Nesting.INSIDE
    return Nesting.APART
