"""The rows that are kept in memory, for the starts, when the rest are on disk or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from emdsl.rows.blocks import Block, in_groups
from emdsl.rows.datasets import Dataset, InMemory
from emdsl.rows.handling import joined, take, width
from emdsl.rows.independence import ROWS_A_GROUP, SEGMENT, Independence

RESERVE = 50_000  # rows, at most
MOST_CELLS, FEWEST_ROWS, FEWEST_SEGMENTS = 4_000_000, 4000, 20


@dataclass(frozen=True, kw_only=True)
class Extent:
    """How much a part holds."""

    rows: int
    groups: int  # 0 if the rows are independent
    width: int

    @classmethod
    def of(cls, rows: Block) -> "Extent":
        return cls(rows=len(rows), groups=0 if rows.first is None else len(rows.starts), width=width(rows))


@dataclass(frozen=True, kw_only=True)
class Draw:
    """A subsample like that of `Independence`, to which each part gives its share without knowing of the others."""

    chance: float  # of each independent row, group, or stretch of a chain
    thinning: float = 1  # the chance of each later row of a group that is drawn
    is_ordered: bool = False

    def __call__(self, rows: Block, seed: int) -> Block:
        rng, count = np.random.default_rng(seed), len(rows)
        if rows.first is None:
            return take(rows, np.sort(rng.choice(count, rng.binomial(count, self.chance), replace=False)))
        first = rows.first.copy()
        first[::SEGMENT] |= self.is_ordered and self.chance < 1
        rows = replace(rows, first=first)
        kept = (rng.random(len(rows.starts)) < self.chance)[rows.group] & (first | (rng.random(count) < self.thinning))
        return take(rows, np.flatnonzero(kept))


class InParts(Dataset, ABC):
    """Rows in parts that each hold whole groups. A group's rows know their `place` in the table."""

    def __init__(self, extents: Sequence[Extent], independence: Independence) -> None:
        self.extents, self.independence = extents, independence
        self.count = sum(extent.rows for extent in extents)

    @abstractmethod
    def drawn(self, draw: Draw) -> Sequence[Block]:
        """Applies the draw to each part, with the part's number as the seed."""

    def _draw(self) -> Draw:
        size = min(RESERVE, max(FEWEST_ROWS, MOST_CELLS // self.extents[0].width))
        if self.independence.is_ordered:
            return Draw(chance=min(1, max(size, FEWEST_SEGMENTS * SEGMENT) / self.count), is_ordered=True)
        groups = sum(extent.groups for extent in self.extents)
        chance = min(1, max(size / self.count, size / ROWS_A_GROUP / groups if groups else 0))
        expected = chance * self.count
        return Draw(chance=chance, thinning=size / expected if expected > 2 * size else 1)

    @cached_property
    def reserve(self) -> InMemory:
        """The rows that are drawn, in the table's order, so that a whole table starts as it would in memory."""
        rows = joined(self.drawn(self._draw()))
        if rows.place is not None:
            rows = replace(in_groups(rows, rows.place[rows.starts][rows.group]), place=None)
        return InMemory(rows)

    def sample(self, size: int, rng: np.random.Generator, independence: Independence) -> InMemory:
        return self.reserve.sample(size, rng, independence)
