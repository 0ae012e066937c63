"""A function of a block, put into the form that makes the fewest and quickest loops.

The E-step is written into it where it read a posterior, so that none is stored. A chain becomes a way forward and a way
back, and sums over columns of labels become look-ups of their packed patterns.
"""

from typing import Any

import numpy as np
from sympy import Expr

from emdsl.algebra.symbols import ROW
from emdsl.codegen.llvm import chains, packing
from emdsl.codegen.llvm.operations import InPython, OnChain
from emdsl.codegen.llvm.partition import Sizes
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.program import Function, Operand, Tensor, label_sizes
from emdsl.language.model.ir import Model
from emdsl.numerics.chains import SAFE_TO_SCALE

MANY_COLUMNS = 10  # binary ones. Fewer are multiplied as quickly as they are looked up


class Unsafe(Exception):
    """Some transition of this block is too improbable for a chain's probabilities to be scaled."""


def _if_safe(log_transition: np.ndarray) -> np.ndarray:
    if not log_transition.min() > SAFE_TO_SCALE:
        raise Unsafe
    return log_transition


class Rewriter:
    """Maps each tensor to a `new` one. In these, all that is read as a posterior is the E-step's parameters."""

    def __init__(self, e_step: Function, model: Model, sizes: Sizes, ring: chains.Ring) -> None:
        self.sizes, self.ring, self.built = sizes, ring, dict[tuple, Tensor]()
        supports = {variable.name: variable.law.support for variable in model.observed if variable.law}
        self.binary = {
            name for name, support in supports.items() if support.whole and (support.low, support.high) == (0, 1)
        }
        self.new: dict[Tensor, Tensor] = {}
        self.posteriors = e_step.stages[0]
        self.add(e_step, is_e_step=True)

    @property
    def tensors(self) -> list[Tensor]:
        return list(self.built.values())

    def add(self, function: Function, *, is_e_step: bool = False) -> None:
        for old in function.tensors:
            match old.operation:
                case op.Read(op.Source.PARAM, name) if is_e_step:
                    self.new[old] = self._made(op.Read(op.Source.POSTERIOR, name), shape=old.shape)
                case op.Read(op.Source.POSTERIOR, name) if name in self.posteriors:
                    self.new[old] = self.new[self.posteriors[name]]
                case op.Named():
                    self.new[old] = self.new[old.inputs[0]]
                case _:
                    operands = (Operand(self.new[source], labels) for source, labels in old.operands)
                    tensor = self._made(old.operation, *operands, shape=old.shape, type=old.type)
                    self.new[old] = self._quicker(tensor) or tensor

    def _made(
        self,
        operation: op.Operation,
        *parts: Operand | Tensor,
        shape: tuple[Expr, ...] = (),
        type: op.Type | None = None,
    ) -> Tensor:
        operands = tuple(part if isinstance(part, Operand) else part.as_operand for part in parts)
        tensor = Tensor(operation=operation, operands=operands, type=type or operation.type, shape=shape, on_rows=True)
        return self.built.setdefault((operation, operands, len(shape)), tensor)

    def _called(self, function: Any, *operands: Tensor, by: tuple = (), shape: tuple[Expr, ...] = ()) -> Tensor:
        """Returns a call of a Python function. It needs a shape only if a loop may read the result."""
        return self._made(InPython(function, by), *operands, shape=shape)

    def _quicker(self, tensor: Tensor) -> Tensor | None:
        match tensor.operation:
            case op.Field(name) if isinstance(tensor.inputs[0].operation, op.ForwardBackward):
                return self._of_chain(name, tensor.shape, *tensor.inputs[0].inputs[:3])
            case op.LookUp(adds_columns=True) | op.Count(by_column=False):
                return self._of_labels(tensor)
            case op.Sum() if len(tensor.operands) == 2:
                return self._of_binary(tensor, *tensor.operands) or self._of_binary(tensor, *tensor.operands[::-1])
        return None

    def _of_chain(self, field: str, shape: tuple[Expr, ...], logs: Tensor, transition: Tensor, first: Tensor) -> Tensor:
        def item(whole: Tensor, position: int, shape: tuple[Expr, ...] = logs.shape) -> Tensor:
            return self._made(op.Item(position), whole, shape=shape)

        def rolled(tensor: Tensor, steps: int) -> Tensor:
            if ROW.size not in tensor.shape:
                return tensor
            return self._called(np.roll, tensor, by=(steps, -1), shape=tensor.shape)

        ring = chains.BEST if field == "path" else self.ring
        transition = self._called(_if_safe, transition, shape=transition.shape) if ring is chains.SCALED else transition
        forward = self._made(OnChain(chains.forward, ring), logs, transition, first)
        onward = rolled(transition, -1), rolled(first, -1)
        if field == "evidence":
            return item(forward, 2, shape)
        if field == "path":
            return item(self._made(OnChain(chains.backtrack, ring, True), item(forward, 0), *onward), 0, shape)
        backward = self._made(OnChain(chains.backward, ring, True), item(forward, 0), item(forward, 1), *onward)
        leaving = item(backward, 1, (logs.shape[0], *logs.shape))
        if field == "moves":
            return self._made(op.Sum(), leaving, shape=shape)
        return item(backward, 0) if field == "states" else rolled(leaving, 1)

    def _packed(self, cells: Tensor, labels: int, other: Tensor, shape: tuple[Expr, ...] = ()) -> Tensor:
        """Returns counts of the packed cells if `other` has rows, and else their look-ups in it."""
        by = (packing.Packing(self.sizes.known[cells.shape[0]], labels),)
        patterns = self._called(packing.packed, cells, by=by)
        if ROW.size in other.shape:
            return self._called(packing.counted, patterns, other, by=by, shape=shape)
        return self._called(packing.looked_up, patterns, self._called(packing.spread, other, by=by), by=by, shape=shape)

    def _of_labels(self, tensor: Tensor) -> Tensor | None:
        labels, other = tensor.inputs
        cells, _, *levels = labels.inputs
        count = self.sizes.known[(tensor if ROW.size in other.shape else other).shape[-1]]
        is_packable = len(cells.shape) == 2 and not levels and count <= packing.MAX_LABELS
        return self._packed(cells, count, other, tensor.shape) if is_packable else None

    def _is_binary(self, cells: Tensor) -> bool:
        read = cells.operation
        is_binary = isinstance(read, op.Read) and read.source is op.Source.CELLS and read.name in self.binary
        return is_binary and len(cells.shape) == 2 and self.sizes.known[cells.shape[0]] >= MANY_COLUMNS

    def _of_binary(self, product: Tensor, cells: Operand, other: Operand) -> Tensor | None:
        """Packs binary cells [d, n] times a table [..., d] summed over d, or times weights [..., n] summed over n."""
        if not self._is_binary(cells.tensor):
            return None
        counts = ROW.size in other.tensor.shape
        kept, summed = cells.labels if counts else cells.labels[::-1]
        batch = [label for label in product.labels if label != kept]
        is_matrix_product = kept in product.labels and sorted(other.labels) == [*batch, summed]
        if not is_matrix_product or len(self.sizes.open(other.tensor)) != counts:
            return None
        order = Operand(other.tensor, tuple((*batch, summed).index(label) for label in other.labels))
        sizes = label_sizes((cells, other))
        arranged = self._made(op.Arrange(), order, shape=tuple(sizes[label] for label in (*batch, summed)))
        shape = tuple(sizes[label] for label in (*batch, kept))
        # Tables and counts have an axis for the labels, of which there is one here.
        if counts:
            sums = self._called(np.squeeze, self._packed(cells.tensor, 1, arranged), by=(-1,), shape=shape)
        else:
            sums = self._packed(cells.tensor, 1, self._called(np.expand_dims, arranged, by=(-1,)), shape)
        return self._made(op.Arrange(), Operand(sums, (*batch, kept)), shape=product.shape)
