"""Opens whatever a user passes as the data, as a table."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from emdsl.data.sources import frames
from emdsl.data.sources.arrays import with_column
from emdsl.data.sources.options import FileOptions
from emdsl.data.tables.cells import text_of
from emdsl.data.tables.missing import without_codes
from emdsl.data.tables.names import find
from emdsl.data.tables.table import Table
from emdsl.errors import UsageError

FILE_ORDER = "none"  # in place of a column of times
UNNAMED = "index"  # what an index or a first column without a name goes by, as the times


@dataclass(frozen=True)
class Input:
    """The data, with what the user has said about them."""

    data: Any  # a path or a pattern, as text; or a frame or arrays
    options: FileOptions = FileOptions()
    case: str | None = None  # for labels that differ only in how they were typed: keep or fold
    scheduler: str | None = None
    time: str | None = None  # the column by which each series is sorted

    @classmethod
    def of(cls, data: Any, na: Any = None, time: str | None = None) -> "Input":
        """Returns the data as an input. `na` adds to any codes that they come with, and `time` replaces theirs."""
        source = data if isinstance(data, Input) else cls(os.fspath(data) if isinstance(data, os.PathLike) else data)
        codes = [] if na is None else list(na) if isinstance(na, Iterable) and not isinstance(na, str) else [na]
        if not all(isinstance(code, str | Real) for code in codes) or not isinstance(time, str | None):
            raise UsageError("na is a number, a word or a list of those, and time is the name of a column")
        options = replace(source.options, na=tuple(dict.fromkeys([*source.options.na, *map(text_of, codes)])))
        return replace(source, options=options, time=time or source.time)

    @property
    def paths(self) -> list[str]:
        """The files that are read."""
        if not self.is_path:
            return []
        from emdsl.data.sources import files

        return [path if path == "-" else os.path.abspath(path) for path in files.expand(self.data)]

    @property
    def is_path(self) -> bool:
        return isinstance(self.data, str)

    @property
    def is_partitioned(self) -> bool:
        return bool(self.scheduler) or frames.is_on_dask(self.data)


def open_table(source: Input, wanted: Collection[str]) -> Table:
    """Opens the data. `wanted` has the columns that the model asks for, in lower case, which help to find a header."""
    time = source.time if source.time != FILE_ORDER else None
    if source.is_path:
        from emdsl.data.sources import files  # Arrow is not needed for arrays

        table = files.read(source.data, source.options, {*wanted, *([time.casefold()] if time else [])})
    else:
        table = frames.read(source.data)
    if time and table.index is not None and find(table, time) is None and time == (table.index.name or UNNAMED):
        table = with_index(table)
    if time == UNNAMED and find(table, time) is None and table.names[:1] == [""]:
        table = replace(table, names=[time, *table.names[1:]])
    if time and (position := find(table, time)) is not None:
        table = replace(table, aside={**table.aside, position: "the times"})
    return without_codes(table, source.options.na)


def is_dated(index: Any) -> bool:
    return type(index).__name__ in ("DatetimeIndex", "PeriodIndex")


def with_index(table: Table) -> Table:
    """Returns the table of a pandas frame with its index as a last column."""
    return with_column(table, str(table.index.name or UNNAMED), table.index.to_numpy(object))
