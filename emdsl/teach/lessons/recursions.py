"""The Kalman filter and smoother as a textbook states them."""

import functools
from dataclasses import dataclass

from sympy import Expr, S, pi

from emdsl.algebra.functions import Log
from emdsl.algebra.indices import all_indices, free, rename, rows, total
from emdsl.algebra.length import length
from emdsl.algebra.nodes import Delta, Inverse, LogDet, Masked
from emdsl.algebra.plates import FIRST, LATER
from emdsl.algebra.symbols import ROW, Array, Look, Ref
from emdsl.derive.definitions import Definition, Names, inlined
from emdsl.derive.elimination.normal.states import Observation
from emdsl.derive.elimination.operations import Kalman
from emdsl.typeset.formulas.phrases import LAST
from emdsl.typeset.formulas.shapes import Either, Terms

WIDTH = Array("#width", "const", 0, look=Look("κ"))[()]  # the variance of which a flat distribution is the limit


@dataclass(frozen=True, kw_only=True)
class Recursions:
    """The filter's and the smoother's formulas, which read each other's earlier or later rows."""

    inputs: tuple[Definition, ...]
    predict: tuple[Definition, ...]
    update: tuple[Definition, ...]
    smooth: tuple[Definition, ...]
    gain: tuple[Definition, ...] = ()
    evidence: tuple[Definition, ...] = ()
    cross: tuple[Definition, ...] = ()
    multipliers: tuple[Definition, ...] = ()

    @property
    def definitions(self) -> tuple[Definition, ...]:
        forwards = *self.predict, *self.gain, *self.update, *self.evidence
        return *self.inputs, *forwards, *self.smooth, *self.cross, *self.multipliers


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

    def diagonal(self, vector: Expr) -> Expr:
        return vector * Delta(*self.axes) if self.axes else vector

    def around(self, outer: Expr, inner: Expr) -> Expr:
        return self.times(outer, inner, self.transposed(outer))


def _at(by: int, expr: Expr) -> Expr:
    return rename(expr, {ROW: ROW + by})


def recursions(step: Kalman, inputs: tuple[Definition, ...], seen: Observation | None) -> Recursions:
    """Returns the recursions in the letters of the elimination of states. A pass for slopes needs only the means."""
    formulas = _Formulas(step)
    stages = formulas.without_inverses() if step.is_singular else formulas.with_inverses()
    stages |= {"predict": formulas.predict(), "evidence": [formulas.evidence()]}
    plain = [given for given in (*inputs, *(step.like or step).inputs) if _is_plain(given, step)]
    if step.like:
        inputs = tuple(new for new, old, shared in zip(inputs, step.inputs, step.like.inputs) if old != shared)
    wanted = {*step.results.values(), formulas.r, *([] if step.like else formulas.helpers)}
    wanted |= {formulas.u} if step.is_singular else set()
    if seen and not (step.is_singular or step.like):
        stages["gain"], stages["update"][:2] = formulas.with_gain(seen)
        wanted |= {line.ref for line in stages["gain"]}
    kept = {
        name: tuple(Definition(line.ref, inlined(line.value, *plain)) for line in stage if line.ref in wanted)
        for name, stage in stages.items()
    }
    return Recursions(inputs=inputs, **kept)


def by_innovations(step: Kalman, steps: Recursions, seen: Observation) -> Expr:
    """Returns the sum of the innovations' log-densities. For one flat state, the first row's cancels in the limit."""
    error, variance, _ = (line.ref for line in steps.gain[-3:])
    term = Masked(seen.is_seen, Log(2 * pi * variance) + error**2 / variance)
    if not step.axes and step.flat.value == FIRST and seen.is_seen == 1 and seen.loading**2 == 1:
        return -rows(Masked(LATER, term)) / 2
    heights = rows(total(step.flat.ref, *step.axes[:1])) * Log(2 * pi * WIDTH) if step.flat.value != 0 else S.Zero
    return Terms(-rows(term) / 2, heights / 2)


def _is_plain(given: Definition, step: Kalman) -> bool:
    """Whether an input is as short as its name, as a transition of 1 is."""
    return given.value == 0 or not step.axes and length(given.value) <= 3 and ROW not in given.ref.indices


class _Formulas:
    def __init__(self, step: Kalman) -> None:
        self.step, self.linalg = step, _Matrices(step)
        self.results = {**(step.like or step).results, **step.results}
        self.a, self.P, self.f, self.F, self.m, self.V, self.C, *_ = self.results.values()
        self.W, self.T, self.c, self.J, self.eta, self.L = (definition.ref for definition in step.inputs[2:8])
        self.flat, self.tied = (part.ref if part.value != 0 else S.Zero for part in (step.flat, step.tied))
        self.u, self.r = self.results.get("pull", _like(self.m, "u")), _like(self.m, "r")
        self.helpers = [_like(self.C, letter) for letter in "BMN"]

    def _result(self, name: str, value: Expr) -> Definition:
        """Defines one of the results. If the E-step has no use for it, the definition is left out later."""
        return Definition(self.results.get(name, WIDTH), value)

    def predict(self) -> list[Definition]:
        linalg, step = self.linalg, self.step
        flat, later = linalg.diagonal(self.flat), Terms(linalg.around(self.T, _at(-1, self.F)), self.W)
        wide = WIDTH * (linalg.around(self.L, flat) if step.has_loading else flat)
        start = step.start_variance.ref
        if step.flat.value.xreplace({FIRST: S.Zero}) == 0:
            start, wide = Terms(wide if step.axes or wide == 0 else WIDTH, start), S.Zero
        variance = Either(FIRST, start, later)
        return [
            Definition(self.a, Either(FIRST, step.start.ref, Terms(linalg.times(self.T, _at(-1, self.f)), self.c))),
            Definition(self.P, variance if wide == 0 else Terms(wide, variance)),
        ]

    def evidence(self) -> Definition:
        linalg, axes, gap = self.linalg, self.step.axes[:1], self.f - self.a
        volume, pull = linalg.log_det(self.helpers[1]), self.u
        if not self.step.is_singular:
            volume, pull = linalg.log_det(self.F) - linalg.log_det(self.P), linalg.times(linalg.inverse(self.P), gap)
        volume += total(self.flat, *axes) * Log(2 * pi * WIDTH) - total(self.tied, *axes) * Log(2 * pi)
        if "volume" in self.results:
            return self._result("volume", volume / 2)
        return self._result("evidence", (volume - total(gap * pull, *axes)) / 2)

    def with_gain(self, seen: Observation) -> tuple[list[Definition], list[Definition]]:
        """Returns the innovation with its variance and the Kalman gain, and then the update that they give."""
        linalg, a, P, axes, names = self.linalg, self.a, self.P, self.step.axes, Names()
        units = [index for index in a.indices if index not in axes]
        loading = names.define("#loading", Look("H"), seen.loading, (*axes[:1], *{ROW} & free(seen.loading)))
        H = loading.ref if axes else seen.loading
        v, spread = (names.define(f"#{letter} of a row", Look(letter), S.Zero, units).ref for letter in "vS")
        K, projected = _like(a, "K"), linalg.times(P, H)
        gain = [
            Definition(v, Masked(seen.is_seen, Terms(seen.value, -total(H * a, *axes[:1])))),
            Definition(spread, Terms(total(H * projected, *axes[:1]), seen.variance)),
            Definition(K, Masked(seen.is_seen, projected / spread)),
        ]
        left = Terms(P, -spread * K * linalg.transposed(K)) if axes else (1 - K * H) * P
        return [loading, *gain] if axes else gain, [Definition(self.f, Terms(a, K * v)), Definition(self.F, left)]

    def with_inverses(self) -> dict[str, list[Definition]]:
        """Returns the filter in precisions, and the smoother of Rauch, Tung and Striebel."""
        linalg, a, P, f, F, m, V, B = self.linalg, self.a, self.P, self.f, self.F, self.m, self.V, self.helpers[0]
        share = linalg.times(F, linalg.transposed(_at(1, self.T)), linalg.inverse(_at(1, P)))
        return {
            "update": [
                Definition(F, linalg.inverse(linalg.inverse(P) + self.J)),
                Definition(f, linalg.times(F, linalg.times(linalg.inverse(P), a) + self.eta)),
                Definition(self.u, linalg.times(linalg.inverse(P), f - a)),
            ],
            "smooth": [
                Definition(B, Either(LAST, S.Zero, share)),
                Definition(m, Either(LAST, f, Terms(f, linalg.times(B, _at(1, m - a))))),
                Definition(V, Either(LAST, F, Terms(F, linalg.around(B, _at(1, V - P))))),
            ],
            "cross": [Definition(self.C, Either(LATER, linalg.times(V, linalg.transposed(_at(-1, B))), S.Zero))],
        }

    def without_inverses(self) -> dict[str, list[Definition]]:
        """Returns the recursions of Durbin and Koopman, and the moments of the multipliers."""
        linalg, a, P, f, F, u, r = self.linalg, self.a, self.P, self.f, self.F, self.u, self.r
        times, turned, (B, K, N) = linalg.times, linalg.transposed, self.helpers
        seen, loose = self.J + linalg.diagonal(self.tied), linalg.diagonal(1 - self.tied)
        kept, ahead = times(K, loose) if self.tied != 0 else K, times(F, turned(_at(1, self.T)))
        carried = times(self.T, _at(-1, F))

        def by_entry(matrix: Expr) -> Expr:
            return times(turned(self.L), matrix) if self.step.has_loading else matrix

        return {
            "update": [
                Definition(K, linalg.inverse(loose + times(seen, P))),
                Definition(u, times(K, self.eta - times(seen, a))),
                Definition(f, Terms(a, times(P, u))),
                Definition(F, times(P, kept)),
            ],
            "smooth": [
                Definition(B, Either(LAST, S.Zero, times(kept, turned(_at(1, self.T))))),
                Definition(r, Terms(u, times(B, _at(1, r)))),
                Definition(N, Terms(times(K, seen), linalg.around(B, _at(1, N)))),
                Definition(self.m, Either(LAST, f, Terms(f, times(ahead, _at(1, r))))),
                Definition(self.V, Either(LAST, F, Terms(F, -linalg.around(ahead, _at(1, N))))),
            ],
            "cross": [Definition(self.C, Either(LATER, Terms(carried, -times(P, N, carried)), S.Zero))],
            "multipliers": [
                self._result("multiplier", by_entry(r)),
                self._result("multiplier_variance", -turned(by_entry(turned(by_entry(N))))),
                self._result("with_state", by_entry(linalg.diagonal(S.One) - times(N, P))),
                self._result("with_before", Either(LATER, -by_entry(times(N, carried)), S.Zero)),
            ],
        }


def _like(ref: Ref, letter: str) -> Ref:
    """Returns an array of the same shape. Beside a slope, it is named as a slope."""
    look = ref.array.look
    look = Look(look.letter, letter + look.tag[1:]) if look and look.tag else Look(letter)
    return Array(f"#{letter} {ref.array.name}", "posterior", look=look)[ref.indices]
