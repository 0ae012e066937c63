"""The values of densities and posteriors in the lesson of a layered model, from `layers.py`."""

from dataclasses import replace

import numpy as np
from scipy import stats

from emdsl.algebra.evaluate import tabulate
from emdsl.algebra.indices import free, refs, rename
from emdsl.algebra.nodes import Delta
from emdsl.algebra.symbols import ROW
from emdsl.language.laws import Noiseless, multiplier_of
from emdsl.rows.handling import take, with_cells
from emdsl.typeset.formulas import phrases as p
from helpers.layers import Layers
from helpers.truths import TooLarge, Truths

MOST_INTEGRALS = 60  # for one probability
MULTIPLIER = 0.3


class Lagrangian(Layers):
    """An equation with no noise has no density, and stands in the exponent times its multiplier."""

    def density(self, law, x, values, at):
        if not isinstance(law, Noiseless):
            return super().density(law, x, values, at)
        centre, variance = (tabulate(part.body, part.axes, values, at) for part in (law.centre, law.variance))
        gap = np.atleast_2d(centre - x)
        spread = variance.sum((0, 1)) if law.variance.axes else len(gap) * variance
        return np.nan_to_num(MULTIPLIER * gap.sum(0) + MULTIPLIER**2 * spread / 2)


class Clamped(Layers):
    """`clamps` has values for some latents, with NaN at the entries that stay free."""

    blur = 1e-6

    def log_joints(self, rows, latents):
        latents, logs = dict(latents), 0
        for variable, wanted in self.clamps.items():
            values, is_free = latents[variable], np.isnan(wanted)
            if variable.states:
                each = np.where(is_free | (values == wanted), 0, -np.inf)
            else:  # the entry that is integrated over is left idle, with a density of its own
                idle = (
                    stats.beta(2, 2)
                    if variable.array.high == 1
                    else stats.norm
                    if variable.array.low
                    else stats.lognorm(1)
                )
                each, latents[variable] = np.where(is_free, 0, idle.logpdf(values)), np.where(is_free, values, wanted)
            logs = logs + each.reshape(len(values), -1).sum(1)
        return logs + super().log_joints(rows, latents)


class LayeredTruths(Truths):
    def grid_size(self):
        return None, False

    def enter(self, params, hidden):
        super().enter(params, hidden)
        for v in (v for v in self.model.variables if v.has_branch(Noiseless)):
            self.values[multiplier_of(v.array)] = np.full(np.shape(self.world.drawn[v.name]), MULTIPLIER)

    def layers(self):
        return Lagrangian(self.world.compiled.model, self.current(), self.world.sizes)

    def filled(self, hidden):
        """Returns the rows with their hidden cells filled in, and one case of the latents."""
        cells = {v.name: hidden[v.name] for v in self.model.observed if v.name in hidden and not v.censoring}
        return with_cells(self.rows, cells), {v: hidden[v.name][None] for v in self.model.latents}

    def complete(self):
        oracle = self.layers()
        oracle.true_values = self.derivation.joint.true_values
        rows, latents = self.filled(self.hidden)
        rows = with_cells(rows, {name: self.hidden[name] for name in oracle.true_values})
        return oracle.log_joints(rows, latents)[0]

    def density(self, expr):
        """Evaluates a density for every value of the classes in it. The start's has a value only at the start."""
        (event,), given = expr.args
        variable = self.model.variable(refs(event)[0].array.name)
        fixed, oracle = [item.args for item in (event, *given) if isinstance(item, Delta)], self.layers()
        classes = sorted({index for _, value in fixed for index in free(value)}, key=str)
        table = []
        for place in np.ndindex(*map(self.calculator.interpreter.size, classes)):
            at = {index: offset + 1 for index, offset in zip(classes, place)}
            # A row and the one before it may be in different classes, so even and odd rows take turns.
            turns = []
            for parity in (0, 1):
                hidden = {v.name: np.array(self.rows[v.name]) for v in self.model.observed if v.states} | self.hidden
                for ref, value in fixed:
                    column = hidden[ref.array.name] = np.array(hidden[ref.array.name], float)
                    lag = int(ref.indices[-1] == ROW - 1)
                    is_row = self.model.variable(ref.array.name).unit == ROW
                    column[..., slice((parity + lag) % 2, None, 2) if is_row else slice(None)] = rename(value, at)
                turns.append(dict(oracle.lines(*self.filled(hidden)))[variable][..., 0, :])
            is_even = np.arange(turns[0].shape[-1]) % 2 == 0
            table.append(np.where(is_even | (variable.unit != ROW), *turns))
        table = np.exp(np.reshape(table, (*map(self.calculator.interpreter.size, classes), *table[0].shape)))
        *columns, unit = refs(event)[0].indices
        return self.stored(table, (*classes, *columns[: variable.independent], unit))

    def probability(self, event, given):
        axes = [axis for item in (*event, *given) for axis in free(item)]
        if (
            self.derivation.joint.continuous
            and np.prod([*map(self.calculator.interpreter.size, set(axes))]) > MOST_INTEGRALS
        ):
            raise TooLarge
        return super().probability(event, given)

    def marginal(self, items, at):
        """Returns the log of the probability of some rows and latents. Rows that are not seen get a weight of zero."""
        calculator, rows = self.calculator, self.rows
        unit, number = next(((axis, place) for axis, place in at.items() if axis.is_unit), (ROW, 1))
        row = number - 1 if unit == ROW else calculator.starts[unit][number - 1]
        levels = calculator.levels | {ROW: np.arange(len(rows)) + 1}
        members, seen, clamps, cells = rows.group == rows.group[row], np.zeros(len(rows), bool), {}, {}
        for item in items:
            ref = None if isinstance(item, p.Observed) else refs(item)[0]
            if ref is None or ref.array.role == "data" and not isinstance(item, Delta):
                steps, plate = levels[ROW] - 1 - row, next((i for i in free(item) if i.is_unit), None)
                spans = {p.UpTo: steps <= 0, p.Before: steps < 0, p.After: steps > 0}
                seen |= spans.get(type(item), True if plate is None else levels[plate] == levels[plate][row])
                continue
            variable, lag = self.model.variable(ref.array.name), int(ref.indices[-1] == ROW - 1)
            if lag and calculator.first[row]:
                return -np.inf
            values = self.hidden[variable.name]
            place = (
                ...,
                slice(None)
                if variable.is_chain and not isinstance(item, Delta)
                else levels[variable.unit][row] - 1 - lag,
            )
            wanted = (clamps if variable.kind == "latent" else cells).setdefault(variable, np.nan * values)
            if isinstance(item, Delta):
                wanted[place] = self.value(item.args[1], list(at))[tuple(number - 1 for number in at.values())]
            else:
                wanted[place] = values[place]
        key = repr((members, seen, clamps.values(), cells.values()))
        if key not in self.marginals:
            oracle = Clamped(self.world.compiled.model, self.world.params, self.world.sizes)
            oracle.clamps = {v: wanted[..., np.unique(levels[v.unit][members]) - 1] for v, wanted in clamps.items()}
            filled = {v.name: np.where(np.isnan(wanted), rows[v.name], wanted) for v, wanted in cells.items()}
            part = with_cells(replace(rows, weight=1.0 * seen), filled)
            self.marginals[key] = oracle.unit(take(part, np.flatnonzero(members)))
        return self.marginals[key]
