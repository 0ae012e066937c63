"""A continuous latent, recognised by its support and by the statistics in which the log joint is linear.

For Student's t the terms that hold h are ((nu + 1)/2 - 1) log h - (nu + (x - mu)^2 / s) h / 2. On the positive numbers,
log h and h are the statistics of a gamma density, so the coefficients give its shape and rate.
"""

import math
from dataclasses import replace

import sympy
from sympy import Expr, S

from emdsl.algebra.functions import Log, Log1p, LogRising, Polygamma
from emdsl.algebra.indices import arrays, holds, refs, rename, total, walk
from emdsl.algebra.nodes import Binder, Delta, Masked
from emdsl.algebra.separate import Piece, separate
from emdsl.algebra.symbols import Array, Look
from emdsl.derive.joint import Continuous, Term
from emdsl.derive.steps import Conjugate, Names, collect
from emdsl.model.ir import Model


class NotConjugate(Exception):
    """Carries the unknown, the term in the way, and the variable whose density has it."""

    def __init__(self, unknown: Continuous, term: Term, expr: Expr) -> None:
        self.unknown, self.term, self.expr = unknown, term, expr


def by_statistic(term: Term, latent: Array) -> list[Piece]:
    """The term as pieces whose `inner` is a function of the latent alone."""

    def other(expr: Expr) -> bool:
        return arrays(expr) != (latent,) or any(isinstance(node, Binder) for node in walk(expr))

    return separate(term.body, lambda expr: holds(expr, latent), other, keep_squares=False, taken=term.plates)


def eliminate(model: Model, unknown: Continuous, terms: list[Term], names: Names) -> tuple[Conjugate, list[Term]]:
    h, name = unknown.entry, unknown.variable.name
    statistics: list[Expr] = [Log(h)]
    if not unknown.axis and (h.array.low, h.array.high) == (0, 1):
        statistics.append(Log(1 - h))
    positive = not unknown.axis and (h.array.low, h.array.high) == (0, math.inf)
    if unknown.axis and unknown.variable.independent or unknown.variable.kind == "observed":
        blocking = next(term for term in reversed(terms) if holds(term.body, unknown.array))
        raise NotConjugate(unknown, blocking, blocking.body)

    # The latent's own density is kept apart from what the data add, so that the marginal need not subtract the two.
    own: dict[Expr, list[Term]] = {}
    added: dict[Expr, list[Term]] = {}
    rest = []
    for term in terms:
        is_own = term.owner is unknown.variable
        for piece in by_statistic(term, unknown.array) if holds(term.body, unknown.array) else [Piece(term.body)]:
            if piece.inner == piece.mixed == 1:
                rest += [] if is_own else [replace(term, body=piece.value)]
                continue
            statistic, coefficient = _aligned(unknown, piece, term)
            base, power = statistic.as_base_exp()
            if positive and len(statistics) == 1 and base == h and power.is_number:
                statistics.append(statistic)
            if piece.mixed != 1 or statistic not in statistics or h.array.low != 0 or h.array.high not in (1, math.inf):
                raise NotConjugate(unknown, term, piece.value)
            (own if is_own else added).setdefault(statistic, []).append(replace(term, body=coefficient))
    if positive and statistics[-1] not in own or len(statistics) == 1 and not unknown.axis:
        raise NotConjugate(unknown, terms[0], terms[0].body)

    plates = (*unknown.plates, *([unknown.axis] if unknown.axis else []))
    prior = [collect(model, own.get(statistic, []), plates) for statistic in statistics]
    data = [collect(model, added.get(statistic, []), plates) for statistic in statistics]
    family = _gamma if positive else _dirichlet if unknown.axis else _beta
    title, parameters, expectations, mean, evidence = family(unknown, statistics, prior, data, names)
    moments = tuple(
        (statistic, names.define(f"E_{slug}", Look(expects=statistic), value, h.indices[:-1], statistic.is_positive))
        for statistic, (slug, value) in zip(statistics, expectations)
    )
    step = Conjugate(
        unknown,
        title,
        tuple((statistic, a + b) for statistic, a, b in zip(statistics, prior, data)),
        parameters,
        moments,
        mean,
        names.define(f"log_integral_{name}", Look("I", is_log=True), evidence),
        statistics[-1].as_base_exp()[1] if positive else S.One,
    )
    return step, [*rest, Term(unknown.variable, unknown.plates, (), step.evidence.ref)]


def _aligned(unknown: Continuous, piece: Piece, term: Term) -> tuple[Expr, Expr]:
    """The piece's statistic and its coefficient, both at the latent's own indices."""
    entries = refs(piece.inner)
    coefficient, over = Masked(piece.mask, piece.outer), list(piece.over)
    if len(entries) != 1 or not unknown.axis:
        own = rename(unknown.entry, dict(term.when))
        return piece.inner.xreplace({own: unknown.entry}), total(coefficient, *over)
    position = entries[0].indices[0]
    statistic = piece.inner.xreplace({entries[0]: unknown.entry})
    if position not in over:
        return statistic, total(coefficient, *over) * Delta(unknown.axis, position)
    over.remove(position)
    return statistic, rename(total(coefficient, *over), {position: unknown.axis})


Family = tuple[str, tuple, list[tuple[str, Expr]], Expr, Expr]


def _gamma(unknown: Continuous, statistics: list[Expr], prior: list[Expr], data: list[Expr], names: Names) -> Family:
    """h^(a m - 1) exp(-b h^m) makes h^m a gamma variable with shape a and rate b."""
    name, m = unknown.variable.name, statistics[1].as_base_exp()[1]
    shape, rate, more_shape, more_rate = (prior[0] + 1) / m, -prior[1], data[0] / m, -data[1]
    a = names.define(f"shape_{name}", Look("a"), shape + more_shape, positive=True)
    b = names.define(f"rate_{name}", Look("b"), rate + more_rate, positive=True)
    evidence = LogRising(shape, more_shape) - shape * Log1p(more_rate / rate) - more_shape * Log(b.ref)
    slug = name if m == 1 else f"inverse_{name}" if m == -1 else f"power_{name}"
    expectations = [(f"log_{name}", (Polygamma(0, a.ref) - Log(b.ref)) / m), (slug, a.ref / b.ref)]
    mean = (
        a.ref / b.ref
        if m == 1
        else b.ref / (a.ref - 1)
        if m == -1
        else sympy.exp(LogRising(a.ref, 1 / m)) / b.ref ** (1 / m)
    )
    return "gamma", (a, b), expectations, mean, evidence


def _beta(unknown: Continuous, statistics: list[Expr], prior: list[Expr], data: list[Expr], names: Names) -> Family:
    name, (first, second) = unknown.variable.name, (coefficient + 1 for coefficient in prior)
    a = names.define(f"a_{name}", Look("a"), first + data[0], positive=True)
    b = names.define(f"b_{name}", Look("b"), second + data[1], positive=True)
    evidence = LogRising(first, data[0]) + LogRising(second, data[1]) - LogRising(first + second, data[0] + data[1])
    both = Polygamma(0, a.ref + b.ref)
    expectations = [(f"log_{name}", Polygamma(0, a.ref) - both), (f"log_not_{name}", Polygamma(0, b.ref) - both)]
    return "beta", (a, b), expectations, a.ref / (a.ref + b.ref), evidence


def _dirichlet(
    unknown: Continuous, statistics: list[Expr], prior: list[Expr], data: list[Expr], names: Names
) -> Family:
    name, c, alpha = unknown.variable.name, unknown.variable.axis, prior[0] + 1
    assert c
    a = names.define(f"a_{name}", Look("a"), alpha + data[0], [c], positive=True)
    evidence = total(LogRising(alpha, data[0]), c) - LogRising(total(alpha, c), total(data[0], c))
    expectation = Polygamma(0, a.ref) - Polygamma(0, total(a.ref, c))
    return "Dirichlet", (a,), [(f"log_{name}", expectation)], a.ref / total(a.ref, c), evidence
