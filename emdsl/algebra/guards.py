"""What code must do where a part of a formula is zero or infinite, although the whole has a value."""

from sympy import Add, Expr, Mul, Pow, S, cos, exp, sin

from emdsl.algebra import nodes
from emdsl.algebra.functions import (
    Bounded,
    Bracket,
    Finite,
    Kink,
    Log,
    Log1m,
    Log1mExp,
    Logistic,
    Signum,
    Softplus,
    Weighed,
)
from emdsl.algebra.identities import sign
from emdsl.algebra.indices import arrays, free, rebuild
from emdsl.algebra.symbols import Index, Ref, remembered

LOGS = (Log, Log1m, Log1mExp)  # code stops these at about -708, so that 0 * log(0) is 0
LINEAR = (Add, Bracket, nodes.Over, nodes.Rows, nodes.Groups, nodes.Masked, nodes.Pick)
NEVER_INFINITE = (nodes.Condition, Logistic, Signum, Kink, cos, sin)


def _operands(expr: Expr) -> range:
    """Returns the places of the arguments in which a linear operation is linear."""
    if isinstance(expr, nodes.Over | nodes.Rows | nodes.Groups):
        return range(1)
    return range(1 if isinstance(expr, nodes.Masked | nodes.Pick) else 0, len(expr.args))


@remembered
def with_bounded_logs(expr: Expr, coefficient: Expr = S.One) -> Expr:
    """Returns a log-density in which no log of an underflowed zero can count as a gain of 708."""
    if not _has_floor(expr):
        return expr
    if isinstance(expr, LOGS):
        return expr if coefficient == 1 else Bounded(expr, coefficient)
    if isinstance(expr, Mul):
        parts = list(expr.args)
        for at in (at for at, factor in enumerate(parts) if _has_floor(factor)):
            others = (*expr.args[:at], *expr.args[at + 1 :])
            parts[at] = with_bounded_logs(parts[at], Mul(coefficient, *(sign(other) or other for other in others)))
        return Mul(*parts)
    if isinstance(expr, nodes.Over) and not free(coefficient).isdisjoint(expr.bound):
        coefficient = S.NegativeOne  # its indices mean something else inside
    inside = _operands(expr)
    return rebuild(expr, (with_bounded_logs(a, coefficient) if i in inside else a for i, a in enumerate(expr.args)))


@remembered
def _has_floor(expr: Expr) -> bool:
    """Tells whether it holds a log that may underflow. A parameter that is zero did not get there by rounding."""
    if isinstance(expr, LOGS):
        is_plain = isinstance(expr.args[0], Ref) and not isinstance(expr, Log1mExp)
        return not is_plain and bool(arrays(expr, "param"))
    return isinstance(expr, (Mul, *LINEAR)) and any(map(_has_floor, expr.args))


@remembered
def with_limits(derivative: Expr) -> Expr:
    """Returns a derivative to which a row adds nothing where the chain rule gives zero times infinity.

    That happens where a part of the row's term is the same for all parameters, as is x^p at x = 0, or has no weight.
    """
    if isinstance(derivative, Mul) and (weight := _weight(derivative)) != 1:
        # Written as in Q's value, so that the code shares the product.
        return Mul(*(Weighed(f, weight) if _is_rate(f, derivative) else with_limits(f) for f in derivative.args))
    if _is_polynomial(derivative):
        inside = _operands(derivative)
        return rebuild(derivative, (with_limits(a) if i in inside else a for i, a in enumerate(derivative.args)))
    return Finite(derivative) if _may_be_infinite(derivative) else derivative


def with_limits_in_sums(update: Expr) -> Expr:
    """Applies `with_limits` in an update's sums over classes. The update itself may be 0 / 0, and is then not used."""
    if isinstance(update, nodes.Over):
        return with_limits(update)
    return update if update.is_Atom else rebuild(update, map(with_limits_in_sums, update.args))


@remembered
def with_weights(q: Expr) -> Expr:
    """Returns terms of Q to which a row adds nothing where it has no weight, even if its class cannot produce it."""
    if isinstance(q, Add | nodes.Over | nodes.Rows | nodes.Groups):
        return rebuild(q, map(with_weights, q.args))
    if not isinstance(q, Mul):
        return q
    weight = _weight(q)
    if weight == 1:
        return Mul(*map(with_weights, q.args))
    return Mul(*(Weighed(factor, weight) if _overflows(factor) else factor for factor in q.args))


def _weight(product: Mul) -> Expr:
    """Returns the factors that are posteriors, or their sums over the rows."""
    entries = (factor for factor in product.args if isinstance(factor, Ref))
    return Mul(*(ref for ref in entries if ref.array.role in ("posterior", "statistic") and ref.array.low >= 0))


def _is_rate(factor: Expr, product: Expr) -> bool:
    """Tells whether only this factor can be infinite. If it is so in a row that has weight, so is the product."""
    is_alone = not any(_overflows(other) for other in product.args if other != factor)
    return isinstance(factor, exp) and _may_be_infinite(factor) and not _overflows(factor.args[0]) and is_alone


@remembered
def _overflows(expr: Expr) -> bool:
    if _is_polynomial(expr):
        return any(map(_overflows, expr.args))
    return not isinstance(expr, (*LOGS, Softplus)) and _may_be_infinite(expr)


def _is_polynomial(expr: Expr) -> bool:
    """Tells whether the operation is a polynomial in its arguments."""
    return isinstance(expr, (Mul, *LINEAR)) or isinstance(expr, Pow) and expr.exp.is_Integer and expr.exp > 0


def _may_be_infinite(expr: Expr) -> bool:
    """Tells whether it may be infinite in some rows or classes. A function of parameters alone is finite."""
    if isinstance(expr, Log) and sign(expr.args[0]) > 0:
        return _overflows(expr.args[0])
    return not expr.is_Atom and not isinstance(expr, (nodes.Binder, *NEVER_INFINITE)) and _reads_cases(expr)


@remembered
def _reads_cases(expr: Expr) -> bool:
    if isinstance(expr, Ref):
        return bool(expr.indices) and expr.array.role in ("data", "posterior", "const")
    if isinstance(expr, nodes.Binder):
        return bool(free(expr)) and _reads_cases(expr.body)
    return isinstance(expr, Index) or any(map(_reads_cases, expr.args))
