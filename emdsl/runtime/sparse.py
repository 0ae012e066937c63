"""A sparse positive definite matrix: its determinant, its equations, and its inverse where it has entries itself.

Unknowns of which no two are linked can be eliminated at once, with a division. The raters are such a set. What is left
is a smaller matrix, with a link between any two items that shared a rater. Once that is small or full, LAPACK takes it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

MOST_DENSE = 12_000  # unknowns that are left for LAPACK. Their matrix takes 1.2 GB
FEW_UNKNOWNS = 120  # which LAPACK takes at once
FULL = 0.15  # a share of the entries, past which it does likewise
WORTH_A_STAGE = 0.02  # a share of the unknowns
MOST_HELD = 4_000_000  # numbers of a product that is only read at a few places


class TooEntangled(Exception):
    """Carries the number of unknowns that no sparse stage could take."""


class Link(NamedTuple):
    """Each unit adds a block [i, j, unit] between its group in the grouping `left` and its group in `right`."""

    left: int
    right: int
    entries: np.ndarray
    left_groups: np.ndarray
    right_groups: np.ndarray


class Stage(NamedTuple):
    """Positions among the unknowns that are left when it begins."""

    taken: np.ndarray
    rest: np.ndarray
    between: tuple[np.ndarray, np.ndarray]  # the entries that link a taken one to one of the rest, row by row
    among: tuple[np.ndarray, np.ndarray]  # and those of the rest


def unlinked(pattern: Any) -> np.ndarray:
    """Marks a set of unknowns of which no two are linked, preferring those with few links."""
    counts, (rows, columns) = np.diff(pattern.indptr), pattern.nonzero()
    rank = np.argsort(np.lexsort([np.random.default_rng(0).random(len(counts)), counts]))
    is_open, is_taken = np.ones(len(counts), bool), np.zeros(len(counts), bool)
    while is_open.any():
        is_next = is_open.copy()
        is_next[rows[is_open[columns] & (rank[columns] < rank[rows])]] = False
        is_taken |= is_next
        is_open[columns[is_next[rows]]] = False
    return is_taken


def stages_for(pattern: Any) -> list[Stage]:
    """They depend on where the entries are, and not on their values."""
    stages = []
    while (size := pattern.shape[0]) > FEW_UNKNOWNS and pattern.nnz < FULL * size**2 or not stages:
        is_taken = unlinked(pattern)
        if stages and is_taken.mean() < WORTH_A_STAGE:
            break
        taken, rest = np.flatnonzero(is_taken), np.flatnonzero(~is_taken)
        between, among = pattern[taken][:, rest], pattern[rest][:, rest]
        if len(rest) > MOST_DENSE and (np.diff(between.indptr) ** 2.0).sum() > MOST_DENSE**2:
            raise TooEntangled(len(rest))
        stages.append(Stage(taken, rest, between.nonzero(), among.nonzero()))
        pattern = (among + between.T @ between).tocsr()
    if size > MOST_DENSE:
        raise TooEntangled(size)
    return stages


def entries_of(matrix: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.asarray(matrix[rows, columns], float).ravel() if len(rows) else np.zeros(0)


def product_at(left: Any, right: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Some entries of left @ right, whose rows are in order."""
    step = max(1, MOST_HELD // max(1, right.shape[1])) if isinstance(right, np.ndarray) else left.shape[0]
    tops = range(0, left.shape[0], step)
    cuts = np.searchsorted(rows, [*tops, left.shape[0]])
    stretches = zip(tops, map(slice, cuts, cuts[1:]))
    return np.concatenate(
        [entries_of(left[top : top + step] @ right, rows[own] - top, columns[own]) for top, own in stretches]
    )


class Sparse:
    """The first links are those of each grouping with itself. `memory` keeps the stages from pass to pass."""

    def __init__(self, memory: dict, *links: Link) -> None:
        from scipy import linalg, sparse  # slow to import, and few fits come here

        self.sparse, self.lapack = sparse, linalg.lapack
        self.shapes = [link.entries.shape[1:] for link in links if link.left == link.right]
        self.offsets = np.cumsum([0, *map(np.prod, self.shapes)])
        self.entry_shapes = [link.entries.shape for link in links]
        self.places = [self.places_of(link) for link in links]
        matrix = self.assembled(links, [link.entries for link in links])
        if (key := tuple(self.shapes)) not in memory:
            memory[key] = stages_for(self.assembled(links, [np.ones(link.entries.shape, bool) for link in links]))
        self.stages: list[Stage] = memory[key]
        self.pivots, self.slopes = [], []
        for taken, rest, *_ in self.stages:
            between, pivots = matrix[taken][:, rest], matrix.diagonal()[taken]
            self.pivots.append(pivots)
            self.slopes.append(sparse.csr_array(between.multiply(1 / pivots[:, None])))
            matrix = matrix[rest][:, rest] - between.T.tocsr() @ self.slopes[-1]
        self.root, failed = self.lapack.dpotrf(matrix.toarray(order="F"), lower=True, overwrite_a=True)
        if failed or not all((own > 0).all() for own in self.pivots):
            raise np.linalg.LinAlgError("the precision is not positive definite")
        self.log_det = sum(np.log(own).sum() for own in self.pivots) + 2 * np.log(self.root.diagonal()).sum()

    def places_of(self, link: Link) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each of its entries."""

        def along(side: int, groups: np.ndarray) -> np.ndarray:
            size, count = self.shapes[side]
            return self.offsets[side] + np.arange(size)[:, None] * count + groups

        rows, columns = np.broadcast_arrays(
            along(link.left, link.left_groups)[:, None], along(link.right, link.right_groups)
        )
        return rows.flatten(), columns.flatten()

    def assembled(self, links: Sequence[Link], entries: Sequence[np.ndarray]) -> Any:
        parts = [(own.ravel(), *places) for own, places in zip(entries, self.places)]
        parts += [(own, columns, rows) for link, (own, rows, columns) in zip(links, parts) if link.left != link.right]
        values, rows, columns = map(np.concatenate, zip(*parts))
        return self.sparse.csr_array((values, (rows, columns)), shape=[self.offsets[-1]] * 2)

    def solve(self, *parts: np.ndarray) -> list[np.ndarray]:
        vector, held = np.concatenate([part.ravel() for part in parts]), []
        for (taken, rest, *_), pivots, slopes in zip(self.stages, self.pivots, self.slopes):
            held.append(vector[taken] / pivots)
            vector = vector[rest] - vector[taken] @ slopes
        vector = self.lapack.dpotrs(self.root, vector, lower=True)[0] if len(vector) else vector
        for (taken, rest, *_), own, slopes in zip(self.stages[::-1], held[::-1], self.slopes[::-1]):
            whole = np.empty(len(taken) + len(rest))
            whole[taken], whole[rest] = own - slopes @ vector, vector
            vector = whole
        return [own.reshape(shape) for own, shape in zip(np.split(vector, self.offsets[1:-1]), self.shapes)]

    def covariances(self) -> list[np.ndarray]:
        """The inverse at the entries of each link, by Takahashi's recursion from the last stage to the first."""
        lower = self.lapack.dpotri(self.root, lower=True)[0] if len(self.root) else self.root
        inverse = np.add(lower, np.tril(lower, -1).T, order="C")
        for stage, pivots, slopes in zip(self.stages[::-1], self.pivots[::-1], self.slopes[::-1]):
            (rows, columns), count = stage.between, len(stage.taken)
            across = -product_at(slopes, inverse, rows, columns)
            own = 1 / pivots - np.bincount(rows, across * entries_of(slopes, rows, columns), count)
            parts = [
                (own, stage.taken, stage.taken),
                (across, stage.taken[rows], stage.rest[columns]),
                (across, stage.rest[columns], stage.taken[rows]),
                (entries_of(inverse, *stage.among), *(stage.rest[side] for side in stage.among)),
            ]
            values, *places = map(np.concatenate, zip(*parts))
            inverse = self.sparse.csr_array((values, places), shape=[count + len(stage.rest)] * 2)
        return [entries_of(inverse, *places).reshape(shape) for places, shape in zip(self.places, self.entry_shapes)]
