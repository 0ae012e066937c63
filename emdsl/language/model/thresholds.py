"""A density whose support moves with its arguments, as that of an extreme value or of a shifted log-normal does.

Its formula holds only where what stands under a log or a root is positive, and the density is zero elsewhere. Left
undefined there, it would force every class of a mixture to cover every row.
"""

from dataclasses import replace

import numpy as np
from sympy import Expr, Mul, Pow

from emdsl.algebra.evaluate import evaluate
from emdsl.algebra.functions import Log
from emdsl.algebra.identities import bounds, sign, tidy
from emdsl.algebra.indices import free, walk
from emdsl.algebra.nodes import Condition, Exceeds, Masked, Require
from emdsl.language.domains import Interval
from emdsl.language.laws import Density, Support
from emdsl.language.laws.grids import from_line

TRIED_ARGUMENTS = 60
TRIED_POINTS = np.linspace(-12, 12, 97)[:, None]  # on the line that is mapped to the declared support


def with_thresholds(law: Density) -> Density:
    """Returns the law with a density of zero beyond any threshold that these arguments can give it."""
    distribution = law.distribution
    if distribution.built_in:
        return law
    log_density, x = tidy(distribution.log_density), distribution.x.symbol
    bases = dict.fromkeys(node.args[0] for node in walk(log_density) if _needs_a_positive(node))
    doubtful = [base for base in bases if base.has(x) and not sign(base) and not free(base)]
    inside = Mul(*(Exceeds(base, 0) for base in doubtful if _changes_sign(base, law)))
    if inside == 1:
        return law
    return replace(law, distribution=replace(distribution, log_density=Require(inside) + Masked(inside, log_density)))


def is_jump(node: Expr) -> bool:
    """Tells a condition at which a density may jump from one of these thresholds, at which it has run out."""
    return isinstance(node, Condition) and not (isinstance(node, Exceeds) and node.args[1] == 0)


def _needs_a_positive(node: Expr) -> bool:
    return isinstance(node, Log) or isinstance(node, Pow) and not node.exp.is_integer


def _changes_sign(base: Expr, law: Density) -> bool:
    """Tells by trial whether the base changes sign within the declared support, for some possible arguments."""
    distribution, rng = law.distribution, np.random.default_rng(0)
    values = dict(distribution.consts)
    for formal, argument in law.arguments:
        (low, high), (least, most) = bounds(argument.body), (formal.domain or Support()).range
        low, high = max(low, least), min(high, most)
        drawn = Interval(low, high).constrain(rng.normal(size=TRIED_ARGUMENTS)) if low < high else low
        values[formal.symbol.array] = np.broadcast_to(drawn, TRIED_ARGUMENTS)
    support = distribution.support
    with np.errstate(all="ignore"):
        points = from_line(TRIED_POINTS, evaluate(support.low, values), evaluate(support.high, values))[0]
    table = evaluate(base, values | {distribution.x.symbol.array: np.floor(points) if support.whole else points})
    return bool(((table > 0).any(0) & (table < 0).any(0)).any())
