"""The E-step: what each elimination says of itself, and the operations that are not single formulas."""

from collections.abc import Iterator
from dataclasses import replace

from sympy import Expr, Tuple, exp

from emdsl.algebra.functions import Log
from emdsl.algebra.indices import array_set, arrays, free, holds, refs, rename
from emdsl.algebra.length import length
from emdsl.algebra.nodes import Delta, Over
from emdsl.algebra.normal import LogNormalDensity, LogPhi
from emdsl.algebra.plates import unit_of
from emdsl.algebra.symbols import ROW, TABLE, Index, ordered
from emdsl.derive.definitions import Definition
from emdsl.derive.elimination import remarks
from emdsl.derive.elimination.operations import ForwardBackward, Kalman, Normalise
from emdsl.derive.joint import Class
from emdsl.teach.lessons.posteriors import SHORT, Bayes, Messages, definitions_of
from emdsl.teach.lessons.recursions import WIDTH, Recursions
from emdsl.teach.lessons.sections.setting import all_of, law_of
from emdsl.teach.lessons.writer import Writer, listed
from emdsl.typeset import forms
from emdsl.typeset.blocks import Block, Paragraph, ask, say, together
from emdsl.typeset.equations import equal
from emdsl.typeset.formulas.phrases import (
    SCORE,
    THETA_OLD,
    After,
    Before,
    Likelihood,
    Observed,
    Probability,
    Tail,
    UpTo,
    old,
    whole,
)
from emdsl.typeset.formulas.shapes import Factors, Ratio
from emdsl.typeset.formulas.symbols import COMMA, Math, Name, applied, join, keyword, word
from emdsl.typeset.gaps import Gaps, by_row

WITH_INVERSES = (
    "We use the information form, which needs no gain. Precisions add, and so do precisions times means:",
    "The smoother of Rauch, Tung and Striebel goes backwards. Given the next state, later rows say no more "
    "about this one. So it passes on to each state a share of what the later rows changed in the next:",
)
WITHOUT_INVERSES = (
    "Some entries have no noise, so we do without the inverse of the predicted variance:",
    "The smoother of Durbin and Koopman goes backwards. It gathers the slope of the log-likelihood in each predicted "
    "mean, and minus its curvature. Those correct the filtered mean and variance of the state before:",
)
INWARDS = (
    "Now we go back inwards. Each inner mean is linear in the outer latents, so we put in their means. "
    "These steps solve Henderson's mixed-model equations for the random effects, one level at a time:"
)
TOTAL_VARIANCE = (
    "The inner variances above are given the outer latents. By the law of total variance, the whole posterior variance "
    "adds the variance of the inner mean, which moves with those latents. That also makes the levels covary, "
    "and the variance of their sum includes twice each covariance"
)
INPUTS = (  # in the order of `Kalman.inputs`
    "The variance of a first state is",
    "The mean of a first state is",
    "The variance of a later state, given the state before, is",
    "The mean of a later state is linear in the state before, with the slope",
    "The constant in the mean of a later state is",
    "A row's outcomes add to the precision of its state. That is minus the second derivative of their terms:",
    "The first derivative of the outcomes' terms at zero is",
    "The slope of the state in each entry's own noise is",
    "The entries that are flat in a row are marked by",
    "A residual is zero where its outcome was seen, as marked by",
)


def outcome(c: Class) -> Expr:
    return Delta(c.entry, c.value)


class EStep:
    def __init__(self, writer: Writer) -> None:
        self.writer, self.show, self.posteriors = writer, writer.show, writer.posteriors
        self.derivation, self.e_step = writer.derivation, writer.derivation.e_step

    def blocks(self) -> Iterator[Block]:
        writer, steps = self.writer, self.e_step.steps
        if not steps:
            return
        order = " We take them one at a time, each given those that come later." if len(steps) > 1 else ""
        joint = self.derivation.joint
        plates = [unknown.plates for unknown in joint.continuous if not unknown.is_linked]
        plates += [c.plates for c in joint.classes if not c.previous]
        units = dict.fromkeys(map(unit_of, plates))
        parts = [
            say(f"{{}} is what was observed in {unit.kind} {{}}.", self.show(Observed(unit)), self.show(unit))
            for unit in units
            if isinstance(self._seen(unit), Observed) and unit != TABLE
        ]
        yield together(say(f"We find the posterior of the hidden values at {{}}.{order}", self.show(THETA_OLD)), *parts)
        for at, step in enumerate(steps):
            hidden = [outcome(c).args[0] for c in step.classes] + [whole(u.entry, *u.axes) for u in step.means]
            is_chain = step is self.e_step.in_time
            how = " by recursions along the chain" if is_chain else ""
            question = f"E-step: find the posterior of {{}}{how}, at the current values {{}}."
            yield ask(question, listed(map(self.show, hidden)), self.show(THETA_OLD))
            for line in step.lesson(is_last=not any(later.summed for later in steps[at + 1 :])):
                yield from self._line(line)
        yield from self._means()
        yield from self._told("The joint posterior is the product of these posteriors:", *self.e_step.joints.values())
        loglik = self.posteriors.loglik
        yield ask("Express the log-likelihood at {} by what the E-step has worked out.", self.show(THETA_OLD))
        yield together(*self._evidence())
        value, sign = old(self.posteriors.by_innovations or self.posteriors.total_loglik), writer.likelihood_sign
        yield from writer.numbered(loglik.ref.array, equal(Likelihood(THETA_OLD), value, relations=sign))

    def _means(self) -> Iterator[Block]:
        inner = self.posteriors.inner
        if not inner.by_rest:
            return
        yield say("The approximate posterior mean is the mode plus that distance:" if self.e_step.laplace else INWARDS)
        yield from self._defined(*map(self.posteriors.definition, inner.by_rest.values()))
        if not self.e_step.laplace:
            yield say(TOTAL_VARIANCE + (":" if inner.variances else "."))
        for variance, value in inner.variances.items():
            yield from self.writer.numbered(variance, equal(variance, value))

    def _evidence(self) -> Iterator[Paragraph]:
        joint = self.derivation.joint
        yield say("The E-step gives the log-likelihood too.")
        if joint.true_values:
            recorded = self.writer.cite(*(unknown.variable.array for unknown in joint.true_values.values()))
            yield say(f"The integral over a censored value is in {recorded}.")
        for seen in dict.fromkeys(u.outcome for u in joint.behind if u.outcome.origin):
            law = law_of(self.show, seen.law, ROW) if seen.law else ()
            yield say("Averaged over what lies behind it, {} has the distribution {}.", self.show(seen.entry), law)
        at_nodes = [unknown for nodes in self.derivation.nodes for unknown in nodes.values]
        if at_nodes:
            yield say("The sum over the nodes stands for the integral.")
        if self.e_step.laplace:
            yield say(
                "Laplace's approximation of the integral needs only the mode and the determinant of the precision."
            )
        elif self.e_step.states:
            yield say("It is the sum of the logs of each row's density, given the rows before.")
            if value := self.posteriors.by_innovations:
                yield say("That is the normal density of its innovation.")
                if self.e_step.states.kalman.flat.value != 0 and not value.has(WIDTH):
                    yield say("The first row only tells us where the flat start lies, and adds nothing in the limit.")
        elif len(joint.continuous) > len(joint.behind) + len(at_nodes):
            at = ", such as its mean" if all(unknown.is_real for unknown in joint.continuous) else ""
            yield say(
                "By Bayes' rule, an integral over a hidden value is the joint density divided by the posterior "
                f"density, at any one value{at}. That needs only the posterior's normalising constant."
            )
        if joint.classes:
            yield say("The sums over the classes have been worked out.")
            if self.posteriors.loglik.value.is_Add:
                yield say("We put back the factors that are the same for every class.")
        yield say("So")

    def _defined(self, *definitions: Definition) -> Iterator[Block]:
        for definition in definitions:
            yield from self.writer.defined(_at_old(definition))

    def _told(self, sentence: str, *definitions: Definition) -> Iterator[Block]:
        """Yields the sentence and the definitions that it leads to, or nothing if there are none."""
        if definitions:
            yield say(sentence)
            yield from self._defined(*definitions)

    def _line(self, line: remarks.Line) -> Iterator[Block]:
        writer, posteriors = self.writer, self.posteriors
        match line:
            case remarks.Remark():
                yield say(line.sentence, *map(self._insert, line.inserts))
            case remarks.Equation():
                further = (old(posteriors.plain(form)) for form in line.further)
                short = (form for form in further if length(form) <= SHORT)
                definition = posteriors.definition(line.definition)
                shorter = old(posteriors.inner.without_gains(definition.value))
                yield from writer.defined(_at_old(definition), shorter, *short)
            case remarks.Claim():
                sides = (old(posteriors.plain(side)) for side in line.sides)
                yield from writer.numbered(line, equal(*sides, relations=line.relation, axes=line.axes))
            case remarks.TailIntegrals():
                yield from self._tail_integrals(line)
            case remarks.Weighed():
                yield from self._defined(*definitions_of(posteriors.spelt[line.step]))
            case remarks.LogPosterior():
                yield from self._log_posterior(line)
            case remarks.Distances():
                for distance in posteriors.distances_in(line):
                    if distance.ref.array not in writer.numbers:
                        yield from self._told("Write the squared distance as", distance)
            case remarks.MissingCells():
                yield from self._missing_cells(posteriors.gaps[line])
            case _:
                yield from self._operation(line)

    def _operation(self, line: Normalise | Kalman | ForwardBackward) -> Iterator[Block]:
        match line, self.posteriors.spelt[line]:
            case Normalise() as step, Bayes() as bayes:
                yield from self._bayes(step, bayes)
            case Kalman(like=None) as kalman, Recursions() as recursions:
                yield from self._kalman(kalman, recursions)
            case _, Recursions() as slopes:
                yield from self._defined(*slopes.definitions[len(slopes.inputs) :])
            case ForwardBackward() as chain, Messages() as messages:
                yield from self._chain(chain, messages)

    def _insert(self, insert: remarks.Insert) -> Math:
        show = self.show
        match insert:
            case remarks.Listed(items, between):
                copies = [copy.ref for copy in self.posteriors.inner.copies]
                shown = [show.tensor(old(item.body), item.axes) for item in items if item.body not in copies]
                return listed(shown) if between else join(shown, COMMA)
            case remarks.NamedLaw(name, arguments):
                return applied(word(name), *(keyword(key, show(by_row(value))) for key, value in arguments))
        return show(old(by_row(forms.unlogged(insert))))

    def _seen(self, unit: Index) -> Expr:
        """Returns the symbol for what was observed of a row or a group."""
        only, *others = self.writer.model.observed
        return Observed(unit) if others or unit != ROW or only.name in self.derivation.missing else all_of(only)

    def _given(self, expr: Expr, *classes: Class) -> list[Expr]:
        """Returns the outer classes and nodes that an expression depends on, as events."""
        outer = (nodes for nodes in self.derivation.nodes if nodes.index in free(expr))
        at_nodes = [Delta(unknown.entry, value) for nodes in outer for unknown, value in nodes.values.items()]
        others = [c for c in self.derivation.joint.classes if c.index in free(expr) and c not in classes]
        return [*map(outcome, others), *at_nodes]

    def _log_posterior(self, line: remarks.LogPosterior) -> Iterator[Block]:
        hidden = [whole(item.body, *item.axes) for item in line.hidden.items]
        value = old(forms.under_one_sum(self.posteriors.plain(line.terms))) * line.scale
        others = (u for u in self.derivation.joint.continuous if not holds(Tuple(*hidden), u.array))
        scales = [whole(u.entry, *u.axes) for u in others if holds(line.terms * line.scale, u.array)]
        seen = self._seen(unit_of(ordered(free(hidden[0]))))
        posterior = Probability.of(hidden, *scales, *self._given(value), seen, THETA_OLD)
        yield from self.writer.numbered(line, *self.writer.by_case(equal(Log(posterior), value, up_to=hidden[0])))

    def _tail_integrals(self, tail: remarks.TailIntegrals) -> Iterator[Block]:
        t, limit, side = SCORE, old(tail.limit), tail.side
        density, at_limit = exp(LogNormalDensity(t)), exp(LogNormalDensity(limit))
        integrals = "this integral over the tail"
        if tail.has_square:
            integrals = "the first of these integrals over the tail, and integration by parts gives the second"
        slope = "In standard units the value {} has the density {}, whose derivative is {}."
        reason = say(f"{slope} That gives {integrals}:", *map(self.show, (t, density, -t * density)))
        is_again = any(isinstance(key, remarks.TailIntegrals) for key in self.writer.numbers)
        yield say("Likewise, over the other tail,") if is_again else reason
        first, second = (Tail(t**power * density, limit, side) for power in (1, 2))
        moments = equal(first, side * at_limit), equal(second, exp(LogPhi(-side * limit)) + side * limit * at_limit)
        yield from self.writer.numbered(tail, *moments[: 1 + tail.has_square])

    def _missing_cells(self, gaps: Gaps) -> Iterator[Block]:
        cells, computed = gaps.cells, tuple(map(_at_old, gaps.definitions))
        precision, shift, variance, *means, count = computed
        if gaps.axes:
            yield say(
                "Split a row's entries into the unknown ones (mis) and the observed ones (obs), "
                "and each vector and matrix into blocks to match. The split differs from row to row."
            )
        if gaps.normal_law:
            yield say("Completing the square gives the mean, a regression on the observed cells, and the covariance:")
        else:
            zeros = " Only the unknown entries are at zero here." if gaps.axes else ""
            yield say(remarks.READING_OFF.sentence[:-1] + "." + zeros)
            yield from (*self.writer.defined(precision), *self.writer.defined(shift))
            yield say(f"So its {'covariance' if gaps.axes else 'variance'} and its mean are")
        for equation in gaps.equations():
            equation = replace(equation, sides=tuple(map(old, equation.sides)), computed=computed)
            yield from self.writer.numbered(arrays(equation.sides[0])[0], equation)
        if gaps.axes:
            yield say(
                "At an observed cell {} is the value itself, and {} is zero in its row and its column. "
                "The number of unknown entries is",
                listed(self.show(whole(mean.ref, *mean.ref.indices[-2:-1])) for mean in means[-len(cells.unknowns) :]),
                self.show(whole(variance.ref, *gaps.axes)),
            )
            yield from self.writer.defined(count)
        yield from self._told("The parts of that mean are", *means[1:])

    def _bayes(self, step: Normalise, bayes: Bayes) -> Iterator[Block]:
        show, r = self.show, step.conditional
        event, given = list(map(outcome, step.classes)), [*self._given(r, *step.classes), THETA_OLD]
        seen = self._seen(unit_of(r.indices))
        top = Factors(Probability.of(event, *given), Probability.of([seen], *event, *given))
        meaning = say(
            "The responsibility {} is the posterior probability that {}{}{}.",
            show(r),
            listed(map(show.test, event)),
            ", given that " if given[:-1] else "",
            listed(map(show.test, given[:-1])),
        )
        for c in (c for c in step.classes if c.value != c.index and c.index.size == 2 and len(r.indices) == 2):
            cases = (show(rename(part, {c.index: k})) for k in (1, 2) for part in (r, c.value))
            meaning = together(meaning, say("So {} belongs to the value {}, and {} to the value {}.", *cases))
        yield together(meaning, say("By Bayes' rule,"))
        posterior = Probability.of(event, seen, *given)
        yield from self.writer.numbered(step, equal(r, posterior, Ratio(top, Over(top, *bayes.classes))))
        densities = self.writer.cite(*(variable.array for variable in self.writer.model.variables if variable.law))
        source = f"Put in {densities}."
        if self.e_step.steps[1:]:
            source = "Put in the densities, with what has been summed or integrated out."
        yield say(f"{source} Any factor that is the same for every class cancels, and the numerator comes down to")
        yield from self._defined(bayes.weight)
        yield say("Dividing by its sum makes the responsibilities add up to one:")
        yield from self._defined(bayes.total, bayes.posterior)

    def _kalman(self, step: Kalman, steps: Recursions) -> Iterator[Block]:
        loglik = self.posteriors.by_innovations
        filters = (other for other in self.posteriors.spelt.values() if isinstance(other, Recursions))
        lines = [line for other in filters for line in other.definitions if not (loglik and line in other.evidence)]
        used = array_set(Tuple(loglik or 0, *(line.value for line in lines)))
        if step.flat.value != 0:
            yield say(
                "A flat distribution is the limit of a normal density of variance {}, divided by its height. The "
                "recursions are written for a large {}. As that grows, their results tend to those of the flat start.",
                *[self.show(WIDTH)] * 2,
            )
        for meaning, given in zip(INPUTS, steps.inputs):
            meaning = meaning.replace("variance", "finite part of the variance") if step.flat.value != 0 else meaning
            if given.ref.array in used:
                yield from self._told(meaning, given)
        yield say(
            "One pass forwards and one backwards now give the posterior. The Kalman filter goes forwards. "
            "It predicts the mean and the variance of a state from the rows before it:"
        )
        yield from self._defined(*steps.predict)
        update, smoother = WITHOUT_INVERSES if step.is_singular else WITH_INVERSES
        if steps.gain:
            names = [self.show(whole(line.ref, *set(step.axes[:1]) & free(line.ref))) for line in steps.gain]
            loadings = " The vector {} has the outcome's slope in each entry of the state." if step.axes else ""
            yield say(
                f"Then it compares the row's outcome with its prediction.{loadings} The innovation {{}} is the "
                "difference, and has the variance {}. The Kalman gain {} is the slope of the state on the innovation:",
                *names,
            )
            yield from self._defined(*steps.gain)
            yield say("The gain corrects the predicted mean, and reduces the predicted variance:")
        else:
            yield say(f"Then it takes in the state's own row. {update}")
        yield from self._defined(*steps.update)
        density = "By Bayes' rule, the log of a row's density given those before is its own terms at the filtered mean"
        if loglik is None:
            sentence = say(f"{density}, plus")
            if "pull" in step.results:
                pull = self.show(whole(step.results["pull"], *step.axes[:1]))
                sentence = say(f"{density}, less half the product of {{}} with the change in that mean, plus", pull)
            yield from (sentence, *self._defined(*steps.evidence))
        yield from self._told(smoother, *steps.smooth)
        yield say("These are given all the rows. A move contains two states, so Q also needs their covariance:")
        yield from self._defined(*steps.cross)
        if steps.multipliers:
            yield say(
                "Those two derivatives also give the moments of the multipliers. Here are their mean, their variance, "
                "and their covariances with the state and with the one before. The variance is negative, as a "
                "multiplier is no random number, but it enters the mean of a quadratic as any other does:"
            )
            yield from self._defined(*steps.multipliers)

    def _chain(self, step: ForwardBackward, messages: Messages) -> Iterator[Block]:
        writer, show, state = self.writer, self.show, step.state
        now, given = outcome(state), [*self._given(step.conditional, state), THETA_OLD]
        before = Delta(state.variable.array[ROW - 1], state.previous)
        computed = tuple(map(_at_old, messages.definitions))

        def meaning(definition: Definition, value: Expr) -> Block:
            ref = rename(definition.ref, {definition.ref.indices[0]: state.index})
            return writer.display(equal(ref, value, computed=computed))

        yield say(
            "A chain has too many paths to list. But given one state, its past and its future are independent, "
            "so one pass forwards and one backwards are enough: the forward–backward algorithm, with which EM is "
            "known as Baum–Welch. Each state is weighed by the density of its row, "
            "without any factor that is the same for all states:"
        )
        yield from self._defined(messages.emission)
        outcomes = [variable.array for variable in writer.model.observed]
        has_row = any(ref.array in outcomes and ROW in ref.indices for m in messages.moves for ref in refs(m.value))
        times = ", times the factors of the row that depend on both states," if has_row else ""
        yield from self._told(f"The probability of a move{times} is", *messages.moves)
        yield say(
            "Write {}, {} and {} for what was observed in the chain before row {}, up to it, and after it. Define",
            *(show(part(ROW)) for part in (Before, UpTo, After)),
            show(ROW),
        )
        future = (Probability.of([After(ROW)], past, *given) for past in (now, UpTo(ROW)))
        if not has_row:
            yield meaning(messages.predicted, Probability.of([now], Before(ROW), *given))
        yield meaning(messages.forward, Probability.of([now], UpTo(ROW), *given))
        yield meaning(messages.backward, Ratio(*future))
        yield say(
            "The forward pass predicts each state from the one before, and updates that by Bayes' rule. The divisor "
            "{} is the density of the row given those before it, except for the factors left out above:",
            show(messages.total.ref),
        )
        yield from self._defined(messages.predicted, messages.total, messages.forward)
        yield say(
            "The backward pass begins at the last row. It sums over the next state: "
            "the move to it, its own row, and all that follows it:"
        )
        yield from self._defined(messages.backward)
        yield say(
            "A state's posterior joins its past and its future. "
            "That of a move joins the past, the move, the row that it leads to, and the future:"
        )
        for definition, event in ((messages.posterior, [now]), (messages.pair, [before, now])):
            posterior = Probability.of(event, Observed(), *given)
            yield from writer.numbered(definition.ref.array, equal(definition.ref, posterior, old(definition.value)))
        yield say(
            "Many books do not divide by {}. Their forward and backward variables, {} and {}, "
            "are then densities of ever more rows, which soon underflow.",
            show(messages.total.ref),
            (Name("α"),),
            (Name("β"),),
        )


def _at_old(definition: Definition) -> Definition:
    return replace(definition, value=old(definition.value))
