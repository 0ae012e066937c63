"""What stands in front of a product or a sum: its number, and the factors that its terms share."""

from collections.abc import Iterable

import sympy
from sympy import Add, Expr, Mul, Pow

from emdsl.algebra.length import in_order
from emdsl.algebra.symbols import remembered


@remembered
def factors_of(product: Expr) -> tuple[Expr, tuple[Expr, ...]]:
    """Returns a product's number and its other factors, undoing sympy's turning of 2 (x - mu) into 2 x - 2 mu."""
    number, rest = product.as_coeff_Mul()
    factors = []
    for factor in in_order(rest, Mul) if rest != 1 else ():
        base, power = factor.as_base_exp()
        if isinstance(base, Add) and power.is_Integer:
            shared, base = common_number(base)
            number *= shared**power
        factors.append(Pow(base, power) if isinstance(base, Add) else factor)
    return number, tuple(factors)


def shared_factors(terms: Iterable[Expr]) -> set[Expr]:
    return set.intersection(*(set(Mul.make_args(term)) for term in terms))


def common_number(terms: Add) -> tuple[Expr, Expr]:
    """Returns the number that all the terms share, up to their signs, and the sum without it."""
    numbers = [term.as_coeff_Mul()[0] for term in terms.args]
    shared = abs(numbers[0]) if len(set(map(abs, numbers))) == 1 else sympy.S.One
    shared = -shared if all(number < 0 for number in numbers) else shared
    return shared, terms if shared == 1 else Add(*(term / shared for term in terms.args))
