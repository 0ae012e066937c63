"""The order of terms and factors on paper, and the brackets that they need."""

from collections.abc import Iterable

from sympy import Add, Expr, Mul, Pow

from emdsl.algebra import nodes
from emdsl.algebra.indices import arrays, free, refs
from emdsl.algebra.length import spelling
from emdsl.algebra.symbols import ROW, Index, Ref, ordered, remembered
from emdsl.typeset.formulas.symbols import (
    GAP,
    MINUS,
    Big,
    Fraction,
    Mark,
    Math,
    Name,
    Number,
    Operator,
    Radical,
    Script,
    depths,
    fenced,
    is_one_bracket,
)


def divides(factor: Expr) -> bool:
    return isinstance(factor, Pow) and bool(factor.exp.is_number and factor.exp < 0)


def is_linear(factor: Expr) -> bool:
    """Whether it can stand as a vector or a matrix."""
    if isinstance(factor, Add | Mul):
        return all(is_linear(part) or not free(part) or divides(part) for part in factor.args)
    if isinstance(factor, nodes.Over | nodes.Rows | nodes.Groups | nodes.Masked):
        return is_linear(factor.args[-1] if isinstance(factor, nodes.Masked) else factor.args[0])
    return (
        isinstance(factor, Ref | nodes.Inverse)
        or isinstance(factor, nodes.Delta)
        and not arrays(factor, "data", "latent")
    )


@remembered
def reading_order(term: Expr) -> tuple:
    """Data before parameters, as in x - mu; short terms before sums."""
    has_sum = term.has(nodes.Over, nodes.Rows, nodes.Groups, nodes.Form)
    is_column = isinstance(bare := term.as_coeff_Mul()[1], Ref) and bare.array.role == "data"
    text = spelling(bare)
    return has_sum, not is_column, not arrays(term, "param", "statistic"), len(refs(term)), len(text), text


@remembered
def place_in_product(factor: Expr) -> tuple:
    if isinstance(factor, Pow) and not isinstance(factor.base, Add):
        return (4 if factor.exp.free_symbols else place_in_product(factor.base)[0], len(refs(factor)), spelling(factor))
    if isinstance(factor, Ref):
        look = factor.array.look
        place = 6 if look and look.is_log else 2.5 if look and (look.expects is not None or look.accent) else None
        return (
            place or {"const": 0, "size": 0, "posterior": 1, "statistic": 1, "param": 2}.get(factor.array.role, 3),
            0,
            spelling(factor),
        )
    if isinstance(factor, nodes.Rows) and factor.args[0] == 1:
        return 1, 0, spelling(factor)
    kinds = [(nodes.Condition, 1.5), (nodes.Over | nodes.Rows | nodes.Groups, 8), (nodes.Form, 7), (Add | Pow, 5)]
    return (
        0
        if factor.is_number and factor.is_Atom
        else next((place for kind, place in kinds if isinstance(factor, kind)), 6),
        0,
        spelling(factor),
    )


def in_order_of_subscripts(indices: Iterable[Index], body: Expr) -> list[Index]:
    """For the signs of a sum: rows and groups first, and the others as the entry with the most subscripts has them."""
    longest = max(
        (ref.indices for ref in refs(body)), key=lambda places: (len(set(places) - {ROW}), str(places)), default=()
    )
    return sorted(ordered(indices), key=lambda i: (not i.is_unit, longest.index(i) if i in longest else len(longest)))


def is_sum(math: Math) -> bool:
    return any(isinstance(symbol, Operator) and not depth for symbol, depth in zip(math, depths(math)))


def tight(math: Math) -> Math:
    """Ready to take an exponent."""
    is_one_symbol = len(math) == 1 and not isinstance(math[0], Fraction | Radical)
    return math if is_one_symbol or is_one_bracket(math) else fenced(math, "()")


def side_by_side(parts: list[Math], is_open: bool = False) -> Math:
    """Factors side by side. One whose reach would be unclear is bracketed."""
    parts = [part for part in parts if part]

    def guarded(at: int, part: Math) -> Math:
        outermost = [symbol for symbol, depth in zip(part, depths(part)) if not depth]
        reaches_on = any(isinstance(s, Big) or s == Name("log", "upright") for s in outermost) and not (
            is_open and at == 0
        )
        unclear = is_sum(part) or at > 0 and part[0] == MINUS or reaches_on and at < len(parts) - 1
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
