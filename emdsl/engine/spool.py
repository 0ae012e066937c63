"""Rows that do not fit in memory, in a temporary file."""

import tempfile
import threading
import weakref
from collections.abc import Iterable

import numpy as np

from emdsl.engine.datasets import RESERVE, InMemory, Job, total_over
from emdsl.engine.rows import joined, take, width
from emdsl.errors import DataError
from emdsl.runtime.blocks import Block, Totals, blocks_of


class Spooled:
    """Rows as raw numbers in a temporary file, which reads many times faster than the file that they came from.

    A fork shares the file's position, so only the fit that wrote it may make passes. Later uses draw on `reserve`.
    """

    def __init__(self, batches: Iterable[Block]) -> None:
        self.count, self.lock = 0, threading.Lock()
        self.parts: list[tuple[int, dict[str, tuple[int, ...]], bool]] = []  # the arguments of `_read`
        reservoir = Reservoir()
        try:
            self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self.file.close)
            for batch in batches:
                reservoir.add(batch)
                self.count += len(batch)
                for part in blocks_of(batch, max(1024, 2**20 // width(batch))):
                    shapes = {name: array.shape for name, array in part.cells.items()}
                    is_weighted = bool((part.weight != 1).any())
                    self.parts.append((self.file.tell(), shapes, is_weighted))
                    for array in (*part.cells.values(), *([part.weight] if is_weighted else [])):
                        np.ascontiguousarray(array, float).tofile(self.file)
        except OSError as error:
            cause = f"cannot keep the rows in {tempfile.gettempdir()}: {error.strerror or error}"
            raise DataError(f"{cause}. Set TMPDIR to a folder with room for 8 bytes a cell.") from None
        self.reserve = InMemory(reservoir.rows)

    def _read(self, offset: int, shapes: dict[str, tuple[int, ...]], is_weighted: bool) -> Block:
        cells = {name: np.empty(shape) for name, shape in shapes.items()}
        weight = np.ones(next(iter(shapes.values()))[-1])
        with self.lock:
            self.file.seek(offset)
            for array in (*cells.values(), *([weight] if is_weighted else [])):
                self.file.readinto(array.data)
        return Block(cells=cells, weight=weight)

    def total(self, job: Job, threads: int) -> Totals:
        on_block = job.on_block()

        def work(part: tuple) -> Totals:
            return total_over(on_block, list(blocks_of(self._read(*part), job.block_rows)))

        return total_over(work, self.parts, threads)

    def sample(self, size: int, rng: np.random.Generator, is_chain: bool) -> InMemory:
        return self.reserve.sample(size, rng, is_chain)


class Reservoir:
    """A uniform sample of rows that arrive in batches: those that draw the smallest random keys."""

    def __init__(self) -> None:
        self.rng, self.keys = np.random.default_rng(0), np.empty(0)
        self.rows = Block(cells={}, weight=np.empty(0))

    def add(self, batch: Block) -> None:
        size = min(RESERVE, max(4000, 4_000_000 // width(batch)))
        keys = self.rng.random(len(batch))
        new = np.flatnonzero(keys < (self.keys.max() if len(self.keys) >= size else 1))
        keys = np.r_[self.keys, keys[new]]
        kept = np.argsort(keys)[:size]
        self.keys, self.rows = keys[kept], take(joined([*filter(None, [self.rows]), take(batch, new)]), kept)
