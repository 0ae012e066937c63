"""With no column of times named, a series is read in the order of its file. Some column may show that to be wrong."""

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from emdsl.data import cells, dates
from emdsl.data.calendars import WEEKDAYS, Course
from emdsl.data.columns import GROUP, ROW_NAMES
from emdsl.data.encoding import Encoder
from emdsl.data.gathering import gathered
from emdsl.data.groups import steps_in
from emdsl.data.sources.opening import is_dated, with_index
from emdsl.data.table import Batch, Table
from emdsl.errors import DataError, argument, quote

# Not months or days, which begin again.
NAMES = {"t", "time", "date", "year", "wave", "period", "step", "visit", "occasion"}
LOOKED_AT = 2000  # rows that show which columns are worth reading to the end


class Evidence(IntEnum):
    """What says that a column holds times. Only the columns with the strongest are judged."""

    NONE, EVEN_STEPS, NAME, YEARS, DATES = range(5)


def doubts(table: Table, encoder: Encoder) -> list[str]:
    """Refuses a table whose times go back, and returns a warning if they are out of step with the rows."""
    model, groups = encoder.model, encoder.positions.get(GROUP, [])
    if is_dated(table.index):
        table = with_index(table)
    covariates = {at for variable in model.covariates for at in encoder.positions.get(variable.name, [])}
    passed_over = {*encoder.used, *(flaw.position for flaw in table.flaws)} - covariates
    if not (candidates := [at for at in range(len(table.names)) if at not in passed_over]):
        return []
    batch = Batch({at: column[:LOOKED_AT] for at, column in table.head.columns.items()}, table.head.place)
    series = encoder.series(batch)
    columns = {at: _courses(table, batch, at, series) for at in candidates}
    evidence = {at: _evidence(table.names[at], courses[0], at in covariates) for at, courses in columns.items()}
    if promising := [at for at in columns if evidence[at] > Evidence.EVEN_STEPS]:
        batch = gathered(table, [*promising, *groups])
        series = encoder.series(batch)
        columns |= {at: _courses(table, batch, at, series) for at in promising}
    timed = [at for at, courses in columns.items() if _holds_times(courses[0], evidence[at])]
    judged = [
        (at, course) for at in timed if evidence[at] == max(evidence[at] for at in timed) for course in columns[at]
    ]
    if in_order := [(at, course) for at, course in judged if not course.goes_back]:
        warnings = [list(_out_of_step(table, batch, at, course, series)) for at, course in in_order]
        is_sure = evidence[in_order[0][0]] > Evidence.EVEN_STEPS and all(warnings)
        return warnings[0] if is_sure and not reads_step_lengths(table, encoder, *in_order[0]) else []
    for at, course in judged[:1]:
        raise DataError(
            f"{table.title}: {quote(table.names[at])} goes back within a series, first in "
            f"{batch.place(course.as_filed[course.is_later][course.moves < 0].min())}, but the rows are taken as its "
            f"steps. To sort them, say --time {argument(table.names[at])}; to keep the order of the file, "
            "--time none. If the rows are several series, name each series with `per`."
        )
    return []


def _courses(table: Table, batch: Batch, position: int, series: np.ndarray) -> list[Course]:
    return [Course(times, series) for times in dates.readings(batch.columns[position], table.notation)]


def _evidence(name: str, course: Course, is_covariate: bool) -> Evidence:
    times, name = course.times, name.strip().casefold()
    values = times.values[course.rows]
    if len(values) <= 4 * times.is_unread.sum():
        return Evidence.NONE
    if times.spelling != dates.NUMBERS:
        return Evidence.DATES if times.spelling in dates.DATES else Evidence.YEARS
    if values.min() >= 1500 and values.max() <= 2200:
        return Evidence.YEARS
    return Evidence.NAME if name in NAMES else Evidence(not is_covariate and name not in ROW_NAMES)


def _holds_times(course: Course, evidence: Evidence) -> bool:
    """Numbers must also run as times do, since `time` may be a duration, and 1987 a price."""
    moves = course.moves[course.moves != 0]
    if evidence in (Evidence.NONE, Evidence.DATES) or len(moves) < 2:
        return evidence == Evidence.DATES and len(moves) > 0
    is_one_way, share_alike = (moves > 0).all() or (moves < 0).all(), np.isclose(moves, np.median(moves), 0.1, 0).mean()
    if evidence == Evidence.EVEN_STEPS:
        return len(moves) == len(course.moves) >= 5 and is_one_way and share_alike >= 0.9
    return is_one_way or len(moves) >= 5 and (share_alike >= 0.65 or course.fills_a_calendar())


def _out_of_step(table: Table, batch: Batch, position: int, course: Course, series: np.ndarray) -> Iterator[str]:
    name, calendar = table.names[position], course.calendar()
    if course.times.spelling in dates.DATES and not course.lengths.all():
        yield (
            f"{quote(name)} repeats a time within a series, first in "
            f"{batch.place(course.ends[course.lengths == 0].min())}, and each row is taken as one step. "
            "If the rows are several series, name each series with `per`."
        )
    elif calendar and (steps := course.steps(calendar)) is not None:
        counted = steps_in(series)
        holidays = 2 * (calendar.scale == WEEKDAYS)
        if (is_odd := np.abs(steps - (counted[course.ends] - counted[course.starts])) > holidays).any():
            yield (
                f"{quote(name)} is out of step with the rows, first in {batch.place(course.ends[is_odd].min())}. Each "
                f"row is taken as one step, even an empty one. To make absent steps gaps, say --time {argument(name)}."
            )


def reads_step_lengths(table: Table, encoder: Encoder, position: int, course: Course) -> bool:
    """Whether the model looks back at these times, or a series' law reads a covariate that follows their steps."""
    model = encoder.model
    inputs = {ref.array for variable in model.variables if variable.is_in_time for ref in variable.inputs}
    covariates = [v.name for v in model.covariates if v.array in inputs and v.name in encoder.positions]
    columns = {at: name in model.looked_back_at for name in covariates for at in encoder.positions[name]}
    if not columns or columns.get(position):
        return bool(columns)
    steps, clues = course.steps(course.calendar()), []
    for at, column in gathered(table, list(columns)).columns.items():
        values = cells.numbers(column, table.notation, False)[0]
        before, after = values[course.starts], values[course.ends]
        clues += [after, before, after - before] if columns[at] else [after]
    return any(_follows(clue, lengths) for clue in clues for lengths in (course.lengths, steps) if lengths is not None)


def _follows(clue: np.ndarray, lengths: np.ndarray) -> bool:
    """The unit of a step's length is the user's choice, and so is a root or a log of it."""
    clue, lengths = clue[np.isfinite(clue)], lengths[np.isfinite(clue)]
    with np.errstate(all="ignore"):
        return bool(len(clue) > 2 and clue.min() < clue.max() and np.corrcoef(clue, lengths)[0, 1] > 0.95)
