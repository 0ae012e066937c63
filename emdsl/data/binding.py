"""A table bound to a model: the columns chosen, the levels and sizes found, the rows encoded."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emdsl.data import levels as labelling
from emdsl.data.columns import GROUP, WEIGHT, Assignment, Choices, assign, wanted_names
from emdsl.data.encoding import Encoder
from emdsl.data.layout import Options
from emdsl.data.table import Table, from_arrays, from_frame, with_column
from emdsl.engine.datasets import Dataset, InMemory, Spooled, joined, merged, take
from emdsl.errors import DataError, plural, quote
from emdsl.model.ir import Model
from emdsl.runtime.blocks import Block, in_groups

MAX_CELLS_IN_MEMORY = 10_000_000  # a file with more is streamed
Progress = Callable[[str], None] | None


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
    missing: dict[str, Any] = field(default_factory=dict)  # cells, in each column of each variable
    groups: int = 0  # with something observed
    seen: int = 0  # rows with something observed, where they are not independent

    def count(self, rows: Block, model: Model) -> None:
        self.rows += len(rows[WEIGHT])
        self.weight += float(rows[WEIGHT].sum())
        for variable in (variable for variable in model.observed if np.isnan(rows[variable.name].sum())):
            gaps = np.isnan(np.atleast_2d(rows[variable.name])).sum(1)
            self.missing[variable.name] = self.missing.get(variable.name, 0) + gaps

    def __add__(self, other: "Tally") -> "Tally":
        missing = {
            name: self.missing.get(name, 0) + other.missing.get(name, 0) for name in self.missing | other.missing
        }
        return Tally(self.rows + other.rows, self.weight + other.weight, self.empty + other.empty, missing)


@dataclass(frozen=True)
class Bound:
    encoder: Encoder
    set_aside: list[str]
    notes: list[str]
    data: Dataset
    tally: Tally
    has_header: bool

    @property
    def n(self) -> float:
        return self.tally.groups or self.tally.weight

    @property
    def columns(self) -> dict[str, list[str]]:
        return self.encoder.columns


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
    if isinstance(data, np.ndarray) and data.dtype.names:
        return from_arrays({name: data[name] for name in data.dtype.names})
    if hasattr(data, "collect"):
        data = data.collect()
    if hasattr(data, "columns"):
        return from_frame(data)
    return from_arrays({str(getattr(data, "name", None) or ""): data})


def encoder_for(
    model: Model,
    table: Table,
    assignment: Assignment,
    seen: labelling.Seen,
    case: str | None,
    known_sizes: Mapping[Any, int] | None = None,
) -> Encoder:
    encoder = Encoder(model, table.title, table.names, table.decimal, assignment.positions, {}, {}, case == "fold")
    levels, sizes = labelling.levels_and_sizes(encoder, seen, case, known_sizes)
    return replace(encoder, levels=levels, sizes=sizes)


def usable_rows(
    encoder: Encoder, table: Table, tally: Tally, merge: bool, progress: Progress = None
) -> Iterator[Block]:
    """Without the rows that say nothing: those that are wholly empty, or have a weight of zero."""
    model = encoder.model
    for batch in table.batches(encoder.used):
        rows, empty = encoder(batch)
        rows |= {variable.name: np.full(len(batch), np.nan) for variable in model.read if variable.name not in rows}
        useless = np.zeros_like(empty) if model.chain and not model.group else empty | (rows[WEIGHT] == 0)
        tally.empty += int((empty & useless).sum())
        rows = take(rows, np.flatnonzero(~useless)) if useless.any() else rows
        if len(rows[WEIGHT]):
            tally.count(rows, model)
            yield merged(rows) if merge else rows
        if progress:
            progress(f"reading, {tally.rows:,} rows so far")


def bind(model: Model, data: Any, choices: Choices, weights: Any, progress: Progress = None) -> Bound:
    if weights is not None and model.chain:
        raise DataError("the rows of a Markov chain are steps in order, so they cannot have weights")
    table = open_table(data, wanted_names(model, choices, weights if isinstance(weights, str) else None))
    if not isinstance(weights, str | None):
        table, weights = with_column(table, "(weights)", weights), "(weights)"
    assignment = assign(model.read, model.group, table, choices, weights)
    seen = labelling.labels_in(table, labelling.label_positions(model, assignment.positions))
    encoder = encoder_for(model, table, assignment, seen, data.case if isinstance(data, File) else None)
    return finished(encoder, table, assignment, *rows_of(table, encoder, progress))


def _no_rows(encoder: Encoder) -> DataError:
    weighted = " and a weight above 0" * (WEIGHT in encoder.positions)
    return DataError(f"{encoder.title} has no rows with anything in them{weighted}")


def rows_of(table: Table, encoder: Encoder, progress: Progress = None) -> tuple[Dataset, Tally]:
    model, tally = encoder.model, Tally()
    independent = not (model.group or model.chain)
    batches = usable_rows(encoder, table, tally, independent, progress)
    if independent and table.cells * len(encoder.used) / len(table.names) > MAX_CELLS_IN_MEMORY:
        return Spooled(batches), tally
    parts = list(batches)
    if not parts:
        raise _no_rows(encoder)
    rows = joined(parts)
    if independent:
        return InMemory(merged(rows) if len(parts) > 1 else rows), tally
    if not model.group:
        rows, tally = without_empty_ends(model, rows), Tally()
        tally.count(rows, model)
    rows = grouped(model, rows, encoder.columns)
    seen = np.logical_or.reduce([~np.isnan(np.atleast_2d(rows[variable.name])).all(0) for variable in model.observed])
    tally.seen = int(seen.sum())
    tally.groups = int(np.logical_or.reduceat(seen, np.flatnonzero(rows["#first"])).sum()) if model.group else 0
    return InMemory(rows), tally


def without_empty_ends(model: Model, rows: Block) -> Block:
    """Blank lines at the end of a file are no steps of its chain."""
    filled = np.logical_or.reduce([~np.isnan(np.atleast_2d(rows[variable.name])).all(0) for variable in model.read])
    return {name: array[..., : len(filled) - filled[::-1].argmax()] for name, array in rows.items()}


def grouped(model: Model, rows: Block, columns: Mapping[str, list[str]]) -> Block:
    """With each group's rows together, and "#first" marking where one begins."""
    if not model.group:
        return rows | {"#first": np.arange(len(rows[WEIGHT])) == 0} if model.chain else rows
    numbers: dict[str, int] = {}
    codes = np.array([numbers.setdefault(label, len(numbers)) for label in rows[GROUP].tolist()])
    rows = {name: np.ascontiguousarray(array) for name, array in in_groups(rows | {GROUP: codes}, codes).items()}
    codes = rows.pop(GROUP)
    shared = {
        ref.array.name
        for v in model.latents
        if v.group and not v.is_chain
        for ref in v.inputs
        if ref.array.role == "data"
    }
    for name in sorted(shared):
        table = np.atleast_2d(rows[name])
        for column, row in np.argwhere((table[:, 1:] != table[:, :-1]) & ~rows["#first"][1:])[:1]:
            cause = (
                f"the column {quote(columns[name][column])} changes within {model.group} "
                f"{quote(list(numbers)[codes[row]])}"
            )
            raise DataError(f"{cause}, but a latent that is drawn once per {model.group} depends on it")
    return rows


def finished(encoder: Encoder, table: Table, assignment: Assignment, data: Dataset, tally: Tally) -> Bound:
    if not tally.rows:
        raise _no_rows(encoder)
    for name, gaps in tally.missing.items():
        for position in np.array(encoder.positions[name])[gaps == tally.rows]:
            raise DataError(f"{table.title}: the column {quote(table.names[position])} is empty")
    notes = [*table.notes, *[f"{plural(tally.empty, 'empty row')} skipped"] * bool(tally.empty)]
    notes += ["the comma was read as the decimal mark"] * (table.decimal == ",")
    notes += [
        f"{plural(gaps.sum(), 'cell')} of {name} missing, and taken as missing at random"
        for name, gaps in tally.missing.items()
    ]
    return Bound(encoder, assignment.set_aside, notes, data, tally, table.has_header)
