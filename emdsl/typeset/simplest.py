"""The shortest form of a derivative, in which y (1 - p) - (1 - y) p is y - p.

Each sum is factorised in a few ways, as a rational function of the functions in it, and the shortest result is kept.
"""

import math
from collections import Counter

import sympy
from sympy import Add, Expr, Mul, Pow, S

from emdsl.algebra.functions import Logistic
from emdsl.algebra.indices import arrays, rebuild, replaced, walk
from emdsl.algebra.nodes import Groups, Masked, Over, Rows
from emdsl.algebra.numbers import factors_of, shared_factors
from emdsl.algebra.symbols import Ref, remembered
from emdsl.typeset.forms import data_first, under_one_mask
from emdsl.typeset.formulas.arrangement import minus_signs, reading_order

WORTH_IT = 0.9  # of a sum's letters, which another form must stay below
MOST_PARTS, MOST_LETTERS = 12, 120  # of a sum that is factorised: its distinct parts, and all its letters
MOST_TERMS, HIGHEST_POWER = 200, 4  # that are multiplied out, as factorising takes ever longer with more


@remembered
def letters(expr: Expr) -> float:
    """Counts what a reader has to read. A number counts for half a letter, and a sign for nothing."""
    if expr.is_Atom:
        return 0.5 if expr.is_number else 1
    parts = [part for part in expr.args if part != -1 or isinstance(expr, Add)]
    return sum(map(letters, parts)) + (not isinstance(expr, Add | Mul | Pow))


@remembered
def simplest(expr: Expr) -> Expr:
    """Of logistic(z) and logistic(-z), either may be written by the other."""
    arguments = [node.args[0] for node in walk(expr) if isinstance(node, Logistic)]
    kept = {min(z, -z, key=minus_signs) for z in arguments if -z in arguments}
    ways = ({Logistic(-sign * z): 1 - Logistic(sign * z) for z in kept} for sign in (1, -1))
    return data_first(min((*(_shortened(replaced(expr, way)) for way in ways), _shortened(expr)), key=_letters_by_kind))


def _letters_by_kind(expr: Expr) -> float:
    """One function is easier to follow than two, and so is an argument with few minus signs."""
    return letters(expr) + sum(2 * letters(f) + 4 * minus_signs(f.args[0])[0] for f in expr.atoms(Logistic))


@remembered
def _shortened(expr: Expr) -> Expr:
    """Shortens each sum that stands in no function and no power."""
    if not isinstance(expr, Add | Mul | Over | Rows | Groups | Masked):
        return expr
    expr = rebuild(expr, map(_shortened, expr.args))
    if isinstance(expr, Masked):
        number, factors = factors_of(expr.args[1])
        return number * Masked(expr.args[0], Mul(*factors))
    if not isinstance(expr, Add):
        number, factors = factors_of(expr)
        return Mul(number, *factors)
    if sum(term.has(Masked) for term in expr.args) > 1:  # nothing may leave its mask, outside which it has no value
        joined = under_one_mask(expr)
        return Add(*map(_shortened, Add.make_args(joined))) if letters(joined) < letters(expr) else expr
    common = Mul(*shared_factors(expr.args))
    return _factorised(expr) if common.is_number else common * _factorised(Add(*(term / common for term in expr.args)))


def _nested(expr: Expr) -> Expr:
    """Takes the most frequent factor out of the terms that have it, in each bracket of a product."""
    if isinstance(expr, Mul | Pow):
        return expr.func(*map(_nested, expr.args))
    counts = Counter(f for term in Add.make_args(expr) for f in Mul.make_args(term) if not f.is_number)
    factor = max(counts, key=counts.__getitem__, default=S.One)
    if counts[factor] < 3:
        return expr
    terms = [term for term in expr.args if factor in Mul.make_args(term)]
    return upright(factor * Add(*(term / factor for term in terms))) + expr - Add(*terms)


def _factorised(terms: Expr) -> Expr:
    """Tries the sum as one product, and as a sum with one term for each product of the functions in it."""
    functions: dict[Expr, sympy.Symbol] = {}
    rational = _as_rational(terms, functions)
    if len(rational.free_symbols) > MOST_PARTS or letters(rational) > MOST_LETTERS or terms.has(sympy.Float):
        return terms
    if _expanded_terms(rational.as_numer_denom()[0]) > MOST_TERMS:
        return terms
    product = sympy.factor(rational)
    forms, symbols = [_nested(upright(product))], list(functions.values())
    if symbols and rational.is_polynomial(*symbols):
        *outside, inside = sorted(Mul.make_args(product), key=letters)
        by_weight = _grouped(Add.make_args(sympy.expand(inside)), symbols, is_by_functions=False)
        by_function = _grouped([upright(weight * sympy.factor(part)) for weight, part in by_weight.items()], symbols)
        forms.append(upright(Mul(*outside) * Add(*(function * part for function, part in by_function.items()))))
    shortest = min(forms, key=letters)
    in_full = shortest.xreplace({symbol: function for function, symbol in functions.items()})
    return in_full if letters(shortest) < WORTH_IT * letters(rational) and letters(in_full) < letters(terms) else terms


def _expanded_terms(polynomial: Expr) -> int:
    """Returns a bound on the number of terms once it is multiplied out."""
    if isinstance(polynomial, Pow):
        return _expanded_terms(polynomial.base) ** abs(int(polynomial.exp))
    return (sum if isinstance(polynomial, Add) else math.prod)(map(_expanded_terms, polynomial.args))


def _as_rational(expr: Expr, functions: dict[Expr, sympy.Symbol]) -> Expr:
    """Puts a symbol in place of each part that is neither an entry nor plain arithmetic."""
    if isinstance(expr, Ref) or expr.is_Rational:
        return expr
    if isinstance(expr, Add | Mul) or isinstance(expr, Pow) and expr.exp.is_Integer and abs(expr.exp) <= HIGHEST_POWER:
        return expr.func(*(_as_rational(part, functions) for part in expr.args))
    if isinstance(expr, sympy.exp) and minus_signs(-expr.args[0]) < minus_signs(expr.args[0]):
        return 1 / _as_rational(sympy.exp(-expr.args[0]), functions)
    return functions.setdefault(expr, sympy.Symbol(f"#function of a sum {len(functions)}"))


def _grouped(terms: list[Expr], symbols: list[sympy.Symbol], is_by_functions: bool = True) -> dict[Expr, Expr]:
    """Adds up the terms that agree in their factors with these symbols, or else in those without."""
    groups: dict[Expr, Expr] = {}
    for term in terms:
        number, rest = term.as_coeff_Mul()
        weight, functions = rest.as_independent(*symbols, as_Add=False)
        key, value = (functions, weight) if is_by_functions else (weight, functions)
        groups[key] = groups.get(key, S.Zero) + number * value
    return groups


def upright(product: Expr) -> Expr:
    """Turns each bracket so that it opens with a plus sign, as 1 - p and y - mu do."""
    factors = []
    for base, power in (factor.as_base_exp() for factor in Mul.make_args(product)):
        first = min(Add.make_args(base), key=lambda term: (not arrays(term, "data"), term != -1, reading_order(term)))
        is_backwards = isinstance(base, Add) and first.as_coeff_Mul()[0] < 0
        factors += [S.NegativeOne**power, (-base) ** power] if is_backwards else [base**power]
    return Mul(*factors)
