"""From bound data to the record of a fit."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emdsl.compiler import Compiler
from emdsl.data.binding import Bound
from emdsl.data.columns import GROUP, WEIGHT
from emdsl.engine.problem import Meter, Problem
from emdsl.engine.search import AllCollapsed, Settings, search
from emdsl.results import diagnosis
from emdsl.results.information import standard_errors
from emdsl.results.record import Record

MAX_KEPT = 20_000  # numbers in the iterates that a record keeps


@dataclass(frozen=True)
class Options:
    settings: Settings
    init: Mapping[str, Any]
    threads: int | None = None
    progress: Callable[[str], None] | None = None


def problem_for(compiler: Compiler, bound: Bound, options: Options) -> Problem:
    program = compiler.given(bound.tally.missing).program(bound.encoder.sizes, bound.encoder.levels, options.init)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Problem(
        program, bound.data, options.threads or cores, Meter(options.progress) if options.progress else Meter()
    )


def described(bound: Bound) -> dict[str, Any]:
    special = {key: bound.columns.get(name, [None])[0] for key, name in (("groups", GROUP), ("weights", WEIGHT))}
    how = {
        "has_header": bound.has_header,
        "case": "fold" if bound.encoder.fold_case else "keep",
        "missing": sorted(bound.tally.missing),
    }
    return {
        "title": bound.encoder.title,
        "rows": bound.tally.rows,
        **special,
        **how,
        "set_aside": bound.set_aside,
        "notes": bound.notes,
    }


def fitted(compiler: Compiler, bound: Bound, options: Options) -> Record:
    model, problem = compiler.model, problem_for(compiler, bound, options)
    program = problem.program
    try:
        outcome = search(problem, options.settings)
    except AllCollapsed as failure:
        raise diagnosis.collapsed(model, program, bound, failure) from None
    params = {unknown.name: np.asarray(outcome.params[unknown.name]) for unknown in program.unknowns}
    return Record(
        model=model.name,
        n=int(bound.n) if bound.n % 1 == 0 else bound.n,
        loglik=outcome.loglik,
        n_params=outcome.n_params,
        converged=outcome.converged,
        passes=outcome.passes,
        params=params,
        updates={unknown.name: "numeric" if unknown.is_numeric else "closed-form" for unknown in program.unknowns},
        trace=outcome.trace,
        warnings=list(diagnosis.warnings(model, program, bound, outcome, options.settings)),
        starts={
            "tried": outcome.starts,
            "agreed": outcome.agreed,
            "collapsed": outcome.collapsed,
            "sample": outcome.sampled,
        },
        classes={
            name: {"shares": (own.sizes / own.sizes.sum()).tolist(), "count": own.sizes.sum(), "entropy": own.entropy}
            for name, own in outcome.classes.items()
        },
        text=model.source.text,
        consts={
            array.name: (
                value.astype(int) if (np.abs(value) < 2**53).all() and not (value % 1).any() else value
            ).tolist()
            for array, value in model.consts.items()
        },
        set=dict(model.settings),
        sizes=dict(bound.encoder.sizes),
        columns={variable.name: bound.columns[variable.name] for variable in model.read},
        levels=bound.encoder.levels,
        data=described(bound),
        fixed={name: np.argwhere(mask).tolist() for name, mask in outcome.fixed.items()},
        unidentified=dict.fromkeys(outcome.rotated, "identified only up to a rotation"),
        edges=[[edge.name, list(edge.entry), edge.is_infinite] for edge in outcome.edges],
        iterates=outcome.path[: MAX_KEPT // sum(value.size for value in params.values())],
    )


def with_errors(compiler: Compiler, bound: Bound, options: Options, record: Record) -> Record:
    problem = problem_for(compiler, bound, options)
    problem.meter.stage = "standard errors"
    try:
        se, notes = standard_errors(problem, record)
    except KeyboardInterrupt:
        return replace(record, warnings=[*record.warnings, "the standard errors were interrupted."])
    return replace(record, se=se, se_notes=notes)
