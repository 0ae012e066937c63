"""A start for teaching: round numbers, a long way from the maximum, from which plain EM gets there all the same.

The search wants to start close, which leaves nothing to watch. So the maximum is found first, on a sample, and then
left: towards the pooled fit, in which the classes overlap, and by a random step. Each such start is tried out.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count, islice

import numpy as np

from emdsl.errors import FitError
from emdsl.fit.engine.boundary import softened
from emdsl.fit.engine.coordinates import Coordinates, flatten, per_entry
from emdsl.fit.engine.problem import Collapse, Point, Problem
from emdsl.fit.engine.program import Parameter
from emdsl.fit.engine.run import Run, Stopping, iterate
from emdsl.fit.search.context import SearchContext, Strategy
from emdsl.fit.search.driver import AllCollapsed, Settings, fit
from emdsl.fit.search.partitions import along_a_line, slices
from emdsl.fit.search.starts import clusters, strategy_for
from emdsl.language.domains import Simplex
from emdsl.numerics.tolerances import NEGLIGIBLE
from emdsl.rows.backend import Params
from emdsl.rows.independence import Rng
from emdsl.rows.threads import computing

SAMPLE = 1500  # rows
# The share of the way back to the pooled fit, and the random step in natural units. The boldest come first.
DEPARTURES = ((0.7, 0.7), (0.7, 0.5), (0.6, 0.7), (0.5, 0.5), (0.5, 0.3), (0, 1.2), (0, 0.7), (0.3, 0.2), (0, 0.3))
MARGIN = 0.1  # of probabilities from 0 and 1, near which EM is slow
FAR = 0.05  # below the maximum, for each row or group: a misfit that shows in a picture of the data
FIRST_STEPS, FIRST_SHARE = 25, 0.8  # so many iterations must make this share of the climb, or the start is on a saddle
STALL = 0.01  # of the climb. An early iteration that makes less is passing close by a saddle
LEAP = 0.85  # of the climb. A first iteration that makes more leaves no sorting of the classes to watch
SAME_MAXIMUM = 0.05  # in the objective
DECADE = np.log(10)
MAX_PROBES = 40  # of one parameter's curvature
WORK = 1.5e9  # nanoseconds, after which the best start so far will do


def distant_start(problem: Problem, seed: int) -> Params:
    """Returns a start for teaching. Parameters that have an `init` get exactly that."""
    rng = np.random.default_rng(seed)
    context = SearchContext(problem, problem.sample(SAMPLE, rng), seed)
    if len(context.given) == len(problem.program.parameters):
        return context.given
    with computing():
        (top, on_plateaus), tried = _maximum(context), list[tuple[tuple[bool, ...], Params]]()
        limit = problem.meter.work + WORK
        for start in _departures(context, top, on_plateaus, rng):
            if problem.at(start).is_valid:
                tried.append((_merits(context, top, start), start))
            if tried and (all(tried[-1][0]) or problem.meter.work > limit):
                break
    if not tried:
        raise FitError("no start was found at which every row is possible. Give one with --init.")
    return max(tried, key=lambda pair: pair[0])[1]


def other_starts(problem: Problem, end: Point | None, seed: int) -> Iterator[Params]:
    """Yields ever more round starts, whatever the `init`s: away from a run's `end`, the search's own, and poor ones."""
    rng, program = np.random.default_rng([seed, 1]), problem.program
    context = SearchContext(problem, problem.sample(SAMPLE, rng), seed)
    context.given = {}
    top = context.problem.at(end.params) if end else context.pooled
    units = {p.name: _natural_units(context, top, p) for p in program.parameters}
    # Any scale may have run off to zero or to infinity, where it is no guide to a start.
    departures = _departures(context, top, set(units), rng)
    poor = [Strategy("poor", partial(clusters, split)) for split in (_across, _band) if program.joint_classes]
    for number in count():
        yield from islice(departures, 1 if number else 2)
        for strategy in (*poor, strategy_for(program, number)):
            for params in islice(strategy.propose(context, context.pooled, rng), 1):
                yield {p.name: _rounded(p, params[p.name], units[p.name]) for p in program.parameters}


def _across(features: np.ndarray, weight: np.ndarray, classes: int, rng: Rng) -> np.ndarray:
    """Splits the rows in the direction in which they vary least, which is seldom the right one."""
    return slices(np.linalg.svd(features, full_matrices=False).Vh[-1], weight, classes, rng)


def _band(features: np.ndarray, weight: np.ndarray, classes: int, rng: Rng) -> np.ndarray:
    """Gives a thin band of rows to each class but the last, which gets all the other rows."""
    bands = along_a_line(np.linalg.svd(features, full_matrices=False).Vh, weight, 3 * classes, rng)
    return rng.permutation(3 * classes).clip(max=classes - 1)[bands]


def _maximum(context: SearchContext) -> tuple[Point, set[str]]:
    """Returns the maximum and the parameters on plateaus there, or the pooled fit if every start collapses."""
    with suppress(AllCollapsed):
        maximum = fit(context.problem, Settings(restarts=3, seed=context.seed, max_iter=100, tol=NEGLIGIBLE))
        return maximum.run.point, maximum.on_plateaus
    return context.pooled, set()


def _anchors(context: SearchContext, top: Point, on_plateaus: set[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions of the pooled fit and of the maximum, both away from edges and plateaus."""
    program, coords = context.program, Coordinates(context.program.parameters)
    pooled, summit = (coords.position(softened(program, params, MARGIN)) for params in (context.typical, top.params))
    is_scale = coords.is_log & np.isfinite(summit)
    # A shape that tends to infinity, as a t's does on normal data, may do so in the pooled fit too.
    is_shape = coords.marking(p for p in program.parameters if p.name in on_plateaus and p.is_numeric and p.is_regular)
    pooled = np.where(is_scale & is_shape, pooled.clip(-DECADE, DECADE), pooled)
    is_level = is_scale & coords.marking(map(program.parameter, on_plateaus))
    summit = np.where(is_level, summit.clip(pooled - DECADE, pooled + DECADE), summit)
    return np.where(is_scale, pooled.clip(summit - 2 * DECADE, summit + 2 * DECADE), pooled), summit


def _departures(context: SearchContext, top: Point, on_plateaus: set[str], rng: Rng) -> Iterator[Params]:
    program, coords = context.program, Coordinates(context.program.parameters)
    pooled, summit = _anchors(context, top, on_plateaus)
    centre = context.problem.at(coords.params(summit))
    units = {p.name: _natural_units(context, centre if centre.is_valid else top, p) for p in program.parameters}
    powers = per_entry(program.parameters, lambda p: p.domain.power)
    spread = np.where(coords.is_log, 1 / powers, flatten(program.parameters, units))
    for back, length in DEPARTURES:
        step = length * spread * rng.choice([-1, 1], len(spread)) * rng.uniform(0.6, 1.2, len(spread))
        moved = np.where(np.isfinite(summit), summit + back * (pooled - summit) + step, summit)
        params = softened(program, coords.params(moved), MARGIN)
        yield {p.name: _rounded(p, params[p.name], units[p.name]) for p in program.parameters} | context.given
    yield context.typical | context.given


def _natural_units(context: SearchContext, point: Point, parameter: Parameter) -> np.ndarray:
    """Returns the change in each entry that costs a row or group about as much as its noise does.

    For a mean that is one deviation. It is infinite for an entry with no unit but its own size, as a variance has.
    """
    name, value = parameter.name, np.asarray(point.params[parameter.name])
    if parameter.domain.is_symmetric:  # these are the units of its Cholesky factor
        return np.broadcast_to(np.sqrt(value.diagonal(0, -2, -1))[..., None] / 3, value.shape)
    if parameter.domain.low > -np.inf or parameter.domain.high < np.inf:
        return np.full(parameter.shape, np.inf)
    step, slope, curvature = 1e-5 * np.abs(value) + 1e-9, context.problem.score(point)[name], np.zeros(parameter.shape)
    probes = np.arange(value.size).reshape(value.shape) % MAX_PROBES
    for probe in np.unique(probes):
        moved = context.problem.score(point, point.params | {name: np.asarray(value + step * (probes == probe))})
        curvature = np.where(probes == probe, (slope - moved[name]) / step, curvature)
    # Where the rows hardly feel an entry, or Q is not concave in it, the entries' own size has to do.
    size = np.abs(value).max()
    unit = np.sqrt(context.units / curvature)
    return np.where(unit < (np.inf if parameter.is_plain else 2 * size + 1), unit, size or 1)


def _rounded(parameter: Parameter, value: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Rounds a value to two digits, or as few more as keep it inside its domain."""
    for digits in range(2, 8):
        places = np.ravel(_decimal_places(parameter, value, unit, digits)).astype(int).tolist()
        typed = np.reshape(list(map(round, np.ravel(value).tolist(), places)), parameter.shape) + 0.0  # and never -0
        if isinstance(parameter.domain, Simplex):
            is_largest = np.arange(value.shape[-1]) == value.argmax(-1)[..., None]
            typed = np.round(typed + is_largest * (1 - typed.sum(-1, keepdims=True)), digits)
        if _is_inside(parameter, typed):
            return np.asarray(typed)
    return np.asarray(value)


def _decimal_places(parameter: Parameter, value: np.ndarray, unit: np.ndarray, digits: int) -> np.ndarray:
    if parameter.domain.high == 1 and parameter.domain.low in (0, -1):
        return np.full(parameter.shape, digits)
    places = digits - 1 - np.floor(np.log10(np.abs(value) + 1e-300))
    if parameter.domain.is_symmetric:
        return places
    # With a deviation of 2, a mean of 1003 needs more than two digits, and one of 0.0012 needs none.
    fewest = digits - 2 - np.floor(np.log10(unit))
    return np.where(np.isfinite(unit), np.clip(places, fewest, fewest + 1), places)


def _is_inside(parameter: Parameter, value: np.ndarray) -> bool:
    domain = parameter.domain
    is_off_edges = ((domain.low < value) & (value < domain.high)) | ~parameter.slots | domain.constants(parameter.shape)
    if not (is_off_edges.all() and domain.keeps_rule(value, on_edge=False)):
        return False
    return np.allclose(domain.project(value, parameter.slots), value, 1e-9, 0)


def _merits(context: SearchContext, top: Point, start: Params) -> tuple[bool, ...]:
    """Grades a start by a trial run.

    The most needed merit comes first: no collapse, no saddle, the same maximum, no lingering, a long climb, no leap.
    """
    problem, run = context.problem, Run(context.problem.at(start))
    climb = top.objective - run.first
    try:
        iterate(problem, run, Stopping(tol=NEGLIGIBLE, max_iter=FIRST_STEPS, accelerate=False))
        gains = np.array([run.first, *run.trace]) - run.first
        iterate(problem, run, Stopping(tol=NEGLIGIBLE, max_iter=2 * FIRST_STEPS, rival=top.objective))
    except Collapse:
        return (False,)
    arrives = run.point.objective > top.objective - SAME_MAXIMUM
    is_gradual = not problem.program.joint_classes or gains[:2].max() < LEAP * climb
    lingers = ((np.diff(gains) < STALL * climb) & (gains[1:] < FIRST_SHARE * climb)).any()
    return True, gains[-1] > FIRST_SHARE * climb, arrives, not lingers, climb > FAR * context.units, is_gradual
