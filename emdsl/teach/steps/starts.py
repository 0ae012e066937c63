"""The starts that the page offers: the textbook's, and others that end elsewhere if there are any."""

from contextlib import suppress
from itertools import islice

from emdsl.errors import FitError
from emdsl.fit.engine.problem import Problem
from emdsl.fit.search.driver import Settings
from emdsl.fit.search.textbook import distant_start, other_starts
from emdsl.teach.steps.ascent import Ascent, ascend

WORK, FURTHER_WORK = 2e9, 8e8  # nanoseconds, for the first run and for all the others
CHARTS_WORK, FEWEST_PASSES = 4e9, 1000  # for the coarsest charts of the further starts, and the passes of each
MOST_STARTS, MOST_TRIED = 3, 39
BRIEF = 2  # iterations. A run that needs no more began on a saddle, and shows little
APART = 0.1  # in the objective, between the ends of two runs that count as different


def ascents(problem: Problem, settings: Settings, cost: float) -> tuple[list[Ascent], str]:
    """Returns the runs, and a note on how they were chosen. A pass takes `cost` times the work that is counted."""
    first = ascend(problem, distant_start(problem, settings.seed), settings.max_iter, WORK)
    count = min(MOST_STARTS, 1 + int(CHARTS_WORK / FEWEST_PASSES / cost / problem.pass_work))
    if count == 1:
        return [first], "The page has one start, because each takes long."
    runs, program, limit = [first], problem.program, problem.meter.work + FURTHER_WORK / cost
    may_have_peaks = program.joint_classes or program.nonlinear
    end = None if first.has_collapsed else first.point(first.last)
    with suppress(FitError):  # the values that were given may be the only ones known at which every row is possible
        for start in islice(other_starts(problem, end, settings.seed), MOST_TRIED if may_have_peaks else count - 1):
            with suppress(FitError):
                runs.append(ascend(problem, start, settings.max_iter, FURTHER_WORK / cost / 4))
            if problem.meter.work > limit or len(runs) >= count and any(r.last > BRIEF for r in _distinct(runs)[1:]):
                break
    different = _distinct(runs)
    others = sorted(runs[1:], key=lambda run: (run not in different, run.has_collapsed, run.last <= BRIEF))
    converged = sum(run.has_converged for run in runs)
    note = f"All {converged} starts that converged reached the same height." if len(different) == 1 < converged else ""
    return [first, *others[: count - 1]], note


def _distinct(runs: list[Ascent]) -> list[Ascent]:
    """Returns the first run that converged to each height."""
    kept: list[Ascent] = []
    for run in runs:
        if run.has_converged and all(abs(run.heights[-1] - other.heights[-1]) > APART for other in kept):
            kept.append(run)
    return kept


def summit_above(run: Ascent, runs: list[Ascent]) -> float | None:
    """Returns the highest end of the runs, if this one has converged below it."""
    summit = max((other.heights[-1] for other in runs if not other.has_collapsed), default=run.heights[-1])
    return summit if run.has_converged and summit > run.heights[-1] + APART else None
