"""Charts of the objective: by iteration, along one entry with its lower bound, and over two."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emdsl.present.charts import ACCENT, GREY, TRUE, Axis, Chart, Layer, Span, around, blended, end_to_end, true_rule
from emdsl.present.estimates import Truth
from emdsl.teach.steps import contours
from emdsl.teach.steps.ascent import Ascent, thinned
from emdsl.teach.steps.bound import Slice
from emdsl.teach.steps.entries import Entry, height
from emdsl.teach.steps.frames import Frames

TRACED = 200  # iterations, at most, on a line
LINEAR = 60  # iterations, past which the first ones would be lost on an even axis
LOW, HIGH = "#f3f7fb", "#74a9d4"  # the shades of the outermost and the innermost contour


@dataclass(frozen=True, kw_only=True)
class Likelihood:
    ascent: Ascent
    shown: list[int]  # the iteration of each frame
    objective: str  # its name
    truth: Truth
    name: Callable[[Entry], str]

    def trace(self) -> Frames:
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

    def course(self, entry: Entry) -> Frames:
        """Returns the entry by iteration. It takes the place of the map where only one number can move."""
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
    ) -> Frames:
        last = self.ascent.last
        place = np.arange(last + 1.0) if last <= LINEAR else np.log1p(np.arange(last + 1))
        if last <= LINEAR:
            ticks = list(range(0, last + 1, 1 if last <= 10 else 2 if last <= 20 else 10))
        else:
            ticks = [t for t in (0, *(digit * 10**power for power in range(7) for digit in (1, 3))) if t <= last]
        traced = np.array(sorted({*thinned(last, TRACED), *self.shown}))
        across = "iteration" if last <= LINEAR else "iteration, on a log scale"
        x = Axis(across, around(place, 0.03), [(place[t], str(t)) for t in ticks])
        y = Axis(label, around([*values, true], 0.1))

        def frame(t: int, text: str) -> Chart:
            so_far = traced[traced <= t]
            layers = [
                Layer("line", place[traced], values[traced], colour=GREY, style="thin"),
                *true_rule(y=true),
                Layer("line", place[so_far], values[so_far], style="marked"),
                _current(place[t], values[t]),
                Layer("text", [place[t]], [values[t]], text=[text], colour=ACCENT),
            ]
            return Chart(x, y, layers, title=title, notes=[caption])

        return list(map(frame, self.shown, texts))

    def bound(self, entry: Entry, span: Span, slices: list[Slice], is_exact: bool) -> Frames:
        path, name = [entry.of(params) for params in self.ascent.iterates], self.name(entry)
        notes = ["The E-step's bound touches at the dot; the M-step climbs it."]
        if is_exact:
            notes = [f"Nothing is hidden in this model, so the bound is the {self.objective} itself."]
        if held := self._held([entry], "current"):
            notes.append(f"{held}. As all move, the next value may miss the peak.")

        def frame(t: int, curves: Slice) -> Chart:
            layers = [
                *true_rule(x=self._true(entry)),
                Layer("line", curves.x, curves.objective, label=self.objective),
                Layer("line", curves.x, curves.bound, colour=ACCENT, style="dashed" if is_exact else "", label="bound"),
                Layer("rule", path[t + 1 : t + 2], colour=ACCENT, style="thin dashed", label="next value"),
                _current(path[t], self.ascent.heights[t]),
            ]
            x, y = Axis(name, span), Axis(self.objective, curves.window)
            return Chart(x, y, layers, title=f"Lower bound along {name}", notes=notes)

        return list(map(frame, self.shown, slices))

    def map(self, spans: dict[Entry, Span], side: int) -> Frames:
        """Returns the path over the contours of two entries, on a grid with `side` points each way."""
        (across, up), ascent = spans, self.ascent
        x, y = (np.linspace(*span, side) for span in spans.values())
        heights = np.array([[height(ascent.problem, ascent.iterates[-1], {across: a, up: b}) for b in y] for a in x])
        depths = np.nanmax([*heights.ravel(), ascent.heights[-1]]) - heights
        drops = contours.round_drops(depths) if np.isfinite(depths).any() else []
        shades = np.linspace(0.12, 1, len(drops))
        areas = [
            Layer("area", *end_to_end(contours.loops(x, y, depths, drop)), colour=colour)
            for drop, colour in zip(drops, blended(np.array([1 - shades, shades]), [LOW, HIGH]))
        ]
        true = np.array([[self._true(across)], [self._true(up)]])
        marks = (
            [Layer("cross", *true, colour=TRUE, label="true")] if np.isfinite(true).all() else true_rule(*true[:, 0])
        )
        levels = ", ".join(map(_number, drops[::-1]))
        notes = [f"Contours lie {levels} below the top." if drops else f"The {self.objective} is level here."]
        if held := self._held([across, up], "last"):
            notes.append(f"{held}, so the path's own heights differ.")
        x_axis, y_axis = (Axis(self.name(entry), span) for entry, span in spans.items())
        traced = np.array(sorted({*thinned(ascent.last, TRACED // 2), *self.shown}))
        path = np.array([[entry.of(params) for params in ascent.iterates] for entry in spans])

        def frame(t: int) -> Chart:
            so_far = Layer("line", *path[:, traced[traced <= t]], style="marked", label="path")
            layers = [*areas, so_far, *marks, _current(*path[:, t])]
            return Chart(x_axis, y_axis, layers, title=f"The path over the {self.objective}", notes=notes)

        return list(map(frame, self.shown))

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


def _current(x: float, y: float) -> Layer:
    return Layer("dots", [x], [y], colour=ACCENT, style="current")
