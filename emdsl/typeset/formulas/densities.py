"""Log-densities written as the densities that they are the logs of.

Each term of the log becomes one factor: log(a) - log(b) + x log(p) - m is written (a / b) p^x exp(-m).
"""

import sympy
from sympy import Add, Expr, Mul, S

from emdsl.algebra import nodes
from emdsl.algebra.functions import Log, Special
from emdsl.algebra.indices import arrays
from emdsl.algebra.length import spelling
from emdsl.algebra.symbols import ROW, Ref
from emdsl.typeset.forms import under_one_mask, under_one_sum
from emdsl.typeset.formulas.arrangement import is_sum, side_by_side, tight
from emdsl.typeset.formulas.functions import is_spelt_as_a_log
from emdsl.typeset.formulas.phrases import Show
from emdsl.typeset.formulas.summation import guarded_limit
from emdsl.typeset.formulas.symbols import (
    GAP,
    IN,
    ONE,
    Big,
    Branches,
    Fence,
    Fraction,
    Math,
    Name,
    Number,
    Radical,
    applied,
    bracketed,
    fenced,
    is_one_bracket,
    join,
    raised,
    subscripted,
    word,
)

KINDS = ("plain", "divisor", "power", "product")


def _is_log(factor: Expr) -> bool:
    if isinstance(factor, Special) and not factor.spelling:
        return _is_log(factor.written_out())
    return is_spelt_as_a_log(factor) or isinstance(factor, sympy.log | nodes.LogDet | nodes.LogSumExp | nodes.Require)


def exponential(show: Show, log: Expr) -> Math:
    """Writes exp(log): c log(a) becomes a^c, a sum of logs a product, and the rest stays inside exp."""
    factors, rest = {kind: list[Math]() for kind in KINDS}, []
    log = log.replace(Log, lambda argument: argument.args[0] if isinstance(argument, sympy.exp) else Log(argument))
    terms = Add.make_args(under_one_mask(under_one_sum(log)))
    under_root = [term for term in terms if isinstance(-2 * term, Log | sympy.log)]
    terms = tuple(term for term in terms if term not in under_root)
    for term in sorted(terms, key=lambda term: (_is_late(term), len(spelling(term)), spelling(term))):
        if kind_and_factor := _factor(show, term):
            kind, factor = kind_and_factor
            factors[kind].append(factor)
        elif term != 0:
            rest.append(term)
    roots = [(Radical(show(Mul(*((-2 * term).args[0] for term in under_root)))),)] if under_root else []
    if factors["divisor"] and not factors["plain"] and not roots and _is_flat(factors["power"][:1]):
        factors["plain"].append(factors["power"].pop(0))
    front, products = _quotient(factors["plain"], factors["divisor"] + roots), factors["product"]
    tail = applied(word("exp"), show(Add(*rest))) if rest else ()
    return join([*front, *factors["power"], tail, *map(fenced, products[:-1]), *products[-1:]], GAP) or ONE


def _is_flat(powers: list[Math]) -> bool:
    """Whether there is a power, and it can stand over a bar. A ratio of two letters in it would make a tower."""
    bottoms = (symbol.bottom for power in powers for symbol in power if isinstance(symbol, Fraction))
    return bool(powers) and all(isinstance(bottom[0], Number) for bottom in bottoms)


def _is_late(term: Expr) -> bool:
    """Whether a term has data and no parameter. Such factors are written last."""
    return bool(arrays(term, "data", "latent", "posterior")) and not arrays(term, "param")


def _factor(show: Show, term: Expr) -> tuple[str, Math] | None:
    """Returns the kind and the form of a term's exponential, if that can be written without exp."""
    if isinstance(term, nodes.Over | nodes.Rows) and any(map(_is_log, sympy.preorder_traversal(term))):
        return "product", _product(show, term)
    if isinstance(term, nodes.Masked):
        return "power", _where(show, *term.args)
    if isinstance(term, nodes.Pick):
        options = bracketed([exponential(show, option) for option in term.args[1:]])
        return "power", subscripted(options, show(term.args[0]))
    logs = list(filter(_is_log, Mul.make_args(term)))
    if len(logs) != 1:
        return None
    power = term / logs[0]
    if isinstance(logs[0], Log | sympy.log):
        if power == S.Half or logs[0].args[0].is_Rational and power.is_Rational and power.q > 1:
            return "plain", show(logs[0].args[0] ** power)
        base = show(logs[0].args[0] ** (abs(power) if power.is_Integer else 1))
    else:
        base = show(logs[0])[1:]  # without the word "log"
        base = base[1:] if base[0] == GAP else _bare([base]) if base[0] == Fence("(", True) else base
        if abs(power) != 1:
            return "power", raised(tight(base), show(power))
    if power.is_Integer:
        return "plain" if power > 0 else "divisor", fenced(base) if is_sum(base) else base
    return "power", raised(tight(base), show(power))


def _where(show: Show, test: Expr, log: Expr) -> Math:
    """Writes a factor that is 1 where the test fails. For a column of 0 and 1 that is a power."""
    for column, value in (test.args, test.args[::-1]) if isinstance(test, nodes.Delta) else ():
        if value in (0, 1) and _is_binary(show, column):
            return raised(tight(exponential(show, log)), show(column if value == 1 else 1 - column))
    return fenced((Branches(exponential(show, log), show.test(test), ONE),))


def _is_binary(show: Show, column: Expr) -> bool:
    events = [variable.censoring.event for variable in show.model.censored if variable.censoring]
    events += [variable.entry for variable in show.model.variables if variable.states == (0, 2)]
    return isinstance(column, Ref) and any(isinstance(event, Ref) and event.array == column.array for event in events)


def _product(show: Show, total: Expr) -> Math:
    body, signs = total.args[0], []
    if isinstance(total, nodes.Rows):
        signs.append(join([show(index) for index in (ROW, *total.args[1:])], IN))
    else:
        for index in total.bound:
            below, body = guarded_limit(show, under_one_mask(body), index)
            signs.append(below)
    return join([*((Big("∏", below),) for below in signs), exponential(show, body)], GAP)


def _quotient(factors: list[Math], divisors: list[Math]) -> list[Math]:
    """Returns the factors over the divisors. Fractions and indicators stay beside the bar."""
    if not divisors:
        return factors
    top = [part for part in factors if not any(isinstance(s, Branches) or s == Name("1", "bold") for s in part)]
    top = [part for part in top if len(part) > 1 or not isinstance(part[0], Fraction)]
    return [(Fraction(_bare(top), _bare(divisors)),), *(part for part in factors if part not in top)]


def _bare(factors: list[Math]) -> Math:
    """Writes one side of a fraction, where a single factor needs no brackets."""
    if len(factors) == 1 and is_one_bracket(only := factors[0]) and getattr(only[0], "text", "") in "([":
        return only[1:-1]
    return side_by_side(factors) or ONE
