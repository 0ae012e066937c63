"""The lines of the lesson's algorithm, each with the numbers that it gives in one iteration."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice, product

import numpy as np
from sympy import Expr

from emdsl.algebra.indices import arrays, refs
from emdsl.algebra.symbols import ROW, Array, Ref
from emdsl.derive.definitions import Definition
from emdsl.derive.derivation import Derivation
from emdsl.derive.elimination.operations import PATTERNS
from emdsl.predict.conditioning import in_blocks
from emdsl.predict.fitted_model import FittedModel
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block as Rows
from emdsl.teach.lessons.lesson import core_sections, glossed
from emdsl.teach.lessons.numbers.calculator import Calculator
from emdsl.teach.lessons.numbers.figures import placed
from emdsl.teach.lessons.posteriors import definitions_of
from emdsl.teach.lessons.sections.algorithm import half_steps
from emdsl.teach.lessons.writer import Writer
from emdsl.teach.steps.frames import Json
from emdsl.typeset.blocks import Block, Display, Paragraph
from emdsl.typeset.formats.page import fragment
from emdsl.typeset.forms import running_indices
from emdsl.typeset.gaps import by_row

WIDTH = 48  # letters in a line of a formula
MAX_ENTRIES = 6  # of each line's array
MAX_SUMMED = 500_000  # terms, about, in a sum that is worth adding up again. The interpreter is slow


class Formulas:
    """The numbers are the compiled module's own, where it keeps them. `fitted` may have any values."""

    def __init__(self, derivation: Derivation, fitted: FittedModel, rows: Rows) -> None:
        self.writer, self.fitted, self.rows = Writer(derivation), fitted, rows
        core_sections(self.writer)  # so that the letters are the lesson's
        e_step, m_step = ([_unnumbered(block) for block in half] for half in half_steps(self.writer))
        self.blocks = {"E": list(glossed(self.writer, e_step)), "M": list(glossed(self.writer, m_step))}
        self.subjects = [ref for ref in map(_subject, (*e_step, *m_step)) if ref is not None]
        definitions = [definition for step in self.writer.posteriors.steps for definition in definitions_of(step)]
        # A statistic of the parameters may be meant at their new values.
        definitions += [d for d in self.writer.sums.needed_by(*self.subjects) if not arrays(d.value, "param")]
        self.definitions = {definition.ref.array: definition for definition in definitions}
        calculator = self._calculator(fitted.record.params)
        known = (ref for ref in self.subjects if ref.array in calculator.values)
        self.entries: dict[Ref | None, dict[Expr, tuple[int, ...]]] = {
            ref: dict(islice(self._entries(calculator, ref), MAX_ENTRIES)) for ref in known
        }

    def _calculator(self, params: Params) -> Calculator:
        """Returns a calculator that has the E-step's tables at these values, and what follows from them."""
        posterior = next(in_blocks(self.fitted.under(params), self.rows))
        rows = posterior.rows
        calculator = Calculator(self.writer, params, posterior.sizes, rows)
        for ref in posterior.e_step.tables:
            table = np.asarray(posterior.values[ref.array])
            if PATTERNS in ref.indices:  # on paper, each row is its own pattern of missing cells
                table = table.take(posterior.positions[PATTERNS] - 1, ref.indices.index(PATTERNS))
            calculator.values[ref.array] = table
        terms = max(value.size for value in params.values()) + max(map(len, calculator.starts.values()), default=0)
        if len(rows) == len(self.rows) and len(rows) * (terms + 100) < MAX_SUMMED:
            for ref in self.subjects:
                self._work_out(calculator, ref.array, self.definitions)
        return calculator

    def _work_out(self, calculator: Calculator, array: Array, definitions: Mapping[Array, Definition]) -> bool:
        """Tells whether the array has values now. A recursion gets none, as it would take a pass for each row."""
        if array not in calculator.values and array in definitions:
            others = {other: definition for other, definition in definitions.items() if other != array}
            if all(self._work_out(calculator, read, others) for read in arrays(definitions[array].value)):
                calculator.define(definitions[array])
        return array in calculator.values

    def _entries(self, calculator: Calculator, ref: Ref) -> Iterator[tuple[Expr, tuple[int, ...]]]:
        """Yields the distinct entries with their places in the array, from the first row, or the first with a gap."""
        indices = sorted(dict.fromkeys(running_indices(ref)), key=lambda index: not index.is_unit)
        gaps = (np.isnan(np.atleast_2d(calculator.values[v.array])).any(0) for v in self.writer.model.observed)
        row = int(np.any(list(gaps), 0).argmax()) if self.writer.posteriors.gaps else 0
        ranges = (range(row + 1 if index == ROW else 1, calculator.interpreter.size(index) + 1) for index in indices)
        for numbers in product(*ranges):
            at = dict(zip(indices, numbers))
            place = tuple(int(calculator.formula(position).xreplace(at)) - 1 for position in ref.indices)
            first = ref.array.mirrored if ref.array.mirrored is not None else len(place) - 2
            if not (self.writer.show.is_symmetric(ref.array) and place[first] > place[first + 1]):
                yield placed(ref, at), place

    def lines(self) -> dict[str, list[Json]]:
        """Returns the HTML of each line of each step, and of the names of its entries."""

        def line(block: Block) -> Json:
            names = (Paragraph((self.writer.show(entry),)) for entry in self.entries.get(_subject(block), ()))
            return {"formula": fragment([block], width=WIDTH), "names": [fragment([name]) for name in names]}

        return {kind: list(map(line, blocks)) for kind, blocks in self.blocks.items()}

    def numbers(self, before: Params, after: Params) -> dict[str, list[dict[str, list[str]]]]:
        """Returns the entries of each line in one iteration. A parameter has those before it and those after."""
        values = self._calculator(before).values

        def rows(ref: Ref | None) -> dict[str, list[str]]:
            if ref is None or ref not in self.entries:
                return {}
            tables = {"": values[ref.array]}
            if ref.array.role == "param":
                tables = {"before": before[ref.array.name], "after": after[ref.array.name]}
            places = self.entries[ref].values()
            return {name: [_figure(np.asarray(table)[at]) for at in places] for name, table in tables.items()}

        return {kind: [rows(_subject(block)) for block in blocks] for kind, blocks in self.blocks.items()}


def _unnumbered(block: Block) -> Block:
    return replace(block, number=None) if isinstance(block, Display) else block


def _subject(block: Block) -> Ref | None:
    """Returns the array whose entries a line finds."""
    if not isinstance(block, Display) or not block.equation:
        return None
    return next(map(by_row, refs(block.equation.sides[0])), None)


def _figure(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.0f}" if 1e4 <= abs(value) < 1e8 else f"{value + 0:.4g}"
