"""A regular maximum: one from which the likelihood falls away in every direction, as a quadratic does.

Most fits end at one. It shows that no direction is flat, that no estimate is on an edge or running away, and that the
arithmetic is sound, so none of those has to be looked for. Its curvature also leads any nearby run to the top.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from emdsl.fit.engine.coordinates import Coordinates
from emdsl.fit.engine.curvature import FINE, LOOSE, Curvature, Information, curvature_at, firmest_pivots
from emdsl.fit.engine.lines import Flat, straight_lines
from emdsl.fit.engine.problem import Point, Problem
from emdsl.fit.engine.program import Program
from emdsl.numerics.indexed import WIDE
from emdsl.rows.backend import Params

MAX_MEASURED = 200  # parameters, whose curvature by differences costs less than the checks that it spares
WIDEST_LOG = 2  # a standard error along a log or a logit, beyond which an edge is near
MOST_INFLATED = 1000  # a standard error over what it would be were the others known. Beyond, a ridge may be flat
PROBE = 0.3  # standard errors, over which the objective must fall as its curvature says
MISFIT = 0.3  # the share by which it may differ
REACH = 6  # standard errors from where a curvature was measured, within which it is a good guide
NEAR = 1.5  # standard errors, within which a point that lies on the quadratic can only lead to its top


@dataclass(frozen=True)
class Peak:
    coords: Coordinates
    position: np.ndarray
    objective: float
    deviations: np.ndarray  # [coordinate, axis]: one standard error along axes that do not interact
    free: np.ndarray  # marks the coordinates that can move
    information: np.ndarray  # minus the Hessian, in those
    lines: Flat | None = None  # along which the top is a level ridge. One coordinate is held for each
    fine: tuple[Curvature, Information] | None = None  # its measurement, if that can give the standard errors too

    @property
    def units(self) -> np.ndarray:
        """Each coordinate's standard error if all the others were known, and zero for those that cannot move."""
        units = np.zeros(len(self.free))
        units[self.free] = self.information.diagonal() ** -0.5
        return units

    @property
    def errors(self) -> np.ndarray:
        """Each coordinate's standard error."""
        return np.linalg.norm(self.deviations, axis=1)

    @property
    def widest_log(self) -> float:
        """The largest standard error along a log or a logit."""
        return self.coords.log_length(self.errors)

    def distance(self, params: Params) -> float:
        """Returns how many standard errors these values lie from the top."""
        with suppress(np.linalg.LinAlgError):
            offset = (self.coords.position(params) - self.position)[self.free]
            return float(np.sqrt(abs(offset @ self.information @ offset)))
        return np.inf

    def explains(self, step: np.ndarray, fall: np.ndarray) -> bool:
        """Tells whether the slope falls over a step as the curvature says, in every coordinate."""
        step, fall, units = step[self.free], fall[self.free], self.units[self.free]
        expected = self.information @ step
        size = np.maximum(np.abs(step) / units, np.mean(np.abs(step) / units) / 2)
        return bool((np.abs(fall - expected) * units < 2 * MISFIT * size).all())

    def moved_to(self, top: Point) -> "Peak":
        """Returns the peak with its top at this point, which a run has reached from where it was measured."""
        return replace(self, position=self.coords.position(top.params), objective=top.objective)

    def holds(self, point: Point) -> bool:
        """Tells whether a point is near the top, and about as far below it as the curvature says."""
        if self.objective - point.objective > NEAR**2:
            return False
        fall = self.distance(point.params) ** 2 / 2
        return fall < NEAR**2 / 2 and abs(self.objective - fall - point.objective) < 0.01 + MISFIT * fall


def _takes_lines(program: Program) -> bool:
    """Tells whether flat lines are to be found from the curvature. Among few parameters, scores show them as soon."""
    return program.has_cheap_curvature and program.count >= WIDE and not any(p.has_prior for p in program.parameters)


def peak_near(problem: Problem, point: Point) -> Peak | None:
    """Returns the quadratic that the objective follows about a point, if that curves down in every direction."""
    program, coords = problem.program, Coordinates(problem.program.parameters)
    is_smooth = all(p.is_smooth for p in program.parameters) and not program.model.at_cusps(point.params)
    if not is_smooth or program.count > MAX_MEASURED and not program.has_cheap_curvature:
        return None
    with suppress(np.linalg.LinAlgError):
        if (free := coords.free(point.params)).sum() == program.count:
            # Each difference reads a matrix of all the levels, so that one measurement should do for all purposes.
            is_fine = program.has_fixed_statistics and bool(program.backend.indexing)
            curvature = curvature_at(problem, coords, point, central=False, step_rule=FINE if is_fine else LOOSE)
            information = curvature.by_coordinate(free)
            lines = straight_lines(curvature, information, free) if _takes_lines(program) else None
            free[firmest_pivots(lines.basis) if lines else []] = False
            axes, values = (information := curvature.pulled_apart(information.among(free))).principal
            if 0 < len(values) == free.sum() and curvature.asymmetry < MISFIT and values.min() > curvature.parallel:
                matrix = information.in_coordinates(free)
                peak = Peak(coords, curvature.position, point.objective, axes / np.sqrt(values), free, matrix, lines)
                peak = replace(peak, fine=(curvature, information)) if is_fine else peak
                return peak if (peak.errors <= MOST_INFLATED * peak.units)[free].all() else None
    return None


def confirmed(problem: Problem, peak: Peak, top: Point) -> Peak | None:
    """Returns the peak with its top at this maximum, or None if the objective does not fall away as it says.

    This tries the weakest axis, which a ridge would be, and a mixture of all axes, in which any endless one shows.
    Rounding can lend a coordinate a curvature that it lacks. So each one's slope must answer to the mixture too.
    """
    peak, count = peak.moved_to(top), peak.deviations.shape[1]
    if not peak.widest_log < WIDEST_LOG:
        return None
    mixture = peak.deviations @ np.random.default_rng(0).choice([-1, 1], count) / np.sqrt(count)
    for line in (peak.deviations[:, 0], mixture):
        falls, slopes = [], []
        for position in (peak.position + PROBE * line, peak.position - PROBE * line):
            falls.append(top.objective - (probe := problem.at(peak.coords.params(position))).objective)
            if line is mixture and probe.is_valid:
                slopes.append(peak.coords.slope(probe.params, problem.score(probe), position))
        if not (min(falls) > 0 and abs(sum(falls) / PROBE**2 - 1) < MISFIT):
            return None
    return peak if peak.explains(mixture, (slopes[1] - slopes[0]) / 2 / PROBE) else None
