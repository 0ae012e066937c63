"""One iteration on a few rows, with the numbers that a calculator would show."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from sympy import Expr

from emdsl.algebra.indices import rename
from emdsl.algebra.symbols import ROW, TABLE, Array, Look, Ref
from emdsl.derive.definitions import Definition, collect
from emdsl.derive.elimination.operations import Factorise, Kalman
from emdsl.derive.updates import Ascent, Formula, Rotation, System
from emdsl.errors import FitError, listing, plural
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block as Rows
from emdsl.teach.lessons.numbers.arithmetic import spelt_out
from emdsl.teach.lessons.numbers.calculator import Calculator
from emdsl.teach.lessons.numbers.figures import ALL_DIGITS, Figures, array_of, figure
from emdsl.teach.lessons.posteriors import Solution, Step, definitions_of
from emdsl.teach.lessons.recursions import WIDTH, Recursions
from emdsl.teach.lessons.writer import Writer
from emdsl.typeset.blocks import Block, Display, Heading, Paragraph, Question, Table, ask, say, together
from emdsl.typeset.forms import exp_of, running_indices
from emdsl.typeset.formulas.phrases import THETA_NEW, THETA_OLD, Likelihood, old, whole
from emdsl.typeset.formulas.shapes import Nth
from emdsl.typeset.formulas.symbols import Math, related, word
from emdsl.typeset.gaps import Gaps

LARGEST_LOG = 99 * np.log(10)  # of a number that a pocket calculator holds
MAX_LEGENDS = 12  # columns whose labels are listed
SAFEGUARDED = (
    "We take one step towards the root of {}. It has safeguards, so a plain Newton step need not give the same values. "
    "Any step that climbs will do, and ours gives"
)


@dataclass(frozen=True, kw_only=True)
class Example:
    title: str  # of the table
    notes: Sequence[str]  # on how it was read
    rows: Rows
    are_first: bool  # or else they are drawn from the table
    has_all: bool  # of the table's rows
    columns: Mapping[str, list[str]]
    labels: Mapping[str, list[list[str]]]  # of each variable's columns
    sizes: Callable[[Params], Mapping]  # with any nodes that these parameters give the rows
    start: Params
    updated: Params  # by the compiled M-step, which has Newton's method and knows the domains' edges
    newton: Literal["plain", "safeguarded", "repeated"]  # how the step on the rows was taken, if there is one
    log_priors: tuple[float, float]  # at both


class Worked:
    def __init__(self, writer: Writer, example: Example) -> None:
        self.writer, self.solved, self.example = writer, writer.updates, example
        self.model, self.show = writer.model, writer.show
        self.calculator = Calculator(writer, example.start, example.sizes(example.start), example.rows)
        self.figures = Figures(self.calculator, self.show)

    def blocks(self) -> Iterator[Block]:
        writer, example = self.writer, self.example
        task = "Carry out the E-step" if writer.posteriors.steps else "Work out the log-likelihood"
        yield Question(say(f"{task} by hand, for these data and starting values."), tuple(self._given()))
        before = self.calculator.e_step()
        yield from self._e_step() if writer.posteriors.steps else self._one_row()
        yield say("The log-likelihood is {}.", self._loglik(THETA_OLD, before))
        yield ask(f"{'Carry out the M-step' if writer.posteriors.steps else 'Update the parameters'} on the same rows.")
        yield Heading((writer.maximising,), 3)
        try:
            yield from self._m_step()
        except np.linalg.LinAlgError:
            raise FitError(
                f"{len(example.rows)} rows of {example.title} leave a matrix of the M-step with no inverse. "
                "Use fewer columns or levels."
            ) from None
        after = Calculator(writer, example.updated, example.sizes(example.updated), example.rows).e_step()
        result = say("The log-likelihood is now {}.", self._loglik(THETA_NEW, after))
        if writer.has_priors:
            posteriors = (figure(loglik + prior) for loglik, prior in zip((before, after), example.log_priors))
            result = together(result, say("The log posterior has gone from {} to {}.", *posteriors))
        yield result

    def _loglik(self, at: Expr, value: float) -> Math:
        return related(self.show(Likelihood(at)), self.writer.likelihood_sign, figure(value))

    def _given(self) -> Iterator[Block]:
        example, model, rows = self.example, self.model, self.example.rows
        which = f"the first {len(rows)} rows" if not model.group else "the first rows of the first groups"
        if len(model.groupings) == 1 and not model.is_joint:
            longest = plural(np.diff([*rows.starts, len(rows)]).max(), "row")
            which = f"up to {longest} from the start of each of the first {plural(len(rows.starts), 'group')}"
        which = which if example.are_first else f"a sample of {len(rows)} rows"
        if example.has_all:
            yield say(f"We take all {len(rows)} rows of {{}}:", example.title)
        else:
            yield say(f"We take {which} of {{}}, as if there were no others:", example.title)
        columns = [(self.show(grouping.plate), rows.per(grouping.name).group + 1.0) for grouping in model.groupings]
        columns += [(word("weight"), rows.weight)] if (rows.weight != 1).any() else []
        intervals = {variable.entry for variable in model.read if variable.ends}
        columns += [column for cell in model.cells if cell not in intervals for column in self.figures.columns(cell)]
        yield from self.figures.tables(ROW, columns, ALL_DIGITS)
        yield together(*self._legend(), say("The starting values are"))
        for param in model.params:
            yield from self.figures.lines(old(param.entry), digits=ALL_DIGITS)

    def _legend(self) -> Iterator[Paragraph]:
        example, weight = self.example, self.example.rows.weight
        for variable in self.model.read:
            if (names := example.columns[variable.name]) != [variable.name]:
                yield say("{} is read from {}.", self.writer.name(variable.name), listing(names))
        for name, levels in example.labels.items():
            is_shared = levels.count(levels[0]) == len(levels)
            for column, labels in zip([name] if is_shared else example.columns[name][:MAX_LEGENDS], levels):
                if labels != [str(at + 1) for at in range(len(labels))]:
                    yield say("The labels of {} are numbered in the order {}.", column, listing(labels))
        if (weight != 1).any():
            total = related(self.show(ROW.size), "=", figure(weight.sum()))
            yield say("In every sum a row counts as often as its weight says, so {}.", total)
        yield from (say("{}", note) for note in example.notes)

    def _e_step(self) -> Iterator[Block]:
        writer, largest, digits = self.writer, self.calculator.largest_log, self.figures.digits
        yield say("We show the arithmetic for one entry of each kind, if it is short. The others go the same way.")
        yield Heading(("E-step",), 3)
        if in_logs := largest > LARGEST_LOG:
            yield say(
                "Some densities are too large or too small for a calculator, so we keep their logs. "
                "To add such numbers up, divide them all by the largest, and add its log back afterwards."
            )
            self.figures.digits += int(np.log10(largest))  # only the differences of the logs matter
        refs, shown = list[Ref](), list[Block]()
        for nodes in writer.derivation.nodes:
            count = self.calculator.interpreter.size(nodes.index)
            sentence = f"The index {{}} runs over {count} nodes. We show the middle ones, but each sum is over all."
            yield say(sentence, self.show(nodes.index))
            refs += [*nodes.values.values(), exp_of(nodes.log_weight)]
        steps = writer.posteriors.steps
        if laplace := writer.derivation.e_step.laplace:
            (newton,) = (step for step in steps if isinstance(step, Solution) and step.operation == laplace.solution)
            steps = [step for step in steps if step is not newton]  # at the mode it has nothing but rounding errors
            slopes = writer.cite(*(d.ref.array for d in newton.definitions if d.ref.array in writer.numbers))
            yield say(f"Newton's method gives the mode, at which the slope in {slopes} is 0:")
            yield from (line for mode in laplace.modes.values() for line in self.figures.lines(mode))
            yield say("At that mode,")
        for block in (block for step in steps for block in self._step(step, refs, in_logs)):
            if block not in shown or isinstance(block, Table):  # an inverse may be needed again
                shown.append(block)
                yield block
        yield from self._all_entries(list(dict.fromkeys(refs)))
        self.figures.digits = digits

    def _step(self, step: Step, tabled: list[Ref], in_logs: bool) -> Iterator[Block]:
        """Yields the arithmetic of one step, and adds to the arrays that are to be tabled."""
        if isinstance(step, Gaps):
            yield from self._missing_cells(step)
            return
        writer, definitions, limits = self.writer, definitions_of(step), {}
        operation, results = (step.operation, step.results) if isinstance(step, Solution) else (None, ())
        if isinstance(operation, Kalman) and not operation.like:
            limits = {ref.array: self.calculator.values[ref.array] for ref in results}
            definitions = self._from_a_wide_start(operation, tabled)
            yield from (say("In place of the flat start we take the variance"), *self.figures.lines(WIDTH))
            yield from self._first_variance(operation)
        for definition in (d for d in definitions if d.ref.array in writer.numbers):
            shorter = replace(definition, value=writer.posteriors.inner.without_gains(definition.value))
            formula = self.calculator.logs.definition(shorter) if in_logs else shorter
            yield from spelt_out(self.figures, formula, writer.sign(definition), writer.numbers[definition.ref.array])
            tabled.append(formula.ref)
        if isinstance(operation, Factorise):
            ref = exp_of(operation.log_det)
            determinant = related(self.show(ref), "=", array_of(self.calculator.table(ref)))
            yield say("The precision has {}, and its inverse gives the covariances in the tables. Then", determinant)
        tabled += [ref for ref in results if ref.indices]
        self.calculator.values |= limits

    def _first_variance(self, kalman: Kalman) -> Iterator[Block]:
        """Yields the limit of the one line that a calculator cannot work at so large a variance."""
        states, steps = self.writer.derivation.e_step.states, self.writer.posteriors.spelt[kalman]
        if states and (seen := states.observation) and isinstance(steps, Recursions) and steps.gain and not kalman.axes:
            yield say(
                f"At the first outcome, {self.writer.cite(steps.update[1].ref.array)} multiplies {{}} by a difference "
                "that is too small to show. There we take the limit of that product, which is {}. The next row has",
                self.show(WIDTH),
                self.show(old(seen.variance / seen.loading**2)),
            )

    def _one_row(self) -> Iterator[Block]:
        """Yields the first term of a log-likelihood that needs no E-step."""
        writer, calculator = self.writer, self.calculator
        terms = collect(self.model, (term for term in writer.derivation.joint.terms if term.unit == ROW), (ROW,))
        term, matrices = writer.updates.with_matrices_named(writer.posteriors.plain(terms))
        calculator.define(*matrices)
        if not (rows := np.flatnonzero(calculator.table(term, [ROW]))).size:
            return
        row = int(rows[0]) + 1
        left = Array("#term", "posterior", look=Look(Likelihood.letter))[ROW]
        yield say(f"Row {row} adds the term {{}} to the log-likelihood:", self.show(rename(left, {ROW: Nth(row)})))
        for named in self.show.matrices:
            yield self.figures.matrix(self.show.name_of(named), named.value.body, named.value.axes, row)
        for matrix in matrices:
            axes = matrix.ref.indices[:2]
            name = self.show.tensor(rename(matrix.ref, {ROW: Nth(row)}), axes)
            yield replace(self.figures.matrix(name, matrix.ref, axes, row), number=writer.numbers.get(matrix.ref.array))
        yield from spelt_out(self.figures, Definition(left, term), "=", None, row)

    def _from_a_wide_start(self, kalman: Kalman, tabled: list[Ref]) -> tuple[Definition, ...]:
        """Runs the recursions, and returns those to spell out. With vectors they cancel, so the filter is tabled."""
        steps, values = self.writer.posteriors.spelt[kalman], self.calculator.values
        assert isinstance(steps, Recursions)
        scale = np.abs(np.nan_to_num(values[kalman.results["variance"].array], posinf=0)).max() or 1
        values[WIDTH.array] = np.array(10 ** (np.ceil(np.log10(scale)) + min(self.figures.digits + 2, 10)))
        lines = (*steps.predict, *steps.gain, *steps.update) if kalman.axes else steps.definitions
        self.calculator.define(*lines)
        tabled += [line.ref for line in lines if kalman.axes]
        return steps.inputs if kalman.axes else lines

    def _all_entries(self, refs: list[Ref]) -> Iterator[Block]:
        units = [unit for unit in self.model.units if unit != TABLE]
        shared = [ref for ref in refs if ref.indices and set(ref.indices).isdisjoint(units)]
        if shared:
            yield say("These are the same for every row:")
        for ref in shared:
            yield from self.figures.lines(ref)
        for unit in units:
            columns = [column for ref in refs if unit in ref.indices for column in self.figures.columns(ref)]
            if columns and self.model.groupings[1:] and unit != ROW:
                yield say(f"For all the {unit.kind}s by {{}}:", unit.of)
            elif columns:
                yield say(f"For all the {unit.kind}s:")
            yield from self.figures.tables(unit, columns)

    def _missing_cells(self, gaps: Gaps) -> Iterator[Block]:
        _, _, variance, mean, *_ = (definition.ref for definition in gaps.definitions)
        hidden = self.calculator.table(gaps.is_hidden, (*gaps.axes[:1], ROW)) > 0
        hidden = hidden.reshape(-1, len(self.calculator.first))
        yield say(f"By {self.writer.cite(mean.array)}, the means are")
        yield from self.figures.tables(ROW, self.figures.columns(mean))
        if not hidden.any():
            yield say("No cell is missing in these rows, so every variance is zero.")
            return
        row = int(hidden.any(0).argmax())
        classes = {index: 1 for index in variance.indices if index.kind == "class"}
        first = rename(variance, classes | {ROW: Nth(row + 1)})
        block = np.atleast_2d(self.calculator.table(first, gaps.axes))[np.ix_(hidden[:, row], hidden[:, row])]
        left = whole(rename(first, dict(zip(gaps.axes, gaps.mis))), *gaps.mis[: len(gaps.axes)])
        yield say(f"By {self.writer.cite(variance.array)}, the first row with anything unknown has")
        yield Display(related(self.show(left), "=", array_of(block if block.size > 1 else block[0, 0])))

    def _m_step(self) -> Iterator[Block]:
        writer, calculator, done = self.writer, self.calculator, set()
        for update in self.solved.effective:
            if isinstance(update, System):
                counts = [writer.sums.plain(update.terms)] if self.solved.has_counts(update) else []
                needed, last = writer.sums.needed_by(*counts), self._numeric(update)
            else:
                formula = Definition(*self.solved.briefly(update).sides)
                needed, last = writer.sums.needed_by(formula.value), self._formula(update, formula)
            for statistic in needed:
                if (array := statistic.ref.array) in writer.numbers and array not in done:
                    done.add(array)
                    calculator.define(statistic)
                    yield from spelt_out(self.figures, statistic, "=", writer.numbers[array])
                    if np.size(calculator.values[array]) > 1:
                        yield from self.figures.lines(statistic.ref)
            yield from last

    def _formula(self, update: Formula, formula: Definition) -> Iterator[Block]:
        calculator, target = self.calculator, formula.ref
        yield from spelt_out(self.figures, formula, "←", self.writer.numbers[update])
        running = running_indices(target)
        by_formula = calculator.table(formula.value, running)
        calculator.values[target.array] = self.example.updated[target.array.name]
        new, start = (calculator.table(ref, running) for ref in (target, old(target)))
        is_same = np.isclose(by_formula, new, 1e-5, 1e-9)
        is_inside = (target.array.low <= by_formula) & (by_formula <= target.array.high)
        if (is_inside & ~is_same & (new != start)).any():
            raise FitError("from this start the numbers lose their digits. Give other starting values with --init.")
        is_kept = is_same.all()
        if not is_kept:
            yield say("A value is brought into its domain, and one that no row affects stays as it was:")
        if by_formula.size > 1 or not is_kept:
            yield from self.figures.lines(target, "←")

    def _numeric(self, system: System) -> Iterator[Block]:
        method = "Newton's method on {} gives" if system.reason else "Solving {} gives"
        if self.example.newton == "repeated":
            method = f"Newton's steps, repeated until {{}} holds, reach the maximum of the {self.writer.objective} at"
        elif isinstance(system, Rotation):
            by = "Turning each pair of columns" if system.weights is None else "Taking the eigenvectors"
            method = by + " for {} gives"
        elif system.on_rows or isinstance(system, Ascent):
            is_plain = self.example.newton == "plain" and not isinstance(system, Ascent)
            method = "One Newton step on {} gives" if is_plain else SAFEGUARDED
        yield say(method, self.writer.cite(system))
        for entry in system.entries:
            self.calculator.values[entry.array] = self.example.updated[entry.array.name]
            yield from self.figures.lines(entry, "←")
