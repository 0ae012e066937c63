"""Squared distances, and weighted means and scatters. Each is taken about its own class's mean, so nothing cancels."""

from emdsl.codegen.llvm.drafts import Values, shape_along
from emdsl.codegen.llvm.loops import ROWS, Array, Assign, Axis, For, Span
from emdsl.codegen.llvm.operands import Operands
from emdsl.codegen.llvm.positions import levels_of
from emdsl.codegen.llvm.running import ByRow, ByTile, Feature, Weight
from emdsl.codegen.llvm.scalars import Scalar
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.program import Operand, Tensor


def _single(value: Scalar) -> Feature:
    return Feature(1, lambda _: value)


def _columns(operands: Operands, record: Tensor) -> Feature:
    columns = operands.stored(record.inputs[0])
    return Feature(columns.shape[0], columns.__getitem__) if columns.shape else _single(columns[()])


def distance(operands: Operands, tensor: Tensor) -> Values:
    (record, _), mean, scale = tensor.operands
    axes, count = operands.axes(mean, scale), len(tensor.shape) - 1
    batch, inner = tuple(axes.values())[:count], list(axes)[count:]
    d, e, factor = axes[inner[0]], axes[inner[-1]], operands.reader(scale)(axes)
    gap = _columns(operands, record).at(e) - operands.reader(mean)(axes | {inner[0]: e})
    if d is e:
        return operands.draft.define(batch, factor * gap * gap, e)
    is_lower = scale.tensor.operation == op.Matrix("whitener") and list(scale.labels[-2:]) == inner
    gaps, white = Array((e.size,), Span.LANES), Array((d.size,), Span.LANES)
    squared = Array(shape_along(batch), Span.TILE)
    steps = (
        Assign(gaps[e], gap, over=(e,)),
        Assign(white[d], factor * gaps[e], over=(d,), summed=(e,), triangle=(d, e) if is_lower else None),
        Assign(squared[batch], white[d] * white[d], summed=(d,)),
    )
    operands.draft.write(For((*batch, ROWS), steps))
    return Values.of(squared)


def moments(operands: Operands, tensor: Tensor) -> None:
    levels, sizes = list[Scalar](), list[Tensor]()
    if isinstance(tensor.operation, op.Moments):
        levels, sizes = levels_of(operands, tensor.inputs[: 2 * tensor.operation.levels])
        weights, *others = tensor.operands[2 * len(levels) :]
        axes = operands.axes(weights, *others)
        batch = [axes.get(label) or Axis(1) for label in range(tensor.operation.batch)]
        weight = Weight(operands.reader(weights, stored=True)(axes), _is_share(weights.tensor))
        features = [_feature(operands, operand, axes, len(batch)) for operand in others]
    else:
        record, stored = tensor.inputs[0], operands.stored(tensor.inputs[1])
        batch, features = list(stored.axes), [_columns(operands, record)]
        weight = Weight(stored[tuple(batch)], _is_share(tensor.inputs[1]))
        if record.operation == op.Columns(crossed=False):
            batch.append(Axis(features[0].size))
            features = [_single(features[0].at(batch[-1]))]
    running = (ByRow if levels else ByTile)(operands.draft, levels, batch, weight, features)
    operands.lengths += sizes * len(running.outputs)
    operands.results[tensor] = running.result


def _is_share(weight: Tensor) -> bool:
    """Whether the weight is a product of classes' posteriors and the rows' weights, and so is never negative."""
    if weight.operation in (op.Map(op.Arithmetic.MULTIPLY), op.Arrange()):
        return all(map(_is_share, weight.inputs))
    is_posterior = weight.operation == op.Item(0) and isinstance(weight.inputs[0].operation, op.Normalise)
    return is_posterior or weight.operation == op.Read(op.Source.ROWS, "weight")


def _feature(operands: Operands, operand: Operand, axes: dict[int, Axis], rows: int) -> Feature:
    """Returns the operand as a feature. Its axis, if it has one, has a higher label than the rows'."""
    read, inner = operands.reader(operand, stored=True), [label for label in operand.labels if label > rows]
    return Feature(axes[inner[0]].size, lambda f: read(axes | {inner[0]: f})) if inner else _single(read(axes))
