"""The values of the parameters around a fit's estimates, in units of their standard errors.

A function of the parameters, such as exp(b) or a ratio of variances, is far from straight over two standard errors in a
small sample. So its intervals and tests follow the function itself, in coordinates that have no edges.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from emdsl.fit.engine.coordinates import Coordinates
from emdsl.numerics.differences import central_difference
from emdsl.predict import labels
from emdsl.predict.fitted_model import FittedModel
from emdsl.rows.backend import Params

Function = Callable[[FittedModel], np.ndarray]
STEP = 1e-3  # of a standard error
THINNEST = 1e-14  # the least variance along an axis of the correlations
LONGEST_DRAW = 3  # along a log. Near a variance of zero, a normal law on that scale would be far too wide
MOST_STEPS, CLOSE = 40, 1e-6  # in the search for a zero; the last step, as a share of the distance


class Surroundings:
    """Entries are in the order of the rows of `vcov`. `root` [axis, entry] is a root of that, and `inverse` undoes it.

    Intervals rest on `centre` and `axes`, which are those of the restricted likelihood in a small sample.
    """

    def __init__(self, fitted: FittedModel) -> None:
        model, record, joint = fitted.model, fitted.record, fitted.compiler.usual.derivation.joint
        self.fitted = fitted
        self.entries = [
            (param, entry)
            for param in model.params
            for entry, _ in labels.entries(
                param, labels.axes_of(model, joint, param, record), param.lengths(fitted.known)
            )
        ]
        self.units = np.nan_to_num(np.sqrt(record.covariance.diagonal()))
        live = np.flatnonzero(self.units)
        variances, axes = np.linalg.eigh(
            record.covariance[np.ix_(live, live)] / self.units[live] / self.units[live, None]
        )
        self.root, self.inverse = np.zeros((2, len(live), len(self.entries)))
        lengths = np.sqrt(variances.clip(THINNEST))[:, None]
        self.root[:, live] = lengths * axes.T * self.units[live]
        self.inverse[:, live] = axes.T / lengths / self.units[live]
        small = record.small_sample
        self.shift: np.ndarray = small["shift"] if small else 0 * self.units
        self.axes: np.ndarray = small["root"].T if small else self.root
        self.centre = moved(record.params, self.move(self.shift))

    def move(self, changes: np.ndarray) -> Params:
        """Returns a change of each entry as a change of each parameter."""
        move = {name: np.zeros(np.shape(value)) for name, value in self.fitted.record.params.items()}
        for at in np.flatnonzero(changes):
            param, entry = self.entries[at]
            move[param.name][entry] = changes[at]
            if param.domain.is_symmetric:
                move[param.name][(*entry[:-2], entry[-1], entry[-2])] = changes[at]
        return move

    @cached_property
    @np.errstate(all="ignore")
    def _in_coordinates(self) -> tuple[Coordinates, np.ndarray, np.ndarray]:
        coords = Coordinates(self.fitted.linked(self.fitted.compiler.usual).parameters)

        def change(move: Params) -> np.ndarray:
            return central_difference(lambda length: coords.position(moved(self.centre, move, length)), STEP)

        axes = np.array([change(self.move(axis)) for axis in self.axes])
        return coords, coords.position(self.centre), np.nan_to_num(axes, posinf=0, neginf=0)

    @np.errstate(all="ignore")
    def at(self, place: np.ndarray) -> FittedModel:
        """Returns the model at a place, which is so many standard errors from the centre along each axis."""
        coords, position, axes = self._in_coordinates
        return self.fitted.under(coords.params_after(position, place @ axes))

    @np.errstate(all="ignore")
    def drawn(self, rng: np.random.Generator) -> Params:
        """Returns a draw from the estimates' sampling distribution. An entry with no standard error stays as it is."""
        coords, position, axes = self._in_coordinates
        move = rng.normal(size=len(axes)) @ axes
        return coords.params(position + np.where(coords.is_log, np.clip(move, -LONGEST_DRAW, LONGEST_DRAW), move))

    def nearest_zero(self, function: Function, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Returns the nearest place at which all of a function's values are zero, and its slopes [value, axis] there.

        The search is Gauss and Newton's, from the `slopes` at the centre. It gives None if there is no such place.
        """
        place, units = np.zeros(len(self.axes)), np.linalg.norm(slopes, axis=1)
        for count in range(MOST_STEPS):
            values = function(self.at(place)) / units
            if count and np.abs(values).max() < CLOSE * np.abs(slopes @ place / units).max():
                return place, slopes
            if count:
                slopes = np.array([function(self.at(place + step)) for step in STEP * np.eye(len(place))]).T
                slopes = (slopes - (values * units)[:, None]) / STEP
            if not np.isfinite(np.c_[slopes, values]).all():
                break
            step = np.linalg.lstsq(slopes / units[:, None], slopes @ place / units - values, 1e-9)[0] - place
            place = place + step / max(1, count and np.linalg.norm(step) / (1 + np.linalg.norm(place)))
            if not values.any():
                return place, slopes
        return None


def moved(params: Params, move: Params, length: float = 1) -> Params:
    return {name: np.asarray(value + length * move[name]) for name, value in params.items()}
