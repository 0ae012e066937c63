"""Whether the larger fit's model holds the smaller fit."""

from collections.abc import Callable
from enum import Enum, auto

import numpy as np

from emdsl.infer.comparison.side import Side
from emdsl.infer.moments import saturates
from emdsl.infer.nesting import UnitLogliks
from emdsl.numerics.tolerances import NEGLIGIBLE
from emdsl.present.estimates import all_rows, estimates
from emdsl.rows.backend import Params
from emdsl.rows.blocks import combinations_of
from emdsl.rows.handling import take

MAX_SEARCHED = 200  # parameters
TRIAL_ROWS = 1500  # values are sought on so many rows, and then tried on all
ROUNDS, JOINING = 3, 100  # after each round, the units that were missed by most join those rows


class Nesting(Enum):
    INSIDE = auto()
    ON_AN_EDGE = auto()
    APART = auto()
    UNKNOWN = auto()


def nesting(small: Side, large: Side, units: np.ndarray) -> Nesting:
    """Seeks values at which the larger model gives every unit the log-likelihood that the smaller fit does.

    `units` has, for each row of the table, the number of the independent set of rows that it lies in.
    """
    if not _partitions(small) <= _partitions(large):
        return Nesting.APART
    if not large.record.edges and saturates(large.fitted, large.rows, small.fitted, small.rows):
        return Nesting.INSIDE
    every, usual = np.unique(units[small.places]), _embedded(small, large)
    target = _by_unit(small, units, every)(small.record.params)

    def misses(params: Params) -> np.ndarray:
        return np.nan_to_num(np.abs(_by_unit(large, units, every)(params) - target), nan=np.inf)

    if large.problem.program.count > min(MAX_SEARCHED, len(every) - 1):
        return Nesting.INSIDE if misses(usual).max() < NEGLIGIBLE else Nesting.UNKNOWN
    chosen = _first_tried(small, large, units, every)
    for _ in range(ROUNDS):
        terms = _terms(large, units, every[chosen])
        match = terms.matched(target[chosen], usual) or terms.matched(target[chosen], large.record.params)
        if match is None:
            break
        if (missed := misses(match)).max() < NEGLIGIBLE:
            more = terms.lost_at(match) > _terms(small, units, every[chosen]).lost_at(small.record.params)
            return Nesting.ON_AN_EDGE if more or large.record.edges and not small.record.edges else Nesting.INSIDE
        chosen = np.union1d(chosen, np.argsort(-missed)[:JOINING])
    return Nesting.APART if large.record.converged else Nesting.UNKNOWN


def _partitions(side: Side) -> set[bytes]:
    """Returns a key for each way in which a grouping divides the table."""
    order, groupings = np.argsort(side.places), (side.rows.per(plate.of) for plate in side.model.shared_plates)
    return {combinations_of(groups.group[order]).tobytes() for groups in groupings}


def _first_tried(small: Side, large: Side, units: np.ndarray, every: np.ndarray) -> np.ndarray:
    order = np.arange(len(every))
    if not any(side.model.is_series and not side.model.group for side in (small, large)):
        order = np.random.default_rng(0).permutation(order)
    rows = np.cumsum(np.bincount(units)[every[order]])
    return np.sort(order[: max(np.searchsorted(rows, TRIAL_ROWS), 3 * large.record.n_params)])


def _by_unit(side: Side, units: np.ndarray, chosen: np.ndarray) -> Callable[[Params], np.ndarray]:
    """Returns a function for the log-likelihood of each chosen unit, divided by the mean weight of its rows."""
    unit = units[side.places]
    is_needed = np.isin(unit, chosen)
    if side.model.is_series and not side.model.group:  # a step's term needs all those before it
        is_needed[: np.flatnonzero(is_needed).max()] = True
    rows, unit, count = take(side.rows, np.flatnonzero(is_needed)), unit[is_needed], units.max() + 1
    weights = np.bincount(unit, rows.weight, count)[chosen] / np.maximum(np.bincount(unit, minlength=count)[chosen], 1)
    return lambda params: np.bincount(unit, side.terms(params, rows), count)[chosen] / np.where(weights, weights, 1)


def _terms(side: Side, units: np.ndarray, chosen: np.ndarray) -> UnitLogliks:
    return UnitLogliks(side.problem.program, _by_unit(side, units, chosen), side.record.params)


def _embedded(small: Side, large: Side) -> Params:
    """Returns the smaller fit as the larger model usually holds it: by names and labels, with other coefficients 0."""
    known = {(row.param.name, *row.labels): row.value for row in all_rows(estimates(small.fitted))}
    params = {name: np.array(value) for name, value in large.record.params.items()}
    for row in all_rows(estimates(large.fitted)):
        if row.param.domain.is_real:
            params[row.param.name][row.entry] = known.get((row.param.name, *row.labels), 0)
    domains = {param.name: param.domain for param in small.model.params}
    alike = (p.name for p in large.model.params if not p.domain.is_real and domains.get(p.name) == p.domain)
    return params | {name: value for name in alike if (value := small.record.params[name]).shape == params[name].shape}
