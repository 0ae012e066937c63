"""Which columns each variable reads."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from emdsl.data import cells, labels
from emdsl.data.notation import is_number
from emdsl.data.table import Batch, Column, Table
from emdsl.errors import DataError, UsageError, did_you_mean, listing, plural, quote
from emdsl.model.ir import Model, Variable

WEIGHT, GROUP = "#weight", "#group"
ROW_NAMES = ("", "unnamed: 0", "rownames")
MAX_VALUES = 10_000  # among which a column of text is searched for a number
MAX_WARNINGS = 3
MIN_IDS, MAX_IDS = 8, 100_000  # rows that show a column to be an id: fewer differ by chance, and more add nothing
Choices = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Assignment:
    positions: dict[str, list[int]]  # for each variable, and for the weights and the group
    set_aside: list[str]
    warnings: list[str]


def wanted_names(model: Model, choices: Choices, weights: str | None) -> set[str]:
    names = {variable.name for variable in model.read if not variable.axis} | {model.group or "", weights or ""}
    names |= {name for variable in model.read for run in variable.columns for name in run if name}
    return {name.strip().casefold() for name in (*names, *(n for chosen in choices.values() for n in chosen))} - {""}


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


def _runs(table: Table, runs: Sequence[tuple[str, str | None]], purpose: str) -> list[int]:
    positions: list[int] = []
    for first, last in runs:
        if last is None and first in table.owners:
            positions += table.owners[first]
            continue
        if last is None and ".." in first and find(table, first) is None:
            first, last = first.split("..", 1)
        start, end = _require(table, first, purpose), _require(table, last or first, purpose)
        if end < start:
            raise DataError(f"in {table.title}, the column {quote(last)} comes before {quote(first)}")
        positions += range(start, end + 1)
    if len(set(positions)) < len(positions):
        raise UsageError(f"{purpose} names a column twice")
    return positions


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
    """Also as 5% or 3 cm: such a column is meant, and its cells will be reported."""
    bare = re.sub(r"(\d\s|[.,]\d+)[^\W\d]{1,3}$", r"\1", text).strip("$€£% \u00a0")
    is_truth = text.casefold() in cells.TRUTH and takes_truth(variable) and variable.kind != "data"
    return is_number(bare) or is_truth or text in cells.SPREADSHEET_ERRORS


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


def _named(
    variables: Sequence[Variable], group: str | None, table: Table, choices: Choices, weights: str | None
) -> dict[str, list[int]]:
    """The columns that the user or the model has named."""
    known = [variable.name for variable in variables] + ([group] if group else [])
    if unknown := [name for name in choices if name not in known]:
        raise UsageError(f"the model reads no variable {quote(unknown[0])}. It reads {listing(known)}.")
    positions: dict[str, list[int]] = {}
    if weights:
        positions[WEIGHT] = [_require(table, weights, "the weights")]
    if group:
        fix = f"Name it with --columns {group}=COLUMN."
        positions[GROUP] = [_require(table, choices.get(group, [group])[0], "the groups", fix)]
    for variable in variables:
        name = variable.name
        runs = [(column, None) for column in choices[name]] if name in choices else variable.columns
        if runs or name in table.owners:
            positions[name] = _runs(table, runs or [(name, None)], name)
        elif not variable.axis and (position := find(table, name)) is not None:
            positions[name] = [position]
        if not variable.axis and len(positions.get(name, [0])) != 1:
            raise DataError(f"{name} is one number a row, but was given {plural(len(positions[name]), 'column')}")
    return positions


def assign(
    variables: Sequence[Variable], group: str | None, table: Table, choices: Choices, weights: str | None
) -> Assignment:
    positions, warnings = _named(variables, group, table, choices, weights), list[str]()
    taken = {position for own in positions.values() for position in own}
    left = {position: "" for position in range(len(table.names)) if position not in taken}  # each with its reason
    if waiting := [variable for variable in variables if variable.name not in positions]:
        last, (usable, left) = waiting[0], _leftovers(table, left, waiting)
        positions[last.name] = usable
        warnings = list(itertools.islice((text for at in usable for text in _as_ids(table, at, last)), MAX_WARNINGS))
    _check_flaws(table, positions, [GROUP, *(variable.name for variable in variables if variable.kind == "data")])
    shown = [(table.names[at] or f"column {at + 1}") + (reason and f" ({reason})") for at, reason in left.items()]
    return Assignment(positions, shown, warnings)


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
