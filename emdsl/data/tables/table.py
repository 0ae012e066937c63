"""What every source of rows looks like."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from emdsl.data.tables.notation import Notation
from emdsl.errors import DataError

Column = Any  # a NumPy array of numbers, an Arrow array, or a NumPy array of objects that Arrow has no type for
Codebook = Mapping[str, str]  # a column's cells in their declared order, each with its label; empty if that is lost


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows of the columns that were asked for, and maybe of others, keyed by their positions in the table."""

    columns: Mapping[int, Column]
    place: Callable[[int], str]  # where a row of the batch is, in words
    matrix: Callable[[Sequence[int]], np.ndarray | None] = lambda positions: None  # numeric columns without a copy
    originals: Mapping[int, Column] = field(default_factory=dict)  # of columns whose codes for a gap were emptied

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def as_written(self, position: int) -> Column:
        """Returns a column as it was before any codes for a missing cell were emptied."""
        return self.originals.get(position, self.columns[position])

    def part(self, start: int, end: int) -> "Batch":
        """Returns the rows from `start` up to `end`, which keep their places."""
        columns = {at: column[start:end] for at, column in self.columns.items()}
        originals = {at: column[start:end] for at, column in self.originals.items()}
        return Batch(columns, lambda row: self.place(start + row), originals=originals)


@dataclass(frozen=True)
class Flaw:
    """Why a column cannot be trusted. It is an error only if the column is read."""

    position: int
    cause: str
    spares_covariates: bool = False


@dataclass(frozen=True, eq=False)
class Clock:
    """The column by which a table's rows were put in order."""

    name: str
    times: np.ndarray  # of each row, and NaN in a step that was added
    has_dates: bool  # whether those are seconds since 1970


@dataclass(frozen=True, kw_only=True)
class Table:
    """A source of rows, which can be read again and again, a batch at a time."""

    title: str
    names: list[str]  # "" for a column that has none
    batches: Callable[[Sequence[int]], Iterator[Batch]]
    cells: float = 0  # about how many it holds, if it is on disk
    notation: Notation = Notation()
    notes: list[str] = field(default_factory=list)  # what was taken to be other than data
    has_header: bool = True
    is_sheet: bool = False  # laid out for people: its cells are text, and it may have blank rows
    may_have_totals: bool = False
    owners: Mapping[str, list[int]] = field(default_factory=dict)  # of columns that came as one array under one name
    aside: Mapping[int, str] = field(default_factory=dict)  # columns that are read only by name, and what they are
    codebooks: Mapping[int, Codebook] = field(default_factory=dict)
    flaws: Sequence[Flaw] = ()
    index: Any = None  # of a pandas frame
    preview: "Table | None" = None  # its first rows, where a whole batch would be costly to fetch
    doubts: list[str] = field(default_factory=list)  # about the order of its rows
    settled: Mapping[str, Any] = field(default_factory=dict)  # what a fit keeps, to read other tables alike
    origin: "tuple[Table, np.ndarray] | None" = None  # the table that it was sorted from, and each row's place there
    clock: Clock | None = None
    # The cells of its times, so many steps past the end of the series of each of some rows.
    later: Callable[[np.ndarray, np.ndarray], Mapping[int, list[Any]]] = lambda rows, steps: {}

    @cached_property
    def head(self) -> Batch:
        """The first batch, with every column."""
        for table in filter(None, (self.preview, self)):
            for batch in table.batches(range(len(table.names))):
                return batch
        raise DataError(f"{self.title} has no rows")


def counted_from(start: int) -> Callable[[int], str]:
    return lambda row: f"row {start + row + 1}"
