"""Values that the model cannot produce, whatever its parameters are."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from emdsl.algebra.evaluate import Values, evaluate, tabulate
from emdsl.algebra.indices import arrays, free, refs, replaced
from emdsl.algebra.symbols import lag_of
from emdsl.data.encoding import censored
from emdsl.language.laws import Categorical, Density, Dirichlet, Law, Point, Support, Truncated
from emdsl.language.model.calls import describe
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.language.model.windows import Windows, by_cell, windows_of
from emdsl.rows.blocks import Block
from emdsl.rows.handling import width

CHUNK = 2**18  # cells checked at a time


@dataclass(frozen=True)
class Fault:
    variable: str
    column: int
    row: int
    cause: str


def first_fault(model: Model, rows: Block, sizes: Mapping[str, int]) -> Fault | None:
    present = [cell.array for cell in model.cells if cell.array.name in rows.cells]
    known = model.known(sizes)
    step = max(1, CHUNK // width(rows))
    for start in range(0, len(rows), step):
        values = known | {array: rows[array.name][..., start : start + step] for array in present}
        for variable in (variable for variable in (*model.behind, *model.variables) if variable.law):
            for fault in itertools.chain(_bad_arguments(model, variable, values), _bad_cells(model, variable, values)):
                return replace(fault, row=fault.row + start)
    return None


def _table(expr: Expr, variable: Variable, values: Values) -> np.ndarray:
    """Evaluates an expression as [column, row]. An axis along which it does not vary has length 1."""
    columns = arrays(expr, "data")
    if any(map(lag_of, refs(expr))):  # the rows are not yet in their series
        return np.full((1, 1), np.nan)
    if not columns:
        return tabulate(expr, [variable.axis] if variable.axis else [], values).reshape(-1, 1)
    gaps = {array: np.isnan(values[array]) for array in columns}
    filled = {array: np.where(gaps[array], 1, values[array]) for array in columns}
    at = {unit: np.arange(values[columns[0]].shape[-1]) + 1 for unit in free(expr) if unit.is_unit}
    table = np.atleast_2d(tabulate(expr, [variable.axis] if variable.axis else [], {**values, **filled}, at))
    return np.where(np.logical_or.reduce([np.atleast_2d(gap).any(0) for gap in gaps.values()]), np.nan, table)


def _outside(x: np.ndarray, low: Any, high: Any, support: Support, open_ends: tuple[bool, bool]) -> np.ndarray:
    bad = (x <= low if open_ends[0] else x < low) | (x >= high if open_ends[1] else x > high)
    return bad | (np.floor(x) < x) if support.whole else bad


def _bad_arguments(model: Model, variable: Variable, values: Values) -> Iterator[Fault]:
    """Yields data that put an argument of the law outside its domain, such as a negative number of trials."""
    assert variable.law
    for law in (branch.untruncated for branch in variable.law.branches if isinstance(branch.untruncated, Density)):
        for formal, argument in law.arguments:
            columns = arrays(argument.body, "data")
            if not formal.domain or not columns or not set(columns) <= set(values) or variable.lagged:
                continue
            expr, rest = argument.body, sympy.S.One
            if arrays(expr, "param", "latent"):  # an exposure times a positive rate must not be negative either
                factors = sympy.Mul.make_args(expr)
                expr = sympy.Mul(*(f for f in factors if not arrays(f, "param", "latent")))
                rest, columns = argument.body / expr, arrays(expr, "data")
                if not columns or not rest.is_positive or formal.domain.range != (0, np.inf):
                    continue
            table = _table(expr, variable, values)
            seen = np.logical_and.reduce([~np.isnan(np.atleast_2d(values[array])).any(0) for array in columns])
            bad = _outside(table, *formal.domain.range, formal.domain, (formal.domain.open, True))
            bad = bad | np.isnan(table) & seen
            for row, column in np.argwhere(bad.T)[:1]:
                source = column if np.ndim(values[columns[0]]) == 2 and len(bad) == len(values[columns[0]]) else 0
                cause = f" is impossible: {formal.name} in {law.span.text} must be {describe(formal.domain)}"
                yield Fault(columns[0].name, source, int(row), cause)


def _bad_cells(model: Model, variable: Variable, values: Values) -> Iterator[Fault]:
    if any(array not in values for array in (variable.array, *variable.marks, *arrays(variable.limits))):
        return
    x = np.atleast_2d(values[variable.array])
    if censoring := variable.censoring:
        for name, bad, cause in censored.misfits(variable, values):
            yield from (Fault(name, int(column), int(row), cause) for row, column in np.argwhere(bad.T)[:1])
        windows = windows_of(variable, values)
        yield from _bad_windows(model, variable, values, windows)
        # A time of censoring is a value of the law too, though it may lie on an end at which the density is zero.
        is_time = (by_cell(censoring.event, variable, values) == 0) & (x != variable.array.low)
        x = np.where(windows.is_exact | is_time, x, np.nan)
    yield from _bad_values(model, variable, values, x)


def _bad_windows(model: Model, variable: Variable, values: Values, windows: Windows) -> Iterator[Fault]:
    assert variable.law
    bad = windows.is_censored
    for law in variable.law.branches:
        for low, high in _edges(model, variable, law.support, values):
            start, end = np.maximum(windows.low, low), np.minimum(windows.high, high)
            if isinstance(law, Point):
                bad = bad & ~((windows.low < low) & (low <= windows.high))
            elif law.support.whole:
                bad = bad & (np.maximum(np.floor(windows.low) + 1, np.ceil(low)) > end)
            else:
                bad = bad & (start >= end)
    for row, column in np.argwhere(bad.T)[:1]:
        low, high = windows.low[column, row], windows.high[column, row]
        sides = [f"{side} {end:.12g}" for side, end in (("above", low), ("up to", high)) if np.isfinite(end)]
        cause = f" is impossible: {variable.law.span.text} gives nothing {' and '.join(sides)}"
        yield Fault(variable.name, int(low == -np.inf if variable.ends else column), int(row), cause)


def _bad_values(model: Model, variable: Variable, values: Values, x: np.ndarray) -> Iterator[Fault]:
    law = variable.law
    assert law
    if variable.levels is not None and any(isinstance(branch, Categorical) for branch in law.branches):
        return  # the labels were checked as they were read
    if any(_is_everything(branch.support) for branch in law.branches):
        return
    options = [(branch, edges) for branch in law.branches for edges in _edges(model, variable, branch.support, values)]
    outside = [_outside(x, low, high, branch.support, _open_ends(branch, values)) for branch, (low, high) in options]
    bad = np.logical_and.reduce(outside)
    if bad.any():
        row, column = np.argwhere(bad.T)[0]
        words = (
            _in_words(branch.support, x[column, row], *(float(np.broadcast_to(e, x.shape)[column, row]) for e in edges))
            for branch, edges in options
        )
        cause = f" is impossible: {law.span.text} gives {' or '.join(dict.fromkeys(words))}"
        yield Fault(variable.name, int(column), int(row), cause)
    if isinstance(law, Dirichlet):
        for row in np.flatnonzero(np.abs(x.sum(0) - 1) > 1e-3)[:1]:
            cause = f" and the rest of {variable.name} sum to {x[:, row].sum():.6g}, not 1"
            yield Fault(variable.name, 0, int(row), cause)


def _is_everything(support: Support) -> bool:
    return support.range == (-np.inf, np.inf) and not support.whole and not refs(support.low + support.high)


def _in_words(support: Support, value: float, low: float, high: float) -> str:
    if low == high:
        return f"{low:g}"
    within = describe(replace(support, low=sympy.Float(low), high=sympy.Float(high), open=False))
    return f"{within}, but not {value:g} itself" if value in (low, high) and low < high else within


def _edges(model: Model, variable: Variable, support: Support, values: Values) -> Iterator[tuple[np.ndarray, ...]]:
    """Yields the support's bounds, for each value of the classes that they depend on."""
    bounds = support.low, support.high
    hidden = list(dict.fromkeys(ref for edge in bounds for ref in refs(edge) if ref.array not in values))
    states = [model.variable(ref.array.name).states if ref.array.role != "param" else None for ref in hidden]
    if None in states or any(len(ref.indices) > 1 for ref in hidden):
        yield tuple(np.full((1, 1), edge) for edge in support.range)
        return
    ranges = [range(first, first + int(evaluate(count, values))) for first, count in filter(None, states)]
    for chosen in itertools.product(*ranges):
        case = dict(zip(hidden, map(sympy.Integer, chosen)))
        yield tuple(_table(replaced(edge, case), variable, values) for edge in bounds)


def _open_ends(law: Law, values: Values) -> tuple[bool, bool]:
    """Returns whether each end of the support is left out, as it is where the density is zero or infinite."""
    support = law.support
    if isinstance(law, Truncated):  # its bounds belong to it
        is_inherited = (support.low == law.inner.support.low, support.high == law.inner.support.high)
        first, last = (is_kept and is_open for is_kept, is_open in zip(is_inherited, _open_ends(law.inner, values)))
        return first, last
    if not isinstance(law, Density) or support.whole:
        return isinstance(law, Dirichlet), False
    distribution = law.distribution
    arguments = {formal.symbol.array: np.array(0.3 + 0.1 * at) for at, formal in enumerate(distribution.formals)}
    trial = {**values, **arguments}

    def is_open(edge: Expr) -> bool:
        if edge.is_infinite:
            return True
        at_edge = trial | {distribution.x.symbol.array: evaluate(edge, trial)}
        return bool(np.isinf(evaluate(distribution.log_density, at_edge)))

    return support.open or is_open(distribution.support.low), is_open(distribution.support.high)
