"""Directions in which the likelihood is flat, and how the curvature shows those that are straight lines."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from emdsl.fit.engine.curvature import Curvature, Information, holding, slope_or_zero

INVOLVED = 1e-4  # an entry's share of a flat direction, below which it has no part in it
LACKING = 1e-7  # an eigenvalue of the steps' correlations, below which its direction may be flat
LEVEL = 1e-10  # the change along a flat line, as a share of that when its parts are out of balance


@dataclass(frozen=True)
class Flat:
    basis: np.ndarray  # [coordinate, direction], orthonormal in the units
    units: np.ndarray

    @property
    def count(self) -> int:
        return self.basis.shape[1]

    @property
    def directions(self) -> np.ndarray:
        return self.basis * self.units[:, None]

    def flat(self, among: np.ndarray) -> "Flat":
        """Returns those directions that move only these coordinates."""
        outside = self.basis[~among]
        shares, mixtures = np.linalg.eigh(outside.T @ outside)
        return Flat(self.basis @ mixtures[:, shares < INVOLVED**2] * among[:, None], self.units)

    def pivots(self, candidates: Iterable[int]) -> list[int]:
        """Returns coordinates that leave no flat direction open once they are held, as far as the candidates reach."""
        rest, chosen = self.basis, []
        for coordinate in candidates:
            if np.linalg.norm(rest[coordinate]) > INVOLVED:
                rest = holding(rest, coordinate)
                chosen.append(coordinate)
        return chosen


def straight_lines(curvature: Curvature, information: Information, free: np.ndarray) -> Flat | None:
    """Returns the directions of real numbers that the information lacks, if they are flat at any distance and point.

    An intercept beside a coefficient for every level makes one. The information's steps must be single coordinates.
    """
    problem, coords, position = curvature.problem, curvature.coords, curvature.position
    is_real = free & coords.marking(p for p in coords.parameters if p.domain.is_real)
    is_dead = is_real & (information.units == 0)
    if not is_dead.any() and information.principal[1].min(initial=1) > curvature.parallel:
        return None
    axes, values = information.among(is_real).principal
    if not ((is_lacking := np.abs(values) < LACKING).any() or is_dead.any()):
        return None
    firm, reach = axes[:, ~is_lacking], np.abs(position) + (np.abs(position[is_real]).mean() or 1)
    lines = np.hstack([axes[:, is_lacking], np.arange(len(free))[:, None] == np.flatnonzero(is_dead)])
    lines /= np.abs(lines / reach[:, None]).max(0)
    for line in [*lines.T[: is_lacking.sum()]] * 2:  # the slope at its far end shows what rounding has left in it
        fall = curvature.slope - slope_or_zero(problem, coords, coords.params(position + line))
        line -= firm @ (fall @ firm / values[~is_lacking])

    rng = np.random.default_rng(0)
    elsewhere = np.where(is_real, rng.uniform(-0.5, 0.5, len(free)) * np.minimum(reach, 1), position)
    step = lines @ rng.uniform(0.5, 1, lines.shape[1]) / lines.shape[1]
    here, level, tilted = (
        problem.at(coords.params(elsewhere + shares * step)) for shares in (0, 1, rng.uniform(0, 1, len(free)))
    )
    change, usual = (abs(point.objective - here.objective) for point in (level, tilted))
    if not change <= LEVEL * usual + 10 * problem.noise(here) < np.inf:
        return None
    units = np.where(information.units > 0, information.units, 1)
    return Flat(np.linalg.qr(lines / units[:, None])[0], units)
