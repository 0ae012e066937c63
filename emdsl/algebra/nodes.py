"""The operations that sympy lacks: sums and matrices that bind indices, lists, and conditions."""

from typing import Any

import sympy
from sympy import Expr

from emdsl.algebra.symbols import Index


class Node(Expr):
    """An operation that sympy carries along without looking inside."""

    is_commutative = True
    is_extended_real = True
    is_number = False

    def __new__(cls, *args: Expr) -> Expr:
        return Expr.__new__(cls, *(sympy.Integer(arg) if isinstance(arg, int) else arg for arg in args))

    def _sympystr(self, printer: Any) -> str:
        return f"{type(self).__name__}({printer.stringify(self.args, ', ')})"


class Binder(Node):
    """A node whose arguments are `scope` expressions, the indices bound in them, and `outside` further expressions."""

    scope, outside = 1, 0

    @property
    def body(self) -> Expr:
        return self.args[0]

    @property
    def bound(self) -> tuple[Index, ...]:
        return self.args[self.scope : len(self.args) - self.outside]


class Over(Binder):
    """Over(body, *indices): a sum. Build it with `total`."""


class LogSumExp(Binder):
    """LogSumExp(body, index)."""


class LogDet(Binder):
    """LogDet(M_ij, i, j), of a positive definite matrix."""


class Inverse(Binder):
    """Inverse(M_ij, i, j, row, column): one entry of the inverse of a positive definite matrix."""

    outside = 2


class MatrixFunction(Binder):
    """MatrixFunction(M_ij, *E_ij, i, j, *position): an entry of a function of a square matrix.

    With directions E it is the derivative along each of them in turn, so its own derivative is one more such node.
    """

    word: str  # in the language, and for its kernel

    def __new__(cls, *args: Expr) -> Expr:
        return sympy.S.Zero if 0 in args[1 : len(args) - 2 - cls.outside] else super().__new__(cls, *args)

    @property
    def scope(self) -> int:  # type: ignore[override]
        return len(self.args) - 2 - self.outside

    @property
    def matrices(self) -> tuple[Expr, ...]:
        return self.args[: self.scope]

    @property
    def position(self) -> tuple[Expr, ...]:
        return self.args[self.scope + 2 :]


class Expm(MatrixFunction):
    word, outside = "expm", 2


class Stationary(MatrixFunction):
    word, outside = "stationary", 1


class Determinant(MatrixFunction):
    word = "det"


class Form(Binder):
    """Form(residual_i, metric_ij, i, j): the quadratic form of a symmetric metric."""

    scope = 2


class Rows(Node):
    """Rows(body, *keep): the weighted sum over rows, taken separately for each level of the indices in `keep`."""


class Groups(Node):
    """Groups(body, inner, outer): the sum over the groups `inner` that lie in each group `outer`."""


class Pick(Node):
    """Pick(position, *items): a list, indexed from 1."""

    def __new__(cls, position: Expr, *items: Expr) -> Expr:
        if position.is_Integer:
            return items[int(position) - 1]
        return items[0] if len(set(items)) == 1 else super().__new__(cls, position, *items)


class Condition(Node):
    """A test, whose value is 1 or 0. A product of conditions is their conjunction."""

    is_extended_nonnegative = True


class Delta(Condition):
    """Delta(a, b): a equals b."""

    def __new__(cls, a: Expr, b: Expr) -> Expr:
        difference = sympy.S.Zero + a - b
        return sympy.Integer(int(bool(difference.is_zero))) if difference.is_number else super().__new__(cls, a, b)


class Differs(Condition):
    """Differs(a, b): a is not b."""


class Exceeds(Condition):
    """Exceeds(a, b): a is greater than b."""


class Seen(Condition):
    """Seen(cell): the cell is not missing."""


class Inside(Condition):
    """Inside(x, low, high, whole): low <= x <= high, and x is a whole number if `whole` is 1."""


class Masked(Node):
    """Masked(condition, body): zero where the condition fails, even if the body is undefined there."""

    def __new__(cls, condition: Expr, body: Expr) -> Expr:
        if condition == 0 or body == 0:
            return sympy.S.Zero
        if isinstance(body, Masked):
            both = {*sympy.Mul.make_args(condition), *sympy.Mul.make_args(body.args[0])}
            return Masked(sympy.Mul(*both), body.args[1])
        return body if condition == 1 else super().__new__(cls, condition, body)


class Require(Node):
    """The log of a condition: 0 or minus infinity."""

    def __new__(cls, condition: Expr) -> Expr:
        return sympy.S.Zero if condition == 1 else super().__new__(cls, condition)
