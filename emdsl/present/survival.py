"""What censored values say with no model, and the fit's curves beside that. Nothing is drawn."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from emdsl.language.model.ir import Variable
from emdsl.language.model.recording import kaplan_meier
from emdsl.language.model.windows import by_cell, cell_values, times_counted, windows_of
from emdsl.present.scene import Bins, Scene, short

Curve = np.ndarray  # [2, points]
MAX_STRATA, FEWEST_IN_STRATUM = 4, 10
MAX_STEPS, TURNBULL_ITERATIONS = 300, 500
POINTS = 200


def turnbull(low: np.ndarray, high: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends, and the chance of exceeding each, by EM for a law with mass at each end and beyond the last."""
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


@dataclass(frozen=True)
class Stratum:
    name: str
    rows: np.ndarray  # marks those of the data
    draws: np.ndarray  # and those of the fit


class Survival:
    """Of one column of a variable."""

    def __init__(self, scene: Scene, variable: Variable, column: int = 0) -> None:
        self.scene, self.variable, self.column = scene, variable, column
        values = scene.known | cell_values(scene.model, scene.rows)
        windows = windows_of(variable, values)
        self.low, self.high, self.weight = (
            windows.low[column],
            windows.high[column],
            times_counted(variable, scene.rows),
        )
        self.is_seen = ~np.isnan(self.low) & (self.weight > 0)
        ends = np.r_[self.low, self.high]
        self.span = ends[np.isfinite(ends)].min(), ends[np.isfinite(ends)].max()
        self.is_right_censored = not ((self.low < self.high) & (self.high < np.inf)).any()

    @property
    def estimator(self) -> str:
        return "Kaplan–Meier" if self.is_right_censored else "Turnbull"

    def _entries(self, cells: dict[str, np.ndarray]) -> np.ndarray | None:
        """The value from which each row was at risk, where the data say so. The estimates then allow for it."""
        assert self.variable.law
        values = self.scene.known | {v.array: cells[v.name] for v in self.scene.model.read if v.name in cells}
        low = self.variable.law.support.low
        if not self.is_right_censored or any(ref.array not in values for ref in low.free_symbols):
            return None
        return by_cell(low, self.variable, values)[self.column] - 0.5 * self.variable.law.support.whole

    def strata(self) -> Iterator[Stratum]:
        """By the first covariate that has few values."""
        scene = self.scene
        for covariate in (own for own in scene.model.covariates if own not in scene.model.bounds):
            names, levels = scene.record.columns[covariate.name], scene.record.levels.get(covariate.name)
            for at, line in enumerate(np.atleast_2d(scene.rows[covariate.name])):
                values, counts = np.unique(line[self.is_seen], return_counts=True)
                if 1 < len(values) <= MAX_STRATA and counts.min() >= FEWEST_IN_STRATUM:
                    for value in values:
                        label = levels[at][int(value) - 1] if levels else f"{value:g}"
                        name = f"{'' if value else 'not '}{names[at]}" if "=" in names[at] else f"{names[at]}={label}"
                        yield Stratum(
                            short(name), line == value, np.atleast_2d(scene.drawn[covariate.name])[at] == value
                        )
                    return
        yield Stratum("all", self.is_seen, np.ones(len(self.scene.in_class(0)), bool))

    def empirical(self, rows: np.ndarray) -> Curve:
        """As steps, with both corners of each."""
        low, high, weight = (own[rows & self.is_seen] for own in (self.low, self.high, self.weight))
        if self.is_right_censored:
            entries = self._entries(self.scene.rows.cells)
            x, y = kaplan_meier(low, low == high, weight, None if entries is None else entries[rows & self.is_seen])
            x, y = np.r_[x, low.max()], np.r_[1, y][np.r_[1 : len(x) + 1, len(x)]]
        else:
            x, y = turnbull(low, high, weight)
        return np.array([np.r_[self.start, np.repeat(x, 2)], np.repeat(np.r_[1, y], 2)[:-1]])

    @property
    def start(self) -> float:
        low, high = self.span
        if (self.high[self.low < self.high] == low).any():  # the data do not say how far below that they lie
            return low
        return max(self.variable.array.low, low - (high - low) / 5)

    def fitted(self, draws: np.ndarray) -> Curve:
        """From these of the fit's draws, which are not censored. So the covariates are averaged over."""
        times, entries = (
            np.atleast_2d(self.scene.drawn[self.variable.name])[self.column][draws],
            self._entries(self.scene.drawn),
        )
        x, y = kaplan_meier(times, np.isfinite(times), np.ones(len(times)), None if entries is None else entries[draws])
        grid = np.linspace(self.start, self.span[1], POINTS)
        return np.array([grid, np.r_[1, y][np.searchsorted(x, grid, "right")]])

    def bars(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of binned data: each bin's left end, its width, and [bin, row] what the rows add to its height.

        An open bin is as wide as the widest, so that its area is still its share.
        """
        low, high = self.low, self.high
        widest = (high - low)[np.isfinite(high - low)].max()
        ends = np.array([np.where(np.isinf(low), high - widest, low), np.where(np.isinf(high), low + widest, high)])
        left, right = np.unique(ends[:, self.is_seen], axis=1)
        members = (ends[0] == left[:, None]) * self.weight / self.weight[self.is_seen].sum()
        assert self.variable.law
        return left + 0.5 * self.variable.law.support.whole, right - left, members / (right - left)[:, None]

    def bins(self) -> Bins:
        """Even ones over the same range, for the fit's density."""
        left, width, _ = self.bars()
        return self.scene.bins_over(self.variable, left[0], left[-1] + width[-1], 60)
