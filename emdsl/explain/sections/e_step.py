"""The E-step of the lesson. It typesets what the eliminations say, and tells the operations that are no formulas."""

from collections.abc import Iterator

import sympy
from sympy import Expr

from emdsl.algebra import nodes
from emdsl.algebra.functions import Spelling
from emdsl.algebra.indices import free, rename, walk
from emdsl.algebra.plates import unit_of
from emdsl.algebra.symbols import ROW, Array, Look, ordered
from emdsl.derive.definitions import Definition, inlined
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.operations import ForwardBackward, Normalise
from emdsl.derive.elimination.remarks import (
    Distances,
    Equation,
    Insert,
    Integral,
    Line,
    Listed,
    LogPosterior,
    NamedLaw,
    Remark,
)
from emdsl.explain import forms
from emdsl.explain.formats.document import Block, Display, say
from emdsl.explain.typesetting.densities import exponential
from emdsl.explain.typesetting.functions import letter_of
from emdsl.explain.typesetting.notation import Notation
from emdsl.explain.typesetting.symbols import (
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
        self.derivation, self.show, self.posterior = derivation, show, derivation.posterior
        self.shorthands = [definition for step in self.posterior.steps for definition in step.shorthands]
        self.distances: dict[Expr, Definition] = {}

    def explained(self) -> Iterator[Block]:
        steps, loglik = self.posterior.steps, self.posterior.loglik
        if not steps:
            gaps = " A missing cell only drops its own factor." if self.derivation.missing else ""
            yield say(f"There is nothing to infer.{gaps}")
            return
        order = " They are taken one at a time, each given those that follow." if len(steps) > 1 else ""
        yield say(f"We do not know the hidden values, so we find their posterior under the current parameters.{order}")
        for at, step in enumerate(steps):
            for line in step.lesson(is_last=not any(later.classes for later in steps[at + 1 :])):
                yield from self._told(line)
        for joint in self.posterior.joints.values():
            yield say("The joint posterior of the classes is the product of these:")
            yield Display(defined(self.show, joint))
        yield say(
            "What was divided out along the way is the likelihood, "
            "with everything hidden summed or integrated out. Each {} contributes:",
            unit_of(loglik.ref.indices).kind,
        )
        yield Display(self.show.equation(loglik.ref, "=", self._short(inlined(loglik.value, *self.shorthands))))

    def formulas(self) -> Iterator[Math]:
        for line in (line for step in self.posterior.steps for line in step.formulas()):
            yield from self._stated(line, *self.shorthands)
        yield from (defined(self.show, joint) for joint in self.posterior.joints.values())

    def _short(self, expr: Expr) -> Expr:
        return expr.xreplace({form: definition.ref for form, definition in self.distances.items()})

    def _told(self, line: Line) -> Iterator[Block]:
        match line:
            case Remark():
                yield say(line.sentence, *map(self._insert, line.inserts))
            case Normalise():
                yield from self._bayes(line)
            case ForwardBackward():
                yield from self._chain(line)
            case Distances():
                for form in _forms_in(line):
                    array = Array(f"#distance{len(self.distances)}", "posterior", 0, look=Look("δ"))
                    self.distances[form] = Definition(array[ordered(free(form))], form)
                    yield say("Write the squared distance as")
                    yield Display(defined(self.show, self.distances[form]))
            case _:
                yield from map(Display, self._stated(line))

    def _stated(self, line: Line, *inline: Definition) -> Iterator[Math]:
        show = self.show
        match line:
            case Normalise():
                yield from self._weights(line, *inline)
            case ForwardBackward():
                yield from self._recursions(line, *inline)
            case Distances():
                yield from (defined(show, own) for form, own in self.distances.items() if form in _forms_in(line))
            case Equation(definition, further):
                yield defined(
                    show, Definition(definition.ref, self._short(definition.value)), *map(self._short, further)
                )
            case Integral(definition):
                yield related(show(definition.ref)[2:], "=", exponential(show, self._short(definition.value)))
            case LogPosterior(hidden, terms, scale):
                left = (
                    *word("log"),
                    GAP,
                    *applied((Name("p"),), (*self._insert(hidden), Operator("|"), *word("data"))),
                )
                right = show(forms.under_one_sum(self._short(terms)) * scale)
                yield (*related(left, "=", right), Operator("+"), *word("const"))

    def _insert(self, insert: Insert) -> Math:
        show = self.show
        match insert:
            case Listed(items, between):
                shown = [show.tensor(item.body, item.axes) for item in items]
                return join(shown, *word(f" {between} ")) if between else join(shown, COMMA)
            case NamedLaw(name, arguments):
                keyed = ((*word(key), Mark("="), *show(value)) if key else show(value) for key, value in arguments)
                return applied(word(name), *keyed)
            case Spelling():
                return letter_of(show, insert)
        return show(insert)

    def _weights(self, step: Normalise, *inline: Definition) -> Iterator[Math]:
        log_joint = self._short(inlined(step.log_joint.value, *inline))
        index = step.classes[0].index
        for value, case in forms.by_case(log_joint, index) or [(index, log_joint)]:
            yield related(self.show(rename(step.conditional, {index: value})), "∝", exponential(self.show, case))

    def _bayes(self, step: Normalise) -> Iterator[Block]:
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

    def _recursions(self, step: ForwardBackward, *inline: Definition) -> Iterator[Math]:
        show, k, j = self.show, step.state.index, step.state.previous
        assert j
        others = step.conditional.indices[1:-1]

        def at(letter: str, state: Expr, row: Expr) -> Math:
            return (Script(show.letters.own(letter), show.subscript([row, state, *others])),)

        def scale(row: Expr) -> Math:
            return show(rename(step.evidence, {ROW: row}))[2:]

        def move(row: Expr) -> Math:
            return exponential(show, rename(step.log_transition.value, {ROW: row}))

        log_joint = self._short(inlined(step.log_joint.value, *inline))
        for value, case in forms.by_case(log_joint, k) or [(k, log_joint)]:
            yield related(at("e", sympy.S.Zero + value, ROW), "=", exponential(show, case))
        arriving = join([at("e", k, ROW), (Big("∑", show(j)),), at("α", j, ROW - 1), move(ROW)], GAP)
        yield related(at("α", k, ROW), "=", (Fraction(arriving, scale(ROW)),))
        leaving = join([(Big("∑", show(k)),), move(ROW + 1), at("e", k, ROW + 1), at("β", k, ROW + 1)], GAP)
        yield related(at("β", j, ROW), "=", (Fraction(leaving, scale(ROW + 1)),))
        yield related(show(step.conditional), "=", join([at("α", k, ROW), at("β", k, ROW)], GAP))
        both = join([at("α", j, ROW - 1), move(ROW), at("e", k, ROW), at("β", k, ROW)], GAP)
        yield related(show(step.pair), "=", (Fraction(both, scale(ROW)),))

    def _chain(self, step: ForwardBackward) -> Iterator[Block]:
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


def _forms_in(distances: Distances) -> list[Expr]:
    return list(dict.fromkeys(node for expr in distances.within for node in walk(expr) if isinstance(node, nodes.Form)))
