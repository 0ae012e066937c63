"""R's own files. They are parsed as data, and none of R's code is run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from emdsl.data.sources.arrays import as_array, in_this_order
from emdsl.data.sources.statistical import Coded, by_library, codebook_of, table_of
from emdsl.data.sources.stream import Stream
from emdsl.data.table import Table
from emdsl.errors import DataError, listing, quote

VECTORS = ("VEC", "REAL", "INT", "LGL", "STR", "ALTREP")  # the types that a table can have
Attributes = Mapping[str, Any]


class Frame(dict[str, Coded]):
    """As against one of R's named lists, which is a plain dict."""


def read(stream: Stream, is_workspace: bool, name: str | None) -> Table:
    """An .rds file holds one object. A workspace holds several, of which `name` chooses one."""
    with by_library(stream, "an R file"):
        import rdata

        parsed = rdata.parser.parse_data(stream.read(), extension=".rda" if is_workspace else ".rds")
        objects = dict(_objects(parsed.object)) if is_workspace else {"": parsed.object}
        frames: dict[str, Frame] = {}
        for own, value in objects.items():
            if value.info.type.name in VECTORS and (name is None or own == name):
                # A fitted model, say, cannot be converted, and is no table either.
                with suppress(NotImplementedError) if is_workspace else nullcontext():
                    found = rdata.conversion.convert(replace(parsed, object=value), CLASSES, default_encoding="utf-8")
                    frames |= {own: frame} if (frame := _as_frame(found)) else {}
    if name is not None and not frames:
        raise DataError(f"{stream.title} has no table {quote(name)}. It holds {listing(objects)}.")
    if not frames:
        raise DataError(f"{stream.title} holds no data frame, matrix or vector")
    if len(frames) > 1:
        raise DataError(f"{stream.title} holds {listing(frames)}. Choose one with --sheet.")
    return table_of(stream.title, *frames.values())


def _objects(pairs: Any) -> Iterator[tuple[str, Any]]:
    """A workspace is a linked list of names and values."""
    while pairs.info.type.name == "LIST":
        (value, rest), symbol = pairs.value, pairs.tag.referenced_object or pairs.tag
        yield symbol.value.value.decode(), value
        pairs = rest


def _as_frame(value: Any) -> Frame:
    if isinstance(value, Frame):
        return value
    return _frame({"c" if getattr(value, "ndim", 1) == 2 else "c1": value}, {})


def _frame(columns: Mapping[str, Any], attributes: Attributes) -> Frame:
    """A list in each row, or a frame in a frame, is no variable, and is left out."""
    frame, row_names = Frame(), np.asarray(attributes.get("row.names", []))
    if len(attributes.get("names", ())) > len(columns):
        raise ValueError("several of its columns have the same name. Rename them.")
    if row_names.dtype.kind == "U":
        frame[""] = Coded(row_names)
    for name, values in columns.items():
        if isinstance(values, Coded):
            frame[str(name)] = values
        elif getattr(values, "ndim", 0) == 1:
            frame[str(name)] = Coded(_array(values))
        elif getattr(values, "ndim", 0) == 2:
            headings = getattr(values, "indexes", {}).get(getattr(values, "dims", [None])[-1])
            names = [f"{name}{at + 1}" for at in range(values.shape[1])] if headings is None else headings
            names = [f"{name}.{own}" for own in names] if headings is not None and attributes else names  # as R does
            frame |= {str(own): Coded(line) for own, line in zip(names, _array(values).T)}
    return frame


def _array(values: Any) -> np.ndarray:
    """R's NA is a NaN of the kind that makes every sum warn."""
    array = as_array(values, "")
    return np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array


def _factor(codes: Any, attributes: Attributes) -> Coded:
    """Its labels are the values: the codes behind a factor of numbers would be the wrong numbers."""
    levels = attributes["levels"].tolist()
    return Coded(np.array([None, *levels], object)[np.ma.filled(codes, 0)], in_this_order(levels))


def _labelled(values: Any, attributes: Attributes) -> Coded:
    """As the package haven keeps a column from SPSS or Stata."""
    codes, span = (np.asarray(attributes.get(key, [])).tolist() for key in ("na_values", "na_range"))

    def is_missing(cell: Any) -> bool:
        return cell is None or cell in codes or bool(span) and span[0] <= cell <= span[1]

    kept = np.array([None if is_missing(cell) else cell for cell in _array(values).tolist()], object)
    labels = attributes.get("labels")
    named = {} if labels is None else dict(zip(labels.values.tolist(), labels.indexes[labels.dims[0]]))
    return Coded(kept, codebook_of(named), bool(codes or span))


def _integer64(values: Any, attributes: Attributes) -> Coded:
    """The package bit64 keeps them in the bits of floats, and the lowest stands for a gap."""
    whole = np.asarray(values).view(np.int64)
    return Coded(as_array(np.ma.masked_equal(whole, np.iinfo(np.int64).min), ""))


def _time(unit: str) -> Callable[[Any, Attributes], Coded]:
    """Else a date would pass for a measurement."""
    return lambda values, attributes: Coded(_array(values).astype(f"datetime64[{unit}]"))


CLASSES: dict[Any, Callable[[Any, Attributes], Any]] = {
    "data.frame": _frame,
    "factor": _factor,
    "haven_labelled": _labelled,
    "integer64": _integer64,
    "Date": _time("D"),
    "POSIXct": _time("s"),
}
