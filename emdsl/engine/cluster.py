"""Rows that stay on Dask's workers. A pass sends them the parameters, and gets back the statistics."""

import functools
from collections.abc import Sequence
from typing import Any

import dask
import numpy as np

from emdsl.engine.datasets import RESERVE, InMemory, Job, Totals, joined, take
from emdsl.runtime.blocks import Block, add


def _total(rows: Block, job: Job) -> Totals:
    return InMemory(rows).total(job, 1)


def _some(rows: Block, count: int, seed: int) -> Block:
    return take(rows, np.sort(np.random.default_rng(seed).choice(len(rows["#weight"]), count, replace=False)))


class Cluster:
    """`parts` are persisted tasks. Dask keeps their recipes, so those of a worker that dies are simply made again."""

    def __init__(self, parts: Sequence[Any], counts: Sequence[int], scheduler: Any) -> None:
        self.parts, self.counts, self.scheduler, self.count = parts, counts, scheduler, sum(counts)

    def total(self, job: Job, threads: int) -> Totals:
        sent = dask.delayed(job, traverse=False)
        totals = dask.compute(*(dask.delayed(_total)(part, sent) for part in self.parts), scheduler=self.scheduler)
        return functools.reduce(add, totals)

    def sample(self, size: int, rng: np.random.Generator, is_chain: bool) -> InMemory:
        share = min(1, min(size, RESERVE) / self.count)
        tasks = (
            dask.delayed(_some)(part, int(np.ceil(count * share)), int(rng.integers(2**32)))
            for part, count in zip(self.parts, self.counts)
        )
        return InMemory(joined(dask.compute(*tasks, scheduler=self.scheduler)))
