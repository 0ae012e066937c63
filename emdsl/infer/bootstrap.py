"""The estimates on tables that are drawn anew. Each fit starts from the estimate, and is then matched with it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emdsl.errors import FitError, UsageError
from emdsl.fit.engine import boundary
from emdsl.fit.engine.problem import Meter, Problem
from emdsl.fit.engine.run import Run
from emdsl.fit.search.driver import AllCollapsed, Settings, fit
from emdsl.infer.correction import corrected
from emdsl.infer.matching import Matching
from emdsl.infer.sandwich import Sampling
from emdsl.infer.verdict import FEW_ROWS, Verdict, judge
from emdsl.rows.backend import Params
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import one_by_one

MAX_REPLICATES = 100_000
TOLERANCE = 1e-6  # of the log-likelihood: about a thousandth of a standard error
OFF_THE_EDGE = 1e-3  # EM could never leave a probability of 0 or 1


class Replicate(NamedTuple):
    params: Params
    converged: bool


def replicates(
    problem: Problem, verdict: Verdict, settings: Settings, sampling: Sampling, count: int
) -> Iterator[Replicate]:
    """Yields the refits, leaving out those that collapse or that lack the rows for some parameter."""
    if not isinstance(problem.data, InMemory):
        raise UsageError("the bootstrap needs the rows in memory, and these are streamed or on Dask. Try --robust.")
    program, rows = problem.program, problem.data.rows
    start = boundary.softened(program, verdict.params, OFF_THE_EDGE)
    started = replace(program, parameters=tuple(replace(p, init=start[p.name]) for p in program.parameters))
    few_rows = problem.on(problem.sample(FEW_ROWS))
    settings = replace(settings, restarts=1, tol=max(settings.tol, TOLERANCE))
    can_resample = program.independence.can_resample(sampling.groups)
    rows = rows if can_resample else one_by_one(rows)
    for number in range(count):
        problem.meter.watch(f"bootstrap replicate {number + 1} of {count}")
        rng = np.random.default_rng([settings.seed, number])
        if can_resample:
            drawn = program.independence.resample(rows, rng)
        else:
            drawn = program.model.simulate(verdict.params, rows, rng)
        with suppress(AllCollapsed, FitError):
            yield _refitted(Problem(started, InMemory(drawn), problem.threads, Meter()), few_rows, verdict, settings)


def _refitted(problem: Problem, few_rows: Problem, verdict: Verdict, settings: Settings) -> Replicate:
    maximum = fit(problem, settings)
    if maximum.interrupted:
        raise KeyboardInterrupt
    with np.errstate(all="ignore"):
        matching = Matching(few_rows, maximum.run.point.params, verdict.params)
        for latent in (latent for latent in problem.program.classes if latent.axes):
            matching.match_classes(latent)
        run = Run(problem.at(matching.truth))
        run.converged = maximum.run.converged
        judged = judge(problem, replace(maximum, run=run, is_as_given=True))  # which sets the references to zero again
        freedom, expected = judged.freedom, verdict.freedom
        if freedom.n_params < expected.n_params or freedom.references != expected.references:
            raise FitError("a level has no rows in this replicate")
        matching = Matching(few_rows, corrected(maximum, judged, settings).verdict.params, verdict.params)
        matching.match_loadings()
        matching.match_angles()
    return Replicate(matching.truth, judged.converged)
