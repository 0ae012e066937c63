"""The order of terms and factors on paper, and the brackets that they need."""

from collections.abc import Iterable

from sympy import Add, Expr, Mul, Pow, exp

from emdsl.algebra import nodes
from emdsl.algebra.functions import Log
from emdsl.algebra.indices import arrays, free, refs
from emdsl.algebra.length import spelling
from emdsl.algebra.numbers import factors_of
from emdsl.algebra.symbols import ROW, Index, Look, Ref, ordered, remembered
from emdsl.typeset.formulas.symbols import (
    GAP,
    MINUS,
    Big,
    Branches,
    Fraction,
    Mark,
    Math,
    Name,
    Number,
    Operator,
    Radical,
    Script,
    fenced,
    is_one_bracket,
    outermost,
)

PLACES_BY_ROLE = {"const": 0, "size": 0, "posterior": 1, "statistic": 1, "param": 2}


def divides(factor: Expr) -> bool:
    return isinstance(factor, Pow) and bool(factor.exp.is_number and factor.exp < 0)


def is_negative(term: Expr) -> bool:
    return bool(factors_of(term)[0] < 0)


def is_linear(factor: Expr) -> bool:
    """Whether a factor can stand as a vector or a matrix."""
    if isinstance(factor, Add | Mul):
        return all(is_linear(part) or not free(part) or divides(part) for part in factor.args)
    if isinstance(factor, nodes.Over | nodes.Rows | nodes.Groups | nodes.Masked):
        return is_linear(factor.args[-1] if isinstance(factor, nodes.Masked) else factor.args[0])
    if isinstance(factor, nodes.Delta):
        return not arrays(factor, "data", "latent")
    return isinstance(factor, Ref | nodes.Inverse)


@remembered
def reading_order(term: Expr) -> tuple:
    """Returns a key that sorts terms: data before parameters, as in x - mu, and short terms before sums."""
    has_sum = term.has(nodes.Over, nodes.Rows, nodes.Groups, nodes.Form)
    is_column = isinstance(bare := term.as_coeff_Mul()[1], Ref) and bare.array.role == "data"
    text = spelling(bare)
    return has_sum, not is_column, not arrays(term, "param", "statistic"), len(refs(term)), len(text), text


def minus_signs(expr: Expr) -> tuple[int, int, int, str]:
    """Returns a key by which an expression or its negative comes first, whichever is more natural."""
    negative = [term for term in Add.make_args(expr) if term.as_coeff_Mul()[0] < 0]
    latents = [a for a in arrays(Add(*negative)) if a.role == "latent" or a.name.startswith("#at ")]
    return len(negative), len(latents), len(arrays(Add(*negative), "param")), spelling(expr)


@remembered
def place_in_product(factor: Expr) -> tuple:
    """Returns a key that sorts factors: numbers, weights, indicators, parameters, data, brackets, functions, sums."""
    is_power = isinstance(factor, Pow) and not isinstance(factor.base, Add)
    return _place(factor), len(refs(factor)) if is_power else 0, spelling(factor)


def _place(factor: Expr) -> float:
    if isinstance(factor, Pow) and not isinstance(factor.base, Add):
        return 4 if factor.exp.free_symbols else _place(factor.base)
    if isinstance(factor, Ref):
        look = factor.array.look or Look()
        if look.is_log:
            return 6
        if factor.array.name.startswith("#shorthand"):  # it stands where its formula would
            return 4.5
        return 2.5 if look.expects is not None or look.accent else PLACES_BY_ROLE.get(factor.array.role, 3)
    if isinstance(factor, nodes.Rows) and factor.args[0] == 1:
        return 1
    if factor.is_number and factor.is_Atom:
        return 0
    if isinstance(factor, exp) and any(isinstance(part, Log) for part in Mul.make_args(factor.args[0])):
        return 5.5  # it is written as a power
    kinds = [(nodes.Condition, 1.5), (nodes.Over | nodes.Rows | nodes.Groups, 8), (nodes.Form, 7), (Add | Pow, 5)]
    return next((place for kind, place in kinds if isinstance(factor, kind)), 6)


def in_order_of_subscripts(indices: Iterable[Index], body: Expr) -> list[Index]:
    """Orders the indices of a sum: rows and groups first, then as in the entry with the most subscripts."""
    subscripts = (ref.indices for ref in refs(body))
    longest = max(subscripts, key=lambda places: (len(set(places) - {ROW}), str(places)), default=())
    return sorted(ordered(indices), key=lambda i: (not i.is_unit, longest.index(i) if i in longest else len(longest)))


def is_sum(math: Math) -> bool:
    return any(isinstance(symbol, Operator) for symbol in outermost(math))


def tight(math: Math) -> Math:
    """Returns the formula ready to take an exponent, in brackets if it needs them."""
    is_one_symbol = len(math) == 1 and not isinstance(math[0], Fraction | Radical)
    return math if is_one_symbol or is_one_bracket(math) else fenced(math, "()")


def side_by_side(parts: list[Math], is_open: bool = False) -> Math:
    """Writes a product, with brackets around each factor whose reach would be unclear."""
    parts = [part for part in parts if part]

    def guarded(at: int, part: Math) -> Math:
        reaches_on = any(isinstance(s, Big | Branches) or s == Name("log", "upright") for s in outermost(part))
        takes_the_next = reaches_on and at < len(parts) - 1 and not (is_open and at == 0)
        unclear = is_sum(part) or at > 0 and part[0] == MINUS or takes_the_next
        return fenced(part) if unclear and len(parts) > 1 else part

    row: Math = ()
    for at, part in enumerate(parts):
        factor = guarded(at, part)
        # Print drops the gap between two numbers, and 3 2^t would read as 32^t.
        between = (Mark("·"),) if row and isinstance(row[-1], Number) and _opens_with_a_digit(factor) else (GAP,)
        row += between + factor if row else factor
    return row


def _opens_with_a_digit(math: Math) -> bool:
    return isinstance(math[0].base if isinstance(math[0], Script) else math[0], Number)
