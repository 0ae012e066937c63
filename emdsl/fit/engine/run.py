"""One run from one start: plain EM, or EM sped up by SQUAREM and by climbing the likelihood itself."""

import copy
import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from emdsl.fit.engine.climb import climb_by_newton, climb_from_em, climb_profiles, climb_to_peak, climb_with_sample
from emdsl.fit.engine.coordinates import ends, flatten, unflatten
from emdsl.fit.engine.peak import NEAR, REACH, Peak, confirmed, peak_near
from emdsl.fit.engine.problem import Collapse, Point, Problem, highest
from emdsl.numerics.tolerances import NEGLIGIBLE, NOTICEABLE

CYCLES = 8  # of SQUAREM, after which a run that has not converged counts as slow
CYCLES_WITH_NODES = 1  # where a pass is costly, and EM slow by nature
MAX_KEPT = 400_000  # numbers in the iterates that a run keeps, for plots and for --trace
MAX_NEWTON = 150  # parameters whose curvature is worth measuring in the course of a run
CURVATURE_PASSES = 2  # over all rows, that measuring it on a sample may be worth
PATIENCE = 300  # iterations, over which a run that gains less than DRIFT is given up as drifting along a ridge
DRIFT = 2e-4
WELL_ON, NEAR_TOP = 5, 0.3  # gains of an iteration, below which the objective may be concave, and nearly quadratic
SWEEPS = 3  # gradients that an M-step costs, if it has to sweep the rows
MEASURING = 3  # passes for each parameter, that a curvature and the steps by it come to

Progress = Iterator[tuple[Point, float]]  # each iterate, and an estimate of how far it lies below the limit


@dataclass(frozen=True, kw_only=True)
class Stopping:
    tol: float
    max_iter: int
    accelerate: bool = True
    rival: float = -np.inf  # an objective that the run need not go on for, if it has no hope of reaching it
    known: Peak | None = None  # a maximum that has been reached before, so that the run can stop on its slopes

    def tolerance(self, point: Point) -> float:
        """Returns the tolerance at this point. A run that lies far behind need not know its maximum exactly."""
        return max(self.tol, (self.rival - point.objective) / 1000)


class Run:
    def __init__(self, start: Point) -> None:
        self.converged = False
        self.peak: Peak | None = None  # the regular maximum that it is at, once that has been looked for
        self.guide: Peak | None = None  # the curvature that was measured on the way there
        self.examined_at = -np.inf  # the objective when a peak was last looked for
        self.begin_at(start)

    def move_to(self, point: Point) -> None:
        self.point = point
        self.trace.append(point.objective)
        if len(self.path) * sum(value.size for value in point.params.values()) < MAX_KEPT:
            self.path.append(point.params)

    def begin_at(self, point: Point) -> None:
        """Forgets the iterates so far, as it must when the objective has changed."""
        self.point, self.first, self.path = point, point.objective, [point.params]
        self.trace: list[float] = []

    def copy(self) -> "Run":
        run = copy.copy(self)
        run.trace, run.path = list(self.trace), list(self.path)
        return run

    def take_back(self, point: Point) -> None:
        """Goes back to a point whose objective is sound. The iterates that seemed higher owed that to rounding."""
        if point is not self.point:
            self.trace = [objective for objective in self.trace if objective <= point.objective]
            del self.path[len(self.trace) + 1 :]
            self.move_to(point)

    def examine(self, problem: Problem) -> Peak | None:
        """Finds out whether the run has converged to a regular maximum, unless that is known already."""
        if not self.converged:
            self.peak = None
        elif not (self.peak and self.peak.distance(self.point.params) < NEAR):
            is_known = self.peak is None and abs(self.point.objective - self.examined_at) < NOTICEABLE
            self.peak = None if is_known else self._peak_here(problem)
            self.examined_at = self.point.objective
        return self.peak

    def _peak_here(self, problem: Problem) -> Peak | None:
        guide = self.guide
        if guide and guide.distance(self.point.params) < NEAR and (peak := confirmed(problem, guide, self.point)):
            return peak
        measured = peak_near(problem, self.point)
        self.guide = measured or guide
        return measured and confirmed(problem, measured, self.point)

    def join(self, other: "Run") -> None:
        """Takes over what is known of the maximum that another run has reached, and that this one is bound for."""
        if self.point.objective < other.point.objective:
            self.move_to(other.point)
        self.peak, self.guide, self.examined_at = other.peak, other.guide, other.examined_at

    def gain(self, iterations: int) -> float:
        """Returns the rise of the objective over the last so many iterations."""
        return self.trace[-1] - self.trace[-1 - iterations] if len(self.trace) > iterations else np.inf

    def is_hopeless(self, rival: float) -> bool:
        behind = rival - self.point.objective
        return behind > NOTICEABLE and self.gain(2 * CYCLES) < behind / 10


def iterate(problem: Problem, run: Run, stop: Stopping, sample: Problem | None = None) -> None:
    """Continues the run until it stops. `sample` is a part of the rows whose maximum the run begins near."""
    problem = problem.with_rough_m_steps() if stop.accelerate else problem
    progress = _guided(problem, run, stop, sample) if stop.accelerate else _plain(problem, run.point)
    run.converged = False
    while len(run.trace) < stop.max_iter and not run.converged and not run.is_hopeless(stop.rival):
        if stop.accelerate and stop.tol and run.gain(PATIENCE) < DRIFT:
            return
        try:
            point, gap = next(progress)
        except Collapse:
            # The numbers can run out where the likelihood is bounded too, as at a singular covariance of latents.
            run.converged = problem.program.has_continuous and run.gain(1) < NEGLIGIBLE  # so no collapse lies ahead
            if not run.converged and (problem.program.has_density or not run.trace):
                raise
            return
        run.move_to(point)
        run.converged = gap < stop.tolerance(point) or bool(stop.known and stop.known.holds(point))
        stage = problem.meter.stage.split(",")[0]
        problem.meter.stage = f"{stage}, iteration {len(run.trace)}, objective {point.objective:.10g}"


def _plain(problem: Problem, point: Point) -> Progress:
    """Yields EM's iterates. Gains shrink geometrically, so their ratio tells how much is still to come (Aitken)."""
    gains: deque[float] = deque(maxlen=12)
    while True:
        new = problem.step(point)
        gains.append(new.objective - point.objective)
        point = new
        if gains[-1] <= problem.noise(point):
            yield point, 0
            continue
        # Over a long stretch the ratio is not lost in rounding; over the last step it is not flattered by the start.
        spans = (len(gains) - 1, 1) if len(gains) > 2 else ()
        ratio = max(((gains[-1] / max(gains[-1 - span], 1e-300)) ** (1 / span) for span in spans), default=1)
        yield point, gains[-1] / (1 - ratio) if ratio < 1 else np.inf


def _guided(problem: Problem, run: Run, stop: Stopping, sample: Problem | None) -> Progress:
    """Yields EM's accelerated iterates until the top is near, and from there the steps that its curvature gives."""
    program, guide, began = problem.program, run.peak or run.guide, problem.meter.rows
    for progress in () if guide else _accelerated(problem, run, stop, sample):
        yield progress
        gain, passes = run.gain(1), (problem.meter.rows - began) / problem.data.count / program.count
        if program.is_plain or sample or gain > WELL_ON:
            continue
        # A leader's curvature will be needed in any case. Any other's is worth as much as the run has cost so far.
        is_near = gain < NOTICEABLE or gain < NEAR_TOP and passes > 1
        if stop.known and stop.known.distance(run.point.params) < REACH:
            guide = stop.known
        elif passes > MEASURING or is_near and run.point.objective > stop.rival + NOTICEABLE:
            guide = run.guide = peak_near(problem, run.point)
            began = problem.meter.rows
            if is_near:
                break
        if guide:
            break
    if guide:
        yield from climb_to_peak(problem, guide, run.point, max(stop.tolerance(run.point), problem.noise(run.point)))
    yield from _accelerated(problem, run, stop, None)


def _accelerated(problem: Problem, run: Run, stop: Stopping, sample: Problem | None) -> Progress:
    """Yields the iterates of SQUAREM; where that is slow, of a climb; and where that is too, of Newton's method."""
    point, program = run.point, problem.program
    if sample and program.count * sample.data.count < CURVATURE_PASSES * problem.data.count:
        for point in climb_with_sample(problem, sample, run.point, max(stop.tol, problem.noise(run.point))):
            yield point, np.inf
    squarem = _Squarem(problem, point)
    while True:
        for _ in range(squarem.cycles):
            point, gap = squarem.cycle(point)
            if gap < (tol := stop.tolerance(point)):
                break
            yield point, gap
        # Where EM is very slow its steps say little about the distance left, so the climb has the last word.
        if gap < tol and not program.has_continuous and squarem.slowness < 20:
            yield point, gap
            continue
        before, enough = point, max(tol, problem.noise(point))
        for point in _climbed(problem, run, before, enough):
            yield point, np.inf
        # A run of a model without classes that ends behind another has most likely stalled.
        has_stalled = gap < tol < stop.rival - point.objective and not (program.joint_classes or program.nonlinear)
        if program.count <= MAX_NEWTON and (has_stalled or len(run.trace) > 3 * CYCLES + program.count):
            for point in climb_profiles(problem, point, enough):  # noqa: B020
                yield point, np.inf
            for point in climb_by_newton(problem, point, run.path[0], enough):  # noqa: B020
                yield point, np.inf
        if gap < tol or point is not before:
            yield point, max(gap, point.objective - before.objective - 10 * problem.noise(point))


def _climbed(problem: Problem, run: Run, start: Point, tol: float) -> Iterator[Point]:
    """Climbs by EM's steps; but where each of those sweeps the rows, the curvature soon costs less than they do."""
    program = problem.program
    for steps, point in enumerate(climb_from_em(problem, start, tol), 1):
        yield point
        if program.has_sweeps and program.count < SWEEPS * steps and run.gain(1) < WELL_ON:
            yield from itertools.islice(climb_by_newton(problem, point, run.path[0], tol), 2 * program.count)
            return


class _Squarem:
    """Varadhan and Roland's extrapolation from two EM steps, kept only if it does no worse than one."""

    def __init__(self, problem: Problem, start: Point) -> None:
        self.problem, self.parameters = problem, problem.program.parameters
        self.least = self.most = flatten(self.parameters, start.params)
        self.low, self.high = ends(self.parameters)
        self.longest = 4.0
        self.cycles = CYCLES if problem.program.integration.is_exact else CYCLES_WITH_NODES  # before a climb
        self.lengths: deque[float] = deque([1.0], maxlen=CYCLES)

    @property
    def slowness(self) -> float:
        """1 / (1 - rate) of the slowest direction seen lately."""
        return max(self.lengths)

    def cycle(self, point: Point) -> tuple[Point, float]:
        problem = self.problem
        once = problem.step(point)
        gain = once.objective - point.objective
        if gain <= problem.noise(point):
            return (once if gain >= -problem.noise(point) else point), 0
        twice = problem.update(once)
        x0, x1, x2 = (flatten(self.parameters, params) for params in (point.params, once.params, twice))
        # Each entry is measured against the range that it has covered, so that units play no part.
        self.least, self.most = np.minimum(self.least, x2), np.maximum(self.most, x2)
        unit = self.most - self.least + 1e-11 * np.abs(x2) + 1e-300
        step, change = x1 - x0, x2 - 2 * x1 + x0
        wanted = float(np.nan_to_num(np.linalg.norm(step / unit) / np.linalg.norm(change / unit), nan=1, posinf=1e6))
        self.lengths.append(wanted)

        length, new = min(wanted, self.longest), None
        for _ in range(2):
            if length > 1.2 and new is None:
                new = self._attempt(x0 + 2 * length * step + length**2 * change, x2, once.objective)
                self.longest = max(4, length / 2) if new is None else max(self.longest, 4 * length)
                length = length**0.5 if length > 4 else 1
        new = new or highest([problem.step(once), once])
        return new, max(new.objective - point.objective, gain * self.slowness / 2)

    def _attempt(self, target: np.ndarray, plain: np.ndarray, to_beat: float) -> Point | None:
        """Returns the point one EM step past the target, unless it is worse. Entries out of bounds take `plain`."""
        params = unflatten(self.parameters, np.where((self.low < target) & (target < self.high), target, plain))
        params = {p.name: p.domain.project(params[p.name]) for p in self.parameters}
        if not all(p.domain.keeps_rule(params[p.name], on_edge=True) for p in self.parameters if p.is_numeric):
            return None
        reached = self.problem.at(params)
        settled = self.problem.at(self.problem.update(reached)) if reached.is_valid else reached
        return settled if settled.objective >= to_beat else None
