"""Unknowns in which the log joint is quadratic: normal latents, and the missing cells of normal variables.

For a random intercept the terms that hold b are -b^2 / (2 t) - sum_n (y_n - m - b)^2 / (2 s). Minus their second
derivative is the posterior precision, 1/t + n/s. Their first derivative at zero, sum_n (y_n - m) / s, is the precision
times the mean. The integral is the joint at that mean times the normal's constant, so the terms stay as they are, with
the mean in place of b.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import sympy
from sympy import Add, Expr, S

from emdsl.algebra.calculus import contract, curvature, degree, derivative
from emdsl.algebra.functions import Log
from emdsl.algebra.identities import log_of
from emdsl.algebra.indices import all_indices, arrays, free, holds, rename, substitute, summands, total
from emdsl.algebra.nodes import Delta, Inverse, LogDet, Masked, Seen
from emdsl.algebra.plates import unit_of
from emdsl.algebra.symbols import Array, Index, Look, Ref
from emdsl.derive.definitions import Definition, Names, collect
from emdsl.derive.elimination.conjugate import by_statistic
from emdsl.derive.elimination.operations import PATTERNS, Patterns
from emdsl.derive.elimination.protocol import Elimination, Expectand, Hidden, NoClosedForm, Spread, terms_with
from emdsl.derive.elimination.remarks import READING_OFF, Equation, Line, LogPosterior, MissingCells, listed, remark
from emdsl.derive.joint import Continuous, Term
from emdsl.model.ir import Model


@dataclass(frozen=True)
class Stack:
    """Unknowns as one vector, whose matrices have the indices `axes`. One number alone has none."""

    unknowns: tuple[Continuous, ...]
    axes: tuple[Index, ...]

    @classmethod
    def of(cls, unknowns: Sequence[Continuous], terms: Iterable[Term]) -> "Stack":
        if len(unknowns) == 1 and not unknowns[0].axis:
            return cls(tuple(unknowns), ())
        taken = {index.name for index in all_indices(*(term.body for term in terms), *(u.entry for u in unknowns))}
        letters = [letter for letter in "ijuvst" if letter not in taken] + ["i1", "i2"]
        return cls(tuple(unknowns), tuple(Index(letter, Add(*map(_size, unknowns))) for letter in letters[:2]))

    @cached_property
    def arrays(self) -> list[Array]:
        return [unknown.array for unknown in self.unknowns]

    @property
    def name(self) -> str:
        return "_".join(array.name for array in self.arrays)

    def seed(self, *axis: Index) -> Callable[[Ref], Expr]:
        """The derivative of an unknown's entry by entry `axis` of the stack."""

        def of(ref: Ref) -> Expr:
            *before, own = self.unknowns[: self.arrays.index(ref.array) + 1]
            return Delta(Add(*map(_size, before)) + (ref.indices[0] if own.axis else 1), axis[0]) if axis else S.One

        return of

    def slope(self, expr: Expr, *axis: Index) -> Expr:
        return derivative(expr, self.arrays, self.seed(*axis))


def _size(unknown: Continuous) -> Expr:
    return unknown.axis.size if unknown.axis else S.One


@dataclass(frozen=True)
class Normal(Spread):
    """The posterior of a stack, for a scale of one."""

    stack: Stack
    variance: Ref
    means: tuple[Ref, ...]

    def at_mean(self, expr: Expr) -> Expr:
        for unknown, mean in zip(self.stack.unknowns, self.means):
            expr = unknown.replaced_by(mean, expr)
        return expr

    def covariance(self, left: Expr, right: Expr) -> Expr:
        i, j = self._free_axes(left, right)
        return self._trace(self.stack.slope(left, *i) * self.stack.slope(right, *j), *i, *j)

    def excess(self, quadratic: Expr) -> Expr:
        i, j = self._free_axes(quadratic)
        return self._trace(self.stack.slope(self.stack.slope(quadratic, *i), *j) / 2, *i, *j)

    def _trace(self, matrix: Expr, *axes: Index) -> Expr:
        return contract(matrix * rename(self.variance, dict(zip(self.stack.axes, axes))), *axes)

    def _free_axes(self, *exprs: Expr) -> tuple[tuple[Index, ...], tuple[Index, ...]]:
        taken = all_indices(*exprs)
        i = tuple(axis.fresh(taken) for axis in self.stack.axes[:1])
        return i, tuple(axis.fresh({*taken, *i}) for axis in self.stack.axes[1:])


def _is_real(unknown: Hidden) -> bool:
    return isinstance(unknown, Continuous) and unknown.is_real


@dataclass(frozen=True, kw_only=True)
class Gaussian(Elimination):
    """The terms that hold the unknowns are `scale` times `quadratic`."""

    normal: Normal
    scale: Expr
    quadratic: Expr
    definitions: tuple[Definition, ...]  # the precision, the precision times the mean, the variance, and the means
    patterns: Patterns | None
    is_hidden: Expr

    @classmethod
    def gather(cls, first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        """The real unknowns that share a term with the first, directly or not."""
        found, real = list[Hidden](), [first] if _is_real(first) else []
        while real != found:
            found, shared = real, terms_with(real, terms)
            real = [own for own in beside if own is first or _is_real(own) and terms_with([own], shared)]
        return found

    @classmethod
    def tolerates(cls, unknown: Hidden, other: Continuous) -> bool:
        return other.plates == unknown.plates

    @classmethod
    def of(cls, model: Model, hidden: list[Continuous], terms: list[Term], names: Names) -> tuple[Self, list[Term]]:
        stack, own, plates = Stack.of(hidden, terms), terms_with(hidden, terms), hidden[0].plates
        scale, plain = _without_scale(stack, own)
        quadratic, axes = collect(model, plain, plates), stack.axes
        slope = stack.slope(quadratic, *axes[:1])
        second = curvature(slope, stack.arrays, stack.seed(axes[1]), *axes) if axes else stack.slope(slope)
        precision = names.define(f"precision_{stack.name}", Look("Λ"), -second, axes)
        patterns, is_hidden = _missing_cells(stack, names)
        for unknown in hidden:
            slope = substitute(slope, unknown.array, partial(_known, unknown))
        shift = names.define(f"eta_{stack.name}", Look("η"), slope, axes[:1])
        inverse, log_det = _inverted(precision.ref, is_hidden, axes)
        variance = names.define(f"variance_{stack.name}", Look("V"), inverse, axes)
        means = _means(stack, total(variance.ref * rename(shift.ref, dict(zip(axes, axes[1:]))), *axes[1:]), names)

        normal = Normal(stack, variance.ref, tuple(mean.ref for mean in means[-len(hidden) :]))
        definitions = (precision, shift, variance, *means)
        step = cls(
            operations=(patterns, *definitions) if patterns else definitions,
            means=dict(zip(hidden, normal.means)),
            normal=normal,
            scale=scale,
            quadratic=quadratic,
            definitions=definitions,
            patterns=patterns,
            is_hidden=is_hidden,
        )
        constant = total(is_hidden, *axes[:1]) * (Log(2 * sympy.pi) - log_of(scale)) / 2 - log_det / 2
        rest = [replace(term, body=normal.at_mean(term.body)) for term in terms]
        return step, rest + [Term(own[-1].owner, plates, (), body) for body in summands(constant)]

    def expect(self, part: Expectand) -> Iterable[Expectand]:
        if not self.is_in(part.term.body):
            return [part]
        classes = part.classes.union(*map(free, (*self.normal.means, self.normal.variance)))
        return [replace(part, spread=self.normal, classes=classes)]

    def lesson(self, is_last: bool) -> Iterator[Line]:
        stack, (precision, shift, variance, *means) = self.normal.stack, self.definitions
        hidden, stacked = listed(*stack.unknowns), ", stacked into one vector" if len(stack.unknowns) > 1 else ""
        yield remark("Collect the terms of the log joint that hold {}. The rest is constant in it:", hidden)
        yield LogPosterior(hidden, self.quadratic, self.scale)
        yield remark(
            f"This is quadratic in {{}}{stacked}, as the log of a normal density is. So the posterior is normal.",
            hidden,
        )
        if self.patterns:
            yield MissingCells(
                unknowns=stack.unknowns,
                axes=stack.axes,
                quadratic=self.quadratic,
                patterns=self.patterns,
                is_hidden=self.is_hidden,
                precision=precision,
                shift=shift,
                variance=variance,
                means=tuple(means),
            )
        else:
            yield from (READING_OFF, Equation(precision), Equation(shift))
            yield remark(f"So its {'covariance' if stack.axes else 'variance'} and its mean are")
            yield from map(Equation, (variance, *means))
        if self.scale != 1:
            yield remark(
                "These leave out the factor {}. Given that, the covariance is divided by it, and the mean is the same.",
                self.scale,
            )


def _without_scale(stack: Stack, terms: list[Term]) -> tuple[Expr, list[Term]]:
    """The one factor, such as the t's h, by which another latent may multiply all the terms; and those without it."""
    scaled = [_as_scaled(term, stack) for term in terms]
    for term, (scale, body) in zip(terms, scaled):
        if scale is None or scale != scaled[0][0] or degree(body, stack.arrays) > 2:
            blocking = terms[0] if scale == 1 and scaled[0][0] != 1 else term
            unknown = next(unknown for unknown in stack.unknowns if holds(blocking.body, unknown.array))
            raise NoClosedForm(unknown, blocking, blocking.body)
    return scaled[0][0], [replace(term, body=body) for term, (_, body) in zip(terms, scaled)]


def _as_scaled(term: Term, stack: Stack) -> tuple[Expr | None, Expr]:
    """A positive function of one other latent, if the term is that times something else; and the something."""
    others = [array for array in arrays(term.body, "latent") if array not in stack.arrays]
    if not others:
        return S.One, term.body
    pieces = by_statistic(term, others[0])
    scale = pieces[0].inner
    is_factor = len(others) == 1 and scale.is_positive and all(own.inner == scale and own.mixed == 1 for own in pieces)
    return scale if is_factor else None, Add(*(replace(piece, inner=S.One).value for piece in pieces))


def _known(unknown: Continuous, ref: Ref) -> Expr:
    """An unknown's value where it was seen, and zero elsewhere."""
    cell = unknown.variable.array[ref.indices]
    return Masked(Seen(cell), cell) if unknown.variable.kind == "observed" else S.Zero


def _missing_cells(stack: Stack, names: Names) -> tuple[Patterns | None, Expr]:
    """Their patterns, and which entries of the stack are unknown."""
    lacks, parts = [], []
    for unknown in stack.unknowns:
        variable, is_hidden = unknown.variable, S.One
        if variable.kind == "observed":
            cells = names.array(f"lacks_{variable.name}", "posterior", Look("u"), True)
            is_hidden = cells[(*variable.entry.indices[:-1], PATTERNS)]
            lacks.append((variable.array, is_hidden))
        parts.append(contract(stack.seed(*stack.axes[:1])(unknown.entry) * is_hidden, *filter(None, [unknown.axis])))
    return (Patterns(index=PATTERNS, lacks=tuple(lacks)), Add(*parts)) if lacks else (None, S.One)


def _inverted(precision: Ref, is_hidden: Expr, axes: tuple[Index, ...]) -> tuple[Expr, Expr]:
    """The inverse and the log-determinant of the unknown entries' block."""
    if not axes:
        return is_hidden / precision, is_hidden * Log(precision)
    both = is_hidden * rename(is_hidden, {axes[0]: axes[1]})
    matrix = both * precision + Delta(*axes) * (1 - is_hidden)  # the known cells get rows of the identity
    return both * Inverse(matrix, *axes, *axes), LogDet(matrix, *axes)


def _means(stack: Stack, mean: Expr, names: Names) -> list[Definition]:
    """That of the whole stack, if it has several unknowns, and then that of each."""
    i, found = stack.axes[:1], []
    if len(stack.unknowns) > 1:
        found.append(names.define(f"mean_{stack.name}", Look("m"), mean, (*i, unit_of(stack.unknowns[0].plates))))
        mean = found[0].ref
    for unknown in stack.unknowns:
        value = contract(stack.seed(*i)(unknown.entry) * mean, *i) + _known(unknown, unknown.entry)
        name = unknown.array.name
        found.append(names.define(f"E_{name}", Look(name, accent="hat"), value, unknown.entry.indices))
    return found
