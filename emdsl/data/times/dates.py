"""A column of times as numbers, under each spelling that reads it; and a new time, written as the column's are."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache
from typing import Any

import numpy as np

from emdsl.data.tables import cells
from emdsl.data.tables.notation import POINT, Notation
from emdsl.data.tables.table import Column

DAY, EPOCH = 86_400, datetime(1970, 1, 1)
SOME = 500  # cells, which show how a column is written
NUMBERS, UNAMBIGUOUS, YEAR_FIRST, CLOCKS = "numbers", "dates", "year first", "times of day"
_NAMES = (  # the months in Spanish, French, German and English
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre "
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre "
    "januar februar märz april mai juni juli august september oktober november dezember "
    "january february march april may june july august september october november december"
)
MONTHS = {name[:length]: at % 12 + 1 for at, name in enumerate(_NAMES.split()) for length in (3, 4, None)} | {"mrz": 3}
del MONTHS["jui"]  # June, or July
FIELDS = {
    "Y": r"(?P<year>1[5-9]\d\d|2[01]\d\d)",
    "y": r"(?P<year>\d{4}|\d\d)",
    "m": r"(?P<month>\d\d?)",
    "N": r"(?P<month>0[1-9]|1[0-2])",
    "b": rf"(?P<name>{'|'.join(MONTHS)})\.?",
    "d": r"(?P<day>\d\d?)(?P<suffix>st|nd|rd|th)?",
    "D": r"(?P<day>\d\d)",
    "q": r"(?P<quarter>[1-4])",
    "w": r"(?P<week>\d\d?)",
    "H": r"(?P<hour>[01]\d|2[0-3])(?P<minute>[0-5]\d)?(?P<second>[0-5]\d)?",
    "_": r"[-/.,: ]{1,2}",
}
WEEKDAY = r"(?:(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*)\.?,? )?"
CLOCK_START = re.compile(r"(^|[T,: ]+)(?=\d\d?:)")
AFTERTHOUGHT = re.compile(r"(?<=\d)(?: [-–] | to |/(?=\d{4}-)| ?[\[(]).*")  # the end of a period, or a remark
SEASON = re.compile(r"(\d{4})[-/–](\d\d|\d{4})")
CLOCK = re.compile(
    r"(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?::(?P<second>\d\d(?:\.\d+)?))?\s?(?P<half>[ap]m)?"
    r" ?(?:Z|UTC|[A-Z]{1,3}T)?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?",
    re.IGNORECASE,
)


def _patterns(*forms: str) -> list[re.Pattern[str]]:
    """Compiles forms of dates, in which each letter that is in `FIELDS` stands for that field."""
    expanded = ("".join(f"(?:{FIELDS[letter]})" if letter in FIELDS else letter for letter in form) for form in forms)
    return [re.compile(WEEKDAY + form, re.IGNORECASE) for form in expanded]


# `Jan 20` is not among these, as it may be a day without its year.
PLAIN = ["Y_m_d", "Y_b_d", "d_?b_?y", "b_d_y", "b_?Y", "b(?:-| ?')y", "Y_?b", "m[-/]Y", "Y[-/]m", "Y_?Mm"]
PLAIN += ["Y_?Qq", "Qq_?y", "qQ_?y", "Y_?Ww", "Y年m月d日", "Y年m月", "Y年?"]
ORDERS = {"month first": ["m_d_y"], "day first": ["d_m_y"], YEAR_FIRST: ["y_m_d"]}
DATES = {UNAMBIGUOUS: [], **ORDERS}
CODES = {"YYYYMMDD": "YNDH?", "YYYYMM": r"Y\.?N", "YYYYQ": r"Y\.?q", "MM.YYYY": r"N\.Y"}  # which are numbers too
# Each has the seconds in its unit, its value at the start of 1970, and the values that it usually takes.
COUNTS = {"spreadsheet days": (DAY, 25_569, (1e4, 7e4)), "Unix seconds": (1, 0, (1e8, 4e9))}


@cache
def _forms(spelling: str) -> list[re.Pattern[str]]:
    return _patterns(CODES[spelling]) if spelling in CODES else _patterns(*DATES.get(spelling, []), *PLAIN)


@dataclass(frozen=True)
class Times:
    """One reading of a column. Dates are seconds since 1970, and a cell that is missing or unread is NaN."""

    values: np.ndarray
    spelling: str
    is_unread: np.ndarray


def readings(column: Column, notation: Notation) -> list[Times]:
    """Returns the readings that leave the fewest cells unread."""
    kind, none = cells.arrow_type(column), np.zeros(len(column), bool)
    column = column.cast("string") if "tz=" in kind else column
    if kind.startswith(("date", "timestamp")) or "string" in kind:
        with suppress(ValueError):
            column[:20].cast("timestamp[us]")  # Arrow is slow to fail on a long column
            ticks = column.cast("timestamp[us]", safe=False).cast("int64")
            return [Times(cells.floats(ticks, POINT) / 1e6, UNAMBIGUOUS, none)]
    numbers, is_text = cells.numbers(column[:100], notation)
    if not is_text.any() or np.isfinite(numbers).sum() > is_text.sum():
        return [_of_numbers(column, notation)]
    texts, codes = cells.distinct(column)
    if all(CLOCK.fullmatch(text) or cells.is_missing(text) for text in texts):
        return [_of_clocks(texts, codes)]
    every = []
    for times in _of_dates(_beginnings(texts), codes, DATES):
        if times.spelling == UNAMBIGUOUS and not times.is_unread.any():
            return [times]
        every.append(times)
    fewest = min(times.is_unread.sum() for times in every)
    return [times for times in every if times.is_unread.sum() == fewest]


def _beginnings(texts: list[str]) -> list[str]:
    """Returns each period as its beginning. Days without their year, such as Nov-01, must not pass for months."""
    filled = [text for text in texts[:SOME] if not cells.is_missing(text)]
    if all((match := SEASON.fullmatch(text)) and (int(match[2]) - int(match[1])) % 100 == 1 for text in filled):
        return [text[:4] for text in texts]
    if all(re.fullmatch(r"[^\W\d]+-[0-3]\d", text) for text in filled):
        days = {int(text[-2:]) for text in filled}
        return ["?"] * len(texts) if min(days) == 1 and 28 <= max(days) <= 31 else texts
    return [AFTERTHOUGHT.sub("", text) for text in texts] if any(map(AFTERTHOUGHT.search, filled)) else texts


def _after_longest_break(values: Any, period: int) -> Any:
    """Returns the value that follows the longest gap, on a circle of this period."""
    ordered = np.sort(values)
    return ordered[np.diff(ordered, prepend=ordered[-1] - period).argmax()]


def _of_clocks(texts: list[str], codes: np.ndarray) -> Times:
    """Reads times of day. If they run one way but for midnight, they go on into the next day.

    Any others begin after their longest break.
    """
    values = np.array([np.nan if cells.is_missing(text) else _clock(text)[0] for text in texts])[codes]
    given = values[~np.isnan(values)]
    onward = np.unwrap(given, period=DAY)
    is_one_way = (np.diff(onward) >= 0).all() or (np.diff(onward) <= 0).all()
    values[~np.isnan(values)] = onward if is_one_way else given + DAY * (given < _after_longest_break(given, DAY))
    return Times(values, CLOCKS, np.zeros(len(codes), bool))


def _of_numbers(column: Column, notation: Notation) -> Times:
    """Reads numbers as codes of dates, such as 20200131; or as counts of days or seconds; or else as they are."""
    numbers, is_text = cells.numbers(column, notation)
    first = cells.cell_text(column, int(np.isfinite(numbers).argmax()))
    for spelling in (spelling for spelling in CODES if _match(_as_code(first, spelling), spelling)):
        texts, codes = cells.distinct(column)
        (times,) = _of_dates([_as_code(text, spelling) for text in texts], codes, [spelling])
        if not times.is_unread.any():
            return times
    is_unread = np.isinf(numbers) | is_text
    numbers = np.where(is_unread, np.nan, numbers)
    for spelling, (unit, origin, (low, high)) in COUNTS.items():
        if not ((numbers < low) | (numbers > high)).any() and _skips_weekends(seconds := (numbers - origin) * unit):
            return Times(seconds, spelling, is_unread)
    return Times(numbers, NUMBERS, is_unread)


def _skips_weekends(seconds: np.ndarray) -> bool:
    """Whether the times are business days. Only then does it matter that a count is a date, or can it be told."""
    days = np.unique(seconds[~np.isnan(seconds)] // DAY).astype(np.int64)
    return len(days) > 7 and np.median(np.diff(days)) == 1 and bool(np.is_busday(days.astype("datetime64[D]")).all())


def _as_code(text: str, spelling: str) -> str:
    """Returns 2020.1 as 2020.10, since October has lost its zero wherever it was a number."""
    return f"{text}0" if spelling == "YYYYMM" and text.endswith(".1") else text


def _match(day: str, spelling: str) -> re.Match[str] | None:
    return next(filter(None, (form.fullmatch(day) for form in _forms(spelling))), None)


def _parts(text: str) -> list[str]:
    """Returns the day, what parts it from the time of day, and that time."""
    return [*CLOCK_START.split(text, maxsplit=1), "", ""][:3]


def _of_dates(texts: Sequence[str], codes: np.ndarray, spellings: Iterable[str]) -> Iterator[Times]:
    """Yields a reading for each spelling. Each day and time of day is parsed once, however many cells have it."""
    parts = np.array(list(map(_parts, texts)), object)
    days, day_codes = cells.numbered(parts[:, 0])
    clocks, clock_codes = cells.numbered(parts[:, 2])
    seconds, offsets = np.array(list(map(_clock, clocks))).T
    if len(np.unique(seconds[[bool(clock) for clock in clocks]])) > 1:  # else summer time makes no day shorter
        seconds -= offsets
    is_filled = ~np.array(list(map(cells.is_missing, days)))[day_codes]
    for spelling in spellings:
        fields = [match.groupdict() if (match := _match(day, spelling)) else {} for day in days]
        earliest = _earliest_year({int(day["year"]) for day in fields if len(day.get("year", "")) == 2})
        starts = np.array([_moment(day, earliest) if day else np.nan for day in fields])
        values = starts[day_codes] + seconds[clock_codes]
        yield Times(values[codes], spelling, (np.isnan(values) & is_filled)[codes])


def _earliest_year(short_years: set[int]) -> int:
    """Returns the first of some two-digit years: that after the longest break, so 99 precedes 00, and 68 69."""
    years = sorted(short_years) or [0]
    first = int(_after_longest_break(years, 100))
    return first + (2000 if first == years[0] and years[-1] < 50 else 1900)


def _moment(parts: Mapping[str, str], earliest: int) -> float:
    year = int(parts["year"]) if len(parts["year"]) == 4 else earliest + (int(parts["year"]) - earliest) % 100
    month = MONTHS.get(parts.get("name", "").lower()) or int(parts.get("month", 3 * int(parts.get("quarter", 1)) - 2))
    with suppress(ValueError):
        if "week" in parts:
            return (datetime.fromisocalendar(year, int(parts["week"]), 1) - EPOCH).total_seconds()
        hour, minute, second = (int(parts.get(name) or 0) for name in ("hour", "minute", "second"))
        return (datetime(year, month, int(parts.get("day", 1)), hour, minute, second) - EPOCH).total_seconds()
    return np.nan


def _clock(text: str) -> tuple[float, float]:
    """Returns the seconds since midnight, and those by which the zone is ahead."""
    if not (match := CLOCK.fullmatch(text or "0:00")):
        return np.nan, 0
    hour = int(match["hour"]) % 12 + 12 * (match["half"].lower() == "pm") if match["half"] else int(match["hour"])
    offset = 3600 * int(match["hours"] or 0) + 60 * int(match["minutes"] or 0)
    seconds = 3600 * hour + 60 * int(match["minute"]) + float(match["second"] or 0)
    return seconds, -offset if match["sign"] == "-" else offset


def written(time: float, spelling: str, example: Any, example_time: float) -> Any:
    """Returns a cell for this time, with the form, the zone and the type of the example."""
    if spelling == NUMBERS or spelling in COUNTS:
        unit, origin, _ = COUNTS.get(spelling, (1, 0, None))
        return int(time) if (time := round(float(time) / unit + origin, 9)).is_integer() else time
    if _beginnings([text := cells.text_of(example)]) != [text]:
        return None
    day, between, clock = _parts(_as_code(text, spelling))
    if day and not _match(day, spelling):  # Arrow reads years that none of the forms has
        return None
    if clock:
        time += (_clock(clock)[0] - example_time + DAY / 2) % DAY - DAY / 2
    if not date.min.toordinal() <= EPOCH.toordinal() + time / DAY < date.max.toordinal():
        return None
    moment = EPOCH + timedelta(seconds=time)
    text = _refilled(_match(day, spelling), moment) + between + _refilled(CLOCK.fullmatch(clock), moment)
    return type(example).fromisoformat(text) if isinstance(example, date) else type(example)(text)


def _refilled(match: re.Match[str] | None, moment: datetime) -> str:
    """Returns the matched text with each field as it is at this moment, and as wide as it was."""
    if not match:
        return ""
    old, text = match.groupdict(""), match.string
    year = moment.isocalendar().year if "week" in old else moment.year
    new = {name: getattr(moment, name) for name in ("month", "day", "hour", "minute")} | {
        "year": str(year)[-len(old.get("year", "")) :],
        "name": f"{moment:%B}"[: 3 if len(old.get("name", "")) == 3 else None],
        "weekday": f"{moment:%A}"[: 3 if len(old.get("weekday", "")) == 3 else None],
        "quarter": (moment.month + 2) // 3,
        "week": moment.isocalendar().week,
        "second": f"{moment:%S.%f}"[: len(old.get("second", ""))],
    }
    if old.get("half"):
        new |= {"hour": (moment.hour - 1) % 12 + 1, "half": f"{moment:%p}"}
    for name in sorted((name for name in (*new, "suffix") if old.get(name)), key=match.start, reverse=True):
        field = str(new.get(name, ""))
        text = text[: match.start(name)] + field.zfill(len(old[name]) * field.isdigit()) + text[match.end(name) :]
    return text
