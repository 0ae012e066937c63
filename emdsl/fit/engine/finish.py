"""The winning run's last steps, which EM would never take: off an edge, onto one, and to the end of a ridge."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from emdsl.fit.engine import boundary
from emdsl.fit.engine.climb import climb_by_newton, climb_profiles
from emdsl.fit.engine.collapse import check_bounded
from emdsl.fit.engine.coordinates import Coordinates
from emdsl.fit.engine.problem import Collapse, Point, Problem
from emdsl.fit.engine.run import MAX_NEWTON, Run, Stopping, iterate
from emdsl.rows.backend import Params

WORTH_ITERATING = 1e-4  # a gain after which EM may find more
INSIDE = 1e-2  # the loss at which a point beside an edge is still close enough to stand for it


def finish(problem: Problem, run: Run, stop: Stopping, typical: Params, *, is_large: bool) -> set[str]:
    """Returns the parameters that lie on plateaus. Textbook EM is left exactly where it stopped."""
    program = problem.program
    if len(run.trace) >= stop.max_iter and not run.converged:
        return set()
    if not stop.accelerate:
        return boundary.pushed(problem, run.point, typical, stop.tol)[1]
    _release(problem, run, stop)
    for _ in range(4):
        run.take_back(boundary.retreated(problem, run.point, typical))
        before = run.point.objective
        point, level = boundary.pushed(problem, run.point, typical, stop.tol)
        _improve(problem, run, stop, point)
        may_have_stalled = level or not (is_large or program.is_plain)
        if may_have_stalled and program.count <= MAX_NEWTON:
            enough = max(stop.tol, problem.noise(run.point))
            _improve(problem, run, stop, [run.point, *climb_by_newton(problem, run.point, typical, enough)][-1])
            _improve(problem, run, stop, [run.point, *climb_profiles(problem, run.point, enough)][-1])
            for point in _from_inside(problem, run.point, typical, level, enough):
                _improve(problem, run, stop, max(run.point, point, key=lambda candidate: candidate.objective))
            check_bounded(problem, run.point)
        if run.point.objective < before + WORTH_ITERATING / 10:
            break
    run.take_back(boundary.retreated(problem, run.point, typical))
    _improve(problem, run, stop, boundary.snapped(problem, run.point))
    return level


def _from_inside(problem: Problem, point: Point, typical: Params, level: set[str], tol: float) -> Iterator[Point]:
    """Beside a singular covariance of latents the score is mostly rounding, so the rest is fitted a little way inside.

    That happens early where the matrix is badly conditioned anyway, as with a random slope on calendar years.
    """
    program = problem.program
    for scale in boundary.scales(program, point.params, typical):
        parameter = scale.parameter
        if not (
            parameter.name in level and parameter.is_mixing and len(parameter.shape) > 1 and program.has_continuous
        ):
            continue
        scanned = boundary.scan(problem, point, partial(scale.times, point.params), INSIDE, boundary.DECADES)
        power = max(power for power, inner in scanned.items() if inner.objective > point.objective - INSIDE)
        if power > 0:
            held = np.flatnonzero(Coordinates(program.parameters).marking([parameter]))[scale.coordinate]
            refitted = [scanned[power], *climb_by_newton(problem, scanned[power], typical, tol, [held])][-1]
            yield boundary.pushed(problem, refitted, typical, tol)[0]


def _release(problem: Problem, run: Run, stop: Stopping) -> None:
    """A probability that has rounded to 0 or 1 stays there even if the likelihood wants it back."""
    program, margin = problem.program, min(1e-3, 1 / problem.data.count)
    for _ in range(3):
        if not boundary.is_near_edge(program, run.point.params, 1e-8):
            return
        released = Run(problem.at(boundary.softened(program, run.point.params, margin)))
        if released.point.is_valid:
            with suppress(Collapse):
                iterate(problem, released, Stopping(tol=max(stop.tol, 1e-5), max_iter=30))
        if not released.point.objective > run.point.objective + WORTH_ITERATING:
            return
        _improve(problem, run, stop, released.point)


def _improve(problem: Problem, run: Run, stop: Stopping, point: Point) -> None:
    if point is run.point or len(run.trace) >= stop.max_iter:
        return
    gain = point.objective - run.point.objective
    run.move_to(point)
    if gain > WORTH_ITERATING:
        iterate(problem, run, stop)
        check_bounded(problem, run.point)
