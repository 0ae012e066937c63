"""Onto the edges of the parameter space and off them: estimates of exactly 0 or 1, and scales at zero or infinity."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from emdsl.fit.engine.coordinates import Coordinates
from emdsl.fit.engine.problem import Point, Problem
from emdsl.fit.engine.program import Parameter, Program
from emdsl.language.domains import Covariance
from emdsl.numerics.matrices import symmetric
from emdsl.rows.backend import Params

FLAT = 1e-3  # a change in the objective too small to mean anything
DECADES = 14  # that a scale is followed for
ENORMOUS = 1e8  # a shape at which the terms of a log-density cancel
SOUND = 1e-4  # the most that a matrix's last digits may move the objective


def softened(program: Program, params: Params, margin: float) -> Params:
    """Probabilities at least this far from 0 and 1, from which EM could never move them."""
    moved = dict(params)
    for parameter in (p for p in program.parameters if p.domain.is_bounded):
        domain, room = parameter.domain, margin * parameter.domain.width
        inside = np.clip(params[parameter.name], domain.low + room, domain.high - room)
        moved[parameter.name] = domain.project(inside, parameter.slots)
    return moved


def is_near_edge(program: Program, params: Params, margin: float) -> bool:
    moved = softened(program, params, margin)
    bounded = (p for p in program.parameters if p.domain.is_bounded)
    return any(not np.allclose(moved[p.name], params[p.name], 0, margin * p.domain.width / 2) for p in bounded)


def snapped(problem: Problem, point: Point) -> Point:
    """EM only approaches an edge. What is close to one and still heading for it is put there, if that does no harm."""
    if not is_near_edge(problem.program, point.params, 1e-4):
        return point
    following = problem.update(point)
    for margin in (1e-4, 1e-7, 1e-12):
        params = dict(point.params)
        for parameter in (p for p in problem.program.parameters if p.domain.is_bounded):
            value = params[parameter.name]
            for edge in parameter.domain.reachable_ends:
                gap = np.abs(value - edge) / parameter.domain.width
                heading = np.abs(following[parameter.name] - edge) < 0.9999 * np.abs(value - edge)
                value = np.where((gap < margin) & heading | (gap < 1e-13), edge, value)
            params[parameter.name] = parameter.domain.project(value, parameter.slots)
        if (new := problem.at(params)).objective >= point.objective - problem.noise(point):
            return new
    return point


@dataclass(frozen=True)
class Scale:
    """A number with an edge on one side only, or the variance along one principal axis of a covariance."""

    coords: Coordinates
    coordinate: int

    @property
    def parameter(self) -> Parameter:
        return self.coords.entry(self.coordinate)[0]

    def times(self, params: Params, factor: float) -> Params:
        position, name = self.coords.position(params), self.parameter.name
        position[self.coordinate] += np.log(factor) / self.parameter.domain.power
        return params | {name: self.coords.params(position)[name]}


def scales(program: Program, params: Params, typical: Params) -> Iterator[Scale]:
    """Those at which the likelihood can level off. A variance of the observations themselves cannot."""

    def can_level_off(parameter: Parameter) -> bool:
        if isinstance(parameter.domain, Covariance):
            return parameter.is_mixing or parameter.is_numeric or program.has_continuous and parameter.shape[-1] <= 4
        has_edges = bool(parameter.domain.edge_sides) and not parameter.domain.is_bounded
        return has_edges and (program.has_continuous or parameter.is_numeric)

    for parameter in filter(can_level_off, program.parameters):
        coords = Coordinates.about([parameter], params, typical)
        yield from (Scale(coords, int(at)) for at in np.flatnonzero(coords.is_log & coords.free(params)))


def scan(
    problem: Problem, point: Point, times: Callable[[float], Params], drop: float, decades: int
) -> dict[int, Point]:
    """The point at each power of ten, outwards in both directions until the objective is `drop` below its best."""
    points = {0: point}
    for direction in (1, -1):
        for power in range(direction, direction * (decades + 1), direction):
            points[power] = problem.at(times(10.0**power))
            best = max(other.objective for other in points.values())
            if points[power].objective < min(best - drop, points[power - direction].objective):
                break
    return dict(sorted(points.items()))


def pushed(problem: Problem, point: Point, typical: Params, tol: float) -> tuple[Point, set[str]]:
    """Each scale that lies on a plateau is moved to its best power of ten. Also returns whose they are."""
    level = set()
    for scale in scales(problem.program, point.params, typical):
        times = partial(scale.times, point.params)
        if not any(problem.at(times(factor)).objective > point.objective - FLAT for factor in (0.1, 10)):
            continue
        level.add(scale.parameter.name)
        points = scan(problem, point, times, 1, DECADES)
        for direction in (1, -1):
            for other in (points[power] for power in sorted(points, key=abs) if power * direction > 0):
                if other.objective > point.objective + tol:
                    # Past the first gain that is no more than rounding, any other would be luck.
                    if not other.objective - point.objective > 10 * worst_rounding(problem, other):
                        break
                    point = other
    for parameter in problem.program.parameters:
        if parameter.name in level and isinstance(parameter.domain, Covariance) and parameter.is_numeric:
            point = _regrown(problem, point, parameter.name, typical, tol)
    return point, level


def _regrown(problem: Problem, point: Point, name: str, typical: Params, tol: float) -> Point:
    """A singular covariance gains the axis along which the likelihood rises fastest, if there is one.

    Newton's steps shrink with the variances, so they cannot turn an axis that has vanished.
    """
    unit = np.sqrt(typical[name].diagonal(0, -2, -1))[..., None]
    slope = symmetric(problem.score(point)[name]) * unit * unit.mT
    rises, axes = np.linalg.eigh(np.nan_to_num(slope))
    axis = unit * axes[..., -1:] * (rises[..., -1:, None] > 0)
    if not axis.any():
        return point
    grown = (point.params[name] + 0.1**power * (axis * axis.mT) for power in range(DECADES // 2))
    best = max((problem.at(point.params | {name: value}) for value in grown), key=lambda candidate: candidate.objective)
    return best if best.objective > point.objective + max(tol, problem.noise(point)) else point


def retreated(problem: Problem, point: Point, typical: Params) -> Point:
    """Back from a singular matrix of latents or an enormous shape, if the run is climbing on rounding errors there."""

    def may_round(parameter: Parameter) -> bool:
        return parameter.domain.axes == 2 or parameter.is_numeric and np.max(point.params[parameter.name]) > ENORMOUS

    suspects = [scale for scale in scales(problem.program, point.params, typical) if may_round(scale.parameter)]
    if not (suspects and problem.program.has_continuous):
        return point
    rounding = worst_rounding(problem, point)
    floor = point.objective - FLAT - 10 * rounding
    while SOUND + 10 * problem.noise(point) < rounding < np.inf:
        nearby = (problem.at(scale.times(point.params, factor)) for scale in suspects for factor in (0.1, 10))
        level = {worst_rounding(problem, other): other for other in nearby if other.objective > floor}
        if not min(level, default=np.inf) < rounding / 2:
            break
        rounding = min(level)
        point = level[rounding]
    return point


def worst_rounding(problem: Problem, point: Point) -> float:
    return max(problem.rounding(point, strength) for strength in (1, -2, 3))
