"""Many starts, and the best of them brought to its final form."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from threadpoolctl import threadpool_limits

from emdsl.engine import edges
from emdsl.engine.problem import Collapse, Point, Problem
from emdsl.engine.program import Params
from emdsl.engine.run import Run, iterate
from emdsl.engine.starts import Starts
from emdsl.engine.symmetry import Membership, Symmetries, memberships
from emdsl.errors import FitError

SAME = 1e-3  # maxima this close in the objective count as one
ENOUGH = 4  # starts that must agree before the default search ends early


@dataclass(frozen=True)
class Settings:
    restarts: int | None = None
    seed: int = 0
    max_iter: int = 10_000
    tol: float = 1e-8
    accelerate: bool = True


@dataclass
class Attempt:
    number: int
    run: Run
    path: list[Params] = field(default_factory=list)  # the start and each iterate, if the parameters are few
    on_sample: float | None = None  # the objective that it reached on the sample, if it began on one


@dataclass(frozen=True)
class Outcome:
    params: Params
    loglik: float
    n_params: int
    converged: bool
    interrupted: bool
    trace: list[float]
    path: list[Params]
    passes: int
    starts: int
    agreed: int
    collapsed: int
    sampled: int  # the rows that the starts began on, if not all
    edges: list[edges.Edge]
    classes: dict[str, Membership]
    fixed: dict[str, np.ndarray]  # entries that are zero by convention
    rotated: list[str]
    unused: list[tuple[str, tuple[int, ...]]]  # rows of a simplex that no data bear on


class AllCollapsed(Exception):
    def __init__(self, starts: int, params: Params) -> None:
        self.starts, self.params = starts, params


def search(problem: Problem, settings: Settings) -> Outcome:
    # Once it has freed this, glibc keeps arrays of up to that size for reuse, and does not map them in anew each time.
    np.empty(31 * 2**20, np.uint8)
    # Blocks are too small for BLAS to share out, so each of our threads takes whole blocks.
    with np.errstate(all="ignore"), threadpool_limits(1, "blas"):
        return _Search(problem, settings).outcome()


class _Search:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.program, self.settings = problem, problem.program, settings
        count, matrices = (
            problem.data.count,
            [u.slots[..., 0].size for u in self.program.unknowns if u.kind == "covariance"],
        )
        size = max(4000, 8 * max(matrices, default=0), min(count // 100, 20_000))
        sample = problem.data.sample(
            size if count > 3 * size else count, np.random.default_rng(settings.seed), self.program.has_chain
        )
        self.small, self.is_large = problem.on(sample), sample.count < count
        self.starts = Starts(problem, sample, settings.seed)
        self.attempts: list[Attempt] = []  # on all the rows
        self.trials: list[Attempt] = []  # on the sample
        self.collapses: list[Params] = []
        self.tried = 0

    def outcome(self) -> Outcome:
        interrupted, found = False, list[edges.Edge]()
        try:
            self._explore()
            best, found = self._finish()
        except KeyboardInterrupt:
            if not self.attempts and not self.trials:
                raise
            interrupted, best = True, self._best(self.attempts or self.trials)
            best.run.point = self.problem.at(best.run.point.params)
            best.run.trace = best.run.trace if self.attempts else [best.run.point.objective]

        self.problem.meter.stage = "finishing"
        point = best.run.point
        classes = memberships(self.problem, point.params)
        few = self.small.on(self.small.data.sample(300, np.random.default_rng(0), self.program.has_chain))
        symmetries = Symmetries(few, point.params)
        orders: dict[tuple[str, int], np.ndarray] = {}
        if best.number or not self.starts.given:  # a given start keeps its own order
            for latent in self.program.classes:
                order = symmetries.sort_classes(latent, classes[latent.name])
                classes[latent.name] = classes[latent.name].permuted(order)
                orders |= dict.fromkeys(latent.axes, order) if (np.diff(order) < 0).any() else {}
        symmetries.fix_references()
        symmetries.rotate_loadings()

        def reordered(params: Params) -> Params:
            params = dict(params)
            for (name, axis), order in orders.items():
                params[name] = params[name].take(order, axis)
            return params

        def moved(edge: edges.Edge) -> edges.Edge:
            entry = [
                int(np.argsort(orders[edge.name, a])[i]) if (edge.name, a) in orders else i
                for a, i in enumerate(edge.entry)
            ]
            return edges.Edge(edge.name, tuple(entry), edge.is_infinite)

        return Outcome(
            symmetries.params,
            point.loglik,
            sum(unknown.count for unknown in self.program.unknowns) - symmetries.lost,
            best.run.converged and not interrupted,
            interrupted,
            best.run.trace,
            [reordered(params) for params in best.path],
            math.ceil(self.problem.meter.rows / self.problem.data.count),
            self.tried,
            self._agreeing(best),
            len(self.collapses),
            self.small.data.count if self.trials else 0,
            sorted(map(moved, found), key=lambda edge: (edge.name, edge.entry)),
            classes,
            symmetries.fixed,
            symmetries.rotated,
            [(edge.name, moved(edge).entry) for edge in edges.unused(self.problem, point)],
        )

    def _explore(self) -> None:
        settings = self.settings
        while self._wants_more():
            number = self.tried
            self.tried += 1
            self.problem.meter.stage = f"start {self.tried}"
            is_exact = number == 0 and (self.starts.given or not settings.accelerate)
            try:
                if self.is_large and not is_exact:
                    self._run(self.small, number, self.starts[number], self.trials, max(settings.tol, 1e-2), 25)
                else:
                    self._run(self.problem, number, self.starts[number], self.attempts, settings.tol, settings.max_iter)
            except Collapse as collapse:
                self.collapses.append(collapse.params)
        if self.trials:
            self._promote()

    def _wants_more(self) -> bool:
        """By default, more starts where the maximum is rarely reached and starts are cheap."""
        if self.settings.restarts:
            return self.tried < self.settings.restarts
        done = self.attempts + self.trials
        if not self.program.tilts and not self.program.roaming:
            simple = not self.program.has_continuous and not any(u.is_numeric for u in self.program.unknowns)
            return self.tried < (1 if simple else 4)
        work = self.problem.meter.rows * self.program.width + 3e4 * self.problem.meter.calls  # about 10 ns each
        agreed = self._agreeing(self._best(self.trials or self.attempts)) if done else 0
        return (
            self.tried < 10 or self.tried < 20 and work < 1.5e8 or self.tried < 60 and agreed < ENOUGH and work < 2.5e8
        )

    def _run(
        self, problem: Problem, number: int, params: Params, into: list[Attempt], tol: float, max_iter: int
    ) -> Attempt:
        point = problem.at(params)
        if not point.is_valid:
            if number == 0 and self.starts.given:
                raise FitError("the likelihood is zero or undefined at the starting values that were given")
            raise Collapse(params)
        attempt = Attempt(number, Run(point), [params])
        attempt.run.watch = _keeper(attempt.path, sum(value.size for value in params.values()))
        into.append(attempt)
        try:
            iterate(problem, attempt.run, tol, min(max_iter, self.settings.max_iter), self.settings.accelerate)
            edges.check_bounded(problem, attempt.run.point)
        except Collapse:
            into.pop()
            raise
        return attempt

    def _promote(self) -> None:
        """The sample's best goes on to all the rows, and so does a close rival that turns out to be better on those."""
        settings, ranked = self.settings, sorted(self.trials, key=lambda trial: -trial.run.point.objective)
        scores = [trial.run.point.objective for trial in ranked]
        distinct = [trial for at, trial in enumerate(ranked) if not at or scores[at - 1] - scores[at] > 0.5]
        for rank, trial in enumerate(distinct):
            reached = trial.run.point.objective
            lead = max((a.on_sample for a in self.attempts if a.on_sample is not None), default=-np.inf) - reached
            if self.attempts and (rank > 2 or lead > 10):
                break
            self.problem.meter.stage = f"start {trial.number + 1} on all rows"
            params = edges.softened(self.program, trial.run.point.params, 0.1 / self.small.data.count)
            try:
                ahead = lead < 0 or not self.attempts
                attempt = self._run(
                    self.problem, trial.number, params, self.attempts, settings.tol, settings.max_iter if ahead else 2
                )
                attempt.on_sample = reached
                if not ahead and attempt is self._best(self.attempts):
                    iterate(self.problem, attempt.run, settings.tol, settings.max_iter, settings.accelerate)
            except Collapse as collapse:
                self.attempts = [a for a in self.attempts if a.number != trial.number]
                self.collapses.append(collapse.params)

    def _best(self, attempts: list[Attempt]) -> Attempt:
        """A tie goes to the earliest start."""
        top = max(attempts, key=lambda attempt: attempt.run.point.objective).run.point
        tie = 30 * (self.settings.tol + self.problem.noise(top))
        return min((a for a in attempts if a.run.point.objective >= top.objective - tie), key=lambda a: a.number)

    def _agreeing(self, best: Attempt) -> int:
        def same(attempts: list[Attempt], objective: float, within: float) -> set[int]:
            return {a.number for a in attempts if abs(a.run.point.objective - objective) < within}

        reached = same(self.attempts, best.run.point.objective, max(SAME, 30 * self.settings.tol))
        for trial in (trial for trial in self.trials if trial.number in reached | {best.number}):
            reached = reached | same(self.trials, trial.run.point.objective, 0.5)
        return len(reached | {best.number})

    def _finish(self) -> tuple[Attempt, list[edges.Edge]]:
        while self.attempts:
            best = self._best(self.attempts)
            try:
                return best, self._at_edges(best.run) if best.run.converged else []
            except Collapse as collapse:
                self.attempts = [attempt for attempt in self.attempts if attempt is not best]
                self.collapses.append(collapse.params)
        raise AllCollapsed(self.tried, self.collapses[0])

    def _at_edges(self, run: Run) -> list[edges.Edge]:
        """Textbook EM is left exactly where it stopped, and only told where it is heading."""
        problem, settings = self.problem, self.settings
        reference = (
            self.starts[0] if len(self.starts.given) == len(self.program.unknowns) else self.starts.pooled.params
        )
        if not settings.accelerate:
            return edges.pushed(problem, run.point, reference, settings.tol)[1]

        def improve(point: Point) -> None:
            if point is not run.point and len(run.trace) < settings.max_iter:
                gain = point.objective - run.point.objective
                run.move_to(point)
                if gain > edges.FLAT:
                    iterate(problem, run, settings.tol, settings.max_iter, True)
                    edges.check_bounded(problem, run.point)

        # A probability that has rounded to 0 or 1 stays there even if the likelihood wants it back.
        for _ in range(3):
            if not edges.is_near_edge(self.program, run.point.params, 1e-8):
                break
            released = Run(
                problem.at(edges.softened(self.program, run.point.params, min(1e-3, 1 / problem.data.count)))
            )
            with suppress(Collapse):
                iterate(problem, released, max(settings.tol, 1e-5), 30 * released.point.is_valid, True)
            if not released.point.objective > run.point.objective + edges.FLAT:
                break
            improve(released.point)
        for _ in range(3):
            before = run.point.objective
            point, found = edges.pushed(problem, run.point, reference, settings.tol)
            improve(point)
            if run.point.objective < before + edges.FLAT:
                break
        improve(edges.snapped(problem, run.point))
        return found + edges.runaways(problem, self.small, run.point)


def _keeper(path: list[Params], size: int) -> Callable[[Params], None]:
    """Keeps the iterates for plots and for --trace, while they take little room."""
    return lambda params: path.append(params) if len(path) * size < 400_000 else None
