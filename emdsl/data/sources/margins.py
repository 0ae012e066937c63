"""Rows at either end of a table that would be fitted without complaint: units, question texts, summaries, notes."""

import itertools
import re
from dataclasses import replace

from emdsl.data.sources.candidate import Candidate, Cell
from emdsl.data.sources.options import FileOptions
from emdsl.data.tables.cells import is_missing
from emdsl.data.tables.notation import SIGNED, is_number
from emdsl.errors import DataError, plural, quote

MAX_SUBHEADER, MAX_FOOTER = 3, 12  # rows; more can be left out with the options
MAX_UNKNOWN = 3  # rows of a footer, under a summary, that no word marks
MIN_LABELS = 10  # cells, before a column's labels say what is strange in it
MAX_RARE = 2  # labels that come once, in a column where one more is still strange

SUBTOTAL = re.compile(r"(.+ )?Sub-?[Tt]otal( .+)?|SUB-?TOTAL")  # in lower case it is also a kind of surgery
SUMMARY = re.compile(
    r"(grand |sub-?)?(totals?|sum|mean|average|avg|median|std\.? ?(dev)?|summe|gesamt|mittelwert|moyenne)"
    r"\.?\s*(:|\(.*\))?|(sources?|notes?)\s*:.*|#[^\w]+.*|```",
    re.IGNORECASE,
)
STATISTIC = re.compile(r"(min|max)(imum)?|n|count|sd|se|var(iance)?|cv|overall|all", re.IGNORECASE)  # or a name


def without_margins(top: Candidate, names: list[str] | None, options: FileOptions) -> tuple[int, list[str]]:
    """Returns the data's first line, and notes of what is left out. `names` are given if `top` is a header."""
    if names and options.subheader is None and len(names) == top.width:
        _check_subheader(top, names, options.na)
    first = top.next if names else top
    if first and options.footer != 0:
        _check_footer(first, options.footer or 0)
    above = [top.row, *top.others][: bool(names) + (options.subheader or 0)]
    left_out = {"under the header": len(above) - bool(names), "at the end": options.footer}
    notes = [f"{plural(count, 'row')} {where} left out" for where, count in left_out.items() if count]
    return above[-1].last_line + 1 if above else top.row.line, notes


def _is_strange(row: Candidate, position: int) -> bool:
    """Whether a cell is text among numbers; or comes nowhere else, among few labels or as a sentence among words."""
    column, cell = row.columns[position], row.cells[position]
    if row.standings[position] is Cell.TEXT_AMONG_NUMBERS:
        return True
    are_few = column.total() >= max(MIN_LABELS, 3 * len(column))
    is_longer = len(cell) > max(len(label) for label, times in column.items() if times > 1)
    is_sentence = cell.endswith(("?", "}")) or is_longer and len(cell.split()) > 3
    return (are_few or is_sentence) and not row.sheet.has_again(position, cell)


def _strangers(row: Candidate) -> list[int]:
    """Returns the places of a row's strange cells, if it has no usual ones. A lone one needs a very regular column."""
    strange = [] if row.is_like_data else [position for position in row.standings if _is_strange(row, position)]
    if len(strange) != 1:
        return strange
    column = row.columns[strange[0]]
    rare = sum(times == 1 for label, times in column.items() if not is_number(label))
    return strange if column.total() > 1 and rare <= MAX_RARE else []


def _check_subheader(header: Candidate, names: list[str], na: tuple[str, ...]) -> None:
    rows = list(itertools.takewhile(_strangers, header.following[:MAX_SUBHEADER]))
    if not rows:
        return
    first, position = rows[0], _strangers(rows[0])[0]
    if SIGNED.match(first.cells[position]) or first.cells[position].casefold() in map(str.casefold, na):
        return
    is_one_word = first.count(Cell.NEW_AMONG_LABELS) == len(first.filled) == 1 and " " not in first.row.text
    if is_one_word and header.asked_for:  # under the right header, that is a rare answer
        return
    raise header.sheet.doubt(
        first.row,
        f"is under the header but unlike the rest, with {quote(first.cells[position])} in the column "
        f"{quote(names[position])}. Leave out units or question texts with --subheader {len(rows)}, or keep it with "
        f"--subheader 0. If it is the header itself, under a title, say --skip {first.row.line - 1}. "
        "If it stands for a missing cell, name it with --na.",
    )


def _says(row: Candidate, pattern: re.Pattern[str]) -> bool:
    """Whether a row's first word is of this kind, and no usual label of its column."""
    position, word = next(((at, cell) for at, cell in enumerate(row.cells) if cell and not is_number(cell)), (0, ""))
    if is_missing(word) or not pattern.fullmatch(word):
        return False
    return pattern is SUBTOTAL or not row.sheet.has_again(position, word)


def _is_a_note(row: Candidate, is_set_off: bool) -> bool:
    """Whether a row is a lone remark among labels. Text among numbers is reported anyway, if its column is read."""
    is_alone = len(row.filled) == row.count(Cell.NEW_AMONG_LABELS) == 1
    return is_alone and (is_set_off or len(row.row.text.split()) > 3) and bool(_strangers(row))


def _check_footer(first: Candidate, left_out: int) -> None:
    """Refuses a total or a note at the end, above the `left_out` rows that are known to be a footer already."""
    ends = [(row, above.is_blank) for above, row in itertools.pairwise(first.sheet.last_rows()) if not row.is_blank]
    data, marked, doubted = [first.row, *first.others], 0, None
    is_clear = bool(left_out)
    for count in range(left_out + 1, min(left_out + MAX_FOOTER, len(ends), len(data) - 2) + 1):
        (last, is_set_off), unknown = ends[-count], count - left_out - 1 - marked
        row = replace(first, row=last, others=data[:-count])
        if unknown > MAX_UNKNOWN:
            break
        if _says(row, SUBTOTAL) or _says(row, SUMMARY) or _is_a_note(row, is_set_off):
            marked, is_clear, doubted = marked + 1, True, (count, last)
        elif _says(row, STATISTIC):
            marked, is_clear = marked + 1, is_clear or is_set_off or marked > 0
            doubted = (count, last) if is_clear else doubted
    if doubted:
        raise DataError(
            f"{first.sheet.title}: a row at the end looks like a total or a note: {quote(doubted[1].text)}. "
            f"Leave the footer out with --footer {doubted[0]}, or keep it with --footer 0."
        )
