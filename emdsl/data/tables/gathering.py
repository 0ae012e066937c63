"""Whole columns of a table in memory, and the table with its rows in another order."""

import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from emdsl.data.tables import cells
from emdsl.data.tables.table import Batch, Column, Table
from emdsl.errors import DataError

BATCH_CELLS = 1_000_000


def gathered(table: Table, positions: Sequence[int]) -> Batch:
    """Returns all the rows of these columns as one batch."""
    starts = [0]
    places: list[Callable[[int], str]] = []
    pieces: dict[int, list[Column]] = {at: [] for at in positions}
    written: dict[int, list[Column]] = {at: [] for at in positions}
    changed: set[int] = set()
    for batch in table.batches(sorted(pieces)):
        starts.append(starts[-1] + len(batch))
        places.append(batch.place)
        changed |= batch.originals.keys() & pieces.keys()
        for at in pieces:
            pieces[at].append(batch.columns[at])
            written[at].append(batch.as_written(at))
    if not places:
        raise DataError(f"{table.title} has no rows")

    def place(row: int) -> str:
        part = bisect.bisect(starts, row) - 1
        return places[part](row - starts[part])

    columns = {at: cells.joined(pieces[at]) for at in pieces}
    return Batch(columns, place, originals={at: cells.joined(written[at]) for at in changed})


def rearranged(
    table: Table, rows: np.ndarray, is_added: np.ndarray, added: Mapping[int, Callable[[], list] | None]
) -> Table:
    """Returns a table of these rows. One that `is_added` is empty, but for the columns in `added`.

    Each of those has a function that gives its new cells, or None to repeat the cell of the row.
    """
    sources = np.where(is_added, -1, rows)

    def column(position: int, whole: Column) -> Column:
        taken = cells.taken(whole, rows if position in added else sources)
        new_cells = added.get(position)
        return cells.with_values(taken, is_added, new_cells()) if new_cells and is_added.any() else taken

    def place(whole: Batch, row: int) -> str:
        return ("the step after " if is_added[row] else "") + whole.place(int(rows[row]))

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        whole = gathered(table, positions)
        columns = {at: column(at, whole.columns[at]) for at in whole.columns}
        originals = {at: column(at, whole.originals[at]) for at in whole.originals}
        moved = Batch(columns, partial(place, whole), originals=originals)
        size = max(1, BATCH_CELLS // len(positions))
        for start in range(0, len(rows), size):
            yield moved.part(start, start + size)

    index = None if table.index is None else table.index.take(rows)
    index = index.astype(object).where(~is_added, None) if index is not None and is_added.any() else index
    return replace(table, batches=batches, preview=table.preview or table, index=index, origin=(table, rows))
