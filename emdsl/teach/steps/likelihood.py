"""Charts of the objective: by iteration, along a line with its lower bound, and over two entries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from emdsl.fit.engine.integration import Laplace
from emdsl.numerics.tolerances import NEGLIGIBLE
from emdsl.present.charts import ACCENT, GREY, TRUE, Axis, Chart, Layer, Span, around, blended, end_to_end, true_rule
from emdsl.present.estimates import Truth
from emdsl.teach.steps import contours
from emdsl.teach.steps.ascent import Ascent, Step, thinned
from emdsl.teach.steps.bound import Slice
from emdsl.teach.steps.entries import Entry, height
from emdsl.teach.steps.frames import Frames

TRACED = 200  # iterations, at most, on a line
LINEAR = 60  # iterations, past which the first ones would be lost on an even axis
OLD_AND_NEW = ((0, "old"), (1, "new"))
LOW, HIGH = "#f3f7fb", "#74a9d4"  # the shades of the outermost and the innermost contour


@dataclass(frozen=True, kw_only=True)
class Likelihood:
    ascent: Ascent
    steps: list[Step]
    summit: float | None  # where another start ends, if that is higher
    objective: str  # its name
    truth: Truth
    name: Callable[[Entry], str]

    @property
    def shown(self) -> list[int]:
        return [step.now for step in self.steps]

    def trace(self) -> Frames:
        ascent, true = self.ascent, np.nan
        if self.truth.is_complete:
            true = ascent.problem.at(self.truth.params).objective
        gains = [f"{'−' if gain < -NEGLIGIBLE else '+'}{_number(abs(gain))}" for gain in np.diff(ascent.heights)]
        integration = ascent.problem.program.integration
        promise = "No iteration can lower it." if integration.is_exact else "It is approximate, so it can fall."
        return self._by_iteration(
            np.array(ascent.heights),
            true,
            [gains[step.old] if step.kind == "M" else "" for step in self.steps],
            title=f"The {self.objective}",
            label=self.objective,
            caption=f"{promise} The number is the M-step's change.",
            summit=[] if self.summit is None else [self.summit],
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
        self,
        values: np.ndarray,
        true: float,
        texts: list[str],
        *,
        title: str,
        label: str,
        caption: str,
        summit: Sequence[float] = (),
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
        y = Axis(label, around([*values, true, *summit], 0.1))

        def frame(t: int, text: str) -> Chart:
            so_far = traced[traced <= t]
            layers = [
                Layer("line", place[traced], values[traced], colour=GREY, style="thin"),
                *true_rule(y=true),
                *(Layer("rule", y=[level], style="thin dashed", label="the best start's end") for level in summit),
                Layer("line", place[so_far], values[so_far], style="marked"),
                _current(place[t], values[t]),
                Layer("text", [place[t]], [values[t]], text=[text], colour=ACCENT),
            ]
            return Chart(x, y, layers, title=title, notes=[caption])

        return list(map(frame, self.shown, texts))

    def bound(self, entry: Entry | None, slice_at: Callable[[int], Slice], is_exact: bool) -> Frames:
        """Returns the curves along an entry, or else along the M-step, where heights count from the old one."""
        label, notes = "lower bound", ["The E-step makes the bound touch, and the M-step climbs it."]
        if is_exact:
            notes = [f"This fit has no E-step, so the bound is the {self.objective} itself."]
        elif isinstance(self.ascent.problem.program.integration, Laplace):
            label, notes = "approximate bound", ["Under Laplace's approximation, the two curves can cross."]
        if not entry:
            notes.append("On this axis all the parameters move together, in a straight line.")
        elif held := self._held([entry], "old"):
            notes.append(f"{held} here. EM moves them too, so it may miss the peak.")

        def frame(step: Step) -> Chart:
            curves, level = slice_at(step.old), self.ascent.heights[step.old]
            course, zero = curves.course, 0 if entry else level
            now = course.following if step.kind == "M" else course.here
            bound = ((), ()) if step.kind == "start" else (curves.x, curves.bound - zero)
            layers = [
                *true_rule(x=self._true(entry) if entry else np.nan),
                Layer("line", curves.x, curves.objective - zero, label=self.objective),
                Layer("line", *bound, colour=ACCENT, style="dashed" if is_exact else "", label=label),
                Layer("rule", [now] if step.kind == "M" else [], colour=ACCENT, style="thin dashed"),
                Layer("dots", [course.here], [level - zero], colour=GREY, style="current"),
                _current(now, curves.bound[curves.x == now][0] - zero),
            ]
            x = Axis(self.name(entry), course.span) if entry else Axis("parameters", course.span, OLD_AND_NEW)
            y = Axis(self.objective if entry else "gain", (curves.window[0] - zero, curves.window[1] - zero))
            return Chart(x, y, layers, title=f"The bound along {x.label if entry else 'the M-step'}", notes=notes)

        return list(map(frame, self.steps))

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
        cross = Layer("cross", *true, colour=TRUE, label="true")
        marks = [cross] if np.isfinite(true).all() else true_rule(*true[:, 0])
        levels = ", ".join(map(_number, drops[::-1]))
        notes = [f"The contours lie {levels} below the top." if drops else f"The {self.objective} is level here."]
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
        ratios = " or ratios" if any(entry.is_share for entry in entries) else ""
        return f"The other parameters keep their {when} values{ratios}"


def _number(value: float) -> str:
    return f"{value:.0f}" if 100 <= value < 1e7 else f"{value:.3g}"


def _current(x: float, y: float) -> Layer:
    return Layer("dots", [x], [y], colour=ACCENT, style="current")
