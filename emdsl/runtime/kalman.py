"""The Kalman filter and smoother, without a Python loop over the steps.

Each recursion is a chain of maps, two of which make one of the same kind. So neighbours are joined in pairs, the chain
of half the length is solved, and the steps between are filled in. Nothing divides by the noise, which may be nearly
zero. Arrays are [..., i, j, n].
"""

import functools
from collections.abc import Callable
from functools import cached_property

import numpy as np

Maps = tuple[np.ndarray, ...]  # the last array is the value that a map gives if it comes first


def product(*matrices: np.ndarray) -> np.ndarray:
    def pair(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a * b if a.shape[-2] == 1 else np.einsum("...ijn,...jkn->...ikn", a, b)

    return functools.reduce(pair, matrices)


def flipped(matrix: np.ndarray) -> np.ndarray:
    return matrix.swapaxes(-2, -3)


def congruent(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    return product(outer, inner, flipped(outer))


def inverted(matrix: np.ndarray) -> np.ndarray:
    if matrix.shape[-2] == 1:
        return 1 / matrix
    return np.ascontiguousarray(np.moveaxis(np.linalg.inv(np.moveaxis(matrix, -1, -3)), -3, -1))


def one_plus(matrix: np.ndarray) -> np.ndarray:
    return matrix + np.eye(matrix.shape[-2])[..., None]


def scanned(
    maps: Maps, join: Callable[[Maps, Maps], Maps], apply: Callable[[np.ndarray, Maps], np.ndarray]
) -> np.ndarray:
    """The value after each step."""
    values = np.array(maps[-1])
    if (count := values.shape[-1]) > 1:
        pairs = join(tuple(own[..., :-1:2] for own in maps), tuple(own[..., 1::2] for own in maps))
        values[..., 1::2] = odd = scanned(pairs, join, apply)
        values[..., 2::2] = apply(odd[..., : (count - 1) // 2], tuple(own[..., 2::2] for own in maps))
    return values


def recurrence(slope: np.ndarray, offset: np.ndarray, act: Callable[..., np.ndarray] = product) -> np.ndarray:
    """x[n] = act(slope[n], x[n - 1]) + offset[n]."""

    def apply(value: np.ndarray, later: Maps) -> np.ndarray:
        return act(later[0], value) + later[1]

    return scanned((slope, offset), lambda early, late: (product(late[0], early[0]), apply(early[1], late)), apply)


def filtered_variances(transition: np.ndarray, noise: np.ndarray, information: np.ndarray) -> np.ndarray:
    """A stretch of rows is three matrices: the slope of its last state on the state before it, what its rows say about
    that one, and the variance of the last given that one (Särkkä and García-Fernández).
    """

    def apply(variance: np.ndarray, later: Maps) -> np.ndarray:
        slope, says, own = later
        return congruent(slope, product(inverted(one_plus(product(variance, says))), variance)) + own

    def join(early: Maps, late: Maps) -> Maps:
        kept = inverted(one_plus(product(early[2], late[1])))
        says = congruent(flipped(early[0]), product(late[1], kept)) + early[1]
        return product(late[0], kept, early[0]), says, congruent(late[0], product(kept, early[2])) + late[2]

    kept = inverted(one_plus(product(noise, information)))
    says = congruent(flipped(transition), product(information, kept))
    return scanned((product(kept, transition), says, product(kept, noise)), join, apply)


def shifted(array: np.ndarray) -> np.ndarray:
    """Each row's from the row before. A first row multiplies that by zero."""
    return np.roll(array, 1, -1)


class Kalman:
    """A state is `transition` times the one before, plus `offset`, plus noise. The rest of the log joint is
    shift' x - x' information x / 2 in a row's state x.
    """

    def __init__(
        self,
        first: np.ndarray,
        start_variance: np.ndarray,
        start: np.ndarray,
        noise: np.ndarray,
        transition: np.ndarray,
        offset: np.ndarray,
        information: np.ndarray,
        shift: np.ndarray,
    ) -> None:
        self.transition = transition = np.where(first, 0.0, transition)
        self.noise, offset = np.where(first, start_variance, noise), np.where(first, start, offset)
        self.filtered_variance = filtered_variances(transition, self.noise, information)
        self.predicted_variance = congruent(transition, shifted(self.filtered_variance)) + self.noise
        self.growth = one_plus(product(self.predicted_variance, information))
        kept = inverted(self.growth)
        own = product(kept, offset) + product(self.filtered_variance, shift)
        self.filtered = recurrence(product(kept, transition), own)
        self.predicted = product(transition, shifted(self.filtered)) + offset
        self.predicted_precision = inverted(self.predicted_variance)

    @cached_property
    def evidence(self) -> np.ndarray:
        """With the row's other terms at its filtered mean, the log of its density given the rows before."""
        gap, growth = self.filtered - self.predicted, self.growth
        determinant = (
            growth if growth.shape[-2] == 1 else np.linalg.det(np.moveaxis(growth, -1, -3))[..., None, None, :]
        )
        return -(congruent(flipped(gap), self.predicted_precision) + np.log(determinant)) / 2

    @cached_property
    def gain(self) -> np.ndarray:
        """The slope of the state before on each state, given the rows before."""
        return product(shifted(self.filtered_variance), flipped(self.transition), self.predicted_precision)

    def backwards(self, rest: np.ndarray, act: Callable[..., np.ndarray]) -> np.ndarray:
        """x[n - 1] = act(gain[n], x[n]) + rest[n]. The first row's gain is zero, and serves for the last."""
        slope, offset = (np.roll(own[..., ::-1], 1, -1) for own in (self.gain, rest))
        return recurrence(slope, offset, act)[..., ::-1]

    @cached_property
    def mean(self) -> np.ndarray:
        return self.backwards(shifted(self.filtered) - product(self.gain, self.predicted), product)

    @cached_property
    def variance(self) -> np.ndarray:
        """As a sum of variances, which cannot turn negative as a difference could."""
        unexplained = one_plus(-product(self.gain, self.transition))
        rest = congruent(unexplained, shifted(self.filtered_variance)) + congruent(self.gain, self.noise)
        return self.backwards(rest, congruent)

    @cached_property
    def cross(self) -> np.ndarray:
        """The covariance of each state with the one before."""
        return product(self.variance, flipped(self.gain))
