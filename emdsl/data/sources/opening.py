"""From whatever a user passes as the data to a table."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from emdsl.data.sources import frames
from emdsl.data.sources.options import FileOptions
from emdsl.data.table import Table


@dataclass(frozen=True)
class Input:
    """The data, with what the user has said about them."""

    data: Any  # a path or a pattern, as text; or a frame or arrays
    options: FileOptions = FileOptions()
    case: str | None = None  # for labels that differ only in how they were typed: keep or fold
    scheduler: str | None = None

    @classmethod
    def of(cls, data: Any) -> "Input":
        return data if isinstance(data, Input) else cls(os.fspath(data) if isinstance(data, os.PathLike) else data)

    @property
    def is_path(self) -> bool:
        return isinstance(self.data, str)

    @property
    def is_partitioned(self) -> bool:
        return bool(self.scheduler) or frames.is_on_dask(self.data)


def open_table(source: Input, wanted: Collection[str]) -> Table:
    """`wanted` has the names of the columns that the model asks for, in lower case. They help to find a header."""
    if not source.is_path:
        return frames.read(source.data)
    from emdsl.data.sources import files  # Arrow is not needed for arrays

    return files.read(source.data, source.options, wanted)
