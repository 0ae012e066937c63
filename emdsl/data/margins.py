"""Rows at the top or the bottom of a table that look like no data: units, question texts, totals, sources.

They would be fitted without complaint, so they are refused until the user says what they are.
"""

import re

import numpy as np

from emdsl.data.cells import is_missing, number
from emdsl.errors import DataError, quote

Record = list[str]
FOOTER_ROWS = 4
SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|mean|average|median|sd|std\.? ?(dev)?\.?)\s*:?|(sources?|notes?)\s*:.*|#.*",
    re.IGNORECASE,
)


def _column(rows: list[Record], position: int) -> list[str]:
    return [cell for row in rows if position < len(row) and not is_missing(cell := row[position].strip())]


def _is_stranger(row: Record, below: list[Record], decimal: str) -> bool:
    """Text over every column of numbers, and a word of its own over every column of a few labels."""
    verdicts = []
    for position, cell in enumerate(cell.strip() for cell in row):
        column = _column(below, position)
        if not column or is_missing(cell):
            continue
        if sum(number(value, decimal, False) is not None for value in column) > 0.8 * len(column):
            verdicts.append(number(cell, decimal, False) is None)
        elif len(column) >= 10 and len(set(column)) <= len(column) / 3:
            verdicts.append(cell.casefold() not in {value.casefold() for value in column})
    return len(verdicts) > 1 and all(verdicts)


def check_subheader(rows: list[Record], decimal: str, title: str) -> None:
    count = next(
        at for at in range(4) if at == 3 or at >= len(rows) or not _is_stranger(rows[at], rows[at + 1 :], decimal)
    )
    if count:
        cause = (
            "the row under the header is unlike the rest, as units or question texts would be: "
            f"{quote(', '.join(rows[0]))}"
        )
        raise DataError(
            f"{title}: {cause}. Leave such rows out with --subheader {count}, or keep them with --subheader 0."
        )


def _adds_up(row: Record, above: list[Record], decimal: str) -> bool:
    matches = []
    for position, cell in enumerate(row):
        values = [number(value, decimal, False) for value in [*_column(above, position), cell.strip()]]
        if None not in values and len(values) > 4 and sum(map(bool, values[:-1])) > 3 and values[-1] == values[-1]:
            matches.append(np.isclose(np.sum(np.array(values[:-1])), np.array(values[-1]), 1e-4))
    return sum(matches) >= min(2, len(matches)) and any(matches) and (sum(matches) > 1 or len(above) > 9)


def check_footer(last: list[Record], body: list[Record], is_whole: bool, decimal: str, title: str) -> None:
    """`last` are the file's last rows. `body` are its first, and with `is_whole` all of them."""
    for count in range(min(FOOTER_ROWS, len(last) - 2), 0, -1):
        row, above = last[-count], body[:-count] if is_whole else body
        position, word = next((at, cell.strip()) for at, cell in enumerate(row) if cell.strip())
        others = _column(above, position)
        is_summary = SUMMARY.fullmatch(word) and not is_missing(word) and not any(map(SUMMARY.fullmatch, others))
        if is_summary or is_whole and _adds_up(row, above, decimal):
            cause = f"a row at the end looks like a total or a note: {quote(', '.join(row))}"
            raise DataError(
                f"{title}: {cause}. Leave the footer out with --footer {count}, or keep it with --footer 0."
            )
