"""Rows on their way out: as arrays for a program, or in the format that a file's suffix names."""

import csv
import datetime
import gzip
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from emdsl.data import cells
from emdsl.data.encoding import Encoder
from emdsl.data.notation import COMMA, NUMBER, POINT, Notation
from emdsl.data.table import Batch, Column, Table
from emdsl.errors import Error, UsageError, printable, quote
from emdsl.results.tables import Columns, unused_name

ROWS_AT_A_TIME = 20_000
SHEET_ROWS, SHEET_COLUMNS, SHEET_DIGITS, SHEET_TEXT = 1_048_576, 16_384, 15, 32_767  # what Excel can hold
# Suffixes of formats that are not written. CSV under such a name would mislead.
OTHER_FORMATS = re.compile(r"\.(xls[mb]?|ods|z?sav|dta|rds|rda|rdata|feather|arrow|jsonl?|html?|zip|bz2|xz|zst)")


class Part(dict[str, Column]):
    """Some rows. Columns that repeat an input have the type that they came with."""

    def __init__(self, *columns: Mapping[str, Column]) -> None:
        super().__init__(*columns)
        self.index: Any = None  # of a pandas frame
        self.from_text: dict[str, bool] = {}  # columns of a text file, and whether the model read them as numbers

    def without(self, rows: np.ndarray) -> "Part":
        if rows.any():
            kept = np.flatnonzero(~rows)
            self.update({name: column.take(kept) for name, column in self.items()})
        return self


def repeated(table: Table, batch: Batch, encoder: Encoder) -> Part:
    """A batch's own columns. The output has decimal points, so a sheet's decimal commas must become points too."""
    part, notation = Part(), table.notation
    variables = [variable.name for variable in encoder.model.read if variable.levels is None]
    numeric = {position for name in variables for position in encoder.positions.get(name, [])}
    for position, own in enumerate(table.names):
        name, column = unused_name(own, part), batch.columns[position]
        part[name] = _with_points(column, notation, position in numeric) if table.is_sheet else column
        if table.is_sheet and not isinstance(column, np.ndarray):
            part.from_text[name] = position in numeric
    part.index = table.index
    return part


def _with_points(column: Column, notation: Notation, is_numeric: bool) -> np.ndarray:
    """In a column that the model does not read, 1.100 may be a code, and between commas 1,2 may be a list."""
    values = ["" if cell is None else cell for cell in cells.values_of(column)]

    def converted(text: str) -> str:
        plain = COMMA.plain(text.strip()) if is_numeric or "." not in text and "," in text else None
        return plain or text

    if notation.decimal == "," and (is_numeric or "," not in notation.doubted):
        values = [converted(cell) if isinstance(cell, str) else cell for cell in values]
    return np.fromiter(values, object, len(values))


def _as_array(column: Column) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column
    values = column.to_pylist()
    if str(column.type).startswith(("int", "uint")):
        if not column.null_count:
            return np.array(values, str(column.type) if str(column.type) == "uint64" else int)
        if all(value is None or abs(value) < cells.EXACT for value in values):
            return np.array(values, float)
    return (
        np.array(values, float) if str(column.type) in ("float", "double") else np.fromiter(values, object, len(values))
    )


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    are_large = any(array.dtype.kind in "iu" and np.abs(array).max(initial=0) >= cells.EXACT for array in arrays)
    are_alike = len({array.dtype for array in arrays}) == 1
    return np.concatenate(arrays, dtype=object if are_large and not are_alike else None)


def as_columns(parts: Iterable[Part]) -> Columns:
    found = list(parts)
    columns = Columns({name: _joined([_as_array(part[name]) for part in found]) for name in found[0]})
    columns.index = found[0].index
    return columns


def _rows(part: Part, convert: Callable[[str, Column], Iterable[Any]]) -> Iterator[Iterator[tuple]]:
    for start in range(0, len(next(iter(part.values()))), ROWS_AT_A_TIME):
        yield zip(*(convert(name, column[start : start + ROWS_AT_A_TIME]) for name, column in part.items()))


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    is_formula = text.lstrip(" ").startswith(cells.FORMULA_START)
    return f"'{text}" if is_formula and not NUMBER.fullmatch(text.strip().replace(",", ".")) else text


def _texts(name: str, column: Column) -> Iterable[Any]:
    values = cells.values_of(column)
    if cells.is_numeric(column):
        return map(cells.text_of, values) if column.dtype.kind == "f" else values
    return (_inert(cell if isinstance(cell, str) else cells.text_of(cell)) for cell in values)


def as_csv(parts: Iterable[Part], sep: str = ",") -> Iterator[str]:
    def lines(rows: Iterable[Iterable[Any]]) -> str:
        out = io.StringIO()
        csv.writer(out, delimiter=sep, lineterminator="\n").writerows(rows)
        return out.getvalue()

    for number, part in enumerate(parts):
        if number == 0:
            yield lines([map(_inert, part)])
        yield from map(lines, _rows(part, _texts))


def _write_text(sep: str, parts: Iterable[Part], file: Any) -> None:
    file.writelines(text.encode(errors="backslashreplace") for text in as_csv(parts, sep))


def _write_gzip(sep: str, parts: Iterable[Part], file: IO[bytes]) -> None:
    with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
        _write_text(sep, parts, packed)


def _number(text: str) -> float | None:
    value = cells.number(text.strip(), POINT, truth=True)
    return value if value == value else None


def _write_parquet(parts: Iterable[Part], file: IO[bytes]) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    def typed(part: Part, name: str) -> Any:
        column = part[name]
        if part.from_text.get(name):
            return pa.array(map(_number, column), pa.float64())
        if isinstance(column, np.ndarray):
            values = (
                column if cells.is_numeric(column) else [None if isinstance(c, str) and not c else c for c in column]
            )
            try:
                column = pa.array(values, from_pandas=True)
            except (pa.ArrowException, OverflowError):  # cells of several types, or of none that Parquet has
                column = pa.array([None if cell is None else str(cell) for cell in values], pa.string())
        return column.cast(pa.string()) if pa.types.is_null(column.type) else column

    tables = (pa.table({name: typed(part, name) for name in part}) for part in parts)
    try:
        first = next(tables)
        with ParquetWriter(file, first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table.cast(first.schema))
    except pa.ArrowException as error:
        raise Error(f"the columns do not fit into one Parquet file: {printable(str(error)[:200])}") from None


def _write_workbook(parts: Iterable[Part], file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def cell(value: Any) -> Any:
        """Text stays text, and so does whatever a sheet cannot hold as it is."""
        if value is None or value == "" or value != value:
            return None
        if _fits_a_sheet(value):
            return value
        if len(text := ILLEGAL_CHARACTERS_RE.sub(lambda found: printable(found[0]), str(value))) > SHEET_TEXT:
            raise Error(f"the text {quote(text)} is longer than a workbook's {SHEET_TEXT:,} characters. Write CSV.")
        held = WriteOnlyCell(sheet, text)
        held.data_type = "s"
        return held

    def values(part: Part, name: str, column: Column) -> Iterable[Any]:
        if name in part.from_text:
            return map(cell, map(_number if part.from_text[name] else _as_typed, column))
        return map(cell, cells.values_of(column))

    count = 1
    try:
        for number, part in enumerate(parts):
            count += len(next(iter(part.values())))
            if count > SHEET_ROWS or len(part) > SHEET_COLUMNS:
                raise Error(f"a workbook holds {SHEET_ROWS:,} rows of {SHEET_COLUMNS:,} columns. Write CSV or Parquet.")
            if number == 0:
                sheet.append(list(map(cell, part)))
            for row in (row for rows in _rows(part, partial(values, part)) for row in rows):
                sheet.append(row)
    finally:
        sheet.close()
    book.save(file)


def _as_typed(text: str) -> Any:
    """A number, if that would be written in the same way: not 007, nor 1.10."""
    is_number = NUMBER.fullmatch(text) and cells.text_of(float(text)) == text
    return (int(text) if text.lstrip("-").isdigit() else float(text)) if is_number else text


def _fits_a_sheet(value: Any) -> bool:
    if isinstance(value, int | float):
        return abs(value) < (10**SHEET_DIGITS if isinstance(value, int) else np.inf)
    return isinstance(value, datetime.date | datetime.time) and getattr(value, "tzinfo", None) is None


def writer_for(path: str) -> Callable[[Iterable[Part], IO[bytes]], None]:
    """CSV, unless the suffix names another format."""
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    binary = {".parquet": _write_parquet, ".pq": _write_parquet, ".xlsx": _write_workbook}
    if OTHER_FORMATS.fullmatch(suffix) or suffix in binary and name.endswith(".gz"):
        raise UsageError(f"cannot write {quote(path)}: the formats are .csv, .tsv, either with .gz, .xlsx and .parquet")
    sep = "\t" if suffix in (".tsv", ".tab") else ","
    return binary.get(suffix) or partial(_write_gzip if name.endswith(".gz") else _write_text, sep)
