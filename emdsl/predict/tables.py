"""A table that is to get more columns: its rows as the posterior needs them, and the way back to its own order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emdsl.data.binding import encoded
from emdsl.data.columns.assignment import GROUP, WEIGHT
from emdsl.data.columns.request import Choices
from emdsl.data.encoding.tally import Tally
from emdsl.data.groups.grouping import has_group, labelled_groups, side_by_side
from emdsl.data.output.columns import unused_name
from emdsl.data.output.parts import Part, repeated
from emdsl.data.sources.opening import FILE_ORDER
from emdsl.data.tables import cells, missing
from emdsl.data.tables.table import Batch
from emdsl.errors import DataError, listing, plural, quote
from emdsl.predict import forecast
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.reading import reader
from emdsl.predict.slots import slots
from emdsl.rows.blocks import Arrays, Block
from emdsl.rows.handling import joined, take, with_cells


def blank_for(column: np.ndarray) -> Any:
    return np.nan if column.dtype.kind == "f" else None


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """Some batches of the table that hold whole groups."""

    rows: Block  # those that can be predicted, each with its place in the chunk
    start: int  # the place of the chunk in the table
    parts: list[Part]  # the table's own columns
    spacers: list[np.ndarray]  # in each part, the blank rows that only lay out a sheet

    def __len__(self) -> int:
        return sum(map(len, self.spacers))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Returns the values of the rows in the table's order, with blanks for the other rows."""
        count = len(self.rows)
        column = np.full(len(self), blank_for(values)) if count < len(self) else np.empty_like(values)
        column[self.rows.place] = values[:count]
        return column

    def by_part(self, columns: Arrays) -> Iterator[tuple[Part, Arrays, np.ndarray]]:
        """Yields a copy of each part, its share of some columns of the whole chunk, and its spacers."""
        for part, spacers, end in zip(self.parts, self.spacers, np.cumsum(list(map(len, self.spacers)))):
            yield part.copied(), {name: column[end - len(spacers) : end] for name, column in columns.items()}, spacers

    def beside(self, columns: Arrays) -> Iterator[Part]:
        """Yields the parts, with these columns of the whole chunk after their own."""
        for part, added, spacers in self.by_part(columns):
            for name, column in added.items():
                part[unused_name(name, part)] = column
            yield part.without(spacers)


class Predicted:
    """The table may lack the groups' columns, and `with_means` the outcomes. `ahead` adds steps to each series."""

    def __init__(
        self, fitted: FittedModel, data: Any, chosen: Choices | None = None, with_means: bool = False, ahead: int = 0
    ) -> None:
        model, record = fitted.model, fitted.record
        forecast.check(model, ahead)
        self.fitted, self.model, self.with_means, self.ahead, self.tally = fitted, model, with_means, ahead, Tally()
        optional = [variable.name for variable in model.observed if with_means and not variable.has_total]
        may_lack = [*optional, *model.group_columns]
        self.table, self.encoder = reader(model, record, data, list(model.read), optional=may_lack, columns=chosen)
        self.absent = [variable for variable in model.observed if variable.name not in self.encoder.positions]
        self.remarks, title = list(self.table.doubts), self.table.title
        if names := [variable.name for variable in self.absent if variable.name in optional]:
            self.remarks.append(f"{title} has no column for {listing(names)}, which is predicted without it.")
        if names := [name for name in model.group_columns if name not in self.encoder.group_names]:
            whole = "group" if model.series and set(names).isdisjoint(model.series.split(":")) else "series"
            fate = f"its rows are taken as one new {whole}" if model.is_series else "each row is taken as a new group"
            self.remarks.append(f"{title} has no column for {listing(names)}, so {fate}.")
        if (time := record.data.get("time", FILE_ORDER)) != FILE_ORDER and "time" not in self.table.settled:
            self.remarks.append(f"{title} has no column for the times {quote(time)}, so each row is taken as one step.")
        weights = record.data["weights"]
        if weights and model.shared_plates and WEIGHT not in self.encoder.positions:
            self.remarks.append(f"{title} has no column for the weights {quote(weights)}, so each row counts once.")

    @property
    def notices(self) -> list[str]:
        """What a user should be told of the rows so far."""
        fate, count = "taken as gaps" if self.model.is_series else "left without a prediction", self.tally.incomplete
        incomplete = f"{plural(count, 'row')} with a missing covariate, or a label that was not fitted, {fate}."
        return [incomplete] * bool(count) + self.remarks

    def chunks(self, keep: bool = True) -> Iterator[Chunk]:
        """Yields each batch by itself, or all at once if the model ties rows. Without `keep` their parts are empty."""
        table, encoder, start = self.table, self.encoder, 0
        batches = table.batches(range(len(table.names)) if keep else encoder.used)
        for chunk in filter(None, [list(batches)]) if self.model.ties_rows else ([batch] for batch in batches):
            blocks, voids = zip(*(encoded(encoder, batch, self.tally) for batch in chunk))
            rows, later = forecast.continued(self.model, self._with_all_labels(joined(blocks)), self.ahead)
            parts = [repeated(table, batch, encoder) if keep else Part() for batch in chunk]
            spacers = list(map(self._spacers, chunk))
            if self.ahead:
                times = table.later(later, forecast.steps(len(later), len(later), self.ahead))
                parts.append(forecast.blank_rows(parts, later, encoder.positions.get(GROUP), times))
                spacers.append(np.zeros(len(later), bool))
            yield Chunk(rows=self._usable(rows, np.concatenate(voids)), start=start, parts=parts, spacers=spacers)
            start += len(rows)
        if not start:
            raise DataError(f"{table.title} has no rows")
        self.remarks += missing.doubts(self.tally.extremes, table.title, encoder.na)

    def _with_all_labels(self, rows: Block) -> Block:
        """Makes up labels for the groupings whose columns the table lacks."""
        names = self.encoder.group_names
        if len(names) == len(self.model.group_columns):
            return rows
        given = dict(zip(names, () if rows.labels is None else np.atleast_2d(rows.labels)))
        columns = []
        for name in self.model.group_columns:
            holders = [g for g in self.model.groupings if name in g.columns][:1]
            holds_another = any(
                holders[0].plate.follows(g.plate) and {*g.columns} <= {*names} for g in self.model.groupings
            )
            numbers = np.zeros(len(rows), int) if self.model.is_series or holds_another else np.arange(len(rows))
            columns.append(given[name] if name in given else cells.as_objects(list(map(str, numbers.tolist()))))
        return replace(rows, labels=side_by_side(columns))

    def _spacers(self, batch: Batch) -> np.ndarray:
        """Marks a sheet's blank rows, unless they are steps of a series or the gaps in a single column."""
        if not self.table.is_sheet or len(self.table.names) == 1 or self.model.is_series and not self.model.group:
            return np.zeros(len(batch), bool)
        return cells.blank_rows(batch.columns.values())

    def _usable(self, rows: Block, is_void: np.ndarray) -> Block:
        model, encoder = self.model, self.encoder
        if model.is_series:
            is_usable = has_group(rows)
        elif model.group or len(model.read) > len(model.observed):
            is_usable = ~is_void
        else:
            is_usable = np.ones(len(rows), bool)  # with nothing observed, the posterior is the prior
        rows = with_cells(rows, {v.name: np.nan_to_num(rows[v.name]) for v in model.observed if v.has_total})
        rows = take(replace(rows, place=np.arange(len(rows))), np.flatnonzero(is_usable))
        if not len(rows):
            return rows
        rows = labelled_groups(model, rows, encoder.columns, encoder.drop_incomplete, is_predicted=True)
        recalled = slots(model, self.fitted.record, rows, encoder.group_names, self.remarks)
        return replace(with_cells(rows, recalled), labels=None)
