"""Rows that lie far closer to a point, or to a line, than the fitted density would have them.

The k rows nearest to a place give an estimate of the density there, as in k / radius^D. Its log, less the fitted
log-density of those rows, has a standard error of about 1 / sqrt(k).
"""

from collections.abc import Callable, Iterator

import numpy as np

from emdsl.rows.independence import Rng

POINTS, LINES = 250, 1000  # that are tried
MAX_CELLS = 40_000_000  # lines times rows

Distances = Callable[[int], np.ndarray]  # of all rows from one place, squared


def around_points(features: np.ndarray, weight: np.ndarray, logliks: np.ndarray, rng: Rng) -> Iterator[np.ndarray]:
    centres = rng.choice(len(weight), min(len(weight), POINTS), replace=False, p=_odds(logliks))

    def distances(at: int) -> np.ndarray:
        return ((features - features[:, [centres[at]]]) ** 2).sum(0)

    return _crowds(distances, len(centres), len(features), weight, logliks)


def around_lines(
    outcome: np.ndarray, covariates: np.ndarray, weight: np.ndarray, logliks: np.ndarray, rng: Rng
) -> Iterator[np.ndarray]:
    """Marks crowds around lines, each through as few rows as determine it (random sample consensus)."""
    design = np.vstack([np.ones(len(weight)), covariates]).T
    through = rng.choice(len(weight), (min(LINES, MAX_CELLS // len(weight)), design.shape[1]), p=_odds(logliks))
    slopes = (np.linalg.pinv(design[through]) @ outcome[through, None])[..., 0]
    return _crowds(lambda at: (outcome - design @ slopes[at]) ** 2, len(slopes), 1, weight, logliks)


def _odds(logliks: np.ndarray) -> np.ndarray:
    """Returns each row's chance of being tried. Where the density is low, fewer rows make a bump."""
    odds = np.exp(np.clip(np.nan_to_num(np.median(logliks) - logliks), 0, 8) / 2)
    return odds / odds.sum()


def _crowds(
    distances: Distances, places: int, dimension: int, weight: np.ndarray, logliks: np.ndarray
) -> Iterator[np.ndarray]:
    """Marks the rows near each place, the most surprising first, and none that mostly repeats an earlier one."""
    sizes = np.array([size for size in (8 + 4 * dimension) * 2 ** np.arange(6) if size < len(weight) / 3], int)
    if not len(sizes):
        return
    radii, held, fitted = np.empty((3, len(sizes), places))
    for at in range(places):
        squares = distances(at)
        nearest = np.argpartition(squares, sizes[-1])[: sizes[-1] + 1]
        nearest = nearest[np.argsort(squares[nearest])]
        radii[:, at], held[:, at] = squares[nearest[sizes]], np.cumsum(weight[nearest])[sizes]
        fitted[:, at] = np.cumsum(logliks[nearest])[sizes] / (sizes + 1)
    # Rows that are all equal could only collapse.
    excess = np.where(radii > 1e-14, np.log(held) - dimension / 2 * np.log(radii) - fitted, -np.inf)
    surprise = np.nan_to_num((excess - np.median(excess, 1, keepdims=True)) * np.sqrt(held), nan=-np.inf)
    used = np.zeros(len(weight), bool)
    for size, at in zip(*np.unravel_index(np.argsort(-surprise, None)[:POINTS], surprise.shape)):
        near = distances(at) <= radii[size, at]
        if used[near].mean() < 0.5:
            yield near
            used |= near
