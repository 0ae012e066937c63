"""A formula that nobody would read to its end is cut short with dots."""

import itertools

from sympy import Add, Expr

from emdsl.algebra.indices import free
from emdsl.algebra.length import length
from emdsl.algebra.nodes import Node, Pick
from emdsl.algebra.symbols import ordered

LONGEST = 500  # parts of a formula that is printed whole, which is about a screenful
KEPT = 120  # parts of one that is not
SHORT = 6  # parts that take no more room than the dots would


class Omitted(Node):
    """Omitted(number, *indices): a part that is not printed. The number keeps two of them from cancelling."""


def abridged(expr: Expr) -> Expr:
    numbers = itertools.count()

    def dots(*parts: Expr) -> Expr:
        return Omitted(next(numbers), *ordered(index for part in parts for index in free(part)))

    def leading(items: tuple[Expr, ...], room: int) -> list[Expr]:
        kept = [cut(items[0], room)]
        for item in items[1:]:
            if sum(map(length, kept)) + length(item) > room:
                return [*kept, dots(*items[len(kept) :])]
            kept.append(item)
        return kept

    def cut(part: Expr, room: int) -> Expr:
        if length(part) <= max(room, SHORT):
            return part
        if room < SHORT:
            return dots(part)
        if isinstance(part, Add):
            return Add(*leading(part.args, room - 1))
        if isinstance(part, Pick):
            return Pick(part.args[0], *leading(part.args[1:], room - 1))
        share = (room - len(part.args)) // max(1, sum(length(arg) > SHORT for arg in part.args))
        return part.func(*(cut(arg, share) for arg in part.args))

    return cut(expr, KEPT) if length(expr) > LONGEST else expr
