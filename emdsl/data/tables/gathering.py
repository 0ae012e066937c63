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
    starts, places, parts = [0], list[Callable[[int], str]](), list[list[tuple[Column, Column]]]()
    for batch in table.batches(sorted(set(positions))):
        starts.append(starts[-1] + len(batch))
        places.append(batch.place)
        parts.append([(batch.columns[at], batch.as_written(at)) for at in positions])

    if not parts:
        raise DataError(f"{table.title} has no rows")

    def place(row: int) -> str:
        part = bisect.bisect(starts, row) - 1
        return places[part](row - starts[part])

    pairs = dict(zip(positions, zip(*parts)))
    columns = {at: cells.joined([column for column, _ in pairs[at]]) for at in pairs}
    changed = (at for at in pairs if any(column is not original for column, original in pairs[at]))
    return Batch(columns, place, originals={at: cells.joined([column for _, column in pairs[at]]) for at in changed})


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

    def place(whole: Batch, start: int, row: int) -> str:
        return "the step after " * bool(is_added[start + row]) + whole.place(int(rows[start + row]))

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        whole = gathered(table, positions)
        sides = [{at: column(at, side[at]) for at in side} for side in (whole.columns, whole.originals)]
        size = max(1, BATCH_CELLS // len(positions))
        for start in range(0, len(rows), size):
            columns, originals = ({at: side[at][start : start + size] for at in side} for side in sides)
            yield Batch(columns, partial(place, whole, start), originals=originals)

    index = None if table.index is None else table.index.take(rows)
    index = index.astype(object).where(~is_added, None) if index is not None and is_added.any() else index
    return replace(table, batches=batches, preview=table.preview or table, index=index, origin=(table, rows))
