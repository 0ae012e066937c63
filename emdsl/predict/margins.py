"""Marginal means: each outcome's mean in a table's rows, with the latents integrated out, averaged over those rows.

The posterior is that of the model with no term for the outcome. The latents then have their own laws, whose integrals
are simple however hard the fit's were. Only the observed variables that it depends on can tell anything of them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import sympy
from sympy import Expr, Mul

from emdsl.algebra.evaluate import Values
from emdsl.algebra.indices import arrays, holds, walk
from emdsl.algebra.nodes import Delta
from emdsl.algebra.symbols import ROW, Array, Index
from emdsl.codegen.compiler import Compiler
from emdsl.errors import UsageError
from emdsl.language.laws import Density, Evolving, Point, Tensor, Truncated, Window
from emdsl.language.model.ir import Model
from emdsl.language.model.variables import Variable
from emdsl.language.model.windows import times_counted
from emdsl.predict.columns import stems
from emdsl.predict.conditioning import in_blocks
from emdsl.predict.fitted import fitted_mean, has_its_past, mean_range
from emdsl.predict.fitted_model import FittedModel
from emdsl.predict.gradients import Probes
from emdsl.predict.integrand import expressions_in
from emdsl.predict.labels import class_names
from emdsl.predict.posterior import Posterior, branches
from emdsl.predict.settings import CHOSEN, ROUGH_SHARE, SETTING, SHARE, ReferenceGrid, needs_groups
from emdsl.predict.slots import table_slot
from emdsl.rows.blocks import Block, as_one_unit
from emdsl.rows.handling import take, with_cells

LIMITS, SCALE = Array("#limits", "data"), Array("#scale", "data")


def margins_of(settings: ReferenceGrid, above: Sequence[float]) -> list["Margin"]:
    """Returns a margin for each outcome. A variable that only has a law for the sake of its gaps is none."""
    model, given = settings.model, {factor.source for factor in settings.factors}
    _check_states(model)
    outcomes = [
        variable
        for variable in model.observed
        if (not model.children(variable) or any(variable in model.children(other) for other in model.variables))
        and given.isdisjoint(settings.encoder.positions.get(variable.name, ()))
    ]
    if above and not (outcomes := [v for v in outcomes if _has_tails(v)]):
        raise UsageError("--above needs an outcome that is one number, and this model has only labels or vectors")
    return [Margin(settings, variable, np.array(above)) for variable in outcomes]


class Margin:
    """One outcome's figures [line, setting]. There is a line for each of its columns, and each level or limit."""

    def __init__(self, settings: ReferenceGrid, variable: Variable, above: np.ndarray) -> None:
        model, causes = settings.model, settings.model.with_causes(variable.parents)
        self.held = [other for other in model.observed if other.array in causes]
        silent = {v: replace(v, kind="data", censoring=None) for v in model.observed if v not in self.held}
        variables = tuple(silent.get(v, v) for v in model.variables)
        self.compiler = Compiler(replace(model, variables=variables, is_taken_as_joint=model.is_joint))
        # In its gaps such a variable would follow the chosen values, whereas the other rows hold it still.
        given, positions = {factor.source for factor in settings.factors}, settings.encoder.positions
        chosen = {v.array for v in model.variables if v in given or not given.isdisjoint(positions.get(v.name, ()))}
        self.moved = [v for v in self.held if v.name in positions and chosen & model.with_causes(v.parents)]
        self.settings, self.variable, self.above = settings, variable, above
        self.levels = 0 if variable.levels is None else len(variable.state_range(model.known(settings.record.sizes)))

    @property
    def lines(self) -> Iterator[tuple[str, float]]:
        """Each line's name and limit. A level that only other columns have gets no name."""
        record, variable = self.settings.record, self.variable
        for column, stem in enumerate(stems(record, variable)):
            if not self.levels:
                yield from ((stem, limit) for limit in self.above.tolist() or [math.nan])
                continue
            levels = (
                record.levels[variable.name][column] if variable.axis else class_names(variable, self.levels, record)
            )
            yield from ((f"{stem}={levels[at]}" if levels[at:] else "", math.nan) for at in range(self.levels))

    def totals(self, probes: Probes, rows: Block) -> np.ndarray:
        """Returns sums over the rows: of 1, of the two ends of a figure's range, and of what the probes measure."""
        rows = fewer = self._counted(rows)
        if not needs_groups(self.settings.model):
            fewer = take(rows, np.flatnonzero(rows[ROUGH_SHARE]))
            fewer = fewer if fewer.first is None else as_one_unit(fewer)
        figure = self._chances if len(self.above) else self._means
        frame = self._sums(self._frame, rows, SHARE, probes.fitted)
        measured = probes.measured(
            partial(self._sums, figure, rows, SHARE), partial(self._sums, figure, fewer, ROUGH_SHARE)
        )
        return np.r_[frame, measured.reshape(-1, *frame.shape[1:])]

    def _counted(self, rows: Block) -> Block:
        """Returns the rows with the shares by which they count in this mean. A group's outcome counts once."""
        counts: np.ndarray | float = 1
        if self.variable.unit != ROW:
            counts = times_counted(self.variable, rows) / np.where(rows[SHARE] > 0, rows[SHARE], np.inf)
        for variable in self.moved:
            counts = counts * ~np.isnan(np.atleast_2d(rows[variable.name])).any(0)
        shares = {name: rows[name] * counts for name in (SHARE, ROUGH_SHARE)}
        return with_cells(rows, shares | table_slot(self.settings.record, rows))

    @np.errstate(all="ignore")
    def _sums(self, figure: Callable[..., np.ndarray], rows: Block, share: str, fitted: FittedModel) -> np.ndarray:
        """Returns the weighted sums [..., line, setting] of a figure [..., level or limit, column, row]."""
        count, sums = math.prod(self.settings.shape), np.zeros(())
        for posterior in in_blocks(FittedModel(self.compiler, fitted.record), rows, is_fine=True):
            where, extra = self._given_classes(posterior)
            shares = posterior.rows[share] * (has_its_past(posterior, self.variable) & (extra[SCALE] > 0))
            terms = np.where(shares > 0, shares * figure(posterior, where, extra).swapaxes(-2, -3), 0)
            lines = [np.bincount(posterior.rows[SETTING], line, count) for line in terms.reshape(-1, len(shares))]
            sums = sums + np.reshape(lines, (*terms.shape[:-3], -1, count))
        return sums

    def _given_classes(self, posterior: Posterior) -> tuple[Expr, Values]:
        """Returns the factor that makes a mean conditional on each row's chosen classes, and the arrays in that."""
        rows, where, values = posterior.rows, SCALE[ROW], {SCALE: np.ones(len(posterior.rows))}
        classes = [factor.source for factor in self.settings.factors if isinstance(factor.source, Variable)]
        for variable in classes:
            assert variable.states
            chosen = Array(CHOSEN + variable.name, "data")
            values[chosen], where = rows[chosen.name], where * Delta(variable.entry, chosen[ROW])
            # Dividing at once keeps a class that is unlikely in a row from counting as negligible.
            values[SCALE] /= posterior.marginals[variable.name][
                rows[chosen.name] - variable.states[0], np.arange(len(rows))
            ]
        if classes[1:]:
            values[SCALE] /= posterior.expect(Tensor(sympy.S.One), where=where, extra=values)[0]
        return where, values | {SCALE: np.nan_to_num(values[SCALE], posinf=0)}

    def _means(self, posterior: Posterior, where: Expr, extra: Values) -> np.ndarray:
        means = fitted_mean(posterior, self.variable, where, extra)
        return means if self.levels else means[None]

    def _chances(self, posterior: Posterior, where: Expr, extra: Values) -> np.ndarray:
        """Returns the chance that the true value exceeds each limit."""
        assert self.variable.law
        limit, chances = Index("#limit", len(self.above)), np.zeros(())
        for law, condition in branches(self.variable.law):
            chance = Tensor(sympy.exp(law.log_mass(Window(LIMITS[limit]))), (limit,))
            chances = chances + posterior.expect(
                chance, self.variable.axis, where=where * condition, extra={**extra, LIMITS: self.above}
            )
        return chances

    def _frame(self, posterior: Posterior, where: Expr, extra: Values) -> np.ndarray:
        """Returns 1, and the least and the greatest value that each figure can have."""
        cells = np.atleast_2d(posterior.rows[self.variable.name])
        frame = np.ones((3, len(self.above) or self.levels or 1, *cells.shape))
        frame[1], frame[2] = (0, 1) if len(self.above) else mean_range(posterior, self.variable)
        return frame


def _has_tails(variable: Variable) -> bool:
    is_number = variable.levels is None and not variable.draw.axes
    return is_number and all(isinstance(law, Density | Truncated | Point) for law in variable.branches)


def _check_states(model: Model) -> None:
    """Refuses a state that wanders from a start which no parameter sets, so that only the outcomes tell its level."""
    for state in model.evolving:
        assert isinstance(state.law, Evolving)
        products = (node for part in expressions_in(state.law.later) for node in walk(part) if isinstance(node, Mul))
        reverts = any(holds(product, state.array) and arrays(product, "param") for product in products)
        if not (reverts or any(ref.array.role == "param" for ref in state.law.first.inputs)):
            raise UsageError(
                f"no parameter sets the level of the state {state.name}, so the outcome has no marginal mean. "
                "For a covariate's effect use `emdsl test`, and for the series' course `emdsl predict --fitted`."
            )
