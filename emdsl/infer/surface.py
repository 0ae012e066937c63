"""The likelihood around a maximum, with the coefficients integrated out by Laplace's method.

That is the profile over them less half the log-determinant of their information, which in a linear normal model is
the restricted likelihood exactly. With no coefficients it is the likelihood itself. Along each axis of the
coefficients the score's first difference gives that information, and its second the gradient of the log-determinant.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from emdsl.fit.engine.coordinates import Coordinates, per_entry, unflatten
from emdsl.fit.engine.integration import Laplace
from emdsl.fit.engine.problem import PASS_WORK, Point
from emdsl.infer.edges import Kind
from emdsl.infer.information import Spread
from emdsl.infer.verdict import Verdict
from emdsl.language.domains import Covariance, Interval
from emdsl.numerics.matrices import lower_part
from emdsl.numerics.tolerances import NEGLIGIBLE, NOTICEABLE
from emdsl.rows.backend import Params

START = np.arcsinh(1)  # of each v
FLOOR, MATRIX_FLOOR = 1e-6, 2e-4  # of a variance, as a share of its start
LONGEST = 0.6  # step along a log or a v
FELT = 0.1  # the loss of log-likelihood at which a variance that was near zero starts
NEAR = 0.1  # standard errors from the coefficients' maximum, within which their information is measured
MAX_STEPS, MAX_FINE_STEPS = 60, 8  # of a climb, and those among them that gain next to nothing

Function = Callable[[np.ndarray], float]


class Lost(np.linalg.LinAlgError):
    """The surface has no value here, or no maximum that can be reached."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _Roots(Covariance):
    """Variances, or covariance matrices, by a Cholesky factor whose diagonal is a multiple of sinh(v).

    Zero is then an ordinary point, which a climb can reach or pass through. A floor keeps the score's digits there.
    """

    units: np.ndarray  # the diagonal where v is `START`, with two last axes even for plain variances

    def _factor(self, u: np.ndarray) -> np.ndarray:
        u = u.reshape(self.units.shape)
        return lower_part(u, -1) + self.units * np.sinh(u * (self.units > 0))

    def constrain(self, u: np.ndarray) -> np.ndarray:
        factor, floor = self._factor(u), FLOOR if self.units.shape[-1] == 1 else MATRIX_FLOOR
        return ((factor @ factor.mT + floor * self.units**2) / (1 + floor)).reshape(u.shape)

    def chain_rule(self, x: np.ndarray, u: np.ndarray, slope: np.ndarray) -> np.ndarray:
        slope, v = slope.reshape(self.units.shape), u.reshape(self.units.shape)
        by_factor = lower_part((slope + slope.mT) @ self._factor(u))
        return (by_factor * np.where(self.units > 0, self.units * np.cosh(v), 1)).reshape(u.shape)

    def logs(self, slots: np.ndarray) -> np.ndarray:
        return (self.units > 0).reshape(slots.shape)


class Place(NamedTuple):
    x: np.ndarray  # the coordinates of the other parameters, and then the coefficients at their best for those
    value: float
    slope: np.ndarray  # in the others
    axes: np.ndarray  # [coefficient, axis]: a root of the coefficients' covariance, given the others
    following: np.ndarray  # [coefficient, other]: how their best values change

    def along(self, step: np.ndarray) -> np.ndarray:
        """Returns a step of the others, or a table of steps, with the coefficients following."""
        return np.concatenate([step, self.following @ step])


class _Hold(NamedTuple):
    """A function that a climb keeps at one level."""

    function: Function
    level: float
    price: float  # Lagrange's multiplier
    rise: np.ndarray  # a step that adds one to it

    def restored(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        """Returns x moved back towards the level, and the log-likelihood that the rest of the gap is worth."""
        gap = self.function(x) - self.level
        for _ in range(MAX_FINE_STEPS):
            if abs(self.price * gap) < NEGLIGIBLE:
                break
            if not abs(left := self.function(x - gap * self.rise) - self.level) < abs(gap):
                break
            x, gap = x - gap * self.rise, left
        return x, self.price * gap


class Surface:
    """Its coordinates x are those that can move: first the q of the other parameters, and then the p coefficients."""

    def __init__(self, spread: Spread, verdict: Verdict, coefficients: Collection[str], is_quadratic: bool) -> None:
        """If the likelihood `is_quadratic` in the coefficients, long steps lose nothing and keep more digits."""
        self.spread, self.verdict, self.problem, self.coords = spread, verdict, spread.problem, spread.coords
        self.nearby, parameters = self.problem.with_nodes_held(), self.coords.parameters
        self.step = 1 if is_quadratic else 0.1 if self.problem.program.integration.is_exact else 0.03  # standard errors
        is_coefficient = self.coords.marking(p for p in parameters if p.name in coefficients)
        is_coefficient &= ~self.coords.is_log | per_entry(parameters, lambda p: isinstance(p.domain, Interval))
        self.variances = [p for p in parameters if p.domain.is_scale and p.name not in coefficients]
        is_variance = self.coords.is_log & self.coords.marking(self.variances)
        powers, errors = per_entry(parameters, lambda p: p.domain.power), np.linalg.norm(spread.deviations, axis=1)
        is_moving = errors > 0
        self.is_regular = is_moving.sum() == spread.deviations.shape[1]
        self.edges = [edge for edge in verdict.edges if edge.kind is Kind.LOW and is_variance[edge.coordinates[0]]]
        for edge in self.edges:
            is_moving[self._held_with(edge.coordinates[0])] = True
        self.moving = np.r_[np.flatnonzero(is_moving & ~is_coefficient), np.flatnonzero(is_moving & is_coefficient)]
        self.p = int((is_moving & is_coefficient).sum())
        self.q = len(self.moving) - self.p
        self.is_variance, self.is_log = is_variance[self.moving], self.coords.is_log[self.moving]
        self.powers = powers[self.moving]
        self.stretch = np.where(self.is_variance, 2 * np.sqrt(2) / self.powers, 1)  # of a position, by x at its start
        self.log_errors = np.where(is_variance, np.where(errors > 0, errors * powers, np.inf), 0)[self.moving]
        self.is_near_zero = self.log_errors > 1

    def _held_with(self, coordinate: int) -> list[int]:
        parameter, entry = self.coords.entry(coordinate)
        places = unflatten(self.coords.parameters, np.arange(len(self.coords.is_log)))[parameter.name]
        return [places[held] for held in parameter.domain.held_at_edge(entry, parameter.shape)]

    def work(self, passes: int, scores: int) -> float:
        """Returns the seconds that a typical machine takes for these, as the meter counts them."""
        program, each = self.problem.program, self.problem.pass_work
        return (passes * each + scores * (PASS_WORK + program.count**2 if program.has_fixed_statistics else each)) / 1e9

    def work_of_places(self, count: int) -> float:
        return self.work(count * (1 + bool(self.p)), count * 3 * self.p)

    @cached_property
    def origin(self) -> np.ndarray:
        """The position of the estimates, with each variance that is near zero raised until the likelihood feels it."""
        origin = self.spread.position.copy()
        for coordinate, power in zip(self.moving[self.is_near_zero], self.powers[self.is_near_zero]):
            position, top = origin.copy(), self.problem.at(self.coords.params(origin)).objective
            for _ in range(15):
                position[coordinate] += 1 / power
                if FELT < top - self.problem.at(self.coords.params(position)).objective < np.inf:
                    origin = position
                    break
        return origin

    @cached_property
    def start(self) -> np.ndarray:
        return np.where(self.is_variance, START, self.origin[self.moving])

    @cached_property
    def root(self) -> np.ndarray:
        """A lower triangular root of the estimates' covariance in x. It is a mere guess for a variance near zero."""
        if not self.is_regular:
            raise Lost
        root = self.spread.deviations[self.moving] / self.stretch[:, None]
        root[self.is_near_zero] = 0
        sizes = np.where(self.is_log, 0.5, np.exp(self.origin[self.moving[self.is_near_zero]].min(initial=0)))
        return np.linalg.qr(np.c_[root, np.diag(sizes)[:, ~root.any(1)]].T).R.T

    @cached_property
    def _roots(self) -> tuple[Coordinates, np.ndarray]:
        """The coordinates of which x is the part that moves, and their start."""
        parameters, logs = {p.name: p for p in self.coords.parameters}, unflatten(self.coords.parameters, self.origin)
        for p in self.variances:
            units = np.exp(logs[p.name] * p.domain.power / 2).clip(1e-150) * p.domain.logs(p.slots)
            units = np.nan_to_num(units if p.domain.axes else units[..., None, None])
            parameters[p.name] = replace(p, domain=_Roots(units=units))
        is_variance = self.coords.is_log & self.coords.marking(self.variances)
        return Coordinates(list(parameters.values()), self.coords.frames), np.where(is_variance, START, self.origin)

    def _whole(self, x: np.ndarray) -> np.ndarray:
        whole = self._roots[1].copy()
        whole[self.moving] = x
        return whole

    def params(self, x: np.ndarray) -> Params:
        return self._roots[0].params(self._whole(x))

    def position(self, x: np.ndarray) -> np.ndarray:
        """Returns the position in the usual coordinates."""
        return np.where(self.coords.marking(self.variances), self.coords.position(self.params(x)), self._whole(x))

    def log_length(self, step: np.ndarray) -> float:
        return np.abs(step * self.is_log[: len(step)]).max(initial=1e-300)

    @cached_property
    def _tilt(self) -> np.ndarray:
        """The slope of a correction to Laplace's approximation. It is that which makes the estimates a maximum."""
        if not isinstance(self.problem.program.integration, Laplace):
            return np.zeros(len(self.moving))
        point = self.problem.at(self.coords.params(self.spread.position))
        slope = self.coords.slope(point.params, self.problem.score(point), self.spread.position)[self.moving]
        return np.where(self.is_near_zero, 0, -slope * self.stretch)

    def _value(self, x: np.ndarray) -> tuple[Point, float]:
        if not (point := self.problem.at(self.params(x))).is_valid:
            raise Lost
        moves = np.where(self.is_variance, np.log(np.cosh(x) / np.cosh(START)) / np.tanh(START), x - self.start)
        return point, point.objective + self._tilt @ moves

    def _slope(self, x: np.ndarray, point: Point, is_elsewhere: bool = True) -> np.ndarray:
        """Returns the gradient at x, which lies at this point or near it."""
        params = self.params(x)
        if is_elsewhere and not self.problem.program.has_fixed_statistics:
            point = self.nearby.at(params)
        if not point.is_valid:
            raise Lost
        slope = self._roots[0].slope(params, self.nearby.score(point, params), self._whole(x))[self.moving]
        return slope + self._tilt * np.where(self.is_variance, np.tanh(x) / np.tanh(START), 1)

    def _slopes(self, x: np.ndarray, point: Point, steps: np.ndarray) -> np.ndarray:
        """Returns the gradients [step, coordinate] after each of these steps [coefficient, step]."""
        return np.array([self._slope(x + np.r_[np.zeros(self.q), step], point) for step in steps.T]).reshape(-1, len(x))

    def information(self, x: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the coefficients' information and their slope, both along these axes."""
        point = self._value(x)[0]
        slope, length = self._slope(x, point, False), self.step / 10
        matrix = (slope - self._slopes(x, point, length * axes))[:, self.q :] @ axes / length
        return (matrix + matrix.T) / 2, slope[self.q :] @ axes

    def at(self, x: np.ndarray, axes: np.ndarray) -> Place:
        """Returns the place that has the other parameters of x. Its coefficients and the axes are first guesses."""
        q, x = self.q, x.copy()
        for _ in range(MAX_FINE_STEPS if self.p else 0):
            matrix, slope = self.information(x, axes)
            whitening = np.linalg.inv(np.linalg.cholesky(matrix)).T
            axes, step = axes @ whitening, slope @ whitening
            x[q:] += axes @ step / max(1, np.linalg.norm(step) / 3)
            if np.linalg.norm(step) < NEAR:
                break
        point, value = self._value(x)
        slope = self._slope(x, point, False)
        ahead, behind = (self._slopes(x, point, side * self.step * axes) for side in (1, -1))
        falls, bend = (behind - ahead) / (2 * self.step), (ahead + behind - 2 * slope).sum(0) / (2 * self.step**2)
        matrix = falls[:, q:] @ axes
        whitening = np.linalg.inv(np.linalg.cholesky((matrix + matrix.T) / 2)).T
        axes, falls = axes @ whitening, whitening.T @ falls
        step, following = slope[q:] @ axes, -axes @ falls[:, :q]
        x[q:] += axes @ step
        value += step @ step / 2 + bend[q:] @ axes @ step + np.linalg.slogdet(np.sqrt(2 * np.pi) * axes)[1]
        slope = (slope + bend)[:q] + (slope + bend)[q:] @ following
        if not (np.linalg.norm(step) < NEAR and np.isfinite(value + slope.sum())):
            raise Lost
        return Place(x, value, slope, axes, following)

    def gradient(self, function: Function, place: Place) -> np.ndarray:
        """Returns a function's gradient in the other parameters, with the coefficients following."""
        lengths, here = 1e-5 * np.linalg.norm(self.root[: self.q], axis=1), function(place.x)
        return np.array([function(place.x + step) - here for step in place.along(np.diag(lengths)).T]) / lengths

    @cached_property
    def top(self) -> tuple[Place, np.ndarray]:
        """The maximum, and roughly the covariance of the other parameters there."""
        q, tol = self.q, 1e-10 if self.problem.program.integration.is_exact else 1e-7
        return self.climbed(self.at(self.start, self.root[q:, q:]), self.root[:q] @ self.root[:q].T, tol)

    def climbed(
        self, here: Place, metric: np.ndarray, tol: float, held: Function | None = None
    ) -> tuple[Place, np.ndarray]:
        """Climbs by BFGS from a guess at the covariance, and returns the end with a better guess.

        No step changes a function that is `held`, so the climb ends on that function's profile.
        """
        normal, fine = self.gradient(held, here) if held else np.zeros(self.q), 0
        for _ in range(MAX_STEPS):
            back = metric @ normal / (normal @ metric @ normal or 1)
            price = here.slope @ back
            slope = here.slope - price * normal
            promise = slope @ (step := metric @ slope) / 2
            fine += promise < NEGLIGIBLE
            hold = _Hold(held, held(here.x), price, here.along(back)) if held else None
            is_done = promise < tol or fine > MAX_FINE_STEPS
            if is_done or not (there := self._higher(here, step, hold, promise < NEGLIGIBLE)):
                if not promise < NOTICEABLE:
                    break
                return here._replace(value=here.value + promise), metric
            normal = self.gradient(held, there) if held else normal
            step, fall = (there.x - here.x)[: self.q], slope - (there.slope - price * normal)
            if (curvature := step @ fall) > 0:
                shear = np.eye(self.q) - np.outer(step, fall) / curvature
                metric = shear @ metric @ shear.T + np.outer(step, step) / curvature
            else:
                metric = metric + np.outer(step, step) / (step @ slope)
            here = there
        raise Lost

    def _higher(self, here: Place, step: np.ndarray, hold: _Hold | None, is_fine: bool) -> Place | None:
        """Returns the first place that gains as the step is shortened. A fine step is too short for values to tell."""
        for length in 0.3 ** np.arange(6) / max(1, self.log_length(step) / LONGEST):
            x = here.x + length * here.along(step)
            x, drift = hold.restored(x) if hold else (x, 0)
            if not abs(drift) < NOTICEABLE:
                continue
            with suppress(np.linalg.LinAlgError):
                if (there := self.at(x, here.axes)).value - drift > here.value - NEGLIGIBLE * is_fine:
                    return there
        return None
