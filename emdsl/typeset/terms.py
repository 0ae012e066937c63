"""The terms of the log joint added up over the table: as they stand, and averaged over the posterior."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from sympy import Add, Expr, Mul, S

from emdsl.algebra.calculus import partial
from emdsl.algebra.indices import arrays, free, holds, refs, rename, rows, total, walk
from emdsl.algebra.length import length
from emdsl.algebra.nodes import Masked
from emdsl.algebra.plates import FIRST, LATER, columns_of
from emdsl.algebra.symbols import ROW, Index, Ref, ordered
from emdsl.derive.definitions import inlined
from emdsl.derive.derivation import Derivation
from emdsl.derive.joint import Term
from emdsl.language.laws import multiplier_of
from emdsl.typeset import forms
from emdsl.typeset.formulas.abridging import LONGEST
from emdsl.typeset.formulas.phrases import Expect
from emdsl.typeset.formulas.shapes import Terms
from emdsl.typeset.gaps import by_row
from emdsl.typeset.means import InnerMeans
from emdsl.typeset.simplest import simplest

Weighted = tuple[Term, Expr, Expr]  # a term, its weight, and what stands for its body


def summed(derivation: Derivation, terms: Iterable[Weighted]) -> Expr:
    """Adds up the terms over all rows, with one sum for each weight. A chain's start and moves come first."""
    groups: dict[tuple[Index, Expr], dict[tuple, dict[tuple[Index, ...], list[Expr]]]] = {}
    for term, weight, body in terms:
        is_later = term.is_transition or holds(body, LATER.array)
        fixed, which = dict(term.when), LATER if is_later else FIRST if holds(body, FIRST.array) else S.One
        columns = [index for index in columns_of(term.plates) if index not in fixed]
        outer = ordered({i for i in free(weight) if i.kind in ("class", "plain")} - set(fixed))
        by_columns = groups.setdefault((term.unit, which), {}).setdefault((rename(weight, fixed), outer), {})
        inner = tuple(column for column in columns if column not in outer)
        by_columns.setdefault(inner, []).append(body.xreplace({FIRST: S.One, LATER: S.One}))

    def added(unit: Index, which: Expr) -> Expr:
        per_unit = S.Zero
        for (weight, outer), by_columns in groups[unit, which].items():
            inside = Add(*(total(forms.under_one_mask(Add(*bodies)), *over) for over, bodies in by_columns.items()))
            per_unit += total(weight * inside, *outer)
        return rows(which * per_unit) if unit == ROW else total(per_unit, unit)

    units, places = derivation.model.units, [FIRST, LATER, S.One]
    return Terms(*(added(unit, which) for unit in units for which in places if (unit, which) in groups))


def _needs_no_line(mean: Expr) -> bool:
    """Whether all that a mean takes from the E-step is already written as E[...]."""
    looks = [ref.array.look for ref in refs(mean) if ref.array.role == "posterior"]
    return bool(looks or not refs(mean)) and all(look and look.expects for look in looks)


def _without_constants(terms: Expr) -> Expr:
    return Add(*(term for term in terms.args if arrays(term, "param"))) if isinstance(terms, Add) else terms


class Expectation:
    """Q as a sum over the rows."""

    def __init__(self, derivation: Derivation) -> None:
        self.derivation, self.e_step = derivation, derivation.e_step
        self.continuous = [unknown.array for unknown in derivation.joint.continuous]
        self.continuous += [multiplier_of(variable.array) for variable in derivation.model.variables]
        self.inner = InnerMeans(self.e_step)
        self.means: dict[Expr, Expr] = {}  # the value of each E[...] that the E-step has not stated
        self.has_idle_variance = False  # one that no parameter multiplies, and that Q therefore leaves to its constant
        self.terms = [self._weighted(term) for term in derivation.joint.terms if arrays(term.body, "param")]

    @property
    def value(self) -> Expr:
        return summed(self.derivation, self.terms)

    @cached_property
    def weights(self) -> list[Expr]:
        return list(dict.fromkeys(weight for _, weight, _ in self.terms if weight != 1))

    def _weighted(self, term: Term) -> Weighted:
        term = self.e_step.placed(term)
        mask, body = term.body.args if isinstance(term.body, Masked) else (S.One, term.body)
        hidden = Mul(*(factor for factor in Mul.make_args(body) if holds(factor, *self.continuous)))
        parts = self.e_step.expectands(replace(term, body=hidden))
        mean = Add(*(total(p.moment * p.spread.at_mean(p.body) + p.spread.excess(p.body), *p.over) for p in parts))
        given = [index for index in ordered(free(mean)) if index.kind == "class"]
        excess = Add(*(total(p.spread.excess(p.body), *p.over) for p in parts))
        if is_idle := excess != 0 and not arrays(body / hidden * excess, "param"):
            mean = Add(*(total(p.moment * p.spread.at_mean(p.body), *p.over) for p in parts))
            self.has_idle_variance = True
        classes = {index for index in term.indices if index.kind == "class"}.union(given, *(p.classes for p in parts))
        mean = forms.sifted(self.inner.named(by_row(rename(mean, dict(term.when)))), ["const"])
        mean = inlined(mean, *self.inner.copies)
        if not is_idle and not _needs_no_line(mean):
            expected = rename(Expect(hidden, *given), dict(term.when))
            self.means[expected], mean = mean, expected
        mean = _without_constants(mean) if not arrays(body / hidden, "param") else mean
        weight = self.e_step.weight({index for index in classes if index.kind == "class"})
        return term, weight, Masked(mask, rename(body / hidden, dict(term.when)) * mean)

    def slope(self, entry: Ref) -> Expr | None:
        """Returns the slope of Q and the log prior; None if that is too long, or the data choose the entry."""
        terms = [(t, weight, body.xreplace(self.means)) for t, weight, body in self.terms if holds(body, entry.array)]
        q = summed(self.derivation, terms)
        q = q.plain() if isinstance(q, Terms) else q
        uses = (ref for ref in walk(q) if isinstance(ref, Ref) and ref.array == entry.array)
        is_chosen = any(index.kind == "lookup" for ref in uses for index in free(ref))
        if is_chosen or length(q) > LONGEST:
            return None
        return simplest(forms.legible(partial(q + self.derivation.log_prior, entry)))
