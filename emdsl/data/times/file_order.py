"""A check of the file's order, which a series keeps if no column of times is named. Some column may show it wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from emdsl.data.columns.assignment import GROUP, ROW_NAMES
from emdsl.data.encoding.encoder import Encoder
from emdsl.data.groups.grouping import steps_in
from emdsl.data.sources.opening import UNNAMED, is_dated, with_index
from emdsl.data.tables import cells
from emdsl.data.tables.gathering import gathered
from emdsl.data.tables.table import Batch, Table
from emdsl.data.times import dates
from emdsl.data.times.calendars import WEEKDAYS, Ordering
from emdsl.errors import DataError, argument, quote

NAMES = {"t", "time", "date", "year", "wave", "period", "step", "visit", "occasion"}
CYCLIC_NAMES = {"day", "doy", "week", "month"}  # which may begin again, and so speak only for the file's order
LOOKED_AT = 2000  # rows that show which columns are worth reading to the end


class Evidence(IntEnum):
    """What says that a column holds times. Only the columns with the strongest are judged."""

    NONE, EVEN_STEPS, NAME, YEARS, DATES = range(5)


@dataclass(frozen=True)
class Suspect:
    """One reading of a column that may hold the times."""

    position: int
    order: Ordering
    evidence: Evidence


def doubts(table: Table, encoder: Encoder) -> list[str]:
    """Refuses a table whose times go back, and returns a warning if they are out of step with the rows."""
    table = with_index(table) if is_dated(table.index) else table
    covariates = {at for variable in encoder.model.covariates for at in encoder.positions.get(variable.name, [])}
    passed_over = {*encoder.used, *(flaw.position for flaw in table.flaws)} - covariates
    if not (positions := set(range(len(table.names))) - passed_over):
        return []
    batch = Batch({at: column[:LOOKED_AT] for at, column in table.head.columns.items()}, table.head.place)
    suspects = _suspects(table, batch, positions, encoder.series(batch), covariates)
    if not (positions := {suspect.position for suspect in suspects if suspect.evidence > Evidence.EVEN_STEPS}):
        _in_order(table, batch, suspects)
        return []
    whole = gathered(table, [*positions, *encoder.positions.get(GROUP, [])])
    series = encoder.series(whole)
    suspects = [suspect for suspect in suspects if suspect.position not in positions]
    in_order = _in_order(table, whole, suspects + _suspects(table, whole, positions, series, covariates))
    if not in_order or (likeliest := in_order[0]).position not in positions:
        return []
    warnings = list(_out_of_step(table, whole, likeliest, series))
    return [] if warnings and reads_step_lengths(table, encoder, likeliest.position, likeliest.order) else warnings


def _suspects(
    table: Table, batch: Batch, positions: set[int], series: np.ndarray, covariates: set[int]
) -> list[Suspect]:
    orders = (
        (at, Ordering(times, series))
        for at in sorted(positions)
        for times in dates.readings(batch.columns[at], table.notation)
    )
    return [Suspect(at, order, _evidence(table.names[at], order, at in covariates)) for at, order in orders]


def _in_order(table: Table, batch: Batch, suspects: list[Suspect]) -> list[Suspect]:
    """Returns the likeliest columns of times that never go back. It is an error if all of those do."""
    timed = [suspect for suspect in suspects if _holds_times(suspect.order, suspect.evidence)]
    judged = _strongest(timed)
    in_order = [suspect for suspect in judged if not suspect.order.goes_back]
    if in_order or not judged:
        return sorted(in_order, key=lambda suspect: not suspect.order.fills_a_calendar()) if in_order[1:] else in_order
    order, name = judged[0].order, table.names[judged[0].position]
    way = f"To sort them, say {_option(name)}." if order.lengths.all() else "Sort the file by time."
    raise DataError(
        f"{table.title}: {quote(name)} goes back within a series, first in "
        f"{batch.place(order.as_filed[order.is_later][order.moves < 0].min())}, but the rows are taken as its "
        f"steps. {way} If its order is right, as where hours begin again, say --time none. "
        "If the rows are several series, name each series with `per`."
    )


def _option(name: str) -> str:
    return f"--time {argument(name or UNNAMED)}"


def _strongest(timed: list[Suspect]) -> list[Suspect]:
    """Returns the suspects with the best evidence. Dates count for less if they may say when a row was entered."""
    steady = [s for s in timed if s.evidence in (Evidence.NAME, Evidence.YEARS) and s.order.lengths.all()]
    if falling := [s for s in steady if s.evidence == Evidence.YEARS and (s.order.moves < 0).all()]:
        return falling
    if any(not suspect.order.goes_back for suspect in steady):
        timed = [s for s in timed if s.evidence != Evidence.DATES or _holds_times(s.order, Evidence.NAME)]
    strongest = max((suspect.evidence for suspect in timed), default=None)
    return [suspect for suspect in timed if suspect.evidence == strongest]


def _evidence(name: str, order: Ordering, is_covariate: bool) -> Evidence:
    times, name = order.times, name.strip().casefold()
    values = times.values[order.rows]
    if len(values) <= 4 * times.is_unread.sum():
        return Evidence.NONE
    if times.spelling == dates.CLOCKS:
        return Evidence.EVEN_STEPS
    if times.spelling != dates.NUMBERS:
        return Evidence.DATES if times.spelling in dates.DATES else Evidence.YEARS
    is_dense = not (values % 1).any() and np.median(np.r_[order.lengths, 0]) <= 2
    if values.min() >= 1500 and values.max() <= 2200 and (is_dense or name in NAMES):
        return Evidence.YEARS
    if name in NAMES or name in CYCLIC_NAMES and not order.goes_back:
        return Evidence.NAME
    return Evidence.NONE if is_covariate or name in ROW_NAMES else Evidence.EVEN_STEPS


def _holds_times(order: Ordering, evidence: Evidence) -> bool:
    """Whether a column holds times. Numbers must also run as times do: `time` may be a duration, and 1987 a price."""
    moves = order.moves[order.moves != 0]
    if evidence == Evidence.NONE or not len(moves):
        return False
    if evidence == Evidence.DATES:
        return True
    is_one_way = (moves > 0).all() or (moves < 0).all()
    share_alike = np.isclose(moves, np.median(moves), 0.1, 0).mean()
    if evidence == Evidence.EVEN_STEPS:
        return len(moves) == len(order.moves) >= 5 and is_one_way and share_alike >= 0.75
    if is_one_way and (len(moves) > 1 or abs(moves[0]) == 1):
        return True
    return len(moves) >= 5 and (share_alike >= 0.65 or order.fills_a_calendar())


def _out_of_step(table: Table, batch: Batch, suspect: Suspect, series: np.ndarray) -> Iterator[str]:
    """Warns of times that repeat, or that take other steps than the rows do."""
    name, order, calendar = table.names[suspect.position], suspect.order, suspect.order.calendar()
    if order.times.spelling in dates.DATES and not order.lengths.all():
        yield (
            f"{quote(name)} repeats a time within a series, first in "
            f"{batch.place(order.ends[order.lengths == 0].min())}, and each row is taken as one step. "
            "If the rows are several series, name each series with `per`; if they are one, say --time none."
        )
    elif calendar and (steps := order.steps(calendar)) is not None:
        counted = steps_in(series)
        holidays = 2 * (calendar.scale == WEEKDAYS)
        if (is_odd := np.abs(steps - (counted[order.ends] - counted[order.starts])) > holidays).any():
            yield (
                f"{quote(name)} is out of step with the rows, first in {batch.place(order.ends[is_odd].min())}. Each "
                f"row is taken as one step, even an empty one. To make absent steps gaps, say {_option(name)}."
            )


def reads_step_lengths(table: Table, encoder: Encoder, position: int, order: Ordering) -> bool:
    """Whether the model looks back at these times, or a series' law reads a covariate that follows their steps."""
    model = encoder.model
    inputs = {ref.array for variable in model.variables if variable.is_in_time for ref in variable.inputs}
    covariates = [v.name for v in model.covariates if v.array in inputs and v.name in encoder.positions]
    columns = {at: name in model.looked_back_at for name in covariates for at in encoder.positions[name]}
    if not columns or columns.get(position):
        return bool(columns)
    steps, clues = order.steps(order.calendar()), []
    for at, column in gathered(table, list(columns)).columns.items():
        values = cells.floats(column, table.notation)
        before, after = values[order.starts], values[order.ends]
        clues += [after, before, after - before] if columns[at] else [after]
    return any(_follows(clue, lengths) for clue in clues for lengths in (order.lengths, steps) if lengths is not None)


def _follows(clue: np.ndarray, lengths: np.ndarray) -> bool:
    """Whether a covariate follows the lengths of the steps, in any unit, or as a root or a log of them."""
    clue, lengths = clue[np.isfinite(clue)], lengths[np.isfinite(clue)]
    with np.errstate(all="ignore"):
        return bool(len(clue) > 2 and clue.min() < clue.max() and np.corrcoef(clue, lengths)[0, 1] > 0.95)
