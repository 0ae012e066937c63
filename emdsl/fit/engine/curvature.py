"""The objective's second derivatives, by differences of its gradient.

No step size suits a timestamp's coefficient and a probability alike. So each step is lengthened or shortened until the
objective curves by a set amount over it, and steps that turn out to be nearly parallel are pulled apart and taken anew.
"""

import itertools
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emdsl.fit.engine.coordinates import Coordinates, flatten, unflatten
from emdsl.fit.engine.problem import Point, Problem
from emdsl.numerics.matrices import LARGE, diagonalised
from emdsl.rows.backend import Params

PARALLEL = 1e-4  # an eigenvalue of the steps' correlations that differences cannot be trusted with
FLAT_AXIS = 1e7  # times as long as the steps of its coordinates alone
DEAD = 1e-9  # of the wanted drop: a coordinate that gives no more than this has no curvature


@dataclass(frozen=True, kw_only=True)
class StepRule:
    """How long the steps of the differences should be."""

    drop: float  # of the slope along one step, times the step: the square of its length in standard errors
    slack: float  # the factor by which a step may miss that
    longest_log: float
    parallel: float = PARALLEL


SHORT = StepRule(drop=1e-5, slack=100, longest_log=0.01)
NOISY = StepRule(drop=1e-3, slack=10, longest_log=0.05)  # for scores that pass through a latent's inverse covariance
FINE = StepRule(drop=1e-11, slack=100, longest_log=1e-4)  # one side will do, if the gradient has all its digits
LOOSE = StepRule(drop=1e-6, slack=1e4, longest_log=0.01)  # for a guide to the top, where nearly any step will do
BY_VALUES = StepRule(drop=3e-3, slack=10, longest_log=0.1, parallel=0.1)
WIDE = StepRule(drop=0.5, slack=3, longest_log=0.3, parallel=0.5)  # where there are corners, a step has to span many


@dataclass(frozen=True)
class Information:
    """Minus the Hessian, along some steps."""

    steps: np.ndarray  # [coordinate, step]
    matrix: np.ndarray
    units: np.ndarray  # for each coordinate, a step along it alone; zero if it has no curvature

    @property
    def sizes(self) -> np.ndarray:
        return np.sqrt(np.maximum(np.abs(self.matrix.diagonal()), 1e-17))

    @cached_property
    def _diagonalised(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues of the steps' correlations, and the shares [step, axis] of the steps in their axes."""
        values, vectors = diagonalised(self.matrix / np.outer(self.sizes, self.sizes))
        return values, vectors / self.sizes[:, None]

    @cached_property
    def principal(self) -> tuple[np.ndarray, np.ndarray]:
        """Axes [coordinate, axis] that do not interact, and the eigenvalues of the steps' correlations."""
        return _times(self.steps, self._diagonalised[1]), self._diagonalised[0]

    def in_coordinates(self, free: np.ndarray) -> np.ndarray:
        """Returns the matrix for unit steps in the free coordinates, which must be as many as the steps."""
        steps = self.steps[free]
        if np.count_nonzero(steps) == np.count_nonzero(lengths := steps.diagonal()):
            return self.matrix / lengths / lengths[:, None]
        return np.linalg.solve(steps.T, np.linalg.solve(steps.T, self.matrix).T)

    def among(self, free: np.ndarray) -> "Information":
        """Returns the part along the steps that move only these coordinates."""
        kept = ~self.steps[~free].any(0)
        if kept.all():
            return self
        return Information(self.steps[:, kept], self.matrix[np.ix_(kept, kept)], self.units * free)

    def faint(self, drop: float) -> np.ndarray:
        """Marks the principal axes that rest on a step over which the objective drops by less than `drop`."""
        return (np.abs(self._diagonalised[1]) > drop**-0.5).any(0)

    def newton_root(self) -> np.ndarray:
        """Returns R such that R R' times the slope leads uphill, and to the top if the objective is quadratic."""
        axes, values = self.principal
        return axes / np.sqrt(np.maximum(np.abs(values), 1e-8))


class Curvature:
    asymmetry = 0.0  # of the last matrix that was measured, with its diagonal scaled to one
    length = 1.0  # of a step's first try, as a multiple of its direction

    def __init__(
        self, problem: Problem, coords: Coordinates, point: Point, *, central: bool, step_rule: StepRule | None = None
    ) -> None:
        self.nearby = problem.with_nodes_held()  # no step is long enough to need others
        point = point if self.nearby is problem else problem.at(point.params)  # as the nodes may have moved since
        self.problem, self.coords, self.point, self.central = problem, coords, point, central
        is_smooth = all(p.is_smooth for p in coords.parameters) and not problem.program.model.at_cusps(point.params)
        self.step_rule = step_rule or (WIDE if not is_smooth else NOISY if problem.program.has_continuous else SHORT)
        self.drop = self.step_rule.drop
        self.position, self.objective = coords.position(point.params), point.objective
        self.slope = np.nan_to_num(coords.slope(point.params, problem.score(point), self.position))

    @property
    def parallel(self) -> float:
        return self.step_rule.parallel

    def measured(self, free: np.ndarray, guess: np.ndarray | None = None) -> Information:
        """Measures the information in the free coordinates that have any. `guess` has each one's unit, or zero.

        A coordinate's unit is its standard error if all the others were known.
        """
        return self.pulled_apart(self.by_coordinate(free, guess))

    def by_coordinate(self, free: np.ndarray, guess: np.ndarray | None = None) -> Information:
        steps, matrix = self._along(self._axes(free, guess))
        if not (is_live := np.abs(matrix.diagonal()) > DEAD * self.drop).all():
            steps, matrix = steps[:, is_live], matrix[np.ix_(is_live, is_live)]
        return Information(steps, matrix, np.abs(steps).sum(1))

    def pulled_apart(self, information: Information) -> Information:
        """Measures it again along its principal axes, for as long as the steps are nearly parallel."""
        for _ in range(3 if information.matrix.size else 0):
            axes, values = information.principal
            # A slightly negative curvature is rounding, which may have hidden that the steps are parallel.
            if np.abs(values).min() > self.parallel and not -100 * PARALLEL < values.min() < 0:
                break
            steps, matrix = self._along(axes * np.sqrt(self.drop / np.maximum(np.abs(values), 1e-9)))
            information = Information(steps, matrix, information.units)
        return information

    def without_ridges(self, free: np.ndarray) -> Information:
        """Measures it with one coordinate held for each flat direction, along which Newton's method would wander."""
        information = self.measured(free)
        live = np.flatnonzero(information.units)
        axes, values = information.principal
        shares = axes[live] / information.units[live, None] * np.sqrt(self.drop / np.maximum(np.abs(values), 1e-30))
        ridges = shares[:, np.linalg.norm(shares, axis=0) > FLAT_AXIS]
        if not ridges.size:
            return information
        free = information.units > 0
        free[live[firmest_pivots(np.linalg.qr(ridges)[0])]] = False
        return self.measured(free, information.units / np.sqrt(self.drop))

    def units(self, free: np.ndarray) -> np.ndarray:
        """Returns each coordinate's unit, or zero if these rows say next to nothing about it."""
        steps, matrix = self._along(self._axes(free, None))
        drops = matrix.diagonal()
        return np.abs(steps) @ np.where(drops > self.drop / self.step_rule.slack, drops**-0.5, 0)

    def is_steady(self, axis: np.ndarray) -> bool:
        """Tells whether the curvature along an axis is about one, as it should be, over a long and a short step."""
        longest = min(np.sqrt(self.drop), self.longest(axis))
        drops = [np.dot(*self._fall(length * axis)) / length**2 for length in (longest, longest / 3)]
        return all(0.7 < drop < 1.4 for drop in drops)

    def by_values(self, step: np.ndarray) -> float:
        """Returns the drop over a step, from the objective alone."""
        ends = (self.nearby.at(self.coords.params(self.position + side * step)).objective for side in (1, -1))
        return 2 * self.objective - sum(ends)

    def _axes(self, free: np.ndarray, units: np.ndarray | None) -> np.ndarray:
        parts = unflatten(self.coords.parameters, np.abs(np.where(free, self.position, 0)))
        sizes = flatten(self.coords.parameters, {name: part + part.mean() for name, part in parts.items()})
        default = np.where(self.coords.is_log, self.step_rule.longest_log / 10, 1e-4 * sizes + 1e-12)
        lengths = default if units is None else np.where(units > 0, units * np.sqrt(self.drop), default)
        return np.diag(np.where(free, lengths, 0))[:, free]

    def _fall(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the step as rounding lets it be taken, and the fall in the slope over it (NaN if it goes too far)."""
        step = np.nan_to_num((self.position + step) - self.position)
        ahead = self._slope_at(step)
        return step, (self._slope_at(-step) - ahead) / 2 if self.central else self.slope - ahead

    def _slope_at(self, step: np.ndarray) -> np.ndarray:
        params, too_far = self.coords.params(position := self.position + step), max(0.1, 100 * self.drop)
        with suppress(np.linalg.LinAlgError):
            if self.problem.program.has_fixed_statistics:
                slope = self.coords.slope(params, self.problem.score(self.point, params), position)
                if abs((slope - self.slope) @ step) < 2 * too_far:
                    return slope
            else:
                point = self.nearby.at(params)
                if abs(point.objective - self.objective - self.slope @ step) < too_far:
                    return np.nan_to_num(self.coords.slope(point.params, self.nearby.score(point), position))
        return np.full(len(step), np.nan)

    def _along(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not steps.size:
            return steps, np.zeros((0, 0))
        steps, falls = (np.array(part).T for part in zip(*map(self._fitted, steps.T)))
        matrix = _times(steps.T, falls)
        sizes = np.sqrt(np.abs(matrix.diagonal()) + 1e-300)
        self.asymmetry = np.abs((matrix - matrix.T) / sizes / sizes[:, None]).max()
        return steps, (matrix + matrix.T) / 2

    def longest(self, direction: np.ndarray) -> float:
        """Returns the longest multiple of this direction that a step may be."""
        return self.step_rule.longest_log / self.coords.log_length(direction)

    def _fitted(self, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns a step along this direction that has about the wanted drop, and the fall in the slope over it."""
        longest = self.longest(direction)
        length, best = min(self.length, longest), (direction, np.zeros_like(direction))
        slack = self.step_rule.slack
        for _ in range(10):
            step, fall = self._fall(length * direction)
            if np.isnan(drop := abs(step @ fall)):
                length = longest = length / 100
                continue
            best = (step, fall) if step.any() else best
            if 1 / slack < drop / self.drop < slack or drop < self.drop and length >= longest:
                break
            length = min(longest, length * min(1e4, np.sqrt(self.drop / (drop + 1e-300))))
        if len(direction) >= LARGE:  # so many coordinates are mostly levels, which need like steps
            self.length = length if 1 / slack < drop / self.drop < slack else 1
        return best


class CurvatureByValues(Curvature):
    """The curvature from the objective alone, for a gradient that has lost its digits.

    That happens with a random slope on calendar years. It costs two passes for each pair of coordinates.
    """

    def __init__(self, problem: Problem, coords: Coordinates, point: Point) -> None:
        super().__init__(problem, coords, point, central=True)
        self.step_rule = max(self.step_rule, BY_VALUES, key=lambda step_rule: step_rule.drop)
        self.drop = self.step_rule.drop

    def _fall(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step = np.nan_to_num((self.position + step) - self.position)
        drop = self.by_values(step)
        return step, step * (drop if abs(drop) < 100 * self.drop else np.nan) / (step @ step + 1e-300)

    def _along(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps, matrix = super()._along(steps)
        drops = matrix.diagonal().copy()
        for i, j in itertools.combinations(range(len(drops)), 2):
            matrix[i, j] = matrix[j, i] = (self.by_values(steps[:, i] + steps[:, j]) - drops[i] - drops[j]) / 2
        return steps, np.nan_to_num(matrix, posinf=0, neginf=0)


class DerivedCurvature(Curvature):
    """The curvature from the module's own second derivatives, in one pass. It needs Q to be the log-likelihood."""

    @property
    def parallel(self) -> float:
        """It loses no digits to differences."""
        return 1e-7

    def _along(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not steps.size:
            return steps, np.zeros((0, 0))
        matrix = -self.problem.second_derivatives(self.point, self.coords.moves(self.position, steps))
        longest = self.step_rule.longest_log / np.abs(steps[self.coords.is_log]).max(0, initial=1e-300)
        lengths = np.minimum(np.sqrt(self.drop / np.maximum(np.abs(matrix.diagonal()), 1e-60)), longest)
        return steps * lengths, np.nan_to_num(matrix * np.outer(lengths, lengths))


def curvature_at(
    problem: Problem, coords: Coordinates, point: Point, *, central: bool, step_rule: StepRule | None = None
) -> Curvature:
    """Returns the cheapest way to measure the curvature near a maximum."""
    is_derived = problem.program.whole_objective and all(p.is_smooth for p in coords.parameters)
    return (DerivedCurvature if is_derived else Curvature)(problem, coords, point, central=central, step_rule=step_rule)


def _times(steps: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Returns their product, with no arithmetic on the zeros of steps that are single coordinates."""
    if min(steps.shape) < LARGE or np.count_nonzero(steps, 1).max() > 1:
        return steps @ table
    return table[(steps != 0).argmax(1)] * steps.sum(1, keepdims=True)


def slope_or_zero(problem: Problem, coords: Coordinates, params: Params) -> np.ndarray:
    """Returns the objective's gradient in these coordinates, with zeros where it has no value."""
    slope = np.zeros(len(coords.is_log))
    if (point := problem.at(params)).is_valid:
        with suppress(np.linalg.LinAlgError):
            slope = coords.slope(params, problem.score(point))
    return np.where(np.isfinite(slope), slope, 0)


def firmest_pivots(directions: np.ndarray) -> list[int]:
    """Returns the coordinates that, when held, close these orthonormal [coordinate, direction] most firmly."""
    chosen: list[int] = []
    for _ in range(directions.shape[1]):
        chosen.append(int(np.linalg.norm(directions, axis=1).argmax()))
        directions = holding(directions, chosen[-1])
    return chosen


def holding(directions: np.ndarray, coordinate: int) -> np.ndarray:
    """Returns what is left of the directions once this coordinate is held."""
    row = directions[coordinate]
    return directions - np.outer(directions @ row, row) / (row @ row)
