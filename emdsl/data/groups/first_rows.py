"""The first rows of a series, in which no law reads a covariate of the moves, or of a line that looks back."""

from collections.abc import Iterator

import numpy as np

from emdsl.algebra.indices import refs
from emdsl.algebra.symbols import Ref, lag_of
from emdsl.language.laws import Evolving, Markov
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.rows.blocks import Block
from emdsl.rows.handling import with_cells


def _readings(variable: Variable) -> Iterator[tuple[Ref, int]]:
    """Yields each entry that a line reads, with the first row in which it adds a term that has it."""
    law = variable.law
    if isinstance(law, Evolving | Markov):
        first = law.first.inputs if isinstance(law, Evolving) else refs(law["start"].body)
        opening = law.opening if isinstance(law, Evolving) else 1
        yield from ((ref, 0 if ref in first else opening) for ref in variable.inputs)
    else:
        yield from ((ref, variable.reach) for ref in variable.inputs)


def unread(model: Model) -> dict[str, int]:
    """Returns the covariates that some first rows can do without, each with the number of those."""
    rows = [(ref.array, row - lag_of(ref)) for variable in model.variables for ref, row in _readings(variable)]
    counts = {v.name: min((row for array, row in rows if array == v.array), default=0) for v in model.covariates}
    return {name: count for name, count in counts.items() if count > 0}


def with_stand_ins(model: Model, rows: Block) -> Block:
    """Fills the empty cells that no law reads with a value of their column, which any law can take."""
    for name, count in unread(model).items():
        table = np.atleast_2d(rows[name])
        is_empty = np.isnan(table).any(0)
        if (is_unread := is_empty & (rows.steps(model.series) <= count)).any():
            stand_in = 1 if is_empty.all() else table[:, [is_empty.argmin()]]
            rows = with_cells(rows, {name: np.where(is_unread, stand_in, table).reshape(rows[name].shape)})
    return rows
