"""Columns as CSV that a spreadsheet will not run."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from msgspec import json

from emdsl.data.tables import cells
from emdsl.data.tables.notation import NUMBER
from emdsl.data.tables.table import Column

CELLS_AT_A_TIME, FEWEST_ROWS = 40_000, 200


def in_rows(part: Mapping[str, Column], convert: Callable[[str, Column], Iterable[Any]]) -> Iterator[Iterator[tuple]]:
    step = max(FEWEST_ROWS, CELLS_AT_A_TIME // len(part))
    for start in range(0, len(next(iter(part.values()))), step):
        yield zip(*(convert(name, column[start : start + step]) for name, column in part.items()))


def _inert(text: str) -> str:
    """Returns the text behind an apostrophe if it begins like a formula, which a spreadsheet would run."""
    is_formula = text.lstrip(" ").startswith(cells.FORMULA_START)
    return f"'{text}" if is_formula and not NUMBER.fullmatch(text.strip().replace(",", ".")) else text


def _numbers(column: np.ndarray) -> list[str]:
    """Returns each number's `text_of`. JSON's encoder is far quicker, and spells most of them alike."""
    size, texts = np.abs(column), np.empty(len(column), object)
    is_whole = (column == np.rint(column)) & (size < cells.EXACT)
    is_alike = ~is_whole & ((size < 1e-9) | (size >= 1e-4) & (size < 1e15))
    for chosen, kind in ((is_whole, np.int64), (is_alike, float)):
        texts[chosen] = json.encode(column[chosen].astype(kind).tolist())[1:-1].decode().split(",")
    texts[~is_whole & ~is_alike] = list(map(cells.text_of, column[~is_whole & ~is_alike].tolist()))
    return texts.tolist()


def _fields(sep: str, column: Column) -> list[str]:
    if cells.is_numeric(column):
        return _numbers(column.astype(float)) if column.dtype.kind == "f" else list(map(str, column.tolist()))
    texts = [_inert(cell if isinstance(cell, str) else cells.text_of(cell)) for cell in cells.values_of(column)]
    needs_quotes = re.compile(f'["\\r\\n{sep}]').search
    if not needs_quotes("".join(texts)):
        return texts
    return ['"' + text.replace('"', '""') + '"' if needs_quotes(text) else text for text in texts]


def as_csv(parts: Iterable[Mapping[str, Column]], sep: str = ",") -> Iterator[str]:
    def lines(rows: Iterable[Iterable[str]]) -> str:
        return "\n".join([sep.join(row) or '""' for row in rows]) + "\n"  # a reader would skip an empty line

    for number, part in enumerate(parts):
        if number == 0:
            yield lines([_fields(sep, cells.as_objects(list(part)))])
        yield from map(lines, in_rows(part, lambda name, column: _fields(sep, column)))
