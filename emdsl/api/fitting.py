"""One model on one table: the engine fits it, inference judges the fit, and the record holds the result."""

import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emdsl.api import backends
from emdsl.api.values import numbers
from emdsl.codegen.compiler import Compiled, Compiler
from emdsl.codegen.runtime.quadrature import MOST_GAPS
from emdsl.data.binding import Bound, with_sampled_doubts
from emdsl.errors import FitError, UsageError, listing, quote
from emdsl.fit.centring import Centring
from emdsl.fit.engine.problem import Meter, Problem
from emdsl.fit.linking import link
from emdsl.fit.record import ErrorKind, Record, Restriction
from emdsl.fit.search.driver import AllCollapsed, Settings, fit
from emdsl.infer import diagnosis, uncertainty
from emdsl.infer.bootstrap import MAX_REPLICATES, replicates
from emdsl.infer.correction import corrected
from emdsl.infer.edges import Kind
from emdsl.infer.first_state import about_first_states, check_solved, check_states
from emdsl.infer.inference import Inference
from emdsl.infer.recording import record_of
from emdsl.infer.sandwich import Sampling
from emdsl.infer.separation import with_separation
from emdsl.infer.verdict import judge
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.impossible import MOST_EXAMINED, check_possible
from emdsl.predict.labels import positions_of
from emdsl.rows.blocks import CLUSTER, SAMPLING
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import MOST_COPIES, merged, one_by_one


@dataclass(frozen=True)
class Options:
    settings: Settings
    init: Mapping[str, Any]
    threads: int | None = None
    backend: str = "auto"
    progress: Callable[[str], None] | None = None
    reml: bool = False


@dataclass(frozen=True, kw_only=True)
class Uncertainty:
    se: bool = False
    robust: bool = False
    bootstrap: int = 0
    profile: bool = False
    has_intervals: bool = True  # draws of the parameters need only their covariance

    def __post_init__(self) -> None:
        count = self.bootstrap
        if not (isinstance(count, int | np.integer) and (count == 0 or 2 <= count <= MAX_REPLICATES)):
            raise UsageError(f"bootstrap is a number of replicates, from 2 to {MAX_REPLICATES:,}")


def checked_options(
    init: Mapping[str, Any] | None = None,
    restarts: int | None = None,
    seed: int = Settings.seed,
    max_iter: int = Settings.max_iter,
    tol: float = Settings.tol,
    accelerate: bool = Settings.accelerate,
    threads: int | None = None,
    backend: str = "auto",
    progress: Callable[[str], None] | None = None,
    reml: bool = False,
) -> Options:
    if restarts is not None:
        _check_whole("restarts", restarts, 1)
    _check_whole("seed", seed, 0)
    _check_whole("max_iter", max_iter, 1)
    if threads is not None:
        _check_whole("threads", threads, 1)
    if not (isinstance(tol, int | float) and 0 <= tol < math.inf):
        raise UsageError("tol must be a number, 0 or more")
    if str(backend) not in backends.NAMES:
        raise UsageError(f"there is no back end {quote(str(backend))}. The choices are {listing(backends.NAMES)}.")
    if not isinstance(init, Mapping | None):
        raise UsageError('init maps parameters to their starting values, as in {"mu": [0, 1]}')
    values = numbers(init or {}, "the starting value")
    return Options(Settings(restarts, seed, max_iter, tol, accelerate), values, threads, backend, progress, bool(reml))


def _check_whole(name: str, value: Any, least: int) -> None:
    if not (isinstance(value, int | np.integer) and value >= least):
        raise UsageError(f"{name} must be a whole number, {least} or more")


def problem_for(compiled: Compiled, bound: Bound, options: Options, sizes: Mapping[str, int] | None = None) -> Problem:
    """Returns the model linked to its data and its back end. `sizes` has any that the data do not set."""
    encoder, answers = bound.encoder, bound.tally.answers
    sizes = {**encoder.sizes, MOST_GAPS: bound.tally.most_gaps, **(sizes or {})}
    sizes |= positions_of(
        compiled.model.labels, compiled.model, compiled.derivation.joint, replace(encoder, sizes=sizes)
    )
    program = link(compiled, sizes, encoder.levels, options.init, answers)
    program = backends.with_indexing(program, compiled, sizes, encoder.designs)
    program = backends.with_backend(program, compiled, bound.data, options.backend)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    meter = Meter(options.progress) if options.progress else Meter()
    return Problem(program, bound.data, options.threads or cores, meter)


class Fitting:
    """A finished fit, with what is needed to add its standard errors afterwards."""

    def __init__(self, compiler: Compiler, bound: Bound, options: Options) -> None:
        compiler, bound = compiler.nested(bound.encoder.model.nesting), with_sampled_doubts(bound)
        compiler = compiler if options.settings.accelerate else compiler.textbook
        self.compiler, self.bound, self.options = compiler, bound, options
        compiled, began = compiler.given(bound.tally.missing), time.monotonic()
        model, as_read = compiler.model, problem_for(compiled, bound, options)
        check_states(compiled.model, as_read)
        self._maximise(compiled, as_read, Centring.of(model, bound, as_read.program, options.settings.accelerate))
        # The table's own origins show better which of its estimates are infinite, or not identified.
        is_irregular = self.verdict.freedom.spare or any(edge.kind is Kind.RUNAWAY for edge in self.verdict.edges)
        if is_irregular and self.centring.is_dispensable:
            self._maximise(compiled, as_read, self.centring.undone())
        self.inference = Inference(model, bound, self.maximum, self.verdict, self.of_errors)
        restriction = self._restrict() if options.reml and not self.maximum.interrupted else Restriction()
        params = self.centring.written(self.maximum, self.verdict.params, not self.verdict.freedom.spare)
        path = list(map(self.centring.restored, self.verdict.path))
        self.record = record_of(model, bound, self.maximum, replace(self.verdict, params=params, path=path))
        self.record = replace(
            self.record, reml=restriction, loglik=self.record.loglik + restriction.get("adjustment", 0)
        )
        if (line := self.verdict.freedom.line) and model.covariates:
            ends = [self.verdict.params, {name: value + line[name] for name, value in self.verdict.params.items()}]
            start, end = map(self.centring.restored, ends)
            self.record = replace(self.record, flat={name: np.asarray(end[name] - start[name]) for name in line})
        self.interrupted = self.maximum.interrupted
        has_rates = any(p.is_rate for p in self.problem.program.parameters)  # whose zeros rule some rows out
        if has_rates and not (model.evolving or model.is_one_unit) and bound.data.count <= MOST_EXAMINED:
            check_possible(self.problem, self.verdict.params)
        if model.evolving and not self.interrupted:
            self.record.warnings.extend(about_first_states(compiled, bound.encoder, self.problem, self.verdict.params))
        backends.recommend(self.problem.program, bound.data, options.backend, time.monotonic() - began)

    def _maximise(self, compiled: Compiled, problem: Problem, centring: Centring) -> None:
        bound, settings, self.centring = self.bound, self.options.settings, centring
        if centring.origins:
            centred = replace(self.options, init=centring.init(problem.program))
            problem = problem_for(compiled, bound, centred).on(centring.of_data(bound.data))
            settings = replace(settings, screened=settings.screened and centring.centred(settings.screened))
        try:
            self.maximum = fit(problem, settings)
        except FitError:
            check_solved(compiled.model, problem)
            raise
        except AllCollapsed as failure:
            check_solved(compiled.model, problem)
            error = diagnosis.collapsed(self.compiler.model, problem.program, bound, failure)
            raise (FitError(f"{error}\n{centring.advice}") if centring.advice else error) from None
        self.problem = self.maximum.problem
        check_solved(compiled.model, self.problem, self.maximum.run.point.params)
        try:
            verdict = judge(self.problem, self.maximum)
        except KeyboardInterrupt:
            self.maximum = replace(self.maximum, interrupted=True)
            verdict = judge(self.problem, self.maximum)
        verdict = with_separation(compiled, bound.encoder.sizes, self.maximum, verdict)
        self.maximum, self.verdict, self.of_errors = corrected(self.maximum, verdict, settings)

    def _restrict(self) -> Restriction:
        """Moves the estimates to the maximum of the restricted likelihood."""
        self.problem.meter.stage, run = "REML", self.maximum.run.copy()
        self.verdict, run.point, restriction = self.inference.by_reml()
        self.maximum = replace(self.maximum, run=run)
        return restriction

    def with_errors(self, wanted: Uncertainty) -> Record:
        """Returns the record with the errors that are wanted. Clusters and sampling weights imply the sandwich."""
        is_robust = wanted.robust or not {CLUSTER, SAMPLING}.isdisjoint(self.bound.columns)
        if not (wanted.se or is_robust or wanted.bootstrap or wanted.profile):
            return self.record
        if wanted.profile and (is_robust or wanted.bootstrap):
            raise UsageError("--profile trusts the likelihood, so it cannot go with a sandwich or the bootstrap")
        if wanted.bootstrap and self.options.reml:
            raise UsageError("the bootstrap refits by maximum likelihood, so it cannot go with --reml")
        if is_robust and (self.compiler.model.is_one_unit or self.bound.tally.groups == 1):
            ties = "crossed ones tie" if self.compiler.model.is_crossed else "this model's integral ties"
            ties = "a latent that is drawn once ties" if self.compiler.model.has_once else ties
            cause = "all rows lie in one" if self.bound.tally.groups else f"{ties} all rows together"
            raise UsageError(f"a sandwich needs independent groups, and {cause}. Try --bootstrap.")
        self.problem.meter.stage = "standard errors"
        try:
            return self._with_errors(wanted, is_robust)
        except KeyboardInterrupt:
            self.interrupted = True
            return replace(self.record, warnings=[*self.record.warnings, "the standard errors were interrupted."])

    def _with_errors(self, wanted: Uncertainty, is_robust: bool) -> Record:
        problem, verdict, record = self.problem, self.verdict, self.record
        sampling = Sampling(groups=self.bound.tally.groups, clusters=len(self.bound.encoder.clusters))
        if (is_robust or wanted.bootstrap) and not sampling.clusters and sampling.groups > 1:
            few = uncertainty.about_few(sampling.groups, f"groups of {self.compiler.model.group}", record.n_params)
            record = replace(record, warnings=[*record.warnings, *few])
        reported = uncertainty.Reported(FittedModel(self.compiler, record), problem.program, self.centring)
        errors = reported.errors(self.inference.spread, verdict, sampling if is_robust else None)
        kind: ErrorKind = "sandwich" if is_robust else "information"
        if not wanted.bootstrap or not verdict.is_stationary:
            record = uncertainty.with_errors(reported.fitted, errors, kind)
            reported = replace(reported, fitted=FittedModel(self.compiler, record))
            return self.inference.with_intervals(reported, errors, wanted.profile) if wanted.has_intervals else record
        refits = list(replicates(problem, verdict, self.options.settings, sampling, wanted.bootstrap))
        table = np.array([reported.values(params) for params, _ in refits])
        if len(table) < 2:
            raise FitError("the bootstrap's replicates gave no fit: in each, a class collapsed or a level was lost")
        shown = errors
        if not (wanted.se or is_robust):
            shown, kind = uncertainty.by_replicates(errors, table), "bootstrap"
        record = uncertainty.with_errors(reported.fitted, shown, kind)
        unconverged = sum(not refit.converged for refit in refits)
        return uncertainty.with_intervals(record, errors, table, wanted.bootstrap, unconverged)


def bootstrap_p(null: Fitting, other: Fitting, replicates: int) -> float:
    """Returns the share of data sets drawn from the smaller fit on which the larger model gains at least as much."""
    if not isinstance(null.bound.data, InMemory) or null.bound.data.count > MOST_COPIES:
        raise UsageError(f"the bootstrap test needs at most {MOST_COPIES:,} rows in memory")
    rows = one_by_one(null.bound.data.rows)
    options, gains = null.options, []
    settings = replace(options.settings, restarts=options.settings.restarts or 8, tol=max(options.settings.tol, 1e-4))
    for replicate in range(replicates):
        drawn = null.problem.program.model.simulate(
            null.record.params, rows, np.random.default_rng([settings.seed, replicate])
        )
        data = InMemory(merged(drawn))
        if options.progress:
            options.progress(f"bootstrap replicate {replicate + 1} of {replicates}")
        try:
            problems = (side.problem.on(side.centring.of_data(data)) for side in (null, other))
            maxima = [fit(replace(problem, meter=Meter()), settings) for problem in problems]
        except AllCollapsed:
            continue
        if any(maximum.interrupted for maximum in maxima):
            raise KeyboardInterrupt
        gains.append(maxima[1].run.point.loglik - maxima[0].run.point.loglik)
    return (1 + sum(gain >= other.record.loglik - null.record.loglik - 1e-3 for gain in gains)) / (1 + len(gains))
