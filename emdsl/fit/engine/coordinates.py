"""Parameters as one vector: as declared, or in coordinates that have no edges."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from emdsl.fit.engine.program import Parameter
from emdsl.language.domains import Covariance
from emdsl.numerics.differences import central_difference
from emdsl.numerics.matrices import symmetric
from emdsl.rows.backend import Params

Function = Callable[[Params], np.ndarray]


def flatten(parameters: Sequence[Parameter], params: Params) -> np.ndarray:
    return np.concatenate([np.ravel(params[p.name]) for p in parameters])


def unflatten(parameters: Sequence[Parameter], vector: np.ndarray) -> Params:
    params, start = {}, 0
    for parameter in parameters:
        params[parameter.name] = vector[start : start + parameter.slots.size].reshape(parameter.shape)
        start += parameter.slots.size
    return params


def per_entry(parameters: Sequence[Parameter], value_of: Callable[[Parameter], Any]) -> np.ndarray:
    """Returns one vector like that of `flatten`, from an array or a single value for each parameter."""
    return np.concatenate([np.full(p.shape, value_of(p)).ravel() for p in parameters])


def ends(parameters: Sequence[Parameter]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lowest and the highest value of each entry."""
    return per_entry(parameters, lambda p: p.domain.low), per_entry(parameters, lambda p: p.domain.high)


class Coordinates:
    """The unconstrained coordinates of some parameters. An entry on an edge is at infinity, and stays there.

    A covariance with a frame F is F S F', and its coordinates are those of S.
    """

    def __init__(self, parameters: Sequence[Parameter], frames: Params | None = None) -> None:
        self.parameters, self.frames = parameters, frames or {}
        self.is_log = per_entry(parameters, lambda p: p.domain.logs(p.slots))

    @staticmethod
    def about(
        parameters: Sequence[Parameter], params: Params, typical: Params, only: Container[str] | None = None
    ) -> "Coordinates":
        """Returns coordinates in each covariance's principal axes, so that one axis can vanish by itself.

        The longest axis comes first, with lengths measured in the `typical` deviations.
        """
        frames = {}
        for name in (p.name for p in parameters if isinstance(p.domain, Covariance)):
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
        return per_entry(self.parameters, lambda p: p.domain.unconstrain(self._framed(p.name, params[p.name])))

    def params_after(self, position: np.ndarray, move: np.ndarray) -> Params:
        """Returns the values after a move. A long move up a log is taken as straight, as in the delta method."""
        return self.params(position + np.where(self.is_log & (move > 1), 1 + np.log(move.clip(1)), move))

    def params(self, position: np.ndarray) -> Params:
        parts = unflatten(self.parameters, position)
        params = {p.name: p.domain.constrain(parts[p.name]) for p in self.parameters}
        return params | {name: symmetric(frame @ params[name] @ frame.mT) for name, frame in self.frames.items()}

    def slope(self, params: Params, score: Params, position: np.ndarray | None = None) -> np.ndarray:
        """Returns the score in these coordinates. If a value has several positions, `position` says which is meant."""
        parts = unflatten(self.parameters, self.position(params) if position is None else position)
        score = score | {name: frame.mT @ score[name] @ frame for name, frame in self.frames.items()}
        slopes = {
            p.name: p.domain.chain_rule(self._framed(p.name, params[p.name]), parts[p.name], score[p.name])
            for p in self.parameters
        }
        return flatten(self.parameters, slopes)

    def log_length(self, step: np.ndarray) -> float:
        """Returns the step's largest move along a log coordinate, or a tiny positive number if it has none."""
        return np.abs(step[self.is_log]).max(initial=1e-300)

    def derivatives(
        self, function: Function, position: np.ndarray, directions: np.ndarray, step: float, log_step: float
    ) -> np.ndarray:
        """Returns a function's derivatives [value, direction] along directions [coordinate, direction].

        Each is a difference over `step` times the direction, or less if a log would move by more than `log_step`.
        """

        def along(direction: np.ndarray) -> np.ndarray:
            length = min(step, log_step / self.log_length(direction))
            return central_difference(lambda shift: function(self.params(position + shift * direction)), length)

        table = np.zeros((len(function(self.params(position))), directions.shape[1]))
        for at in np.flatnonzero(directions.any(0)):
            table[:, at] = along(directions[:, at])
        return table

    def moves(self, position: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Returns how fast each entry changes along each of the directions [coordinate, direction]."""
        is_curved = self.marking(p for p in self.parameters if not p.domain.is_real)[:, None]
        curved = self.derivatives(partial(flatten, self.parameters), position, directions * is_curved, 1, 1e-4)
        return np.where(is_curved, curved, directions)

    def free(self, params: Params) -> np.ndarray:
        """Marks the coordinates that can move: those that the domains leave free, unless they are on an edge."""
        is_free = per_entry(self.parameters, lambda p: p.domain.free(params[p.name], p.slots))
        return is_free & np.isfinite(self.position(params))

    def marking(self, chosen: Iterable[Parameter]) -> np.ndarray:
        """Marks the coordinates of these parameters."""
        names = {p.name for p in chosen}
        return per_entry(self.parameters, lambda p: p.name in names)

    def entry(self, coordinate: int) -> tuple[Parameter, tuple[int, ...]]:
        for parameter in self.parameters:
            if coordinate < parameter.slots.size:
                return parameter, tuple(map(int, np.unravel_index(coordinate, parameter.shape)))
            coordinate -= parameter.slots.size
        raise IndexError(coordinate)
