"""One iteration on a few rows, with every number that a calculator would show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sympy import Expr

from emdsl.algebra.indices import rename, rows, total
from emdsl.algebra.plates import groups_by, unit_of
from emdsl.algebra.symbols import ROW, Index, Ref
from emdsl.derive.definitions import Definition
from emdsl.derive.updates import Formula, Redundant, System
from emdsl.errors import listing
from emdsl.explain.arithmetic import DIGITS, figure, spelt_out
from emdsl.explain.calculator import Calculator
from emdsl.explain.formats.document import Block, Display, Heading, Paragraph, Question, Table, ask, say, together
from emdsl.explain.formats.text import written
from emdsl.explain.posteriors import definitions_of
from emdsl.explain.typesetting.phrases import THETA_NEW, THETA_OLD, Likelihood, Nth, old, whole
from emdsl.explain.typesetting.symbols import COMMA, Math, fenced, join, related, word
from emdsl.explain.updates import Updates
from emdsl.explain.writer import Writer
from emdsl.runtime.blocks import Block as Rows

TABLE_WIDTH = 74  # in letters
MAX_COLUMNS, MAX_LINES = 24, 12  # of one array's values
SMALL_MATRIX = 5  # rows of one that is written on one line
Params = Mapping[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Example:
    title: str  # of the table
    notes: Sequence[str]  # on how it was read
    rows: Rows
    has_all: bool  # of the table's rows
    sizes: Mapping[str, int | np.ndarray]
    columns: Mapping[str, list[str]]
    labels: Mapping[str, list[list[str]]]  # of each variable's columns
    start: Params
    updated: Params  # by the compiled M-step, which has Newton's method and knows the domains' edges


def worked(writer: Writer, solved: Updates, example: Example) -> Iterator[Block]:
    return _Worked(writer, solved, example).told()


class _Worked:
    def __init__(self, writer: Writer, solved: Updates, example: Example) -> None:
        self.writer, self.solved, self.example, self.show = writer, solved, example, writer.show
        self.calculator = Calculator(writer, example.start, example.sizes, example.rows)

    def told(self) -> Iterator[Block]:
        writer, given = self.writer, tuple(self._given())
        has_e_step = bool(writer.posteriors.steps)
        task = "Carry out the E-step" if has_e_step else "Work out the log-likelihood"
        yield Question(say(f"{task} by hand, for these data and starting values."), given)
        before = self._e_step(self.calculator)
        yield from self._posteriors()
        yield ask("Carry out the M-step on the same rows.")
        yield Heading(("M-step",), 3)
        yield from self._m_step()
        after = self._e_step(Calculator(writer, self.example.updated, self.example.sizes, self.example.rows))
        values = (
            related(self.show(Likelihood(at)), "=", figure(own))
            for at, own in ((THETA_OLD, before), (THETA_NEW, after))
        )
        alone = " It is the log posterior that cannot fall." if writer.has_priors else ""
        yield say(f"On these rows the log-likelihood goes from {{}} to {{}}.{alone}", *values)

    def _given(self) -> Iterator[Block]:
        example, model = self.example, self.writer.model
        count, weight = len(example.rows), example.rows.weight
        which = (
            f"all {count} rows"
            if example.has_all
            else f"{count} of the first rows"
            if model.group
            else f"the first {count} rows"
        )
        yield say(
            f"We take {which} of {{}}" + (":" if example.has_all else ", as if there were no others:"), example.title
        )
        columns = [
            (self.show(groups), self.calculator.levels[groups])
            for groups in map(groups_by, filter(None, [model.group]))
        ]
        columns += [(word("weight"), weight)] if (weight != 1).any() else []
        yield from self._tables(ROW, [*columns, *(c for v in model.read for c in self._columns(v.entry))], digits=7)
        if (weight != 1).any():
            yield say(
                "In every sum a row counts as often as its weight says, so {}.",
                related(self.show(ROW.size), "=", figure(weight.sum())),
            )
        yield together(*self._legend(), say("The starting values are"))
        for param in model.params:
            yield from self._values(old(param.entry), digits=7)

    def _legend(self) -> Iterator[Paragraph]:
        example = self.example
        for variable in self.writer.model.read:
            if (names := example.columns[variable.name]) != [variable.name]:
                yield say(
                    "{} reads " + ("the columns {}." if names[1:] else "the column {}."),
                    self.writer.names([variable.name]),
                    listing(names),
                )
        yield from (say("Note: {}", note) for note in example.notes)
        for name, own in example.labels.items():
            if own.count(own[0]) == len(own) and own[0] != [str(at + 1) for at in range(len(own[0]))]:
                yield say(
                    "The labels of {} are numbered in this order: {}.", self.writer.names([name]), listing(own[0])
                )
            elif own.count(own[0]) < len(own):
                yield say(
                    "The labels in each column of {} are numbered in their sorted order.", self.writer.names([name])
                )

    def _e_step(self, calculator: Calculator) -> float:
        """Its log-likelihood."""
        posteriors = self.writer.posteriors
        for step in posteriors.steps:
            calculator.define(*definitions_of(step))
        unit = unit_of(posteriors.loglik.ref.indices)
        return float(
            calculator.table(rows(posteriors.loglik.value) if unit == ROW else total(posteriors.loglik.value, unit))
        )

    def _posteriors(self) -> Iterator[Block]:
        writer = self.writer
        told = [[d for d in definitions_of(step) if d.ref.array in writer.numbers] for step in writer.posteriors.steps]
        definitions = [definition for own in told for definition in own]
        if not definitions:
            return
        yield Heading(("E-step",), 3)
        yield say("The first value of each kind is worked out in full, and the others go the same way.")
        for definition in definitions:
            yield from spelt_out(self.calculator, self.show, definition, "=", writer.numbers[definition.ref.array])
        for unit in writer.model.units:
            own = [definition.ref for definition in definitions if definition.ref.indices[-1:] == (unit,)]
            yield from [say(f"For all the {unit.kind}s:")] if own else []
            yield from self._tables(unit, [column for ref in own for column in self._columns(ref)])
        shared = [d.ref for d in definitions if d.ref.indices and not set(d.ref.indices) & set(writer.model.units)]
        yield from [say("And the same for every row:")] if shared else []
        for ref in shared:
            yield from self._values(ref)

    def _m_step(self) -> Iterator[Block]:
        writer, calculator, done = self.writer, self.calculator, set()
        for update in (own for own in writer.derivation.updates if not isinstance(own, Redundant)):
            if isinstance(update, System):
                yield from self._numeric(update)
                continue
            formula = Definition(*self.solved.assignment(update).sides)
            for own in (own for own in writer.sums.needed_by(formula.value) if own.ref.array not in done):
                done.add(own.ref.array)
                calculator.define(own)
                yield from spelt_out(self.calculator, self.show, own, "=", writer.numbers[own.ref.array])
                yield from self._values(own.ref) if np.size(calculator.values[own.ref.array]) > 1 else ()
            yield from self._formula(update, formula)

    def _formula(self, update: Formula, formula: Definition) -> Iterator[Block]:
        calculator, array = self.calculator, formula.ref.array
        yield from spelt_out(self.calculator, self.show, formula, "←", self.writer.numbers[update])
        running = [index for index in formula.ref.indices if isinstance(index, Index)]
        by_formula, calculator.values[array] = (
            calculator.table(formula.value, running),
            self.example.updated[array.name],
        )
        is_kept = np.allclose(by_formula, calculator.table(formula.ref, running), 1e-6, 1e-9)
        if not is_kept:
            yield say("A value outside the domain stops at its edge, and one that no row speaks to stays as it was:")
        if by_formula.size > 1 or not is_kept:
            yield from self._values(formula.ref, "←")

    def _numeric(self, system: System) -> Iterator[Block]:
        method = "One Newton step on" if system.on_rows else "Newton's method on" if system.reason else "Solving"
        yield say(f"{method} {self.writer.cite(system)} gives")
        for entry in system.entries:
            self.calculator.values[entry.array] = self.example.updated[entry.array.name]
            yield from self._values(entry, "←")

    def _places(self, indices: Sequence[Expr]) -> list[dict[Index, Expr]]:
        running = [index for index in indices if isinstance(index, Index)]
        sizes = [self.calculator.interpreter.size(index) for index in running]
        return [
            {i: Nth(at + 1) if i.is_unit else at + 1 for i, at in zip(running, place)} for place in np.ndindex(*sizes)
        ]

    def _values(self, ref: Ref, relation: str = "=", digits: int = DIGITS) -> Iterator[Block]:
        """A line for each vector along its last index, or for each small symmetric matrix."""
        running = [index for index in ref.indices if isinstance(index, Index)]
        table = self.calculator.table(ref, running)
        is_symmetric = self.show.is_symmetric(ref.array) and table.ndim > 1 and table.shape[-1] <= SMALL_MATRIX
        inner = running[-2:] if is_symmetric else running[-1:]
        places = self._places(running[: len(running) - len(inner)])
        lines = table.reshape(len(places), *table.shape[table.ndim - len(inner) :])
        for place, line in list(zip(places, lines))[:MAX_LINES]:
            yield Display(
                related(self.show(whole(rename(ref, place), *inner * is_symmetric)), relation, _listed(line, digits))
            )
        if len(places) > MAX_LINES:
            yield say(f"and {len(places) - MAX_LINES:,} more such lines.")

    def _columns(self, ref: Ref) -> list[tuple[Math, np.ndarray]]:
        places, table = self._places(ref.indices[:-1]), self.calculator.table(ref, ref.indices)
        columns = [
            (self.show(rename(ref, place)), line)
            for place, line in zip(places[:MAX_COLUMNS], table.reshape(len(places), -1))
        ]
        return columns + [(word("…"), np.full(table.shape[-1], np.inf))] * (len(places) > MAX_COLUMNS)

    def _tables(self, unit: Index, columns: list[tuple[Math, np.ndarray]], digits: int = DIGITS) -> Iterator[Table]:
        """As many as it takes for each to fit the page."""
        table, room = None, 0.0
        for name, values in columns:
            cells = ["…" if value == np.inf else "–" if np.isnan(value) else f"{value:.{digits}g}" for value in values]
            width = 2 + max(len(written(name)), *map(len, cells))
            if table is None or width > room:
                yield from filter(None, [table])
                table, room = (
                    Table((self.show(unit),), tuple((str(at + 1),) for at in range(len(cells)))),
                    TABLE_WIDTH - 4,
                )
            table = Table((*table.header, name), tuple((*row, cell) for row, cell in zip(table.rows, cells)))
            room -= width
        yield from filter(None, [table])


def _listed(values: np.ndarray, digits: int) -> Math:
    if not values.ndim:
        return figure(float(values), digits)
    items = [_listed(own, digits) for own in values[:MAX_COLUMNS]]
    return fenced(join([*items, word("…")] if len(values) > MAX_COLUMNS else items, COMMA), "[]")
