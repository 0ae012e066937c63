"""Beside a fit by Laplace's method, one by quadrature is made again by Laplace's method too.

That approximation can be off by more than two models differ, but much of its error is the same in both.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from emdsl.codegen.compiler import Compiler
from emdsl.errors import DataError, FitError, ModelError
from emdsl.fit.engine.integration import Laplace, Quadrature
from emdsl.fit.engine.problem import Problem
from emdsl.fit.linking import link
from emdsl.fit.record import LAPLACE
from emdsl.fit.search.driver import AllCollapsed, Settings, fit
from emdsl.infer.comparison.side import Side
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.reading import used_rows
from emdsl.rows.datasets import InMemory


def integrated_alike(a: Side, b: Side, data: Any) -> Iterator[Side]:
    for side, other in ((a, b), (b, a)):
        by_nodes = isinstance(side.problem.program.integration, Quadrature)
        if not (by_nodes and isinstance(other.problem.program.integration, Laplace)):
            yield side
            continue
        try:
            yield _by_laplace(side, data)
        except (ModelError, FitError, AllCollapsed):
            raise DataError(
                f"{a.title} and {b.title} cannot be compared: the likelihood of {other.title} is Laplace's "
                f"approximation, whose error is unknown, and the latents of {side.title} cannot be integrated that way"
            ) from None


def _by_laplace(side: Side, data: Any) -> Side:
    compiler, record = Compiler(replace(side.model, is_taken_as_joint=True)), side.record
    program = link(compiler.given(record.data["missing"]), record.sizes, record.levels, record.params)
    if not isinstance(program.integration, Laplace):
        raise FitError("a latent of the rows still needs nodes")
    rows = used_rows(FittedModel(compiler, record), data)[1]
    point = fit(Problem(program, InMemory(rows)), Settings(restarts=1)).run.point
    by_laplace = replace(record, params=point.params, loglik=point.loglik, integration=LAPLACE)
    refitted = Side(side.title, FittedModel(compiler, by_laplace), data)
    refitted.notes.append(
        f"to compare like with like, {side.title} was fitted again by Laplace's approximation. "
        f"By quadrature its log-likelihood is {record.loglik:.3f}."
    )
    return refitted
