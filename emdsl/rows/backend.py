"""What a pass over the rows needs of a back end."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from emdsl.rows.blocks import Arrays, Block, Totals

Params = dict[str, np.ndarray]
Sizes = Mapping[str, int | np.ndarray]  # what the data have set; the arrays mark the levels that exist
Sweep = Callable[..., Totals]  # sums a function over all the rows
NEWTON_STEPS = "#newton steps"  # among the sizes, the most that an M-step may take


class Module(Protocol):
    """All that the engine asks of a back end."""

    def e_step(self, params: Params, sizes: Sizes) -> Callable[..., Totals]: ...
    def m_step(self, params: Params, stats: Totals, sizes: Sizes, sweep: Sweep) -> Params: ...
    def score(self, params: Params, stats: Totals, sizes: Sizes, sweep: Sweep) -> Params: ...
    def log_prior(self, params: Params, sizes: Sizes) -> float: ...
    def latents(self, rows: Block, posterior: Totals, sizes: Sizes) -> Arrays: ...
    def memberships(self, rows: Block, posterior: Totals, sizes: Sizes) -> Totals: ...  # if there are classes


# The size of a block. Below `EFFICIENT_ROWS` NumPy's overhead costs more than leaving the cache does.
FEWEST_ROWS, EFFICIENT_ROWS, MOST_ROWS = 32, 3000, 40_000
CACHED_NUMBERS, MOST_NUMBERS = 1_500_000, 4_000_000
WORTH_INDEXING = 200_000  # rows times levels, below which zeros cost less than positions do


@dataclass(frozen=True, kw_only=True)
class Indexing:
    """How passes are made where a row bears on few of many levels."""

    levels: int
    block_rows: int  # as long as no array has a number for each row and level; 0 if blocks must stay as they are


@dataclass(frozen=True, kw_only=True)
class Backend:
    name: str
    load: Callable[[], Module]  # quick when called again. It can be pickled, and so travel to the rows
    most_rows: int = MOST_ROWS
    indexing: Indexing | None = None
