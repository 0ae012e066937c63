"""Rows that cannot happen under a fit, and the columns that make them so.

The emitted code keeps log(0) finite, for the sake of 0 log(0). So to it such a row is merely very unlikely, and the
evaluation in many digits has to tell the two apart.
"""

import numpy as np

from emdsl.errors import FitError, ModelError, listing, plural, quote
from emdsl.fit.engine.problem import Problem
from emdsl.predict.fitted_model import FittedModel
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block, blocks_of
from emdsl.rows.handling import take

SUSPECT = 300  # below the usual log-likelihood; the stand-in for log(0) is 708 below
MOST_EXAMINED = 2_000_000  # rows of a fit, which have to be in memory for it
EXAMINED = 5  # rows, for a notice


def _are_impossible(fitted: FittedModel, rows: Block) -> np.ndarray:
    """Marks each row, or each group that shares a latent, that cannot happen under the fit."""
    missing = [variable.name for variable in fitted.model.observed if np.isnan(rows[variable.name]).any()]
    program = fitted.program(missing)
    blocks = blocks_of(rows, max(1, program.block_rows // 10))
    return ~(np.concatenate([program.model.precise_logliks(fitted.record.params, block) for block in blocks]) > -np.inf)


def marked(fitted: FittedModel, rows: Block, logliks: np.ndarray) -> np.ndarray:
    """Returns the log-likelihoods of the rows or groups, with minus infinity for those that are impossible."""
    model, record = fitted.model, fitted.record
    if model.is_one_unit or model.evolving:  # no row has a term that could be worked out by itself
        return logliks
    count, group = len(rows), rows.group
    unit = np.arange(count) if len(logliks) == count else group
    usual = record.loglik / (record.data["rows"] if model.group else record.n) * np.bincount(unit)
    is_suspect = ~(logliks > usual - SUSPECT)
    if not is_suspect.any():
        return logliks
    chosen = np.flatnonzero(np.isin(group, group[is_suspect[unit]]))
    is_impossible = np.zeros_like(is_suspect)
    is_impossible[np.unique(unit[chosen])] = _are_impossible(fitted, take(rows, chosen))
    return np.where(is_suspect & is_impossible, -np.inf, logliks)


def check_possible(problem: Problem, params: Params) -> None:
    """Refuses a maximum at which the least likely row or group cannot happen, as a visit after death cannot."""
    rows = problem.sample(problem.data.count).rows
    with np.errstate(all="ignore"):
        totals = problem.latents(params, rows).logliks
    row = int(np.argmin(totals if len(totals) == len(rows) else totals[rows.group]))
    group = take(rows, np.flatnonzero(rows.group == rows.group[row]))
    if totals.min() < -2 * SUSPECT and problem.program.model.precise_logliks(params, group).min() == -np.inf:
        place = (row if rows.place is None else rows.place[row]) + 1
        which = f"row {place:,}" if len(totals) == len(rows) else f"the group of row {place:,}"
        raise FitError(
            f"{which} cannot happen under this model. Look for a move that has no rate, or takes no time. "
            "If the states are words, give their order with --levels."
        )


def culprits(fitted: FittedModel, rows: Block, is_impossible: np.ndarray) -> list[str]:
    """Names the columns whose cells are impossible by themselves, or else those without which the row is possible."""
    model, record = fitted.model, fitted.record
    cells = [(v.name, at) for v in model.observed for at in range(1 if v.ends else len(record.columns[v.name]))]
    names = np.array([record.columns[name][at] for name, at in cells])
    examined = np.flatnonzero(is_impossible)[: EXAMINED * (20 if model.group else 1)]
    copies = take(rows, np.repeat(examined, len(cells)))
    if copies.first is not None:
        copies.first[:] = True

    def impossible_with(kept: np.ndarray) -> np.ndarray:
        """Marks the impossible [row, copy], where each copy keeps the cells that its column of `kept` marks."""
        trial = copies.changed(np.array)
        for (name, at), keeps in zip(cells, kept):
            np.atleast_2d(trial[name])[at, ~np.tile(keeps, len(examined))] = np.nan
        return _are_impossible(fitted, trial).reshape(len(examined), len(cells))

    alone = np.eye(len(cells), dtype=bool)
    try:
        blamed = impossible_with(alone).any(0)
        blamed = blamed if blamed.any() else ~impossible_with(~alone).all(0)
    except ModelError:  # such cells cannot be left out
        blamed = np.zeros(len(cells), bool)
    return (names[blamed] if blamed.any() else names).tolist()


def notice(rows: list[int], columns: list[str]) -> str:
    count, first = len(rows), min(rows)
    which = f"row {first + 1:,}" if count == 1 else f"{plural(count, 'row')}, of which row {first + 1:,} is the first,"
    where = f"the column {quote(columns[0])}" if len(columns) == 1 else f"the columns {listing(map(quote, columns))}"
    return f"{which} cannot happen under this fit, because of {where}. Such a row gets no posterior."
