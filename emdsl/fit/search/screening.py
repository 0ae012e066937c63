"""A short search of many fits at once: several models, each with several numbers of classes.

Neighbours in that grid have similar maxima. So a fit starts from the classes that other models have found, and from its
own model's with one class split or two merged. That takes the place of most starts and moves.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from emdsl.fit.engine import boundary, collapse
from emdsl.fit.engine.problem import Collapse, Problem
from emdsl.fit.engine.program import Program
from emdsl.fit.engine.run import Run, Stopping, iterate
from emdsl.fit.search import partitions
from emdsl.fit.search.context import SearchContext
from emdsl.fit.search.driver import Effort, Maximum, Settings, sample_for
from emdsl.fit.search.race import Race
from emdsl.numerics.tolerances import NEGLIGIBLE
from emdsl.rows.backend import Params

SAMPLE = 1500  # rows
MOVE_WORK = 2e6  # for the proposals of each move, at the best fit of each model
ON_ALL_ROWS = Stopping(tol=NEGLIGIBLE, max_iter=40)
FAR, FAR_ITERATIONS = 100, 8  # a fit that is so far behind in its log-likelihood gets no more than these on all rows


@dataclass(frozen=True, kw_only=True)
class Breadth:
    """How widely one fit is searched."""

    starts: int  # of the usual kinds
    neighbours: int  # other models, splits and merges: so many of each
    places: int  # runs that go on from one round of starts
    heat: Stopping


BREADTH = Breadth(starts=4, neighbours=6, places=3, heat=Stopping(tol=0.1, max_iter=40))
BREADTH_ON_SAMPLE = Breadth(starts=1, neighbours=3, places=1, heat=Stopping(tol=0.1, max_iter=5))


def can_screen(program: Program) -> bool:
    """Tells whether a partition of the rows is all that a start needs."""
    has_one_class = len(program.classes) == 1 and not (program.classes[0].grouping or program.joint_classes[0].columns)
    has_init = any(p.init is not None for p in program.parameters)
    return has_one_class and program.is_plain and not (program.independence.is_ordered or has_init)


class Entrant:
    """One model with one number of classes. `cost` is what its parameters take off its log-likelihood in a ranking."""

    def __init__(self, name: str, problem: Problem, settings: Settings, cost: float) -> None:
        self.name, self.problem, self.settings, self.cost = name, problem, settings, cost
        self.context = SearchContext(problem, sample_for(problem, settings.seed, SAMPLE), settings.seed)
        self.pooled = self.context.pooled.params
        self.is_large = self.context.sample.count < problem.data.count
        self.breadth = BREADTH_ON_SAMPLE if self.is_large else BREADTH
        self.race = Race(self.context, self._limited(self.breadth.heat))
        (self.classes,), self.rng = problem.program.joint_classes, np.random.default_rng([settings.seed, 2])
        self.table: np.ndarray | None = None  # the posteriors at its best maximum, [class, row]

    def _limited(self, stop: Stopping) -> Stopping:
        return replace(stop, max_iter=min(stop.max_iter, self.settings.max_iter))

    @property
    def standing(self) -> float:
        """Its penalised log-likelihood on all rows, as far as the sample can tell."""
        scale = self.problem.data.count / self.context.sample.count
        return self.race.best.merit * scale - self.cost if self.race.attempts else -np.inf

    def try_starts(self, tables: Iterable[np.ndarray], numbers: Iterable[int] = ()) -> None:
        """Races starts from these posteriors, and the usual starts with these numbers."""
        context, key, before = self.context, self.classes.key, self.standing
        self.problem.meter.stage = f"screening {self.name}"
        fitting = (table for table in tables if table.shape == (self.classes.states, context.sample.count))
        proposals = [context.fitted_to({key: table}, self.pooled) for table in fitting]
        proposals += map(self.race.start, numbers)
        collapsed = self.race.collapsed
        self.race.run_best_of(proposals, self.breadth.places)
        if self.race.collapsed > collapsed:  # a run that is collapsing leads after a few steps
            self.race.run_best_of(proposals, len(proposals))
        if self.standing > before:
            self.table = context.shares(self.race.best.run.point.params)[key]

    def splits(self) -> Iterator[np.ndarray]:
        """Yields its posteriors with one class cut in two, the largest first."""
        if (table := self.table) is None:
            return
        features, weight = self.context.features.plain(self.classes), self.context.rows.weight
        for at in np.argsort(-table @ weight)[: self.breadth.neighbours]:
            half = partitions.k_means(features, weight * table[at], 2, self.rng)
            yield np.vstack([np.delete(table, at, 0), table[at] * half, table[at] * (1 - half)])

    def merges(self) -> Iterator[np.ndarray]:
        """Yields its posteriors with two classes as one, those that overlap most first."""
        if (table := self.table) is None:
            return
        products = table * self.context.rows.weight @ table.T
        overlap = products / np.sqrt(np.outer(products.diagonal(), products.diagonal()) + 1e-300)
        pairs = sorted(itertools.combinations(range(len(table)), 2), key=lambda pair: -overlap[pair])
        for j, k in pairs[: self.breadth.neighbours]:
            yield np.vstack([np.delete(table, [j, k], 0), table[j] + table[k]])

    def maximum(self, lead: float) -> Maximum | None:
        """Returns its best run on all rows, less exactly the further it is behind `lead`. None if all collapse."""
        problem, sampled = self.problem, self.context.sample.count if self.is_large else 0
        problem.meter.stage = f"screening {self.name} on all rows"
        for attempt in sorted(self.race.attempts, key=lambda attempt: -attempt.merit):
            with suppress(Collapse):
                run = self._on_all_rows(attempt.run.point.params, lead + self.cost) if self.is_large else attempt.run
                if not self.is_large:
                    iterate(problem, run, self._limited(replace(ON_ALL_ROWS, max_iter=2 * ON_ALL_ROWS.max_iter)))
                    collapse.check_bounded(problem, run.point)
                # Its starts came from one another, so that their agreeing shows nothing.
                effort = Effort(tried=1, agreed=1, collapsed=0, sample=sampled, moves=0, found_by="", spurious=0)
                return Maximum(
                    run=run,
                    effort=effort,
                    passes=problem.passes,
                    context=self.context,
                    problem=problem,
                    integration=problem.program.integration,
                )
        return None

    def _on_all_rows(self, params: Params, rival: float) -> Run:
        problem = self.problem
        run = Run(problem.at(boundary.softened(problem.program, params, 0.1 / self.context.sample.count)))
        if not run.point.is_valid:
            raise Collapse(params)
        stop = replace(ON_ALL_ROWS, rival=rival)
        iterate(problem, run, self._limited(replace(stop, max_iter=FAR_ITERATIONS)))
        if not run.converged and run.point.objective > rival - FAR:
            iterate(problem, run, self._limited(stop))
        collapse.check_bounded(problem, run.point)
        return run


def screened(grid: Sequence[Sequence[Entrant]]) -> dict[Entrant, Maximum | None]:
    """Fits every entrant. `grid` has a line for each model, and the same rising numbers of classes in each."""
    levels = list(zip(*grid))
    for fewer, level in zip([None, *levels], levels):
        for at, entrant in enumerate(level):
            starts = [*_leading(level[:at], entrant), *(fewer[at].splits() if fewer else ())]
            count = entrant.breadth.starts
            entrant.try_starts(starts, range(at * count, (at + 1) * count))  # each model tries other kinds
    for more, level in zip([None, *levels[::-1]], levels[::-1]):
        for at, entrant in reversed(list(enumerate(level))):
            if entrant.classes.states > 1:
                entrant.try_starts([*_leading(level[at + 1 :], entrant), *(more[at].merges() if more else ())])
    for best in (max(line, key=lambda entrant: entrant.standing) for line in grid):
        if not best.is_large:  # on a sample, what they gain is mostly chance
            best.race.run_moves(MOVE_WORK, 1)

    maxima, lead = dict[Entrant, Maximum | None](), -np.inf
    for entrant in sorted(itertools.chain(*grid), key=lambda entrant: -entrant.standing):
        maxima[entrant] = maximum = entrant.maximum(lead)
        lead = max(lead, maximum.run.point.objective - entrant.cost if maximum else lead)
    return maxima


def _leading(others: Sequence[Entrant], entrant: Entrant) -> list[np.ndarray]:
    """Returns the posteriors of the best of the other models, and of those with about as many parameters."""
    nearest = sorted(others, key=lambda other: abs(other.cost - entrant.cost))[: entrant.breadth.neighbours - 1]
    chosen = dict.fromkeys([*sorted(others, key=lambda other: -other.standing)[:1], *nearest])
    return [other.table for other in chosen if other.table is not None and entrant.classes.states > 1]
