"""The cells of one column, as text or as numbers."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from emdsl.data.tables.notation import SIGNED, Notation
from emdsl.data.tables.table import Column

# As R, pandas, Excel and databases write it; #NULL! is SPSS's way, and a full stop that of SAS and Stata.
MISSING = frozenset(["", "na", "<na>", "nan", "n/a", "#n/a", "null", "\\n", "#null!", "."])
SPREADSHEET_ERRORS = frozenset(["#DIV/0!", "#NAME?", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!", "#ERROR!"])
FORMULA_START = ("=", "+", "-", "@", "\t", "\r")
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
EXACT = 2**53  # whole numbers from here on do not survive as floats
BELOW, UP_TO, FROM, ABOVE = -2, -1, 1, 2  # the signs of censored cells, such as <0.5
SIGNS = {"<": BELOW, "<=": UP_TO, "≤": UP_TO, ">=": FROM, "≥": FROM, ">": ABOVE}


def is_numeric(column: Column) -> bool:
    """Whether it is a NumPy array of numbers."""
    return isinstance(column, np.ndarray) and column.dtype.kind in "biuf"


def arrow_type(column: Column) -> str:
    """Returns the name of an Arrow array's type, and "" for a NumPy array."""
    return str(getattr(column, "type", ""))


def is_missing(text: str) -> bool:
    return text.casefold() in MISSING


def text_of(value: object) -> str:
    if isinstance(value, float):
        if value != value:
            return ""
        return str(int(value)) if value.is_integer() and abs(value) < EXACT else repr(float(value))
    return "" if value is None else str(value).strip()


def cell_text(column: Column, row: int) -> str:
    return text_of(values_of(column[row : row + 1])[0])


def values_of(column: Column) -> list[Any]:
    """Returns the cells as Python values, or as text for a time after the year 9999 or in an unknown zone."""
    try:
        return column.tolist() if isinstance(column, np.ndarray) else column.to_pylist()
    except (OverflowError, ValueError, KeyError):
        if len(column) > 1:
            return values_of(column[: len(column) // 2]) + values_of(column[len(column) // 2 :])
        return [str(column.to_numpy(zero_copy_only=False)[0])]


def joined(columns: Sequence[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    if len(set(map(arrow_type, columns))) > 1:
        return np.fromiter((cell for column in columns for cell in values_of(column)), object)
    if isinstance(columns[0], np.ndarray):
        return np.concatenate(columns)
    import pyarrow as pa

    return pa.concat_arrays(columns)


def taken(column: Column, rows: np.ndarray) -> Column:
    """Returns the cells of these rows, and an empty one for each row that is -1."""
    if isinstance(column, np.ndarray):
        if not (rows < 0).any():
            return column[rows]
        is_exact = is_numeric(column) and (column.dtype.kind == "f" or np.abs(column).max() < EXACT)
        return np.where(rows < 0, np.nan if is_exact else np.array(None), column[rows])
    import pyarrow as pa

    buffers = np.packbits(rows >= 0, bitorder="little"), rows.clip(0).astype(np.int64)  # pa.array would import pandas
    return column.take(pa.Array.from_buffers(pa.int64(), len(rows), list(map(pa.py_buffer, buffers))))


def with_values(column: Column, where: np.ndarray, values: Sequence[Any]) -> Column:
    """Returns a copy of the column with `values` in the marked rows."""
    stays_numeric = is_numeric(column) and set(map(type, values)) == {int}
    changed = column.copy() if stays_numeric else as_objects(values_of(column))
    changed[where] = as_objects(values)
    return changed


def as_objects(values: Sequence[Any]) -> np.ndarray:
    """Returns an array of one dimension, even if the values are lists."""
    return np.fromiter(values, object, len(values))


def satisfying(column: Column, test: Callable[[str], bool]) -> np.ndarray:
    """Marks the cells whose text passes a test, which is run once for each different text."""
    texts, codes = distinct(column)
    return np.array(list(map(test, texts)), bool)[codes]


def among(column: Column, words: Collection[str]) -> np.ndarray:
    """Marks the cells that are one of these words, in any letter case."""
    if not words or is_numeric(column):
        return np.zeros(len(column), bool)
    if "string" not in arrow_type(column):
        folded = {word.casefold() for word in words}
        return satisfying(column, lambda text: text.casefold() in folded)
    from pyarrow import compute

    pattern = rf"^\s*({'|'.join(map(re.escape, words))})\s*$"
    matches = compute.match_substring_regex(column, pattern, ignore_case=True).cast("uint8")
    return np.where(_are_null(column), "" in words, _as_numpy(matches, np.uint8).astype(bool))


def are_missing(column: Column) -> np.ndarray:
    return column != column if is_numeric(column) else among(column, MISSING)


def unguarded(text: str) -> str:
    """Returns the text without an apostrophe that only keeps a spreadsheet from running it."""
    return text[1:] if text[:1] == "'" and text[1:].lstrip(" ").startswith(FORMULA_START) else text


def _as_numpy(array: Any, kind: type) -> np.ndarray:
    """Returns a view of an Arrow array. Its `to_numpy` would import pandas, which takes longer than a small fit."""
    return np.frombuffer(array.buffers()[1], kind, len(array), array.offset * np.dtype(kind).itemsize)


def distinct(column: Column) -> tuple[list[str], np.ndarray]:
    """Returns the different cells as text, without outer spaces, and which of them each row has."""
    if is_numeric(column):
        return _distinct_numbers(column)
    if isinstance(column, np.ndarray) or column.type.num_fields or column.null_count == len(column):
        return numbered(map(text_of, values_of(column)))
    encoded = column.dictionary_encode(null_encoding="encode")
    return [text_of(value) for value in values_of(encoded.dictionary)], _as_numpy(encoded.indices, np.int32)


def filled_texts(column: Column) -> list[str]:
    """Returns the different texts of the cells that are not missing."""
    return [text for text in distinct(column)[0] if not is_missing(text)]


def numbered(labels: Iterable[str]) -> tuple[list[str], np.ndarray]:
    """Returns the different labels in the order in which they come, and which of them each row has."""
    numbers: dict[str, int] = {}
    codes = np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.intp)
    return list(numbers), codes


def _distinct_numbers(column: np.ndarray) -> tuple[list[str], np.ndarray]:
    is_small = column.dtype.kind != "b" and column.min().item() > -(2**16) and column.max().item() < 2**16
    if is_small and ((whole := column.astype(np.intp)) == column).all():
        low = int(whole.min())
        present = np.bincount(whole - low) > 0  # much quicker than sorting
        return [str(low + at) for at in np.flatnonzero(present).tolist()], (np.cumsum(present) - 1)[whole - low]
    values, codes = np.unique(column, return_inverse=True)
    return [text_of(value) for value in values.tolist()], codes


def whole_numbers(column: Column) -> np.ndarray | None:
    """Returns the cells if each is a whole number in its shortest form. Such labels need no check of spelling."""
    if not isinstance(column, np.ndarray):
        column = _plain_numbers(column)
    if not is_numeric(column) or column.dtype.kind == "b":
        return None
    if not (column.min().item() > -EXACT and column.max().item() < EXACT):
        return None
    whole = column.astype(np.int64)
    return whole if (whole == column).all() else None


def _plain_numbers(column: Any) -> np.ndarray | None:
    """Returns an Arrow array as integers, if it has no gap and holds only those or their shortest text."""
    import pyarrow as pa

    if column.null_count:
        return None
    with suppress(ValueError):
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return _as_numpy(column.cast("int64"), np.int64)
        if column.type in (pa.string(), pa.large_string()):
            column[:20].cast("int64")  # Arrow is slow to fail on a long column
            whole = column.cast("int64")
            return _as_numpy(whole, np.int64) if whole.cast(column.type).equals(column) else None
    return None


def number(text: str, notation: Notation, truth: bool) -> float | None:
    """Returns a cell's value: NaN if it is missing, and None if it is no number."""
    if is_missing(text):
        return np.nan
    if plain := notation.plain(text):
        return float(plain)
    return TRUTH.get(text.casefold()) if truth else None


def numbers(column: Column, notation: Notation, truth: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Returns the values, and marks the cells that are no numbers. With `truth`, yes and no are 1 and 0."""
    is_text = np.zeros(len(column), bool)
    if is_numeric(column):
        return np.asarray(column, float), is_text
    if isinstance(column, np.ndarray):  # no notation applies to a cell that is a number already
        is_typed = np.array([type(cell) in (int, float) and abs(cell) < 1e300 for cell in column], bool)
        values = np.zeros(len(column))
        values[is_typed] = column[is_typed]
        values[~is_typed], is_text[~is_typed] = _parsed(column[~is_typed], notation, truth)
        return values, is_text
    if notation.decimal not in notation.doubted:
        with suppress(ValueError, NotImplementedError):
            _cast(column[:20], notation)  # Arrow is slow to fail on a long column
            return _cast(column, notation), is_text
    return _parsed(column, notation, truth)


def floats(column: Column, notation: Notation) -> np.ndarray:
    """Returns the values, with NaN for each cell that is missing or no number."""
    return numbers(column, notation)[0]


def _parsed(column: Column, notation: Notation, truth: bool) -> tuple[np.ndarray, np.ndarray]:
    texts, codes = distinct(column)
    notation = notation.in_column(texts)
    parsed = [number(text, notation, truth) for text in texts]
    return np.array(parsed, float)[codes], np.array([value is None for value in parsed], bool)[codes]


def _cast(column: Any, notation: Notation) -> np.ndarray:
    """Returns the values of an Arrow array quickly. Raises ValueError unless it has only plain numbers and gaps."""
    from pyarrow import compute

    is_text = "string" in str(column.type)
    if is_text and notation.decimal == ",":
        column = compute.replace_substring(compute.replace_substring(column, ".", "?"), ",", ".")
    if is_text and has_bytes(column, b" "):
        column = compute.ascii_trim_whitespace(column)
    if is_text and has_bytes(column, b"NA"):  # R's gaps
        column = compute.replace_substring_regex(column, "^NA$", "nan")
    doubles = column.cast("float64", safe=False)
    values = _as_numpy(doubles, np.float64)
    return np.where(_are_null(doubles), np.nan, values) if doubles.null_count else values


def has_bytes(column: Any, *wanted: bytes) -> bool:
    """Whether an Arrow array of text may have any of these in it. It is far quicker than looking at each cell."""
    letters = column.buffers()[2]
    return letters is not None and any(map(letters.to_pybytes().__contains__, wanted))


def _are_null(column: Any) -> np.ndarray:
    return _as_numpy(column.is_null().cast("uint8"), np.uint8).astype(bool)


def blank_rows(columns: Iterable[Any]) -> np.ndarray:
    """Marks the rows of a sheet with nothing in them. Where a row is one cell, a quoted "" is a gap, not a blank."""
    first, *others = columns
    if not others and not isinstance(first, np.ndarray):
        return _are_null(first)
    blank = np.ones(len(first), bool)
    for column in (first, *others):
        blank &= satisfying(column, lambda text: not text)
        if not blank.any():
            break
    return blank


def signs_in(column: Column) -> np.ndarray | None:
    """Returns the sign of each cell, with 0 for none; or None if no cell has one."""
    if is_numeric(column):
        return None
    if (kind := arrow_type(column)) and not ("string" in kind and has_bytes(column, *map(str.encode, SIGNS))):
        return None
    texts, codes = distinct(column)
    signs = np.array([SIGNS[match[1]] if (match := SIGNED.match(text)) else 0 for text in texts])
    return signs[codes] if signs.any() else None


def unsigned(column: Column) -> Column:
    """Returns the column with <0.5 as 0.5, and likewise for the other signs."""
    if (signs := signs_in(column)) is None:
        return column
    signed = values_of(taken(column, np.flatnonzero(signs)))
    return with_values(column, signs != 0, [SIGNED.sub("", text.strip(), 1) for text in signed])
