"""Rows that add up other rows: a total, or subtotals. They would be fitted without complaint.

A row's label may be in any language, or absent, so the evidence is arithmetic. That a cell equals the sum of a run of
rows can be chance: in 1, 2, 3 it often is, and in 4012.57 hardly ever. So each match is weighed by its chance.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from emdsl.data.cells import EXACT, cell_text
from emdsl.data.table import Batch, Table
from emdsl.errors import DataError, plural, quote

MAX_COLUMNS = 12  # a row of totals has one in every column, so a few are enough
MAX_MATCHES = 100  # that are weighed in a batch
MAX_COMPARED = 200  # rows, with which the look of a row is compared
MIN_LABELLED = 8  # rows in a run, for its label to be enough without a second run
NEAR = 0.2  # a row that says "total" may be off by this share, as where cells have been suppressed
TOTAL_CHANCE = 0.015  # for matches that reach the last row. Chances are overstated, so false alarms are far rarer
RUN_CHANCE, SUBTOTALS_CHANCE = 0.15, 1e-6  # of a run that counts, and of runs in a row that are too many for luck
LABELLED, GAPPED = 1e-3, 0.05  # the chance that a row of data says "total", or has a gap where those above have none
LABEL = re.compile(
    r"(?<![a-z])(sub|sous-|grand)?(totals?|totale|totaal|sum|summe|suma|(ins)?gesamt(ergebnis|summe)?|ergebnis)(?![a-z])|[合总總小][计計]|итого",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Cell:
    value: float
    batch: Batch
    row: int


@dataclass(frozen=True)
class _Match:
    """A cell that is the sum of others."""

    cell: _Cell
    count: int  # of those others
    chance: float
    is_first: bool = False

    def _stands_out(self, marked: Callable[[str], object]) -> bool:
        """Whether its row has a mark that the rows which it adds up lack."""
        batch, row, reach = self.cell.batch, self.cell.row, min(self.count, MAX_COMPARED)
        others = range(row + 1, min(row + 1 + reach, len(batch))) if self.is_first else range(max(0, row - reach), row)
        columns = (column for column in batch.columns.values() if marked(cell_text(column, row)))
        is_fair = len(others) >= min(self.count, MIN_LABELLED)  # the batch may end too soon to tell
        return is_fair and any(not any(marked(cell_text(column, other)) for other in others) for column in columns)

    @cached_property
    def is_labelled(self) -> bool:
        return self._stands_out(LABEL.search)

    @property
    def looks(self) -> float:
        """The chance that a row of data looks as this one does."""
        return LABELLED if self.is_labelled else GAPPED if self._stands_out(operator.not_) else 1


@dataclass(frozen=True)
class _Scale:
    step: float  # between the values that a column can show
    typical: float
    is_whole: bool

    @classmethod
    def of(cls, values: np.ndarray) -> "_Scale":
        some = np.abs(values[:1000])
        for digits in range(7):
            scaled = some * 10**digits
            if scaled.max() < EXACT and np.allclose(scaled, scaled.round(), rtol=1e-12, atol=0):
                return cls(np.gcd.reduce(scaled.round().astype(np.int64)) / 10**digits, some.mean(), digits == 0)
        return cls(1e-7 * some.mean(), some.mean(), False)

    def slack(self, count: int) -> float:
        """How far a total may be off, since a spreadsheet also adds up the digits that it does not show."""
        return self.step / 2 if self.is_whole else self.step * math.sqrt(count)

    def chance(self, value: float, miss: float) -> float:
        """That a cell comes this close to a value by luck. A falling density is about mean / value² at the most."""
        size = max(abs(value), self.typical)
        return (self.step + 2 * miss) / size * (self.typical / size)


class _Column:
    """The cells other than zero, summed from the top and from the last subtotal."""

    def __init__(self, scale: _Scale, first: _Cell) -> None:
        self.scale, self.largest, self.last = scale, first, first
        self.total, self.count = 0.0, 0
        self.run_total, self.run_count, self.run_first = 0.0, 0, first
        self.subtotals: list[_Match] = []

    def add(self, batch: Batch, rows: np.ndarray, values: np.ndarray) -> None:
        largest = np.abs(values).argmax()
        if abs(values[largest]) > abs(self.largest.value):
            self.largest = _Cell(values[largest], batch, rows[largest])
        self.last = _Cell(values[-1], batch, rows[-1])
        self.total, self.count = self.total + values.sum(), self.count + len(values)
        while len(values) and not self.has_subtotals:
            used = self._extend_run(batch, rows, values)
            rows, values = rows[used:], values[used:]

    def _extend_run(self, batch: Batch, rows: np.ndarray, values: np.ndarray) -> int:
        """A run ends where half its sum is its last cell, or its first. Returns how many of the cells it took."""
        if not self.run_count:
            self.run_first = _Cell(values[0], batch, rows[0])
        sums = self.run_total + np.cumsum(values)
        from_last, from_first = np.abs(sums - 2 * values), np.abs(sums - 2 * self.run_first.value)
        misses = np.minimum(from_last, from_first)
        for at in np.flatnonzero(misses <= self.scale.slack(self.run_count + len(values)))[:MAX_MATCHES].tolist():
            count = self.run_count + at
            if count < 2 or misses[at] > self.scale.slack(count):
                continue
            cell = _Cell(values[at], batch, rows[at]) if from_last[at] <= from_first[at] else self.run_first
            # It could have ended on other rows; on many more where cells cancel, as the sum then keeps coming back.
            cancelling = max(1, count * self.scale.typical / abs(2 * cell.value))
            chance = self.scale.chance(cell.value, misses[at]) * math.sqrt(count) * cancelling**2
            match = _Match(cell, count, chance, is_first=cell is self.run_first)
            if chance * match.looks < RUN_CHANCE or match.is_labelled:
                self.subtotals.append(replace(match, chance=chance * match.looks))
                self.run_total, self.run_count = 0.0, 0
                return at + 1
        self.run_total, self.run_count = sums[-1], self.run_count + len(values)
        return len(values)

    @property
    def has_subtotals(self) -> bool:
        if len(self.subtotals) < 2:
            return any(match.is_labelled and match.count >= MIN_LABELLED for match in self.subtotals)
        return math.prod(match.chance for match in self.subtotals) < SUBTOTALS_CHANCE

    def totals(self) -> list[_Match]:
        """A total stands last, or else is the largest cell, which could stand anywhere. Subtotals go on to the end."""
        found = []
        for cell, places in ((self.largest, self.count), (self.last, 1)):
            miss = abs(self.total - 2 * cell.value)
            match = _Match(cell, self.count - 1, places * self.scale.chance(cell.value, miss), is_first=cell.row == 0)
            if self.count > 3 and miss <= self.scale.step * math.sqrt(self.count):  # its parts may have been rounded
                found.append(match)
            elif self.count > 3 and miss <= NEAR * abs(cell.value) and match.is_labelled:
                found.append(replace(match, chance=NEAR))
        if len(self.subtotals) > 1 and self.run_count <= 1:  # the one cell that may follow is the grand total
            found.append(replace(self.subtotals[0], chance=10 * math.prod(match.chance for match in self.subtotals)))
        return found


class Totals:
    """It watches the rows go by, and keeps a few numbers for each column."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.columns: dict[int, _Column] = {}
        self.first_row: tuple[Batch, int] | None = None
        self.last_row: tuple[Batch, int] | None = None

    def add(self, batch: Batch, columns: Mapping[int, np.ndarray]) -> None:
        self.first_row, self.last_row = self.first_row or (batch, 0), (batch, len(batch) - 1)
        for position, cells in columns.items():
            rows = np.flatnonzero(np.isfinite(cells) & (cells != 0))
            if not len(rows):
                continue
            values = cells[rows]
            if position not in self.columns:
                self.columns[position] = _Column(_Scale.of(values), _Cell(values[0], batch, rows[0]))
            column = self.columns[position]
            column.add(batch, rows, values)
            if column.has_subtotals:
                raise self._doubt(position, column.subtotals[0])

    def finish(self) -> None:
        """Columns that agree on a row count for more."""
        by_row: dict[tuple[Batch, int], dict[int, _Match]] = {}
        for position, column in self.columns.items():
            for match in column.totals():
                by_row.setdefault((match.cell.batch, match.cell.row), {})[position] = match
        for matches in by_row.values():
            position, first = next(iter(matches.items()))
            ways = math.comb(len(self.columns), len(matches))
            if ways * first.looks * math.prod(match.chance for match in matches.values()) < TOTAL_CHANCE:
                raise self._doubt(position, first)

    def _doubt(self, position: int, match: _Match) -> DataError:
        cell, options = match.cell, {self.first_row: "--subheader 1", self.last_row: "--footer 1"}
        option = options.get((cell.batch, cell.row))
        fix = f"Leave it out with {option}" if option else "Remove such rows"
        return DataError(
            f"{self.table.title}, {cell.batch.place(int(cell.row))} looks like a total: {cell.value:.12g} in the "
            f"column {quote(self.table.names[position])} adds up {plural(match.count, 'other cell')}. "
            f"{fix}, or keep all rows with --footer 0."
        )
