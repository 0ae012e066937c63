"""Posteriors for new rows, under a fit."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from emdsl.codegen.compiler import Compiled, Compiler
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
from emdsl.derive import marginals
from emdsl.derive.elimination.chain import PATH
from emdsl.derive.joint import Class
from emdsl.errors import DataError, ModelError, listing, plural
from emdsl.fit.engine.problem import Problem
from emdsl.fit.linking import link
from emdsl.fit.record import Record
from emdsl.language.model.ir import Variable
from emdsl.predict import forecast, impossible
from emdsl.predict.fitted import NEED_THE_OUTCOME, Fitted, stems
from emdsl.predict.labels import class_names
from emdsl.predict.paths import Paths
from emdsl.predict.posteriors import by_rows, deviation
from emdsl.predict.reading import observed_classes, reader
from emdsl.rows.blocks import Arrays, Block
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import joined, shared_out, take, with_cells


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
        """About the rows so far."""
        found = (
            [impossible.notice(len(self.impossible), min(self.impossible), self.culprits)] if self.impossible else []
        )
        if count := self.tally.incomplete:
            fate = "taken as gaps" if self.model.is_series else "left without a prediction"
            found.append(f"{plural(count, 'row')} with a missing covariate, or a label that was not fitted, {fate}.")
        return found + list(dict.fromkeys(self.remarks))

    def parts(self, data: Any, keep: bool = True, chosen: Choices | None = None) -> Iterator[Part]:
        """One row for each of the table's; with `keep`, after its own columns. Groups need all their rows at once."""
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
        """The posteriors of rows that have been grouped, and their fitted values."""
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
        for name, column in self._values(rows, Columns(columns)) if self.is_fitted or self.model.censored else ():
            columns[unused_name(name, columns)] = column
        for name, column in columns.items() if is_impossible.any() else ():
            columns[name] = np.where(is_impossible, -np.inf if name == last else _blank(column), column)
        return columns

    def _values(self, rows: Block, posteriors: Columns) -> Iterator[tuple[str, np.ndarray]]:
        fitted = self.fitted(rows)
        for variable in self.model.censored:
            yield from zip((f"{stem}_expected" for stem in stems(self.record, variable)), fitted.expected(variable))
        if self.is_fitted:
            columns, paths = dict(fitted.columns()), Paths(self.model, self.record, rows, posteriors)
            for name, drawn in paths.columns() if self.model.is_series and not fitted.has_intervals else ():
                columns[name] = np.where(np.isnan(exact := columns.get(name, drawn)), drawn, exact)
            yield from (*columns.items(), *self._prior_means(rows))
            self.remarks += paths.notices
        self.remarks += fitted.notices

    def _prior_means(self, rows: Block) -> Iterator[tuple[str, np.ndarray]]:
        """Given the covariates alone, where the outcomes make a difference."""
        unseen = with_cells(rows, {v.name: np.nan * rows[v.name] for v in self.model.observed})
        with suppress(ModelError):
            for variable in self.model.observed if self.model.latents and not self._looks_back else ():
                if variable.levels is None and not variable.has_total:
                    names = (f"{stem}_prior_mean" for stem in stems(self.record, variable))
                    yield from zip(names, self.fitted(unseen).mean(variable))

    @property
    def _looks_back(self) -> bool:
        return any(variable.name in self.model.looked_back_at for variable in self.model.observed)

    def fitted(self, rows: Block) -> Fitted:
        return Fitted(self._compiled(rows), self.record, rows)

    def _stand_in(self) -> Block:
        """Where no row can be predicted, this one shows which columns there would be."""
        model = self.model
        cells = {v.name: np.ones((len(self.record.columns[v.name]), 1) if v.axis else 1) for v in model.read}
        cells |= {end.name: np.ones(1) for variable in model.censored for end in variable.ends}
        return Block(cells=cells, weight=np.ones(1), first=np.ones(1, bool) if model.ties_rows else None)

    def _compiled(self, rows: Block) -> Compiled:
        missing = {v.name for v in self.model.observed if np.isnan(rows[v.name]).any()}
        return self.compiler.given(missing | {v.name for v in observed_classes(self.model)})

    def problem(self, rows: Block) -> Problem:
        return Problem(link(self._compiled(rows), self.record.linked_sizes, self.record.levels), InMemory(rows))

    def posteriors(self, rows: Block) -> Columns:
        model, record, derivation = self.model, self.record, self._compiled(rows).derivation
        with np.errstate(all="ignore"):
            latents = self.problem(rows).latents(record.params, rows)
        among = is_observed(model, rows) if model.is_series or model.is_crossed else None
        logliks = shared_out(rows, impossible.marked(self.compiler, record, rows, latents.logliks), among)
        found = by_rows(derivation, rows, latents.posteriors)

        columns = Columns()
        for variable in [*model.latents, *observed_classes(model)]:
            for name, column in self._columns_of(variable, derivation.joint.classes, found):
                columns[unused_name(name, columns)] = column
        columns[unused_name("loglik", columns)] = logliks
        return columns

    def _columns_of(
        self, variable: Variable, classes: Sequence[Class], found: Arrays
    ) -> Iterator[tuple[str, np.ndarray]]:
        """A continuous latent's mean and any deviation; or a class's likeliest value, and the shares."""
        if not variable.states:
            for d, line in enumerate(np.atleast_2d(found[variable.name]), 1):
                yield f"{variable.name}_{d}" if variable.axis else variable.name, line
            if (spread := deviation(found, variable.name)) is not None:
                for d, line in enumerate(np.atleast_2d(spread), 1):
                    yield f"{variable.name}_{d}_sd" if variable.axis else f"{variable.name}_sd", line
            return
        for key in (marginals.key(own) for own in classes if own.variable is variable):
            table, stem = found[key], key.replace("[", "_").rstrip("]")
            values = shown = np.arange(len(table)) + variable.states[0]
            if variable.kind == "observed":
                shown = np.array(class_names(variable, len(table), self.record), object)
            for d, own in enumerate(table.swapaxes(0, 1) if table.ndim == 3 else [table], 1):
                name = f"{stem}_{d}" if table.ndim == 3 else stem
                yield name, shown[(found[PATH] if variable.is_chain else own).argmax(0)]
                yield from ((f"{name}_{value}", line) for value, line in zip(values, own))
