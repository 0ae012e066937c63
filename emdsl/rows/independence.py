"""Which parts of a table are independent of each other, and so how it can be subsampled and resampled."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from emdsl.rows.blocks import CLUSTER, PER, SAMPLING, Block
from emdsl.rows.handling import marked, take

Rng = np.random.Generator
SEGMENT = 500  # steps of a series that a subsample keeps together
STRETCH = 25  # steps of a series that a random subset keeps together
ROWS_A_GROUP = 20  # that a subsample leaves where it thins the groups
FEWEST_GROUPS = 30  # that a subsample keeps of each inner or crossed grouping
FEWEST_OF_TABLE = 400  # rows in a subset of a table that is one unit. Among fewer, hardly two share a group


class Unit(Enum):
    ROW = auto()
    GROUP = auto()  # of the outermost grouping
    SERIES = auto()  # a group, or the whole table, whose log-likelihood is a sum over its steps
    TABLE = auto()  # latents tie all rows together, with or without any grouping


@dataclass(frozen=True)
class Independence:
    """The independent units of a model's rows. Unless those are single rows, `Block.first` marks where each begins."""

    unit: Unit = Unit.ROW
    is_ordered: bool = False  # whether the order of the rows matters
    lags: Mapping[str, int] = field(default_factory=dict)  # for each column whose earlier rows are used, how far back

    def effective_size(self, rows: Block) -> float:
        """Returns the sample size that the likelihood's curvature grows with: rows, steps or the fewest groups."""
        if self.unit is Unit.GROUP:
            return len(rows.starts)
        groupings = [codes for name, codes in rows.cells.items() if name.startswith(PER) and self.unit is Unit.TABLE]
        return min((len(np.unique(codes)) for codes in groupings), default=rows.weight.sum())

    def subsample(self, rows: Block, size: int, rng: Rng) -> Block:
        """Returns about `size` rows: whole groups where they are small, and long segments of a series."""
        count = len(rows)
        if count <= size:
            return rows
        if rows.first is None:
            return take(rows, np.sort(rng.choice(count, size, replace=False)))
        first = rows.first.copy()
        first[::SEGMENT] |= self.is_ordered
        group = np.cumsum(first) - 1
        wanted = max((group[-1] + 1) * size // count, 1 if self.is_ordered else size // ROWS_A_GROUP, 1)
        kept = np.isin(group, rng.permutation(group[-1] + 1)[:wanted])
        if not self.is_ordered and kept.sum() > 2 * size:
            kept &= _in_some_groups(rows, size / kept.sum(), rng)
        if not self.is_ordered and kept.sum() > 2 * size:
            kept &= first | (rng.random(count) < size / kept.sum())
        return marked(replace(rows, first=first), kept)

    def subsets(self, rows: Block) -> "Subsets":
        """Returns a source of random subsets, each of which is a table of the same model."""
        if self.is_ordered:
            steps = np.arange(len(rows)) - rows.starts[rows.group]
            return Subsets(rows, np.flatnonzero(steps % STRETCH == 0))
        return (_TableSubsets if self.unit is Unit.TABLE else Subsets)(rows, rows.starts)

    def can_resample(self, groups: int) -> bool:
        """Tells whether there are several units, given the number of outermost groups (0 if the model has none)."""
        return self.unit is Unit.ROW or self.unit is not Unit.TABLE and groups > 1

    def resample(self, rows: Block, rng: Rng) -> Block:
        """Draws the units with replacement, or whole clusters of them if the rows have any."""
        if CLUSTER in rows.cells or self.unit is not Unit.ROW:
            clusters = np.unique(rows.cells.get(CLUSTER, rows.group)[rows.starts], return_inverse=True)[1]
            count = clusters.max() + 1
            times = np.bincount(rng.integers(count, size=count), minlength=count)[clusters]
            if self.unit is not Unit.ROW:
                return Subsets(rows, rows.starts).taken(np.repeat(np.arange(len(clusters)), times))
            weight = rows.weight * times
        else:
            sampling = rows.cells.get(SAMPLING, 1)
            counts = rows.weight / sampling
            weight = rng.multinomial(max(round(counts.sum()), 1), counts / counts.sum()) * sampling
        return take(replace(rows, weight=weight * 1.0), np.flatnonzero(weight))


def _in_some_groups(rows: Block, share: float, rng: Rng) -> np.ndarray:
    """Marks about this share of the rows, or more: those in a random part of each inner or crossed grouping."""
    every = (rows.per(key.removeprefix(PER)) for key in rows.cells if key.startswith(PER))
    finer = sorted((g for g in every if len(g.starts) > len(rows.starts)), key=lambda g: len(g.starts))
    kept = np.ones(len(rows), bool)
    for done, grouping in enumerate(finer):
        chance = max((share / kept.mean()) ** (1 / (len(finer) - done)), FEWEST_GROUPS / len(grouping.starts))
        is_drawn = rng.random(len(grouping.starts)) < chance
        is_drawn[grouping.group[kept.argmax()]] = True
        kept &= is_drawn[grouping.group]
    return kept


class Subsets:
    """Random subsets of the rows, made of the pieces that begin at `starts`: rows, groups or stretches of a series."""

    def __init__(self, rows: Block, starts: np.ndarray) -> None:
        self.rows, self.starts, self.lengths = rows, starts, np.diff(starts, append=len(rows))

    def taken(self, pieces: np.ndarray) -> Block:
        lengths = self.lengths[pieces]
        within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        rows = take(self.rows, np.repeat(self.starts[pieces], lengths) + within)
        return rows if rows.first is None else replace(rows, first=within == 0)

    def some(self, size: int, rng: Rng) -> Block:
        """Returns up to about `size` rows, in pieces that may recur."""
        wanted = max(2, round(size / self.lengths.mean()))
        return self.taken(rng.integers(len(self.starts), size=rng.integers(wanted // 2, wanted + 1)))

    def half(self, rng: Rng) -> Block:
        chosen = rng.random(len(self.starts)) < 0.5
        chosen[rng.integers(len(self.starts))] = True
        return self.taken(np.flatnonzero(chosen))


class _TableSubsets(Subsets):
    """Subsets of a table that is one unit. No rows are independent, but any part is a table of the same model."""

    def some(self, size: int, rng: Rng) -> Block:
        rows = Independence(Unit.TABLE).subsample(self.rows, max(size, FEWEST_OF_TABLE), rng)
        return _TableSubsets(rows, rows.starts).half(rng)

    def half(self, rng: Rng) -> Block:
        chosen = rng.random(len(self.rows)) < 0.5
        chosen[0] = True
        return marked(self.rows, chosen)
