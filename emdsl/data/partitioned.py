"""Binding data that come in partitions, on Dask: a Dask frame, or files with a scheduler."""

import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from emdsl.data import files, levels
from emdsl.data.binding import Bound, File, Tally, encoder_for, finished, usable_rows
from emdsl.data.columns import Choices, assign, wanted_names
from emdsl.data.encoding import Encoder
from emdsl.data.table import Table, from_frame
from emdsl.engine.datasets import joined, merged
from emdsl.errors import DataError, Error, listing, printable
from emdsl.model.ir import Model
from emdsl.runtime.blocks import Block


def _from_partition(frame: Any, number: int) -> Table:
    return replace(from_frame(frame), title=f"partition {number + 1}")


def _on_table(work: Callable[..., Any], opener: Callable[..., Table], source: tuple, *arguments: Any) -> Any:
    return work(opener(*source), *arguments)


def _encoded(table: Table, encoder: Encoder) -> tuple[Block, Tally]:
    if table.names != encoder.names:
        raise DataError(
            f"{table.title} has the columns {listing(table.names)}, but the first part has {listing(encoder.names)}"
        )
    tally = Tally()
    batches = list(usable_rows(replace(encoder, title=table.title, decimal=table.decimal), table, tally, True))
    return merged(joined(batches)) if batches else {}, tally


def _about(part: tuple[Block, Tally]) -> tuple[int, Tally]:
    return len(part[0].get("#weight", ())), part[1]


@functools.cache
def _client(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach a Dask scheduler at {printable(address)}: {printable(str(error))}") from None


def bind(model: Model, data: Any, choices: Choices, weights: str | None) -> Bound:
    if model.group or model.chain:
        tie = f"the rows of one {model.group}" if model.group else "the steps of a chain"
        raise DataError(
            f"this model cannot run on Dask: its E-step needs {tie} together, and partitions may split them. "
            "Fit it on one machine."
        )
    try:
        import dask

        from emdsl.engine.cluster import Cluster

        scheduler = _client(data.scheduler) if isinstance(data, File) else None
    except ImportError:
        raise Error("this needs Dask. Install it with: pip install 'dask[distributed]'") from None
    opener: Callable[..., Table]
    sources: list[tuple]
    if isinstance(data, File):
        paths = files.expand(data.path)
        opener, wanted = files.read, wanted_names(model, choices, weights)
        sources = [(files.absolute(path), data.options, wanted) for path in paths]
        first = replace(files.read(*sources[0]), title=printable(data.path))
    else:
        opener, sources = _from_partition, [(part, number) for number, part in enumerate(data.to_delayed())]
        head = data.head(1000)
        first = from_frame(head if len(head) else data.head(1000, npartitions=-1))

    def on_each(work: Callable[..., Any], *arguments: Any) -> list[Any]:
        fixed = [dask.delayed(argument, traverse=False) for argument in arguments]
        return [dask.delayed(_on_table)(work, opener, source, *fixed) for source in sources]

    assignment = assign(model.read, None, first, choices, weights)
    positions = levels.label_positions(model, assignment.positions)
    found = dask.compute(*on_each(levels.labels_in, positions), scheduler=scheduler) if positions else ()
    seen = {position: set().union(*(own[position] for own in found)) for position in positions}
    encoder = encoder_for(model, first, assignment, seen, getattr(data, "case", None))
    encoded = on_each(_encoded, encoder)
    kept = dask.persist(*(part[0] for part in encoded), *map(dask.delayed(_about), encoded), scheduler=scheduler)
    counts, tallies = zip(*dask.compute(*kept[len(encoded) :], scheduler=scheduler))
    dataset = Cluster(
        [part for part, count in zip(kept, counts) if count], [count for count in counts if count], scheduler
    )
    return finished(encoder, first, assignment, dataset, functools.reduce(operator.add, tallies))
