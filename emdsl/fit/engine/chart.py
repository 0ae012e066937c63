"""Parameters as one vector: as declared, or in coordinates that have no edges."""

from collections.abc import Container, Iterable, Sequence

import numpy as np

from emdsl.fit.engine.program import Unknown
from emdsl.language.domains import Covariance
from emdsl.numerics.matrices import symmetric
from emdsl.rows.backend import Params


def flatten(unknowns: Sequence[Unknown], params: Params) -> np.ndarray:
    return np.concatenate([np.ravel(params[unknown.name]) for unknown in unknowns])


def unflatten(unknowns: Sequence[Unknown], vector: np.ndarray) -> Params:
    params, start = {}, 0
    for unknown in unknowns:
        params[unknown.name] = vector[start : start + unknown.slots.size].reshape(unknown.shape)
        start += unknown.slots.size
    return params


def ends(unknowns: Sequence[Unknown]) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest value of each entry."""
    lows = {u.name: np.full(u.shape, u.domain.low) for u in unknowns}
    highs = {u.name: np.full(u.shape, u.domain.high) for u in unknowns}
    return flatten(unknowns, lows), flatten(unknowns, highs)


class Chart:
    """The coordinates of all the domains. An entry that lies on an edge is at infinity, and stays there.

    A covariance with a frame F is F S F', and its coordinates are those of S.
    """

    def __init__(self, unknowns: Sequence[Unknown], frames: Params | None = None) -> None:
        self.unknowns, self.frames = unknowns, frames or {}
        self.is_log = flatten(unknowns, {u.name: u.domain.logs(u.slots) for u in unknowns})

    @staticmethod
    def about(
        unknowns: Sequence[Unknown], params: Params, typical: Params, only: Container[str] | None = None
    ) -> "Chart":
        """Each covariance in its principal axes, longest first, so that an axis can vanish and leave the others be.

        Lengths are measured in the `typical` deviations.
        """
        frames = {}
        for name in (unknown.name for unknown in unknowns if isinstance(unknown.domain, Covariance)):
            if only is not None and name not in only:
                continue
            unit = np.sqrt(typical[name].diagonal(0, -2, -1))[..., None]
            frames[name] = unit * np.linalg.eigh(params[name] / unit / unit.mT)[1][..., ::-1]
        return Chart(unknowns, frames)

    def _framed(self, name: str, value: np.ndarray) -> np.ndarray:
        if name not in self.frames:
            return value
        inverse = np.linalg.inv(self.frames[name])
        return inverse @ value @ inverse.mT

    def position(self, params: Params) -> np.ndarray:
        lines = {u.name: u.domain.unconstrain(self._framed(u.name, params[u.name])) for u in self.unknowns}
        return flatten(self.unknowns, lines)

    def params(self, position: np.ndarray) -> Params:
        parts = unflatten(self.unknowns, position)
        params = {u.name: u.domain.constrain(parts[u.name]) for u in self.unknowns}
        return params | {name: symmetric(frame @ params[name] @ frame.mT) for name, frame in self.frames.items()}

    def slope(self, params: Params, score: Params, position: np.ndarray | None = None) -> np.ndarray:
        """Where a value has several sets of coordinates, `position` says which is meant."""
        parts = unflatten(self.unknowns, self.position(params) if position is None else position)
        score = score | {name: frame.mT @ score[name] @ frame for name, frame in self.frames.items()}
        slopes = {
            u.name: u.domain.chain_rule(self._framed(u.name, params[u.name]), parts[u.name], score[u.name])
            for u in self.unknowns
        }
        return flatten(self.unknowns, slopes)

    def moves(self, position: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """How fast each entry changes along each direction [coordinate, direction]."""
        moves, curved = np.array(directions), self.marking(u for u in self.unknowns if not u.domain.is_real)
        for at, direction in enumerate(directions.T * curved):
            if direction.any():
                length = min(1, 1e-4 / (np.abs(direction[self.is_log]).max(initial=0) + 1e-300))
                ahead, behind = (
                    flatten(self.unknowns, self.params(position + s * direction)) for s in (length, -length)
                )
                moves[curved, at] = ((ahead - behind) / (2 * length))[curved]
        return moves

    def free(self, params: Params) -> np.ndarray:
        """The coordinates that can move: those that the domains leave free, unless they are on an edge."""
        masks = {u.name: u.domain.free(params[u.name], u.slots) for u in self.unknowns}
        return flatten(self.unknowns, masks) & np.isfinite(self.position(params))

    def marking(self, chosen: Iterable[Unknown]) -> np.ndarray:
        """The coordinates of these parameters."""
        names = {unknown.name for unknown in chosen}
        return flatten(self.unknowns, {u.name: np.full(u.shape, u.name in names) for u in self.unknowns})

    def entry(self, coordinate: int) -> tuple[Unknown, tuple[int, ...]]:
        for unknown in self.unknowns:
            if coordinate < unknown.slots.size:
                return unknown, tuple(map(int, np.unravel_index(coordinate, unknown.shape)))
            coordinate -= unknown.slots.size
        raise IndexError(coordinate)
