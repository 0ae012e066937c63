"""Quasi-Newton ascent of the likelihood itself, for where EM crawls: degrees of freedom, or a variance near zero.

EM's step is the gradient times a good first guess at the inverse Hessian. BFGS updates learn the correction to that
guess (Jamshidian and Jennrich's QN2), so no scale has to be chosen for any parameter. Beside an edge and along a ridge
EM's step all but vanishes, and there the first guess is the measured curvature.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from emdsl.fit.engine.coordinates import Coordinates
from emdsl.fit.engine.curvature import Information, curvature_at
from emdsl.fit.engine.peak import REACH, Peak
from emdsl.fit.engine.problem import Collapse, Point, Problem, highest
from emdsl.numerics.tolerances import NEGLIGIBLE, NOTICEABLE
from emdsl.rows.backend import Params

MAX_STEPS = 60
MAX_PROFILES = 8
MAX_LOG_STEP = 2.0  # a longer one could leap over the maximum, onto a plateau with no slope to return by

FirstGuess = Callable[[Point, np.ndarray], np.ndarray]  # a step from this point, which has this slope


@dataclass(frozen=True)
class _Place:
    point: Point
    position: np.ndarray
    slope: np.ndarray
    guess: np.ndarray


def climb_from_em(problem: Problem, start: Point, tol: float) -> Iterator[Point]:
    coords = Coordinates(problem.program.parameters)

    def em_step(point: Point, slope: np.ndarray) -> np.ndarray:
        step = coords.position(problem.update(point)) - coords.position(point.params)
        return np.where(np.isfinite(step), step, 0)

    with suppress(np.linalg.LinAlgError, Collapse):
        yield from _Climb(problem, coords, em_step).points(start, tol)


def climb_by_newton(
    problem: Problem, start: Point, typical: Params, tol: float, held: Sequence[int] = ()
) -> Iterator[Point]:
    with suppress(np.linalg.LinAlgError):
        coords = Coordinates.about(problem.program.parameters, start.params, typical)
        free = coords.free(start.params)
        free[list(held)] = False
        if free.any():
            information = curvature_at(problem, coords, start, central=False).without_ridges(free)
            root, point = information.newton_root(), start
            for point in _Climb(problem, coords, lambda _, slope: root @ (slope @ root)).points(start, tol):
                yield point
            yield from _off_saddle(problem, coords, point, information)


def end_of(climb: Iterator[Point], start: Point, most_steps: int | None = None) -> Point:
    """Returns the last point of a climb from `start`. A start that has no value is left as it is."""
    return [start, *itertools.islice(climb, most_steps if start.is_valid else 0)][-1]


def after_newton(
    problem: Problem, start: Point, typical: Params, tol: float, held: Sequence[int] = (), most_steps: int | None = None
) -> Point:
    return end_of(climb_by_newton(problem, start, typical, tol, held), start, most_steps)


def climb_with_sample(problem: Problem, sample: Problem, start: Point, tol: float) -> Iterator[Point]:
    """Climbs by the curvature of a sample, which is nearly that of all rows and costs far less."""
    coords = Coordinates(problem.program.parameters)
    with suppress(np.linalg.LinAlgError):
        if (free := coords.free(start.params)).any():
            information = curvature_at(sample, coords, sample.at(start.params), central=False).without_ridges(free)
            root = information.newton_root() * np.sqrt(sample.data.count / problem.data.count)
            yield from climb_by_root(problem, coords, root, start, tol)


def climb_by_root(problem: Problem, coords: Coordinates, root: np.ndarray, start: Point, tol: float) -> Iterator[Point]:
    """Climbs by a root of the covariance that is known roughly, for as long as a step promises enough."""
    return _Climb(problem, coords, lambda _, slope: root @ (slope @ root)).points(start, tol, least_promise=tol / 2)


def climb_to_peak(problem: Problem, peak: Peak, start: Point, tol: float) -> Iterator[tuple[Point, float]]:
    """Yields each step towards a peak that is near, and at last the end with the gain that is left."""
    climb, point = _Climb(problem, peak.coords, lambda _, slope: peak.deviations @ (slope @ peak.deviations)), start
    with suppress(np.linalg.LinAlgError):
        for point in climb.points(start, tol, least_promise=tol / 100):  # one more step settles the printed digits
            yield point, np.inf
            if peak.distance(point.params) > REACH:
                return
        if 0 <= climb.promise < tol:
            yield point, climb.promise


def climb_profiles(problem: Problem, point: Point, tol: float) -> Iterator[Point]:
    """Climbs along each nonlinear number, refitting at every step the parameters that have a formula.

    A period on Julian dates turns the coefficients of its sine and cosine round a helix, which no line follows.
    """
    parameters = problem.program.parameters
    coords = Coordinates(parameters)
    coordinates = np.flatnonzero(coords.marking(p for p in problem.program.nonlinear if p.is_numeric))
    has_formulas = any(p.domain.is_real and not p.is_numeric for p in parameters)
    for coordinate in coordinates if has_formulas and len(coordinates) <= MAX_PROFILES else ():
        best = _profile(problem, coords, point, int(coordinate))
        if best.objective > point.objective + tol:
            yield (point := best)


def _profile(problem: Problem, coords: Coordinates, start: Point, coordinate: int) -> Point:
    from scipy import optimize  # slow to import, and few fits come here

    position, visited = coords.position(start.params), [start]
    unit = np.zeros_like(position)
    unit[coordinate] = 1 if coords.is_log[coordinate] else abs(position[coordinate])

    def loss(shift: float) -> float:
        visited.append(problem.settled(problem.at(coords.params(position + shift * unit)), 1))
        return start.objective - visited[-1].objective

    with suppress(RuntimeError):  # no bracket
        optimize.minimize_scalar(loss, bracket=(0, 1e-7), options={"maxiter": 12, "xtol": 1e-4})
    return highest(visited)


def _off_saddle(problem: Problem, coords: Coordinates, point: Point, information: Information) -> Iterator[Point]:
    """Yields a higher point along a direction of upward curvature, as between two equal components, if any is."""
    axes, values = information.principal
    if values.min(initial=0) < -0.01:
        axis = axes[:, 0] / max(np.sqrt(-values[0]), coords.log_length(axes[:, 0]))
        steps = (length * axis for length in (1, -1, 0.2, -0.2))
        tried = (problem.at(coords.params(coords.position(point.params) + step)) for step in steps)
        yield from itertools.islice((other for other in tried if other.objective > point.objective + NEGLIGIBLE), 1)


class _Climb:
    def __init__(self, problem: Problem, coords: Coordinates, first_guess: FirstGuess) -> None:
        self.problem, self.coords, self.first_guess = problem, coords, first_guess
        self.updates: list[tuple[np.ndarray, np.ndarray, float]] = []
        self.promise = np.inf  # the gain that the last step was expected to make

    def points(self, start: Point, tol: float, least_promise: float = -np.inf) -> Iterator[Point]:
        """Yields ever better points, until two steps gain less than `tol`, or one promises or gains too little."""
        here, quiet = self._place(start, self.coords.position(start.params)), 0
        for _ in range(MAX_STEPS):
            direction = here.guess + self._correction(here.slope)
            on_plateau = self.coords.is_log & (np.abs(here.slope) < 1e-3 * tol)
            direction = np.where(on_plateau, np.clip(direction, -0.5, 0.5), direction)
            self.promise = promise = here.slope @ direction / 2
            if 0 < promise < least_promise:
                return
            accepted = self._line_search(here, direction) if promise > 0 else None
            if not accepted:
                if not self.updates:
                    return
                self.updates.clear()
                continue
            new, step = accepted
            gain = new.point.objective - here.point.objective
            if self._is_rounding(new.point, step, gain):
                return
            self._learn(here, new, step)
            here, quiet = new, quiet + 1 if gain < tol / 2 else 0
            yield here.point
            if quiet == 2:
                return

    def _place(self, point: Point, position: np.ndarray) -> _Place:
        slope = self.coords.slope(point.params, self.problem.score(point), position)
        slope = np.where(np.isfinite(slope), slope, 0)
        return _Place(point, position, slope, self.first_guess(point, slope))

    def _correction(self, vector: np.ndarray) -> np.ndarray:
        parts = (s * (c * (s @ vector) - h @ vector) - h * (s @ vector) for s, h, c in self.updates)
        return sum(parts, np.zeros_like(vector))

    def _learn(self, here: _Place, new: _Place, step: np.ndarray) -> None:
        fall = here.slope - new.slope
        if (curvature := step @ fall) > 0:
            guess = (here.guess - new.guess + self._correction(fall)) / curvature
            self.updates.append((step, guess, (1 + fall @ guess) / curvature))

    def _is_rounding(self, point: Point, step: np.ndarray, gain: float) -> bool:
        """Tells whether a gain is only rounding, which grows on the way to a singular matrix as the gains shrink."""
        is_nearing_edge = gain < NOTICEABLE and self.coords.log_length(step) > 0.1
        return self.problem.program.has_continuous and is_nearing_edge and not gain > self.problem.rounding(point)

    def _line_search(self, here: _Place, direction: np.ndarray) -> tuple[_Place, np.ndarray] | None:
        rise, best, failures = here.slope @ direction, None, 0
        longest = MAX_LOG_STEP / max(self.coords.log_length(direction), 1e-9)
        length = min(1, longest)
        while failures < 5:
            point = self.problem.at(self.coords.params(here.position + length * direction))
            if point.objective > (best[0] if best else here).point.objective:
                best = self._place(point, here.position + length * direction), length * direction
                left = best[0].slope @ direction / rise
                if not left >= 0.8 or failures or length >= longest:
                    break
                length = min(longest, length * min(30, 1 / max(1 - left, 1e-9)))
            elif best or length * rise < self.problem.noise(here.point):
                break
            else:
                length, failures = length / 5, failures + 1
        return best
