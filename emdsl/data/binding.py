"""A table bound to a model: the columns chosen, the levels and sizes found, the rows encoded."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emdsl.data import levels as labelling
from emdsl.data.columns import GROUP, WEIGHT, Assignment, Choices, assign, wanted_names
from emdsl.data.encoding import Encoder
from emdsl.data.layout import Options
from emdsl.data.table import Table, from_arrays, from_frame
from emdsl.engine.datasets import Dataset, InMemory, Spooled, joined, merged, take
from emdsl.errors import DataError, plural, quote
from emdsl.model.ir import Model
from emdsl.runtime.blocks import Block, in_groups

MAX_CELLS_IN_MEMORY = 20_000_000  # a file with more is streamed


@dataclass(frozen=True)
class File:
    """A path or a pattern, with what the user has said about how to read it."""

    path: str
    options: Options = Options()
    case: str | None = None  # for labels that differ only in letter case: keep or fold
    scheduler: str | None = None


@dataclass
class Tally:
    """What a reading of all the rows finds out."""

    rows: int = 0
    weight: float = 0
    empty: int = 0
    missing: dict[str, np.ndarray] = field(default_factory=dict)  # cells, in each column of each variable

    def count(self, rows: Block, model: Model) -> None:
        self.rows += len(rows[WEIGHT])
        self.weight += float(rows[WEIGHT].sum())
        for variable in (variable for variable in model.observed if np.isnan(rows[variable.name].sum())):
            gaps = np.isnan(np.atleast_2d(rows[variable.name])).sum(1)
            self.missing[variable.name] = self.missing.get(variable.name, 0) + gaps

    def __add__(self, other: "Tally") -> "Tally":
        missing = {name: self.missing.get(name, 0) + other.missing.get(name, 0) for name in self.missing | other.missing}
        return Tally(self.rows + other.rows, self.weight + other.weight, self.empty + other.empty, missing)


@dataclass(frozen=True)
class Bound:
    encoder: Encoder
    set_aside: list[str]
    notes: list[str]
    data: Dataset
    tally: Tally
    n: float

    @property
    def columns(self) -> dict[str, list[str]]:
        return {name: [self.encoder.names[p] for p in own] for name, own in self.encoder.positions.items()}


def open_table(data: Any, wanted: set[str]) -> Table:
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        data = File(os.fspath(data))
    if isinstance(data, File):
        from emdsl.data import files  # Arrow is not needed for arrays

        return files.read(data.path, data.options, wanted)
    if isinstance(data, Mapping):
        return from_arrays(data)
    if hasattr(data, "collect"):
        data = data.collect()
    if hasattr(data, "columns"):
        return from_frame(data)
    return from_arrays({str(getattr(data, "name", None) or ""): data})


def encoder_for(model: Model, table: Table, assignment: Assignment, seen: labelling.Seen, case: str | None) -> Encoder:
    encoder = Encoder(model, table.title, table.names, table.decimal, assignment.positions, {}, {}, case == "fold")
    levels, sizes = labelling.levels_and_sizes(encoder, seen, case)
    return replace(encoder, levels=levels, sizes=sizes)


def usable_rows(encoder: Encoder, table: Table, tally: Tally, merge: bool) -> Iterator[Block]:
    """Without the rows that say nothing: those that are wholly empty, or have a weight of zero."""
    for batch in table.batches(encoder.used):
        rows, empty = encoder(batch)
        useless = empty | (rows[WEIGHT] == 0)
        if encoder.model.chain and not encoder.model.group:
            useless = np.zeros_like(empty)
        tally.empty += int((empty & useless).sum())
        rows = take(rows, np.flatnonzero(~useless)) if useless.any() else rows
        if len(rows[WEIGHT]):
            tally.count(rows, encoder.model)
            yield merged(rows) if merge else rows


def bind(model: Model, data: Any, choices: Choices, weights: str | None) -> Bound:
    if weights and model.chain:
        raise DataError("the rows of a Markov chain are steps in order, so they cannot have weights")
    table = open_table(data, wanted_names(model, choices, weights))
    assignment = assign(model, table, choices, weights)
    seen = labelling.labels_in(table, labelling.label_positions(model, assignment.positions))
    encoder, tally = encoder_for(model, table, assignment, seen, getattr(data, "case", None)), Tally()
    independent = not (model.group or model.chain)
    batches = usable_rows(encoder, table, tally, independent)
    dataset: Dataset
    if independent and table.cells * len(encoder.used) / len(table.names) > MAX_CELLS_IN_MEMORY:
        dataset = Spooled(batches)
        return finished(encoder, table, assignment, dataset, tally)
    parts = list(batches)
    if not parts:
        raise DataError(f"{table.title} has no rows with anything in them")
    rows = joined(parts)
    if independent:
        return finished(encoder, table, assignment, InMemory(merged(rows) if len(parts) > 1 else rows), tally)
    if not model.group:
        rows = _without_empty_ends(model, rows, tally)
    rows = grouped(encoder, rows)
    return finished(encoder, table, assignment, InMemory(rows), tally, float(rows["#first"].sum()) if model.group else None)


def _without_empty_ends(model: Model, rows: Block, tally: Tally) -> Block:
    """Blank lines at the end of a file are no steps of its chain."""
    filled = np.logical_or.reduce([~np.isnan(np.atleast_2d(rows[v.name])).all(0) for v in model.read])
    rows = {name: array[..., : len(filled) - filled[::-1].argmax()] for name, array in rows.items()}
    tally.rows, tally.weight, tally.missing = 0, 0, {}
    tally.count(rows, model)
    return rows


def grouped(encoder: Encoder, rows: Block) -> Block:
    """With each group's rows together, and "#first" marking where one begins."""
    model, rows = encoder.model, dict(rows)
    if not model.group:
        return rows | {"#first": np.arange(len(rows[WEIGHT])) == 0} if model.chain else rows
    labels, numbers = rows.pop(GROUP), {}
    codes = np.array([numbers.setdefault(label, len(numbers)) for label in labels.tolist()])
    rows = {name: np.ascontiguousarray(array) for name, array in in_groups(rows | {GROUP: codes}, codes).items()}
    codes = rows.pop(GROUP)
    shared = {ref.array.name for v in model.latents if v.group and not v.is_chain for ref in v.inputs if ref.array.role == "data"}
    for name in sorted(shared):
        table = np.atleast_2d(rows[name])
        for column, row in np.argwhere((table[:, 1:] != table[:, :-1]) & ~rows["#first"][1:])[:1]:
            where = f"{encoder.title}: the column {quote(encoder.names[encoder.positions[name][column]])}"
            cause = f"changes within {model.group} {quote(list(numbers)[codes[row]])}"
            raise DataError(f"{where} {cause}, but a latent that is drawn once per {model.group} depends on it")
    return rows


def finished(encoder: Encoder, table: Table, assignment: Assignment, data: Dataset, tally: Tally, n: float | None = None) -> Bound:
    if not tally.rows:
        raise DataError(f"{table.title} has no rows with anything in them")
    for name, gaps in tally.missing.items():
        for position in np.array(encoder.positions[name])[gaps == tally.rows]:
            raise DataError(f"{table.title}: the column {quote(table.names[position])} is empty")
    notes = [*table.notes, *[f"{plural(tally.empty, 'empty row')} skipped"] * bool(tally.empty)]
    notes += ["the comma was read as the decimal mark"] * (table.decimal == ",")
    notes += [f"{plural(gaps.sum(), 'cell')} of {name} missing, and taken as missing at random" for name, gaps in tally.missing.items()]
    return Bound(encoder, assignment.set_aside, notes, data, tally, tally.weight if n is None else n)
