"""What a table says of each censored value, in numbers."""

from dataclasses import dataclass

import numpy as np
from sympy import Expr

from emdsl.algebra.evaluate import Values, evaluate
from emdsl.algebra.symbols import ROW, Array
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.rows.blocks import Block


@dataclass(frozen=True)
class Windows:
    """Each value lies above `low` and up to `high`, or is both. They are [column, row], and NaN at a missing cell."""

    low: np.ndarray
    high: np.ndarray

    @property
    def is_exact(self) -> np.ndarray:
        return self.low == self.high

    @property
    def is_censored(self) -> np.ndarray:
        return self.low < self.high


def cell_values(model: Model, rows: Block) -> dict[Array, np.ndarray]:
    cells = {cell.array: rows[cell.array.name] for cell in model.cells if cell.array.name in rows.cells}
    return {**model.consts, **cells}


def times_counted(variable: Variable, rows: Block) -> np.ndarray:
    """Returns how often each row's value counts: by its weight, or for an outcome of a group once in all."""
    if variable.unit == ROW:
        return rows.weight
    return np.bincount(rows.per(variable.group).starts, minlength=len(rows)).astype(float)


def by_cell(expr: Expr, variable: Variable, values: Values) -> np.ndarray:
    """Returns the expression in each of the variable's cells, as [column, row]."""
    columns, count = np.atleast_2d(values[variable.array]).shape
    at = {ROW: np.arange(count) + 1} | ({variable.axis: np.arange(columns)[:, None] + 1} if variable.axis else {})
    return np.broadcast_to(evaluate(expr, values, at), (columns, count))


def windows_of(variable: Variable, values: Values) -> Windows:
    assert variable.censoring
    low = high = y = np.atleast_2d(values[variable.array])
    for test, window in variable.censoring.windows(variable.entry).items():
        holds, start = (by_cell(test, variable, values) == 1) & ~np.isnan(y), by_cell(window.low, variable, values)
        low = np.where(holds, np.nextafter(start, -np.inf) if window.is_closed else start, low)
        high = np.where(holds, by_cell(window.high, variable, values), high)
    return Windows(low, high)


def as_interval(variable: Variable, low: np.ndarray, high: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the cells for these ends. The variable's is one value between them, for starts and plots to go by."""
    (first, second), is_exact, says_nothing = variable.ends, low == high, np.isinf(low) & np.isinf(high)
    low, high = np.where(is_exact, low, [np.maximum(low, first.low), np.minimum(high, first.high)])
    with np.errstate(invalid="ignore"):
        middle = np.where(np.isinf(low), high, np.where(np.isinf(high), low, low + (high - low) / 2))
    return {first.name: low, second.name: high, variable.name: np.where(says_nothing, np.nan, middle)}
