"""Tables on disk: delimited text, Parquet and xlsx. Text is read as text, and never typed from its first rows."""

import csv
import functools
import glob
import io
import itertools
import sys
import zipfile
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from emdsl.data.layout import Layout, Options, is_empty, layout, records
from emdsl.data.margins import check_footer
from emdsl.data.table import Batch, Table, plain
from emdsl.errors import DataError, did_you_mean, listing, plural, printable, quote

HEAD_LINES = 300
BATCH_CELLS = 1_000_000
MAX_LINE = 2**22  # characters
Opener = Callable[[], Any]


def expand(pattern: str) -> list[str]:
    """A file that exists is itself, whatever its name. Anything else may be a pattern."""
    if pattern == "-" or Path(pattern).exists():
        return [pattern]
    if found := sorted(glob.glob(pattern)):
        return found
    folder = Path(pattern).parent
    nearby = [path.name for path in itertools.islice(folder.glob("*"), 1000)] if folder.is_dir() else []
    raise DataError(f"there is no file {quote(pattern)}. {did_you_mean(Path(pattern).name, nearby)}".rstrip())


def absolute(path: str) -> str:
    """For workers, which have working directories of their own."""
    return str(Path(path).resolve())


@functools.lru_cache(maxsize=4)
def _piped(path: str, stdin: Any) -> bytes:
    """A pipe can be read only once."""
    return stdin.buffer.read() if path == "-" else Path(path).read_bytes()


def read(pattern: str, options: Options, wanted: Collection[str]) -> Table:
    first, *others = tables = [_read_one(path, options, wanted) for path in expand(pattern)]
    for other in others:
        if other.names != first.names:
            raise DataError(
                f"{other.title} has the columns {listing(other.names)}, but {first.title} has {listing(first.names)}"
            )
        if other.decimal != first.decimal:
            raise DataError(
                f"{other.title} and {first.title} seem to differ in their decimal mark. Give it with --decimal."
            )
    if not others:
        return first

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        for table in tables:
            for batch in table.batches(positions):
                yield replace(
                    batch, place=partial(lambda title, place, row: f"{title}, {place(row)}", table.title, batch.place)
                )

    return replace(first, title=printable(pattern), batches=batches, cells=sum(table.cells for table in tables))


@contextmanager
def _reading(title: str) -> Iterator[None]:
    try:
        yield
    except (UnicodeError, OSError, pa.ArrowException, csv.Error, zipfile.BadZipFile, LookupError) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise DataError(
                f"{title} is not UTF-8 text. Save it as UTF-8, or name its encoding, as in --encoding cp1252."
            ) from None
        raise DataError(
            f"cannot read {title}: {printable(str(getattr(error, 'strerror', None) or error)[:200])}"
        ) from None


def _read_one(path: str, options: Options, wanted: Collection[str]) -> Table:
    title = "standard input" if path == "-" else printable(path)
    with _reading(title):
        if path != "-" and Path(path).is_file():
            opener, size = partial(pa.input_stream, path), Path(path).stat().st_size
        else:
            content = _piped(path, sys.stdin)
            opener, size = partial(pa.BufferReader, content), len(content)
        with opener() as stream:
            magic = stream.read(4)
        if options.sheet and magic != b"PK\x03\x04":
            raise DataError(f"{title} is no workbook, so it has no sheet {quote(options.sheet)}")
        if magic == b"PAR1":
            return _parquet(opener, title)
        if magic == b"PK\x03\x04":
            text = _sheet_as_text(opener, title, options.sheet)
            opener, options = partial(pa.BufferReader, text.encode()), replace(options, sep="\t", encoding="utf-8")
        if magic == b"\xd0\xcf\x11\xe0":
            raise DataError(f"{title} is in Excel's old format. Save it as .xlsx or as CSV.")
        return _delimited(opener, title, size, options, wanted)


def _parquet(opener: Opener, title: str) -> Table:
    from pyarrow.parquet import ParquetFile

    with opener() as stream:
        file = ParquetFile(stream)
        stored, count = file.schema_arrow.names, file.metadata.num_rows

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        done = 0
        with _reading(title), opener() as stream:
            file = ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            for batch in file.iter_batches(
                max(1024, BATCH_CELLS // len(positions)), columns=[stored[p] for p in positions], use_threads=False
            ):
                columns = {p: plain(batch.column(stored[p]), stored[p]) for p in positions}
                yield Batch(columns, partial(lambda start, row: f"row {start + row + 1}", done))
                done += len(batch)

    names = ["" if name.startswith("__index_level_") else name for name in stored]
    return Table(title, names, batches, count * len(names))


def _sheet_as_text(opener: Opener, title: str, wanted: str | None) -> str:
    import openpyxl

    with opener() as stream:
        try:
            book = openpyxl.load_workbook(io.BytesIO(stream.read()), read_only=True, data_only=True)
        except (KeyError, ValueError, SyntaxError, OSError):
            raise DataError(f"{title} is a zip archive, but no Excel workbook that can be read") from None
    sheets = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # the size that a file declares is often wrong
        if any(cell is not None for row in sheet.iter_rows(values_only=True) for cell in row):
            sheets[sheet.title] = sheet
    if wanted is None and len(sheets) > 1 or wanted is not None and wanted not in sheets:
        raise DataError(f"{title} has the sheets {listing(sheets)}. Choose one with --sheet.")
    rows = list(sheets[wanted or next(iter(sheets))].iter_rows(values_only=True)) if sheets else []
    used = [at for row in rows for at, cell in enumerate(row) if cell is not None] or [0]
    text, start, end = io.StringIO(), min(used), max(used) + 1
    csv.writer(text, delimiter="\t").writerows((*row, *[None] * end)[start:end] for row in rows)
    return text.getvalue()


def _tail(opener: Opener, encoding: str) -> str:
    """The last lines. A fault in them is reported when they are read in earnest."""
    with opener() as stream:
        if stream.seekable() and encoding == Options.encoding:
            stream.seek(max(0, stream.size() - 2**16))
        return "".join(deque(io.TextIOWrapper(stream, encoding, "replace", ""), 20))


def _delimited(opener: Opener, title: str, size: int, options: Options, wanted: Collection[str]) -> Table:
    def as_text() -> io.TextIOWrapper:
        return io.TextIOWrapper(opener(), options.encoding, newline="")

    csv.field_size_limit(MAX_LINE)
    with as_text() as lines:
        head = list(itertools.islice(iter(partial(lines.readline, MAX_LINE), ""), HEAD_LINES + (options.skip or 0)))
    if any("\0" in line for line in head):
        raise UnicodeError
    if any(len(line) == MAX_LINE for line in head):
        raise DataError(f"{title} has a line of over {MAX_LINE:,} characters, which is the limit")
    found = layout("".join(head), title, options, wanted)
    if options.footer is None:
        is_whole = len(head) < HEAD_LINES
        last = (
            found.rows
            if is_whole
            else [row for row in records(_tail(opener, options.encoding), found.sep) if not is_empty(row)]
        )
        check_footer(last, found.rows, is_whole, found.decimal, title)
    if found.sep == " " or options.footer:  # both are beyond Arrow
        text = io.StringIO()
        with as_text() as lines:
            rows = records(lines.read(), found.sep)
        ends = [at for at, row in enumerate(rows) if not is_empty(row)][-options.footer :] if options.footer else []
        csv.writer(text, delimiter="\t").writerows(rows[: min(ends, default=len(rows))])
        found.notes.extend([f"{plural(len(ends), 'row')} at the end left out"] * bool(ends))
        opener, found, options = (
            partial(pa.BufferReader, text.getvalue().encode()),
            replace(found, sep="\t"),
            replace(options, encoding="utf-8"),
        )
    batches = partial(_text_batches, opener, as_text, title, found, options.encoding)
    cells = size * len(head) * len(found.names) / sum(map(len, head))
    return Table(title, found.names, batches, cells, found.decimal, found.notes, found.has_header)


def _text_batches(
    opener: Opener, as_text: Opener, title: str, found: Layout, encoding: str, positions: Sequence[int]
) -> Iterator[Batch]:
    from pyarrow import csv as arrow

    width = len(found.names)

    def is_void(record: list[str]) -> bool:
        """An empty row with the wrong number of separators. Arrow keeps a line with nothing at all on it."""
        return is_empty(record) and len(record) not in (0, width)

    def rows_with_lines() -> Iterator[tuple[int, list[str]]]:
        """Slow, and needed only to say where something is."""
        with as_text() as lines:
            reader = csv.reader(lines, delimiter=found.sep)
            ends = ((reader.line_num, record) for record in reader)
            before = 0
            for number, (end, record) in enumerate(ends):
                if number >= found.skipped and not is_void(record):
                    yield before + 1, record
                before = end

    def place(start: int, row: int) -> str:
        return f"line {next(itertools.islice(rows_with_lines(), start + row, None))[0]}"

    def ragged() -> None:
        for line, record in rows_with_lines():
            if len(record) not in (0, width):
                hint = " A quotation mark may be unclosed." if any("\n" in cell for cell in record) else ""
                hint += " If commas are decimal marks, say --decimal ," * (
                    found.sep == "," != found.decimal and len(record) > width
                )
                cause = (
                    f"has {plural(len(record), 'field')} where {width} are expected: {quote(found.sep.join(record))}"
                )
                raise DataError(f"{title}, line {line} {cause}.{hint}")

    with as_text() as lines:
        reader = csv.reader(lines, delimiter=found.sep)
        start = [reader.line_num for _ in itertools.islice(reader, found.skipped)][-1:] or [0]
        if not any(line.strip() for line in lines):
            return
    keys, done = [str(position) for position in range(width)], 0
    settings = {
        "read_options": arrow.ReadOptions(
            use_threads=False,
            block_size=MAX_LINE,
            skip_rows=start[0],
            column_names=keys,
            encoding=encoding.removesuffix("-sig"),
        ),
        "parse_options": arrow.ParseOptions(
            delimiter=found.sep,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: "error" if row.text.strip(f' \t"{found.sep}') else "skip",
        ),
        "convert_options": arrow.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()), include_columns=[keys[p] for p in positions]
        ),
    }
    with _reading(title), opener() as stream:
        try:
            for batch in filter(len, arrow.open_csv(stream, **settings)):
                yield Batch(dict(zip(positions, batch.columns)), partial(place, done))
                done += len(batch)
        except pa.ArrowInvalid:
            ragged()
            raise
