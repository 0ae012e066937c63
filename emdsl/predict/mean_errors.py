"""The uncertainty of fitted values and forecasts.

That of the parameters comes by the delta method. A row's mean may also rest on latents that it shares with other rows,
such as its group's effect. Where the outcomes tell of those, their posterior variance is added, as Kass and Steffey do.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from emdsl.fit.record import CONSTANT
from emdsl.fit.wald import Wald, quantile
from emdsl.predict.columns import Named, mean_columns
from emdsl.predict.conditioning import in_blocks
from emdsl.predict.fitted import fitted_mean, mean_range
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.gradients import LOST, UNDEFINED, Probes
from emdsl.predict.intervals import Forecasts
from emdsl.predict.posterior import Posterior
from emdsl.predict.shared_latents import shared_deviation
from emdsl.predict.slots import SLOT, recalled_rows
from emdsl.rows.blocks import Arrays, Block, blocks_of
from emdsl.rows.handling import end_to_end
from emdsl.rows.threads import computing

HELD = 1_500_000  # slopes at a time
MANY_PARAMETERS, MOST_SLOPES = 100, 10_000_000  # each parameter takes two passes
NO_COVARIANCE = "a fit of so many parameters is saved without their covariance, so the means have no standard errors."
NO_DIGITS = "some means have no standard error, as it is lost in rounding. Centre any column that lies far from zero."
FROM_PATHS = "a forecast whose mean comes from drawn paths has no standard error, and takes the parameters as known."
TOO_LARGE = "so the means' standard errors may be too large. For exact ones, add these rows to the fitted table."
RECALLED = f"this fit is too large to keep how its groups' latents move with its parameters, {TOO_LARGE}"
CROSSED = f"a fit does not keep the covariances between the effects of crossed groups, {TOO_LARGE}"


def with_errors(fitted: FittedModel, rows: Block, columns: Arrays, remarks: list[str]) -> Iterator[Named]:
    """Yields the columns, with an error and an interval after each mean, and with wider intervals for forecasts."""
    errors = _errors(fitted, rows, remarks) if fitted.record.se else {}
    columns = dict(columns)
    for name, mean in columns.items():
        yield name, mean
        if name not in errors:
            continue
        se, lower, upper, reach, low, high, is_whole = np.where(np.isfinite(mean), errors[name], np.nan)
        is_drawn = np.isfinite(mean) & np.isnan(se) & ~np.isnan(low)
        remarks += [FROM_PATHS] * bool(fitted.model.looked_back_at and is_drawn.any())
        yield from ((f"{name}_se", se), (f"{name}_lower", lower), (f"{name}_upper", upper))
        for side, key in ((-1, name.removesuffix("mean") + "lower"), (1, name.removesuffix("mean") + "upper")):
            if key in columns:
                end = (mean + side * np.hypot(columns[key] - mean, reach)).clip(low, high)
                is_wider = side * (columns[key] - mean) >= 0  # a rare count has both its ends below its mean
                columns[key] = np.where(is_wider & ~np.isnan(end), np.where(is_whole, end.round(), end), columns[key])


@computing()
def _errors(fitted: FittedModel, rows: Block, remarks: list[str]) -> Arrays:
    count, width = len(fitted.record.vcov), sum(variable.width(fitted.known) for variable in fitted.model.observed)
    if not count or count > MANY_PARAMETERS and count * width * len(rows) > MOST_SLOPES:
        advice = f"Predict up to {MOST_SLOPES // max(1, count * width):,} rows at a time."
        remarks.append(
            f"with so many parameters, the means' standard errors are left empty. {advice}" if count else NO_COVARIANCE
        )
        return dict.fromkeys(_means(next(blocks_of(rows, 1)), fitted), np.full((7, 1), np.nan))
    if recalled_rows(rows).any() and not all("slopes" in kept for kept in fitted.record.groups):
        remarks.append(RECALLED)
    elif fitted.model.is_crossed and np.any(sum(rows[name] >= 0 for name in rows.cells if name.startswith(SLOT)) > 1):
        remarks.append(CROSSED)
    probes, blocks = Probes(fitted), blocks_of(rows, max(1, HELD // count // width))
    return end_to_end([dict(_of_block(probes, block, remarks)) for block in blocks])


def _means(rows: Block, fitted: FittedModel) -> Arrays:
    """Returns the columns of means that are smooth in the parameters: all but those of drawn paths."""
    parts = []
    for posterior in in_blocks(fitted, rows, is_fine=True):
        outcomes, record = fitted.model.observed, fitted.record
        means = dict(named for v in outcomes for named in mean_columns(record, v, fitted_mean(posterior, v)))
        for name, column in Forecasts(posterior, record, []).recursive_means() if fitted.model.is_series else ():
            means[name] = np.where(np.isnan(means[name]), column, means[name])
        parts.append(means)
    return end_to_end(parts)


def _lines(rows: Block, fitted: FittedModel) -> np.ndarray:
    return np.array(list(_means(rows, fitted).values()))


@np.errstate(all="ignore")
def _of_block(probes: Probes, rows: Block, remarks: list[str]) -> Iterator[Named]:
    """Yields for each column of means a table of the figures that `with_errors` needs, by row."""
    fitted = probes.fitted
    known = end_to_end([dict(_besides(fitted, posterior)) for posterior in in_blocks(fitted, rows, is_fine=True)])
    deviation, low, high, is_whole = np.hstack(list(known.values()))
    means = probes.quantities(measured := probes.measured(partial(_lines, rows)))
    is_constant = (means.notes == CONSTANT) | (means.notes == LOST)
    of_parameters, df = np.where(is_constant, 0, means.wald.se), np.where(is_constant, np.inf, means.wald.df)
    for note in sorted({*means.notes[np.isnan(of_parameters)]} - {UNDEFINED}):
        remarks.append(f"some means have no standard error, as they rest on an estimate that is {note}.")
    remarks += [NO_DIGITS] * bool(((means.notes == UNDEFINED) & np.isfinite(measured[0])).any())
    se = np.hypot(of_parameters, deviation)
    wald = Wald(means.wald.centre, se, df * np.fmax(se / of_parameters, 1) ** 4)  # by Satterthwaite's rule
    figures = np.array([wald.se, *wald.interval(low, high), quantile(df) * of_parameters, low, high, is_whole])
    yield from zip(known, np.split(figures, len(known), 1))


def _besides(fitted: FittedModel, posterior: Posterior) -> Iterator[Named]:
    """Yields for each column of means [figure, row]: the deviation by shared latents, the range, and 1 for counts."""
    for variable in fitted.model.observed:
        assert variable.law
        deviation = shared_deviation(posterior, variable)
        figures = np.broadcast_arrays(deviation, *mean_range(posterior, variable), variable.law.support.whole)
        yield from mean_columns(fitted.record, variable, np.stack(figures, -2))
