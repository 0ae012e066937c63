"""One run from one start: plain EM, or EM sped up by SQUAREM and by climbing the likelihood itself."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from emdsl.engine.chart import flatten, unflatten
from emdsl.engine.climb import climb
from emdsl.engine.problem import Point, Problem
from emdsl.engine.program import Params

CYCLES = 8  # of SQUAREM, after which a run that has not converged counts as slow

Progress = Iterator[tuple[Point, float]]  # each iterate, and an estimate of how far it lies below the limit


@dataclass
class Run:
    point: Point
    trace: list[float] = field(default_factory=list)
    converged: bool = False
    watch: Callable[[Params], None] = lambda params: None

    def move_to(self, point: Point) -> None:
        self.point = point
        self.trace.append(max([point.objective, *self.trace[-1:]]))  # it can dip by rounding, and by nothing else
        self.watch(point.params)


def iterate(problem: Problem, run: Run, tol: float, max_iter: int, accelerate: bool) -> None:
    progress = _accelerated(problem, run.point, tol) if accelerate else _plain(problem, run.point)
    run.converged = False
    while len(run.trace) < max_iter and not run.converged:
        point, gap = next(progress)
        run.move_to(point)
        run.converged = gap < tol
        problem.meter.stage = (
            f"{problem.meter.stage.split(',')[0]}, iteration {len(run.trace)}, objective {point.objective:.10g}"
        )


def _plain(problem: Problem, point: Point) -> Progress:
    """Gains shrink geometrically, so the ratio of two tells how much is still to come (Aitken)."""
    gains: deque[float] = deque(maxlen=12)
    while True:
        new = problem.step(point)
        gains.append(new.objective - point.objective)
        point = new
        if gains[-1] <= problem.noise(point):
            yield point, 0
            continue
        # Over a long stretch the ratio is not lost in rounding; over the last step it is not flattered by the start.
        ratio = (
            max((gains[-1] / max(gains[i], 1e-300)) ** (1 / (len(gains) - 1 - i)) for i in (0, len(gains) - 2))
            if len(gains) > 2
            else 1
        )
        yield point, gains[-1] / (1 - ratio) if ratio < 1 else np.inf


def _accelerated(problem: Problem, point: Point, tol: float) -> Progress:
    squarem = _Squarem(problem, point)
    while True:
        for _ in range(CYCLES):
            point, gap = squarem.cycle(point)
            if gap < tol:
                break
            yield point, gap
        # Where EM is very slow its steps say little about the distance left, so the climb has the last word.
        if gap < tol and not problem.program.has_continuous and squarem.slowness < 20:
            yield point, gap
            continue
        before = point
        for point in climb(problem, before, max(tol, problem.noise(before))):
            yield point, np.inf
        if gap < tol or point is not before:
            yield point, max(gap, point.objective - before.objective - 10 * problem.noise(point))


class _Squarem:
    """Varadhan and Roland's extrapolation from two EM steps, kept only if it does no worse than one."""

    def __init__(self, problem: Problem, start: Point) -> None:
        self.problem, self.unknowns = problem, problem.program.unknowns
        self.least = self.most = flatten(self.unknowns, start.params)
        self.low, self.high = (
            flatten(self.unknowns, {u.name: np.full(u.shape, getattr(u, edge)) for u in self.unknowns})
            for edge in ("low", "high")
        )
        self.longest = 4.0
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
            return once, 0
        twice = problem.update(once)
        x0, x1, x2 = (flatten(self.unknowns, params) for params in (point.params, once.params, twice))
        # Each entry is measured against the range that it has covered, so that units play no part.
        self.least, self.most = np.minimum(self.least, x2), np.maximum(self.most, x2)
        unit = self.most - self.least + 1e-11 * np.abs(x2) + 1e-300
        step, bend = x1 - x0, x2 - 2 * x1 + x0
        wanted = float(np.nan_to_num(np.linalg.norm(step / unit) / np.linalg.norm(bend / unit), nan=1, posinf=1e6))
        self.lengths.append(wanted)

        length, new = min(wanted, self.longest), None
        for _ in range(2):
            if length > 1.2 and new is None:
                new = self._attempt(x0 + 2 * length * step + length**2 * bend, x2, once.objective)
                self.longest = max(4, length / 2) if new is None else max(self.longest, 4 * length)
                length = length**0.5 if length > 4 else 1
        new = new or problem.step(once)
        return new, max(new.objective - point.objective, gain * self.slowness / 2)

    def _attempt(self, target: np.ndarray, plain: np.ndarray, to_beat: float) -> Point | None:
        """An entry that would leave its domain takes EM's own step."""
        params = unflatten(self.unknowns, np.where((self.low < target) & (target < self.high), target, plain))
        for unknown in self.unknowns:
            if unknown.kind == "simplex":
                params[unknown.name] = params[unknown.name] / params[unknown.name].sum(-1, keepdims=True)
        reached = self.problem.at(params)
        settled = self.problem.at(self.problem.update(reached)) if reached.is_valid else reached
        return settled if settled.objective >= to_beat else None
