"""Estimates that are no ordinary maximum: on an edge, on their way to infinity, or without any effect at this fit."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from emdsl.fit.engine import plateaus
from emdsl.fit.engine.climb import after_newton
from emdsl.fit.engine.coordinates import Coordinates
from emdsl.fit.engine.curvature import curvature_at, slope_or_zero
from emdsl.fit.engine.problem import Point, Problem, highest
from emdsl.fit.engine.run import MAX_NEWTON
from emdsl.language.domains import Simplex
from emdsl.numerics.matrices import LARGE
from emdsl.numerics.tolerances import LEVEL, NEGLIGIBLE, NOTICEABLE
from emdsl.rows.backend import Params
from emdsl.rows.datasets import InMemory

WEAK = 0.03  # in standard errors, for a change by a parameter's own size
FAR = 5  # from the typical value, in logs
MAX_TRIALS = 40  # directions


class Kind(Enum):
    LOW = auto()  # a scale at its finite end, or a singular covariance
    HIGH = auto()  # a scale whose limit is a model in its own right, as a t's is the normal
    RUNAWAY = auto()
    IDLE = auto()  # the likelihood does not depend on it here


@dataclass(frozen=True, kw_only=True)
class Edge:
    kind: Kind
    coordinates: tuple[int, ...]  # the first is held for the others' standard errors
    shrinking: tuple[int, ...] = ()  # of a runaway, the scales among them that run to their finite ends
    way_back: float = 0  # along the first, to where the arithmetic is sound and the likelihood has barely fallen


class Neighbourhood:
    """The likelihood around one maximum."""

    def __init__(self, problem: Problem, coords: Coordinates, params: Params, typical: Params, held: list[int]) -> None:
        self.problem, self.coords, self.params, self.typical = problem, coords, params, typical
        self.position, self.held = coords.position(params), held

    @cached_property
    def point(self) -> Point:
        return self.problem.at(self.params)

    def _moved(self, step: np.ndarray) -> Point:
        moved = self.coords.params(self.position + step)
        names = {self.coords.entry(at)[0].name for at in np.flatnonzero(step).tolist()}
        return self.problem.at(self.params | {name: moved[name] for name in names})

    def _loss(self, step: np.ndarray) -> float:
        return self.point.objective - self._moved(step).objective

    def _axis(self, coordinate: int) -> np.ndarray:
        return 1.0 * (np.arange(len(self.position)) == coordinate)

    def of_scale(self, coordinate: int) -> Edge | None:
        """Returns the edge that a scale is on, if the likelihood is level on one side of it."""
        domain = self.coords.entry(coordinate)[0].domain
        decade = self._axis(coordinate) * np.log(10) / domain.power
        level = [sign for sign in domain.edge_sides if self._is_level(self._moved(sign * decade))]
        if domain.edge_sides == (-1,) and self._loss(decade) < 10 * LEVEL:
            level = [-1]  # a tenth of that is left to gain, whatever rounding shows
        if not level:
            return None
        losses = {sign: self._losses(sign * decade) for sign in {-side for side in level}}
        falling = [sign for sign, outwards in losses.items() if outwards[-1] > 10 * NOTICEABLE]
        if not falling:
            return Edge(kind=Kind.IDLE, coordinates=(coordinate,))
        # Rounding can make the likelihood fall on the side of the edge too, so the typical value decides.
        away = np.sign(self.coords.position(self.typical)[coordinate] - self.position[coordinate])
        back = int(away) if away in falling else min(falling, key=lambda sign: len(losses[sign]))
        decades = max(power for power, loss in enumerate(losses[back]) if loss < NEGLIGIBLE)
        kind = Kind.LOW if domain.is_boundary(-back) else Kind.HIGH
        return Edge(kind=kind, coordinates=(coordinate,), way_back=back * decades * decade[coordinate])

    def _is_level(self, point: Point) -> bool:
        loss = self.point.objective - point.objective
        return loss < LEVEL or point.is_valid and loss < min(1, 10 * self.problem.rounding(point))

    def _losses(self, decade: np.ndarray) -> list[float]:
        """Returns the loss at each power of ten from here, until one is plain or the likelihood has no value."""
        losses = [0.0]
        while losses[-1] <= 10 * NOTICEABLE and len(losses) < 3 * plateaus.DECADES:
            if (loss := self._loss(len(losses) * decade)) == np.inf:
                break
            losses.append(loss)
        return losses

    def runaways(self, sample: InMemory, among: np.ndarray) -> Iterator[Edge]:
        """Yields the estimates that are infinite or idle. Small scores suggest directions, and trials decide."""
        among, sizes = among.copy(), np.where(self.coords.is_log, 1, np.abs(self.position))
        scores = self._scores(sample, among) * np.where(among, sizes, 0)
        weak = np.flatnonzero(among & (np.linalg.norm(scores, axis=0) < WEAK))
        for coordinate in np.sort(weak[np.argsort(-sizes[weak])[:MAX_TRIALS]]):  # most of the small are merely small
            outward = self._axis(coordinate) * self.position
            if self.coords.is_log[coordinate]:
                continue
            if self._loss(-outward) < NOTICEABLE:  # it is merely near zero, unless no value at all would matter
                among[coordinate] = False
                steps = (size * self._axis(coordinate) * max(1, sizes[coordinate]) for size in (1, -3, 1e4, -1e8))
                if not any(NOTICEABLE < abs(self._loss(step)) < np.inf for step in steps):
                    yield Edge(kind=Kind.IDLE, coordinates=(int(coordinate),))
            elif self._loss(outward) < LEVEL and self._loss(3 * outward) < LEVEL:
                among[coordinate] = False
                yield Edge(kind=Kind.RUNAWAY, coordinates=(int(coordinate),))
        if among.sum() > 1:
            yield from self._together(scores, among)

    def _scores(self, sample: InMemory, among: np.ndarray) -> np.ndarray:
        """Returns a table [row, coordinate] whose product with itself is about the information."""
        problem, rng = self.problem, np.random.default_rng(0)
        if problem.program.has_cheap_curvature and among.sum() >= LARGE:
            information = curvature_at(problem, self.coords, self.point, central=False).by_coordinate(among)
            matrix, scores = information.in_coordinates(is_live := information.units > 0), np.zeros((among.size,) * 2)
            with suppress(np.linalg.LinAlgError):
                scores[np.ix_(is_live, is_live)] = np.linalg.cholesky(matrix + np.diag(1e-9 * matrix.diagonal())).T
                return scores
        subsets = problem.program.independence.subsets(sample.rows)
        halves = (problem.on_rows(subsets.half(rng)) for _ in range(among.sum() + 4))
        scores = np.array([slope_or_zero(half, self.coords, self.params) for half in halves])
        return (scores[1:] - scores[0]) * np.sqrt(2 * problem.data.count / sample.count / len(scores))

    def _together(self, scores: np.ndarray, among: np.ndarray) -> Iterator[Edge]:
        """Yields the runaways that take several coordinates. A direction is in shares of each real number's size."""
        is_log = self.coords.is_log
        values, directions = np.linalg.svd(scores[:, among], full_matrices=False)[1:]
        travelled = np.nan_to_num(self.position - self.coords.position(self.typical), posinf=0, neginf=0) * is_log
        outward = np.where(is_log, np.clip(travelled, -1, 1), np.sign(self.position))
        # Very far out the scores lose their digits, and seem larger than they are.
        is_weak = values < np.where(np.abs(directions * travelled[among]).max(1) > FAR, 100 * WEAK, WEAK)
        weak = np.zeros((int(is_weak.sum()), len(among)))
        weak[:, among] = directions[is_weak]
        running: set[int] = set()
        for direction in filter(np.any, [weak.T @ weak @ outward, *weak[::-1][:3], *-weak[::-1][:3]]):
            direction = direction / np.abs(direction).max()
            grows = (np.abs(direction) > 0.1) & ((direction * outward > 0) | is_log & (np.abs(travelled) < FAR))
            moving = [int(at) for at in np.argsort(-np.abs(direction)) if grows[at]]
            if not moving or running & {*moving} or not self._falls_inward(direction):
                continue
            # An estimate that has run very far may overflow if it goes on, so the way back is tried too.
            sides = (1, -1) if (direction * travelled).max() > FAR else (1,)
            if any(self._is_level_profile(side * direction, moving[0]) for side in sides):
                running.update(moving)
                shrinking = tuple(at for at in moving if is_log[at] and self._is_boundary(at, direction[at]))
                yield Edge(kind=Kind.RUNAWAY, coordinates=tuple(moving), shrinking=shrinking)

    def _is_boundary(self, coordinate: int, heading: float) -> bool:
        return self.coords.entry(coordinate)[0].domain.is_boundary(1 if heading > 0 else -1)

    def _falls_inward(self, direction: np.ndarray) -> bool:
        steps = (-direction * np.where(self.coords.is_log, length, np.abs(self.position)) for length in (1, 5, 25))
        return any(self._loss(step) > NOTICEABLE for step in steps)

    def _is_level_profile(self, direction: np.ndarray, leader: int) -> bool:
        """Tells whether the likelihood stays level along a ridge.

        Most ridges are straight in the numbers or in their logs. On one that is not, all but `leader` are refitted.
        """
        for length in (0.4, 3):
            shares = direction * np.sign(self.position)
            growths = self.position * np.expm1(length * shares), self.position * shares * np.expm1(length)
            points = (self._moved(np.where(self.coords.is_log, length * direction, growth)) for growth in growths)
            point = highest(points)
            for _ in range(3 if point.is_valid and self.problem.program.count <= MAX_NEWTON else 0):
                if point.objective < self.point.objective:
                    held = [*self.held, leader]
                    point = after_newton(self.problem, point, self.typical, LEVEL / 100, held)
            if not -LEVEL / 10 < point.objective - self.point.objective < 1:
                return False
        return True


def unused_rows(problem: Problem, point: Point) -> list[tuple[str, tuple[int, ...]]]:
    """Returns the rows of tables of probabilities that no data bear on. An entry times its slope is its count."""
    slopes = problem.score(point)
    simplexes = (p for p in problem.program.parameters if isinstance(p.domain, Simplex))
    tables = [p.name for p in simplexes if len(p.shape) > 1 and not p.is_numeric]
    totals = {name: (point.params[name] * slopes[name]).sum(-1) for name in tables}
    return [(name, tuple(entry)) for name, total in totals.items() for entry in np.argwhere(total < 1e-6).tolist()]
