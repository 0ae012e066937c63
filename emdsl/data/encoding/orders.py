"""The order of a column's labels, as the user gives it or as an ordinal variable needs it."""

from collections.abc import Sequence

from emdsl.data.encoding.encoder import Encoder
from emdsl.data.tables import cells, labels
from emdsl.data.tables.notation import is_number
from emdsl.errors import DataError, UsageError, did_you_mean, listing, plural, printable, quote
from emdsl.language.model.variables import Variable, inflated_levels


def form(encoder: Encoder, label: str) -> str:
    """Returns a label in the form in which it is matched with those that the user gave."""
    return labels.shortest(encoder.label(label.strip()))


def declared_scale(encoder: Encoder, position: int) -> Sequence[str]:
    """Returns the levels that the user or the file has declared, if either has."""
    return list(encoder.orders.get(position) or encoder.codebooks.get(position, {}).values())


def arranged(encoder: Encoder, position: int, levels: list[str], size: int | None) -> list[str]:
    """Returns the levels with the user's first. One that no row has is kept if the model has a place for it."""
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
        raise encoder.column_error(position, f"has no label {quote(absent[0])}. {hint}")
    kept = [present.get(key, label) for key, label in given.items() if key in present or size == len(given)]
    return kept + others


def _is_ordered(encoder: Encoder, position: int, levels: list[str]) -> bool:
    """Whether the levels have an order. Undeclared ones are sorted in, which is right only for numbers that rise."""
    declared = {form(encoder, label) for label in declared_scale(encoder, position)}
    others = [label for label in levels if form(encoder, label) not in declared]
    if not others or position in encoder.orders or encoder.codebooks.get(position) == {}:
        return not others
    codes = [form(encoder, code) for code in encoder.codebooks.get(position, ())]
    return all(map(is_number, [*codes, *others])) and labels.in_order(codes) == codes


def check_ordinal(encoder: Encoder, variable: Variable, levels: list[list[str]], size: int | None) -> None:
    """Refuses levels that lack an order or do not suit the cuts. The alphabet's order would give a wrong fit."""
    needed = max([size or 2, *map(len, levels)])
    for position, scale in zip(encoder.positions[variable.name], levels):
        name = encoder.names[position]
        if not _is_ordered(encoder, position, scale):
            raise DataError(
                f"{encoder.title}: {variable.name} is ordinal, so the labels of {quote(name)} need an order. "
                f"It has {listing(scale)}. Give them all, as in --levels {printable(name)}=LOWEST,...,HIGHEST"
            )
        for level in inflated_levels(variable.law) if variable.law and all(map(is_number, scale)) else ():
            if level <= len(scale) and scale[level - 1] != str(level):
                raise DataError(
                    f"{encoder.title}: Point({level}) is level number {level} of {variable.name}, but the labels of "
                    f"{quote(name)} are {listing(scale)}. So that the two cannot be confused, code them from 1."
                )
        if len(scale) < needed:
            count = plural(len(scale), "level")
            cause = f"has {count} ({listing(scale)}), but the cuts of {variable.name} make {needed}"
            raise encoder.column_error(position, f"{cause}. Change their number, or give every level with --levels.")
