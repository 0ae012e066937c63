"""Covariances whose determinant is one. The coordinates are a covariance's, and the last stays where it is."""

from dataclasses import dataclass

import numpy as np

from emdsl.language.domains.covariance import Covariance, definite, is_symmetric_and_definite, principal_axes
from emdsl.language.domains.domain import Domain, Mask, Tangents
from emdsl.language.domains.unit_product import ROUNDED_MEAN

ANY_SIZE = Covariance()


def mean_eigenvalue(x: np.ndarray) -> np.ndarray:
    """Returns the geometric mean of the eigenvalues, as [..., 1, 1]."""
    return np.exp(np.linalg.slogdet(x)[1] / x.shape[-1])[..., None, None]


@dataclass(frozen=True)
class UnitDeterminant(Domain):
    """The last two axes are symmetric and positive definite, with a determinant of one."""

    axes = 2
    rule = "be symmetric and positive definite, with a determinant of 1"
    shape_fault = ("a unit_determinant is a square matrix", "Write {}[D, D].")
    condition = (
        "The determinant of {} is one, so at the maximum the matrix of these derivatives is a multiple of its inverse."
    )
    is_symmetric = True
    has_size = False
    power = 2

    @property
    def name(self) -> str:
        return "unit_determinant"

    def keeps_rule(self, x: np.ndarray, on_edge: bool) -> bool:
        return is_symmetric_and_definite(x) and bool(np.abs(np.log(mean_eigenvalue(x))).max() <= ROUNDED_MEAN)

    def project(self, x: np.ndarray, slots: Mask | bool = True) -> np.ndarray:
        return x / mean_eigenvalue(x)

    def ulps(self, shape: tuple[int, ...]) -> np.ndarray | int:
        return ANY_SIZE.ulps(shape)

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        return ANY_SIZE.unconstrain(x)

    def constrain(self, u: np.ndarray) -> np.ndarray:
        return self.project(ANY_SIZE.constrain(u))

    def chain_rule(self, x: np.ndarray, u: np.ndarray, slope: np.ndarray) -> np.ndarray:
        unscaled, outward = ANY_SIZE.constrain(u), (x * slope).sum((-2, -1), keepdims=True) / x.shape[-1]
        by_factor = ANY_SIZE.chain_rule(unscaled, u, slope / mean_eigenvalue(unscaled))
        return by_factor - 2 * outward * np.eye(x.shape[-1])  # the log determinant is twice the diagonal's sum

    def free(self, x: np.ndarray, slots: Mask) -> Mask:
        return np.tril(slots) & (np.arange(x.shape[-1]) < x.shape[-1] - 1)

    def logs(self, slots: Mask) -> Mask:
        return ANY_SIZE.logs(slots)

    def jittered(self, x: np.ndarray, slots: Mask, rng: np.random.Generator) -> np.ndarray:
        return self.project(ANY_SIZE.jittered(x, slots, rng))

    def ends(self, entry: tuple[int, ...]) -> tuple[float, float]:
        return ANY_SIZE.ends(entry)

    def inside(self, x: np.ndarray) -> np.ndarray:
        return self.project(definite(x))

    def tangents(self, x: np.ndarray, batch: int) -> Tangents:
        """Shears each pair of axes, and grows each but the last at the expense of all, with x as the identity."""
        (sizes, axes), entries, size = principal_axes(x), self.entry_tangents(x, batch)[0], x.shape[-1]
        root, growth = axes * np.sqrt(sizes)[..., None, :], np.einsum("...iia->...a", entries)[..., None, None, :]
        moves = (entries + entries.swapaxes(-2, -3)) / 2 - np.eye(size)[..., None] * growth / size
        is_free = np.broadcast_to(np.tri(size, dtype=bool) & (np.arange(size) < size - 1), x.shape[batch:]).ravel()
        room = np.ones((*x.shape[:batch], is_free.sum()))
        return np.einsum("...ij,...jka,...lk->...ila", root, moves[..., is_free], root, optimize=True), room, room
