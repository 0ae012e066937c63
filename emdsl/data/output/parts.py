"""A prediction's rows, a batch at a time, with the input's columns as they came."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from emdsl.data.encoding.encoder import Encoder
from emdsl.data.output.columns import Columns, unused_name
from emdsl.data.tables import cells
from emdsl.data.tables.notation import COMMA, SIGNED, Notation
from emdsl.data.tables.table import Batch, Column, Table


class Part(dict[str, Column]):
    """Some rows. Columns that repeat an input have the type that they came with."""

    def __init__(self, *columns: Mapping[str, Column]) -> None:
        super().__init__(*columns)
        self.index: Any = None  # of a pandas frame
        self.from_text: dict[str, bool] = {}  # columns of a text file, and whether they are numbers that were read

    def copied(self) -> "Part":
        return copy.copy(self)

    def after(self, name: str, column: Column) -> "Part":
        """Returns the part with one more column, before its own."""
        part = self.copied()
        part.clear()
        part.update({name: column, **self})
        return part

    def without(self, rows: np.ndarray) -> "Part":
        if rows.any():
            kept = np.flatnonzero(~rows)
            self.update({name: column.take(kept) for name, column in self.items()})
        return self


def repeated(table: Table, batch: Batch, encoder: Encoder) -> Part:
    """Returns a batch's columns for output. That has decimal points, so a sheet's decimal commas become points."""
    part, notation = Part(), table.notation
    variables = [variable.name for variable in encoder.model.read if variable.levels is None]
    numeric = {position for name in variables for position in encoder.positions.get(name, [])}
    for position, heading in enumerate(table.names):
        name = unused_name(heading, part)
        column = batch.columns[position] if position in numeric else batch.as_written(position)
        part[name] = _with_points(column, notation, position in numeric) if table.is_sheet else column
        if table.is_sheet and not isinstance(column, np.ndarray):
            part.from_text[name] = position in numeric and not cells.numbers(column, notation)[1].any()
    part.index = table.index
    return part


def _with_points(column: Column, notation: Notation, is_numeric: bool) -> np.ndarray:
    """Turns decimal commas into points. In an unread column, 1.100 may be a code, and between commas 1,2 a list."""
    values = ["" if cell is None else cell for cell in cells.values_of(column)]

    def converted(text: str) -> str:
        if is_numeric and (sign := SIGNED.match(text.strip())):
            return sign[0] + converted(text.strip()[sign.end() :])
        plain = COMMA.plain(text.strip()) if is_numeric or "." not in text and "," in text else None
        return plain or text

    if notation.decimal == "," and (is_numeric or "," not in notation.doubted):
        values = [converted(cell) if isinstance(cell, str) else cell for cell in values]
    return cells.as_objects(values)


def _as_array(column: Column) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column
    values, kind = cells.values_of(column), cells.arrow_type(column)
    if kind.startswith(("int", "uint")):
        if not column.null_count:
            return np.array(values, kind if kind == "uint64" else int)
        if all(value is None or abs(value) < cells.EXACT for value in values):
            return np.array(values, float)
    return np.array(values, float) if kind in ("float", "double") else cells.as_objects(values)


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    are_large = any(array.dtype.kind in "iu" and np.abs(array).max(initial=0) >= cells.EXACT for array in arrays)
    are_alike = len({array.dtype for array in arrays}) == 1
    return np.concatenate(arrays, dtype=object if are_large and not are_alike else None)


def as_columns(parts: Iterable[Part]) -> Columns:
    held = list(parts)
    columns = Columns({name: _joined([_as_array(part[name]) for part in held]) for name in held[0]})
    index, count = held[0].index, len(next(iter(columns.values())))
    columns.index = index if index is not None and len(index) == count else None  # a forecast has added rows
    return columns
