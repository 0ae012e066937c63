"""Scales that tend to zero or infinity, where the likelihood levels off and EM no longer moves.

They are moved by powers of ten. Far along a plateau the likelihood may be mostly rounding, as for a gamma latent with a
shape near 1e14, so a point there counts only if its arithmetic resolves the difference that is at stake.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from emdsl.fit.engine.coordinates import Coordinates
from emdsl.fit.engine.problem import Point, Problem, highest
from emdsl.fit.engine.program import Parameter, Program
from emdsl.language.domains import Covariance
from emdsl.numerics.matrices import symmetric
from emdsl.numerics.tolerances import ACCURACY, NEGLIGIBLE
from emdsl.rows.backend import Params

DECADES = 14  # that a scale is followed for
ENORMOUS = 1e8  # a shape at which the terms of a log-density cancel


@dataclass(frozen=True)
class Scale:
    """A number with an edge on one side only, or the variance along one principal axis of a covariance."""

    coords: Coordinates
    coordinate: int

    @property
    def parameter(self) -> Parameter:
        return self.coords.entry(self.coordinate)[0]

    def place_in(self, program: Program) -> int:
        """Returns its coordinate among those of all the parameters."""
        return np.flatnonzero(Coordinates(program.parameters).marking([self.parameter]))[self.coordinate]

    def times(self, params: Params, factor: float) -> Params:
        position, name = self.coords.position(params), self.parameter.name
        position[self.coordinate] += np.log(factor) / self.parameter.domain.power
        return params | {name: self.coords.params(position)[name]}


def scales(program: Program, params: Params, typical: Params) -> Iterator[Scale]:
    """Yields the scales at which the likelihood can level off. A variance of the observations themselves cannot."""

    def can_level_off(parameter: Parameter) -> bool:
        if isinstance(parameter.domain, Covariance):
            return parameter.is_mixing or parameter.is_numeric or program.has_continuous and parameter.shape[-1] <= 4
        has_edges = bool(parameter.domain.edge_sides) and not parameter.domain.is_bounded
        return has_edges and (program.has_continuous or parameter.is_numeric)

    for parameter in filter(can_level_off, program.parameters):
        coords = Coordinates.about([parameter], params, typical)
        yield from (Scale(coords, int(at)) for at in np.flatnonzero(coords.is_log & coords.free(params)))


def scan(
    problem: Problem, point: Point, times: Callable[[float], Params], drop: float, decades: int, level: float = 0
) -> dict[int, Point]:
    """Returns the point at each power of ten, going both ways until the objective is `drop` below its best.

    Once such a drop has been seen, a way also ends on a plateau: three points that differ by less than `level`.
    """
    points = {0: point}
    for direction in (1, -1):
        for power in range(direction, direction * (decades + 1), direction):
            points[power] = problem.at(times(10.0**power))
            best = max(other.objective for other in points.values())
            if points[power].objective < min(best - drop, points[power - direction].objective):
                break
            last = [points[power - direction * back].objective for back in range(3) if abs(power) >= 4]
            has_dropped = any(-np.inf < other.objective < best - drop for other in points.values())
            if has_dropped and last and max(last) - min(last) < level:
                break
    return dict(sorted(points.items()))


def best_decade(problem: Problem, point: Point, times: Callable[[float], Params], units: float) -> Point:
    """Returns the point at the best power of ten whose arithmetic is sound. `units` is the sample size."""
    drop = 0.02 * units
    scanned = scan(problem, point, times, drop, 45, drop / 100)
    while True:
        best = max(scanned, key=lambda power: scanned[power].objective)
        chosen = _chosen_power(scanned, best, drop)
        far = (power for power in dict.fromkeys([best, chosen]) if abs(power) > 3)
        if not (unsound := next((p for p in far if not problem.resolves(scanned[p], drop / 100)), 0)):
            return scanned[chosen]
        scanned = {power: point for power, point in scanned.items() if power / unsound < 1}


def _chosen_power(scanned: dict[int, Point], best: int, drop: float) -> int:
    """Returns the best power; but on a plateau, where EM does not move, the last one before the likelihood drops."""
    near = [power for power in scanned if scanned[power].objective >= scanned[best].objective - drop]
    if len(near) <= 3:
        return best
    is_open = near[0] == min(scanned), near[-1] == max(scanned)
    return 0 if all(is_open) else near[0] if is_open[1] else near[-1]


def pushed(problem: Problem, point: Point, typical: Params, tol: float) -> tuple[Point, set[str]]:
    """Moves each scale that lies on a plateau to its best power of ten. Also returns their parameters' names."""
    names = set()
    for scale in scales(problem.program, point.params, typical):
        times = partial(scale.times, point.params)
        if not any(problem.at(times(factor)).objective > point.objective - NEGLIGIBLE for factor in (0.1, 10)):
            continue
        names.add(scale.parameter.name)
        points = scan(problem, point, times, 1, DECADES)
        for direction in (1, -1):
            for other in (points[power] for power in sorted(points, key=abs) if power * direction > 0):
                if other.objective > point.objective + tol:
                    # Past the first gain that is no more than rounding, any other would be luck.
                    if not problem.resolves(other, (other.objective - point.objective) / 10):
                        break
                    point = other
    for parameter in problem.program.parameters:
        if parameter.name in names and isinstance(parameter.domain, Covariance) and parameter.is_numeric:
            point = _regrown(problem, point, parameter.name, typical, tol)
    return point, names


def _regrown(problem: Problem, point: Point, name: str, typical: Params, tol: float) -> Point:
    """Adds to a singular covariance the axis along which the likelihood rises fastest, if there is one.

    Newton's steps shrink with the variances, so they cannot turn an axis that has vanished.
    """
    unit = np.sqrt(typical[name].diagonal(0, -2, -1))[..., None]
    slope = symmetric(problem.score(point)[name]) * unit * unit.mT
    rises, axes = np.linalg.eigh(np.nan_to_num(slope))
    axis = unit * axes[..., -1:] * (rises[..., -1:, None] > 0)
    if not axis.any():
        return point
    grown = (point.params[name] + 0.1**power * (axis * axis.mT) for power in range(DECADES // 2))
    best = highest(problem.at(point.params | {name: value}) for value in grown)
    return best if best.objective > point.objective + max(tol, problem.noise(point)) else point


def retreated(problem: Problem, point: Point, typical: Params) -> Point:
    """Steps back from a singular matrix of latents or an enormous shape, if the run is climbing on rounding there."""

    def may_round(parameter: Parameter) -> bool:
        return parameter.domain.axes == 2 or parameter.is_numeric and np.max(point.params[parameter.name]) > ENORMOUS

    suspects = [scale for scale in scales(problem.program, point.params, typical) if may_round(scale.parameter)]
    if not (suspects and problem.program.has_continuous):
        return point
    rounding = problem.worst_rounding(point)
    floor = point.objective - NEGLIGIBLE - 10 * rounding
    while ACCURACY + 10 * problem.noise(point) < rounding < np.inf:
        nearby = (problem.at(scale.times(point.params, factor)) for scale in suspects for factor in (0.1, 10))
        by_rounding = {problem.worst_rounding(other): other for other in nearby if other.objective > floor}
        if not min(by_rounding, default=np.inf) < rounding / 2:
            break
        rounding = min(by_rounding)
        point = by_rounding[rounding]
    return point
