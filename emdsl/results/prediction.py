"""Posteriors for new rows, under a fit."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from emdsl.compiler import Compiled, Compiler
from emdsl.data import cells
from emdsl.data.binding import encoded
from emdsl.data.columns import assign, find
from emdsl.data.encoding import Encoder
from emdsl.data.groups import grouped, has_group
from emdsl.data.sources.opening import Input, open_table
from emdsl.data.table import Batch, Table
from emdsl.derive import marginals
from emdsl.derive.elimination.chain import PATH
from emdsl.derive.joint import Class
from emdsl.engine.datasets import InMemory
from emdsl.engine.problem import Problem
from emdsl.engine.rows import by_row, joined, shared_out, take, with_cells
from emdsl.errors import DataError, ModelError, plural
from emdsl.linker import link
from emdsl.model.ir import Model, Variable
from emdsl.results import impossible
from emdsl.results.labels import class_names
from emdsl.results.parts import Part, repeated
from emdsl.results.record import Record
from emdsl.results.tables import Columns, unused_name
from emdsl.runtime.blocks import Arrays, Block


def observed_classes(model: Model) -> list[Variable]:
    return [v for v in model.observed if v.levels is not None and not v.axis and model.children(v)]


def reader(
    model: Model,
    record: Record,
    data: Any,
    variables: list[Variable],
    needs_groups: bool = True,
    with_weights: bool = False,
) -> tuple[Table, Encoder]:
    """For these variables, with the fit's columns matched by name, and the fit's levels."""
    names = {variable.name: record.columns[variable.name] for variable in variables}
    names |= {model.group: [record.data["groups"]]} if model.group else {}
    source = Input.of(data)
    table = open_table(source, {name.casefold() for own in names.values() for name in own})
    optional = [variable.name for variable in observed_classes(model)] + ([] if needs_groups else [model.group])
    names = {name: own for name, own in names.items() if name not in optional or _has(table, name, own[:1])}
    weights = record.data["weights"] if model.group or with_weights else None
    positions = assign(
        [variable for variable in variables if variable.name in names],
        model.group if model.group in names else None,
        table,
        _choices(table, record, names),
        weights if weights and find(table, weights) is not None else None,
    ).positions
    for name, own in positions.items():
        if name in record.columns and len(own) != len(record.columns[name]):
            raise DataError(
                f"{name} was fitted to {plural(len(record.columns[name]), 'column')}, "
                f"but {table.title} gives it {len(own)}"
            )
    encoder = Encoder.of(model, table, positions, fold_case="fold" in (record.data["case"], source.case))
    return table, replace(encoder, levels=record.levels, sizes=record.sizes)


def _has(table: Table, name: str, columns: list[str]) -> bool:
    return name in table.owners or all(find(table, column) is not None for column in columns)


def _choices(table: Table, record: Record, names: dict[str, list[str]]) -> dict[str, list[str]]:
    """Where either table had no header, and the names do not match, the columns are found as for a fit."""
    has_all = all(find(table, column) is not None for own in names.values() for column in own)
    is_by_name = has_all or table.has_header and record.data["has_header"]
    return {name: own for name, own in names.items() if is_by_name and name not in table.owners}


def responsibilities(posteriors: Mapping[str, np.ndarray], name: str, first: int) -> np.ndarray:
    """A class's columns z_1, z_2, ... of a prediction, as [K, rows]."""
    keys = (f"{name}_{value}" for value in itertools.count(first))
    return np.array([posteriors[key] for key in itertools.takewhile(posteriors.__contains__, keys)])


def _blank(column: np.ndarray) -> Any:
    return np.nan if column.dtype.kind == "f" else None


class Predictor:
    def __init__(self, compiler: Compiler, record: Record) -> None:
        self.compiler, self.model, self.record = compiler, compiler.model, record
        self.done, self.impossible, self.culprits = 0, list[int](), list[str]()

    @property
    def notices(self) -> list[str]:
        """About the rows so far."""
        return [impossible.notice(len(self.impossible), min(self.impossible), self.culprits)] if self.impossible else []

    def parts(self, data: Any, keep: bool = True) -> Iterator[Part]:
        """One row for each of the table's; with `keep`, after its own columns. Groups need all their rows at once."""
        table, encoder = reader(self.model, self.record, data, list(self.model.read))
        batches = table.batches(range(len(table.names)) if keep else encoder.used)
        runs = filter(None, [list(batches)]) if self.model.ties_rows else ([batch] for batch in batches)
        for run in runs:
            posteriors, start = self._predicted(encoder, run), 0
            for batch in run:
                part = repeated(table, batch, encoder) if keep else Part()
                for name, column in posteriors.items():
                    part[unused_name(name, part)] = column[start : start + len(batch)]
                start += len(batch)
                yield part.without(self._spacers(table, batch))
        if not self.done:
            raise DataError(f"{table.title} has no rows")

    def _spacers(self, table: Table, batch: Batch) -> np.ndarray:
        """A blank row in a sheet is no row, unless it is a step of a series, or the gap in a single column."""
        if not table.is_sheet or len(table.names) == 1 or self.model.chain and not self.model.group:
            return np.zeros(len(batch), bool)
        return cells.blank_rows(batch.columns.values())

    def _predicted(self, encoder: Encoder, batches: list[Batch]) -> Columns:
        model, (blocks, voids) = self.model, zip(*(encoded(encoder, batch) for batch in batches))
        rows, count = joined(blocks), sum(map(len, batches))
        if model.chain:
            is_usable = has_group(rows)
        elif model.group or len(model.read) > len(model.observed):
            is_usable = ~np.concatenate(voids)
        else:
            is_usable = np.ones(count, bool)  # with nothing observed, the posterior is the prior
        rows = take(replace(rows, place=np.arange(count)), np.flatnonzero(is_usable))
        rows = grouped(model, rows, encoder.columns) if is_usable.any() else rows
        places = rows.place
        assert places is not None
        posteriors = self.posteriors(rows if len(places) else self._stand_in())
        if len(places) and (is_impossible := np.isneginf(list(posteriors.values())[-1])).any():
            self.impossible += (self.done + places[is_impossible]).tolist()
            posteriors = self._without_impossible(rows, posteriors, is_impossible)
        self.done += count
        result = Columns()
        for name, values in posteriors.items():
            result[name] = np.full(count, _blank(values)) if len(places) < count else np.empty_like(values)
            result[name][places] = values[: len(places)]
        return result

    def _stand_in(self) -> Block:
        """Where no row can be predicted, this one shows which columns there would be."""
        model = self.model
        cells = {v.name: np.ones((len(self.record.columns[v.name]), 1) if v.axis else 1) for v in model.read}
        return Block(cells=cells, weight=np.ones(1), first=np.ones(1, bool) if model.ties_rows else None)

    def _without_impossible(self, rows: Block, posteriors: Columns, is_impossible: np.ndarray) -> Columns:
        if len(self.impossible) == is_impossible.sum():
            self.culprits = impossible.culprits(self.compiler, self.record, rows, is_impossible)
        *latents, last = posteriors
        if self.model.chain:  # the other steps are smoothed as if these were gaps
            gaps = {v.name: np.where(is_impossible, np.nan, rows[v.name]) for v in self.model.observed}
            with suppress(ModelError):
                posteriors = self.posteriors(with_cells(rows, gaps))
        columns = Columns({last: np.where(is_impossible, -np.inf, posteriors[last])})
        blanked = {n: np.where(is_impossible, _blank(posteriors[n]), posteriors[n]) for n in latents}
        return Columns(blanked | columns)

    def _compiled(self, rows: Block) -> Compiled:
        missing = {v.name for v in self.model.observed if np.isnan(rows[v.name]).any()}
        return self.compiler.given(missing | {v.name for v in observed_classes(self.model)})

    def problem(self, rows: Block) -> Problem:
        return Problem(link(self._compiled(rows), self.record.sizes, self.record.levels), InMemory(rows))

    def posteriors(self, rows: Block) -> Columns:
        model, record, derivation = self.model, self.record, self._compiled(rows).derivation
        with np.errstate(all="ignore"):
            latents = self.problem(rows).latents(record.params, rows)
        logliks = shared_out(rows, impossible.marked(self.compiler, record, rows, latents.logliks))
        found = {key: by_row(rows, own) for key, own in latents.posteriors.items()}

        columns = Columns()
        for variable in [*model.latents, *observed_classes(model)]:
            for name, column in self._columns_of(variable, derivation.joint.classes, found):
                columns[unused_name(name, columns)] = column
        columns[unused_name("loglik", columns)] = logliks
        return columns

    def _columns_of(
        self, variable: Variable, classes: Sequence[Class], found: Arrays
    ) -> Iterator[tuple[str, np.ndarray]]:
        """A continuous latent's mean; or a class's most probable value, and then the posterior of each."""
        if not variable.states:
            for d, line in enumerate(np.atleast_2d(found[variable.name]), 1):
                yield f"{variable.name}_{d}" if variable.axis else variable.name, line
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
