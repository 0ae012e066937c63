"""The cells of one column, as numbers or as labels."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from emdsl.data.table import Batch, Column

MISSING = frozenset(["", "na", "nan", "n/a", "null", "#n/a"])
FORMULA_START = ("=", "+", "-", "@", "\t", "\r")
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?|[-+]?inf(inity)?", re.IGNORECASE)


def _as_numpy(array: Any, kind: type) -> np.ndarray:
    """The values' own memory. Arrow's `to_numpy` would import pandas, which takes longer than a small fit."""
    return np.frombuffer(array.buffers()[1], kind, len(array), array.offset * np.dtype(kind).itemsize)


def _where_null(array: Any, values: np.ndarray, fill: float) -> np.ndarray:
    return np.where(_as_numpy(array.is_null().cast("uint8"), np.uint8), fill, values) if array.null_count else values


def distinct(column: Column) -> tuple[list[str], np.ndarray]:
    """The different cells as text, without outer spaces, and which of them each row has."""
    if isinstance(column, np.ndarray):
        low, high = column.min(), column.max()
        if (
            column.dtype.kind != "b"
            and float(high) - float(low) < 2**16
            and ((codes := (column - low).astype(np.intp)) == column - low).all()
        ):
            present = np.bincount(codes) > 0  # much quicker than sorting
            return [text_of(low.item() + at) for at in np.flatnonzero(present).tolist()], (np.cumsum(present) - 1)[
                codes
            ]
        values, codes = np.unique(column, return_inverse=True)
        return [text_of(value) for value in values.tolist()], codes
    if column.null_count == len(column):
        return [""], np.zeros(len(column), int)
    if column.type.num_fields:  # lists and records
        return [text_of(value) for value in column.to_pylist()], np.arange(len(column))
    encoded = column.dictionary_encode(null_encoding="encode")
    return [text_of(value) for value in encoded.dictionary.to_pylist()], _as_numpy(encoded.indices, np.int32)


def text_of(value: object) -> str:
    if isinstance(value, float):
        return "" if value != value else str(int(value)) if value.is_integer() and abs(value) < 2**53 else repr(value)
    return "" if value is None else str(value).strip()


def is_missing(text: str) -> bool:
    return text.casefold() in MISSING


def _with_point(text: str, decimal: str) -> str:
    text = text.replace("−", "-")
    return text.translate({ord(","): ".", ord("."): ","}) if decimal == "," else text


def number(text: str, decimal: str, truth: bool) -> float | None:
    """NaN for a missing cell, and None for one that is no number."""
    if is_missing(text):
        return np.nan
    if NUMBER.fullmatch(plain := _with_point(text, decimal)):
        return float(plain)
    return TRUTH.get(text.casefold()) if truth else None


def numbers(column: Column, decimal: str, truth: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, and which cells were no numbers, if any."""
    if isinstance(column, np.ndarray):
        return np.asarray(column, float), None
    if decimal == "." or "string" not in str(column.type):
        try:
            floats = column.cast("float64", safe=False)
            return _where_null(floats, _as_numpy(floats, np.float64), np.nan), None
        except (ValueError, NotImplementedError):
            pass
    texts, codes = distinct(column)
    parsed = [number(text, decimal, truth) for text in texts]
    bad = np.array([value is None for value in parsed])
    return np.array(parsed, float)[codes], bad[codes] if bad.any() else None


def label(text: str, decimal: str) -> str:
    """1, 1.0 and 01 are one label. An apostrophe that only keeps a spreadsheet from running the rest is dropped."""
    if text.isascii() and text.isdigit():  # the usual id, which need not go the long way
        return text.lstrip("0") or "0"
    text = text if text.isascii() else unicodedata.normalize("NFC", text).replace("\u00a0", " ")
    text = text[1:] if text[:1] == "'" and text[1:].startswith(FORMULA_START) else text
    plain = _with_point(text, decimal)
    if not NUMBER.fullmatch(plain) or not abs((value := Decimal(plain)).adjusted()) < 25 or not value.is_finite():
        return text
    return str(int(value)) if value == int(value) else f"{value.normalize():f}"


def in_order(labels: Iterable[str]) -> list[str]:
    """As numbers if all are numbers."""
    found = sorted(labels)
    return sorted(found, key=Decimal) if all(NUMBER.fullmatch(text) for text in found) else found


def as_given(column: Column, decimal: str) -> np.ndarray:
    """For output that repeats its input. That has decimal points, so the input's commas must become points too."""
    cells = column.to_pylist()
    if decimal == ",":
        cells = [
            plain if isinstance(c, str) and "," in c and NUMBER.fullmatch(plain := _with_point(c, ",")) else c
            for c in cells
        ]
    is_number = str(column.type).startswith(("int", "uint", "float", "double"))
    return (
        np.array(cells, float if column.null_count else None) if is_number else np.fromiter(cells, object, len(cells))
    )


def blank_rows(batch: Batch) -> np.ndarray:
    """Those with nothing written in them. An array of numbers has none."""
    lines = [
        np.zeros(len(batch), bool)
        if isinstance(c, np.ndarray)
        else np.array([cell == "" or isinstance(cell, str) and cell.isspace() for cell in c.to_pylist()])
        for c in batch.columns.values()
    ]
    return np.logical_and.reduce(lines)


def cell_text(column: Column, row: int) -> str:
    return text_of(column[row].item() if isinstance(column, np.ndarray) else column[row].as_py())
