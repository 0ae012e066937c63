"""What a model repeats, as a tree of plates. Each is an index, and a place in the tree is the path to it.

    latent u ~ ... per school       school            (g,)
    latent z ~ ...                  └ row             (g, n)
    observe x[d in D] ~ ...           └ column of x   (g, n, d)

Groups and rows are units: the data say how many there are, and which lies in which. Columns are the leaves.
"""

from sympy import Expr

from emdsl.algebra.indices import total
from emdsl.algebra.nodes import Rows
from emdsl.algebra.symbols import ROW, Array, Index, Look

Plates = tuple[Index, ...]


def groups_by(column: str) -> Index:
    """The plate with a member for each label in this column."""
    count = Array("#groups", "size", 1, look=Look(tag=column))
    return Index("g", count[()], "group", column)


def unit_of(plates: Plates) -> Index:
    """The innermost."""
    return next(plate for plate in reversed(plates) if plate.is_unit)


def columns_of(plates: Plates) -> Plates:
    return tuple(plate for plate in plates if not plate.is_unit)


def over_units(body: Expr, unit: Index, *levels: Index) -> Expr:
    """The sum over the whole table. Only rows have weights, and levels by which it can be split."""
    return Rows(body, *levels) if unit == ROW else total(body, unit)
