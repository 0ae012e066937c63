"""Binding data that come in partitions, on Dask: a Dask frame, or files with a scheduler."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from emdsl.data.binding import GIVEN_WEIGHTS, Bound, check_rows, finished, in_one_block, usable_rows
from emdsl.data.columns.assignment import WEIGHT, assign, wanted_names
from emdsl.data.columns.request import Request
from emdsl.data.encoding import census, levels
from emdsl.data.encoding.encoder import Encoder
from emdsl.data.encoding.tally import Tally
from emdsl.data.groups import shuffle
from emdsl.data.sources import files, frames
from emdsl.data.sources.arrays import as_array, with_column
from emdsl.data.sources.opening import Input, open_table
from emdsl.data.tables import missing
from emdsl.data.tables.table import Table
from emdsl.data.times.timeline import in_time
from emdsl.errors import DataError, Error, listing
from emdsl.language.model.ir import Model
from emdsl.rows.blocks import Block
from emdsl.rows.handling import joined
from emdsl.rows.reserve import Extent

PLACES = 2**40  # for the rows of each partition, whose numbers are not yet known


def _partition(frame: Any, number: int) -> Table:
    return replace(frames.read(frame), title=f"partition {number + 1}")


def _row_count(table: Table) -> int:
    return sum(map(len, table.batches([0])))


def _encoded(table: Table, encoder: Encoder) -> tuple[Block, Tally]:
    """Encodes one partition. Rows of groups are not yet settled, as other partitions may have more of them."""
    if table.names != encoder.names:
        raise DataError(
            f"{table.title} has the columns {listing(table.names)}, but the first part has {listing(encoder.names)}"
        )
    tally = Tally()
    batches = usable_rows(replace(encoder, title=table.title), table, tally)
    return joined(list(batches)) if encoder.model.group else in_one_block(encoder, batches, tally), tally


def _shuffled(parts: list[Any]) -> list[Any]:
    """Returns tasks for buckets of whole groups. Parts are dealt in stages, or the pieces would be their square."""
    from dask import delayed

    if len(parts) == 1:
        return parts
    count = math.ceil(len(parts) ** (1 / math.ceil(math.log(len(parts), shuffle.MAX_BUCKETS))))
    deals = [delayed(shuffle.dealt, nout=count)(part, count) for part in parts]
    runs = [deals[start : start + count] for start in range(0, len(deals), count)]
    buckets = ([delayed(joined)([deal[at] for deal in run]) for run in runs] for at in range(count))
    return [bucket for pieces in buckets for bucket in _shuffled(pieces)]


def _settled(bucket: Block, encoder: Encoder) -> tuple[Block, Tally]:
    tally = Tally()
    return in_one_block(encoder, [bucket], tally), tally


def _rows_and_tallies(encoded: list[Any], encoder: Encoder) -> tuple[list[Any], list[Any]]:
    """Returns tasks for parts that are ready for a pass, and for what was counted on the way."""
    from dask import delayed

    parts, tallies = [pair[0] for pair in encoded], [pair[1] for pair in encoded]
    if not encoder.model.group:
        return parts, tallies
    keyed = [delayed(shuffle.keyed)(part, at * PLACES) for at, part in enumerate(parts)]
    sent = delayed(encoder, traverse=False)
    settled = [delayed(_settled)(bucket, sent) for bucket in _shuffled(keyed)]
    return [pair[0] for pair in settled], tallies + [pair[1] for pair in settled]


class _Parts:
    """The partitions, each as a function and the arguments with which it opens a table on a worker."""

    def __init__(self, source: Input, wanted: set[str]) -> None:
        from emdsl.rows import cluster

        self.scheduler = cluster.client(source.scheduler) if source.scheduler else None
        self.na = source.options.na
        self.recipes: list[tuple]
        if source.is_path:  # workers have working directories of their own
            paths, pattern = map(os.path.abspath, files.expand(source.data)), os.path.abspath(source.data)
            self.recipes = [(files.read_part, path, pattern, source.options, wanted) for path in paths]
        else:
            self.recipes = [(_partition, part, at) for at, part in enumerate(frames.as_frame(source.data).to_delayed())]
        self.weights: list[Any] = [None] * len(self.recipes)

    def each(self, work: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Returns a task for each partition, which calls `work` with its table and these arguments."""
        import dask

        fixed = [dask.delayed(argument, traverse=False) for argument in arguments]
        task, parts = dask.delayed(_on_table), zip(self.recipes, self.weights)
        return [task(work, opener, rest, self.na, weights, *fixed) for (opener, *rest), weights in parts]

    def computed(self, tasks: list[Any]) -> tuple:
        from emdsl.rows import cluster

        return cluster.computed(tasks, self.scheduler)

    def weigh(self, weights: Any) -> None:
        """Gives each partition its weights. A Dask series that is partitioned as the rows are stays on the workers."""
        counts = self.computed(self.each(_row_count))
        if frames.is_on_dask(weights) and tuple(weights.map_partitions(len).compute()) == counts:
            self.weights = weights.to_delayed()
            return
        column = as_array(weights, GIVEN_WEIGHTS)
        if column.size != sum(counts):
            raise DataError(f"there are {sum(counts):,} rows, but {column.size:,} values in {GIVEN_WEIGHTS}")
        self.weights = np.split(column, np.cumsum(counts)[:-1])


def _on_table(
    work: Callable[..., Any], opener: Callable[..., Table], rest: list, na: tuple, weights: Any, *arguments: Any
) -> Any:
    table = missing.without_codes(opener(*rest), na)
    return work(table if weights is None else with_column(table, GIVEN_WEIGHTS, weights), *arguments)


def bind(model: Model, source: Input, request: Request) -> Bound:
    request.check(model)
    if model.is_one_unit and not model.group_columns[1:]:
        ties = "a latent that is drawn once" if model.has_once else "the integral over its states"
        raise DataError(f"this model cannot run on Dask: {ties} ties all the rows together.")
    if model.is_series and not model.group:
        raise DataError(
            "this model cannot run on Dask: its E-step needs all the steps of its one series together. "
            "Fit it on one machine; or, if the rows are many series, name their column with `per`."
        )
    if model.group_columns[1:]:
        raise DataError("with several grouping columns the rows must be in memory, so they cannot stay on Dask")
    try:
        import dask

        from emdsl.rows import cluster
    except ImportError:
        raise Error("this needs Dask. Install it with: pip install 'dask[distributed]'") from None
    weights, wanted = request.weights, wanted_names(model, request)
    parts, table = _Parts(source, wanted), open_table(source, wanted)
    assignment = assign(model.read, model.group_columns, table, request)
    if not isinstance(weights, str | None):
        parts.weigh(weights)
        assignment.positions[WEIGHT] = [len(table.names)]
        table = replace(table, names=[*table.names, GIVEN_WEIGHTS], preview=table.preview or table)

    encoder = Encoder.of(model, table, assignment, source.case == "fold", request.drop_incomplete)
    table = in_time(table, encoder, source)
    positions, groups = levels.label_positions(encoder), levels.only_of_groups(encoder)
    seen_in_parts = parts.computed(parts.each(levels.labels_in, positions, groups)) if positions else ()
    seen = {position: set().union(*(in_part[position] for in_part in seen_in_parts)) for position in positions}
    counts = parts.computed(parts.each(census.census, encoder)) if census.is_needed(encoder) else ()
    counted = sum(counts, census.Census())
    encoder = levels.with_levels(encoder, seen, counted, source.case)
    rows, tallies = _rows_and_tallies(parts.each(_encoded, encoder), encoder)
    kept = cluster.persisted([*rows, *map(dask.delayed(Extent.of), rows), *tallies], parts.scheduler)
    about = parts.computed(list(kept[len(rows) :]))
    tally = sum(about[len(rows) :], Tally())
    check_rows(encoder, tally)
    dataset = cluster.Cluster(kept[: len(rows)], about[: len(rows)], model.independence, parts.scheduler)
    return finished(encoder, table, assignment, seen, counted, source, dataset, tally)
