"""The continuous states of Markov chains, by the Kalman filter and smoother.

The chains' own terms are a normal density of each state given the one before, and its mean and variance are read off
them as a posterior's are. The other terms in a row's state are a quadratic too. That is all that the filter needs.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from sympy import Expr, S

from emdsl.algebra.calculus import contract, degree
from emdsl.algebra.indices import all_indices, free, holds, rename, rewrite
from emdsl.algebra.nodes import Delta, Inverse, Over
from emdsl.algebra.plates import FIRST, LATER
from emdsl.algebra.symbols import ROW, Index, Look, Ref, ordered
from emdsl.derive.definitions import Definition, Names, collect
from emdsl.derive.elimination.normal import Covariance, Normal, Stack, at_zero, times
from emdsl.derive.elimination.operations import Kalman
from emdsl.derive.elimination.protocol import Elimination, Expectand, Hidden, NoClosedForm, terms_with
from emdsl.derive.elimination.remarks import Equation, Line, Listed, listed, remark
from emdsl.derive.joint import Continuous, Term
from emdsl.model.ir import Model
from emdsl.model.laws import Tensor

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


@dataclass(frozen=True, kw_only=True)
class States(Elimination):
    stack: Stack
    kalman: Kalman
    normal: Normal
    parts: tuple[Definition, ...]  # each chain's own smoothed mean

    @classmethod
    def gather(cls, first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        states: list[Hidden] = [own for own in beside if isinstance(own, Continuous) and own.variable.is_chain]
        return states if first in states else []

    @classmethod
    def tolerates(cls, unknown: Hidden, other: Continuous) -> bool:
        return other.variable.is_chain

    @classmethod
    def of(cls, model: Model, hidden: list[Continuous], terms: list[Term], names: Names) -> tuple[Self, list[Term]]:
        stack, plates = Stack.of(hidden, terms), hidden[0].plates
        own = [term for term in terms if any(term.owner is unknown.variable for unknown in hidden)]
        rest = [term for term in terms if term not in own]
        for term in (term for term in terms if degree(term.body, stack.arrays) > 2):
            raise NoClosedForm(next(u for u in hidden if holds(term.body, u.array)), term, term.body)
        kalman = _kalman(stack, collect(model, own, plates), collect(model, terms_with(hidden, rest), plates), names)

        found, before = kalman.results, replace(stack, lag=1)
        parts = stack.unstacked(found["mean"], names)
        covariances = (
            Covariance(stack, stack, found["variance"]),
            Covariance(before, before, rename(found["variance"], {ROW: ROW - 1})),
            Covariance(stack, before, found["cross"]),
        )
        normal = Normal({unknown: part.ref for unknown, part in zip(hidden, parts)}, covariances)
        step = cls(
            operations=(kalman, *parts),
            means=normal.means,
            stack=stack,
            kalman=kalman,
            normal=normal,
            parts=tuple(parts),
        )
        left = [replace(term, body=step.given_rows("filtered").at_mean(term.body)) for term in rest]
        return step, [*left, Term(hidden[0].variable, plates, (), found["evidence"])]

    def given_rows(self, which: str) -> Normal:
        """A row's state "predicted" from the rows before, or "filtered" from those and its own."""
        stack, found = self.stack, self.kalman.results
        means = {unknown: stack.part(unknown, found[which]) for unknown in stack.unknowns}
        return Normal(means, (Covariance(stack, stack, found[f"{which}_variance"]),))

    def expect(self, part: Expectand) -> Iterable[Expectand]:
        return [self.normal.averaged(part)]

    @property
    def linear(self) -> Normal:
        return self.normal

    def lesson(self, is_last: bool) -> Iterator[Line]:
        stack, kalman = self.stack, self.kalman
        hidden, stacked = listed(*stack.unknowns), ", stacked into one vector" if stack.unknowns[1:] else ""

        def shown(own: Definition) -> Listed:
            return Listed((Tensor(own.ref, tuple(axis for axis in stack.axes if axis in own.ref.indices)),))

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


def _kalman(stack: Stack, own: Expr, seen: Expr, names: Names) -> Kalman:
    axes, i, before = stack.axes, stack.axes[:1], replace(stack, lag=1)
    first, later = (own.xreplace({FIRST: S.One * is_first, LATER: S.One - is_first}) for is_first in (1, 0))

    def define(name: str, letter: str, value: Expr, along: tuple[Index, ...], is_symmetric: bool = True) -> Definition:
        by_row = [ROW] if any(index.follows_row for index in free(value)) else []
        look = Look(letter[0], letter[2:])
        return names.define(f"{name}_{stack.name}", look, value, (*along, *by_row), is_symmetric=is_symmetric)

    def slope(terms: Expr) -> Expr:
        return at_zero(stack.slope(terms, *i), stack)

    start_variance = define("start_variance", "P start", _variance(stack, first), axes)
    noise = define("noise", "W", _variance(stack, later), axes)
    transition = _solved(stack, later, noise, -stack.precision(later, before))
    inputs = {
        "start_variance": start_variance,
        "start": define("start", "a start", _solved(stack, first, start_variance, slope(first)), i),
        "noise": noise,
        "transition": define("transition", "T", transition, axes, is_symmetric=False),
        "offset": define("offset", "c", _solved(stack, later, noise, slope(later)), i),
        "information": define("information", "J", stack.precision(seen), axes),
        "shift": define("shift", "η", slope(seen), i),
    }
    classes = ordered(index for own in inputs.values() for index in own.ref.indices if index.kind == "class")

    def result(name: str, letter: str, count: int) -> Ref:
        mirrored = len(classes) if axes and name.endswith("variance") else None
        array = names.array(f"{name}_{stack.name}", "posterior", Look(letter), mirrored=mirrored)
        return array[(*classes, *axes[:count], ROW)]

    return Kalman(axes=axes, results={name: result(name, *own) for name, own in RESULTS.items()}, **inputs)


def _variance(stack: Stack, terms: Expr) -> Expr:
    precision = stack.precision(terms)
    if isinstance(precision, Inverse):
        return rename(precision.body, dict(zip(precision.bound, stack.axes)))
    return Inverse(precision, *stack.axes, *stack.axes) if stack.axes else 1 / precision


def _solved(stack: Stack, terms: Expr, variance: Definition, derivative: Expr) -> Expr:
    """The variance times a derivative of the terms. Where that is the precision times something, the two cancel."""
    precision = stack.precision(terms)
    if not stack.axes:
        return variance.value * derivative
    if isinstance(precision, Inverse):
        return rewrite(derivative, partial(_without, precision))
    between = stack.axes[1].fresh({*all_indices(derivative), *variance.ref.indices})
    return times(rename(variance.ref, {stack.axes[1]: between}), derivative, (stack.axes[0], between))


def _without(precision: Inverse, node: Expr) -> Expr:
    if isinstance(node, Inverse) and rename(node.body, dict(zip(node.bound, precision.bound))) == precision.body:
        return Delta(*node.args[3:])
    return contract(node.body, *node.bound) if isinstance(node, Over) else node
