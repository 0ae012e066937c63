"""Intervals from the profile likelihood, for any function of the parameters.

Each step raises the function, and a climb with it held leads back to its profile. The root of the deviance is nearly
straight along that, so Newton's method finds where it reaches the normal quantile, and a bracket keeps it safe.
"""

import numpy as np

from emdsl.fit.wald import quantile
from emdsl.infer.surface import Function, Lost, Place, Surface
from emdsl.numerics.tolerances import NEGLIGIBLE, NOTICEABLE

Z = quantile(np.inf)
PLACES = 16  # that an interval usually takes
VALUE_WORK = 5e-5  # seconds, for one value of the function
MAX_STEPS, LEVEL_STEPS = 30, 3  # the second in a row that lose nothing, and so show a plateau
CLOSE = 0.03  # standard errors, from which one more step of Newton's method reaches the end
FAR_DOWN = 100  # a loss of log-likelihood from which a climb would end anywhere, and spoil its metric
STILL = 1e-3  # a share of its first change, by which a function that has reached its limit goes on
OFF_ZERO = 0.02  # of a variance's coordinate, at which a gradient shows the way


def work_of_profiles(surface: Surface, count: int) -> float:
    """Returns the seconds that so many intervals take. At each place the function is differenced along every axis."""
    return surface.work_of_places(PLACES * count) + PLACES * count * surface.q * VALUE_WORK


def profile_interval(surface: Surface, function: Function) -> tuple[float, float]:
    """Returns the ends of the 95% interval: infinite where the likelihood levels off. It may raise `Lost`."""
    return -_upper_end(surface, lambda x: -function(x)), _upper_end(surface, function)


def _upper_end(surface: Surface, function: Function) -> float:
    top, metric = surface.top
    inner = top._replace(x=np.where(surface.is_variance & (np.abs(top.x) < OFF_ZERO), OFF_ZERO, top.x))
    outer, outer_root, inner_root, level_steps, centre = None, np.inf, 0.0, 0, function(top.x)
    step = Z * _heading(surface, function, inner, metric)
    first = inner.along(step / max(1, surface.log_length(step)))
    still = STILL * np.fmax.reduce([abs(function(inner.x + side * first) - centre) for side in (1, -1)])
    for _ in range(MAX_STEPS):
        if outer is None:
            move = inner.along(step / max(1, surface.log_length(step) / 1.5))
            x = inner.x + (share := _share_that_rises(function, inner.x, move)) * move
            if share < 1 and function(x) - function(inner.x) <= still:
                is_pole = function(x) - centre > 10 * max(abs(function(x - move / 20) - centre), still / STILL)
                return np.inf if is_pole else function(x)
        else:
            x = inner.x + (outer - inner.x) * np.clip((Z - inner_root) / (outer_root - inner_root), 0.2, 0.9)
        try:
            if (place := surface.at(x, inner.axes)).value < top.value - FAR_DOWN:
                raise Lost
            place, metric = surface.climbed(place, metric, NEGLIGIBLE / 10, function)
        except np.linalg.LinAlgError:
            outer, outer_root = x, 2 * Z
            continue
        if place.value > top.value + NOTICEABLE:
            break
        root, heading = np.sqrt(max(2 * (top.value - place.value), 0)), _heading(surface, function, place, metric)
        length = (Z - root) * root / fall if (fall := -place.slope @ heading) > 0 and root > CLOSE else np.inf
        if max(abs(Z - root), abs(length)) < CLOSE:
            return function(place.x + place.along(length * heading))
        if root > Z:
            outer, outer_root = place.x, root
            continue
        level_steps = level_steps + 1 if outer is None and root - inner_root < STILL else 0
        if level_steps == LEVEL_STEPS:
            return _limit(function, place.x, place.x - inner.x)
        longest = 3 * max(Z, np.sqrt(step @ np.linalg.solve(metric, step)))
        inner, inner_root, step = place, root, min(length, longest) * heading
    raise Lost


def _limit(function: Function, x: np.ndarray, step: np.ndarray) -> float:
    """Returns what a function tends to along a line on which the likelihood is level."""
    here, far, farther = (function(x + length * step) for length in (0, 10, 20))
    return np.inf if farther - far > 0.9 * (far - here) > 0 else np.fmax(here, far)


def _heading(surface: Surface, function: Function, place: Place, metric: np.ndarray) -> np.ndarray:
    """Returns the step of about one standard error that raises the function most."""
    gradient = surface.gradient(function, place)
    return metric @ gradient / np.sqrt(gradient @ metric @ gradient or 1)


def _share_that_rises(function: Function, x: np.ndarray, step: np.ndarray) -> float:
    """Returns how much of the step can be taken before the function turns back, as a variance does at zero."""
    if function(x + step) > max(function(x), function(x + 0.99 * step)):
        return 1
    best = 0.5
    for reach in 0.5 / 4 ** np.arange(5):
        lengths = np.clip(best + np.linspace(-reach, reach, 9), 0, 1)
        best = lengths[np.argmax(np.nan_to_num([function(x + length * step) for length in lengths], nan=-np.inf))]
    return best
