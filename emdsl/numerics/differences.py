"""Derivatives by finite differences. `shifted(h)` is a function's value at a distance h from the point of interest."""

from collections.abc import Callable
from typing import Any

import numpy as np


def central_difference(shifted: Callable[[Any], np.ndarray], step: float | np.ndarray) -> np.ndarray:
    """Returns the slope, with an error of the second order in the step."""
    return (shifted(step) - shifted(-step)) / (2 * step)


def extrapolated_difference(shifted: Callable[[Any], np.ndarray], step: float | np.ndarray) -> np.ndarray:
    """Returns the slope, with an error of the fourth order in the step (Richardson). That gives about ten digits."""
    return (4 * central_difference(shifted, step) - central_difference(shifted, 2 * step)) / 3
