"""Differences of logs that cancel when a parameter is large, each rewritten as one function.

    lgamma(y + r) - lgamma(r)    is   LogRising(r, y),  and for y = 2 simply log(r) + log(r + 1)
    r log(r) - r log(r + m)      is   -r Log1p(m / r)

This is done before a density is split into terms, while the two halves still stand in one sum.
"""

import itertools
import math
from collections.abc import Iterator

from sympy import Add, Expr, Mul

from emdsl.algebra.functions import Log, Log1p, LogGamma, LogRising
from emdsl.algebra.identities import log_of, sign
from emdsl.algebra.indices import arrays, rebuild
from emdsl.algebra.symbols import remembered

MAX_TERMS = 64  # of a product that is multiplied out in search of pairs
MAX_STEP = 8  # up to which a rising factorial is written as a product


@remembered
def paired(expr: Expr) -> Expr:
    node = expr if expr.is_Atom else rebuild(expr, map(paired, expr.args))
    return _paired_sum(node) if isinstance(node, Add) and _has_logs(node) else node


def _paired_sum(original: Add) -> Expr:
    current = Add(*_multiplied_out(original))
    changed = False
    while (better := next(_pairings(current), None)) is not None:
        current, changed = better, True
    return current if changed else original


def _pairings(expr: Expr) -> Iterator[Expr]:
    """Yields the sum with one pair of its terms joined, for each such pair."""
    terms = Add.make_args(expr)
    for term in terms:
        for log in Mul.make_args(term):
            if not isinstance(log, Log | LogGamma) or not arrays(log, "param") or arrays(log, "latent"):
                continue
            ways = _gamma_pairs if isinstance(log, LogGamma) else _log_pairs
            for partner, joined in ways(log.args[0], term / log, terms):
                yield expr - term - partner + joined


def _gamma_pairs(top: Expr, coefficient: Expr, terms: tuple[Expr, ...]) -> Iterator[tuple[Expr, Expr]]:
    for partner in terms:
        if not isinstance(log := -partner / coefficient, LogGamma):
            continue
        base, step = log.args[0], top - log.args[0]
        if arrays(step, "param", "latent") or step.could_extract_minus_sign() and not isinstance(step, Add):
            continue
        if step.is_Integer and step <= MAX_STEP:
            yield partner, Add(*(coefficient * log_of(base + i) for i in range(step)))
        elif _is_shorter(base, top):
            yield partner, coefficient * LogRising(base, step)


def _is_shorter(base: Expr, top: Expr) -> bool:
    """Tells whether `base` lacks the data by which the two arguments differ."""
    return len(arrays(base)) <= len(arrays(top))


def _log_pairs(whole: Expr, coefficient: Expr, terms: tuple[Expr, ...]) -> Iterator[tuple[Expr, Expr]]:
    """The rounding error of a log matters only where a parameter multiplies it."""
    if not isinstance(whole, Add) or not arrays(coefficient, "param"):
        return
    for part in whole.args:
        if arrays(part, "param") and sign(part) > 0:
            partners = [-coefficient * log for log in _multiplied_out(log_of(part))]
            if set(partners) <= set(terms):
                yield Add(*partners), coefficient * Log1p((whole - part) / part)


@remembered
def _has_logs(expr: Expr) -> bool:
    if isinstance(expr, Add | Mul):
        return any(map(_has_logs, expr.args))
    return isinstance(expr, Log | LogGamma) and bool(arrays(expr, "param"))


@remembered
def _multiplied_out(expr: Expr) -> tuple[Expr, ...]:
    """Returns the terms, with the brackets around and beside logs opened."""
    if isinstance(expr, Add):
        return tuple(part for term in expr.args for part in _multiplied_out(term))
    if isinstance(expr, Mul) and _has_logs(expr):
        choices = [_multiplied_out(factor) for factor in expr.args]
        if math.prod(map(len, choices)) <= MAX_TERMS:
            return tuple(itertools.starmap(Mul, itertools.product(*choices)))
    return (expr,)
