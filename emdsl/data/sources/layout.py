"""Where a sheet's table is: under which titles, and with which header.

Each of the two questions is put to a list of rules, and the first that applies decides. It gives a reading; or, where
two readings make sense, a doubt that names the option which settles it.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from emdsl.data.sources.candidate import Candidate, Cell
from emdsl.data.sources.margins import without_margins
from emdsl.data.sources.options import FileOptions
from emdsl.data.sources.sheet import Sheet, usual_width
from emdsl.data.tables.cells import unguarded
from emdsl.data.tables.notation import is_number, value_of
from emdsl.errors import DataError, plural, quote

HEAD_ROWS = 300  # enough to tell columns of numbers from columns of labels
MAX_NOTED = 4  # titles that the summary quotes


@dataclass(frozen=True)
class Layout:
    names: list[str]
    has_header: bool
    start: int  # the line on which the data begin
    notes: list[str]


Rules = Sequence[tuple[Callable[[Candidate], object], bool | str]]  # a test, and the answer or the doubt that follows


def _is_a_comment(row: Candidate) -> bool:
    return row.filled[0].startswith("sep=") or row.filled[0].startswith(("#", "```")) and len(row.cells) != row.width


def _is_a_comment_over_a_header(row: Candidate) -> bool:
    """A header may itself begin with #, and the one row under it may be data with a bad cell."""
    header = row
    while header.next and header.filled[0].startswith("#"):
        header = header.next
    is_likelier = header.asked_for >= row.asked_for and (header.asked_for > 0 or header.row.line > 2)
    return header is not row and is_likelier and header.is_clearly_a_header and not header.is_like_data


def _is_all_numbers(row: Candidate) -> bool:
    return len(row.numbers) == len(row.filled) >= min(2, row.width)


def _is_over_the_models_columns(row: Candidate) -> bool:
    below = row.next
    return bool(below and below.asked_for > row.asked_for and below.is_clearly_a_header and not row.is_like_data)


def _heads_the_models_columns(row: Candidate) -> bool:
    return bool(row.asked_for) and not row.is_ragged and len(row.filled) > row.width / 2


def _fills_less_than_a_header_below(row: Candidate) -> bool:
    if len(row.cells) == row.width and all(row.cells[1:]):
        return False
    header = next((other for other in row.following if other.is_like_a_header), None)
    if not header or row.asked_for > header.asked_for:
        return False
    return row.is_ragged or len(row.filled) < len(header.filled) and not row.count(Cell.KNOWN_AMONG_LABELS)


def _is_set_off_from_a_header_below(row: Candidate) -> bool:
    for above, below in itertools.pairwise((row, *row.following)):
        if above.is_like_data or below.row.line > above.row.last_line + 1:
            return not above.is_like_data and below.is_clearly_a_header
    return False


def _is_a_few_words_alone(row: Candidate) -> bool:
    if row.numbers or row.asked_for or row.is_like_data:
        return False
    if row.is_ragged:
        return len(row.filled) < row.width
    return row.filled == row.cells[:1] and len(row.cells) == row.width > 1


def _is_a_sentence_over_a_name(row: Candidate) -> bool:
    name = row.next
    if not name or row.width != 1:
        return False
    return " " in row.row.text and " " not in name.row.text and name.is_clearly_a_header


IS_A_TITLE: Rules = (
    (_is_a_comment, True),
    (_is_a_comment_over_a_header, True),
    (_is_all_numbers, False),
    (_is_over_the_models_columns, True),
    (_heads_the_models_columns, False),
    (_fills_less_than_a_header_below, True),
    (_is_set_off_from_a_header_below, True),
    (_is_a_few_words_alone, True),
    (_is_a_sentence_over_a_name, True),
)


def _names_the_models_columns(row: Candidate) -> bool:
    return bool(row.asked_for)


def _is_one_name_short(row: Candidate) -> bool:
    return len(row.cells) == row.width - 1


def _mixes_text_and_numbers(row: Candidate) -> bool:
    are_few = all(map(str.isdecimal, row.numbers)) and len(row.numbers) < len(row.cells) / 2
    has_answers = row.count(Cell.KNOWN_AMONG_LABELS) > row.count(Cell.TEXT_AMONG_NUMBERS)
    return _has_text_over_numbers(row) and (has_answers or not are_few and not row.numbers_are_headings)


def _has_text_over_numbers(row: Candidate) -> bool:
    return bool(row.count(Cell.TEXT_AMONG_NUMBERS))


def _numbers_the_columns(row: Candidate) -> bool:
    """Whether the row is like 0, 1, 2 or 2023, 2024, and the rows below could not well begin so too."""
    are_headings = row.cells == ["0"] or len(row.numbers) > 1 and row.numbers_are_headings
    if not (are_headings and _has_numbers_over_numbers(row)):
        return False
    below = {value for column in row.columns for value in column if is_number(value)}
    has_fractions = not all(value.lstrip("-").isdecimal() for value in below)
    return has_fractions or below.isdisjoint(row.numbers) or len(below) > len(row.numbers) > 3


def _is_a_scale_over_other_numbers(row: Candidate) -> bool:
    """Whether the row is like wavelengths or ages: in order, and each well outside the numbers under it."""
    places = [at for at, standing in row.standings.items() if standing is Cell.NUMBER_AMONG_NUMBERS]
    scale = [value_of(row.cells[at]) for at in places]
    if len(places) < 2 or len(row.body) < 3 or sorted(set(scale)) not in (scale, scale[::-1]):
        return False
    columns = ([value_of(cell) for cell in row.columns[at] if is_number(cell)] for at in places)
    ranges = ((min(column), max(column)) for column in columns)
    return all(abs(value - (low + high) / 2) > high - low for value, (low, high) in zip(scale, ranges))


def _lacks_the_name_of_row_names(row: Candidate) -> bool:
    """Whether the row is like the `,0` over a series that pandas has saved."""
    names = row.columns[0] if row.columns else {}
    is_index = len(names) == len(row.body) > 1 and not row.cells[0]
    return is_index and _has_numbers_over_numbers(row) and all(map(str.isdecimal, row.numbers))


def _has_numbers_over_numbers(row: Candidate) -> bool:
    return bool(row.count(Cell.NUMBER_AMONG_NUMBERS))


def _has_words_that_come_again(row: Candidate) -> bool:
    return row.count(Cell.KNOWN_AMONG_LABELS) > row.count(Cell.NEW_AMONG_LABELS)


WHICH = "Say which with --header or --no-header."
NUMBERED = f"has numbers that could name the columns: it is a header, or a row of data. {WHICH}"
IS_A_HEADER: Rules = (
    (_names_the_models_columns, True),
    (_is_one_name_short, True),
    (_mixes_text_and_numbers, f"has both text and numbers: it is a header, or a row with a bad cell. {WHICH}"),
    (_has_text_over_numbers, True),
    (_numbers_the_columns, NUMBERED),
    (_is_a_scale_over_other_numbers, NUMBERED),
    (_lacks_the_name_of_row_names, NUMBERED),
    (_has_numbers_over_numbers, False),
    (_has_words_that_come_again, False),
)


def _decided(rules: Rules, row: Candidate, otherwise: bool) -> bool:
    answer = next((answer for applies, answer in rules if applies(row)), otherwise)
    if isinstance(answer, str):
        raise row.sheet.doubt(row.row, answer)
    return answer


def _names(header: Candidate) -> list[str]:
    names = list(map(unguarded, header.cells))
    names = _completed(names, header) if _is_one_name_short(header) else names
    names = names[: header.width] if not any(names[header.width :]) else names
    return [names[0], *(name or f"c{at}" for at, name in enumerate(names[1:], 2))]  # only the first can be row names


def _are_row_numbers(cells: list[str]) -> bool:
    """Whether the cells are rising whole numbers. Some rows may have been dropped since they were numbered."""
    return all(map(str.isdecimal, cells)) and sorted(cells, key=int) == cells


def _completed(names: list[str], header: Candidate) -> list[str]:
    """Adds the name that a header lacks, where a separator ends each row or R has written row names.

    Any other cause, such as a decimal comma that was split, is an error.
    """
    if not any(cells[-1].strip() for cells in header.body):
        return [*names, ""]
    firsts, has_commas = [cells[0].strip() for cells in header.body], header.sheet.sep == ","
    is_split = has_commas and header.width == 2 and all(is_number(",".join(cells)) for cells in header.body)
    could_name = header.sheet.sep == " " or _are_row_numbers(firsts) or not any(map(is_number, firsts))
    if could_name and len(set(firsts)) == len(firsts) and not is_split:
        return ["", *names]
    fix = "If commas are decimal marks, say --decimal , and if they mark thousands, remove them. " if has_commas else ""
    cause = f"has {plural(len(names), 'field')}, but the rows below have one more"
    raise header.sheet.doubt(header.row, f"{cause}. {fix}If it is a title, say --skip {header.row.line}.")


def _check_second_header(header: Candidate) -> None:
    """Refuses a second header of numbers, such as weeks or doses under one heading for several columns."""
    row = header.next
    if row and not all(header.cells[1:]) and (_is_a_scale_over_other_numbers(row) or _lacks_the_name_of_row_names(row)):
        fix = "Leave it out with --subheader 1, or keep it with --subheader 0."
        raise row.sheet.doubt(row.row, f"has numbers that could name the columns, under a header with gaps. {fix}")


def _under_titles(top: Candidate) -> tuple[Candidate, list[str]]:
    """Returns the table's first row, and notes of the rows above it."""
    titles = []
    while top.next and _decided(IS_A_TITLE, top, False):
        titles.append(top.row)
        top = top.next
    notes = [f"{top.sheet.unit} {row.line} was taken for a title: {quote(row.text)}" for row in titles]
    if len(notes) > MAX_NOTED:
        more = len(notes) - MAX_NOTED + 1
        notes[-more:] = [f"so were {more} more, down to {top.sheet.unit} {titles[-1].line}"]
    return top, notes


def layout(sheet: Sheet, options: FileOptions, wanted: Collection[str]) -> Layout:
    """Finds the table in a sheet. `wanted` has the names of the columns that the model asks for, in lower case."""
    head = list(itertools.islice((row for row in sheet.rows() if not row.is_blank), HEAD_ROWS))
    if not head:
        raise DataError(f"{sheet.title} is empty" + (f" after its first {options.skip} lines" if options.skip else ""))
    top = Candidate(head[0], head[1:], usual_width(head)[0], sheet, wanted)
    top, notes = _under_titles(top) if options.skip is None else (top, [])
    has_header = _decided(IS_A_HEADER, top, True) if options.header is None else options.header
    names = _names(top) if has_header else [f"c{at + 1}" for at in range(top.width)]
    if not has_header and options.header is None:
        notes.append("there is no header, so the columns are called c1, c2, ...")
    if has_header and options.subheader is None:
        _check_second_header(top)
    start, margins = without_margins(top, names if has_header else None, options)
    return Layout(names, has_header, start, notes + margins)
