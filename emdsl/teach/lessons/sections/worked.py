"""One iteration on a few rows, with the numbers that a calculator would show."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sympy import Expr

from emdsl.algebra.indices import rename
from emdsl.algebra.symbols import ROW, TABLE, Ref
from emdsl.derive.definitions import Definition
from emdsl.derive.elimination.operations import Kalman
from emdsl.derive.updates import Ascent, Formula, Rotation, System
from emdsl.errors import FitError, listing, plural
from emdsl.rows.blocks import Block as Rows
from emdsl.teach.lessons.numbers.arithmetic import spelt_out
from emdsl.teach.lessons.numbers.calculator import Calculator
from emdsl.teach.lessons.numbers.figures import ALL_DIGITS, Figures, array_of, figure
from emdsl.teach.lessons.posteriors import Solution, definitions_of
from emdsl.teach.lessons.recursions import WIDTH, Recursions
from emdsl.teach.lessons.writer import Writer
from emdsl.typeset.blocks import Block, Display, Heading, Paragraph, Question, ask, say, together
from emdsl.typeset.forms import exp_of, running_indices
from emdsl.typeset.formulas.phrases import THETA_NEW, THETA_OLD, Likelihood, Nth, old, whole
from emdsl.typeset.formulas.symbols import Math, related, word
from emdsl.typeset.gaps import Gaps

LARGEST_LOG = 99 * np.log(10)  # of a number that a pocket calculator holds
MAX_LEGENDS = 12  # columns whose labels are listed
Params = Mapping[str, np.ndarray]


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
    log_priors: tuple[float, float]  # at both


def worked(writer: Writer, example: Example) -> Iterator[Block]:
    return _Worked(writer, example).blocks()


class _Worked:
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
        yield say(
            "The arithmetic is shown for one entry of each kind, where it is short enough, and the others go the same "
            "way."
        )
        yield from self._e_step()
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
        groups = "groups" if model.groupings[1:] else plural(len(rows.starts), "group")
        which = f"the first rows of the first {groups}" if model.group else f"the first {len(rows)} rows"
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
        if writer.posteriors.steps:
            yield Heading(("E-step",), 3)
        if in_logs := largest > LARGEST_LOG:
            yield say(
                "Some densities are too large or too small for a calculator, so we keep their logs. "
                "To add such numbers up, divide them all by the largest, and add its log back afterwards."
            )
            self.figures.digits += int(np.log10(largest))  # only the differences of the logs matter
        refs, shown = list[Ref](), set[Display]()
        for nodes in writer.derivation.nodes:
            count = self.calculator.interpreter.size(nodes.index)
            sentence = f"The index {{}} runs over {count} nodes. We show the middle ones, but each sum is over all."
            yield say(sentence, self.show(nodes.index))
            refs += [*nodes.values.values(), exp_of(nodes.log_weight)]
        for step in writer.posteriors.steps:
            if isinstance(step, Gaps):
                yield from self._missing_cells(step)
                continue
            definitions, limits = definitions_of(step), {}
            if isinstance(step, Solution) and isinstance(step.operation, Kalman) and not step.operation.like:
                limits = {ref.array: self.calculator.values[ref.array] for ref in step.results}
                definitions = self._from_a_wide_start(step.operation, refs)
                yield from (say("In place of the flat start we take the variance"), *self.figures.lines(WIDTH))
            for definition in (d for d in definitions if d.ref.array in writer.numbers):
                formula = self.calculator.logs.definition(definition) if in_logs else definition
                lines = spelt_out(self.figures, formula, writer.sign(definition), writer.numbers[definition.ref.array])
                yield from (line for line in lines if line not in shown)  # an inverse may be needed again
                shown.update(lines)
                refs.append(formula.ref)
            refs += [ref for ref in step.results if ref.indices] if isinstance(step, Solution) else []
            self.calculator.values |= limits
        yield from self._all_entries(list(dict.fromkeys(refs)))
        self.figures.digits = digits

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
                counts = [writer.sums.plain(update.terms)] * self.solved.has_counts(update)
                needed, last = writer.sums.needed_by(*counts), self._numeric(update)
            else:
                formula = Definition(*self.solved.assignment(update).sides)
                needed, last = writer.sums.needed_by(formula.value), self._formula(update, formula)
            for statistic in (statistic for statistic in needed if statistic.ref.array in writer.numbers):
                if (array := statistic.ref.array) not in done:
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
        method = "One Newton step on" if system.on_rows else "Newton's method on" if system.reason else "Solving"
        if isinstance(system, Ascent):
            method = "One Newton step on the log-likelihood, by the slopes"
        if isinstance(system, Rotation):
            method = "Turning each pair of columns for" if system.weights is None else "Taking the eigenvectors for"
        yield say(f"{method} {self.writer.cite(system)} gives")
        for entry in system.entries:
            self.calculator.values[entry.array] = self.example.updated[entry.array.name]
            yield from self.figures.lines(entry, "←")
