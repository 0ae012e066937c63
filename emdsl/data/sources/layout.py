"""Where a sheet's table is: the titles above it, its header, and rows at either end that are no data.

Each question is put to a short list of rules. The first rule with an answer decides. A rule that sees two readings
raises a doubt, which names the option that settles it. The first rows serve only to tell columns of numbers from
columns of labels; whether a word comes again is asked of the whole file.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from emdsl.data.cells import is_missing, unguarded
from emdsl.data.notation import is_number
from emdsl.data.sources.options import FileOptions
from emdsl.data.sources.sheet import Row, Sheet
from emdsl.errors import DataError, plural, quote

HEAD_ROWS, HEAD_COLUMNS = 300, 100  # enough to tell what a table is like
MAX_TITLES, MAX_SUBHEADER, MAX_FOOTER = 50, 3, 4  # rows; more can be left out with the options
MIN_LABELS = 10  # cells, before a column's labels say what is strange in it
YEAR = re.compile(r"(19|20)\d\d")
SUBTOTAL = re.compile(r"(.+ )?Sub-?[Tt]otal( .+)?|SUB-?TOTAL")  # in lower case it is also a kind of surgery
SUMMARY = re.compile(
    r"(grand |sub-?)?(totals?|sum|mean|average|median|sd|std\.? ?(dev)?\.?|summe|gesamt)\s*(:|\(.*\))?"
    r"|(sources?|notes?)\s*:.*|#.*|```",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    names: list[str]
    has_header: bool
    start: int  # the line on which the data begin
    notes: list[str]


class Cell(Enum):
    """How a cell stands to the rest of its column."""

    TEXT_AMONG_NUMBERS = auto()
    NUMBER_AMONG_NUMBERS = auto()
    NEW_AMONG_LABELS = auto()
    KNOWN_AMONG_LABELS = auto()


@dataclass(frozen=True)
class Candidate:
    """A row, seen against other rows of its table."""

    row: Row
    others: Sequence[Row]  # for a row near the top, those under it
    width: int
    sheet: Sheet
    wanted: Collection[str]

    @cached_property
    def cells(self) -> list[str]:
        return [cell.strip() for cell in self.row.cells]

    @cached_property
    def filled(self) -> list[str]:
        return list(filter(None, self.cells))

    @cached_property
    def numbers(self) -> list[str]:
        return list(filter(is_number, self.filled))

    @cached_property
    def next(self) -> "Candidate | None":
        return replace(self, row=self.others[0], others=self.others[1:]) if self.others else None

    @cached_property
    def body(self) -> list[list[str]]:
        """The other rows that have the table's width. A header that comes again, as in joined files, is none."""
        rows = [row.cells for row in self.others if len(row.cells) == self.width]
        is_rare = rows.count(self.row.cells) < len(rows) / 20 + 1 < len(rows) / 2
        return [cells for cells in rows if cells != self.row.cells] if is_rare else rows

    @cached_property
    def columns(self) -> list[Counter[str]]:
        columns = itertools.islice(zip(*self.body), HEAD_COLUMNS)
        return [Counter(cell for cell in map(str.strip, column) if not is_missing(cell)) for column in columns]

    @cached_property
    def standings(self) -> dict[int, Cell]:
        """Free text tells nothing, nor does a tick box, which holds its own name or is empty."""
        found = {}
        for position, (cell, column) in enumerate(zip(self.cells, self.columns)):
            count = column.total()
            if is_missing(cell) or column[cell] == count < 0.8 * len(self.body):
                continue
            if sum(times for value, times in column.items() if is_number(value)) > count / 2:
                found[position] = Cell.NUMBER_AMONG_NUMBERS if is_number(cell) else Cell.TEXT_AMONG_NUMBERS
            elif len(column) < count:
                found[position] = Cell.KNOWN_AMONG_LABELS if cell in column else Cell.NEW_AMONG_LABELS
        return found

    def count(self, standing: Cell) -> int:
        return list(self.standings.values()).count(standing)

    @cached_property
    def asked_for(self) -> int:
        """How many of the model's columns it names. An answer y, among y and n, names none."""
        names = (cell for at, cell in enumerate(self.cells) if self.standings.get(at) is not Cell.KNOWN_AMONG_LABELS)
        return sum(name.casefold() in self.wanted for name in names)

    @property
    def is_like_a_header(self) -> bool:
        if len(self.cells) not in (self.width - 1, self.width):
            return False
        if self.asked_for or self.count(Cell.NUMBER_AMONG_NUMBERS):
            return bool(self.asked_for) or bool(self.count(Cell.TEXT_AMONG_NUMBERS)) and _are_headings(self.numbers)
        is_new = self.count(Cell.NEW_AMONG_LABELS) > self.count(Cell.KNOWN_AMONG_LABELS)
        return is_new or bool(self.count(Cell.TEXT_AMONG_NUMBERS))

    @property
    def is_like_data(self) -> bool:
        return bool(self.count(Cell.NUMBER_AMONG_NUMBERS) or self.count(Cell.KNOWN_AMONG_LABELS))

    @cached_property
    def following(self) -> list["Candidate"]:
        """The next rows, up to the point where the data have clearly begun: three rows of them that fill the table."""
        found, other, full = list[Candidate](), self.next, 0
        while other and full < 3 and len(found) < MAX_TITLES:
            found.append(other)
            full += len(other.cells) == self.width and len(other.filled) > self.width / 2 and other.is_like_data
            other = other.next
        return found

    def doubt(self, cause: str) -> DataError:
        return self.sheet.doubt(self.row, cause)


Rule = Callable[[Candidate], bool | None]


def _decided(rules: Sequence[Rule], row: Candidate, otherwise: bool) -> bool:
    return next((answer for rule in rules if (answer := rule(row)) is not None), otherwise)


def _counts_up(cells: Sequence[str]) -> bool:
    return all(map(str.isdecimal, cells)) and all(int(b) == int(a) + 1 for a, b in itertools.pairwise(cells))


def _are_headings(numbers: Sequence[str]) -> bool:
    """Years head many a table, and pandas numbers the columns that have no name."""
    return all(map(YEAR.fullmatch, numbers)) or len(numbers) > 1 and _counts_up(numbers)


# Is this row a title?


def _a_comment_is_a_title(row: Candidate) -> bool | None:
    is_marked = row.filled[0].startswith(("#", "```"))
    return True if is_marked and len(row.cells) != row.width or row.filled[0].startswith("sep=") else None


def _a_row_of_numbers_is_none(row: Candidate) -> bool | None:
    return False if len(row.numbers) == len(row.filled) >= min(2, row.width) else None


def _the_models_columns_mark_the_header(row: Candidate) -> bool | None:
    if row.asked_for and len(row.cells) >= row.width - 1 and len(row.filled) > row.width / 2:
        return bool(row.next and row.next.asked_for > row.asked_for)
    return True if not row.is_like_data and row.next and row.next.asked_for else None


def _a_title_fills_less_than_the_header(row: Candidate) -> bool | None:
    if len(row.cells) == row.width and all(row.cells[1:]):
        return None
    header = next((other for other in row.following if other.is_like_a_header), None)
    if not header or row.asked_for > header.asked_for:
        return None
    is_ragged = len(row.cells) not in (row.width - 1, row.width)
    return (
        True if is_ragged or len(row.filled) < len(header.filled) and not row.count(Cell.KNOWN_AMONG_LABELS) else None
    )


def _a_blank_row_sets_titles_off(row: Candidate) -> bool | None:
    for above, below in itertools.pairwise((row, *row.following)):
        if above.is_like_data:
            break
        if below.row.line > above.row.last_line + 1:
            is_header = below.is_like_a_header and (below.asked_for or below.count(Cell.TEXT_AMONG_NUMBERS))
            return True if is_header else None
    return None


def _a_few_words_alone_are_a_title(row: Candidate) -> bool | None:
    """Also where no header follows. One name too few is R's way of heading row names."""
    if row.numbers or row.asked_for or row.count(Cell.KNOWN_AMONG_LABELS) or len(row.cells) == row.width - 1:
        return None
    is_short = len(row.cells) != row.width and len(row.filled) < row.width
    return True if is_short or row.filled == row.cells[:1] and row.width > 1 else None


def _a_sentence_over_a_name_is_a_title(row: Candidate) -> bool | None:
    name = row.next if row.width == 1 and " " in row.row.text else None
    return True if name and " " not in name.row.text and name.count(Cell.TEXT_AMONG_NUMBERS) else None


TITLE_RULES = (
    _a_comment_is_a_title,
    _a_row_of_numbers_is_none,
    _the_models_columns_mark_the_header,
    _a_title_fills_less_than_the_header,
    _a_blank_row_sets_titles_off,
    _a_few_words_alone_are_a_title,
    _a_sentence_over_a_name_is_a_title,
)

# Is the table's first row a header?

WHICH = "Say which with --header or --no-header."


def _it_names_the_models_columns(row: Candidate) -> bool | None:
    return True if row.asked_for else None


def _it_is_one_name_short(row: Candidate) -> bool | None:
    return True if len(row.cells) == row.width - 1 else None


def _it_has_text_over_numbers(row: Candidate) -> bool | None:
    if not row.count(Cell.TEXT_AMONG_NUMBERS):
        return None
    are_few = all(map(str.isdecimal, row.numbers)) and len(row.numbers) < len(row.cells) / 2
    if not are_few and not _are_headings(row.numbers):
        raise row.doubt(f"has both text and numbers, so it could be a header or a row with a bad cell. {WHICH}")
    return True


def _it_has_numbers_over_numbers(row: Candidate) -> bool | None:
    if not row.count(Cell.NUMBER_AMONG_NUMBERS):
        return None
    could_head = row.cells == ["0"] or len(row.numbers) > 1 and _are_headings(row.numbers)
    below = {value for column in row.columns for value in column if is_number(value)}
    is_unlike = (
        not below & set(row.numbers)
        or any(not value.lstrip("-").isdecimal() for value in below)
        or len(below) > len(row.numbers) > 3
    )
    if could_head and is_unlike:
        raise row.doubt(f"looks like numbered columns or years, so it could be a header or a row of data. {WHICH}")
    return False


def _its_words_come_again(row: Candidate) -> bool | None:
    return False if row.count(Cell.KNOWN_AMONG_LABELS) > row.count(Cell.NEW_AMONG_LABELS) else None


HEADER_RULES = (
    _it_names_the_models_columns,
    _it_is_one_name_short,
    _it_has_text_over_numbers,
    _it_has_numbers_over_numbers,
    _its_words_come_again,
)


def _names(header: Candidate) -> list[str]:
    """With one name too few, a separator ends each row, or R has written row names, or a decimal comma was split."""
    names, width = list(map(unguarded, header.cells)), header.width
    if len(names) == width - 1:
        labels = [cells[0].strip() for cells in header.body]
        is_split = header.sheet.sep == "," and width == 2 and all(is_number(",".join(row)) for row in header.body)
        if not any(cells[-1].strip() for cells in header.body):
            names = [*names, ""]
        elif (
            len(set(labels)) == len(labels) and not is_split and (_counts_up(labels) or not any(map(is_number, labels)))
        ):
            names = ["", *names]
        else:
            fix = "If the commas are decimal marks, say --decimal , and if" if header.sheet.sep == "," else "If"
            cause = f"has {plural(len(names), 'field')}, but the rows below have one more"
            raise header.doubt(f"{cause}. {fix} it is a title, say --skip 1.")
    names = names[:width] if not any(names[width:]) else names
    return [names[0], *(name or f"c{at}" for at, name in enumerate(names[1:], 2))]  # only the first can be row names


# Rows at either end that would be fitted without complaint.


def _strangers(row: Candidate) -> list[int]:
    """The row's cells that belong in no column of numbers or of a few labels, if it has no cell that does."""
    found = []
    for position, standing in row.standings.items():
        column = row.columns[position]
        if standing is Cell.TEXT_AMONG_NUMBERS:
            found.append(position)
        elif standing is not Cell.NEW_AMONG_LABELS:
            return []
        elif column.total() >= max(MIN_LABELS, 3 * len(column)):
            found.append(position)
    if len(found) == 1 and row.columns[found[0]].total() < 2:
        return []
    return [] if any(_is_a_label(row, position) for position in found) else found


def _is_a_label(row: Candidate, position: int) -> bool:
    return row.standings[position] is Cell.NEW_AMONG_LABELS and row.sheet.has_again(position, row.cells[position])


def _may_be_a_rare_label(row: Candidate, strangers: list[int]) -> bool:
    """One new word says little where other labels, too, come only once."""
    (position, *more), is_new = strangers, row.standings[strangers[0]] is Cell.NEW_AMONG_LABELS
    return is_new and not more and sum(times == 1 for times in row.columns[position].values()) > MAX_SUBHEADER - 1


def _check_subheader(header: Candidate, names: list[str]) -> None:
    found, row = list[tuple[Candidate, int]](), header.next
    while row and len(found) < MAX_SUBHEADER and (strangers := _strangers(row)):
        is_one_word = row.count(Cell.NEW_AMONG_LABELS) == len(row.filled) == 1 and " " not in row.row.text
        if _may_be_a_rare_label(row, strangers) or is_one_word and header.asked_for:
            break
        found.append((row, strangers[0]))
        row = row.next
    if found:
        (first, position), count = found[0], len(found)
        raise first.doubt(
            f"is under the header but unlike the rest, with {quote(first.cells[position])} in the column "
            f"{quote(names[position])}. Leave out units or question texts with --subheader {count}, or keep it with "
            f"--subheader 0. If it is the header itself, under a title, say --skip {first.row.line - 1}."
        )


def _is_summary_or_note(row: Candidate, is_set_off: bool) -> bool:
    position, word = next(((at, cell) for at, cell in enumerate(row.cells) if cell and not is_number(cell)), (0, ""))
    if SUBTOTAL.fullmatch(word):
        return True
    if SUMMARY.fullmatch(word) and not is_missing(word):
        is_usual = position < len(row.columns) and sum(bool(SUMMARY.fullmatch(v)) for v in row.columns[position]) > 1
        return not is_usual and not row.sheet.has_again(position, word)
    if row.filled != [word] or row.count(Cell.TEXT_AMONG_NUMBERS) or not (is_set_off or " " in word):
        return False  # text among numbers is reported with its place, if that column is read
    strangers = _strangers(row)
    return bool(strangers) and not _may_be_a_rare_label(row, strangers)


def _check_footer(first: Candidate) -> None:
    last = first.sheet.last_rows()
    ends = [(row, above.is_blank) for above, row in itertools.pairwise(last) if not row.is_blank]
    data = [first.row, *first.others]
    for count in range(min(MAX_FOOTER, len(ends), len(data) - 2), 0, -1):
        row, is_set_off = ends[-count]
        if _is_summary_or_note(replace(first, row=row, others=data[:-count]), is_set_off):
            raise DataError(
                f"{first.sheet.title}: a row at the end looks like a total or a note: {quote(row.text)}. "
                f"Leave the footer out with --footer {count}, or keep it with --footer 0."
            )


def usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The usual number of fields, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda pair: (pair[1], pair[0]), default=(0, 0))


def layout(sheet: Sheet, options: FileOptions, wanted: Collection[str]) -> Layout:
    """`wanted` has the names of the columns that the model asks for, in lower case."""
    head = list(itertools.islice((row for row in sheet.rows() if not row.is_blank), HEAD_ROWS))
    if not head:
        raise DataError(f"{sheet.title} is empty" + (f" after its first {options.skip} lines" if options.skip else ""))
    top, notes = Candidate(head[0], head[1:], usual_width(head)[0], sheet, wanted), list[str]()
    while options.skip is None and top.next and len(notes) < MAX_TITLES and _decided(TITLE_RULES, top, False):
        notes.append(f"{sheet.unit} {top.row.line} was taken for a title: {quote(top.row.text)}")
        top = top.next

    has_header = _decided(HEADER_RULES, top, True) if options.header is None else options.header
    names = _names(top) if has_header else [f"c{at + 1}" for at in range(top.width)]
    if not has_header and options.header is None:
        notes.append("there is no header, so the columns are called c1, c2, ...")
    if has_header and options.subheader is None and len(names) == top.width:
        _check_subheader(top, names)
    left_out = top.others[: options.subheader or 0]
    if left_out:
        notes.append(f"{plural(len(left_out), 'row')} under the header left out")

    if options.footer:
        notes.append(f"{plural(options.footer, 'row')} at the end left out")
    elif options.footer is None and (first := top.next if has_header else top):
        _check_footer(first)
    start = (top.row, *left_out)[-1].last_line + 1 if has_header or left_out else top.row.line
    return Layout(names, has_header, start, notes)
