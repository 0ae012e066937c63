"""Columns that lie far from zero for their spread, such as years and timestamps, are fitted about their means.

That is done where the model is the same at any origin, and the estimates are then moved back to the table's.
"""

from dataclasses import dataclass, replace

import numpy as np

from emdsl.algebra.evaluate import Values
from emdsl.data.binding import Bound
from emdsl.errors import FitError, quote
from emdsl.fit.engine.program import Program
from emdsl.fit.linking.origins import Symmetry, symmetry
from emdsl.fit.linking.predictors import least_independence
from emdsl.fit.search.driver import Maximum
from emdsl.language.model.ir import Model
from emdsl.language.model.windows import cell_values
from emdsl.numerics.indexed import Indexed
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Arrays
from emdsl.rows.datasets import Centred, Dataset, InMemory
from emdsl.rows.handling import measured_from

FAR = 100  # standard deviations from zero, beyond which a column is centred
HARMLESS = 1e4  # up to this distance, centring only speeds a fit
TOO_FAR = 1e9  # at this distance an intercept and a slope cannot be told apart, unless the column is centred
TO_SOLVE, TO_COUNT = 3.3e-7, 1e-4  # how independent terms must be to solve for their coefficients, and to count those
SAMPLED_ROWS = 2000
MAX_LOSS = 3e-4  # the change in a row's log-likelihood that rounding the estimates may cause
RIDGES = (0, 1e-14, 1e-13, 1e-12, 1e-11, 1e-10)  # as shares of a covariance's diagonal


@dataclass(frozen=True)
class Centring:
    """The new origin of each variable that is centred, and how the parameters move with it."""

    known: Values
    symmetries: dict[str, Symmetry]
    origins: Arrays
    far: dict[str, float]  # the columns that lie far from zero, each with its distance in standard deviations
    independence: float = 1  # how linearly independent the predictors' terms are, if any column is far

    @classmethod
    def of(cls, model: Model, bound: Bound, program: Program, is_wanted: bool) -> "Centring":
        rows = bound.data.sample(SAMPLED_ROWS, np.random.default_rng(0), program.independence).rows
        centring = cls(model.known(bound.encoder.sizes), {}, {}, {})
        for variable in (v for v in model.read if v.array.low < 0 and not v.states and v not in model.bounds):
            origin, distances = _origin(rows[variable.name])
            centring.far.update({name: far for name, far in zip(bound.columns[variable.name], distances.flat) if far})
            if is_wanted and origin.any() and (moves := symmetry(model, variable)):
                centring.symmetries[variable.name], centring.origins[variable.name] = moves, origin
        if centring.far:
            values = {**centring.known, **cell_values(model, rows)}
            centring = replace(centring, independence=least_independence(model, values, len(rows)))
        is_solved_for = any(param.domain.is_real and not param.is_numeric for param in program.parameters)
        if is_solved_for and centring.independence < TO_SOLVE:
            raise centring._too_far()
        # A starting value cannot be moved if it depends on one that was not given.
        is_movable = all(np.isfinite(value).all() for value in centring.init(program).values())
        return centring if is_movable else centring.undone()

    def undone(self) -> "Centring":
        """Returns a centring that knows the far columns, but moves none."""
        return replace(self, symmetries={}, origins={})

    @property
    def stretch(self) -> float:
        """The factor by which a finite difference must be longer, to show in the digits of the moved estimates."""
        return float(np.clip(max(self.far.values(), default=0) / TOO_FAR, 1, 300)) if self.origins else 1

    @property
    def advice(self) -> str:
        """What to add to the message of a failed fit whose far columns could not be centred."""
        if self.origins or not self.far:
            return ""
        name = quote(self._farthest)
        return f"Rounding can cause this too, as {name} lies far from zero. Subtract a round number near its mean."

    @property
    def is_dispensable(self) -> bool:
        """Whether columns are centred only for speed, so that a fit at the table's own origins would be as precise."""
        return bool(self.origins) and max(self.far.values()) < HARMLESS

    def of_data(self, data: Dataset) -> Dataset:
        if not self.origins:
            return data
        if isinstance(data, InMemory):
            return InMemory(measured_from(data.rows, self.origins))
        return Centred(data, self.origins)

    def init(self, program: Program) -> Params:
        """Returns the starting values that were given, about the new origins."""
        params = {p.name: np.full(p.shape, np.nan) if p.init is None else p.init for p in program.parameters}
        centred = self.centred(params)
        return {param.name: centred[param.name] for param in program.parameters if param.init is not None}

    def centred(self, params: Params) -> Params:
        for name, moves in reversed(self.symmetries.items()):
            params = moves.moved(params, -self.origins[name], self.known)
        return params

    def restored(self, params: Params) -> Params:
        """Returns the values for the columns as the table has them."""
        for name, moves in self.symmetries.items():
            params = moves.moved(params, self.origins[name], self.known)
        return params

    def written(self, maximum: Maximum, estimates: Params, is_identified: bool) -> Params:
        """Returns the estimates for the table's own origins, unless the distance from zero has spoilt them."""
        is_too_far = not self.origins and max(self.far.values(), default=0) > TOO_FAR
        if not is_identified and (is_too_far or self.independence < TO_COUNT):
            raise self._too_far()
        if not self.origins:
            return estimates
        problem, restored = maximum.problem, self.restored(estimates)
        rows = maximum.context.problem.sample(SAMPLED_ROWS).rows
        as_read = problem.on_rows(measured_from(rows, {name: -origin for name, origin in self.origins.items()}))
        objective, losses = problem.on_rows(rows).at(estimates).objective, []
        # A covariance that was singular has to stay positive definite in the digits that are left to it.
        sheared = [p for p in problem.program.parameters if p.domain.is_symmetric and p.is_mixing]
        for ridge in RIDGES if sheared else RIDGES[:1]:
            params = restored | {p.name: restored[p.name] * (1 + ridge * np.eye(p.shape[-1])) for p in sheared}
            losses.append((abs(as_read.at(params).objective - objective) / max(rows.weight.sum(), 100), params))
            if losses[-1][0] < MAX_LOSS / 1000:
                break
        loss, params = min(losses, key=lambda pair: pair[0])
        if not loss < MAX_LOSS:
            raise self._too_far()
        return params

    @property
    def _farthest(self) -> str:
        return max(self.far, key=self.far.__getitem__)

    def _too_far(self) -> FitError:
        name = self._farthest
        return FitError(
            f"the values of {quote(name)} lie {self.far[name]:.0e} standard deviations from zero, where this "
            "model's estimates would be lost in rounding. Subtract a round number near their mean from that column."
        )


def _origin(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a round number near each column's mean, and how far that is from zero. Both are 0 unless it is far."""
    if isinstance(cells, Indexed):  # a column that is zero in some rows is near zero
        origin, distances = np.zeros((2, len(cells)))
        full = np.flatnonzero(cells.full)
        origin[full], distances[full] = _origin(cells[full[:, None], np.arange(cells.shape[1])])
        return origin, distances
    values = np.ma.masked_invalid(cells)
    mean, spread = np.ma.filled(values.mean(-1), 0), np.ma.filled(values.std(-1), 0)
    is_far = (np.abs(mean) > FAR * spread) & np.ma.filled(values.max(-1) > values.min(-1), False)
    spread = np.where(is_far, spread, 1)
    unit = 2 ** np.floor(np.log2(spread))  # a power of two, so that the subtraction is exact
    return np.asarray(np.round(mean / unit) * unit * is_far), np.asarray(np.abs(mean) / spread * is_far)
