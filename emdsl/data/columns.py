"""Which columns each variable reads."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from emdsl.data import cells
from emdsl.data.table import Table
from emdsl.errors import DataError, UsageError, did_you_mean, listing, plural, quote
from emdsl.model.ir import Model, Variable

WEIGHT, GROUP = "#weight", "#group"
Choices = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Assignment:
    positions: dict[str, list[int]]  # for each variable, and for the weights and the group
    set_aside: list[str]


def wanted_names(model: Model, choices: Choices, weights: str | None) -> set[str]:
    names = {variable.name for variable in model.read if not variable.axis} | {model.group or "", weights or ""}
    names |= {name for variable in model.read for run in variable.columns for name in run if name}
    return {name.strip().casefold() for name in (*names, *(n for chosen in choices.values() for n in chosen))} - {""}


def takes_truth(variable: Variable) -> bool:
    """Whether yes and no, or true and false, stand for 1 and 0."""
    return variable.kind == "data" or (variable.array.low, variable.array.high) == (0, 1) and bool(variable.states)


def find(table: Table, name: str) -> int | None:
    for simplify in (str, str.strip, lambda text: text.strip().casefold()):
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
        if last is None and find(table, first) is None and first in table.owners:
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


def _reason_to_set_aside(table: Table, position: int, variable: Variable) -> str:
    name = table.names[position].strip().casefold()
    if name in ("", "id", "unnamed: 0", "rownames"):
        return "an id" if name == "id" else "row names"
    for batch in (b for source in ([table.head], table.batches([position])) for b in source):
        column = batch.columns[position]
        texts = [text for text in cells.distinct(column[:1000])[0] if not cells.is_missing(text)] or cells.distinct(
            column
        )[0]
        texts = [text for text in texts if not cells.is_missing(text)]
        if variable.levels is not None and texts or any(_has_number(text, table, variable) for text in texts):
            return ""
        if texts:
            return "no numbers"
    return "empty"


def _has_number(text: str, table: Table, variable: Variable) -> bool:
    """Also with the other decimal mark, or as 1,200 or 5%: such a column is meant, and its cells will be reported."""
    truth = takes_truth(variable) and variable.kind != "data"
    text = re.sub(r"(?<=\d)\s[^\W\d]{1,3}$", "", text)  # a unit
    bare = text.strip("$€£% ").replace(",", "").replace(" ", "").replace("\u00a0", "")
    return any(cells.number(form, table.decimal, truth) is not None for form in (text, bare.replace(".", "", 1) or "-"))


def assign(
    variables: Sequence[Variable], group: str | None, table: Table, choices: Choices, weights: str | None
) -> Assignment:
    known = [variable.name for variable in variables] + [group] * bool(group)
    for name in choices:
        if name not in known:
            raise UsageError(f"the model reads no variable {quote(name)}. It reads {listing(filter(None, known))}.")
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

    taken = {position for own in positions.values() for position in own}
    left = [position for position in range(len(table.names)) if position not in taken]
    reasons = dict.fromkeys(left, "")
    waiting = [variable for variable in variables if variable.name not in positions]
    if len(waiting) == 1:
        reasons = {position: _reason_to_set_aside(table, position, waiting[0]) for position in left}
        usable = [position for position in left if not reasons[position]]
        if len(usable) == 1 or usable and waiting[0].axis:
            positions[waiting.pop().name] = usable
            left = [position for position in left if position not in usable]
    if waiting:
        raise DataError(_undecided(table, waiting, left, reasons))
    for variable in variables:
        if not variable.axis and len(positions[variable.name]) != 1:
            count = plural(len(positions[variable.name]), "column")
            raise DataError(f"{variable.name} is one number a row, but was given {count}")
    shown = [(table.names[p] or f"column {p + 1}") + (f" ({reasons[p]})" if reasons[p] else "") for p in left]
    return Assignment(positions, shown)


def _undecided(table: Table, waiting: list[Variable], left: list[int], reasons: dict[int, str]) -> str:
    free = [table.names[position] for position in left if not reasons[position]] + ["COLUMN"] * 2 * len(waiting)
    example = " ".join(
        f"--columns {v.name}={','.join(free.pop(0) for _ in range(2 if v.axis else 1))}" for v in waiting
    )
    columns = listing(
        f"{name or '(unnamed)'}{f' ({reasons[p]})' if reasons.get(p) else ''}" for p, name in enumerate(table.names)
    )
    which = " and ".join(variable.name for variable in waiting)
    return f"which column of {table.title} should {which} read? It has: {columns}.\nSay so, as in: {listing([example])}"
