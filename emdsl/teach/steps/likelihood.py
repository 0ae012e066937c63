"""Charts of the objective: by iteration, along one entry with its lower bound, and over two."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emdsl.present.estimates import Truth
from emdsl.teach.steps import contours
from emdsl.teach.steps.ascent import Ascent, thinned
from emdsl.teach.steps.bound import Slice
from emdsl.teach.steps.charts import ACCENT, GREY, TRUE, Axis, Chart, Layer, Shape, around, blended, end_to_end, shape
from emdsl.teach.steps.entries import Entry, Span, height

TRACED = 200  # iterations, at most, on a line
LINEAR = 60  # iterations, past which the first ones would be lost on an even axis
ROOMY = 3.5  # times the height that a slice needs: the most that its axis may have
LOW, HIGH = "#f3f7fb", "#74a9d4"  # the shades of the outermost and the innermost contour


@dataclass(frozen=True, kw_only=True)
class Likelihood:
    ascent: Ascent
    shown: list[int]  # the iteration of each frame
    objective: str  # its name
    truth: Truth
    name: Callable[[Entry], str]

    def trace(self) -> Chart:
        ascent, true = self.ascent, np.nan
        if self.truth.is_complete:
            true = ascent.problem.at(self.truth.params).objective
        gains = ["", *(f"+{_number(max(gain, 0))}" for gain in np.diff(ascent.heights))]
        return self._by_iteration(
            np.array(ascent.heights),
            true,
            [gains[t] for t in self.shown],
            title=f"The {self.objective}",
            label=self.objective,
            caption="No iteration can lower it. The number is what the latest one gained.",
        )

    def course(self, entry: Entry) -> Chart:
        """In place of a map, where only one number can move."""
        return self._by_iteration(
            np.array([entry.of(params) for params in self.ascent.iterates]),
            self._true(entry),
            [""] * len(self.shown),
            title=f"The path of {self.name(entry)}",
            label=self.name(entry),
            caption="There are no contours, as no second parameter can move by itself.",
        )

    def _by_iteration(
        self, values: np.ndarray, true: float, texts: list[str], *, title: str, label: str, caption: str
    ) -> Chart:
        last = self.ascent.last
        place = np.arange(last + 1.0) if last <= LINEAR else np.log1p(np.arange(last + 1))
        if last <= LINEAR:
            ticks = list(range(0, last + 1, 1 if last <= 10 else 2 if last <= 20 else 10))
        else:
            ticks = [t for t in (0, *(digit * 10**power for power in range(7) for digit in (1, 3))) if t <= last]
        traced = np.array(sorted({*thinned(last, TRACED), *self.shown}))
        so_far = [shape(x=place[traced[traced <= t]], y=values[traced[traced <= t]]) for t in self.shown]
        now = [shape(x=place[t], y=values[t]) for t in self.shown]
        layers = [
            Layer(kind="line", colour=GREY, style="thin", fixed=shape(x=place[traced], y=values[traced])),
            *_true_rule(y=true),
            Layer(kind="line", style="marked", frames=so_far),
            Layer(kind="dots", colour=ACCENT, style="current", frames=now),
            Layer(kind="text", colour=ACCENT, style="beside", frames=[n | {"text": [t]} for n, t in zip(now, texts)]),
        ]
        across = "iteration" if last <= LINEAR else "iteration, on a log scale"
        x = Axis(across, [around(place, 0.03)], [(place[t], str(t)) for t in ticks])
        return Chart(title=title, caption=caption, x=x, y=Axis(label, [around([*values, true], 0.1)]), layers=layers)

    def bound(self, entry: Entry, span: Span, slices: list[Slice], is_exact: bool) -> Chart:
        iterates, windows = self.ascent.iterates, _steadied([own.window for own in slices])
        objectives, bounds, following = [], [], []
        for t, own in zip(self.shown, slices):
            places, extent = shape(x=own.x), (own.window[1] - own.window[0]) / 100
            objectives.append(places | shape(extent, y=own.objective))
            bounds.append(places | shape(extent, y=own.bound))
            following.append(shape(x=[entry.of(params) for params in iterates[t + 1 : t + 2]]))
        touching = [shape(x=entry.of(iterates[t]), y=self.ascent.heights[t]) for t in self.shown]
        layers = [
            *_true_rule(x=self._true(entry)),
            Layer(kind="line", label=self.objective, frames=objectives),
            Layer(kind="line", colour=ACCENT, style="dashed" if is_exact else "", label="bound", frames=bounds),
            Layer(kind="rule", colour=ACCENT, style="thin dashed", label="next value", frames=following),
            Layer(kind="dots", colour=ACCENT, style="current", frames=touching),
        ]
        if is_exact:
            caption = f"Nothing is hidden in this model, so the bound is the {self.objective} itself."
        else:
            caption = "The E-step's bound touches at the dot; the M-step climbs it."
        if held := self._held([entry], "current"):
            caption += f" {held}. As all move, the next value may miss the peak."
        x, y = Axis(self.name(entry), [span]), Axis(self.objective, windows)
        return Chart(title=f"Lower bound along {self.name(entry)}", caption=caption, x=x, y=y, layers=layers)

    def map(self, spans: dict[Entry, Span], side: int) -> Chart:
        """Over two entries, on a grid with so many points to a side."""
        (across, up), ascent = spans, self.ascent
        x, y = (np.linspace(*own, side) for own in spans.values())
        heights = np.array([[height(ascent.problem, ascent.iterates[-1], {across: a, up: b}) for b in y] for a in x])
        depths = np.nanmax([*heights.ravel(), ascent.heights[-1]]) - heights
        drops = contours.round_drops(depths) if np.isfinite(depths).any() else []
        shades = np.linspace(0.12, 1, len(drops))
        layers = [
            Layer(kind="area", colour=colour, fixed=_curve(end_to_end(contours.loops(x, y, depths, drop))))
            for drop, colour in zip(drops, blended(np.array([1 - shades, shades]), [LOW, HIGH]))
        ]

        def path(iterations: list[int]) -> np.ndarray:
            return np.array([[entry.of(ascent.iterates[t]) for t in iterations] for entry in spans])

        traced = sorted({*thinned(ascent.last, TRACED // 2), *self.shown})
        so_far = [_curve(path([own for own in traced if own <= t])) for t in self.shown]
        layers.append(Layer(kind="line", style="marked", label="path", frames=so_far))
        if np.isfinite(true := [self._true(across), self._true(up)]).all():
            layers.append(Layer(kind="cross", colour=TRUE, label="true", fixed=shape(x=true[0], y=true[1])))
        else:
            layers += [*_true_rule(x=true[0]), *_true_rule(y=true[1])]
        layers.append(
            Layer(kind="dots", colour=ACCENT, style="current", frames=[_curve(path([t])) for t in self.shown])
        )
        levels = ", ".join(map(_number, drops[::-1]))
        caption = f"Contours lie {levels} below the top." if drops else f"The {self.objective} is level here."
        if held := self._held([across, up], "last"):
            caption += f" {held}, so the path's own heights differ."
        x_axis, y_axis = (Axis(self.name(entry), [own]) for entry, own in spans.items())
        return Chart(title=f"The path over the {self.objective}", caption=caption, x=x_axis, y=y_axis, layers=layers)

    def _true(self, entry: Entry) -> float:
        true = self.truth.params
        return entry.of(true) if entry.parameter.name in true else np.nan

    def _held(self, entries: list[Entry], when: str) -> str:
        if self.ascent.problem.program.count <= len(entries):
            return ""
        shares = " (shares in their ratios)" if any(entry.is_share for entry in entries) else ""
        return f"Other parameters stay at their {when} values{shares}"


def _number(value: float) -> str:
    return f"{value:.0f}" if 100 <= value < 1e7 else f"{value:.3g}"


def _curve(points: np.ndarray) -> Shape:
    return shape(x=points[0], y=points[1])


def _true_rule(**where: float) -> list[Layer]:
    is_known = np.isfinite(list(where.values())).all()
    return (
        [Layer(kind="rule", colour=TRUE, style="dotted", label="true", fixed=shape(None, **where))] if is_known else []
    )


def _steadied(windows: list[Span]) -> list[Span]:
    """An axis that stays put shows the climb, so frames share one for as long as it does not flatten any of them."""

    def union(run: list[Span]) -> Span:
        return min(low for low, _ in run), max(high for _, high in run)

    runs = [windows[:1]]
    for window in windows[1:]:
        longer = [*runs[-1], window]
        if np.ptp(union(longer)) < ROOMY * min(map(np.ptp, longer)):
            runs[-1] = longer
        else:
            runs.append([window])
    return [union(run) for run in runs for _ in run]
