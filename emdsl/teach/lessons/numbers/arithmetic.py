"""One entry of a formula, with its sums written out and numbers in place of its letters."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sympy import Add, Expr, Float, S

from emdsl.algebra import nodes
from emdsl.algebra.indices import opened, refs, rewrite
from emdsl.algebra.symbols import ROW, TABLE, Index, Ref, innermost
from emdsl.derive.definitions import Definition
from emdsl.derive.reading import WEIGHT
from emdsl.teach.lessons.numbers.calculator import Calculator
from emdsl.teach.lessons.numbers.figures import SMALL, Figures, Place, array_of, figure, placed
from emdsl.typeset.blocks import Display
from emdsl.typeset.forms import running_indices
from emdsl.typeset.formulas.notation import BLOCKS, Notation
from emdsl.typeset.formulas.phrases import Axis
from emdsl.typeset.formulas.shapes import Either, Exponential, Terms
from emdsl.typeset.formulas.symbols import GAP, TIMES, Mark, Math, Symbol, fenced, related, word

MAX_NUMBERS = 48  # in a line that is spelt out
MAX_PARTS = 2000  # that are looked at, to find that it has too many
MAX_DIGITS, TOLERANCE = 12, 1e-3  # a line gets more digits until, as printed, it is this close to its result


class TooLong(Exception):
    pass


class _Filled(Notation):
    """A notation that writes each entry as its value."""

    def __init__(self, show: Notation, numbers: dict[Expr, float], digits: int) -> None:
        super().__init__(show.model)
        self.numbers = {self._plain(part): value for part, value in numbers.items()}
        self.letters, self.digits = show.letters, digits

    def _written(self, expr: Expr, row: Axis, column: Axis) -> Math:
        if expr not in self.numbers:
            return super()._written(expr, row, column)
        is_log = isinstance(expr, nodes.LogDet)
        number = figure(np.exp(self.numbers[expr]) if is_log else self.numbers[expr], self.digits)
        number = number if len(number) == 1 else fenced(number, "()")
        return (*word("log"), GAP, *number) if is_log else number


def spelt_out(figures: Figures, formula: Definition, relation: str, number: int | None, row: int = 0) -> list[Display]:
    """Returns the arithmetic for a formula's first entry. Unless a row is given, in a series that is the second."""
    running = running_indices(formula.ref)
    in_series = figures.show.model.evolving and ROW in running  # whose first row is a special case
    is_second = in_series or any(ROW - 1 in ref.indices for ref in refs(formula.value))
    first = {index: figures.middles.get(index, 1) for index in running}
    first |= {ROW: row or min(2, len(figures.calculator.first))} if row or is_second else {}
    at = _Unrolling(figures.calculator).with_levels(first)
    *before, last = _lines(figures, figures.show(placed(formula.ref, at)), relation, formula.value, at)
    return [*map(Display, dict.fromkeys(before)), Display(last, number)]


def _lines(figures: Figures, left: Math, relation: str, value: Expr, at: Place) -> Iterator[Math]:
    """Yields the lines for any matrices in a value, and then the line for the value."""
    unrolling = _Unrolling(figures.calculator)
    result = unrolling.value(value, at)
    try:
        unrolled = unrolling(value, at)
    except TooLong:
        yield related(left, relation, figure(result, figures.digits))
        return
    for part, place in unrolling.matrices:
        yield from _matrix_lines(figures, part, place)
    enough = (count for count in range(figures.digits, MAX_DIGITS) if unrolling.comes_to(result, unrolled, count))
    digits = next(enough, MAX_DIGITS)
    is_one_number = unrolled.is_Atom or unrolled in unrolling.numbers
    steps = [] if is_one_number else [_multiplied(_Filled(figures.show, unrolling.numbers, digits)(unrolled))]
    yield related(left, relation, *dict.fromkeys([*steps, figure(result, figures.digits)]))


def _matrix_lines(figures: Figures, part: Expr, at: Place) -> Iterator[Math]:
    """Yields the lines for a determinant, an inverse or a quadratic form, which stand as numbers elsewhere."""
    calculator, show, axes = figures.calculator, figures.show, part.bound
    if isinstance(part, nodes.LogDet):
        yield related(show(Exponential(placed(part, at))), "=", figure(np.exp(_Unrolling(calculator).value(part, at))))
    elif isinstance(part, nodes.Form):
        yield from _lines(figures, show(placed(part, at)), "=", opened(part), at)
    elif calculator.interpreter.size(axes[0]) <= SMALL and axes[0].of not in BLOCKS:
        inverse, outer = nodes.Inverse(part.body, *axes, *axes), {i: place for i, place in at.items() if i not in axes}
        values = calculator.interpreter.table(calculator.formula(inverse), axes, outer)
        yield related(show.tensor(placed(inverse, outer), axes), "=", array_of(values))


class _Unrolling:
    """Writes out each sum as its terms and decides each condition. `numbers` gets the values of the entries."""

    def __init__(self, calculator: Calculator) -> None:
        self.calculator, self.numbers, self.work, self.count = calculator, dict[Expr, float](), 0, 0
        self.matrices: list[tuple[Expr, Place]] = []

    def with_levels(self, at: Place) -> Place:
        if (unit := innermost(at)) is None:
            return at
        row = at[unit] - 1 if unit == ROW else self.calculator.starts[unit][at[unit] - 1]
        return at | {index: int(levels[row]) for index, levels in self.calculator.levels.items() if index.follows(unit)}

    def value(self, expr: Expr, at: Place) -> float:
        with np.errstate(all="ignore"):
            return float(self.calculator.interpreter.value(self.calculator.formula(expr), {TABLE: 1} | at))

    def comes_to(self, result: float, unrolled: Expr, digits: int) -> bool:
        """Whether a reader who has its numbers to so many digits gets about that result."""
        rounded = {part: Float(f"{value:.{digits}g}") for part, value in self.numbers.items() if np.isfinite(value)}
        return bool(np.isclose(self.value(unrolled.xreplace(rounded), {}), result, TOLERANCE, 1e-12, equal_nan=True))

    def __call__(self, expr: Expr, at: Place) -> Expr:
        self.work += 1
        if self.work > MAX_PARTS or self.count > MAX_NUMBERS or isinstance(expr, nodes.LogSumExp):
            raise TooLong
        match expr:
            case Ref() if np.isinf(value := self.value(expr, at)):  # an open end, at which formulas take their limits
                return S(value)
            case Ref() | nodes.Form() | nodes.LogDet() | nodes.Inverse() | nodes.MatrixFunction():
                self.count += 1
                self.matrices += [] if isinstance(expr, Ref | nodes.MatrixFunction) else [(expr, at)]
                self.numbers[placed(expr, at)] = self.value(expr, at)
                return placed(expr, at)
            case Index() | nodes.Condition():
                return S.One * int(self.value(expr, at))
            case Either() | nodes.Masked():
                otherwise = expr.args[2] if isinstance(expr, Either) else S.Zero
                return self(expr.args[1] if self.value(expr.args[0], at) else otherwise, at)
            case nodes.Pick():
                return self(expr.args[int(self.value(expr.args[0], at))], at)
            case nodes.Over() | nodes.Rows() | nodes.Groups():
                return self._sum(expr, at)
            case Exponential():
                log = rewrite(self(expr.args[0], at), lambda node: Add(*node.args) if isinstance(node, Terms) else node)
                return S.Zero if nodes.Require(S.Zero) in Add.make_args(log) else Exponential(log)
        return expr.func(*(self(arg, at) for arg in expr.args)) if expr.args else expr

    def _sum(self, total: Expr, at: Place) -> Expr:
        terms = [self._term(body, place) for body, place in self._terms(total, at)]
        return Add(*terms) if all(term.is_Integer for term in terms) else Terms(*terms)

    def _term(self, body: Expr, at: Place) -> Expr:
        """Unrolls one term, which does not count towards the limit if a condition rules it out."""
        count, term = self.count, self(body, at)
        self.count = count if term == 0 else self.count
        return term

    def _terms(self, total: Expr, at: Place) -> Iterator[tuple[Expr, Place]]:
        calculator, body = self.calculator, total.args[0]
        if isinstance(total, nodes.Over):
            if any(index.of in BLOCKS or index in calculator.nodes for index in total.bound):
                raise TooLong
            for place in np.ndindex(*map(calculator.interpreter.size, total.bound)):
                here = at | {index: offset + 1 for index, offset in zip(total.bound, place)}
                yield body, self.with_levels(here) if any(index.holders for index in total.bound) else here
            return
        if isinstance(total, nodes.Groups):
            inner, outer = total.args[1:]
            places = (self.with_levels(at | {inner: group + 1}) for group in range(len(calculator.starts[inner])))
            yield from ((body, here) for here in places if here[outer] == at[outer])
            return
        is_weighted = (calculator.values[WEIGHT] != 1).any()
        for row in range(len(calculator.first)):
            here = self.with_levels(at | {ROW: row + 1})
            if all(here[level] == at[level] for level in total.args[1:]):
                yield WEIGHT[ROW] * body if is_weighted else body, here


def _multiplied(math: Math) -> Math:
    """Puts a sign between factors, which numbers need and letters do not."""

    def inside(symbol: Symbol) -> Symbol:
        parts = {name: _multiplied(part) for name, part in vars(symbol).items() if isinstance(part, tuple)}
        return replace(symbol, **parts)  # type: ignore[arg-type]

    gaps, log = (GAP, Mark("·")), word("log")[0]
    is_product = [symbol in gaps and before != log for before, symbol in zip((None, *math), math)]
    return tuple(TIMES if is_between else inside(symbol) for symbol, is_between in zip(math, is_product))
