"""Symmetric, positive definite matrices. The coordinates are the Cholesky factor, with its diagonal in logs."""

from dataclasses import dataclass

import numpy as np

from emdsl.language.domains.domain import Domain, Mask, Tangents
from emdsl.numerics.matrices import lower_part

FACTORING_ULPS = 256  # what a Cholesky factor and its inverse may lose
NEARLY_SINGULAR = 1e-12  # an eigenvalue of the correlations: as small as can be told from that loss


def is_symmetric_and_definite(x: np.ndarray) -> bool:
    try:
        return np.allclose(x, x.mT, atol=0) and bool(np.isfinite(np.linalg.cholesky(x)).all())
    except np.linalg.LinAlgError:
        return False


def principal_axes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sizes and axes of the correlations, so that units play no part. x is axes @ diag(sizes) @ axes.mT."""
    deviations = np.sqrt(np.abs(x.diagonal(0, -2, -1)))[..., None]
    sizes, axes = np.linalg.eigh(np.nan_to_num(x / deviations / deviations.mT))
    return sizes, deviations * axes


def definite(x: np.ndarray) -> np.ndarray:
    """Raises each principal axis to a size above zero. Q may have a value even if one is not, as in Sigma + V."""
    sizes, axes = principal_axes(x)
    x = x + (axes * np.maximum(NEARLY_SINGULAR - sizes, 0)[..., None, :]) @ axes.mT
    return (x + x.mT) / 2


@dataclass(frozen=True)
class Covariance(Domain):
    """The last two axes are symmetric and positive definite."""

    axes = 2
    rule = "be symmetric and positive definite"
    shape_fault = ("a covariance is a square matrix", "Write {}[D, D], or use positive for one variance.")
    prior = "InverseWishart"
    is_symmetric = True
    is_regular = True
    edge_sides = (-1,)
    power = 2
    at_edge = "{} is singular at the maximum: a variance is zero, or a correlation is 1 or -1."

    @property
    def is_scale(self) -> bool:
        return True

    def keeps_rule(self, x: np.ndarray, on_edge: bool) -> bool:
        return is_symmetric_and_definite(x)

    def project(self, x: np.ndarray, slots: Mask | bool = True) -> np.ndarray:
        return x

    def ulps(self, shape: tuple[int, ...]) -> np.ndarray | int:
        return FACTORING_ULPS * np.eye(shape[-1])

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        root = np.linalg.cholesky(x)
        return lower_part(root, -1) + np.eye(x.shape[-1]) * np.log(root.diagonal(0, -2, -1)[..., None, :])

    def constrain(self, u: np.ndarray) -> np.ndarray:
        root = lower_part(u, -1) + np.eye(u.shape[-1]) * np.exp(u.diagonal(0, -2, -1))[..., None, :]
        return root @ root.mT

    def chain_rule(self, x: np.ndarray, u: np.ndarray, slope: np.ndarray) -> np.ndarray:
        root = np.linalg.cholesky(x)
        return lower_part((slope + slope.mT) @ root) * np.where(np.eye(x.shape[-1]), root, 1)

    def free(self, x: np.ndarray, slots: Mask) -> Mask:
        return np.tril(slots)

    def logs(self, slots: Mask) -> Mask:
        return slots & np.eye(slots.shape[-1], dtype=bool)

    def held_at_edge(self, entry: tuple[int, ...], shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Returns the entry's column of the Cholesky factor."""
        return [(*entry[:-2], row, entry[-1]) for row in range(entry[-1], shape[-1])]

    def drawn(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        root = rng.normal(size=shape)
        return root @ root.mT + np.eye(shape[-1])

    def jittered(self, x: np.ndarray, slots: Mask, rng: np.random.Generator) -> np.ndarray:
        return x + 0.1 * rng.random(x.shape) * np.eye(x.shape[-1]) * x

    def ends(self, entry: tuple[int, ...]) -> tuple[float, float]:
        return (0 if entry[-1] == entry[-2] else self.low), self.high

    def inside(self, x: np.ndarray) -> np.ndarray:
        return definite(x)

    def tangents(self, x: np.ndarray, batch: int) -> Tangents:
        """Each principal axis grows or shrinks, and each pair turns, so a singular matrix can slide along its edge."""
        sizes, axes = principal_axes(x)
        entries = self.entry_tangents(x, batch)[0]
        directions = np.einsum(
            "...ij,...jka,...lk->...ila", axes, (entries + entries.swapaxes(-2, -3)) / 2, axes, optimize=True
        )
        down = np.maximum(np.maximum(sizes[..., None], sizes[..., None, :]) - NEARLY_SINGULAR, 0)
        up = np.where(np.eye(x.shape[-1]), np.inf, down)
        lower = np.broadcast_to(np.tri(x.shape[-1], dtype=bool), x.shape[batch:]).ravel()
        down, up = (room.reshape(*x.shape[:batch], -1)[..., lower] for room in (down, up))
        return directions[..., lower], down, up
