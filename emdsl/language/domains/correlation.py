"""Covariances with ones on the diagonal. The coordinates are Fisher's z of the partial correlations.

Each row of the Cholesky factor has length one. Entry j takes the share tanh(u[i, j]) of the length that the entries
before it have left, and the diagonal takes the rest. The matrix is singular where any share reaches 1 or -1.
"""

from dataclasses import dataclass

import numpy as np

from emdsl.language.domains.covariance import FACTORING_ULPS, definite, is_symmetric_and_definite
from emdsl.language.domains.domain import Domain, Mask, Tangents
from emdsl.numerics.matrices import lower_part, triangle


def _sums_after(table: np.ndarray) -> np.ndarray:
    """Returns, for each entry, the sum of those to its right."""
    return table @ triangle(table.shape[-1], -1)


def _factor(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Cholesky factor, and the length that each row has left after each entry."""
    z = lower_part(u, -1)
    left = np.cumprod(1 / np.cosh(z), -1)
    return (np.sinh(z) + np.eye(u.shape[-1])) * left, left


@dataclass(frozen=True)
class Correlation(Domain):
    """The last two axes are a covariance matrix with ones on its diagonal."""

    low: float = -1
    high: float = 1

    axes = 2
    rule = "be symmetric and positive definite, with ones on its diagonal"
    shape_fault = ("a correlation is a square matrix", "Write {}[D, D], or use interval(-1, 1) for one correlation.")
    condition = "The diagonal of {} is fixed at one, so only the derivatives off the diagonal are zero at the maximum."
    is_symmetric = True
    edge_sides = (-1, 1)
    power = 2
    at_edge = "{} is singular at the maximum: a correlation, or a multiple correlation, is 1 or -1."

    def of_number(self, number: np.ndarray, size: int) -> np.ndarray:
        return np.where(np.eye(size), 1, number)

    def keeps_rule(self, x: np.ndarray, on_edge: bool) -> bool:
        return np.allclose(x.diagonal(0, -2, -1), 1) and is_symmetric_and_definite(x)

    def ulps(self, shape: tuple[int, ...]) -> np.ndarray | int:
        return FACTORING_ULPS * (np.eye(shape[-1]) - 1)

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        root = np.linalg.cholesky(x)
        is_below = triangle(x.shape[-1], -1)
        return np.arcsinh(lower_part(root, -1) / np.sqrt(np.where(is_below, _sums_after(root**2), 1)))

    def constrain(self, u: np.ndarray) -> np.ndarray:
        root = _factor(u)[0]
        return np.where(np.eye(u.shape[-1]), 1, root @ root.mT)

    def chain_rule(self, x: np.ndarray, u: np.ndarray, slope: np.ndarray) -> np.ndarray:
        root, left = _factor(u)
        by_root = np.where(np.eye(u.shape[-1]), 0, slope + slope.mT) @ root
        return lower_part(by_root * left / np.cosh(u) - np.tanh(u) * _sums_after(by_root * root), -1)

    def free(self, x: np.ndarray, slots: Mask) -> Mask:
        return np.tril(slots, -1)

    def held_at_edge(self, entry: tuple[int, ...], shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Returns the rest of the entry's row, which has no length left to share."""
        return [(*entry[:-1], column) for column in range(entry[-1], entry[-2])]

    def is_listed(self, entry: tuple[int, ...]) -> bool:
        return entry[-1] < entry[-2]

    def constants(self, shape: tuple[int, ...]) -> Mask:
        return np.broadcast_to(np.eye(shape[-1], dtype=bool), shape)

    def inside(self, x: np.ndarray) -> np.ndarray:
        x = definite(np.where(np.eye(x.shape[-1]), 1, x))
        deviations = np.sqrt(x.diagonal(0, -2, -1))[..., None]
        return np.where(np.eye(x.shape[-1]), 1, x / (deviations * deviations.mT))

    def tangents(self, x: np.ndarray, batch: int) -> Tangents:
        """Moves each entry below the diagonal with its mirror image."""
        directions, down, up = self.entry_tangents(x, batch)
        below = np.broadcast_to(triangle(x.shape[-1], -1), x.shape[batch:]).ravel()
        return (directions + directions.swapaxes(-2, -3))[..., below], down[..., below], up[..., below]
