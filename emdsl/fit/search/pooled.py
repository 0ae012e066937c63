"""The pooled fit, in which all classes are alike: values in the data's units, for a model that was never seen."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from emdsl.errors import FitError
from emdsl.fit.engine.coordinates import Coordinates
from emdsl.fit.engine.plateaus import best_decade
from emdsl.fit.engine.problem import Point, Problem, highest
from emdsl.fit.engine.program import Parameter
from emdsl.language.domains import Covariance
from emdsl.rows.backend import Params

RATE_DRAWS = 6  # of rates in the data's unit of time, the best of which a pooled fit begins from


def pooled(problem: Problem, point: Point, units: float, rng: np.random.Generator) -> Point:
    """Returns the pooled fit, from any point that has a value. `units` counts the independent rows or groups."""
    program = problem.program
    scales = [p for p in program.parameters if p.domain.is_scale and (program.has_continuous or p.is_numeric)]
    if program.has_continuous:
        point = highest(problem.settled(start, 2) for start in _blurred(problem, point, units))
    for _ in range(2 if scales else 0):
        before = point
        for parameter in scales:
            for exponents in _exponents(parameter):
                point = best_decade(problem, point, partial(_times, point.params, parameter.name, exponents), units)
        point, has_moved = problem.settled(point, 2), point is not before
        if not has_moved:
            break
    if not program.integration.is_exact:
        point = _with_loadings(problem, problem.settled(point, 2), rng)
    steps = 0 if program.joint_classes else 2
    point = problem.settled(point, 12 if program.is_numeric and not program.is_simple else steps)
    return _off_saddles(problem, _off_corners(problem, point, units), units, rng)


def _with_loadings(problem: Problem, point: Point, rng: np.random.Generator) -> Point:
    """Moves off zero the loadings that have no formula. Inside a link, their natural unit is one."""
    for name in (p.name for p in problem.program.parameters if p.domain.is_real and p.is_numeric):
        value = point.params[name]
        if (is_idle := np.abs(value) < 1e-6).any():
            moved = problem.at(point.params | {name: np.where(is_idle, rng.uniform(0.3, 1, np.shape(value)), value)})
            # The slope on a covariate in large units is as small, but to move it costs far more.
            point = moved if moved.objective > point.objective - 10 * (abs(point.objective) + 1) else point
    return point


def _blurred(problem: Problem, point: Point, units: float) -> Iterator[Point]:
    """Yields the point, and the same with enormous noise, at which the M-step fits as if there were no latents."""
    yield point
    noise = [p.name for p in problem.program.parameters if p.domain.is_scale and not p.is_mixing and not p.is_numeric]
    for factor in (1e50, 1e-50):  # a variance or a precision
        near, far = (problem.at(point.params | {n: point.params[n] * f for n in noise}) for f in (factor, factor**1.2))
        if units < near.objective - far.objective < -near.objective:  # it falls as a log does
            yield near


def anywhere(problem: Problem, guessed: Callable[[Params], Params]) -> Point:
    """Returns a point at which the likelihood has a value and a slope."""
    parameters, rng = problem.program.parameters, np.random.default_rng(0)
    coords, base = Coordinates(parameters), {p.name: p.domain.neutral(p.slots) for p in parameters}
    given = base | {p.name: p.init for p in parameters if p.init is not None}
    sizes = (1, 0.1, 10, 1e-3, 1e3)
    shifts = (size * rng.uniform(low, 1, len(coords.is_log)) for size in sizes for low in (0, -1) * 4)
    moved = (coords.params(coords.position(base) + np.where(coords.is_log, np.clip(s, -3, 3), s)) for s in shifts)
    drawn = (guessed(base) for _ in range(40 if problem.program.nonlinear else 0))
    timed = [problem.at(guessed(base)) for _ in range(RATE_DRAWS if any(p.is_rate for p in parameters) else 0)]
    best = None
    for params in itertools.chain([highest(timed).params] if timed else [], [base, given], drawn, moved):
        point = problem.at(params)
        if point.is_valid:
            best = best or point
            if problem.settled(point, 1).objective > point.objective:
                return point
    if best is None:
        raise FitError("no values of the parameters were found at which every row is possible. Give some with --init.")
    return best


def _exponents(parameter: Parameter) -> Iterator[np.ndarray | int]:
    """Yields the powers of a factor that scale a latent's covariance one variance at a time, or else the whole."""
    if parameter.domain.is_symmetric and parameter.is_mixing:
        yield from ((axis + axis[:, None]) / 2 for axis in np.eye(parameter.shape[-1]))
    else:
        yield 1


def _times(params: Params, name: str, exponents: np.ndarray | int, factor: float) -> Params:
    return params | {name: np.asarray(params[name] * factor**exponents)}


def natural_unit(problem: Problem, point: Point, name: str, units: float) -> np.ndarray:
    """Returns the change that costs each row or group about as much as its noise, if Q is quadratic in it."""
    step = 1 + np.abs(point.params[name])
    slopes = (problem.score(point, point.params | {name: point.params[name] + by})[name] for by in (0 * step, step))
    curvature = np.abs(np.subtract(*slopes)) / step
    return np.where(curvature > 0, np.sqrt(units / curvature), 1)


def _off_corners(problem: Problem, point: Point, units: float) -> Point:
    """Rescales each variance of a numeric covariance, which Newton's method may have taken to an untypical zero."""
    for parameter in (p for p in problem.program.parameters if isinstance(p.domain, Covariance) and p.is_numeric):
        for axis in np.eye(parameter.shape[-1]):
            point = best_decade(problem, point, partial(_times, point.params, parameter.name, np.diag(axis)), units)
    return point


def _off_saddles(problem: Problem, point: Point, units: float, rng: np.random.Generator) -> Point:
    """Moves the loadings that are stuck at zero by a fraction of their natural unit."""
    for parameter in problem.program.parameters:
        name = parameter.name
        if parameter.domain.is_real and not parameter.is_numeric and not point.params[name].any():
            unit = natural_unit(problem, point, name, units)
            moved = problem.at(point.params | {name: 0.2 * unit * rng.normal(size=parameter.shape)})
            point = moved if moved.is_valid else point
    return point
