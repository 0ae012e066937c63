"""A table bound to a model: the columns chosen, the levels and sizes found, the rows encoded."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sympy import Expr

from emdsl.data import cells, labels, levels, shuffle, totals
from emdsl.data.columns import WEIGHT, Assignment, Choices, assign, wanted_names
from emdsl.data.encoding import Encoder
from emdsl.data.groups import GroupError, grouped, has_group, is_observed, together
from emdsl.data.sources.arrays import with_column
from emdsl.data.sources.frames import is_reordered
from emdsl.data.sources.opening import Input, open_table
from emdsl.data.table import Batch, Table
from emdsl.data.tally import Tally
from emdsl.engine.datasets import Dataset, InMemory
from emdsl.engine.rows import joined, merged, take, with_cells, without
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


@dataclass(frozen=True, kw_only=True)
class Bound:
    encoder: Encoder
    data: Dataset
    tally: Tally
    has_header: bool
    set_aside: list[str]
    notes: list[str]  # what was decided about the file
    warnings: list[str]  # what was read as it stands, and may be a mistake
    unread: list[str]  # the other columns
    head: Block | None = None  # the first rows as the table has them, if they were asked for

    @property
    def n(self) -> float:
        return self.tally.groups or self.tally.weight

    @property
    def columns(self) -> dict[str, list[str]]:
        return self.encoder.columns


def check_weights(model: Model, weights: Any) -> None:
    if weights is not None and model.chain:
        raise DataError("the rows of a Markov chain are steps in order, so they cannot have weights")


def bind(
    model: Model, source: Input, choices: Choices, weights: Any, progress: Progress = None, *, with_head: bool = False
) -> Bound:
    check_weights(model, weights)
    table = open_table(source, wanted_names(model, choices, weights if isinstance(weights, str) else None))
    doubts = [REORDERED] if is_reordered(weights, table) else []
    if not isinstance(weights, str | None):
        table, weights = with_column(table, GIVEN_WEIGHTS, weights), GIVEN_WEIGHTS
    assignment = assign(model.read, model.group, table, choices, weights)
    positions = assignment.positions
    seen = levels.labels_in(table, levels.label_positions(model, positions), levels.only_of_groups(model, positions))
    encoder = encoder_for(model, table, assignment, seen, source.case)
    bound = finished(encoder, table, assignment, seen, source.case, *rows_of(table, encoder, progress))
    return replace(bound, warnings=doubts + bound.warnings, head=_head(encoder, table) if with_head else None)


def _head(encoder: Encoder, table: Table) -> Block:
    """Equal rows are not merged here."""
    rows = next(usable_rows(encoder, table, Tally()))
    return grouped(encoder.model, without(rows, [shuffle.KEY]), encoder.columns)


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
    model, sums, done = encoder.model, totals.Totals(table), 0
    batches = table.batches(encoder.used)
    for batch in _ahead(batches) if _is_large(table, encoder) else batches:
        rows = encoded(encoder, batch)[0]
        if table.may_have_totals:
            sums.add(batch, _summable(encoder, batch, rows))
        is_filled = has_group(rows) if model.chain else is_observed(model, rows)
        tally.empty += len(rows) - int(np.count_nonzero(is_filled))
        kept = is_filled & (rows.weight > 0) if WEIGHT in encoder.positions else is_filled
        if kept.any():
            yield rows if kept.all() else take(rows, np.flatnonzero(kept))
        done += len(batch)
        if progress:
            progress(f"reading, {done:,} rows so far")
    sums.finish()


def _is_large(table: Table, encoder: Encoder) -> bool:
    return table.cells * len(encoder.used) / len(table.names) > MAX_CELLS_IN_MEMORY


def _ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """A thread reads the next while this one is worked on."""
    with ThreadPoolExecutor(1, "emdsl") as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch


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


def settled(encoder: Encoder, rows: Block, tally: Tally) -> Block:
    """Usable rows that hold whole groups, counted and made ready for a pass."""
    model, count = encoder.model, len(rows)
    if model.group:
        rows = together(without(rows, [shuffle.KEY]))
        assert rows.labels is not None
        names = rows.labels[rows.starts].tolist() if rows.labels.dtype == object else []  # no two numbers are alike
        tally.lookalikes |= {*labels.first_retyped(names), *labels.first_equal(names)}
    elif model.chain:  # the series ends with its last outcome
        rows = take(rows, np.arange(np.flatnonzero(is_observed(model, rows)).max(initial=-1) + 1))
    try:
        rows = grouped(model, rows, encoder.columns)
    except GroupError as fault:
        tally.faults.append(fault.with_traceback(None))  # whose frames would hold the rows
        return take(rows, np.arange(0))
    tally.empty += count - len(rows)
    tally.count(rows, model)
    return merged(rows)


def rows_of(table: Table, encoder: Encoder, progress: Progress = None) -> tuple[Dataset, Tally]:
    model, tally = encoder.model, Tally()
    batches: Iterable[Block] = usable_rows(encoder, table, tally, progress)
    data: Dataset
    if _is_large(table, encoder) and (model.group or not model.chain):
        buckets = shuffle.through_disk(batches) if model.group else batches
        data = Spooled((settled(encoder, rows, tally) for rows in buckets), bool(model.chain))
    else:
        data = InMemory(in_one_block(encoder, batches, tally))
    check_rows(encoder, tally)
    return data, tally


def in_one_block(encoder: Encoder, batches: Iterable[Block], tally: Tally) -> Block:
    """Settled. Independent rows are so as they come, since merging may leave few of them."""
    if encoder.model.ties_rows:
        rows = joined(list(batches))
        return settled(encoder, rows, tally) if len(rows) else rows
    parts = [settled(encoder, batch, tally) for batch in batches]
    return merged(joined(parts)) if len(parts) > 1 else joined(parts)


def check_rows(encoder: Encoder, tally: Tally) -> None:
    if tally.faults:
        raise DataError(str(min(tally.faults, key=lambda fault: fault.rank)))
    if not (tally.seen if encoder.model.ties_rows else tally.rows):
        raise _no_rows(encoder, tally)


def _no_rows(encoder: Encoder, tally: Tally) -> DataError:
    outcomes = [name for variable in encoder.model.observed for name in encoder.columns.get(variable.name, [])]
    if tally.empty + tally.rows and len(outcomes) == 1 and WEIGHT not in encoder.positions:
        return DataError(f"{encoder.title}: the column {quote(outcomes[0])} is empty")
    weighted = " and a weight above 0" if WEIGHT in encoder.positions else ""
    return DataError(f"{encoder.title} has no rows with anything observed{weighted}")


def finished(
    encoder: Encoder,
    table: Table,
    assignment: Assignment,
    seen: levels.Seen,
    case: str | None,
    data: Dataset,
    tally: Tally,
) -> Bound:
    seen = levels.with_groups(encoder, seen, tally.lookalikes, case)
    notes = list(table.notes)
    if tally.empty:
        notes.append(f"{plural(tally.empty, 'empty row')} skipped, with nothing observed")
    if table.notation.decimal == ",":
        notes.append("the comma was read as the decimal mark")
    for name in (variable.name for variable in encoder.model.observed if variable.name in tally.missing):
        gaps = tally.missing[name]
        if (gaps == tally.rows).any():
            raise DataError(f"{table.title}: the column {quote(encoder.columns[name][gaps.argmax()])} is empty")
        notes.append(f"{plural(gaps.sum(), 'cell')} of {name} missing, and taken as missing at random")
    return Bound(
        encoder=encoder,
        data=data,
        tally=tally,
        has_header=table.has_header,
        set_aside=assignment.set_aside,
        unread=[name for at, name in enumerate(table.names) if at not in encoder.used],
        notes=notes,
        warnings=[*assignment.warnings, *levels.warnings(encoder, seen)],
    )
