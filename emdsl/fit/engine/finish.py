"""The winning run's last steps, which EM would never take: off an edge, onto one, and to the end of a ridge."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from emdsl.fit.engine import boundary, plateaus
from emdsl.fit.engine.climb import after_newton, climb_profiles, end_of
from emdsl.fit.engine.collapse import check_bounded
from emdsl.fit.engine.problem import Collapse, Point, Problem, highest
from emdsl.fit.engine.run import MAX_NEWTON, Run, Stopping, iterate
from emdsl.numerics.tolerances import ACCURACY, LEVEL, NOTICEABLE
from emdsl.rows.backend import Params


def finish(problem: Problem, run: Run, stop: Stopping, typical: Params, *, is_large: bool) -> set[str]:
    """Finishes the run, and returns the parameters that lie on plateaus. Textbook EM is left where it stopped."""
    program = problem.program
    if len(run.trace) >= stop.max_iter and not run.converged:
        return set()
    if not stop.accelerate:
        return plateaus.pushed(problem, run.point, typical, stop.tol)[1]
    _release(problem, run, stop)
    for _ in range(4):
        run.take_back(plateaus.retreated(problem, run.point, typical))
        before = run.point.objective
        point, on_plateaus = plateaus.pushed(problem, run.point, typical, stop.tol)
        _improve(problem, run, stop, point)
        may_have_stalled = on_plateaus or not (is_large or program.is_plain)
        if may_have_stalled and program.count <= MAX_NEWTON:
            enough = max(stop.tol, problem.noise(run.point))
            _improve(problem, run, stop, after_newton(problem, run.point, typical, enough))
            _improve(problem, run, stop, end_of(climb_profiles(problem, run.point, enough), run.point))
            for point in _from_inside(problem, run.point, typical, on_plateaus, enough):
                _improve(problem, run, stop, highest([run.point, point]))
            check_bounded(problem, run.point)
        if run.point.objective < before + LEVEL:
            break
    run.take_back(plateaus.retreated(problem, run.point, typical))
    _improve(problem, run, stop, boundary.snapped(problem, run.point))
    return on_plateaus


def _from_inside(problem: Problem, point: Point, typical: Params, on_plateaus: set[str], tol: float) -> Iterator[Point]:
    """Yields refits from a little way inside a singular covariance of latents, beside which the score is rounding.

    That happens early where the matrix is badly conditioned anyway, as with a random slope on calendar years.
    """
    program = problem.program
    for scale in plateaus.scales(program, point.params, typical):
        parameter = scale.parameter
        is_latent_matrix = parameter.is_mixing and len(parameter.shape) > 1 and program.has_continuous
        if not (is_latent_matrix and parameter.name in on_plateaus):
            continue
        scanned = plateaus.scan(problem, point, partial(scale.times, point.params), NOTICEABLE, plateaus.DECADES)
        power = max(power for power, inner in scanned.items() if inner.objective > point.objective - NOTICEABLE)
        if power > 0:
            refitted = after_newton(problem, scanned[power], typical, tol, [scale.place_in(program)])
            yield plateaus.pushed(problem, refitted, typical, tol)[0]


def _release(problem: Problem, run: Run, stop: Stopping) -> None:
    """Frees the probabilities that have rounded to 0 or 1, if the likelihood wants them back. EM never would."""
    program, margin = problem.program, min(1e-3, 1 / problem.data.count)
    for _ in range(3):
        if not boundary.is_near_edge(program, run.point.params, 1e-8):
            return
        released = Run(problem.at(boundary.softened(program, run.point.params, margin)))
        if released.point.is_valid:
            with suppress(Collapse):
                iterate(problem, released, Stopping(tol=max(stop.tol, LEVEL), max_iter=30))
        if not released.point.objective > run.point.objective + ACCURACY:
            return
        _improve(problem, run, stop, released.point)


def _improve(problem: Problem, run: Run, stop: Stopping, point: Point) -> None:
    if point is run.point or len(run.trace) >= stop.max_iter:
        return
    gain = point.objective - run.point.objective
    run.move_to(point)
    if gain > ACCURACY:
        try:
            iterate(problem, run, stop)
        except Collapse:
            if not problem.program.has_continuous:
                raise
            run.converged = True  # the numbers run out at a singular covariance of latents, though nothing collapses
        check_bounded(problem, run.point)
