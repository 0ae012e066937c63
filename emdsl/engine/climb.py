"""Quasi-Newton ascent of the likelihood itself, for where EM crawls: degrees of freedom, or a variance near zero.

EM's step is the gradient times a good first guess at the inverse Hessian. BFGS updates learn the correction to that
guess (Jamshidian and Jennrich's QN2), so no scale has to be chosen for any parameter.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from emdsl.engine.chart import Chart
from emdsl.engine.problem import Collapse, Point, Problem

MAX_STEPS = 60
MAX_LOG_STEP = 2.0  # a longer one could leap over the maximum, onto a plateau with no slope to return by


@dataclass(frozen=True)
class _Place:
    point: Point
    position: np.ndarray
    slope: np.ndarray
    em_step: np.ndarray


def climb(problem: Problem, start: Point, tol: float) -> Iterator[Point]:
    """Ever better points, until the gain that is foreseen falls below `tol` or no step finds any."""
    chart = Chart(problem.program.unknowns)
    updates: list[tuple[np.ndarray, np.ndarray, float]] = []

    def place(point: Point, position: np.ndarray) -> _Place:
        step = chart.position(problem.update(point)) - chart.position(point.params)
        slope = chart.slope(point.params, problem.score(point))
        return _Place(point, position, slope, np.where(np.isfinite(step), step, 0))

    def correction(vector: np.ndarray) -> np.ndarray:
        return sum((s * (c * (s @ vector) - h @ vector) - h * (s @ vector) for s, h, c in updates), 0 * vector)

    def search(here: _Place, direction: np.ndarray) -> tuple[_Place, np.ndarray] | None:
        rise, best, failures = here.slope @ direction, None, 0
        longest = MAX_LOG_STEP / max(np.abs(direction[chart.is_log]).max(initial=0), 1e-9)
        length = min(1, longest)
        while failures < 5:
            point = problem.at(chart.params(here.position + length * direction))
            if point.objective > (best[0] if best else here).point.objective:
                best = place(point, here.position + length * direction), length * direction
                left = best[0].slope @ direction / rise
                if left < 0.8 or failures or length >= longest:
                    break
                length = min(longest, length * min(30, 1 / max(1 - left, 1e-9)))
            elif best or length * rise < problem.noise(here.point):
                break
            else:
                length, failures = length / 5, failures + 1
        return best

    try:
        here, quiet = place(start, chart.position(start.params)), 0
        for _ in range(MAX_STEPS):
            direction = here.em_step + correction(here.slope)
            direction = np.where(
                chart.is_log & (np.abs(here.slope) < 1e-3 * tol), np.clip(direction, -0.5, 0.5), direction
            )
            found = search(here, direction) if here.slope @ direction > 0 else None
            if not found:
                if not updates:
                    return
                updates.clear()
                continue
            new, step = found
            fall = here.slope - new.slope
            if (curvature := step @ fall) > 0:
                guess = (here.em_step - new.em_step + correction(fall)) / curvature
                updates.append((step, guess, (1 + fall @ guess) / curvature))
            quiet = quiet + 1 if new.point.objective - here.point.objective < tol / 2 else 0
            here = new
            yield here.point
            if quiet == 2:
                return
    except (np.linalg.LinAlgError, Collapse):
        return
