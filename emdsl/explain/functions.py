"""Named functions and conditions, as they are written on paper."""

from dataclasses import replace
from typing import Protocol

import sympy
from sympy import Add, Expr

from emdsl.algebra import nodes
from emdsl.explain.letters import Letters
from emdsl.explain.symbols import (
    COMMA,
    GAP,
    Fraction,
    Mark,
    Math,
    Name,
    Number,
    Operator,
    Script,
    applied,
    fenced,
    join,
    related,
    word,
)

NAMED = {sympy.sin: "sin", sympy.cos: "cos", sympy.atan2: "atan2", nodes.Logistic: "logistic", nodes.Sign: "sign"}


class Show(Protocol):
    letters: Letters

    def __call__(self, expr: Expr) -> Math: ...


def logarithm(show: Show, argument: Expr) -> Math:
    inner = show(argument)
    is_bare = (
        len(inner) == 1 and not isinstance(inner[0], Fraction) or isinstance(argument, nodes.Condition | nodes.Over)
    )
    return (*word("log"), GAP, *inner) if is_bare else applied(word("log"), inner)


def function(show: Show, expr: Expr) -> Math:
    first, last = expr.args[0], expr.args[-1]
    match expr:
        case nodes.Log() | sympy.log() | nodes.Require():
            return logarithm(show, first)
        case nodes.Log1p():
            return applied(word("log"), (Number("1"), Operator("+"), *show(first)))
        case nodes.Softplus():
            return applied(word("log"), (Number("1"), Operator("+"), *show(sympy.exp(first))))
        case nodes.LogGamma():
            return (*word("log"), GAP, *applied(word("Γ"), show(first)))
        case nodes.LogRising():
            return (*word("log"), GAP, *fenced(_rising(show, expr), "[]"))
        case nodes.Polygamma():
            return applied((replace(show.letters.own("ψ"), style="italic"), *[Mark("′")] * int(first)), show(last))
        case nodes.PolygammaStep():
            return fenced(show(nodes.Polygamma(first, expr.args[1] + last) - nodes.Polygamma(first, expr.args[1])))
        case nodes.LogBessel():
            return (*word("log"), GAP, *applied((Script(Name("I"), show(first)),), show(last)))
        case sympy.exp() if len(first.args) == 2 and all(isinstance(_unsigned(t), nodes.LogBessel) for t in first.args):
            top, bottom = (
                show(_unsigned(t))[2:] for t in sorted(first.args, key=lambda t: t.could_extract_minus_sign())
            )
            return (Fraction(top, bottom),)
        case sympy.exp() if isinstance(normaliser := normaliser_of(expr), nodes.LogSumExp):
            return (Fraction(show(sympy.exp(first + normaliser)), show(under_the_log(normaliser))),)
    return applied(word(NAMED.get(type(expr), "exp")), *map(show, expr.args))


def _rising(show: Show, expr: Expr) -> Math:
    start, step = expr.args
    return (Fraction(applied(word("Γ"), show(start + step)), applied(word("Γ"), show(start))),)


def condition(show: Show, expr: Expr) -> Math:
    if isinstance(expr, nodes.Delta | nodes.Differs):
        return related(show(expr.args[0]), "=" if isinstance(expr, nodes.Delta) else "≠", show(expr.args[1]))
    if isinstance(expr, nodes.Seen):
        return (*show(expr.args[0]), GAP, *word("seen"))
    x, low, high, whole = expr.args
    if low.is_Float and 0 < low < 1e-300:
        return (*show(x), Operator(">"), Number("0"))
    ends = [show(low), (Mark("…"),), show(high) if high != sympy.oo else ()] if whole else [show(low), show(high)]
    return (*show(x), Operator("∈"), *fenced(join(ends, COMMA), "{}" if whole else "[]"))


def _unsigned(term: Expr) -> Expr:
    return -term if term.could_extract_minus_sign() else term


def normaliser_of(softmax: Expr) -> Expr | None:
    return next((-term for term in Add.make_args(softmax.args[0]) if isinstance(-term, nodes.LogSumExp)), None)


def under_the_log(log_sum: nodes.LogSumExp) -> Expr:
    (index,), body = log_sum.bound, log_sum.body
    if isinstance(body, nodes.Pick) and body.args[0] == index:
        return Add(*map(sympy.exp, body.args[1:]))
    return nodes.Over(sympy.exp(body), index)
