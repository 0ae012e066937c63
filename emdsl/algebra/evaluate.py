"""The value of an expression, by broadcasting. Plain and unhurried: for checks and for sampling, never for a fit."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy
from scipy import special
from sympy import Expr

from emdsl.algebra import nodes
from emdsl.algebra.indices import opened
from emdsl.algebra.symbols import Array, Index, Ref

Values = Mapping[Array, Any]
Positions = Mapping[Index, Any]

FUNCTIONS: dict[type, Callable[..., Any]] = {
    sympy.Add: lambda *terms: sum(terms),
    sympy.Mul: lambda *factors: math.prod(factors),
    sympy.Pow: np.float_power,
    sympy.exp: np.exp,
    sympy.log: np.log,
    sympy.sin: np.sin,
    sympy.cos: np.cos,
    sympy.atan2: np.arctan2,
    sympy.Abs: np.abs,
    sympy.Max: np.maximum,
    nodes.Bracket: lambda x: x,
    nodes.Log: np.log,
    nodes.Log1p: np.log1p,
    nodes.Magnitude: np.abs,
    nodes.Logistic: special.expit,
    nodes.Softplus: lambda x: np.logaddexp(0, x),
    nodes.LogGamma: special.gammaln,
    nodes.Polygamma: special.polygamma,
    nodes.LogRising: lambda a, step: special.gammaln(a + step) - special.gammaln(a),
    nodes.LogBessel: lambda order, x: np.log(special.ive(order, x)) + np.abs(x),
    nodes.Delta: lambda a, b: 1.0 * (a == b),
    nodes.Differs: lambda a, b: 1.0 * (a != b),
    nodes.Seen: lambda cell: 1.0 * ~np.isnan(cell),
    nodes.Inside: lambda x, low, high, whole: 1.0 * ((low <= x) & (x <= high) & ((whole == 0) | (x % 1 == 0))),
    nodes.Masked: lambda condition, body: np.where(condition, body, 0.0),
    nodes.Require: np.log,
    nodes.Pick: lambda at, *items: np.select([at == i for i in range(1, len(items) + 1)], items, np.nan),
}


def evaluate(expr: Expr, values: Values, positions: Positions | None = None) -> np.ndarray:
    """`positions` gives each free index as whole numbers from 1, in arrays that broadcast together."""
    with np.errstate(all="ignore"):
        return np.asarray(_value(expr, values, positions or {}), float)


def tabulate(expr: Expr, axes: Sequence[Index], values: Values, positions: Positions | None = None) -> np.ndarray:
    """The expression at every value of `axes`, which lead the axes of `positions`."""
    at = dict(positions or {})
    shape = np.broadcast_shapes(*map(np.shape, at.values()))
    for index in reversed(axes):
        size = int(evaluate(index.size, values))
        at[index], shape = np.arange(1, size + 1).reshape(size, *[1] * len(shape)), (size, *shape)
    return np.broadcast_to(evaluate(expr, values, at), shape)


def _value(expr: Expr, values: Values, at: Positions) -> Any:
    if isinstance(expr, Index):
        return at[expr]
    if isinstance(expr, Ref):
        where = tuple(np.asarray(_value(index, values, at)).astype(int) - 1 for index in expr.indices)
        return np.asarray(values[expr.array])[where]
    if expr.is_Atom:
        return float(expr) if expr.is_extended_real else np.nan
    if isinstance(expr, nodes.Form):
        return _value(opened(expr), values, at)
    if not isinstance(expr, nodes.Binder):
        return FUNCTIONS[type(expr)](*(_value(arg, values, at) for arg in expr.args))

    table = tabulate(expr.body, expr.bound, values, {i: p for i, p in at.items() if i not in expr.bound})
    if isinstance(expr, nodes.Over):
        return table.sum(tuple(range(len(expr.bound))))
    if isinstance(expr, nodes.LogSumExp):
        return functools.reduce(np.logaddexp, table)
    matrices = np.moveaxis(table, (0, 1), (-2, -1))
    if isinstance(expr, nodes.LogDet):
        return np.linalg.slogdet(matrices)[1]
    row, column = (np.asarray(_value(arg, values, at)).astype(int) - 1 for arg in expr.args[3:])
    return np.linalg.inv(matrices)[(*np.indices(matrices.shape[:-2], sparse=True), row, column)]
