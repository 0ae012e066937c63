"""The rows of each series sorted by a column of times, with an empty row for each step that is absent."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from emdsl.data.columns.assignment import GROUP
from emdsl.data.encoding.encoder import Encoder
from emdsl.data.sources.opening import FILE_ORDER, Input
from emdsl.data.tables import cells, missing
from emdsl.data.tables.gathering import gathered, rearranged
from emdsl.data.tables.names import require
from emdsl.data.tables.table import Batch, Clock, Table
from emdsl.data.times import dates, file_order
from emdsl.data.times.calendars import Calendar, Ordering
from emdsl.errors import DataError, plural, quote

GAPS_A_ROW, FEWEST_GAPS, MOST_GAPS = 10, 1000, 10_000_000  # the limit on added rows, and its bounds


def in_time(table: Table, encoder: Encoder, source: Input, fitted: Mapping[str, Any] | None = None) -> Table:
    """Returns the table with its rows as the steps of the model's series. `fitted` is the calendar of a fit."""
    is_series = encoder.model.is_series
    if source.time is None:
        return replace(table, doubts=file_order.doubts(table, encoder)) if is_series else table
    if is_series:
        table = replace(table, settled={**table.settled, "time": source.time})
    if source.time == FILE_ORDER:
        return table
    position = require(table, source.time, "the times")
    if not is_series:
        return replace(table, notes=[*table.notes, "the model has no series, so the times were not used"])
    timeline = _Timeline(table, encoder, position, fitted)
    if timeline.is_as_filed:
        return timeline.table(table, np.arange(len(timeline.series)))
    if source.is_partitioned and not encoder.is_fitted:
        raise DataError(
            f"{table.title} is out of order by {timeline.name}, or lacks steps, and rows on Dask cannot be sorted or "
            "added. Sort them and give each absent step a row, or fit them on one machine."
        )
    return timeline.filled()


class _Timeline:
    """The reading, the calendar and the absent steps of a named column of times."""

    def __init__(self, table: Table, encoder: Encoder, position: int, fitted: Mapping[str, Any] | None) -> None:
        self.source, self.encoder, self.position, self.name = table, encoder, position, quote(table.names[position])
        self.batch = gathered(table, [position, *encoder.positions.get(GROUP, [])])
        self.column, self.series = missing.identifiers(self.batch, position), encoder.series(self.batch)
        readings = [Ordering(reading, self.series) for reading in dates.readings(self.column, table.notation)]
        self.orders = [order for order in readings if fitted and order.times.spelling == fitted["spelling"]]
        self.orders = self.orders or _likeliest(readings)
        self.order = order = self.orders[0]
        self._check_cells()
        self.calendar = order.calendar()
        if fitted and (fitted["scale"] == dates.NUMBERS) == (order.times.spelling == dates.NUMBERS):
            self.calendar = Calendar(fitted["scale"], fitted["unit"])
        self.is_spaced_by_model = file_order.reads_step_lengths(table, encoder, position, order)
        steps = None if self.is_spaced_by_model else order.steps(self.calendar)
        self._check_readings()
        self.calendar = None if steps is None else self.calendar
        self.absent = np.zeros(len(order.rows), np.int64)  # the number of absent steps after each row
        self.absent[:-1][order.is_later[1:]] = 0 if steps is None else steps - 1
        self._check_gaps()

    def _refuse(self, row: int, cause: str) -> None:
        self.encoder.fail(Batch({self.position: self.column}, self.batch.place), self.position, int(row), cause)

    def _check_cells(self) -> None:
        order, model = self.order, self.encoder.model
        for row in np.flatnonzero(order.times.is_unread)[:1]:
            self._refuse(row, " is no time like the others. Dates are best written as 2020-01-31, with their year.")
        if len(untimed := np.flatnonzero(np.isnan(order.times.values) | (self.series < 0))):
            outcomes = [at for variable in model.observed for at in self.encoder.positions.get(variable.name, [])]
            for column in gathered(self.source, outcomes).columns.values() if outcomes else ():
                for row in untimed[~cells.are_missing(cells.taken(column, untimed))][:1]:
                    lacking = "time" if self.series[row] >= 0 else model.series
                    raise DataError(f"{self.source.title}, {self.batch.place(row)} has an outcome, but no {lacking}")
        if not len(order.rows):
            raise DataError(f"{self.source.title}: the column {self.name} is empty")

    def _check_readings(self) -> None:
        order = self.order
        for other in self.orders[1:]:
            steps = [order.steps(self.calendar), other.steps(other.calendar())]
            first, second = (np.empty(0) if gaps is None or self.is_spaced_by_model else gaps for gaps in steps)
            if not (np.array_equal(order.rows, other.rows) and np.array_equal(first, second)):
                self._refuse(
                    (np.abs(order.times.values - other.times.values) > 0).argmax(),
                    f" is ambiguous: the dates can be read {order.times.spelling} or {other.times.spelling}, with "
                    "another order or other gaps. Write them as 2020-01-31, or keep the file's order with --time none.",
                )
        repeats = np.flatnonzero(order.lengths == 0)
        allowed = len(order.lengths) / 2 if self.is_spaced_by_model else 0  # such a model takes a few steps of 0
        if len(repeats) > allowed:
            step = repeats[0]
            self._refuse(
                order.ends[step],
                f" is also the time of {self.batch.place(order.starts[step])}, but a series has one row for each "
                "time. If the rows are several series, name their column with `per` in the model. If the time is "
                "spread over several columns, join them into one.",
            )

    def _check_gaps(self) -> None:
        rows, limit = self.order.rows, np.clip(GAPS_A_ROW * len(self.absent), FEWEST_GAPS, MOST_GAPS)
        advice = "To take each row as one step, in the order of the file, say --time none."
        if self.absent.sum() > limit:
            self._refuse(
                rows[self.absent.argmax() + 1],
                f" comes after {self.absent.max():,} absent steps of {self.calendar}. In all {self.absent.sum():,} "
                f"are absent, and the limit for this table is {limit:,}. Is a time mistyped? {advice}",
            )
        for row in _after_carries(self.order)[:1] if self.calendar and self.absent.any() else ():
            codes = "0630 is for 06:30, 202101 for the week 2021-W01, and 2021032 for 2021-02-01"
            self._refuse(row, f" may be a code, as {codes}. If so, write it in that way. {advice}")

    @property
    def is_as_filed(self) -> bool:
        return len(self.order.rows) == len(self.series) and not self.order.goes_back and not self.absent.any()

    def _cells(self, rows: np.ndarray, steps: np.ndarray) -> list[Any]:
        """Returns the times so many steps after these rows, or None for one on which the readings differ."""
        examples, choices = cells.values_of(cells.taken(self.column, rows)), []
        for order in self.orders:
            calendar = self.calendar if order is self.order else order.calendar()
            starts = order.times.values[rows]
            later = zip(calendar.after(starts, steps), examples, starts) if calendar else ()
            choices.append([dates.written(time, order.times.spelling, *example) for time, *example in later])
        return [first if set(others) <= {first} else None for first, *others in zip(*choices)] or [None] * len(rows)

    def filled(self) -> Table:
        """Returns the table sorted by time, with a row for each absent step."""
        counts = self.absent + 1
        rows, steps = np.repeat(self.order.rows, counts), np.arange(counts.sum())
        steps -= np.repeat(counts.cumsum() - counts, counts)
        groups = dict.fromkeys(self.encoder.positions.get(GROUP, []))
        added = groups | {self.position: partial(self._cells, rows[steps > 0], steps[steps > 0])}
        return self.table(rearranged(self.source, rows, steps > 0, added), rows)

    def table(self, table: Table, rows: np.ndarray) -> Table:
        """Adds what was learnt to a table, which has these rows of the source."""
        order, name = self.order, table.names[self.position]
        note, doubts, settled = f"the rows are in the order of {name}", list[str](), dict(table.settled)
        if self.orders[1:]:
            doubts.append(
                f"the dates of {self.name} can be read {order.times.spelling} or {self.orders[1].times.spelling}. "
                "The order is the same, but rows that are added get no date. Write them as 2020-01-31."
            )
        elif self.calendar:
            note += f", read {order.times.spelling}" if order.times.spelling in dates.ORDERS else ""
            note += f", in steps of {self.calendar}"
            settled["calendar"] = {"spelling": order.times.spelling, **asdict(self.calendar)}
        if self.calendar:
            note += f"; {plural(self.absent.sum(), 'absent step')} taken as gaps" if self.absent.any() else ""
        elif self.is_spaced_by_model:
            note += ", and no gaps were added, since the model reads the length of each step"
        elif len(order.lengths):
            doubts.append(
                f"the times of {self.name} are not in even steps, and each row is taken as one step. "
                "For a state to move further in a longer time, multiply its variance by t - previous(t)."
            )
        if untimed := len(self.series) - len(order.rows):
            left_out = f"{plural(untimed, 'row')} with no time and no outcome left out"
            note += f"; {left_out}"
            if self.encoder.is_fitted:
                doubts.append(f"{left_out}.")
        last = order.rows[np.r_[~order.is_later[1:], True]]

        def later(like: np.ndarray, steps: np.ndarray) -> dict[int, list[Any]]:
            ends = last[np.searchsorted(self.series[last], self.series[rows[like]])]
            return {self.position: self._cells(ends, steps)}

        times = np.where(np.diff(rows, prepend=-1) != 0, order.times.values[rows], np.nan)
        clock = Clock(name, times, has_dates=order.times.spelling != dates.NUMBERS)
        return replace(table, notes=[*table.notes, note], doubts=doubts, settled=settled, clock=clock, later=later)


def _after_carries(order: Ordering) -> np.ndarray:
    """Returns the rows that begin a new unit, hundred or thousand, if the numbers leap to each, as a code's do."""
    values, usual = order.times.values, order.lengths.min()
    for base in (1, 100, 1000) if order.times.spelling == dates.NUMBERS else ():
        is_carried = values[order.starts] // base != values[order.ends] // base
        leaps = order.lengths[is_carried]
        if len(leaps) and (leaps >= max(0.4 * base, 2 * usual)).all() and (leaps < 1.5 * base).any():
            return order.ends[is_carried]
    return np.empty(0, int)


def _likeliest(orders: list[Ordering]) -> list[Ordering]:
    """Returns the readings that fill a regular calendar, as monthly dates on the first day do, or else the usual ones.

    A short year comes first so seldom that such a reading also needs the file's order to speak for it.
    """
    if len(orders) == 1:
        return orders
    usual = [order for order in orders if order.times.spelling != dates.YEAR_FIRST or not order.goes_back]
    return [order for order in orders if order.fills_a_calendar()] or usual
