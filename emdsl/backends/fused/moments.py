"""Squared distances, and weighted means and scatters. Each is taken about its own class's mean, so nothing cancels."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from emdsl.backends.fused.drafts import Draft, Values, shape_along
from emdsl.backends.fused.loops import ROWS, Array, Assign, Axis, Entry, For, Span, Statement
from emdsl.backends.fused.operands import Operands
from emdsl.backends.fused.scalars import Scalar, where
from emdsl.runtime.moments import Moments
from emdsl.tensor import operations as op
from emdsl.tensor.program import Operand, Tensor

MAX_WORKED_OUT = 10  # columns, up to which their deviations are not worth storing


@dataclass(frozen=True)
class Feature:
    size: int
    at: Callable[[Axis], Any]  # its stored entries, which may also change along the batch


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
    if isinstance(tensor.operation, op.Moments):
        axes = operands.axes(*tensor.operands)
        batch = [axes.get(label) or Axis(1) for label in range(tensor.operation.batch)]
        weight = operands.reader(tensor.operands[0], stored=True)(axes)
        features = [_feature(operands, operand, axes, len(batch)) for operand in tensor.operands[1:]]
    else:
        record, weights = tensor.inputs[0], operands.stored(tensor.inputs[1])
        batch, features = list(weights.axes), [_columns(operands, record)]
        weight = weights[tuple(batch)]
        if record.operation == op.Columns(crossed=False):
            batch.append(Axis(features[0].size))
            features = [_single(features[0].at(batch[-1]))]
    count, *parts = _Running(operands.draft, batch, weight, features).outputs
    means, scatters = parts[: len(features)], parts[len(features) :]
    operands.results[tensor] = lambda made: Moments(made[count], [made[a] for a in means], [made[a] for a in scatters])


def _feature(operands: Operands, operand: Operand, axes: dict[int, Axis], rows: int) -> Feature:
    """Its own axis, if it has one, is labelled after that of the rows."""
    read, own = operands.reader(operand, stored=True), [label for label in operand.labels if label > rows]
    return Feature(axes[own[0]].size, lambda f: read(axes | {own[0]: f})) if own else _single(read(axes))


class _Running:
    """Moments that are kept up to date tile by tile. All that came before counts as one row, at the old mean.

    `outputs` are the count, the means and the scatters, laid out as `Moments` has them.
    """

    def __init__(self, draft: Draft, batch: Sequence[Axis], weight: Scalar, features: Sequence[Feature]) -> None:
        self.draft, self.batch, self.weight, self.features = draft, batch, weight, features
        over = self._changing(weight)
        count, self.gained = draft.output(self._shape(over, 1, 1)), Array(shape_along(over))[over]
        self.count = self._entry(count, over, 0, 0)
        draft.write(Assign(self.gained, weight, over=over, summed=(ROWS,)))
        self.means = [self._mean(feature) for feature in features]
        pairs = itertools.combinations_with_replacement(range(len(features)), 2)
        self.outputs = [count, *(mean for mean, _ in self.means), *(self._scatter(a, b) for a, b in pairs)]
        draft.write(Assign(self.count, self.gained, over=over, adds=True))

    def _changing(self, *values: Scalar) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.batch if any(axis in value.axes for value in values))

    def _shape(self, over: Sequence[Axis], *last: int) -> tuple[int, ...]:
        return (*(axis.size if axis in over else 1 for axis in self.batch), *last)

    def _entry(self, array: Array, over: Sequence[Axis], *last: Axis | int) -> Entry:
        return array[(*(axis if axis in over else 0 for axis in self.batch), *last)]

    def _mean(self, feature: Feature) -> tuple[Array, Array]:
        """The new mean, and how far the old one lies from it."""
        f, count, gained = Axis(feature.size), self.count, self.gained
        over = self._changing(self.weight, feature.at(f))
        means, gaps = self.draft.output(self._shape(over, f.size, 1)), Array(self._shape(over, f.size, 1))
        mean, gap, new = (self._entry(array, over, f, 0) for array in (means, gaps, Array(gaps.shape)))
        # Step from the old mean only if it has the more weight, as one with none is arbitrary.
        base, total = where(abs(gained) > abs(count), 0, mean), count + gained
        moved = base + (count * (mean - base) + (new - gained * base)) / (total + (total == 0))
        self.draft.write(
            Assign(new, self.weight * feature.at(f), over=(*over, f), summed=(ROWS,)),
            Assign(new, moved, over=(*over, f)),
            Assign(gap, mean - new, over=(*over, f)),
            Assign(mean, new, over=(*over, f)),
        )
        return means, gaps

    def _about_mean(self, number: int, f: Axis) -> tuple[Scalar, Scalar]:
        """A row's deviation, and that of the old mean."""
        value = self.features[number].at(f)
        mean, gap = (self._entry(array, self._changing(self.weight, value), f, 0) for array in self.means[number])
        return value - mean, gap

    def _scatter(self, a: int, b: int) -> Array:
        i, j = Axis(self.features[a].size), Axis(self.features[b].size)
        (left, left_gap), (right, right_gap) = self._about_mean(a, i), self._about_mean(b, j)
        over, triangle = self._changing(left, right), (i, j) if a == b else None
        scatters = self.draft.output(self._shape(over, i.size, j.size))
        scatter = self._entry(scatters, over, i, j)
        if min(i.size, j.size) == 1:
            term = self.weight * left * (left if triangle else right)
            self.draft.write(_summed(scatter, term, (*over, i, j), None))
        elif min(i.size, j.size) <= MAX_WORKED_OUT:
            self.draft.write(For(over, (_summed(scatter, self.weight * left * right, (i, j), triangle),)))
        else:
            self.draft.write(For(over, self._from_stored(scatter, (i, j), left, right, triangle)))
        between = self.count * left_gap * right_gap
        self.draft.write(Assign(scatter, between, over=(*over, i, j), adds=True, triangle=triangle))
        if triangle:
            mirrored = self._entry(scatters, over, j, i)
            self.draft.after.append(Assign(mirrored, scatter, over=(*over, i, j), triangle=triangle))
        return scatters

    def _from_stored(
        self, scatter: Entry, axes: tuple[Axis, Axis], left: Scalar, right: Scalar, triangle: tuple[Axis, Axis] | None
    ) -> tuple[Statement, ...]:
        i, j = axes
        lefts, rights = Array((i.size,), Span.TILE), Array((j.size,), Span.TILE)
        total = _summed(scatter, lefts[i] * rights[j], axes, triangle)
        if not triangle:
            return Assign(lefts[i], self.weight * left, over=(i, ROWS)), Assign(rights[j], right, over=(j, ROWS)), total
        return For((j, ROWS), (Assign(rights[j], right), Assign(lefts[j], self.weight * rights[j]))), total


def _summed(target: Entry, term: Scalar, over: tuple[Axis, ...], triangle: tuple[Axis, Axis] | None) -> Assign:
    return Assign(target, term, over=over, summed=(ROWS,), adds=True, triangle=triangle)
