"""The M-step's updates as equations, and the order in which to tell them.

The code finds slopes first and intercepts from them. On paper the intercept comes first, as a formula in the slopes,
and is then put into their equations. Both lead to the same values.
"""

from functools import cached_property

from sympy import Expr

from emdsl.algebra import nodes
from emdsl.algebra.indices import arrays, holds
from emdsl.algebra.symbols import Array, Index, Ref
from emdsl.derive import updates
from emdsl.derive.definitions import Definition
from emdsl.derive.derivation import Derivation
from emdsl.derive.updates import Formula, Intercept, System, Update
from emdsl.explain import forms
from emdsl.explain.equations import Equation, equal
from emdsl.explain.sums import Sums
from emdsl.explain.terms import Expectation
from emdsl.explain.typesetting.phrases import Slope

MANY_EQUATIONS, FIRST_FEW = 8, 3  # of a larger system, only the first few are printed


def axes_of(update: Formula) -> tuple[Index, ...]:
    """Those along which it finds a vector or a matrix at once."""
    last = update.target.indices[-1:]
    if isinstance(update, updates.Covariance):
        return update.target.indices[-2:]
    if isinstance(update, updates.Linear):
        return (update.axis,)
    return last if isinstance(update, Intercept) and update.terms.has(nodes.Form) and isinstance(last[0], Index) else ()


class Updates:
    def __init__(self, derivation: Derivation, sums: Sums, q: Expectation | None = None) -> None:
        """Without `q`, derivatives stay in terms of the sums."""
        self.model, self.order, self.sums, self.q = derivation.model, derivation.updates, sums, q
        self.intercepts = [update for update in self.order if isinstance(update, Intercept)]

    @cached_property
    def in_order_of_telling(self) -> list[Update]:
        """Each after those that are put into its equations."""
        told: list[Update] = []

        def tell(update: Update) -> None:
            if update not in told:
                for earlier in self.profiled(update):
                    tell(earlier)
                told.append(update)

        for update in sorted(self.order, key=lambda own: not isinstance(own, updates.Proportions | Intercept)):
            tell(update)
        return told

    def as_told(self, update: Formula) -> Formula:
        """With its squares left whole, if the intercepts in them have their new values by its turn."""
        if update.unexpanded and all(self.order.index(own) < self.order.index(update) for own in self._within(update)):
            return update.unexpanded
        return update

    def _within(self, update: Update) -> list[Intercept]:
        """The intercepts whose squares had left Q when this was solved for, though they hold it."""

        def has_left(own: Intercept) -> bool:
            is_own_kind = isinstance(update, Intercept)
            return (
                update.target in own.value.free_symbols
                or holds(own.value, *update.arrays)
                and own.target.array not in update.arrays
                if is_own_kind
                else holds(own.terms, *update.arrays)
            )

        is_on_rows = isinstance(update, System) and update.on_rows
        return [] if is_on_rows else [own for own in self.intercepts if own is not update and has_left(own)]

    def profiled(self, update: Update) -> list[Formula]:
        """The formulas that are put into its equations."""
        if isinstance(update, Formula):
            return [] if self.as_told(update) is not update else list(self._within(update))
        return [*update.profiled, *self._within(update), *(own for f in update.profiled for own in self._within(f))]

    def given(self, update: Update) -> tuple[Definition, ...]:
        """Those formulas, and any that they read, in the order in which they can be worked out."""
        found = self.profiled(update)
        return tuple(self._solution(own) for own in self.order if isinstance(own, Formula) and own in found)

    def root(self, update: Formula) -> tuple[Definition, ...]:
        return self._solution(update), *self.given(update)

    def _solution(self, update: Formula) -> Definition:
        return Definition(update.target, self.sums.written_out(self.as_told(update).value))

    def assignment(self, update: Formula) -> Equation:
        return Equation(sides=(update.target, self._solution(update).value), relations="←", axes=axes_of(update))

    def reads(self, update: Update) -> list[Array]:
        """The other parameters that its new value depends on."""
        if isinstance(update, Formula):
            exprs = [self._solution(update).value]
        else:
            exprs = [slope for _, slope in update.equations]
        exprs += [definition.value for definition in self.sums.needed_by(*exprs)]
        return list(dict.fromkeys(a for expr in exprs for a in arrays(expr, "param") if a not in update.arrays))

    def equations(self, system: System, goal: Expr) -> list[Equation]:
        given, found = self.given(system), []
        for entry, slope in system.equations[: len(system.equations) - len(self.unprinted(system))]:
            on_rows = self.q.slope(entry) if self.q and not given and not system.on_rows else None
            in_sums = forms.upright(self.sums.written_out(forms.legible(slope)))
            zero = [] if self.model.param(entry.array.name).domain.condition else [0]
            found.append(equal(Slope(goal, entry), in_sums if on_rows is None else on_rows, *zero, given=given))
        return found

    def unprinted(self, system: System) -> list[Ref]:
        return [entry for entry, _ in system.equations[FIRST_FEW:]] if len(system.equations) > MANY_EQUATIONS else []
