"""A fit iteration by iteration, for a student to check by hand."""

from typing import Any

import numpy as np

from emdsl.data.binding import Bound
from emdsl.data.output.parts import as_columns
from emdsl.data.tables.cells import text_of
from emdsl.fit.engine.problem import Point, Problem
from emdsl.language.model.ir import Model
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.labels import objective_name
from emdsl.predict.prediction import Notices, predicted_parts
from emdsl.predict.tables import Predicted
from emdsl.typeset.blocks import Table
from emdsl.typeset.document import Document

SMALL = 30  # rows, up to which each one's posterior is shown
FIRST = 10  # iterations that are all shown
WITH_POSTERIORS = 3  # iterations, which is as many as anyone works out by hand


def trace(fitted: FittedModel, bound: Bound, table: Any) -> Document:
    model, record, program = fitted.model, fitted.record, fitted.program(bound.tally.missing)
    problem, parts, last = Problem(program, bound.data), list[Table | list[str]](), len(record.trace)
    iterates = {last: record.params} | dict(enumerate(record.iterates))  # a record keeps only so many
    shown = [number for number in _thinned(last) if number in iterates]
    for number in shown:
        with np.errstate(all="ignore"):
            point = problem.at(iterates[number])
        title = f"Iteration {number}" if number else "Start"
        values = (f"  {name} = {_as_text(value)}" for name, value in iterates[number].items())
        parts.append([f"{title}: {_heights(model, point)}", *values])
        if bound.tally.rows <= SMALL and model.latents and (number <= WITH_POSTERIORS or number == last):
            parts.append(_posteriors(fitted.under(iterates[number]), table))
    left, objective = last + 1 - len(shown), objective_name(model)
    note = f"Left out: {left:,} of the {last:,} iterations. With --json, `trace` has the {objective} of each."
    return Document([*parts, [note] if left else []])


def _thinned(last: int) -> list[int]:
    """Returns the numbers of the iterations to show: the first ones, then 20, 50, 100 and so on, and the last."""
    rounds = (digit * 10**power for power in range(1, len(str(last))) for digit in (1, 2, 5))
    return sorted({number for number in (*range(FIRST + 1), *rounds, last) if number <= last})


def _heights(model: Model, point: Point) -> str:
    """Returns the objective as text, with the log-likelihood beside it if priors make them differ."""
    name = objective_name(model)
    aside = "" if name == "log-likelihood" else f" (log-likelihood {point.loglik:.6f})"
    return f"{name} {point.objective:.6f}{aside}"


def _as_text(value: np.ndarray) -> str:
    text = np.array2string(np.asarray(value), separator=", ", formatter={"all": "{:.6g}".format})
    return " ".join(text.split())


def _posteriors(fitted: FittedModel, table: Any) -> Table:
    columns = as_columns(predicted_parts(Predicted(fitted, table), Notices()))
    cells = [
        [f"{x:.4f}" if column.dtype.kind == "f" else text_of(x) for x in column.tolist()] for column in columns.values()
    ]
    return Table([" ", *columns], [[" ", *row] for row in zip(*cells)], 0)
