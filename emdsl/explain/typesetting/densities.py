"""Log-densities written as the densities that they are the logs of.

Each term of the log becomes one factor: log(a) - log(b) + x log(p) - m is written (a / b) p^x exp(-m).
"""

import sympy
from sympy import Add, Expr, Mul

from emdsl.algebra import nodes
from emdsl.algebra.functions import Log, Special
from emdsl.algebra.indices import arrays
from emdsl.algebra.length import spelling
from emdsl.algebra.symbols import Ref
from emdsl.explain.forms import under_one_sum
from emdsl.explain.typesetting.functions import is_spelt_as_a_log
from emdsl.explain.typesetting.notation import Notation
from emdsl.explain.typesetting.products import ONE
from emdsl.explain.typesetting.symbols import (
    GAP,
    Big,
    Fence,
    Fraction,
    Math,
    Name,
    applied,
    fence_of,
    fenced,
    join,
    raised,
    word,
)


def _is_log(factor: Expr) -> bool:
    if isinstance(factor, Ref):
        return bool(factor.array.look and factor.array.look.is_log)
    if isinstance(factor, Special) and not factor.spelling:
        return _is_log(factor.written_out())
    return is_spelt_as_a_log(factor) or isinstance(factor, sympy.log | nodes.LogDet | nodes.LogSumExp | nodes.Require)


def exponential(show: Notation, log: Expr) -> Math:
    """c log(a) becomes a^c, a sum of logs a product, and the rest stays inside exp."""
    factors: dict[str, list[Math]] = {"plain": [], "divisor": [], "power": [], "product": []}
    rest = []
    terms = Add.make_args(under_one_sum(log))
    for term in sorted(terms, key=lambda term: (not arrays(term, "param"), len(spelling(term)), spelling(term))):
        if found := _factor(show, term):
            kind, factor = found
            factors[kind].append(factor)
        elif term != 0:
            rest.append(term)
    front, products = _quotient(factors["plain"], factors["divisor"]), factors["product"]
    tail = applied(word("exp"), show(Add(*rest))) if rest else ()
    return join([*front, *factors["power"], tail, *map(fenced, products[:-1]), *products[-1:]], GAP) or ONE


def _factor(show: Notation, term: Expr) -> tuple[str, Math] | None:
    """The exponential of one term, with its kind, if it can be written without exp."""
    if isinstance(term, nodes.Over | nodes.Rows) and any(map(_is_log, sympy.preorder_traversal(term))):
        return "product", join([*_product_signs(show, term), exponential(show, term.args[0])], GAP)
    if isinstance(term, nodes.Masked):
        return "power", raised(_whole(exponential(show, term.args[1])), show(term.args[0]))
    logs = list(filter(_is_log, Mul.make_args(term)))
    if len(logs) != 1:
        return None
    base, power = show(logs[0])[1:], term / logs[0]  # without the word "log"
    base = base[1:] if base[0] == GAP else base
    if isinstance(logs[0], Log | sympy.log) and power.is_Integer:
        argument = logs[0].args[0] ** abs(power)
        base = fenced(show(argument)) if isinstance(argument, Add) else show(argument)
    elif abs(power) == 1:
        base = _bare([base])
    else:
        return "power", raised(_whole(base), show(power))
    return "plain" if power > 0 else "divisor", base


def _product_signs(show: Notation, total: Expr) -> list[Math]:
    """One for each of its sum signs. A cube is no matrix product, so in a sum of cubes they all show."""
    sums = [symbol for symbol in show(total.func(total.args[0] ** 3, *total.args[1:])) if isinstance(symbol, Big)]
    count = len(total.bound) if isinstance(total, nodes.Over) else 1
    return [(Big("∏", sign.below),) for sign in sums[:count]]


def _quotient(factors: list[Math], divisors: list[Math]) -> list[Math]:
    """Fractions and indicators stay beside the bar."""
    if not divisors:
        return factors
    top = [part for part in factors if not any(isinstance(s, Fraction) or s == Name("1", "bold") for s in part)]
    return [(Fraction(_bare(top), _bare(divisors)),), *(part for part in factors if part not in top)]


def _bare(factors: list[Math]) -> Math:
    """For one side of a fraction, where a single factor needs no brackets."""
    if len(factors) == 1:
        first, last = factors[0][0], factors[0][-1]
        if isinstance(first, Fence) and first.text in "([" and isinstance(last, Fence):
            return factors[0][1:-1]
    return join(factors, GAP) or ONE


def _whole(base: Math) -> Math:
    """Ready to take an exponent."""
    is_one_symbol = len(base) == 1 and not isinstance(base[0], Fraction)
    is_bracket = len(base) > 1 and fence_of(base[0]) and isinstance(base[-1], Fence)
    return base if is_one_symbol or is_bracket else fenced(base, "()")
