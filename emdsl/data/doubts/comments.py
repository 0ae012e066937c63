"""Rows under the header that begin with #. With as many cells as the others, they would be fitted as data."""

from dataclasses import dataclass

import numpy as np

from emdsl.data.tables import cells
from emdsl.data.tables.table import Batch
from emdsl.errors import DataError

MOST = 1 / 3  # of the rows. Where more begin so, that is how the column is written, as ranks and colours are


def _is_like_a_comment(text: str) -> bool:
    return text.startswith("#") and not cells.is_missing(text) and text not in cells.SPREADSHEET_ERRORS


@dataclass
class Comments:
    """It watches the rows go by."""

    title: str
    rows: int = 0
    marked: int = 0
    first: tuple[Batch, int] | None = None

    def add(self, batch: Batch) -> None:
        column, self.rows = batch.columns.get(0), self.rows + len(batch)
        if column is None or cells.is_numeric(column):
            return
        if isinstance(column, np.ndarray) or cells.has_bytes(column, b"#"):
            texts, codes = cells.distinct(column)
            if len(rows := np.flatnonzero(np.array(list(map(_is_like_a_comment, texts)), bool)[codes])):
                self.marked, self.first = self.marked + len(rows), self.first or (batch, int(rows[0]))

    def finish(self) -> None:
        if self.first and self.marked <= MOST * self.rows:
            batch, row = self.first
            raise DataError(
                f"{self.title}, {batch.place(row)} begins with #, as a comment does, but stands among the data. "
                "Remove such rows, or keep all rows with --footer 0."
            )
