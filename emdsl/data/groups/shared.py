"""Outcomes that a group has once, such as a patient's survival time beside the readings of each visit."""

from collections.abc import Callable, Container, Iterator, Mapping

import numpy as np

from emdsl.algebra.symbols import ROW, Array
from emdsl.errors import DataError, listing, quote
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.rows.blocks import Arrays, Block, Grouping
from emdsl.rows.datasets import Dataset
from emdsl.rows.handling import with_cells

LOOKED_AT = 5000  # rows
BY_CHANCE = 1e-6  # of a column being alike within all groups, below which it is taken for an outcome of the groups
Fault = Callable[[Variable, str, int, int, str], Exception]  # from a variable, an array, a column, a row and a verb


def _own_covariates(model: Model, outcome: Variable) -> list[Array]:
    """Returns the data that this line alone reads, so that they too need stand in only one row of a group."""
    others = {ref.array for v in model.variables if v is not outcome for ref in v.inputs}
    others = others.union(*(v.given for v in model.variables if v is not outcome))
    return [v.array for v in model.covariates if v.array in outcome.given - others]


def needed_gaps(model: Model, gaps: Arrays, read: Container[str]) -> Arrays:
    """Returns the gaps [column, row] in a group outcome's own covariates, in just the rows that give the outcome."""
    outcomes = (v for v in model.observed if v.unit != ROW and (v.name in gaps or v.name not in read))
    pairs = ((v.name, array.name) for v in outcomes for array in _own_covariates(model, v) if array.name in gaps)
    return {name: gaps[name] & (outcome in read and ~gaps[outcome].all(0)) for outcome, name in pairs}


def in_every_row(model: Model, rows: Block, fault: Fault, is_predicted: bool) -> Block:
    """Returns the rows with each outcome of a group, and what marks its censoring, copied to all of its rows.

    A group may give its value in any of its rows, or in all. One without the value needs its covariates only if the
    value `is_predicted`.
    """
    cells = {}
    for variable in (v for v in model.observed if v.unit != ROW):
        covariates = [array for array in _own_covariates(model, variable) if array not in variable.recorded_in]
        for array in (array for array in (*variable.recorded_in, *covariates) if array.name in rows.cells):
            table = np.atleast_2d(rows[array.name])
            is_given = ~np.isnan(table if array in covariates else rows.cells.get(variable.name, table))
            is_given = is_given if is_given.size == table.size else is_given.any(0)
            shared = _from_given_rows(table, is_given, rows.per(variable.group))
            for column, row in np.argwhere(is_given & (shared != table))[:1]:
                raise fault(variable, array.name, int(column), int(row), "changes within")
            for column, row in np.argwhere(np.isnan(shared) & (is_predicted and array in covariates))[:1]:
                raise fault(variable, array.name, int(column), int(row), "is empty for")
            is_mark = array not in (variable.array, *variable.ends)
            cells[array.name] = np.where(np.isnan(shared) & is_mark, 1, shared).reshape(rows[array.name].shape)
    return with_cells(rows, cells) if cells else rows


def _from_given_rows(table: np.ndarray, is_given: np.ndarray, groups: Grouping | Block) -> np.ndarray:
    """Returns for each cell [column, row] that of a row of its group which gives one, or else of the group's first."""
    source = np.tile(groups.starts, (len(table), 1))
    for sources, marks in zip(source, np.broadcast_to(is_given, table.shape)):
        sources[groups.group[marks]] = np.flatnonzero(marks)
    return np.take_along_axis(table, source[:, groups.group], 1)


def counted_too_often(model: Model, data: Dataset, columns: Mapping[str, list[str]], title: str) -> Iterator[str]:
    """Finds a plain line whose column is alike within each group. Only a lone discrete outcome can truly be so."""
    rows = data.sample(LOOKED_AT, np.random.default_rng(0), model.independence).rows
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
    """Whether the cells are alike within each group, and too surely so for chance."""
    is_given = ~np.isnan(np.atleast_2d(cells)).any(0)
    table = np.atleast_2d(cells)[:, is_given]
    _, first, group = np.unique(group[is_given], return_index=True, return_inverse=True)
    if len(first) == len(group) or (table != table[:, first[group]]).any():
        return False
    shares = np.unique(table[:, first], axis=1, return_counts=True)[1] / len(first)
    return bool((shares @ shares) ** (len(group) - len(first)) < BY_CHANCE)
