"""A start for teaching: round numbers, a long way from the maximum, from which plain EM gets there all the same.

The search wants to start close, which leaves nothing to watch. So the maximum is found first, on a sample, and then
left: towards the pooled fit, in which the classes overlap, and by a random step. Each such start is tried out.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from emdsl.errors import FitError
from emdsl.fit.engine.boundary import softened
from emdsl.fit.engine.chart import Chart, flatten
from emdsl.fit.engine.fit import AllCollapsed, Settings, fit
from emdsl.fit.engine.problem import Collapse, Point, Problem
from emdsl.fit.engine.program import Unknown
from emdsl.fit.engine.run import Run, Stopping, iterate
from emdsl.fit.search.ground import Ground
from emdsl.language.domains import Simplex
from emdsl.rows.backend import Params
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
    """Parameters that have an `init` get exactly that."""
    rng = np.random.default_rng(seed)
    ground = Ground(problem, problem.data.sample(SAMPLE, rng, problem.program.has_chain), seed)
    if len(ground.given) == len(problem.program.unknowns):
        return ground.given
    with computing():
        (top, level), tried = _maximum(ground), list[tuple[tuple[bool, ...], Params]]()
        limit = problem.meter.work + WORK
        for start in _departures(ground, top, level, rng):
            if problem.at(start).is_valid:
                tried.append((_merits(ground, top, start), start))
            if tried and (all(tried[-1][0]) or problem.meter.work > limit):
                break
    if not tried:
        raise FitError("no start was found at which every row is possible. Give one with --init.")
    return max(tried, key=lambda pair: pair[0])[1]


def _maximum(ground: Ground) -> tuple[Point, set[str]]:
    """With the parameters that lie on plateaus there. If every start collapses, the pooled fit has to do."""
    with suppress(AllCollapsed):
        found = fit(ground.problem, Settings(restarts=3, seed=ground.seed, max_iter=100, tol=1e-3))
        return found.run.point, found.level
    return ground.pooled, set()


def _anchors(ground: Ground, top: Point, level: set[str]) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates of the pooled fit and of the maximum, both away from edges and plateaus."""
    program, chart = ground.program, Chart(ground.program.unknowns)
    pooled, summit = (chart.position(softened(program, own, MARGIN)) for own in (ground.typical, top.params))
    is_scale = chart.is_log & np.isfinite(summit)
    # A shape that tends to infinity, as a t's does on normal data, may do so in the pooled fit too.
    is_shape = chart.marking(u for u in program.unknowns if u.name in level and u.is_numeric and u.is_regular)
    pooled = np.where(is_scale & is_shape, pooled.clip(-DECADE, DECADE), pooled)
    is_level = is_scale & chart.marking(map(program.unknown, level))
    summit = np.where(is_level, summit.clip(pooled - DECADE, pooled + DECADE), summit)
    return np.where(is_scale, pooled.clip(summit - 2 * DECADE, summit + 2 * DECADE), pooled), summit


def _departures(ground: Ground, top: Point, level: set[str], rng: np.random.Generator) -> Iterator[Params]:
    program, chart = ground.program, Chart(ground.program.unknowns)
    pooled, summit = _anchors(ground, top, level)
    centre = ground.problem.at(chart.params(summit))
    units = {u.name: _natural_units(ground, centre if centre.is_valid else top, u) for u in program.unknowns}
    powers = flatten(program.unknowns, {u.name: np.full(u.shape, u.domain.power) for u in program.unknowns})
    stride = np.where(chart.is_log, 1 / powers, flatten(program.unknowns, units))
    for back, length in DEPARTURES:
        step = length * stride * rng.choice([-1, 1], len(stride)) * rng.uniform(0.6, 1.2, len(stride))
        moved = np.where(np.isfinite(summit), summit + back * (pooled - summit) + step, summit)
        params = softened(program, chart.params(moved), MARGIN)
        yield {u.name: _rounded(u, params[u.name], units[u.name]) for u in program.unknowns} | ground.given
    yield ground.typical | ground.given


def _natural_units(ground: Ground, point: Point, unknown: Unknown) -> np.ndarray:
    """For each entry, the change that costs a row or group about as much as its noise does. For a mean, one deviation.

    It is infinite for an entry that has no unit but its own size, as a variance has.
    """
    name, value = unknown.name, np.asarray(point.params[unknown.name])
    if unknown.domain.is_symmetric:  # these are the units of its Cholesky factor
        return np.broadcast_to(np.sqrt(value.diagonal(0, -2, -1))[..., None] / 3, value.shape)
    if unknown.domain.low > -np.inf or unknown.domain.high < np.inf:
        return np.full(unknown.shape, np.inf)
    step, slope, curvature = 1e-5 * np.abs(value) + 1e-9, ground.problem.score(point)[name], np.zeros(unknown.shape)
    probes = np.arange(value.size).reshape(value.shape) % MAX_PROBES
    for probe in np.unique(probes):
        moved = ground.problem.score(point, point.params | {name: np.asarray(value + step * (probes == probe))})
        curvature = np.where(probes == probe, (slope - moved[name]) / step, curvature)
    # Where the rows hardly feel an entry, or Q is not concave in it, the entries' own size has to do.
    size = np.abs(value).max()
    unit = np.sqrt(ground.units / curvature)
    return np.where(unit < (np.inf if unknown.is_plain else 2 * size + 1), unit, size or 1)


def _rounded(unknown: Unknown, value: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """To two digits, or as few more as keep it inside its domain."""
    for digits in range(2, 8):
        places = np.ravel(_decimal_places(unknown, value, unit, digits)).astype(int).tolist()
        typed = np.reshape(list(map(round, np.ravel(value).tolist(), places)), unknown.shape) + 0.0  # and never -0
        if isinstance(unknown.domain, Simplex):
            is_largest = np.arange(value.shape[-1]) == value.argmax(-1)[..., None]
            typed = np.round(typed + is_largest * (1 - typed.sum(-1, keepdims=True)), digits)
        if _is_inside(unknown, typed):
            return np.asarray(typed)
    return np.asarray(value)


def _decimal_places(unknown: Unknown, value: np.ndarray, unit: np.ndarray, digits: int) -> np.ndarray:
    if unknown.domain.high == 1 and unknown.domain.low in (0, -1):
        return np.full(unknown.shape, digits)
    places = digits - 1 - np.floor(np.log10(np.abs(value) + 1e-300))
    if unknown.domain.is_symmetric:
        return places
    # With a deviation of 2, a mean of 1003 needs more than two digits, and one of 0.0012 needs none.
    fewest = digits - 2 - np.floor(np.log10(unit))
    return np.where(np.isfinite(unit), np.clip(places, fewest, fewest + 1), places)


def _is_inside(unknown: Unknown, value: np.ndarray) -> bool:
    domain = unknown.domain
    is_off_edges = ((domain.low < value) & (value < domain.high)) | ~unknown.slots | domain.constants(unknown.shape)
    if not (is_off_edges.all() and domain.keeps_rule(value, on_edge=False)):
        return False
    return np.allclose(domain.project(value, unknown.slots), value, 1e-9, 0)


def _merits(ground: Ground, top: Point, start: Params) -> tuple[bool, ...]:
    """From the most needed down: no collapse, no saddle, the same maximum, no lingering, a long climb, no one leap."""
    problem, run = ground.problem, Run(ground.problem.at(start))
    climb = top.objective - run.first
    try:
        iterate(problem, run, Stopping(tol=1e-3, max_iter=FIRST_STEPS, accelerate=False))
        gains = np.array([run.first, *run.trace]) - run.first
        iterate(problem, run, Stopping(tol=1e-3, max_iter=2 * FIRST_STEPS, rival=top.objective))
    except Collapse:
        return (False,)
    arrives = run.point.objective > top.objective - SAME_MAXIMUM
    is_gradual = not problem.program.assignables or gains[:2].max() < LEAP * climb
    lingers = ((np.diff(gains) < STALL * climb) & (gains[1:] < FIRST_SHARE * climb)).any()
    return True, gains[-1] > FIRST_SHARE * climb, arrives, not lingers, climb > FAR * ground.units, is_gradual
