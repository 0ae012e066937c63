"""A fit by Laplace's approximation, corrected: its log-likelihood always, and its estimates if they would move."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from emdsl.fit.engine.climb import climb_by_root, end_of
from emdsl.fit.engine.coordinates import Coordinates, unflatten
from emdsl.fit.engine.curvature import curvature_at
from emdsl.fit.engine.integration import Laplace
from emdsl.fit.engine.problem import Point, Problem
from emdsl.fit.search.driver import Maximum, Settings
from emdsl.infer.information import inside
from emdsl.infer.remainder import Effort, Remainder
from emdsl.infer.verdict import Verdict
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import with_zeros
from emdsl.rows.threads import computing

CLOSE_ENOUGH = 0.12  # standard errors from the corrected maximum
STEP = 0.03  # standard errors, of the differences of the correction
FAR = 0.5  # likewise: after a longer move the correction is measured again, and its curvature counts in the errors
MAX_MEASURED = 12  # parameters, beyond which it does not


@dataclass(frozen=True, kw_only=True)
class Corrected(Problem):
    """The problem with the correction in its objective and its score. It has no M-step."""

    rows: Block
    effort: Effort
    coords: Coordinates
    axes: np.ndarray  # [coordinate, axis]: about a standard error along each direction that can move

    def _correction(self, params: Params) -> float:
        with suppress(np.linalg.LinAlgError):
            return Remainder(self, self.rows, params).value(self.effort)
        return -np.inf

    def at(self, params: Params) -> Point:
        point = super().at(params)
        correction = self._correction(params) if point.is_valid else 0
        return Point(point.params, point.objective + correction, point.stats | {"correction": correction})

    def score(self, point: Point, params: Params | None = None) -> Params:
        coords, score = self.coords, super().score(point)
        position = coords.position(point.params)
        ahead = [self._correction(coords.params(position + STEP * axis)) for axis in self.axes.T]
        moves = coords.moves(position, self.axes)
        sizes = np.linalg.norm(moves, axis=1) + 1e-300
        slopes = np.nan_to_num((np.array(ahead) - point.stats["correction"]) / STEP, neginf=0)
        added = unflatten(coords.parameters, np.linalg.lstsq(moves.T / sizes, slopes)[0] * (sizes > 1e-300) / sizes)
        return {name: score[name] + added[name] for name in score}


class Correction(NamedTuple):
    maximum: Maximum
    verdict: Verdict
    problem: Problem  # whose curvature gives the standard errors


def corrected(maximum: Maximum, verdict: Verdict, settings: Settings) -> Correction:
    """Returns the fit with its correction, if it needs one. Plain EM keeps its estimates."""
    problem, run = maximum.problem, maximum.run.copy()
    if not isinstance(problem.program.integration, Laplace) or maximum.interrupted:
        return Correction(maximum, verdict, problem)
    assert isinstance(problem.data, InMemory)
    problem.meter.stage, rows = "correcting Laplace's approximation", with_zeros(problem.data.rows)
    with computing():
        (value, error), effort = Remainder(problem, rows, verdict.params).measured(settings.seed)
        if not np.isfinite(value + error):
            return Correction(replace(maximum, error=np.inf), verdict, problem)
        if settings.accelerate and verdict.converged and (whole := _with_correction(problem, rows, verdict, effort)):
            start, end = _climbed(whole, verdict)
            run.point, verdict = end, replace(verdict, params=end.params, peak=verdict.peak if end is start else None)
            value += end.stats["correction"] - start.stats["correction"]
            if end.objective - start.objective > FAR**2 / 2:
                (value, error), _ = Remainder(problem, rows, end.params).measured(settings.seed)
                problem = whole if whole.axes.shape[1] <= MAX_MEASURED else problem
    return Correction(replace(maximum, run=run, correction=value, error=2 * error), verdict, problem)


def _with_correction(problem: Problem, rows: Block, verdict: Verdict, effort: Effort) -> Corrected | None:
    """Returns the corrected problem, unless none of its estimates can move."""
    coords, (position, free) = verdict.coords, inside(verdict)
    if verdict.peak and verdict.peak.distance(verdict.params) < 1:
        coords, axes = verdict.peak.coords, verdict.peak.deviations
    elif free.any():
        point = problem.at(coords.params(position))
        axes = curvature_at(problem, coords, point, central=False).without_ridges(free).newton_root()
    else:
        return None
    axes = axes / np.maximum(1, np.abs(axes[coords.is_log]).max(0, initial=0))  # a flat log has no standard error
    return Corrected(**vars(problem), rows=rows, effort=effort, coords=coords, axes=axes)


def _climbed(problem: Corrected, verdict: Verdict) -> tuple[Point, Point]:
    """Returns the estimates and the corrected maximum. Any edges are left on the way, where the score has no digits."""
    start, coords, (position, free) = problem.at(verdict.params), verdict.coords, inside(verdict)
    within = problem.at(coords.params(position)) if verdict.edges else start
    end = end_of(climb_by_root(problem, problem.coords, problem.axes, within, CLOSE_ENOUGH**2), within)
    if end is within or not verdict.edges:
        return start, start if end is within else end
    position = np.where(free, coords.position(end.params), coords.position(verdict.params))
    return start, problem.at(coords.params(position))
