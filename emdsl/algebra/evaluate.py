"""The value of an expression, by broadcasting. Plain and unhurried: for checks and for sampling, never for a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from emdsl.algebra import nodes
from emdsl.algebra.arithmetic import FLOATS, Arithmetic
from emdsl.algebra.functions import LogAddExp
from emdsl.algebra.indices import free, opened, refs
from emdsl.algebra.symbols import LONG, ROW, Array, Index, Ref
from emdsl.numerics.indexed import is_indexed

Values = Mapping[Array, np.ndarray]
Positions = Mapping[Index, Any]


def evaluate(expr: Expr, values: Values, positions: Positions | None = None) -> np.ndarray:
    """Returns the value. `positions` gives each free index as whole numbers from 1, in arrays that broadcast."""
    with np.errstate(all="ignore"):
        return np.asarray(Interpreter(values).value(expr, positions or {}), float)


def tabulate(expr: Expr, axes: Sequence[Index], values: Values, positions: Positions | None = None) -> np.ndarray:
    """Returns the expression at every value of `axes`, which lead the axes of `positions`."""
    with np.errstate(all="ignore"):
        return Interpreter(values).table(expr, axes, positions or {})


@dataclass(frozen=True)
class Interpreter:
    """An evaluator. Sums over rows need the rows' `weights`, and their `levels` along each index that follows them."""

    values: Values
    arithmetic: Arithmetic = FLOATS
    weights: Array | None = None
    levels: Positions = field(default_factory=dict)

    def size(self, index: Index) -> int:
        return int(self.value(index.size, {}))

    def table(self, expr: Expr, axes: Sequence[Index], positions: Positions) -> np.ndarray:
        at = dict(positions)
        # An entry with no indices, such as the argument of a density, may be given many values at once.
        bare = (self.values[ref.array] for ref in refs(expr) if not ref.indices)
        shape = np.broadcast_shapes(*map(np.shape, (*at.values(), *bare)))
        for index in reversed(axes):
            size = self.size(index)
            at[index], shape = np.arange(1, size + 1).reshape(size, *[1] * len(shape)), (size, *shape)
        for unit in (axis for axis in axes if axis.is_unit):
            at |= {index: self._level(index, unit)[at[unit] - 1] for index in self.levels if index.follows(unit)}
        return np.broadcast_to(np.asarray(self.value(expr, at), self.arithmetic.dtype), shape)

    def _level(self, index: Index, unit: Index) -> np.ndarray:
        """Returns the index's level in each row, or in each group."""
        return self.levels[index][... if unit == ROW else np.unique(self.levels[unit], return_index=True)[1]]

    def value(self, expr: Expr, at: Positions, known: dict[Expr, Any] | None = None) -> Any:
        """`known` gathers the values of the parts, so that one which stands twice is worked out once."""
        known = {} if known is None else known
        if expr not in known:
            known[expr] = self._new_value(expr, at, known)
        return known[expr]

    def _new_value(self, expr: Expr, at: Positions, known: dict[Expr, Any]) -> Any:
        arithmetic, of = self.arithmetic, partial(self.value, at=at, known=known)

        def place(position: Expr) -> np.ndarray:
            offset = np.asarray(at[position] if isinstance(position, Index) else of(position)).astype(int) - 1
            # Where a series has no such earlier row, any will do.
            return np.maximum(offset, 0) if position.is_Add and ROW in position.args else offset

        if isinstance(expr, Index):
            return arithmetic.numbers(at[expr])
        if isinstance(expr, Ref):
            table = self.values[expr.array]
            return arithmetic.numbers(
                (table if is_indexed(table) else np.asarray(table))[tuple(map(place, expr.indices))]
            )
        if expr.is_Atom:
            return arithmetic.constant(expr)
        if isinstance(expr, nodes.Form):
            return of(opened(expr))
        if isinstance(expr, nodes.Rows | nodes.Groups):
            return self._over_units(expr, at)
        if isinstance(expr, nodes.Inverse | nodes.MatrixFunction):
            is_inverse, places = isinstance(expr, nodes.Inverse), expr.args[expr.scope + 2 :]
            function = arithmetic.inverse if is_inverse else partial(arithmetic.of_matrix, expr.word)
            whole = np.asarray(function(*self._matrices(expr, at)))
            return whole[(*np.indices(whole.shape[: whole.ndim - len(places)], sparse=True), *map(place, places))]
        if isinstance(expr, nodes.Binder):
            return self._reduced(expr, at)
        return arithmetic.function(type(expr))(*map(of, expr.args))

    def _inside(self, binder: nodes.Binder, at: Positions, part: int = 0) -> np.ndarray:
        outer = {index: at[index] for index in free(binder.args[part]) & free(binder) if index not in binder.bound}
        return self.table(binder.args[part], binder.bound, outer)

    def _matrices(self, binder: nodes.Binder, at: Positions) -> list[np.ndarray]:
        return [np.moveaxis(self._inside(binder, at, part), (0, 1), (-2, -1)) for part in range(binder.scope)]

    def _reduced(self, binder: nodes.Binder, at: Positions) -> Any:
        if isinstance(binder, nodes.LogDet):
            return self.arithmetic.log_det(*self._matrices(binder, at))
        if isinstance(binder, nodes.LogSumExp):
            return self.arithmetic.function(LogAddExp)(*self._inside(binder, at))
        for cell in (factor for factor in sympy.Mul.make_args(binder.body) if isinstance(factor, Ref)):
            if is_indexed(self.values[cell.array]) and cell.indices == (*binder.bound, ROW):
                return self._over_slots(binder.body / cell, cell, at)
        if any(index.of == LONG for index in free(binder.body)):
            return self._by_products(binder, at)
        return self._inside(binder, at).sum(tuple(range(len(binder.bound))))

    def _by_products(self, binder: nodes.Binder, at: Positions) -> np.ndarray:
        """Returns a sum by matrix products, since a table of all its terms along long axes would be huge."""
        outer, operands = {index: at[index] for index in free(binder)}, list[Any]()
        for factor in sympy.Mul.make_args(binder.body):
            table = self.table(factor, binder.bound, outer)
            varies = [axis for axis, stride in enumerate(table.strides) if stride]
            operands += [table[(*(slice(None) if stride else 0 for stride in table.strides), ...)], varies]
        kept = [axis for axis in range(len(binder.bound), table.ndim) if any(axis in axes for axes in operands[1::2])]
        shape = [table.shape[axis] if axis in kept else 1 for axis in range(len(binder.bound), table.ndim)]
        return np.reshape(np.einsum(*operands, kept, optimize=True), shape)

    def _over_slots(self, coefficient: Expr, cell: Ref, at: Positions) -> Any:
        """Returns a sum over indicators from the few that each row has."""
        table: Any = self.values[cell.array]
        rows, total = np.asarray(at[ROW]).astype(int) - 1, 0
        for slot in table.slots:
            values, columns = (np.broadcast_to(line[0], table.shape[1])[rows] for line in (slot.values, slot.at[0]))
            entries = self.value(coefficient, {**at, cell.indices[0]: columns + 1})
            total = total + self.arithmetic.numbers(values) * entries
        return total

    def _over_units(self, total: nodes.Rows | nodes.Groups, at: Positions) -> Any:
        assert self.weights
        body, *keep = total.args
        unit, body = (keep.pop(0), body) if isinstance(total, nodes.Groups) else (ROW, body * self.weights[ROW])
        terms = self.table(body, [unit], {index: at[index] for index in free(total)})
        for index in keep:
            level = self._level(index, unit).reshape(-1, *[1] * (terms.ndim - 1))
            terms = self.arithmetic.function(nodes.Masked)(level == at[index], terms)
        return self.arithmetic.function(sympy.Add)(*terms)
