"""The order of a column's labels, as the user gives it or as an ordinal variable needs it."""

from collections.abc import Sequence

from emdsl.data.encoding.encoder import Encoder
from emdsl.data.tables import cells, labels
from emdsl.data.tables.notation import is_number
from emdsl.errors import DataError, UsageError, did_you_mean, listing, plural, printable, quote
from emdsl.language.model.ir import Variable, inflated_levels


def form(encoder: Encoder, label: str) -> str:
    return labels.shortest(encoder.label(label.strip()))


def scale(encoder: Encoder, position: int) -> Sequence[str]:
    """The levels that the user or the file has declared, if either has."""
    return list(encoder.orders.get(position) or encoder.codebooks.get(position, {}).values())


def arranged(encoder: Encoder, position: int, levels: list[str], size: int | None) -> list[str]:
    """The given labels first. One that no row has is kept if the model has a place for it."""
    name, book = encoder.names[position], encoder.codebooks.get(position, {})
    present = {form(encoder, label): label for label in levels}
    given = {form(encoder, book.get(label, label)): label.strip() for label in encoder.orders[position]}
    if gap := next(filter(cells.is_missing, given.values()), None):
        raise UsageError(f"{quote(gap)} is read as a missing cell, so it is no level of {quote(name)}. Rename it.")
    if len(given) < len(encoder.orders[position]):
        raise UsageError(f"the levels given for {quote(name)} repeat a label")
    others = [label for key, label in present.items() if key not in given]
    if others and (absent := [label for key, label in given.items() if key not in present]):
        hint = did_you_mean(absent[0], others) or f"It has {listing(levels)}."
        raise DataError(f"{encoder.title}: the column {quote(name)} has no label {quote(absent[0])}. {hint}")
    kept = [present.get(key, label) for key, label in given.items() if key in present or size == len(given)]
    return kept + others


def _is_ordered(encoder: Encoder, position: int, levels: list[str]) -> bool:
    """Levels that were not declared are sorted with the others, which is right only for numbers that rise."""
    declared = {form(encoder, label) for label in scale(encoder, position)}
    others = [label for label in levels if form(encoder, label) not in declared]
    if not others or position in encoder.orders or encoder.codebooks.get(position) == {}:
        return not others
    codes = [form(encoder, code) for code in encoder.codebooks.get(position, ())]
    return all(map(is_number, [*codes, *others])) and labels.in_order(codes) == codes


def check_ordinal(encoder: Encoder, variable: Variable, levels: list[list[str]], size: int | None) -> None:
    """Words in the order of the alphabet would give a fit, and a wrong one."""
    for position, column_levels in zip(encoder.positions[variable.name], levels):
        name = encoder.names[position]
        if not _is_ordered(encoder, position, column_levels):
            raise DataError(
                f"{encoder.title}: {variable.name} is ordinal, so the labels of {quote(name)} need an order. "
                f"It has {listing(column_levels)}. Give them all, as in --levels {printable(name)}=LOWEST,...,HIGHEST"
            )
        for level in inflated_levels(variable.law) if variable.law and all(map(is_number, column_levels)) else ():
            if level <= len(column_levels) and column_levels[level - 1] != str(level):
                raise DataError(
                    f"{encoder.title}: Point({level}) is level number {level} of {variable.name}, but the labels of "
                    f"{quote(name)} are {listing(column_levels)}. So that the two cannot be confused, code them from 1."
                )
        if len(column_levels) < max(size or 2, *map(len, levels)):
            raise DataError(
                f"{encoder.title}: the column {quote(name)} has {plural(len(column_levels), 'level')} ({listing(column_levels)}), "
                f"but the cuts of {variable.name} make {max(size or 2, *map(len, levels))}. "
                "Change their number, or give every level with --levels."
            )
