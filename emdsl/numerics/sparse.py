"""A sparse positive definite matrix: its determinant, its equations, and its inverse where it has entries itself.

Unknowns of which no two are linked can be eliminated at once, with a division. The raters are such a set. What is left
is a smaller matrix, with a link between any two items that shared a rater. Once that is small or full, LAPACK takes it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

DAMPINGS = (1e-6, 1e-4, 1e-3, 0.01, 0.1, 1)  # shares of each row's absolute sum. With the last, any matrix will do
MOST_DENSE = 12_000  # unknowns that are left for LAPACK. Their matrix takes 1.2 GB
FEW_UNKNOWNS = 120  # which LAPACK takes at once
FULL = 0.15  # a share of the entries, past which it does likewise
WORTH_A_STAGE = 0.02  # a share of the unknowns
ENTRY_COST = 2000  # of one entry in a sparse stage, in LAPACK's multiplications
FEW_PAIRS = 50_000  # products that are quicker to list than to leave to a sparse matrix
MOST_HELD = 4_000_000  # numbers of a product that is only read at a few places


def too_entangled(count: int) -> MemoryError:
    return MemoryError(f"the crossed groups leave {count:,} effects that are all linked; the limit is {MOST_DENSE:,}")


class Link(NamedTuple):
    """Each unit adds a block [i, j, unit] between its groups on two sides. A side is a grouping's place, and a lag."""

    left: tuple[int, int]
    right: tuple[int, int]
    entries: np.ndarray
    left_groups: np.ndarray
    right_groups: np.ndarray


class Stage(NamedTuple):
    """A matrix is held as its entries, row by row. A slot is a place among those."""

    taken: np.ndarray  # of the unknowns that are left when it begins
    rest: np.ndarray
    pivots: np.ndarray  # the slots of the taken ones' diagonal
    between: Any  # those that link them to the rest, as a sparse matrix
    places: tuple[np.ndarray, np.ndarray]  # the rows and the columns of that
    mirrored: np.ndarray  # the same slots across the diagonal
    among: np.ndarray  # those of the rest
    onward: np.ndarray  # their slots in the matrix that the stage leaves
    left: Any  # the slots of that, as a sparse matrix; or None if it is held in full
    pairs: (
        tuple[np.ndarray, ...] | None
    )  # if they are few: each two links of one taken unknown, and the slot they add to


def unlinked(pattern: Any, is_preferred: np.ndarray | bool = True) -> np.ndarray:
    """Marks a set of unknowns of which no two are linked. Preferred ones go first, and then those with few links."""
    counts, (rows, columns) = np.diff(pattern.indptr), pattern.nonzero()
    chance = np.random.default_rng(0).random(len(counts))
    rank = np.argsort(np.lexsort([chance, counts, ~np.broadcast_to(is_preferred, len(counts))]))
    is_open, is_taken = np.ones(len(counts), bool), np.zeros(len(counts), bool)
    while is_open.any():
        is_next = is_open.copy()
        is_next[rows[is_open[columns] & (rank[columns] < rank[rows])]] = False
        is_taken |= is_next
        is_open[columns[is_next[rows]]] = False
    return is_taken


def numbered(pattern: Any) -> Any:
    """Returns a pattern with its slots as its entries, counted from 1 so that none is taken for a zero."""
    pattern = pattern.tocsr().sorted_indices()
    return with_entries(pattern, np.arange(pattern.nnz) + 1)


def with_entries(pattern: Any, entries: np.ndarray) -> Any:
    return type(pattern)((entries, pattern.indices, pattern.indptr), pattern.shape)


def entries_of(matrix: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.asarray(matrix[rows, columns]).ravel() if len(rows) else np.zeros(0, matrix.dtype)


def slots_in(slots: Any, size: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Returns the slots of some entries. With no `slots`, the matrix is held in full."""
    return rows * np.int64(size) + columns if slots is None else entries_of(slots, rows, columns) - 1


def stages_for(slots: Any, is_of_largest: np.ndarray) -> Iterator[Stage]:
    """Plans the stages of elimination, which depend on where the entries are and not on their values."""
    is_taken = max(unlinked(slots), unlinked(slots, is_of_largest), key=np.sum)  # all of the largest grouping, or more
    while slots is not None:
        taken, rest = np.flatnonzero(is_taken), np.flatnonzero(~is_taken)
        between, among = (slots[rows][:, rest].sorted_indices() for rows in (taken, rest))
        size, places = len(rest), between.nonzero()
        if size > MOST_DENSE and (np.diff(between.indptr) ** 2.0).sum() > MOST_DENSE**2:
            raise too_entangled(size)
        left = numbered(among.astype(bool) + between.T.astype(bool) @ between.astype(bool))
        worth = max(WORTH_A_STAGE, ENTRY_COST * left.nnz / max(1, size) ** 3)
        is_sparse = size > FEW_UNKNOWNS and left.nnz < FULL * size**2
        if not (is_sparse and (is_taken := unlinked(left)).mean() > worth):
            left = None
        if left is None and size > MOST_DENSE:
            raise too_entangled(size)
        rows, columns = among.nonzero()
        onward, pairs = slots_in(left, size, rows, columns), None
        if (np.diff(between.indptr) ** 2.0).sum() < FEW_PAIRS + 4 * between.nnz and between.nnz:
            owners = type(between)((np.ones(between.nnz), np.arange(between.nnz), between.indptr))
            first, second = (owners.T @ owners).nonzero()
            pairs = first, second, slots_in(left, size, places[1][first], places[1][second])
        mirrored = entries_of(slots, rest[places[1]], taken[places[0]]) - 1
        pivots = slots.diagonal()[taken] - 1
        yield Stage(taken, rest, pivots, between, places, mirrored, among.data - 1, onward, left, pairs)
        slots = left


def product_at(left: Any, right: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Returns some entries of left @ right, whose rows are in order."""
    step = max(1, MOST_HELD // max(1, right.shape[1]))
    if step >= left.shape[0] or not isinstance(right, np.ndarray):
        return entries_of(left @ right, rows, columns)
    tops = range(0, left.shape[0], step)
    stretches = zip(tops, itertools.starmap(slice, itertools.pairwise(np.searchsorted(rows, [*tops, left.shape[0]]))))
    return np.concatenate(
        [(left[top : top + step] @ right)[rows[stretch] - top, columns[stretch]] for top, stretch in stretches]
    )


def as_matrix(stage: Stage, numbers: np.ndarray) -> Any:
    """Returns a number for each link of a stage as a matrix [taken, rest], in full if it has few zeros."""
    matrix = with_entries(stage.between, numbers)
    return matrix.toarray() if len(numbers) > FULL * len(stage.taken) * len(stage.rest) else matrix


class Layout:
    """Where the links' entries go, and the stages."""

    def __init__(self, links: Sequence[Link], shapes: Sequence[tuple[int, ...]]) -> None:
        from scipy import sparse  # slow to import, and few fits come here

        self.ends = np.cumsum([math.prod(shape) for shape in shapes])
        numbers = np.split(np.arange(self.ends[-1]), self.ends[:-1])
        unknowns = [numbered_part.reshape(shape) for numbered_part, shape in zip(numbers, shapes)]
        sides = [
            (unknowns[link.left[0]][:, None, link.left_groups], unknowns[link.right[0]][:, link.right_groups])
            for link in links
        ]
        self.parts = np.concatenate([pair[1].ravel() for link, pair in zip(links, sides) if link.left == link.right])
        sides += [pair[::-1] for link, pair in zip(links, sides) if link.left != link.right]
        rows, columns = np.concatenate([np.reshape(np.broadcast_arrays(*pair), (2, -1)) for pair in sides], 1)
        slots = numbered(sparse.csr_array((np.ones(len(rows), bool), (rows, columns))))
        is_of_largest = np.isin(np.arange(self.ends[-1]), max(numbers, key=len))
        self.slots, self.stages = entries_of(slots, rows, columns) - 1, list(stages_for(slots, is_of_largest))
        self.pattern, self.diagonal = slots, slots.diagonal() - 1


class Sparse:
    """The first links are those of each side with itself. `memory` keeps the layout from pass to pass.

    Away from a mode, as under heavy tails, a precision may not be positive definite. It then has no `log_det`, and its
    diagonal is raised until it is, so that a solution still leads uphill.
    """

    def __init__(self, memory: dict, *links: Link) -> None:
        from scipy.linalg import lapack

        self.links, self.lapack = links, lapack
        self.shapes = [link.entries.shape[1:] for link in links if link.left == link.right and not link.left[1]]
        if (key := (*self.shapes, *(link.entries.shape for link in links))) not in memory:
            memory[key] = Layout(links, self.shapes)
        self.layout: Layout = memory[key]
        both_ways = (*links, *(link for link in links if link.left != link.right))
        entries = np.bincount(self.layout.slots, np.concatenate([link.entries.ravel() for link in both_ways]))
        self.entries, self.log_det = entries, self.factorised(entries)
        if np.isnan(self.log_det):
            sizes = np.add.reduceat(np.abs(entries), self.layout.pattern.indptr[:-1])
            for share in DAMPINGS:
                entries[self.layout.diagonal] += share * sizes
                if not np.isnan(self.factorised(entries)):
                    break

    def factorised(self, entries: np.ndarray) -> float:
        """Factorises the matrix, and returns its log-determinant."""
        self.eliminated: list[tuple[Stage, np.ndarray, np.ndarray]] = []
        for stage in self.layout.stages:
            entries = self.eliminate(stage, entries)
        self.root, failed = self.lapack.dpotrf(entries.reshape([len(stage.rest)] * 2).T, lower=True, overwrite_a=True)
        diagonal = np.concatenate([self.root.diagonal() ** 2, *(step[1] for step in self.eliminated)])
        return np.nan if failed or not (diagonal > 0).all() else np.log(diagonal).sum()

    def eliminate(self, stage: Stage, entries: np.ndarray) -> np.ndarray:
        """Returns the entries that a stage leaves. It keeps the pivots, and the taken unknowns' slopes on the rest."""
        pivots, links = entries[stage.pivots], entries[stage.between.data - 1]
        slopes = links / pivots[stage.places[0]]
        self.eliminated.append((stage, pivots, slopes))
        if stage.pairs:
            first, second, slots = stage.pairs
            count = len(stage.rest) ** 2 if stage.left is None else stage.left.nnz
            left = -np.bincount(slots, links[first] * slopes[second], count)
        elif stage.left is not None:
            left = -entries_of(as_matrix(stage, links).T @ as_matrix(stage, slopes), *stage.left.nonzero())
        else:
            through = as_matrix(stage, links).T @ as_matrix(stage, slopes)
            left = -(through if isinstance(through, np.ndarray) else through.toarray()).ravel("K")
        left[stage.onward] += entries[stage.among]
        return left

    def solve(self, *parts: np.ndarray) -> list[np.ndarray]:
        """Returns the solution for each grouping, given what each side adds to the vector."""
        vector: np.ndarray = np.bincount(self.layout.parts, np.concatenate([part.ravel() for part in parts]))
        held = []
        for stage, pivots, slopes in self.eliminated:
            (rows, columns), taken = stage.places, vector[stage.taken]
            held.append(taken / pivots)
            vector = vector[stage.rest] - np.bincount(columns, slopes * taken[rows], len(stage.rest))
        vector = self.lapack.dpotrs(self.root, vector, lower=True)[0] if len(vector) else vector
        for (stage, _, slopes), scaled in zip(self.eliminated[::-1], held[::-1]):
            (rows, columns), whole = stage.places, np.empty(len(stage.taken) + len(stage.rest))
            whole[stage.taken] = scaled - np.bincount(rows, slopes * vector[columns], len(scaled))
            whole[stage.rest] = vector
            vector = whole
        return [part.reshape(shape) for part, shape in zip(np.split(vector, self.layout.ends[:-1]), self.shapes)]

    def covariances(self) -> list[np.ndarray]:
        """Returns the inverse at the entries of each link, by Takahashi's recursion from the last stage."""
        full = (self.lapack.dpotri(self.root, lower=True)[0] if len(self.root) else self.root).T
        full += np.triu(full, 1).T
        entries = full.ravel()
        for stage, pivots, slopes in self.eliminated[::-1]:
            if stage.pairs:
                first, second, slots = stage.pairs
                across = -np.bincount(first, slopes[second] * entries[slots], len(slopes))
            else:
                inverse = full if stage.left is None else with_entries(stage.left, entries)
                across = -product_at(as_matrix(stage, slopes), inverse, *stage.places)
            entries, among = np.empty(len(pivots) + 2 * len(slopes) + len(stage.among)), entries[stage.onward]
            entries[stage.pivots] = 1 / pivots - np.bincount(stage.places[0], across * slopes, len(pivots))
            entries[stage.among], entries[stage.between.data - 1], entries[stage.mirrored] = among, across, across
        parts = np.split(entries[self.layout.slots], np.cumsum([link.entries.size for link in self.links]))
        return [part.reshape(link.entries.shape) for part, link in zip(parts, self.links)]
