"""Standard errors from the observed information, by differences of the score.

The score is the gradient of Q. Differences at a fixed posterior give the complete-data information, at no cost in
passes. Directions are scaled by that, so every step has the right size whatever the units, and what is left of each
direction's information once the posterior moves too says whether it is identified.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from emdsl.engine.chart import flatten, unflatten
from emdsl.engine.problem import Problem
from emdsl.engine.program import Unknown
from emdsl.errors import FitError
from emdsl.results.record import Arrays, Record
from emdsl.runtime.domains import Covariance, Interval, Simplex

MAX_DIRECTIONS = 3000
STEP = 3e-3  # in complete-data standard errors
BOUNDARY, UNIDENTIFIED = "on the boundary", "not identified"


def standard_errors(problem: Problem, record: Record) -> tuple[Arrays, Arrays]:
    """Each entry's standard error, or NaN and the reason."""
    unknowns = problem.program.unknowns
    if (count := sum(unknown.count for unknown in unknowns)) > MAX_DIRECTIONS:
        raise FitError(f"standard errors are limited to {MAX_DIRECTIONS:,} parameters, and this fit has {count:,}")
    notes = {unknown.name: _held(unknown, record) for unknown in unknowns}
    se = np.full(len(flatten(unknowns, notes)), np.nan)
    if record.converged:
        with np.errstate(all="ignore"), threadpool_limits(1, "blas"):
            se = _Information(problem, record, notes).errors()
    errors = unflatten(unknowns, se)
    for unknown in unknowns:
        name = unknown.name
        reason = record.unidentified.get(name) or ("the likelihood has corners" if not unknown.is_smooth else "")
        lacking = UNIDENTIFIED if record.converged else "not converged"
        notes[name] = np.where(
            notes[name] != "", notes[name], np.where(np.isnan(errors[name]) | bool(reason), reason or lacking, "")
        ).astype(object)
        errors[name] = np.where(notes[name] == "", errors[name], np.nan)
    return errors, notes


def _held(unknown: Unknown, record: Record) -> np.ndarray:
    """The entries that are held where they are, each with the reason."""
    value, notes = record.params[unknown.name], np.full(unknown.shape, "", object)
    if unknown.kind != "covariance":
        span = unknown.high - unknown.low
        notes[np.minimum(value - unknown.low, unknown.high - value) <= (1e-9 * span if span < np.inf else 0)] = BOUNDARY
    for name, entry, is_infinite in record.edges:
        if name == unknown.name:
            notes[tuple(entry)] = "infinite" if is_infinite else BOUNDARY
    for entry in record.fixed.get(unknown.name, []):
        notes[tuple(entry)] = "the reference"
    notes[~unknown.slots] = "no such level"
    return notes


class _Information:
    def __init__(self, problem: Problem, record: Record, notes: Arrays) -> None:
        self.problem, self.unknowns, self.n = problem, problem.program.unknowns, record.n
        self.point = problem.at(record.params)
        self.centre = flatten(self.unknowns, record.params)
        self.room, blocks, start = np.zeros(len(self.centre)), [], 0
        for unknown in self.unknowns:
            value = np.asarray(record.params[unknown.name])
            domain = {"simplex": Simplex(), "covariance": Covariance()}.get(unknown.kind, Interval())
            moves = domain.moves(value, 0)[0].reshape(value.size, -1)
            moves = moves[:, moves.any(0) & ~moves[notes[unknown.name].ravel() != ""].any(0)]
            blocks.append(np.pad(moves, ((start, len(self.centre) - start - value.size), (0, 0))))
            room = np.minimum(value - unknown.low, unknown.high - value)
            if unknown.kind == "covariance":
                left = 1 / np.sqrt(np.linalg.pinv(value, 0, hermitian=True).diagonal(0, -2, -1))[..., None]
                room = left * left.mT
            self.room[start : start + value.size], start = np.ravel(room), start + value.size
        self.basis = np.hstack(blocks)

    def _score(self, vector: np.ndarray, posterior_moves: bool) -> np.ndarray:
        params = unflatten(self.unknowns, vector)
        try:
            point = self.problem.at(params) if posterior_moves else self.point
            return flatten(self.unknowns, self.problem.score(point, params)) if point.is_valid else np.nan * vector
        except np.linalg.LinAlgError:
            return np.nan * vector

    def _information(self, basis: np.ndarray, posterior_moves: bool, share: float = 1) -> np.ndarray:
        columns = []
        for direction in basis.T:
            step = share * min(STEP, 1e-2 * np.fmin.reduce(self.room / np.abs(direction), initial=np.inf))
            up, down = self.centre + step * direction, self.centre - step * direction
            taken = (
                (up - down) @ direction / (direction @ direction)
            )  # far from zero, not quite the step that was asked for
            columns.append((self._score(down, posterior_moves) - self._score(up, posterior_moves)) @ basis / taken)
        matrix = np.nan_to_num(np.array(columns), posinf=0, neginf=0)
        return (matrix + matrix.T) / 2

    def errors(self) -> np.ndarray:
        if not self.basis.size:
            return np.nan * self.centre
        size = np.where(self.room < np.inf, self.room, np.abs(self.centre) * 1e-3 + 1e-30)
        basis = self.basis * np.where(self.basis != 0, size[:, None], np.inf).min(0)
        for _ in range(12):  # first each direction's own scale, which may be off by many powers of ten
            own = np.abs(self._information(basis, False).diagonal())
            basis = basis * np.clip(1 / np.sqrt(own), 1e-8, 1e6)
            if ((own > 1e-3) & (own < 1e3)).all():
                break
        unit = np.abs(basis).max(1)
        for _ in range(2):  # then apart from one another; twice, for an intercept beside a timestamp
            values, vectors = np.linalg.eigh(self._information(basis, False))
            basis = basis @ vectors / np.sqrt(np.maximum(np.abs(values), 1e-11))
            if np.abs(values).min() > 1e-4:
                break
        # A straight step off a curved ridge meets a curvature that depends on the step. A real one does not.
        usual, finer = (self._information(basis, False, share).diagonal() for share in (1, 0.3))
        is_real = np.abs(finer - usual) < 0.2 * usual
        values, vectors = np.linalg.eigh(self._information(basis, True) * np.outer(is_real, is_real))
        # Along a curved ridge the slope that is left at the estimate passes for a little curvature.
        slope = np.abs(self._score(self.centre, False) @ basis).max()
        flat = values < 2e-7 + 10 * slope / np.sqrt(max(self.n, 1))
        axes = basis @ vectors
        variance = (axes[:, ~flat] ** 2 / values[~flat]).sum(1)
        loose = np.abs(axes[:, flat] / unit[:, None])
        is_loose = (loose > 3e-3 * np.fmax.reduce(loose, 0, initial=0)).any(1)
        return np.where(is_loose | (unit == 0), np.nan, np.sqrt(variance))
