"""The columns that a fit gives some rows: the posteriors of their latents, and their fitted values."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from emdsl.data.groups.grouping import is_observed
from emdsl.data.output.columns import unused_name
from emdsl.data.output.parts import Part
from emdsl.errors import ModelError, plural
from emdsl.fit.record import Record
from emdsl.predict import forecast, impossible
from emdsl.predict.columns import NEED_THE_OUTCOME, Named, fitted_columns, latent_columns, stems
from emdsl.predict.conditioning import Marginals, in_blocks, marginals_of, outcome_means
from emdsl.predict.filtering import from_the_past
from emdsl.predict.fitted import fitted_mean, has_its_past, totals_of, true_mean
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.intervals import Forecasts
from emdsl.predict.marginals import left_open
from emdsl.predict.mean_errors import with_errors
from emdsl.predict.posterior import Posterior
from emdsl.predict.slots import SLOT, table_slot
from emdsl.predict.tables import Chunk, Predicted, blank_for
from emdsl.rows.backend import Params
from emdsl.rows.blocks import LEFT_OPEN, Arrays, Block
from emdsl.rows.handling import with_cells, without
from emdsl.rows.threads import computing


@dataclass
class Notices:
    """What a user should be told of the rows that have been predicted so far."""

    wanted: str = "fitted values"  # what an undetermined row is left without
    impossible_rows: list[int] = field(default_factory=list)
    culprits: list[str] = field(default_factory=list)  # the columns that make the first of those impossible
    undetermined: int = 0  # rows
    remarks: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[str]:
        if self.impossible_rows:
            yield impossible.notice(self.impossible_rows, self.culprits)
        if self.undetermined:
            cause = "as their covariates combine in a way that the fitted rows do not determine"
            yield f"{plural(self.undetermined, 'row')} left without {self.wanted}, {cause}."
        yield from dict.fromkeys(self.remarks)


def predicted_parts(table: Predicted, notices: Notices) -> Iterator[Part]:
    """Yields a row for each of the table's: its own columns, and then those of the prediction."""
    fitted, record = table.fitted, table.fitted.record
    idle = {f"{stem}_{kind}" for v in table.absent for stem in stems(record, v) for kind in NEED_THE_OUTCOME}
    for chunk in table.chunks():
        marginals, is_possible = conditioned(fitted, chunk, notices, all_deviations=True)
        told = notices if len(chunk.rows) else Notices()
        values = value_columns(fitted, marginals.rows, table.with_means, told)
        if table.with_means:
            values = dict(with_errors(fitted, marginals.rows, values, told.remarks))
        columns = Arrays()
        for name, column in latent_columns(fitted, marginals):
            columns[unused_name(name, columns)] = _blanked(column, is_possible)
        columns[unused_name("loglik", columns)] = np.where(is_possible, marginals.logliks, -np.inf)
        for name, column in values.items():
            columns[unused_name(name, columns)] = _blanked(column, is_possible)
        columns = {name: chunk.spread(column) for name, column in columns.items() if name not in idle}
        steps = forecast.steps(len(chunk), len(chunk.spacers[-1]), table.ahead)
        yield from chunk.beside(({forecast.STEP: steps} if table.ahead else {}) | columns)


def _blanked(column: np.ndarray, is_possible: np.ndarray) -> np.ndarray:
    return column if is_possible.all() else np.where(is_possible, column, blank_for(column))


@computing()
def conditioned(
    fitted: FittedModel, chunk: Chunk, notices: Notices, all_deviations: bool = False
) -> tuple[Marginals, np.ndarray]:
    """Returns a chunk's marginals, and marks the rows that can happen. In a series, the others become gaps."""
    model, given = fitted.model, partial(marginals_of, fitted, all_deviations=all_deviations)
    if not len(chunk.rows):
        return given(_stand_in(fitted)), np.ones(1, bool)
    rows = _beside_the_fit(fitted, chunk.rows)
    marginals = given(rows)
    if np.any(marginals.tables.get(LEFT_OPEN, 0)):
        raise left_open(model)
    if (is_impossible := np.isneginf(marginals.logliks)).any():
        assert rows.place is not None
        notices.culprits = notices.culprits or impossible.culprits(fitted, rows, is_impossible)
        notices.impossible_rows += (chunk.start + rows.place[is_impossible]).tolist()
        if model.is_series:
            gaps = {v.name: np.where(is_impossible, np.nan, rows[v.name]) for v in model.observed}
            with suppress(ModelError):  # some models cannot have gaps
                marginals = given(with_cells(rows, gaps))
    return marginals, ~is_impossible


def _stand_in(fitted: FittedModel) -> Block:
    """Returns a row that shows which columns there would be, for where no row can be predicted."""
    model = fitted.model
    cells = {v.name: np.ones((len(fitted.record.columns[v.name]), 1) if v.axis else 1) for v in model.read}
    cells |= {end.name: np.ones(1) for variable in model.censored for end in variable.ends}
    return Block(cells=cells, weight=np.ones(1), first=np.ones(1, bool) if model.ties_rows else None)


def _beside_the_fit(fitted: FittedModel, rows: Block) -> Block:
    """Lets the rows add to what the fit learnt of its whole table, unless they are that very table."""
    model, record = fitted.model, fitted.record
    if not (slot := table_slot(record, rows)):
        return rows
    is_alike = record.data["rows"] in (len(rows), is_observed(model, rows).sum()) or model.is_series
    loglik = sum(posterior.logliks.sum() for posterior in in_blocks(fitted, rows)) if is_alike else np.inf
    return rows if fitted.has_loglik(loglik) else with_cells(rows, slot)


@computing()
def value_columns(fitted: FittedModel, rows: Block, with_means: bool, notices: Notices) -> Arrays:
    """Returns the true values behind censored ones, and `with_means` the fitted values."""
    if not (with_means or fitted.model.censored):
        return {}
    parts = [
        (len(posterior.rows), _values_in(posterior, fitted.record, with_means, notices.remarks))
        for posterior in in_blocks(fitted, rows, is_fine=True)
    ]
    columns = {
        name: np.concatenate([part.get(name, np.full(count, np.nan)) for count, part in parts])
        for name in dict.fromkeys(name for _, part in parts for name in part)
    }
    columns |= _prior_means(fitted, rows) if with_means else ()
    is_open = undetermined_rows(fitted, rows, notices) if with_means else np.zeros(len(rows), bool)
    return {name: np.where(is_open, np.nan, column) for name, column in columns.items()}


@np.errstate(all="ignore")
def _values_in(posterior: Posterior, record: Record, with_means: bool, remarks: list[str]) -> Arrays:
    model, columns = posterior.model, Arrays()
    true = {variable: true_mean(posterior, variable) for variable in model.observed}
    for variable in model.censored:
        columns |= zip((f"{stem}_expected" for stem in stems(record, variable)), true[variable])
    for variable in model.observed if with_means else ():
        means = fitted_mean(posterior, variable)
        if np.isnan(totals_of(posterior, variable)).any():
            remarks.append(f"a row with no counts of {variable.name} has no total, so its fitted values are empty.")
        elif np.isnan(means).all() and has_its_past(posterior, variable).any():
            remarks.append(f"{variable.name} has no mean that could be found, so its fitted values are empty.")
        columns |= fitted_columns(record, variable, means, true[variable])
    if with_means and model.is_series:
        columns |= from_the_past(posterior, record, remarks)
        for name, column in Forecasts(posterior, record, remarks).columns():
            columns[name] = np.where(np.isnan(exact := columns.get(name, column)), column, exact)
    return columns


def _prior_means(fitted: FittedModel, rows: Block) -> Iterator[Named]:
    """Yields the means given the covariates alone, where the outcomes make a difference."""
    model = fitted.model
    if not model.latents or model.flat or any(variable.name in model.looked_back_at for variable in model.observed):
        return
    unseen = with_cells(rows, {v.name: np.nan * rows[v.name] for v in model.observed})
    unseen = without(unseen, [SLOT + grouping.name for grouping in model.groupings])
    unseen = with_cells(unseen, table_slot(fitted.record, rows))
    with suppress(ModelError):
        for variable in (v for v in model.observed if v.levels is None and not v.has_total):
            names = (f"{stem}_prior_mean" for stem in stems(fitted.record, variable))
            yield from zip(names, outcome_means(fitted, unseen, variable))


def undetermined_rows(fitted: FittedModel, rows: Block, notices: Notices) -> np.ndarray:
    """Marks the rows whose means the fit does not determine, and counts them for a notice."""
    is_open = _is_undetermined(fitted, rows) if fitted.record.flat else np.zeros(len(rows), bool)
    notices.undetermined += int(is_open.sum())
    return is_open


@np.errstate(all="ignore")
def _is_undetermined(fitted: FittedModel, rows: Block) -> np.ndarray:
    """Marks the rows whose means change along a line in which the fit's likelihood does not.

    A move of the same size that is not along that line shows how large a real change is.
    """
    rows, params = without(rows, [name for name in rows.cells if name.startswith(SLOT)]), fitted.record.params
    rng = np.random.default_rng(0)

    def means(move: Params) -> np.ndarray:
        moved = fitted.under({name: params[name] + move[name] for name in params})
        return np.vstack([outcome_means(moved, rows, v).reshape(-1, len(rows)) for v in fitted.model.observed])

    here, line = means(dict.fromkeys(params, np.zeros(()))), fitted.record.flat
    change = np.abs(means(line) - here)
    if not (is_changed := change > 1e-9 * np.abs(here)).any():
        return is_changed.any(0)
    usual = np.abs(means({name: move * rng.uniform(0, 2, move.shape) for name, move in line.items()}) - here)
    return (is_changed & (change > 1e-3 * np.fmax.reduce(usual, 1, keepdims=True))).any(0)
