"""The files of SPSS and Stata, with their value labels and declared missing codes."""

import io
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from emdsl.data.cells import text_of
from emdsl.data.sources.arrays import as_array, in_memory
from emdsl.data.sources.stream import Stream
from emdsl.data.table import Codebook, Table
from emdsl.errors import Error, listing


@dataclass(frozen=True)
class Coded:
    """A column of codes. It serves as numbers, or as the labels that they stand for."""

    values: Any
    codebook: Codebook = field(default_factory=dict)
    has_missing_codes: bool = False


def codebook_of(labels: Mapping[Any, str]) -> Codebook:
    """In the order of the codes. A label that two codes share does not make them one."""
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
        raise stream.unreadable(error, kind) from None


def table_of(title: str, columns: Mapping[str, Coded]) -> Table:
    coded = list(columns.values())
    table = in_memory(title, list(columns), lambda position: coded[position].values)
    if names := [name for name, column in columns.items() if column.has_missing_codes]:
        table.notes.append(f"the codes that the file declares missing in {listing(names, 6)} were read as missing")
    return replace(table, codebooks={at: column.codebook for at, column in enumerate(coded) if column.codebook})


def read_spss(stream: Stream) -> Table:
    with by_library(stream, "an SPSS file"):
        from pyreadstat import read_sav

        content = stream.read()
        data = read_sav(io.BytesIO(content), output_format="dict")[0]
        about = read_sav(io.BytesIO(content), metadataonly=True, user_missing=True, output_format="dict")[1]
    return _labelled(stream.title, data, about)


def read_stata(stream: Stream) -> Table:
    with by_library(stream, "a Stata file"):
        from pyreadstat import read_dta

        data, about = read_dta(io.BytesIO(stream.read()), output_format="dict")
    return _labelled(stream.title, data, about)


def _labelled(title: str, data: Mapping[str, Any], about: Any) -> Table:
    def column(name: str) -> Coded:
        codebook = codebook_of(about.variable_value_labels.get(name, {}))
        return Coded(as_array(data[name], name), codebook, name in about.missing_ranges)

    return table_of(title, {name: column(name) for name in data})
