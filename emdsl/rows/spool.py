"""Rows that do not fit in memory, in a temporary file."""

import mmap
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from emdsl.errors import DataError
from emdsl.numerics.indexed import Indexed, is_indexed
from emdsl.rows.blocks import Block, Totals, blocks_of
from emdsl.rows.datasets import Job, total_over
from emdsl.rows.handling import width
from emdsl.rows.independence import Independence
from emdsl.rows.packing import packed, unpacked
from emdsl.rows.reserve import Draw, Extent, InParts

PART_CELLS = 2**20
ALIGNMENT = 64  # bytes


@dataclass(frozen=True, kw_only=True)
class _Stored:
    """An array in the file."""

    offset: int
    shape: tuple[int, ...]
    kind: np.dtype


_Packs = list[tuple[np.ndarray, _Stored]]  # a variable's columns of each type


@dataclass(frozen=True, kw_only=True)
class _Part:
    start: int
    end: int
    extent: Extent
    cells: dict[str, _Packs]
    indexed: dict[str, Indexed]  # with each of their slots' arrays as it is stored
    scalars: set[str]  # variables with no axis of columns
    weight: _Packs  # none if all are 1
    marks: dict[str, _Stored]  # `first` and `place`, where there are groups


class Spooled(InParts):
    """Rows as raw numbers in a temporary file, which reads many times faster than the file that they came from.

    A part is mapped into memory only while it is worked on. That copies nothing, and threads share no position.
    """

    def __init__(self, batches: Iterable[Block], independence: Independence) -> None:
        self.parts: list[_Part] = []
        try:
            self.file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self.file.raw.close)  # on a full disk, one more flush would fail again
            with ThreadPoolExecutor(1, "emdsl") as writer:  # while the next batch is read
                written = writer.submit(lambda: None)
                for batch in filter(len, batches):
                    written.result()
                    written = writer.submit(self._write, batch)
                written.result()
        except OSError as error:
            cause = f"cannot keep the rows in {tempfile.gettempdir()}: {error.strerror or error}"
            raise DataError(f"{cause}. Set TMPDIR to a folder with more room.") from None
        super().__init__([part.extent for part in self.parts], independence)
        self.ones = np.ones(max((extent.rows for extent in self.extents), default=0))

    def _write(self, batch: Block) -> None:
        for rows in blocks_of(batch, max(1024, PART_CELLS // width(batch))):
            start, marks = self.file.tell(), {"first": rows.first, "place": rows.place}
            indexed: dict[str, Any] = {name: array for name, array in rows.cells.items() if is_indexed(array)}
            part = _Part(
                start=start - start % mmap.ALLOCATIONGRANULARITY,
                extent=Extent.of(rows),
                cells={name: self._packs(array) for name, array in rows.cells.items() if name not in indexed},
                indexed={name: array.changed(self._stored) for name, array in indexed.items()},
                scalars={name for name, array in rows.cells.items() if array.ndim == 1},
                weight=self._packs(rows.weight) if (rows.weight != 1).any() else [],
                marks={name: self._stored(array) for name, array in marks.items() if array is not None},
                end=self.file.tell(),
            )
            self.parts.append(part)
        self.file.flush()

    def _packs(self, array: np.ndarray) -> _Packs:
        return [(columns, self._stored(cells)) for columns, cells in packed(np.atleast_2d(array))]

    def _stored(self, array: np.ndarray) -> _Stored:
        self.file.write(bytes(-self.file.tell() % ALIGNMENT))
        stored = _Stored(offset=self.file.tell(), shape=array.shape, kind=array.dtype)
        for line in [array] if array.flags.c_contiguous else np.atleast_2d(array):
            self.file.write(np.ascontiguousarray(line).data)
        return stored

    def _read(self, part: _Part) -> Block:
        pages = mmap.mmap(self.file.fileno(), part.end - part.start, access=mmap.ACCESS_COPY, offset=part.start)

        def array(stored: _Stored) -> np.ndarray:
            return np.ndarray(stored.shape, stored.kind, pages, stored.offset - part.start)

        def table(packs: _Packs) -> np.ndarray:
            return unpacked([(columns, array(stored)) for columns, stored in packs])

        marks = {name: array(stored) for name, stored in part.marks.items()}
        cells: dict[str, Any] = {name: stored.changed(array) for name, stored in part.indexed.items()}
        cells |= {name: table(packs)[0] if name in part.scalars else table(packs) for name, packs in part.cells.items()}
        return Block(
            cells=cells,
            weight=table(part.weight)[0] if part.weight else self.ones[: part.extent.rows],
            first=marks.get("first"),
            place=marks.get("place"),
        )

    def total(self, job: Job, threads: int) -> Totals:
        on_block = job.on_block()

        def work(part: _Part) -> Totals:
            return total_over(on_block, list(blocks_of(self._read(part), job.block_rows)))

        return total_over(work, self.parts, threads)

    def drawn(self, draw: Draw) -> Sequence[Block]:
        return [draw(self._read(part), seed) for seed, part in enumerate(self.parts)]
