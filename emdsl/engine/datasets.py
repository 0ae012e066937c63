"""Rows that a pass can be made over: in memory, or in a temporary file."""

import functools
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from emdsl.engine.program import Params, Sizes, load
from emdsl.engine.rows import joined, take, width
from emdsl.engine.threads import pool
from emdsl.errors import DataError
from emdsl.runtime.blocks import Block, Totals, add, blocks_of

RESERVE = 50_000  # rows kept in memory, for the starts, when the rest are not
SEGMENT = 500  # steps of a chain that are sampled together


@dataclass(frozen=True)
class Job:
    """One pass: the E-step's statistics, or with `function` the sum of function(rows, posterior, sizes, *arguments).

    It is small and can be pickled, so it can travel to the rows. A function of the module goes by its name.
    """

    source: str
    sizes: Sizes
    params: Params
    block_rows: int
    function: str | Callable[..., Totals] | None = None
    arguments: tuple = ()

    def on_block(self) -> Callable[[Block], Totals]:
        module = load(self.source)
        with np.errstate(all="ignore"):
            block = module.e_step(self.params, self.sizes)
        if self.function is None:
            return block
        function = getattr(module, self.function) if isinstance(self.function, str) else self.function
        return lambda rows: function(rows, block(rows, False), self.sizes, *self.arguments)


def total_over(on_block: Callable[[Block], Totals], blocks: Iterable[Block]) -> Totals:
    with np.errstate(all="ignore"):
        return functools.reduce(add, map(on_block, blocks))


class Dataset(Protocol):
    count: int  # of rows

    def total(self, job: Job, threads: int) -> Totals: ...

    def sample(self, size: int, rng: np.random.Generator, is_chain: bool) -> "InMemory": ...


def _in_lanes(work: Callable[[Sequence], Totals], parts: Sequence, threads: int) -> Totals:
    """Each lane adds up its own parts in order, so a result never depends on which thread finishes first."""
    lanes = min(len(parts), 3 * threads)
    if threads == 1 or lanes == 1:
        return work(parts)
    shares = [parts[len(parts) * lane // lanes : len(parts) * (lane + 1) // lanes] for lane in range(lanes)]
    with np.errstate(all="ignore"):
        return functools.reduce(add, pool(threads).map(work, shares))


class InMemory:
    def __init__(self, rows: Block) -> None:
        self.rows, self.count = rows, len(rows)
        self.blocks: dict[int, list[Block]] = {}

    def total(self, job: Job, threads: int) -> Totals:
        if job.block_rows not in self.blocks:
            self.blocks[job.block_rows] = list(blocks_of(self.rows, job.block_rows))
        return _in_lanes(functools.partial(total_over, job.on_block()), self.blocks[job.block_rows], threads)

    def sample(self, size: int, rng: np.random.Generator, is_chain: bool) -> "InMemory":
        """About this many rows: whole groups where they are small, and stretches of a chain."""
        if self.count <= size:
            return self
        if self.rows.first is None:
            return InMemory(take(self.rows, np.sort(rng.choice(self.count, size, replace=False))))
        first = self.rows.first.copy()
        first[::SEGMENT] |= is_chain
        group = np.cumsum(first) - 1
        wanted = max((group[-1] + 1) * size // self.count, 1 if is_chain else size // 20)
        kept = np.isin(group, rng.permutation(group[-1] + 1)[: max(wanted, 1)])
        if not is_chain and kept.sum() > 2 * size:
            kept &= first | (rng.random(self.count) < size / kept.sum())
        return InMemory(take(replace(self.rows, first=first), np.flatnonzero(kept)))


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

        def work(parts: Sequence) -> Totals:
            return total_over(on_block, (b for part in parts for b in blocks_of(self._read(*part), job.block_rows)))

        return _in_lanes(work, self.parts, threads)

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
