"""R's own files. They are parsed as data, and none of R's code is run."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from emdsl.data.sources.arrays import as_array, in_this_order
from emdsl.data.sources.statistical import Coded, by_library, codebook_of, table_of
from emdsl.data.sources.stream import Stream
from emdsl.data.table import Table
from emdsl.errors import DataError, listing

Attributes = Mapping[str, Any]


class Frame(dict[str, Coded]):
    """As against one of R's named lists, which is a plain dict."""


def read(stream: Stream, is_workspace: bool, name: str | None) -> Table:
    """An .rds file holds one object. A workspace holds several, of which `name` chooses one."""
    with by_library(stream, "an R file"):
        import rdata

        parsed = rdata.parser.parse_data(stream.read(), extension=".rda" if is_workspace else ".rds")
        found = rdata.conversion.convert(parsed, CLASSES, default_encoding="utf-8")
        objects = found if is_workspace else {"": found}
        frames = {str(own): frame for own, value in objects.items() if (frame := _as_frame(value))}
    if not frames:
        raise DataError(f"{stream.title} holds no data frame, matrix or vector")
    if name not in frames and (name is not None or len(frames) > 1):
        raise DataError(f"{stream.title} holds {listing(frames)}. Choose one with --sheet.")
    return table_of(stream.title, frames[name or next(iter(frames))])


def _as_frame(value: Any) -> Frame:
    if isinstance(value, Frame):
        return value
    return _frame({"c" if getattr(value, "ndim", 1) == 2 else "c1": value}, {})


def _frame(columns: Mapping[str, Any], attributes: Attributes) -> Frame:
    """A list in each row, or a frame in a frame, is no variable, and is left out."""
    frame, row_names = Frame(), np.asarray(attributes.get("row.names", []))
    if row_names.dtype.kind == "U":
        frame[""] = Coded(row_names)
    for name, values in columns.items():
        if isinstance(values, Coded):
            frame[str(name)] = values
        elif getattr(values, "ndim", 0) == 1:
            frame[str(name)] = Coded(as_array(values, name))
        elif getattr(values, "ndim", 0) == 2:
            headings = getattr(values, "indexes", {}).get(getattr(values, "dims", [None])[-1])
            names = [f"{name}{at + 1}" for at in range(values.shape[1])] if headings is None else headings
            frame |= {str(own): Coded(line) for own, line in zip(names, as_array(values, name).T)}
    return frame


def _factor(codes: Any, attributes: Attributes) -> Coded:
    """Its labels are the values: the codes behind a factor of numbers would be the wrong numbers."""
    levels = attributes["levels"].tolist()
    return Coded(np.array([None, *levels], object)[np.ma.filled(codes, 0)], in_this_order(levels))


def _labelled(values: Any, attributes: Attributes) -> Coded:
    """As the package haven keeps a column from SPSS or Stata."""
    codes, span = (np.asarray(attributes.get(key, [])).tolist() for key in ("na_values", "na_range"))

    def is_missing(cell: Any) -> bool:
        return cell is None or cell in codes or bool(span) and span[0] <= cell <= span[1]

    kept = np.array([None if is_missing(cell) else cell for cell in as_array(values, "").tolist()], object)
    labels = attributes.get("labels")
    named = {} if labels is None else dict(zip(labels.values.tolist(), labels.indexes[labels.dims[0]]))
    return Coded(kept, codebook_of(named), bool(codes or span))


def _time(unit: str) -> Callable[[Any, Attributes], Coded]:
    """Else a date would pass for a measurement."""
    return lambda values, attributes: Coded(as_array(values, "").astype(f"datetime64[{unit}]"))


CLASSES: dict[Any, Callable[[Any, Attributes], Any]] = {
    "data.frame": _frame,
    "factor": _factor,
    "haven_labelled": _labelled,
    "Date": _time("D"),
    "POSIXct": _time("s"),
}
