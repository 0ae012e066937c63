"""Rows at either end of a table that would be fitted without complaint: units, question texts, summaries, notes."""

import itertools
import re
from dataclasses import replace

from emdsl.data.cells import is_missing
from emdsl.data.notation import is_number
from emdsl.data.sources.candidate import Candidate, Cell
from emdsl.errors import DataError, quote

MAX_SUBHEADER, MAX_FOOTER = 3, 4  # rows; more can be left out with the options
MIN_LABELS = 10  # cells, before a column's labels say what is strange in it
SUBTOTAL = re.compile(r"(.+ )?Sub-?[Tt]otal( .+)?|SUB-?TOTAL")  # in lower case it is also a kind of surgery
SUMMARY = re.compile(
    r"(grand |sub-?)?(totals?|sum|mean|average|median|sd|std\.? ?(dev)?\.?|summe|gesamt)\s*(:|\(.*\))?"
    r"|(sources?|notes?)\s*:.*|#.*|```",
    re.IGNORECASE,
)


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


def check_subheader(header: Candidate, names: list[str]) -> None:
    found, row = list[tuple[Candidate, int]](), header.next
    while row and len(found) < MAX_SUBHEADER and (strangers := _strangers(row)):
        is_one_word = row.count(Cell.NEW_AMONG_LABELS) == len(row.filled) == 1 and " " not in row.row.text
        if _may_be_a_rare_label(row, strangers) or is_one_word and header.asked_for:
            break
        found.append((row, strangers[0]))
        row = row.next
    if found:
        (first, position), count = found[0], len(found)
        raise header.sheet.doubt(
            first.row,
            f"is under the header but unlike the rest, with {quote(first.cells[position])} in the column "
            f"{quote(names[position])}. Leave out units or question texts with --subheader {count}, or keep it with "
            f"--subheader 0. If it is the header itself, under a title, say --skip {first.row.line - 1}.",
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


def check_footer(first: Candidate) -> None:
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
