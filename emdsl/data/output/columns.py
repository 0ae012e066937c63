"""Named columns, as the Python API returns them."""

from collections.abc import Container
from typing import Any

import numpy as np

from emdsl.data.output.csv import as_csv
from emdsl.data.tables.cells import text_of
from emdsl.typeset.blocks import Table
from emdsl.typeset.document import Document, check_format

FORMATS = ("text", "markdown", "latex", "csv")


class Columns(dict[str, np.ndarray]):
    """Named columns of equal length. `pandas.DataFrame` and `polars.DataFrame` take this as it is."""

    index: Any = None  # that of the pandas frame whose rows these are

    def to_pandas(self) -> Any:
        """Returns a pandas frame, which has the index of the one that was given, if one was."""
        import pandas

        return pandas.DataFrame(self, index=self.index)

    def render(self, format: str = "text") -> str:
        """Returns all the rows as "text", "markdown" or "latex"; or as "csv", which keeps every digit."""
        check_format(format, FORMATS)
        return "".join(as_csv([self])) if format == "csv" else Document([self._grid(None)]).render(format)

    def _grid(self, count: int | None) -> Table:
        rows = [
            [f"{cell:.6g}" if isinstance(cell, float) and cell == cell else text_of(cell) for cell in row]
            for row in zip(*(c[:count].tolist() for c in self.values()))
        ]
        return Table(list(self), rows, 0)

    def _head(self) -> Document:
        count = len(next(iter(self.values())))
        return Document([self._grid(30), [f"... {count:,} rows in all"] if count > 30 else []])

    def __repr__(self) -> str:
        return str(self._head())

    def _repr_html_(self) -> str:
        return self._head()._repr_html_()


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
