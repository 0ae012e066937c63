"""Normal unknowns that each row or each group has to itself: latents, and the missing cells of normal variables.

For a random intercept the terms that hold b are -b^2 / (2 t) - sum_n (y_n - m - b)^2 / (2 s). Minus their second
derivative is the posterior precision, 1/t + n/s. Their first derivative at zero, sum_n (y_n - m) / s, is the precision
times the mean. The integral is the joint at that mean times the normal's constant, so the terms stay as they are, with
the mean in place of b.

Where b lies in a school with its own u, the residuals are y_n - m - b - u. The mean of b is then linear in u, and the
terms with that mean put in are a quadratic in u, whose turn comes next.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import sympy
from sympy import Add, Expr, S

from emdsl.algebra.calculus import contract, degree
from emdsl.algebra.functions import Log
from emdsl.algebra.identities import log_of
from emdsl.algebra.indices import arrays, holds, rename, substitute, summands, total
from emdsl.algebra.nodes import Delta, Inverse, LogDet, Masked, Seen
from emdsl.algebra.plates import unit_of
from emdsl.algebra.symbols import Array, Index, Look, Ref
from emdsl.derive.definitions import Definition, Names, collect
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.conjugate import by_statistic
from emdsl.derive.elimination.normal.gaussian import Gaussian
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
from emdsl.derive.elimination.operations import PATTERNS, Patterns
from emdsl.derive.elimination.protocol import Hidden, NoClosedForm, terms_with
from emdsl.derive.elimination.remarks import (
    READING_OFF,
    Equation,
    Line,
    Listed,
    LogPosterior,
    MissingCells,
    listed,
    remark,
)
from emdsl.derive.joint import Continuous, Term
from emdsl.language.laws import Tensor
from emdsl.language.model.ir import Model
from emdsl.numerics.paths import correlated


def _is_real(unknown: Hidden) -> bool:
    return isinstance(unknown, Continuous) and unknown.is_real and not unknown.is_linked


class Blocks(Gaussian):
    """Inverts one small matrix for each unit. The terms that hold the unknowns are `scale` times `quadratic`."""

    def __init__(self, model: Model, hidden: list[Continuous], terms: list[Term], names: Names) -> None:
        stack, held, plates = Stack.of(hidden, terms), terms_with(hidden, terms), hidden[0].plates
        outer = further_out(model, stack, held)
        self.scale, plain = _without_scale(stack, outer, held)
        self.stack, self.quadratic, axes = stack, collect(model, plain, plates), stack.axes
        self.precision = names.define(f"precision_{stack.name}", Look("Λ"), stack.precision(self.quadratic), axes)
        self.patterns, self.is_hidden = _missing_cells(stack, names)
        slope = at_zero(stack.slope(self.quadratic, *axes[:1]), *outer)
        for unknown in hidden:
            slope = substitute(slope, unknown.array, partial(_known, unknown))
        self.shift = names.define(f"eta_{stack.name}", Look("η"), slope, axes[:1])
        inverse, log_det = _inverted(self.precision.ref, self.is_hidden, axes)
        self.variance = names.define(f"variance_{stack.name}", Look("V"), inverse, axes)
        variance = self.variance.ref
        mean = total(variance * rename(self.shift.ref, dict(zip(axes, axes[1:]))), *axes[1:])
        self.mean_definitions = means = _means(stack, mean, names, outer)

        # A gain is the slope of the mean on a real latent further out.
        self.gains = {other.unknowns[0]: _gain(stack, other, self.quadratic, variance, names) for other in outer}
        moved = Add(*(moved_by(other, gain.ref) for other, gain in zip(outer, self.gains.values())))
        given = {u: at_rest.ref + stack.part(u, moved) for u, at_rest in zip(hidden, means[-len(hidden) :])}
        self.means, self.linear = given, Normal(given, (Covariance(stack, stack, variance),))
        definitions = self.precision, self.shift, self.variance, *means, *self.gains.values()
        self.operations = (self.patterns, *definitions) if self.patterns else definitions
        constant = total(self.is_hidden, *axes[:1]) * (Log(2 * sympy.pi) - log_of(self.scale)) / 2 - log_det / 2
        self.left = [replace(term, body=self.linear.at_mean(term.body)) for term in terms]
        self.left += [Term(held[-1].owner, plates, (), body) for body in summands(constant)]

    @staticmethod
    def gather(first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        """Returns the real unknowns that share a term with the first, directly or not."""
        gathered, real = list[Hidden](), list[Hidden]([first] if _is_real(first) else [])
        while real != gathered:
            gathered, shared = real, terms_with(real, terms)
            real = [other for other in beside if other is first or _is_real(other) and terms_with([other], shared)]
        return gathered

    @staticmethod
    def tolerates(unknown: Hidden, other: Continuous) -> bool:
        return other.plates == unknown.plates or is_further_out(other, unknown)

    def deviations(self, draws: Draws) -> dict[Stack, np.ndarray]:
        plates = self.stack.unknowns[0].plates
        variance = draws.matrices(self.variance.ref / self.scale, self.stack.axes, plates)
        return {self.stack: correlated(variance, draws.scores(plates, len(variance)))}

    def lesson(self, is_last: bool) -> Iterator[Line]:
        stack, precision, shift, variance = self.stack, self.precision, self.shift, self.variance
        means, outer = self.mean_definitions, [replace(listed(*self.gains), word="and")] * bool(self.gains)
        hidden, stacked = listed(*stack.unknowns), ", stacked into one vector" if stack.unknowns[1:] else ""
        yield remark("Collect the terms of the log joint that contain {}. The other terms do not depend on it:", hidden)
        yield LogPosterior(hidden, self.quadratic, self.scale)
        yield remark(
            f"This is quadratic in {{}}{stacked}, as the log of a normal density is. So the posterior is normal.",
            hidden,
        )
        yield from stack.layout()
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
                gains=tuple(self.gains.values()),
            )
        else:
            yield from (READING_OFF, Equation(precision), Equation(shift))
            spread = "covariance" if stack.axes else "variance"
            if outer:
                yield remark(f"So its {spread} given {{}}, and its mean with {{}} at zero, are", *outer, *outer)
            else:
                yield remark(f"So its {spread} and its mean are")
            yield from map(Equation, (variance, *means))
        if self.gains:
            yield remark(
                "The first derivative is linear in {}, and so the "
                f"mean is too. Its {'slopes, in that order, are' if len(self.gains) > 1 else 'slope is'}",
                *outer,
            )
            yield from map(Equation, self.gains.values())
            means_given = Listed(tuple(Tensor(mean, u.axes) for u, mean in self.means.items()))
            yield remark(
                "Next we integrate {} out. The integral of a normal curve is its height at the mean, times a factor "
                "that depends only on the variance. So we can put the mean {} in its place. The result is a quadratic "
                "in the outer latents.",
                hidden,
                means_given,
            )
        if self.scale != 1:
            yield remark(
                "These leave out the factor {}. Given that, the covariance is divided by it, and the mean is the same.",
                self.scale,
            )


def _gain(stack: Stack, other: Stack, quadratic: Expr, variance: Ref, names: Names) -> Definition:
    slope = times(variance, -stack.precision(quadratic, other), stack.axes)
    axes, name = (*stack.axes[:1], *other.axes[1:]), f"gain_{stack.name}_{other.name}"
    return names.define(name, Look("K"), slope, axes, is_symmetric=False)


def _without_scale(stack: Stack, outer: list[Stack], terms: list[Term]) -> tuple[Expr, list[Term]]:
    """Returns the factor by which another latent multiplies all terms, as the t's h does, and the terms without it."""
    scaled = [_as_scaled(term, [array for side in (stack, *outer) for array in side.arrays]) for term in terms]
    for term, (scale, body) in zip(terms, scaled):
        if scale is None or scale != scaled[0][0] or degree(body, stack.arrays) > 2:
            blocking = terms[0] if scale == 1 and scaled[0][0] != 1 else term
            unknown = next(unknown for unknown in stack.unknowns if holds(blocking.body, unknown.array))
            raise NoClosedForm(unknown, blocking, blocking.body)
    return scaled[0][0], [replace(term, body=body) for term, (_, body) in zip(terms, scaled)]


def _as_scaled(term: Term, real: list[Array]) -> tuple[Expr | None, Expr]:
    """Splits a term into a positive function of one other latent, or None if it has no such factor, and the rest."""
    others = [array for array in arrays(term.body, "latent") if array not in real]
    if not others:
        return S.One, term.body
    pieces = by_statistic(term, others[0])
    scale = pieces[0].inner
    is_factor = (
        len(others) == 1 and scale.is_positive and all(piece.inner == scale and piece.mixed == 1 for piece in pieces)
    )
    return scale if is_factor else None, Add(*(replace(piece, inner=S.One).value for piece in pieces))


def _known(unknown: Continuous, ref: Ref) -> Expr:
    """Returns an unknown's value where it was seen, and zero elsewhere."""
    cell = unknown.variable.array[ref.indices]
    return Masked(Seen(cell), cell) if unknown.variable.kind == "observed" else S.Zero


def _missing_cells(stack: Stack, names: Names) -> tuple[Patterns | None, Expr]:
    """Returns the patterns of the missing cells, and an indicator of the stack's unknown entries."""
    lacks, parts = [], []
    for unknown in stack.unknowns:
        variable, is_hidden = unknown.variable, S.One
        if variable.kind == "observed":
            cells = names.array(f"lacks_{variable.name}", "posterior", Look("u"), True)
            is_hidden = cells[(*variable.entry.indices[:-1], PATTERNS)]
            lacks.append((variable.array, is_hidden))
        parts.append(contract(stack.seed(*stack.axes[:1])(unknown.entry) * is_hidden, *unknown.axes))
    return (Patterns(index=PATTERNS, lacks=tuple(lacks)), Add(*parts)) if lacks else (None, S.One)


def _inverted(precision: Ref, is_hidden: Expr, axes: tuple[Index, ...]) -> tuple[Expr, Expr]:
    """Returns the inverse and the log-determinant of the unknown entries' block."""
    if not axes:
        return is_hidden / precision, is_hidden * Log(precision)
    both = is_hidden * rename(is_hidden, {axes[0]: axes[1]})
    matrix = both * precision + Delta(*axes) * (1 - is_hidden)  # the known cells get rows of the identity
    return both * Inverse(matrix, *axes, *axes), LogDet(matrix, *axes)


def _means(stack: Stack, mean: Expr, names: Names, outer: list[Stack]) -> list[Definition]:
    """Defines the mean of the whole stack, if it has several unknowns or axes, and then the mean of each."""
    i, definitions = stack.axes[:1], []
    if stack.unknowns[1:] or stack.unknowns[0].axes[1:]:
        definitions.append(names.define(f"mean_{stack.name}", Look("m"), mean, (*i, unit_of(stack.unknowns[0].plates))))
        mean = definitions[0].ref
    for unknown in stack.unknowns:
        value = stack.part(unknown, mean) + _known(unknown, unknown.entry)
        look = Look(unknown.array.name, accent="bar" if outer else "hat")
        definitions.append(names.define(f"E_{look.letter}", look, value, unknown.entry.indices, is_symmetric=False))
    return definitions
