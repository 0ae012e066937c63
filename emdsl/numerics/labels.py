"""Look-ups and counts by label, which cost the same however many levels there are."""

import math
from functools import cached_property

import numpy as np

MAX_INDICATORS = 12  # levels, up to which one matrix product is quicker than a look-up for each column


class Labels:
    """Labels x [n] or [D, n], numbered from 1. Anything else, such as a missing cell, has no label.

    Each of `levels` is the rows' positions along a further axis, and its size. Tables are [..., *levels, (D,) size].
    """

    def __init__(self, x: np.ndarray, size: int, *levels: tuple[np.ndarray, int]) -> None:
        self.x, self.size, self.levels = x, size, levels
        self.shape = (*(count for _, count in levels), *x.shape[:-1], size)
        self.is_dense = x.ndim == 2 and not levels and size <= MAX_INDICATORS

    @cached_property
    def indicators(self) -> np.ndarray:
        return (self.x[:, None] == np.arange(1.0, self.size + 1)[:, None]).reshape(-1, self.x.shape[1]).astype(float)

    @cached_property
    def has_label(self) -> np.ndarray:
        return (self.x >= 1) & (self.x <= self.size) & (self.x == np.floor(self.x))

    @cached_property
    def cells(self) -> np.ndarray:
        """The place of each label in a flattened table."""
        columns = [np.arange(len(self.x))[:, None]] if self.x.ndim == 2 else []
        label = np.where(self.has_label, self.x, 1).astype(int) - 1
        return np.ravel_multi_index((*(at for at, _ in self.levels), *columns, label), self.shape)

    def flat(self, table: np.ndarray) -> np.ndarray:
        return table.reshape(*table.shape[: -len(self.shape)], -1) if self.shape[1:] else table

    def look_up(self, table: np.ndarray) -> np.ndarray:
        """The entry [..., (D,) n] of each label, or zero."""
        entries = self.flat(table).take(self.cells, -1)
        return entries if self.has_label.all() else np.where(self.has_label, entries, 0.0)

    def total(self, table: np.ndarray) -> np.ndarray:
        """The entries of the labels, summed over the columns."""
        return self.flat(table) @ self.indicators if self.is_dense else self.look_up(table).sum(-2)

    def count(self, weights: np.ndarray) -> np.ndarray:
        """The table of the sums of weights [..., n]."""
        if self.is_dense:
            return (weights @ self.indicators.T).reshape(*weights.shape[:-1], *self.shape)
        return self.count_each(weights[..., None, :] if self.x.ndim == 2 else weights)

    def count_each(self, weights: np.ndarray) -> np.ndarray:
        """The table of the sums of weights [..., (D,) n] that differ by column."""
        lines = (weights * self.has_label).reshape(-1, self.x.size)
        sums = [np.bincount(self.cells.ravel(), line, math.prod(self.shape)) for line in lines]
        return np.reshape(sums, (*weights.shape[: -self.x.ndim], *self.shape))
