"""Whether a posterior is calibrated, over many tables that are drawn from its own model.

If the values that made a table are one more draw from its posterior, their rank among the draws is uniform, for any
function of them (Cook, Gelman and Rubin). Sums over latents and rows show whether those are tied together rightly.
"""

import numpy as np
from scipy import stats

from emdsl.language.model.recording import record
from emdsl.language.model.sampling import as_given, draw, known_values
from emdsl.predict.columns import stems
from emdsl.predict.completion import completed
from emdsl.predict.conditioning import in_blocks
from emdsl.predict.prediction import Notices, value_columns
from emdsl.rows.handling import by_row, end_to_end, joined, with_cells

DRAWS, SURPRISING, AHEAD = 9, 4.5, 2  # for each rank; deviations from what is right; steps of a forecast


class Calibration:
    """`rows` are a small table. Each copy of it has the same covariates, groups and gaps, and is censored like it."""

    def __init__(self, fitted, rows, copies=400, seed=0):
        self.fitted, self.model, self.copies = fitted, fitted.model, copies
        model, self.rng, table = self.model, np.random.default_rng(seed), joined([rows] * copies)
        known, steps = known_values(model, fitted.record.params, fitted.record.sizes), table.steps(model.series)
        begun = {v.name: np.where(steps <= v.reach, table[v.name], np.nan) for v in model.observed if v.reach}
        drawn = draw(model, known, as_given(model, table), self.rng, begun=begun)
        self.true = {v.name: by_row(table, drawn[v.name], v.held_by.of) for v in (*model.latents, *model.observed)}
        values = known | {v.array: drawn[v.name] for v in model.variables}
        for variable in model.censored:
            record(model, variable, values, table, self.rng)
        cells = {cell.array.name: values[cell.array] for cell in model.cells}
        for variable in model.observed:
            groups = table.per(variable.group)
            leaders = groups.starts[groups.group] if variable.unit != variable.held_by else slice(None)
            cells |= {array.name: cells[array.name][..., leaders] for array in variable.recorded_in}
            cells[variable.name] = np.where(np.isnan(table[variable.name]), np.nan, cells[variable.name])
        self.rows = with_cells(table, cells)

    def _figures(self, values, scales):
        """Returns numbers of each copy: some entries of each variable, and sums of them all with several signs."""
        tables = {
            name: np.arctan(np.nan_to_num(values[name], posinf=1e9) / scale).reshape(-1, self.copies, self.length)
            for name, scale in scales.items()
        }
        figures = {f"{name} in a first row": table[0, :, 0] for name, table in tables.items()}
        figures |= {f"{name} in a last row": table[-1, :, -1] for name, table in tables.items()}
        every = np.concatenate(list(tables.values()))
        for number, signs in enumerate([np.ones(every[:, 0].shape), *self.signs(every[:, 0].shape)]):
            figures[f"sum {number} of all"] = np.einsum("vcn,vn->c", every, signs)
        return figures

    @property
    def length(self):
        return len(self.rows) // self.copies

    @staticmethod
    def signs(shape):
        rng = np.random.default_rng(1)
        return [np.ones(shape) * rng.choice([-1, 1], part) for part in ((shape[0], 1), (1, shape[1]), shape)]

    def check_ranks(self):
        posteriors = list(in_blocks(self.fitted, self.rows, to_draw=True))
        draws = [end_to_end([completed(posterior, self.rng) for posterior in posteriors]) for _ in range(DRAWS)]
        true = {name: np.where(np.isnan(draws[0][name]), np.nan, values) for name, values in self.true.items()}
        scales = {name: 1 + 3 * np.nanmedian(np.abs(np.nan_to_num(values, posinf=9))) for name, values in true.items()}
        drawn = [self._figures(values, scales) for values in draws]
        for name, figure in self._figures(true, scales).items():
            gaps = np.array([figures[name] for figures in drawn]) - figure
            below, ties = (gaps < -1e-12).sum(0), (np.abs(gaps) <= 1e-12).sum(0)
            scores = stats.norm.ppf((below + (1 + ties) * self.rng.random(self.copies)) / (DRAWS + 1))
            shift, spread = scores.mean(), np.mean(scores**2)
            worst = max(abs(shift), abs(spread - 1) / np.sqrt(2)) * np.sqrt(self.copies)
            assert worst < SURPRISING, f"the ranks of {name} have normal scores of {shift:.2f} ± {spread**0.5:.2f}"

    def check_forecasts(self):
        """The last steps of each series are hidden, and 95% intervals must hold them as often. Returns how many did."""
        model, series = self.model, self.rows.per(self.model.series)
        left = np.r_[series.starts[1:], len(self.rows)][series.group] - np.arange(len(self.rows))
        outcomes = [v for v in model.observed if v.unit == v.held_by]
        hidden = {v.name: np.where(left <= AHEAD, np.nan, self.rows[v.name]) for v in outcomes}
        columns, checked = value_columns(self.fitted, with_cells(self.rows, hidden), True, Notices()), 0
        for variable in (v for v in outcomes if v.levels is None):
            stem, true = stems(self.fitted.record, variable)[-1], np.atleast_2d(self.true[variable.name])[-1]
            low, high = (columns.get(f"{stem}_{end}", np.nan * true) for end in ("lower", "upper"))
            last = np.arange(1, self.copies + 1) * self.length - 1
            if len(last := last[~np.isnan(low[last])]):
                allowed, checked = SURPRISING * np.sqrt(0.95 * 0.05 / len(last)), checked + 1
                inside, touching = (np.mean(test(low, true)[last] & test(true, high)[last]) for test in ORDERS)
                assert inside - allowed < 0.95 < touching + allowed, f"95% intervals hold {touching:.0%} of {stem}"
        return checked


ORDERS = np.less, np.less_equal  # the ends of a count's interval have probabilities of their own
