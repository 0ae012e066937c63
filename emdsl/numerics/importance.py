"""The log of a mean of weights, from draws that come in opposite pairs, and the error of that.

The log of a weight is a sum over the rows. Along a series it varies far too much for any number of draws. But distant
stretches are independent, so the mean is a product: of each stretch's mean weight, given the stretch before it.
"""

import functools
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    value: float
    error: float  # a standard error, with any bias that shows


def _log_means(logs: np.ndarray) -> tuple[float, np.ndarray]:
    """Returns the sum of the logs of each column's mean weight, and each draw's influence on that sum."""
    weights = np.exp(logs - logs.max(0))
    means = weights.mean(0)
    return float((np.log(means) + logs.max(0)).sum()), weights @ (1 / means)


def chained(logs: np.ndarray) -> Estimate:
    """Estimates from log weights [draw, stretch], taking the stretches as a Markov chain."""
    both, gains = _log_means(logs[:, 1:] + logs[:, :-1] if logs.shape[1] > 1 else logs)
    shared, losses = _log_means(logs[:, 1:-1])
    pairs = (gains - losses).reshape(-1, 2).mean(1)
    return Estimate(both - shared, float(pairs.std() / np.sqrt(max(len(pairs) - 1, 1))))


def joined(logs: np.ndarray, count: int) -> np.ndarray:
    """Adds up the logs [draw, stretch] over runs of so many stretches."""
    return np.add.reduceat(logs, np.arange(0, logs.shape[1], count), 1)


def best_stretch(logs: np.ndarray) -> tuple[int, Estimate]:
    """Returns how many stretches to join, and the estimate then. Too few show by differing from more (Lepski)."""
    counts = 2 ** np.arange(max(1, (logs.shape[1] - 1).bit_length()))
    estimates = [chained(joined(logs, count)) for count in counts]
    errors = [
        np.hypot(error, max(0, *(abs(value - other.value) - other.error for other in estimates[at:])))
        for at, (value, error) in enumerate(estimates)
    ]
    best = int(np.argmin(errors))
    return int(counts[best]), Estimate(estimates[best].value, float(errors[best]))


@functools.cache
def hermite_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns Gauss and Hermite's nodes, and the orthonormal polynomials there [degree, node], times root weights."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    lengths = np.sqrt(np.cumprod(np.maximum(np.arange(count), 1.0)))[:, None]
    return nodes, np.polynomial.hermite_e.hermevander(nodes, count - 1).T / lengths * np.sqrt(weights / weights.sum())


def chain_mean(logs: np.ndarray, correlations: np.ndarray) -> float:
    """Returns the log of the mean of a product of weights, whose logs [node, step] are known at the nodes.

    The weights are functions of a standard normal Markov chain. A step of that multiplies the Hermite polynomial of
    degree k by its correlation to the power k (Mehler), so that no nodes have to resolve a narrow step.
    """
    basis, total = hermite_rule(len(logs))[1], 0.0
    message = np.eye(len(logs))[0]
    for weights, decays in zip(np.exp(logs.T), correlations[:, None] ** np.arange(len(logs))):
        message = basis @ (weights * ((message * decays) @ basis))
        total += np.log(message[0])
        message /= message[0]
    return total
