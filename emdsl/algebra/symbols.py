"""Indices, arrays, and entries of arrays."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import sympy
from sympy import Expr

Kind = Literal["class", "lookup", "plain", "group", "row"]
Role = Literal["const", "size", "param", "data", "latent", "posterior", "statistic", "direction"]

# An expression is a graph in which parts are shared. Work is done once for each part, not once for each path to it.
remembered = lru_cache(maxsize=2**16)


class Index(sympy.Symbol):
    """An index that runs over 1..size.

    A `class` index runs over the values of a discrete latent. A `lookup` or `group` index is chosen by the data: beside
    the row index n it means "the level of row n". `of` names the variable or the column behind it. A grouping
    also knows its `holders`, those that it is nested in: beside its own index, theirs mean the group that holds it.
    """

    __slots__ = ("size", "kind", "of", "holders")
    size: Expr
    kind: Kind
    of: str
    holders: tuple[str, ...]

    def __new__(
        cls, letter: str, size: Expr | int, kind: Kind = "plain", of: str = "", holders: tuple[str, ...] = ()
    ) -> "Index":
        return _index(letter, sympy.Integer(size) if isinstance(size, int) else size, kind, of, holders)

    def _hashable_content(self) -> tuple[Any, ...]:
        return (self.name, self.kind, self.of, self.size, self.holders)

    @property
    def follows_row(self) -> bool:
        return self.kind in ("lookup", "group")

    def follows(self, unit: "Index") -> bool:
        """Tells whether a row or a group settles this index's value."""
        if unit.kind != "group":
            return unit.kind == "row" and self.follows_row
        return self.kind == "group" and (self.of in unit.holders or self == TABLE != unit)

    @property
    def is_unit(self) -> bool:
        return self.kind in ("group", "row")

    def fresh(self, taken: Iterable["Index"]) -> "Index":
        """Returns a plain index of the same size, whose letter none of `taken` has."""
        letters, letter = {index.name for index in taken}, self.name
        while letter in letters:
            letter += "'"
        return Index(letter, self.size, of=self.of if self.kind == "plain" else "")


@remembered
def _index(letter: str, size: Expr, kind: Kind, of: str, holders: tuple[str, ...]) -> Index:
    index = sympy.Symbol.__xnew__(Index, letter, integer=True, positive=True)
    index.size, index.kind, index.of, index.holders = size, kind, of, holders
    return index


@dataclass(frozen=True)
class Look:
    """How a derived array is written on paper: `letter`, log `letter`, or E[`expects`]."""

    letter: str = ""
    tag: str = ""
    accent: str = ""
    expects: Expr | None = None
    is_log: bool = False


@dataclass(frozen=True)
class Array:
    name: str
    role: Role
    low: float = -math.inf
    high: float = math.inf
    look: Look | None = None
    mirrored: int | None = None  # if swapping this axis with the next changes nothing

    def __hash__(self) -> int:
        return hash(self.name)

    def __getitem__(self, indices: Expr | int | Sequence[Expr | int]) -> "Ref":
        given = indices if isinstance(indices, tuple | list) else (indices,)
        places = [sympy.Integer(index) if isinstance(index, int) else index for index in given]
        if self.mirrored is not None:
            pair = slice(self.mirrored, self.mirrored + 2)
            places[pair] = sorted(places[pair], key=str)
        return _entry(self, tuple(places))


class Ref(sympy.Symbol):
    """One entry of an array. The row index, if there is one, comes last."""

    __slots__ = ("array", "indices", "content")
    array: Array
    indices: tuple[Expr, ...]
    content: tuple[Any, ...]  # sympy asks for this whenever it sorts a sum

    def _hashable_content(self) -> tuple[Any, ...]:
        return self.content


@remembered
def _entry(array: Array, indices: tuple[Expr, ...]) -> Ref:
    name = f"{array.name}[{', '.join(getattr(i, 'name', None) or str(i) for i in indices)}]" if indices else array.name
    # A bound of zero counts as positive: identities that hold inside a domain extend to its edge by continuity.
    ref = sympy.Symbol.__xnew__(Ref, name, **({"positive": True} if array.low >= 0 else {"real": True}))
    ref.array, ref.indices = array, indices
    # sympy's cache outlives a model, so entries may be equal only if their arrays are. Its parts must also sort.
    expects = sympy.Tuple(array.look.expects) if array.look and array.look.expects is not None else sympy.Tuple()
    content = (name, array.role, array.low, array.high, str(array.look), sympy.Tuple(*indices), str(array.mirrored))
    ref.content = (*content, expects)
    return ref


def size_symbol(name: str) -> Ref:
    return Array(name, "size", 1)[()]


ROW = Index("n", size_symbol("#rows"), "row")
TABLE = Index("#table", 1, "group", "#table")  # the plate of what is drawn once. It holds all the groups
LONG = "#long"  # the `of` of an index along a long vector of unknowns. In Delta(place, index) the place lies within it

_PLACE = {"class": 0, "lookup": 1, "plain": 2, "group": 3, "row": 4}


@remembered
def _place(index: Index) -> tuple[int, str, str, str]:
    return _PLACE[index.kind], index.name, index.of, str(index.size)


def ordered(indices: Iterable[Index]) -> tuple[Index, ...]:
    """Sorts classes first and rows last, which is the layout that the matrix products want."""
    return tuple(sorted(set(indices), key=_place))


def innermost(indices: Iterable[Index]) -> Index | None:
    """Returns the unit that settles the others among these. Crossed groups meet only in the rows."""
    units = {index for index in indices if index.is_unit}
    inner = [unit for unit in units if not any(unit.follows(other) for other in units)]
    return ROW if inner[1:] else next(iter(inner), None)


def independent(indices: Iterable[Index]) -> set[Index]:
    """Returns the axes of a table over these indices, which leave out those that a unit settles."""
    unit = innermost(given := set(indices))
    return {unit, *(index for index in given if not index.follows(unit))} if unit is not None else given


def lag_of(ref: Ref) -> int:
    """Returns how many rows back an entry lies: 2 for y[n - 2]."""
    place = ref.indices[-1] if ref.indices else None
    return int(ROW - place) if isinstance(place, sympy.Add) and ROW in place.args and (ROW - place).is_Integer else 0
