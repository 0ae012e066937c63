"""Rows that stay on Dask's workers. A pass sends them the parameters, and gets back the statistics."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import dask

from emdsl.errors import Error, printable
from emdsl.rows.blocks import Block, Totals, add
from emdsl.rows.datasets import InMemory, Job
from emdsl.rows.independence import Independence
from emdsl.rows.reserve import Draw, Extent, InParts

_clients: dict[tuple[str, int], Any] = {}


def client(address: str) -> Any:
    """Returns one client for each scheduler, for as long as it stays connected. A forked process needs its own."""
    from distributed import Client

    key = address, os.getpid()
    if key not in _clients or _clients[key].status != "running":
        try:
            _clients[key] = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise Error(f"cannot reach a Dask scheduler at {printable(address)}: {printable(str(error))}") from None
    return _clients[key]


@contextmanager
def _reachable() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        is_dasks = type(error).__module__.startswith(("distributed", "tornado"))
        if not is_dasks and not isinstance(error, CancelledError | ConnectionError):
            raise
        cause = printable(" ".join(str(error).split())[:200]) or type(error).__name__
        raise Error(f"the Dask cluster has failed: {cause}") from None


def computed(tasks: Iterable[Any], scheduler: Any) -> tuple:
    with _reachable():
        return dask.compute(*tasks, scheduler=scheduler)


def persisted(tasks: Iterable[Any], scheduler: Any) -> Sequence[Any]:
    """Keeps results on the workers. Before Dask 2026.1, `dask.persist` fetches those of all but the default client."""
    with _reachable():
        return scheduler.persist(list(tasks)) if scheduler else dask.persist(*tasks)


def _total(rows: Block, job: Job) -> Totals:
    return InMemory(rows).total(job, 1)


def _holds(test: Callable[[], bool], rows: Block) -> bool:
    """Runs the test. The rows only bring the task to their worker."""
    return test()


class Cluster(InParts):
    """Rows in persisted tasks. Dask keeps their recipes, so those of a worker that dies are simply made again."""

    def __init__(
        self, parts: Sequence[Any], extents: Sequence[Extent], independence: Independence, scheduler: Any
    ) -> None:
        super().__init__([extent for extent in extents if extent.rows], independence)
        self.parts, self.scheduler = [part for part, extent in zip(parts, extents) if extent.rows], scheduler

    def total(self, job: Job, threads: int) -> Totals:
        sent = dask.delayed(job, traverse=False)
        totals = computed((dask.delayed(_total)(part, sent) for part in self.parts), self.scheduler)
        return functools.reduce(add, totals)

    def holds_everywhere(self, test: Callable[[], bool]) -> bool:
        return all(computed((dask.delayed(_holds)(test, part) for part in self.parts), self.scheduler))

    def drawn(self, draw: Draw) -> Sequence[Block]:
        sent = dask.delayed(draw, traverse=False)
        tasks = (dask.delayed(Draw.__call__)(sent, part, seed) for seed, part in enumerate(self.parts))
        return computed(tasks, self.scheduler)
