"""What the columns that were named for a variable stand for: numbers, labels, or products of those."""

import itertools
import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence

from emdsl.data.columns.design import Design, Part, terms_of
from emdsl.data.columns.request import Request
from emdsl.data.tables import cells, labels
from emdsl.data.tables.cells import signs_in
from emdsl.data.tables.names import find, require, run_of
from emdsl.data.tables.notation import is_number
from emdsl.data.tables.table import Table
from emdsl.errors import DataError, UsageError, listing, printable, quote
from emdsl.language.model.variables import Variable

MAX_VALUES = 10_000  # among which a column of text is searched for a number
MANY_LABELS = 20
Factor = tuple[int, bool]  # a position, and whether its numbers are to be labels


def takes_truth(variable: Variable) -> bool:
    """Whether yes and no, or true and false, stand for 1 and 0."""
    return variable.kind == "data" or (variable.array.low, variable.array.high) == (0, 1) and bool(variable.states)


def terms_in(table: Table, runs: Sequence[tuple[str, str | None]], variable: Variable) -> list[list[Factor]]:
    """Returns a variable's terms, each a column or a product. A column's name comes before any other reading."""

    def located(part: Part) -> Factor:
        return require(table, part[0], variable.name), part[1]

    terms: list[list[Factor]] = []
    for first, last in runs:
        is_column = last or variable.kind != "data" or first in table.owners or find(table, first) is not None
        if is_column or (parsed := terms_of(first)) == [[(first, False)]]:
            terms += [[(position, False)] for position in run_of(table, first, last, variable.name)]
        else:  # as in R, a*b may repeat an earlier term
            expanded = [list(map(located, term)) for term in parsed]
            terms += [term for term in expanded if not parsed[1:] or set(term) not in map(set, terms)]
    if variable.ends:
        return terms * 2 if len(terms) == 1 and has_signs(table, terms[0][0][0]) else terms
    if len({tuple(sorted(term)) for term in terms}) < len(terms):
        raise UsageError(f"{variable.name} names a column twice")
    return terms


def has_signs(table: Table, position: int) -> bool:
    """Whether a column has cells such as <5, and so can give both ends of an interval."""
    return signs_in(table.head.columns[position]) is not None


def _holds_labels(table: Table, position: int) -> bool:
    """Whether a column is one of labels. Words among numbers are more likely slips, and yes and no are numbers."""
    column = table.head.columns[position]
    if cells.is_numeric(column) or any(map(is_number, cells.distinct(column[:20])[0])):
        return False
    texts = set(cells.filled_texts(column[:MAX_VALUES]))
    if any(map(is_like_a_number, texts)) or {text.casefold() for text in texts} <= {*cells.TRUTH, *labels.NON_ANSWERS}:
        return False
    if len(texts) > max(MANY_LABELS, 0.9 * len(column[:MAX_VALUES])):
        name = table.names[position]
        raise DataError(
            f"{table.title}: the column {quote(name)} has no numbers, and another label in nearly every row "
            f"({listing(sorted(texts), 3)}). If each is to have an indicator, write factor({printable(name)})."
        )
    return True


def is_like_a_number(text: str) -> bool:
    """Whether a cell is a number, or like 5% or 3 cm. A column of those is meant, and its cells are reported."""
    bare = re.sub(r"(\d\s|[.,]\d+)[^\W\d]{1,3}$", r"\1", text).strip("$€£% \u00a0")
    return is_number(bare) or text in cells.SPREADSHEET_ERRORS


def _design(table: Table, terms: list[list[Factor]], variable: Variable, ordered: Container[int]) -> Design | None:
    """Returns a variable's design with no levels yet, or None if the variable is its columns as they stand."""
    marks: dict[int, set[bool]] = {}
    for position, is_factor in itertools.chain(*terms):
        marks.setdefault(position, set()).add(is_factor)
    has_labels = {}
    for position, as_factor in marks.items():
        is_text = position in ordered and takes_truth(variable)
        is_text = is_text or variable.kind == "data" and as_factor != {True} and _holds_labels(table, position)
        if len(as_factor) > 1 and not is_text:
            raise UsageError(f"{variable.name} takes {quote(table.names[position])} both as numbers and as labels")
        has_labels[position] = is_text or True in as_factor
    if not any(has_labels.values()) and all(len(term) == 1 for term in terms):
        return None
    place = {position: at for at, position in enumerate(marks)}
    return Design(
        sources=[table.names[position] for position in marks],
        terms=[[place[position] for position, _ in term] for term in terms],
        levels=[[] if has_labels[position] else None for position in marks],
        unused=[[] for _ in marks],
    )


def given_orders(table: Table, positions: Mapping[str, list[int]], request: Request) -> dict[int, Sequence[str]]:
    """Returns the levels that the user gave each column. Those given by its name outrank those of its variable."""
    orders: dict[int, Sequence[str]] = {}
    for name in sorted(request.levels, key=lambda name: find(table, name) is not None):
        is_variable = name in positions and find(table, name) is None
        columns = positions[name] if is_variable else run_of(table, name, None, "--levels")
        orders |= dict.fromkeys(columns, request.levels[name])
    return orders


def designs_of(
    table: Table, variables: Sequence[Variable], terms: Mapping[str, list[list[Factor]]], ordered: Collection[int]
) -> Iterator[tuple[str, Design]]:
    """Yields each variable that needs a design, with it. Refuses levels given for a column that is not of labels."""
    unread = set(ordered)
    for variable in variables:
        products = terms[variable.name]
        if variable.levels is not None or takes_truth(variable):
            unread -= {position for term in products for position, _ in term}
        if variable.levels is not None and (len(products[0]) > 1 or products[0][0][1]) and variable.kind == "data":
            raise UsageError(f"{variable.name} is a column of labels, and takes no product and no factor()")
        if variable.levels is None and (design := _design(table, products, variable, ordered)):
            yield variable.name, design
    if unread:
        raise UsageError(
            f"levels are given for {quote(table.names[min(unread)])}, which the model does not read as labels. "
            "To make it a covariate, name it in --columns."
        )
