"""Which tensors share a loop over the rows, or over the groups, and which are left to NumPy.

A loop ends where something needs all its rows: a sum over them, a table to look up in, or a function that only NumPy
has. So a mixture is one loop, and a mixed model is one over rows, one over groups, and one over rows again.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from sympy import Expr

from emdsl.algebra.symbols import ROW
from emdsl.codegen.llvm.functions import applied
from emdsl.codegen.llvm.loops import Array
from emdsl.codegen.llvm.operations import OnChain
from emdsl.codegen.llvm.scalars import Constant, Scalar
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.program import Tensor

MAX_MATRIX = 6  # rows of a matrix whose factors are written out. Beyond, LAPACK's overhead no longer matters
ROW_BY_ROW = (op.Repeat, op.Stack, op.Choose, op.LogSumExp, op.Distance, op.LookUp)
TOTALS = (op.SumByLevel, op.SumByGroup, op.Count, op.Moments, op.ColumnMoments)
GROUP_OF_ROW = Tensor(
    operation=op.Read(op.Source.ROWS, "group"), operands=(), type=op.Type.POSITION, shape=(ROW.size,), on_rows=True
)


@dataclass(frozen=True, kw_only=True)
class Sizes:
    known: dict[Expr, int]  # all but those that each block has for itself
    units: Collection[Expr]  # of the rows, and of the groups

    def open(self, tensor: Tensor) -> list[Expr]:
        return [size for size in tensor.shape if size not in self.known]

    def is_total(self, tensor: Tensor) -> bool:
        """Whether the tensor is complete only at the end of its loop."""
        return isinstance(tensor.operation, TOTALS) or isinstance(tensor.operation, op.Sum) and not self.open(tensor)


@dataclass(frozen=True, eq=False, kw_only=True)
class Loop:
    unit: Expr
    tensors: tuple[Tensor, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


def sources(tensor: Tensor) -> list[Tensor]:
    """Returns what a loop reads for the tensor: not records made ready for NumPy, nor a start's classes."""
    match tensor.operation:
        case op.Distance() | op.ColumnMoments() | op.LookUp() | op.Count():
            return [*tensor.inputs[0].inputs, *tensor.inputs[1:]]
        case op.Normalise():
            return tensor.inputs[:1]
        case op.SumByGroup():
            return [*tensor.inputs, GROUP_OF_ROW]
    return tensor.inputs


class Partition:
    """A function as `steps`: loops, and tensors for NumPy, in an order in which they can run."""

    def __init__(self, results: Collection[Tensor], tensors: Iterable[Tensor], sizes: Sizes) -> None:
        self.sizes = sizes
        self.units: dict[Tensor, Expr] = {}  # of those that a loop works out
        self.rounds: dict[Tensor, int] = {}  # in each, NumPy goes first
        for tensor in (GROUP_OF_ROW, *tensors):
            if (unit := self._unit(tensor)) is not None:
                self.units[tensor] = unit
            self.rounds[tensor] = max((self._ready(source, tensor) for source in self._sources(tensor)), default=0)
            if isinstance(tensor.operation, OnChain):  # a loop goes one way, so the way back has the odd rounds
                self.rounds[tensor] += self.rounds[tensor] % 2 != tensor.operation.is_backwards
        places, wanted, leaving = defaultdict[tuple, list[Tensor]](list), set(results), set(results)
        for tensor in (tensor for tensor in reversed(self.rounds) if tensor in wanted):
            places[self._place(tensor)].append(tensor)
            wanted.update(self._sources(tensor))
            leaving.update(source for source in self._sources(tensor) if self._place(source) != self._place(tensor))
        self.steps: list[Tensor | Loop] = []
        for (_, unit), members in sorted(places.items(), key=lambda place: (place[0][0], str(place[0][1] or ""))):
            self.steps += members[::-1] if unit is None else [_loop(unit, members[::-1], leaving)]

    def _sources(self, tensor: Tensor) -> list[Tensor]:
        return sources(tensor) if tensor in self.units else tensor.inputs

    def _place(self, tensor: Tensor) -> tuple[int, Expr | None]:
        return self.rounds[tensor], self.units.get(tensor)

    def _ready(self, source: Tensor, reader: Tensor) -> int:
        """Returns the first round in which `reader` can read `source`."""
        is_table = isinstance(reader.operation, op.Take) and source is reader.inputs[0]
        is_at_hand = self.units.get(reader) == self.units.get(source) and not (is_table or self.sizes.is_total(source))
        return self.rounds[source] + (source in self.units and not is_at_hand)

    def _unit(self, tensor: Tensor) -> Expr | None:
        """Returns the size of the unit that a loop would run over to work the tensor out, if a loop can."""
        match tensor.operation:
            case op.Item() | op.Slice() | op.Arrange():
                return None if self.sizes.is_total(tensor.inputs[0]) else self.units.get(tensor.inputs[0])
            case op.Take():
                has_open_batch = any(label in tensor.labels for label in self._open_labels(tensor)[0])
                return None if has_open_batch else self._shared([tensor, *tensor.inputs[1:]])
            case op.SumByLevel():
                return ROW.size if tensor.inputs[1].shape == (ROW.size,) else None
            case op.LookUp() | op.Count() | op.SumByGroup() | OnChain():
                return ROW.size
            case op.Moments(levels=levels) if levels:
                return ROW.size
            case op.Normalise():
                return self._shared(tensor.inputs[:1])
            case op.ColumnMoments():
                return self._shared(sources(tensor))
        if not self._has_formula(tensor) or not any(map(self.sizes.open, sources(tensor))):
            return None
        is_one_axis = len({label for labels in self._open_labels(tensor) for label in labels}) <= 1
        return self._shared([tensor, *sources(tensor)]) if is_one_axis else None

    def _open_labels(self, tensor: Tensor) -> list[list[int]]:
        known = self.sizes.known
        return [
            [at for at, size in zip(labels, source.shape) if size not in known] for source, labels in tensor.operands
        ]

    def _shared(self, tensors: list[Tensor]) -> Expr | None:
        """Returns the unit that is the only open size of these tensors, if there is one."""
        open_shapes = {shape for tensor in tensors if (shape := tuple(self.sizes.open(tensor)))}
        return next((unit for unit in self.sizes.units if open_shapes == {(unit,)}), None)

    def _has_formula(self, tensor: Tensor) -> bool:
        match tensor.operation:
            case op.Map(function):
                try:
                    applied(function, [_stand_in(source) for source in tensor.inputs])
                except TypeError:
                    return False
                return True
            case op.Matrix():
                return self.sizes.known.get(tensor.inputs[0].shape[-1], MAX_MATRIX + 1) <= MAX_MATRIX
        return isinstance(tensor.operation, (op.Sum, op.Moments, *ROW_BY_ROW))


def _stand_in(tensor: Tensor) -> Scalar:
    return Constant(tensor.operation.value) if isinstance(tensor.operation, op.Number) else Array(())[()]


def _loop(unit: Expr, tensors: list[Tensor], leaving: Collection[Tensor]) -> Loop:
    inside = set(tensors)
    inputs = dict.fromkeys(source for tensor in tensors for source in sources(tensor) if source not in inside)
    outputs = (tensor for tensor in tensors if tensor in leaving)
    return Loop(unit=unit, tensors=tuple(tensors), inputs=tuple(inputs), outputs=tuple(outputs))
