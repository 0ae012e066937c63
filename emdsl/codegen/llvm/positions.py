"""Look-ups and sums at positions that the rows hold. These go one row at a time."""

from collections.abc import Sequence

import numpy as np

from emdsl.codegen.llvm.drafts import Values
from emdsl.codegen.llvm.loops import EACH_ROW, Array, Assign, Axis, For, Index, Span
from emdsl.codegen.llvm.operands import Operands
from emdsl.codegen.llvm.partition import GROUP_OF_ROW
from emdsl.codegen.llvm.scalars import Scalar, where
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.program import Tensor


def take(operands: Operands, tensor: Tensor) -> Values:
    (table, labels), *positions = tensor.operands
    axes, used_up = operands.axes(tensor.as_operand), sorted(label for label in labels if label not in tensor.labels)
    index = axes | {label: operands.reader(position, stored=True)(axes) for label, position in zip(used_up, positions)}
    return _by_row(operands, tensor, operands.table(table)[tuple(index[label] for label in labels)], (*axes.values(),))


def look_up(operands: Operands, tensor: Tensor, adds_columns: bool) -> Values:
    labels, table = tensor.inputs
    columns, position = _labels(operands, labels, operands.known[table.shape[-1]])
    levels, _ = levels_of(operands, labels.inputs[2:])
    batch = tuple(Axis(operands.known[size]) for size in table.shape[: -1 - len(levels) - len(columns)])
    entry = where(position < 0, 0, operands.table(table)[(*batch, *levels, *columns, position)])
    return _by_row(operands, tensor, entry, *((batch, columns) if adds_columns else ((*batch, *columns), ())))


def sum_by(operands: Operands, tensor: Tensor) -> None:
    terms, *pairs = tensor.inputs
    levels, sizes = levels_of(
        operands, [GROUP_OF_ROW, *pairs] if isinstance(tensor.operation, op.SumByGroup) else pairs
    )
    values = operands.stored(terms)
    axes = values.axes
    _add_up(operands, tensor, (*axes, *levels), values[axes], sizes)


def count(operands: Operands, tensor: Tensor, by_column: bool) -> None:
    labels, weights = tensor.inputs[0], operands.stored(tensor.inputs[1])
    columns, position = _labels(operands, labels, operands.known[tensor.shape[-1]])
    (levels, sizes), batch = levels_of(operands, labels.inputs[2:]), weights.axes[: -1 if by_column else None]
    term = where(position < 0, 0, weights[(*batch, *columns) if by_column else batch])
    _add_up(operands, tensor, (*batch, *levels, *columns, position), term, sizes)


def levels_of(operands: Operands, pairs: Sequence[Tensor]) -> tuple[list[Scalar], list[Tensor]]:
    """Splits alternating positions and sizes into the row's position along each level, and the levels' sizes."""
    return [operands.stored(positions)[()] for positions in pairs[::2]], list(pairs[1::2])


def _labels(operands: Operands, labels: Tensor, size: int) -> tuple[tuple[Axis, ...], Scalar]:
    """Returns the axes of the columns, and each cell's position, which is -1 if it is no label."""
    cells = operands.stored(labels.inputs[0])
    columns = cells.axes
    cell = cells[columns]
    position = where((cell >= 1) & (cell <= size) & (cell == np.floor(cell)), cell - 1, -1)
    return columns, operands.draft.define(columns, position)[columns]


def _by_row(
    operands: Operands, tensor: Tensor, entry: Scalar, over: tuple[Axis, ...], summed: tuple[Axis, ...] = ()
) -> Values:
    array = Array(operands.shape(tensor), Span.TILE)
    operands.draft.write(For((EACH_ROW,), (Assign(array[over], entry, over=over, summed=summed),)))
    return Values.of(array)


def _add_up(operands: Operands, tensor: Tensor, index: Sequence[Index], term: Scalar, sizes: Sequence[Tensor]) -> None:
    """Adds each row's term to the tensor at `index`. `sizes` has one for each level in the index."""
    levels = [size for at, size in zip(index, tensor.shape) if isinstance(at, Scalar)]
    total = operands.total(tensor, [length for length, size in zip(sizes, levels) if size not in operands.known])
    over = tuple(at for at in index if isinstance(at, Axis))
    operands.draft.each_row.append(Assign(total[tuple(index)], term, over=over, adds=True))
