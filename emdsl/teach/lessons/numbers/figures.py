"""Numbers on paper: by themselves, as vectors and matrices, and in tables."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from sympy import Expr

from emdsl.algebra.indices import rename
from emdsl.algebra.plates import STEP
from emdsl.algebra.symbols import ROW, TABLE, Index, Ref
from emdsl.derive.elimination.operations import Factorise
from emdsl.teach.lessons.numbers.calculator import Calculator
from emdsl.teach.lessons.posteriors import Solution
from emdsl.typeset.blocks import Block, Display, Table, say
from emdsl.typeset.formats.text import written
from emdsl.typeset.forms import running_indices
from emdsl.typeset.formulas.notation import Notation
from emdsl.typeset.formulas.phrases import whole
from emdsl.typeset.formulas.shapes import Nth
from emdsl.typeset.formulas.symbols import (
    DOTS,
    MINUS,
    TIMES,
    Mark,
    Math,
    Matrix,
    Number,
    Script,
    bracketed,
    related,
    word,
)

DIGITS, ALL_DIGITS = 4, 7  # of what is worked out, and of what is given
TABLE_WIDTH = 70  # in letters
MAX_ENTRIES, MAX_LINES = 24, 12  # of one array that are shown in a line or a table, and its lines
MAX_ROWS, FIRST_ROWS = 30, 10  # of a table that fits a page, and those that are shown of a longer one
SMALL = 5  # entries that are named one by one, and rows of a matrix that is shown as one
Column = tuple[Math, np.ndarray | None]  # none for those that are left out
Place = dict[Index, int]


def placed(expr: Expr, at: Place) -> Expr:
    """Returns the expression with numbers for these indices."""
    return rename(expr, {index: Nth(n) if index.is_unit else n for index, n in at.items() if index != TABLE})


def figure(value: float, digits: int = 0) -> Math:
    """Writes a number. A whole number of a few digits is never rounded."""
    sign = (MINUS,) if value < 0 else ()
    if not math.isfinite(value):
        return word("undefined") if math.isnan(value) else (*sign, Mark("∞"))
    before_point = len(str(int(abs(value)))) if abs(value) < 1e7 else 0
    mantissa, _, power = f"{abs(value):.{max(digits or DIGITS, before_point)}g}".partition("e")
    scale = (TIMES, Script(Number("10"), (), figure(int(power)))) if power else ()
    return (*sign, Number(mantissa), *scale)


def array_of(values: np.ndarray, digits: int = 0) -> Math:
    if values.ndim == 2 and len(values) <= SMALL:
        return (Matrix(tuple(tuple(figure(value, digits) for value in row) for row in values)),)
    if not values.ndim:
        return figure(float(values), digits)
    shown = [array_of(part, digits) for part in values[:MAX_ENTRIES]]
    return _in_brackets([*shown, DOTS] if len(values) > MAX_ENTRIES else shown)


def _cell(value: float, digits: int) -> Math:
    return () if value is np.ma.masked else word("gap") if np.isnan(value) else figure(value, digits)


def _in_brackets(items: Sequence[Math]) -> Math:
    return items[0] if len(items) == 1 else bracketed(items, "()")


class Figures:
    def __init__(self, calculator: Calculator, show: Notation) -> None:
        self.calculator, self.show = calculator, show
        # Values such as 1019.6 and 1018.2 need the digits in which they agree, and then some.
        columns = [line for v in show.model.read for line in np.atleast_2d(calculator.values[v.array])]
        sizes = {index: calculator.interpreter.size(index) for index in calculator.nodes}
        self.middles = {index: size // 2 + 1 for index, size in sizes.items()}  # the outer nodes have almost no weight
        seen = (line[np.isfinite(line)] for line in columns)
        offsets = [np.abs(line).max() / np.ptp(line) for line in seen if len(line) and np.ptp(line)]
        self.digits = DIGITS + int(np.log10(max([1, *offsets])))
        # An entry that ties a state to an earlier one has no value in the first rows.
        operations = (step.operation for step in calculator.posteriors.steps if isinstance(step, Solution))
        links = [link for system in operations if isinstance(system, Factorise) for link in system.links]
        pairs = ((ref, link.sides) for link in links for ref in (link.precision.ref, link.covariance))
        self.lags = {ref.array: max(lag for _, lag in sides) for ref, sides in pairs}

    def _places(self, index: Index) -> range:
        """Returns the places along an index that are shown, counted from 0. Of nodes, those are the middle ones."""
        first = max(0, self.middles.get(index, 0) - 1 - SMALL // 2)
        return range(self.calculator.interpreter.size(index))[first : first + SMALL if index in self.middles else None]

    def _table(self, ref: Ref, indices: Sequence[Index]) -> np.ndarray:
        return self.calculator.table(ref, indices)[np.ix_(*map(self._places, indices))]

    def _entries(self, ref: Expr, indices: Sequence[Index]) -> list[Expr]:
        places = itertools.product(*map(self._places, indices))
        return [placed(ref, {index: at + 1 for index, at in zip(indices, place)}) for place in places]

    def lines(self, ref: Ref, relation: str = "=", digits: int = 0) -> Iterator[Block]:
        """Yields a line for each vector along an array's last index, or for each small symmetric matrix."""
        running = [index for index in running_indices(ref) if index != TABLE]
        table = self._table(rename(ref, {TABLE: Nth(1)}), running)
        is_matrix = self.show.is_symmetric(ref.array) and table.ndim > 1 and table.shape[-1] <= SMALL
        cut = max(0, len(running) - (2 if is_matrix else 1))
        parts = self._entries(ref, running[:cut])
        for part, values in list(zip(parts, table.reshape(-1, *table.shape[cut:])))[:MAX_LINES]:
            left = self.show(whole(part, *running[cut:])) if is_matrix else self._named(part, running[cut:])
            yield Display(related(left, relation, array_of(values, max(digits, self.digits))))
        if len(parts) > MAX_LINES:
            yield say(f"and {len(parts) - MAX_LINES:,} more such lines.")

    def matrix(self, name: Math, entry: Expr, axes: Sequence[Index], row: int) -> Display:
        return Display(related(name, "=", array_of(self.calculator.table(entry, (ROW, *axes))[row - 1], self.digits)))

    def _named(self, vector: Expr, index: Sequence[Index]) -> Math:
        entries = self._entries(vector, index)
        if len(entries) <= SMALL:
            return _in_brackets(list(map(self.show, entries)))
        return _in_brackets([self.show(entries[0]), DOTS, self.show(entries[-1])])

    def columns(self, ref: Ref) -> list[Column]:
        """Returns a column for each distinct entry that a row or a group has."""
        entries, table = self._entries(ref, ref.indices[:-1]), self._table(ref, ref.indices)
        if lag := self.lags.get(ref.array):
            table = np.ma.masked_where(np.broadcast_to(self.calculator.values[STEP.array] <= lag, table.shape), table)
        distinct = list(dict(zip(entries, table.reshape(len(entries), -1))).items())
        shown: list[Column] = [(self.show(entry), values) for entry, values in distinct[:MAX_ENTRIES]]
        return [*shown, (DOTS, None)] if len(distinct) > MAX_ENTRIES else shown

    def tables(self, unit: Index, columns: Sequence[Column], digits: int = 0) -> Iterator[Block]:
        """Yields as many tables as it takes for each to fit the page."""
        size, room = self.calculator.interpreter.size(unit), 0
        count = size if size <= MAX_ROWS else FIRST_ROWS
        parts: list[list[list[Math]]] = []
        for name, values in columns:
            cells = [DOTS] * count if values is None else [_cell(v, max(digits, self.digits)) for v in values[:count]]
            width = 2 + max(len(written(cell)) for cell in (name, *cells))
            if width > room:
                parts.append([[self.show(unit), *(figure(at + 1) for at in range(count))]])
                room = TABLE_WIDTH
            parts[-1].append([name, *cells])
            room -= width
        for part in parts:
            header, *rows = zip(*part)
            yield Table(header, [[cell or "" for cell in row] for row in rows], labels=0)
        if parts and count < size:
            yield say(f"The other {size - count} {unit.kind}s are not shown, but they count in every sum.")
