"""Binding data that come in partitions, on Dask: a Dask frame, or files with a scheduler."""

import functools
import operator
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from emdsl.data import levels
from emdsl.data.binding import GIVEN_WEIGHTS, Bound, Tally, encoder_for, finished, usable_rows
from emdsl.data.columns import WEIGHT, Choices, assign, wanted_names
from emdsl.data.encoding import Encoder
from emdsl.data.sources import files, frames
from emdsl.data.sources.arrays import as_array, with_column
from emdsl.data.sources.opening import Input, open_table
from emdsl.data.table import Table
from emdsl.engine.rows import joined, merged
from emdsl.errors import DataError, Error, listing
from emdsl.model.ir import Model
from emdsl.runtime.blocks import Block


def _partition(frame: Any, number: int) -> Table:
    return replace(frames.read(frame), title=f"partition {number + 1}")


def _row_count(table: Table) -> int:
    return sum(map(len, table.batches([0])))


def _encoded(table: Table, encoder: Encoder) -> tuple[Block, Tally]:
    if table.names != encoder.names:
        raise DataError(
            f"{table.title} has the columns {listing(table.names)}, but the first part has {listing(encoder.names)}"
        )
    tally = Tally()
    batches = list(usable_rows(replace(encoder, title=table.title), table, tally))
    return merged(joined(batches)) if batches else Block(cells={}, weight=np.empty(0)), tally


def _about(part: tuple[Block, Tally]) -> tuple[int, Tally]:
    return len(part[0]), part[1]


class _Parts:
    """Each is a function that opens a table, and its arguments. A table is opened where it is worked on."""

    def __init__(self, source: Input, wanted: set[str]) -> None:
        from emdsl.engine import cluster

        self.scheduler = cluster.client(source.scheduler) if source.scheduler else None
        self.recipes: list[tuple]
        if source.is_path:  # workers have working directories of their own
            paths, pattern = map(os.path.abspath, files.expand(source.data)), os.path.abspath(source.data)
            self.recipes = [(files.read_part, path, pattern, source.options, wanted) for path in paths]
        else:
            self.recipes = [(_partition, part, at) for at, part in enumerate(frames.as_frame(source.data).to_delayed())]
        self.weights: list[Any] = [None] * len(self.recipes)

    def each(self, work: Callable[..., Any], *arguments: Any) -> list[Any]:
        import dask

        fixed = [dask.delayed(argument, traverse=False) for argument in arguments]
        tasks = zip(self.recipes, self.weights)
        return [dask.delayed(_on_table)(work, opener, rest, own, *fixed) for (opener, *rest), own in tasks]

    def computed(self, tasks: list[Any]) -> tuple:
        from emdsl.engine import cluster

        return cluster.computed(tasks, self.scheduler)

    def weigh(self, weights: Any) -> None:
        """A Dask series that is partitioned as the rows are stays on the workers."""
        counts = self.computed(self.each(_row_count))
        if frames.is_on_dask(weights) and tuple(weights.map_partitions(len).compute()) == counts:
            self.weights = weights.to_delayed()
            return
        column = as_array(weights, GIVEN_WEIGHTS)
        if column.size != sum(counts):
            raise DataError(f"there are {sum(counts):,} rows, but {column.size:,} values in {GIVEN_WEIGHTS}")
        self.weights = np.split(column, np.cumsum(counts)[:-1])


def _on_table(work: Callable[..., Any], opener: Callable[..., Table], rest: list, weights: Any, *arguments: Any) -> Any:
    table = opener(*rest)
    return work(table if weights is None else with_column(table, GIVEN_WEIGHTS, weights), *arguments)


def bind(model: Model, source: Input, choices: Choices, weights: Any) -> Bound:
    if model.ties_rows:
        tie = f"the rows of one {model.group}" if model.group else "the steps of a chain"
        raise DataError(
            f"this model cannot run on Dask: its E-step needs {tie} together, and partitions may split them. "
            "Fit it on one machine."
        )
    try:
        import dask

        from emdsl.engine import cluster
    except ImportError:
        raise Error("this needs Dask. Install it with: pip install 'dask[distributed]'") from None
    name = weights if isinstance(weights, str) else None
    wanted = wanted_names(model, choices, name)
    parts, table = _Parts(source, wanted), open_table(source, wanted)
    assignment = assign(model.read, None, table, choices, name)
    if not isinstance(weights, str | None):
        parts.weigh(weights)
        assignment.positions[WEIGHT] = [len(table.names)]
        table = replace(table, names=[*table.names, GIVEN_WEIGHTS])

    positions = levels.label_positions(model, assignment.positions)
    found = parts.computed(parts.each(levels.labels_in, positions)) if positions else ()
    seen = {position: set().union(*(own[position] for own in found)) for position in positions}
    encoder = encoder_for(model, table, assignment, seen, source.case)
    encoded = parts.each(_encoded, encoder)
    kept = cluster.persisted([*(part[0] for part in encoded), *map(dask.delayed(_about), encoded)], parts.scheduler)
    counts, tallies = zip(*parts.computed(list(kept[len(encoded) :])))
    filled = [part for part, count in zip(kept, counts) if count]
    dataset = cluster.Cluster(filled, [count for count in counts if count], parts.scheduler)
    return finished(encoder, table, assignment, seen, dataset, functools.reduce(operator.add, tallies))
