"""Rows in blocks, and plain EM over them.

A block maps each variable to an array with the rows along its last axis. "#weight" holds the rows' counts, and "#first"
marks each row that opens a group or a chain.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

Block = dict[str, np.ndarray]


def add(left: Mapping[str, Any], right: Mapping[str, Any]) -> dict[str, Any]:
    return {name: left[name] + right[name] for name in left}


def in_groups(rows: Block, labels: np.ndarray) -> Block:
    """The rows of each group brought together, in their order."""
    order = np.argsort(labels, kind="stable")
    first = np.r_[True, labels[order][1:] != labels[order][:-1]]
    return {name: array[..., order] for name, array in rows.items()} | {"#first": first}


def blocks_of(rows: Block, size: int) -> Iterator[Block]:
    """Of about this many rows. A group is never split."""
    count = len(rows["#weight"])
    cuts = np.linspace(0, count, -(-count // size) + 1).astype(int)
    if "#first" in rows:
        starts = np.r_[np.flatnonzero(rows["#first"]), count]
        cuts = np.unique(starts[np.searchsorted(starts, cuts)])
    for start, end in zip(cuts, cuts[1:]):
        yield {name: array[..., start:end] for name, array in rows.items()}


def as_rows(data: Mapping[str, Any], names: Iterable[str], may_be_missing: Iterable[str] = ()) -> Block:
    rows = {name: np.asarray(data[name], float).T for name in names}
    for name, array in rows.items():
        if name not in may_be_missing and np.isnan(array).any():
            raise ValueError(f"{name} has missing cells; for an observed variable, compile with --missing {name}")
    return rows | {"#weight": np.ones(array.shape[-1])}


def run_em(steps: tuple[Callable, ...], rows: Block, params: Block, sizes: dict, max_iter: int, tol: float) -> tuple:
    e_step, m_step, log_prior = steps
    blocks = list(blocks_of(rows, 4096))
    previous, gain = -np.inf, np.inf

    def sweep(function: Callable, *arguments: Any) -> dict[str, Any]:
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
