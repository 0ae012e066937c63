"""The tensors of one loop as statements on a tile of rows.

What is read once becomes part of its reader's formula. The rest is stored for the tile, and so stays in the cache.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from emdsl.backends.fused import moments
from emdsl.backends.fused.drafts import Draft, Values
from emdsl.backends.fused.elementary import exp_below
from emdsl.backends.fused.functions import applied
from emdsl.backends.fused.loops import EACH_ROW, ROWS, Array, Assign, Axis, For, Index, Span
from emdsl.backends.fused.matrices import of_matrix
from emdsl.backends.fused.operations import OnChain
from emdsl.backends.fused.partition import GROUP_OF_ROW, Loop, Sizes, sources
from emdsl.backends.fused.scalars import Scalar, walk
from emdsl.runtime.moments import Moments
from emdsl.tensor import operations as op
from emdsl.tensor.program import Operand, Tensor

LONGEST_FORMULA = 150  # operations; a longer one is stored, which bounds how deeply formulas nest
DTYPES = {op.Type.REAL: float, op.Type.POSITION: int, op.Type.TRUTH: bool}
Labels = Mapping[int, Index]  # the index for each label but that of the rows
Made = Mapping[Array, np.ndarray]


class Tiling:
    def __init__(self, loop: Loop, sizes: Sizes) -> None:
        self.loop, self.sizes, self.draft = loop, sizes, Draft()
        self.inputs: list[tuple[Tensor, int | None]] = []  # each with the axis of its rows
        self.lengths: list[Tensor] = []  # that tell the sizes which the outputs leave open
        self.results: dict[Tensor, Callable[[Made], Any]] = {}
        self.values: dict[Tensor, Values] = {}
        self.items: dict[Tensor, tuple[Values, ...]] = {}
        uses = Counter([*loop.outputs, *(source for tensor in loop.tensors for source in sources(tensor))])
        for tensor in loop.tensors:
            if (values := self._worked_out(tensor)) is None:
                continue
            is_long = next(itertools.islice(walk(values[values.axes]), LONGEST_FORMULA, None), None) is not None
            self.values[tensor] = self.draft.stored(values) if uses[tensor] > 1 or is_long else values
            if tensor in loop.outputs:
                self._deliver(tensor)

    # Operands

    def _shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(self.sizes.known[size] for size in tensor.shape if size != self.loop.unit)

    def _row_axis(self, tensor: Tensor) -> int | None:
        """Counted from the end."""
        return tensor.shape.index(self.loop.unit) - len(tensor.shape) if self.loop.unit in tensor.shape else None

    def _of(self, tensor: Tensor, *, stored: bool = False) -> Values:
        if isinstance(tensor.operation, op.Number):
            return Values((), partial(float, tensor.operation.value), is_stored=True)
        if tensor not in self.values:
            self.inputs.append((tensor, axis := self._row_axis(tensor)))
            self.values[tensor] = Values.of(self.draft.input(self._shape(tensor), has_rows=axis is not None))
        if stored:
            self.values[tensor] = self.draft.stored(self.values[tensor])
        return self.values[tensor]

    def _table(self, tensor: Tensor) -> Array:
        """The whole of it, whatever its sizes."""
        self.inputs.append((tensor, None))
        return self.draft.input([self.sizes.known.get(size) for size in tensor.shape])

    def _own_labels(self, operand: Operand) -> list[int]:
        return [label for label, size in zip(operand.labels, operand.tensor.shape) if size != self.loop.unit]

    def _axes(self, *operands: Operand) -> dict[int, Axis]:
        pairs = (pair for operand in operands for pair in zip(operand.labels, operand.tensor.shape))
        return {
            label: Axis(self.sizes.known[size])
            for label, size in sorted(dict(pairs).items())
            if size in self.sizes.known
        }

    def _reader(self, operand: Operand, *, stored: bool = False) -> Callable[[Labels], Any]:
        values, labels = self._of(operand.tensor, stored=stored), self._own_labels(operand)
        return lambda index: values[tuple(index[label] for label in labels)]

    def _readers(self, tensor: Tensor, operands: Sequence[Operand]) -> list[Callable[[Labels], Any]]:
        """One that lacks some of the axes would be worked out again all along those, so it is stored."""
        every = self._axes(_whole(tensor), *operands)
        return [self._reader(own, stored=len(self._axes(own)) < len(every)) for own in operands]

    def _formula(self, tensor: Tensor, at: Callable[[Labels], Any], *, is_stored: bool = False) -> Values:
        labels = self._own_labels(_whole(tensor))
        return Values(self._shape(tensor), lambda *index: at(dict(zip(labels, index))), is_stored)

    # Results

    def _deliver(self, tensor: Tensor) -> None:
        array, axis, dtype = self.draft.deliver(self.values[tensor]), self._row_axis(tensor), DTYPES[tensor.type]
        self.results[tensor] = lambda made: np.moveaxis(made[array], -1, axis or -1).astype(dtype, copy=False)

    def _total(self, tensor: Tensor, lengths: Sequence[Tensor] = ()) -> Array:
        """`lengths` tell the sizes of its levels, in their order."""
        array = self.draft.output([self.sizes.known.get(size) for size in tensor.shape])
        self.lengths += lengths
        self.results[tensor] = lambda made: made[array][()]
        return array

    # Operations

    def _worked_out(self, tensor: Tensor) -> Values | None:
        """None for a tuple, or a sum over the rows."""
        first = tensor.inputs[0]
        match tensor.operation:
            case OnChain(function, ring):
                self.items[tensor] = function(self.draft, ring, *(self._of(own, stored=True) for own in tensor.inputs))
            case op.Item(position):
                return self.items[first][position]
            case op.Normalise(classes):
                self.items[tensor] = self._normalised(self._of(first, stored=True), classes)
            case op.Sum():
                return self._sum(tensor)
            case op.SumByLevel() | op.SumByGroup():
                self._sum_by(tensor)
            case op.Count(by_column):
                self._count(tensor, by_column)
            case op.Moments() | op.ColumnMoments():
                self._moments(tensor)
            case _:
                return self._entry_by_entry(tensor) or self._stored(tensor)
        return None

    def _entry_by_entry(self, tensor: Tensor) -> Values | None:
        match tensor.operation:
            case op.Arrange() | op.Repeat():
                (read,) = self._readers(tensor, tensor.operands[:1])
                return self._formula(tensor, read, is_stored=self._of(tensor.inputs[0]).is_stored)
            case op.Slice(at):
                read, whole = self._reader(tensor.operands[0]), self._of(tensor.inputs[0])
                fixed = {label: place for label, place in zip(tensor.operands[0].labels, at) if place is not None}
                return self._formula(tensor, lambda index: read({**index, **fixed}), is_stored=whole.is_stored)
            case op.Map(function):
                readers = self._readers(tensor, tensor.operands)
                return self._formula(tensor, lambda index: applied(function, [read(index) for read in readers]))
            case op.Choose():
                readers = self._readers(tensor, tensor.operands)
                return self._formula(tensor, lambda index: _chosen(*(read(index) for read in readers)))
        return None

    def _stored(self, tensor: Tensor) -> Values:
        match tensor.operation:
            case op.Stack():
                return self._stack(tensor)
            case op.LogSumExp():
                return self._normalised(self._of(tensor.inputs[0], stored=True), 1, only_evidence=True)[1]
            case op.Take():
                return self._take(tensor)
            case op.LookUp(adds_columns):
                return self._look_up(tensor, adds_columns)
            case op.Matrix(function):
                return of_matrix(self.draft, function, self._of(tensor.inputs[0], stored=True))
            case op.Distance():
                return self._distance(tensor)
        raise NotImplementedError(tensor.operation)

    def _stack(self, tensor: Tensor) -> Values:
        array, axes = Array(self._shape(tensor), Span.TILE), self._axes(_whole(tensor))
        _, *rest = axes.values()
        for at, operand in enumerate(tensor.operands):
            item = self._reader(operand)(axes)
            self.draft.write(Assign(array[(at, *rest)], item, over=(*rest, ROWS)))
        return Values.of(array)

    def _sum(self, tensor: Tensor) -> Values | None:
        axes, over_rows = self._axes(*tensor.operands), self._row_axis(tensor) is None
        kept = tuple(axis for label, axis in axes.items() if label in tensor.labels)
        summed = [axis for axis in axes.values() if axis not in kept]
        if not over_rows:
            first, *others = (read(axes) for read in self._readers(tensor, tensor.operands))
            return self.draft.define(kept, first * others[0] if others else first, *summed)
        first, *others = (self._reader(operand, stored=True)(axes) for operand in tensor.operands)
        term = first * others[0] if others else first
        step = Assign(self._total(tensor)[kept], term, over=kept, summed=(ROWS,), adds=True)
        self.draft.write(For(tuple(summed), (step,)))
        return None

    def _normalised(self, logs: Values, classes: int, *, only_evidence: bool = False) -> tuple[Values, Values]:
        draft, axes = self.draft, logs.axes
        summed, rest = axes[:classes], axes[classes:]
        # An impossible row gets zeros, and no likelihood.
        largest = draft.define(rest, logs[axes], *summed, is_largest=True)
        top = largest if only_evidence else draft.define(rest, np.where(largest[rest] > -1e300, largest[rest], -1e300))
        shares = draft.define(axes, exp_below(logs[axes], top[rest]))
        total = draft.define(rest, shares[axes], *summed)
        evidence = Values(top.shape, lambda *index: top[index] + np.log(total[index]))
        if only_evidence:
            return shares, evidence
        inverse = draft.define(rest, 1 / (total[rest] + 1e-300))
        return Values(logs.shape, lambda *index: shares[index] * inverse[index[classes:]]), evidence

    # What goes by positions that the rows hold

    def _take(self, tensor: Tensor) -> Values:
        (table, labels), *positions = tensor.operands
        axes, array = self._axes(_whole(tensor)), Array(self._shape(tensor), Span.TILE)
        used_up = sorted(label for label in labels if label not in tensor.labels)
        index = axes | {label: self._reader(own, stored=True)(axes) for label, own in zip(used_up, positions)}
        entry, over = self._table(table)[tuple(index[label] for label in labels)], tuple(axes.values())
        self.draft.write(For((EACH_ROW,), (Assign(array[over], entry, over=over),)))
        return Values.of(array)

    def _levels(self, pairs: Sequence[Tensor]) -> tuple[list[Scalar], list[Tensor]]:
        """From each level's positions and size: the row's own, and the sizes."""
        return [self._of(own, stored=True)[()] for own in pairs[::2]], list(pairs[1::2])

    def _add_each_row(self, tensor: Tensor, index: Sequence[Index], term: Scalar, sizes: Sequence[Tensor]) -> None:
        """`sizes` has one for each position in the index that is a level."""
        places = [size for at, size in zip(index, tensor.shape) if isinstance(at, Scalar)]
        total = self._total(tensor, [own for own, size in zip(sizes, places) if size not in self.sizes.known])
        over = tuple(at for at in index if isinstance(at, Axis))
        self.draft.write(For((EACH_ROW,), (Assign(total[tuple(index)], term, over=over, adds=True),)))

    def _sum_by(self, tensor: Tensor) -> None:
        terms, *pairs = tensor.inputs
        values = self._of(terms, stored=True)
        levels, sizes = self._levels([GROUP_OF_ROW, *pairs] if isinstance(tensor.operation, op.SumByGroup) else pairs)
        axes = values.axes
        self._add_each_row(tensor, (*axes, *levels), values[axes], sizes)

    def _labels(self, labels: Tensor, count: int) -> tuple[tuple[Axis, ...], Scalar]:
        """The columns, and each cell's position, which is -1 if it is no label."""
        cells = self._of(labels.inputs[0], stored=True)
        columns = cells.axes
        cell = cells[columns]
        position = np.where((cell >= 1) & (cell <= count) & (cell == np.floor(cell)), cell - 1, -1)
        return columns, self.draft.define(columns, position)[columns]

    def _look_up(self, tensor: Tensor, adds_columns: bool) -> Values:
        labels, table = tensor.inputs
        columns, position = self._labels(labels, self.sizes.known[table.shape[-1]])
        levels, array = self._levels(labels.inputs[2:])[0], Array(self._shape(tensor), Span.TILE)
        batch = tuple(Axis(self.sizes.known[size]) for size in table.shape[: -1 - len(levels) - len(columns)])
        entry = np.where(position < 0, 0, self._table(table)[(*batch, *levels, *columns, position)])
        over, summed = (batch, columns) if adds_columns else ((*batch, *columns), ())
        self.draft.write(For((EACH_ROW,), (Assign(array[over], entry, over=over, summed=summed),)))
        return Values.of(array)

    def _count(self, tensor: Tensor, by_column: bool) -> None:
        labels, weights = tensor.inputs[0], self._of(tensor.inputs[1], stored=True)
        columns, position = self._labels(labels, self.sizes.known[tensor.shape[-1]])
        (levels, sizes), batch = self._levels(labels.inputs[2:]), weights.axes[: -1 if by_column else None]
        term = np.where(position < 0, 0, weights[(*batch, *columns) if by_column else batch])
        self._add_each_row(tensor, (*batch, *levels, *columns, position), term, sizes)

    # Distances and moments

    def _columns(self, record: Tensor) -> moments.Feature:
        columns = self._of(record.inputs[0], stored=True)
        return moments.Feature(columns.shape[0], columns.__getitem__) if columns.shape else _single(columns[()])

    def _distance(self, tensor: Tensor) -> Values:
        (record, _), mean, scale = tensor.operands
        axes, x = self._axes(mean, scale), self._columns(record)
        batch, inner = list(axes.values())[: len(tensor.shape) - 1], list(axes)[len(tensor.shape) - 1 :]
        last, factor = axes[inner[-1]], self._reader(scale)(axes)
        gap = x.at(last) - self._reader(mean)(axes | {inner[0]: last})
        if len(inner) == 1:
            return self.draft.define(batch, factor * gap * gap, last)
        is_lower = scale.tensor.operation == op.Matrix("whitener") and list(scale.labels[-2:]) == inner
        return moments.whitened(self.draft, batch, (axes[inner[0]], last), gap, factor, is_lower)

    def _moments(self, tensor: Tensor) -> None:
        if isinstance(tensor.operation, op.Moments):
            axes = self._axes(*tensor.operands)
            batch = [axes.get(label) or Axis(1) for label in range(tensor.operation.batch)]
            weight = self._reader(tensor.operands[0], stored=True)(axes)
            features = [self._feature(operand, axes, len(batch)) for operand in tensor.operands[1:]]
        else:
            record, weights = tensor.inputs[0], self._of(tensor.inputs[1], stored=True)
            batch, features = list(weights.axes), [self._columns(record)]
            weight = weights[tuple(batch)]
            if record.operation == op.Columns(crossed=False):
                batch.append(Axis(features[0].size))
                features = [_single(features[0].at(batch[-1]))]
        outputs, end = moments.Moments(self.draft, batch, weight, features).outputs, 1 + len(features)
        self.results[tensor] = lambda made: Moments(
            made[outputs[0]], [made[own] for own in outputs[1:end]], [made[own] for own in outputs[end:]]
        )

    def _feature(self, operand: Operand, axes: Mapping[int, Axis], rows: int) -> moments.Feature:
        read, own = self._reader(operand, stored=True), [label for label in operand.labels if label > rows]
        return moments.Feature(axes[own[0]].size, lambda f: read({**axes, own[0]: f})) if own else _single(read(axes))


def _whole(tensor: Tensor) -> Operand:
    return Operand(tensor, tensor.labels)


def _single(value: Scalar) -> moments.Feature:
    return moments.Feature(1, lambda _: value)


def _chosen(position: Any, first: Any, *others: Any) -> Any:
    for at, option in enumerate(others, 1):
        first = np.where(position == at, option, first)
    return first
