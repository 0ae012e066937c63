"""Outcomes that a group has once, such as a patient's survival time beside the readings of each visit."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from emdsl.algebra.symbols import ROW, Array
from emdsl.engine.datasets import Dataset
from emdsl.engine.rows import with_cells
from emdsl.errors import DataError, listing, quote
from emdsl.model.ir import Model, Variable
from emdsl.runtime.blocks import Arrays, Block

LOOKED_AT = 5000  # rows
BY_CHANCE = 1e-6  # of a column being alike within all groups, below which it is taken for an outcome of the groups
Disagreement = Callable[[Variable, str, int, int], Exception]  # from a variable, an array, a column and a row


def _own_covariates(model: Model, outcome: Variable) -> list[Array]:
    """Returns the data that this line alone reads, so that they too need stand only beside its value."""
    others = {ref.array for v in model.variables if v is not outcome for ref in v.inputs}
    others = others.union(*(v.given for v in model.variables if v is not outcome))
    return [v.array for v in model.covariates if v.array in outcome.given - others]


def needed_gaps(model: Model, gaps: Arrays) -> Arrays:
    """Returns the gaps [column, row] in such data that matter: those in a row that gives the outcome."""
    outcomes = (v for v in model.observed if v.unit != ROW and v.name in gaps)
    pairs = ((v.name, array.name) for v in outcomes for array in _own_covariates(model, v) if array.name in gaps)
    return {covariate: gaps[covariate] & ~gaps[outcome].all(0) for outcome, covariate in pairs}


def in_every_row(model: Model, rows: Block, disagreement: Disagreement) -> Block:
    """A group may give its value in any of its rows, or in all. What marks its censoring is read beside it."""
    places, cells = np.arange(len(rows)), {}
    for variable in (v for v in model.observed if v.unit != ROW and v.name in rows.cells):
        group = rows.per(variable.group).group
        beside = (*variable.recorded_in, *_own_covariates(model, variable))
        for name in (array.name for array in beside if array.name in rows.cells):
            table, is_given = np.atleast_2d(rows[name]), ~np.isnan(np.atleast_2d(rows[variable.name]))
            is_given = is_given if is_given.shape == table.shape else is_given.any(0, keepdims=True)
            source = np.tile(rows.per(variable.group).starts, (len(table), 1))
            for line, marks in zip(source, np.broadcast_to(is_given, table.shape)):
                line[group[marks]] = places[marks]
            shared = np.take_along_axis(table, source[:, group], 1)
            for column, row in np.argwhere(is_given & (shared != table))[:1]:
                raise disagreement(variable, name, int(column), int(row))
            is_outcome = name in (array.name for array in (variable.array, *variable.ends))
            cells[name] = (shared if is_outcome else np.where(np.isnan(shared), 1, shared)).reshape(rows[name].shape)
    return with_cells(rows, cells) if cells else rows


def counted_too_often(model: Model, data: Dataset, columns: Mapping[str, list[str]], title: str) -> Iterator[str]:
    """Finds a plain line whose column is alike within each group. Only a lone discrete outcome can truly be so."""
    rows = data.sample(LOOKED_AT, np.random.default_rng(0), model.is_series).rows
    for variable in (variable for variable in model.observed if variable.unit == ROW and not variable.lagged):
        groupings = (g for g in model.groupings if _is_shared(rows[variable.name], rows.per(g.name).group))
        if grouping := next(groupings, None):
            doubt = (
                f"{listing(map(quote, columns[variable.name]))} is the same in all rows of each {grouping.name}, but "
                f"counts once for each row. To count it once, write: observed {variable.name} per "
                f"{', '.join(grouping.columns)} ~ ..."
            )
            if model.observed[1:] or not (variable.law and variable.law.support.whole):
                raise DataError(f"{title}: {doubt}")
            yield doubt


def _is_shared(cells: np.ndarray, group: np.ndarray) -> bool:
    is_given = ~np.isnan(table := np.atleast_2d(cells)).any(0)
    table, (_, first, group) = table[:, is_given], np.unique(group[is_given], return_index=True, return_inverse=True)
    if len(first) == len(group) or (table != table[:, first[group]]).any():
        return False
    shares = np.unique(table[:, first], axis=1, return_counts=True)[1] / len(first)
    return bool((shares @ shares) ** (len(group) - len(first)) < BY_CHANCE)
