"""The matrices and vectors of a Kalman filter, read off the terms of the states and of what sees them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from sympy import Add, Expr, Pow, S

from emdsl.algebra.calculus import contract, derivative
from emdsl.algebra.indices import all_indices, free, holds, rename, rewrite, substitute, total
from emdsl.algebra.nodes import Delta, Differs, Inverse, LogDet, Masked, Over
from emdsl.algebra.plates import FIRST, LATER, from_row, up_to_row
from emdsl.algebra.symbols import ROW, Array, Index, Look, Ref, lag_of, ordered
from emdsl.derive.definitions import Definition, Names, collect
from emdsl.derive.elimination.normal.stacks import (
    Covariance,
    Normal,
    Stack,
    at_zero,
    times,
)
from emdsl.derive.elimination.operations import Kalman
from emdsl.derive.joint import Continuous, Term
from emdsl.language.laws import Evolving, Noiseless, multiplier_of
from emdsl.language.model.ir import Model

# What the filter and the smoother give: each with its letter, and its number of axes.
RESULTS = {
    "predicted": ("a", 1),
    "predicted_variance": ("P", 2),
    "filtered": ("f", 1),
    "filtered_variance": ("F", 2),
    "mean": ("m", 1),
    "variance": ("V", 2),
    "cross": ("C", 2),  # the covariance with the state before
    "evidence": ("e", 0),
    "volume": ("v", 0),
    "pull": ("u", 1),
    "undetermined": ("o", 0),
    "multiplier": ("m λ", 1),
    "multiplier_variance": ("V λ", 2),
    "with_state": ("C λ", 2),
    "with_before": ("B λ", 2),
}


@dataclass(frozen=True)
class Recent(Stack):
    """Each entry of an unknown has so many places as its depth, for its values in this row and in earlier ones."""

    depths: tuple[int, ...] = ()

    def place(self, unknown: Continuous, entry: Sequence[Expr], back: int = 0) -> Expr:
        at = self.unknowns.index(unknown)
        before = Add(*(depth * other.size for other, depth in zip(self.unknowns[:at], self.depths)))
        return before + self.depths[at] * (unknown.place(entry) - 1) + back + 1

    def seed(self, *axis: Index) -> Callable[[Ref], Expr]:
        """Every earlier row is read from the stack of the row before."""

        def of(ref: Ref) -> Expr:
            if min(lag_of(ref), 1) != self.lag:
                return S.Zero
            unknown = self.unknowns[self.arrays.index(ref.array)]
            return Delta(self.place(unknown, ref.indices[:-1], lag_of(ref) - self.lag), *axis) if axis else S.One

        return of

    def vector(self, values: Mapping[Continuous, Expr], back: int = 0) -> Expr:
        """Returns the vector with these values, each along its unknown's own axis, in the places of one lag."""
        if not self.axes:
            return Add(*values.values())
        return Add(*(total(Delta(self.place(u, u.axes, back), self.axes[0]) * v, *u.axes) for u, v in values.items()))


def stacked_states(model: Model, states: list[Continuous], terms: list[Term]) -> Recent:
    """Returns the states with the earlier values that they need, and the residuals of outcomes with no noise."""
    depths = {u: max(model.looked_back_at.get(u.array.name, 1), _law_of(u).opening) for u in states}
    for outcome in (variable for variable in model.observed if isinstance(variable.law, Noiseless)):
        residual = Array(f"residual_{outcome.name}", "latent", look=Look("ε", outcome.name))
        depths[Continuous(outcome, residual, states[0].plates)] = 1
    axes = Stack.of([unknown for unknown, depth in depths.items() for _ in range(depth)], terms).axes
    return Recent(tuple(depths), axes, depths=tuple(depths.values()))


def _law_of(state: Continuous) -> Evolving:
    assert isinstance(state.variable.law, Evolving)
    return state.variable.law


def as_multiplier(unknown: Continuous) -> Continuous:
    return replace(unknown, array=multiplier_of(unknown.variable.array))


class _Move(NamedTuple):
    """An unknown given what it depends on. The mean runs along its own axis."""

    mean: Expr
    noise: Covariance


def _move(single: Stack, terms: Expr) -> _Move:
    """Reads one unknown's move off its terms in some rows. A flat law has none."""
    (unknown,), axes = single.unknowns, single.axes
    multiplier = replace(single, unknowns=(as_multiplier(unknown),))
    if holds(terms, *multiplier.arrays) or not holds(terms, unknown.array):
        mean, variance = at_zero(multiplier.slope(terms, *axes[:1]), multiplier), -multiplier.precision(terms)
    else:
        variance = _variance(single, terms)
        mean = _solved(single, terms, variance, _without_now(single.slope(terms, *axes[:1]), unknown))
    return _Move(single.part(unknown, _without_now(mean, unknown)), Covariance(single, single, variance))


def _without_now(expr: Expr, unknown: Continuous) -> Expr:
    return substitute(expr, unknown.array, lambda ref: ref if lag_of(ref) else S.Zero)


def _moves(single: Stack, terms: Expr) -> tuple[_Move, _Move]:
    """Returns a state's move in the first row, and in the later ones. It may have its first law in some of those."""
    law = _law_of(single.unknowns[0])
    opens, goes_on, tests = up_to_row(law.opening), from_row(law.opening), law.has_noise.atoms(Differs)
    first, later = (terms.xreplace(dict.fromkeys(tests, S.One) | {opens: S(k), goes_on: S(1 - k)}) for k in (1, 0))
    # A step's mean does not depend on its variance, so it is read before any is set to zero.
    later = rewrite(later, partial(with_unit_variance, tests)) if single.axes and tests else later
    start, (mean, noise) = _move(single, first), _move(single, later)
    variance = noise.value * (law.has_noise if single.axes else 1)
    if law.opening > 1:
        pairs = (start.mean, mean), (start.noise.value, variance)
        mean, variance = (Masked(opens, early) + Masked(goes_on, late) for early, late in pairs)
    return start, _Move(mean, replace(noise, value=variance))


def _joined(stack: Recent, moves: Mapping[Continuous, _Move]) -> tuple[Expr, Expr]:
    """Returns the stack as a formula of the row before, with each unknown for its own noise; and its variance."""
    values: dict[Continuous, Expr] = {}

    def in_full(node: Expr) -> Expr:
        known = (u for u in values if isinstance(node, Ref) and node.array == u.array and not lag_of(node))
        return next((u.replaced_by(values[u], node) for u in known), node)

    for unknown, move in moves.items():
        values[unknown] = rewrite(move.mean, in_full) + unknown.entry
    vector, axes = stack.vector(values), stack.axes
    noise = Normal({}, tuple(move.noise for move in moves.values()))
    return vector, noise.covariance(vector, rename(vector, dict(zip(axes, axes[1:]))))


class FilterInputs:
    """Reads a filter's inputs off the terms of the `moves`, and off those by which the states are `seen`."""

    def __init__(self, model: Model, stack: Recent, moves: list[Term], seen: Expr, names: Names) -> None:
        self.stack, self.seen, self.names = stack, seen, names
        first, later, flat, tied = {}, {}, {}, {}
        for unknown in stack.unknowns:
            variable, single = unknown.variable, Stack.of([unknown], moves, stack.axes)
            terms = collect(model, (term for term in moves if term.owner is variable), unknown.plates)
            if variable.is_chain:
                first[unknown], later[unknown] = _moves(single, terms)
                flat[unknown] = up_to_row(variable.flat_rows) if variable.flat_rows else S.Zero
            else:
                first[unknown] = later[unknown] = move = _move(single, terms)
                tied[unknown] = -derivative(move.mean, [variable.array], lambda ref: S(int(not lag_of(ref))))
        (self.first, self.start_variance), (self.later, self.noise) = _joined(stack, first), _joined(stack, later)
        for back in range(1, max(stack.depths)):
            deep = (unknown for unknown, depth in zip(stack.unknowns, stack.depths) if depth > back)
            self.later += stack.vector({u: rename(u.entry, {ROW: ROW - back}) for u in deep}, back)
        self.flat, self.tied = stack.vector(flat), stack.vector(tied)

    def kalman(self, outer: Sequence[Stack], wanted: Iterable[str]) -> Kalman:
        stack, axes = self.stack, self.stack.axes
        first, later = (stack.slope(vector, *axes[1:]) for vector in (self.first, self.later))
        transition = replace(stack, lag=1).slope(self.later, *axes[1:])
        loading = later if first == later else Masked(FIRST, first) + Masked(LATER, later)
        inputs = {
            "start_variance": self._define("start_variance", "P start", self.start_variance, axes),
            "noise": self._define("noise", "W", self.noise, axes),
            "transition": self._define("transition", "T", transition, axes, is_symmetric=False),
            "information": self._define("information", "J", stack.precision(self.seen), axes),
            **self._linear(lambda vector: at_zero(vector, stack, *outer)),
            "loading": self._define("loading", "L", loading, axes, is_symmetric=False),
            "flat": self._define("flat", "h", self.flat, axes[:1]),
            "tied": self._define("tied", "d", self.tied, axes[:1]),
        }
        is_singular = max(stack.depths) > 1 or any(u.variable.has_branch(Noiseless) for u in stack.unknowns)
        has_loading = any(u.array in other.variable.parents for u in stack.unknowns for other in stack.unknowns)
        results = self._results(wanted, inputs.values())
        return Kalman(axes=axes, results=results, has_loading=has_loading, is_singular=is_singular, like=None, **inputs)

    def slopes(self, kalman: Kalman, other: Stack) -> Kalman:
        inputs = self._linear(lambda vector: other.slope(vector, *other.axes[1:]), other)
        means = [name for name in kalman.results if RESULTS[name][1] == 1]
        results = self._results(means, (*kalman.inputs, *inputs.values()), other)
        return replace(
            kalman, start=inputs["start"], offset=inputs["offset"], shift=inputs["shift"], results=results, like=kalman
        )

    def _linear(self, part: Callable[[Expr], Expr], by: Stack | None = None) -> dict[str, Definition]:
        """Returns the inputs that move the means alone, each a `part` of a vector that is linear in the latents."""
        stack, along = self.stack, (*(by.axes[1:] if by else ()), *self.stack.axes[:1])
        vectors = {
            "start": ("a start", self.first),
            "offset": ("c", self.later),
            "shift": ("η", stack.slope(self.seen, *stack.axes[:1])),
        }
        return {
            name: self._define(name, letter, part(vector), along, by, is_symmetric=False)
            for name, (letter, vector) in vectors.items()
        }

    def _define(
        self,
        name: str,
        letter: str,
        value: Expr,
        along: tuple[Index, ...],
        by: Stack | None = None,
        is_symmetric: bool = True,
    ) -> Definition:
        by_row = [ROW] if any(index.follows_row for index in free(value)) else []
        return self.names.define(*self._called(name, letter, by), value, (*along, *by_row), is_symmetric=is_symmetric)

    def _results(self, wanted: Iterable[str], inputs: Iterable[Definition], by: Stack | None = None) -> dict[str, Ref]:
        classes = ordered(index for definition in inputs for index in definition.ref.indices if index.kind == "class")
        axes, results = self.stack.axes, {}
        for name in wanted:
            letter, count = RESULTS[name]
            mirrored = len(classes) if axes and name.endswith("variance") else None
            called, look = self._called(name, letter, by)
            array = self.names.array(called, "posterior", look, mirrored=mirrored)
            results[name] = array[(*classes, *(by.axes[1:] if by else ()), *axes[:count], ROW)]
        return results

    def _called(self, name: str, letter: str, by: Stack | None) -> tuple[str, Look]:
        if by:
            return f"{name}_{self.stack.name}_{by.name}", Look("K", f"{letter} {by.name}")
        return f"{name}_{self.stack.name}", Look(letter[0], letter[2:])


def _variance(stack: Stack, terms: Expr) -> Expr:
    precision = stack.precision(terms)
    if isinstance(precision, Inverse):
        return rename(precision.body, dict(zip(precision.bound, stack.axes)))
    return Inverse(precision, *stack.axes, *stack.axes) if stack.axes else 1 / precision


def with_unit_variance(tests: Iterable[Expr], node: Expr) -> Expr:
    """Puts one in place of a variance that is inverted, in the steps where a test fails and makes it zero."""
    is_matrix = isinstance(node, Inverse | LogDet)
    is_inverted = is_matrix or isinstance(node, Pow) and node.exp.is_negative
    failed = (Delta(*test.args) for test in tests if is_inverted and node.args[0].xreplace({test.args[0]: 0}) == 0)
    if (still := Add(*failed)) == 0:
        return node
    return node.func(node.args[0] + still * (Delta(*node.bound) if is_matrix else 1), *node.args[1:])


def _solved(stack: Stack, terms: Expr, variance: Expr, derivative: Expr) -> Expr:
    """Returns the variance times a derivative of the terms, cancelled if that has the precision as a factor."""
    precision = stack.precision(terms)
    if not stack.axes:
        return derivative / precision
    if isinstance(precision, Inverse):
        return rewrite(derivative, partial(_without, precision))
    between = stack.axes[1].fresh(all_indices(derivative, variance))
    return times(rename(variance, {stack.axes[1]: between}), derivative, (stack.axes[0], between))


def _without(precision: Inverse, node: Expr) -> Expr:
    if isinstance(node, Inverse) and rename(node.body, dict(zip(node.bound, precision.bound))) == precision.body:
        return Delta(*node.args[3:])
    return contract(node.body, *node.bound) if isinstance(node, Over) else node
