"""The files of SPSS and Stata, with their value labels and declared missing codes."""

import codecs
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from emdsl.data.sources.arrays import as_array, in_memory
from emdsl.data.sources.stream import Stream
from emdsl.data.tables.cells import text_of
from emdsl.data.tables.table import Codebook, Table
from emdsl.errors import DataError, Error, listing

NAME_THE_ENCODING = "its text is in another encoding. Name it, as in --encoding cp1252."
SPSS, STATA = datetime(1582, 10, 14), datetime(1960, 1, 1)
TIMES: dict[str, tuple[datetime, timedelta, Callable[[datetime], Any]]] = {  # by the start of a column's format
    "DATETIME|YMDHMS": (SPSS, timedelta(seconds=1), datetime.replace),
    "[AEJS]?DATE": (SPSS, timedelta(seconds=1), datetime.date),
    "D?TIME": (SPSS, timedelta(seconds=1), datetime.time),
    "%tcHH:MM(:SS)?$": (STATA, timedelta(milliseconds=1), datetime.time),
    "%-?t[cC]": (STATA, timedelta(milliseconds=1), datetime.replace),
    "%-?t?d": (STATA, timedelta(days=1), datetime.date),
}


@dataclass(frozen=True)
class Coded:
    """A column of codes. It serves as numbers, or as the labels that they stand for."""

    values: Any
    codebook: Codebook = field(default_factory=dict)
    has_missing_codes: bool = False


def codebook_of(labels: Mapping[Any, str]) -> Codebook:
    """Returns the labels in the order of their codes. A label that two codes share does not make them one."""
    codes = sorted((code for code in labels if code == code), key=lambda code: (isinstance(code, str), code))
    named = {text_of(code): labels[code].strip() for code in codes if labels[code].strip()}
    times = Counter(named.values())
    return {code: label if times[label] == 1 else f"{label} ({code})" for code, label in named.items()}


@contextmanager
def by_library(stream: Stream, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ImportError:
        raise Error(f"reading {kind} needs the extra `stats`: pip install pyreadstat rdata") from None
    except (Error, MemoryError):
        raise
    except Exception as error:  # the readers have no one class for a damaged file
        if isinstance(error, UnicodeError) or "requested encoding" in str(error):
            raise DataError(f"cannot read {stream.title}: {NAME_THE_ENCODING}") from None
        raise stream.unreadable(error, kind) from None


def table_of(title: str, columns: Mapping[str, Coded]) -> Table:
    coded = list(columns.values())
    table = in_memory(title, list(columns), lambda position: coded[position].values)
    if names := [name for name, column in columns.items() if column.has_missing_codes]:
        table.notes.append(f"the codes that the file declares missing in {listing(names, 6)} were read as missing")
    return replace(table, codebooks={at: column.codebook for at, column in enumerate(coded) if column.codebook})


def read(stream: Stream, is_spss: bool, encoding: str | None) -> Table:
    """Opens a file of SPSS or Stata.

    The library knows encodings by iconv's names. Dates are converted here, as it would refuse the whole file for one
    that is out of range.
    """
    name = encoding and codecs.lookup(encoding).name.replace("_", "-").replace("mac-roman", "macintosh")
    settings: dict[str, Any] = {"output_format": "dict", "encoding": name, "disable_datetime_conversion": True}
    with by_library(stream, "an SPSS file" if is_spss else "a Stata file"):
        from pyreadstat import read_dta, read_sav

        content = stream.read()
        data, about = (read_sav if is_spss else read_dta)(io.BytesIO(content), **settings)
        if is_spss:  # it tells of the missing codes only when it is asked to keep them
            about = read_sav(io.BytesIO(content), metadataonly=True, user_missing=True, **settings)[1]
    return table_of(stream.title, {column: _coded(column, data[column], about) for column in data})


def _time(count: Any, epoch: datetime, unit: timedelta, part: Callable[[datetime], Any]) -> Any:
    try:
        return part(epoch + count * unit) if count is not None and count == count else None
    except OverflowError:
        return f"out of range ({text_of(count)})"


def _coded(name: str, cells: Any, about: Any) -> Coded:
    clock = next((TIMES[form] for form in TIMES if re.match(form, about.original_variable_types[name] or "")), None)
    values = as_array([_time(count, *clock) for count in cells] if clock else cells, name)
    return Coded(values, codebook_of(about.variable_value_labels.get(name, {})), name in about.missing_ranges)
