"""Rows in blocks, and plain EM over them."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Totals = dict[str, Any]  # anything that adds up over blocks
SAMPLING, CLUSTER = "#sampling", "#cluster"  # among the cells of rows that have a sampling weight, or a cluster
LOGLIK = "log-likelihood"  # its key beside the latents' posteriors, which no name in a model can be


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Block:
    """Some rows, which run along the last axis of each array."""

    cells: Arrays  # of each variable
    weight: np.ndarray
    first: np.ndarray | None = None  # marks each row that opens a group or a chain, if the rows are not independent
    labels: np.ndarray | None = None  # of the rows' groups, until those are brought together
    place: np.ndarray | None = None  # in the table, for whoever has to go back to it
    assigned: Arrays = dataclasses.field(default_factory=dict)  # the logs of the classes that a start gives the rows

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.cells[name]

    @cached_property
    def starts(self) -> np.ndarray:
        """Of the groups. An independent row is a group by itself."""
        return np.arange(len(self)) if self.first is None else np.flatnonzero(self.first)

    @cached_property
    def group(self) -> np.ndarray:
        """Of each row, counted from 0."""
        return np.arange(len(self)) if self.first is None else np.cumsum(self.first) - 1

    @cached_property
    def frames(self) -> dict:
        """Where the rows' posteriors lay in the last pass, if those are integrated numerically."""
        return {}

    def changed(self, change: Callable[[np.ndarray], np.ndarray]) -> "Block":
        """With the same done to each array."""

        def own(part: Any) -> Any:
            return {name: change(array) for name, array in part.items()} if isinstance(part, dict) else change(part)

        parts = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return Block(**{name: own(part) for name, part in parts.items() if part is not None})


def add(left: Totals, right: Totals) -> Totals:
    return {name: left[name] + right[name] for name in left}


def in_groups(rows: Block, labels: np.ndarray) -> Block:
    """The rows of each group brought together, in their order."""
    order = np.argsort(labels, kind="stable")
    first = np.r_[True, labels[order][1:] != labels[order][:-1]]
    return dataclasses.replace(rows.changed(lambda array: array.take(order, -1)), first=first)


def blocks_of(rows: Block, size: int) -> Iterator[Block]:
    """Of about this many rows. A group is never split."""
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
