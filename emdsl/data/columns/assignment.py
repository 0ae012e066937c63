"""Which columns each variable reads."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from emdsl.data.columns.design import Design
from emdsl.data.columns.formulas import is_function, products_in, words_in
from emdsl.data.columns.request import Request
from emdsl.data.columns.terms import (
    MAX_VALUES,
    Factor,
    Terms,
    as_fitted,
    designs_of,
    given_orders,
    has_signs,
    is_like_a_number,
    sources_in,
    takes_truth,
    terms_in,
)
from emdsl.data.tables import cells
from emdsl.data.tables.names import find, require
from emdsl.data.tables.notation import SIGNED
from emdsl.data.tables.table import Batch, Column, Table
from emdsl.errors import DataError, UsageError, listing, plural, quote
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.rows.blocks import CLUSTER, SAMPLING

WEIGHT, GROUP = "#weight", "#group"
ROW_NAMES = ("", "unnamed: 0", "rownames")
MAX_WARNINGS = 3
MIN_IDS, MAX_IDS = 8, 100_000  # rows that show a column to be an id: fewer differ by chance, and more add nothing


@dataclass(frozen=True)
class Assignment:
    positions: dict[str, list[int]]  # for each variable, and for the weights, the group and the like
    designs: dict[str, Design]  # of the variables that are not their columns as they stand, with no levels yet
    orders: dict[int, Sequence[str]]  # the levels that the user has given for a column
    set_aside: list[str]
    warnings: list[str]


def wanted_names(model: Model, request: Request) -> set[str]:
    """Returns every name that the model or the user may mean as a column's, in lower case."""
    names = [variable.name for variable in model.read if not variable.axis]
    names += filter(None, (*model.group_columns, request.weights_column, request.sampling_weights, request.cluster))
    named = [name for variable in model.read for run in variable.columns for name in run if name]
    named += [name for chosen in request.columns.values() for name in chosen]
    parts = [column for name in named for product in products_in(name) for column, _ in product]
    parts += [word for part in parts if is_function(part) for word in words_in(part)]
    return {name.strip().casefold() for name in (*names, *named, *parts)} - {""}


def _reasons_to_set_aside(table: Table, positions: Iterable[int], variable: Variable) -> dict[int, str]:
    """Returns why the variable should not read each of these columns, or "" where it can."""
    reasons = {position: _role(table, position) for position in positions}
    flawed = {flaw.position for flaw in table.flaws if not flaw.spares_covariates}
    empty = [position for position, role in reasons.items() if not role and position not in flawed]

    def batches() -> Iterator[Batch]:
        yield table.head
        yield from table.batches(empty)

    for batch in batches():
        reasons |= {position: _content(batch.columns[position], variable) for position in empty}
        if not (empty := [position for position in empty if reasons[position] == "empty"]):
            break
    return reasons


def _role(table: Table, position: int) -> str:
    """Returns what a column's name or its source says that it is, if that is no data."""
    name = table.names[position].strip().casefold()
    return table.aside.get(position) or ("row names" if name in ROW_NAMES else "an id" if name == "id" else "")


def _content(column: Column, variable: Variable) -> str:
    """Returns "empty" or "no numbers" for a column that the variable cannot read, and else ""."""
    for count in (20, MAX_VALUES, len(column)):  # the very first cells usually tell
        texts = cells.filled_texts(column[:count])[:MAX_VALUES]
        if any(variable.levels is not None or _has_number(text, variable) for text in texts):
            return ""
        if texts and count >= min(MAX_VALUES, len(column)):
            return "no numbers"
    return "empty"


def _has_number(text: str, variable: Variable) -> bool:
    is_truth = text.casefold() in cells.TRUTH and takes_truth(variable) and variable.kind != "data"
    return is_truth or is_like_a_number(text) or bool(variable.censoring and SIGNED.match(text))


def _id_warning(table: Table, position: int, variable: Variable) -> Iterator[str]:
    """Yields a warning if a column that nobody named has another value in every row."""
    column = table.head.columns[position][:MAX_IDS]
    if len(column) < MIN_IDS or len(table.names) == 1 or len(cells.distinct(column[:100])[0]) < len(column[:100]):
        return
    if variable.levels is None and (cells.floats(column[:100], table.notation) % 1).any():
        return
    if len(cells.distinct(column)[0]) == len(column):
        what = "whole number" if variable.levels is None else "label"
        yield (
            f"the column {quote(table.names[position])} has a different {what} in every row, as an id would, and was "
            f"read as {'part of ' if variable.axis else ''}{variable.name}. If it is one, choose with --columns."
        )


def _weights_and_groups(table: Table, groups: Sequence[str], request: Request) -> dict[str, list[int]]:
    """Returns the columns that say how much a row counts, and where it belongs."""
    roles = {
        WEIGHT: (request.weights_column, "the weights"),
        SAMPLING: (request.sampling_weights, "the sampling weights"),
        CLUSTER: (request.cluster, "the clusters"),
    }
    positions = {role: [require(table, name, purpose)] for role, (name, purpose) in roles.items() if name}
    for group in groups:
        name, fix = request.columns.get(group, [group])[0], f"Name it with --columns {group}=COLUMN."
        positions.setdefault(GROUP, []).append(require(table, name, "the groups", fix))
    return positions


def _named_terms(variables: Sequence[Variable], table: Table, request: Request) -> Iterator[tuple[str, Terms]]:
    """Yields each variable whose columns the user or the model has named, with its terms.

    A vector takes the columns that are left over. Where several would, one that has a column of its name takes that.
    """
    unnamed = [v for v in variables if not (v.name in request.columns or v.columns or v.name in table.owners)]
    has_rivals = sum(bool(variable.axis) for variable in unnamed) > 1
    for variable in variables:
        name = variable.name
        runs = [(column, None) for column in request.columns[name]] if name in request.columns else variable.columns
        if variable not in unnamed or (has_rivals or not variable.axis) and _has_its_column(variable, table):
            terms = terms_in(table, runs or [(name, None)], variable)
            if not variable.axis and len(terms) != (len(variable.ends) or 1):
                what = "lies between two columns" if variable.ends else "is one number a row"
                raise DataError(f"{name} {what}, but was given {plural(len(terms), 'column')}")
            yield name, terms


def _has_its_column(variable: Variable, table: Table) -> bool:
    position = find(table, variable.name)
    return position is not None and (not variable.ends or has_signs(table, position))


def assign(
    variables: Sequence[Variable],
    groups: Sequence[str],
    table: Table,
    request: Request,
    fitted: Mapping[str, Design] | None = None,
) -> Assignment:
    """Chooses the columns of each variable. Under a fit, its designs have settled how they are coded."""
    known = [*(variable.name for variable in variables), *groups]
    if unknown := [name for name in request.columns if name not in known]:
        raise UsageError(f"the model reads no variable {quote(unknown[0])}. It reads {listing(known)}.")
    positions, terms = _weights_and_groups(table, groups, request), dict(_named_terms(variables, table, request))
    positions |= {v.name: _sources(v, terms[v.name]) for v in variables if v.name in terms}
    taken, warnings = set(itertools.chain(*positions.values())), list[str]()
    left = {position: "" for position in range(len(table.names)) if position not in taken}  # each with its reason
    if waiting := [variable for variable in variables if variable.name not in positions]:
        last = waiting[0]
        usable, left = _leftovers(table, left, waiting)
        positions[last.name], terms[last.name] = usable, [[Factor((position,))] for position in usable]
        like_ids = (text for position in usable for text in _id_warning(table, position, last))
        warnings = list(itertools.islice(like_ids, MAX_WARNINGS))
    _check_flaws(table, positions, [GROUP, *(variable.name for variable in variables if variable.kind == "data")])
    shown = [_with_reason(table, position, reason) for position, reason in left.items()]
    orders = given_orders(table, {variable.name: positions[variable.name] for variable in variables}, request)
    designs = dict(designs_of(table, variables, terms, orders)) if fitted is None else as_fitted(terms, fitted)
    return Assignment(positions, designs, orders, shown, warnings)


def _sources(variable: Variable, terms: Terms) -> list[int]:
    """Returns the columns that a variable reads, each once; but both ends of an interval may be in one."""
    return [term[0].positions[0] for term in terms] if variable.ends else sources_in(terms)


def _with_reason(table: Table, position: int, reason: str) -> str:
    return (table.names[position] or f"column {position + 1}") + (reason and f" ({reason})")


def _leftovers(table: Table, left: dict[int, str], waiting: list[Variable]) -> tuple[list[int], dict[int, str]]:
    """Returns the columns of the one variable that has none yet, and those that are set aside."""
    reasons = _reasons_to_set_aside(table, left, waiting[0]) if len(waiting) == 1 else left
    usable = [position for position, reason in reasons.items() if not reason]
    if len(waiting) > 1 or not usable or not waiting[0].axis and len(usable) != (len(waiting[0].ends) or 1):
        raise DataError(_undecided(table, waiting, reasons))
    return usable, {position: reason for position, reason in reasons.items() if reason}


def _check_flaws(table: Table, positions: Mapping[str, list[int]], covariates: list[str]) -> None:
    for name, read in positions.items():
        for flaw in table.flaws:
            if flaw.position in read and not (flaw.spares_covariates and name in covariates):
                raise DataError(f"{table.title}, column {quote(table.names[flaw.position])}: {flaw.cause}")


def _undecided(table: Table, waiting: list[Variable], reasons: dict[int, str]) -> str:
    free = [table.names[position] for position in reasons if not reasons[position]] + ["COLUMN"] * 2 * len(waiting)
    example = " ".join(
        f"--columns {v.name}={','.join(free.pop(0) for _ in range(2 if v.axis or v.ends else 1))}" for v in waiting
    )
    columns = listing(
        f"{name or '(unnamed)'}{f' ({reasons[p]})' if reasons.get(p) else ''}" for p, name in enumerate(table.names)
    )
    which = " and ".join(variable.name for variable in waiting)
    return f"which column of {table.title} should {which} read? It has: {columns}.\nSay so, as in: {listing([example])}"
