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


def matrixwise(function: Callable[..., np.ndarray], *matrices: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(function(*(np.moveaxis(matrix, -1, -3) for matrix in matrices)), -3, -1))


def inverted(matrix: np.ndarray) -> np.ndarray:
    return 1 / matrix if matrix.shape[-2] == 1 else matrixwise(np.linalg.inv, matrix)


def solved(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    return right / matrix if matrix.shape[-2] == 1 else matrixwise(np.linalg.solve, matrix, right)


def log_determinant(matrix: np.ndarray) -> np.ndarray:
    if matrix.shape[-2] == 1:
        return np.log(matrix)
    return matrixwise(lambda stacked: np.linalg.slogdet(stacked).logabsdet[..., None, None], matrix)


def one_plus(matrix: np.ndarray) -> np.ndarray:
    return matrix + np.eye(matrix.shape[-2])[..., None]


def scanned(
    maps: Maps, join: Callable[[Maps, Maps], Maps], apply: Callable[[np.ndarray, Maps], np.ndarray]
) -> np.ndarray:
    """Returns the value after each of a run of maps, by joining them in pairs."""
    values = np.array(maps[-1])
    if (count := values.shape[-1]) > 1:
        pairs = join(tuple(part[..., :-1:2] for part in maps), tuple(part[..., 1::2] for part in maps))
        values[..., 1::2] = odd = scanned(pairs, join, apply)
        values[..., 2::2] = apply(odd[..., : (count - 1) // 2], tuple(part[..., 2::2] for part in maps))
    return values


def recurrence(slope: np.ndarray, offset: np.ndarray, act: Callable[..., np.ndarray] = product) -> np.ndarray:
    """Solves x[n] = act(slope[n], x[n - 1]) + offset[n]."""

    def apply(value: np.ndarray, later: Maps) -> np.ndarray:
        return act(later[0], value) + later[1]

    return scanned((slope, offset), lambda early, late: (product(late[0], early[0]), apply(early[1], late)), apply)


def filtered_variances(transition: np.ndarray, noise: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Returns each state's variance given the rows so far, by joining stretches of rows in pairs.

    A stretch is three matrices: the slope of its last state on the state before it, what its rows say about
    that one, and the variance of the last given that one (Särkkä and García-Fernández).
    """

    def apply(variance: np.ndarray, later: Maps) -> np.ndarray:
        slope, says, added = later
        return congruent(slope, product(inverted(one_plus(product(variance, says))), variance)) + added

    def join(early: Maps, late: Maps) -> Maps:
        kept = inverted(one_plus(product(early[2], late[1])))
        says = congruent(flipped(early[0]), product(late[1], kept)) + early[1]
        return product(late[0], kept, early[0]), says, congruent(late[0], product(kept, early[2])) + late[2]

    kept = inverted(one_plus(product(noise, information)))
    says = congruent(flipped(transition), product(information, kept))
    return scanned((product(kept, transition), says, product(kept, noise)), join, apply)


def shifted(array: np.ndarray) -> np.ndarray:
    """Gives each row the entry of the row before. A first row multiplies that by zero."""
    return np.roll(array, 1, -1)


class Filter:
    """A state is `transition` times the one before, plus `offset`, plus noise. The rest of the log joint is
    shift' x - x' information x / 2 in a row's state x. Each column of `offset` and `shift` gives one of the means.
    """

    def __init__(
        self,
        noise: np.ndarray,
        transition: np.ndarray,
        offset: np.ndarray,
        information: np.ndarray,
        shift: np.ndarray,
    ) -> None:
        self.transition, self.noise = transition, noise
        self.filtered_variance = filtered_variances(transition, noise, information)
        self.predicted_variance = congruent(transition, shifted(self.filtered_variance)) + noise
        self.growth = one_plus(product(self.predicted_variance, information))
        self.kept = inverted(self.growth)
        innovation = product(self.kept, offset) + product(self.filtered_variance, shift)
        self.filtered = recurrence(product(self.kept, transition), innovation)
        self.predicted = product(transition, shifted(self.filtered)) + offset
        # A state is known in the first row, and until it has had noise. Its precision then only multiplies zero.
        is_known = (self.predicted_variance == 0) * np.eye(noise.shape[-2])[..., None]
        self.predicted_precision = inverted(self.predicted_variance + is_known)

    @cached_property
    def gain(self) -> np.ndarray:
        """The slope of the state before on each state, given the rows before."""
        return product(shifted(self.filtered_variance), flipped(self.transition), self.predicted_precision)

    def backwards(self, rest: np.ndarray, act: Callable[..., np.ndarray]) -> np.ndarray:
        """Solves x[n - 1] = act(gain[n], x[n]) + rest[n]. The first row's gain is zero, and serves for the last."""
        slope, offset = (np.roll(part[..., ::-1], 1, -1) for part in (self.gain, rest))
        return recurrence(slope, offset, act)[..., ::-1]

    @cached_property
    def mean(self) -> np.ndarray:
        return self.backwards(shifted(self.filtered) - product(self.gain, self.predicted), product)

    @cached_property
    def variance(self) -> np.ndarray:
        """The smoothed variance. It is a sum of variances, which cannot turn negative as a difference could."""
        unexplained = one_plus(-product(self.gain, self.transition))
        rest = congruent(unexplained, shifted(self.filtered_variance)) + congruent(self.gain, self.noise)
        return self.backwards(rest, congruent)


def slope_of(line: np.ndarray) -> np.ndarray:
    return line[..., 1:, :]


def value_at(line: np.ndarray, point: np.ndarray) -> np.ndarray:
    return line[..., :1, :] + product(slope_of(line), point)


class Kalman:
    """The `Filter` runs as if each series' first state were known, so that its means are lines in that state's distance
    d from `start`. Then d is found as in a regression (de Jong). A wide start would otherwise drown other variances.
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
        self.first, columns = first, np.eye(noise.shape[-2] + 1)[..., None]
        constant, slope = columns[:1], columns[1:]
        offset, shift = np.where(first, start * constant + slope, offset * constant), shift * constant
        noise, transition = np.where(first, 0.0, noise), np.where(first, 0.0, transition)
        self.given = given = Filter(noise, transition, offset, information, shift)

        # The gradient in d of each row's log-density, and of its prior's, is a line too.
        prior = inverted(start_variance)
        gradient = product(
            flipped(product(given.kept, slope_of(given.predicted))), shift - product(information, given.predicted)
        )
        gradient = recurrence(1.0 * ~first[None, None], gradient - first * product(prior, slope), np.multiply)
        self.precision = -slope_of(gradient)
        self.distance = solved(self.precision, gradient[..., :1, :])
        self.precision_before = np.where(first, prior, shifted(self.precision))
        self.distance_before = np.where(first, 0.0, shifted(self.distance))
        self.ends, self.series = np.flatnonzero(np.roll(first, -1)), np.cumsum(first) - 1

    @cached_property
    def predicted(self) -> np.ndarray:
        return value_at(self.given.predicted, self.distance_before)

    @cached_property
    def predicted_variance(self) -> np.ndarray:
        given = self.given
        return given.predicted_variance + congruent(slope_of(given.predicted), inverted(self.precision_before))

    @cached_property
    def filtered(self) -> np.ndarray:
        return value_at(self.given.filtered, self.distance)

    @cached_property
    def filtered_variance(self) -> np.ndarray:
        return self.given.filtered_variance + congruent(slope_of(self.given.filtered), inverted(self.precision))

    @cached_property
    def evidence(self) -> np.ndarray:
        """Each row's log-density given the rows before, but for its other terms at the filtered mean."""
        given, move = self.given, self.distance - self.distance_before
        gap = self.filtered - value_at(given.predicted, self.distance)
        squares = congruent(flipped(gap), given.predicted_precision) + congruent(flipped(move), self.precision_before)
        narrowing = log_determinant(self.precision) - log_determinant(self.precision_before)
        return -(squares + log_determinant(given.growth) + narrowing) / 2

    @cached_property
    def mean(self) -> np.ndarray:
        return value_at(self.given.mean, self.distance[..., self.ends][..., self.series])

    @cached_property
    def with_distance(self) -> np.ndarray:
        """The covariance of each state with d, given the whole series."""
        return product(slope_of(self.given.mean), inverted(self.precision[..., self.ends])[..., self.series])

    @cached_property
    def variance(self) -> np.ndarray:
        return self.given.variance + product(self.with_distance, flipped(slope_of(self.given.mean)))

    @cached_property
    def cross(self) -> np.ndarray:
        """The covariance of each state with the one before."""
        given = self.given
        before = np.where(self.first, 0.0, shifted(slope_of(given.mean)))
        return product(given.variance, flipped(given.gain)) + product(self.with_distance, flipped(before))
