"""The estimates on tables that are drawn anew. Each fit starts from the estimate, and is then matched with it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emdsl.errors import FitError, UsageError
from emdsl.fit.engine import boundary
from emdsl.fit.engine.fit import AllCollapsed, Settings, fit
from emdsl.fit.engine.problem import Meter, Problem
from emdsl.fit.engine.run import Run
from emdsl.infer.matching import Matching
from emdsl.infer.sandwich import Sampling
from emdsl.infer.scores import Rng, Units
from emdsl.infer.verdict import FEW_ROWS, Verdict, judge
from emdsl.rows.backend import Params
from emdsl.rows.blocks import CLUSTER, SAMPLING, Block
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import one_by_one, take

MAX_REPLICATES = 100_000
TOLERANCE = 1e-6  # of the log-likelihood: about a thousandth of a standard error
OFF_THE_EDGE = 1e-3  # EM could never leave a probability of 0 or 1


class Replicate(NamedTuple):
    params: Params
    converged: bool


def replicates(
    problem: Problem, verdict: Verdict, settings: Settings, sampling: Sampling, count: int
) -> Iterator[Replicate]:
    """Those that collapse, or that lack the rows for some parameter, are left out."""
    if not isinstance(problem.data, InMemory):
        raise UsageError("the bootstrap needs the rows in memory, and these are streamed or on Dask. Try --robust.")
    program, rows = problem.program, problem.data.rows
    start = boundary.softened(program, verdict.params, OFF_THE_EDGE)
    started = replace(program, unknowns=tuple(replace(own, init=start[own.name]) for own in program.unknowns))
    few_rows = problem.on(problem.data.sample(FEW_ROWS, np.random.default_rng(0), program.has_chain))
    settings = replace(settings, restarts=1, tol=max(settings.tol, TOLERANCE))
    is_one_unit = program.is_crossed or sampling.groups == 1 or program.has_chain and not sampling.groups
    rows = one_by_one(rows) if is_one_unit else rows
    for number in range(count):
        problem.meter.watch(f"bootstrap replicate {number + 1} of {count}")
        rng = np.random.default_rng([settings.seed, number])
        drawn = program.simulate(verdict.params, rows, rng) if is_one_unit else _resampled(rows, rng)
        with suppress(AllCollapsed, FitError):
            yield _refitted(Problem(started, InMemory(drawn), problem.threads, Meter()), few_rows, verdict, settings)


def _resampled(rows: Block, rng: Rng) -> Block:
    """The largest units are drawn: clusters, groups or rows."""
    if CLUSTER in rows.cells or rows.first is not None:
        units = np.unique(rows.cells.get(CLUSTER, rows.group)[rows.starts], return_inverse=True)[1]
        count = units.max() + 1
        times = np.bincount(rng.integers(count, size=count), minlength=count)[units]
        if rows.first is not None:
            return Units(rows, is_chain=False).taken(np.repeat(np.arange(len(units)), times))
        weight = rows.weight * times
    else:
        sampling = rows.cells.get(SAMPLING, 1)
        counts = rows.weight / sampling
        weight = rng.multinomial(max(round(counts.sum()), 1), counts / counts.sum()) * sampling
    return take(replace(rows, weight=weight * 1.0), np.flatnonzero(weight))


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
        own = judge(problem, replace(maximum, run=run, is_as_given=True))  # which sets the references to zero again
        if own.freedom.n_params < verdict.freedom.n_params or own.freedom.references != verdict.freedom.references:
            raise FitError("a level has no rows in this replicate")
        matching = Matching(few_rows, own.params, verdict.params)
        matching.match_loadings()
        matching.match_angles()
    return Replicate(matching.truth, own.converged)
