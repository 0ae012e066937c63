"""A loop's tensors as entries of its routine's arrays: how each is read, and how its results are handed back."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from sympy import Expr

from emdsl.codegen.llvm.drafts import Draft, Values
from emdsl.codegen.llvm.loops import Array, Axis, Index
from emdsl.codegen.llvm.partition import Sizes
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.program import Operand, Tensor, label_sizes

DTYPES = {op.Type.REAL: float, op.Type.POSITION: int, op.Type.TRUTH: bool}
Reader = Callable[[Mapping[int, Index]], Any]  # an entry, from the index for each label but that of the rows


class Operands:
    """The tensors of one loop. Its rows are whatever it runs over, perhaps groups; no shape here has their axis."""

    def __init__(self, unit: Expr, sizes: Sizes) -> None:
        self.unit, self.known, self.draft = unit, sizes.known, Draft()
        self.values: dict[Tensor, Values] = {}
        self.inputs: list[tuple[Tensor, int | None]] = []  # each with the axis of its rows
        self.lengths: list[Tensor] = []  # that tell the sizes which the outputs leave open
        self.results: dict[Tensor, Callable[[Mapping[Array, np.ndarray]], Any]] = {}  # from the routine's outputs

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(self.known[size] for size in tensor.shape if size != self.unit)

    def row_axis(self, tensor: Tensor) -> int | None:
        """Returns the position of the rows' axis, counted from the end, if the tensor has one."""
        return tensor.shape.index(self.unit) - len(tensor.shape) if self.unit in tensor.shape else None

    def axes(self, *operands: Operand) -> dict[int, Axis]:
        """Returns a new axis for each of the operands' labels but the rows', in the labels' order."""
        sizes = label_sizes(operands)
        return {label: Axis(self.known[sizes[label]]) for label in sorted(sizes) if sizes[label] != self.unit}

    def _labels(self, operand: Operand) -> list[int]:
        return [label for label, size in zip(operand.labels, operand.tensor.shape) if size != self.unit]

    def of(self, tensor: Tensor) -> Values:
        """Returns the tensor's values. A tensor that the loop has not worked out becomes an input."""
        if isinstance(tensor.operation, op.Number):
            return Values((), partial(float, tensor.operation.value), is_stored=True)
        if tensor not in self.values:
            self.inputs.append((tensor, axis := self.row_axis(tensor)))
            self.values[tensor] = Values.of(self.draft.input(self.shape(tensor), has_rows=axis is not None))
        return self.values[tensor]

    def stored(self, tensor: Tensor) -> Values:
        self.values[tensor] = self.draft.stored(self.of(tensor))
        return self.values[tensor]

    def table(self, tensor: Tensor) -> Array:
        """Returns an input that holds the whole tensor, whatever its sizes."""
        self.inputs.append((tensor, None))
        return self.draft.input([self.known.get(size) for size in tensor.shape])

    def reader(self, operand: Operand, *, stored: bool = False) -> Reader:
        values, labels = (self.stored if stored else self.of)(operand.tensor), self._labels(operand)
        return lambda index: values[tuple(index[label] for label in labels)]

    def readers(self, tensor: Tensor, operands: Sequence[Operand]) -> list[Reader]:
        """Returns a reader for each operand. One that lacks an axis is stored, to save repeating its work along it."""
        every = self.axes(tensor.as_operand, *operands)
        return [self.reader(operand, stored=len(self.axes(operand)) < len(every)) for operand in operands]

    def formula(self, tensor: Tensor, read: Reader, *, is_stored: bool = False) -> Values:
        labels = self._labels(tensor.as_operand)
        return Values(self.shape(tensor), lambda *index: read(dict(zip(labels, index))), is_stored)

    def deliver(self, tensor: Tensor) -> None:
        array, axis, dtype = self.draft.deliver(self.values[tensor]), self.row_axis(tensor), DTYPES[tensor.type]
        self.results[tensor] = lambda computed: np.moveaxis(computed[array], -1, axis or -1).astype(dtype, copy=False)

    def total(self, tensor: Tensor, lengths: Sequence[Tensor] = ()) -> Array:
        """Returns an output that adds up over the tiles. `lengths` give its open sizes, in their order."""
        array = self.draft.output([self.known.get(size) for size in tensor.shape])
        self.lengths += lengths
        self.results[tensor] = lambda computed: computed[array][()]
        return array
