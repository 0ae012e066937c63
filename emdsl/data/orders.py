"""The order of a column's labels, as the user gives it or as an ordinal variable needs it."""

from collections.abc import Sequence

from emdsl.data import cells, labels
from emdsl.data.encoding import Encoder
from emdsl.data.notation import is_number
from emdsl.errors import DataError, UsageError, did_you_mean, listing, plural, printable, quote
from emdsl.model.ir import Variable


def form(encoder: Encoder, label: str) -> str:
    return labels.shortest(encoder.label(label.strip()))


def scale(encoder: Encoder, position: int) -> Sequence[str]:
    """The levels that the user or the file has declared, if either has."""
    return list(encoder.orders.get(position) or encoder.codebooks.get(position, {}).values())


def arranged(encoder: Encoder, position: int, found: list[str], size: int | None) -> list[str]:
    """The given labels first. One that no row has is kept if the model has a place for it."""
    name, book = encoder.names[position], encoder.codebooks.get(position, {})
    present = {form(encoder, label): label for label in found}
    given = {form(encoder, book.get(label, label)): label.strip() for label in encoder.orders[position]}
    if gap := next(filter(cells.is_missing, given.values()), None):
        raise UsageError(f"{quote(gap)} is read as a missing cell, so it is no level of {quote(name)}. Rename it.")
    if len(given) < len(encoder.orders[position]):
        raise UsageError(f"the levels given for {quote(name)} repeat a label")
    others = [label for key, label in present.items() if key not in given]
    if others and (absent := [label for key, label in given.items() if key not in present]):
        hint = did_you_mean(absent[0], others) or f"It has {listing(found)}."
        raise DataError(f"{encoder.title}: the column {quote(name)} has no label {quote(absent[0])}. {hint}")
    kept = [present.get(key, label) for key, label in given.items() if key in present or size == len(given)]
    return kept + others


def check_ordinal(encoder: Encoder, variable: Variable, levels: list[list[str]], size: int | None) -> None:
    """Words in the order of the alphabet would give a fit, and a wrong one."""
    for position, found in zip(encoder.positions[variable.name], levels):
        name, declared = encoder.names[position], {form(encoder, label) for label in scale(encoder, position)}
        is_coded = position in encoder.codebooks and position not in encoder.orders
        is_ordered = is_coded and declared or {form(encoder, label) for label in found} <= declared
        if not is_ordered and (position in encoder.orders or not all(map(is_number, found))):
            raise DataError(
                f"{encoder.title}: {variable.name} is ordinal, so the labels of {quote(name)} need an order. "
                f"It has {listing(found)}. Give them all, as in --levels {printable(name)}=LOWEST,...,HIGHEST"
            )
        if len(found) < max(size or 2, *map(len, levels)):
            raise DataError(
                f"{encoder.title}: the column {quote(name)} has {plural(len(found), 'level')} ({listing(found)}), "
                f"but the cuts of {variable.name} make {max(size or 2, *map(len, levels))}. "
                "Change their number, or give every level with --levels."
            )
