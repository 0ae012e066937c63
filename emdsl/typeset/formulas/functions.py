"""Named functions and conditions, as they are written on paper."""

import sympy
from sympy import Add, Expr

from emdsl.algebra import nodes
from emdsl.algebra.functions import Log, Log1p, LogGamma, Special, Spelling
from emdsl.algebra.indices import refs
from emdsl.algebra.tails import LogMass
from emdsl.language.model.ir import Model
from emdsl.typeset.forms import as_power
from emdsl.typeset.formulas.arrangement import tight
from emdsl.typeset.formulas.letters import GREEK
from emdsl.typeset.formulas.phrases import Probability, Product, Show, Summed
from emdsl.typeset.formulas.symbols import (
    DOTS,
    GAP,
    IN,
    Fraction,
    Mark,
    Math,
    Name,
    Number,
    Operator,
    Script,
    applied,
    bracketed,
    fenced,
    join,
    related,
    word,
)

RELATIONS: dict[type, str] = {nodes.Delta: "=", nodes.Differs: "≠", nodes.Exceeds: ">"}


def logarithm(show: Show, argument: Expr) -> Math:
    inner = show(argument)
    if isinstance(argument, sympy.exp) and isinstance(inner[0], Fraction):
        return (*word("log"), GAP, *fenced(inner, "[]"))
    is_one_symbol = len(inner) == 1 and not isinstance(inner[0], Fraction)
    is_bare = is_one_symbol or isinstance(argument, nodes.Condition | nodes.Over | Summed | Product | Probability)
    return (*word("log"), GAP, *inner) if is_bare else applied(word("log"), inner)


def function(show: Show, expr: Expr) -> Math:
    first = expr.args[0]
    match expr:
        case Log() | sympy.log() | nodes.Require():
            return logarithm(show, first)
        case Log1p():
            return applied(word("log"), (Number("1"), Operator("+"), *show(first)))
        case LogMass(spelling=Spelling()) if expr.by:
            by = join([(Name(GREEK.get(name, name), "upright"),) for name in expr.arguments_by], Mark(","))
            about = "the derivative by the argument or the two arguments of the distribution that its subscript names"
            sign = show.letters.glossed(Name("D", "upright"), about)
            return (Script(sign, by), GAP, *word("log"), GAP, *_spelt(show, expr))
        case Special(spelling=None):
            plain = expr.written_out()
            return fenced(show(plain)) if isinstance(plain, Add) and plain != first else show(plain)
        case Special(spelling=Spelling(is_log=True)):
            return (*word("log"), GAP, *_spelt(show, expr))
        case Special():
            return _spelt(show, expr)
        case sympy.exp() if (power := as_power(expr)) is not None:
            return show(power)
        case sympy.exp() if ratio := _ratio(show, first):
            return ratio
        case sympy.exp() if isinstance(normaliser := normaliser_of(expr), nodes.LogSumExp):
            return (Fraction(show(sympy.exp(first + normaliser)), show(under_the_log(normaliser))),)
    return applied(word(type(expr).__name__), *map(show, expr.args))


def _name_of(show: Show, spelling: Spelling) -> Math:
    """Returns a function's name. A letter gives way to the user's, who may have a parameter called psi."""
    letter = spelling.letter
    name = show.letters.symbol(letter, "function") if len(letter) == 1 else Name(letter, "upright")
    return (show.letters.glossed(name, spelling.about),)


def _spelt(show: Show, expr: Special) -> Math:
    """Writes a special function without any "log" before it."""
    assert expr.spelling
    if isinstance(expr, LogGamma) and _is_count(show.letters.model, expr.args[0] - 1):
        return (*tight(show(expr.args[0] - 1)), Mark("!"))
    if isinstance(expr, LogMass):
        return _mass(show, expr)
    name, arguments = _name_of(show, expr.spelling), expr.args[1:] if expr.spelling.order else expr.args
    if expr.spelling.order == "primes":
        name = (*name, *[Mark("′")] * int(expr.args[0]))
    elif expr.spelling.order:
        name = (Script(name[0], show(expr.args[0])),)
    return applied(name, *map(show, arguments))


def _mass(show: Show, expr: LogMass) -> Math:
    about = "the probability, under the named distribution, of a value above its first argument and up to its second"
    sign = show.letters.glossed(Name("Pr", "upright"), f"{about}. The distribution's own arguments follow")
    return applied((Script(sign, word(expr.law.name)),), *map(show, expr.args))


def _is_count(model: Model, expr: Expr) -> bool:
    """Whether an expression is a sum or a difference of counts, and of the numbers of trials that bound them."""
    laws = [(variable, law) for variable in model.variables for law in variable.branches]
    counted = [(variable.entry, *refs(law.support.high)) for variable, law in laws if law.support.whole]
    counts = {ref.array for entries in counted for ref in entries}
    bare = [term.as_coeff_Mul() for term in Add.make_args(expr) if not (term.is_Integer and term > 0)]
    return all(abs(number) == 1 and getattr(rest, "array", None) in counts for number, rest in bare)


def is_spelt_as_a_log(expr: Expr) -> bool:
    return isinstance(expr, Special) and bool(expr.spelling and expr.spelling.is_log)


def _ratio(show: Show, exponent: Expr) -> Math:
    """Writes exp(log Γ(a) - log Γ(b)) as Γ(a) / Γ(b), and exp(log Φ(x)) as Φ(x). Any other exponent gives ()."""
    plain = exponent.written_out() if isinstance(exponent, Special) and not exponent.spelling else exponent
    if isinstance(plain, Log) and isinstance(plain.args[0], sympy.exp):
        plain = plain.args[0].args[0]
    if isinstance(plain, nodes.LogDet):
        return show(plain)[2:]  # without the word "log"
    terms = sorted(Add.make_args(plain), key=lambda term: term.could_extract_minus_sign())
    logs = [term if at == 0 else -term for at, term in enumerate(terms)]
    if len(logs) > 2 or not all(is_spelt_as_a_log(log) and not isinstance(log, Log | Log1p) for log in logs):
        return ()
    top, *bottom = (_spelt(show, log) for log in logs)
    return (Fraction(top, *bottom),) if bottom else top


def condition(show: Show, expr: Expr) -> Math:
    if type(expr) in RELATIONS:
        return related(show(expr.args[0]), RELATIONS[type(expr)], show(expr.args[1]))
    if isinstance(expr, nodes.Seen):
        return (*show(expr.args[0]), GAP, *word("seen"))
    x, low, high, whole = expr.args
    if low.is_Float and 0 < low < 1e-300:
        return related(show(x), ">", (Number("0"),))
    if low == -sympy.oo and not whole:
        return related(show(x), "≤", show(high))
    if high == sympy.oo and not whole:
        return related(show(x), "≥", show(low))
    ends = [show(low), show(low + 1), DOTS] if high == sympy.oo else [show(low), show(high)]
    ends = [ends[0], DOTS, ends[1]] if whole and high not in (sympy.oo, low + 1) else ends
    return (*show(x), IN, *bracketed(ends, "{}" if whole else "[]"))


def normaliser_of(softmax: Expr) -> Expr | None:
    return next((-term for term in Add.make_args(softmax.args[0]) if isinstance(-term, nodes.LogSumExp)), None)


def under_the_log(log_sum: nodes.LogSumExp) -> Expr:
    (index,), body = log_sum.bound, log_sum.body
    if isinstance(body, nodes.Pick) and body.args[0] == index:
        return Add(*map(sympy.exp, body.args[1:]))
    return nodes.Over(sympy.exp(body), index)
