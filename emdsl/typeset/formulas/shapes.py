"""Formulas in a chosen shape, such as a sum that keeps its order. Each says which plain formula it stands for."""

import sympy
from sympy import Add, Expr, Mul, S

from emdsl.algebra.nodes import Masked
from emdsl.typeset.formulas.arrangement import side_by_side
from emdsl.typeset.formulas.phrases import Axis, Phrase, Show
from emdsl.typeset.formulas.symbols import Branches, Fraction, Mark, Math, added


class Shape(Phrase):
    def plain(self) -> Expr:
        return self.args[0]

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        return show(self.plain())


class Exponential(Shape):
    """Exponential(log): a density, written as the product that it is."""

    def plain(self) -> Expr:
        return sympy.exp(self.args[0], evaluate=False)

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        return show.exponential(self.args[0])


class Ratio(Shape):
    def plain(self) -> Expr:
        return self.args[0] / self.args[1]

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        return (Fraction(*map(show, self.args)),)


class Factors(Shape):
    """A product that keeps its order."""

    def __new__(cls, *factors: Expr) -> Expr:
        factors = tuple(factor for factor in factors if factor != 1) or (S.One,)
        return factors[0] if len(factors) == 1 else super().__new__(cls, *factors)

    def plain(self) -> Expr:
        return Mul(*self.args)

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        return side_by_side(list(map(show, self.args)))


class Terms(Shape):
    """A sum that keeps its order."""

    is_scalar = False

    def __new__(cls, *terms: Expr) -> Expr:
        terms = tuple(term for term in terms if term != 0) or (S.Zero,)
        return terms[0] if len(terms) == 1 else super().__new__(cls, *terms)

    def plain(self) -> Expr:
        return Add(*self.args)

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        return added([show(term, row, column) for term in self.args])


class Either(Shape):
    """Either(condition, value, otherwise)."""

    is_scalar = False

    def plain(self) -> Expr:
        condition, value, otherwise = self.args
        return Masked(condition, value) + Masked(1 - condition, otherwise)

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        condition, value, otherwise = self.args
        return (Branches(show(value, row, column), show.test(condition), show(otherwise, row, column)),)


class Nth(Shape):
    """Nth(3): the third row or group, which stands first in a subscript as its letter would."""


class Direction(Shape):
    """Direction(value, by): the derivative of a matrix that has a name, and so can be written by that name."""


class Change(Shape):
    """Change(value, entry, by): the derivative of an entry that has a name."""

    def written(self, show: Show, row: Axis, column: Axis) -> Math:
        return (Fraction(*((Mark("∂"), *show(part)) for part in self.args[1:])),)
