"""The numbers that an expression is evaluated in, and each operation on arrays of them.

`PLAIN_FLOATS` and `DIGITS` are for checking compiled code, and share nothing with its kernels, except that functions of
matrices have one form in floats. In both, log(0) is minus infinity, zero times infinity is zero, and what has no real
value is NaN.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from emdsl.algebra import nodes
from emdsl.algebra.functions import LogAddExp, Numerics, numerics_of
from emdsl.algebra.precision import mp, of_matrices, on_arrays
from emdsl.numerics import matrix_functions


def _truth(test: Any) -> np.ndarray:
    return np.asarray(test, float)


def _in_floats(relation: np.ufunc) -> Callable[[Any, Any], np.ndarray]:
    """Compares in floats: a cell that reads 0.3 is at a limit of 0.3, though not to 50 digits."""
    return lambda a, b: _truth(relation(np.asarray(a, float), np.asarray(b, float)))


def _inside(x: Any, low: Any, high: Any, whole: Any) -> np.ndarray:
    x, low, high, whole = (np.asarray(part, float) for part in (x, low, high, whole))
    return _truth((low <= x) & (x <= high) & ((whole == 0) | (x % 1 == 0)))


def _pick(position: Any, *items: Any) -> np.ndarray:
    chosen = np.asarray(position, float)
    return np.select([chosen == place for place in range(1, len(items) + 1)], items, np.nan)


# What does not depend on the kind of number.
STRUCTURE: dict[Any, Any] = {
    sympy.Add: lambda *terms: sum(terms[1:], terms[0]),
    nodes.Delta: _in_floats(np.equal),
    nodes.Differs: _in_floats(np.not_equal),
    nodes.Exceeds: _in_floats(np.greater),
    nodes.Seen: lambda cell: _truth(~np.isnan(np.asarray(cell, float))),
    nodes.Inside: _inside,
    nodes.Masked: lambda condition, body: np.where(np.asarray(condition, bool), body, 0.0),
    nodes.Require: lambda condition: np.log(np.asarray(condition, float)),
    nodes.Pick: _pick,
}


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    dtype: type
    numbers: Callable[[Any], Any]  # from an array of floats or of its own numbers
    constant: Callable[[Expr], Any]
    product: Callable[..., Any]
    method: Callable[[Numerics], Callable[..., Any]]  # which of a function's implementations it uses
    inverse: Callable[[np.ndarray], np.ndarray]  # of matrices along the last two axes
    log_det: Callable[[np.ndarray], np.ndarray]
    of_matrix: Callable[..., np.ndarray]  # from a `MatrixFunction`'s word and its matrices

    def function(self, kind: type) -> Callable[..., Any]:
        if kind is sympy.Mul:
            return self.product
        if kind is LogAddExp:  # NumPy limits the arguments of one call
            return lambda *terms: functools.reduce(self.method(kind.numerics), terms)
        return STRUCTURE.get(kind) or self.method(numerics_of(kind))


def _of_matrices_in_floats(word: str, *matrices: np.ndarray) -> np.ndarray:
    if word != "expm":
        return getattr(matrix_functions, word)(*matrices)
    # Along the axes of its times the kernel works out equal matrices once, as those of a forecast's paths are.
    stacks = [np.moveaxis(stack, (-2, -1), (0, 1)) for stack in np.broadcast_arrays(*matrices)]
    return np.moveaxis(matrix_functions.expm(np.ones(stacks[0].shape[2:]), *stacks), (0, 1), (-2, -1))


FLOATS = Arithmetic(
    dtype=float,
    numbers=lambda array: np.asarray(array, float),
    constant=lambda atom: np.float64(float(atom) if atom.is_extended_real else np.nan),
    product=lambda *factors: math.prod(factors),
    method=lambda numerics: numerics.value,
    inverse=np.linalg.inv,
    log_det=lambda matrices: np.linalg.slogdet(matrices)[1],
    of_matrix=_of_matrices_in_floats,
)


def _times(left: Any, right: Any) -> Any:
    product = left * right
    if not np.any(product != product):
        return product
    vanishes = ((left == 0) & (abs(right) == np.inf)) | ((right == 0) & (abs(left) == np.inf))
    return np.where(vanishes, 0.0, product)


def _real_log_det(matrices: np.ndarray) -> np.ndarray:
    signs, logs = np.linalg.slogdet(matrices)
    return np.where(signs > 0, logs, np.nan)


PLAIN_FLOATS = replace(
    FLOATS,
    product=lambda *factors: functools.reduce(_times, factors),
    method=lambda numerics: numerics.check or numerics.value,
    log_det=_real_log_det,
)


def _constant(atom: Expr) -> Any:
    if atom.is_Rational:
        return mp.mpf(atom.p) / atom.q
    named = {sympy.pi: mp.pi, sympy.E: mp.e}
    return mp.mpf(named.get(atom, FLOATS.constant(atom)))


def _gauss_jordan(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the inverses and the pivots of positive definite matrices, which need no exchange of rows."""
    work = np.array(on_arrays(mp.mpf)(matrices))
    pivots = np.empty(work.shape[:-1], object)
    for i in range(work.shape[-1]):
        pivots[..., i] = work[..., i, i]
        column = work[..., :, i].copy()
        work[..., :, i], work[..., i, i] = mp.zero, mp.one
        row = work[..., i, :] * on_arrays(lambda pivot: 1 / pivot if pivot > 0 else mp.nan)(pivots[..., i, None])
        work -= column[..., :, None] * row[..., None, :]
        work[..., i, :] = row
    return work, pivots


DIGITS = Arithmetic(
    dtype=object,
    numbers=on_arrays(mp.mpf),
    constant=_constant,
    product=PLAIN_FLOATS.product,
    method=lambda numerics: on_arrays(numerics.digits),
    inverse=lambda matrices: _gauss_jordan(matrices)[0],
    log_det=lambda matrices: on_arrays(mp.log)(_gauss_jordan(matrices)[1]).sum(-1),
    of_matrix=of_matrices,
)
