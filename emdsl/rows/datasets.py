"""A pass, and the rows in memory that it can be made over."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Protocol, TypeVar

import numpy as np

from emdsl.numerics.indexed import FEW, Indexed, NeedsZeros, completed, staying_indexed
from emdsl.rows.backend import Backend, Module, Params, Sizes
from emdsl.rows.blocks import Arrays, Block, Totals, add, blocks_of
from emdsl.rows.handling import measured_from, with_zeros
from emdsl.rows.independence import Independence
from emdsl.rows.threads import pool

SHARES = 4  # of a pass for each thread, so that none waits long for another
POSTERIOR, PARTS = "posterior", "parts"  # their keys in a block's memory
MOST_ZEROS = 20_000_000  # that are kept in memory for passes that need them. More are made anew for each block
Part = TypeVar("Part")


@dataclass(frozen=True)
class Job:
    """One pass: the E-step's statistics, or with `function` the sum of function(rows, posterior, sizes, *arguments).

    It is small and can be pickled, so it can travel to the rows. The function is the module's, by its name.
    """

    backend: Backend
    sizes: Sizes
    params: Params
    block_rows: int
    function: str | None = None
    arguments: tuple = ()
    origins: Arrays | None = None  # to be taken from the cells
    keeps: bool = False  # whether the rows are one block, whose posterior the M-step will sweep again

    def on_block(self) -> Callable[[Block], Totals]:
        if origins := self.origins:
            work = replace(self, origins=None).on_block()
            return lambda rows: work(measured_from(rows, origins))
        module = self.backend.load()
        work, parts = self._on_part(module), getattr(module, "parts", None)
        return work if parts is None else lambda rows: total_over(work, parts(rows))

    def _on_part(self, module: Module) -> Callable[[Block], Totals]:
        if self.keeps:
            return partial(self._on_kept, module)
        with np.errstate(all="ignore"):
            block = module.e_step(self.params, self.sizes)
        if self.function is None:
            return block
        function = getattr(module, self.function)
        return lambda rows: function(rows, block(rows, False), self.sizes, *self.arguments)

    def _on_kept(self, module: Module, rows: Block) -> Totals:
        """Leaves the E-step's posterior with the block, where later sweeps at the same values find it."""
        if self.function is None:
            return module.e_step(self.params, self.sizes)(rows, True, partial(self._keep, rows))
        params, sizes, posterior = rows.memory.get(POSTERIOR, (None, None, None))
        if params is not self.params or sizes is not self.sizes:
            self._keep(rows, posterior := module.e_step(self.params, self.sizes)(rows, False))
        return getattr(module, self.function)(rows, posterior, self.sizes, *self.arguments)

    def _keep(self, rows: Block, posterior: Any) -> None:
        rows.memory[POSTERIOR] = self.params, self.sizes, posterior


@dataclass(frozen=True, kw_only=True)
class IndexedJob(Job):
    """A pass that keeps indicators and directions as positions. A block that needs their zeros is taken in parts."""

    plain_rows: int  # in such a part

    def on_block(self) -> Callable[[Block], Totals]:
        if self.origins:
            return super().on_block()
        plain = cache(lambda: Job.on_block(self))
        try:
            quick = Job.on_block(replace(self, arguments=self._indexed_arguments()))
        except NeedsZeros:
            return lambda rows: total_over(plain(), self._parts(rows))

        def work(rows: Block) -> Totals:
            with suppress(NeedsZeros), staying_indexed(len(rows)):
                return {name: completed(total) for name, total in quick(rows).items()}
            return total_over(plain(), self._parts(rows))

        return work

    def _indexed_arguments(self) -> tuple:
        """Returns the arguments with any directions of Newton's method, which follow the parameters, as positions."""
        params, along, *rest = (*self.arguments, None, None)[: max(2, len(self.arguments))]
        if not along or next(iter(along.values())).shape[-1] <= FEW:
            return self.arguments
        return params, {name: Indexed.of(moves) for name, moves in along.items()}, *rest

    def _parts(self, rows: Block) -> list[Block]:
        is_by_group = any(logs.shape[-1] != len(rows) for logs in rows.assigned.values())
        if len(rows) <= self.plain_rows or self.plain_rows == self.block_rows or is_by_group:
            return [rows]
        return rows.memory.get(PARTS) or rows.memory.setdefault(PARTS, list(blocks_of(rows, self.plain_rows)))


class Dataset(Protocol):
    count: int  # of rows

    def total(self, job: Job, threads: int) -> Totals: ...

    def sample(self, size: int, rng: np.random.Generator, independence: Independence) -> "InMemory": ...

    def holds_everywhere(self, test: Callable[[], bool]) -> bool:
        """Tells whether the test holds in each process that has some of the rows."""
        return test()


def total_over(work: Callable[[Part], Totals], parts: Sequence[Part], threads: int = 1) -> Totals:
    """Adds up the work on the parts by halves, in an order that their number alone decides.

    Each thread takes whole branches of that tree, so the result is the same to its last digit on any number of them.
    """
    with np.errstate(all="ignore"):
        if threads == 1 or len(parts) == 1:
            return _branch(work, parts)
        return _planted(work, parts, threads, SHARES * threads)()


def _branch(work: Callable[[Part], Totals], parts: Sequence[Part]) -> Totals:
    return work(parts[0]) if len(parts) == 1 else add(*(_branch(work, half) for half in _halves(parts)))


def _planted(
    work: Callable[[Part], Totals], parts: Sequence[Part], threads: int, shares: float
) -> Callable[[], Totals]:
    if shares <= 1 or len(parts) == 1:
        return pool(threads).submit(np.errstate(all="ignore")(_branch), work, parts).result
    left, right = (_planted(work, half, threads, shares / 2) for half in _halves(parts))
    return lambda: add(left(), right())


def _halves(parts: Sequence[Part]) -> tuple[Sequence[Part], Sequence[Part]]:
    return parts[: len(parts) // 2], parts[len(parts) // 2 :]


class InMemory(Dataset):
    def __init__(self, rows: Block, *, is_one_block: bool = False) -> None:
        self.rows, self.count, self.is_one_block = rows, len(rows), is_one_block
        self.blocks: dict[tuple[int, bool], list[Block]] = {}

    def total(self, job: Job, threads: int) -> Totals:
        if (key := (job.block_rows, is_indexed := isinstance(job, IndexedJob))) not in self.blocks:
            is_large = sum(array.size for array in self.rows.cells.values()) > MOST_ZEROS
            rows = self.rows if is_indexed or is_large else with_zeros(self.rows)
            self.blocks[key] = [rows] if self.is_one_block else list(blocks_of(rows, job.block_rows))
        return total_over(job.on_block(), self.blocks[key], threads)

    def sample(self, size: int, rng: np.random.Generator, independence: Independence) -> "InMemory":
        return self if self.count <= size else InMemory(independence.subsample(self.rows, size, rng))


class Centred(Dataset):
    """Rows that are streamed or on other machines, with some columns measured from other origins."""

    def __init__(self, data: Dataset, origins: Arrays) -> None:
        self.data, self.origins, self.count = data, origins, data.count

    def total(self, job: Job, threads: int) -> Totals:
        return self.data.total(replace(job, origins=self.origins), threads)

    def sample(self, size: int, rng: np.random.Generator, independence: Independence) -> InMemory:
        return InMemory(measured_from(self.data.sample(size, rng, independence).rows, self.origins))
