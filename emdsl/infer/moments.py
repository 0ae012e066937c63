"""The means and covariances of jointly normal outcomes: as a fit implies them, and as a saturated model has them.

A normal log-likelihood is a quadratic. So its second differences give the precision, whatever latents lie behind it.
Covariates that are labels part the rows into groups, and the others are regressors.
"""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from emdsl.codegen.compiler import compiler_of
from emdsl.errors import Source
from emdsl.fit.engine.problem import Collapse, Point, Problem
from emdsl.fit.engine.run import Run, Stopping, iterate
from emdsl.fit.linking import link
from emdsl.language.model.check import check_model
from emdsl.language.model.variables import Variable
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.intervals import is_normal
from emdsl.rows.blocks import Arrays, Block, combinations_of
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import take, with_cells

SATURATED = "param mu[D] : real\nparam Sigma[D, D] : covariance\nobserved z[D] ~ MvNormal(mu, Sigma)"
MAX_COLUMNS, MAX_GROUPS = 200, 100
ALIASED = 1e-7  # the part of a column's deviation that the others do not explain
SINGULAR = 1e-6  # an eigenvalue of the saturated model's correlations


def may_be_normal(fitted: FittedModel) -> bool:
    """Whether the rows are independent, and each of several outcomes and each latent is normal given its parents."""
    model = fitted.model
    if model.ties_rows or model.censored or sum(variable.width(fitted.known) for variable in model.observed) < 2:
        return False
    return all(map(is_normal, (*model.latents, *model.observed)))


def _table(rows: Block, variables: list[Variable]) -> np.ndarray:
    return np.vstack([np.empty((0, len(rows))), *(np.asarray(rows[variable.name]) for variable in variables)])


def independent_lines(table: np.ndarray) -> np.ndarray:
    """Returns the numbers of some lines of a table [column, row] that, with a constant, span them all."""
    varying = np.flatnonzero(np.ptp(table, axis=1))
    if not len(varying):
        return varying
    centred = table[varying] - table[varying].mean(1, keepdims=True)
    triangle, order = qr(centred.T / np.linalg.norm(centred, axis=1), mode="r", pivoting=True)
    return np.sort(varying[order[: (np.abs(triangle.diagonal()) > ALIASED).sum()]])


class Group:
    """Rows that share one covariance. Its moments are of the regressors and then the outcomes, in standard scores."""

    def __init__(self, fitted: FittedModel, problem: Problem, rows: Block) -> None:
        self.fitted, self.problem, self.rows, self.n = fitted, problem, rows, float(rows.weight.sum())
        self.numeric = [variable for variable in fitted.model.covariates if variable.levels is None]
        self.covariates = _table(rows, self.numeric)
        regressors, outcomes = self.covariates[independent_lines(self.covariates)], list(fitted.model.observed)
        table = np.vstack([regressors, _table(rows, outcomes)])
        self.x, self.y, is_seen = slice(len(regressors)), slice(len(regressors), None), ~np.isnan(table)
        self.pairs = is_seen * rows.weight @ is_seen.T  # the rows that have both columns
        self.counts = self.pairs.diagonal()
        self.centre = np.nansum(table * rows.weight, 1) / self.counts
        self.scale = np.sqrt(np.nansum((table.T - self.centre).T ** 2 * rows.weight, 1) / self.counts)
        self.scores = ((table.T - self.centre) / self.scale).T

    @property
    def dimension(self) -> int:
        """The number of parameters of its saturated model."""
        every, given = len(self.scores), self.x.stop
        return (every * (every + 3) - given * (given + 3)) // 2

    @cached_property
    def _of_regressors(self) -> np.ndarray:
        return self.scores[self.x] * self.rows.weight @ self.scores[self.x].T / self.n

    def _logliks(self, rows: Block) -> np.ndarray:
        return self.problem.latents(self.fitted.record.params, rows).logliks

    @cached_property
    def loglik(self) -> float:
        return float(self._logliks(self.rows) @ self.rows.weight)

    def _cells(self, scores: np.ndarray) -> Arrays:
        """Returns the cells that have these scores. Aliased covariates follow the regressors."""
        regressors = np.vstack([np.ones(len(self.rows)), self.scores[self.x]])
        slopes = np.linalg.lstsq(regressors.T, self.covariates.T)[0]
        covariates = slopes.T @ np.vstack([np.ones(scores.shape[1]), scores[self.x]])
        is_constant = np.ptp(self.covariates, axis=1) == 0  # and must stay exact, as the model may compare it
        covariates[is_constant] = self.covariates[is_constant, :1]
        table = np.vstack([covariates, (scores.T * self.scale + self.centre).T[self.y]])
        variables = [*self.numeric, *self.fitted.model.observed]
        parts = np.split(table, np.cumsum([variable.width(self.fitted.known) for variable in variables]))
        return {variable.name: part if variable.axis else part[0] for variable, part in zip(variables, parts)}

    @cached_property
    def implied(self) -> Point:
        x, y, count = self.x, self.y, len(self.scores)
        steps, (i, j) = np.eye(count), np.triu_indices(count)
        scores = np.hstack([np.zeros((count, 1)), steps, steps[:, i] + steps[:, j]])
        probes = with_cells(take(self.rows, np.zeros(scores.shape[1], int)), self._cells(scores))
        at_centre, after_one, after_two = np.split(self._logliks(probes), [1, 1 + count])
        precision = np.empty((count, count))
        precision[i, j] = precision[j, i] = after_one[i] + after_one[j] - after_two - at_centre
        noise = np.linalg.inv(precision[y, y])
        mean = noise @ (after_one - at_centre + precision.diagonal() / 2)[y]
        slopes = np.vstack([steps[x, x], -noise @ precision[y, x]])
        covariance = slopes @ self._of_regressors @ slopes.T
        covariance[y, y] += noise
        return self._normal.at({"mu": np.r_[np.zeros(x.stop), mean], "Sigma": (covariance + covariance.T) / 2})

    @cached_property
    def _normal(self) -> Problem:
        compiler = compiler_of(check_model("saturated", Source("the saturated model", SATURATED), {}))
        compiled = compiler.given(["z"] if np.isnan(self.scores).any() else [])
        rows = Block(cells={"z": self.scores}, weight=self.rows.weight)
        return Problem(link(compiled, {"D": len(self.scores)}, {}), InMemory(rows))

    @property
    def is_normal(self) -> bool:
        """Whether the implied moments give the rows the likelihood that the fit gives them."""
        of_regressors = -self.n / 2 * np.linalg.slogdet(2 * math.pi * math.e * self._of_regressors)[1]
        try:
            loglik = self.implied.loglik - of_regressors - self.counts[self.y] @ np.log(self.scale[self.y])
        except np.linalg.LinAlgError:
            return False
        return math.isclose(loglik, self.loglik, rel_tol=1e-8, abs_tol=1e-4)

    @cached_property
    def independent(self) -> Point:
        """The maximum if the outcomes are independent of each other and of the regressors."""
        covariance = np.eye(len(self.scores))
        covariance[self.x, self.x] = self._of_regressors
        return self._normal.at({"mu": np.zeros(len(covariance)), "Sigma": covariance})

    @cached_property
    def saturated(self) -> Point | None:
        """The maximum with no restriction, if the rows determine one."""
        try:
            iterate(self._normal, run := Run(self.independent), Stopping(tol=1e-7, max_iter=2000))
        except Collapse:
            return None
        return run.point if run.converged and np.linalg.eigvalsh(run.point.params["Sigma"])[0] > SINGULAR else None


@np.errstate(all="ignore")
def normal_groups(fitted: FittedModel, rows: Block) -> list[Group] | str:
    """Returns the groups of a fit that `may_be_normal`, or why there are none.

    If the covariance is not constant given the labels, covariates of two values part the rows too.
    """
    model = fitted.model
    if sum(variable.width(fitted.known) for variable in model.read) > MAX_COLUMNS:
        return f"the model reads more than {MAX_COLUMNS} columns"
    labels = [np.zeros(len(rows)), *_table(rows, [v for v in model.covariates if v.levels is not None])]
    binary = [line for line in _table(rows, list(model.covariates)) if len(np.unique(line)) == 2]
    problem = fitted.problem(rows)
    for codes in (combinations_of(*labels, *more) for more in ([], binary)[: 1 + bool(binary)]):
        if codes.max() >= MAX_GROUPS:
            return f"the covariates part the rows into more than {MAX_GROUPS} groups"
        groups = [Group(fitted, problem, take(rows, np.flatnonzero(codes == at))) for at in range(codes.max() + 1)]
        if not all(group.pairs.all() and (group.scale > 0).all() for group in groups):
            return f"an outcome is constant, or two are never seen together{' in a group' * (len(groups) > 1)}"
        if all(group.is_normal for group in groups):
            return groups
    return "the outcomes are not jointly normal, with a constant covariance and a mean that is linear in the covariates"


def saturates(large: FittedModel, large_rows: Block, small: FittedModel, small_rows: Block) -> bool:
    """Whether one fit has free moments, within groups and given regressors that include those of another."""
    outcomes = sum(variable.width(large.known) for variable in large.model.observed)
    if large.record.n_params < outcomes * (outcomes + 3) // 2 or not (may_be_normal(large) and may_be_normal(small)):
        return False
    outer, inner = normal_groups(large, large_rows), normal_groups(small, small_rows)
    if isinstance(outer, str) or isinstance(inner, str):
        return False

    def holds(free: Group, other: Group) -> bool:
        assert free.rows.place is not None and other.rows.place is not None
        if (is_shared := np.isin(other.rows.place, free.rows.place)).sum() < len(free.rows):
            return False
        return len(independent_lines(np.vstack([free.covariates, other.covariates[:, is_shared]]))) == free.x.stop

    is_saturated = sum(group.dimension for group in outer) == large.record.n_params
    return is_saturated and all(any(holds(free, other) for other in inner) for free in outer)
