"""Loops over arrays of known sizes. A routine runs them on one tile of a block's rows after another.

The sums over d of beta[k, d] x[d], one for each class and row, are

    Assign(predictor[k], beta[k, d] * x[d], over=(k, ROWS), summed=(d,))

Rows have no index. An entry of an array that has rows is that of the rows at hand.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from emdsl.codegen.llvm.scalars import Scalar

LANES = 8  # rows that are taken together: one line of the cache, and one to four of the processor's vectors


@dataclass(frozen=True, eq=False)
class Axis:
    size: int


ROWS = Axis(0)  # of the tile, LANES at a time
EACH_ROW = Axis(0)  # one at a time, for what depends on their order or on positions that they hold
EACH_ROW_BACKWARDS = Axis(0)


class Span(Enum):
    """The rows for which an entry holds a number."""

    NONE = auto()
    LANES = auto()  # those at hand
    TILE = auto()
    BLOCK = auto()  # the caller's array, with the rows along a further, last axis


@dataclass(frozen=True, eq=False)
class Array:
    """An array of floats. Only one of the caller's that spans the block may have another type."""

    shape: tuple[int | None, ...]  # None where each block has its own size
    span: Span = Span.NONE

    def __getitem__(self, index: "Index | tuple[Index, ...]") -> "Entry":
        entry = Entry(self, index if isinstance(index, tuple) else (index,))
        assert len(entry.index) == len(self.shape)
        return entry

    @property
    def is_strided(self) -> bool:
        """Whether the array's layout is known only when the routine is called."""
        return self.span is Span.BLOCK or None in self.shape


Index = Axis | int | Scalar  # a scalar is a position that the data give, and is kept within the array


@dataclass(frozen=True, eq=False)
class Entry(Scalar):
    array: Array
    index: tuple[Index, ...]

    @property
    def parts(self) -> tuple[Scalar, ...]:
        return tuple(at for at in self.index if isinstance(at, Scalar))

    @cached_property
    def axes(self) -> frozenset[Axis]:
        direct = [at for at in self.index if isinstance(at, Axis)] + [ROWS] * (self.array.span is not Span.NONE)
        return frozenset(direct).union(*(part.axes for part in self.parts))


@dataclass(frozen=True, eq=False)
class Assign:
    """An assignment for each value of the axes `over`, in any order. ROWS is last among them, or is alone `summed`.

    A sum over ROWS must be zero where every array of the tile is, as they are beyond the block's last row.
    """

    target: Entry
    value: Scalar
    over: tuple[Axis, ...] = ()
    summed: tuple[Axis, ...] = ()
    is_largest: bool = False  # of the terms, and not their sum
    adds: bool = False  # to what the target holds
    triangle: tuple[Axis, Axis] | None = None  # i and j, where only j <= i matters


@dataclass(frozen=True, eq=False)
class For:
    axes: tuple[Axis, ...]
    body: tuple["Statement", ...]


@dataclass(frozen=True, eq=False)
class Fetch:
    """Brings a tile of the caller's array, however that is stored, into the cache as floats."""

    tile: Array
    source: Array


Statement = Assign | For | Fetch


@dataclass(frozen=True, eq=False, kw_only=True)
class Routine:
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]  # those without rows begin as zeros
    each_tile: tuple[Statement, ...]
    before: tuple[Statement, ...] = ()
    is_backwards: bool = False


def axes_of(array: Array) -> tuple[Axis, ...]:
    return tuple(Axis(size or 0) for size in array.shape)
