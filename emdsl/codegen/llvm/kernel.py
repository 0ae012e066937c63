"""One loop, ready to be called with the values of its inputs."""

from typing import Any

import numpy as np

from emdsl.codegen.llvm.machine import Runner
from emdsl.codegen.llvm.operations import OnChain
from emdsl.codegen.llvm.packing import narrowed
from emdsl.codegen.llvm.partition import Loop, Sizes
from emdsl.codegen.llvm.tiling import tiled
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.program import Tensor

MANY_COLUMNS = 16  # from here on, reading a variable can take as long as computing with it


class Kernel:
    def __init__(self, loop: Loop, sizes: Sizes) -> None:
        self.loop, self.operands = loop, tiled(loop, sizes)
        is_backwards = any(
            isinstance(tensor.operation, OnChain) and tensor.operation.is_backwards for tensor in loop.tensors
        )
        self.runner = Runner(self.operands.draft.routine(is_backwards))
        self.wide = [tensor for tensor in loop.inputs if _columns(tensor, sizes) >= MANY_COLUMNS]

    def __call__(self, *values: Any) -> list[Any]:
        operands, given = self.operands, dict(zip(self.loop.inputs, values))
        given |= {tensor: narrowed(given[tensor], self) for tensor in self.wide}
        inputs = [
            given[tensor] if axis in (None, -1) else np.moveaxis(given[tensor], axis or 0, -1)
            for tensor, axis in operands.inputs
        ]
        rows = next(array.shape[-1] for array, (_, axis) in zip(inputs, operands.inputs) if axis is not None)
        lengths = [len(given[tensor]) if tensor.shape else int(given[tensor]) for tensor in operands.lengths]
        computed = dict(zip(self.runner.routine.outputs, self.runner(inputs, rows, lengths)))
        return [operands.results[tensor](computed) for tensor in self.loop.outputs]


def _columns(tensor: Tensor, sizes: Sizes) -> int:
    is_cells = isinstance(tensor.operation, op.Read) and tensor.operation.source is op.Source.CELLS
    return sizes.known.get(tensor.shape[0], 1) if is_cells else 0
