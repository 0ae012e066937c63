"""A continuous latent, recognised by its support and by the statistics in which the log joint is linear.

For Student's t the terms that hold h are ((nu + 1)/2 - 1) log h - (nu + (x - mu)^2 / s) h / 2. On the positive numbers,
log h and h are the statistics of a gamma density, so the coefficients give its shape and rate.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sympy import Add, Expr, S

from emdsl.algebra.functions import Log, Special
from emdsl.algebra.indices import arrays, free, holds, refs, rename, total, walk
from emdsl.algebra.nodes import Binder, Delta, Form, Masked, Over
from emdsl.algebra.separate import Piece, separate
from emdsl.algebra.symbols import Array, Look
from emdsl.derive.definitions import Names, collect, inlined
from emdsl.derive.draws import Draws
from emdsl.derive.elimination.families import Collected, Family, families_for
from emdsl.derive.elimination.protocol import Elimination, Expectand, Hidden, NoClosedForm, terms_with
from emdsl.derive.elimination.remarks import (
    Distances,
    Equation,
    Line,
    Listed,
    LogPosterior,
    NamedLaw,
    listed,
    remark,
)
from emdsl.derive.joint import Continuous, Term
from emdsl.language.laws import Tensor
from emdsl.language.model.ir import Model


def by_statistic(term: Term, latent: Array) -> list[Piece]:
    """Returns the term as pieces whose `inner` is a function of the latent alone."""

    def other(expr: Expr) -> bool:
        return arrays(expr) != (latent,) or any(isinstance(node, Binder) for node in walk(expr))

    return separate(term.body, lambda expr: holds(expr, latent), other, keep_squares=False, taken=term.plates)


@dataclass(frozen=True, kw_only=True)
class _Share:
    """A piece of a term: one statistic of the latent, times its coefficient."""

    term: Term
    piece: Piece
    statistic: Expr | None  # none, where the latent does not come apart from the rest
    coefficient: Expr
    is_own: bool  # from the latent's own density


class Conjugate(Elimination):
    @staticmethod
    def gather(first: Hidden, beside: Sequence[Hidden], terms: Sequence[Term]) -> list[Hidden]:
        return [first] if isinstance(first, Continuous) and not first.is_linked else []

    def __init__(self, model: Model, hidden: list[Continuous], terms: list[Term], names: Names) -> None:
        (unknown,), name = hidden, hidden[0].variable.name
        if unknown.axis and unknown.variable.independent or unknown.variable.kind == "observed":
            blocking = terms_with(hidden, terms)[-1]
            raise NoClosedForm(unknown, blocking, blocking.body)
        shares = [share for term in terms for share in _shares(unknown, term)]
        family, statistics = _family_of(unknown, [share for share in shares if share.statistic != 1])

        def coefficient(statistic: Expr, is_own: bool) -> Expr:
            chosen = (share for share in shares if share.statistic == statistic and share.is_own == is_own)
            plates = (*unknown.plates, unknown.axis) if unknown.axis else unknown.plates
            return collect(model, [replace(share.term, body=share.coefficient) for share in chosen], plates)

        prior, data = ([coefficient(statistic, is_own) for statistic in statistics] for is_own in (True, False))
        given = Collected(unknown=unknown, statistics=statistics, prior=prior, data=data, names=names)
        solution, axes = family.solve(given), unknown.entry.indices[:-1]
        self.unknown, self.family, self.solution = unknown, family, solution
        self.coefficients = dict(zip(statistics, given.coefficients))
        self.moments = {
            statistic: names.define(
                f"E_{_slug(statistic, name)}", Look(expects=statistic), value, axes, statistic.is_positive
            )
            for statistic, value in zip(statistics, solution.moments)
        }
        self.evidence = evidence = names.define(f"log_integral_{name}", Look("J", is_log=True), solution.evidence)
        self.operations = (*solution.definitions, *self.moments.values(), evidence)
        self.means, self.cusp = {unknown: solution.mean}, solution.cusp
        self.shorthands = () if solution.anchor else (evidence, *solution.parameters)
        if solution.anchor:
            rest = [replace(term, body=unknown.replaced_by(solution.anchor.ref, term.body)) for term in terms]
        else:
            rest = [
                replace(share.term, body=share.coefficient)
                for share in shares
                if share.statistic == 1 and not share.is_own
            ]
        self.left = [*rest, Term(unknown.variable, unknown.plates, (), evidence.ref)]

    def expect(self, part: Expectand) -> Iterable[Expectand]:
        if not self.is_in(part.term.body):
            return [part]
        pieces = by_statistic(part.term, self.unknown.array)
        return [replace(part, moment=self._moment(p.inner), body=Masked(p.mask, p.outer), over=p.over) for p in pieces]

    def _moment(self, statistic: Expr) -> Expr:
        if statistic == 1:
            return S.One
        entry, general = refs(statistic)[0], self.unknown.entry
        return rename(self.moments[statistic.xreplace({entry: general})].ref, dict(zip(general.indices, entry.indices)))

    def quantile(self, scores: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        """Returns the latent's values at these standard normal scores, given tables of its posterior's parameters."""
        return self.family.quantile(scores, *parameters) ** float(1 / self.solution.power)

    def draw(self, draws: Draws) -> None:
        axes, plates = self.unknown.axes, self.unknown.plates
        parameters = [draws.table(parameter.ref, axes, plates) for parameter in self.solution.parameters]
        draws.keep(self.unknown.array, plates, self.quantile(draws.scores(plates, *map(draws.size, axes)), *parameters))

    def lesson(self, is_last: bool) -> Iterator[Line]:
        unknown, solution, hidden = self.unknown, self.solution, listed(self.unknown)
        terms = Add(*(coefficient * statistic for statistic, coefficient in self.coefficients.items()))
        keywords = solution.keywords or [""] * len(solution.parameters)
        yield Distances(tuple(parameter.value for parameter in solution.parameters))
        yield remark("Collect the terms of the log joint that contain {}. The other terms do not depend on it:", hidden)
        yield LogPosterior(hidden, Over(terms, unknown.axis) if unknown.axis else terms)
        yield remark(
            f"This is linear in {{}}, as the log of a {self.family.name} density is. "
            "So the posterior of {} is {}, with",
            Listed(tuple(map(Tensor, self.coefficients)), "and"),
            hidden if solution.power == 1 else unknown.entry**solution.power,
            NamedLaw(self.family.law, tuple(zip(keywords, (parameter.ref for parameter in solution.parameters)))),
        )
        yield from map(Equation, solution.definitions)

        is_by_class = any(index.kind == "class" for index in free(solution.mean))
        yield remark(
            "The complete-data log-likelihood is linear in the same statistics, so their posterior means, "
            "written E, are all that we need. "
            f"They are the known ones of a {self.family.name} variable"
            + (", and a subscript on E gives the class:" if is_by_class else ":")
        )
        for moment in reversed(self.moments.values()):
            is_plain = self.shorthands and not moment.value.has(Special)
            yield Equation(moment, (inlined(moment.value, *solution.parameters),) if is_plain else ())
        rate = solution.parameters[-1].value
        if self.family.name == "gamma" and solution.power == 1 and any(map(_is_distance, walk(rate))):
            yield remark(
                "{} falls as the residual grows, so an outlier gets little weight. A normal variable whose precision "
                "is multiplied by a gamma one has, with that integrated out, the heavy tails of Student's t.",
                self.moments[unknown.entry].ref,
            )
        if solution.anchor:
            sentence = "The integral of the joint density over {} is its value at {}, times"
            yield from (remark(sentence, hidden, solution.anchor.ref), Equation(self.evidence))
        elif not is_last:
            sentence = (
                "That density's known constant gives the integral over {}. But for some factors without it, that is"
            )
            yield from (remark(sentence, hidden), Equation(self.evidence))


def _is_distance(expr: Expr) -> bool:
    return isinstance(expr, Form) or expr.is_Pow and expr.exp == 2 and expr.base.is_Add and bool(arrays(expr, "data"))


def _shares(unknown: Continuous, term: Term) -> Iterator[_Share]:
    for piece in by_statistic(term, unknown.array) if holds(term.body, unknown.array) else [Piece(term.body)]:
        statistic, coefficient = (S.One, piece.value) if piece.inner == 1 else _aligned(unknown, piece, term)
        yield _Share(
            term=term,
            piece=piece,
            statistic=statistic if piece.mixed == 1 else None,
            coefficient=coefficient,
            is_own=term.owner is unknown.variable,
        )


def _aligned(unknown: Continuous, piece: Piece, term: Term) -> tuple[Expr, Expr]:
    """Returns the piece's statistic and its coefficient, both at the latent's own indices."""
    entries = refs(piece.inner)
    coefficient, over = Masked(piece.mask, piece.outer), list(piece.over)
    if len(entries) != 1 or not unknown.axis:
        in_case = rename(unknown.entry, dict(term.when))
        return piece.inner.xreplace({in_case: unknown.entry}), total(coefficient, *over)
    position = entries[0].indices[0]
    statistic = piece.inner.xreplace({entries[0]: unknown.entry})
    if position not in over:
        return statistic, total(coefficient, *over) * Delta(unknown.axis, position)
    over.remove(position)
    return statistic, rename(total(coefficient, *over), {position: unknown.axis})


def _family_of(unknown: Continuous, shares: list[_Share]) -> tuple[Family, list[Expr]]:
    """Returns the family that fits. If none does, it blames the piece that stops the one which gets furthest."""
    of_prior = [share.statistic for share in shares if share.is_own and share.statistic is not None]
    furthest = 0
    for family in families_for(unknown):
        statistics = family.statistics(unknown.entry, of_prior)
        misfit = next((at for at, share in enumerate(shares) if share.statistic not in statistics), None)
        if misfit is None:
            return family, statistics
        furthest = max(furthest, misfit)
    raise NoClosedForm(unknown, shares[furthest].term, shares[furthest].piece.value)


def _slug(statistic: Expr, name: str) -> str:
    if isinstance(statistic, Log):
        return f"log_{name}" if statistic.args[0].is_Atom else f"log_not_{name}"
    return {1: name, -1: f"inverse_{name}", 2: f"{name}_squared"}.get(statistic.as_base_exp()[1], f"power_{name}")
