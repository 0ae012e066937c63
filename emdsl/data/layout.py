"""How a text file is laid out, judged from its first lines: the separator, a title, the header, the decimal mark.

Nothing is guessed where two readings would both make sense. Then the error names the option that settles it.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from emdsl.data.cells import MISSING
from emdsl.data.margins import check_subheader
from emdsl.errors import DataError, plural, quote

NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|[-+]?inf", re.IGNORECASE)
WITH_COMMA = re.compile(r"[-+−]?\d*,\d+([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
SEPARATORS = "\t;|,"  # the rarer in ordinary text, the more its presence means
Record = list[str]


@dataclass(frozen=True)
class Options:
    """What the user has said about a file. None leaves it to be worked out."""

    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip: int | None = None
    subheader: int | None = None
    footer: int | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"


@dataclass(frozen=True)
class Layout:
    sep: str
    decimal: str
    names: list[str]
    has_header: bool
    skipped: int  # records above the first row of data
    notes: list[str]
    rows: list[Record]  # the first of the data


def records(text: str, sep: str) -> list[Record]:
    lines = io.StringIO(text, newline="")
    if sep == " ":
        return list(
            csv.reader((line.replace("\t", " ").strip() for line in lines), delimiter=" ", skipinitialspace=True)
        )
    return list(csv.reader(lines, delimiter=sep))


def is_empty(record: Record) -> bool:
    return not any(cell.strip() for cell in record)


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip()))


def _width(rows: list[Record]) -> tuple[int, int]:
    """The usual number of fields, and how many rows have it."""
    counts = Counter(len(row) for row in rows if not is_empty(row))
    return max(counts.items(), key=lambda pair: (pair[1], pair[0]), default=(0, 0))


def _separator(text: str) -> str:
    declared = re.match(r"sep=(.)\r?\n", text)  # Excel's own hint
    if declared:
        return declared[1]
    widths = {sep: _width(records(text, sep)) for sep in SEPARATORS}
    rows = [row for row in records(text, " ") if not is_empty(row)]
    width, count = _width(rows)
    has_decimal_commas = width > 1 and all(_is_number(cell) for row in rows[1:] for cell in row) and "\t" not in text
    if (split := [sep for sep, (fields, _) in widths.items() if fields > 1]) and not (has_decimal_commas and rows[1:]):
        return max(split, key=lambda sep: widths[sep][1])
    has_numbers = sum(any(map(_is_number, row)) for row in rows) > len(rows) / 2
    is_aligned = len(rows) > 1 and (len(rows[0]) == width or all(map(_is_number, rows[-1])) or text.startswith('"'))
    return " " if width > 1 and count >= 0.8 * len(rows) - 1 and has_numbers and is_aligned else ","


def _looks_like_header(row: Record, below: list[Record]) -> bool | None:
    """A header has text over numbers, or words that do not come again under them. None where nothing tells."""
    votes: Counter[str] = Counter()
    below = (
        [other for other in below if other != row]
        if below.count(row) < len(below) / 20 + 1 < 0.5 * len(below)
        else below
    )
    for position, cell in enumerate(cell.strip() for cell in row):
        column = [other[position].strip() for other in below if len(other) > position]
        column = [value for value in column if value.casefold() not in MISSING]
        if cell.casefold() in MISSING or not column:
            continue
        if sum(map(_is_number, column)) > len(column) / 2:
            votes["number" if _is_number(cell) else "text over numbers"] += 1
        elif set(column) == {cell} and len(column) < 0.8 * len(below):
            continue  # a tick box holds its own name, or nothing
        elif len(set(column)) < len(column):
            votes["again" if cell in column else "new"] += 1
    if votes["text over numbers"]:
        return True
    if votes["number"] or votes["again"] > votes["new"]:
        return False
    return True if votes["new"] else None


def layout(text: str, title: str, options: Options, wanted: Collection[str]) -> Layout:
    """`wanted` has the names of columns that the model asks for, in lower case."""
    body = "".join(io.StringIO(text, newline="").readlines()[options.skip or 0 :])
    sep = options.sep or _separator(body)
    if sep == "," == options.decimal and not options.sep and '"' not in body:
        sep = ";"
    above = len(records(text[: len(text) - len(body)], sep))
    rows = records(body, sep)
    filled = [at for at, row in enumerate(rows) if not is_empty(row)]
    if not filled:
        raise DataError(f"{title} is empty" + f" after its first {options.skip} lines" * bool(options.skip))
    width = _width(rows)[0]

    def below(at: int) -> list[Record]:
        return [rows[other] for other in filled if other > at and len(rows[other]) == width]

    def names_wanted(at: int) -> bool:
        return any(cell.strip().casefold() in wanted for cell in rows[at])

    def is_title(at: int, following: int) -> bool:
        cells = [cell for cell in rows[at] if cell.strip()]
        if all(map(_is_number, cells)) or names_wanted(at) and not names_wanted(following):
            return False
        if cells[0].startswith("#") and len(rows[at]) != width or cells[0].startswith("sep="):
            return True
        is_next = names_wanted(following) or bool(_looks_like_header(rows[following], below(following)))
        is_next = is_next and (len(rows[following]) in (width, width - 1))
        is_narrow = len(rows[at]) != width or len(cells) == 1 < width and cells[0] == rows[at][0]
        if len(rows[at]) == width and any(cells[0] == row[0] for row in below(at)):
            return False  # an answer, and the rest of the row left empty
        if is_narrow and len(rows[at]) != width - 1 and not any(map(_is_number, cells)) and len(cells) < width:
            return True
        if is_narrow and (is_next or len(rows[following]) != width and not any(map(_is_number, rows[following]))):
            return True
        sentence = len(cells) == 1 and " " in cells[0].strip() and " " not in rows[following][0].strip()
        is_merged = not all(map(str.strip, rows[at][1:])) and all(
            map(str.strip, rows[following])
        )  # over several columns
        return is_next and (following > at + 1 or names_wanted(following) or sentence or is_merged)

    first = filled[0]
    for at, following in itertools.pairwise(filled[:30] if options.skip is None else []):
        if not is_title(at, following):
            break
        first = following
    notes = [
        f"line {above + at + 1} was taken for a title: {quote(sep.join(rows[at]).strip(sep))}"
        for at in filled
        if at < first
    ]

    top, line = rows[first], f"{title}, line {above + first + 1}"
    has_header = options.header
    if has_header is None:
        has_header = names_wanted(first) or len(top) == width - 1 or _looks_like_header(top, below(first)) is not False
        _check_header(top, below(first), has_header and not names_wanted(first), has_header, line)
    names = [cell.strip() for cell in top] if has_header else [f"c{position + 1}" for position in range(width)]
    if not has_header and options.header is None:
        notes.append("there is no header, so the columns are called c1, c2, ...")
    if len(names) == width - 1:
        names = _short_header(names, below(first), sep, line)
    names = names[:width] if not any(names[width:]) else names
    names = [name or f"c{at + 1}" * (at > 0) for at, name in enumerate(names)]  # only the first can be row names
    left_out = [at for at in filled if at > first][: options.subheader or 0]
    notes += [f"{plural(len(left_out), 'row')} under the header left out"] * bool(left_out)
    start = max([first + has_header, *(at + 1 for at in left_out)])
    data = [rows[at] for at in filled if at >= start]
    decimal = options.decimal or _decimal([cell.strip() for row in data for cell in row], sep)
    if has_header and options.subheader is None:
        check_subheader(data, decimal, title)
    return Layout(sep, decimal, names, has_header, above + start, notes, data)


def _check_header(top: Record, below: list[Record], is_guessed: bool, is_header: bool, line: str) -> None:
    cells, choice = [cell.strip() for cell in top], "Say which with --header or --no-header."
    numbers = [cell for cell in cells if _is_number(cell)]
    if is_guessed and any(
        not cell.isdigit()
        or not cell.startswith(("19", "20"))
        and len(numbers) * 2 >= len(cells) > 1
        and not _counts_up(numbers)
        for cell in numbers
    ):
        raise DataError(f"{line} has both text and numbers, so it could be a header or a row with a bad cell. {choice}")
    are_years = len(numbers) > 1 and all(re.fullmatch(r"(19|20)\d\d", cell) for cell in numbers)
    if not is_header and (_counts_up(cells) and (len(cells) > 1 or cells == ["0"]) or are_years):
        # pandas numbers its columns from 0, and years head many a table.
        values = {cell.strip() for row in below for cell in row}
        if (
            len(cells) > 3
            and len(values) > len(cells)
            or any(_is_number(v) and not v.lstrip("-").isdigit() for v in values)
            or not values & set(numbers)
        ):
            raise DataError(
                f"{line} looks like numbered columns or years, so it could be a header or a row of data. {choice}"
            )


def _counts_up(cells: list[str]) -> bool:
    cells = cells[1:] if cells[:1] == [""] else cells
    return all(cell.isdigit() for cell in cells) and all(int(b) == int(a) + 1 for a, b in itertools.pairwise(cells))


def _short_header(names: list[str], below: list[Record], sep: str, line: str) -> list[str]:
    """One name too few: a separator ends each row, or R has written row names, or a decimal comma was split."""
    if not any(row[-1].strip() for row in below):
        return [*names, ""]
    labels = [row[0].strip() for row in below]
    is_split = sep == "," and len(names) == 1 and all(cell.strip("- ").isdigit() for row in below for cell in row)
    if len(set(labels)) == len(labels) and not is_split and (_counts_up(labels) or not any(map(_is_number, labels))):
        return ["", *names]
    fix = "If the commas are decimal marks, say --decimal , and if" if sep == "," else "If"
    raise DataError(
        f"{line} has {plural(len(names), 'field')}, but the rows below have one more. {fix} it is a title, "
        "say --skip 1."
    )


def _decimal(cells: list[str], sep: str) -> str:
    commas = [cell for cell in cells if WITH_COMMA.fullmatch(cell)]
    points = [cell for cell in cells if "." in cell and _is_number(cell)]
    if len(commas) <= len(points) or sep != ";" and all(THOUSANDS.fullmatch(cell) for cell in commas):
        return "."  # a cell with a comma is then reported, if it is used
    return ","
