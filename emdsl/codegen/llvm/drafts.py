"""A routine while it is being written, and the values that it has so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from emdsl.codegen.llvm.loops import (
    EACH_ROW,
    ROWS,
    Array,
    Assign,
    Axis,
    Fetch,
    For,
    Index,
    Routine,
    Span,
    Statement,
    axes_of,
)
from emdsl.codegen.llvm.scalars import Scalar, as_scalar

Formula = Callable[..., Any]  # of one index for each axis but the rows'


@dataclass(frozen=True)
class Values:
    """A tensor within a loop: stored, or worked out wherever it is read."""

    shape: tuple[int, ...]
    formula: Formula
    is_stored: bool = False

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Any:
        return as_scalar(self.formula(*(index if isinstance(index, tuple) else (index,))))

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(map(Axis, self.shape))

    @classmethod
    def of(cls, array: Array) -> "Values":
        return cls(tuple(size or 0 for size in array.shape), lambda *index: array[index], is_stored=True)


def shape_along(axes: Sequence[Axis]) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


@dataclass
class Draft:
    inputs: list[Array] = field(default_factory=list)
    outputs: list[Array] = field(default_factory=list)
    before: list[Statement] = field(default_factory=list)
    each_tile: list[Statement] = field(default_factory=list)
    each_row: list[Statement] = field(default_factory=list)  # at the end of a tile, where their waits overlap

    def routine(self, is_backwards: bool = False) -> Routine:
        by_row = [For((EACH_ROW,), tuple(self.each_row))] if self.each_row else []
        return Routine(
            inputs=tuple(self.inputs),
            outputs=tuple(self.outputs),
            before=tuple(self.before),
            each_tile=(*self.each_tile, *by_row),
            is_backwards=is_backwards,
        )

    def write(self, *statements: Statement) -> None:
        self.each_tile += statements

    def input(self, shape: Sequence[int | None], *, has_rows: bool = False) -> Array:
        self.inputs.append(source := Array(tuple(shape), Span.BLOCK if has_rows else Span.NONE))
        if not has_rows:
            return source
        self.write(Fetch(tile := Array(source.shape, Span.TILE), source))
        return tile

    def output(self, shape: Sequence[int | None]) -> Array:
        self.outputs.append(array := Array(tuple(shape)))
        return array

    def deliver(self, values: Values) -> Array:
        """Writes the values to a new output that has rows."""
        self.outputs.append(array := Array(values.shape, Span.BLOCK))
        axes = axes_of(array)
        self.write(Assign(array[axes], values[axes], over=(*axes, ROWS)))
        return array

    def define(self, axes: Sequence[Axis], value: Scalar, *summed: Axis, is_largest: bool = False) -> Values:
        """Stores the value, summed over any axes given, for each row of the tile."""
        array = Array(shape_along(axes), Span.TILE)
        self.write(Assign(array[tuple(axes)], value, over=(*axes, ROWS), summed=summed, is_largest=is_largest))
        return Values.of(array)

    def stored(self, values: Values) -> Values:
        axes = values.axes
        return values if values.is_stored else self.define(axes, values[axes])
