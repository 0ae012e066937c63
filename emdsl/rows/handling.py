"""Selecting, joining, repeating and merging blocks of rows."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emdsl.errors import UsageError
from emdsl.numerics.indexed import Indexed, is_indexed
from emdsl.rows.blocks import Arrays, Block

MOST_COPIES = 2_000_000


def take(rows: Block, positions: np.ndarray) -> Block:
    def part(array: np.ndarray) -> np.ndarray:
        return array[..., positions] if is_indexed(array) else np.ascontiguousarray(array[..., positions])

    return rows.changed(part)


def with_zeros(rows: Block) -> Block:
    """Returns the rows with each indexed variable as a plain array."""
    plain = {name: np.asarray(array) for name, array in rows.cells.items() if is_indexed(array)}
    return with_cells(rows, plain) if plain else rows


def with_cells(rows: Block, cells: Arrays) -> Block:
    return replace(rows, cells=rows.cells | cells)


def measured_from(rows: Block, origins: Arrays) -> Block:
    return with_cells(rows, {name: rows[name] - origin[..., None] for name, origin in origins.items()})


def without(rows: Block, names: Collection[str]) -> Block:
    return replace(rows, cells={name: array for name, array in rows.cells.items() if name not in names})


def by_row(rows: Block, values: np.ndarray, grouping: str | None = None) -> np.ndarray:
    """Returns one value for each row, from values that are given for each row or for each group."""
    if grouping:
        return values[..., rows.per(grouping).group]
    return values if values.shape[-1] == len(rows) else values[..., rows.group]


def shared_out(rows: Block, totals: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
    """Returns one value for each row, splitting a group's total evenly among its rows, or those that are marked."""
    if len(totals) == len(rows):
        return totals
    shares = (totals / np.bincount(rows.group, among).clip(1))[rows.group]
    return shares if among is None else np.where(among, shares, 0)


def one_by_one(rows: Block) -> Block:
    """Repeats each row as often as its weight says, so that a draw gives each copy a value of its own."""
    if (rows.weight % 1).any() or rows.weight.sum() > max(MOST_COPIES, len(rows)):
        raise UsageError(
            f"to draw tables from a fit, weights must be whole numbers that add up to {MOST_COPIES:,} or less"
        )
    places = np.repeat(np.arange(len(rows)), rows.weight.astype(int))
    rows = replace(take(rows, places), weight=np.ones(len(places)))
    return rows if rows.first is None else replace(rows, first=rows.first & (np.diff(places, prepend=-1) > 0))


def marked(rows: Block, kept: np.ndarray) -> Block:
    """Returns the rows that are marked. A group that loses its first row gets another."""
    first = np.diff(rows.group[kept], prepend=-1) > 0
    return replace(take(rows, np.flatnonzero(kept)), first=first)


def width(rows: Block) -> int:
    """Counts the numbers in a row, with its weight."""
    return 1 + sum(
        2 * len(array.slots) if isinstance(array, Indexed) else len(np.atleast_2d(array))
        for array in rows.cells.values()
    )


def end_to_end(parts: Sequence[Arrays]) -> Arrays:
    """Concatenates the parts' arrays. A part may have a single number, as a crossed table's log-likelihood is."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([np.atleast_1d(part[name]) for part in parts], -1) for name in parts[0]}


def spelt_out(rows: Block) -> Block:
    """Returns the rows with their labels as text, even where those were whole numbers."""
    return rows if rows.labels is None else replace(rows, labels=as_text(rows.labels))


def as_text(labels: np.ndarray) -> np.ndarray:
    if labels.dtype == object:
        return labels
    values, codes = np.unique(labels, return_inverse=True)
    return np.array(list(map(str, values.tolist())), object)[codes]


def joined(blocks: Sequence[Block]) -> Block:
    """Concatenates blocks. Those with no rows need not have the arrays of the others."""
    blocks = [block for block in blocks if len(block)] or blocks[:1] or [Block(cells={}, weight=np.empty(0))]
    if len(blocks) == 1:
        return blocks[0]
    if any(block.labels is not None and block.labels.dtype == object for block in blocks):
        blocks = list(map(spelt_out, blocks))
    names = [name for name in ("weight", "first", "labels", "place") if getattr(blocks[0], name) is not None]
    others: dict[str, Any] = end_to_end([{name: getattr(block, name) for name in names} for block in blocks])
    return Block(cells=end_to_end([block.cells for block in blocks]), **others)


def merged(rows: Block) -> Block:
    """Merges equal independent rows into one with a count, if the cells are small whole numbers and that saves work."""
    if rows.first is not None or rows.labels is not None or any(map(is_indexed, rows.cells.values())):
        return rows
    count, key, span = len(rows), 0, 1
    columns = [line for array in rows.cells.values() for line in np.atleast_2d(array)]
    if count < 50 or len(columns) > 62 or any((np.floor(line[:200]) < line[:200]).any() for line in columns):
        return rows
    for line in columns:
        low, high = np.fmin.reduce(line), np.fmax.reduce(line)
        if np.isnan(low):
            continue
        if np.isinf([low, high]).any():
            return rows
        digits = np.fmin(line - low, high - low + 1)  # a missing cell is one more digit
        span *= int(high - low) + 2
        if span >= 2**62 or ((whole := digits.astype(np.int64)) != digits).any():
            return rows
        key = key * (int(high - low) + 2) + whole
    cell = np.asarray(key) if span <= 4 * count else np.unique(key, return_inverse=True)[1]
    weights = np.bincount(np.broadcast_to(cell, count), rows.weight)
    example, used = np.empty(len(weights), int), np.flatnonzero(weights)
    example[cell] = np.arange(count) if cell.ndim else 0
    return replace(take(rows, example[used]), weight=weights[used]) if len(used) < 0.8 * count else rows
