"""The estimates' covariance, from the curvature of the marginal likelihood.

Whatever has no curvature is held where it is: references, one coordinate for each flat direction, and estimates on an
edge. In a standard deviation or a Cholesky factor a zero variance is an ordinary point, at which the likelihood is even
in that coordinate, so holding it changes nothing for the others. But the score there is a quotient of rounding errors.
So the curvature is measured a small fraction of a standard error inside.
"""

from dataclasses import dataclass

import numpy as np

from emdsl.engine.chart import flatten, unflatten
from emdsl.engine.curvature import WIDE, Curvature, CurvatureByValues
from emdsl.engine.datasets import InMemory
from emdsl.engine.problem import Problem
from emdsl.engine.program import Params, Unknown
from emdsl.engine.threads import computing
from emdsl.errors import FitError
from emdsl.inference.edges import Kind
from emdsl.inference.verdict import Verdict

MAX_DIRECTIONS = 3000
BOUNDARY, UNIDENTIFIED = "on the boundary", "not identified"
REASONS = {Kind.LOW: BOUNDARY, Kind.HIGH: "infinite", Kind.RUNAWAY: "infinite", Kind.IDLE: UNIDENTIFIED}
MAX_BY_VALUES = 40  # coordinates
PROBE = 0.03  # standard errors
CLOSE, ROUGH = 0.01, 0.2  # misfits: one that needs no second measurement, and one past which no error is given
DOUBTFUL = 1e-2  # an axis with less curvature than this, for its steps, is measured again by itself


@dataclass(frozen=True)
class Errors:
    """For all entries, as `flatten` orders them. The covariance is root @ root.T, and NaN where there is a note."""

    root: np.ndarray
    notes: Params


class _Unmeasurable(Exception):
    pass


def standard_errors(problem: Problem, sample: InMemory, verdict: Verdict) -> Errors:
    program = problem.program
    if program.count > MAX_DIRECTIONS:
        raise FitError(
            f"standard errors are limited to {MAX_DIRECTIONS:,} parameters, and this fit has {program.count:,}"
        )
    cornered = program.at_cusps(verdict.params) | {u.name for u in program.unknowns if not u.is_smooth}
    notes = flatten(program.unknowns, {u.name: _reasons(u, verdict, u.name in cornered) for u in program.unknowns})
    root, reason = np.full((len(notes), 1), np.nan), "not converged"
    if verdict.is_stationary:
        try:
            with computing():
                root, reason = _root(problem, sample, verdict), UNIDENTIFIED
        except _Unmeasurable:
            reason = "the curvature could not be measured"
    notes[(notes == "") & ~(np.linalg.norm(root, axis=1) > 0)] = reason
    return Errors(np.where(notes[:, None] == "", root, np.nan), unflatten(program.unknowns, notes))


def _is_on_edge(unknown: Unknown, value: np.ndarray) -> np.ndarray:
    room = 1e-9 * unknown.domain.width if unknown.domain.is_bounded else 0
    return np.asarray(np.minimum(value - unknown.domain.low, unknown.domain.high - value) <= room)


def _reasons(unknown: Unknown, verdict: Verdict, has_corners: bool) -> np.ndarray:
    """Why entries can have no standard error. A later reason overrides an earlier one."""
    name, freedom, notes = unknown.name, verdict.freedom, np.full(unknown.shape, "", object)
    notes[...] = "the likelihood has corners" if has_corners else ""
    notes[freedom.traded[name]] = UNIDENTIFIED
    if name in freedom.rotated:
        notes[...] = "identified only up to a rotation"
    notes[_is_on_edge(unknown, verdict.params[name])] = BOUNDARY
    for edge in verdict.edges:
        for entry in (entry for owner, entry in verdict.entries(edge) if owner == name):
            notes[entry] = REASONS[edge.kind]
    shrinking = [coordinate for edge in verdict.edges for coordinate in edge.shrinking]
    for coordinates, reason in ((shrinking, BOUNDARY), (freedom.references, "the reference")):
        for entry in (entry for owner, entry in map(verdict.chart.entry, coordinates) if owner.name == name):
            notes[entry] = reason
    notes[unknown.domain.constants(unknown.shape)] = "a constant"
    notes[~unknown.slots] = "no such level"
    return notes


def _root(problem: Problem, sample: InMemory, verdict: Verdict) -> np.ndarray:
    chart, unknowns = verdict.chart, problem.program.unknowns
    position, free = chart.position(verdict.params), chart.free(verdict.params)
    free &= ~flatten(unknowns, {u.name: _is_on_edge(u, verdict.params[u.name]) for u in unknowns})
    free[verdict.freedom.held] = False
    places = unflatten(unknowns, np.arange(len(free)))
    for edge in verdict.edges:
        coordinate = edge.coordinates[0]
        position[coordinate] += edge.way_back
        unknown, entry = chart.entry(coordinate)
        for held in unknown.domain.held_at_edge(entry, unknown.shape):
            free[places[unknown.name][held]] = False
    if not free.any():
        return np.full((len(free), 1), np.nan)

    params, guess = chart.params(position), None
    if sample.count < problem.data.count:  # the steps' lengths are found where that is cheap
        small = problem.on(sample)
        guess = Curvature(small, chart, small.at(params), central=False).lengths(free)
        guess *= np.sqrt(sample.count / problem.data.count)
    point = problem.at(params)
    found = _Measurement(Curvature(problem, chart, point, central=True), free, guess)
    if not (found.is_real.all() and found.misfit < CLOSE) and free.sum() <= MAX_BY_VALUES:
        again = _Measurement(CurvatureByValues(problem, chart, point), free, guess)
        found = min(again, found, key=lambda own: (not own.misfit < ROUGH, (~own.is_real).sum(), own.misfit))
    if not found.misfit < ROUGH:
        raise _Unmeasurable
    return found.root(free)


class _Measurement:
    """The information in its principal axes, with those along which it is real, and how well it fits the objective."""

    def __init__(self, curvature: Curvature, free: np.ndarray, guess: np.ndarray | None) -> None:
        self.curvature, self.information = curvature, curvature.measured(free, guess)
        self.axes, self.values = self.information.principal()
        self.is_faint = self.information.faint(curvature.drop * DOUBTFUL)
        self.is_real = np.array([self._is_real(at) for at in range(len(self.values))], bool)
        self.deviations = self.axes[:, self.is_real] / np.sqrt(self.values[self.is_real])
        self.misfit = self._misfit()

    def _is_real(self, at: int) -> bool:
        """A straight step off a curved ridge meets a curvature that depends on the step. A real one does not."""
        value = self.values[at]
        if not value > 1e-9:
            return False
        return value > DOUBTFUL and not self.is_faint[at] or self.curvature.is_steady(self.axes[:, at] / np.sqrt(value))

    def _misfit(self) -> float:
        """By what share the objective's own curvature differs, along a few random directions."""
        curvature, rng = self.curvature, np.random.default_rng(0)
        if (self.information.matrix.diagonal() < -DOUBTFUL * curvature.drop).any():
            return np.inf
        if not self.is_real.any() or curvature.stride is WIDE:  # between corners there is no one curvature
            return 0
        weights = rng.normal(size=(self.deviations.shape[1], 3))
        directions = (self.deviations @ weights / np.linalg.norm(weights, axis=0)).T
        lengths = [min(PROBE, curvature.longest(direction)) for direction in directions]
        return max(abs(curvature.by_values(size * line) / size**2 - 1) for size, line in zip(lengths, directions))

    def root(self, free: np.ndarray) -> np.ndarray:
        chart, position, units = self.curvature.chart, self.curvature.position, self.information.units
        live, flat = units > 0, self.axes[:, ~self.is_real]
        flat = flat / np.linalg.norm(flat[live] / units[live, None], axis=0)
        moves, usual = (np.linalg.norm(chart.moves(position, own), axis=1) for own in (flat, np.diag(units)[:, live]))
        root = np.pad(chart.moves(position, self.deviations), ((0, 0), (0, 1)))  # so that a NaN always has a place
        root[(moves > 3e-3 * usual) | free & ~live] = np.nan
        return root
