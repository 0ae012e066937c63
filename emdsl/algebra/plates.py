"""What a model repeats, as a tree of plates. Each is an index, and a place in the tree is the path to it.

    latent u ~ ... per school       school            (g,)
    latent z ~ ...                  └ row             (g, n)
    observe x[d in D] ~ ...           └ column of x   (g, n, d)

Groups and rows are units: the data say how many there are, and which lies in which. Columns are the leaves.
Nested groupings lengthen the trunk, and a latent that is drawn once gives it a root, the table.
Crossed ones stand side by side, and the rows lie in all of them.
"""

from sympy import Expr

from emdsl.algebra.indices import over_groups, over_rows, total
from emdsl.algebra.nodes import Exceeds, Rows
from emdsl.algebra.symbols import ROW, Array, Index, Look

Plates = tuple[Index, ...]
# A row's place in its series.
FIRST = Array("first", "data", 0, 1, Look("first"))[ROW]  # whether it opens it
LATER = Array("#later", "data", 0, 1)[ROW]  # whether it has a row before it
EARLIER = Array("#earlier", "data", 0, 1)[ROW]  # whether it has a row after it
STEP = Array("#step", "data", 1, look=Look("t"))[ROW]  # counted from 1


def groups_by(grouping: str, place: int = 1, holders: tuple[str, ...] = ()) -> Index:
    """Returns the plate with a member for each label. `place` counts a model's groupings, from the outermost."""
    number = str(place) if place > 1 else ""
    count = Array(f"#groups{number}", "size", 1, look=Look(tag=grouping))
    return Index(f"g{number}", count[()], "group", grouping, holders)


def unit_of(plates: Plates) -> Index:
    """Returns the innermost unit among the plates."""
    return next(plate for plate in reversed(plates) if plate.is_unit)


def columns_of(plates: Plates) -> Plates:
    return tuple(plate for plate in plates if not plate.is_unit)


def over_units(body: Expr, unit: Index, *levels: Index) -> Expr:
    """Returns the sum over the whole table. Only rows have weights, and levels by which it can be split."""
    return Rows(body, *levels) if unit == ROW else total(body, unit)


def within(body: Expr, inner: Index, outer: Index | None) -> Expr:
    """Returns the sum over the units `inner` of one unit `outer`, or of the whole table."""
    if inner == outer:
        return body
    if inner == ROW:
        return over_rows(body, *filter(None, [outer]))
    return total(body, inner) if outer is None else over_groups(body, inner, outer)


def from_row(back: int) -> Expr:
    """Returns the condition that a row has this many before it."""
    return LATER if back == 1 else Exceeds(STEP, back)


def up_to_row(count: int) -> Expr:
    """Returns the condition that a row is among so many first ones."""
    return FIRST if count == 1 else Exceeds(count + 1, STEP)


def is_place(test: Expr) -> bool:
    """Whether a condition is on a row's place in its series."""
    return test in (FIRST, LATER) or isinstance(test, Exceeds) and STEP in test.args
