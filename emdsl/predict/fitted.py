"""Fitted values: each outcome's mean over the posterior of what it depends on."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np
from sympy import Expr, S

from emdsl.algebra.evaluate import Positions, Values, evaluate
from emdsl.algebra.indices import arrays
from emdsl.algebra.nodes import Delta
from emdsl.algebra.symbols import ROW, Index, lag_of
from emdsl.derive.implied import NoFormula, mean_of
from emdsl.derive.joint import becomes_latent
from emdsl.language.laws import Categorical, Law, Tensor
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.language.model.windows import Windows, cell_values, windows_of
from emdsl.predict.posterior import CELL, Posterior, branches, scatter
from emdsl.rows.blocks import BORROWED, Block


def has_its_past(posterior: Posterior, variable: Variable) -> np.ndarray:
    """Marks the rows that have the covariates, and every earlier value, that the variable's line needs."""
    model, rows = posterior.model, posterior.rows
    has_all, series = rows.steps(model.series) > variable.reach, [v.array for v in model.observed if v.reach]
    for ref in variable.inputs:
        if ref.array.role == "data" and (lag_of(ref) or ref.array in series):
            has_all &= ~np.isnan(np.atleast_2d(rows[ref.array.name])).any(0)[rows.before(lag_of(ref))]
    return has_all & ~lacks_covariates(model, rows, variable)


def lacks_covariates(model: Model, rows: Block, outcome: Variable) -> np.ndarray:
    """Marks the steps of a series in which an outcome's law rests on covariates that only stand in."""
    causes = model.with_causes(outcome.parents, through=lambda parent: parent.unit == ROW)
    needs_any = BORROWED in rows.cells and any(covariate.array in causes for covariate in model.covariates)
    return rows[BORROWED] > 0 if needs_any else np.zeros(len(rows), bool)


def is_unknown(posterior: Posterior, variable: Variable) -> bool:
    """Tells whether the posterior is over the variable's missing cells too."""
    return variable.name in posterior.derivation.missing and becomes_latent(posterior.model, variable)


def fitted_mean(
    posterior: Posterior, variable: Variable, where: Expr = S.One, extra: Values | None = None
) -> np.ndarray:
    """Returns the mean of a new value [column, row], or for labels each one's probability [level, column, row].

    A missing cell gets the mean of its own value, which also counts the cells that depend on it. `where` and
    `extra` are as for `Posterior.expect`.
    """
    assert variable.law
    wanted, cells = has_its_past(posterior, variable), np.atleast_2d(posterior.rows[variable.name])
    level = None if variable.levels is None else Index("#level", variable.levels)
    means = np.zeros((*([posterior.size(level)] if level else []), *cells.shape))
    for law, condition in branches(variable.law):
        expect = partial(posterior.expect, column=variable.axis, where=where * condition, wanted=wanted, extra=extra)
        if level and isinstance(law, Categorical):
            shares = expect(law["p"])
            means[: len(shares)] += shares
        elif level:
            means += expect(Tensor(Delta(law["v"].body, level), (level,)))
        elif (formula := mean_formula(law, variable)) is not None:
            means += expect(Tensor(formula))
        else:
            means += expect(law, function=lambda law, values, at: law.mean(values, at, *variable.axes))
    means *= totals_of(posterior, variable)
    if is_unknown(posterior, variable):
        value = Tensor(Delta(variable.entry, level), (level,)) if level else Tensor(variable.entry)
        means = np.where(np.isnan(cells), posterior.expect(value, variable.axis, wanted=np.isnan(cells)), means)
    return np.where(wanted, means, np.nan)


def totals_of(posterior: Posterior, variable: Variable) -> np.ndarray | float:
    """Returns what its columns share out in each row, or 1. A row with no counts is one whose total is not known."""
    if not variable.has_total:
        return 1
    totals = posterior.rows[variable.name].sum(0)
    return np.where(totals > 0, totals, np.nan)


def mean_range(posterior: Posterior, variable: Variable) -> Iterator[np.ndarray | float]:
    """Yields the least value that a fitted mean can have in each cell, and the greatest."""
    assert variable.law
    cells, support = np.atleast_2d(posterior.rows[variable.name]), variable.law.support
    if variable.levels is not None or variable.has_total:
        yield from (0, totals_of(posterior, variable))
        return
    for formula, widest in zip((support.low, support.high), support.range):
        if arrays(formula, "param", "latent") or not arrays(formula):
            yield widest
        else:
            ends = evaluate(formula, posterior.values, posterior.cells(variable.axis)[1])
            yield ends.reshape(cells.shape) if ends.ndim else ends


@lru_cache(64)
def mean_formula(law: Law, variable: Variable) -> Expr | None:
    try:
        return mean_of(law, variable)
    except NoFormula:
        return None


@np.errstate(all="ignore")
def origin_moments(posterior: Posterior, outcome: Variable) -> Iterator[np.ndarray]:
    """Yields the posterior mean and standard deviation of each latent of which the outcome is a function."""
    if not outcome.origin:
        return
    is_given = ~np.isnan(np.atleast_2d(posterior.rows[outcome.name])) | is_unknown(posterior, outcome)
    has_past = has_its_past(posterior, outcome)
    for latent, *cases in zip(outcome.behind, outcome.origin.moments(outcome.entry), outcome.origin.moments(None)):
        axes, moments = latent.axes[bool(outcome.axis) :], []
        for (mean, variance), wanted in zip(cases, (is_given, ~is_given)):
            expect = partial(posterior.expect, column=outcome.axis, wanted=wanted & has_past)
            centre = expect(Tensor(mean, axes))
            moments.append([centre, expect(Tensor(variance, axes)) + scatter(Tensor(mean, axes), centre, expect)])
        centre, square = np.where(has_past, np.sum(moments, 0), np.nan)
        yield np.array([centre, np.sqrt(square.clip(0))])


def windows_in(posterior: Posterior, variable: Variable) -> Windows:
    if variable.censoring:
        return windows_of(variable, cell_values(posterior.model, posterior.rows))
    return Windows(*[np.atleast_2d(posterior.rows[variable.name])] * 2)


def true_mean(posterior: Posterior, variable: Variable) -> np.ndarray:
    """Returns the mean of a variable's true value given all that was recorded: the value, unless it is censored."""
    assert variable.law
    windows = windows_in(posterior, variable)
    if not variable.censoring:
        return windows.low

    def mean_within(law: Law, values: Values, at: Positions) -> np.ndarray:
        return law.mean_within(windows.low.ravel()[at[CELL] - 1], windows.high.ravel()[at[CELL] - 1], values, at)

    means = (
        posterior.expect(law, variable.axis, mean_within, where=condition, wanted=windows.is_censored)
        for law, condition in branches(variable.law)
    )
    return np.where(windows.is_censored, np.where(has_its_past(posterior, variable), sum(means), np.nan), windows.low)
