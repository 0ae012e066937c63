"""The E-step as plain formulas, in numbers and not in logs. Bayes' rule and a chain's recursions are spelt out."""

from collections.abc import Iterator
from dataclasses import dataclass

from sympy import Add, Expr, Mul, S, pi

from emdsl.algebra import nodes
from emdsl.algebra.functions import Log, Logistic
from emdsl.algebra.identities import log_of
from emdsl.algebra.indices import arrays, free, holds, rename, rewrite, rows, summands, total, walk
from emdsl.algebra.plates import FIRST, LATER
from emdsl.algebra.symbols import ROW, Array, Index, Look, Ref, ordered
from emdsl.derive.definitions import Definition, inlined
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.normal.crossed import Crossed
from emdsl.derive.elimination.normal.states import SMOOTHED, States
from emdsl.derive.elimination.operations import (
    Factorise,
    ForwardBackward,
    Kalman,
    Normalise,
    Substitute,
    results_of,
)
from emdsl.derive.elimination.protocol import Elimination
from emdsl.derive.elimination.remarks import Distances, MissingCells
from emdsl.teach.lessons.recursions import Recursions, by_innovations, recursions
from emdsl.typeset import forms
from emdsl.typeset.formulas.phrases import LAST
from emdsl.typeset.formulas.shapes import Either, Exponential, Factors, Ratio, Shape, Terms
from emdsl.typeset.gaps import Gaps, by_row
from emdsl.typeset.means import InnerMeans, earlier_copies
from emdsl.typeset.simplest import simplest

SHORT = 34  # parts of a formula into which a shorthand has been put back


@dataclass(frozen=True, kw_only=True)
class Bayes:
    classes: tuple[Index, ...]
    weight: Definition
    total: Definition
    posterior: Definition

    @property
    def definitions(self) -> tuple[Definition, ...]:
        return self.weight, self.total, self.posterior


@dataclass(frozen=True, kw_only=True)
class Messages:
    """The forward-backward pass. Forward messages read each other's earlier rows, and the backward one later rows."""

    emission: Definition
    moves: tuple[Definition, ...]  # if they are more than an entry of a parameter
    move: Ref
    predicted: Definition
    total: Definition
    forward: Definition
    backward: Definition
    posterior: Definition
    pair: Definition

    @property
    def definitions(self) -> tuple[Definition, ...]:
        recursions = self.predicted, self.total, self.forward, self.backward
        return self.emission, *self.moves, *recursions, self.posterior, self.pair


@dataclass(frozen=True)
class Solution:
    """The solution of a sparse system, or the limit of the filter at a flat start. Neither has a formula to work."""

    operation: Factorise | Substitute | Kalman
    definitions: tuple[Definition, ...]  # what it is given

    @property
    def results(self) -> tuple[Ref, ...]:
        if isinstance(self.operation, Kalman):  # the filter's variances have no limit in the first rows
            shown = (*SMOOTHED, "predicted", "filtered", "pull") if "pull" in self.operation.results else SMOOTHED
            return tuple(ref for name, ref in self.operation.results.items() if name in shown)
        copies = [copy.ref for copy in earlier_copies(self.operation)]
        return tuple(ref for ref in results_of(self.operation) if ref not in copies)


Step = Definition | Bayes | Messages | Gaps | Recursions | Solution


def definitions_of(step: Step) -> tuple[Definition, ...]:
    return (step,) if isinstance(step, Definition) else step.definitions


class Posteriors:
    def __init__(self, derivation: Derivation) -> None:
        posterior = derivation.e_step
        self.distances: dict[Expr, Definition] = {}
        self.cancelled: list[Definition] = []  # the log of each sum over classes, with the factors that cancel
        self.gaps: dict[MissingCells, Gaps] = {}
        self.spelt: dict[Normalise | ForwardBackward | Kalman, Step] = {}
        self.inner = InnerMeans(posterior)
        self.steps = [step for elimination in posterior.steps for step in self._steps_of(elimination)]
        self.steps += map(self.definition, (*self.inner.by_rest.values(), *posterior.joints.values()))
        shorthands = [shorthand for step in posterior.steps for shorthand in step.shorthands]
        self.shorthands = list(map(self.definition, shorthands))
        loglik = self.inner.named(inlined(posterior.loglik.value, *shorthands))
        loglik = forms.with_constants_counted(loglik) if posterior.laplace and not derivation.model.group else loglik
        self.loglik = Definition(posterior.loglik.ref, forms.with_fewer_logs(forms.under_one_mask(self.plain(loglik))))
        self.by_innovations = self._by_innovations(posterior.states) if posterior.states else None

    def _by_innovations(self, states: States) -> Expr | None:
        """Returns the log-likelihood as a sum over the innovations, if the filter has those and nothing follows it."""
        steps, seen, evidence = self.spelt[states.kalman], states.observation, states.kalman.results.get("evidence")
        if not (isinstance(steps, Recursions) and steps.gain and seen and evidence in Add.make_args(self.loglik.value)):
            return None
        constant = nodes.Masked(seen.is_seen, (Log(2 * pi) + log_of(seen.variance)) / 2)
        terms = self.loglik.value - evidence + constant - states.given_rows("filtered").at_mean(states.seen)
        others = forms.under_one_mask(Add(*summands(self.plain(terms))))
        is_left = holds(others, states.kalman.results["filtered"].array)
        return None if is_left else Terms(by_innovations(states.kalman, steps, seen), others and rows(others))

    @property
    def total_loglik(self) -> Expr:
        value, units = self.loglik.value, self.loglik.ref.indices
        return rows(value) if ROW in units else total(value, *units)

    def plain(self, expr: Expr) -> Expr:
        expr = expr.xreplace({form: definition.ref for form, definition in self.distances.items()})
        for gaps in self.gaps.values():
            expr = gaps.plain(expr)
        expr = inlined(forms.without_log_of_zero(expr), *self.cancelled, *self.inner.copies)
        expr = forms.data_first(forms.sifted(forms.unlogged(expr)))
        return simplest(expr) if expr.has(Logistic) else expr

    def definition(self, definition: Definition) -> Definition:
        if definition.ref.array.look and definition.ref.array.look.is_log:
            return Definition(forms.exp_of(by_row(definition.ref)), Exponential(self.plain(definition.value)))
        return Definition(by_row(definition.ref), self.plain(definition.value))

    def formula(self, expr: Expr, keep: type[Shape] | None = None) -> Expr:
        """Returns the expression as the interpreter can evaluate it, but for one kind of shape to `keep`."""
        expr = rewrite(expr, lambda node: node.plain() if isinstance(node, Shape) and type(node) is not keep else node)
        for gaps in self.gaps.values():
            expr = rewrite(expr, gaps.masked)
        return expr

    def distances_in(self, line: Distances) -> list[Definition]:
        return [self.distances[form] for form in _forms_in(line)]

    def _steps_of(self, elimination: Elimination) -> Iterator[Step]:
        for line in elimination.lesson(is_last=False):
            if isinstance(line, MissingCells):
                self.gaps[line] = Gaps(line)
                yield self.gaps[line]
                yield from map(self.definition, line.gains)
                return
            if isinstance(line, Distances):
                for form in (form for form in _forms_in(line) if form not in self.distances):
                    array = Array(f"#distance{len(self.distances)}", "posterior", 0, look=Look("δ"))
                    self.distances[form] = Definition(array[ordered(free(form))], self.plain(form))
                    yield self.distances[form]
        for operation in elimination.operations:
            if isinstance(operation, Definition):
                yield self.definition(operation)
            elif isinstance(operation, Normalise | ForwardBackward):
                step = self._bayes(operation) if isinstance(operation, Normalise) else self._messages(operation)
                self.spelt[operation] = step
                yield step
            elif isinstance(operation, Kalman):
                assert isinstance(elimination, States)
                given = tuple(map(self.definition, operation.inputs))
                self.spelt[operation] = recursions(operation, given, elimination.observation)
                yield self.spelt[operation] if operation.flat.value == 0 else Solution(operation, given)
            elif isinstance(operation, Factorise | Substitute):
                assert isinstance(elimination, Crossed)
                yield Solution(operation, tuple(map(self.definition, elimination.system.gathered(operation))))

    def _bayes(self, step: Normalise) -> Bayes:
        classes, added = tuple(c.index for c in step.classes), forms.exp_of(step.evidence)
        array = Array(f"#weight {step.conditional.array.name}", "posterior", 0, look=Look("s"))
        weight = array[step.conditional.indices]
        log_joint, shared = _without_shared_terms(self.plain(step.log_joint.value), classes)
        if shared != 0:
            self.cancelled.append(Definition(step.evidence, step.evidence + shared))
        return Bayes(
            classes=classes,
            weight=Definition(weight, Exponential(log_joint)),
            total=Definition(added, nodes.Over(weight, *classes)),
            posterior=Definition(step.conditional, Ratio(weight, added)),
        )

    def _messages(self, step: ForwardBackward) -> Messages:
        k, j, scale = step.state.index, step.state.previous, forms.exp_of(step.evidence)
        assert j
        places = step.conditional.indices
        e, a, alpha, beta = (Array(f"#{letter}", "posterior", 0, look=Look(letter))[places] for letter in "eaαβ")
        start, emission = _without_start(self.plain(step.log_joint.value))
        moves = self.definition(step.log_transition)
        is_entry = isinstance(log := moves.value.args[0], Log) and isinstance(log.args[0], Ref)
        is_entry = is_entry and ROW not in moves.ref.indices
        move = log.args[0] if is_entry else moves.ref
        before = rename(alpha, {k: j, ROW: ROW - 1})
        arriving = nodes.Over(Factors(before, move), j)
        onward = nodes.Over(rename(Factors(move, e, beta), {ROW: ROW + 1}), k)
        scaled_onward = Ratio(onward, rename(scale, {ROW: ROW + 1}))
        return Messages(
            emission=Definition(e, Exponential(emission)),
            move=move,
            moves=() if is_entry else (moves,),
            predicted=Definition(a, Either(FIRST, Exponential(start), arriving)),
            total=Definition(scale, nodes.Over(Factors(a, e), k)),
            forward=Definition(alpha, Ratio(Factors(a, e), scale)),
            backward=Definition(rename(beta, {k: j}), Either(LAST, S.One, scaled_onward)),
            posterior=Definition(step.conditional, Factors(alpha, beta)),
            pair=Definition(step.pair, Either(LATER, Ratio(Factors(before, move, e, beta), scale), S.Zero)),
        )


def _without_shared_terms(log_joint: Expr, classes: tuple[Index, ...]) -> tuple[Expr, Expr]:
    """Splits off the terms that have only data, and that every case of a class has."""
    for pick in (term for term in Add.make_args(log_joint) if isinstance(term, nodes.Pick) and term.args[0] in classes):
        place, *cases = pick.args
        in_all = set.intersection(*(set(Add.make_args(case)) for case in cases))
        shared = Add(*(term for term in in_all if arrays(term) == arrays(term, "data") and free(term) == {ROW}))
        return log_joint - pick + nodes.Pick(place, *(case - shared for case in cases)), shared
    return log_joint, S.Zero


def _without_start(log_joint: Expr) -> tuple[Expr, Expr]:
    """Splits a log joint into the terms that only a first row has, and the others."""
    if not holds(log_joint, FIRST.array):
        return S.Zero, log_joint
    later = log_joint.xreplace({FIRST: S.Zero})
    start = log_joint.xreplace({FIRST: S.One}) - later
    for term in Add.make_args(start):
        if isinstance(pick := Mul.make_args(term)[-1], nodes.Pick):
            place = pick.args[0]
            return nodes.Pick(place, *(rename(start, {place: value}) for value in range(1, len(pick.args)))), later
    return start, later


def _forms_in(distances: Distances) -> list[Expr]:
    return list(dict.fromkeys(node for expr in distances.within for node in walk(expr) if isinstance(node, nodes.Form)))
