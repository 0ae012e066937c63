"""Stacks of symmetric matrices, along the last two axes. One that should be positive definite and is not raises."""

import functools
from contextlib import suppress

import numpy as np

LARGE = 300  # rows of a matrix, from which its eigenvectors cost too much
SMALL = 8  # rows of each matrix
MANY = 200  # matrices in a stack
RIDGE = 1e-12  # above the rounding of a Cholesky factor, if the diagonal is one
UNDETERMINED = 1e-13  # an eigenvalue of such a matrix that is mere rounding


def is_many_small(stack: np.ndarray) -> bool:
    """Tells whether to work on one entry of all the matrices at a time, which spares a call of LAPACK for each."""
    return stack.shape[-1] <= SMALL and stack.size >= MANY * stack.shape[-1] ** 2


@functools.cache
def triangle(size: int, diagonal: int) -> np.ndarray:
    return np.tri(size, k=diagonal, dtype=bool)


def lower_part(matrix: np.ndarray, diagonal: int = 0) -> np.ndarray:
    """np.tril, which for a small matrix spends most of its time on making its mask."""
    return np.where(triangle(matrix.shape[-1], diagonal), matrix, 0.0)


def cholesky(matrix: np.ndarray) -> np.ndarray:
    if not is_many_small(matrix):
        return np.linalg.cholesky(matrix)
    rest = np.array(np.moveaxis(matrix, (-2, -1), (0, 1)), float, order="C")
    for j in range(len(rest)):
        if (rest[j, j] <= 0).any():
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        rest[j:, j] /= np.sqrt(rest[j, j])
        rest[j + 1 :, j + 1 :] -= rest[j + 1 :, j, None] * rest[j + 1 :, j]
        rest[j, j + 1 :] = 0
    return np.moveaxis(rest, (0, 1), (-2, -1))


def whitener(covariance: np.ndarray) -> np.ndarray:
    """W with W' W the inverse of the covariance."""
    return lower_inverse(cholesky(covariance))


def lower_inverse(lower: np.ndarray) -> np.ndarray:
    """The inverse of a lower triangle. NumPy takes no notice of the zeros, so a large one is done by halves."""
    if is_many_small(lower):
        root = np.zeros_like(lower)
        for j in range(lower.shape[-1]):
            root[..., j, j] = 1 / lower[..., j, j]
            root[..., j, :j] = np.einsum("...k,...ki->...i", lower[..., j, :j], root[..., :j, :j]) * -root[..., j, [j]]
        return root
    if (half := lower.shape[-1] // 2) < 16:
        return np.linalg.inv(lower)
    top, bottom = lower_inverse(lower[..., :half, :half]), lower_inverse(lower[..., half:, half:])
    corner = -bottom @ (lower[..., half:, :half] @ top)
    return np.block([[top, np.zeros_like(corner.mT)], [corner, bottom]])


def whiten_in_place(matrix: np.ndarray) -> None:
    """Overwrites a large matrix with its whitener. Going by halves leaves nearly all the work to matrix products."""
    if (half := matrix.shape[-1] // 2) < 32:
        matrix[...] = whitener(matrix)
        return
    top, corner, bottom = matrix[..., :half, :half], matrix[..., half:, :half], matrix[..., half:, half:]
    whiten_in_place(top)
    factor = corner @ top.mT
    bottom -= factor @ factor.mT
    whiten_in_place(bottom)
    corner[...], matrix[..., :half, half:] = bottom @ (factor @ -top), 0


def inverse(matrix: np.ndarray) -> np.ndarray:
    root = whitener(matrix)
    return np.einsum("...ki,...kj->...ij", root, root) if is_many_small(root) else root.mT @ root


def log_det(matrix: np.ndarray) -> np.ndarray:
    return 2 * np.log(cholesky(matrix).diagonal(0, -2, -1)).sum(-1)


def exceeds(matrix: np.ndarray, least: float) -> bool:
    """Tells whether all the eigenvalues do, which is far quicker than finding them."""
    with suppress(np.linalg.LinAlgError):
        return bool(np.isfinite(np.linalg.cholesky(matrix - least * np.eye(len(matrix)))).all())
    return False


def symmetric(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.mT) / 2


def spectrum(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors after scaling the diagonal to one, so that units play no part. V' M V is diagonal."""
    size = np.sqrt(np.abs(matrix.diagonal(0, -2, -1)))[..., None]
    scale = 1 / np.where(size > 0, size, 1)
    values, vectors = diagonalised(scale * matrix * scale.mT)
    return values, np.multiply(scale, vectors, out=vectors)


def diagonalised(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising values, and unit vectors V for which V' M V has them as its diagonal. M's own diagonal is about one.

    They are eigenvalues unless the matrix is large and has no negative ones. Then a Cholesky factor gives them in a
    fifth of the time. The vectors are not at right angles, but any that the matrix all but lacks is still among them.
    """
    if matrix.shape[-1] >= LARGE:
        with suppress(np.linalg.LinAlgError):
            values, rows = np.empty(matrix.shape[:-1]), np.array(matrix, order="C")
            for at in np.ndindex(matrix.shape[:-2]):
                values[at] = diagonalised_by_cholesky(matrix[at], rows[at])
            return values, rows.mT
    return np.linalg.eigh(matrix)


def diagonalised_by_cholesky(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns the values for `diagonalised`, and overwrites a copy of the matrix with their vectors."""
    rows[np.diag_indices(len(rows))] += RIDGE
    whiten_in_place(rows)
    lengths = np.einsum("ij,ij->i", rows, rows)
    order = np.argsort(-lengths, kind="stable")
    values = 1 / lengths[order] - RIDGE
    rows /= np.sqrt(lengths)[:, None]
    rows[...] = rows[order]
    if count := np.count_nonzero(values < 1000 * RIDGE):
        weak, firm = rows[:count], rows[count:]
        weak -= (weak @ matrix @ firm.T / values[count:]) @ firm  # the ridge has turned them a little
        values[:count] = np.einsum("ij,ij->i", weak @ matrix, weak)
        flat = np.linalg.qr(weak[values[:count] < UNDETERMINED].T)[0]
        firm -= firm @ flat @ flat.T
    return values


def solve(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solves normal equations. Directions that the data do not determine are left at zero."""
    values, vectors = spectrum(matrix)
    along = (vector[..., None, :] @ vectors)[..., 0, :] / np.where(
        np.abs(values) > UNDETERMINED, np.abs(values), np.inf
    )
    return (vectors @ along[..., None])[..., 0]


def solve_from(start: np.ndarray, matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solves normal equations. Directions that the data do not determine stay as they are in `start`."""
    return start + solve(matrix, vector - (matrix @ start[..., None])[..., 0])
