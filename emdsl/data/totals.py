"""Rows that add up other rows, which would be fitted without complaint: labelled ones anywhere, and any at the end."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from emdsl.data.cells import is_numeric
from emdsl.data.table import Batch, Table
from emdsl.errors import DataError, plural, quote

MAX_COLUMNS = 12  # a row of totals has one in every column, so a few are enough
MAX_LABELLED = 200  # rows, after which the labels of further batches are not looked at
MIN_RUN = 8  # cells, for one labelled sum of them to be no luck
NEAR = 0.2  # a row that says "total" may be off by this share, as where cells have been suppressed
MAX_CHANCE = 0.015  # that the last row is a sum by luck. It is overstated, so false alarms are far rarer
LABEL = (
    r"(?i)(^|[^a-z])(sub|sous-|grand)?(totals?|totale|totaal|sum|summe|suma|(ins)?gesamt(ergebnis|summe)?|ergebnis)"
    r"($|[^a-z])|[合总總小][计計]|итого"
)


class _Cell(NamedTuple):
    """A cell, with the sum and the number of those above it that are not zero."""

    value: float
    total: float
    count: int
    row: tuple[Batch, int]


def _labelled_rows(batch: Batch) -> list[int]:
    """A column that says "total" in most rows marks none of them."""
    import pyarrow as pa

    rows: set[int] = set()
    for column in itertools.filterfalse(is_numeric, batch.columns.values()):
        texts = pa.array(map(str, column), pa.string()) if isinstance(column, np.ndarray) else column
        if np.frombuffer(texts.buffers()[2] or b"", np.uint8).max(initial=0) >= ord("S"):  # as in every label
            from pyarrow import compute

            places = compute.indices_nonzero(compute.match_substring_regex(texts, LABEL))
            rows.update(places.to_pylist() if len(places) <= (len(batch) + 1) / 2 else ())
    return sorted(rows)[:MAX_LABELLED]


def _step(values: np.ndarray) -> float:
    """The result is the unit of the last digit that the cells show."""
    digits = next((at for at in range(7) if np.allclose(values, values.round(at), rtol=1e-12, atol=0)), None)
    return 1e-7 * np.abs(values).mean() if digits is None else 10.0**-digits


class _Column:
    def __init__(self) -> None:
        self.total, self.count, self.magnitude, self.step, self.last = 0.0, 0, 0.0, 1.0, 0.0
        self.labelled: list[_Cell] = []

    def add(self, batch: Batch, cells: np.ndarray, labelled: list[int]) -> None:
        values = np.where(np.isfinite(cells), cells, 0)
        for row in filter(values.__getitem__, labelled):
            total, count = self.total + values[:row].sum(), self.count + int(np.count_nonzero(values[:row]))
            self.labelled.append(_Cell(values[row], total, count, (batch, row)))
        self.total, self.count = self.total + values.sum(), self.count + int(np.count_nonzero(values))
        self.magnitude, self.step = self.magnitude + np.abs(values).sum(), min(self.step, _step(values[:1000]))
        self.last = values[-1]

    def is_exact(self, miss: float, count: int) -> bool:
        """A spreadsheet also adds up the decimals that it does not show."""
        return abs(miss) <= (0.5 if self.step == 1 else self.step * math.sqrt(count))

    def labelled_sums(self) -> Iterator[tuple[_Cell, int]]:
        """Each labelled cell that is a total comes with the number of cells that it adds up."""
        for cell in self.labelled:
            if self.count > 3 * len(self.labelled) and abs(self.total - 2 * cell.value) <= NEAR * abs(cell.value):
                yield cell, self.count - 1
        starts = [(0.0, 0), *((cell.total + cell.value, cell.count + 1) for cell in self.labelled)]
        ends = [*((cell.total, cell.count) for cell in self.labelled), (self.total, self.count)]
        runs = [(end[0] - start[0], end[1] - start[1]) for start, end in zip(starts, ends)]
        for side in (runs, runs[1:]):  # subtotals stand all under their rows, or all over them
            pairs = zip(self.labelled, side)
            sums = [(cell, n) for cell, (total, n) in pairs if n > 1 and self.is_exact(cell.value - total, n)]
            # Where "total" is one of the usual labels, as for a kind of surgery, a few rows match by luck.
            if 2 * len(sums) >= len(self.labelled) and sum(count for _, count in sums) >= MIN_RUN:
                yield sums[0]

    def chance_of_last(self) -> float | None:
        """It is None unless the last cell is the sum. A falling density is about mean / value² at the most."""
        miss = abs(self.total - 2 * self.last)
        if self.count < 4 or not self.last or not self.is_exact(miss, self.count):
            return None
        typical = self.magnitude / self.count
        size = max(abs(self.last), typical)
        return (self.step + 2 * miss) / size * (typical / size)


class Totals:
    """It watches the rows go by, and keeps a few numbers for each column."""

    def __init__(self, table: Table) -> None:
        self.table, self.labelled_count = table, 0
        self.columns: dict[int, _Column] = {}

    def add(self, batch: Batch, columns: Mapping[int, np.ndarray]) -> None:
        if not self.columns:
            self.first_row = batch, 0
        labelled = _labelled_rows(batch) if self.labelled_count < MAX_LABELLED else []
        self.last_row, self.labelled_count = (batch, len(batch) - 1), self.labelled_count + len(labelled)
        for position, cells in columns.items():
            self.columns.setdefault(position, _Column()).add(batch, cells, labelled)

    def finish(self) -> None:
        """Columns that agree on the last row count for more."""
        for position, column in self.columns.items():
            for cell, count in column.labelled_sums():
                raise self._doubt(position, cell.row, cell.value, count)
        chances = {at: chance for at, column in self.columns.items() if (chance := column.chance_of_last()) is not None}
        if math.comb(len(self.columns), len(chances)) * math.prod(chances.values()) < MAX_CHANCE:
            column = self.columns[position := next(iter(chances))]
            raise self._doubt(position, self.last_row, column.last, column.count - 1)

    def _doubt(self, position: int, row: tuple[Batch, int], value: float, count: int) -> DataError:
        option = {self.first_row: "--subheader 1", self.last_row: "--footer 1"}.get(row)
        fix = f"Leave it out with {option}" if option else "Remove such rows"
        return DataError(
            f"{self.table.title}, {row[0].place(row[1])} looks like a total: {value:.12g} in the "
            f"column {quote(self.table.names[position])} adds up {plural(count, 'other cell')}. "
            f"{fix}, or keep all rows with --footer 0."
        )
