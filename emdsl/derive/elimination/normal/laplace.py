"""Crossed latents and states in which the log joint f is not quadratic, by Laplace's approximation.

The log-likelihood is taken as f at its mode, less half the log-determinant of the precision there. The runtime finds
the mode. For EM's fixed point to be the maximum of that, Q must have its gradient. A normal posterior about the mode
would miss one part: the mode moves with the parameters, and the determinant with the mode. That part is the slope of f
along the `skew`, by which the posterior's mean lies beside its mode. So a term's mean is taken as

    its value + its slope times the skew + half the trace of its curvature times the covariance,

all at the mode. What each line has beyond its quadratic is its remainder, by which the approximation is corrected.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from sympy import Add, Expr, S

from emdsl.algebra.calculus import contract
from emdsl.algebra.functions import Larger, Magnitude, Smaller
from emdsl.algebra.indices import all_indices, holds, rename, replaced, total, walk
from emdsl.algebra.plates import columns_of, within
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import Array, Index, Look, Ref, size_symbol
from emdsl.algebra.tails import LogMass
from emdsl.derive.definitions import Definition, Names, collect
from emdsl.derive.elimination.normal.crossed import (
    FACTORISED,
    Crossed,
    System,
    about_precision,
    about_vector,
    gives,
    shown,
    stacks_of,
)
from emdsl.derive.elimination.normal.effects import Effect
from emdsl.derive.elimination.normal.gaussian import is_quadratic
from emdsl.derive.elimination.normal.stacks import Normal, Stack
from emdsl.derive.elimination.protocol import Expectand
from emdsl.derive.elimination.remarks import Equation, Line, Listed, listed, remark
from emdsl.derive.joint import Continuous, Term
from emdsl.errors import ModelError
from emdsl.language.laws import Tensor
from emdsl.language.model.ir import Model
from emdsl.language.model.thresholds import is_jump

DRAW = Index("#draw", size_symbol("#draws"))  # numbers the offsets from the mode at which remainders are worked out


@dataclass(frozen=True, kw_only=True)
class Expansion:
    """A line's Taylor expansion in its one effect: the effect at the mode, and the first three derivatives there."""

    term: Term
    effect: Effect
    mode: Definition
    derivatives: tuple[Definition, ...]

    @classmethod
    def of(cls, term: Term, effect: Effect, at_mode: Normal, names: Names) -> Self:
        name, axes = term.owner.name, (*columns_of(term.plates), term.unit)
        mode = names.define(f"effect_{name}", Look("e"), at_mode.at_mean(effect.value), axes)
        values = enumerate(effect.derivatives(term.body, mode.ref, 3)[1:], 1)
        derivatives = (
            names.define(f"derivative_{order}_{name}", Look("abc"[order - 1]), formula, axes)
            for order, formula in values
        )
        return cls(term=term, effect=effect, mode=mode, derivatives=tuple(derivatives))

    @property
    def matching(self) -> Term:
        """The quadratic with the same slope and curvature at the mode."""
        (first, second, _), gap = (definition.ref for definition in self.derivatives), self.effect.value - self.mode.ref
        return replace(self.term, body=first * gap + second * gap**2 / 2)

    def remainder(self, shift: Expr) -> Expr:
        """Returns the line less its quadratic, where the effect lies so far from the mode."""
        (there,), (here,) = (self.effect.derivatives(self.term.body, self.mode.ref + by, 0) for by in (shift, S.Zero))
        first, second, _ = (definition.ref for definition in self.derivatives)
        return there - here - shift * (first + shift * second / 2)

    def skewing(self, variance: Definition) -> Term:
        """Returns how the curvature changes about the mode, weighed by the effect's variance."""
        return replace(self.term, body=self.derivatives[2].ref * variance.ref * self.effect.value / 2)


class Laplace(Crossed):
    """Puts a quadratic in place of each term that is none, and solves for those. Its `means` are the modes."""

    def __init__(self, model: Model, hidden: list[Continuous], terms: list[Term], names: Names) -> None:
        plain = [term for term in terms if is_quadratic(term.body, hidden)]
        curved = [term for term in terms if term not in plain]
        _check_smooth(curved, hidden)
        lines, stacks = _by_line(curved), stacks_of(model, hidden, terms)
        modes = {stack: _mode(stack, unit) for unit, stack in stacks.items()}
        at_mode = Normal({u: stack.part(u, mode) for stack, mode in modes.items() for u in stack.unknowns}, ())
        effects = {term: Effect.of(term.body, at_mode.arrays) for term in lines}
        expansions = tuple(Expansion.of(term, effect, at_mode, names) for term, effect in effects.items() if effect)
        others = [term for term, effect in effects.items() if not effect]

        matched = [*plain, *others, *(expansion.matching for expansion in expansions)]
        system = System(model, stacks, matched, names, partial(_at_mode, at_mode, expansions))
        normal, step = replace(at_mode, covariances=system.covariances), system.solved(matched, "slope η", "step d")
        variances = tuple(_variance(expansion, normal, names) for expansion in expansions)
        thirds = [replace(term, body=normal.excess(term.body)) for term in others]
        skew = system.solved([*thirds, *map(Expansion.skewing, expansions, variances)], "third τ", "skew δ")

        left = [replace(term, body=at_mode.at_mean(term.body)) for term in (*plain, *lines)]
        given = (definition for expansion in expansions for definition in (expansion.mode, *expansion.derivatives))
        self.operations = (*given, system.factorise, step, *variances, skew)
        self.system, self.solution = system, step  # the solution is a step of Newton's method towards the mode
        self.linear, self.means, self.modes, self.skew = normal, at_mode.means, modes, skew
        self.expansions, self.variances, self.obstacle = expansions, variances, curved[0].body
        self.height, self.left = collect(model, left, ()), [*left, system.constant]  # the log joint at the mode
        self.lines, self.offsets = lines, {stack: _offset(mode) for stack, mode in modes.items()}

    @property
    def is_scalar_chain(self) -> bool:
        """Whether all is one state that looks one row back, in a normal law."""
        (stack, *others), sides = self.system.stacks, list(self.system.sides)
        has_curved_moves = any(line.owner.is_chain for line in self.lines)
        return not (others or stack.axes or has_curved_moves) and sides == [(0, 0), (0, 1)]

    @property
    def promise(self) -> Expr:
        """Twice the rise that Newton's step promises."""
        moves, units = self.system.by_side(self.solution.solutions), self.system.groupings
        return Add(
            *(
                within(total(slope.ref * moves[stack], *stack.axes[:1]), units[at], None)
                for ((at, _), stack), slope in zip(self.system.sides.items(), self.solution.parts)
            )
        )

    def remainders(self, model: Model) -> dict[Index, Expr]:
        """Returns, for each unit that has curved lines, what they have beyond their quadratic at the `offsets`."""
        shift = Normal({u: stack.part(u, at) for stack, at in self.offsets.items() for u in stack.unknowns}, ())
        moved = Normal({unknown: mode + shift.means[unknown] for unknown, mode in self.means.items()}, ())
        offsets, expanded = list(self.offsets.values()), {expansion.term: expansion for expansion in self.expansions}

        def remainder(line: Term) -> Expr:
            if expansion := expanded.get(line):
                return expansion.remainder(shift.at_mean(expansion.effect.value))
            slope = self._along(line.body, offsets)
            return moved.at_mean(line.body) - self.linear.at_mean(line.body + slope + self._along(slope, offsets) / 2)

        lines = [replace(line, body=remainder(line)) for line in self.lines]
        units = dict.fromkeys(line.unit for line in lines)
        return {u: collect(model, [line for line in lines if line.unit == u], model.path_to(u)) for u in units}

    def expect(self, part: Expectand) -> Iterable[Expectand]:
        about_mean = self._about_the_mean()
        if is_quadratic(part.body, self.means):
            return [about_mean.averaged(part)]
        body, skew = stable(part.body), self.skew.solutions
        for expansion, variance in zip(self.expansions, self.variances):
            is_alike = (expansion.term.owner, expansion.term.when) == (part.term.owner, part.term.when)
            if is_alike and not holds(expansion.effect.put_in(body), *self.linear.arrays):
                value, first, second = expansion.effect.derivatives(body, expansion.mode.ref, 2)
                shift = self._along(expansion.effect.value, skew)
                return [replace(part, body=value + first * shift + second * variance.ref / 2)]
        return [replace(part, body=self.linear.at_mean(body + self._along(body, skew) + self.linear.excess(body)))]

    @property
    def normal_law(self) -> Normal:
        return replace(self.linear, means=self._about_the_mean().means)

    def _along(self, expr: Expr, direction: Sequence[Expr]) -> Expr:
        """Returns the expression's slope along a long vector."""
        parts = []
        for stack, part in self.system.by_side(direction).items():
            i = [axis.fresh(all_indices(expr)) for axis in stack.axes[:1]]
            parts.append(contract(stack.slope(expr, *i) * rename(part, dict(zip(stack.axes, i))), *i))
        return Add(*parts)

    def _about_the_mean(self) -> Normal:
        """Returns moments that give a quadratic the same mean, and so let its parameters keep their formulas."""
        skews = self.system.by_side(self.skew.solutions)
        means = {u: self.means[u] + stack.part(u, skews[stack]) for stack in self.modes for u in stack.unknowns}

        def squared(left: Stack, right: Stack) -> Expr:
            return skews[left] * rename(skews[right], dict(zip(right.axes, right.axes[1:])))

        lessened = (
            replace(block, value=block.value - squared(block.left, block.right)) for block in self.linear.covariances
        )
        return Normal(means, tuple(lessened))

    def lesson(self, is_last: bool) -> Iterator[Line]:
        reach = "The groups are crossed, so the integral runs over {} of all the groups"
        if any(variable.is_chain for variable in self.variables):
            reach = "Each state is tied to the one before, so the integral runs over {} of the whole table"
        elif any(variable.is_once for variable in self.variables):
            reach = "The integral runs over {}"
        yield remark(
            f"{reach} at once. Because of the term {{}} the integral has no formula, and it has far too many "
            "dimensions for quadrature. Laplace's approximation replaces the log joint by the quadratic that matches "
            "it at its mode {}. So the posterior is approximated by a normal distribution.",
            listed(*self.means),
            self.obstacle,
            shown(self.modes.values()),
        )
        for expansion in self.expansions:
            yield remark(
                "The density of {} depends on the latents only through the sum {}. Here is that sum at the mode, "
                "followed by the first three derivatives of the log-density with respect to it:",
                expansion.term.owner.entry,
                expansion.effect.value,
            )
            yield from map(Equation, (expansion.mode, *expansion.derivatives))
        slope = "Newton's method finds the mode, where the slope of the log joint is zero. That slope is"
        yield from (*about_vector(slope, self.system, self.solution), *about_precision(self.system))
        yield remark(FACTORISED, *gives(self.system.factorise))
        if self.expansions:
            sums = Listed(tuple(Tensor(expansion.effect.value) for expansion in self.expansions))
            yield remark("So the posterior variance of {} is about", sums)
            yield from map(Equation, self.variances)
        skew = "We now correct the mean for skewness. The vector of third derivatives, times half the variances, is"
        yield from about_vector(skew, self.system, self.skew)
        yield remark(
            "The inverse of the precision times this vector is {}, the distance from the mode to the mean. We "
            "approximate the mean of a term by its value at the mode, plus its slope times that distance, plus half "
            "its curvature times the variance. Then Q has the same gradient as the approximate log-likelihood, so EM "
            "stops where that is stationary.",
            shown(self.skew.solutions),
        )


def _check_smooth(terms: Iterable[Term], hidden: list[Continuous]) -> None:
    for term in terms:
        corners = (node for node in walk(term.body) if isinstance(node, Magnitude | Larger | Smaller) or is_jump(node))
        if any(holds(corner, *(unknown.array for unknown in hidden)) for corner in corners):
            cause = "these latents need a density that is smooth in them, and this line gives it a corner or a jump"
            fix = "Laplace's approximation goes by the curvature. For heavy tails, use Logistic or StudentT."
            raise ModelError(term.owner.span, cause, fix)
        if any(holds(mass, *(unknown.array for unknown in hidden)) for mass in term.body.atoms(LogMass)):
            cause = "these latents need the tails of this distribution as formulas, but they are integrals"
            fix = "Censor or truncate on one side only, and use a distribution such as Normal, LogNormal or Weibull."
            raise ModelError(term.owner.span, cause, fix)


def _by_line(terms: Iterable[Term]) -> list[Term]:
    """Returns the terms of each line added up, in the form that keeps its digits."""
    bodies: dict[Term, list[Expr]] = {}
    for term in terms:
        bodies.setdefault(replace(term, body=S.Zero), []).append(stable(term.body))
    return [replace(line, body=Add(*parts)) for line, parts in bodies.items()]


def _mode(stack: Stack, unit: Index) -> Ref:
    look = Look("m") if stack.unknowns[1:] else Look(stack.name, accent="tilde")
    return Array(f"#mode {stack.name}", "posterior", look=look)[(*stack.axes[:1], unit)]


def _offset(mode: Ref) -> Ref:
    return Array(mode.array.name.replace("#mode", "#offset"), "posterior")[(DRAW, *mode.indices)]


def _at_mode(mode: Normal, expansions: Iterable[Expansion], expr: Expr) -> Expr:
    """Returns the expression at the mode, where the gap of each matching quadratic vanishes."""
    return replaced(mode.at_mean(expr), {expansion.mode.ref: expansion.mode.value for expansion in expansions})


def _variance(expansion: Expansion, normal: Normal, names: Names) -> Definition:
    value = normal.covariance(expansion.effect.value, expansion.effect.value)
    return names.define(f"variance_{expansion.mode.ref.array.name}", Look("s"), value, expansion.mode.ref.indices)
