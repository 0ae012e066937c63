"""Expressions as a textbook would write them, in matrix notation wherever the indices allow.

With the row i, the sum over j of A[k, i, j] x[j, n] is written A_k x_n, in bold: i is left out because it is the row,
and j because it joins a matrix to a vector. Where a part has no such form, as log(x[i]) has none, `NoMatrix` is
raised and the whole is written with its indices.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import sympy
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra import nodes
from emdsl.algebra.indices import children, free, opened, refs, rename, rewrite, scalar_and_matrix, total
from emdsl.algebra.numbers import common_number, factors_of
from emdsl.algebra.plates import EARLIER, FIRST, LATER
from emdsl.algebra.symbols import ROW, TABLE, Array, Index, Look, Ref
from emdsl.language.model.ir import Derived, Model
from emdsl.typeset.equations import Equation
from emdsl.typeset.forms import (
    as_list,
    at_the_level,
    is_slot_mask,
    unlogged,
    unshadowed,
    with_log_probabilities,
    with_log_ratios,
    with_number_inside_log,
)
from emdsl.typeset.formulas.abridging import Omitted, abridged
from emdsl.typeset.formulas.arrangement import (
    divides,
    is_negative,
    place_in_product,
    reading_order,
    side_by_side,
    tight,
)
from emdsl.typeset.formulas.densities import exponential
from emdsl.typeset.formulas.functions import condition, function, logarithm, normaliser_of, under_the_log
from emdsl.typeset.formulas.letters import Letters, tagged
from emdsl.typeset.formulas.phrases import LAST, Axis, Dot, Expect, Phrase
from emdsl.typeset.formulas.products import IDENTITY, NoMatrix, matrix_product, numeral, scaled
from emdsl.typeset.formulas.shapes import Direction, Nth
from emdsl.typeset.formulas.summation import sum_over_indices, sum_over_units
from emdsl.typeset.formulas.symbols import (
    COMMA,
    DOTS,
    GAP,
    MINUS,
    ONE,
    TRANSPOSED,
    Fraction,
    Mark,
    Math,
    Matrix,
    Name,
    Number,
    Operator,
    Radical,
    Script,
    added,
    applied,
    bracketed,
    fenced,
    join,
    raised,
    related,
    subscripted,
    word,
)

INVERTED: Math = (MINUS, *ONE)
PLACES = {
    FIRST.array: ("first", "=", S.One),
    LAST.array: ("last", "=", ROW.size),
    LATER.array: ("not first", ">", S.One),
    EARLIER.array: ("not last", "<", ROW.size),
}
BLOCKS = {"#seen": "obs", "#missing": "mis"}  # an index that is `of` one of these runs over a row's cells of that kind
OF_MATRICES = {
    "expm": "the matrix exponential, the sum of a matrix's powers over their factorials",
    "stationary": "the distribution that these moves of a chain leave as it is",
    "det": "the determinant of a matrix",
}
MAX_LISTED = 8  # equal entries of a vector that are written one by one


class Notation:
    """Writes expressions. `row` and `column` are the free indices that matrix notation leaves out."""

    def __init__(self, model: Model, lookups: Iterable[tuple[Index, Expr]] = (), *, has_q: bool = True) -> None:
        self.model, self.letters, self.positions = model, Letters(model), dict(lookups)
        self.matrices: list[Derived] = []  # of the model, that have been written by their names
        self.has_q = has_q  # EM's own, for which a matrix of that name steps aside
        self.known: dict[tuple[Expr, Axis, Axis], Math] = {}

    def __call__(self, expr: Expr, row: Axis = None, column: Axis = None) -> Math:
        if (expr, row, column) not in self.known:
            self.known[expr, row, column] = self._written(abridged(self._plain(expr)), row, column)
        return self.known[expr, row, column]

    def _plain(self, expr: Expr) -> Expr:
        return rewrite(expr, without_table) if self.model.has_once else expr

    def _written(self, expr: Expr, row: Axis, column: Axis) -> Math:
        if isinstance(expr, Omitted):
            return DOTS
        indices, expr = free(expr), at_the_level(expr)
        row, column = (axis if axis in indices else None for axis in (row, column))
        if isinstance(expr, Phrase):
            if expr.is_scalar and (row or column):
                raise NoMatrix
            return expr.written(self, row, column)
        if isinstance(expr, Add):
            return self._sum(expr, row, column)
        if isinstance(expr, Mul | nodes.Over) or expr.is_Rational and not expr.is_Integer or divides(expr):
            return self._product(expr, row, column)
        if isinstance(expr, Ref):
            return self._entry(expr, row, column)
        if isinstance(expr, nodes.Rows | nodes.Groups):
            return sum_over_units(self, expr, row, column)
        return self._array_node(expr, row, column) if row or column else self._scalar(expr)

    def equation(self, equation: Equation) -> Math:
        """Writes an equation with all its sides as vectors or matrices, or else with none."""
        outer = frozenset().union(*map(free, equation.sides))
        sides = [rename(side, self.positions) if ROW in outer else side for side in equation.sides]
        sides = [unshadowed(with_log_ratios(with_log_probabilities(side)), outer) for side in sides]
        try:
            left, *others = (self(side, *equation.axes) for side in sides)
        except NoMatrix:
            left, *others = map(self, sides)
        signs = equation.relations.ljust(len(others), "=")
        constant = (Operator("+"), *word("const")) if equation.up_to is not None else ()
        return (*left, *(symbol for sign, side in zip(signs, others) for symbol in (Operator(sign), *side)), *constant)

    def tensor(self, body: Expr, axes: Sequence[Index]) -> Math:
        size = self.model.known_size(axes[0].size) if len(axes) == 1 else None
        if size and size <= MAX_LISTED and body.is_Rational and body != 0:
            return self._list([body] * size)
        if isinstance(body, nodes.Pick) and tuple(axes) == body.args[:1]:
            return self._list(body.args[1:])
        try:
            return self(body, *axes)
        except NoMatrix:
            return subscripted(fenced(self(body)), self.subscript(axes))

    def subscript(self, positions: Sequence[Expr]) -> Math:
        """Writes a subscript with the row first, as in r_nk."""
        positions = [position for position in positions if position != TABLE]
        parts = [self(position) for position in sorted(positions, key=lambda position: not _is_unit(position))]
        letters = [symbol for part in parts for symbol in part if symbol != Mark("′")]
        are_single = all(isinstance(s, Name | Number | Mark) and len(s.text) == 1 for s in letters)
        return join(parts) if are_single and len(letters) == len(parts) else join(parts, Mark(","))

    def test(self, test: Expr) -> Math:
        """Writes a condition as it reads after "if"."""
        if isinstance(test, Mul):
            return join([self.test(factor) for factor in sorted(test.args, key=reading_order)], COMMA)
        if not isinstance(test, Ref):
            return condition(self, test)
        row = self(test.indices[-1])
        if test.array not in PLACES:
            return (*word("label "), *row, *word(" exists"))
        if self.model.group:
            return (*row, GAP, *word(PLACES[test.array][0]))
        _, relation, place = PLACES[test.array]
        return related(row, relation, self(place))

    def exponential(self, log: Expr) -> Math:
        return exponential(self, abridged(with_log_ratios(with_log_probabilities(log))))

    def _list(self, items: Sequence[Expr]) -> Math:
        return bracketed(map(self, items))

    def _entry(self, ref: Ref, row: Axis, column: Axis) -> Math:
        look = ref.array.look or Look()
        if ref.array in PLACES or is_slot_mask(self.model, ref.array):
            return self._indicator(ref)
        if look.is_log:
            return self(unlogged(ref), row, column)
        if look.expects is not None:
            return self(as_expectation(ref), row, column)
        hidden = [index for index in ref.indices if index in (row, column)]
        shown = [index for index in ref.indices if index not in hidden]
        if len(hidden) != len({row, column} - {None}) or any(free(index) & {row, column} for index in shown):
            raise NoMatrix
        math = (self._named(ref, hidden, [axis for axis in (row, column) if axis]),)
        is_turned = hidden[:1] == [column] and not (row and self.is_symmetric(ref.array))
        return raised(math, TRANSPOSED) if is_turned else math

    def _named(self, ref: Ref, hidden: list[Expr], axes: list[Index]) -> Script:
        """Writes an entry's letter and subscripts, in bold if some of its indices are hidden."""
        script, is_param = self.letters.array(ref), ref.array.role == "param"
        assert isinstance(script.base, Name)
        is_column = len(hidden) == 1 and ref.array.role in ("param", "const") and ref.indices[-1] != hidden[0]
        shown = [Dot() if index in hidden else index for index in ref.indices if is_column or index not in hidden]
        blocks = [word(BLOCKS[axis.of]) for axis in axes if axis.of in BLOCKS]
        below = join([script.below, self.subscript(shown), *blocks], Mark(","))
        script = Script(replace(script.base, style="bold") if hidden else script.base, below, script.above)
        return tagged(script, ref.array.look.tag) if is_param and ref.array.look else script

    def _indicator(self, test: Expr) -> Math:
        about = "1 if the condition is true, and 0 if not"
        one = self.letters.glossed(Name("1", "bold"), about, *fenced((Mark("·"),), "[]"))
        return (one, *fenced(self.test(test), "[]"))

    def is_symmetric(self, array: Array) -> bool:
        return array.role == "param" and self.model.param(array.name).domain.is_symmetric or array.mirrored is not None

    def _sum(self, expr: Add, row: Axis, column: Axis) -> Math:
        shared, rest = common_number(expr)
        if shared.is_Rational and shared.q > 1:
            return scaled(shared, [self._sum(rest, row, column)], [])
        if (joined := with_number_inside_log(expr)) != expr:
            return self(joined, row, column)
        if bool(row) != bool(column) and (listed := as_list(self.model, expr)).args[:1] == (row or column,):
            return self(listed, row, column)
        if column and not row:
            return raised(fenced(self._sum(expr, column, None)), TRANSPOSED)

        def is_last(term: Expr) -> bool:
            """A number after a sum over the rows could be taken for a part of it."""
            return term.has(nodes.Rows) if expr.has(nodes.Rows) else bool(term.is_number)

        def order(term: Expr) -> tuple:
            return isinstance(term, Omitted), is_negative(term), is_last(term), reading_order(term)

        terms = []
        for term in sorted(expr.args, key=order):
            written = self(term, row, column)
            if not free(term) >= {row, column} - {None}:
                if column or row in free(term):
                    raise NoMatrix
                ones = self.letters.glossed(replace(self.letters.symbol("ι"), style="bold"), "a vector of ones")
                written = (*written[:-1], ones) if abs(term) == 1 else (*written, GAP, ones)
            terms.append(written)
        return added(terms)

    def _product(self, expr: Expr, row: Axis, column: Axis) -> Math:
        number, factors = _gathered(expr if row or column else _unmasked(expr))
        if len(factors) > 1 and not row and all(map(_is_root, factors)):
            root = Radical(self(number**2 * Mul(*(f.base ** (2 * f.exp) for f in factors))))
            return (MINUS, root) if number < 0 else (root,)
        scalars = [factor for factor in factors if free(factor).isdisjoint((row, column))]
        above = sorted((factor for factor in scalars if not divides(factor)), key=place_in_product)
        below = sorted((1 / factor for factor in scalars if divides(factor)), key=place_in_product)
        tops = list(map(self._factor, above))
        if row or column:
            if factors == (expr,) and divides(expr):  # a vector has no reciprocal
                raise NoMatrix
            tops.append(self._array_factors([factor for factor in factors if factor not in scalars], row, column))
        return scaled(number, tops, list(map(self, below)))

    def _factor(self, expr: Expr) -> Math:
        is_sum = isinstance(expr, nodes.Over) and at_the_level(expr) == expr
        return sum_over_indices(self, expr) if is_sum else self(expr)

    def _array_factors(self, factors: list[Expr], row: Axis, column: Axis) -> Math:
        if len(factors) == 1 and isinstance(factors[0], nodes.Over):
            return sum_over_indices(self, factors[0], row, column)
        return matrix_product(self, factors, row, column)

    def _array_node(self, expr: Expr, row: Axis, column: Axis) -> Math:
        match expr:
            case nodes.Masked() if free(expr.args[0]).isdisjoint((row, column)):
                return side_by_side([self(expr.args[0]), self(expr.args[1], row, column)])
            case nodes.Masked() if expr.args[0] == nodes.Seen(expr.args[1]):
                filled = self.letters.glossed(Name("fill", "upright"), "a vector with 0 in its missing cells")
                vector = applied((filled,), self(expr.args[1], row or column))
                return raised(vector, TRANSPOSED) if column else vector
        return self._matrix_node(expr, row, column) if row and column else self._vector_node(expr, row, column)

    def _matrix_node(self, expr: Expr, row: Index, column: Index) -> Math:
        match expr:
            case nodes.Delta() if set(expr.args) == {row, column}:
                self.letters.glossed(IDENTITY[0], "the identity matrix")
                return IDENTITY
            case nodes.Inverse() if set(expr.args[3:]) == {row, column}:
                return raised(tight(self(expr.body, *expr.bound)), INVERTED)
            case nodes.Pick() if expr.args[0] == row and (size := self.model.known_size(column.size)):
                cells = ((rename(line, {column: at + 1}) for at in range(size)) for line in expr.args[1:])
                return (Matrix(tuple(tuple(map(self, line)) for line in cells)),)
            case nodes.Expm() if expr.position == (row, column):
                return self._of_matrices(expr)
        raise NoMatrix

    def _vector_node(self, expr: Expr, row: Axis, column: Axis) -> Math:
        axis = row or column
        match expr:
            case nodes.Delta() if axis in expr.args:
                other = next(arg for arg in expr.args if arg != axis)
                unit = replace(self.letters.symbol("e", "unit"), style="bold")
                self.letters.glossed(unit, "a vector with 1 at the place of its subscript and 0 elsewhere")
                return (Script(unit, self(other), TRANSPOSED if column else ()),)
            case nodes.Pick() if expr.args[0] == axis:
                listed = self._list(expr.args[1:])
                return listed if column else raised(listed, TRANSPOSED)  # a vector is a column
            case sympy.exp() if row and isinstance(normaliser := normaliser_of(expr), nodes.LogSumExp):
                return applied(word("softmax"), self(normaliser.body, normaliser.bound[0]))
            case Pow() if row and expr.exp.is_number:
                return raised(tight(self(expr.base, row)), self(expr.exp))
        raise NoMatrix

    def name_of(self, matrix: Derived) -> Math:
        if matrix.name == "Q" and self.has_q:
            return (replace(self.letters.symbol("Λ", "Q"), style="bold"),)
        self.letters.taken.add(matrix.name)
        return (Name(matrix.name, "bold"),)

    def arguments(self, expr: nodes.MatrixFunction) -> list[Math]:
        """Writes a function's matrix, by its name if the model gives it one, and then any directions."""
        scalar, matrix = scalar_and_matrix(expr.body, expr.bound)
        parts = [self.tensor(part, expr.bound) for part in expr.matrices]
        for named in self.model.derived:
            if len(named.value.axes) == 2 and named.value.at(*expr.bound) == matrix:
                if named not in self.matrices:
                    self.matrices.append(named)
                letter = self.name_of(named)
                parts[0] = letter if scalar == 1 else side_by_side([self(scalar), letter])
                if isinstance(direction := expr.matrices[-1], Direction):
                    parts[-1] = (Fraction((Mark("∂"), *letter), (Mark("∂"), *self(direction.args[1]))),)
        return parts

    def _of_matrices(self, expr: nodes.MatrixFunction) -> Math:
        parts = self.arguments(expr)
        name = self.letters.glossed(Name(expr.word, "upright"), OF_MATRICES[expr.word])
        about = "the derivative of a function at its first matrix, in the direction of the second"
        signs = [(self.letters.glossed(Name("D", "upright"), about),) for _ in parts[1:]]
        return join([*signs, applied((name,), *parts)], GAP)

    def _scalar(self, expr: Expr) -> Math:
        match expr:
            case Index():
                return self.letters.index(expr)
            case _ if expr == sympy.pi:
                about = "the constant 3.14159… where it has no subscript in a density"
                return (self.letters.glossed(Name("π", "upright"), about if self.letters.has_pi else ""),)
            case _ if expr.is_Atom:
                return numeral(expr)
            case Pow() if expr.exp == S.Half:
                return (Radical(self(expr.base)),)
            case Pow():
                return raised(tight(self(expr.base)), self(expr.exp))
            case nodes.Form():
                return self._factor(opened(expr))
            case nodes.LogDet():
                bars = fenced(self.tensor(expr.body, expr.bound), "||")
                self.letters.glossary[bars[0]] = fenced((Mark("·"),), "||"), "the determinant of a matrix"
                return (*word("log"), GAP, *bars)
            case nodes.Inverse():
                inverse = fenced(raised(tight(self.tensor(expr.body, expr.bound)), INVERTED))
                return subscripted(inverse, self.subscript(expr.args[3:]))
            case nodes.MatrixFunction():
                whole = self._of_matrices(expr)
                return subscripted(fenced(whole, "[]"), self.subscript(expr.position)) if expr.position else whole
            case nodes.LogSumExp():
                return logarithm(self, under_the_log(expr))
            case nodes.Pick():
                return subscripted(self._list(expr.args[1:]), self(expr.args[0]))
            case nodes.Condition():
                return self._indicator(expr)
            case nodes.Masked():
                return self(Mul(*expr.args))
            case sympy.Abs():
                return fenced(self(expr.args[0]), "||")
        return function(self, expr)


def without_table(node: Expr) -> Expr:
    """There is one table, so on paper it needs neither a subscript nor a sum."""
    if TABLE not in (parts := children(node)):
        return node
    rest = [part for part in parts if part != TABLE]
    if isinstance(node, Ref):
        return node.array[rest]
    return total(*rest) if isinstance(node, nodes.Over | nodes.Groups) else node.func(*rest)


def _is_unit(position: Expr) -> bool:
    """Whether a subscript is a row or a group, as n and n - 1 are, and x_n is not."""
    is_letter = any(index.is_unit for index in free(position))
    return isinstance(position, Nth) or is_letter and not refs(position)


def as_expectation(ref: Ref) -> Expr:
    """Returns E[...] for an entry of an array of posterior moments, whose first indices are the given classes."""
    expects = (ref.array.look or Look()).expects
    latent = refs(expects)[0]
    places = [index for index in ref.indices if not _is_unit(index)]
    units = [index for index in ref.indices if _is_unit(index)]
    given = len(places) - len(latent.indices[:-1])
    return Expect(rename(expects, dict(zip(latent.indices, places[given:] + units))), *places[:given])


def _unmasked(product: Expr) -> Expr:
    return product.xreplace({f: Mul(*f.args) for f in Mul.make_args(product) if isinstance(f, nodes.Masked)})


def _gathered(product: Expr) -> tuple[Expr, tuple[Expr, ...]]:
    """Returns a product's number and its factors, with a square for two brackets that differ only in their signs."""
    number, factors = factors_of(product)
    return number, Mul.make_args(Mul(*factors)) if len(set(factors)) < len(factors) else factors


def _is_root(factor: Expr) -> bool:
    return isinstance(factor, Pow) and factor.exp in (S.Half, -S.Half)
