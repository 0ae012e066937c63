"""Q and the M-step of the lesson."""

from collections.abc import Iterator

from sympy import Add, Expr, S

from emdsl.algebra import nodes
from emdsl.algebra.indices import arrays, total
from emdsl.algebra.numbers import common_number, factors_of
from emdsl.algebra.symbols import Array, Index, Ref
from emdsl.derive import updates
from emdsl.derive.definitions import Definition
from emdsl.derive.derivation import Derivation
from emdsl.domains import PROBABILITY
from emdsl.explain import forms
from emdsl.explain.formats.document import Block, Display, Heading, say
from emdsl.explain.sections.e_step import defined
from emdsl.explain.sections.setting import parameters, q_on_rows
from emdsl.explain.typesetting.notation import Notation
from emdsl.explain.typesetting.symbols import (
    COMMA,
    GAP,
    MINUS,
    Fraction,
    Mark,
    Math,
    Name,
    Number,
    Operator,
    Script,
    applied,
    fenced,
    join,
    related,
    word,
)

ZERO: Math = (Number("0"),)
MANY_EQUATIONS = 8  # of a larger system, only the first few are printed


class MStep:
    def __init__(self, derivation: Derivation, show: Notation) -> None:
        self.derivation, self.model, self.show = derivation, derivation.model, show
        self.statistics = forms.Statistics(derivation)
        self.q: Math = (show.letters.own("Q"),)

    def objective(self) -> Iterator[Block]:
        show, statistics, expectation = self.show, self.statistics, self.derivation.expectation
        q = applied(self.q, parameters(self.derivation, show))
        yield say(
            "{} is the complete-data log-likelihood averaged over that posterior, "
            "which stays fixed while the parameters move:",
            self.q,
        )
        yield Display((*related(q, "=", show(q_on_rows(self.derivation))), Operator("+"), *word("const")))
        value = statistics.plain(Add(*(summand.value for summand in expectation.q_unexpanded)))
        if needed := statistics.needed_by(value):
            yield say(
                "The rows enter only through a few sums, the expected sufficient statistics:"
                if not expectation.inseparable
                else "For some parameters the rows enter only through a few sums, the expected sufficient statistics:"
            )
            yield from (Display(defined(show, definition)) for definition in needed)
            if not expectation.inseparable:
                yield say("In their terms,")
                value = forms.under_one_sum(value)
                for param in (param for param in self.model.params if param.domain == PROBABILITY):
                    value = forms.collected(value, param.array)
                yield Display((*related(q, "=", show(value)), Operator("+"), *word("const")))
        if expectation.residuals:
            expansions = [
                statistics.plain(Add(*(summand.value for summand in square.expansion)))
                for square in expectation.residuals
            ]
            yield say(
                "A sum of squared residuals still holds parameters. "
                "It splits into the residual of the weighted means and the scatter about those, "
                "which hold none:"
            )
            yield from (Display(defined(show, d)) for d in statistics.needed_by(*expansions) if d not in needed)
            for square, expansion in zip(expectation.residuals, expansions):
                number = factors_of(square.term.value)[0]
                yield Display(
                    related(
                        show(square.term.value / number),
                        "=",
                        show(forms.under_one_sum(Add(*(t / number for t in Add.make_args(expansion))))),
                    )
                )
        if self.derivation.log_prior != 0:
            prior = Add(*(term for term in Add.make_args(self.derivation.log_prior) if arrays(term, "param")))
            yield say("With priors we look for the posterior mode, so their log-density is added to {}:", self.q)
            yield Display(
                (*related((*word("log prior"),), "=", show(forms.under_one_sum(prior))), Operator("+"), *word("const"))
            )

    def explained(self) -> Iterator[Block]:
        yield say("Now we maximise {}. Each parameter is found from the terms that hold it.", self.q)
        for update in self.derivation.updates:
            names = (
                [self._target(update)]
                if isinstance(update, updates.Formula)
                else [self.show(entry) for entry, _ in update.equations]
            )
            yield Heading((join(names, COMMA),), 3)
            if isinstance(update, updates.Redundant):
                yield self._redundant(update)
                continue
            yield from self._system(update) if isinstance(update, updates.System) else self._formula(update)
            yield from self._conditions(update)

    def _redundant(self, update: updates.Redundant) -> Block:
        return say(
            "Any change in {} can be made up for by {}, so the data cannot tell them apart. "
            "{} keeps its value, and the maximum is reached all the same.",
            self._target(update),
            self.show(update.rival),
            self._target(update),
        )

    def axes(self, update: updates.Formula) -> tuple[Index, ...]:
        if isinstance(update, updates.Covariance):
            return update.target.indices[-2:]
        if isinstance(update, updates.Linear):
            return (update.axis,)
        last = update.target.indices[-1:]
        return (
            last
            if isinstance(update, updates.Intercept) and update.terms.has(nodes.Form) and isinstance(last[0], Index)
            else ()
        )

    def _target(self, update: updates.Formula) -> Math:
        return self.show.tensor(update.target, self.axes(update))

    def assignment(self, update: updates.Formula, *before: Expr) -> Math:
        values = dict.fromkeys([*before, self.statistics.update(update)])
        return self.show.equation(update.target, "←", *values, axes=self.axes(update))

    def formulas(self) -> tuple[list[Definition], list[Math]]:
        """For the box: the statistics that remain in the updates, and the updates."""
        shown, lines = [], []
        for update in self.derivation.updates:
            if isinstance(update, updates.Formula):
                shown.append(self.statistics.update(update))
                lines.append(self.assignment(update))
                continue
            shown.append(self.statistics.written_out(update.terms) if _unprinted(update) else S.Zero)
            shown += [self.statistics.written_out(slope) for _, slope in _printed(update)]
            lines += self.equations(update)
        return self.statistics.needed_by(*shown), lines

    def equations(self, system: updates.System) -> Iterator[Math]:
        for entry, slope in _printed(system):
            if self._condition(entry.array):
                gradient = self.show(self.statistics.written_out(forms.over_rows_once(slope)))
                yield (*self.show(entry), Mark("  "), *word("climbs, in its domain, by"), Mark("  "), *gradient)
                continue
            equation = related(self.show(self.statistics.written_out(_monic(forms.over_rows_once(slope)))), "=", ZERO)
            yield (*self.show(entry), Mark("  "), *word("solves"), Mark("  "), *equation)
        yield from self._likewise(system)

    def _condition(self, array: Array) -> str:
        return self.model.param(array.name).domain.condition

    def _likewise(self, system: updates.System) -> Iterator[Math]:
        if entries := _unprinted(system):
            yield (*word("and likewise for"), Mark(" "), *join(list(map(self.show, entries)), COMMA))

    def _by(self, target: Math, *values: Math) -> Math:
        return related((Fraction((Mark("∂"), *self.q), (Mark("∂"), *target)),), "=", *values)

    def _formula(self, whole: updates.Formula) -> Iterator[Block]:
        update, show, plain = whole.unexpanded or whole, self.show, self.statistics.plain
        target, axes, array = self._target(update), self.axes(update), update.target.array
        yield say(
            "The terms that hold {} are",
            (show.letters.users[array.name],) if isinstance(update, updates.Proportions) else target,
        )
        yield Display(show(forms.collected(forms.under_one_sum(plain(update.terms)), array)))
        slope = show.tensor(
            forms.collected(plain(update.slope), array) if isinstance(update, updates.Root) else plain(update.slope),
            axes,
        )
        if isinstance(update, updates.Proportions):
            yield from self._proportions(update)
        elif isinstance(update, updates.Covariance):
            yield from self._covariance(update)
        else:
            identity = update.terms.has(nodes.Form) and axes
            yield (
                say("The gradient of a quadratic form {} is {}. Set it to zero:", *self._form_identity())
                if identity
                else say("Set their derivative to zero:")
            )
            yield Display(self._by(target, slope, ZERO))
        if isinstance(update, updates.Root):
            yield from self._root(update)
        elif isinstance(update, updates.Intercept):
            yield say("This makes the square zero, whatever multiplies it:")
        elif isinstance(update, updates.Linear):
            yield say("These are linear equations, the normal equations of weighted least squares. Their solution is")
        elif isinstance(update, updates.Angle):
            yield say(
                "The terms form one cosine wave. Its slope is zero at its crest and, half a turn away, "
                "at its trough, which we reject. The crest is at"
            )
        yield Display(self.assignment(whole, plain(update.value)))
        if isinstance(update, updates.Root) and update.rejected is not None:
            yield say(f"The other root, {{}}, is rejected: {update.why_rejected}.", show(plain(update.rejected)))

    def _form_identity(self) -> tuple[Math, Math]:
        v, a = _bold("v"), _bold("A")
        return (Script(v[0], (), (Mark("ᵀ"),)), GAP, *a, GAP, *v), (Number("2"), GAP, *a, GAP, *v)

    def _root(self, update: updates.Root) -> Iterator[Block]:
        show, equation = self.show, _monic(self.statistics.plain(update.equation))
        if (
            update.variable == update.target
            and not update.slope.has(1 / update.target, 1 / (1 - update.target))
            and not update.coefficients
        ):
            yield say("Solving gives")
            return
        if update.variable == update.target:
            yield say("Clearing the fractions leaves")
        else:
            yield say("As an equation in {}, this is", show(update.variable))
        yield Display(related(show(equation), "=", ZERO))
        yield say("and so, by the quadratic formula," if update.coefficients else "and so")

    def _proportions(self, update: updates.Proportions) -> Iterator[Block]:
        show, plain, last = self.show, self.statistics.plain, update.target.indices[-1]
        multiplier: Math = (show.letters.own("λ"),)
        constraint = show(nodes.Over(update.target, last))
        penalty = (*multiplier, GAP, *fenced((*constraint, Operator("−"), Number("1"))))
        yield say(
            "The entries must satisfy {}, so we add {}, with a Lagrange multiplier, and set the derivative to zero:",
            related(constraint, "=", (Number("1"),)),
            penalty,
        )
        yield Display(related((*show(plain(update.slope)), Operator("+"), *multiplier), "=", ZERO))
        counts = total(update.counts, last)
        negated = [show(-value) for value in dict.fromkeys([counts, plain(counts)])]
        yield say(
            "Multiplying by {} and summing over {} eliminates the multiplier: {}. So",
            show(update.target),
            show(last),
            related(multiplier, "=", *negated),
        )

    def _covariance(self, update: updates.Covariance) -> Iterator[Block]:
        show, plain, axes = self.show, self.statistics.plain, self.axes(update)
        a, b = _bold("A"), _bold("B")

        def by_a(top: Math) -> Math:
            return (Fraction((Mark("∂"), GAP, *top), (Mark("∂"), *a)),)

        log_det = related(by_a((*word("log"), GAP, *fenced(a, "||"))), "=", (Script(a[0], (), (MINUS, Number("1"))),))
        trace = related(by_a(applied(word("tr"), (*a, GAP, *b))), "=", b)
        inverse = nodes.Inverse(update.target, *axes, *axes)
        by, other = (update.target, inverse) if update.is_precision else (inverse, update.target)
        how = (
            "We use"
            if update.is_precision
            else "It is easiest to differentiate by the inverse, whose log-determinant is the negative. We use"
        )
        yield say(
            how + " two identities for symmetric matrices: {} for the log-determinant, and {} for the trace.",
            log_det,
            trace,
        )
        slope = plain(update.count) * other / 2 - plain(update.scatter) / 2
        yield Display(self._by(show.tensor(by, axes), show.tensor(slope, axes), ZERO))
        yield say("Solving gives")

    def _system(self, update: updates.System) -> Iterator[Block]:
        show, plain = self.show, self.statistics.plain
        for formula in update.profiled:
            yield say(
                "{} has a formula once this is known (see below), and that formula is put into {} first.",
                self._target(formula),
                self.q,
            )
        yield say("The terms that hold {} are", "them" if len(update.arrays) > 1 else "it")
        yield Display(show(forms.over_rows_once(plain(update.terms))))
        if constrained := [array for array in update.arrays if self._condition(array)]:
            yield say("Their derivatives are")
        else:
            yield say("Set the derivatives to zero:" if len(update.equations) > 1 else "Set their derivative to zero:")
        for entry, slope in _printed(update):
            zero = [] if entry.array in constrained else [ZERO]
            yield Display(self._by(show(entry), show(forms.over_rows_once(plain(slope))), *zero))
        yield from map(Display, self._likewise(update))
        for array in constrained:
            yield say(self._condition(array), (show.letters.users[array.name],))
        if not update.reason:
            yield say(
                "These equations are linear: they are the normal equations of weighted least squares. "
                "They are solved together, in one step, since taking the unknowns in turn would crawl."
            )
        elif update.on_rows:
            yield say(
                f"There is no formula, because {update.reason}. Instead each M-step takes one Newton step, "
                f"with the first and second derivatives, and shortens it until {{}} does not fall. "
                "That is enough for the likelihood to rise (generalised EM).",
                self.q,
            )
        else:
            yield say(
                f"There is no formula, because {update.reason}. Instead it is solved numerically, "
                "by Newton's method. That needs only the statistics, "
                "so it costs no further pass over the data."
            )

    def _reads(self, update: updates.Update) -> list[Array]:
        expr = self.statistics.update(update) if isinstance(update, updates.Formula) else update.terms
        return [array for array in arrays(expr, "param") if array not in update.arrays]

    def _conditions(self, update: updates.Update) -> Iterator[Block]:
        order = self.derivation.updates
        later = [array for other in order[order.index(update) + 1 :] for array in other.arrays]

        def names(found: list) -> Math:
            return join([(self.show.letters.users[array.name],) for array in found], COMMA)

        if old := [array for array in self._reads(update) if array in later]:
            yield say(
                "This is the maximum given {}, which keeps its current value for now. "
                "Such conditional maximisation (ECM) still raises {}.",
                names(old),
                self.q,
            )
        elif new := self._reads(update):
            mutual = any(
                set(self._reads(other)) & set(update.arrays) for other in order if set(other.arrays) & set(new)
            )
            yield say(
                "This uses the new {}" + (", so it is a conditional maximum (ECM)." if mutual else "."), names(new)
            )


def _printed(system: updates.System) -> tuple[tuple[Ref, Expr], ...]:
    return system.equations if len(system.equations) <= MANY_EQUATIONS else system.equations[:3]


def _unprinted(system: updates.System) -> list[Ref]:
    return [entry for entry, _ in system.equations[len(_printed(system)) :]]


def _bold(letter: str) -> Math:
    return (Name(letter, "bold"),)


def _monic(expr: Expr) -> Expr:
    """Without a number that multiplies the whole of an equation."""
    return common_number(expr)[1] if isinstance(expr, Add) else expr
