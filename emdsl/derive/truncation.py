"""The rows that truncation hid, as missing data.

Before each row that was kept, some were drawn and hidden. With those the density has no denominator, and its log is
linear in a few sums over them.
"""

import math
from dataclasses import dataclass

import sympy
from sympy import Add, Expr, S

from emdsl.algebra.calculus import degree
from emdsl.algebra.functions import Finite, Log
from emdsl.algebra.identities import bounds, tidy
from emdsl.algebra.indices import arrays, summands
from emdsl.algebra.normal import LogNormalDensity
from emdsl.algebra.symbols import Array, Look, Ref
from emdsl.language.laws import Density, Tensor, Truncated

MOST_VALUES = 4  # of a count, whose hidden rows are counted value by value


@dataclass(frozen=True)
class HiddenSum:
    """The sum of a power of the hidden values. If a `value` is given, only those that equal it count."""

    entry: Ref
    power: int
    value: int | None
    coefficient: Expr  # in the log joint
    mean: Expr  # which may hold the earlier sums, for their means

    @property
    def meaning(self) -> str:
        sums = "their number", "their sum", "the sum of their squares"
        return sums[self.power] if self.value is None else f"the number of those that equal {self.value}"


def hidden_sums(law: Truncated, y: Ref) -> list[HiddenSum]:
    """Returns the sums for a count that lacks a few values, or for a normal; and none for any other law."""
    if arrays(law.lower, "latent") or arrays(law.upper, "latent") or not arrays(law.log_kept, "param"):
        return []
    return _by_value(law, y) if law.support.whole else _by_power(law, y)


def log_complete(law: Truncated, y: Ref, sums: list[HiddenSum]) -> Expr:
    """Returns the log-density of a row's value, together with those that were hidden before it."""
    hidden = (part.entry * term for part in sums for term in summands(tidy(part.coefficient)))
    return Add(law.inner.log_density(Tensor(y)), *hidden)


def _entry(y: Ref, letter: str, tag: str = "", low: float = 0) -> Ref:
    return Array(f"{letter}{tag}_{y.array.name}", "latent", low, look=Look(letter, tag and f"({tag})"))[y.indices]


def _has_formula(law: Density, y: Ref) -> bool:
    """Tells whether a whole count has one parameter, which is a factor of its argument and meets the count linearly."""
    factors = {f for _, value in law.arguments for f in sympy.Mul.make_args(value.body) if arrays(f, "param")}
    terms = (term for term in summands(tidy(law.log_density(Tensor(y)))) if arrays(term, "param"))
    return len(factors) == 1 and isinstance(factors.pop(), Ref) and all(degree(term, [y.array]) <= 1 for term in terms)


def _by_value(law: Truncated, y: Ref) -> list[HiddenSum]:
    if not _has_formula(law.inner, y):
        return []
    whole, kept, values = law.inner.support, law.support, list[int]()
    for end, limit, step in ((whole.low, kept.low, 1), (whole.high, kept.high, -1)):
        (first, same), (last, also) = bounds(end), bounds(limit)
        if end != limit and not ((first, last) == (same, also) and abs(last - first) <= MOST_VALUES):
            return []
        values += range(int(first), int(last), step) if end != limit else ()
    logs = {value: tidy(law.inner.log_density(Tensor(S(value)))) for value in sorted(values)}
    if len(logs) == 1:
        return [HiddenSum(_entry(y, "m"), 0, values[0], logs[values[0]], _exp(-law.log_kept) - 1)]
    return [HiddenSum(_entry(y, "m", str(v)), 0, v, log, _exp(log - law.log_kept)) for v, log in logs.items()]


def _exp(log: Expr) -> Expr:
    """Undoes the plain logs in a sum, and keeps the other terms in one exponent."""
    logs = [term for term in Add.make_args(log) if isinstance(term.as_coeff_Mul()[1], Log)]
    powers = (term.as_coeff_Mul()[1].args[0] ** term.as_coeff_Mul()[0] for term in logs)
    return sympy.Mul(*powers, sympy.exp(log - Add(*logs)))


def _by_power(law: Truncated, y: Ref) -> list[HiddenSum]:
    centre, scale = law.inner.centre(y), law.inner.scale(y)
    if centre is None or scale is None:
        return []
    count, values, squares = _entry(y, "m"), _entry(y, "t", low=-math.inf), _entry(y, "w")
    ends = [(end, side) for end, side in ((law.lower, -1), (law.upper, 1)) if not end.is_infinite]
    edges = {
        end: side * scale * sympy.exp(LogNormalDensity((end - centre) / scale) - law.log_kept) for end, side in ends
    }
    finite = {end: end if math.isfinite(sum(bounds(end))) else Finite(end) for end in edges}
    beyond = Add(*((centre + finite[end]) * edge for end, edge in edges.items()))
    at_zero = law.inner.log_density(Tensor(centre)) - centre**2 / (2 * scale**2)
    return [
        HiddenSum(count, 0, None, at_zero, (1 - _exp(law.log_kept)) * _exp(-law.log_kept)),
        HiddenSum(values, 1, None, centre / scale**2, centre * count + Add(*edges.values())),
        HiddenSum(squares, 2, None, -1 / (2 * scale**2), (centre**2 + scale**2) * count + beyond),
    ]
