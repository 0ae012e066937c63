"""A table bound to a model: the columns chosen, the levels and sizes found, the rows encoded."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sympy import Expr

from emdsl.data import cells, levels, totals
from emdsl.data.columns import WEIGHT, Assignment, Choices, assign, wanted_names
from emdsl.data.encoding import Encoder
from emdsl.data.groups import grouped, has_group, is_observed
from emdsl.data.sources.arrays import with_column
from emdsl.data.sources.frames import is_reordered
from emdsl.data.sources.opening import Input, open_table
from emdsl.data.table import Batch, Table
from emdsl.engine.datasets import Dataset, InMemory
from emdsl.engine.rows import joined, merged, take, with_cells
from emdsl.engine.spool import Spooled
from emdsl.errors import DataError, plural, quote
from emdsl.model.ir import Model
from emdsl.runtime.blocks import Block

MAX_CELLS_IN_MEMORY = 10_000_000  # a file with more is streamed
GIVEN_WEIGHTS = "(weights)"  # the name of their column, where they came apart from the table
REORDERED = (
    "the weights have the frame's index in another order, and were matched to its rows by position. "
    "To match by index, pass weights.loc[frame.index]."
)
Progress = Callable[[str], None] | None


@dataclass
class Tally:
    """What a reading of all the rows finds out."""

    rows: int = 0
    weight: float = 0
    empty: int = 0  # rows left out, as they have no outcome
    missing: dict[str, Any] = field(default_factory=dict)  # cells, in each column of each variable
    groups: int = 0  # with something observed
    seen: int = 0  # rows with something observed, where they are not independent

    def count(self, rows: Block, model: Model) -> None:
        self.rows += len(rows)
        self.weight += float(rows.weight.sum())
        for variable in (variable for variable in model.observed if np.isnan(rows[variable.name].sum())):
            gaps = np.isnan(np.atleast_2d(rows[variable.name])).sum(1)
            self.missing[variable.name] = self.missing.get(variable.name, 0) + gaps

    def __add__(self, other: "Tally") -> "Tally":
        missing = {
            name: self.missing.get(name, 0) + other.missing.get(name, 0) for name in self.missing | other.missing
        }
        return Tally(self.rows + other.rows, self.weight + other.weight, self.empty + other.empty, missing)


@dataclass(frozen=True, kw_only=True)
class Bound:
    encoder: Encoder
    data: Dataset
    tally: Tally
    has_header: bool
    set_aside: list[str]
    notes: list[str]  # what was decided about the file
    warnings: list[str]  # what was read as it stands, and may be a mistake

    @property
    def n(self) -> float:
        return self.tally.groups or self.tally.weight

    @property
    def columns(self) -> dict[str, list[str]]:
        return self.encoder.columns


def bind(model: Model, source: Input, choices: Choices, weights: Any, progress: Progress = None) -> Bound:
    if weights is not None and model.chain:
        raise DataError("the rows of a Markov chain are steps in order, so they cannot have weights")
    table = open_table(source, wanted_names(model, choices, weights if isinstance(weights, str) else None))
    doubts = [REORDERED] if is_reordered(weights, table) else []
    if not isinstance(weights, str | None):
        table, weights = with_column(table, GIVEN_WEIGHTS, weights), GIVEN_WEIGHTS
    assignment = assign(model.read, model.group, table, choices, weights)
    seen = levels.labels_in(table, levels.label_positions(model, assignment.positions))
    encoder = encoder_for(model, table, assignment, seen, source.case)
    bound = finished(encoder, table, assignment, seen, *rows_of(table, encoder, progress))
    return replace(bound, warnings=doubts + bound.warnings)


def encoder_for(
    model: Model,
    table: Table,
    assignment: Assignment,
    seen: levels.Seen,
    case: str | None,
    known_sizes: Mapping[Expr, int] | None = None,
) -> Encoder:
    encoder = Encoder.of(model, table, assignment.positions, fold_case=case == "fold")
    found, sizes = levels.levels_and_sizes(encoder, seen, case, known_sizes)
    return replace(encoder, levels=found, sizes=sizes)


def encoded(encoder: Encoder, batch: Batch) -> tuple[Block, np.ndarray]:
    """As the encoder gives them, and a variable that has no column as missing."""
    rows, void = encoder(batch)
    lacking = [variable.name for variable in encoder.model.read if variable.name not in rows.cells]
    return with_cells(rows, {name: np.full(len(batch), np.nan) for name in lacking}), void


def usable_rows(encoder: Encoder, table: Table, tally: Tally, progress: Progress = None) -> Iterator[Block]:
    """Without the rows that say nothing: those with no outcome, unless they are steps of a chain, or with no weight."""
    model, sums = encoder.model, totals.Totals(table)
    for batch in table.batches(encoder.used):
        rows = encoded(encoder, batch)[0]
        if table.may_have_totals:
            sums.add(batch, _summable(encoder, batch, rows))
        is_filled = has_group(rows) if model.chain else is_observed(model, rows)
        tally.empty += int((~is_filled).sum())
        kept = is_filled & (rows.weight > 0)
        if kept.any():
            rows = rows if kept.all() else take(rows, np.flatnonzero(kept))
            tally.count(rows, model)
            yield rows if model.chain else merged(rows)
        if progress:
            progress(f"reading, {tally.rows:,} rows so far")
    sums.finish()


def _summable(encoder: Encoder, batch: Batch, rows: Block) -> dict[int, np.ndarray]:
    """Not the covariates: by design, visits after 1, 2, 3 and 6 months add up for every subject."""
    found: dict[int, np.ndarray] = {}
    for name in (WEIGHT, *(variable.name for variable in encoder.model.observed)):
        own = encoder.positions.get(name, [])[: totals.MAX_COLUMNS - len(found)]
        if name in encoder.levels:
            found |= {at: cells.numbers(batch.columns[at], encoder.notation, False)[0] for at in own}
        else:
            found |= zip(own, np.atleast_2d(rows.weight if name == WEIGHT else rows[name]))
    return found


def rows_of(table: Table, encoder: Encoder, progress: Progress = None) -> tuple[Dataset, Tally]:
    model, tally = encoder.model, Tally()
    independent = not model.ties_rows
    batches = usable_rows(encoder, table, tally, progress)
    if independent and table.cells * len(encoder.used) / len(table.names) > MAX_CELLS_IN_MEMORY:
        return Spooled(batches), tally
    parts = list(batches)
    if not tally.rows or not any(is_observed(model, part).any() for part in parts):
        raise _no_rows(encoder, tally)
    rows = joined(parts)
    if independent:
        return InMemory(merged(rows) if len(parts) > 1 else rows), tally
    if not model.group:  # the series ends with its last outcome
        rows = take(rows, np.arange(np.flatnonzero(is_observed(model, rows))[-1] + 1))
    rows = grouped(model, rows, encoder.columns)
    seen = is_observed(model, rows)
    groups = int(np.logical_or.reduceat(seen, rows.starts).sum()) if model.group else 0
    tally = Tally(empty=tally.empty + tally.rows - len(seen), groups=groups, seen=int(seen.sum()))
    tally.count(rows, model)
    return InMemory(rows), tally


def _no_rows(encoder: Encoder, tally: Tally) -> DataError:
    outcomes = [name for variable in encoder.model.observed for name in encoder.columns.get(variable.name, [])]
    if tally.empty + tally.rows and len(outcomes) == 1 and WEIGHT not in encoder.positions:
        return DataError(f"{encoder.title}: the column {quote(outcomes[0])} is empty")
    weighted = " and a weight above 0" if WEIGHT in encoder.positions else ""
    return DataError(f"{encoder.title} has no rows with anything observed{weighted}")


def finished(
    encoder: Encoder, table: Table, assignment: Assignment, seen: levels.Seen, data: Dataset, tally: Tally
) -> Bound:
    if not tally.rows:
        raise _no_rows(encoder, tally)
    notes = list(table.notes)
    if tally.empty:
        notes.append(f"{plural(tally.empty, 'empty row')} skipped, with nothing observed")
    if table.notation.decimal == ",":
        notes.append("the comma was read as the decimal mark")
    for name, gaps in tally.missing.items():
        if (gaps == tally.rows).any():
            raise DataError(f"{table.title}: the column {quote(encoder.columns[name][gaps.argmax()])} is empty")
        notes.append(f"{plural(gaps.sum(), 'cell')} of {name} missing, and taken as missing at random")
    return Bound(
        encoder=encoder,
        data=data,
        tally=tally,
        has_header=table.has_header,
        set_aside=assignment.set_aside,
        notes=notes,
        warnings=[*assignment.warnings, *levels.warnings(encoder, seen)],
    )
