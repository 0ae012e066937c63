"""A sheet of an xlsx workbook."""

import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import openpyxl
from openpyxl.utils import get_column_letter, range_boundaries

from emdsl.data.sources.layout import layout
from emdsl.data.sources.options import FileOptions
from emdsl.data.sources.sheet import Row, Sheet, without_blank_end, without_footer
from emdsl.data.sources.stream import Stream
from emdsl.data.tables.cells import as_objects, text_of
from emdsl.data.tables.notation import Notation, is_number, notation_of
from emdsl.data.tables.table import Batch, Flaw, Table, counted_from
from emdsl.errors import DataError, Error, listing, quote

MAX_UNPACKED = 2**31  # bytes
MAX_CELLS = 100_000_000
FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
Values = list[list[Any]]


@dataclass(frozen=True)
class Worksheet:
    name: str
    values: Values  # from A1, all rows of one length
    merged: list[str]  # ranges, such as A2:A5
    uncalculated: list[tuple[int, int]]  # the rows and columns of formulas, from 1
    others: list[str]  # sheets that were passed over


def read(stream: Stream, options: FileOptions, wanted: Collection[str]) -> Table:
    worksheet = _worksheet(stream, options.sheet)
    _fill_merged(worksheet)
    texts = [cell for row in worksheet.values for cell in row if isinstance(cell, str)]
    notation = Notation.given(options.decimal) if options.decimal else notation_of([texts], sep="")
    used = [at for at, column in enumerate(zip(*worksheet.values)) if any(cell is not None for cell in column)]
    left = min([*used, *(column - 1 for _, column in worksheet.uncalculated)], default=0)
    rows = [Row(line, line, list(map(text_of, row[left:]))) for line, row in enumerate(worksheet.values, 1)]
    rows = rows[options.skip or 0 :]
    sheet = Sheet(title=stream.title, rows=rows.__iter__, last_rows=lambda: rows, unit="row")
    laid_out = layout(sheet, options, wanted)
    data = without_footer((row for row in rows if row.line >= laid_out.start), options.footer or 0)
    lines = range(laid_out.start, laid_out.start + len(list(data)))
    notes = laid_out.notes + _without_headings(worksheet, lines, left)
    batch = _batch(worksheet, lines, left)
    flaws = list(_flaws(worksheet, lines, left))
    if worksheet.others:
        notes = [f"read the sheet {quote(worksheet.name)}; there is no table in {listing(worksheet.others)}", *notes]
    if any(flaw.spares_covariates for flaw in flaws):
        notes = [*notes, "merged cells stand for each of their rows"]
    return Table(
        title=stream.title,
        names=laid_out.names,
        batches=lambda positions: without_blank_end([batch] if lines else []),
        notation=notation,
        notes=notes,
        has_header=laid_out.has_header,
        is_sheet=True,
        may_have_totals=options.footer != 0,
        flaws=flaws,
    )


def _batch(sheet: Worksheet, lines: range, left: int) -> Batch:
    """Returns these rows as one batch. The cells keep their types: a date stays a date, and 007 text."""
    columns = list(zip(*sheet.values[lines.start - 1 : lines.stop - 1]))[left:]
    arrays = {at: as_objects(column) for at, column in enumerate(columns)}
    return Batch(arrays, counted_from(lines.start - 1))


def _worksheet(stream: Stream, name: str | None) -> Worksheet:
    content = stream.read()
    try:
        with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(io.BytesIO(content)) as archive:
            if "[Content_Types].xml" not in archive.namelist():
                raise DataError(
                    f"{stream.title} is a zip archive, but no xlsx workbook. Unpack it, or save it as xlsx."
                )
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED:
                raise DataError(f"{stream.title} unpacks to over {MAX_UNPACKED:,} bytes, the limit. Save it as CSV.")
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            chosen, values, others = _chosen(book, stream.title, name)
            xml = archive.read(book[chosen]._worksheet_path)  # openpyxl shows no merged cells when it streams
            formulas = list(_uncalculated(content, book[chosen], archive)) if FORMULA.search(xml) else []
    except (Error, MemoryError):
        raise
    except Exception as error:  # a damaged part fails in zipfile, zlib, the XML parser or openpyxl, each in its own way
        raise stream.unreadable(error, "a workbook") from None
    height = max([len(values), *(row for row, _ in formulas)])
    width = max([1, *map(len, values), *(column for _, column in formulas)])
    if height * width > MAX_CELLS:
        raise DataError(f"{stream.title} spans {height:,} rows and {width:,} columns; the limit is {MAX_CELLS:,} cells")
    values += [[] for _ in range(height - len(values))]
    values = [row + [None] * (width - len(row)) for row in values]
    return Worksheet(chosen, values, [span.decode() for span in MERGED.findall(xml)], formulas, others)


def _values(sheet: Any) -> Values:
    sheet.reset_dimensions()  # the size that a file declares is often wrong
    values = [_trimmed(list(row), None) for row in sheet.iter_rows(values_only=True)]
    return _trimmed(values, [])


def _trimmed(items: list[Any], empty: Any) -> list[Any]:
    """Returns the list without its empty end, since cells that only have a format can reach far beyond the table."""
    while items and items[-1] == empty:
        items.pop()
    return items


def _chosen(book: Any, title: str, name: str | None) -> tuple[str, Values, list[str]]:
    """Returns the name and the values of the sheet to read, and the names of those that were passed over."""
    names = [sheet.title for sheet in book.worksheets]
    if name is not None:
        for tab in names:
            if tab.strip().casefold() == name.strip().casefold():
                return tab, _values(book[tab]), []
        raise DataError(f"{title} has no sheet {quote(name)}. It has {listing(names)}.")
    filled = {tab: values for tab in names if (values := _values(book[tab]))} or {names[0]: []}
    tables = list(filled) if len(filled) == 1 else [tab for tab, values in filled.items() if _has_data(values)]
    if len(tables) != 1:
        raise DataError(f"{title} has the sheets {listing(filled)}. Choose one with --sheet.")
    return tables[0], filled[tables[0]], [tab for tab in filled if tab != tables[0]]


def _has_data(values: Values) -> bool:
    """Whether some column has two numbers, or a label twice. Notes and lists of variables have neither."""
    seen: set[tuple[int, Any]] = set()
    for at, cell in ((at, cell) for row in values for at, cell in enumerate(row) if cell is not None):
        key = (at, "a number" if is_number(text_of(cell)) else cell)
        if key in seen:
            return True
        seen.add(key)
    return False


def _uncalculated(content: bytes, sheet: Any, archive: zipfile.ZipFile) -> Iterator[tuple[int, int]]:
    """Yields the formulas with no value. A program stores none, or a 0 and a request to calculate on opening."""
    written = openpyxl.load_workbook(io.BytesIO(content), read_only=True)[sheet.title]
    written.reset_dimensions()
    pairs = (pair for rows in zip(written.iter_rows(), sheet.iter_rows()) for pair in zip(*rows))
    results = [result for formula, result in pairs if formula.data_type == "f"]
    asks = any(b'fullCalcOnLoad="1"' in archive.read(part) for part in archive.namelist() if part.endswith("book.xml"))
    are_stand_ins = asks and all(result.value == 0 for result in results)
    for result in results:
        if are_stand_ins or result.value is None and result.data_type != "str":  # the latter has given ""
            yield result.row, result.column


def _fill_merged(sheet: Worksheet) -> None:
    """Copies each merged cell downwards, but not across: a heading over several columns names none of them."""
    for merged in sheet.merged:
        left, top, _, bottom = range_boundaries(merged)
        for above, row in itertools.pairwise(sheet.values[top - 1 : bottom]):
            if left <= len(row):
                row[left - 1] = above[left - 1]


def _without_headings(sheet: Worksheet, lines: range, offset: int) -> list[str]:
    """Empties text that is merged across the whole table, which heads a section. Returns a note of each."""
    notes = []
    for left, top, right, bottom in map(range_boundaries, sheet.merged):
        row = sheet.values[top - 1] if top == bottom and top in lines else []
        if row and left == offset + 1 and right >= len(row) and isinstance(row[offset], str):
            notes.append(f"row {top} was taken for a heading: {quote(row[offset])}")
            row[offset] = None
    return notes


def _flaws(sheet: Worksheet, lines: range, offset: int) -> Iterator[Flaw]:
    for line, column in sheet.uncalculated:
        if line in lines:
            cause = f"{get_column_letter(column)}{line} is a formula that has not been calculated"
            fix = "Open the workbook in a spreadsheet, recalculate it, and save it."
            yield Flaw(column - 1 - offset, f"{cause}. {fix}")
    for merged in sheet.merged:
        left, top, right, bottom = range_boundaries(merged)
        if bottom not in lines and top not in lines:
            continue
        cause = f"the cells {merged} are merged, so they could be one value or several. Unmerge them, and fill in each."
        if bottom > top:
            yield Flaw(left - 1 - offset, cause, spares_covariates=True)
        if left <= len(sheet.values[0]) and top in lines and sheet.values[top - 1][left - 1] is not None:
            yield from (Flaw(column - offset, cause) for column in range(left, min(right, len(sheet.values[0]))))
