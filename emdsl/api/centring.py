"""Columns that lie far from zero for their spread, such as years and timestamps, are fitted about their means.

That is done where the model is the same at any origin, and the estimates are then moved back to the table's.
"""

from dataclasses import dataclass, replace

import numpy as np

from emdsl.algebra.evaluate import Values
from emdsl.data.binding import Bound
from emdsl.errors import FitError, quote
from emdsl.fit.engine.fit import Maximum
from emdsl.fit.engine.program import Program
from emdsl.fit.linking.origins import Symmetry, symmetry
from emdsl.fit.linking.predictors import least_independence
from emdsl.infer.edges import Kind
from emdsl.infer.verdict import Verdict
from emdsl.language.model.ir import Model
from emdsl.language.model.windows import cell_values
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Arrays
from emdsl.rows.datasets import Centred, Dataset, InMemory
from emdsl.rows.handling import measured_from

FAR = 100  # deviations from zero
HARMLESS = 1e4  # up to which centring only speeds a fit
TOO_FAR = 1e9  # at which an intercept and a slope cannot be told apart, unless the column is centred
UNSOLVABLE, UNTOLD = 3.3e-7, 1e-4  # the independence of terms that `solve` needs, and that a count of them does
LOOKED_AT = 2000  # rows
LOST = 3e-4  # of the log-likelihood of each, by the rounding of the estimates alone
RIDGES = (0, 1e-14, 1e-13, 1e-12, 1e-11, 1e-10)  # as shares of a covariance's diagonal


@dataclass(frozen=True)
class Centring:
    known: Values
    symmetries: dict[str, Symmetry]
    origins: Arrays
    far: dict[str, float]  # the columns of the table that are, each with its distance from zero in deviations
    independence: float = 1  # of the terms of the predictors, if any column is far

    @classmethod
    def of(cls, model: Model, bound: Bound, program: Program, is_wanted: bool) -> "Centring":
        rows = bound.data.sample(LOOKED_AT, np.random.default_rng(0), program.independence).rows
        centring = cls(model.known(bound.encoder.sizes), {}, {}, {})
        for variable in (v for v in model.read if v.array.low < 0 and not v.states and v not in model.bounds):
            origin, distances = _origin(rows[variable.name])
            centring.far.update({name: far for name, far in zip(bound.columns[variable.name], distances.flat) if far})
            if is_wanted and origin.any() and (moves := symmetry(model, variable)):
                centring.symmetries[variable.name], centring.origins[variable.name] = moves, origin
        if centring.far:
            values = {**centring.known, **cell_values(model, rows)}
            centring = replace(centring, independence=least_independence(model, values, len(rows)))
        if centring.independence < UNSOLVABLE and any(
            u.domain.is_real and not u.is_numeric for u in program.parameters
        ):
            raise centring._too_far()
        # A starting value cannot be moved if it depends on one that was not given.
        is_movable = all(np.isfinite(value).all() for value in centring.init(program).values())
        return centring if is_movable else replace(centring, symmetries={}, origins={})

    @property
    def stretch(self) -> float:
        """How much longer than usual a step has to be, to show in the digits of the estimates once they are moved."""
        return float(np.clip(max(self.far.values(), default=0) / TOO_FAR, 1, 300)) if self.origins else 1

    @property
    def advice(self) -> str:
        """For a fit that failed, if its far columns could not be centred."""
        if self.origins or not self.far:
            return ""
        name = quote(max(self.far, key=self.far.__getitem__))
        return f"Rounding can cause this too, as {name} lies far from zero. Subtract a round number near its mean."

    def obscures(self, verdict: Verdict) -> bool:
        """Tells whether the table's own origins are better, to say which estimates are infinite or not identified."""
        is_irregular = verdict.freedom.spare or any(edge.kind is Kind.RUNAWAY for edge in verdict.edges)
        return bool(self.origins and is_irregular and max(self.far.values()) < HARMLESS)

    def of_data(self, data: Dataset) -> Dataset:
        if not self.origins:
            return data
        return (
            InMemory(measured_from(data.rows, self.origins))
            if isinstance(data, InMemory)
            else Centred(data, self.origins)
        )

    def init(self, program: Program) -> Params:
        """Returns the starting values that were given, about the new origins."""
        params = {u.name: np.full(u.shape, np.nan) if u.init is None else u.init for u in program.parameters}
        centred = self.centred(params)
        return {unknown.name: centred[unknown.name] for unknown in program.parameters if unknown.init is not None}

    def centred(self, params: Params) -> Params:
        for name, moves in reversed(self.symmetries.items()):
            params = moves.moved(params, -self.origins[name], self.known)
        return params

    def restored(self, params: Params) -> Params:
        """Returns the values for the columns as the table has them."""
        for name, moves in self.symmetries.items():
            params = moves.moved(params, self.origins[name], self.known)
        return params

    def written(self, maximum: Maximum, verdict: Verdict) -> Params:
        """Returns the estimates for the table's own origins, unless the distance from zero has spoilt them."""
        is_too_far = not self.origins and max(self.far.values(), default=0) > TOO_FAR
        if verdict.freedom.spare and (is_too_far or self.independence < UNTOLD):
            raise self._too_far()
        if not self.origins:
            return verdict.params
        problem, restored = maximum.problem, self.restored(verdict.params)
        rows = maximum.context.problem.sample(LOOKED_AT).rows
        as_read = problem.on_rows(measured_from(rows, {name: -origin for name, origin in self.origins.items()}))
        objective, losses = problem.on_rows(rows).at(verdict.params).objective, []
        # A covariance that was singular has to stay positive definite in the digits that are left to it.
        sheared = [u for u in problem.program.parameters if u.domain.is_symmetric and u.is_mixing]
        for ridge in RIDGES if sheared else RIDGES[:1]:
            params = restored | {u.name: restored[u.name] * (1 + ridge * np.eye(u.shape[-1])) for u in sheared}
            losses.append((abs(as_read.at(params).objective - objective) / max(rows.weight.sum(), 100), params))
            if losses[-1][0] < LOST / 1000:
                break
        loss, params = min(losses, key=lambda pair: pair[0])
        if not loss < LOST:
            raise self._too_far()
        return params

    def _too_far(self) -> FitError:
        name = max(self.far, key=self.far.__getitem__)
        return FitError(
            f"the values of {quote(name)} lie {self.far[name]:.0e} of their deviations from zero, where this "
            "model's estimates would be lost in rounding. Subtract a round number near their mean from that column."
        )


def _origin(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a round number near each column's mean, and how far that is from zero. Both are 0 unless it is far."""
    values = np.ma.masked_invalid(cells)
    mean, spread = np.ma.filled(values.mean(-1), 0), np.ma.filled(values.std(-1), 0)
    is_far = (np.abs(mean) > FAR * spread) & np.ma.filled(values.max(-1) > values.min(-1), False)
    spread = np.where(is_far, spread, 1)
    unit = 2 ** np.floor(np.log2(spread))  # a power of two, so that the subtraction is exact
    return np.asarray(np.round(mean / unit) * unit * is_far), np.asarray(np.abs(mean) / spread * is_far)
