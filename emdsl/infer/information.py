"""The estimates' covariance, from the curvature of the marginal likelihood.

Whatever has no curvature is held where it is: references, one coordinate for each flat direction, and estimates on an
edge. In a standard deviation or a Cholesky factor a zero variance is an ordinary point, at which the likelihood is even
in that coordinate, so holding it changes nothing for the others. But the score there is a quotient of rounding errors.
So the curvature is measured a small fraction of a standard error inside.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from emdsl.errors import FitError
from emdsl.fit.engine.coordinates import Coordinates, Function, per_entry, unflatten
from emdsl.fit.engine.curvature import (
    FINE,
    SHORT,
    WIDE,
    Curvature,
    CurvatureByValues,
    Information,
    curvature_at,
    slope_or_zero,
)
from emdsl.fit.engine.problem import Problem
from emdsl.fit.engine.program import Parameter, Program
from emdsl.fit.record import BOUNDARY, CONSTANT, FIXED, INFINITE, NO_LEVEL, REFERENCE, ROTATED, UNIDENTIFIED
from emdsl.infer import delta
from emdsl.infer.edges import Kind
from emdsl.infer.sandwich import Sampling, scatter
from emdsl.infer.verdict import Verdict
from emdsl.language.domains import Ordered
from emdsl.numerics.differences import central_difference
from emdsl.rows.datasets import InMemory
from emdsl.rows.threads import computing

MAX_DIRECTIONS = 3000
REASONS = {Kind.LOW: BOUNDARY, Kind.HIGH: INFINITE, Kind.RUNAWAY: INFINITE, Kind.IDLE: UNIDENTIFIED}
CORNERS, UNMEASURED = "the likelihood has corners", "the curvature could not be measured"
MAX_BY_VALUES = 40  # coordinates
PROBE = 0.03  # standard errors
SCORE_STEP = 3e-3  # standard errors
CLOSE, ROUGH = 0.01, 0.2  # misfits: one that needs no second measurement, and one past which no error is given
SURE = 1e-3  # the error of the weakest curvature, as a share of it, up to which one side will do
DOUBTFUL = 1e-2  # an axis with less curvature than this, for its steps, is measured again by itself


@dataclass(frozen=True, kw_only=True)
class Errors:
    """The errors of all entries, as `flatten` orders them, and then of the derived values.

    The covariance is root @ root.T, and NaN where there is a note.
    """

    root: np.ndarray
    held_root: np.ndarray  # the same with the entries that only trade off, of which enough are held to settle the rest
    notes: np.ndarray
    deviations: np.ndarray  # [coordinate, axis]: the axes of the root, which has one more column
    clusters: int = 0


@dataclass(frozen=True, kw_only=True)
class Spread:
    """How the estimates scatter about a position."""

    problem: Problem
    coords: Coordinates
    position: np.ndarray
    deviations: np.ndarray  # [coordinate, axis]: one standard error along axes that do not interact
    lost: np.ndarray  # marks the entries that move along an axis with no curvature

    def robust(self, sampling: Sampling) -> tuple[np.ndarray, int]:
        """Returns the sandwich's deviations, and the clusters. Along these axes its outer parts are the identity."""
        coords, steps = self.coords, []
        for direction in self.deviations.T:
            length = min(SCORE_STEP, SHORT.longest_log / coords.log_length(direction))
            ahead, behind = (coords.params(self.position + side * direction) for side in (length, -length))
            steps.append((ahead, behind, 2 * length))
        middle, clusters = scatter(self.problem, steps, sampling) if steps else (np.empty((0, 0)), 0)
        if not np.isfinite(middle).all():
            raise _Unmeasurable
        values, vectors = np.linalg.eigh(middle)
        return self.deviations @ (vectors * np.sqrt(values.clip(0))), clusters

    def root(self, deviations: np.ndarray, derived: Function, verdict: Verdict, stretch: float) -> np.ndarray:
        """Returns how fast the entries, and then the derived values, change along each of these axes."""
        coords, position = self.coords, self.position
        deviations = np.pad(deviations, ((0, 0), (0, 1)))  # so that a NaN always has a place
        entries = np.where(self.lost[:, None], np.nan, coords.moves(position, deviations))
        if not len(derived(verdict.params)):
            return entries
        root = delta.slopes(derived, coords, position, deviations, stretch)
        held = [at for at in verdict.freedom.held if at not in verdict.freedom.references]
        flat = np.array([self._flat_with(at) for at in held]).reshape(-1, len(position)).T
        root[delta.moves_along(derived, coords, position, flat, np.linalg.norm(root, axis=1))] = np.nan
        return np.vstack([entries, root])

    def _flat_with(self, held: int) -> np.ndarray:
        """Returns the direction in which the other coordinates make up for a change in this one."""
        coords, position = self.coords, self.position
        sizes = np.abs(position[coords.marking([coords.entry(held)[0]])])
        step = (np.arange(len(position)) == held) * (1 if coords.is_log[held] else sizes.mean() or 1)

        def slope(shift: float) -> np.ndarray:
            return slope_or_zero(self.problem, coords, coords.params(position + shift * step))

        return step + self.deviations @ (self.deviations.T @ central_difference(slope, 1e-4))


class _Unmeasurable(Exception):
    pass


def cornered(program: Program, verdict: Verdict) -> set[str]:
    """Returns the parameters in which the likelihood has corners."""
    return program.model.at_cusps(verdict.params) | {p.name for p in program.parameters if not p.is_smooth}


def measured_spread(problem: Problem, sample: InMemory, verdict: Verdict) -> Spread | str:
    """Returns the spread that the observed information gives, or the reason that there is none."""
    if (count := problem.program.count) > MAX_DIRECTIONS:
        raise FitError(f"standard errors are limited to {MAX_DIRECTIONS:,} parameters, and this fit has {count:,}")
    if not verdict.is_stationary:
        return "not converged"
    with computing(), suppress(_Unmeasurable):
        measurement = _measured(problem, sample, verdict, not (cornered(problem.program, verdict) or verdict.edges))
        return measurement.spread() if measurement else UNIDENTIFIED
    return UNMEASURED


def standard_errors(
    program: Program,
    spread: Spread | str,
    verdict: Verdict,
    derived: Function,
    sampling: Sampling | None = None,
    stretch: float = 1,
) -> Errors:
    """Returns the errors; with `sampling`, those of the sandwich. `stretch` lengthens the delta method's steps."""
    corners = cornered(program, verdict)
    notes = per_entry(program.parameters, lambda p: _reasons(p, verdict, p.name in corners))
    count, clusters, deviations = len(notes), 0, np.zeros((len(notes), 0))
    root = np.full((count + len(derived(verdict.params)), 1), np.nan)
    reason = spread if isinstance(spread, str) else UNMEASURED
    with computing():
        with suppress(_Unmeasurable):
            if isinstance(spread, Spread):
                deviations, clusters = spread.robust(sampling) if sampling else (spread.deviations, 0)
                root, reason = spread.root(deviations, derived, verdict, stretch), UNIDENTIFIED
        is_lost = ~(np.linalg.norm(root, axis=1) > 0)
        notes[(notes == "") & is_lost[:count]] = reason
        notes = np.r_[notes, _inherited(derived, verdict, notes, is_lost[count:], reason)]
    is_traded = np.isin(notes, [UNIDENTIFIED, ROTATED]) & np.pad(_trades(verdict), (0, len(notes) - count))
    root, held_root = (np.where(((notes == "") | also)[:, None], root, np.nan) for also in (False, is_traded))
    return Errors(root=root, held_root=held_root, notes=notes, deviations=deviations, clusters=clusters)


def _trades(verdict: Verdict) -> np.ndarray:
    freedom = verdict.freedom
    return per_entry(verdict.coords.parameters, lambda p: freedom.traded[p.name] | (p.name in freedom.rotated))


def _inherited(derived: Function, verdict: Verdict, notes: np.ndarray, is_lost: np.ndarray, reason: str) -> np.ndarray:
    """Gives each derived value the note of an entry that it depends on, unless that is fixed or only trades off."""
    coords, trades = verdict.coords, _trades(verdict)
    inherited = np.where(is_lost, CONSTANT if reason == UNIDENTIFIED else reason, "").astype(object)
    for note in sorted(set(notes) - {""}, key=lambda note: (note not in FIXED, note)) if len(inherited) else ():
        is_harmless = (notes == note) & (note in FIXED or trades & (note in (UNIDENTIFIED, ROTATED)))
        inherited[delta.depends_on(derived, coords, verdict.params, is_harmless) & is_lost] = note
        inherited[delta.depends_on(derived, coords, verdict.params, (notes == note) & ~is_harmless)] = note
    inherited[~np.isfinite(derived(verdict.params))] = "undefined"
    return inherited


def _is_on_edge(parameter: Parameter, value: np.ndarray) -> np.ndarray:
    room = 1e-9 * parameter.domain.width if parameter.domain.is_bounded else 0
    return np.asarray(np.minimum(value - parameter.domain.low, parameter.domain.high - value) <= room)


def _reasons(parameter: Parameter, verdict: Verdict, has_corners: bool) -> np.ndarray:
    """Returns why each entry can have no standard error. A later reason overrides an earlier one."""
    name, freedom, notes = parameter.name, verdict.freedom, np.full(parameter.shape, "", object)
    notes[...] = CORNERS if has_corners else ""
    notes[freedom.traded[name]] = UNIDENTIFIED
    if name in freedom.rotated:
        notes[...] = ROTATED
    notes[_is_on_edge(parameter, verdict.params[name])] = BOUNDARY
    for edge in verdict.edges:
        for entry in (entry for owner, entry in verdict.entries(edge) if owner == name):
            notes[entry] = REASONS[edge.kind]
    if isinstance(parameter.domain, Ordered):  # what lies above an infinite entry
        is_infinite = (notes == REASONS[Kind.HIGH]) & (verdict.params[name] > 0)
        notes[np.logical_or.accumulate(is_infinite, -1)] = REASONS[Kind.HIGH]
    notes[parameter.unused] = NO_LEVEL
    shrinking = [coordinate for edge in verdict.edges for coordinate in edge.shrinking]
    for coordinates, reason in ((shrinking, BOUNDARY), (freedom.references, REFERENCE)):
        for entry in (entry for owner, entry in map(verdict.coords.entry, coordinates) if owner.name == name):
            notes[entry] = reason
    notes[parameter.domain.constants(parameter.shape)] = CONSTANT
    notes[~parameter.slots] = NO_LEVEL
    return notes


def inside(verdict: Verdict) -> tuple[np.ndarray, np.ndarray]:
    """Returns the estimates' position, a little way inside any edges, and marks of the coordinates that can move."""
    coords, parameters = verdict.coords, verdict.coords.parameters
    position, free = coords.position(verdict.params), coords.free(verdict.params)
    free &= ~per_entry(parameters, lambda p: _is_on_edge(p, verdict.params[p.name]))
    free[verdict.freedom.held] = False
    places = unflatten(parameters, np.arange(len(free)))
    for edge in verdict.edges:
        coordinate = edge.coordinates[0]
        position[coordinate] += edge.way_back
        parameter, entry = coords.entry(coordinate)
        for held in parameter.domain.held_at_edge(entry, parameter.shape):
            free[places[parameter.name][held]] = False
    return position, free


def _measured(problem: Problem, sample: InMemory, verdict: Verdict, is_plain: bool) -> "_Measurement | None":
    """Measures the information. Where the maximum `is_plain`, with no edge or corner, the quick way is tried first."""
    coords, (position, free) = verdict.coords, inside(verdict)
    if not free.any():
        return None
    if is_plain and (known := _as_at_peak(verdict, position, free)):
        return known
    params, is_cheap = coords.params(position), problem.program.has_cheap_curvature
    guess = verdict.peak.units if verdict.peak else None
    if sample.count < problem.data.count and not is_cheap:  # the steps' lengths are found on the sample
        small = Problem(problem.program, sample, problem.threads, problem.meter)
        guess = Curvature(small, coords, small.at(params), central=False).units(free)
        guess *= np.sqrt(sample.count / problem.data.count)
    point = problem.at(params)
    if is_plain and not is_cheap:
        quick = _Measurement.taken(Curvature(problem, coords, point, central=False, step_rule=FINE), free, guess)
        if quick.is_sure:
            return quick
    measurement = _Measurement.taken(curvature_at(problem, coords, point, central=True), free, guess)
    if not (measurement.is_real.all() and measurement.misfit < CLOSE) and free.sum() <= MAX_BY_VALUES:
        again = _Measurement.taken(CurvatureByValues(problem, coords, point), free, guess)
        measurement = min(again, measurement, key=lambda m: (not m.misfit < ROUGH, (~m.is_real).sum(), m.misfit))
    if not measurement.misfit < ROUGH:
        raise _Unmeasurable
    return measurement


def _as_at_peak(verdict: Verdict, position: np.ndarray, free: np.ndarray) -> "_Measurement | None":
    """Returns the measurement by which the peak was found, if that was taken here and is accurate enough."""
    if not (peak := verdict.peak) or not peak.fine or verdict.coords.frames or (peak.free != free).any():
        return None
    measurement = _Measurement(*peak.fine, free) if np.array_equal(peak.fine[0].position, position) else None
    return measurement if measurement and measurement.is_sure else None


class _Measurement:
    """The information in its principal axes, with those along which it is real, and how well it fits the objective."""

    def __init__(self, curvature: Curvature, information: Information, free: np.ndarray) -> None:
        self.curvature, self.free, self.information = curvature, free, information
        self.axes, self.values = self.information.principal
        self.asymmetry = curvature.asymmetry
        self.is_faint = self.information.faint(curvature.drop * DOUBTFUL)
        self.is_real = np.array([self._is_real(at) for at in range(len(self.values))], bool)
        self.deviations = self.axes[:, self.is_real] / np.sqrt(self.values[self.is_real])
        self.misfit = self._misfit()

    @classmethod
    def taken(cls, curvature: Curvature, free: np.ndarray, guess: np.ndarray | None) -> "_Measurement":
        return cls(curvature, curvature.measured(free, guess), free)

    @property
    def is_sure(self) -> bool:
        """Whether every axis plainly curves, and the matrix is right to far less than the least of them does."""
        is_whole = self.is_real.all() and len(self.values) == self.free.sum() and self.misfit < CLOSE
        return bool(is_whole and self.asymmetry < SURE * self.values.min())

    def _is_real(self, at: int) -> bool:
        """Tells whether an axis truly curves. Off a curved ridge, the curvature depends on the length of the step."""
        value = self.values[at]
        if not value > 1e-9:
            return False
        return value > DOUBTFUL and not self.is_faint[at] or self.curvature.is_steady(self.axes[:, at] / np.sqrt(value))

    def _misfit(self) -> float:
        """Returns the share by which the objective's own curvature differs, along a few random directions."""
        curvature, rng = self.curvature, np.random.default_rng(0)
        if (self.information.matrix.diagonal() < -DOUBTFUL * curvature.drop).any():
            return np.inf
        if not self.is_real.any() or curvature.step_rule is WIDE:  # between corners there is no one curvature
            return 0
        weights = rng.normal(size=(self.deviations.shape[1], 3 if curvature.central else 1))
        directions = (self.deviations @ weights / np.linalg.norm(weights, axis=0)).T
        lengths = [min(PROBE, curvature.longest(direction)) for direction in directions]
        return max(abs(curvature.by_values(size * line) / size**2 - 1) for size, line in zip(lengths, directions))

    def spread(self) -> Spread:
        problem, coords, position = self.curvature.problem, self.curvature.coords, self.curvature.position
        units, flat = self.information.units, self.axes[:, ~self.is_real]
        live = units > 0
        flat = flat / np.linalg.norm(flat[live] / units[live, None], axis=0)
        moves = np.linalg.norm(coords.moves(position, flat), axis=1)
        usual = np.linalg.norm(coords.moves(position, np.diag(units)[:, live]), axis=1)
        lost = (moves > 3e-3 * usual) | self.free & ~live
        return Spread(problem=problem, coords=coords, position=position, deviations=self.deviations, lost=lost)
