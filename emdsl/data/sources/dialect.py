"""How the lines of a text file part into cells: the separator, and quotation marks that mean something else."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from emdsl.data.sources.options import FileOptions
from emdsl.data.sources.sheet import Row, usual_width
from emdsl.data.tables.notation import is_number
from emdsl.errors import DataError, quote

SEPARATORS = "\t;|,"  # the rarer in ordinary text, the more its presence means
DECIMAL_COMMA = re.compile(r"[-+−]?\d+,(\d+)")


@dataclass(frozen=True)
class Dialect:
    sep: str
    is_padded: bool = False  # spaces follow each separator, also before a quoted cell

    def rows(self, lines: Iterable[str], first: int = 1, strict: bool = False) -> Iterator[Row]:
        if self.sep == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=self.sep, skipinitialspace=self.is_padded, strict=strict)
        done = 0
        for cells in reader:
            yield Row(first + done, first + reader.line_num - 1, cells)
            done = reader.line_num

    def filled_rows(self, lines: Iterable[str]) -> list[Row]:
        return [row for row in self.rows(lines) if not row.is_blank]

    def width(self, head: Sequence[str]) -> int:
        """Returns the table's number of columns, even if a stray quotation mark has joined most of its lines."""
        joined, apart = self.filled_rows(head), [row for line in head for row in self.filled_rows([line])]
        return usual_width(joined if len(joined) > 2 else apart)[0]


SPACES = Dialect(" ", is_padded=True)


def dialect_of(head: Sequence[str], title: str, options: FileOptions, wanted: Collection[str]) -> Dialect:
    if options.sep:
        return _dialect_with(options.sep, head)
    if head and (declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', head[0])):  # Excel's own hint
        return _dialect_with(declared[1], head)
    if _are_numbers_between_spaces(head):
        return SPACES
    commas_are_decimal = options.decimal == "," and not any('"' in line for line in head)
    seps = SEPARATORS.replace(",", "") if commas_are_decimal else SEPARATORS
    widths = {dialect: usual_width(dialect.filled_rows(head)) for dialect in (_dialect_with(sep, head) for sep in seps)}
    if splitting := [dialect for dialect, (width, _) in widths.items() if width > 1]:
        chosen = max(splitting, key=lambda dialect: widths[dialect][1])
        if chosen.sep == "," and not options.decimal:
            _check_decimal_commas(head, title, wanted)
        return chosen
    return SPACES if _is_aligned(head, wanted) else Dialect(seps[-1])


def _dialect_with(sep: str, head: Sequence[str]) -> Dialect:
    lines = [line for line in head if sep in line]
    is_usual = sum(f"{sep} " in line for line in lines) > 0.9 * len(lines)
    return Dialect(sep, is_padded=sep == " " or is_usual or any(f'{sep} "' in line for line in lines))


def _are_numbers_between_spaces(head: Sequence[str]) -> bool:
    """Whether spaces part plain numbers, so that any commas are decimal marks. `1, 2` is not of this kind."""
    rows = SPACES.filled_rows(head)
    cells = [cell for row in rows[1:] for cell in row.cells]
    is_split = usual_width(rows)[0] > 1 and not any("\t" in line for line in head)
    return is_split and bool(cells) and all(is_number(cell) and cell.strip(",") == cell for cell in cells)


def _is_aligned(head: Sequence[str], wanted: Collection[str]) -> bool:
    """Whether spaces part the columns, as against one column of labels that have spaces in them."""
    rows = SPACES.filled_rows(head)
    width, count = usual_width(rows)
    if width < 2 or len(rows) < 2 or count < 0.8 * len(rows) - 1:
        return False
    has_numbers = sum(any(map(is_number, row.cells)) for row in rows) > len(rows) / 2
    if _are_numbered_labels(rows) and rows[0].cells[-1].casefold() not in wanted:
        return False
    is_headed = len(rows[0].cells) == width or head[0].startswith('"')
    return has_numbers and (is_headed or all(map(is_number, rows[-1].cells)))


def _are_numbered_labels(rows: Sequence[Row]) -> bool:
    """Whether the rows are one word and a number, as Option 1 and Option 2 are."""
    first, *others = (row.cells for row in rows[1:])
    return all(cells[:-1] == first[:1] and cells[-1].isdecimal() for cells in (first, *others))


def _check_decimal_commas(head: Sequence[str], title: str, wanted: Collection[str]) -> None:
    """Refuses `1,5` as two cells where a `1,05`, or a space after the header's comma, speaks for one number."""
    lines = [line.strip() for line in head if line.strip()]
    start = next((at for at, line in enumerate(lines) if DECIMAL_COMMA.fullmatch(line)), len(lines))
    pairs = [DECIMAL_COMMA.fullmatch(line) for line in lines[start:] if "," in line]
    header = lines[start - 1] if start else ""
    if not pairs or not all(pairs) or header.split(",")[-1].strip(' "').casefold() in wanted:
        return
    if ", " in header or any(pair and re.match(r"0\d", pair[1]) for pair in pairs):
        raise DataError(
            f"{title} has rows such as {quote(lines[start])}, which could be two columns or one number. "
            "If the commas are decimal marks, say --decimal , and if they part columns, --sep ,"
        )


def swallows_rows(dialect: Dialect, lines: Sequence[str], width: int) -> bool:
    """Whether lines that quotation marks have joined into one row were meant as rows of their own."""
    try:
        list(dialect.rows(lines, strict=True))
    except csv.Error:  # the mark is never closed, or by one that opens another cell
        return True
    rows = [row.cells for row in dialect.filled_rows(line.replace('"', "″") for line in lines)]
    if any(len(cells) < width for cells in rows):
        return False
    has_ditto_marks = "″" in map(str.strip, rows[0]) and "″" in map(str.strip, rows[-1])
    share_a_number = any(all(is_number(cell.strip()) for cell in column) for column in zip(*rows))
    are_many = width > 1 and sum(len(cells) == width for cells in rows) > 2
    return has_ditto_marks or share_a_number or are_many
