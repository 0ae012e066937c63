"""Parameters as one vector: as declared, or in coordinates that have no edges."""

from collections.abc import Container, Iterable, Sequence

import numpy as np

from emdsl.fit.engine.program import Parameter
from emdsl.language.domains import Covariance
from emdsl.numerics.matrices import symmetric
from emdsl.rows.backend import Params


def flatten(parameters: Sequence[Parameter], params: Params) -> np.ndarray:
    return np.concatenate([np.ravel(params[parameter.name]) for parameter in parameters])


def unflatten(parameters: Sequence[Parameter], vector: np.ndarray) -> Params:
    params, start = {}, 0
    for parameter in parameters:
        params[parameter.name] = vector[start : start + parameter.slots.size].reshape(parameter.shape)
        start += parameter.slots.size
    return params


def ends(parameters: Sequence[Parameter]) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest value of each entry."""
    lows = {p.name: np.full(p.shape, p.domain.low) for p in parameters}
    highs = {p.name: np.full(p.shape, p.domain.high) for p in parameters}
    return flatten(parameters, lows), flatten(parameters, highs)


class Coordinates:
    """The coordinates of all the domains. An entry that lies on an edge is at infinity, and stays there.

    A covariance with a frame F is F S F', and its coordinates are those of S.
    """

    def __init__(self, parameters: Sequence[Parameter], frames: Params | None = None) -> None:
        self.parameters, self.frames = parameters, frames or {}
        self.is_log = flatten(parameters, {p.name: p.domain.logs(p.slots) for p in parameters})

    @staticmethod
    def about(
        parameters: Sequence[Parameter], params: Params, typical: Params, only: Container[str] | None = None
    ) -> "Coordinates":
        """Each covariance in its principal axes, longest first, so that an axis can vanish and leave the others be.

        Lengths are measured in the `typical` deviations.
        """
        frames = {}
        for name in (parameter.name for parameter in parameters if isinstance(parameter.domain, Covariance)):
            if only is not None and name not in only:
                continue
            unit = np.sqrt(typical[name].diagonal(0, -2, -1))[..., None]
            frames[name] = unit * np.linalg.eigh(params[name] / unit / unit.mT)[1][..., ::-1]
        return Coordinates(parameters, frames)

    def _framed(self, name: str, value: np.ndarray) -> np.ndarray:
        if name not in self.frames:
            return value
        inverse = np.linalg.inv(self.frames[name])
        return inverse @ value @ inverse.mT

    def position(self, params: Params) -> np.ndarray:
        lines = {p.name: p.domain.unconstrain(self._framed(p.name, params[p.name])) for p in self.parameters}
        return flatten(self.parameters, lines)

    def params(self, position: np.ndarray) -> Params:
        parts = unflatten(self.parameters, position)
        params = {p.name: p.domain.constrain(parts[p.name]) for p in self.parameters}
        return params | {name: symmetric(frame @ params[name] @ frame.mT) for name, frame in self.frames.items()}

    def slope(self, params: Params, score: Params, position: np.ndarray | None = None) -> np.ndarray:
        """Where a value has several sets of coordinates, `position` says which is meant."""
        parts = unflatten(self.parameters, self.position(params) if position is None else position)
        score = score | {name: frame.mT @ score[name] @ frame for name, frame in self.frames.items()}
        slopes = {
            p.name: p.domain.chain_rule(self._framed(p.name, params[p.name]), parts[p.name], score[p.name])
            for p in self.parameters
        }
        return flatten(self.parameters, slopes)

    def moves(self, position: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """How fast each entry changes along each direction [coordinate, direction]."""
        moves, curved = np.array(directions), self.marking(p for p in self.parameters if not p.domain.is_real)
        for at, direction in enumerate(directions.T * curved):
            if direction.any():
                length = min(1, 1e-4 / (np.abs(direction[self.is_log]).max(initial=0) + 1e-300))
                ahead, behind = (
                    flatten(self.parameters, self.params(position + s * direction)) for s in (length, -length)
                )
                moves[curved, at] = ((ahead - behind) / (2 * length))[curved]
        return moves

    def free(self, params: Params) -> np.ndarray:
        """The coordinates that can move: those that the domains leave free, unless they are on an edge."""
        masks = {p.name: p.domain.free(params[p.name], p.slots) for p in self.parameters}
        return flatten(self.parameters, masks) & np.isfinite(self.position(params))

    def marking(self, chosen: Iterable[Parameter]) -> np.ndarray:
        """The coordinates of these parameters."""
        names = {parameter.name for parameter in chosen}
        return flatten(self.parameters, {p.name: np.full(p.shape, p.name in names) for p in self.parameters})

    def entry(self, coordinate: int) -> tuple[Parameter, tuple[int, ...]]:
        for parameter in self.parameters:
            if coordinate < parameter.slots.size:
                return parameter, tuple(map(int, np.unravel_index(coordinate, parameter.shape)))
            coordinate -= parameter.slots.size
        raise IndexError(coordinate)
