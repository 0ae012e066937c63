"""Delimited text. It is read as text, and never typed from its first rows."""

import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa

from emdsl.data.sources.dialect import Dialect, dialect_of, swallows_rows
from emdsl.data.sources.layout import HEAD_ROWS, Layout, layout
from emdsl.data.sources.options import FileOptions
from emdsl.data.sources.sheet import Row, Sheet, batches_of, without_blank_end, without_footer
from emdsl.data.sources.stream import Stream
from emdsl.data.tables.cells import has_bytes
from emdsl.data.tables.notation import Notation, is_number, notation_of
from emdsl.data.tables.table import Batch, Table
from emdsl.errors import DataError, plural, quote

MAX_LINE = 2**22  # characters
CHUNK = 2**16  # characters that are searched at a time
TAIL_LINES = 200


def read(stream: Stream, options: FileOptions, wanted: Collection[str]) -> Table:
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    file = _File(stream, options, wanted)
    laid_out, head = file.layout, file.head
    return Table(
        title=stream.title,
        names=laid_out.names,
        batches=file.batches,
        cells=stream.size * len(head) * len(laid_out.names) / sum(map(len, head)),
        notation=Notation.given(options.decimal) if options.decimal else file.notation(),
        notes=laid_out.notes,
        has_header=laid_out.has_header,
        is_sheet=True,
        may_have_totals=options.footer != 0,
    )


def _whole_rows(text: str, sep: str, width: int, skips_empty_lines: bool) -> pa.Table | None:
    """Parses text with Arrow. Returns None if a row is ragged, or if the text may end within a line or a quoted cell.

    Arrow's streaming reader is avoided: a thread of it that lets go of a Python object while Python exits aborts the
    process. This reader keeps the handler on the calling thread, and gets a copy of the bytes.
    """
    from pyarrow import csv as arrow

    keys, sink = list(map(str, range(width))), pa.BufferOutputStream()
    sink.write(text.encode())
    reading = arrow.ReadOptions(use_threads=False, block_size=sink.tell() + 1, column_names=keys)
    parsing = arrow.ParseOptions(
        delimiter=sep,
        newlines_in_values=True,
        ignore_empty_lines=skips_empty_lines,
        invalid_row_handler=lambda row: "error" if row.text.replace('""', "").strip(f" \t{sep}") else "skip",
    )
    types = dict.fromkeys(keys, pa.string())
    converting = arrow.ConvertOptions(
        column_types=types, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
    )
    try:
        table = arrow.read_csv(sink.getvalue(), reading, parsing, converting)
    except pa.ArrowInvalid:
        return None
    last_cell = "".join(filter(None, table[-1][-1:].to_pylist()))
    return None if last_cell.endswith(("\n", "\r")) or len(text) == 2 * MAX_LINE else table


@dataclass
class _File:
    stream: Stream
    options: FileOptions
    wanted: Collection[str]
    is_checked: bool = False

    @property
    def first_line(self) -> int:
        return 1 + (self.options.skip or 0)

    def lines(self, start: int) -> Iterator[str]:
        with io.TextIOWrapper(self.stream.open(), self.options.encoding, newline="") as text:
            for line in itertools.islice(iter(partial(text.readline, MAX_LINE), ""), start - 1, None):
                if len(line) == MAX_LINE:
                    raise DataError(
                        f"{self.stream.title} has a line of over {MAX_LINE:,} characters, which is the limit"
                    )
                yield line

    def rows(self, start: int) -> Iterator[Row]:
        line = start
        try:
            for row in self.dialect.rows(self.lines(start), start):
                line = row.last_line + 1
                yield row
        except csv.Error:  # a cell has grown past the limit
            raise self._unclosed(line) from None

    @cached_property
    def head(self) -> list[str]:
        head = list(itertools.islice(self.lines(self.first_line), HEAD_ROWS))
        if any(line.count("\0") > len(line) / 4 for line in head):
            raise UnicodeError
        return head

    @cached_property
    def dialect(self) -> Dialect:
        return dialect_of(self.head, self.stream.title, self.options, self.wanted)

    @cached_property
    def layout(self) -> Layout:
        if any(row.last_line > row.line for row in self.dialect.rows(self.head)):
            self._check_quotes()
        rows, title = partial(self.rows, self.first_line), self.stream.title
        sheet = Sheet(title=title, rows=rows, last_rows=self._last_rows, unit="line", sep=self.dialect.sep)
        return layout(sheet, self.options, self.wanted)

    def _last_rows(self) -> list[Row]:
        """Returns the file's last rows, unchecked. A fault in them is reported when they are read in earnest."""
        with self.stream.open() as binary:
            is_plain = binary.seekable() and self.options.encoding == FileOptions.encoding
            if is_cut := is_plain and binary.size() > MAX_LINE // 4:
                binary.seek(binary.size() - MAX_LINE // 4)
            text = io.TextIOWrapper(binary, self.options.encoding, "replace", "")
            lines = deque(itertools.islice(text, is_cut, None), TAIL_LINES)
        return list(self.dialect.rows(lines))

    def _parts(self, size: int) -> Iterator[str]:
        """Yields the data in whole lines, about `size` characters at a time."""
        with io.TextIOWrapper(self.stream.open(), self.options.encoding, newline="") as text:
            deque(itertools.islice(text, self.layout.start - 1), 0)
            while part := text.read(size) + text.readline(MAX_LINE):
                ending, is_open = list[str](), part.count('"') % 2
                while is_open and len(ending) < TAIL_LINES:  # a quoted cell goes on over the next lines
                    ending.append(text.readline(MAX_LINE))
                    is_open ^= ending[-1].count('"') % 2
                yield "".join([part, *ending])

    def notation(self) -> Notation:
        marks = [re.compile(r"\.\d"), re.compile(r'"[-+−]?[\d. ]*\d,\d' if self.dialect.sep == "," else r",\d")]
        marked = (part for part in self._parts(CHUNK) if any(mark.search(part) for mark in marks))
        rows = (self.dialect.rows(io.StringIO(part, newline="")) for part in marked)
        return notation_of(((cell for row in part_rows for cell in row.cells) for part_rows in rows), self.dialect.sep)

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        """Yields every column, asked for or not, since a stray quotation mark or the word Total may stand in any."""
        with self.stream.reading():
            for batch in without_blank_end(self._by_python(0) if self._is_beyond_arrow else self._by_arrow()):
                if any(has_bytes(column, b"\n", b"\r") for column in batch.columns.values()):
                    self._check_quotes()
                yield batch

    @cached_property
    def _is_beyond_arrow(self) -> bool:
        """Whether the file has a footer, runs of spaces or a space before a quoted cell, none of which Arrow reads."""
        is_unknown_form = bool(self.options.footer) or self.dialect.sep == " "
        return is_unknown_form or self.dialect.is_padded and any('"' in part for part in self._parts(CHUNK))

    @cached_property
    def _is_double_spaced(self) -> bool:
        """Whether every other line is blank, as Python's csv module writes on Windows. Then none is a gap."""
        is_empty = [not row.cells for row in itertools.islice(self.rows(self.first_line), HEAD_ROWS)]
        return len(is_empty) > 4 and all(is_empty[1::2])

    def _even_rows(self) -> Iterator[Row]:
        """Yields the data's rows. A blank one with the wrong number of separators is left out, as it is by Arrow."""
        width, rows = len(self.layout.names), self.rows(self.layout.start)
        for row in without_footer(rows, self.options.footer) if self.options.footer else rows:
            if len(row.cells) == width or not (row.cells or self._is_double_spaced):
                yield row
            elif not row.is_blank:
                self._check_quotes()
                raise self._ragged(row, width)

    def _by_python(self, start: int) -> Iterator[Batch]:
        return batches_of(itertools.islice(self._even_rows(), start, None), len(self.layout.names))

    def _by_arrow(self) -> Iterator[Batch]:
        """Yields batches quickly, up to a part that Arrow cannot vouch for. The slow way then can place the fault."""
        width, done = len(self.layout.names), 0
        for part in self._parts(MAX_LINE):
            if (table := _whole_rows(part, self.dialect.sep, width, self._is_double_spaced)) is None:
                yield from self._by_python(done)
                return
            for batch in filter(len, table.to_batches()):
                yield Batch(dict(enumerate(batch.columns)), partial(self._place, done))
                done += len(batch)

    def _place(self, start: int, row: int) -> str:
        return f"line {next(itertools.islice(self._even_rows(), start + row, None)).line}"

    def _check_quotes(self) -> None:
        """Refuses a quotation mark that swallows rows. It reads the file once, and only if a cell has a line break."""
        if self.is_checked:
            return
        width, lines = self.dialect.width(self.head), self.lines(self.first_line)
        for row in self.rows(self.first_line):
            spanned = list(itertools.islice(lines, row.last_line - row.line + 1))
            if len(spanned) > 1 and swallows_rows(self.dialect, spanned, width):
                raise self._unclosed(row.line)
        self.is_checked = True

    def _unclosed(self, line: int) -> DataError:
        return DataError(
            f"{self.stream.title}, line {line} has a quotation mark that is not closed on that line, and would swallow "
            "the rows after it. Close it, or remove it; write out what a ditto mark stands for."
        )

    def _ragged(self, row: Row, width: int) -> DataError:
        sep, hint = self.dialect.sep, ""
        if len(row.cells) > width and sep == "," and self.options.decimal != ",":
            hint = " If commas are decimal marks, say --decimal ,"
        elif row.cells[0].startswith("#"):
            hint = " A comment is read as one only above the header: move it there."
        elif len(row.cells) == 1 and not is_number(row.text):
            hint = " Notes above or under the table can be left out with --skip or --footer."
        cause = f"has {plural(len(row.cells), 'field')} where {width} are expected: {quote(sep.join(row.cells))}"
        return DataError(f"{self.stream.title}, line {row.line} {cause}.{hint}")
