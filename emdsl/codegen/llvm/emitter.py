"""A routine's loops as instructions. Short loops are written out, and sums advance in blocks."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from emdsl.codegen.llvm.blocking import IN_FLIGHT, Registers, blocking
from emdsl.codegen.llvm.instructions import REAL, TRUTH, WHOLE, Value, Writer, real
from emdsl.codegen.llvm.loops import (
    EACH_ROW,
    EACH_ROW_BACKWARDS,
    LANES,
    ROWS,
    Array,
    Assign,
    Axis,
    Entry,
    Fetch,
    For,
    Index,
    Routine,
    Span,
    Statement,
    axes_of,
)
from emdsl.codegen.llvm.memory import Memory
from emdsl.codegen.llvm.scalars import Call, Constant, Primitive, Scalar, walk

MAX_WRITTEN_OUT = 300  # operations of a loop that is unrolled
SMALL_TRIANGLE = 10  # its blocks are written out, so that those on the diagonal lose their upper halves
STORED_AS = {"f": ("double", ""), "i": ("i{bits}", "sitofp"), "u": ("i{bits}", "uitofp"), "b": ("i8", "uitofp")}


class Place(NamedTuple):
    """A position along an axis: a loop's counter, if there is one, plus an offset."""

    counter: str = ""
    offset: int = 0


class Row(NamedTuple):
    at: str  # the first of those at hand, within the tile
    width: int


class Cell(NamedTuple):
    """One turn of the loops that are open."""

    places: Mapping[Axis, Place]
    row: Row = Row("0", 1)

    def at(self, axis: Axis, place: Place) -> "Cell":
        return self._replace(places={**self.places, axis: place})


Block = list[Cell]  # turns that are made together


class Emitter:
    """Writes a routine's instructions. `dtypes` says how the caller stores the inputs that span the block."""

    def __init__(self, routine: Routine, dtypes: Mapping[Array, np.dtype], registers: Registers) -> None:
        self.writer = writer = Writer()
        self.dtypes, self.registers, self.memory = dtypes, registers, Memory(routine, writer)
        rows, tile, outside = self.memory.rows, self.memory.tile, Cell({})
        self._statements(routine.before, outside)
        with writer.loop(rows, tile) as passed:
            last = writer.count("mul", writer.count("sdiv", writer.count("sub", rows, 1), tile), tile)
            self.start = writer.count("sub", last, passed) if routine.is_backwards else passed
            self.count = writer.count("smin", writer.count("sub", rows, self.start), tile)
            self._statements(routine.each_tile, outside)

    def _statements(self, statements: Iterable[Statement], cell: Cell) -> None:
        for statement in statements:
            with self.writer.scope():
                match statement:
                    case For(axes, body):
                        for (inner,) in self._nest(axes, [cell]):
                            self._statements(body, inner)
                    case Fetch():
                        self._fetch(statement)
                    case Assign():
                        self._assign(statement, cell)

    # Loops

    def _nest(
        self,
        axes: Sequence[Axis],
        block: Block,
        *,
        sizes: Mapping[Axis, int] | None = None,
        triangle: tuple[Axis, Axis] | None = None,
        written_out: bool = False,
        width: int = LANES,
    ) -> Iterator[Block]:
        """Yields once for each copy of the body that is needed, with the loops open around it."""
        if not axes:
            yield block
            return
        axis, *inner = axes
        if axis in (ROWS, EACH_ROW, EACH_ROW_BACKWARDS):
            turns = self._rows(axis, block, width)
        else:
            last = block[-1].places[triangle[0]] if triangle and axis is triangle[1] else Place("", axis.size - 1)
            turns = self._turns(axis, block, (sizes or {}).get(axis, 1), last, written_out)
        for turn in turns:
            yield from self._nest(inner, turn, sizes=sizes, triangle=triangle, written_out=written_out, width=width)

    def _rows(self, axis: Axis, block: Block, width: int) -> Iterator[Block]:
        writer, width = self.writer, width if axis is ROWS else 1
        with writer.loop(self.count, width) as at:
            at = writer.count("sub", writer.count("sub", self.count, 1), at) if axis is EACH_ROW_BACKWARDS else at
            yield [cell._replace(row=Row(at, width)) for cell in block]

    def _turns(self, axis: Axis, block: Block, size: int, last: Place, written_out: bool) -> Iterator[Block]:
        """Loops along the axis in steps of `size`, until `last` is covered."""
        writer, evenly = self.writer, axis.size // size * size

        def widened(counter: str, offsets: range) -> Block:
            return [cell.at(axis, Place(counter, offset)) for cell in block for offset in offsets]

        if not last.counter and (written_out or last.offset < size):
            for start in range(0, last.offset + 1, size):
                yield widened("", range(start, min(start + size, last.offset + 1)))
            return
        stop = writer.count("add", last.counter or 0, last.offset + 1)
        with writer.loop(writer.count("smin", stop, evenly), size) as counter:
            yield widened(counter, range(size))
        if evenly < axis.size:
            with writer.when(writer.count("icmp sgt", stop, evenly)):
                yield widened("", range(evenly, axis.size))

    # Statements

    def _assign(self, statement: Assign, cell: Cell) -> None:
        free, summed = [axis for axis in statement.over if axis is not ROWS], statement.summed
        plan, triangle = blocking(statement, self.registers, cell.row.width), statement.triangle
        length = sum(1 for _ in walk(statement.value)) * math.prod(axis.size or 1 for axis in summed)
        has_rows = ROWS in (*statement.over, *summed)
        is_short = not has_rows and length * math.prod(axis.size for axis in free) <= MAX_WRITTEN_OUT
        is_short |= has_rows and triangle is not None and triangle[0].size <= SMALL_TRIANGLE
        if ROWS in summed:
            self._clear_beyond(statement.value)
        for block in self._nest(free, [cell], sizes=plan.sizes, triangle=triangle, written_out=is_short):
            block = [turn for turn in block if _is_needed(turn, triangle)]
            if has_rows:
                self._hoist(statement.value, block)
            for cells in self._nest(statement.over[len(free) :], block):
                if summed:
                    values = self._sums(statement, cells, plan.width, length * len(cells) <= MAX_WRITTEN_OUT)
                else:
                    values = [self._value(statement.value, turn) for turn in cells]
                for turn, value in zip(cells, values):
                    self._store(statement.target, turn, value, statement.adds)

    def _sums(self, statement: Assign, cells: Block, width: int, is_short: bool) -> list[Value]:
        writer, term, triangle = self.writer, statement.value, statement.triangle
        start = writer.fitted(real(-math.inf if statement.is_largest else -0.0), REAL, width)
        # A long sum that is alone would wait for itself at each term, so its terms take turns among several.
        is_alone = is_short and len(cells) == 1 and statement.summed[-1].size >= IN_FLIGHT and not statement.is_largest
        turns = [[writer.variable(start) for _ in cells] for _ in range(IN_FLIGHT // 2 if is_alone else 1)]
        blocks = self._nest(statement.summed, cells, triangle=triangle, written_out=is_short, width=width)
        for block, sums in zip(blocks, itertools.cycle(turns)):
            for total, cell in zip(sums, block):
                if _is_needed(cell, triangle):
                    writer.store(self._with_term(writer.read(total), term, cell, statement.is_largest), total.name)
        totals = [reduce(partial(writer.apply, Primitive.add), map(writer.read, parts)) for parts in zip(*turns)]
        return list(map(writer.across, totals)) if ROWS in statement.summed else totals

    def _with_term(self, total: Value, term: Scalar, cell: Cell, is_largest: bool) -> Value:
        apply = self.writer.apply
        if is_largest:
            value = self._value(term, cell)
            return apply(Primitive.where, apply(Primitive.greater, value, total), value, total)
        if isinstance(term, Call) and term.primitive is Primitive.multiply:
            return apply(Primitive.multiply_add, *(self._value(factor, cell) for factor in term.arguments), total)
        return apply(Primitive.add, total, self._value(term, cell))

    def _hoist(self, value: Scalar, block: Block) -> None:
        """Works out what is the same for all rows, before the loop over them."""
        steady = {*block[0].places}
        changing = (part for part in walk(value) if not part.axes <= steady)
        for part in (part for whole in changing for part in whole.parts):
            for cell in block if isinstance(part, Call) and part.axes <= steady else ():
                self._value(part, cell)

    def _clear_beyond(self, value: Scalar) -> None:
        """Zeroes the lanes after the block's last row, whose leftovers must not be added up."""
        writer = self.writer
        arrays = (part.array for part in walk(value) if isinstance(part, Entry) and part.array.span is Span.TILE)
        with writer.when(writer.count("icmp ne", writer.count("srem", self.count, LANES), 0), is_rare=True):
            for array in dict.fromkeys(arrays):
                axes = axes_of(array)
                for (cell,) in self._nest(axes, [Cell({}, Row(self.count, LANES))]):
                    self._store(array[axes], cell, real(0))

    def _fetch(self, fetch: Fetch) -> None:
        writer, axes, dtype = self.writer, axes_of(fetch.tile), self.dtypes[fetch.source]
        kind, cast = STORED_AS[dtype.kind]
        kind, source = kind.format(bits=8 * dtype.itemsize), fetch.source[axes]

        def keep(cell: Cell, value: Value) -> None:
            self._store(fetch.tile[axes], cell, writer.cast(cast, value, REAL) if cast else value)

        gap = writer.count("sub", self.memory.layouts[fetch.source].row_stride, dtype.itemsize)
        irregular = writer.count("or", gap, writer.count("srem", self.count, LANES))
        with writer.when(writer.count("icmp eq", irregular, 0)):
            for (cell,) in self._nest((*axes, ROWS), [Cell({})]):
                keep(cell, self._load(source, cell, kind, LANES))
        with writer.when(writer.count("icmp ne", irregular, 0)):
            for (cell,) in self._nest((ROWS, *axes), [Cell({})]):
                last = writer.count("sub", self.count, 1)
                rows = (writer.count("smin", writer.count("add", cell.row.at, lane), last) for lane in range(LANES))
                keep(cell, writer.gathered([self._load(source, cell._replace(row=Row(at, 1)), kind) for at in rows]))

    # Values

    def _value(self, scalar: Scalar, cell: Cell, known: dict[Scalar, Value] | None = None) -> Value:
        known = {} if known is None else known
        if scalar not in known:
            match scalar:
                case Constant(number):
                    known[scalar] = real(number)
                case Entry(array):
                    known[scalar] = self._load(scalar, cell, REAL, 1 if array.span is Span.NONE else cell.row.width)
                case Call(Primitive.rarely):
                    known[scalar] = self._rarely(scalar, cell, known)
                case Call(primitive, arguments):
                    known[scalar] = self.writer.apply(
                        primitive, *(self._value(part, cell, known) for part in arguments)
                    )
        return known[scalar]

    def _rarely(self, choice: Call, cell: Cell, known: dict[Scalar, Value]) -> Value:
        writer, (test, rare, usual) = self.writer, choice.arguments
        width = cell.row.width if ROWS in choice.axes else 1
        is_rare = writer.fitted(self._value(test, cell, known), TRUTH, width)
        value = writer.fitted(self._value(usual, cell, known), REAL, width)
        if (key := (choice, is_rare, value)) not in writer.known:
            result = writer.variable(value)
            with writer.when(writer.any(is_rare), is_rare=True):
                mended = writer.apply(Primitive.where, is_rare, self._value(rare, cell, dict(known)), value)
                writer.store(mended, result.name)
            writer.known[key] = writer.read(result).name
        return value._replace(name=writer.known[key])

    def _load(self, entry: Entry, cell: Cell, kind: str, width: int = 1) -> Value:
        value = Value("", kind, width)
        return value._replace(name=self.writer.once(f"load {value.type}, ptr {self._address(entry, cell)}, align 1"))

    def _store(self, entry: Entry, cell: Cell, value: Value, adds: bool = False) -> None:
        writer, address = self.writer, self._address(entry, cell)
        value = writer.fitted(value, REAL, 1 if entry.array.span is Span.NONE else cell.row.width)
        if adds:
            value = writer.apply(Primitive.add, writer.read(value._replace(name=address)), value)
        writer.store(value, address)

    def _address(self, entry: Entry, cell: Cell) -> str:
        """Returns an entry's address. The slowest terms come first and the constant last, so that cells share them."""
        layout, span, constant = self.memory.layouts[entry.array], entry.array.span, 0
        terms: list[tuple[int | str, int | str]] = []
        for index, stride, size in zip(entry.index, layout.strides, layout.sizes):
            counter, offset = self._place(index, size, cell)
            terms += [(counter, stride)] if counter else []
            if isinstance(stride, int):
                constant += offset * stride
            elif offset:
                terms.append((offset, stride))
        terms += [(self.start, layout.row_stride)] if span is Span.BLOCK else []
        terms += [(cell.row.at, layout.row_stride)] if span in (Span.TILE, Span.BLOCK) else []
        address = layout.base
        for term in terms:
            address = self.writer.moved(address, self.writer.count("mul nsw", *term))
        return self.writer.moved(address, constant)

    def _place(self, index: Index, size: int | str, cell: Cell) -> Place:
        if not isinstance(index, Scalar):
            return cell.places[index] if isinstance(index, Axis) else Place("", index)
        writer = self.writer
        # What is no number converts to anything at all, and the limits then make that harmless.
        position = writer.once(f"freeze {writer.cast('fptosi', self._value(index, cell), WHOLE)}")
        return Place(writer.count("umin", position, writer.count("sub", size, 1)))


def _is_needed(cell: Cell, triangle: tuple[Axis, Axis] | None) -> bool:
    """Whether the cell may lie on or below the diagonal."""
    if not triangle or triangle[1] not in cell.places:
        return True
    i, j = (cell.places[axis] for axis in triangle)
    return bool(i.counter or j.counter) or j.offset <= i.offset
