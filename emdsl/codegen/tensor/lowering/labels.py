"""Sums against the indicator 1[x = c] of a column of labels, as look-ups and counts.

Written as it stands, the indicator would take a number for every row and level.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sympy import Expr, Mul

from emdsl.algebra.indices import free, unnest, walk
from emdsl.algebra.nodes import Delta, Masked, Over, Seen
from emdsl.algebra.symbols import ROW, Index, Ref, ordered
from emdsl.codegen.tensor import operations as op
from emdsl.codegen.tensor.builder import Value
from emdsl.language.model.ir import Model

if TYPE_CHECKING:
    from emdsl.codegen.tensor.lowering.expressions import Lowering

FEW_LEVELS = 8  # indicators of so few levels are quicker than look-ups


def looked_up(lower: "Lowering", product: Expr, summed: Sequence[Index]) -> tuple[Expr, list[Index], Value] | None:
    """In a sum over c of 1[x = c] table[c]: the other factors, the indices left to sum, and table[x]."""
    for indicator, cell, c in _indicators(lower.scope.model, product):
        others = Mul.make_args(product / indicator)
        table = Mul(*(factor for factor in others if c in free(factor)))
        if c not in summed or ROW in free(table):
            continue
        rest, columns = product / indicator / table, cell.indices[:-1]
        levels = ordered(index for index in free(table) if index.follows_row)
        batch = ordered(free(table) - {*levels, *columns, c})
        adds_columns = bool(columns) and columns[0] in summed and columns[0] not in free(rest)
        entries = lower.at(table, (*batch, *levels, *columns, c))
        kept, gone = ((), (c, *columns)) if adds_columns else (columns, (c,))
        labels = _labels(lower, cell, c, levels)
        selected = lower.build.apply(op.LookUp(adds_columns), labels, entries, axes=(*batch, *kept, ROW))
        return rest, [index for index in summed if index not in gone], selected
    return None


def counted(lower: "Lowering", body: Expr, levels: Sequence[Index]) -> Value | None:
    """The sum over the rows at each of `levels` of 1[x = c] times a weight."""
    build, (summed, body) = lower.build, _with_indicators_outside(body)
    for indicator, cell, c in _indicators(lower.scope.model, body):
        rest, columns = body / indicator, cell.indices[:-1]
        if c in summed or c in free(rest):
            continue
        weight = lower.product(rest, [index for index in summed if index not in columns], [lower.scope.weight])
        batch = [axis for axis in weight.axes if axis not in (*columns, ROW)]
        weighted_columns = [column for column in columns if column in weight.axes]
        operands = _labels(lower, cell, c, levels), build.at(weight, (*batch, *weighted_columns, ROW))
        return build.summed(
            build.apply(op.Count(bool(weighted_columns)), *operands, axes=(*batch, *levels, *columns, c)), summed
        )
    return None


def _indicators(model: Model, product: Expr) -> list[tuple[Expr, Ref, Index]]:
    """The factors 1[x = c], each with its x and its c. A missing cell equals no level, so it needs no mask."""
    indicators = []
    for factor in Mul.make_args(product):
        delta = factor.args[1] if isinstance(factor, Masked) else factor
        if not _is_indicator(delta) or factor not in (delta, Masked(Seen(delta.args[0]), delta)):
            continue
        known = model.known_size(delta.args[1].size)
        if known is None or known > FEW_LEVELS:
            indicators.append((factor, *delta.args))
    return indicators


def _labels(lower: "Lowering", cell: Ref, c: Index, levels: Sequence[Index]) -> Value:
    scope = lower.scope
    return lower.build.apply(op.Labels(), lower(cell).tensor, scope.size(c.size), *scope.level_pairs(levels))


def _is_indicator(expr: Expr) -> bool:
    if not isinstance(expr, Delta):
        return False
    cell, c = expr.args
    if not (isinstance(cell, Ref) and cell.array.role == "data" and isinstance(c, Index) and c.kind == "plain"):
        return False
    return cell.indices[-1] == ROW and all(isinstance(index, Index) and index != c for index in cell.indices)


def _with_indicators_outside(body: Expr) -> tuple[tuple[Index, ...], Expr]:
    """The indices of a sum that holds an indicator, as that over columns does, and the body without that sum."""
    for factor in Mul.make_args(body):
        if isinstance(factor, Over) and any(map(_is_indicator, walk(factor))):
            summed, inside = unnest(factor, free(body))
            return summed, body / factor * inside
    return (), body
