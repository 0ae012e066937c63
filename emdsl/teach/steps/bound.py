"""The objective along a straight line through the parameters, and the lower bound that an E-step puts under it.

The bound is ℓ(θ_old) + Q(θ | θ_old) − Q(θ_old | θ_old), with the log prior in both. A module has no Q, but it has Q's
gradient at any θ, so the difference is the integral of that along the slice.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from emdsl.fit.engine.problem import PASS_WORK, Point, Problem
from emdsl.present.charts import Span
from emdsl.rows.backend import Params
from emdsl.teach.steps.entries import Entry, height_at, placed

POINTS = 29  # evenly spaced. More are put in where the bound bends sharply
HALVINGS = 7
ERROR, KINK = 2e-5, 3e-3  # of the picture's height: in the integral over a piece, and between the bound and a chord
CORNER = 5e-4  # where Q has corners, two can cancel in the estimate of the error. So a bend this sharp counts as one
STRIDE = (-1, 2.5)  # the span along an M-step, which goes from 0 to 1
OFF_EDGE = 1e-9  # of the way to the middle of the axis. On an edge itself the gradient has no value


@dataclass(frozen=True, kw_only=True)
class Course:
    """A line through the current values, which lie at `here`. The M-step leads to `following`."""

    direction: Params  # of the parameters that move
    span: Span
    here: float
    following: float

    def at(self, params: Params, x: float) -> Params:
        return params | {name: np.asarray(params[name] + (x - self.here) * way) for name, way in self.direction.items()}


def along_entry(before: Params, after: Params, entry: Entry, span: Span) -> Course:
    name = entry.parameter.name
    way = placed(before, {entry: 1})[name] - placed(before, {entry: 0})[name]
    return Course(direction={name: way}, span=span, here=entry.of(before), following=entry.of(after))


def along_m_step(before: Params, after: Params) -> Course:
    return Course(direction={name: after[name] - before[name] for name in before}, span=STRIDE, here=0, following=1)


@dataclass(frozen=True, kw_only=True)
class Slice:
    course: Course
    x: np.ndarray
    objective: np.ndarray  # NaN where it has no value
    bound: np.ndarray
    window: Span  # the heights that are worth showing


def sliced(problem: Problem, point: Point, course: Course, is_exact: bool) -> Slice:
    """Returns both curves along the course. With no E-step, the bound `is_exact`."""
    here, following, span = course.here, course.following, course.span

    @cache
    def objective(x: float) -> float:
        return point.objective if x == here else height_at(problem, course.at(point.params, x), course.direction)

    grid = np.linspace(*span, POINTS)
    window = _window(np.array([objective(x) for x in grid]), point.objective)
    values = sorted({*grid, here, following})
    if is_exact:
        bound = {x: objective(x) for x in sorted({*values, *(grid[1:] + grid[:-1]) / 2})}
    else:
        integral, bound = _Integral(problem, point, course, window), {here: point.objective}
        for side in ([x for x in values if x <= here][::-1], [x for x in values if x >= here]):
            for near, far in pairwise(side):
                if np.isnan(objective(far)):
                    break
                bound |= dict(integral.over(near, far, bound[near]))
    x = sorted({*values, *bound})
    return Slice(
        course=course,
        x=np.array(x),
        objective=np.array([objective(at) for at in x]),
        bound=np.array([bound.get(at, np.nan) for at in x]),
        window=window,
    )


def _window(heights: np.ndarray, here: float) -> Span:
    """Returns heights that hold the current point with room below it, and the slice but for its plunging ends."""
    known = np.r_[heights[np.isfinite(heights)], here]
    top = known.max()
    depth = max(1.6 * (top - here), top - np.quantile(known, 0.25), 1e-9 * abs(top), 1e-4)
    return top - depth, top + depth / 8


class _Integral:
    """Simpson's rule, on pieces that are halved until it is accurate and the curve looks smooth."""

    def __init__(self, problem: Problem, point: Point, course: Course, window: Span) -> None:
        self.problem, self.point, self.course = problem, point, course
        self.floor, self.scale = window[0], window[1] - window[0]
        self.is_smooth = all(problem.program.parameter(name).is_smooth for name in course.direction)
        self.slope = cache(self._slope)

    def _slope(self, x: float) -> float:
        self.problem.meter.work += PASS_WORK / 2
        params = self.course.at(self.point.params, x + OFF_EDGE * (sum(self.course.span) / 2 - x))
        try:
            slopes = self.problem.score(self.point, params)
            return sum(float((slopes[name] * way).sum()) for name, way in self.course.direction.items())
        except np.linalg.LinAlgError:
            return np.nan

    def _simpson(self, near: float, far: float) -> float:
        return (far - near) * (self.slope(near) + 4 * self.slope((near + far) / 2) + self.slope(far)) / 6

    def over(self, near: float, far: float, level: float, halvings: int = HALVINGS) -> Iterator[tuple[float, float]]:
        """Yields points of the bound from `near`, where it has this level, up to `far`."""
        middle = (near + far) / 2
        rough, fine = self._simpson(near, far), self._simpson(near, middle) + self._simpson(middle, far)
        is_inaccurate = abs(fine - rough) > ERROR * (self.scale + max(0, self.floor - level))
        sag = abs((self.slope(far) - self.slope(near)) * (far - near)) / 8
        is_angular = sag > KINK * self.scale and max(level, level + fine) + sag > self.floor
        has_corner = not self.is_smooth and sag > CORNER * self.scale
        if not (halvings and (is_inaccurate or is_angular or has_corner)):
            yield far, level + fine + (fine - rough) / 15
            return
        first_half = list(self.over(near, middle, level, halvings - 1))
        yield from first_half
        yield from self.over(middle, far, first_half[-1][1], halvings - 1)
