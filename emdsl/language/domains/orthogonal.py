"""Orthogonal matrices: rotations and reflections.

No one set of coordinates covers them all. A matrix is (I + A)^-1 (I - A) S, with A skew-symmetric (Cayley) and S a
diagonal of signs, which is chosen so that A is small. The coordinates are A below the diagonal, and S, which does not
move, on it.
"""

from dataclasses import dataclass

import numpy as np

from emdsl.language.domains.domain import Domain, Mask, Tangents, Terms

ROUNDED_PRODUCT = 0.03  # columns typed to two places may miss being orthonormal by this much


def _pivot_signs(x: np.ndarray) -> np.ndarray:
    """The S for which no pivot of x + S is below one in size, so that x + S is far from singular."""
    rest, signs = np.array(x), np.ones((*x.shape[:-2], 1, x.shape[-1]))
    for at in range(x.shape[-1]):
        signs[..., 0, at] = np.where(rest[..., at, at] < 0, -1, 1)
        pivot = rest[..., at, at] + signs[..., 0, at]
        rest -= rest[..., :, at, None] * rest[..., None, at, :] / pivot[..., None, None]
    return signs


def _parts(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(I + A)^-1, and the signs as a row."""
    below = np.tril(u, -1)
    signs = np.where(u.diagonal(0, -2, -1) < 0, -1, 1)
    return np.linalg.inv(np.eye(u.shape[-1]) + below - below.mT), signs[..., None, :]


@dataclass(frozen=True)
class Orthogonal(Domain):
    """The last two axes are an orthogonal matrix."""

    low: float = -1
    high: float = 1

    axes = 2
    rule = "be orthogonal: its columns have length 1 and stand at right angles"
    shape_fault = ("an orthogonal parameter is a square matrix", "Write {}[D, D].")
    condition = (
        "{} must stay orthogonal, so it can only turn. At the maximum no turn has a slope: "
        "its transpose times the matrix of these derivatives is symmetric."
    )
    has_size = False

    def keeps_rule(self, x: np.ndarray, on_edge: bool) -> bool:
        return bool(np.abs(x.mT @ x - np.eye(x.shape[-1])).max() <= ROUNDED_PRODUCT)

    def turned_a_little(self, x: np.ndarray, share: float) -> np.ndarray:
        """Each entry moves by about this share of itself, so that the units of the rows play no part."""
        x = x * (1 + share * np.sin(np.arange(x.size) ** 2).reshape(x.shape))
        return x @ (3 * np.eye(x.shape[-1]) - x.mT @ x) / 2

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        identity, signs = np.eye(x.shape[-1]), _pivot_signs(x)
        return np.tril(np.linalg.solve(identity + x * signs, identity - x * signs), -1) + identity * signs

    def constrain(self, u: np.ndarray) -> np.ndarray:
        inverse, signs = _parts(u)
        return (2 * inverse - np.eye(u.shape[-1])) * signs

    def chain_rule(self, x: np.ndarray, u: np.ndarray, slope: np.ndarray) -> np.ndarray:
        inverse, signs = _parts(u)
        by_skew = -2 * inverse.mT @ (slope * signs) @ inverse.mT
        return np.tril(by_skew - by_skew.mT, -1)

    def free(self, x: np.ndarray, slots: Mask) -> Mask:
        return np.tril(slots, -1)

    def neutral(self, slots: Mask) -> np.ndarray:
        """Returns a slight turn, since for standardised columns the identity is a saddle."""
        return self.constrain(np.full(slots.shape, 0.1))

    def inside(self, x: np.ndarray) -> np.ndarray:
        """The nearest orthogonal matrix."""
        left, _, right = np.linalg.svd(x)
        return np.clip(left @ right, -1, 1)

    def tangents(self, x: np.ndarray, batch: int) -> Tangents:
        """Each pair of columns turns in its own plane, by at most a radian."""
        directions = self.entry_tangents(x, batch)[0]
        below = np.broadcast_to(np.tri(x.shape[-1], k=-1, dtype=bool), x.shape[batch:]).ravel()
        skew = (directions - directions.swapaxes(-2, -3))[..., below]
        room = np.ones((*x.shape[:batch], below.sum()))
        return np.einsum("...ij,...jka->...ika", x, skew), room, room

    def restricted(self, q: Terms, name: str, batch: int) -> Terms:
        """A turn leaves its tangent, so the slope across the domain adds to the curvature along it."""

        def terms(params: dict, along: dict | None, curved: bool = True) -> dict[str, np.ndarray]:
            plain, x = q(params, along, curved=curved), params[name]
            if along is None or not curved:
                return plain
            entries = self.entry_tangents(x, batch)[0]
            still = {other: np.zeros((*along[other].shape[:-1], entries.shape[-1])) for other in along}
            across = x.mT @ q(params, still | {name: entries}, curved=False)["slope"].reshape(x.shape)
            turned = np.einsum("...ija,...jk->...ika", along[name], (across + across.mT) / 2)
            flat = (*x.shape[:batch], entries.shape[-1], turned.shape[-1])
            turned, moves = turned.reshape(flat), along[name].reshape(flat)
            return plain | {"curvature": plain["curvature"] - turned.mT @ moves}

        return terms
