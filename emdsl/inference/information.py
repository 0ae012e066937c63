"""The estimates' covariance, from the curvature of the marginal likelihood.

Whatever has no curvature is held where it is: references, one coordinate for each flat direction, and estimates on an
edge. In a standard deviation or a Cholesky factor a zero variance is an ordinary point, at which the likelihood is even
in that coordinate, so holding it changes nothing for the others. But the score there is a quotient of rounding errors.
So the curvature is measured a small fraction of a standard error inside.
"""

from dataclasses import dataclass

import numpy as np

from emdsl.engine.chart import flatten, unflatten
from emdsl.engine.curvature import Curvature, Information
from emdsl.engine.datasets import InMemory
from emdsl.engine.fit import computing
from emdsl.engine.problem import Problem
from emdsl.engine.program import Params, Unknown
from emdsl.errors import FitError
from emdsl.inference.edges import Kind
from emdsl.inference.verdict import Verdict

MAX_DIRECTIONS = 3000
BOUNDARY, UNIDENTIFIED = "on the boundary", "not identified"
REASONS = {Kind.LOW: BOUNDARY, Kind.HIGH: "infinite", Kind.RUNAWAY: "infinite", Kind.IDLE: UNIDENTIFIED}
DOUBTFUL = 1e-2  # an axis with less curvature than this, for its steps, is measured again by itself


@dataclass(frozen=True)
class Errors:
    """For all entries, as `flatten` orders them. The covariance is root @ root.T, and NaN where there is a note."""

    root: np.ndarray
    notes: Params


class _NoMaximum(Exception):
    pass


def standard_errors(problem: Problem, sample: InMemory, verdict: Verdict) -> Errors:
    program = problem.program
    if program.count > MAX_DIRECTIONS:
        raise FitError(
            f"standard errors are limited to {MAX_DIRECTIONS:,} parameters, and this fit has {program.count:,}"
        )
    notes = flatten(program.unknowns, {unknown.name: _reasons(unknown, verdict) for unknown in program.unknowns})
    root, reason = np.full((len(notes), 1), np.nan), "not converged"
    if verdict.is_stationary:
        try:
            with computing():
                root, reason = _root(problem, sample, verdict), UNIDENTIFIED
        except _NoMaximum:
            reason = "the curvature is not that of a maximum"
    notes[(notes == "") & ~(np.linalg.norm(root, axis=1) > 0)] = reason
    return Errors(np.where(notes[:, None] == "", root, np.nan), unflatten(program.unknowns, notes))


def _is_on_edge(unknown: Unknown, value: np.ndarray) -> np.ndarray:
    room = 1e-9 * (unknown.high - unknown.low) if unknown.is_bounded else 0
    return np.asarray(np.minimum(value - unknown.low, unknown.high - value) <= room)


def _reasons(unknown: Unknown, verdict: Verdict) -> np.ndarray:
    """Why entries can have no standard error. A later reason overrides an earlier one."""
    name, freedom, notes = unknown.name, verdict.freedom, np.full(unknown.shape, "", object)
    notes[...] = "" if unknown.is_smooth else "the likelihood has corners"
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
    notes[~unknown.slots] = "no such level"
    return notes


def _root(problem: Problem, sample: InMemory, verdict: Verdict) -> np.ndarray:
    chart, unknowns = verdict.chart, problem.program.unknowns
    position, free = chart.position(verdict.params), chart.free(verdict.params)
    free &= ~flatten(unknowns, {u.name: _is_on_edge(u, verdict.params[u.name]) for u in unknowns})
    free[verdict.freedom.held] = False
    for edge in verdict.edges:
        coordinate = edge.coordinates[0]
        position[coordinate] += edge.way_back
        unknown, entry = chart.entry(coordinate)
        below = unknown.shape[-1] - entry[-1] if unknown.kind == "covariance" else 1  # its column of the factor
        free[[coordinate + row * unknown.shape[-1] for row in range(1, below)] + [coordinate]] = False
    if not free.any():
        return np.full((len(free), 1), np.nan)

    params, guess = chart.params(position), None
    if sample.count < problem.data.count:  # the steps' lengths are found where that is cheap
        small = problem.on(sample)
        guess = Curvature(small, chart, small.at(params), central=False).lengths(free)
        guess *= np.sqrt(sample.count / problem.data.count)
    curvature = Curvature(problem, chart, problem.at(params), central=True)
    information = curvature.measured(free, guess)
    if (information.matrix.diagonal() < -DOUBTFUL * curvature.bend).any():
        raise _NoMaximum
    if not information.matrix.size:
        return np.full((len(free), 1), np.nan)
    axes, values = information.principal()
    is_real = _is_real(curvature, information)
    root = chart.moves(position, axes[:, is_real] / np.sqrt(values[is_real]))
    live = information.units > 0
    units = chart.moves(position, np.diag(information.units)[:, live])
    flat = axes[:, ~is_real] / np.linalg.norm(axes[live][:, ~is_real] / information.units[live, None], axis=0)
    is_loose = np.linalg.norm(chart.moves(position, flat), axis=1) > 3e-3 * np.linalg.norm(units, axis=1)
    root = np.pad(root, ((0, 0), (0, 1)))  # so that there is a place for the NaN
    root[is_loose | free & ~live] = np.nan
    return root


def _is_real(curvature: Curvature, information: Information) -> np.ndarray:
    """A straight step off a curved ridge meets a curvature that depends on the step. A real one does not."""
    axes, values = information.principal()
    is_real = values > 1e-9
    is_faint = np.abs(np.linalg.lstsq(information.steps, axes)[0]).max(0) ** 2 * curvature.bend > 1 / DOUBTFUL
    for at in np.flatnonzero(is_real & ((values < DOUBTFUL) | is_faint)):
        is_real[at] = curvature.is_steady(axes[:, at] / np.sqrt(values[at]))
    return is_real
