"""Builds one function from values whose axes are known by their indices. What is asked for twice is built once."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from sympy import Expr

from emdsl.algebra.symbols import ROW, TABLE, Index, independent, innermost, ordered
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.program import Function, Operand, Results, Tensor

Axes = tuple[Index, ...]
BY_BLOCK = (op.Source.CELLS, op.Source.ROWS, op.Source.ASSIGNED)
KEEP_THEIR_TYPE = (op.Named, op.Arrange, op.Repeat, op.Slice, op.Take)


@dataclass(frozen=True)
class Value:
    tensor: Tensor
    axes: Axes = ()

    def __post_init__(self) -> None:
        assert len(self.axes) == len(self.tensor.shape), f"{self.axes} do not fit {self.tensor}"


def placeholders(shape: Sequence[Expr]) -> Axes:
    return tuple(Index(f"#axis{at}", size) for at, size in enumerate(shape))


def common_axes(values: Sequence[Value]) -> Axes:
    """Returns the axes of a result of these values. Levels drop out beside rows, as groups do beside inner ones."""
    axes = independent(axis for value in values for axis in value.axes)
    return next((value.axes for value in values if set(value.axes) == axes), ordered(axes))


class Builder:
    """A function's tensors so far. `size` makes a size a tensor; `level` gives each unit's position along an index."""

    def __init__(self, size: Callable[[Expr], Value], level: Callable[[Index, Index], Value]) -> None:
        self.size, self.level = size, level
        self.tensors: list[Tensor] = []
        self.hints: dict[Tensor, str] = {}
        self._built: dict[tuple[op.Operation, tuple[Operand, ...], int], Tensor] = {}
        self._named: dict[Tensor, Tensor] = {}

    def function(self, *stages: Results) -> Function:
        return Function(tensors=tuple(self.tensors), stages=stages, hints=self.hints)

    def tensor(
        self, operation: op.Operation, *operands: Operand, shape: Sequence[Expr] = (), type: op.Type | None = None
    ) -> Tensor:
        key = (operation, operands, len(shape))
        if key not in self._built:
            kept = operands[0].tensor.type if isinstance(operation, KEEP_THEIR_TYPE) else operation.type
            is_input = isinstance(operation, op.Read) and operation.source in BY_BLOCK
            self._built[key] = Tensor(
                operation=operation,
                operands=operands,
                type=type or kept,
                shape=tuple(shape),
                on_rows=is_input or any(operand.tensor.on_rows for operand in operands),
            )
            self.tensors.append(self._built[key])
        return self._named.get(self._built[key], self._built[key])

    def apply(
        self,
        operation: op.Operation,
        *operands: Value | Tensor,
        axes: Sequence[Index] = (),
        inner: Sequence[Index] = (),
    ) -> Value:
        """Returns a value with `axes`. Of the axes used up, `inner` are labelled first. A bare tensor shares none."""
        labels: dict[object, int] = {axis: label for label, axis in enumerate((*axes, *inner))}
        labelled = []
        for at, operand in enumerate(operands):
            tensor = operand.tensor if isinstance(operand, Value) else operand
            operand_axes = operand.axes if isinstance(operand, Value) else [(at, label) for label in tensor.labels]
            labelled.append(Operand(tensor, tuple(labels.setdefault(axis, len(labels)) for axis in operand_axes)))
        return Value(self.tensor(operation, *labelled, shape=[axis.size for axis in axes]), tuple(axes))

    def number(self, value: float) -> Value:
        return self.apply(op.Number(float(value)))

    def named(self, tensor: Tensor, *names: str, comment: str = "", is_param: bool = False) -> Tensor:
        operation = op.Named(names=names, comment=comment, is_param=is_param)
        named = self.tensor(operation, tensor.as_operand, shape=tensor.shape)
        if tensor.operands and not tensor.is_view and not is_param:
            self._named[tensor] = named  # whoever builds the same again gets it by its name
        return named

    def part(
        self, whole: Tensor, part: op.Item | op.Field, shape: Sequence[Expr] = (), type: op.Type = op.Type.REAL
    ) -> Tensor:
        assert whole.type == (op.Type.TUPLE if isinstance(part, op.Item) else op.Type.RECORD)
        return self.tensor(part, Operand(whole, ()), shape=shape, type=type)

    def hinted(self, value: Value, hint: str) -> Value:
        if hint:
            self.hints[value.tensor] = hint
        return value

    def sliced(self, tensor: Tensor, at: Sequence[int | None]) -> Tensor:
        axes = placeholders(tensor.shape)
        kept = [axis for axis, position in zip(axes, at, strict=True) if position is None]
        if len(kept) == len(axes):
            return tensor
        return self.apply(op.Slice(tuple(at)), Value(tensor, axes), axes=kept).tensor

    def by_unit(self, value: Value, unit: Index | None = ROW) -> Value:
        """Each row takes the entry of its own level, or each group that of the group which holds it."""
        if unit not in (None, TABLE) and TABLE in value.axes:  # a block has one table, so nothing need be copied
            at = [0 if axis == TABLE else None for axis in value.axes]
            value = Value(self.sliced(value.tensor, at), tuple(axis for axis in value.axes if axis != TABLE))
        levels = [axis for axis in value.axes if unit is not None and axis.follows(unit)]
        if unit is None or not levels:
            return value
        rest = [axis for axis in value.axes if axis not in (*levels, unit)]
        if unit in value.axes:
            levels.append(unit)
        positions = [self.level(axis, unit) for axis in levels]
        along_unit = Index("#unit", unit.size)
        value = Value(value.tensor, tuple(along_unit if axis == unit else axis for axis in value.axes))
        inner = [along_unit if axis == unit else axis for axis in levels]
        return self.apply(op.Take(), value, *positions, axes=(*rest, unit), inner=inner)

    def position(self, number: Value, first: int = 1) -> Value:
        """Converts a number that counts from `first` to a position."""
        shifted = self.map(op.Arithmetic.SUBTRACT, number, self.number(first)) if first else number
        return self.map(op.Arithmetic.POSITION, shifted)

    def at(self, value: Value, axes: Sequence[Index]) -> Value:
        """The value with exactly these axes, repeated along those that it lacks."""
        value = self.by_unit(value, innermost(axes))
        assert set(value.axes) <= set(axes), f"{value.axes} do not fit {axes}"
        if value.axes == tuple(axes):
            return value
        if set(value.axes) == set(axes):
            return self.apply(op.Arrange(), value, axes=axes)
        return self.apply(op.Repeat(), value, *(self.size(axis.size) for axis in axes), axes=axes)

    def lined_up(self, values: Sequence[Value]) -> tuple[list[Value], Axes]:
        axes = common_axes(values)
        return [self.by_unit(value, innermost(axes)) for value in values], axes

    def map(self, function: op.Arithmetic | type, *values: Value) -> Value:
        operands, axes = self.lined_up(values)
        return self.apply(op.Map(function), *operands, axes=axes)

    def summed(self, value: Value, indices: Collection[Index]) -> Value:
        kept = [axis for axis in value.axes if axis not in indices]
        return self.apply(op.Sum(), value, axes=kept) if len(kept) < len(value.axes) else value
