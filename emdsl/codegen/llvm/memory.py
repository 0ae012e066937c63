"""Where a routine's arrays lie, and how many rows a tile has.

The caller passes the number of rows, the address of some working memory, and that of each input and output.
That of a strided array is followed by its strides in bytes, and then by its sizes.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from emdsl.codegen.llvm.instructions import Writer
from emdsl.codegen.llvm.loops import LANES, Array, Assign, Entry, Fetch, For, Routine, Span, Statement
from emdsl.codegen.llvm.scalars import walk

FLOAT, LINE = 8, 64  # bytes
# With fewer rows in a tile, adding up each sum's lanes takes much of the time. More gain nothing.
TILE_ROWS, MAX_TILE_BYTES = 256, 8_000_000
MAX_IN_REGISTERS = 32  # entries of an array that LLVM may take apart into variables


@dataclass(frozen=True, kw_only=True)
class Layout:
    base: str
    strides: tuple[int | str, ...]
    sizes: tuple[int | str, ...]
    row_stride: int | str = FLOAT


def arrays_in(statements: Iterable[Statement]) -> Iterator[Array]:
    for statement in statements:
        match statement:
            case For():
                yield from arrays_in(statement.body)
            case Fetch():
                yield statement.tile
            case Assign():
                parts = itertools.chain(walk(statement.target), walk(statement.value))
                yield from (part.array for part in parts if isinstance(part, Entry))


def table(arrays: Iterable[tuple[Array, np.ndarray]], rows: int, working: np.ndarray) -> list[int]:
    numbers = [rows, -(-working.ctypes.data // LINE) * LINE]
    for array, values in arrays:
        numbers += (values.ctypes.data, *values.strides, *values.shape) if array.is_strided else (values.ctypes.data,)
    return numbers


def aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Returns an array of zeros that starts at the start of a cache line."""
    room = np.zeros(math.prod(shape) + LINE // FLOAT)
    return room[-room.ctypes.data % LINE // FLOAT :][: math.prod(shape)].reshape(shape)


def _entries(array: Array) -> int:
    return math.prod(size or 0 for size in array.shape)


class Memory:
    def __init__(self, routine: Routine, writer: Writer) -> None:
        self.writer, self.bytes = writer, LINE
        self.rows, self.working = self.writer.argument("i64"), self.writer.argument("ptr")
        self.layouts = {array: self._given(array) for array in (*routine.inputs, *routine.outputs)}
        statements = (*routine.before, *routine.each_tile)
        temporaries = [array for array in dict.fromkeys(arrays_in(statements)) if array not in self.layouts]
        a_row = FLOAT * sum(_entries(array) for array in temporaries if array.span is Span.TILE)
        self.tile = 2 * LANES * max(1, min(TILE_ROWS, MAX_TILE_BYTES // max(a_row, 1)) // (2 * LANES))
        self.layouts |= {array: self._temporary(array) for array in temporaries}

    def _given(self, array: Array) -> Layout:
        base, count = self.writer.argument("ptr"), len(array.shape)
        if not array.is_strided:
            return _packed(array, base, FLOAT)
        strides, sizes = (
            [self.writer.argument("i64") for _ in range(count + (array.span is Span.BLOCK))] for _ in range(2)
        )
        return Layout(base=base, strides=tuple(strides[:count]), sizes=tuple(sizes[:count]), row_stride=strides[-1])

    def _temporary(self, array: Array) -> Layout:
        # Entries lie an odd number of lines apart, so that they do not compete for the same few places in the cache.
        step = FLOAT * {Span.NONE: 1, Span.LANES: LANES, Span.TILE: self.tile + LANES}[array.span]
        if array.span is Span.NONE and _entries(array) <= MAX_IN_REGISTERS:
            return _packed(array, self.writer.room(f"[{_entries(array)} x double]"), step)
        base = self.writer.moved(self.working, self.bytes - LINE)
        self.bytes += math.ceil(_entries(array) * step / LINE) * LINE
        return _packed(array, base, step)


def _packed(array: Array, base: str, step: int) -> Layout:
    sizes = tuple(size or 0 for size in array.shape)
    return Layout(base=base, strides=tuple(step * math.prod(sizes[at + 1 :]) for at in range(len(sizes))), sizes=sizes)
