"""A model's groupings, and which is nested in which. The model says some of that, and the data show the rest."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from emdsl.algebra.plates import groups_by
from emdsl.algebra.symbols import Index

Nesting = tuple[tuple[str, tuple[str, ...]], ...]  # each grouping with those that hold it, the outermost first


@dataclass(frozen=True)
class Grouping:
    columns: tuple[str, ...]  # it has a group for each combination of their labels
    plate: Index

    @property
    def name(self) -> str:
        return self.plate.of


def groupings_of(columns: Iterable[Sequence[str]], nesting: Nesting) -> dict[frozenset[str], Grouping]:
    """By their columns, whose order means nothing. With no `nesting`, none holds another."""
    spelt: dict[frozenset[str], tuple[str, ...]] = {}
    for own in columns:
        spelt.setdefault(frozenset(own), tuple(own))
    holders = dict(nesting) or {":".join(own): () for own in spelt.values()}
    plates = {name: groups_by(name, place, own) for place, (name, own) in enumerate(holders.items(), 1)}
    return {key: Grouping(own, plates[":".join(own)]) for key, own in spelt.items()}


def nesting_from(holders: Mapping[str, Collection[str]]) -> Nesting:
    """From some of the holders of each grouping. Theirs hold it too."""
    found = {name: set(own) for name, own in holders.items()}
    for _ in found:
        found = {name: own.union(*(found[holder] for holder in own)) for name, own in found.items()}
    order = sorted(found, key=lambda name: len(found[name]))
    return tuple((name, tuple(holder for holder in order if holder in found[name])) for name in order)


def one_in_another(nesting: Nesting) -> Nesting:
    """With each in all those before it."""
    names = [name for name, _ in nesting]
    return tuple((name, tuple(names[:place])) for place, name in enumerate(names))
