"""The restricted estimates, with their covariance and what Satterthwaite's degrees of freedom need.

Where they lie near the estimates, one step from those will do. It is exact for plain regression and for balanced
designs, in which restriction takes from each stratum the share of its dimensions that the coefficients use.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emdsl.fit.engine.coordinates import per_entry
from emdsl.fit.wald import UNDETERMINED
from emdsl.infer.edges import Edge, Kind
from emdsl.infer.information import Spread
from emdsl.infer.surface import Lost, Surface
from emdsl.infer.verdict import Verdict
from emdsl.numerics.differences import central_difference

TRIFLE, CHEAP, DEAR = 0.02, 0.15, 3  # seconds of work, as the meter counts them
UNSEEN = 0.01  # the share by which an interval would lengthen, below which the correction must be a trifle
SLIGHT, MODEST = 0.02, 0.2  # shares of a stratum that one step takes well enough: always, and where a climb is dear
ZERO = 5e-4  # of a variance, as a share of its start
DIFFERENCE = 0.02  # standard errors of the other parameters


class Restricted(NamedTuple):
    spread: Spread  # with the coefficients' axes first
    verdict: Verdict
    changes: np.ndarray  # [other axis, axis, axis]: the relative change of the coefficients' covariance along each

    @property
    def is_undetermined(self) -> bool:
        """Whether the coefficients leave nothing by which to measure a variance that they depend on."""
        return bool(np.square(self.changes).sum(0).max(initial=0) > 2 / UNDETERMINED)


def is_needless(surface: Surface, units: float, has_groups: bool, is_exact: bool) -> bool:
    """Tells whether the correction would cost something and change nothing. `units` counts the scarcest groups or rows.

    A variance among groups counts by their number, since one that is badly determined for its size then matters little.
    A correction that `is_exact` is made whenever it costs a trifle.
    """
    program, p, q = surface.problem.program, surface.p, surface.q
    is_counted = per_entry(program.parameters, lambda param: param.is_mixing and has_groups)[surface.moving]
    errors = surface.log_errors[~is_counted & np.isfinite(surface.log_errors)]
    fewest_df = min(max(units, 1), 2 / errors.max(initial=1e-9) ** 2)
    is_trifle = is_exact and surface.work(q + 1, (q + 1) * p) < TRIFLE and not surface.is_near_zero.any()
    return (1.2 + p / program.columns / 2) / fewest_df < UNSEEN and not is_trifle


def most_work(surface: Surface) -> float:
    return max(DEAR, 5 * surface.problem.meter.work / 1e9)


def affordably(surface: Surface, is_orthogonal: bool) -> Restricted:
    """Returns the restricted fit by the cheapest way that is good enough. Raises `Lost` if there is none."""
    p, q, stepped = surface.p, surface.q, None
    work, most = surface.work_of_places(2 * q + 6), most_work(surface)
    if not surface.is_near_zero.any() and surface.work(q + 1, (q + 1) * p) < most:
        stepped, share = _in_one_step(surface, is_orthogonal)
        if stepped and share < (SLIGHT if work < CHEAP else MODEST):
            return stepped
    try:
        if work > most:
            raise Lost
        return exactly(surface, is_orthogonal)
    except np.linalg.LinAlgError:
        if stepped:
            return stepped
        raise


def _in_one_step(surface: Surface, is_orthogonal: bool) -> tuple[Restricted | None, float]:
    """Returns the fit, with the largest share of the coefficients' information that the step takes."""
    q, x = surface.q, surface.start
    others, axes = surface.root[:, :q], surface.root[q:, q:]
    length = 1e-3 if surface.problem.program.integration.is_exact else DIFFERENCE
    here = surface.information(x, axes)[0]
    changes = np.array([here - surface.information(x + length * axis, axes)[0] for axis in others.T]) / length
    step = changes.trace(0, 1, 2) / 2
    shares, turn = np.linalg.eigh(np.tensordot(step, changes, 1))
    if not np.abs(shares).max() < 1 - MODEST:
        return None, 1
    growth = (1 - shares) ** -0.25
    changes = growth[:, None] * (turn.T @ changes @ turn) * growth
    restricted = _restricted(surface, x + others @ step, axes @ turn * growth**2, others, changes, is_orthogonal)
    return restricted, np.abs(shares).max()


def exactly(surface: Surface, is_orthogonal: bool) -> Restricted:
    """Returns the fit at the maximum. If the model `is_orthogonal`, the coefficients' errors take the rest as known."""
    (top, metric), p, q = surface.top, surface.p, surface.q
    steps = np.linalg.cholesky(metric)
    steps = steps * DIFFERENCE / np.maximum(1, [3 * surface.log_length(step) for step in steps.T])
    falls, changes = np.zeros((q, q)), np.zeros((q, p, p))
    for at, step in enumerate(steps.T):
        for side in (1, -1):
            place = surface.at(top.x + side * top.along(step), top.axes)
            axes = np.linalg.solve(top.axes, place.axes)
            falls[at] -= side * place.slope @ steps / 2
            changes[at] += side * axes @ axes.T / 2
    sizes, turn = np.linalg.eigh((falls + falls.T) / 2)
    if not (sizes > -0.01 * DIFFERENCE**2).all():
        raise Lost
    whitening = turn / np.sqrt(np.abs(sizes) + 1e-14)
    changes = np.tensordot(whitening.T, changes, 1)
    return _restricted(surface, top.x, top.axes, top.along(steps @ whitening), changes, is_orthogonal)


def _restricted(
    surface: Surface, x: np.ndarray, axes: np.ndarray, others: np.ndarray, changes: np.ndarray, is_orthogonal: bool
) -> Restricted:
    q, position, verdict = surface.q, surface.position(x), surface.verdict
    root = np.c_[np.r_[np.zeros((q, surface.p)), axes], np.r_[others[:q], others[q:] * (not is_orthogonal)]]
    deviations = np.zeros((len(position), len(x)))
    deviations[surface.moving] = root
    is_variance = surface.coords.marking(surface.variances)
    for at in range(surface.p, len(x)):
        deviations[is_variance, at] = _rates(surface, x, root[:, at])[is_variance]
    is_zero = surface.is_variance & ((position - surface.origin)[surface.moving] * surface.powers < np.log(ZERO))
    edges = [edge for edge in verdict.edges if edge not in surface.edges]
    estimates = position.copy()
    for edge in edges:
        estimates[edge.coordinates[0]] -= edge.way_back
    estimates[surface.moving] += is_zero * np.log(1e-5) / surface.powers
    edges += [Edge(kind=Kind.LOW, coordinates=(int(at),)) for at in surface.moving[is_zero]]
    return Restricted(
        replace(surface.spread, position=position, deviations=deviations),
        replace(verdict, params=surface.coords.params(estimates), edges=edges, peak=None),
        changes,
    )


def _rates(surface: Surface, x: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Returns how fast the usual coordinates change along an axis."""
    step = 1e-5 / max(1, surface.log_length(axis))
    return np.nan_to_num(central_difference(lambda length: surface.position(x + length * axis), step))
