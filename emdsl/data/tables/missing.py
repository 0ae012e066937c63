"""Codes and words for a missing cell: those that the user has named, and usual ones that nobody has."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from emdsl.data.tables import cells
from emdsl.data.tables.notation import Notation, is_number, value_of
from emdsl.data.tables.table import Batch, Column, Table
from emdsl.errors import DataError, argument, plural, quote

NO_CODES = "none"  # among the user's values, it says that no other number is a code
SOME = 1000  # values of a batch, which show whether there are many, and whether they are whole
USUAL = re.compile(r"-[789]|-?(9{1,8}[789]|77+|88+)|-?9{2,8}\.9+|-9\.9+|-6999|-32768|-9{3,4}\.25|99692\d{32}")


def without_codes(table: Table, na: Sequence[str]) -> Table:
    """Returns the table with these cells emptied. A value label that is named stands for its code."""
    if not na:
        return table
    named = {text.strip() for text in na} - {NO_CODES, ""}

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        for batch in table.batches(positions):
            emptied = {}
            for at in positions:
                coded = {code for code, label in table.codebooks.get(at, {}).items() if label in named}
                if (is_named := _are_named(batch.columns[at], named | coded, table.notation)).any():
                    emptied[at] = _emptied(batch.columns[at], is_named)
            originals = {at: batch.columns[at] for at in emptied}
            yield Batch({**batch.columns, **emptied}, batch.place, originals=originals) if emptied else batch

    books = {at: dict(filter(named.isdisjoint, book.items())) for at, book in table.codebooks.items()}
    preview = table.preview and without_codes(table.preview, na)
    return replace(table, batches=batches, preview=preview, codebooks=books, settled={"na": list(na)})


def _emptied(column: Column, where: np.ndarray) -> Column:
    return cells.taken(column, np.where(where, -1, np.arange(len(column))))


def _are_named(column: Column, named: set[str], notation: Notation) -> np.ndarray:
    """Marks the cells that are one of these codes. Words go first, so that numbers are still cast the quick way."""
    is_named = cells.among(column, {text for text in named if not is_number(text)})
    if codes := [value_of(text) for text in named if is_number(text)]:
        values = cells.floats(_emptied(column, is_named) if is_named.any() else column, notation)
        is_single = (cells.arrow_type(column) or str(column.dtype)) in ("float", "float32")
        is_named |= np.isin(values, np.array(codes, np.float32 if is_single else float))
    return is_named


def identifiers(batch: Batch, position: int) -> Column:
    """Returns a column of groups or of times. Where it counts through 998, its 999 is no code."""
    if position in batch.originals and (whole := cells.whole_numbers(batch.originals[position])) is not None:
        codes = np.unique(whole[cells.are_missing(batch.columns[position])])
        if (np.isin(codes - 1, whole) | np.isin(codes + 1, whole)).all() and (codes > 0).all():
            return batch.originals[position]
    return batch.columns[position]


def advice(text: str) -> str:
    return f"If it stands for a missing cell, say --na {argument(text)}."


def _as_text(value: float) -> str:
    """Returns a code as text. Six digits let it be known in single precision too."""
    return f"{value:.6g}" if value % 1 else f"{value:.0f}"


def is_usual(value: float) -> bool:
    return bool(USUAL.fullmatch(_as_text(value)))


@dataclass(frozen=True)
class Extremes:
    """The usual codes at the two ends of a column, and the range of its other values. They add up over batches."""

    codes: Counter[float] = field(default_factory=Counter)
    low: float = np.inf
    high: float = -np.inf
    count: int = 0  # of the other values, or at least of some
    has_fractions: bool = False

    @classmethod
    def of(cls, table: np.ndarray) -> Iterator["Extremes"]:
        """Yields the extremes of each column of [column, row]. Only one that ends in a code is gone through again."""
        lows, highs = np.fmin.reduce(table, 1, initial=np.inf), np.fmax.reduce(table, 1, initial=-np.inf)
        some = table[:, :SOME]
        counts, fractions = (some == some).sum(1).tolist(), (np.floor(some) < some).any(1).tolist()
        for column, low, high, count, has_fractions in zip(table, lows.tolist(), highs.tolist(), counts, fractions):
            if ends := [end for end in {low, high} if is_usual(end)]:
                codes = cls(Counter({end: int((column == end).sum()) for end in ends}))
                yield codes + next(cls.of(column[None, ~np.isin(column, ends) & (column == column)]))
            else:
                yield cls(Counter(), low, high, count or int((column == column).sum()), has_fractions)

    def __add__(self, other: "Extremes") -> "Extremes":
        low, high, count = min(self.low, other.low), max(self.high, other.high), self.count + other.count
        return Extremes(self.codes + other.codes, low, high, count, self.has_fractions or other.has_fractions)

    def far_codes(self) -> Iterator[float]:
        """Yields the codes that lie far outside the other values.

        A short code among whole numbers may well be a value, so it has to lie further out than a long one.
        """
        low, high = self.low, self.high
        for code in sorted(self.codes, key=abs):
            gap = max(low - code, code - high)
            is_short = abs(code) < 100 and not code % 1 and not self.has_fractions
            is_far = gap > max(abs(code) / 4, (high - low) * (1 if is_short else 0.5)) or code < 0 <= low
            if is_far and self.count >= (8 if is_short else 3):
                yield code
            else:
                low, high = min(low, code), max(high, code)


def doubts(extremes: dict[str, Extremes], title: str, na: Sequence[str]) -> list[str]:
    """Refuses a usual code that recurs far outside the rest of its column, and returns a warning for a lone one."""
    if NO_CODES in na:
        return []
    warnings = []
    for name, column in extremes.items():
        for code in (code for code in column.far_codes() if column.codes[code] > 1 or abs(code) >= 99):
            text, count = _as_text(code), column.codes[code]
            warnings.append(
                f"the column {quote(name)} has {text} in {plural(count, 'row')}, far outside its other values, which "
                f"run from {column.low:g} to {column.high:g}. {advice(text)} If it is a value, say --na none."
            )
            if count > 1:
                raise DataError(f"{title}: {warnings[-1]}")
    return warnings
