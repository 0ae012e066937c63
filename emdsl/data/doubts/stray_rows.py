"""Rows that are no data, but would be fitted as such: comments, labelled totals, and any total at either end."""

import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from emdsl.data.tables import cells
from emdsl.data.tables.table import Batch, Table
from emdsl.errors import DataError, plural, quote

MAX_COMMENTS = 1 / 3  # of the rows. Where more begin with #, the column is written so, as ranks and colours are
MAX_COLUMNS = 12  # a row of totals has one in every column, so a few are enough
MAX_LABELLED = 200  # rows, after which the labels of further batches are not looked at
MIN_RUN = 8  # cells, for one labelled sum of them to be no luck
NEAR = 0.2  # the only row that says "total" may be off by this share, as where cells have been suppressed
ROUNDING = 0.005  # and one of several by this share, since a spreadsheet adds up digits that it hides
# That the last row is a sum by luck, and the first, where totals are rarer. It is overstated, so false alarms are few.
MAX_CHANCES = {-1: 0.015, 0: 0.001}
LABEL = (
    r"(?i)(^|[^a-z])(sub|sous-|grand)?(totals?|totale|totaal|sum|summe|suma|(ins)?gesamt(ergebnis|summe)?|ergebnis)"
    r"($|[^a-z])|[合总總小][计計]|итого|^ *(all|overall)($| )"
)
Place = tuple[Batch, int]


def _is_like_a_comment(text: str) -> bool:
    return text.startswith("#") and not cells.is_missing(text) and text not in cells.SPREADSHEET_ERRORS


def _comment_rows(batch: Batch) -> list[int]:
    column = batch.columns.get(0)
    if column is None or cells.is_numeric(column) or cells.arrow_type(column) and not cells.has_bytes(column, b"#"):
        return []
    return np.flatnonzero(cells.satisfying(column, _is_like_a_comment)).tolist()


def _labelled_rows(batch: Batch) -> list[int]:
    """Returns the rows with a label such as "total". A column that has one in most rows marks none of them."""
    from pyarrow import array, compute

    rows: set[int] = set()
    for column in itertools.filterfalse(cells.is_numeric, batch.columns.values()):
        texts = array(map(str, column), "string") if isinstance(column, np.ndarray) else column
        if np.frombuffer(texts.buffers()[2] or b"", np.uint8).max(initial=0) >= ord("S"):  # as in every label
            places = compute.indices_nonzero(compute.match_substring_regex(texts, LABEL))
            rows.update(places.to_pylist() if len(places) <= (len(batch) + 1) / 2 else ())
    return sorted(rows)[:MAX_LABELLED]


class _Sums:
    """The running sums of one column. Zeros and gaps are not counted."""

    def __init__(self) -> None:
        self.count, self.total, self.magnitude = 0, 0.0, 0.0
        self.ends: list[float] = []  # the first cell and the last
        self.labelled: list[tuple[Place, float]] = []
        self.runs = [np.zeros(2)]  # the sum and the count of the cells before, between and after the labelled ones

    def add(self, batch: Batch, column: np.ndarray, labelled: list[int]) -> None:
        values = np.where(np.isfinite(column), column, 0)
        for above, row in itertools.pairwise([-1, *filter(values.__getitem__, labelled), len(values)]):
            self.runs[-1] += values[above + 1 : row].sum(), np.count_nonzero(values[above + 1 : row])
            if row < len(values):
                self.labelled.append(((batch, row), values[row]))
                self.runs.append(np.zeros(2))
        self.total, self.count = self.total + values.sum(), self.count + int(np.count_nonzero(values))
        self.magnitude += np.abs(values).sum()
        self.ends = [(self.ends or values)[0], values[-1]]

    def labelled_sums(self) -> Iterator[tuple[Place, float, int]]:
        """Yields each labelled cell that is a total: its place, its value, and the number of cells that it adds up."""
        are_few = self.count > 3 * len(self.labelled)
        for place, value in self.labelled:
            slack = NEAR if len(self.labelled) == 1 else ROUNDING if abs(value) > self.magnitude / 4 else 0
            if are_few and abs(self.total - 2 * value) < slack * abs(value):
                yield place, value, self.count - 1
        for runs in (self.runs, self.runs[1:]):  # subtotals stand all under their rows, or all over them
            pairs = ((cell, total, int(count)) for cell, (total, count) in zip(self.labelled, runs) if count > 1)
            sums = [(*cell, count) for cell, total, count in pairs if math.isclose(cell[1], total, rel_tol=ROUNDING)]
            # Where "total" is one of the usual labels, as for a kind of surgery, a few rows match by luck.
            if 2 * len(sums) >= len(self.labelled) and sum(count for *_, count in sums) >= MIN_RUN:
                yield sums[0]

    def chance_of_sum(self, cell: float) -> float:
        """Returns the chance that a cell is the sum of the others by luck, or 1 if it is not their sum.

        The more digits it has, and the larger it is beside the others, the smaller is that chance.
        """
        if self.count < 4 or not cell or not math.isclose(self.total, 2 * cell):
            return 1
        digits = np.format_float_positional(abs(cell)).replace(".", "")
        return min(1, self.magnitude / self.count / abs(cell)) / float(digits)


class StrayRows:
    """Keeps a few counts and sums, batch by batch. `finish` refuses the table if a row is a comment or a total."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.row_count = self.comment_count = self.labelled_count = 0
        self.first_comment: Place | None = None
        self.columns: dict[int, _Sums] = {}

    def add(self, batch: Batch, columns: Mapping[int, np.ndarray]) -> None:
        comments = _comment_rows(batch)
        if comments and not self.first_comment:
            self.first_comment = batch, comments[0]
        self.row_count += len(batch)
        self.comment_count += len(comments)
        if not self.columns:
            self.first_row = batch, 0
        labelled = _labelled_rows(batch) if self.labelled_count < MAX_LABELLED else []
        self.last_row, self.labelled_count = (batch, len(batch) - 1), self.labelled_count + len(labelled)
        for position, column in columns.items():
            self.columns.setdefault(position, _Sums()).add(batch, column, labelled)

    def finish(self) -> None:
        if self.first_comment and self.comment_count <= MAX_COMMENTS * self.row_count:
            batch, row = self.first_comment
            raise DataError(
                f"{self.table.title}, {batch.place(row)} begins with #, as a comment does, but stands among the data. "
                "Remove such rows, or keep all rows with --footer 0."
            )
        for position, column in self.columns.items():
            for place, value, count in column.labelled_sums():
                raise self._doubt(position, place, value, count)
        for end, most in MAX_CHANCES.items():
            chances = {at: column.chance_of_sum(column.ends[end]) for at, column in self.columns.items()}
            small = [chance for chance in chances.values() if chance < 1]
            if math.comb(len(chances), len(small)) * math.prod(small) < most:
                column = self.columns[position := min(chances, key=chances.__getitem__)]
                raise self._doubt(position, (self.first_row, self.last_row)[end], column.ends[end], column.count - 1)

    def _doubt(self, position: int, row: Place, value: float, count: int) -> DataError:
        option = {self.first_row: "--subheader 1", self.last_row: "--footer 1"}.get(row)
        fix = f"Leave it out with {option}" if option else "Remove such rows"
        return DataError(
            f"{self.table.title}, {row[0].place(row[1])} looks like a total: {value:.12g} in the "
            f"column {quote(self.table.names[position])} adds up {plural(count, 'other cell')}. "
            f"{fix}, or keep all rows with --footer 0."
        )
