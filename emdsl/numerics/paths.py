"""Draws from posteriors whose entries are tied together: within a vector, along a series, or by a sparse precision.

Each function takes its randomness as an argument. Matrices are [i, j, ...], and steps run along the last axis.
"""

import itertools

import numpy as np

from emdsl.numerics.kalman import shifted
from emdsl.numerics.sparse import Sparse, as_matrix
from emdsl.numerics.stepwise import Maps, diagonal_of, flipped, identity, product, recurrence, root_of, scanned, solved

RIDGE = 1e-11  # of a state's usual variance: above the rounding of one that is zero


def correlated(covariance: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Turns independent standard normal scores [i, ...] into deviations with this covariance."""
    return np.einsum("ij...,j...->i...", root_of(covariance), scores)


def chosen(probabilities: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Returns a position along the first axis, counted from 0, for each uniform number."""
    *totals, whole = itertools.accumulate(probabilities)  # NumPy's cumsum is slow along a short first axis
    drawn = chance * whole
    return sum((total <= drawn for total in totals), np.zeros(drawn.shape, int))


def followed(following: np.ndarray) -> np.ndarray:
    """Returns a chain's states, given which would follow each state [j, ..., step]. Such tables compose in pairs."""

    def apply(state: np.ndarray, later: Maps) -> np.ndarray:
        return np.take_along_axis(later[0], state, 0)

    return scanned((following,), lambda early, late: (apply(early[0], late),), apply)[0]


def discrete_path(states: np.ndarray, pairs: np.ndarray, opens: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Draws a Markov chain from the probabilities of its states [k, ...] and of its moves [j, k, ...]."""
    return followed(np.where(opens, chosen(states, chance), chosen(pairs.swapaxes(0, 1), chance)))


def normal_path(
    variance: np.ndarray, cross: np.ndarray, noise: np.ndarray, opens: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Draws a normal Markov chain about zero. `cross` is each state's covariance with the one before."""
    variance, cross, noise = (np.moveaxis(matrices, (0, 1), (-3, -2)) for matrices in (variance, cross, noise))
    usual = diagonal_of(np.abs(variance) + np.where(opens, 0, noise)).max(-1, keepdims=True)
    is_random, variance = diagonal_of(variance) > 0, variance + RIDGE * usual * identity(variance)
    before, is_certain = shifted(variance), (usual == 0) * identity(variance)
    slope = np.where(opens, 0, flipped(solved(before + is_certain, flipped(cross))))
    steps = correlated(np.moveaxis(variance - product(slope, flipped(cross)), (-3, -2), (0, 1)), scores)
    path = is_random * recurrence(slope, np.moveaxis(steps, 0, -2)[..., None, :])
    return np.moveaxis(path[..., 0, :], -2, 0)


def sparse_deviations(system: Sparse, scores: np.ndarray) -> np.ndarray:
    """Draws [unknown, draw] whose precision is the system, by running its stages from the last to the first."""
    used = len(system.root)
    rest = system.lapack.dtrtrs(system.root, scores[:used], lower=True, trans=1)[0] if used else scores[:0]
    for stage, pivots, slopes in system.eliminated[::-1]:
        whole = np.empty((used + len(pivots), scores.shape[1]))
        whole[stage.taken] = scores[used : len(whole)] / np.sqrt(pivots)[:, None] - as_matrix(stage, slopes) @ rest
        whole[stage.rest] = rest
        rest, used = whole, len(whole)
    return rest
