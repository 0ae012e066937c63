"""Whether a larger model holds a smaller one's fit at an ordinary point, as the chi-square law of their ratio needs.

No reading of two texts could tell. So the larger model is asked, by least squares, to give each row the log-likelihood
that the smaller one gives it. At an edge, some direction no longer changes any row's. The point is ordinary if the
larger model loses no more directions there than the smaller one does itself.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from emdsl.fit.engine import boundary
from emdsl.fit.engine.coordinates import Coordinates
from emdsl.fit.engine.program import Program
from emdsl.numerics.differences import central_difference
from emdsl.rows.backend import Params

SAME = 1e-5  # of a row's log-likelihood
DEAD = 1e-3  # a score, beside its usual size
PARALLEL = 1e-6  # a singular value of scores that all have one length
FAR = 1e6  # stands for a log-likelihood that has no value
INSIDE = 0.05  # a probability's distance from its edges, at a point with nothing special about it


class UnitLogliks:
    """The log-likelihoods of some rows or groups, as a function of a model's free coordinates."""

    def __init__(self, program: Program, logliks: Callable[[Params], np.ndarray], estimate: Params) -> None:
        self.program, self.logliks, self.coords = program, logliks, Coordinates(program.parameters)
        inside = boundary.softened(program, estimate, INSIDE)
        self.free, self.position = self.coords.free(inside), self.coords.position(inside)
        self.count, self.is_log = len(logliks(inside)), self.coords.is_log[self.free]
        self.units = np.where(self.is_log, 1, np.abs(self.position[self.free]) + 1e-3)
        sizes = np.abs(self._scores(self.position[self.free])).max(0)
        self.units = np.where(self.is_log | (sizes == 0), self.units, self.units / np.maximum(sizes, 1e-300))

    def _coordinates(self, params: Params) -> np.ndarray:
        position = self.coords.position(boundary.softened(self.program, params, 1e-9))
        return np.nan_to_num(position[self.free]).clip(-1e100, 1e100)

    def _params(self, x: np.ndarray) -> Params:
        position = self.position.copy()
        position[self.free] = x
        return self.coords.params(position)

    def _at(self, x: np.ndarray) -> np.ndarray:
        try:
            return np.nan_to_num(self.logliks(self._params(x)), nan=-FAR).clip(-FAR, FAR)
        except np.linalg.LinAlgError:
            return np.full(self.count, -FAR)

    def _along(self, x: np.ndarray, direction: np.ndarray, length: float) -> np.ndarray:
        return self._at(x + length * direction)

    def _scores(self, x: np.ndarray) -> np.ndarray:
        """Returns the scores [row, coordinate], for a change of one unit."""
        slopes = (central_difference(partial(self._along, x, unit), 1e-4) for unit in np.diag(self.units))
        return np.array(list(slopes)).T

    def matched(self, target: np.ndarray, guess: Params) -> Params | None:
        """Returns values that give these log-likelihoods, if a search from the guess finds any."""
        from scipy.optimize import least_squares  # slow to import, and few jobs come here

        solution = least_squares(
            lambda x: self._at(x) - target,
            self._coordinates(guess),
            lambda x: self._scores(x) / self.units,
            x_scale=self.units,
            gtol=1e-15,
            xtol=1e-14,
            max_nfev=50,
        )
        return self._params(solution.x) if np.abs(solution.fun).max() < SAME else None

    def lost_at(self, params: Params) -> int:
        return self._rank(self.position[self.free]) - self._rank(self._coordinates(params))

    def _rank(self, x: np.ndarray) -> int:
        scores = self._scores(x)
        scores = scores[:, np.abs(scores).max(0) > DEAD]
        return int((np.linalg.svd(scores / np.linalg.norm(scores, axis=0), compute_uv=False) > PARALLEL).sum())
