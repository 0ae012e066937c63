"""Where a sheet's table is: under which titles, and with which header.

Each of the two questions is put to a list of rules, and the first that applies decides. It gives a reading; or, where
two readings make sense, a doubt that names the option which settles it.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from emdsl.data.cells import unguarded
from emdsl.data.notation import is_number
from emdsl.data.sources.candidate import MAX_TITLES, Candidate, Cell, counts_up
from emdsl.data.sources.margins import check_footer, check_subheader
from emdsl.data.sources.options import FileOptions
from emdsl.data.sources.sheet import Sheet, usual_width
from emdsl.errors import DataError, plural, quote

HEAD_ROWS = 300  # enough to tell columns of numbers from columns of labels


@dataclass(frozen=True)
class Layout:
    names: list[str]
    has_header: bool
    start: int  # the line on which the data begin
    notes: list[str]


@dataclass(frozen=True)
class Doubt:
    cause: str


Rules = Sequence[tuple[Callable[[Candidate], object], bool | Doubt]]


def _is_a_comment(row: Candidate) -> bool:
    return row.filled[0].startswith("sep=") or row.filled[0].startswith(("#", "```")) and len(row.cells) != row.width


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
    return (
        len(row.filled) < row.width
        if row.is_ragged
        else row.filled == row.cells[:1] and len(row.cells) == row.width > 1
    )


def _is_a_sentence_over_a_name(row: Candidate) -> bool:
    name = row.next
    return bool(
        name and row.width == 1 and " " in row.row.text and " " not in name.row.text and name.is_clearly_a_header
    )


IS_A_TITLE: Rules = (
    (_is_a_comment, True),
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
    return _has_text_over_numbers(row) and not are_few and not row.numbers_are_headings


def _has_text_over_numbers(row: Candidate) -> bool:
    return bool(row.count(Cell.TEXT_AMONG_NUMBERS))


def _numbers_the_columns(row: Candidate) -> bool:
    """As 0, 1, 2 or 2023, 2024 do, unless the rows below could well begin so too."""
    if not _has_numbers_over_numbers(row) or not (
        row.cells == ["0"] or len(row.numbers) > 1 and row.numbers_are_headings
    ):
        return False
    below = {value for column in row.columns for value in column if is_number(value)}
    has_fractions = not all(value.lstrip("-").isdecimal() for value in below)
    return has_fractions or below.isdisjoint(row.numbers) or len(below) > len(row.numbers) > 3


def _has_numbers_over_numbers(row: Candidate) -> bool:
    return bool(row.count(Cell.NUMBER_AMONG_NUMBERS))


def _has_words_that_come_again(row: Candidate) -> bool:
    return row.count(Cell.KNOWN_AMONG_LABELS) > row.count(Cell.NEW_AMONG_LABELS)


WHICH = "Say which with --header or --no-header."
IS_A_HEADER: Rules = (
    (_names_the_models_columns, True),
    (_is_one_name_short, True),
    (_mixes_text_and_numbers, Doubt(f"has both text and numbers: it is a header, or a row with a bad cell. {WHICH}")),
    (_has_text_over_numbers, True),
    (_numbers_the_columns, Doubt(f"looks like numbered columns or years: it is a header, or a row of data. {WHICH}")),
    (_has_numbers_over_numbers, False),
    (_has_words_that_come_again, False),
)


def _decided(rules: Rules, row: Candidate, otherwise: bool) -> bool:
    answer = next((answer for applies, answer in rules if applies(row)), otherwise)
    if isinstance(answer, Doubt):
        raise row.sheet.doubt(row.row, answer.cause)
    return answer


def _names(header: Candidate) -> list[str]:
    names = list(map(unguarded, header.cells))
    names = _completed(names, header) if _is_one_name_short(header) else names
    names = names[: header.width] if not any(names[header.width :]) else names
    return [names[0], *(name or f"c{at}" for at, name in enumerate(names[1:], 2))]  # only the first can be row names


def _completed(names: list[str], header: Candidate) -> list[str]:
    """A separator ends each row, or R has written row names, or a decimal comma was split."""
    if not any(cells[-1].strip() for cells in header.body):
        return [*names, ""]
    firsts, has_commas = [cells[0].strip() for cells in header.body], header.sheet.sep == ","
    is_split = has_commas and header.width == 2 and all(is_number(",".join(cells)) for cells in header.body)
    if len(set(firsts)) == len(firsts) and not is_split and (counts_up(firsts) or not any(map(is_number, firsts))):
        return ["", *names]
    fix = "If the commas are decimal marks, say --decimal , and if" if has_commas else "If"
    cause = f"has {plural(len(names), 'field')}, but the rows below have one more"
    raise header.sheet.doubt(header.row, f"{cause}. {fix} it is a title, say --skip {header.row.line}.")


def layout(sheet: Sheet, options: FileOptions, wanted: Collection[str]) -> Layout:
    """`wanted` has the names of the columns that the model asks for, in lower case."""
    head = list(itertools.islice((row for row in sheet.rows() if not row.is_blank), HEAD_ROWS))
    if not head:
        raise DataError(f"{sheet.title} is empty" + (f" after its first {options.skip} lines" if options.skip else ""))
    top, notes = Candidate(head[0], head[1:], usual_width(head)[0], sheet, wanted), list[str]()
    while options.skip is None and top.next and len(notes) < MAX_TITLES and _decided(IS_A_TITLE, top, False):
        notes.append(f"{sheet.unit} {top.row.line} was taken for a title: {quote(top.row.text)}")
        top = top.next

    has_header = _decided(IS_A_HEADER, top, True) if options.header is None else options.header
    names = _names(top) if has_header else [f"c{at + 1}" for at in range(top.width)]
    if not has_header and options.header is None:
        notes.append("there is no header, so the columns are called c1, c2, ...")
    if has_header and options.subheader is None and len(names) == top.width:
        check_subheader(top, names)
    left_out = top.others[: options.subheader or 0]
    if left_out:
        notes.append(f"{plural(len(left_out), 'row')} under the header left out")

    if options.footer:
        notes.append(f"{plural(options.footer, 'row')} at the end left out")
    elif options.footer is None and (first := top.next if has_header else top):
        check_footer(first)
    start = (top.row, *left_out)[-1].last_line + 1 if has_header or left_out else top.row.line
    return Layout(names, has_header, start, notes)
