"""Cells such as <0.006 and > 2419.6, put into the form in which their variable is censored."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sympy import Expr

from emdsl.algebra.indices import holds
from emdsl.algebra.symbols import Ref
from emdsl.data.tables.cells import BELOW
from emdsl.language.model.censoring import Censoring
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.language.model.windows import by_cell
from emdsl.rows.blocks import Arrays

ANY_FORM = "With IntervalCensored(LAW) in the model, each cell of a column may have a sign and a limit of its own."


@dataclass(frozen=True)
class Signed:
    """A variable whose cells have signs, as [column, row]. Its methods change the arrays that were read."""

    model: Model
    variable: Variable
    signs: np.ndarray
    read: Arrays
    refuse: Callable[[np.ndarray, str], None]

    def settle(self) -> None:
        if any(mark.name not in self.read for mark in self.variable.marks):
            return  # a table to draw from may lack the events
        values, step = np.atleast_2d(self.read[self.variable.name]), 0
        if self.variable.law and self.variable.law.support.whole:  # a count below 5 is up to 4
            choices = [np.ceil(values) - 1, np.floor(values), values, np.ceil(values), np.floor(values) + 1]
            values, step = np.choose(self.signs - BELOW, choices), 1
        exceeded = values - step * (self.signs > 0)
        values = self._as_interval(exceeded) if self.variable.ends else self._as_limits(values, exceeded)
        self.read[self.variable.name] = values.reshape(self.read[self.variable.name].shape)

    def _as_interval(self, ends: np.ndarray) -> np.ndarray:
        """Returns both ends. `<5` as the upper or `>5` as the lower is just that end; elsewhere it is the interval."""
        is_whole = np.array([self.signs[0] < 0, self.signs[1] > 0])
        written = self.read[self.variable.name]
        self.refuse(is_whole & (np.abs(written[0] - written[1]) > 0), " does not agree with the interval's other end")
        return np.where(is_whole, np.nan, np.where(is_whole[::-1], ends[::-1], ends))

    def _had_events(self, censoring: Censoring) -> np.ndarray:
        """Marks the cells that had their event. No event means exceeded, as `>` does; a gap follows the sign."""
        is_below, is_above = self.signs < 0, self.signs > 0
        is_open = (is_below | is_above) & np.isnan(self._of(censoring.event))
        self._put(censoring.event, self.model.events, is_open, is_below)
        had_event = self._of(censoring.event) != 0
        has_lower, lacks_upper = not censoring.lower.is_infinite, bool(censoring.upper.is_infinite)
        is_contradicted = np.where(had_event, is_above & lacks_upper, is_below & has_lower)
        self.refuse(is_contradicted, " does not agree with the row's event")
        return had_event

    def _as_limits(self, values: np.ndarray, exceeded: np.ndarray) -> np.ndarray:
        """Returns the values with each signed one at its limit. Refuses a sign that the model has no such limit for."""
        censoring = self.variable.censoring
        assert censoring
        had_event = censoring.event == 1 or self._had_events(censoring)
        values, is_below, is_above = np.where(had_event, values, exceeded), self.signs < 0, (self.signs > 0) & had_event
        for keyword, limit, is_beyond in (("lower", censoring.lower, is_below), ("upper", censoring.upper, is_above)):
            self._put(limit, self.model.bounds, is_beyond, values)
            limits = self._of(limit)
            for column, row in np.argwhere(differs := is_beyond & ~np.isclose(values, limits, 1e-9, 0))[:1]:
                has = f"has no {keyword}=" if limit.is_infinite else f"has {keyword}={limits[column, row]:g} there"
                self.refuse(differs, f" is censored at {values[column, row]:g}, but the model {has}. {ANY_FORM}")
            values = np.where(is_beyond, limits, values)
        return values

    def _of(self, part: Expr) -> np.ndarray:
        known = {v.array: self.read[v.name] for v in self.model.read if v.name in self.read}
        return by_cell(part, self.variable, {**self.model.consts, **known})

    def _put(self, part: Expr, idle: tuple[Variable, ...], where: np.ndarray, values: np.ndarray) -> None:
        """Changes the data that this part of the censoring is, if they say nothing of any other cell."""
        schemes = [other.censoring for other in self.model.censored if other.censoring]
        for data in (data for data in idle if isinstance(part, Ref) and data.array == part.array):
            uses = sum(holds(other, data.array) for scheme in schemes for other in (scheme.event, *scheme.limits))
            if uses == 1 and (old := self.read[data.name]).size == where.size:
                self.read[data.name] = np.where(where, values, old).reshape(old.shape)
