"""Columns of small whole numbers, stored in bytes.

Five binary columns have 32 patterns. With their pattern in one byte, a sum over the five of table[k, d] x[d] is one
look-up in a table of 32 sums, for all classes k at once. Counting is the same backwards. Labels are packed likewise.
"""

import itertools
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from emdsl.codegen.llvm.drafts import Draft, Values
from emdsl.codegen.llvm.instructions import REAL, WHOLE, Value, Writer
from emdsl.codegen.llvm.machine import Code, Runner
from emdsl.codegen.llvm.memory import FLOAT, aligned
from emdsl.codegen.llvm.scalars import Primitive, where

MAX_LABELS = 255  # so that with 0 for no label they fit a byte
# These keep the tables that are in use in the first cache, and the rows' sums in the second.
PATTERNS, TABLES, STRIP = 32, 8, 2048
VECTOR, MAX_SUMS = 4, 16  # of a row's sums: those in one register, and those that are taken together

_kept: dict[int, dict[Any, Any]] = {}


def _kept_with(cells: np.ndarray) -> dict[Any, Any]:
    """Returns a cache that lives as long as the array. A block's cells are never changed, so it stays valid."""
    if id(cells) not in _kept:
        _kept[id(cells)] = {}
        weakref.finalize(cells, _kept.pop, id(cells), None)
    return _kept[id(cells)]


def narrowed(cells: np.ndarray, reader: object) -> np.ndarray:
    """Returns the cells as bytes if they fit and the reader has seen them before. A file's blocks are always new."""
    kept = _kept_with(cells)
    if reader in kept and "bytes" not in kept:
        fits = all((part.astype(np.uint8) == part).all() for part in (cells[:, :64], cells))
        kept["bytes"] = cells.astype(np.uint8, order="C") if fits else None
    kept[reader] = True
    return cells if kept.get("bytes") is None else kept["bytes"]


@dataclass(frozen=True)
class Packing:
    """The layout of columns whose labels count from 1. Anything else is no label, so a binary column has only 1."""

    columns: int
    labels: int

    @cached_property
    def digits(self) -> int:
        """The number of columns in one byte."""
        return max(1, min(self.columns, int(math.log(PATTERNS + 0.5, self.labels + 1))))

    @cached_property
    def sweeps(self) -> tuple[int, int]:
        """The number of sweeps over the rows, and the bytes of a row that each takes."""
        count = math.ceil(self.columns / self.digits / TABLES)
        return count, math.ceil(self.columns / self.digits / count)

    @cached_property
    def indicators(self) -> np.ndarray:
        """A row for each pattern, with an indicator for each of its columns and labels."""
        patterns = np.array(list(itertools.product(range(self.labels + 1), repeat=self.digits)))[:, ::-1]
        return 1.0 * (patterns[..., None] == np.arange(1, self.labels + 1)).reshape(len(patterns), -1)


def packed(cells: np.ndarray, packing: Packing) -> np.ndarray:
    """Returns the patterns [byte, n] of cells [d, n]."""
    if packing not in (kept := _kept_with(cells)):
        rows, (full, rest) = cells.shape[1], divmod(packing.columns, packing.digits)
        parts = [cells[: len(cells) - rest].reshape(full, -1, rows), *([cells[None, -rest:]] if rest else [])]
        patterns = np.zeros((math.prod(packing.sweeps), rows), np.uint8)
        for start, encoded in zip((0, full), _packer(packing)([*parts, (packing.labels + 1.0) ** np.arange(8)], rows)):
            patterns[start : start + len(encoded)] = encoded
        kept[packing] = patterns
    return kept[packing]


@cache
def _packer(packing: Packing) -> Runner:
    draft, (full, rest) = Draft(), divmod(packing.columns, packing.digits)
    parts = [draft.input(shape, has_rows=True) for shape in ((full, packing.digits), (1, rest)) if all(shape)]
    powers = draft.input([8])
    for cells in parts:
        byte, digit = Values.of(cells).axes
        cell = cells[byte, digit]
        label = where((cell >= 1) & (cell <= packing.labels) & (cell == np.floor(cell)), cell, 0)
        draft.deliver(draft.define((byte,), label * powers[digit], digit))
    return Runner(draft.routine())


def _slices(count: int) -> tuple[int, int]:
    """Returns the number and the width of the slices, each of whole vectors, that hold `count` sums."""
    slices = math.ceil(count / MAX_SUMS)
    return slices, math.ceil(count / slices / VECTOR) * VECTOR


def spread(table: np.ndarray, packing: Packing) -> tuple[tuple[int, ...], np.ndarray]:
    """Returns the leading shape of a table [..., d, c], and its sums for each pattern [slice, byte, pattern, sum]."""
    batch, count = table.shape[:-2], math.prod(packing.sweeps)
    slices, width = _slices(math.prod(batch))
    padded = np.zeros((slices * width, count * packing.digits, packing.labels))
    padded[: math.prod(batch), : packing.columns] = table.reshape(-1, *table.shape[-2:])
    entries = padded.reshape(slices, width, count, -1).transpose(0, 2, 3, 1).copy()
    return batch, np.matmul(packing.indicators, entries, out=aligned((slices, count, len(packing.indicators), width)))


def looked_up(patterns: np.ndarray, table: tuple[tuple[int, ...], np.ndarray], packing: Packing) -> np.ndarray:
    """The sums [..., n] over the columns of each label's entry."""
    (batch, tables), rows = table, patterns.shape[1]
    sums = aligned((len(tables), rows, tables.shape[-1]))
    _each_slice(_code(packing, tables.shape[-1], counts=False), patterns, tables, sums)
    return sums.mT.reshape(-1, rows)[: math.prod(batch)].reshape(*batch, rows)


def counted(patterns: np.ndarray, weights: np.ndarray, packing: Packing) -> np.ndarray:
    """The sums [..., d, c] of weights [..., n] over the rows that have each label."""
    batch, rows = weights.shape[:-1], patterns.shape[1]
    slices, width = _slices(math.prod(batch))
    lines, tables = aligned((slices, rows, width)), aligned((slices, len(patterns), len(packing.indicators), width))
    for number, line in enumerate(weights.reshape(-1, rows)):
        lines[number // width, :, number % width] = line
    _each_slice(_code(packing, width, counts=True), patterns, tables, lines)
    counts = (packing.indicators.T @ tables).transpose(0, 3, 1, 2).reshape(slices * width, -1, packing.labels)
    return counts[: math.prod(batch), : packing.columns].reshape(*batch, packing.columns, packing.labels)


def _each_slice(code: Callable[..., None], patterns: np.ndarray, tables: np.ndarray, lines: np.ndarray) -> None:
    for table, slice_lines in zip(tables, lines):
        code([patterns.shape[1], patterns.ctypes.data, table.ctypes.data, slice_lines.ctypes.data])


@cache
def _code(packing: Packing, width: int, counts: bool) -> Code:
    """Adds the tables' entries to each row's line of sums, or with `counts` each row's line to its entries."""
    writer, (sweeps, each), line_bytes = Writer(), packing.sweeps, width * FLOAT
    count, rows = writer.count, writer.argument(WHOLE)
    patterns, tables, lines = (writer.argument("ptr") for _ in range(3))

    def vectors(address: str) -> list[tuple[str, Value]]:
        places = [writer.moved(address, at) for at in range(0, line_bytes, VECTOR * FLOAT)]
        return [(place, writer.read(Value(place, REAL, VECTOR))) for place in places]

    with (
        writer.loop(rows, STRIP) as start,
        writer.loop(sweeps * each, each) as first,
        writer.loop(count("smin", count("sub", rows, start), STRIP)) as within,
    ):
        row, table_bytes = count("add", start, within), len(packing.indicators) * line_bytes
        line, sweep_offset = (
            vectors(writer.moved(lines, count("mul", row, line_bytes))),
            count("mul", first, table_bytes),
        )
        for byte in range(each):
            cell = writer.moved(writer.moved(patterns, count("mul", count("add", first, byte), rows)), row)
            pattern = writer.cast("zext", writer.read(Value(cell, "i8")), WHOLE).name
            entry = writer.moved(writer.moved(tables, sweep_offset), count("mul", pattern, line_bytes))
            for at, (place, value) in enumerate(vectors(writer.moved(entry, byte * table_bytes))):
                total = writer.apply(Primitive.add, line[at][1], value)
                if counts:
                    writer.store(total, place)
                else:
                    line[at] = line[at][0], total
        for place, total in () if counts else line:
            writer.store(total, place)
    return Code(writer)
