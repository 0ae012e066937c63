"""The Kalman filter and smoother as a textbook states them."""

import functools
from dataclasses import dataclass

from sympy import Expr, S

from emdsl.algebra.functions import Log
from emdsl.algebra.indices import all_indices, rename, total
from emdsl.algebra.nodes import Inverse, LogDet
from emdsl.algebra.plates import FIRST, LATER
from emdsl.algebra.symbols import ROW, Array, Look, Ref
from emdsl.derive.definitions import Definition
from emdsl.derive.elimination.operations import Kalman
from emdsl.typeset.formulas.phrases import LAST, Either, Terms


@dataclass(frozen=True, kw_only=True)
class Recursions:
    """The filter's and the smoother's formulas, which read each other's earlier or later rows."""

    inputs: tuple[Definition, ...]
    predict: tuple[Definition, ...]
    update: tuple[Definition, ...]
    smooth: tuple[Definition, ...]
    evidence: tuple[Definition, ...] = ()
    cross: tuple[Definition, ...] = ()

    @property
    def definitions(self) -> tuple[Definition, ...]:
        return *self.inputs, *self.predict, *self.update, *self.evidence, *self.smooth, *self.cross


class _Matrices:
    """A matrix is an expression along both axes, and a vector along the first. With no axes they are numbers."""

    def __init__(self, step: Kalman) -> None:
        self.axes = step.axes

    def times(self, *factors: Expr) -> Expr:
        def pair(right: Expr, left: Expr) -> Expr:
            i, j = self.axes
            between = j.fresh(all_indices(left, right, i, j))
            return total(rename(left, {j: between}) * rename(right, {i: between}), between)

        return functools.reduce(pair if self.axes else Expr.__mul__, reversed(factors))

    def transposed(self, matrix: Expr) -> Expr:
        return rename(matrix, dict(zip(self.axes, self.axes[::-1])))

    def inverse(self, matrix: Expr) -> Expr:
        return Inverse(matrix, *self.axes, *self.axes) if self.axes else 1 / matrix

    def log_det(self, matrix: Expr) -> Expr:
        return LogDet(matrix, *self.axes) if self.axes else Log(matrix)

    def around(self, outer: Expr, inner: Expr) -> Expr:
        return self.times(outer, inner, self.transposed(outer))


def _at(by: int, expr: Expr) -> Expr:
    return rename(expr, {ROW: ROW + by})


def recursions(step: Kalman, inputs: tuple[Definition, ...]) -> Recursions:
    """Returns the recursions in the letters of the elimination of states. A pass for slopes needs only the means."""
    linalg = _Matrices(step)
    first_variance, first_mean, W, T, c, J, eta = (definition.ref for definition in step.inputs)
    a, P, f, F, e, m, V, C = {**(step.like or step).results, **step.results}.values()
    gain: Ref = Array(f"#gain {V.array.name}", "posterior", look=Look("B"))[C.indices]
    predicted = Definition(a, Either(FIRST, first_mean, Terms(linalg.times(T, _at(-1, f)), c)))
    filtered = Definition(f, linalg.times(F, linalg.times(linalg.inverse(P), a) + eta))
    smoothed = Definition(m, Either(LAST, f, Terms(f, linalg.times(gain, _at(1, m - a)))))
    if step.like:
        fresh = tuple(new for new, old, shared in zip(inputs, step.inputs, step.like.inputs) if old != shared)
        return Recursions(inputs=fresh, predict=(predicted,), update=(filtered,), smooth=(smoothed,))
    distance = total((f - a) * linalg.times(linalg.inverse(P), f - a), *step.axes[:1])
    return Recursions(
        inputs=inputs,
        predict=(predicted, Definition(P, Either(FIRST, first_variance, Terms(linalg.around(T, _at(-1, F)), W)))),
        update=(Definition(F, linalg.inverse(linalg.inverse(P) + J)), filtered),
        evidence=(Definition(e, (linalg.log_det(F) - linalg.log_det(P) - distance) / 2),),
        smooth=(
            Definition(gain, linalg.times(F, linalg.transposed(_at(1, T)), linalg.inverse(_at(1, P)))),
            smoothed,
            Definition(V, Either(LAST, F, Terms(F, linalg.around(gain, _at(1, V - P))))),
        ),
        cross=(Definition(C, Either(LATER, linalg.times(V, linalg.transposed(_at(-1, gain))), S.Zero)),),
    )
