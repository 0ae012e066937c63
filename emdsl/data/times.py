"""A series is read in the order of its file. A column of times that no line reads can show that to be wrong."""

from collections.abc import Iterator, Sequence

import numpy as np

from emdsl.data import cells
from emdsl.data.table import Batch, Table
from emdsl.errors import quote
from emdsl.runtime.blocks import combinations_of

# Not months or days, which begin again.
NAMES = {"t", "time", "date", "year", "wave", "period", "step", "visit", "occasion"}
REGULAR = 0.8  # the share of the steps that must be alike for another to look like a lost or an extra row


def doubts(table: Table, used: Sequence[int], groups: Sequence[int]) -> Iterator[str]:
    """Of the first batch of rows. `groups` are the columns that name the series."""
    passed_over = {*used, *(flaw.position for flaw in table.flaws)}
    for position in [at for at, name in enumerate(table.names) if name.lower() in NAMES and at not in passed_over][:1]:
        batch = next(iter(table.batches([position, *groups])))
        times, is_dated = _times(table, batch, position)
        series = combinations_of(np.zeros(len(batch)), *(cells.distinct(batch.columns[at])[1] for at in groups))
        order = np.argsort(series, kind="stable")
        timed = np.flatnonzero(~np.isnan(times[order]))
        order, name = order[timed], quote(table.names[position])
        is_later = np.diff(series[order]) == 0
        steps, rows = (np.diff(times[order]) / np.diff(timed))[is_later], order[1:][is_later]
        if (steps < 0).any():
            yield (
                f"{name} goes back within a series, first in {batch.place(rows[steps < 0].min())}, but the rows are "
                "taken as steps in the order of the file. Sort them by time, or name each series with `per`."
            )
        elif len(steps) and not is_dated and (is_odd := _are_odd(steps)).any():  # dates skip weekends by right
            yield (
                f"{name} is out of step with the rows, first in {batch.place(rows[is_odd].min())}. Each row is taken "
                "as one step, even an empty one, and a time with nothing observed needs its row."
            )


def _times(table: Table, batch: Batch, position: int) -> tuple[np.ndarray, bool]:
    """Numbers, or the ranks of dates that are written year first, or NaN; and whether they may be dates."""
    values, bad = cells.numbers(batch.columns[position], table.notation, False)
    if bad is None:
        values = np.where(np.isinf(values), np.nan, values)
        return values, bool(((values > 1e5) | (values % 1 > 0)).any())  # as are 202012 and 2020.12
    texts, codes = cells.distinct(batch.columns[position])
    is_date = np.array([text[:4].isdigit() and text[4:5] == "-" == text[7:8] for text in texts])
    return np.where(is_date, np.argsort(np.argsort(texts)), np.nan)[codes], True


def _are_odd(steps: np.ndarray) -> np.ndarray:
    usual = np.median(steps)
    is_alike = np.isclose(steps, usual, rtol=0.25, atol=0)
    return ~is_alike & (usual > 0) & (is_alike.mean() >= REGULAR)
