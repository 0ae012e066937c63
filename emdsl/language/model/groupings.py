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
    """Returns the groupings by their sets of columns. With no `nesting`, none holds another."""
    spelt: dict[frozenset[str], tuple[str, ...]] = {}
    for names in columns:
        spelt.setdefault(frozenset(names), tuple(names))
    holders = dict(nesting) or {":".join(names): () for names in spelt.values()}
    plates = {name: groups_by(name, place, outer) for place, (name, outer) in enumerate(holders.items(), 1)}
    return {key: Grouping(names, plates[":".join(names)]) for key, names in spelt.items()}


def nesting_from(holders: Mapping[str, Collection[str]]) -> Nesting:
    """Returns the whole nesting from some holders of each grouping: a holder's holders hold it too."""
    closure = {name: set(outer) for name, outer in holders.items()}
    for _ in closure:
        closure = {name: outer.union(*(closure[holder] for holder in outer)) for name, outer in closure.items()}
    order = sorted(closure, key=lambda name: len(closure[name]))
    return tuple((name, tuple(holder for holder in order if holder in closure[name])) for name in order)


def one_in_another(nesting: Nesting) -> Nesting:
    """Returns the nesting in which each grouping lies in all those before it."""
    names = [name for name, _ in nesting]
    return tuple((name, tuple(names[:place])) for place, name in enumerate(names))
