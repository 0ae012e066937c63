"""Crossed latents in which the log joint f is not quadratic, by Laplace's approximation.

The log-likelihood is taken as f at its mode, less half the log-determinant of the precision there. The runtime finds the
mode. For EM's fixed point to be the maximum of that, Q must have its gradient. A normal posterior about the mode would
miss one part: the mode moves with the parameters, and the determinant with the mode. That part is the slope of f along
the `skew`, by which the posterior's mean lies beside its mode. So a term's mean is taken as

    its value + its slope times the skew + half the trace of its curvature times the covariance,

all at the mode.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from sympy import Add, Expr

from emdsl.algebra.calculus import contract
from emdsl.algebra.indices import all_indices, rename
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import Array, Look, Ref
from emdsl.derive.definitions import Names, collect
from emdsl.derive.elimination.crossed import FACTORISED, Crossed, System, about_precision, gives, is_quadratic, shown
from emdsl.derive.elimination.normal import Normal, Stack
from emdsl.derive.elimination.operations import Substitute
from emdsl.derive.elimination.protocol import Expectand
from emdsl.derive.elimination.remarks import Equation, Line, listed, remark
from emdsl.derive.joint import Continuous, Term
from emdsl.model.ir import Model


@dataclass(frozen=True, kw_only=True)
class Laplace(Crossed):
    """Its `solution` is a step of Newton's method towards the mode, and its `normal` lies about the mode."""

    stacks: tuple[Stack, ...]
    modes: tuple[Ref, ...]  # of each stack
    height: Expr  # the log joint there
    skew: Substitute
    obstacle: Expr  # a term that is in the way of an exact posterior

    @classmethod
    def of(cls, model: Model, hidden: list[Continuous], terms: list[Term], names: Names) -> tuple[Self, list[Term]]:
        obstacle = next(term.body for term in terms if not is_quadratic(term.body, hidden))
        terms = [term if is_quadratic(term.body, hidden) else replace(term, body=stable(term.body)) for term in terms]
        means: dict[Continuous, Expr] = {}
        modes, stacks = [], []
        for plates in sorted(dict.fromkeys(own.plates for own in hidden), key=lambda own: model.units.index(own[-1])):
            stacks.append(stack := Stack.of([own for own in hidden if own.plates == plates], terms))
            look = Look(stack.name, accent="tilde") if len(stack.unknowns) == 1 else Look("m")
            modes.append(Array(f"#mode {stack.name}", "posterior", look=look)[(*stack.axes[:1], plates[-1])])
            means |= {unknown: stack.part(unknown, modes[-1]) for unknown in stack.unknowns}
        system = System(model, hidden, terms, names, Normal(means, ()).at_mean)
        normal = Normal(means, system.covariances)
        step = system.solved(terms, ("slope", "η"), ("step", "d"))
        bent = [replace(own, body=normal.excess(own.body)) for own in terms if not is_quadratic(own.body, hidden)]
        skew = system.solved(bent, ("third", "τ"), ("skew", "δ"))
        left = system.left_at(normal)
        found = cls(
            operations=(system.factorise, step, skew),
            means=means,
            solution=step,
            normal=normal,
            parts=(),
            stacks=tuple(stacks),
            modes=tuple(modes),
            height=collect(model, left[:-1], ()),
            skew=skew,
            obstacle=obstacle,
        )
        return found, left

    def expect(self, part: Expectand) -> Iterable[Expectand]:
        if is_quadratic(part.body, self.means):
            return [self._about_the_mean().averaged(part)]
        body, along = stable(part.body), []
        for stack, skew in zip(self.stacks, self.skew.solutions):
            i = [axis.fresh(all_indices(body)) for axis in stack.axes[:1]]
            along.append(contract(stack.slope(body, *i) * rename(skew, dict(zip(stack.axes, i))), *i))
        return [replace(part, body=self.normal.at_mean(body + Add(*along) + self.normal.excess(body)))]

    def _about_the_mean(self) -> Normal:
        """For a quadratic this comes to the same, and its parameters keep their formulas."""
        skews = dict(zip(self.stacks, self.skew.solutions))
        means = {u: self.means[u] + stack.part(u, skew) for stack, skew in skews.items() for u in stack.unknowns}

        def squared(left: Stack, right: Stack) -> Expr:
            return skews[left] * rename(skews[right], dict(zip(right.axes, right.axes[1:])))

        lessened = (replace(own, value=own.value - squared(own.left, own.right)) for own in self.normal.covariances)
        return Normal(means, tuple(lessened))

    def lesson(self, is_last: bool) -> Iterator[Line]:
        system = self.solution.system
        yield remark(
            "The groups are crossed, so the integral runs over {} of all the groups at once. The term {} leaves it no "
            "formula, and it has far too many dimensions for quadrature. Laplace's approximation puts in place of the "
            "log joint the quadratic that matches it at its mode {}. Newton's method finds that mode, where these "
            "first derivatives are zero:",
            listed(*self.means),
            self.obstacle,
            shown(self.modes),
        )
        yield from map(Equation, self.solution.parts)
        yield from about_precision(system)
        yield remark(FACTORISED, *gives(system))
        yield remark("The posterior is skewed, by as much as the curvature changes about the mode:")
        yield from map(Equation, self.skew.parts)
        yield remark(
            "The inverse of the precision times these is {}, by which the mean lies beside the mode. We take a term's "
            "mean to be its value at the mode, plus its slope times that, plus half its curvature times the covariance. "
            "Then Q has the very gradient of the approximate log-likelihood, and EM comes to rest at its maximum.",
            shown(self.skew.solutions),
        )
