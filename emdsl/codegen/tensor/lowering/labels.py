"""Finds the indicators 1[x = c] of a column of labels, so that sums against them can become look-ups and counts.

Written as it stands, the indicator would take a number for every row and level.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from sympy import Expr, Mul, S

from emdsl.algebra.calculus import degree, derivative
from emdsl.algebra.indices import all_indices, free, is_place_in_vector, rename, replaced, walk
from emdsl.algebra.nodes import Delta, Masked, Seen
from emdsl.algebra.symbols import ROW, Array, Index, Ref, ordered
from emdsl.language.model.ir import Model

FEW_LEVELS = 8  # indicators of so few levels are quicker than look-ups


@dataclass(frozen=True)
class Scattered:
    """The sum over `summed` of a term times, along each axis in `places`, the unit vector with its 1 at that place."""

    term: Expr
    places: dict[Index, Expr]
    summed: tuple[Index, ...] = ()


def scattered(body: Expr, unit: Index | None) -> Iterator[Scattered]:
    """Multiplies out the unit vectors whose places each `unit` chooses, or all, as in w (e_home - e_away) (...)'.

    The body is linear in those along one axis, so its derivative by each is that one's coefficient.
    """
    vectors = [node for node in walk(body) if _is_unit_vector(node, unit) and node.args[1] in free(body)]
    axis = next((vector.args[1] for vector in vectors if not vector.args[0].is_Integer), None)
    places = {vector: vector.args[0] for vector in vectors if vector.args[1] == axis}
    marks = {vector: Array(f"#vector {at}", "param")[_columns(vector.args[0])] for at, vector in enumerate(places)}
    marked, arrays = replaced(body, marks), [mark.array for mark in marks.values()]
    parts = []
    for vector, mark in marks.items() if degree(marked, arrays) == 1 else ():
        columns: list[Index] = []
        for column in mark.indices:
            columns.append(column.fresh(all_indices(body, *columns)))
        place = rename(places[vector], dict(zip(mark.indices, columns)))
        parts.append((derivative(marked, [mark.array], partial(_same_columns, columns)), place, columns))
    if axis is None or not parts or any(axis in free(coefficient) for coefficient, _, _ in parts):
        yield from [Scattered(body, {})] if body != 0 else ()
        return
    yield from scattered(replaced(body, dict.fromkeys(places, S.Zero)), unit)
    for coefficient, place, columns in parts:
        for part in scattered(coefficient, unit):
            yield replace(part, places={axis: place, **part.places}, summed=(*columns, *part.summed))


def _is_unit_vector(expr: Expr, unit: Index | None) -> bool:
    if is_place_in_vector(expr):
        return unit is None or expr.args[0].is_Integer or unit in free(expr.args[0])
    if not isinstance(expr, Delta) or not all(isinstance(side, Index) for side in expr.args):
        return False
    level, axis = expr.args
    return (level.kind, axis.kind, level.size, unit) == ("lookup", "plain", axis.size, ROW)


def _columns(place: Expr) -> tuple[Index, ...]:
    return ordered(index for index in free(place) if index.kind in ("plain", "class"))


def _same_columns(columns: list[Index], mark: Ref) -> Expr:
    return Mul(*map(Delta, mark.indices, columns))


def indicators(model: Model, product: Expr) -> list[tuple[Expr, Ref, Index]]:
    """Finds the factors 1[x = c], each with its x and c. A missing cell equals no level, so it needs no mask."""
    factors = []
    for factor in Mul.make_args(product):
        delta = factor.args[1] if isinstance(factor, Masked) else factor
        if not _is_indicator(delta) or factor not in (delta, Masked(Seen(delta.args[0]), delta)):
            continue
        known = model.known_size(delta.args[1].size)
        if known is None or known > FEW_LEVELS:
            factors.append((factor, *delta.args))
    return factors


def has_indicator(expr: Expr) -> bool:
    return any(map(_is_indicator, walk(expr)))


def _is_indicator(expr: Expr) -> bool:
    if not isinstance(expr, Delta):
        return False
    cell, c = expr.args
    if not (isinstance(cell, Ref) and cell.array.role == "data" and isinstance(c, Index) and c.kind == "plain"):
        return False
    return cell.indices[-1] == ROW and all(isinstance(index, Index) and index != c for index in cell.indices)
