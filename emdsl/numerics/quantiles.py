"""Quantiles of the conjugate families, at the probability that a standard normal lies below `z`.

Random scores z give draws, and the nodes of a rule give an integral. Unlike a probability, z keeps both tails apart.
"""

import numpy as np
from scipy import special

TINY = 1e-300
CELLS, FALL = 200, 50  # of a tabulated density, which ends where its log has fallen so far
AT_A_TIME = 5000  # densities that are tabulated together


def gamma(z: np.ndarray, shape: np.ndarray, rate: np.ndarray) -> np.ndarray:
    z, shape = np.broadcast_arrays(z, shape)
    tail, values, is_low = special.ndtr(-np.abs(z)), np.empty(z.shape), z < 0
    values[is_low] = special.gammaincinv(shape[is_low], tail[is_low])
    values[~is_low] = special.gammainccinv(shape[~is_low], tail[~is_low])
    return np.maximum(values / rate, TINY)


def beta(z: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    from_end = special.betaincinv(np.where(z < 0, a, b), np.where(z < 0, b, a), special.ndtr(-np.abs(z)))
    return np.where(z < 0, from_end, 1 - from_end).clip(TINY, 1 - 2**-53)


def dirichlet(z: np.ndarray, a: np.ndarray) -> np.ndarray:
    """Returns shares along the first axis, which takes a score for each."""
    parts = gamma(z, a, np.ones(1))
    return parts / parts.sum(0)


def positive_normal(z: np.ndarray, precision: np.ndarray, centre: np.ndarray) -> np.ndarray:
    root = np.sqrt(precision)
    score = -special.ndtri_exp(special.log_ndtr(-z) + special.log_ndtr(centre * root))
    is_exponential = centre * root < -1e3  # so far in the tail, the sum would lose all its digits
    tail = special.log_ndtr(-z) / np.where(is_exponential, centre * precision, 1)
    return np.maximum(np.where(is_exponential, tail, centre + score / root), TINY)


def generalised_inverse_gaussian(z: np.ndarray, order: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The density h^(order - 1) exp(-(a h + b / h) / 2) has no formula for its quantiles, so it is tabulated."""
    columns = np.reshape(np.broadcast_arrays(z, order, a, b), (4, -1))
    parts = np.split(columns, range(AT_A_TIME, columns.shape[1], AT_A_TIME), 1)
    return np.concatenate([_tabulated(*part) for part in parts]).reshape(np.broadcast(z, order, a, b).shape)


def _tabulated(z: np.ndarray, order: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Works on t = log(h / mode), in which the log-density is concave."""
    spread = np.sqrt(order**2 + a * b)
    mode = np.where(order > 0, (order + spread) / a, b / (spread - order))

    def log_density(t: np.ndarray) -> np.ndarray:
        return order * t - (a * mode * np.expm1(t) + b / mode * np.expm1(-t)) / 2

    ends = np.array([[-1], [1]]) / np.sqrt(1 + spread)
    for _ in range(30):
        ends = np.where(log_density(ends) > -FALL, 1.5 * ends, ends)
    edges = np.linspace(ends[0], ends[1], CELLS + 1)
    below = np.cumsum(np.exp(log_density((edges[1:] + edges[:-1]) / 2)), 0)
    below = np.r_[np.zeros((1, len(z))), below / below[-1]]
    chance, each = special.ndtr(z), np.arange(len(z))
    cell = (below[1:] < chance).sum(0)
    start, end = below[cell, each], below[cell + 1, each]
    return mode * np.exp(edges[cell, each] + (chance - start) / (end - start + TINY) * (edges[1] - edges[0]))
