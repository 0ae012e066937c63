"""Turning a scale up and down by powers of ten, to find its size or to see that it has none."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from emdsl.engine.problem import Point, Problem
from emdsl.engine.program import Params, Unknown


@dataclass(frozen=True)
class Dial:
    name: str
    entry: tuple[int, ...]  # for a covariance, the leading indices of one matrix
    turn: Callable[[np.ndarray, float], np.ndarray]

    def turned(self, params: Params, factor: float) -> Params:
        value = np.array(params[self.name])
        value[self.entry] = self.turn(value[self.entry], factor)
        return params | {self.name: value}


def whole(unknown: Unknown) -> list[Dial]:
    """For a latent's covariance, one dial for each of its variances. Otherwise one for the whole array."""
    if unknown.kind != "covariance" or not unknown.is_mixing:
        return [Dial(unknown.name, (), np.multiply)]

    def along(axis: np.ndarray) -> Dial:
        return Dial(unknown.name, (), lambda matrix, factor: matrix * factor ** ((axis + axis[:, None]) / 2))

    return [along(axis) for axis in np.eye(unknown.shape[-1])]


def each(unknown: Unknown) -> Iterator[Dial]:
    """One dial for each entry. For a covariance, for what is left of each variance given the other entries."""
    if unknown.kind != "covariance":
        yield from (Dial(unknown.name, entry, np.multiply) for entry in np.ndindex(unknown.shape))
        return
    for *entry, axis in np.ndindex(unknown.shape[:-1]):

        def turn(matrix: np.ndarray, factor: float, axis: int = axis) -> np.ndarray:
            turned = matrix.copy()
            turned[axis, axis] += (factor - 1) / np.linalg.pinv(matrix, 0, hermitian=True)[axis, axis]
            return turned

        yield Dial(unknown.name, tuple(entry), turn)


def scan(problem: Problem, point: Point, dial: Dial, drop: float, decades: int) -> dict[int, Point]:
    """The point at each power of ten, outwards in both directions until the objective is `drop` below its best."""
    found = {0: point}
    for direction in (1, -1):
        for power in range(direction, direction * (decades + 1), direction):
            found[power] = problem.at(dial.turned(point.params, 10.0**power))
            best = max(other.objective for other in found.values())
            if found[power].objective < min(best - drop, found[power - direction].objective):
                break
    return dict(sorted(found.items()))
