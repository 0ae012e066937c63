"""An expression as a function of places, such as rows, for a loop that asks for a few places at a time.

`at` gives each free index as one line over all places. The function takes an array of places, a slice or a single
place, and returns the expression along `axes` and then along those places.
"""

import functools
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from emdsl.algebra import nodes
from emdsl.algebra.arithmetic import FLOATS
from emdsl.algebra.evaluate import Positions, Values, evaluate, tabulate
from emdsl.algebra.indices import holds
from emdsl.algebra.symbols import Array, Index, Ref

Staged = Callable[[Any], Any]
# On single numbers, operators are ten times as quick as NumPy's functions.
OPERATORS = {sympy.Add: operator.add, sympy.Mul: operator.mul, sympy.Pow: operator.pow}


def interpreted(expr: Expr, axes: Sequence[Index], values: Values, at: Positions) -> Staged:
    """Returns a function that interprets the expression at each call, and keeps nothing."""
    return lambda places: tabulate(expr, axes, values, {index: line[places] for index, line in at.items()})


def compiled(expr: Expr, axes: Sequence[Index], values: Values, at: Positions, moving: Collection[Array]) -> Staged:
    """Returns a function that is quick to call. Between calls, the `moving` arrays may be changed in place.

    The parts that hold none of them are worked out now, for all places. The rest becomes nested closures.
    """
    stager = _Stager(values, moving, count=len(next(iter(at.values()))))
    body, shape = stager.staged(expr, stager.along(axes, at)), [int(evaluate(axis.size, values)) for axis in axes]
    return (lambda places: np.broadcast_to(body(places), (*shape, *np.shape(places)))) if axes else body


@dataclass(frozen=True)
class _Stager:
    values: Values
    moving: Collection[Array]
    count: int  # of the places

    def along(self, indices: Sequence[Index], at: Positions) -> Positions:
        """Gives each of the indices a new leading axis."""
        for index in reversed(indices):
            trailing = [1] * max(map(np.ndim, at.values()))
            at = {**at, index: np.arange(1, int(evaluate(index.size, self.values)) + 1).reshape(-1, *trailing)}
        return at

    def _looked_up(self, table: np.ndarray) -> Staged:
        table = np.broadcast_to(table, (*table.shape[:-1], self.count))
        return table.__getitem__ if table.ndim == 1 else lambda places: table[..., places]

    def _position(self, index: Expr, at: Positions) -> Staged:
        if not holds(index, *self.moving):
            return self._looked_up(np.maximum(evaluate(index, self.values, at).astype(int) - 1, 0))
        from_one = self.staged(index, at)
        return lambda places: from_one(places).astype(int) - 1

    def staged(self, part: Expr, at: Positions) -> Staged:
        if not holds(part, *self.moving):
            return self._looked_up(evaluate(part, self.values, at))
        if isinstance(part, Ref):
            entries = np.asarray(self.values[part.array], float)
            positions = [self._position(index, at) for index in part.indices]
            return _applied(entries.__getitem__ if entries.ndim == 1 else lambda *entry: entries[entry], positions)
        if isinstance(part, nodes.Over):
            body, leading = self.staged(part.body, self.along(part.bound, at)), tuple(range(len(part.bound)))
            return lambda places: body(places).sum(leading)
        if isinstance(part, nodes.Binder):
            lines = {index: self._looked_up(line) for index, line in at.items()}
            return lambda places: evaluate(part, self.values, {index: line(places) for index, line in lines.items()})
        arguments = [self.staged(argument, at) for argument in part.args]
        if binary := OPERATORS.get(type(part)):
            return functools.reduce(lambda left, right: _applied(binary, [left, right]), arguments)
        return _applied(FLOATS.function(type(part)), arguments)


def _applied(function: Callable[..., Any], arguments: Sequence[Staged]) -> Staged:
    """Composes the functions. The usual numbers of arguments are spelt out, which halves the cost of a call."""
    match arguments:
        case [only]:
            return lambda places: function(only(places))
        case [left, right]:
            return lambda places: function(left(places), right(places))
    return lambda places: function(*[argument(places) for argument in arguments])
