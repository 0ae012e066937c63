"""Pictures of censored values: what they say with no model, and the fit's curves beside that."""

from dataclasses import replace

import numpy as np

from emdsl.language.model.recording import kaplan_meier
from emdsl.language.model.variables import Variable
from emdsl.language.model.windows import by_cell, cell_values, times_counted, windows_of
from emdsl.present.charts import GREY, INK, Axis, Chart, Curve, Layer, Panel, blended, nth_colour, short
from emdsl.present.covariates import Covariate, Covariates
from emdsl.present.pictures.distributions import bars_and_density
from emdsl.present.pictures.view import View
from emdsl.present.scene import Scene
from emdsl.rows.blocks import Arrays

MAX_COLUMNS, MAX_STRATA, FEWEST_IN_STRATUM = 4, 4, 10
MAX_STEPS, TURNBULL_ITERATIONS = 300, 500
POINTS, DENSITY_BINS = 200, 60


def turnbull(low: np.ndarray, high: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ends, and the chance of exceeding each, by EM for a law with mass at each end and beyond the last."""
    ends = np.unique(np.r_[low, high])
    ends = ends[np.isfinite(ends)]
    if len(ends) > MAX_STEPS:
        ends = np.unique(np.quantile(ends, np.linspace(0, 1, MAX_STEPS), method="nearest"))
    last = np.searchsorted(ends, high)
    first = np.minimum(np.searchsorted(ends, low, "right"), last)
    shares, count = np.full(len(ends) + 1, 1 / (len(ends) + 1)), len(ends) + 2
    for _ in range(TURNBULL_ITERATIONS):
        below = np.r_[0, np.cumsum(shares)]
        pull = weight / np.maximum(below[last + 1] - below[first], 1e-12)
        shares = shares * np.cumsum(np.bincount(first, pull, count) - np.bincount(last + 1, pull, count))[:-1]
        shares /= shares.sum()
    return ends, 1 - np.cumsum(shares)[:-1]


class Censored:
    """One column of a censored variable, as the interval in which each row's value lies."""

    def __init__(self, scene: Scene, variable: Variable, column: int = 0) -> None:
        self.scene, self.variable, self.column = scene, variable, column
        windows = windows_of(variable, scene.known | cell_values(scene.model, scene.rows))
        self.low, self.high = windows.low[column], windows.high[column]
        self.weight = times_counted(variable, scene.rows)
        self.is_seen = ~np.isnan(self.low) & (self.weight > 0)
        self.is_right_censored = not ((self.low < self.high) & (self.high < np.inf)).any()
        ends = np.r_[self.low, self.high]
        least, self.end = ends[np.isfinite(ends)].min(), ends[np.isfinite(ends)].max()
        self.start = max(variable.array.low, least - (self.end - least) / 5)
        if (self.high[self.low < self.high] == least).any():  # the data do not say how far below that they lie
            self.start = least

    def _entries(self, scene: Scene, cells: Arrays, rows: np.ndarray) -> np.ndarray | None:
        """Returns the value from which each of these rows was at risk, where the data say so."""
        assert self.variable.law
        values = scene.known | {v.array: cells[v.name] for v in scene.model.read if v.name in cells}
        support = self.variable.law.support
        if not self.is_right_censored or any(ref.array not in values for ref in support.low.free_symbols):
            return None
        return by_cell(support.low, self.variable, values)[self.column][rows] - 0.5 * support.whole

    def strata(self) -> list[tuple[Covariate, float]]:
        """Returns each value of the first covariate that has few."""
        for covariate in self.scene.covariates_of(self.variable):
            values, which = np.unique(self.scene.covariates.values[covariate][self.is_seen], return_inverse=True)
            if (
                1 < len(values) <= MAX_STRATA
                and min(np.bincount(which, self.weight[self.is_seen])) >= FEWEST_IN_STRATUM
            ):
                return [(covariate, value) for value in values]
        return []

    def empirical(self, rows: np.ndarray) -> Curve:
        """Returns the chance of exceeding each value among these rows, as steps with both corners of each."""
        rows = rows & self.is_seen
        low, high, weight = self.low[rows], self.high[rows], self.weight[rows]
        if self.is_right_censored:
            x, y = kaplan_meier(low, low == high, weight, self._entries(self.scene, self.scene.rows.cells, rows))
            x, y = np.r_[x, low.max()], np.r_[y, y[-1] if len(y) else 1]
        else:
            x, y = turnbull(low, high, weight)
        return np.array([np.r_[self.start, np.repeat(x, 2)], np.repeat(np.r_[1, y], 2)[:-1]])

    def fitted(self, scene: Scene, draws: np.ndarray) -> Curve:
        """Returns the same among these of a scene's draws. So the covariates are averaged over."""
        times = np.atleast_2d(scene.drawn[self.variable.name])[self.column][draws]
        x, y = kaplan_meier(times, np.isfinite(times), np.ones(len(times)), self._entries(scene, scene.drawn, draws))
        grid = np.linspace(self.start, self.end, POINTS)
        return np.array([grid, np.r_[1, y][np.searchsorted(x, grid, "right")]])


def _curves(view: View, variable: Variable, column: int) -> Chart:
    scene, data, name = view.scene, Censored(view.scene, variable, column), view.columns(variable)[column]
    estimator, strata = "Kaplan–Meier" if data.is_right_censored else "Turnbull", data.strata()

    def fitted(scene: Scene) -> list[Curve]:
        values = Covariates(scene.model, scene.record, scene.drawn).values if strata else {}
        counted = scene.counted(variable)
        draws = [counted & (values[covariate] == value) for covariate, value in strata] or [counted]
        return [data.fitted(scene, marked) for marked in draws]

    layers = []
    for number, ((covariate, value), curve) in enumerate(zip(strata, fitted(scene)) if strata else ()):
        colour, stratum = nth_colour(number), short(covariate.at(value))
        pale = blended(np.full((2, 1), 0.5), [colour, "#ffffff"])[0]
        steps = data.empirical(scene.covariates.values[covariate] == value)
        layers.append(Layer("line", *steps, colour=pale, label=f"{estimator}, {stratum}"))
        layers.append(Layer("line", *curve, colour=colour, label=f"the fit, {stratum}"))
    if not strata:
        layers.append(Layer("line", *data.empirical(data.is_seen), colour=GREY, label=estimator))
        layers.append(Layer("line", *fitted(scene)[0], colour=INK, label="the fit"))
        if scene.latent:
            by_class = (data.fitted(scene, scene.counted(variable, k)) for k in scene.classes)
            layers += view.class_lines(by_class, "thin dashed")
    notes = ["The chance of exceeding each value."] * view.is_frame + ["The pale steps assume no model."]
    up = Axis("probability" if len(scene.model.censored) == 1 else f"probability, for {variable.name}", (0, 1.02))
    return Chart(Axis(name), up, layers + view.true_line(fitted), subject=name, notes=notes)


def survival(view: View, variable: Variable) -> Panel:
    columns = np.flatnonzero(~np.isnan(np.atleast_2d(view.scene.rows[variable.name])).all(1))
    charts = [_curves(view, variable, column) for column in columns[: 1 if view.is_frame else MAX_COLUMNS]]
    return Panel(f"The chance of exceeding each value of {variable.name}", charts, height=3.4, shares_y=True)


def is_binned(scene: Scene, variable: Variable) -> bool:
    """Whether the rows' intervals are the bins of one histogram."""
    if not variable.ends:
        return False
    ends = np.array([scene.rows[end.name] for end in variable.ends])[:, ~np.isnan(scene.rows[variable.name])]
    low, high = np.unique(ends, axis=1)
    return bool((low < high).all() and (high[:-1] <= low[1:]).all() and np.isfinite(high - low).any())


def binned(view: View, variable: Variable) -> Panel:
    """An open bin is drawn as wide as the widest, so that its area is still its share."""
    assert variable.law
    data = Censored(view.scene, variable)
    low, high = data.low, data.high
    widest = (high - low)[np.isfinite(high - low)].max()
    ends = np.array([np.where(np.isinf(low), high - widest, low), np.where(np.isinf(high), low + widest, high)])
    left, right = np.unique(ends[:, data.is_seen], axis=1)
    members = (ends[0] == left[:, None]) * data.weight / data.weight[data.is_seen].sum() / (right - left)[:, None]
    shift = 0.5 * variable.law.support.whole
    bars = view.stacked((left + right) / 2 + shift, right - left, members)
    chart = bars_and_density(view, variable, bars, (left[0] + shift, right[-1] + shift), DENSITY_BINS)
    if np.isinf(high - low).any():
        note = "An open bin is drawn as wide as the widest of the others, so its bar is too tall."
        chart = replace(chart, notes=[*chart.notes, note])
    return Panel(f"The bins and the fitted distribution of {variable.name}", [chart])
