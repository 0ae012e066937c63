"""The likelihood's gradient in unconstrained coordinates."""

import numpy as np

from emdsl.fit.engine.coordinates import Coordinates
from emdsl.fit.engine.problem import Problem
from emdsl.rows.backend import Params


def score(problem: Problem, coords: Coordinates, params: Params) -> np.ndarray:
    """Zero where it cannot be had."""
    point = problem.at(params)
    try:
        slope = coords.slope(params, problem.score(point)) if point.is_valid else np.zeros(len(coords.is_log))
    except np.linalg.LinAlgError:
        return np.zeros(len(coords.is_log))
    return np.where(np.isfinite(slope), slope, 0)
