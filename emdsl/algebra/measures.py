"""A scalar law as formulas in placeholders, and the function that gives its probability of any interval."""

import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import sympy
from sympy import Add, Expr, Mul, S

from emdsl.algebra.calculus import derivative
from emdsl.algebra.evaluate import Values, evaluate
from emdsl.algebra.functions import Kink, Log, Log1m, Log1mExp, LogAddExp, LogTail, Numerics, Spelling
from emdsl.algebra.identities import sign, tidy
from emdsl.algebra.indices import arrays, children, free, rebuild, rename, walk
from emdsl.algebra.nodes import Differs, LogSumExp, Masked, Over, Require
from emdsl.algebra.precision import mp
from emdsl.algebra.stability import stable
from emdsl.algebra.symbols import Ref, remembered
from emdsl.algebra.tails import Incomplete, LogMass
from emdsl.numerics.intervals import By, Measure

# The logs of tails, below which a formula is given up for an integral of the density.
NEAR_UNDERFLOW = -650.0
CANCELLED = round(math.log(1e-4), 1)  # where the formula is a difference of numbers near one


@dataclass(frozen=True, kw_only=True)
class Formulas:
    name: str
    x: Ref
    arguments: tuple[Ref, ...]
    support: tuple[Expr, Expr]
    is_whole: bool
    log_density: Expr
    cdf: Expr | None

    @property
    def tails(self) -> tuple[Expr, ...]:
        """The logs of P(Y <= x) and of P(Y > x)."""
        return () if self.cdf is None else (tidy(Log(self.cdf)), tidy(Log(1 - self.cdf)))

    @property
    def floors(self) -> tuple[float, ...]:
        return tuple(map(self._floor, self.tails))

    def _floor(self, tail: Expr) -> float:
        if not self._keeps_digits(tail):
            return CANCELLED
        logs = (node for node in walk(stable(tail)) if node.has(self.x) and node != Log(self.x))
        return NEAR_UNDERFLOW if any(isinstance(node, Log | Log1mExp | Incomplete) for node in logs) else -math.inf

    def _keeps_digits(self, tail: Expr) -> bool:
        def cancels(node: Expr) -> bool:
            if isinstance(node, Log):
                return any(isinstance(part, Add) and min(map(sign, part.args)) < 1 for part in walk(node.args[0]))
            return isinstance(node, Log1m) or isinstance(node, Log1mExp) and node.has(LogTail)

        return not any(cancels(node) for node in walk(stable(tail)) if node.has(self.x))

    def plain_tail(self, *, is_upper: bool) -> Expr | None:
        """Returns the log of a tail, if its formula holds however far out and so can stand in a log-likelihood."""
        tail = self.tails[is_upper] if self.tails and not self.log_density.has(Require) else None
        return tail if tail is not None and self._keeps_digits(tail) and not tail.has(Incomplete) else None

    def differentiated(self, expr: Expr, by: By) -> Expr:
        for at in by:
            expr = derivative(expr, [self.arguments[at].array], lambda ref: S.One)
        return expr

    def logs(self, wanted: Collection[By]) -> list[dict[By, Expr]]:
        """Returns these derivatives of the log-density and of each tail's log, and the lower ones that they need."""
        every = sorted({(), *wanted, *((at,) for by in wanted for at in by)}, key=lambda by: (len(by), by))
        logs = (stable(log) for log in (tidy(self.log_density), *self.tails))
        # The parabola that stands in for a corner has no finite integral.
        return [{by: self.differentiated(log, by).replace(Kink, lambda x: S.Zero) for by in every} for log in logs]

    def difference(self, by: By, low: Expr, high: Expr, *arguments: Expr) -> Expr:
        """Returns the log of an interval's probability as it is on paper."""
        assert self.cdf is not None
        upper, lower = (
            S(int(end == sympy.oo)) if end.is_infinite else self.cdf.xreplace({self.x: end}) for end in (high, low)
        )
        return self.differentiated(Log(upper - lower), by).xreplace(dict(zip(self.arguments, arguments)))

    def log_mass(self, by: By = ()) -> type[LogMass]:
        return _log_mass(self, by)

    def measure(self, by: By = ()) -> Measure:
        """Returns the measure for the interpreter. A module has its own, whose formulas are printed."""
        return _measure(self, by)


def in_numbers(expr: Expr, consts: Values) -> Expr:
    """Writes out each sum over an index, and puts each const's number in its place."""

    def spelt(node: Expr) -> Expr:
        if not free(node) and arrays(node) and arrays(node) == arrays(node, "const"):
            number = float(evaluate(node, consts))
            return sympy.Rational(repr(number)) if math.isfinite(number) else S(number)
        if not isinstance(node, Over | LogSumExp):
            return rebuild(node, map(spelt, children(node)))
        places = itertools.product(*(range(1, int(evaluate(index.size, consts)) + 1) for index in node.bound))
        terms = [spelt(rename(node.body, dict(zip(node.bound, place)))) for place in places]
        return Add(*terms) if isinstance(node, Over) else LogAddExp(*terms)

    return spelt(expr)


@remembered
def _measure(law: Formulas, by: By) -> Measure:
    def function(expr: Expr, *symbols: Ref) -> Callable[..., np.ndarray]:
        return lambda *values: evaluate(expr, {symbol.array: value for symbol, value in zip(symbols, values)})

    formulas = law.logs([by])
    formulas[0][()] = Add(*map(_unless_unused, Add.make_args(formulas[0][()])))
    density, *tails = ({order: function(e, law.x, *law.arguments) for order, e in logs.items()} for logs in formulas)
    return Measure(
        support=lambda *values: tuple(function(end, *law.arguments)(*values) for end in law.support),
        is_whole=law.is_whole,
        density=density,
        tails=tuple(tails),
        floors=law.floors,
    )


def _unless_unused(term: Expr) -> Expr:
    """Makes 0 log 0 zero, as a probability of 0 or 1 needs it."""
    count = Mul(*(factor for factor in Mul.make_args(term) if not isinstance(factor, Log | Log1m)))
    return term if count == term or count.is_number else Masked(Differs(count, 0), term)


def _value(law: Formulas, by: By, *arguments: np.ndarray) -> np.ndarray:
    return law.measure(by).log_mass(by, *arguments)


@cache
def _log_mass(law: Formulas, by: By) -> type[LogMass]:
    value = partial(_value, law, by)
    has_short_formula = law.cdf is not None and not law.is_whole and not law.cdf.has(Incomplete)
    members = {
        "law": law,
        "by": by,
        "numerics": Numerics(value, lambda *arguments: mp.mpf(float(value(*np.array(arguments, float))))),
        "spelling": None if has_short_formula else Spelling("Pr", is_log=not by),
    }
    return type(("LogMass", "MassSlope", "MassCurvature")[len(by)] + "".join(map(str, by)), (LogMass,), members)
