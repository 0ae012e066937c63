"""Which columns each variable reads."""

import itertools
import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from emdsl.data import cells, labels
from emdsl.data.design import Design, Part, terms_of
from emdsl.data.notation import is_number
from emdsl.data.request import Request
from emdsl.data.table import Batch, Column, Table
from emdsl.errors import DataError, UsageError, did_you_mean, listing, plural, printable, quote
from emdsl.model.ir import Model, Variable
from emdsl.runtime.blocks import CLUSTER, SAMPLING

WEIGHT, GROUP = "#weight", "#group"
ROW_NAMES = ("", "unnamed: 0", "rownames")
MAX_VALUES = 10_000  # among which a column of text is searched for a number
MAX_WARNINGS = 3
MANY_LABELS = 20
MIN_IDS, MAX_IDS = 8, 100_000  # rows that show a column to be an id: fewer differ by chance, and more add nothing
Factor = tuple[int, bool]  # a position, and whether its numbers are to be labels


@dataclass(frozen=True)
class Assignment:
    positions: dict[str, list[int]]  # for each variable, and for the weights, the group and the like
    designs: dict[str, Design]  # of the variables that are not their columns as they stand, with no levels yet
    orders: dict[int, Sequence[str]]  # the levels that the user has given for a column
    set_aside: list[str]
    warnings: list[str]


def wanted_names(model: Model, request: Request) -> set[str]:
    names = [variable.name for variable in model.read if not variable.axis]
    names += [name or "" for name in (model.group, request.weights_column, request.sampling_weights, request.cluster)]
    named = [name for variable in model.read for run in variable.columns for name in run if name]
    named += [name for chosen in request.columns.values() for name in chosen]
    parts = [column for name in named if name.count(":") < 3 for term in terms_of(name) for column, _ in term]
    return {name.strip().casefold() for name in (*names, *named, *parts)} - {""}


def takes_truth(variable: Variable) -> bool:
    """Whether yes and no, or true and false, stand for 1 and 0."""
    return variable.kind == "data" or (variable.array.low, variable.array.high) == (0, 1) and bool(variable.states)


def _simplified(name: str) -> str:
    """NumPy writes its header as a comment, and `sample` guards a name that begins like a formula."""
    return labels.folded(cells.unguarded(name.strip()).removeprefix("# "))


def find(table: Table, name: str) -> int | None:
    for simplify in (str, str.strip, _simplified):
        found = [position for position, other in enumerate(table.names) if other and simplify(other) == simplify(name)]
        if len(found) > 1:
            raise DataError(f"{table.title} has {len(found)} columns called {quote(name)}. Rename one.")
        if found:
            return found[0]
    return None


def _require(table: Table, name: str, purpose: str, fix: str = "") -> int:
    position = find(table, name)
    if position is None:
        hints = " ".join(
            filter(None, [did_you_mean(name, table.names), f"Its columns: {listing(filter(None, table.names))}.", fix])
        )
        raise DataError(f"{table.title} has no column {quote(name)} for {purpose}. {hints}")
    return position


def _run(table: Table, first: str, last: str | None, purpose: str) -> list[int]:
    if last is None and first in table.owners:
        return table.owners[first]
    if last is None and ".." in first and find(table, first) is None:
        first, last = first.split("..", 1)
    start, end = _require(table, first, purpose), _require(table, last or first, purpose)
    if end < start:
        raise DataError(f"in {table.title}, the column {quote(last)} comes before {quote(first)}")
    return list(range(start, end + 1))


def _terms(table: Table, runs: Sequence[tuple[str, str | None]], variable: Variable) -> list[list[Factor]]:
    """Each is a column, or a product of several. A column's own name comes before any other reading of it."""

    def located(part: Part) -> Factor:
        return _require(table, part[0], variable.name), part[1]

    terms: list[list[Factor]] = []
    for first, last in runs:
        is_column = last or variable.kind != "data" or first in table.owners or find(table, first) is not None
        if is_column or (parsed := terms_of(first)) == [[(first, False)]]:
            terms += [[(position, False)] for position in _run(table, first, last, variable.name)]
        else:  # as in R, a*b may repeat an earlier term
            found = [list(map(located, term)) for term in parsed]
            terms += [term for term in found if not parsed[1:] or set(term) not in map(set, terms)]
    if len({tuple(sorted(term)) for term in terms}) < len(terms):
        raise UsageError(f"{variable.name} names a column twice")
    return terms


def _holds_labels(table: Table, position: int) -> bool:
    """A few words among numbers are more likely slips, and yes and no are numbers already."""
    column = table.head.columns[position]
    if cells.is_numeric(column) or any(map(is_number, cells.distinct(column[:20])[0])):
        return False
    texts = {text for text in cells.distinct(column[:MAX_VALUES])[0] if not cells.is_missing(text)}
    if any(map(_is_like_a_number, texts)) or {text.casefold() for text in texts} <= {*cells.TRUTH, *labels.NON_ANSWERS}:
        return False
    if len(texts) > max(MANY_LABELS, 0.9 * len(column[:MAX_VALUES])):
        name = table.names[position]
        raise DataError(
            f"{table.title}: the column {quote(name)} has no numbers, and another label in nearly every row "
            f"({listing(sorted(texts), 3)}). If each is to have an indicator, write factor({printable(name)})."
        )
    return True


def _design(table: Table, terms: list[list[Factor]], variable: Variable, ordered: Container[int]) -> Design | None:
    """None where the variable is its columns as they stand."""
    marks: dict[int, set[bool]] = {}
    for position, is_factor in itertools.chain(*terms):
        marks.setdefault(position, set()).add(is_factor)
    has_labels = {}
    for position, own in marks.items():
        is_text = position in ordered and takes_truth(variable)
        is_text = is_text or variable.kind == "data" and own != {True} and _holds_labels(table, position)
        if len(own) > 1 and not is_text:
            raise UsageError(f"{variable.name} takes {quote(table.names[position])} both as numbers and as labels")
        has_labels[position] = is_text or True in own
    if not any(has_labels.values()) and all(len(term) == 1 for term in terms):
        return None
    place = {position: at for at, position in enumerate(marks)}
    return Design(
        sources=[table.names[position] for position in marks],
        terms=[[place[position] for position, _ in term] for term in terms],
        levels=[[] if has_labels[position] else None for position in marks],
        unused=[[] for _ in marks],
    )


def _reasons_to_set_aside(table: Table, positions: Iterable[int], variable: Variable) -> dict[int, str]:
    """For each of these columns; "" for one that the variable can read."""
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
    name = table.names[position].strip().casefold()
    return table.aside.get(position) or ("row names" if name in ROW_NAMES else "an id" if name == "id" else "")


def _content(column: Column, variable: Variable) -> str:
    for count in (20, MAX_VALUES, len(column)):  # the very first cells usually tell
        texts = [text for text in cells.distinct(column[:count])[0] if not cells.is_missing(text)][:MAX_VALUES]
        if any(variable.levels is not None or _has_number(text, variable) for text in texts):
            return ""
        if texts and count >= min(MAX_VALUES, len(column)):
            return "no numbers"
    return "empty"


def _has_number(text: str, variable: Variable) -> bool:
    is_truth = text.casefold() in cells.TRUTH and takes_truth(variable) and variable.kind != "data"
    return is_truth or _is_like_a_number(text)


def _is_like_a_number(text: str) -> bool:
    """Also as 5% or 3 cm: such a column is meant, and its cells will be reported."""
    bare = re.sub(r"(\d\s|[.,]\d+)[^\W\d]{1,3}$", r"\1", text).strip("$€£% \u00a0")
    return is_number(bare) or text in cells.SPREADSHEET_ERRORS


def _as_ids(table: Table, position: int, variable: Variable) -> Iterator[str]:
    """A warning, if a column that nobody named has a value of its own in every row."""
    column = table.head.columns[position][:MAX_IDS]
    if len(column) < MIN_IDS or len(table.names) == 1 or len(cells.distinct(column[:100])[0]) < len(column[:100]):
        return
    if variable.levels is None and (cells.numbers(column[:100], table.notation, False)[0] % 1).any():
        return
    if len(cells.distinct(column)[0]) == len(column):
        what = "whole number" if variable.levels is None else "label"
        yield (
            f"the column {quote(table.names[position])} has a different {what} in every row, as an id would, and was "
            f"read as {'part of ' if variable.axis else ''}{variable.name}. If it is one, choose with --columns."
        )


def _of_the_rows(table: Table, group: str | None, request: Request) -> dict[str, list[int]]:
    """The columns that say how much a row counts, and where it belongs."""
    roles = {
        WEIGHT: (request.weights_column, "the weights", ""),
        SAMPLING: (request.sampling_weights, "the sampling weights", ""),
        CLUSTER: (request.cluster, "the clusters", ""),
        GROUP: (
            group and request.columns.get(group, [group])[0],
            "the groups",
            f"Name it with --columns {group}=COLUMN.",
        ),
    }
    return {role: [_require(table, name, purpose, fix)] for role, (name, purpose, fix) in roles.items() if name}


def _named(variables: Sequence[Variable], table: Table, request: Request) -> Iterator[tuple[str, list[list[Factor]]]]:
    """The columns that the user or the model has named."""
    for variable in variables:
        name = variable.name
        runs = [(column, None) for column in request.columns[name]] if name in request.columns else variable.columns
        if runs or name in table.owners or not variable.axis and find(table, name) is not None:
            terms = _terms(table, runs or [(name, None)], variable)
            if not variable.axis and len(terms) != 1:
                raise DataError(f"{name} is one number a row, but was given {plural(len(terms), 'column')}")
            yield name, terms


def assign(
    variables: Sequence[Variable], group: str | None, table: Table, request: Request, *, is_coded: bool = False
) -> Assignment:
    """`is_coded` says that a fit has already settled which columns hold labels."""
    known = [variable.name for variable in variables] + ([group] if group else [])
    if unknown := [name for name in request.columns if name not in known]:
        raise UsageError(f"the model reads no variable {quote(unknown[0])}. It reads {listing(known)}.")
    positions, terms = _of_the_rows(table, group, request), dict(_named(variables, table, request))
    positions |= {name: list(dict.fromkeys(at for term in own for at, _ in term)) for name, own in terms.items()}
    taken, warnings = {position for own in positions.values() for position in own}, list[str]()
    left = {position: "" for position in range(len(table.names)) if position not in taken}  # each with its reason
    if waiting := [variable for variable in variables if variable.name not in positions]:
        last, (usable, left) = waiting[0], _leftovers(table, left, waiting)
        positions[last.name], terms[last.name] = usable, [[(position, False)] for position in usable]
        warnings = list(itertools.islice((text for at in usable for text in _as_ids(table, at, last)), MAX_WARNINGS))
    _check_flaws(table, positions, [GROUP, *(variable.name for variable in variables if variable.kind == "data")])
    shown = [(table.names[at] or f"column {at + 1}") + (reason and f" ({reason})") for at, reason in left.items()]
    orders = _orders(table, {variable.name: positions[variable.name] for variable in variables}, request)
    designs = {} if is_coded else dict(_designs(table, variables, terms, orders))
    return Assignment(positions, designs, orders, shown, warnings)


def _orders(table: Table, positions: Mapping[str, list[int]], request: Request) -> dict[int, Sequence[str]]:
    """A column's own levels come before those that were given for its variable."""
    orders: dict[int, Sequence[str]] = {}
    for name in sorted(request.levels, key=lambda name: find(table, name) is not None):
        is_variable = name in positions and find(table, name) is None
        own = positions[name] if is_variable else _run(table, name, None, "--levels")
        orders |= dict.fromkeys(own, request.levels[name])
    return orders


def _designs(
    table: Table, variables: Sequence[Variable], terms: Mapping[str, list[list[Factor]]], ordered: Collection[int]
) -> Iterator[tuple[str, Design]]:
    unread = set(ordered)
    for variable in variables:
        own = terms[variable.name]
        if variable.levels is not None or takes_truth(variable):
            unread -= {position for term in own for position, _ in term}
        if variable.levels is not None and (len(own[0]) > 1 or own[0][0][1]) and variable.kind == "data":
            raise UsageError(f"{variable.name} is a column of labels, and takes no product and no factor()")
        if variable.levels is None and (design := _design(table, own, variable, ordered)):
            yield variable.name, design
    if unread:
        raise UsageError(
            f"levels are given for {quote(table.names[min(unread)])}, which the model does not read as labels. "
            "To make it a covariate, name it in --columns."
        )


def _leftovers(table: Table, left: dict[int, str], waiting: list[Variable]) -> tuple[list[int], dict[int, str]]:
    """The columns of the one variable that has none yet, and those that are set aside."""
    reasons = _reasons_to_set_aside(table, left, waiting[0]) if len(waiting) == 1 else left
    usable = [position for position, reason in reasons.items() if not reason]
    if len(waiting) > 1 or not usable or len(usable) > 1 and not waiting[0].axis:
        raise DataError(_undecided(table, waiting, reasons))
    return usable, {position: reason for position, reason in reasons.items() if reason}


def _check_flaws(table: Table, positions: Mapping[str, list[int]], covariates: list[str]) -> None:
    for name, own in positions.items():
        for flaw in table.flaws:
            if flaw.position in own and not (flaw.spares_covariates and name in covariates):
                raise DataError(f"{table.title}, column {quote(table.names[flaw.position])}: {flaw.cause}")


def _undecided(table: Table, waiting: list[Variable], reasons: dict[int, str]) -> str:
    free = [table.names[position] for position in reasons if not reasons[position]] + ["COLUMN"] * 2 * len(waiting)
    example = " ".join(
        f"--columns {v.name}={','.join(free.pop(0) for _ in range(2 if v.axis else 1))}" for v in waiting
    )
    columns = listing(
        f"{name or '(unnamed)'}{f' ({reasons[p]})' if reasons.get(p) else ''}" for p, name in enumerate(table.names)
    )
    which = " and ".join(variable.name for variable in waiting)
    return f"which column of {table.title} should {which} read? It has: {columns}.\nSay so, as in: {listing([example])}"
