"""Rows on their way to a file, in the format that its suffix names."""

import datetime
import gzip
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from emdsl.data.output.csv import as_csv, in_rows
from emdsl.data.output.parts import Part
from emdsl.data.tables import cells
from emdsl.data.tables.notation import NUMBER, POINT
from emdsl.data.tables.table import Column
from emdsl.errors import Error, UsageError, printable, quote

SHEET_ROWS, SHEET_COLUMNS, SHEET_DIGITS, SHEET_TEXT = 1_048_576, 16_384, 15, 32_767  # what Excel can hold
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Suffixes of formats that are not written. CSV under such a name would mislead.
OTHER_FORMATS = re.compile(r"\.(xls[mb]?|ods|z?sav|dta|rds|rda|rdata|feather|arrow|jsonl?|html?|zip|bz2|xz|zst)")


def _write_text(sep: str, parts: Iterable[Part], file: Any) -> None:
    file.writelines(text.encode(errors="backslashreplace") for text in as_csv(parts, sep))


def _write_gzip(sep: str, parts: Iterable[Part], file: IO[bytes]) -> None:
    with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
        _write_text(sep, parts, packed)


def _number(text: str) -> float | None:
    value = cells.number(text.strip(), POINT, truth=False)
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

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def cell(value: Any) -> Any:
        """Returns a sheet's cell. Text stays text, and so does whatever a sheet cannot hold as it is."""
        if value is None or value == "" or value != value:
            return None
        if _fits_a_sheet(value):
            return value
        if len(text := NOT_IN_XML.sub(lambda match: printable(match[0]), str(value))) > SHEET_TEXT:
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
                raise Error(
                    f"a workbook has room for {SHEET_ROWS:,} rows of {SHEET_COLUMNS:,} columns. Write CSV or Parquet."
                )
            if number == 0:
                sheet.append(list(map(cell, part)))
            for row in (row for rows in in_rows(part, partial(values, part)) for row in rows):
                sheet.append(row)
    finally:
        sheet.close()
    book.save(file)


def _as_typed(text: str) -> Any:
    """Returns the text as a number if that would be written in the same way, as 007 and 1.10 would not."""
    is_number = NUMBER.fullmatch(text) and cells.text_of(float(text)) == text
    return (int(text) if text.lstrip("-").isdigit() else float(text)) if is_number else text


def _fits_a_sheet(value: Any) -> bool:
    if isinstance(value, int | float):
        return abs(value) < (10**SHEET_DIGITS if isinstance(value, int) else np.inf)
    return isinstance(value, datetime.date | datetime.time) and getattr(value, "tzinfo", None) is None


def writer_for(path: str) -> Callable[[Iterable[Part], IO[bytes]], None]:
    """Returns the writer of the format that the suffix names, or else of CSV."""
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    binary = {".parquet": _write_parquet, ".pq": _write_parquet, ".xlsx": _write_workbook}
    if OTHER_FORMATS.fullmatch(suffix) or suffix in binary and name.endswith(".gz"):
        raise UsageError(f"cannot write {quote(path)}: the formats are .csv, .tsv, either with .gz, .xlsx and .parquet")
    sep = "\t" if suffix in (".tsv", ".tab") else ","
    return binary.get(suffix) or partial(_write_gzip if name.endswith(".gz") else _write_text, sep)
