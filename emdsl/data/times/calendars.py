"""How the times of some series run: in which order, and on which regular calendar if there is one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from emdsl.data.times.dates import DAY, NUMBERS, Times
from emdsl.errors import plural

MONTHS, SECONDS, WEEKDAYS, ALL_DAYS = "months", "seconds", "1111100", "1111111"
SLACK = 0.2  # of a step, by which a time may be off: a week's price may be Thursday's, and a logger drifts
FEW_GAPS = 0.2  # absent steps for each row, with which a calendar still counts as filled


def _days(seconds: np.ndarray) -> np.ndarray:
    return (seconds // DAY).astype(np.int64).astype("datetime64[D]")


def _in_month(days: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each day's month, and the days of that month before it and after it."""
    months = days.astype("datetime64[M]")
    return months, (days - months).astype(int), (months + 1 - days).astype(int) - 1


@dataclass(frozen=True)
class Calendar:
    scale: str  # numbers, seconds or months; or the days of the week that count, marked from Monday on
    unit: float = 1

    def __str__(self) -> str:
        if self.scale.isdigit():
            return {ALL_DAYS: "1 day", WEEKDAYS: "1 business day"}.get(self.scale, "1 of the weekdays that it has")
        lengths = {MONTHS: {"year": 12, "month": 1}, SECONDS: {"day": DAY, "hour": 3600, "minute": 60, "second": 1}}
        for noun, length in lengths.get(self.scale, {}).items():
            if self.unit % length == 0 or length == 1:
                return plural(self.unit / length, noun)
        return f"{self.unit:.6g}"

    def between(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Returns the steps from each time to the other, which need not be whole."""
        if self.scale.isdigit():
            return np.busday_count(_days(earlier), _days(later), self.scale)
        if self.scale == MONTHS:
            return (_in_month(_days(later))[0] - _in_month(_days(earlier))[0]).astype(int) / self.unit
        return (later - earlier) / self.unit

    def after(self, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
        if self.scale in (NUMBERS, SECONDS):
            return times + steps * self.unit
        if self.scale.isdigit():
            days = np.busday_offset(_days(times), steps, "backward", self.scale)
        else:
            months, before, left = _in_month(_days(times))
            months = months + (steps * self.unit).astype(int)
            last = (months + 1).astype("datetime64[D]") - 1
            days = np.where(left == 0, last, np.minimum(months.astype("datetime64[D]") + before, last))
        return days.astype(float) * DAY + times % DAY


def _scales(seconds: np.ndarray) -> Iterator[str]:
    """Yields the scales that dates may be counted on, from the coarsest."""
    days = _days(np.unique(seconds // DAY) * DAY)
    if min(map(np.ptp, _in_month(days)[1:])) <= 4:  # a month's first or last business day varies so much
        yield MONTHS
    counts = np.bincount((days.astype(int) + 3) % 7, minlength=7)  # 1970 began on a Thursday
    if not counts[5:].any() and np.busday_count(days[0], days[-1]) < np.ptp(days).astype(int):
        yield WEEKDAYS
    if 1 < np.count_nonzero(counts) < 7 and counts[counts > 0].min() >= max(3, 0.7 * counts.max()):
        yield "".join("01"[bool(count)] for count in counts)
    yield from (SECONDS, ALL_DAYS)


class Ordering:
    """The rows that have a time, series by series. `series` numbers each row's, and is negative where it has none."""

    def __init__(self, times: Times, series: np.ndarray) -> None:
        values, timed = times.values, np.flatnonzero(~np.isnan(times.values) & (series >= 0))
        self.times, self.as_filed = times, timed[np.argsort(series[timed], kind="stable")]
        self.is_later = np.diff(series[self.as_filed], prepend=-1) == 0  # than the row before it, in one series
        self.moves = np.diff(values[self.as_filed])[self.is_later[1:]]  # in the order of the file
        self.goes_back = bool((self.moves < 0).any())
        self.rows = timed[np.lexsort((values[timed], series[timed]))] if self.goes_back else self.as_filed
        self.starts, self.ends = self.rows[:-1][self.is_later[1:]], self.rows[self.is_later]  # of each step
        self.lengths = values[self.ends] - values[self.starts]

    def steps(self, calendar: Calendar | None) -> np.ndarray | None:
        """Returns the whole steps from each time to the next, or None if the times are not on this calendar."""
        if calendar is None:
            return None
        steps = calendar.between(self.times.values[self.starts], self.times.values[self.ends])
        whole = steps.round().clip(1, 2**40)
        return whole.astype(np.int64) if (np.abs(steps - whole) <= SLACK).all() else None

    def calendar(self) -> Calendar | None:
        """Returns the calendar whose step is the shortest that the times take, if they take it often."""
        if not len(self.lengths) or not self.lengths.all():
            return None
        values = self.times.values
        for scale in [NUMBERS] if self.times.spelling == NUMBERS else _scales(values[self.rows]):
            lengths = Calendar(scale).between(values[self.starts], values[self.ends])
            if lengths.all():
                single = lengths[lengths < 1.5 * lengths.min()]
                unit = 1 if scale.isdigit() else single.mean() if (single % 1).any() else np.median(single)
                steps = self.steps(calendar := Calendar(scale, round(float(unit), 6 if scale == SECONDS else 15)))
                if steps is not None and (steps == 1).mean() >= 0.2:
                    return calendar
        return None

    def fills_a_calendar(self) -> bool:
        steps = self.steps(self.calendar())
        return steps is not None and bool(steps.mean() <= 1 + FEW_GAPS)
