"""The operations that sympy lacks: sums and matrices that bind indices, conditions, and stable special functions."""

from typing import Any

import sympy
from sympy import Expr

from emdsl.algebra.symbols import Index


class Node(Expr):
    """An operation that sympy carries along without looking inside."""

    is_commutative = True
    is_extended_real = True
    is_number = False

    def __new__(cls, *args: Any) -> Any:
        return Expr.__new__(cls, *(sympy.Integer(arg) if isinstance(arg, int) else arg for arg in args))

    def _sympystr(self, printer: Any) -> str:
        return f"{type(self).__name__}({printer.stringify(self.args, ', ')})"


class Binder(Node):
    """Its arguments are `scope` expressions, the indices bound in them, and `outside` further expressions."""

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


class Form(Binder):
    """Form(residual_i, metric_ij, i, j): the quadratic form of a symmetric metric."""

    scope = 2


class Rows(Node):
    """Rows(body, *keep): the weighted sum over rows, taken separately for each level of the indices in `keep`."""


class Pick(Node):
    """Pick(position, *items): a list, indexed from 1."""

    def __new__(cls, position: Any, *items: Any) -> Any:
        if position.is_Integer:
            return items[int(position) - 1]
        return items[0] if len(set(items)) == 1 else super().__new__(cls, position, *items)


class Condition(Node):
    """1 or 0. A product of conditions is their conjunction."""

    is_extended_nonnegative = True


class Delta(Condition):
    """Delta(a, b): a equals b."""

    def __new__(cls, a: Any, b: Any) -> Any:
        difference = sympy.S.Zero + a - b
        return sympy.Integer(int(bool(difference.is_zero))) if difference.is_number else super().__new__(cls, a, b)


class Differs(Condition):
    """Differs(a, b): a is not b."""


class Seen(Condition):
    """Seen(cell): the cell is not missing."""


class Inside(Condition):
    """Inside(x, low, high, whole): low <= x <= high, and x is a whole number if `whole` is 1."""


class Masked(Node):
    """Masked(condition, body): zero where the condition fails, even if the body is undefined there."""

    def __new__(cls, condition: Any, body: Any) -> Any:
        if condition == 0 or body == 0:
            return sympy.S.Zero
        if isinstance(body, Masked):
            both = {*sympy.Mul.make_args(condition), *sympy.Mul.make_args(body.args[0])}
            return Masked(sympy.Mul(*both), body.args[1])
        return body if condition == 1 else super().__new__(cls, condition, body)


class Require(Node):
    """The log of a condition: 0 or minus infinity."""

    def __new__(cls, condition: Any) -> Any:
        return sympy.S.Zero if condition == 1 else super().__new__(cls, condition)


class Special(sympy.Function):
    """A real function with a numerically stable implementation."""

    is_extended_real = True
    is_number = False

    def _eval_evalf(self, prec: int) -> None:
        return None


class Bracket(Special):
    """Its argument, as a whole that is never multiplied out. sympy would do so just to find a polynomial's sign."""

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return x if x.is_number else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.S.One


class Log(Special):
    """sympy's own turns into a complex infinity at zero, which is a probability like any other."""

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return sympy.log(x) if x.is_number and x.is_positive else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / self.args[0]


class Logistic(Special):
    is_extended_positive = True

    def fdiff(self, argindex: int = 1) -> Expr:
        return self * Logistic(-self.args[0])


class Softplus(Special):
    """log(1 + exp(x))."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return Logistic(self.args[0])


class Log1p(Special):
    """log(1 + x)."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 / (1 + self.args[0])


class Log1m(Special):
    """log(1 - x), where x may be one."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return -1 / (1 - self.args[0])


class Expm1(Special):
    """exp(x) - 1."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.exp(self.args[0])


class Log1mExp(Special):
    """log(1 - exp(x))."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return -1 / Expm1(-self.args[0])


class LogAddExp(Special):
    """log(exp(a) + exp(b) + ...)."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.exp(self.args[argindex - 1] - self)


class LogPower(Special):
    """LogPower(log b, p): the log of b^p, which is right also where b is zero."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return self.args[2 - argindex]


class LogRising(Special):
    """LogRising(a, step): log Gamma(a + step) - log Gamma(a), which cancels at large a if computed so."""

    @classmethod
    def eval(cls, a: Expr, step: Expr) -> Expr | None:
        return sympy.S.Zero if step == 0 else None

    def fdiff(self, argindex: int = 1) -> Expr:
        a, step = self.args
        return PolygammaStep(0, a, step) if argindex == 1 else Polygamma(0, a + step)


class PolygammaStep(Special):
    """PolygammaStep(order, a, step): the polygamma function at a + step, less that at a."""

    def fdiff(self, argindex: int = 2) -> Expr:
        order, a, step = self.args
        return PolygammaStep(order + 1, a, step) if argindex == 2 else Polygamma(order + 1, a + step)


class LogGamma(Special):
    """sympy's own would turn LogGamma(10^9) into an exact factorial."""

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return sympy.S.Zero if x in (1, 2) else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return Polygamma(0, self.args[0])


class Polygamma(Special):
    def fdiff(self, argindex: int = 2) -> Expr:
        return Polygamma(self.args[0] + 1, self.args[1])


class LogBessel(Special):
    """LogBessel(order, x): the log of the modified Bessel function I."""

    def fdiff(self, argindex: int = 2) -> Expr:
        order, x = self.args
        return sympy.exp(LogBessel(order + 1, x) - self) + order / x


class Magnitude(Special):
    """|x|."""

    is_extended_nonnegative = True

    def fdiff(self, argindex: int = 1) -> Expr:
        return Sign(self.args[0])


class Sign(Special):
    def fdiff(self, argindex: int = 1) -> Expr:
        return Kink(self.args[0])


class Kink(Special):
    """1 / |x|: the curvature of the parabola that touches |x| from above.

    The true curvature is zero, which gives Newton's method nothing to go by. With this one its step is that of
    iteratively reweighted least squares.
    """


class Guard(Node):
    """Its first argument, but for where floating point would make that wrong. Guards are put in last, for code."""


class Bounded(Guard):
    """Bounded(log, coefficient): undefined where the log is that of zero and its coefficient is negative."""


class Finite(Guard):
    """Finite(x): zero where x is infinite or undefined."""


class Weighed(Guard):
    """Weighed(x, weight): zero where x is infinite and has no weight."""
