"""One run of plain EM, on as many rows and for as many iterations as a page can wait for."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from emdsl.errors import plural
from emdsl.fit.engine.collapse import check_bounded
from emdsl.fit.engine.problem import Collapse, Point, Problem
from emdsl.fit.engine.run import Run, Stopping, iterate
from emdsl.numerics.tolerances import NOTICEABLE
from emdsl.rows.backend import Params
from emdsl.rows.blocks import PER
from emdsl.teach.example import starting_point

MAX_NUMBERS = 600_000  # that a plain pass handles. The curves of a page take thousands of passes
MAX_CROSSED = 300  # levels beside those of the largest grouping. A pass takes as long as their cube
FEWEST_ROWS = 500
TOL = 1e-6
ROUND = 50  # iterations between looks at the work done


class Step(NamedTuple):
    """One frame of the page. An E-step changes the posterior, and an M-step the parameters."""

    kind: Literal["start", "E", "M"]
    old: int  # the iterate whose posterior it shows
    now: int  # the iterate whose parameters it shows


@dataclass(frozen=True, kw_only=True, eq=False)
class Ascent:
    problem: Problem
    iterates: list[Params]  # from the start
    heights: list[float]  # the objective at each
    ending: str
    has_converged: bool
    has_collapsed: bool

    @property
    def last(self) -> int:
        return len(self.iterates) - 1

    def point(self, iteration: int) -> Point:
        return self.problem.at(self.iterates[iteration])


def affordable(problem: Problem, seed: int, is_crossed: bool) -> Problem:
    """Returns the problem with its rows in memory: all of them, or a sample."""
    program = problem.program
    count = round(MAX_NUMBERS / program.integration.cost / (program.width + program.columns))
    sample = problem.sample(max(FEWEST_ROWS, count), seed)
    if is_crossed:
        counts = sorted(len(np.unique(codes)) for name, codes in sample.rows.cells.items() if name.startswith(PER))
        share = min(1, MAX_CROSSED / max(1, sum(counts[:-1]))) ** 2  # of the rows, if each side keeps its root
        sample = problem.on(sample).sample(max(FEWEST_ROWS, round(share * sample.count)), seed)
    return problem.on(sample)


def ascend(problem: Problem, start: Params, max_iter: int, work: float) -> Ascent:
    """Returns the run from a start. It is cut short after so many nanoseconds of `work`."""
    run, has_collapsed = Run(starting_point(problem, start)), False
    try:
        _iterate(problem, run, max_iter, work)
        check_bounded(problem, run.point)
    except Collapse:
        has_collapsed = True
    iterations, has_converged = plural(len(run.path) - 1, "iteration"), False
    if len(run.path) <= len(run.trace):
        ending = f"Only the first {iterations} are kept, as there are so many parameters. EM had not converged by then."
    elif has_collapsed:
        ending = f"EM collapsed after {iterations}: a spread shrank to nothing, or the numbers ran out."
    elif run.converged and np.diff([run.first, *run.trace])[-1] < -NOTICEABLE:
        ending = f"EM was stopped after {iterations}, because the last one lowered the approximate likelihood."
    elif has_converged := run.converged:
        ending = f"EM converged after {iterations}."
    else:
        cause = "which is the limit" if len(run.trace) >= max_iter else "as they take long"
        ending = f"EM had not converged when it was stopped after {iterations}, {cause}."
    return Ascent(
        problem=problem,
        iterates=run.path,
        heights=[run.first, *run.trace][: len(run.path)],
        ending=ending,
        has_converged=has_converged,
        has_collapsed=has_collapsed,
    )


def _iterate(problem: Problem, run: Run, max_iter: int, work: float) -> None:
    limit = problem.meter.work + work
    for target in range(ROUND, max_iter + ROUND, ROUND):
        iterate(problem, run, Stopping(tol=TOL, max_iter=min(target, max_iter), accelerate=False))
        if run.converged:
            return
        if len(run.trace) < min(target, max_iter):  # a likelihood that has a bound is given up without a word
            raise Collapse(run.point.params)
        if problem.meter.work > limit or len(run.path) <= len(run.trace):
            return


def thinned(last: int, count: int) -> list[int]:
    """Returns at most `count` iterations: the first ones, and then ever fewer up to the last."""
    if last < count:
        return list(range(last + 1))
    first = count // 2
    later = np.geomspace(first, last, count - first).round().astype(int)
    return sorted({*range(first), *later.tolist()})
