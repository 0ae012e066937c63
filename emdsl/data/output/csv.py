"""Columns as CSV that a spreadsheet will not run."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from emdsl.data.tables import cells
from emdsl.data.tables.notation import NUMBER
from emdsl.data.tables.table import Column

ROWS_AT_A_TIME = 20_000


def in_rows(part: Mapping[str, Column], convert: Callable[[str, Column], Iterable[Any]]) -> Iterator[Iterator[tuple]]:
    for start in range(0, len(next(iter(part.values()))), ROWS_AT_A_TIME):
        yield zip(*(convert(name, column[start : start + ROWS_AT_A_TIME]) for name, column in part.items()))


def _inert(text: str) -> str:
    """Returns the text behind an apostrophe if it begins like a formula, which a spreadsheet would run."""
    is_formula = text.lstrip(" ").startswith(cells.FORMULA_START)
    return f"'{text}" if is_formula and not NUMBER.fullmatch(text.strip().replace(",", ".")) else text


def _texts(name: str, column: Column) -> Iterable[Any]:
    values = cells.values_of(column)
    if cells.is_numeric(column):
        return map(cells.text_of, values) if column.dtype.kind == "f" else values
    return (_inert(cell if isinstance(cell, str) else cells.text_of(cell)) for cell in values)


def as_csv(parts: Iterable[Mapping[str, Column]], sep: str = ",") -> Iterator[str]:
    def lines(rows: Iterable[Iterable[Any]]) -> str:
        out = io.StringIO()
        csv.writer(out, delimiter=sep, lineterminator="\n").writerows(rows)
        return out.getvalue()

    for number, part in enumerate(parts):
        if number == 0:
            yield lines([map(_inert, part)])
        yield from map(lines, in_rows(part, _texts))
