"""The E-step of the lesson. Each elimination gives its explanation, and the formulas that go in the box."""

from collections.abc import Iterator

import sympy
from sympy import Add, Expr

from emdsl.algebra import nodes
from emdsl.algebra.functions import Polygamma
from emdsl.algebra.indices import free, holds, rename, walk
from emdsl.algebra.symbols import GROUP, ROW, Array, Look, ordered
from emdsl.derive.derivation import Derivation
from emdsl.derive.steps import Chain, Conjugate, Definition, Enumeration, Gaussian, Step
from emdsl.explain import forms
from emdsl.explain.densities import exponential
from emdsl.explain.document import Block, Display, say
from emdsl.explain.notation import Notation
from emdsl.explain.setting import whole
from emdsl.explain.symbols import (
    COMMA,
    GAP,
    Big,
    Fraction,
    Mark,
    Math,
    Name,
    Operator,
    Script,
    applied,
    join,
    raised,
    related,
    word,
)


def defined(show: Notation, definition: Definition, *more: Expr) -> Math:
    """As a vector or a matrix, where its last indices are not the columns of independent variables."""
    ref = definition.ref
    axes = [i for i in ref.indices if i.kind == "plain" and i not in show.plates][-2:]
    axes = axes if ref.array.look and ref.array.look.letter != "N" else []
    return show.equation(ref, "=", *dict.fromkeys([definition.value, *more]), axes=axes)


class EStep:
    def __init__(self, derivation: Derivation, show: Notation) -> None:
        self.derivation, self.show, self.steps = derivation, show, derivation.posterior.steps
        self._integrals = [
            d for step in self.steps if isinstance(step, Conjugate) for d in (step.evidence, *step.parameters)
        ]
        self.distances: dict[Expr, Definition] = {}

    def explained(self) -> Iterator[Block]:
        if not self.steps:
            yield say(
                "There is nothing to infer."
                + " A missing cell only drops its own factor." * bool(self.derivation.missing)
            )
            return
        order = " They are taken one at a time, each given those that follow." * (len(self.steps) > 1)
        yield say(f"We do not know the hidden values, so we find their posterior under the current parameters.{order}")
        for step in self.steps:
            yield from self._explain(step)
        for weight in self.derivation.posterior.weights:
            yield say("The joint posterior of the classes is the product of these:")
            yield Display(defined(self.show, weight))
        loglik = self.derivation.posterior.loglik
        yield say(
            "What was divided out along the way is the likelihood, "
            "with everything hidden summed or integrated out. Each {} contributes:",
            "group" if GROUP in loglik.ref.indices else "row",
        )
        yield Display(self.show.equation(loglik.ref, "=", self._short(forms.inlined(loglik.value, *self._integrals))))

    def formulas(self) -> Iterator[Math]:
        show = self.show
        for step in self.steps:
            if isinstance(step, Conjugate):
                moments = [
                    Definition(d.ref, self._short(forms.inlined(d.value, *step.parameters))) for _, d in step.moments
                ]
                yield from (
                    defined(show, d)
                    for d in self.distances.values()
                    if any(holds(m.value, d.ref.array) for m in moments)
                )
                yield from (defined(show, moment) for moment in moments)
            elif isinstance(step, Gaussian):
                yield from (defined(show, definition) for definition in step.definitions)
            else:
                earlier = self._integrals
                yield from (
                    self._recursions(step, *earlier) if isinstance(step, Chain) else self._weights(step, *earlier)
                )
        yield from (defined(show, weight) for weight in self.derivation.posterior.weights)

    def _short(self, expr: Expr) -> Expr:
        return expr.xreplace({form: definition.ref for form, definition in self.distances.items()})

    def _explain(self, step: Step) -> Iterator[Block]:
        if isinstance(step, Enumeration):
            return self._bayes(step)
        if isinstance(step, Chain):
            return self._chain(step)
        return self._conjugate(step) if isinstance(step, Conjugate) else self._gaussian(step)

    def _weights(self, step: Enumeration, *inline: Definition) -> Iterator[Math]:
        log_joint = self._short(forms.inlined(step.log_joint.value, *inline))
        index = step.classes[0].index
        for value, case in forms.by_case(log_joint, index) or [(index, log_joint)]:
            yield related(self.show(rename(step.conditional, {index: value})), "∝", exponential(self.show, case))

    def _bayes(self, step: Enumeration) -> Iterator[Block]:
        show = self.show
        event = join([related(show(c.entry), "=", show(c.value)) for c in step.classes], COMMA)
        yield say(
            "The responsibility {} is the posterior probability that {}. "
            "By Bayes' rule it is proportional to the prior times the likelihood, "
            "where factors that are the same for every class cancel:",
            show(step.conditional),
            event,
        )
        yield from map(Display, self._weights(step))
        yield say(
            "Dividing by {}, the sum of the right side over {}, makes the responsibilities add up to one.",
            show(step.evidence)[2:],
            join([show(c.index) for c in step.classes], COMMA),
        )

    def _recursions(self, step: Chain, *inline: Definition) -> Iterator[Math]:
        show, k, j = self.show, step.state.index, step.state.previous
        assert j
        others = step.conditional.indices[1:-1]

        def at(letter: str, state: Expr, row: Expr) -> Math:
            return (Script(show.letters.own(letter), show.subscript([row, state, *others])),)

        def scale(row: Expr) -> Math:
            return show(rename(step.evidence, {ROW: row}))[2:]

        def move(row: Expr) -> Math:
            return exponential(show, rename(step.log_transition.value, {ROW: row}))

        log_joint = self._short(forms.inlined(step.log_joint.value, *inline))
        for value, case in forms.by_case(log_joint, k) or [(k, log_joint)]:
            yield related(at("e", sympy.S.Zero + value, ROW), "=", exponential(show, case))
        arriving = join([at("e", k, ROW), (Big("∑", show(j)),), at("α", j, ROW - 1), move(ROW)], GAP)
        yield related(at("α", k, ROW), "=", (Fraction(arriving, scale(ROW)),))
        leaving = join([(Big("∑", show(k)),), move(ROW + 1), at("e", k, ROW + 1), at("β", k, ROW + 1)], GAP)
        yield related(at("β", j, ROW), "=", (Fraction(leaving, scale(ROW + 1)),))
        yield related(show(step.conditional), "=", join([at("α", k, ROW), at("β", k, ROW)], GAP))
        both = join([at("α", j, ROW - 1), move(ROW), at("e", k, ROW), at("β", k, ROW)], GAP)
        yield related(show(step.pair), "=", (Fraction(both, scale(ROW)),))

    def _chain(self, step: Chain) -> Iterator[Block]:
        show, own = self.show, self.show.letters.own
        yield say(
            "A chain has too many paths to list, but given one state its past and its future are "
            "independent. So we weigh each state by its own row ({}), "
            "and pass one message forwards ({}) and one backwards ({}). "
            "Together they give the posterior of a state, {}, and of a move, {}:",
            *((own(letter),) for letter in "eαβ"),
            show(step.conditional),
            show(step.pair),
        )
        yield from map(Display, self._recursions(step))
        yield say(
            "Each {} makes {} add up to one, so that nothing underflows. "
            "At the first row of a chain the sum over earlier states is 1, and at its last row {} is 1.",
            show(step.evidence)[2:],
            (own("α"),),
            (own("β"),),
        )

    def _posterior_of(self, hidden: Math, rest: Math) -> Math:
        left = (*word("log"), GAP, *applied((Name("p"),), (*hidden, Operator("|"), *word("data"))))
        return (*related(left, "=", rest), Operator("+"), *word("const"))

    def _conjugate(self, step: Conjugate) -> Iterator[Block]:
        show, hidden = (
            self.show,
            whole(self.show, step.unknown.variable) if step.unknown.axis else self.show(step.unknown.entry),
        )
        for form in dict.fromkeys(
            node for d in step.parameters for node in walk(d.value) if isinstance(node, nodes.Form)
        ):
            array = Array(f"#distance{len(self.distances)}", "posterior", 0, look=Look("δ"))
            self.distances[form] = Definition(array[ordered(free(form))], form)
            yield say("Write the squared distance as")
            yield Display(defined(show, self.distances[form]))
        yield say("Collect the terms of the log joint that hold {}:", hidden)
        terms = Add(*(self._short(coefficient) * statistic for statistic, coefficient in step.collected))
        yield Display(
            self._posterior_of(hidden, show(nodes.Over(terms, step.unknown.axis) if step.unknown.axis else terms))
        )
        names = [show(definition.ref) for definition in step.parameters]
        names = [names[0], (*word("rate"), Mark("="), *names[1])] if step.family == "gamma" else names
        statistics = join([show(statistic) for statistic, _ in step.collected], *word(" and "))
        variable = hidden if step.power == 1 else raised(hidden, show(step.power))
        yield say(
            f"This is linear in {{}}, as the log of a {step.family} density is. So the posterior of {{}} is {{}}, with",
            statistics,
            variable,
            applied(word(step.family.title()), *names),
        )
        yield from (Display(defined(show, Definition(d.ref, self._short(d.value)))) for d in step.parameters)
        given = ", and a subscript on E gives the class" * any(index.kind == "class" for index in free(step.mean))
        yield say(
            "The complete-data log-likelihood is linear in the same statistics, "
            f"so their means are all that we need ({{}} is the digamma function{given}):",
            (show.letters.own("ψ"),),
        )
        for _, moment in reversed(step.moments):
            more = (
                [self._short(forms.inlined(moment.value, *step.parameters))] if not moment.value.has(Polygamma) else []
            )
            yield Display(defined(show, moment, *more))
        if any(isinstance(later, Enumeration | Chain) for later in self.steps[self.steps.index(step) :]):
            yield say("The known normalising constant of that density gives the integral over {}:", hidden)
            yield Display(
                related(show(step.evidence.ref)[2:], "=", exponential(show, self._short(step.evidence.value)))
            )

    def _gaussian(self, step: Gaussian) -> Iterator[Block]:
        show = self.show
        hidden = join([whole(show, u.variable) if u.axis else show(u.entry) for u in step.unknowns], COMMA)
        precision, pull, variance, *means = step.definitions
        yield say("Collect the terms of the log joint that hold {}:", hidden)
        yield Display(self._posterior_of(hidden, show(forms.under_one_sum(step.quadratic) * step.scale)))
        stacked = ", stacked into one vector" * (len(step.unknowns) > 1)
        yield say(
            f"This is quadratic in {{}}{stacked}, as the log of a normal density is. "
            "Minus its second derivative is the precision, and its first derivative at zero is the precision "
            "times the mean:",
            hidden,
        )
        yield from (Display(defined(show, definition)) for definition in (precision, pull))
        if step.pattern:
            marks = join(
                [show.tensor(ref, [i for i in ref.indices if i.kind == "plain"]) for ref in step.hidden], COMMA
            )
            yield say(
                "Only the missing cells are unknown. Rows that lack the same cells form a pattern {}, "
                "and {} is 1 at those cells and 0 elsewhere. Inverting just their block of the precision "
                "gives their covariance, and their mean is their regression on the cells that were seen:",
                show(step.pattern),
                marks,
            )
        else:
            yield say(
                "So the posterior is normal, with this {} and this mean:", "covariance" if step.axes else "variance"
            )
        yield from (Display(defined(show, definition)) for definition in (variance, *means))
        if step.scale != 1:
            yield say(
                "Given {}, the covariance is that divided by it; the mean does not depend on it.", show(step.scale)
            )
