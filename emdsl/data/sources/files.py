"""A path, a pattern or a folder, as one table. A file's first bytes tell its format."""

import glob
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from emdsl.data.sources.arrays import merged_codebooks
from emdsl.data.sources.options import FileOptions
from emdsl.data.sources.stream import Stream, stream_of
from emdsl.data.tables.notation import Notation
from emdsl.data.tables.table import Batch, Table
from emdsl.errors import DataError, did_you_mean, listing, plural, printable, quote

MAGIC = {
    b"PAR1\x15": "Parquet",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "old workbook",
    b"$FL2": "SPSS",
    b"$FL3": "SPSS",
    b"<stata_dta>": "Stata",
    b"X\n\0": "R",
    b"RDX2\nX\n": "R workspace",
    b"RDX3\nX\n": "R workspace",
}
SUFFIXES = {".dta": "Stata", ".rds": "R", ".rda": "R workspace", ".rdata": "R workspace"}  # in forms with no magic


def expand(pattern: str) -> list[str]:
    """Returns the files that a pattern or a folder stands for. A file that exists is itself, whatever its name."""
    if pattern == "-" or Path(pattern).exists():
        matches = [pattern]
    elif not (matches := sorted(glob.glob(pattern))):
        folder = Path(pattern).parent
        nearby = [path.name for path in itertools.islice(folder.glob("*"), 1000)] if folder.is_dir() else []
        raise DataError(f"there is no file {quote(pattern)}. {did_you_mean(Path(pattern).name, nearby)}".rstrip())
    return [path for match in matches for path in (_parts(match) if Path(match).is_dir() else [match])]


def _parts(folder: str) -> list[str]:
    """Returns the parts that Spark, Dask or Arrow wrote: part.9 comes before part.10, and _SUCCESS is no part."""
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    parts = [str(path) for path in paths if not any(name[0] in "._" for name in path.relative_to(folder).parts)]
    if not parts or not all(_format(stream_of(part), part) == "Parquet" for part in parts):
        fix = f"Give a pattern, as in {quote(Path(folder) / '*.csv')}."
        raise DataError(f"{quote(folder)} is a folder, and not one of Parquet files alone. {fix}")
    return sorted(parts, key=_natural_order)


def _natural_order(name: str) -> list[int | str]:
    return [int(run) if at % 2 else run for at, run in enumerate(re.split(r"(\d+)", name))]


def read(pattern: str, options: FileOptions, wanted: Collection[str]) -> Table:
    tables = [read_part(path, pattern, options, wanted) for path in expand(pattern)]
    return tables[0] if len(tables) == 1 else _stacked(tables, printable(pattern))


def read_part(path: str, pattern: str, options: FileOptions, wanted: Collection[str]) -> Table:
    # Each reader brings a library that takes a while to import.
    stream = stream_of(path)
    with stream.reading():
        kind = _format(stream, path)
        if options.sheet and kind not in ("workbook", "R workspace"):
            raise DataError(f"{stream.title} is no workbook, so it has no sheet {quote(options.sheet)}")
        if kind not in ("text", "workbook") and (options.skip or options.subheader or options.footer):
            raise DataError(f"{stream.title} is no text or workbook, and has no titles or footers to leave out")
        if kind == "old workbook":
            raise DataError(f"{stream.title} is in Excel's old format, or has a password. Save it as .xlsx or as CSV.")
        if kind == "text":
            from emdsl.data.sources import text

            return text.read(stream, options, wanted)
        if kind == "workbook":
            from emdsl.data.sources import workbook

            return workbook.read(stream, options, wanted)
        if kind == "Parquet":
            from emdsl.data.sources import parquet

            return parquet.read(stream, _folder_values(path, pattern))
        from emdsl.data.sources import rfiles, statistical

        encoding = None if options.encoding == FileOptions.encoding else options.encoding  # these declare their own
        if kind.startswith("R"):
            return rfiles.read(stream, kind == "R workspace", options.sheet, encoding)
        return statistical.read(stream, kind == "SPSS", encoding)


def _format(stream: Stream, path: str) -> str:
    with stream.reading():
        start = stream.read(16)
    is_binary = b"\0" in start or not start.isascii()
    by_name = SUFFIXES.get(Path(path).suffix.lower(), "text") if is_binary else "text"
    return next((kind for magic, kind in MAGIC.items() if start.startswith(magic)), by_name)


def _folder_values(path: str, pattern: str) -> dict[str, str | None]:
    """Returns the columns that folders such as year=2024 hold, under the folder that was given."""
    folders = Path(path).parent.relative_to(pattern).parts if Path(pattern).is_dir() else ()
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def _stacked(tables: Sequence[Table], title: str) -> Table:
    first = tables[0]
    for other in tables:
        if other.names != first.names:
            raise DataError(
                f"{other.title} has the columns {listing(other.names)}, but {first.title} has {listing(first.names)}"
            )
    label_of: dict[tuple[int, str], str] = {}
    for position, book in (pair for table in tables for pair in table.codebooks.items()):
        if any(label_of.setdefault((position, code), label) != label for code, label in book.items()):
            raise DataError(f"the files of {title} give the codes of {quote(first.names[position])} other labels")

    def batches(positions: Sequence[int]) -> Iterator[Batch]:
        for table in tables:
            for batch in table.batches(positions):
                yield replace(batch, place=partial(_place_in, table, batch))

    stacking = f"{plural(len(tables), 'file')} read as one table, in the order {listing([t.title for t in tables], 5)}"
    return replace(
        first,
        title=title,
        batches=batches,
        cells=sum(table.cells for table in tables),
        notation=_shared_notation(tables),
        notes=[stacking, *dict.fromkeys(note for table in tables for note in table.notes)],
        codebooks=merged_codebooks([table.codebooks for table in tables]),
        flaws=[replace(flaw, cause=f"in {table.title}, {flaw.cause}") for table in tables for flaw in table.flaws],
    )


def _place_in(table: Table, batch: Batch, row: int) -> str:
    return f"{table.title}, {batch.place(row)}"


def _shared_notation(tables: Sequence[Table]) -> Notation:
    """Returns the notation of all the files. One of whole numbers shows no mark, and takes that of the others."""
    shown = {table.notation.decimal: table for table in tables if table.notation.is_shown}
    if len(shown) > 1:
        raise DataError(f"{shown[','].title} has decimal commas, but {shown['.'].title} has decimal points")
    commas = (table for table in tables if table.notation.decimal == ",")
    return next(itertools.chain(shown.values(), commas, tables)).notation
