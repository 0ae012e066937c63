"""The M-step: for each parameter a derivative, the equation that it gives, and its solution."""

from collections.abc import Iterator
from dataclasses import replace

from sympy import Add, Expr

from emdsl.algebra import nodes
from emdsl.algebra.indices import arrays, over_rows, rewrite, total, walk
from emdsl.algebra.length import length
from emdsl.algebra.numbers import common_number
from emdsl.algebra.symbols import ROW, Array, Look, Ref
from emdsl.derive import updates
from emdsl.derive.definitions import Definition, inlined
from emdsl.derive.elimination.tallies import Tallies
from emdsl.derive.updates import Formula, System, Update
from emdsl.teach.lessons.posteriors import SHORT
from emdsl.teach.lessons.sections.expectation import goal
from emdsl.teach.lessons.writer import Writer, in_words
from emdsl.typeset import forms
from emdsl.typeset.blocks import Block, Display, Heading, Paragraph, ask, say, together
from emdsl.typeset.equations import defining, equal
from emdsl.typeset.formulas.arrangement import side_by_side
from emdsl.typeset.formulas.phrases import Slope, old, whole
from emdsl.typeset.formulas.shapes import Change, Terms
from emdsl.typeset.formulas.symbols import COMMA, GAP, ONE, Math, Matrix, Number, Operator, fenced, join, related, word
from emdsl.typeset.updates import Direct, axes_of, may_leave_domain, why_rejected


class MStep:
    def __init__(self, writer: Writer) -> None:
        self.writer, self.q, self.solved = writer, writer.q, writer.updates
        self.model, self.show, self.sums, self.goal = writer.model, writer.show, writer.sums, goal(writer)
        self.name, self.is_em = self.goal.name(self.show), bool(writer.derivation.joint.hidden)
        self.has_named_statistics = False

    def blocks(self) -> Iterator[Block]:
        yield say(
            "Now we maximise {} over {}. The sign ← marks an update.", self.name, (self.show.letters.parameters(),)
        )
        for update in self.solved.in_order_of_telling:
            names = self._target(update) if isinstance(update, Formula) else self.writer.names(update.arrays)
            yield Heading(("The update of ", names), 3)
            if isinstance(update, Formula):
                yield ask(self.writer.maximising + ": find the update of {}.", names)
                yield from self._formula(update)
            else:
                yield ask(self.writer.maximising + ": find the equations for {}. How would you solve them?", names)
                yield from self._system(update)

    def _target(self, update: Formula) -> Math:
        return self.show.tensor(update.target, axes_of(update))

    def _named(self, *exprs: Expr) -> Iterator[Block]:
        """Yields the definitions of the sums in these expressions that the reader has not yet met."""
        new = [statistic for statistic in self.sums.needed_by(*exprs) if statistic.ref.array not in self.writer.numbers]
        if not new:
            return
        kinds = {
            "sum{s}": self.sums.sums,
            "mean{s}": self.sums.means,
            "centred sum{s}": self.sums.scatters,
            "sum{s} of squared residuals": self.sums.squares,
        }
        counts = {kind: sum(statistic in group for statistic in new) for kind, group in kinds.items()}
        said = ["the " + kind.format(s="s" if count > 1 else "") for kind, count in counts.items() if count]
        yield say(f"Define {in_words(said)}")
        for definition in new:
            yield from self.writer.defined(definition)
        yield from self._about(new)

    def _about(self, sums: list[Definition]) -> Iterator[Block]:
        sentences = []
        plain = [statistic for statistic in sums if not arrays(statistic.value, "param")]
        if plain and not self.has_named_statistics:
            self.has_named_statistics = True
            expected = "expected " if self.is_em else ""
            sentences.append(say(f"Such sums, free of the parameters, are called {expected}sufficient statistics."))
        for statistic in (statistic for statistic in sums if statistic not in plain):
            held = self.writer.names(arrays(statistic.value, "param"))
            shown = self.show(whole(statistic.ref, *defining(self.model, statistic).axes))
            sentences.append(say("{} depends on {}, so it is not a statistic.", shown, held))
        if sentences:
            yield together(*sentences)

    def _formula(self, derived: Formula) -> Iterator[Block]:
        update = self.solved.as_told(derived)
        if isinstance(update, updates.Redundant):
            sentence = (
                "Any change in {} can be made up for by {}, so the data cannot tell them apart. "
                "{} keeps its value, and the maximum is reached all the same."
            )
            yield say(sentence, self._target(update), self.show(update.rival), self._target(update))
            return
        if isinstance(update, updates.Proportions):
            yield from self._proportions(update)
        elif isinstance(update, updates.Covariance):
            yield from self._covariance(derived, update)
        elif isinstance(update, updates.Rescaled):
            yield from self._rescaled(derived, update)
        else:
            yield from self._stationary(derived, update)
        assignment = self.solved.briefly(derived)
        short = self.solved.in_sums(update)
        is_shown = all(statistic.ref.array in self.writer.numbers for statistic in self.sums.needed_by(short))
        is_shown &= set(arrays(short, "statistic")) != set(arrays(assignment.sides[1], "statistic"))
        sides = (update.target, short, assignment.sides[1]) if is_shown else assignment.sides
        sides = (*sides, *self._with_e_step(sides[-1]))
        yield from self.writer.numbered(derived, equal(*sides, relations="←", axes=assignment.axes))
        if notes := [*self._caveats(update), *self._order(derived)]:
            yield together(*notes)

    def _with_e_step(self, value: Expr) -> list[Expr]:
        """Returns an update with the E-step put in, if that step has only short formulas for means of counts."""
        steps = self.writer.derivation.e_step.steps
        if len(steps) != 1 or not isinstance(steps[0], Tallies) or not arrays(value, "posterior"):
            return []
        means = (Definition(mean.ref, old(mean.value)) for mean in reversed(steps[0].definitions))
        value = rewrite(inlined(value, *means), lambda node: forms.over_rows_once(node) if node.is_Add else node)
        value = rewrite(value, lambda node: over_rows(*node.args) if isinstance(node, nodes.Rows) else node)
        return [value.xreplace({nodes.Rows(1): ROW.size})] if length(value) <= SHORT else []

    def _stationary(self, derived: Formula, update: Formula) -> Iterator[Block]:
        """Yields the slope as a sum over the rows, then in the statistics, and the way to its zero."""
        writer, target, axes = self.writer, update.target, axes_of(update)
        left, given, root = Slope(self.goal, target), self.solved.given(derived), self.solved.root(derived)
        on_rows = self.q.slope(target) if update is derived or isinstance(update, Direct) else None
        in_sums = self.sums.plain(update.slope)
        if isinstance(update, updates.Root):
            in_sums = forms.collected(in_sums, target.array)
        in_sums = forms.data_first(in_sums)
        is_direct = isinstance(update, updates.Intercept | Direct) and on_rows is not None and not given
        if on_rows is not None:
            yield say(f"Set the derivative of {writer.cite(self._source)} to zero:")
            yield from writer.numbered((derived, "rows"), equal(left, on_rows, 0, axes=axes, root=root))
        if is_direct:
            yield from self._named(self.solved.assignment(derived).sides[1])
            yield say("Any factor that all the terms share drops out. Splitting the sum and solving gives")
            return
        yield from self._named(in_sums)
        if given:
            yield say(f"With {writer.cite(*self.solved.profiled(derived))} put in, the derivative is")
        else:
            yield say("Then the equation reads" if on_rows is not None else "Set the derivative to zero:")
        yield from writer.numbered((derived, "sums"), equal(left, in_sums, 0, axes=axes, given=given, root=root))
        yield from self._solving(update, root)

    @property
    def _source(self) -> str:
        return next(key for key in ("goal", "Q", "complete") if key in self.writer.numbers)

    def _solving(self, update: Formula, root: tuple[Definition, ...]) -> Iterator[Block]:
        match update:
            case updates.Linear():
                yield say("These are the normal equations of least squares. They are linear, and give")
            case updates.Angle():
                yield say(
                    "This is the slope of one cosine wave. It is zero at the crest and, half a turn away, "
                    "at the trough, which we reject. The crest is at"
                )
            case updates.Root() if update.variable != update.target or update.coefficients:
                if update.variable == update.target:
                    yield say("Clearing the fractions leaves")
                else:
                    yield say("As an equation in {}, this is", self.show(update.variable))
                equation = self.sums.plain(update.equation)
                equation = common_number(equation)[1] if isinstance(equation, Add) else equation
                yield self.writer.display(equal(equation, 0, root=root))
                yield say("and so, by the quadratic formula," if update.coefficients else "and so")
            case _:
                has_fractions = any(n.is_Pow and n.exp.is_negative and n.has(update.target) for n in walk(update.slope))
                yield say("Clearing the fractions and solving gives" if has_fractions else "Solving gives")

    def _proportions(self, update: updates.Proportions) -> Iterator[Block]:
        show, plain, (*others, last) = self.show, self.sums.plain, update.target.indices
        multiplier = Array(f"#multiplier {update.target.array.name}", "statistic", look=Look("λ"))[others]
        constraint, counts = nodes.Over(update.target, last), total(update.counts, last)
        penalty = (*show(multiplier), GAP, *fenced((*show(constraint), Operator("−"), Number("1"))))
        root = (*self.solved.root(update), Definition(multiplier, -plain(counts)))
        yield from self._named(plain(update.counts))
        yield say(
            "The entries must satisfy {}. So we add {} to {}, with a Lagrange multiplier {}, "
            "and set the derivative to zero:",
            related(show(constraint), "=", ONE),
            penalty,
            self.name,
            show(multiplier),
        )
        sides = (Terms(slope, multiplier) for slope in (Slope(self.goal, update.target), plain(update.slope)))
        yield from self.writer.numbered((update, "sums"), equal(*sides, 0, root=root, computed=root[-1:]))
        yield say("Multiplying by {} and summing over {} gives the multiplier,", show(update.target), show(last))
        simpler = [] if plain(counts).has(nodes.Over) else [-plain(counts)]
        yield self.writer.display(equal(multiplier, -nodes.Over(plain(update.counts), last), *simpler))
        yield say("and so")

    def _alone(self, derived: Formula, update: Formula, lead: str) -> Iterator[Block]:
        """Yields Q as a function of the target alone."""
        writer, given = self.writer, self.solved.given(derived)
        summed = (i for i in update.target.indices if not i.is_Integer and i not in axes_of(update))
        terms = total(forms.under_one_sum(self.sums.plain(update.terms)), *summed)
        yield from self._named(terms)
        put_in = f" with {writer.cite(*self.solved.profiled(derived))} put in," if given else ""
        is_part = any(index.is_Integer for index in update.target.indices)
        target = self._target(update) if is_part else writer.names(update.arrays)
        yield say(f"{lead}{put_in} as a function of {{}} alone,", target)
        yield from writer.numbered((derived, "terms"), equal(self.goal, terms, up_to=update.target, given=given))

    def _rescaled(self, derived: Formula, update: updates.Rescaled) -> Iterator[Block]:
        size, logs, parts = (
            ("determinant", "its log-determinant", "the trace is least where its eigenvalues")
            if update.axes[1:]
            else ("product", "the sum of its logs", "the other sum is least where its terms")
        )
        yield from self._alone(derived, update, "Seen")
        yield say(
            f"The {size} of {{}} is one, so {logs} is zero. An arithmetic mean is never below the geometric mean, "
            f"which is fixed here. So {parts} are equal, and {{}} is proportional to {{}}. At a {size} of one,",
            self.writer.names(update.arrays),
            self._target(update),
            self.show.tensor(self.sums.plain(update.unscaled), axes_of(update)),
        )

    def _covariance(self, derived: Formula, update: updates.Covariance) -> Iterator[Block]:
        writer, show, plain, axes = self.writer, self.show, self.sums.plain, axes_of(update)
        given, root = self.solved.given(derived), self.solved.root(derived)
        inverse = nodes.Inverse(update.target, *axes, *axes)
        by, other = (update.target, inverse) if update.is_precision else (inverse, update.target)
        yield from self._alone(derived, update, "A quadratic form can be written as a trace. So")
        log_det, scatter = nodes.LogDet(by, *axes), plain(update.scatter)
        trace = nodes.Over(scatter * by, *axes) if isinstance(scatter, Ref) else None
        easiest = say("We use two rules for symmetric matrices.")
        if not update.is_precision:
            turned = related(show(nodes.LogDet(update.target, *axes)), "=", show(-log_det))
            easiest = say("As {}, it is easiest to differentiate by the inverse.", turned)
        rules = say(
            "The derivative of {} by {} is {}, and",
            show(log_det),
            *(show.tensor(matrix, axes) for matrix in (by, other)),
        )
        if trace is None:
            of_trace = say("that of a trace of its product with a symmetric matrix is that matrix.")
        else:
            of_trace = say("that of {} is {}.", show(trace), show.tensor(scatter, axes))
        yield together(easiest, rules, of_trace)
        slope = plain(update.count) * other / 2 - plain(update.scatter) / 2
        equation = equal(Slope(self.goal, by), slope, 0, axes=axes, given=given, root=root)
        yield from writer.numbered((derived, "sums"), equation)
        yield say("Solving gives")

    def _system(self, system: System) -> Iterator[Block]:
        writer, equations = self.writer, self.solved.equations(system, self.goal)
        if self.solved.has_counts(system):
            yield say(f"As a sum over the rows, each derivative of {writer.cite(self._source)} is")
            on_rows = self.solved.equations(system, self.goal, on_rows=True)
            without_zero = [replace(line, sides=line.sides[:2]) for line in on_rows]
            yield from writer.with_shorthands((system, "rows"), without_zero)
            are_binary = all(outcome.states == (0, 2) for outcome in self.model.observed)
            totals = "how many of those answer each item with 1" if are_binary else "the totals of their outcomes"
            yield say(
                "All rows have the same nodes, so we can sum over the rows first. That gives the expected counts of "
                f"Bock and Aitkin: how many rows we expect at each node, and {totals}."
            )
        yield from self._named(*(equation.sides[1] for equation in equations))
        constrained = [array for array in system.arrays if self.model.param(array.name).domain.condition]
        kept = self.solved.kept_in(system, *equations)
        gone = [formula for formula in self.solved.profiled(system) if formula not in kept]
        put_in = f"With {writer.cite(*gone)} put in, the" if gone else "The"
        zero = "" if constrained else ", set to zero,"
        yield say(f"{put_in} derivatives{zero} are" if equations[1:] else f"{put_in} derivative{zero} is")
        yield from writer.with_shorthands(system, equations)
        if others := self.solved.unprinted(system):
            yield say("and likewise for {}.", join(map(self.show, others), COMMA))
        for formula in kept:
            yield say(
                f"Here {{}} is the function of {{}} in {writer.cite(formula)}. As that is a maximum, "
                "its own change adds nothing to the derivative.",
                self._target(formula),
                writer.names(system.arrays),
            )
        yield from self._by_blocks(equations[0].sides[1])
        conditions = [
            say(self.model.param(array.name).domain.condition, self.writer.names([array])) for array in constrained
        ]
        yield together(*conditions, self._method(system), *self._order(system))

    def _by_blocks(self, slope: Expr) -> Iterator[Block]:
        """Yields the way to compute the derivative of a matrix exponential."""
        if change := next((node for node in walk(slope) if isinstance(node, Change)), None):
            scalar, derivative = change.plain().as_independent(nodes.Expm, as_Add=False)
            matrix, direction = self.show.arguments(derivative)
            direction = side_by_side([self.show(scalar), direction]) if scalar != 1 else direction
            axes, (_, entry, by) = derivative.bound, change.args
            name = self.show.tensor(entry.array[(*axes, *entry.indices[2:])], axes)
            yield say("The derivative of the matrix {} by {} is the upper right block of", name, self.show(by))
            yield Display((*word("expm"), GAP, Matrix(((matrix, direction), ((Number("0"),), matrix)))))

    def _method(self, system: System) -> Paragraph:
        if isinstance(system, updates.Rotation):
            return self._turning(system)
        if isinstance(system, updates.Ascent):
            return say(
                "EM cannot move a parameter of an equation that has no noise: the filled-in states satisfy that "
                "equation only at its old value, so any other would make them impossible. But at the old values these "
                f"derivatives are those of the {self.writer.objective} itself. So this step climbs that directly, by "
                "one Newton step that is shortened until it does not fall (ECME). Each trial costs an E-step."
            )
        if not system.reason:
            return say("These are the normal equations of least squares. They are linear, and are solved together.")
        cause = f"The derivation gives no formula, because {system.reason}."
        if system.on_rows:
            promise = f"enough to keep the {self.writer.objective} from falling"
            promise = promise if self.writer.is_monotone else "a partial M-step"
            as_em = f" That is {promise} (generalised EM)." if self.is_em else ""
            method = "Instead each iteration takes one Newton step, and shortens it until {} does not fall."
            return say(f"{cause} {method}{as_em}", self.name)
        return say(f"{cause} Instead we use Newton's method. The sums over the rows are worked out only once for that.")

    def _turning(self, system: updates.Rotation) -> Paragraph:
        if system.weights is None:
            return say(
                "Each column is in a quadratic form of its own, so no formula gives them all. But as two columns turn "
                "in their plane, {} is a cosine wave in twice the angle. Each update turns every pair to its crest "
                "(Jacobi's method), which cannot lower {}.",
                self.name,
                self.name,
            )
        return say(
            "Each column is in a quadratic form of the same matrix, {}, with the weight {}. So the columns are the "
            "eigenvectors of that matrix, and the larger the eigenvalue, the smaller the weight that it goes with.",
            self.show.tensor(self.sums.plain(system.matrix), system.rows),
            self.show(system.weights),
        )

    def _caveats(self, update: Formula) -> Iterator[Paragraph]:
        if isinstance(update, updates.Root) and update.rejected is not None:
            rejected = self.show(self.solved.in_sums(update, -1))
            yield say(f"The other root, {{}}, is rejected: {why_rejected(update, self.sums)}.", rejected)
        if may_leave_domain(update):
            yield say("If that lies outside the domain of {}, the update stops at its edge.", self._target(update))

    def _order(self, update: Update) -> Iterator[Paragraph]:
        order, reads = self.writer.derivation.updates, self.solved.reads
        later = [array for other in order[order.index(update) + 1 :] for array in other.arrays]
        if old := [array for array in reads(update) if array in later]:
            yield say(
                "This is the maximum given {}, left at its current value for now. "
                f"Such a conditional maximum{' (ECM)' if self.is_em else ''} still cannot lower {{}}.",
                self.writer.names(old),
                self.name,
            )
        if new := [array for array in reads(update) if array not in later]:
            is_below = any(other not in self.writer.numbers for other in order if set(other.arrays) & set(new))
            below = ", which the algorithm therefore finds first" if is_below else ""
            yield say(f"This is worked out with the new {{}}{below}.", self.writer.names(new))
