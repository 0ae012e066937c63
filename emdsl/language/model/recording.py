"""Drawn values, censored as those of a table were.

Limits are known. Times of censoring are not, where the event came first: they are drawn from the Kaplan-Meier estimate
of their law, given that they were later (Davison and Hinkley's conditional bootstrap).
"""

from collections.abc import Sequence

import numpy as np

from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.indices import free
from emdsl.algebra.symbols import Array
from emdsl.errors import FitError, listing
from emdsl.language.laws.law import Rng
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.language.model.windows import as_interval, by_cell, cell_values, windows_of
from emdsl.rows.blocks import Block

Drawn = dict[Array, np.ndarray]


def kaplan_meier(
    times: np.ndarray, is_event: np.ndarray, weight: np.ndarray, entries: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the times of events, and the chance of outlasting each. A row is at risk from its entry to its time."""

    def reaching(points: np.ndarray, ends: np.ndarray) -> np.ndarray:
        order = np.argsort(ends)
        return np.r_[np.cumsum(weight[order][::-1])[::-1], 0][np.searchsorted(ends[order], points)]

    steps, which = np.unique(times[is_event], return_inverse=True)
    at_risk = reaching(steps, times)
    if entries is not None:  # a row that ends as it enters is at risk for that moment
        at_risk -= reaching(steps, np.minimum(entries, np.nextafter(times, -np.inf)))
    return steps, np.cumprod(1 - np.minimum(np.bincount(which, weight[is_event]) / at_risk, 1))


def record(model: Model, variable: Variable, drawn: Drawn, table: Block, rng: Rng) -> None:
    """Censors a variable in `drawn`, once it has been drawn. A `table` that lacks the outcomes censors nothing."""
    if variable.ends:
        cells = as_interval(variable, *_intervals(model, variable, drawn[variable.array], table))
        drawn |= {array: cells[array.name] for array in (variable.array, *variable.ends)}
        return
    rivals = [other for other in model.censored if set(other.marks) & set(variable.marks)] or [variable]
    if variable is not rivals[-1]:
        return
    if variable.marks:
        _follow_up(model, rivals, drawn, table, rng)
    for rival in rivals:
        assert rival.censoring
        event, lower, upper = (by_cell(part, rival, drawn) for part in (rival.censoring.event, *rival.limits))
        y = drawn[rival.array]
        drawn[rival.array] = np.where(event == 1, np.clip(y, lower, upper), y).reshape(y.shape)


def _intervals(model: Model, variable: Variable, y: np.ndarray, table: Block) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ends of each value. A row that was not exact gets its bin among all the table's ends."""
    if variable.name not in table.cells:
        is_exact, cuts = np.ones(len(y), bool), np.empty(0)
    else:
        windows = windows_of(variable, cell_values(model, table))
        ends = np.r_[windows.low[windows.is_censored], windows.high[windows.is_censored]]
        is_exact, cuts = windows.is_exact[0], np.unique(ends[np.isfinite(ends)])
    if np.isinf(y).any() and not len(cuts):
        raise _never(variable)
    cuts, at, is_exact = np.r_[-np.inf, cuts, np.inf], np.searchsorted(cuts, y), is_exact & np.isfinite(y)
    return np.where(is_exact, y, cuts[at]), np.where(is_exact, y, cuts[at + 1])


def _never(variable: Variable) -> FitError:
    cause = f"some values of {variable.name} are infinite, and cannot be written unless they are censored"
    return FitError(f"{cause}. Give a table with censored rows, whose times of censoring are then used (--data FILE).")


def _follow_up(model: Model, rivals: Sequence[Variable], drawn: Drawn, table: Block, rng: Rng) -> None:
    """Variables whose events one column marks are competing risks: the first to come is the one that is seen."""
    (mark, *others), shape = rivals[0].marks, drawn[rivals[0].array].shape
    codes = None if others else _codes(model, rivals, mark, table)
    if codes is None:
        names = listing(rival.name for rival in rivals)
        raise FitError(f"cannot draw {names}: each event must be marked by some value of a column that says no more")
    ends = np.full((int(np.prod(shape[:-1])), shape[-1]), np.inf)
    if all(name in table.cells for name in (mark.name, *(rival.name for rival in rivals))):
        values = cell_values(model, table)
        events = [by_cell(rival.censoring.event, rival, values) == 1 for rival in rivals if rival.censoring]
        had_event = np.any(events, 0)
        times = np.atleast_2d(table[rivals[0].name])
        ends = np.array([_censoring_times(column, ~had, table.weight, rng) for column, had in zip(times, had_event)])
    times = np.array([*(drawn[rival.array] for rival in rivals), ends.reshape(shape)])
    if np.isinf(times.min(0)).any():
        raise _never(rivals[0])
    drawn |= {rival.array: times.min(0) for rival in rivals} | {mark: codes[times.argmin(0)]}


def _codes(model: Model, rivals: Sequence[Variable], mark: Array, table: Block) -> np.ndarray | None:
    """Returns the value of the column for the event of each rival, and then for none."""
    column = model.variable(mark.name)
    if column not in model.events or any(rival.axis != column.axis or rival.marks != (mark,) for rival in rivals):
        return None
    seen = np.unique(table.cells.get(mark.name, []))[:100]
    tried = np.r_[seen[np.isfinite(seen)], np.arange(column.levels is not None, len(rivals) + 10)]
    values = {**model.consts, mark: tried[None] if column.axis else tried}
    events = [rival.censoring.event for rival in rivals if rival.censoring]
    at = {index: np.arange(len(tried)) + 1 if index.is_unit else 1 for event in events for index in free(event)}
    patterns = np.array([evaluate(event, values, at) for event in events])
    matches = (patterns.T[:, None] == np.eye(len(rivals) + 1, len(rivals))).all(-1)
    return tried[matches.argmax(0)] if matches.any(0).all() else None


def _censoring_times(times: np.ndarray, is_censored: np.ndarray, weight: np.ndarray, rng: Rng) -> np.ndarray:
    seen = ~np.isnan(times)
    steps, outlasting = kaplan_meier(times[seen], is_censored[seen], weight[seen])
    if not len(steps):
        return np.full(len(times), np.inf)
    left = np.r_[1, outlasting][np.searchsorted(steps, np.where(seen, times, -np.inf))]
    at = np.searchsorted(-outlasting, -left * rng.random(len(times)))
    return np.where(is_censored & seen, times, np.r_[steps, times[seen].max()][at])
