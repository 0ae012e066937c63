"""How a value is recorded: as it is, or only as lying in a window."""

from dataclasses import dataclass, field

import sympy
from sympy import Add, Expr, Mul, S

from emdsl.algebra.nodes import Delta, Differs, Exceeds, Inside, Masked
from emdsl.algebra.symbols import ROW, Array
from emdsl.errors import Span
from emdsl.language.laws import Law, Tensor, Window


@dataclass(frozen=True, kw_only=True)
class Censoring:
    span: Span = field(compare=False)
    event: Expr = S.One  # where it is 0, the value is only known to be exceeded
    lower: Expr = -sympy.oo
    upper: Expr = sympy.oo
    is_interval: bool = False
    ends: tuple[Array, ...] = ()  # of each row's interval, once the variable has a name

    @property
    def limits(self) -> Expr:
        return sympy.Tuple(self.lower, self.upper)

    @property
    def _events(self) -> tuple[Expr, Expr]:
        """The condition that there was an event, and the condition that there was none."""
        if isinstance(self.event, Delta | Differs):
            return self.event, (Differs if isinstance(self.event, Delta) else Delta)(*self.event.args)
        shift, rest = self.event.as_coeff_Add()  # 1 - censored is 1 where censored is 0
        sign = -1 if rest.could_extract_minus_sign() else 1
        return Delta(sign * rest, sign * (1 - shift)), Delta(sign * rest, -sign * shift)

    def is_exact(self, y: Expr) -> Expr:
        if self.ends:
            return Delta(*(end[ROW] for end in self.ends))
        is_above = S.One if self.lower == -sympy.oo else Exceeds(y, self.lower)
        is_below = S.One if self.upper == sympy.oo else Exceeds(self.upper, y)
        return Mul(self._events[0], is_above, is_below)

    def windows(self, y: Expr) -> dict[Expr, Window]:
        """Returns each window, under the condition for a row to have it."""
        if self.ends:
            low, high = (end[ROW] for end in self.ends)
            return {Exceeds(high, low): Window(low, high)}
        had_event, had_none = self._events
        by_condition = {had_none: Window(low=y, is_inside=True)} if had_none != 0 else {}
        if self.lower != -sympy.oo:
            by_condition[had_event * Inside(y, -sympy.oo, self.lower, 0)] = Window(high=self.lower)
        if self.upper != sympy.oo:
            by_condition[had_event * Inside(y, self.upper, sympy.oo, 0)] = Window(low=self.upper, is_closed=True)
        return by_condition

    def log_likelihood(self, law: Law, y: Expr) -> Expr:
        """Returns the log-likelihood of what was recorded."""
        masses = (Masked(test, law.log_mass(window)) for test, window in self.windows(y).items())
        return Add(Masked(self.is_exact(y), law.log_density(Tensor(y))), *masses)
