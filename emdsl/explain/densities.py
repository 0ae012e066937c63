"""Log-densities written as the densities that they are the logs of."""

import sympy
from sympy import Add, Expr, Mul

from emdsl.algebra import nodes
from emdsl.algebra.functions import Log, Special
from emdsl.algebra.indices import arrays
from emdsl.algebra.length import spelling
from emdsl.algebra.symbols import Ref
from emdsl.explain.forms import under_one_sum
from emdsl.explain.functions import is_spelt_as_a_log
from emdsl.explain.notation import Notation
from emdsl.explain.symbols import (
    GAP,
    Big,
    Fence,
    Fraction,
    Math,
    Name,
    Number,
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
    plain: list[Math] = []
    powers: list[Math] = []
    products: list[Math] = []
    divisors: list[Math] = []
    rest = []
    terms = Add.make_args(under_one_sum(log))
    for term in sorted(terms, key=lambda term: (not arrays(term, "param"), len(spelling(term)), spelling(term))):
        logs = [factor for factor in Mul.make_args(term) if _is_log(factor)]
        if isinstance(term, nodes.Over | nodes.Rows) and any(map(_is_log, sympy.preorder_traversal(term))):
            signs = [
                Big("∏", symbol.below)
                for symbol in show(term.func(term.args[0] ** 3, *term.args[1:]))
                if isinstance(symbol, Big)
            ]
            count = len(term.bound) if isinstance(term, nodes.Over) else 1
            products.append((*join([(sign,) for sign in signs[:count]], GAP), GAP, *exponential(show, term.args[0])))
        elif isinstance(term, nodes.Masked):
            powers.append(raised(_whole(exponential(show, term.args[1])), show(term.args[0])))
        elif len(logs) == 1:
            base = show(logs[0])[1:]  # without the word "log"
            base = base[1:] if base[0] == GAP else base
            power = term / logs[0]
            if isinstance(logs[0], Log | sympy.log) and power.is_Integer:
                argument = logs[0].args[0] ** abs(power)
                (plain if power > 0 else divisors).append(
                    fenced(show(argument)) if isinstance(argument, Add) else show(argument)
                )
            elif abs(power) == 1:
                (plain if power > 0 else divisors).append(_bare([base]))
            else:
                powers.append(raised(_whole(base), show(power)))
        elif term != 0:
            rest.append(term)
    tail = [applied(word("exp"), show(Add(*rest)))] if rest else []
    if divisors:
        top = [part for part in plain if not any(isinstance(s, Fraction) or s == Name("1", "bold") for s in part)]
        plain = [(Fraction(_bare(top), _bare(divisors)),), *(part for part in plain if part not in top)]
    products = [*map(fenced, products[:-1]), *products[-1:]]
    return join([*plain, *powers, *tail, *products], GAP) or (Number("1"),)


def _bare(factors: list[Math]) -> Math:
    """For one side of a fraction, where a single factor needs no brackets."""
    if (
        len(factors) == 1
        and isinstance(first := factors[0][0], Fence)
        and first.text in "(["
        and isinstance(factors[0][-1], Fence)
    ):
        return factors[0][1:-1]
    return join(factors, GAP) or (Number("1"),)


def _whole(base: Math) -> Math:
    is_closed = (
        len(base) == 1
        and not isinstance(base[0], Fraction)
        or fence_of(base[0])
        and sum(map(bool, map(fence_of, base))) >= 2
        and base[-1] == fence_of(base[-1])
    )
    return base if is_closed else fenced(base, "()")
