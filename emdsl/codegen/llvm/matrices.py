"""Functions of a small matrix that each row or group has, written out entry by entry.

One that is not positive definite gives no numbers, and so no likelihood.
"""

from typing import Any

import numpy as np

from emdsl.codegen.llvm.drafts import Draft, Values
from emdsl.codegen.llvm.loops import ROWS, Array, Assign, For, Span, Statement
from emdsl.codegen.llvm.scalars import as_scalar, where

Square = dict[tuple[int, int], Any]


def of_matrix(draft: Draft, function: str, matrix: Values) -> Values:
    (*batch, _, _), size, steps = matrix.axes, matrix.shape[-1], list[Statement]()
    every = [(i, j) for i in range(size) for j in range(size)]
    lower = [(i, j) for i, j in every if j <= i]

    def kept(value: Any) -> Any:
        steps.append(Assign(entry := Array((), Span.LANES)[()], value))
        return entry

    def cholesky() -> Square:
        root: Square = dict.fromkeys(every, 0)
        for i, j in lower:
            rest = matrix[(*batch, i, j)] - sum(root[i, k] * root[j, k] for k in range(j))
            root[i, j] = kept(np.sqrt(where(rest > 0, rest, np.nan)) if i == j else rest / root[j, j])
        return root

    def whitener() -> Square:
        root, white = cholesky(), dict.fromkeys(every, 0)
        for i, j in lower:
            white[i, j] = kept((float(i == j) - sum(root[i, k] * white[k, j] for k in range(j, i))) / root[i, i])
        return white

    def inverse() -> Square:
        white = whitener()
        return {(i, j): sum(white[k, i] * white[k, j] for k in range(max(i, j), size)) for i, j in every}

    def symmetric() -> Square:
        return {(i, j): (matrix[(*batch, i, j)] + matrix[(*batch, j, i)]) / 2 for i, j in every}

    if function == "log_det":
        root = cholesky()
        result = Array(matrix.shape[:-2], Span.TILE)
        steps.append(Assign(result[tuple(batch)], as_scalar(2 * sum(np.log(root[i, i]) for i in range(size)))))
    else:
        entries = {"cholesky": cholesky, "whitener": whitener, "inverse": inverse, "symmetric": symmetric}[function]()
        result = Array(matrix.shape, Span.TILE)
        steps += [Assign(result[(*batch, *at)], as_scalar(value)) for at, value in entries.items()]
    draft.write(For((*batch, ROWS), tuple(steps)))
    return Values.of(result)
