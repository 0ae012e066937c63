"""What follows from U' U = I: identities for U diag(w) U', and the update of U where Q has it in a trace."""

from collections.abc import Container, Iterator, Sequence

from sympy import Add, Expr, Mul

from emdsl.algebra.identities import log_of, tidy
from emdsl.algebra.indices import (
    all_indices,
    free,
    holds,
    opened,
    rename,
    rewrite,
    scalar_and_matrix,
    summands,
    total,
    unnest,
)
from emdsl.algebra.nodes import Form, Inverse, LogDet, Over
from emdsl.algebra.symbols import Array, Index, Ref
from emdsl.derive.updates import NoUpdate, Rotation
from emdsl.language.domains import Orthogonal
from emdsl.language.model.ir import Model


def diagonalised(model: Model, expr: Expr) -> Expr:
    """Rewrites a tidy expression: U diag(w) U' has the inverse U diag(1/w) U', and the determinant of diag(w)."""
    orthogonal = [param.array for param in model.params if isinstance(param.domain, Orthogonal)]

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Inverse | LogDet) or not isinstance(node.body, Over) or node.body.bound[1:]:
            return node
        (i, j), (axis,) = node.bound, node.body.bound
        weight, sides = scalar_and_matrix(node.body.body, (i, j))
        if not _is_one_column(sides, orthogonal, {i, j}, axis) or holds(weight, *orthogonal):
            return node
        if isinstance(node, LogDet):
            return total(log_of(weight), axis)
        return rename(total(sides / weight, axis), dict(zip((i, j), node.args[3:])))

    return tidy(rewrite(expr, rule)) if holds(expr, *orthogonal) else expr


def _is_one_column(product: Expr, arrays: Container[Array], rows: set[Index], column: Index) -> bool:
    """Tells whether the product is U[i, column] U[j, column], for these two rows of one matrix."""
    match Mul.make_args(product):
        case (Ref() as left, Ref() as right) if left.array == right.array and left.array in arrays:
            (*which, i, a), (*other, j, b) = left.indices, right.indices
            is_whole = all(free(position).isdisjoint({*rows, column}) for position in which)
            return which == other and is_whole and {i, j} == rows and a == b == column and column not in rows
    return False


def rotation(terms: Sequence[Expr], target: Ref) -> Rotation:
    """Returns the update of U, for terms of Q that add up to minus the sum over its columns u_j of u_j' M_j u_j."""
    row, column = target.indices[-2:]
    other = row.fresh(all_indices(target))
    parts = [part for term in terms for part in _matrices(term, target, (row, other, column))]
    matrices, weights = zip(*(scalar_and_matrix(part, [column]) for part in parts))
    is_shared = len(set(weights)) == 1 and free(weights[0]).isdisjoint({row, other})
    return Rotation(
        arrays=(target.array,),
        batch=target.indices[:-2],
        terms=Add(*terms),
        entries=(target,),
        rows=(row, other),
        matrix=Add(*(matrices if is_shared else parts)),
        weights=weights[0] if is_shared else None,
    )


def _matrices(term: Expr, target: Ref, names: tuple[Index, Index, Index]) -> Iterator[Expr]:
    """Returns the term's parts of M, with these names for its two axes and for the column."""
    written_out = rewrite(term, lambda node: opened(node) if isinstance(node, Form) else node)
    for part in summands(written_out):
        over, body = unnest(part, {*free(target), *names})
        sides = Mul(*(factor for factor in Mul.make_args(body) if holds(factor, target.array)))
        ends = [factor.indices[-2:] for factor in Mul.make_args(sides) if isinstance(factor, Ref)]
        rows, column = [row for row, _ in ends], ends[0][1] if ends else None
        if not (column in over and set(rows) <= set(over) and _is_one_column(sides, [target.array], set(rows), column)):
            raise NoUpdate(f"it must {Orthogonal.rule}")
        rest = total(-body / sides, *(index for index in over if index not in (*rows, column)))
        yield rename(rest, dict(zip((*rows, column), names)))
