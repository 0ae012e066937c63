"""Rows in blocks, and plain EM over them."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]
Totals = dict[str, Any]  # anything that adds up over blocks
SAMPLING, CLUSTER = "#sampling", "#cluster"  # among the cells of rows that have a sampling weight, or a cluster
BORROWED = "#borrowed"  # likewise, 1 in the steps of a series that lack a covariate, and have those of another step
PER = "#per "  # likewise, before the name of a grouping, where a model has several: the rows' groups, as numbers
LOGLIK = "log-likelihood"  # its key beside the latents' posteriors, which no name in a model can be
LEFT_OPEN = "#left open"  # among the latents, in the last row of a series: the flat values that it does not determine


class Grouping(NamedTuple):
    group: np.ndarray  # of each row, counted from 0
    starts: np.ndarray  # the first row of each group
    first: np.ndarray  # marks those


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Block:
    """Some rows, which run along the last axis of each array."""

    cells: Arrays  # of each variable
    weight: np.ndarray
    first: np.ndarray | None = None  # marks each row that opens a group or a chain, if the rows are not independent
    labels: np.ndarray | None = None  # of the groups, [row] or [column, row], until those are brought together
    place: np.ndarray | None = None  # in the table, for whoever has to go back to it
    assigned: Arrays = dataclasses.field(default_factory=dict)  # the logs of the classes that a start gives the rows

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.cells[name]

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each group. An independent row is a group by itself."""
        return np.arange(len(self)) if self.first is None else np.flatnonzero(self.first)

    @cached_property
    def group(self) -> np.ndarray:
        """The group of each row, counted from 0."""
        return np.arange(len(self)) if self.first is None else np.cumsum(self.first) - 1

    @cached_property
    def memory(self) -> dict:
        """What one pass leaves for the next: how the groups are linked, or where the posteriors lay."""
        return {}

    def per(self, grouping: str | None) -> "Grouping | Block":
        """Returns the groups of one grouping among several. No group reaches across a row that is marked `first`."""
        if (key := f"{PER}{grouping}") not in self.cells:
            return self
        if key not in self.memory:
            codes = self.cells[key].astype(np.int64)
            _, starts, group = np.unique(self.group * (codes.max() + 1) + codes, return_index=True, return_inverse=True)
            self.memory[key] = Grouping(group, starts, starts[group] == np.arange(len(self)))
        return self.memory[key]

    def before(self, back: int) -> np.ndarray:
        """Returns for each row the one so many before it. Where a series has none, any will do."""
        if (key := ("before", back)) not in self.memory:
            self.memory[key] = np.maximum(np.arange(len(self)) - back, 0)
        return self.memory[key]

    def steps(self, grouping: str | None = None) -> np.ndarray:
        """Each row's place in its series, counted from 1."""
        series = self.per(grouping)
        return np.arange(1.0, len(self) + 1) - series.starts[series.group]

    def changed(self, change: Callable[[np.ndarray], np.ndarray]) -> "Block":
        """Returns the block with the same change made to each array."""

        def of_field(part: Any) -> Any:
            return {name: change(array) for name, array in part.items()} if isinstance(part, dict) else change(part)

        parts = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return Block(**{name: of_field(part) for name, part in parts.items() if part is not None})


def add(left: Totals, right: Totals) -> Totals:
    return {name: left[name] + right[name] for name in left}


def in_groups(rows: Block, labels: np.ndarray) -> Block:
    """Brings the rows of each group together, in their order."""
    order = np.argsort(labels, kind="stable")
    first = np.r_[True, labels[order][1:] != labels[order][:-1]]
    return dataclasses.replace(rows.changed(lambda array: array.take(order, -1)), first=first)


def as_one_unit(rows: Block) -> Block:
    return dataclasses.replace(rows, first=np.arange(len(rows)) == 0)


def in_groupings(rows: Block, codes: Mapping[str, np.ndarray], sorted_by: list[str]) -> Block:
    """Gives the rows their codes in each grouping, and sorts them by some. The first of those has the units."""
    rows = dataclasses.replace(rows, cells=rows.cells | {PER + name: groups for name, groups in codes.items()})
    if not sorted_by:
        return rows
    order = np.lexsort([codes[name] for name in reversed(sorted_by)])
    rows = rows.changed(lambda array: array.take(order, -1))
    return dataclasses.replace(rows, first=np.diff(codes[sorted_by[0]][order], prepend=-1) > 0)


def combinations_of(*columns: np.ndarray) -> np.ndarray:
    """Numbers the combinations of labels from 0, in the order in which they first come."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        label_codes = np.unique(column, return_inverse=True)[1]
        pairs = codes * (label_codes.max() + 1) + label_codes
        _, openings, codes = np.unique(pairs, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(openings))[codes]


def straddling(inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """The rows whose inner group is found in another outer group too. Both are numbered from 0."""
    holder = np.empty(inner.max() + 1, outer.dtype)
    holder[inner[::-1]] = outer[::-1]
    return np.flatnonzero(holder[inner] != outer)


def as_grouped(rows: Block, labels: Mapping[str, list], holders: Mapping[str, list[str]], sorted_by: list) -> Block:
    codes = {name: combinations_of(*map(np.asarray, columns)) for name, columns in labels.items()}
    for inner, outer in ((inner, outer) for inner, outers in holders.items() for outer in outers):
        if len(straddling(codes[inner], codes[outer])):
            raise ValueError(f"this module takes each {inner} to lie in one {outer}, and these data are otherwise")
    return in_groupings(rows, codes, sorted_by)


def blocks_of(rows: Block, size: int) -> Iterator[Block]:
    """Yields blocks of about `size` rows. A group is never split."""
    count = math.ceil(len(rows) / size)
    count += -count % (8 if count > 4 else 4 if count > 2 else 1)  # so that threads share them evenly
    cuts = np.linspace(0, len(rows), min(count, len(rows)) + 1).astype(int)
    if rows.first is not None:
        starts = np.r_[rows.starts, len(rows)]
        cuts = np.unique(starts[np.searchsorted(starts, cuts)])
    for stretch in map(slice, cuts, cuts[1:]):
        yield rows.changed(operator.itemgetter((..., stretch)))


def as_rows(
    data: Mapping[str, Any], names: Iterable[str], may_be_missing: Iterable[str] = (), labels: Iterable[str] = ()
) -> Block:
    cells = {name: np.asarray(data[name], float).T for name in names}
    for name, array in cells.items():
        if name not in may_be_missing and np.isnan(array).any():
            raise ValueError(f"{name} has missing cells; for an observed variable, compile with --missing {name}")
        if name in labels and (array < 1).any():
            raise ValueError(f"the labels of {name} must be numbered from 1")
    return Block(cells=cells, weight=np.ones(array.shape[-1]))


def run_em(steps: tuple[Callable, ...], rows: Block, params: Arrays, sizes: dict, max_iter: int, tol: float) -> tuple:
    e_step, m_step, log_prior = steps
    blocks = list(blocks_of(rows, 4096))
    previous, gain = -np.inf, np.inf

    def sweep(function: Callable, *arguments: Any) -> Totals:
        return functools.reduce(add, (function(part, block(part, False), sizes, *arguments) for part in blocks))

    with np.errstate(all="ignore"):
        for iteration in range(max_iter + 1):
            block = e_step(params, sizes)
            stats = functools.reduce(add, map(block, blocks))
            objective = stats["loglik"] + log_prior(params, sizes)
            if not np.isfinite(objective):
                raise FloatingPointError("the likelihood is not finite: a class has collapsed, or a row is impossible")
            # Gains shrink geometrically, so their ratio tells how much is still to come.
            ratio, gain, previous = (objective - previous) / gain, objective - previous, objective
            if iteration == max_iter or tol and iteration > 1 and (gain <= 0 or gain < tol * (1 - ratio)):
                break
            params = m_step(params, stats, sizes, sweep)
    return params, float(stats["loglik"])
