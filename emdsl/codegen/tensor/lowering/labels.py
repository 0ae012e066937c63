"""Finds the indicators 1[x = c] of a column of labels, so that sums against them can become look-ups and counts.

Written as it stands, the indicator would take a number for every row and level.
"""

from sympy import Expr, Mul

from emdsl.algebra.indices import walk
from emdsl.algebra.nodes import Delta, Masked, Seen
from emdsl.algebra.symbols import ROW, Index, Ref
from emdsl.language.model.ir import Model

FEW_LEVELS = 8  # indicators of so few levels are quicker than look-ups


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
