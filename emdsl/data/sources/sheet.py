"""Cells of text in rows, as a text file or a workbook has them, before anything is known of their layout."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from emdsl.data.tables.cells import blank_rows
from emdsl.data.tables.table import Batch
from emdsl.errors import DataError

BATCH_CELLS = 50_000  # as Python objects, more would only keep the collector busy


class Row(NamedTuple):
    line: int
    last_line: int  # a quoted cell may hold line breaks
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not "".join(self.cells).strip()

    @property
    def text(self) -> str:
        return ", ".join(filter(None, map(str.strip, self.cells)))


@dataclass(frozen=True, kw_only=True)
class Sheet:
    title: str
    rows: Callable[[], Iterator[Row]]  # all but the lines that the user skips
    last_rows: Callable[[], list[Row]]  # a few, whose line numbers may be unknown
    unit: str  # "line" or "row"
    sep: str = ""

    def doubt(self, row: Row, cause: str) -> DataError:
        return DataError(f"{self.title}, {self.unit} {row.line} {cause}")

    def has_again(self, position: int, cell: str) -> bool:
        """Whether a cell stands twice in its column, however far apart."""
        column = (row.cells[position].strip().casefold() for row in self.rows() if position < len(row.cells))
        return len(list(itertools.islice(filter(cell.casefold().__eq__, column), 2))) == 2


def without_footer(rows: Iterable[Row], count: int) -> Iterator[Row]:
    """Yields all but the last `count` rows with something in them."""
    held: deque[list[Row]] = deque([[]])  # each such row, with the blank ones under it
    for row in rows:
        if row.is_blank:
            held[-1].append(row)
        else:
            held.append([row])
        if len(held) > count + 1:
            yield from held.popleft()
    yield from held[0]


def batches_of(rows: Iterator[Row], width: int) -> Iterator[Batch]:
    """Yields the rows as batches. Each row must have `width` cells, or be blank."""
    while part := list(itertools.islice(rows, max(1, BATCH_CELLS // width))):
        cells: list[Any] = [row.cells if len(row.cells) == width else [None] * width for row in part]
        columns = {position: pa.array(column, pa.string()) for position, column in enumerate(zip(*cells))}
        yield Batch(columns, partial(lambda lines, at: f"line {lines[at]}", [row.line for row in part]))


def without_blank_end(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yields the batches without the blank rows at the very end. Those between others may be gaps in a series."""
    held: list[Batch] = []
    for batch in batches:
        end = len(batch)
        if blank_rows(column[-1:] for column in batch.columns.values())[0]:
            end = int((~blank_rows(batch.columns.values())).nonzero()[0].max(initial=-1)) + 1
        if end:
            yield from (*held, batch if end == len(batch) else batch.part(0, end))
            held.clear()
        if end < len(batch):
            held.append(batch.part(end, len(batch)))


def usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """Returns the usual number of fields, and how many rows have it."""
    counts = Counter(len(row.cells) for row in [row for row in rows if not row.cells[0].startswith("#")] or rows)
    return max(counts.items(), key=lambda pair: (pair[1], pair[0]), default=(0, 0))
