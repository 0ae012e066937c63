"""The evidence on which a layout is judged: how one row stands to the other rows of its table."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from emdsl.data.sources.sheet import Row, Sheet
from emdsl.data.tables.cells import is_missing
from emdsl.data.tables.notation import is_number

MAX_COLUMNS = 100  # enough to tell what a table is like
MAX_TITLES = 50  # rows, between a title and the header that shows it to be one
RARE, TICKED = 0.05, 0.8  # shares of the rows: for a header that comes again, and the most that tick one box
YEAR = re.compile(r"(19|20)\d\d")


def counts_up(cells: Sequence[str]) -> bool:
    return all(map(str.isdecimal, cells)) and all(int(b) == int(a) + 1 for a, b in itertools.pairwise(cells))


class Cell(Enum):
    """How a cell stands to the rest of its column."""

    TEXT_AMONG_NUMBERS = auto()
    NUMBER_AMONG_NUMBERS = auto()
    NEW_AMONG_LABELS = auto()
    KNOWN_AMONG_LABELS = auto()


@dataclass(frozen=True)
class Candidate:
    """A row, seen against other rows of its table."""

    row: Row
    others: Sequence[Row]  # for a row near the top, those under it
    width: int
    sheet: Sheet
    wanted: Collection[str]

    @cached_property
    def cells(self) -> list[str]:
        return [cell.strip() for cell in self.row.cells]

    @cached_property
    def filled(self) -> list[str]:
        return list(filter(None, self.cells))

    @cached_property
    def numbers(self) -> list[str]:
        return list(filter(is_number, self.filled))

    @cached_property
    def next(self) -> "Candidate | None":
        return replace(self, row=self.others[0], others=self.others[1:]) if self.others else None

    @cached_property
    def body(self) -> list[list[str]]:
        """The other rows that have the table's width. A header that comes again, as in joined files, is none."""
        rows = [row.cells for row in self.others if len(row.cells) == self.width]
        is_rare = len(rows) > 2 and rows.count(self.row.cells) < 1 + RARE * len(rows)
        return [cells for cells in rows if cells != self.row.cells] if is_rare else rows

    @cached_property
    def columns(self) -> list[Counter[str]]:
        columns = itertools.islice(zip(*self.body), MAX_COLUMNS)
        return [Counter(cell for cell in map(str.strip, column) if not is_missing(cell)) for column in columns]

    @cached_property
    def standings(self) -> dict[int, Cell]:
        """How each cell stands to its column. Free text tells nothing, nor does a tick box (its name, or empty)."""
        standings = {}
        for position, (cell, column) in enumerate(zip(self.cells, self.columns)):
            count = column.total()
            is_tick_box = column[cell] == count and count < TICKED * len(self.body)
            if is_missing(cell) or not count or is_tick_box:
                continue
            if sum(times for value, times in column.items() if is_number(value)) > count / 2:
                as_text = Cell.KNOWN_AMONG_LABELS if cell in column else Cell.TEXT_AMONG_NUMBERS  # as DK among codes
                standings[position] = Cell.NUMBER_AMONG_NUMBERS if is_number(cell) else as_text
            elif len(column) < count:
                standings[position] = Cell.KNOWN_AMONG_LABELS if cell in column else Cell.NEW_AMONG_LABELS
        return standings

    def count(self, standing: Cell) -> int:
        return list(self.standings.values()).count(standing)

    @cached_property
    def asked_for(self) -> int:
        """How many of the model's columns it names. An answer y, among y and n, names none."""
        answers = [self.cells[at] for at, standing in self.standings.items() if standing is Cell.KNOWN_AMONG_LABELS]
        names = (cell for cell in self.cells if len(cell) > 1 or cell not in answers)
        return sum(name.casefold() in self.wanted for name in names)

    @property
    def numbers_are_headings(self) -> bool:
        """Whether its numbers are years, or count up as pandas does for columns that have no name."""
        return all(map(YEAR.fullmatch, self.numbers)) or len(self.numbers) > 1 and counts_up(self.numbers)

    @property
    def is_ragged(self) -> bool:
        """Whether it has the wrong number of cells. One short will do, since that is how R heads its row names."""
        return len(self.cells) not in (self.width - 1, self.width)

    @property
    def is_like_data(self) -> bool:
        return bool(self.count(Cell.NUMBER_AMONG_NUMBERS) or self.count(Cell.KNOWN_AMONG_LABELS))

    @property
    def is_clearly_a_header(self) -> bool:
        if self.is_ragged or not self.numbers_are_headings:
            return False
        return bool(self.asked_for or self.count(Cell.TEXT_AMONG_NUMBERS))

    @property
    def is_like_a_header(self) -> bool:
        is_new = self.count(Cell.NEW_AMONG_LABELS) > self.count(Cell.KNOWN_AMONG_LABELS)
        return self.is_clearly_a_header or is_new and not self.is_ragged and not self.count(Cell.NUMBER_AMONG_NUMBERS)

    @cached_property
    def following(self) -> list["Candidate"]:
        """The next rows, up to the point where the data have clearly begun: three rows of them that fill the table."""
        rows, other, full = list[Candidate](), self.next, 0
        while other and full < 3 and len(rows) < MAX_TITLES:
            rows.append(other)
            full += len(other.cells) == self.width and len(other.filled) > self.width / 2 and other.is_like_data
            other = other.next
        return rows
