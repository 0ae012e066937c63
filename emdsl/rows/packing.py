"""Columns of numbers, each in the narrowest type that holds it exactly."""

from collections.abc import Iterator

import numpy as np

NARROW = tuple(map(np.dtype, (np.int8, np.int16, np.float32)))
FIRST_LOOK = 64  # rows, which show most columns to be too fine for a type


def _gap(kind: np.dtype) -> float:
    """Returns the value that stands for a missing cell in this type."""
    return np.iinfo(kind).min if kind.kind == "i" else np.nan


def _narrowed(table: np.ndarray, kind: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Returns the columns in that type, and which of them it holds exactly."""
    gaps = np.isnan(table)
    with np.errstate(all="ignore"):
        narrow = (np.where(gaps, _gap(kind), table) if gaps.any() else table).astype(kind)
    return narrow, ((narrow == table) & (narrow != _gap(kind)) | gaps).all(1)


def packed(table: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields, for each type that is used, the numbers of its columns and their cells."""

    def only(columns: np.ndarray) -> np.ndarray:
        return table if len(columns) == len(table) else table[columns]

    is_left = np.ones(len(table), bool)
    for kind in NARROW:
        columns = np.flatnonzero(is_left & _narrowed(table[:, :FIRST_LOOK], kind)[1])
        narrow, is_held = _narrowed(only(columns), kind)
        if is_held.any():
            is_left[columns[is_held]] = False
            yield columns[is_held], narrow[is_held]
    if is_left.any():
        yield np.flatnonzero(is_left), only(np.flatnonzero(is_left))


def widened(cells: np.ndarray) -> np.ndarray:
    """Returns the cells as floats. Those that were never narrowed are not copied."""
    table = cells.astype(float, copy=False)
    if cells.dtype.kind == "i" and cells.min() == _gap(cells.dtype):
        np.putmask(table, cells == cells.min(), np.nan)
    return table


def unpacked(packs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    if len(packs) == 1:
        return widened(packs[0][1])
    table = np.empty((sum(len(columns) for columns, _ in packs), packs[0][1].shape[1]))
    for columns, cells in packs:
        table[columns] = widened(cells)
    return table
