"""Signs of expressions, and the identities of logs and matrices that they allow."""

import math
from functools import reduce

import sympy
from sympy import Add, Expr, Mul, Pow

from emdsl.algebra.functions import Bracket, Larger, Log, Logistic, LogTail, Magnitude, Smaller, Softplus, Special
from emdsl.algebra.indices import arrays, children, rebuild, rename, scalar_and_matrix, total
from emdsl.algebra.nodes import Condition, Delta, Form, Inverse, LogDet, Over, Pick
from emdsl.algebra.symbols import Index, Ref, remembered

Interval = tuple[float, float]
ANYWHERE = (-math.inf, math.inf)


@remembered
def bounds(expr: Expr) -> Interval:
    """Returns an interval that holds every value of the expression."""
    if expr.is_number:
        return (float(expr),) * 2 if expr.is_extended_real else ANYWHERE
    if isinstance(expr, Ref):
        return expr.array.low, expr.array.high
    if isinstance(expr, Index):
        return 1, bounds(expr.size)[1]
    if isinstance(expr, Bracket):
        return bounds(expr.args[0])
    if isinstance(expr, Larger | Smaller):
        which = max if isinstance(expr, Larger) else min
        low, high = map(which, *map(bounds, expr.args))
        return low, high
    if isinstance(expr, Special):
        return expr.range
    if isinstance(expr, Condition):
        return 0, 1
    if isinstance(expr, Add):
        lows, highs = zip(*map(bounds, expr.args))
        return sum(lows), sum(highs)
    if isinstance(expr, Pick):
        lows, highs = zip(*map(bounds, expr.args[1:]))
        return min(lows), max(highs)
    if isinstance(expr, Mul):
        return reduce(_interval_product, map(bounds, expr.args))
    if isinstance(expr, Pow):
        return _power_bounds(*expr.args)
    if isinstance(expr, sympy.exp):
        return 0, 1 if bounds(expr.args[0])[1] <= 0 else math.inf
    if isinstance(expr, Over) and bounds(expr.body)[0] >= 0:
        return 0, math.inf
    return ANYWHERE


def is_share(expr: Expr) -> bool:
    """Whether it is a part over its whole, as a / (a + b) is where neither is negative."""
    part, whole = sympy.fraction(expr)
    terms = set(Add.make_args(whole))
    parts = part.args[1:] if isinstance(part, Pick) else [part]
    return all(set(Add.make_args(numerator)) <= terms for numerator in parts) and all(sign(term) > 0 for term in terms)


def guarded_count(exponent: Expr) -> Expr:
    """Brackets the exponent of a base that may be zero. A count passes for positive, so sympy makes 0^count zero."""
    may_be_zero = exponent.is_positive and bounds(exponent)[0] <= 0 and not arrays(exponent, "param")
    return Bracket(exponent) if may_be_zero else exponent


def _interval_product(first: Interval, second: Interval) -> Interval:
    corners = [a * b if a and b else 0 for a in first for b in second]  # no value is infinite, so 0 * inf is 0
    return min(corners), max(corners)


def _power_bounds(base: Expr, power: Expr) -> Interval:
    low, high = bounds(base)
    if low >= 0 or power.is_even or power.is_integer is False:
        return 0, 1 if max(-low, high) <= 1 and bounds(power)[0] >= 0 else math.inf
    return ANYWHERE


def sign(expr: Expr) -> int:
    """Returns 1 if the expression is never negative, -1 if never positive, and 0 if that is not known."""
    low, high = bounds(expr)
    return 1 if low >= 0 else -1 if high <= 0 else 0


@remembered
def tidy(expr: Expr) -> Expr:
    """Expand every log, and take scalars and diagonals out of matrix functions."""
    node = rebuild(expr, map(tidy, children(expr)))
    if isinstance(node, Log):
        return log_of(node.args[0])
    if isinstance(node, sympy.Abs):  # sympy's reading of sqrt(x^2)
        return Magnitude(node.args[0])
    return _matrix_rule(node) if isinstance(node, LogDet | Inverse | Form) else node


def _matrix_rule(node: LogDet | Inverse | Form) -> Expr:
    i, j = node.bound
    scalar, matrix = scalar_and_matrix(node.args[node.scope - 1], (i, j))
    diagonal = rename(matrix, {j: i}) if {Delta(i, j), Delta(j, i)} & set(Mul.make_args(matrix)) else None
    if isinstance(node, Form):
        return scalar * (Form(node.body, matrix, i, j) if diagonal is None else total(node.body**2 * diagonal, i))
    if isinstance(node, LogDet):
        return i.size * log_of(scalar) + (LogDet(matrix, i, j) if diagonal is None else total(log_of(diagonal), i))
    row, column = node.args[3:]
    if diagonal is None:
        return Inverse(matrix, i, j, row, column) / scalar
    return Delta(row, column) / rename(diagonal, {i: row}) / scalar


@remembered
def log_of(positive: Expr) -> Expr:
    """Returns the log of a positive quantity, as a sum wherever the signs of its factors allow."""
    if isinstance(positive, sympy.exp):
        return positive.args[0]
    if isinstance(positive, Logistic):
        return -Softplus(-positive.args[0])
    if isinstance(1 - positive, Logistic):
        return -Softplus((1 - positive).args[0])
    if isinstance(1 - positive, sympy.exp) and isinstance(tail := (1 - positive).args[0], LogTail):
        return tail.complement()
    if isinstance(positive, Pow) and (sign(positive.base) > 0 or not positive.exp.is_even):
        return positive.exp * log_of(positive.base)
    return Log(positive) if positive.is_number else _log_of_product(positive)


def _log_of_product(positive: Expr) -> Expr:
    """Each factor of known sign gets a log of its own. The others stay together, as only their product is positive."""
    factors = Mul.make_args(_common_factors(positive) if isinstance(positive, Add) else positive)
    constant = Mul(*(factor for factor in factors if factor.is_number))
    known = [factor * sign(factor) for factor in factors if sign(factor) and not factor.is_number]
    unknown = [factor for factor in factors if not sign(factor)]
    if len(factors) == 1 or len(unknown) == len(factors) or constant == -1 and not known:
        return Log(positive)
    rest = Mul(*(sign(factor) or 1 for factor in factors), *unknown)
    return Log(abs(constant)) + Add(*map(log_of, known)) + (log_of(rest) if unknown else 0)


def _common_factors(terms: Add) -> Expr:
    """Writes t/4 - t^2/4 as (1/4) t (1 - t), without sympy multiplying the number back in."""
    number, rest = terms.primitive() if len({abs(t.as_coeff_Mul()[0]) for t in terms.args}) == 1 else (1, terms)
    shared = set.intersection(*({f.as_base_exp()[0] for f in Mul.make_args(term)} for term in rest.args))
    factored = sympy.factor_terms(rest) if any(not base.is_number for base in shared) else rest
    return Mul(number, *Mul.make_args(factored), evaluate=False) if number != 1 else factored
