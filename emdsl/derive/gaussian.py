"""Unknowns in which the log joint is quadratic: normal latents, and the missing cells of normal variables.

The posterior precision is minus the second derivative, and the mean is one Newton step from zero. The integral is the
joint at that mean times the normal's constant, so the terms stay as they are, with the mean in place of the unknown.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import sympy
from sympy import Add, Expr, S

from emdsl.algebra.calculus import contract, curvature, degree, derivative
from emdsl.algebra.functions import Log
from emdsl.algebra.identities import log_of
from emdsl.algebra.indices import all_indices, arrays, holds, rename, substitute, summands, total
from emdsl.algebra.nodes import Delta, Inverse, LogDet, Masked, Seen
from emdsl.algebra.symbols import Array, Index, Look, Ref, size_symbol
from emdsl.derive.conjugate import NotConjugate, by_statistic
from emdsl.derive.joint import Continuous, Term
from emdsl.derive.steps import Gaussian, Names, collect, unit_of
from emdsl.model.ir import Model


def eliminate(model: Model, unknowns: list[Continuous], terms: list[Term], names: Names) -> tuple[Gaussian, list[Term]]:
    stack, plates = [unknown.array for unknown in unknowns], unknowns[0].plates
    name, unit = "_".join(array.name for array in stack), unit_of(plates)
    scale, plain = _without_scale(unknowns, [term for term in terms if holds(term.body, *stack)])
    quadratic = collect(model, plain, plates)

    sizes = [unknown.axis.size if unknown.axis else S.One for unknown in unknowns]
    offsets = tuple(Add(*sizes[:i]) for i in range(len(sizes)))
    axes: tuple[Index, ...] = ()
    if len(unknowns) > 1 or unknowns[0].axis:
        taken = all_indices(*(term.body for term in terms), *(unknown.entry for unknown in unknowns))
        letters = [letter for letter in "ijuvst" if letter not in {index.name for index in taken}] + ["i1", "i2"]
        axes = (Index(letters[0], Add(*sizes)), Index(letters[1], Add(*sizes)))
    step = Gaussian(tuple(unknowns), offsets, axes, scale, quadratic, None, (), (), unknowns[0].entry, ())

    i, j = axes[:1], axes[1:]
    slope = derivative(quadratic, stack, seed(step, *i))
    bend = curvature(slope, stack, seed(step, *j), *axes) if axes else derivative(slope, stack, seed(step))
    precision = names.define(f"precision_{name}", Look("Λ"), -bend, axes)
    step, is_hidden, known = _missing_cells(step, names)
    for unknown in unknowns:
        slope = substitute(slope, unknown.array, known[unknown])
    pull = names.define(f"pull_{name}", Look("η"), slope, i)

    if axes:
        both = is_hidden * rename(is_hidden, {axes[0]: axes[1]})
        matrix = both * precision.ref + Delta(*axes) * (1 - is_hidden)  # the known cells get rows of the identity
        inverse, log_det = both * Inverse(matrix, *axes, *axes), LogDet(matrix, *axes)
    else:
        inverse, log_det = is_hidden / precision.ref, is_hidden * Log(precision.ref)
    variance = names.define(f"variance_{name}", Look("V"), inverse, axes)
    shift = total(variance.ref * rename(pull.ref, dict(zip(i, j))), *j)

    definitions, means = [precision, pull, variance], []
    if len(unknowns) > 1:
        definitions.append(names.define(f"mean_{name}", Look("m"), shift, (*i, unit)))
        shift = definitions[-1].ref
    for unknown in unknowns:
        own = contract(seed(step, *i)(unknown.entry) * shift, *i) + known[unknown](unknown.entry)
        look = Look(unknown.array.name, accent="hat")
        definitions.append(names.define(f"E_{unknown.array.name}", look, own, unknown.entry.indices))
        means.append(definitions[-1].ref)
    step = replace(step, definitions=tuple(definitions), variance=variance.ref, means=tuple(means))

    constant = total(is_hidden, *i) * (Log(2 * sympy.pi) - log_of(scale)) / 2 - log_det / 2
    owner = next(term.owner for term in reversed(terms) if holds(term.body, *stack))
    rest = [replace(term, body=at_mean(step, term.body)) for term in terms]
    return step, rest + [Term(owner, plates, (), body) for body in summands(constant)]


def seed(step: Gaussian, *axis: Index) -> Callable[[Ref], Expr]:
    """The derivative of an unknown's entry by entry `axis` of the stack."""
    places = {unknown.array: (unknown, offset) for unknown, offset in zip(step.unknowns, step.offsets)}

    def of(ref: Ref) -> Expr:
        unknown, offset = places[ref.array]
        return Delta(offset + (ref.indices[0] if unknown.axis else 1), axis[0]) if axis else S.One

    return of


def at_mean(step: Gaussian, expr: Expr) -> Expr:
    for unknown, mean in zip(step.unknowns, step.means):
        expr = substitute(expr, unknown.array, _entries_of(mean, unknown))
    return expr


def _entries_of(mean: Ref, unknown: Continuous) -> Callable[[Ref], Expr]:
    return lambda ref: rename(mean, dict(zip(unknown.entry.indices, ref.indices)))


def covariance(step: Gaussian, left: Expr, right: Expr) -> Expr:
    """Of two expressions that are linear in the unknowns, for a scale of one."""
    stack, (i, j) = [unknown.array for unknown in step.unknowns], _free_axes(step, left, right)
    product = derivative(left, stack, seed(step, *i)) * derivative(right, stack, seed(step, *j))
    return contract(product * rename(step.variance, dict(zip(step.axes, (*i, *j)))), *i, *j)


def excess(step: Gaussian, quadratic: Expr) -> Expr:
    """How far the expectation of a quadratic lies above its value at the mean, for a scale of one."""
    stack, (i, j) = [unknown.array for unknown in step.unknowns], _free_axes(step, quadratic)
    second = derivative(derivative(quadratic, stack, seed(step, *i)), stack, seed(step, *j))
    return contract(second / 2 * rename(step.variance, dict(zip(step.axes, (*i, *j)))), *i, *j)


def _free_axes(step: Gaussian, *exprs: Expr) -> tuple[tuple[Index, ...], tuple[Index, ...]]:
    taken = all_indices(*exprs)
    i = tuple(axis.fresh(taken) for axis in step.axes[:1])
    return i, tuple(axis.fresh({*taken, *i}) for axis in step.axes[1:])


def _without_scale(unknowns: list[Continuous], terms: list[Term]) -> tuple[Expr, list[Term]]:
    """The one factor, such as the t's h, by which another latent may multiply all of the terms; and the terms
    without.
    """
    stack = [unknown.array for unknown in unknowns]
    scales, plain = [], []
    for term in terms:
        others = [array for array in arrays(term.body, "latent") if array not in stack]
        pieces = by_statistic(term, others[0]) if others else []
        scales.append(pieces[0].inner if pieces else S.One)
        body = Add(*(replace(piece, inner=S.One).value for piece in pieces)) if pieces else term.body
        same = scales[-1] == scales[0] and all(piece.inner == scales[0] and piece.mixed == 1 for piece in pieces)
        if len(others) > 1 or not same or pieces and not scales[0].is_positive or degree(body, stack) > 2:
            blocking = term if others or scales[0] == 1 else terms[0]
            raise NotConjugate(next(u for u in unknowns if holds(blocking.body, u.array)), blocking, blocking.body)
        plain.append(replace(term, body=body))
    return scales[0], plain


def _where_seen(cells: Array, ref: Ref) -> Expr:
    return Masked(Seen(cells[ref.indices]), cells[ref.indices])


def _missing_cells(step: Gaussian, names: Names) -> tuple[Gaussian, Expr, dict[Continuous, Callable[[Ref], Expr]]]:
    """Which entries of the stack are unknown, and each unknown's value where it is known (else zero)."""
    pattern = Index("o", size_symbol("#patterns"), "lookup", "#pattern")
    hidden, parts, known = [], [], {}
    for unknown in step.unknowns:
        variable, is_hidden = unknown.variable, S.One
        known[unknown] = lambda ref: S.Zero
        if variable.kind == "observed":
            cells = names.array(f"lacks_{variable.name}", "posterior", Look("u"), True)
            hidden.append(is_hidden := cells[(*variable.entry.indices[:-1], pattern)])
            known[unknown] = partial(_where_seen, variable.array)
        parts.append(contract(seed(step, *step.axes[:1])(unknown.entry) * is_hidden, *filter(None, [unknown.axis])))
    if not hidden:
        return step, S.One, known
    return replace(step, pattern=pattern, hidden=tuple(hidden)), Add(*parts), known
