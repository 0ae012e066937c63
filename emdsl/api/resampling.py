"""A fit's approximate sampling distribution, which is worked out if the fit lacks it."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from emdsl.api.fitting import Fitting, Uncertainty, checked_options
from emdsl.data.binding import Bound
from emdsl.data.columns.request import Choices
from emdsl.errors import DataError, Error, FitError
from emdsl.fit.engine.boundary import softened
from emdsl.fit.engine.problem import Problem
from emdsl.fit.record import Record
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.reading import bound_as_fitted
from emdsl.predict.simulation import scenario_of_fit, simulated
from emdsl.predict.surroundings import Surroundings

SAME_MAXIMUM = 0.05  # in the log-likelihood


def sampling_distribution(fitted: FittedModel, bound: Bound | None, data: Any, chosen: Choices) -> Surroundings:
    """A fit without its covariance matrix gets one from the rows that were fitted, or else from rows like them."""
    if len(fitted.record.vcov):
        return Surroundings(fitted)
    with suppress(DataError):
        bound = bound or _if_fitted(fitted, bound_as_fitted(fitted, data, chosen))
    vcov = _refitted(fitted, lambda: bound or _simulated(fitted, data), has_intervals=False).vcov
    return Surroundings(replace(fitted, record=replace(fitted.record, vcov=vcov, small_sample={})))


def with_errors(fitted: FittedModel, bound: Bound | None, data: Any) -> FittedModel:
    """Returns the fit with its standard errors. If it has none, only the rows that were fitted can give them."""

    def fitted_rows() -> Bound:
        if rows := bound or data is not None and _if_fitted(fitted, bound_as_fitted(fitted, data)):
            return rows
        raise DataError("the table is not the one that was fitted.")

    if len(fitted.record.vcov):
        return fitted
    record = _refitted(fitted, fitted_rows, has_intervals=True)
    if abs(record.loglik - fitted.record.loglik) > SAME_MAXIMUM + 3 * (record.integration.get("error") or 0):
        raise FitError("this fit is not at a maximum, so it has no standard errors. Fit again with --se.")
    return replace(fitted, record=replace(record, groups=fitted.record.groups))


def _refitted(fitted: FittedModel, rows: Callable[[], Bound], *, has_intervals: bool) -> Record:
    record = fitted.record
    start = softened(fitted.program(record.data["missing"]), record.params, 1e-3)
    options = checked_options(init=start, restarts=1, reml=bool(record.reml))
    is_robust = record.se_method.get("kind") == "sandwich"  # a large fit is saved without its covariance
    wanted = Uncertainty(se=True, robust=is_robust, has_intervals=has_intervals)
    try:
        return Fitting(fitted.compiler, rows(), options).with_errors(wanted)
    except Error as error:
        raise FitError(f"the parameters' uncertainty is needed, so fit again with --se. Here {error}") from None


def _if_fitted(fitted: FittedModel, bound: Bound) -> Bound | None:
    if bound.tally.rows != fitted.record.data["rows"]:
        return None
    point = Problem(fitted.program(bound.tally.missing), bound.data).at(fitted.record.params)
    return bound if fitted.has_loglik(point.loglik) else None


def _simulated(fitted: FittedModel, data: Any) -> Bound:
    """Returns as many rows as were fitted, drawn from the fit at the table's covariates."""
    model, record = fitted.model, fitted.record
    count = record.data["rows"] if model.ties_rows else round(record.n)
    with warnings.catch_warnings(action="ignore"):
        table = simulated(model, scenario_of_fit(model, record, data), count, seed=0)[0]
    as_simulated = replace(record, data=record.data | {"time": "none", "weights": None})
    return bound_as_fitted(replace(fitted, record=as_simulated), table)
