"""Posteriors for new rows, under a fit."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from emdsl.codegen.compiler import Compiler
from emdsl.data.binding import encoded
from emdsl.data.columns.assignment import GROUP
from emdsl.data.columns.request import Choices
from emdsl.data.encoding.encoder import Encoder
from emdsl.data.encoding.tally import Tally
from emdsl.data.groups.grouping import grouped, has_group, is_observed
from emdsl.data.output.columns import Columns, unused_name
from emdsl.data.output.parts import Part, repeated
from emdsl.data.tables import cells, missing
from emdsl.data.tables.table import Batch, Table
from emdsl.errors import DataError, ModelError, listing, plural
from emdsl.fit.engine.integration import Quadrature
from emdsl.fit.engine.problem import Problem
from emdsl.fit.linking import link
from emdsl.fit.record import Record
from emdsl.language.model.ir import Variable
from emdsl.predict import forecast, impossible
from emdsl.predict.columns import NEED_THE_OUTCOME, Named, fitted_columns, latent_columns, stems
from emdsl.predict.filtering import from_the_past
from emdsl.predict.fitted import fitted_mean, has_its_past, true_mean
from emdsl.predict.intervals import Intervals
from emdsl.predict.posterior import Posterior
from emdsl.predict.reading import observed_classes, reader
from emdsl.rows.blocks import Arrays, Block, blocks_of
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import end_to_end, joined, shared_out, take, with_cells

FINE = 25  # nodes around each mode


def _blank(column: np.ndarray) -> Any:
    return np.nan if column.dtype.kind == "f" else None


class Predictor:
    """`fitted` adds fitted values. `ahead` adds that many steps to each series."""

    def __init__(self, compiler: Compiler, record: Record, *, fitted: bool = False, ahead: int = 0) -> None:
        self.compiler, self.model, self.record = compiler, compiler.model, record
        self.is_fitted, self.ahead, self.remarks = fitted or bool(ahead), ahead, list[str]()
        self.done, self.impossible, self.culprits, self.tally = 0, list[int](), list[str](), Tally()
        forecast.check(self.model, ahead)

    @property
    def notices(self) -> list[str]:
        """What a user should be told of the rows so far."""
        notices = [impossible.notice(self.impossible, self.culprits)] if self.impossible else []
        if count := self.tally.incomplete:
            fate = "taken as gaps" if self.model.is_series else "left without a prediction"
            notices.append(f"{plural(count, 'row')} with a missing covariate, or a label that was not fitted, {fate}.")
        return notices + list(dict.fromkeys(self.remarks))

    def parts(self, data: Any, keep: bool = True, chosen: Choices | None = None) -> Iterator[Part]:
        """Yields a row for each of the table's, with `keep` after its own columns. Groups need all rows at once."""
        outcomes = [v.name for v in self.model.observed if self.is_fitted and not v.has_total]
        table, encoder = reader(self.model, self.record, data, list(self.model.read), optional=outcomes, columns=chosen)
        self.remarks += table.doubts
        absent = [name for name in outcomes if name not in encoder.positions]
        if absent:
            self.remarks.append(f"{table.title} has no column for {listing(absent)}, which is predicted without it.")
        batches = table.batches(range(len(table.names)) if keep else encoder.used)
        runs = filter(None, [list(batches)]) if self.model.ties_rows else ([batch] for batch in batches)
        for run in runs:
            blocks, voids = zip(*(encoded(encoder, batch, self.tally) for batch in run))
            rows, later = forecast.continued(self.model, joined(blocks), self.ahead)
            columns = self._predicted(encoder, rows, np.concatenate(voids))
            parts = [repeated(table, batch, encoder) if keep else Part() for batch in run]
            spacers = [self._spacers(table, batch) for batch in run]
            if self.ahead:
                times = table.later(later, forecast.steps(len(later), later, self.ahead))
                parts.append(forecast.blank_rows(parts, later, encoder.positions.get(GROUP), times))
                spacers.append(np.zeros(len(later), bool))
                columns = Columns({forecast.STEP: forecast.steps(len(rows), later, self.ahead)} | columns)
            for part, skipped, end in zip(parts, spacers, np.cumsum(list(map(len, spacers)))):
                for name, column in columns.items():
                    part[unused_name(name, part)] = column[end - len(skipped) : end]
                yield part.without(skipped)
        if not self.done:
            raise DataError(f"{table.title} has no rows")
        self.remarks += missing.doubts(self.tally.extremes, table.title, encoder.na)

    def _spacers(self, table: Table, batch: Batch) -> np.ndarray:
        """A blank row in a sheet is no row, unless it is a step of a series, or the gap in a single column."""
        if not table.is_sheet or len(table.names) == 1 or self.model.is_series and not self.model.group:
            return np.zeros(len(batch), bool)
        return cells.blank_rows(batch.columns.values())

    def _predicted(self, encoder: Encoder, rows: Block, void: np.ndarray) -> Columns:
        model, count = self.model, len(rows)
        if model.is_series:
            is_usable = has_group(rows)
        elif model.group or len(model.read) > len(model.observed):
            is_usable = ~void
        else:
            is_usable = np.ones(count, bool)  # with nothing observed, the posterior is the prior
        rows = with_cells(rows, {v.name: np.nan_to_num(rows[v.name]) for v in model.observed if v.has_total})
        rows = take(replace(rows, place=np.arange(count)), np.flatnonzero(is_usable))
        if is_usable.any():
            rows = grouped(model, rows, encoder.columns, encoder.drop_incomplete, is_predicted=True)
        places = rows.place
        assert places is not None
        posteriors = self._all_of(rows, places) if len(places) else self._all_of(self._stand_in(), None)
        self.done += count
        result = Columns()
        for name, values in posteriors.items():
            result[name] = np.full(count, _blank(values)) if len(places) < count else np.empty_like(values)
            result[name][places] = values[: len(places)]
        absent = [v for v in model.observed if v.name not in encoder.positions]
        for name in (f"{stem}_{kind}" for v in absent for stem in stems(self.record, v) for kind in NEED_THE_OUTCOME):
            result.pop(name, None)
        return result

    def with_values(self, rows: Block) -> Columns:
        """Returns the posteriors of rows that have been grouped, and their fitted values."""
        return Predictor(self.compiler, self.record, fitted=True)._all_of(rows, None)

    def _all_of(self, rows: Block, places: np.ndarray | None) -> Columns:
        columns = self.posteriors(rows)
        *_, last = columns
        is_impossible = np.isneginf(columns[last]) & (places is not None)
        if places is not None and is_impossible.any():
            self.culprits = self.culprits or impossible.culprits(self.compiler, self.record, rows, is_impossible)
            self.impossible += (self.done + places[is_impossible]).tolist()
            if self.model.is_series:  # the other steps are smoothed as if these were gaps
                gaps = {v.name: np.where(is_impossible, np.nan, rows[v.name]) for v in self.model.observed}
                with suppress(ModelError):
                    columns, rows = self.posteriors(with_cells(rows, gaps)), with_cells(rows, gaps)
        for name, column in self._values(rows) if self.is_fitted or self.model.censored else ():
            columns[unused_name(name, columns)] = column
        for name, column in columns.items() if is_impossible.any() else ():
            columns[name] = np.where(is_impossible, -np.inf if name == last else _blank(column), column)
        return columns

    def _values(self, rows: Block) -> Iterator[Named]:
        """Yields the true values behind censored ones, and the fitted values if they are wanted."""
        parts = [(len(part.rows), self._values_in(part)) for part in self.in_blocks(rows, is_fine=True)]
        for name in dict.fromkeys(name for _, columns in parts for name in columns):
            yield name, np.concatenate([columns.get(name, np.full(count, np.nan)) for count, columns in parts])
        yield from self._prior_means(rows) if self.is_fitted else ()

    @np.errstate(all="ignore")
    def _values_in(self, posterior: Posterior) -> Arrays:
        model, record, columns = self.model, self.record, Arrays()
        true = {variable: true_mean(posterior, variable) for variable in model.observed}
        for variable in model.censored:
            columns |= zip((f"{stem}_expected" for stem in stems(record, variable)), true[variable])
        for variable in model.observed if self.is_fitted else ():
            means = fitted_mean(posterior, variable)
            if np.isnan(means).all() and has_its_past(posterior, variable).any():
                self.remarks.append(f"{variable.name} has no mean that could be found, so its fitted values are empty.")
            columns |= fitted_columns(record, variable, means, true[variable])
        if self.is_fitted and model.is_series:
            columns |= from_the_past(posterior, record, self.remarks)
            for name, column in Intervals(posterior, record, self.remarks).columns():
                columns[name] = np.where(np.isnan(exact := columns.get(name, column)), column, exact)
        return columns

    def _prior_means(self, rows: Block) -> Iterator[Named]:
        """Yields the means given the covariates alone, where the outcomes make a difference."""
        model = self.model
        if not model.latents or any(variable.name in model.looked_back_at for variable in model.observed):
            return
        unseen = with_cells(rows, {v.name: np.nan * rows[v.name] for v in model.observed})
        with suppress(ModelError):
            for variable in (v for v in model.observed if v.levels is None and not v.has_total):
                names = (f"{stem}_prior_mean" for stem in stems(self.record, variable))
                yield from zip(names, self.means(unseen, variable))

    def means(self, rows: Block, variable: Variable) -> np.ndarray:
        """Returns one outcome's fitted values."""
        return np.concatenate([fitted_mean(part, variable) for part in self.in_blocks(rows, is_fine=True)], -1)

    def _stand_in(self) -> Block:
        """Returns a row that shows which columns there would be, for where no row can be predicted."""
        model = self.model
        cells = {v.name: np.ones((len(self.record.columns[v.name]), 1) if v.axis else 1) for v in model.read}
        cells |= {end.name: np.ones(1) for variable in model.censored for end in variable.ends}
        return Block(cells=cells, weight=np.ones(1), first=np.ones(1, bool) if model.ties_rows else None)

    def _missing(self, rows: Block) -> set[str]:
        gapped = {v.name for v in self.model.observed if np.isnan(rows[v.name]).any()}
        return gapped | {v.name for v in observed_classes(self.model)}

    def problem(self, rows: Block) -> Problem:
        program = link(self.compiler.given(self._missing(rows)), self.record.linked_sizes, self.record.levels)
        return Problem(program, InMemory(rows))

    def in_blocks(self, rows: Block, *, is_fine: bool = False, to_draw: bool = False) -> Iterator[Posterior]:
        """Yields the posterior of each block of the rows. A mean of a function needs more nodes than a fit did."""
        compiled = self.compiler.posterior(self._missing(rows), shares_nodes=not to_draw)
        program = link(compiled, self.record.linked_sizes, self.record.levels)
        while is_fine and isinstance(rule := program.integration, Quadrature) and rule.nodes < FINE * rule.modes:
            program = program.model.with_rule(rule.level + 1, rule.modes)
        for block in blocks_of(rows, program.block_rows):
            yield Posterior(compiled.derivation, program, self.record.params, block)

    def posteriors(self, rows: Block) -> Columns:
        """Returns the columns of each latent, and the log-likelihood last."""
        model, record = self.model, self.record
        logliks, parts = zip(*((part.logliks, latent_columns(part, record)) for part in self.in_blocks(rows)))
        among = is_observed(model, rows) if model.is_series or model.is_crossed else None
        marked = impossible.marked(self.compiler, record, rows, np.concatenate(logliks))
        columns = Columns(end_to_end(parts))
        columns[unused_name("loglik", columns)] = shared_out(rows, marked, among)
        return columns
