"""Stacks of symmetric matrices, along the last two axes. One that should be positive definite and is not raises."""

import numpy as np


def whitener(covariance: np.ndarray) -> np.ndarray:
    """W with W' W the inverse of the covariance."""
    return lower_inverse(np.linalg.cholesky(covariance))


def lower_inverse(lower: np.ndarray) -> np.ndarray:
    """The inverse of a lower triangle. NumPy takes no notice of the zeros, so a large one is done by halves."""
    if (half := lower.shape[-1] // 2) < 16:
        return np.linalg.inv(lower)
    top, bottom = lower_inverse(lower[..., :half, :half]), lower_inverse(lower[..., half:, half:])
    corner = -bottom @ (lower[..., half:, :half] @ top)
    return np.block([[top, np.zeros_like(corner.mT)], [corner, bottom]])


def inverse(matrix: np.ndarray) -> np.ndarray:
    root = whitener(matrix)
    return root.mT @ root


def log_det(matrix: np.ndarray) -> np.ndarray:
    return 2 * np.log(np.linalg.cholesky(matrix).diagonal(0, -2, -1)).sum(-1)


def symmetric(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.mT) / 2


def spectrum(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors after scaling the diagonal to one, so that units play no part. V' M V is diagonal."""
    size = np.sqrt(np.abs(matrix.diagonal(0, -2, -1)))[..., None]
    scale = 1 / np.where(size > 0, size, 1)
    values, vectors = np.linalg.eigh(scale * matrix * scale.mT)
    return values, scale * vectors


def solve(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solves normal equations. Directions that the data do not determine are left at zero."""
    values, vectors = spectrum(matrix)
    along = (vector[..., None, :] @ vectors)[..., 0, :] / np.where(np.abs(values) > 1e-13, np.abs(values), np.inf)
    return (vectors @ along[..., None])[..., 0]


def solve_from(start: np.ndarray, matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solves normal equations. Directions that the data do not determine stay as they are in `start`."""
    return start + solve(matrix, vector - (matrix @ start[..., None])[..., 0])
