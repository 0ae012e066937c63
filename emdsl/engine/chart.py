"""Parameters as one vector: as declared, or in coordinates that have no edges."""

from collections.abc import Container, Iterable, Sequence

import numpy as np

from emdsl.engine.program import Params, Unknown
from emdsl.runtime.matrices import symmetric


def flatten(unknowns: Sequence[Unknown], params: Params) -> np.ndarray:
    return np.concatenate([np.ravel(params[unknown.name]) for unknown in unknowns])


def unflatten(unknowns: Sequence[Unknown], vector: np.ndarray) -> Params:
    params, start = {}, 0
    for unknown in unknowns:
        params[unknown.name] = vector[start : start + unknown.slots.size].reshape(unknown.shape)
        start += unknown.slots.size
    return params


def _to_line(unknown: Unknown, x: np.ndarray) -> np.ndarray:
    if unknown.kind == "covariance":
        root = np.linalg.cholesky(x)
        spread = root.diagonal(0, -2, -1)[..., None, :]
        return np.tril(root, -1) + np.eye(x.shape[-1]) * np.log(spread)
    if unknown.is_real:
        return x
    below = np.log(x - unknown.low) if unknown.low > -np.inf else np.zeros_like(x)
    return below - (np.log(unknown.high - x) if unknown.high < np.inf and unknown.kind != "simplex" else 0)


def _from_line(unknown: Unknown, u: np.ndarray) -> np.ndarray:
    low, high = unknown.low, unknown.high
    if unknown.kind == "covariance":
        root = np.tril(u, -1) + np.eye(u.shape[-1]) * np.exp(u.diagonal(0, -2, -1))[..., None, :]
        return root @ root.mT
    if unknown.kind == "simplex":
        weights = np.exp(u - u.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)
    if low > -np.inf:
        return low + (np.exp(u) if high == np.inf else (high - low) / (1 + np.exp(-u)))
    return u if high == np.inf else high - np.exp(-u)


def _slope_on_line(unknown: Unknown, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
    low, high = unknown.low, unknown.high
    if unknown.kind == "covariance":
        root = np.linalg.cholesky(x)
        return np.tril((slope + slope.mT) @ root) * np.where(np.eye(x.shape[-1]), root, 1)
    if unknown.kind == "simplex":
        return x * (slope - (x * slope).sum(-1, keepdims=True))
    if low > -np.inf:
        return slope * (x - low) * (1 if high == np.inf else (high - x) / (high - low))
    return slope * (1 if high == np.inf else high - x)


class Chart:
    """Logs, logits and Cholesky factors. An entry that lies on an edge is at infinity, and stays there.

    A covariance with a frame F is F S F', and its coordinates are those of S.
    """

    def __init__(self, unknowns: Sequence[Unknown], frames: Params | None = None) -> None:
        self.unknowns, self.frames = unknowns, frames or {}
        logs = {
            u.name: np.eye(u.shape[-1]) * u.slots if u.kind == "covariance" else u.slots * (not u.is_real)
            for u in unknowns
        }
        self.is_log = flatten(unknowns, logs) > 0

    @staticmethod
    def about(
        unknowns: Sequence[Unknown], params: Params, typical: Params, only: Container[str] | None = None
    ) -> "Chart":
        """Each covariance in its principal axes, longest first, so that an axis can vanish and leave the others be.

        Lengths are measured in the `typical` deviations.
        """
        frames = {}
        for name in (unknown.name for unknown in unknowns if unknown.kind == "covariance"):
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
        lines = {u.name: _to_line(u, self._framed(u.name, params[u.name])) for u in self.unknowns}
        return flatten(self.unknowns, lines)

    def params(self, position: np.ndarray) -> Params:
        parts = unflatten(self.unknowns, position)
        params = {u.name: _from_line(u, parts[u.name]) for u in self.unknowns}
        return params | {name: symmetric(frame @ params[name] @ frame.mT) for name, frame in self.frames.items()}

    def slope(self, params: Params, score: Params) -> np.ndarray:
        score = score | {name: frame.mT @ score[name] @ frame for name, frame in self.frames.items()}
        slopes = {u.name: _slope_on_line(u, self._framed(u.name, params[u.name]), score[u.name]) for u in self.unknowns}
        return flatten(self.unknowns, slopes)

    def moves(self, position: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """How fast each entry changes along each direction [coordinate, direction]."""
        moves, curved = np.array(directions), self.marking(u for u in self.unknowns if not u.is_real)
        for at, direction in enumerate(directions.T * curved):
            if direction.any():
                length = min(1, 1e-4 / (np.abs(direction[self.is_log]).max(initial=0) + 1e-300))
                ahead, behind = (
                    flatten(self.unknowns, self.params(position + s * direction)) for s in (length, -length)
                )
                moves[curved, at] = ((ahead - behind) / (2 * length))[curved]
        return moves

    def free(self, params: Params) -> np.ndarray:
        """The coordinates that can move: none on an edge, none above a diagonal, nor the largest of a simplex."""
        masks = {}
        for unknown in self.unknowns:
            mask = np.tril(unknown.slots) if unknown.kind == "covariance" else unknown.slots
            if unknown.kind == "simplex":
                mask = mask & (np.arange(unknown.shape[-1]) != params[unknown.name].argmax(-1)[..., None])
            masks[unknown.name] = mask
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
