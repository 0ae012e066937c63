"""The mean of a function of independent standard normal scores, by rules that grow finer until two agree."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri, softmax

Rule = tuple[np.ndarray, np.ndarray]  # scores [dimension, node], and weights
HERMITE = {1: (5, 9, 19), 2: (5, 9, 19, 31), 3: (5, 9, 15)}  # nodes along each axis, by the number of dimensions
SOBOL = 4096  # nodes in more dimensions than those
AGREEMENT = 1e-4  # between two rules. The finer one is then much closer still
AT_A_TIME = 200_000  # values of the function
FAR, NOTHING = 30, 1e-20  # a score beyond which a mean that exists has no share, and a weight that cannot count


@cache
def _hermite(dimensions: int, count: int) -> Rule:
    scores, weights = np.polynomial.hermite_e.hermegauss(count)
    picks = np.indices([count] * dimensions).reshape(dimensions, -1)
    return scores[picks], (weights / weights.sum())[picks].prod(0)


def _rules(dimensions: int) -> Iterator[Rule]:
    if dimensions not in HERMITE:
        from scipy.stats import qmc  # slow to import, and few models come here

        yield ndtri(qmc.Sobol(dimensions, seed=0).random(SOBOL).T.clip(1e-12)), np.full(SOBOL, 1 / SOBOL)
    yield from (_hermite(dimensions, count) for count in HERMITE.get(dimensions, ()))
    if dimensions == 1:  # even steps resolve a sharp bend, and are stretched to reach a heavy tail
        steps = np.linspace(-2.45, 2.45, 121)
        scores = 6 * np.sinh(steps)
        yield scores[None], softmax(np.log(np.cosh(steps)) - scores**2 / 2)


def normal_mean(function: Callable[[np.ndarray, np.ndarray], np.ndarray], dimensions: int, count: int) -> np.ndarray:
    """Returns a mean for each of `count` problems, as [..., problem]. It is infinite where the integral diverges.

    `function` takes the numbers of some problems and a column of scores for each, and returns [..., those].
    """

    def by_rule(problems: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns the means of the function and of its size."""
        values = function(np.repeat(problems, len(weights)), np.tile(scores, len(problems)))
        terms = values.reshape(*values.shape[:-1], len(problems), -1) * weights
        # Where the function overflows far out, the terms before that tell whether the integral diverges.
        overflows = np.isinf(terms) & (weights < NOTHING)
        is_last = (np.abs(scores).max(0, initial=0) > FAR) | np.roll(overflows, 1, -1) | np.roll(overflows, -1, -1)
        terms = np.where(~np.isfinite(terms) & (weights < NOTHING), 0, terms)
        mean, size = terms.sum(-1), np.abs(terms).sum(-1)
        is_endless = np.abs(terms).sum(-1, where=is_last) > 1e-3 * size
        return np.array([np.where(is_endless, np.inf * mean, mean), size])

    means, unsettled = None, np.arange(count)
    for scores, weights in _rules(dimensions) if dimensions else [(np.empty((0, 1)), np.ones(1))]:
        step = max(1, AT_A_TIME // len(weights))
        parts = np.split(unsettled, range(step, len(unsettled), step))
        finer, size = np.concatenate([by_rule(part, scores, weights) for part in parts], -1)
        if means is None:
            means = finer
            continue
        differs = np.abs(finer - means[..., unsettled]) > AGREEMENT * size
        means[..., unsettled] = finer
        if not len(unsettled := unsettled[differs.reshape(-1, len(unsettled)).any(0)]):
            break
    assert means is not None
    return means


def mixture_quantile(share: float, weights: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Returns a quantile of each mixture of normals, whose parts run along the first axis."""
    quantiles = means + ndtri(share) * deviations
    low, high = (end(np.where(weights > 0, quantiles, np.nan), 0) for end in (np.fmin.reduce, np.fmax.reduce))
    for _ in range(50 if len(weights) > 1 else 0):
        middle = (low + high) / 2
        is_short = np.nansum(weights * ndtr((middle - means) / deviations), 0) < share
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    return (low + high) / 2
