"""What the columns that were named for a variable stand for: numbers, labels, functions, or products of those."""

import itertools
import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from emdsl.data.columns.design import Design, Function, name_of
from emdsl.data.columns.formulas import Part, is_function, terms_of, with_quotes
from emdsl.data.columns.request import Request
from emdsl.data.tables import cells, labels
from emdsl.data.tables.names import find, require, run_of
from emdsl.data.tables.notation import is_number
from emdsl.data.tables.table import Table
from emdsl.errors import DataError, UsageError, listing, printable, quote
from emdsl.language.model.transforms import transform_in
from emdsl.language.model.variables import Variable

MAX_VALUES = 10_000  # among which a column of text is searched for a number
MANY_LABELS = 20
FOR_A_FUNCTION = "A function of columns is written as log(a), a^2, (a - b) or spline(a, 3), with commas between terms."


class Factor(NamedTuple):
    positions: tuple[int, ...]  # a function may read several
    as_labels: bool = False  # whether its numbers are to be labels
    function: str = ""


Terms = list[list[Factor]]  # each is a product


def takes_truth(variable: Variable) -> bool:
    """Whether yes and no, or true and false, stand for 1 and 0."""
    return variable.kind == "data" or (variable.array.low, variable.array.high) == (0, 1) and bool(variable.states)


def terms_in(table: Table, runs: Sequence[tuple[str, str | None]], variable: Variable) -> Terms:
    """Returns a variable's terms, each a column or a product. A column's name comes before any other reading."""

    def located(part: Part) -> Factor:
        name, as_labels = part
        if as_labels or find(table, name) is not None or not is_function(name):
            fix = FOR_A_FUNCTION if set(name) & set("(^+") else ""
            return Factor((require(table, name, variable.name, fix),), as_labels)
        columns = transform_in(function := with_quotes(name)).columns
        return Factor(tuple(require(table, column, printable(name)) for column in columns), function=function)

    terms: Terms = []
    for first, last in runs:
        is_column = last or variable.kind != "data" or first in table.owners or find(table, first) is not None
        if is_column or (parsed := terms_of(first)) == [[(first, False)]] and not set(first) & set("(^"):
            terms += [[Factor((position,))] for position in run_of(table, first, last, variable.name)]
        else:  # as in R, a*b may repeat an earlier term
            expanded = [list(map(located, term)) for term in parsed]
            terms += [term for term in expanded if not parsed[1:] or set(term) not in map(set, terms)]
    if variable.ends:
        return terms * 2 if len(terms) == 1 and has_signs(table, terms[0][0].positions[0]) else terms
    if len({tuple(sorted(term)) for term in terms}) < len(terms):
        raise UsageError(f"{variable.name} names a column twice")
    return terms


def sources_in(terms: Terms) -> list[int]:
    return list(dict.fromkeys(position for factor in itertools.chain(*terms) for position in factor.positions))


def functions_in(terms: Terms) -> dict[Factor, Function]:
    """Returns the functions among the terms' factors, with no knots yet."""
    sources, factors = sources_in(terms), (factor for factor in itertools.chain(*terms) if factor.function)
    return {f: Function(text=f.function, sources=list(map(sources.index, f.positions)), knots=[]) for f in factors}


def as_fitted(terms: Mapping[str, Terms], fitted: Mapping[str, Design]) -> dict[str, Design]:
    """Returns a fit's designs, and refuses a function that they do not apply. Its columns may have other names."""

    def meaning(function: Function) -> tuple:
        transform = transform_in(function["text"])
        return transform.value, transform.splines, function["sources"]

    for name, products in terms.items():
        for function in functions_in(products).values():
            if name not in fitted or meaning(function) not in map(meaning, fitted[name].functions):
                raise UsageError(
                    f"the fit does not make {name} by {quote(name_of(function))}. "
                    "Name just the columns that take the place of the fitted ones."
                )
    return dict(fitted)


def has_signs(table: Table, position: int) -> bool:
    """Whether a column has cells such as <5, and so can give both ends of an interval."""
    return cells.signs_in(table.head.columns[position]) is not None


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


def _read_as_labels(table: Table, terms: Terms, variable: Variable, ordered: Container[int]) -> dict[int, bool]:
    """Returns the columns that the terms read, in order, and whether each is one of labels."""
    marks: dict[int, set[bool]] = {}
    for factor in itertools.chain(*terms):
        for position in factor.positions:
            marks.setdefault(position, set()).add(factor.as_labels)
    has_labels = {}
    for position, as_factor in marks.items():
        is_text = position in ordered and takes_truth(variable)
        is_text = is_text or variable.kind == "data" and as_factor != {True} and _holds_labels(table, position)
        if len(as_factor) > 1 and not is_text:
            raise UsageError(f"{variable.name} takes {quote(table.names[position])} both as numbers and as labels")
        has_labels[position] = is_text or True in as_factor
    return has_labels


def _design(table: Table, terms: Terms, variable: Variable, ordered: Container[int]) -> Design | None:
    """Returns a variable's design with no levels yet, or None if the variable is its columns as they stand."""
    has_labels, functions = _read_as_labels(table, terms, variable, ordered), functions_in(terms)
    for factor, function in functions.items():
        if labelled := [table.names[position] for position in factor.positions if has_labels[position]]:
            raise UsageError(f"{quote(name_of(function))} needs numbers, but {quote(labelled[0])} contains labels")
    if not any(has_labels.values()) and not functions and all(len(term) == 1 for term in terms):
        return None
    place = {factor: at for at, factor in enumerate([*has_labels, *functions])}
    return Design(
        sources=[table.names[position] for position in has_labels],
        terms=[[place[factor if factor.function else factor.positions[0]] for factor in term] for term in terms],
        functions=list(functions.values()),
        levels=[[] if is_labels else None for is_labels in has_labels.values()],
        unused=[[] for _ in has_labels],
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
    table: Table, variables: Sequence[Variable], terms: Mapping[str, Terms], ordered: Collection[int]
) -> Iterator[tuple[str, Design]]:
    """Yields each variable that needs a design, with it. Refuses levels given for a column that is not of labels."""
    unread = set(ordered)
    for variable in variables:
        products = terms[variable.name]
        if variable.levels is not None or takes_truth(variable):
            unread -= set(sources_in(products))
        if variable.levels is not None:
            (factor, *others), name = products[0], variable.name
            if variable.kind == "data" and (others or factor.as_labels or factor.function):
                raise UsageError(f"{name} is a column of labels, and takes no product, no function and no factor()")
        elif design := _design(table, products, variable, ordered):
            yield variable.name, design
    if unread:
        raise UsageError(
            f"levels are given for {quote(table.names[min(unread)])}, which the model does not read as labels. "
            "To make it a covariate, name it in --columns."
        )
