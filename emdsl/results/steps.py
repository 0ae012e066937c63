"""A fit iteration by iteration, for a student to check by hand."""

from dataclasses import replace
from typing import Any

import numpy as np

from emdsl.compiler import Compiler
from emdsl.data.binding import Bound
from emdsl.data.cells import text_of
from emdsl.engine.problem import Problem
from emdsl.linker import link
from emdsl.results.parts import as_columns
from emdsl.results.prediction import Predictor
from emdsl.results.record import Record
from emdsl.results.tables import Grid, Screen

SMALL = 30  # rows, up to which each one's posterior is shown


def steps(compiler: Compiler, record: Record, bound: Bound, table: Any) -> Screen:
    program = link(compiler.given(bound.tally.missing), record.sizes, record.levels)
    problem, parts = Problem(program, bound.data), list[Grid | list[str]]()
    for number, params in enumerate(record.iterates):
        with np.errstate(all="ignore"):
            loglik = problem.at(params).loglik
        values = [
            f"  {name} = {np.array2string(np.asarray(v), 10**6, separator=', ', formatter={'all': '{:.6g}'.format})}"
            for name, v in params.items()
        ]
        parts.append(
            [
                f"{f'Iteration {number}' if number else 'Start'}: log-likelihood {loglik:.6f}",
                *(" ".join(v.split()).join(["  ", ""]) for v in values),
            ]
        )
        if bound.tally.rows <= SMALL and compiler.model.latents:
            columns = as_columns(Predictor(compiler, replace(record, params=params)).parts(table))
            cells = [
                [f"{x:.4f}" if column.dtype.kind == "f" else text_of(x) for x in column.tolist()]
                for column in columns.values()
            ]
            parts.append(Grid([" ", *columns], [[" ", *row] for row in zip(*cells)], 0))
    left = len(record.trace) + 1 - len(record.iterates)
    return Screen([*parts, [f"... and {left:,} more iterations."] if left > 0 else []])
