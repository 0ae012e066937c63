"""Draws from posteriors whose entries are tied together: within a vector, along a series, or by a sparse precision.

Each function takes its randomness as an argument. Matrices are [i, j, ...], and steps run along the last axis.
"""

import numpy as np

from emdsl.numerics.kalman import Maps, flipped, product, recurrence, scanned, shifted, solved
from emdsl.numerics.sparse import Sparse, as_matrix

LOST = 1e-13  # the share of a variance below which what is left of it is rounding


def root_of(covariance: np.ndarray) -> np.ndarray:
    """Returns Cholesky's factor. Unlike LAPACK, it lets an entry be certain, or be settled by those before it."""
    left, root = np.array(covariance, float), np.zeros(covariance.shape)
    for j in range(len(left)):
        is_free = ~(left[j, j] <= LOST * np.abs(covariance[j, j]))
        root[j:, j] = np.where(is_free, left[j:, j] / np.sqrt(np.where(is_free, left[j, j], 1)), 0)
        left[j:, j:] -= root[j:, j, None] * root[j:, j]
    return root


def correlated(covariance: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Turns independent standard normal scores [i, ...] into deviations with this covariance."""
    return np.einsum("ij...,j...->i...", root_of(covariance), scores)


def chosen(probabilities: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Returns a position along the first axis, counted from 0, for each uniform number."""
    totals = np.cumsum(probabilities, 0)
    return (totals[:-1] <= chance * totals[-1]).sum(0)


def followed(following: np.ndarray) -> np.ndarray:
    """Returns a chain's states, given which would follow each state [j, ..., step]. Such tables compose in pairs."""

    def apply(state: np.ndarray, later: Maps) -> np.ndarray:
        return np.take_along_axis(later[0], state, 0)

    return scanned((following,), lambda early, late: (apply(early[0], late),), apply)[0]


def discrete_path(states: np.ndarray, pairs: np.ndarray, opens: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Draws a Markov chain from the probabilities of its states [k, ...] and of its moves [j, k, ...]."""
    return followed(np.where(opens, chosen(states, chance), chosen(pairs.swapaxes(0, 1), chance)))


def normal_path(variance: np.ndarray, cross: np.ndarray, opens: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Draws a normal Markov chain about zero. `cross` is each state's covariance with the one before."""
    variance, cross = (np.moveaxis(matrices, (0, 1), (-3, -2)) for matrices in (variance, cross))
    before = shifted(variance)
    is_certain = (before == 0) * np.eye(len(scores))[..., None]
    slope = np.where(opens, 0, flipped(solved(before + is_certain, flipped(cross))))
    noise = correlated(np.moveaxis(variance - product(slope, flipped(cross)), (-3, -2), (0, 1)), scores)
    return np.moveaxis(recurrence(slope, np.moveaxis(noise, 0, -2)[..., None, :])[..., 0, :], -2, 0)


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
