"""A long sum of products, b1 x1 + b2 x2 + ..., as the dot product of two lists.

Its square then has one term and not one for each pair, and its code is one matrix product.
"""

from collections.abc import Sequence

from sympy import Expr

from emdsl.algebra.indices import all_indices
from emdsl.algebra.nodes import Pick
from emdsl.algebra.symbols import Index

LONG_SUM = 6  # terms. Shorter sums read better written out


def as_lists(lefts: Sequence[Expr], rights: Sequence[Expr], *beside: Expr) -> tuple[Expr, Expr, Index]:
    """Returns the two lists, and the index that runs along them, which the expressions `beside` do not use."""
    index = Index("p", len(lefts)).fresh(all_indices(*lefts, *rights, *beside))
    return Pick(index, *lefts), Pick(index, *rights), index
