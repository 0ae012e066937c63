"""Equal forms of an expression that keep their digits in floating point: log1p, expm1, and logs of exponentials.

They are for code alone. Their derivatives are stable too, so an expression is rewritten before it is differentiated.
For example, log(1 - exp(-r x)) is minus infinity in floats once r x is below 1e-16. Its stable form is Log1mExp(-r x).
"""

import sympy
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra import nodes
from emdsl.algebra.functions import Bracket, Expm1, Log, Log1m, Log1mExp, Log1p, LogAddExp, Logistic, LogPower, Softplus
from emdsl.algebra.identities import log_of, sign
from emdsl.algebra.indices import arrays, free, rebuild, rewrite
from emdsl.algebra.numbers import common_number
from emdsl.algebra.symbols import remembered
from emdsl.algebra.tails import LogMass

MANY_FACTORS = 4  # that hold parameters, past which a product is split in halves


@remembered
def stable(expr: Expr) -> Expr:
    if expr.is_Atom or isinstance(expr, nodes.Condition):
        return expr
    if isinstance(expr, Log):
        return _log(expr.args[0])
    if isinstance(expr, Log1p):
        return _log1p(expr.args[0])
    if isinstance(expr, nodes.Masked) and expr.has(LogMass):
        return nodes.Masked(expr.args[0], stable(_only_where(*expr.args)))
    if isinstance(expr, Add) and (complement := _complement(expr)) is not None:
        return complement
    if isinstance(expr, Pow) and arrays(expr.exp, "param") and _is_near_one(expr.base):
        return sympy.exp(_exponent(expr))
    if isinstance(expr, Mul) and len(varying := [f for f in expr.args if arrays(f, "param")]) > MANY_FACTORS:
        # In halves, the product's second derivative has a few terms for each factor, and not one for each pair.
        halves = (varying[: len(varying) // 2], varying[len(varying) // 2 :])
        rest = Mul(*(factor for factor in expr.args if factor not in varying))
        return stable(rest) * Mul(*(Bracket(stable(Mul(*half))) for half in halves))
    return rebuild(expr, map(stable, expr.args))


def _only_where(condition: Expr, body: Expr) -> Expr:
    """Empties each interval where the condition fails, since its probability may take an integral."""

    def rule(node: Expr) -> Expr:
        if not isinstance(node, LogMass) or not free(condition) <= free(node):
            return node
        return node.func(*(nodes.Masked(condition, end) for end in node.args[:2]), *node.args[2:])

    return rewrite(body, rule)


def _complement(terms: Add) -> Expr | None:
    """Returns a multiple of 1 - x, in a form that does not cancel where x is near one."""
    if sides := _as_difference(terms):
        number, plus, minus = sides
        if plus == 1 and (rest := _one_minus(minus)) is not None:
            return number * rest
        if minus == 1 and (rest := _one_minus(plus)) is not None:
            return -number * rest
    return None


def _as_difference(terms: Add) -> tuple[Expr, Expr, Expr] | None:
    """Returns the sum as number * (plus - minus)."""
    if len(terms.args) != 2:
        return None
    number, rest = common_number(terms)
    plus, minus = sorted(rest.args, key=lambda term: term.could_extract_minus_sign())
    is_difference = minus.could_extract_minus_sign() and not plus.could_extract_minus_sign()
    return (number, plus, -minus) if is_difference else None


def _as_share(expr: Expr) -> tuple[Expr, Expr] | None:
    """Returns the expression as part / (part + rest), where neither is negative."""
    for factor in Mul.make_args(expr):
        if isinstance(factor, Pow) and factor.exp == -1 and isinstance(factor.base, Add):
            part = Mul(*(other for other in Mul.make_args(expr) if other != factor))
            if part in factor.base.args and sign(part) > 0 and sign(factor.base - part) > 0:
                return part, factor.base - part
    return None


def _is_near_one(expr: Expr) -> bool:
    """Whether it is one, but for a part that may be too small to show."""
    return isinstance(expr, Logistic) or isinstance(expr, Add) and S.One in expr.args or bool(_as_share(expr))


def _one_minus(x: Expr) -> Expr | None:
    if isinstance(x, Logistic):
        return Logistic(-stable(x.args[0]))
    if share := _as_share(x):
        return 1 / (1 + stable(share[0] / share[1]))
    exponent = _exponent(x)
    return None if exponent is None else -Expm1(exponent)


def _exponent(x: Expr) -> Expr | None:
    """Returns the log of an exponential or a power, which is known more accurately than the power itself."""
    if x == 1:
        return S.Zero
    if isinstance(x, sympy.exp):
        return stable(x.args[0])
    if isinstance(x, Mul):
        parts = list(map(_exponent, x.args))
        return None if None in parts else Add(*parts)
    if isinstance(x, Pow):
        is_real_power = bool(arrays(x.exp, "param"))  # so its base cannot be negative
        if is_real_power or sign(x.base) > 0 and (not x.exp.is_number or x.exp > 0 and _is_near_one(x.base)):
            return LogPower(_log(x.base), stable(x.exp))
    return None


def _log(x: Expr) -> Expr:
    if isinstance(x, sympy.exp | Logistic):
        return stable(log_of(x))
    if share := _as_share(x):
        return -_log1p(share[1] / share[0])
    if isinstance(x, nodes.Over) and len(x.bound) == 1 and _has_exponential(x.body):
        return nodes.LogSumExp(stable(log_of(x.body)), *x.bound)
    if not isinstance(x, Add):
        return Log(stable(x))
    if (sides := _as_difference(x)) and (log := _log_of_difference(*sides[1:])) is not None:
        return Log(sides[0]) + log
    if S.One in x.args:
        return _log1p(x - 1) if sign(x - 1) > 0 else Log1m(stable(1 - x))
    if all(map(_has_exponential, x.args)):
        return LogAddExp(*(stable(log_of(term)) for term in x.args))
    return Log(stable(x))


def _has_exponential(term: Expr) -> bool:
    return sign(term) > 0 and any(isinstance(factor, sympy.exp) for factor in Mul.make_args(term))


def _log1p(x: Expr) -> Expr:
    if all(isinstance(factor, sympy.exp) for factor in Mul.make_args(x)):
        return Softplus(_exponent(x))
    return Log1p(stable(x))


def _log_of_difference(plus: Expr, minus: Expr) -> Expr | None:
    if isinstance(minus, Logistic) and plus == 1:
        return _log(Logistic(-minus.args[0]))
    if isinstance(minus, Logistic) and isinstance(plus, Logistic):
        low, high = minus.args[0], plus.args[0]
        return _log(plus) + _log(Logistic(-low)) + Log1mExp(stable(low - high))
    if plus == 1 and (share := _as_share(minus)):
        return -_log1p(share[0] / share[1])
    larger, smaller = _exponent(plus), _exponent(minus)
    # A power may be zero, and the difference of two infinite logs is undefined.
    if larger is None or smaller is None or larger.has(LogPower):
        return None
    return larger + Log1mExp(smaller - larger)
