"""A small matrix for each step, as [..., i, j, n]: their arithmetic, and recurrences without a loop over the steps.

A recurrence is a chain of maps, two of which make one of the same kind. So neighbours are joined in pairs, the chain
of half the length is solved, and the steps between are filled in.
"""

import functools
from collections.abc import Callable

import numpy as np

Maps = tuple[np.ndarray, ...]  # the last array is the value that a map gives if it comes first
LOST = 1e-13  # the share of a variance below which what is left of it is rounding
OPEN = 1e-10  # likewise of a precision, which has been summed over many rows
MANY_ENTRIES = 5  # of a state, from which it pays to keep each row's matrix in one piece


def product(*matrices: np.ndarray) -> np.ndarray:
    def pair(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.shape[-2] >= MANY_ENTRIES:
            return matrixwise(np.matmul, a, b)
        return a * b if a.shape[-2] == 1 else np.einsum("...ijn,...jkn->...ikn", a, b)

    return functools.reduce(pair, matrices)


def flipped(matrix: np.ndarray) -> np.ndarray:
    return matrix.swapaxes(-2, -3)


def congruent(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    return product(outer, inner, flipped(outer))


def matrixwise(function: Callable[..., np.ndarray], *matrices: np.ndarray) -> np.ndarray:
    values = function(*(matrix.mT.swapaxes(-2, -3) for matrix in matrices)).swapaxes(-2, -3).mT
    return values if values.shape[-3] >= MANY_ENTRIES else np.ascontiguousarray(values)


def inverted(matrix: np.ndarray) -> np.ndarray:
    return 1 / matrix if matrix.shape[-2] == 1 else matrixwise(np.linalg.inv, matrix)


def solved(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    return right / matrix if matrix.shape[-2] == 1 else matrixwise(np.linalg.solve, matrix, right)


def log_determinant(matrix: np.ndarray) -> np.ndarray:
    if matrix.shape[-2] == 1:
        return np.log(matrix)
    return matrixwise(lambda stacked: np.linalg.slogdet(stacked).logabsdet[..., None, None], matrix)


def identity(matrix: np.ndarray) -> np.ndarray:
    return np.eye(matrix.shape[-3])[..., None]


def one_plus(matrix: np.ndarray) -> np.ndarray:
    return matrix + identity(matrix)


def diagonal_of(matrix: np.ndarray) -> np.ndarray:
    return matrix.diagonal(0, -3, -2).mT[..., None, :]


def root_of(covariance: np.ndarray) -> np.ndarray:
    """Returns Cholesky's factor of [i, j, ...]. Unlike LAPACK, it lets an entry be certain, or be settled by others."""
    left, root = np.array(covariance, float), np.zeros(covariance.shape)
    for j in range(len(left)):
        is_free = ~(left[j, j] <= LOST * np.abs(covariance[j, j]))
        root[j:, j] = np.where(is_free, left[j:, j] / np.sqrt(np.where(is_free, left[j, j], 1)), 0)
        left[j:, j:] -= root[j:, j, None] * root[j:, j]
    return root


def partly_inverted(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inverts a precision in the entries that it determines. Also returns the pivots, which are infinite for others."""
    work, pivots = np.array(matrix, order="C"), np.empty(diagonal_of(matrix).shape)
    for j in (slice(at, at + 1) for at in range(matrix.shape[-2])):
        pivot = pivots[..., j, :, :]
        pivot[...] = np.where(work[..., j, j, :] <= OPEN * matrix[..., j, j, :], np.inf, work[..., j, j, :])
        if matrix.shape[-2] > 1:
            row, column = work[..., j, :, :] / pivot, work[..., j, :] / pivot
            work -= work[..., j, :] * row
            work[..., j, :, :], work[..., j, :] = row, -column
        work[..., j, j, :] = 1 / pivot
    return work, pivots


def scanned(
    maps: Maps, join: Callable[[Maps, Maps], Maps], apply: Callable[[np.ndarray, Maps], np.ndarray]
) -> np.ndarray:
    """Returns the value after each of a run of maps, by joining them in pairs."""
    values = np.array(maps[-1])
    if (count := values.shape[-1]) > 1:
        pairs = join(tuple(part[..., :-1:2] for part in maps), tuple(part[..., 1::2] for part in maps))
        values[..., 1::2] = odd = scanned(pairs, join, apply)
        values[..., 2::2] = apply(odd[..., : (count - 1) // 2], tuple(part[..., 2::2] for part in maps))
    return values


def recurrence(slope: np.ndarray, offset: np.ndarray, act: Callable[..., np.ndarray] = product) -> np.ndarray:
    """Solves x[n] = act(slope[n], x[n - 1]) + offset[n]."""

    def apply(value: np.ndarray, later: Maps) -> np.ndarray:
        return act(later[0], value) + later[1]

    return scanned((slope, offset), lambda early, late: (product(late[0], early[0]), apply(early[1], late)), apply)
