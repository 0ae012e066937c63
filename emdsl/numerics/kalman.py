"""The Kalman filter and smoother, as recurrences that need no Python loop over the steps.

No variance of a state is inverted, as any may be zero. Arrays are [..., i, j, n].
"""

from functools import cached_property

import numpy as np

from emdsl.numerics.stepwise import (
    OPEN,
    Maps,
    congruent,
    diagonal_of,
    flipped,
    identity,
    inverted,
    log_determinant,
    one_plus,
    partly_inverted,
    product,
    recurrence,
    root_of,
    scanned,
)


class Unreached(np.linalg.LinAlgError):
    """An entry that is seen exactly has no noise of its own in some step, and so no density."""


def filtered_variances(
    transition: np.ndarray, noise: np.ndarray, information: np.ndarray, loose: np.ndarray
) -> np.ndarray:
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

    shrunk = inverted(product(noise, information) + loose * identity(noise))
    says, kept = congruent(flipped(transition), product(information, shrunk)), loose * shrunk
    return scanned((product(kept, transition), says, product(kept, noise)), join, apply)


def shifted(array: np.ndarray, by: int = 1) -> np.ndarray:
    """Gives each row the entry of the row before. A first row multiplies that by zero."""
    return np.roll(array, by, -1)


def of_steps(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return array[..., rows] if array.shape[-1] > 1 else array


class Filter:
    """A state is `transition` times the one before, plus `offset`, plus noise. The rest of the log joint is
    shift' x - x' information x / 2 in a row's state x. Each column of `offset` and `shift` gives one of the means.

    An entry that is not `loose` is seen to be zero, and has an information of one. The smoother is Durbin and
    Koopman's.
    """

    def __init__(
        self,
        noise: np.ndarray,
        transition: np.ndarray,
        offset: np.ndarray,
        information: np.ndarray,
        shift: np.ndarray,
        loose: np.ndarray,
    ) -> None:
        self.transition, self.information = transition, information
        self.filtered_variance = filtered_variances(transition, noise, information, loose)
        self.carried = product(transition, shifted(self.filtered_variance))  # the covariance with the state before
        self.predicted_variance = product(self.carried, flipped(transition)) + noise
        self.growth = product(self.predicted_variance, information) + loose * identity(noise)
        self.shrunk = inverted(self.growth)
        self.kept = loose * self.shrunk
        innovation = product(self.kept, offset) + product(self.filtered_variance, shift)
        self.filtered = recurrence(product(self.kept, transition), innovation)
        self.predicted = product(transition, shifted(self.filtered)) + offset
        # The slope of a row's log-density in its predicted mean.
        self.pull = product(flipped(self.shrunk), shift - product(information, self.predicted))

    @cached_property
    def onward(self) -> np.ndarray:
        """The slope of each predicted mean in the one before, transposed, in reverse order."""
        return flipped(product(shifted(self.transition, -1), self.kept))[..., ::-1]

    @cached_property
    def multiplier(self) -> np.ndarray:
        """The slope of the whole log-likelihood in each row's offset."""
        return recurrence(self.onward, self.pull[..., ::-1])[..., ::-1]

    @cached_property
    def stiffness(self) -> np.ndarray:
        """Minus its curvature in that."""
        return recurrence(self.onward, product(self.information, self.shrunk)[..., ::-1], congruent)[..., ::-1]

    @cached_property
    def yielding(self) -> np.ndarray:
        """The slope of the multiplier in the shift of the row before."""
        return -product(self.stiffness, self.carried)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.filtered + shifted(product(flipped(self.carried), self.multiplier), -1)

    @cached_property
    def variance(self) -> np.ndarray:
        return self.filtered_variance + shifted(product(flipped(self.carried), self.yielding), -1)


def slope_of(line: np.ndarray) -> np.ndarray:
    return line[..., 1:, :]


def value_at(line: np.ndarray, point: np.ndarray) -> np.ndarray:
    return line[..., :1, :] + product(slope_of(line), point)


class Kalman:
    """The `Filter` runs as if each series' first values were known, so that its means are lines in them. They are then
    found as in a regression (de Jong). Those that are flat have no prior, and a wide one drowns no other variance.

    `flat` marks the entries that take a new flat value in a row, and `tied` those that are seen to be zero. `loading`
    is the slope of the state in each entry's own noise. An entry that is flat in k rows has k places in the state.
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
        loading: np.ndarray,
        flat: np.ndarray,
        tied: np.ndarray,
    ) -> None:
        self.first, self.loading, self.tied, size = first, loading, tied, noise.shape[-2]
        self.starts, self.ends = np.flatnonzero(first), np.flatnonzero(shifted(first, -1))
        lines, constant = np.zeros((*noise.shape[:-2], 1 + size, len(first))), np.eye(1, 1 + size)[..., None]
        noise, transition = np.where(first, 0.0, noise), np.where(first, 0.0, transition)
        lines[..., :1, :] = np.where(first, start, offset)
        if tied.any():  # which only noise can explain
            noise[..., self.starts] = of_steps(start_variance, self.starts)
        else:
            lines[..., 1:, self.starts] = start_root(of_steps(start_variance, self.starts))
        self.is_flat = self._enter(flat, lines, noise, transition)
        if tied.any():
            _check_reached(noise, tied)
        information = information + tied * identity(tied)
        self.given = given = Filter(noise, transition, lines, information, shift * constant, 1 - tied)

        # The gradient of each row's log-density in the first values is a line too.
        gradient = product(flipped(slope_of(given.predicted)), given.pull)
        if len(self.starts) > 1:
            gradient = recurrence(1.0 * ~first[None, None], gradient, np.multiply)
        else:
            gradient = gradient.cumsum(-1)
        self.prior = ~self.is_flat * identity(noise)
        self.precision = self.prior - slope_of(gradient)
        self.doubt, self.pivots = partly_inverted(self.precision)
        # What the rows so far leave open is put where it will end, so that no large numbers cancel.
        self.final = self._at_end(product(self.doubt[..., self.ends], gradient[..., :1, self.ends]))
        self.gradient = gradient[..., :1, :] - product(self.precision, self.final)
        self.values = self.final + product(self.doubt, self.gradient)
        self.values_before = self._before(self.values, self.is_flat * self.final)

    def _enter(self, flat: np.ndarray, lines: np.ndarray, noise: np.ndarray, transition: np.ndarray) -> np.ndarray:
        """Gives each flat value a column of the `lines`, and marks those columns.

        A flat value with noise is still flat. So it gets about as much as reaches it later, and no row is far more
        certain than the rest.
        """
        size, rows = noise.shape[-2], np.flatnonzero(flat.reshape(-1, flat.shape[-1]).any(0))
        steps = rows - self.starts[np.searchsorted(self.starts, rows, "right") - 1]
        columns = (np.arange(size)[:, None] - steps) % size, np.arange(len(rows))
        entering = of_steps(self.loading, rows) * flipped(flat[..., rows])
        lines[..., 1:, rows] += entering[..., columns[0], columns[1]]
        reach, slopes = diagonal_of(noise).max(-1, keepdims=True), (transition[..., -1:] ** 2).clip(max=1)
        for _ in range(2):
            reach = np.where(reach > 0, reach, 0) + product(slopes * (1 - identity(noise)), reach)
        noise[..., rows] += product(entering * flipped(reach), flipped(entering))
        return flat[..., 0, rows][..., columns[0], columns[1]].sum(-1)[..., None, None] > 0

    def _at_end(self, by_series: np.ndarray) -> np.ndarray:
        return np.repeat(by_series, self.ends + 1 - self.starts, -1) if len(self.ends) > 1 else by_series

    def _before(self, array: np.ndarray, opening: np.ndarray) -> np.ndarray:
        """Gives each row the entry of the row before, and a first row that of `opening`."""
        before = shifted(array)
        before[..., self.starts] = of_steps(opening, self.starts)
        return before

    @cached_property
    def precision_before(self) -> np.ndarray:
        return self._before(self.precision, self.prior)

    def _variance(self, given: np.ndarray, line: np.ndarray, precision: np.ndarray) -> np.ndarray:
        """Adds the doubt about the first values. An entry that moves with one that is still open has no bound."""
        doubt, pivots = partly_inverted(precision)
        slope, directions = slope_of(line), one_plus(-product(doubt, precision)) * np.isinf(flipped(pivots))
        is_open = np.abs(product(slope, directions)) > OPEN**0.5 * product(np.abs(slope), np.abs(directions))
        return np.where(is_open.any(-2, keepdims=True) * identity(given), np.inf, given + congruent(slope, doubt))

    @cached_property
    def undetermined(self) -> np.ndarray:
        """The number of flat values that a whole series leaves open. The other results hold those fixed."""
        return np.isinf(self.pivots).sum(-3, keepdims=True) * shifted(1.0 * self.first, -1)

    @cached_property
    def predicted(self) -> np.ndarray:
        return value_at(self.given.predicted, self.values_before)

    @cached_property
    def predicted_variance(self) -> np.ndarray:
        return self._variance(self.given.predicted_variance, self.given.predicted, self.precision_before)

    @cached_property
    def filtered(self) -> np.ndarray:
        return value_at(self.given.filtered, self.values)

    @cached_property
    def filtered_variance(self) -> np.ndarray:
        return self._variance(self.given.filtered_variance, self.given.filtered, self.precision)

    @cached_property
    def pull(self) -> np.ndarray:
        return value_at(self.given.pull, self.values)

    @cached_property
    def volume(self) -> np.ndarray:
        """The part of the evidence that does not depend on the means."""
        logs = np.log(self.pivots / (2 * np.pi) ** self.is_flat)
        logs = np.where(logs == np.inf, 0, logs).sum(-3, keepdims=True)
        narrowing = logs - self._before(logs, np.zeros(1))
        constant = np.log(2 * np.pi) * self.tied.sum(-3, keepdims=True)
        return -(log_determinant(self.given.growth) + narrowing + constant) / 2

    @cached_property
    def evidence(self) -> np.ndarray:
        """Each row's log-density given the rows before, but for its other terms at the filtered mean."""
        move = self.values - self.values_before
        resistance = product(self.precision_before, move)
        if move.shape[-3] > 1:  # a value that counts as open may have a little slope left
            left = self.gradient - product(self.precision, self.values - self.final)
            resistance -= 2 * self._before(left * np.isinf(self.pivots), np.zeros(1))
        squares = congruent(flipped(self.pull), self.given.predicted_variance) + product(flipped(move), resistance)
        return self.volume - squares / 2

    def _through_start(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Returns the covariance that two lines owe to the first values, given the whole series."""
        return product(slope_of(left), self._at_end(self.doubt[..., self.ends]), flipped(slope_of(right)))

    @cached_property
    def mean_before(self) -> np.ndarray:
        return self._before(self.given.mean, np.zeros(1))

    @cached_property
    def mean(self) -> np.ndarray:
        return value_at(self.given.mean, self.final)

    @cached_property
    def variance(self) -> np.ndarray:
        return self.given.variance + self._through_start(self.given.mean, self.given.mean)

    @cached_property
    def cross(self) -> np.ndarray:
        """The covariance of each state with the one before."""
        given = self.given
        within = given.carried + product(given.predicted_variance, given.yielding)
        return within + self._through_start(given.mean, self.mean_before)

    # The Lagrange multiplier of each entry's equation. Its moments are slopes of the log-likelihood, so that its
    # variance is negative, but they enter the mean of a quadratic as any others do.

    def _of_multiplier(self, within: np.ndarray, line: np.ndarray) -> np.ndarray:
        return product(flipped(self.loading), within + self._through_start(self.given.multiplier, line))

    @cached_property
    def multiplier(self) -> np.ndarray:
        return product(flipped(self.loading), value_at(self.given.multiplier, self.final))

    @cached_property
    def multiplier_variance(self) -> np.ndarray:
        return product(self._of_multiplier(-self.given.stiffness, self.given.multiplier), self.loading)

    @cached_property
    def with_state(self) -> np.ndarray:
        given = self.given
        return self._of_multiplier(one_plus(-product(given.stiffness, given.predicted_variance)), given.mean)

    @cached_property
    def with_before(self) -> np.ndarray:
        return self._of_multiplier(self.given.yielding, self.mean_before)


def _check_reached(noise: np.ndarray, tied: np.ndarray) -> None:
    _, pivots = partly_inverted(tied * noise * flipped(tied) + (1 - tied) * identity(tied))
    if np.isinf(pivots).any():
        raise Unreached


def start_root(variance: np.ndarray) -> np.ndarray:
    """Returns a root of each first state's variance, or NaN where that is no variance."""
    root = np.moveaxis(root_of(np.moveaxis(variance, (-3, -2), (0, 1))), (0, 1), (-3, -2))
    return np.where((root**2).sum(-2, keepdims=True) * (1 - OPEN**0.5) > diagonal_of(variance), np.nan, root)
