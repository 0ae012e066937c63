"""The intervals of a new quantity from a saved fit. They agree with those of the fit's derived quantities."""

from functools import partial

import numpy as np

from emdsl.fit.wald import quantile, range_along
from emdsl.infer.intervals import MAX_FOLLOWED
from emdsl.infer.uncertainty import as_vector
from emdsl.language.model.values import derived_values
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.gradients import Quantities
from emdsl.predict.surroundings import STEP, Function, Surroundings

LENGTHS = np.sinh(np.linspace(-3, 3, 121))  # along a line, in half-widths of the usual interval
PARALLEL = 1 - 1e-7  # the cosine between the slopes of two values, from which one is taken for a function of the other


def followed(around: Surroundings, function: Function, quantities: Quantities, ends: np.ndarray) -> np.ndarray:
    """Returns each value's range along the line on which it changes fastest, or else its `ends`.

    A function of a value that the fit reports covers that value's interval, which may be a profile's or a bootstrap's.
    """
    wald, record, ends = quantities.wald, around.fitted.record, ends.copy()
    if len(wald.se) > MAX_FOLLOWED:
        return ends
    partners = _partners(around, quantities.slopes) if record.profiled or "replicates" in record.se_method else {}

    def value_between(at: int, start: np.ndarray, end: np.ndarray, share: float) -> float:
        return function(around.at((start + end + share * (end - start)) / 2))[at]

    for at in np.flatnonzero((wald.se > 0) & (quantile(wald.df) < np.inf)).tolist():
        step, lengths = quantities.slopes[at] * quantile(wald.df[at]) / wald.se[at], np.array([-1, 1])
        if at in partners:
            theirs = _reported_ends(around.fitted)[:, partners[at]]
            if np.isclose(function(ahead := around.at(step))[at], _reported(ahead)[partners[at]], 1e-9, 0):
                ends[:, at] = theirs
                continue
            values = np.array([_reported(around.at(length * step))[partners[at]] for length in LENGTHS])
            lengths = np.interp(theirs, np.sort(values), LENGTHS[np.argsort(values)])
        ends[:, at] = range_along(partial(value_between, at, lengths[0] * step, lengths[1] * step))
    return ends


def _reported(fitted: FittedModel) -> np.ndarray:
    params = fitted.record.params
    return as_vector(params, derived_values(fitted.model, params, fitted.record.sizes))


def _reported_ends(fitted: FittedModel) -> np.ndarray:
    return np.hstack([ends.reshape(2, -1) for ends in fitted.record.intervals.values()])


@np.errstate(all="ignore")
def _partners(around: Surroundings, slopes: np.ndarray) -> dict[int, int]:
    """Returns, for each value that has one, a reported value whose slopes point the same way or the opposite."""
    steps = STEP * np.eye(len(around.axes))
    theirs = np.array([_reported(around.at(step)) - _reported(around.at(-step)) for step in steps])
    cosines = slopes @ theirs / np.outer(np.linalg.norm(slopes, axis=1), np.linalg.norm(theirs, axis=0))
    has_ends = ~np.isnan(_reported_ends(around.fitted)).any(0)
    return {int(at): int(other) for at, other in np.argwhere((np.abs(cosines) > PARALLEL) & has_ends)}
