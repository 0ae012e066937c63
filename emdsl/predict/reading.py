"""A table, read as a fit read its own: by the same names, with the same levels and the same coding."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from emdsl.data.binding import Bound, encoded, rows_of
from emdsl.data.columns.assignment import Assignment, assign
from emdsl.data.columns.design import Design
from emdsl.data.columns.request import Choices, Request
from emdsl.data.encoding import levels
from emdsl.data.encoding.encoder import Encoder
from emdsl.data.encoding.tally import Tally
from emdsl.data.groups.grouping import grouped, has_group, is_observed
from emdsl.data.sources.opening import FILE_ORDER, Input, open_table
from emdsl.data.tables import missing
from emdsl.data.tables.names import find
from emdsl.data.tables.table import Table
from emdsl.data.times.timeline import in_time
from emdsl.errors import DataError, plural
from emdsl.fit.record import Record
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.predict.fitted_model import FittedModel
from emdsl.rows.blocks import CLUSTER, Block
from emdsl.rows.handling import joined, take


def reader(
    model: Model,
    record: Record,
    data: Any,
    variables: list[Variable],
    *,
    optional: Collection[str] = (),
    with_weights: bool = False,
    columns: Choices | None = None,
) -> tuple[Table, Encoder]:
    """Opens a table to read these variables as the fit did. It may lack the `optional` ones, or groups.

    `columns` take the place of those that were fitted.
    """
    names = {variable.name: record.sources(variable.name) for variable in variables}
    names |= {name: [column] for name, column in zip(model.group_columns, record.group_columns)}
    source, columns = Input.of(data, record.data.get("na")), columns or {}
    table, source = _opened(
        source, record, {name.casefold() for group in (names | dict(columns)).values() for name in group}
    )
    optional = {*optional, *(variable.name for variable in model.observed_classes)}
    present = _present(table, record, names, optional - columns.keys())
    names = _present(table, record, present, _idle_events(model, present) - columns.keys())

    def column(key: Literal["weights", "sampling_weights", "cluster"], is_wanted: bool = with_weights) -> str | None:
        name: str | None = record.data.get(key)
        return name if is_wanted and name and find(table, name) is not None else None

    request = Request(
        columns={
            **_choices(table, record, {name: sources for name, sources in names.items() if name not in columns}),
            **columns,
        },
        weights=column("weights", with_weights or bool(model.shared_plates)),
        sampling_weights=column("sampling_weights"),
        cluster=column("cluster"),
    )
    read = [variable for variable in variables if variable.name in names]
    groups = [name for name in model.group_columns if name in names]
    designs = {name: Design(**coding) for name, coding in record.designs.items() if name in names}
    assignment = assign(read, groups, table, request, designs)
    _check_counts(table, assignment, names)
    encoder = replace(
        Encoder.of(model, table, assignment, "fold" in (record.data["case"], source.case)),
        levels=record.levels,
        sizes=record.sizes,
        drop_incomplete=record.data.get("drop_incomplete", False),
        sampling_scale=record.data.get("sampling_scale", 1),
        is_fitted=True,
        group_names=groups,
    )
    table = in_time(table, encoder, source, record.data.get("calendar"))
    seen = levels.labels_in(table, assignment.positions.get(CLUSTER, []))
    return table, replace(encoder, clusters=levels.clusters(encoder, seen, "keep"))


def _idle_events(model: Model, present: Collection[str]) -> set[str]:
    """Returns the columns of events that mark none of the outcomes that are present."""
    outcomes = (variable for variable in model.censored if variable.name in present)
    return {event.name for event in model.events} - {array.name for v in outcomes for array in v.recorded_in}


def _opened(source: Input, record: Record, wanted: set[str]) -> tuple[Table, Input]:
    """Opens a table. One that lacks the fit's column of times is read in the order of its file."""
    timed = replace(source, time=source.time or record.data.get("time"))
    table = open_table(timed, wanted)
    return table, timed if timed.time in (None, FILE_ORDER) or find(table, timed.time or "") is not None else source


def _present(table: Table, record: Record, names: dict[str, list[str]], optional: set[str]) -> dict[str, list[str]]:
    """Returns the variables that the table has. Without headers, only the number of columns can tell."""
    needed = sum(len(sources) for name, sources in names.items() if name not in optional)
    is_plain = table.has_header and record.data["has_header"] or bool(table.owners.keys() & names.keys())

    def is_absent(name: str) -> bool:
        is_named = name in table.owners or any(find(table, column) is not None for column in names[name])
        may_be = is_plain or len(table.names) == needed or name in record.levels or name not in record.columns
        return name in optional and not is_named and may_be

    return {name: sources for name, sources in names.items() if not is_absent(name)}


def _choices(table: Table, record: Record, names: dict[str, list[str]]) -> dict[str, list[str]]:
    """Returns each variable's columns. Where a table had no header and names differ, they are found as for a fit."""
    has_all = all(find(table, column) is not None for sources in names.values() for column in sources)
    is_by_name = has_all or table.has_header and record.data["has_header"]
    return {name: sources for name, sources in names.items() if is_by_name and name not in table.owners}


def _check_counts(table: Table, assignment: Assignment, names: dict[str, list[str]]) -> None:
    for name, positions in assignment.positions.items():
        if name in names and len(positions) != len(names[name]):
            fitted = plural(len(names[name]), "column")
            raise DataError(f"{name} was fitted to {fitted}, but {table.title} gives it {len(positions)}")


def bound_as_fitted(fitted: FittedModel, data: Any, columns: Choices | None = None) -> Bound:
    """Returns a table as a fit would have it: with equal rows merged, and streamed if it is large."""
    model = fitted.model
    table, encoder = reader(model, fitted.record, data, list(model.read), with_weights=True, columns=columns)
    rows, tally = rows_of(table, encoder)
    return Bound(encoder=encoder, data=rows, tally=tally, has_header=table.has_header, clock=table.clock)


def used_rows(fitted: FittedModel, data: Any) -> tuple[Table, Block]:
    """Returns the rows that a fit would use, all in memory, each with its place in the table."""
    model, tally = fitted.model, Tally()
    table, encoder = reader(model, fitted.record, data, list(model.read), with_weights=True)
    rows = joined([encoded(encoder, batch, tally)[0] for batch in table.batches(encoder.used)])
    missing.doubts(tally.extremes, table.title, encoder.na)
    if not len(rows) or not (is_observed(model, rows) & (rows.weight > 0)).any():
        raise DataError(f"{table.title} has no rows with anything observed")
    is_used = (has_group(rows) if model.is_series else is_observed(model, rows)) & (rows.weight > 0)
    table, places = table.origin or (table, np.arange(len(rows)))
    rows = take(replace(rows, place=places), np.flatnonzero(is_used))
    return table, grouped(model, rows, encoder.columns, encoder.drop_incomplete)
