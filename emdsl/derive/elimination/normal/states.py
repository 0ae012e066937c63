"""The continuous states of Markov chains, by the Kalman filter and smoother.

The chains' own terms are a normal density of each state given the one before, and its mean and variance are read off
them as a posterior's are. The other terms in a row's state are a quadratic too. That is all that the filter needs.

A real latent of the series may stand in those terms. The means are then linear in it, and their slopes obey the same
recursions.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra.calculus import contract
from emdsl.algebra.functions import Log
from emdsl.algebra.indices import all_indices, free, rename, rewrite, total
from emdsl.algebra.nodes import Delta, Differs, Inverse, LogDet, Over
from emdsl.algebra.plates import FIRST, LATER
from emdsl.algebra.symbols import ROW, Index, Look, Ref, ordered
from emdsl.derive.definitions import Definition, Names, collect
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.normal.gaussian import Gaussian, check_quadratic
from emdsl.derive.elimination.normal.stacks import (
    Covariance,
    Normal,
    Stack,
    at_zero,
    further_out,
    is_further_out,
    moved_by,
    times,
)
from emdsl.derive.elimination.operations import Kalman
from emdsl.derive.elimination.protocol import Hidden, terms_with
from emdsl.derive.elimination.remarks import Equation, Line, Listed, listed, remark
from emdsl.derive.joint import Continuous, Term
from emdsl.language.laws import Evolving, Tensor
from emdsl.language.model.ir import Model
from emdsl.numerics.paths import normal_path

# What the filter and the smoother give: each with its letter, and its number of axes.
RESULTS = {
    "predicted": ("a", 1),
    "predicted_variance": ("P", 2),
    "filtered": ("f", 1),
    "filtered_variance": ("F", 2),
    "evidence": ("e", 0),
    "mean": ("m", 1),
    "variance": ("V", 2),
    "cross": ("C", 2),  # the covariance with the state before
}
MEANS, SPREADS = ("predicted", "filtered", "mean"), ("variance", "cross")


class States(Gaussian):
    """Solves a precision that links each row's states with its neighbours' alone."""

    def __init__(self, model: Model, hidden: list[Continuous], terms: list[Term], names: Names) -> None:
        check_quadratic(terms, hidden)
        self.stack = stack = Stack.of(hidden, terms)
        plates, outer = hidden[0].plates, further_out(model, stack, terms_with(hidden, terms))
        moves = [term for term in terms if any(term.owner is unknown.variable for unknown in hidden)]
        rest = [term for term in terms if term not in moves]
        inputs = _Inputs(stack, collect(model, moves, plates), collect(model, terms_with(hidden, rest), plates), names)
        self.kalman = inputs.kalman(outer)
        self.slopes = {other: inputs.slopes(self.kalman, other) for other in outer}  # of the means, on outer latents

        results, before = self.kalman.results, replace(stack, lag=1)
        self.parts = stack.unstacked(results["mean"], names)  # each chain's smoothed mean, with those latents at zero
        covariances = (
            Covariance(stack, stack, results["variance"]),
            Covariance(before, before, rename(results["variance"], {ROW: ROW - 1})),
            Covariance(stack, before, results["cross"]),
        )
        moved = _moved(self.slopes, "mean")
        self.means = {unknown: part.ref + stack.part(unknown, moved) for unknown, part in zip(hidden, self.parts)}
        self.linear = Normal(self.means, covariances)
        self.operations = (self.kalman, *self.parts, *self.slopes.values())
        self.left = [replace(term, body=self.given_rows("filtered").at_mean(term.body)) for term in rest]
        self.left.append(Term(hidden[0].variable, plates, (), self.evidence))

    @staticmethod
    def gather(first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        states: list[Hidden] = [u for u in beside if isinstance(u, Continuous) and u.variable.is_chain]
        return states if first in states else []

    @staticmethod
    def tolerates(unknown: Hidden, other: Continuous) -> bool:
        return other.variable.is_chain or is_further_out(other, unknown)

    @property
    def evidence(self) -> Expr:
        """The evidence given the outer latents. A mere correction to its value at zero could cancel."""
        results, axes = self.kalman.results, self.stack.axes
        if not self.slopes:
            return results["evidence"]
        gap = self._mean("filtered") - self._mean("predicted")
        before, after = results["predicted_variance"], results["filtered_variance"]
        if not axes:
            return (Log(after) - Log(before) - gap**2 / before) / 2
        distance = total(gap * times(Inverse(before, *axes, *axes), gap, axes), axes[0])
        return (LogDet(after, *axes) - LogDet(before, *axes) - distance) / 2

    def _mean(self, which: str) -> Expr:
        return self.kalman.results[which] + _moved(self.slopes, which)

    def given_rows(self, which: str) -> Normal:
        """Returns the law of a row's state: "predicted" from the rows before, or "filtered" from those and its own."""
        stack, results = self.stack, self.kalman.results
        means = {unknown: stack.part(unknown, self._mean(which)) for unknown in stack.unknowns}
        return Normal(means, (Covariance(stack, stack, results[f"{which}_variance"]),))

    def placed(self, term: Term) -> Term:
        """A matrix is factorised in every row, even under a mask, so one that vanishes needs a stand-in."""
        law = term.owner.law
        if not (isinstance(law, Evolving) and term.body.has(Inverse, LogDet)):
            return term
        return replace(term, body=rewrite(term.body, partial(_with_unit_variance, law.has_noise.atoms(Differs))))

    def deviations(self, draws: Draws) -> dict[Stack, np.ndarray]:
        """The posterior is a Markov chain too, which the variances and the covariances of neighbours settle."""
        stack, plates = self.stack, self.stack.unknowns[0].plates
        variance, cross = (draws.matrices(self.kalman.results[name], stack.axes, plates) for name in SPREADS)
        return {stack: normal_path(variance, cross, draws.opens, draws.scores(plates, len(variance)))}

    def lesson(self, is_last: bool) -> Iterator[Line]:
        stack, kalman = self.stack, self.kalman
        hidden, stacked = listed(*stack.unknowns), ", stacked into one vector" if stack.unknowns[1:] else ""

        def shown(definition: Definition) -> Listed:
            return Listed(
                (Tensor(definition.ref, tuple(axis for axis in stack.axes if axis in definition.ref.indices)),)
            )

        yield remark(
            f"The log joint is quadratic in {{}}{stacked}, and each term holds one row's state or two neighbours'. "
            "From the chain's own terms we read off that a first state is normal with variance {} and mean {}. "
            "A later one has the variance {}, and its mean is {} times the state before, plus {}:",
            hidden,
            *map(shown, kalman.inputs[:5]),
        )
        yield from map(Equation, kalman.inputs[:5])
        yield remark(
            "What a row says about its state is in the other terms: minus their second derivative, "
            "and their first derivative at zero. Where nothing is observed, both are zero."
        )
        yield from (Equation(kalman.information), Equation(kalman.shift), kalman)
        yield remark("So the posterior mean of each state is")
        yield from map(Equation, self.parts)
        for other, slopes in self.slopes.items():
            yield remark(
                "That is for {} at zero. The variances do not depend on it, and the means are linear in it. "
                "Their slopes obey the same recursions, from the slopes of what went into those:",
                listed(*other.unknowns),
            )
            yield from map(Equation, (slopes.start, slopes.offset, slopes.shift))
            yield slopes
        if self.slopes:
            yield remark("With those added, the log of a row's density given the rows before is a quadratic again.")


def _moved(slopes: Mapping[Stack, Kalman], which: str) -> Expr:
    return Add(*(moved_by(other, slope.results[which]) for other, slope in slopes.items()))


class _Inputs:
    """Reads a filter's inputs off the terms of the chains' `moves`, and off those by which they are `seen`."""

    def __init__(self, stack: Stack, moves: Expr, seen: Expr, names: Names) -> None:
        self.stack, self.seen, self.names = stack, seen, names
        laws = {unknown: unknown.variable.law for unknown in stack.unknowns}
        self.noisy = {unknown: law.has_noise for unknown, law in laws.items() if isinstance(law, Evolving)}
        tests = dict.fromkeys(Mul(*self.noisy.values()).atoms(Differs), S.One)
        self.first, self.later = (moves.xreplace(tests | {FIRST: S(flag), LATER: S(1 - flag)}) for flag in (1, 0))
        if stack.axes and tests:
            self.later = rewrite(self.later, partial(_with_unit_variance, tests))

    def kalman(self, outer: Sequence[Stack]) -> Kalman:
        stack, axes = self.stack, self.stack.axes
        start_variance = self._define("start_variance", "P start", _variance(stack, self.first), axes)
        noise = self._define("noise", "W", _variance(stack, self.later) * self._where_noisy(), axes)
        transition = self._stepped(noise, -stack.precision(self.later, replace(stack, lag=1)))
        inputs = {
            "start_variance": start_variance,
            "noise": noise,
            "transition": self._define("transition", "T", transition, axes, is_symmetric=False),
            "information": self._define("information", "J", stack.precision(self.seen), axes),
            **self._linear(start_variance, noise, lambda slope: at_zero(slope, stack, *outer)),
        }
        return Kalman(axes=axes, results=self._results(RESULTS, inputs.values()), like=None, **inputs)

    def slopes(self, kalman: Kalman, other: Stack) -> Kalman:
        inputs = self._linear(
            kalman.start_variance, kalman.noise, lambda gradient: other.slope(gradient, *other.axes[1:]), other
        )
        shared = kalman.start_variance, kalman.noise, kalman.transition, kalman.information
        results = self._results(MEANS, (*shared, *inputs.values()), other)
        return replace(
            kalman, start=inputs["start"], offset=inputs["offset"], shift=inputs["shift"], results=results, like=kalman
        )

    def _linear(
        self, start_variance: Definition, noise: Definition, part: Callable[[Expr], Expr], by: Stack | None = None
    ) -> dict[str, Definition]:
        """Returns the inputs that move the means alone, from a `part` of the first derivatives."""
        stack, along = self.stack, (*(by.axes[1:] if by else ()), *self.stack.axes[:1])
        first, later, seen = (
            part(stack.slope(terms, *stack.axes[:1])) for terms in (self.first, self.later, self.seen)
        )
        values = {
            "start": ("a start", _solved(stack, self.first, start_variance.ref, first)),
            "offset": ("c", self._stepped(noise, later)),
            "shift": ("η", seen),
        }
        return {name: self._define(name, *formula, along, by, is_symmetric=False) for name, formula in values.items()}

    def _where_noisy(self) -> Expr:
        """Returns 1 for the entries of a matrix whose two states both have noise in this step, and else 0."""
        stack, tests = self.stack, set(self.noisy.values())
        if not stack.axes or len(tests) == 1:
            return tests.pop() if stack.axes else S.One
        return Mul(*(stack.stacked(self.noisy, axis) for axis in stack.axes))

    def _stepped(self, noise: Definition, derivative: Expr) -> Expr:
        """Returns a step's mean. That does not depend on its variance, so it is read before any is set to zero."""
        variance = noise.ref if self._where_noisy() == 1 else _variance(self.stack, self.later)
        return _solved(self.stack, self.later, variance, derivative)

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


def _with_unit_variance(tests: Iterable[Expr], node: Expr) -> Expr:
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
