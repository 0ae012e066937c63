"""What a rational function would be if it were multiplied out, found without doing so."""

import math
import random
from collections.abc import Callable, Iterable
from functools import cache, reduce
from typing import Any

import sympy
from sympy import Add, Expr, Mul, Pow, S
from sympy.core.exprtools import decompose_power

from emdsl.algebra.indices import arrays, walk
from emdsl.algebra.symbols import remembered

MAX_POWERS = 40  # different powers of the variable, in a numerator or a denominator
PRIME = 2**61 - 1  # so large that random numbers below it satisfy no equation by chance
HUGE = 10**9  # counts stop here


class TooLarge(Exception):
    pass


@remembered
def expanded_terms(expr: Expr) -> int:
    """Returns a bound on the terms that multiplying out gives, before fractions are put over one denominator."""
    if isinstance(expr, Add):
        return min(HUGE, sum(map(expanded_terms, expr.args)))
    if isinstance(expr, Mul):
        return min(HUGE, math.prod(map(expanded_terms, expr.args)))
    if isinstance(expr, Pow) and expr.exp.is_Integer:
        terms, power = expanded_terms(expr.base), min(abs(int(expr.exp)), 1000)
        return min(HUGE, math.comb(terms + power - 1, power))
    return 1


@remembered
def total_degree(expr: Expr, roles: tuple[str, ...]) -> int:
    """Returns the degree in the arrays of these roles. A function of them is one variable, a divisor a factor."""
    if isinstance(expr, Add):
        return max(total_degree(term, roles) for term in expr.args)
    if isinstance(expr, Mul):
        return sum(total_degree(factor, roles) for factor in expr.args)
    if isinstance(expr, Pow) and expr.exp.is_Integer:
        return abs(int(expr.exp)) * total_degree(expr.base, roles)
    return 1 if arrays(expr, *roles) else 0


def collected(rational: Expr, unknowns: set[Expr], stand_in: Callable[[Expr], Expr]) -> Expr:
    """Returns a sum of functions of the unknowns, each times `stand_in(coefficient)`, which is not multiplied out."""

    def whole(expr: Expr) -> Expr:
        return Add(*(stand_in(coefficient) * function for function, coefficient in parts(expr).items()))

    @cache
    def parts(expr: Expr) -> dict[Expr, Expr]:
        if unknowns.isdisjoint(walk(expr)):
            return {S.One: expr}
        if isinstance(expr, Add):
            return _added(pair for term in expr.args for pair in parts(term).items())
        if isinstance(expr, Mul):
            return reduce(_product, map(parts, expr.args))
        if isinstance(expr, Pow) and isinstance(expr.base, Add) and expr.exp.is_Integer:
            if expr.exp > 0:
                return reduce(_product, [parts(expr.base)] * int(expr.exp))
            return {whole(expr.base) ** expr.exp: S.One}
        return {expr: S.One}

    return whole(rational)


def _added(pairs: Iterable[tuple[Expr, Expr]]) -> dict[Expr, Expr]:
    sums: dict[Expr, list[Expr]] = {}
    for function, coefficient in pairs:
        sums.setdefault(function, []).append(coefficient)
    if len(sums) > MAX_POWERS:
        raise TooLarge
    return {function: Add(*coefficients) for function, coefficients in sums.items()}


def _product(left: dict[Expr, Expr], right: dict[Expr, Expr]) -> dict[Expr, Expr]:
    return _added((f * g, a * b) for f, a in left.items() for g, b in right.items())


@remembered
def numerator_in(rational: Expr, t: sympy.Symbol) -> list[int]:
    """Returns the powers of t, rising, in the numerator in lowest terms and with no factor twice.

    All else is given a random value, which leaves a polynomial in one variable.
    """
    ring, variable = _ring(t)
    rng = random.Random(0)

    def checked(top: Any, bottom: Any) -> tuple[Any, Any]:
        if max(len(top), len(bottom)) > MAX_POWERS or not bottom:
            raise TooLarge
        return top, bottom

    @cache
    def fraction(expr: Expr) -> tuple[Any, Any]:
        if expr == t:
            return variable, ring.one
        if expr.is_Rational:
            return ring(expr.p), ring(expr.q)
        base, power = decompose_power(expr)  # exp(-3 u) is a power of exp(u)
        if power != 1:
            top, bottom = fraction(base) if power > 0 else fraction(base)[::-1]
            power = abs(power)
            if power > MAX_POWERS and max(len(top), len(bottom)) > 1:
                raise TooLarge
            return checked(_power(top, power), _power(bottom, power))
        if not isinstance(expr, Add | Mul):
            return ring(rng.randrange(1, PRIME)), ring.one
        (top, bottom), *rest = map(fraction, expr.args)
        for above, below in rest:
            if isinstance(expr, Mul):
                top, bottom = checked(top * above, bottom * below)
            else:
                shared = _gcd(bottom, below)
                top, bottom = checked(top * (below // shared) + above * (bottom // shared), bottom * (below // shared))
        return top, bottom

    top, bottom = fraction(rational)
    if not top:
        return []
    top //= _gcd(top, bottom)
    top //= _gcd(top, top.diff(variable))
    return sorted(power for (power,) in top)


@remembered
def _ring(t: sympy.Symbol) -> tuple[Any, Any]:
    return sympy.ring([t], sympy.GF(PRIME))


def _power(polynomial: Any, exponent: int) -> Any:
    return math.prod([polynomial] * exponent) if len(polynomial) > 1 else polynomial**exponent


def _gcd(a: Any, b: Any) -> Any:
    while b:
        a, b = b, a % b
        if len(b) > MAX_POWERS:
            raise TooLarge
    return a.monic()
