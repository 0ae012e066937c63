"""Standard errors of functions of the parameters, by the delta method.

A function can be identified where its parameters are not, as a covariance W W' is. It is so if it stands still along
each flat direction, though it moves once the parts of that direction are no longer in balance.
"""

import numpy as np

from emdsl.fit.engine.coordinates import Coordinates, Function, flatten, unflatten
from emdsl.rows.backend import Params

STEP = 1e-3  # of a standard error, and at most this along a log
TRACE = 1e-4  # of a standard error: so much comes from the inaccuracy of a flat direction
STILL = 0.01  # the share of its movement that is left when the parts cancel


def slopes(
    function: Function, coords: Coordinates, position: np.ndarray, directions: np.ndarray, stretch: float = 1
) -> np.ndarray:
    """Returns the derivatives [value, direction]. `stretch` lengthens the steps, if the function would round them."""
    return coords.derivatives(function, position, directions, stretch * STEP, stretch * STEP)


def moves_along(
    function: Function, coords: Coordinates, position: np.ndarray, flat: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Whether each value changes along any of these flat directions, by more than a trace of its standard error."""
    shares = np.random.default_rng(0).uniform(-1, 1, (3, len(position), 1))
    balanced, *others = (np.abs(slopes(function, coords, position, flat * share)) for share in (1, *shares))
    return (balanced > np.maximum(STILL * np.max(others, 0), TRACE * errors[:, None])).any(1)


def depends_on(function: Function, coords: Coordinates, params: Params, entries: np.ndarray) -> np.ndarray:
    """Whether each value changes with any of these entries, which are marked as `flatten` orders them.

    It is tried at ordinary values too, since a function may have stopped responding to an estimate that has run far.
    """
    rng, changes = np.random.default_rng(0), []
    for point in (params, {p.name: p.domain.drawn(p.shape, rng) for p in coords.parameters}):
        vector = flatten(coords.parameters, point)
        nudge = rng.uniform(1e-4, 2e-4, len(vector)) * (np.abs(vector) + 1e-3)
        before, after = function(point), function(unflatten(coords.parameters, vector - entries * nudge))
        changes.append((after != before) & np.isfinite(before))
    return np.any(changes, 0)
