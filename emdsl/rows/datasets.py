"""A pass, and the rows in memory that it can be made over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from emdsl.rows.backend import Backend, Module, Params, Sizes
from emdsl.rows.blocks import Arrays, Block, Totals, add, blocks_of
from emdsl.rows.handling import measured_from
from emdsl.rows.independence import Independence
from emdsl.rows.threads import pool

SHARES = 4  # of a pass for each thread, so that none waits long for another
POSTERIOR = "posterior"  # its key in a block's memory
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

    def branch(leaves: Sequence[Part]) -> Totals:
        return work(leaves[0]) if len(leaves) == 1 else add(*map(branch, _halves(leaves)))

    def planted(leaves: Sequence[Part], shares: float) -> Callable[[], Totals]:
        if shares <= 1 or len(leaves) == 1:
            return pool(threads).submit(np.errstate(all="ignore")(branch), leaves).result
        left, right = (planted(half, shares / 2) for half in _halves(leaves))
        return lambda: add(left(), right())

    with np.errstate(all="ignore"):
        return branch(parts) if threads == 1 or len(parts) == 1 else planted(parts, SHARES * threads)()


def _halves(parts: Sequence[Part]) -> tuple[Sequence[Part], Sequence[Part]]:
    return parts[: len(parts) // 2], parts[len(parts) // 2 :]


class InMemory(Dataset):
    def __init__(self, rows: Block) -> None:
        self.rows, self.count = rows, len(rows)
        self.blocks: dict[int, list[Block]] = {}

    def total(self, job: Job, threads: int) -> Totals:
        if job.block_rows not in self.blocks:
            self.blocks[job.block_rows] = list(blocks_of(self.rows, job.block_rows))
        return total_over(job.on_block(), self.blocks[job.block_rows], threads)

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
