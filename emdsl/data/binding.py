"""A table bound to a model: the columns chosen, the levels and sizes found, the rows encoded."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.nodes import Expm
from emdsl.data import remarks
from emdsl.data.columns.assignment import WEIGHT, Assignment, assign, wanted_names
from emdsl.data.columns.request import Request
from emdsl.data.doubts.coding import about_labels
from emdsl.data.doubts.stray_rows import MAX_COLUMNS, StrayRows
from emdsl.data.encoding import levels
from emdsl.data.encoding.census import Census, census
from emdsl.data.encoding.encoder import Encoder
from emdsl.data.encoding.tally import Tally
from emdsl.data.groups import shuffle
from emdsl.data.groups.grouping import (
    GroupError,
    arranged,
    check_crossed_series,
    codes_of,
    grouped,
    has_group,
    is_observed,
    labelled_groups,
    nesting_in,
    together,
)
from emdsl.data.groups.shared import counted_too_often
from emdsl.data.groups.still import check_gaps, check_still_steps
from emdsl.data.sources.arrays import with_column
from emdsl.data.sources.frames import is_reordered
from emdsl.data.sources.opening import Input, open_table
from emdsl.data.tables import cells, labels, missing
from emdsl.data.tables.table import Batch, Clock, Table
from emdsl.data.times.timeline import in_time
from emdsl.errors import DataError, plural, quote
from emdsl.language.model.check import nested
from emdsl.language.model.ir import Model
from emdsl.rows.blocks import SAMPLING, Block
from emdsl.rows.datasets import Dataset, InMemory
from emdsl.rows.handling import joined, merged, take, with_cells, without
from emdsl.rows.spool import Spooled

MAX_CELLS_IN_MEMORY = 10_000_000  # a file with more is streamed
GIVEN_WEIGHTS = "(weights)"  # the name of their column, where they came apart from the table
REORDERED = (
    "the weights have the frame's index in another order, and were matched to its rows by position. "
    "To match by index, pass weights.loc[frame.index]."
)
Progress = Callable[[str], None] | None


@dataclass(frozen=True, kw_only=True)
class Bound:
    """A table that is ready to be fitted, with all that was learnt in reading it."""

    encoder: Encoder
    data: Dataset
    tally: Tally
    has_header: bool
    set_aside: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was decided about the file
    warnings: list[str] = field(default_factory=list)  # what was read as it stands, and may be a mistake
    unread: list[str] = field(default_factory=list)  # the other columns
    settled: Mapping[str, Any] = field(default_factory=dict)  # how other tables are to be read
    paths: list[str] = field(default_factory=list)  # of its files, which no output may replace
    clock: Clock | None = None
    head: Block | None = None  # the first rows as the table has them, if they were asked for

    @property
    def n(self) -> float:
        return self.tally.groups or self.tally.weight

    @property
    def columns(self) -> dict[str, list[str]]:
        return self.encoder.columns


def bind(model: Model, source: Input, request: Request, progress: Progress = None, *, with_head: bool = False) -> Bound:
    request.check(model)
    table = open_table(source, wanted_names(model, request))
    doubts = [REORDERED] if is_reordered(request.weights, table) else []
    if not isinstance(request.weights, str | None):
        table, request = with_column(table, GIVEN_WEIGHTS, request.weights), replace(request, weights=GIVEN_WEIGHTS)
    assignment = assign(model.read, model.group_columns, table, request)
    encoder = Encoder.of(model, table, assignment, source.case == "fold", request.drop_incomplete)
    table = in_time(table, encoder, source)
    seen = levels.labels_in(table, levels.label_positions(encoder), levels.only_of_groups(encoder))
    counted = census(table, encoder)
    encoder = levels.with_levels(encoder, seen, counted, source.case)
    bound = finished(encoder, table, assignment, seen, counted, source, *rows_of(table, encoder, progress))
    return replace(bound, warnings=doubts + bound.warnings, head=_head(bound.encoder, table) if with_head else None)


def with_sampled_doubts(bound: Bound) -> Bound:
    """Adds the warnings that need a sample of the rows, which a streamed table draws only when it is fitted."""
    encoder = bound.encoder
    doubts = counted_too_often(encoder.model, bound.data, bound.columns, encoder.title) if encoder.model.group else ()
    return replace(bound, warnings=[*bound.warnings, *doubts])


def _head(encoder: Encoder, table: Table) -> Block:
    """Returns the first rows as the table has them, with equal ones not merged."""
    rows = next(usable_rows(encoder, table, Tally()))
    return grouped(encoder.model, without(rows, [shuffle.KEY]), encoder.columns, encoder.drop_incomplete)


def encoded(encoder: Encoder, batch: Batch, tally: Tally) -> tuple[Block, np.ndarray]:
    """Returns a batch's rows, and marks the void ones. Their outcomes are missing, as is a variable with no column."""
    model = encoder.model
    rows, void = encoder(batch, tally)
    for cell in (cell for cell in model.cells if cell.array.name not in rows.cells):
        columns = [int(evaluate(axis.size, model.known(encoder.sizes))) for axis in cell.indices[:-1]]
        is_event = any(event.array == cell.array for event in model.events)
        rows = with_cells(rows, {cell.array.name: np.full((*columns, len(batch)), 1.0 if is_event else np.nan)})
    if void.any() and (dropped := void & is_observed(model, rows)).any():
        tally.incomplete += int(dropped.sum())
        rows = with_cells(
            rows, {outcome.name: np.where(void, np.nan, rows[outcome.name]) for outcome in model.observed}
        )
    return rows, void


def usable_rows(encoder: Encoder, table: Table, tally: Tally, progress: Progress = None) -> Iterator[Block]:
    """Yields the rows that say something: they have an outcome or are steps of a series, and they have a weight."""
    model, strays, done = encoder.model, StrayRows(table), 0
    batches = table.batches(encoder.used)
    for batch in _ahead(batches) if _is_large(table, encoder) else batches:
        rows, void = encoded(encoder, batch, tally)
        if not encoder.is_fitted:
            encoder.check_blanks(batch, rows, void)
        if table.may_have_totals:
            strays.add(batch, _summable(encoder, batch, rows))
        is_filled = has_group(rows) if model.is_series else is_observed(model, rows)
        tally.empty += len(rows) - int(np.count_nonzero(is_filled))
        kept = is_filled & (rows.weight > 0) if encoder.has_weights else is_filled
        if kept.any():
            yield rows if kept.all() else take(rows, np.flatnonzero(kept))
        done += len(batch)
        if progress:
            progress(f"reading, {done:,} rows so far")
    strays.finish()


def _is_large(table: Table, encoder: Encoder) -> bool:
    return table.cells * len(encoder.used) / len(table.names) > MAX_CELLS_IN_MEMORY


def _ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yields the batches, while a thread reads the next."""
    with ThreadPoolExecutor(1, "emdsl") as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch


def _summable(encoder: Encoder, batch: Batch, rows: Block) -> dict[int, np.ndarray]:
    """Returns the columns that may have totals. Covariates do not: visits after 1, 2, 3 and 6 months add up too."""
    columns: dict[int, np.ndarray] = {}
    coded = {*encoder.levels, *encoder.designs, *(variable.name for variable in encoder.model.read if variable.ends)}
    for name in (WEIGHT, *(variable.name for variable in encoder.model.observed)):
        positions = encoder.positions.get(name, [])[: MAX_COLUMNS - len(columns)]
        if name in coded or name == WEIGHT and SAMPLING in rows.cells:
            columns |= {at: cells.floats(batch.columns[at], encoder.notation) for at in positions}
        else:
            columns |= zip(positions, np.atleast_2d(rows.weight if name == WEIGHT else rows[name]))
    return columns


def settled(encoder: Encoder, rows: Block, tally: Tally) -> Block:
    """Returns usable rows that hold whole groups, made ready for a pass, and adds them to the tally."""
    model, count = encoder.model, len(rows)
    codes = codes_of(model, rows) if model.group_columns[1:] else {}
    if not encoder.is_fitted:
        check_crossed_series(model := nested(model, nesting_in(model, codes)) if codes else model, rows)
    if codes:
        tally.nesting, tally.groupings = model.nesting, {name: int(groups.max()) + 1 for name, groups in codes.items()}
        rows = arranged(model, rows, codes)
    elif model.group:
        rows = together(model, without(rows, [shuffle.KEY]))
        assert rows.labels is not None
        names = (
            rows.labels[rows.per(model.group).starts].tolist() if rows.labels.dtype == object else []
        )  # no two numbers are alike
        tally.lookalikes |= {*labels.first_retyped(names), *labels.first_equal(names)}
    elif model.is_series:  # the series ends with its last outcome
        rows = take(rows, np.arange(np.flatnonzero(is_observed(model, rows)).max(initial=-1) + 1))
    try:
        if model.evolving and len(rows) and not encoder.is_fitted:
            check_still_steps(model, together(model, rows), model.known(encoder.sizes))
        if len(rows) and any(value.body.has(Expm) for _, value in model.arguments):
            check_gaps(model, together(model, rows), model.known(encoder.sizes))
        seen = is_observed(model, rows).sum() if encoder.drop_incomplete else 0
        rows = labelled_groups(model, rows, encoder.columns, encoder.drop_incomplete, is_predicted=False)
        tally.incomplete += int(seen and seen - is_observed(model, rows).sum())
    except GroupError as fault:
        tally.faults.append(fault.with_traceback(None))  # whose frames would hold the rows
        return take(rows, np.arange(0))
    tally.empty += count - len(rows)
    tally.count(rows, model)
    return merged(replace(rows, labels=None))


def may_be_split(model: Model) -> bool:
    """Whether the rows can be kept in parts. One series cannot, nor groupings whose nesting only all rows show."""
    return len(model.group_columns) == 1 and not model.is_one_unit or not model.ties_rows


def rows_of(table: Table, encoder: Encoder, progress: Progress = None) -> tuple[Dataset, Tally]:
    model, tally = encoder.model, Tally()
    batches: Iterable[Block] = usable_rows(encoder, table, tally, progress)
    data: Dataset
    if _is_large(table, encoder) and may_be_split(model):
        buckets = shuffle.through_disk(batches) if model.group else batches
        data = Spooled((settled(encoder, rows, tally) for rows in buckets), model.independence)
    else:
        data = InMemory(in_one_block(encoder, batches, tally))
    check_rows(encoder, tally)
    return data, tally


def in_one_block(encoder: Encoder, batches: Iterable[Block], tally: Tally) -> Block:
    """Returns all the rows, settled. Independent ones are settled as they come, as merging may leave few."""
    if encoder.model.ties_rows:
        rows = joined(list(batches))
        return settled(encoder, rows, tally) if len(rows) else rows
    parts = [settled(encoder, batch, tally) for batch in batches]
    return merged(joined(parts)) if len(parts) > 1 else joined(parts)


def check_rows(encoder: Encoder, tally: Tally) -> None:
    missing.doubts(tally.extremes, encoder.title, encoder.na)
    if tally.faults:
        raise DataError(str(min(tally.faults, key=lambda fault: fault.rank)))
    if not (tally.seen if encoder.model.ties_rows else tally.rows):
        raise _no_rows(encoder, tally)
    reach = min(variable.reach for variable in encoder.model.observed)
    if 0 < tally.longest <= reach and not encoder.is_fitted:
        cause = f"the model looks {plural(reach, 'row')} back, and no series is longer than that"
        raise DataError(f"{encoder.title}: {cause}, so nothing is left to fit")


def _no_rows(encoder: Encoder, tally: Tally) -> DataError:
    if tally.incomplete:
        return DataError(f"{encoder.title}: every row that has an outcome lacks a covariate")
    outcomes = [name for variable in encoder.model.observed for name in encoder.columns.get(variable.name, [])]
    if tally.empty + tally.rows and len(outcomes) == 1 and not encoder.has_weights:
        return DataError(f"{encoder.title}: the column {quote(outcomes[0])} is empty")
    weighted = " and a weight above 0" if encoder.has_weights else ""
    return DataError(f"{encoder.title} has no rows with anything observed{weighted}")


def finished(
    encoder: Encoder,
    table: Table,
    assignment: Assignment,
    seen: levels.Seen,
    counted: Census,
    source: Input,
    data: Dataset,
    tally: Tally,
) -> Bound:
    seen = levels.with_groups(encoder, seen, tally.lookalikes, source.case)
    encoder = replace(encoder, model=nested(encoder.model, tally.nesting or encoder.model.nesting))
    for name in (variable.name for variable in encoder.model.observed if variable.name in tally.missing):
        if ((gaps := tally.missing[name]) == tally.rows).any():
            raise DataError(f"{table.title}: the column {quote(encoder.columns[name][gaps.argmax()])} is empty")
    doubts = list(remarks.warnings(table, encoder, tally))
    return Bound(
        encoder=encoder,
        data=data,
        tally=tally,
        has_header=table.has_header,
        set_aside=assignment.set_aside,
        unread=[name for at, name in enumerate(table.names) if at not in encoder.used],
        settled=table.settled,
        clock=table.clock,
        paths=source.paths,
        notes=list(remarks.notes(table, encoder, tally, assignment.set_aside)),
        warnings=[*assignment.warnings, *about_labels(encoder, seen, counted), *doubts],
    )
