"""Whether a censored law is one whose moments over a window are known, judged by the form of its log-density."""

import math
from dataclasses import dataclass

from emdsl.algebra.calculus import degree
from emdsl.algebra.functions import Log
from emdsl.algebra.identities import tidy
from emdsl.algebra.indices import holds
from emdsl.algebra.symbols import Array
from emdsl.language.laws import Density, Law

STATISTIC = Array("#statistic", "latent")[()]


@dataclass(frozen=True)
class Shape:
    """A log-density that is a polynomial in the value or in its log: of degree 2 if normal, and 1 if exponential."""

    degree: int
    is_log: bool


def shape_of(law: Law) -> Shape | None:
    """Returns the shape that all the law's branches have, if they have one."""
    shapes = {_shape(branch) for branch in law.branches}
    return shapes.pop() if len(shapes) == 1 and len({branch.support for branch in law.branches}) == 1 else None


def _shape(law: Law) -> Shape | None:
    if not isinstance(law, Density) or law.support.whole or law.support.high.is_finite is not False:
        return None
    x, log_density, low = law.distribution.x.symbol, tidy(law.distribution.log_density), law.support.low
    for is_log, start in ((False, -math.inf), (True, 0)):
        polynomial = log_density.xreplace({Log(x) if is_log else x: STATISTIC})
        wanted = 2 if low == start else 1
        if not holds(polynomial, x.array) and degree(polynomial, [STATISTIC.array]) == wanted:
            return Shape(wanted, is_log)
    return None
