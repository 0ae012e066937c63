"""Ways of looking at the rows, in each of which other classes stand apart. Features are [F, unit], standardised."""

from functools import cached_property

import numpy as np

from emdsl.fit.engine.program import JointClass, Program
from emdsl.fit.search.partitions import standardised
from emdsl.rows.blocks import Block
from emdsl.rows.independence import Rng

MAX_INDICATORS = 50  # a column with more levels is taken as a number
MAX_LAGS = 12


class Features:
    def __init__(self, program: Program, rows: Block) -> None:
        self.program, self.rows, self.weight = program, rows, rows.weight

    def weights(self, joint: JointClass) -> np.ndarray:
        weight = np.ones(len(self.rows.per(joint.grouping).starts)) if joint.grouping else self.weight
        return np.tile(weight, joint.columns or 1)

    def by_unit(self, lines: np.ndarray, joint: JointClass) -> np.ndarray:
        if not joint.grouping:
            return lines
        starts = self.rows.per(joint.grouping).starts
        return np.add.reduceat(lines, starts, 1) / np.diff(starts, append=lines.shape[1])

    def plain(self, joint: JointClass) -> np.ndarray:
        """Returns the outcomes as features."""
        if not joint.columns:
            return self._finished(self.outcomes, joint)
        tables = [np.atleast_2d(self.rows[name]) for name in self.program.observed]
        tables = [table if len(table) == joint.columns else table[[0] * joint.columns] for table in tables]
        return np.array([self._finished(standardised(table, self.weight), joint).ravel() for table in tables])

    def any(self, joint: JointClass, rng: Rng) -> np.ndarray:
        """Picks features at random: the outcomes, with covariates or without, or their residuals or those' sizes."""
        if joint.columns:
            return self.plain(joint)
        is_pooled = joint.grouping or self.program.independence.is_ordered
        views = [self.outcomes, self.outcomes]
        if len(self.covariates):
            views += [np.vstack([self.outcomes, self.covariates]), self.residuals]
        if len(self.covariates) and is_pooled:  # a slope
            views.append(self.residuals * self.covariates[rng.integers(len(self.covariates))])
        lines = np.abs(self.residuals) if rng.random() < 0.15 else views[rng.integers(len(views))]
        if self.program.independence.is_ordered and not joint.grouping and rng.random() < 0.6:
            lines = _running_mean(lines, int(np.exp(rng.uniform(0, 3))))  # a regime lasts, and noise does not
        return self._finished(lines, joint)

    def _finished(self, lines: np.ndarray, joint: JointClass) -> np.ndarray:
        means = self.by_unit(lines, joint)
        return standardised(means, np.ones(means.shape[1]) if joint.grouping else self.weight)

    @cached_property
    def outcomes(self) -> np.ndarray:
        lines = []
        for name, levels in self.program.observed.items():
            columns = np.atleast_2d(self.rows[name])
            if 2 < levels <= MAX_INDICATORS:
                lines += [np.where(np.isnan(columns), np.nan, columns == level + 1) for level in range(levels)]
            else:
                lines.append(columns)
        return standardised(np.concatenate(lines), self.weight)

    @cached_property
    def covariates(self) -> np.ndarray:
        lines = [np.empty((0, len(self.weight))), *(self.rows[name] for name in self.program.covariates)]
        for name, most in self.program.independence.lags.items():
            lines += [self.rows[name][..., self.rows.before(back)] for back in range(1, min(most, MAX_LAGS) + 1)]
        return standardised(np.vstack(lines), self.weight)

    @cached_property
    def residuals(self) -> np.ndarray:
        slopes = np.linalg.lstsq(self.covariates.T, self.outcomes.T)[0]
        return self.outcomes - slopes.T @ self.covariates


def _running_mean(lines: np.ndarray, reach: int) -> np.ndarray:
    totals = np.cumsum(np.pad(lines, ((0, 0), (reach + 1, reach)), "edge"), 1)
    return (totals[:, 2 * reach + 1 :] - totals[:, : -2 * reach - 1]) / (2 * reach + 1)
