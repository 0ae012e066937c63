"""Orthogonal matrices [..., i, j] whose columns u_j make the sum of u_j' M_j u_j small."""

import functools

import numpy as np


def eigenvectors(old: np.ndarray, weights: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The minimum where M_j is weights[..., j] * matrix: the largest eigenvalue goes with the smallest weight.

    Each column keeps to the side that it had in `old`, so that the iterates move smoothly.
    """
    vectors = np.linalg.eigh(matrix + matrix.mT)[1][..., ::-1]
    ranks = np.argsort(np.argsort(weights, kind="stable"))
    new = np.take_along_axis(vectors, ranks[..., None, :], -1)
    new = np.where((new * old).sum(-2, keepdims=True) < 0, -new, new)
    # Beside a far larger eigenvalue a small one has few digits, which turns in pairs give back.
    sizes = np.abs(matrix.diagonal(0, -2, -1))
    if (sizes.min(-1) < 1e-8 * sizes.max(-1)).any():
        for _ in range(3):
            new = turned_in_pairs(new, weights[..., None, None] * matrix[..., None, :, :])
    return new


def turned_in_pairs(old: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Each pair of columns is turned once in its plane, by the best angle (Jacobi). `matrices` is M [..., j, :, :]."""
    columns, matrices = np.array(old.mT), matrices + matrices.mT
    for first, second in rounds_of_pairs(old.shape[-1]):
        u, v = columns[..., first, :], columns[..., second, :]
        plane = np.stack([u, v], -2)
        gap = plane @ (matrices[..., second, :, :] - matrices[..., first, :, :]) @ plane.mT
        angle = np.arctan2(2 * gap[..., 0, 1], gap[..., 0, 0] - gap[..., 1, 1])[..., None] / 2
        cos, sin = np.cos(angle), np.sin(angle)
        columns[..., first, :], columns[..., second, :] = cos * u + sin * v, cos * v - sin * u
    return columns.mT


@functools.cache
def rounds_of_pairs(size: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Every pair once. Those of one round have no column in common, so they can turn together."""
    first, second = np.triu_indices(size, 1)
    turn = (first + second) % size
    return [(first[turn == at], second[turn == at]) for at in np.unique(turn)]
