"""The tensors of one loop as statements on a tile of rows.

What is read once becomes part of its reader's formula. The rest is stored for the tile, and so stays in the cache.
"""

from collections import Counter
from typing import Any

import numpy as np

from emdsl.codegen.llvm import moments, positions
from emdsl.codegen.llvm.drafts import Draft, Values
from emdsl.codegen.llvm.elementary import exp_below
from emdsl.codegen.llvm.functions import applied
from emdsl.codegen.llvm.loops import ROWS, Array, Assign, For, Span
from emdsl.codegen.llvm.matrices import of_matrix
from emdsl.codegen.llvm.operands import Operands
from emdsl.codegen.llvm.operations import OnChain
from emdsl.codegen.llvm.partition import Loop, Sizes, sources
from emdsl.codegen.llvm.scalars import walk, where
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.program import Tensor

LONGEST_FORMULA = 150  # operations; a longer one is stored, which bounds how deeply formulas nest


def tiled(loop: Loop, sizes: Sizes) -> Operands:
    operands, items = Operands(loop.unit, sizes), dict[Tensor, tuple[Values, ...]]()
    uses = Counter([*loop.outputs, *(source for tensor in loop.tensors for source in sources(tensor))])
    for tensor in loop.tensors:
        if tensor.type is op.Type.TUPLE:
            items[tensor] = _tuple(operands, tensor)
        elif sizes.is_total(tensor):
            _total(operands, tensor)
        else:
            if isinstance(tensor.operation, op.Item):
                values = items[tensor.inputs[0]][tensor.operation.position]
            else:
                values = _formula(operands, tensor) or _stored(operands, tensor)
            is_kept = uses[tensor] > 1 or sum(1 for _ in walk(values[values.axes])) > LONGEST_FORMULA
            operands.values[tensor] = operands.draft.stored(values) if is_kept else values
            if tensor in loop.outputs:
                operands.deliver(tensor)
    return operands


def _tuple(operands: Operands, tensor: Tensor) -> tuple[Values, ...]:
    match tensor.operation:
        case OnChain(function, ring):
            return function(operands.draft, ring, *map(operands.stored, tensor.inputs))
        case op.Normalise(classes):
            return _normalised(operands.draft, operands.stored(tensor.inputs[0]), classes)
    raise NotImplementedError(tensor.operation)


def _total(operands: Operands, tensor: Tensor) -> None:
    match tensor.operation:
        case op.SumByLevel() | op.SumByGroup():
            positions.sum_by(operands, tensor)
        case op.Count(by_column):
            positions.count(operands, tensor, by_column)
        case op.Moments() | op.ColumnMoments():
            moments.moments(operands, tensor)
        case _:
            axes = operands.axes(*tensor.operands)
            kept = tuple(axis for label, axis in axes.items() if label in tensor.labels)
            term = _product(*(operands.reader(operand, stored=True)(axes) for operand in tensor.operands))
            step = Assign(operands.total(tensor)[kept], term, over=kept, summed=(ROWS,), adds=True)
            operands.draft.write(For(tuple(axis for axis in axes.values() if axis not in kept), (step,)))


def _formula(operands: Operands, tensor: Tensor) -> Values | None:
    """Returns the formula of an operation that goes entry by entry, and None for any other."""
    first = tensor.operands[0]
    match tensor.operation:
        case op.Arrange() | op.Repeat():
            (read,) = operands.readers(tensor, [first])
            return operands.formula(tensor, read, is_stored=operands.of(first.tensor).is_stored)
        case op.Slice(at):
            read, is_stored = operands.reader(first), operands.of(first.tensor).is_stored
            fixed = {label: place for label, place in zip(first.labels, at) if place is not None}
            return operands.formula(tensor, lambda index: read({**index, **fixed}), is_stored=is_stored)
        case op.Map(function):
            readers = operands.readers(tensor, tensor.operands)
            return operands.formula(tensor, lambda index: applied(function, [read(index) for read in readers]))
        case op.Choose():
            readers = operands.readers(tensor, tensor.operands)
            return operands.formula(tensor, lambda index: _chosen(*(read(index) for read in readers)))
    return None


def _stored(operands: Operands, tensor: Tensor) -> Values:
    match tensor.operation:
        case op.Sum():
            axes = operands.axes(*tensor.operands)
            kept = [axis for label, axis in axes.items() if label in tensor.labels]
            term = _product(*(read(axes) for read in operands.readers(tensor, tensor.operands)))
            return operands.draft.define(kept, term, *(axis for axis in axes.values() if axis not in kept))
        case op.Stack():
            return _stack(operands, tensor)
        case op.LogSumExp():
            return _normalised(operands.draft, operands.stored(tensor.inputs[0]), 1)[1]
        case op.Take():
            return positions.take(operands, tensor)
        case op.LookUp(adds_columns):
            return positions.look_up(operands, tensor, adds_columns)
        case op.Matrix(function):
            return of_matrix(operands.draft, function, operands.stored(tensor.inputs[0]))
        case op.Distance():
            return moments.distance(operands, tensor)
    raise NotImplementedError(tensor.operation)


def _stack(operands: Operands, tensor: Tensor) -> Values:
    array, axes = Array(operands.shape(tensor), Span.TILE), operands.axes(tensor.as_operand)
    _, *rest = axes.values()
    for at, operand in enumerate(tensor.operands):
        item = operands.reader(operand)(axes)
        operands.draft.write(Assign(array[(at, *rest)], item, over=(*rest, ROWS)))
    return Values.of(array)


def _normalised(draft: Draft, logs: Values, classes: int) -> tuple[Values, Values]:
    """Bayes' rule over the leading axes. An impossible row gets zeros, and no likelihood."""
    axes = logs.axes
    summed, rest = axes[:classes], axes[classes:]
    largest = draft.define(rest, logs[axes], *summed, is_largest=True)[rest]
    top = draft.define(rest, where(largest > -1e300, largest, -1e300))
    shares = draft.define(axes, exp_below(logs[axes], top[rest]))
    total = draft.define(rest, shares[axes], *summed)
    inverse = draft.define(rest, 1 / (total[rest] + 1e-300))
    return (
        Values(logs.shape, lambda *index: shares[index] * inverse[index[classes:]]),
        Values(top.shape, lambda *index: top[index] + np.log(total[index])),
    )


def _product(first: Any, second: Any = None) -> Any:
    return first if second is None else first * second


def _chosen(position: Any, first: Any, *others: Any) -> Any:
    for at, option in enumerate(others, 1):
        first = where(position == at, option, first)
    return first
