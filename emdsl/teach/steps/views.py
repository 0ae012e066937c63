"""Charts of the data, coloured by what each iteration's E-step makes of them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from emdsl.errors import FitError, listing, plural
from emdsl.language.model.ir import Variable
from emdsl.present.scene import Scene, View, short
from emdsl.present.survival import Survival
from emdsl.teach.steps import charts
from emdsl.teach.steps.charts import GREY, INK, TRUE, Axis, Chart, Layer, Shape, around, class_colour, shape

MAX_VARIABLES, MAX_COVARIATES = 4, 2
MAX_COLUMNS, MAX_BARS = 24, 40  # side by side
MAX_DOTS = 2400  # in a chart that has one for each cell
NO_CLASS = "#c3d3e4"


class Views:
    """Each frame has a scene of the same rows, and so has the truth, if it is complete."""

    def __init__(self, scenes: list[Scene], true: Scene | None) -> None:
        self.scenes, self.true, self.last = scenes, true, scenes[-1]
        self.rows, self.columns = self.last.rows, self.last.record.columns
        self.colours = [class_colour(k) for k in self.last.classes]
        hidden = (v for v in self.last.model.latents if not v.states)
        self.shaded = None if self.last.latent else next((f"{v.name}_1" if v.axis else v.name for v in hidden), None)

    def charts(self) -> tuple[list[Chart], list[str]]:
        """With notes on those that are left out."""
        variables, found, notes = self.last.variables or list(self.last.model.observed), [], []
        for variable in variables[:MAX_VARIABLES]:
            # The rows themselves come before what is expected of them.
            for view in [] if np.isnan(self.rows[variable.name]).all() else list(self.last.views(variable))[::-1]:
                try:
                    found += self._charts(variable, view)
                except FitError as error:
                    notes.append(f"A picture of the data is left out: {error}.")
        if unseen := [variable.name for variable in variables[MAX_VARIABLES:]]:
            notes.append(f"Not pictured: {listing(unseen)}.")
        return found, notes

    def _charts(self, variable: Variable, view: View) -> list[Chart]:
        if view is View.SERIES:
            return [self._series(variable)]
        if view is View.SMOOTHED:
            return [self._series(variable, at) for at in range(len(self.columns[variable.name]))[:MAX_COVARIATES]]
        if view is View.ANSWERS or variable.levels is not None:
            return [self._answers(variable)]
        if view is View.LINES:
            return [self._lines(variable, *own) for own in self.last.covariates(variable)[:MAX_COVARIATES]]
        if view is View.CURVES:
            return []
        if view in (View.SURVIVAL, View.BINNED):
            return [self._survival(variable)]
        others = {View.HISTOGRAM: self._histogram, View.SCATTER: self._scatter, View.PROFILES: self._profiles}
        return [others[view](variable)]

    # The rows' colours

    @cached_property
    def _tints(self) -> list[list[str]]:
        """[frame, row]"""
        if not self.shaded:
            return [charts.blended(scene.r, self.colours) for scene in self.scenes]
        means = np.array([scene.posteriors[self.shaded] for scene in self.scenes])
        low, high = np.nanquantile(means[-1], [0.02, 0.98])
        return [charts.ramped((own - low) / (high - low)) for own in means]

    @property
    def _meaning(self) -> str:
        if self.last.latent:
            return f"Colours mix as the responsibilities for {self.last.latent.name} do."
        if self.shaded:
            return f"Colour is the posterior mean of {self.shaded}, from low (purple) to high (yellow)."
        return "No class belongs to a whole row, so there is one colour." if self.last.model.latents else ""

    def _dots(self, x: np.ndarray, y: np.ndarray, rows: np.ndarray | None = None) -> Layer:
        """One for each row, or for each of these. Its area tells its weight."""
        rows = np.arange(len(x)) if rows is None else rows
        is_seen = np.isfinite(x) & np.isfinite(y)
        rows, weight = rows[is_seen], self.rows.weight[rows[is_seen]]
        size = np.clip(22 / np.sqrt(len(rows) + 1), 0.55, 1.6) * np.sqrt(weight / self.rows.weight.mean()).clip(0.6, 3)
        fixed = shape(x=x[is_seen], y=y[is_seen]) | {"size": size.round(2).tolist()}
        frames = [{"colours": "".join(own[row] for row in rows)} for own in self._tints]
        return Layer(kind="dots", fixed=fixed, frames=frames)

    def _stacked(self, x: np.ndarray, width: float, members: np.ndarray) -> list[Layer]:
        """Bars that are split among the classes. `members` [bar, row] is what each row adds to each."""
        tops = np.array([np.cumsum(np.nan_to_num(scene.r) @ members.T, 0) for scene in self.scenes])
        bases = np.concatenate([0 * tops[:, :1], tops[:, :-1]], 1)
        return [
            Layer(
                kind="bars",
                colour=colour if self.last.latent else NO_CLASS,
                fixed=shape(x=x, size=width),
                frames=[shape(y=top, base=base) for top, base in zip(tops[:, k], bases[:, k])],
            )
            for k, colour in enumerate(self.colours)
        ]

    # The fit

    def _curves(self, curves: Callable[[Scene], list[np.ndarray]], style: str = "") -> list[Layer]:
        """One [2, points] for each class."""
        found = [[shape(x=x, y=y) for x, y in curves(scene)] for scene in self.scenes]
        layers = [
            Layer(kind="line", colour=colour if self.last.latent else INK, style=f"cased {style}", frames=list(frames))
            for colour, frames in zip(self.colours, zip(*found))
        ]
        if self.true:
            x, y = charts.end_to_end(curves(self.true))
            layers.insert(0, Layer(kind="line", colour=TRUE, style="dotted", label="true", fixed=shape(x=x, y=y)))
        return layers

    def _chart(self, title: str, caption: str, x: Axis, y: Axis, layers: list[Layer]) -> Chart:
        names = self.last.names[: len(charts.CLASS_COLOURS)] if self.last.latent else []
        keys = [Layer(kind="dots", colour=colour, label=short(name)) for name, colour in zip(names, self.colours)]
        if np.ptp(self.rows.weight) and any(layer.kind == "dots" for layer in layers):
            caption += " A larger dot counts for more rows."
        return Chart(title=title, caption=f"{self._meaning} {caption}".strip(), x=x, y=y, layers=keys + layers)

    @property
    def _each(self) -> str:
        return "each class" if self.last.latent else "the fit"

    # The views

    def _histogram(self, variable: Variable) -> Chart:
        x, bins, name = np.ravel(self.rows[variable.name]), self.last.bins(variable), self._name(variable)
        place = np.where(x == bins.edges[-1], len(bins.centres), np.digitize(x, bins.edges)) - 1
        share = self.rows.weight / self.rows.weight[np.isfinite(x)].sum() / bins.width
        members = (place == np.arange(len(bins.centres))[:, None]) * share
        densities = {scene: scene.densities(variable, bins, 120) for scene in filter(None, [*self.scenes, self.true])}
        totals = {scene: shape(x=grid, y=np.nansum(own, 0)) for scene, (grid, own) in densities.items()}
        style, tallest = "marked" if bins.by_value else "", members.sum(1).max()
        top = 1.08 * np.clip(np.nanmax([own["y"] for own in totals.values()]), tallest, 1.5 * tallest)
        layers = self._stacked(bins.centres, bins.width, members)
        if self.last.latent:
            curves = self._curves(lambda s: [np.array([densities[s][0], own]) for own in densities[s][1]], style)
            layers += curves[bool(self.true) :]
        if self.true:
            layers.append(Layer(kind="line", colour=TRUE, style="dotted", label="true", fixed=totals[self.true]))
        style += " thin dashed" if self.last.latent else ""
        layers.append(Layer(kind="line", style=style, label="the fit", frames=[totals[s] for s in self.scenes]))
        has_rug = not bins.by_value or bool(self.shaded)
        if has_rug:
            layers.append(self._dots(x, -top * np.random.default_rng(0).uniform(0.03, 0.13, len(x))))
        across = Axis(name, [around(bins.edges, 0.02)], _whole_ticks(bins.centres) if bins.by_value else [])
        up = Axis("probability" if bins.by_value else "density", [(-0.16 * top if has_rug else 0, top)])
        caption = "Below the bars is a dot for each row." if has_rug else ""
        return self._chart(f"The data: {name}", caption + _left_out(place, len(members), x), across, up, layers)

    def _survival(self, variable: Variable) -> Chart:
        """Of its first column."""
        data, name = Survival(self.last, variable), self.last.titles(variable)[0]

        def curve(scene: Scene, classes: Iterable[int]) -> np.ndarray:
            return Survival(scene, variable).fitted(np.any([scene.in_class(k) for k in classes], 0))

        x, y = data.empirical(data.is_seen)
        layers = [Layer(kind="line", colour=GREY, label=data.estimator, fixed=shape(x=x, y=y))]
        layers += self._curves(lambda scene: [curve(scene, [k]) for k in scene.classes])
        if self.last.latent:
            frames = [shape(x=x, y=y) for x, y in (curve(scene, scene.classes) for scene in self.scenes)]
            layers.append(Layer(kind="line", style="thin dashed", label="the fit", frames=frames))
        chart = self._chart(
            f"The data: {name}", "", Axis(name, [around(x, 0.02)]), Axis("probability", [(0, 1.02)]), layers
        )
        return replace(chart, caption="The chance of exceeding each value. The grey steps assume no model.")

    def _scatter(self, variable: Variable) -> Chart:
        x, (i, j) = self.rows[variable.name], sorted(self._telling(variable)[:2])
        outlines = self._curves(lambda scene: [scene.outline(variable, (i, j), k, 48) for k in scene.classes])
        across, up = (Axis(self._name(variable, at), [around(x[at], 0.12)]) for at in (i, j))
        caption = f"An ellipse holds 95% of {self._each}.{_some_columns(2, len(x))}{_with_gaps(x[i] + x[j])}"
        return self._chart(
            f"The data: {up.label} and {across.label}", caption, across, up, [self._dots(x[i], x[j]), *outlines]
        )

    def _lines(self, variable: Variable, covariate: Variable, at: int) -> Chart:
        x, y = np.atleast_2d(self.rows[covariate.name])[at], np.ravel(self.rows[variable.name])

        def means(scene: Scene) -> list[np.ndarray]:
            grid, found = scene.regressions(variable, covariate, at, 30)
            return [np.array([grid, own]) for own in found]

        across, up = Axis(self._name(covariate, at), [around(x)]), Axis(self._name(variable), [around(y, 0.1)])
        others = ", with other covariates averaged" if len(self.last.covariates(variable)) > 1 else ""
        caption = f"A line is the mean of {self._each}{others}.{_with_gaps(x + y)}"
        layers = [self._dots(x, y), *self._curves(means)]
        return self._chart(f"The data: {up.label} against {across.label}", caption, across, up, layers)

    def _series(self, variable: Variable, column: int = 0) -> Chart:
        y, name = np.atleast_2d(self.rows[variable.name])[column], self.last.titles(variable)[column]
        x = np.arange(len(y)) + 1.0
        thread = charts.end_to_end(np.split(np.array([x, y]), self.rows.per(self.last.model.series).starts[1:], axis=1))
        layers = [
            Layer(kind="line", colour=GREY, style="faint", fixed=shape(x=thread[0], y=thread[1])),
            self._dots(x, y),
        ]
        levels = self.last.record.levels.get(variable.name, [[]])[0]
        up = Axis(name, [around(y, 0.08)], [(at, short(level)) for at, level in enumerate(levels, 1)])
        caption = f"They are smoothed over the steps shown.{_with_gaps(y)}"
        return self._chart(f"The data: {name} in order", caption, Axis("row", [around(x, 0.02)]), up, layers)

    def _profiles(self, variable: Variable) -> Chart:
        assert variable.law
        table, columns = self.rows[variable.name], sorted(self._telling(variable)[:MAX_COLUMNS])
        rng, places = np.random.default_rng(0), np.arange(len(columns))
        rows = rng.permutation(len(self.rows))[: MAX_DOTS // len(columns)]
        # Within a column, the rows stand in the order of the colours that they end with.
        ending = self.last.posteriors[self.shaded] if self.shaded else np.array(self.last.classes) @ self.last.r
        rows = rows[np.argsort(ending[rows], kind="stable")]
        x, y = places[:, None] + np.linspace(-0.33, 0.33, len(rows)), table[columns][:, rows]
        if variable.law.support.whole:
            y = y + rng.uniform(-0.1, 0.1, y.shape)
        dots = self._dots(x.ravel(), y.ravel(), np.tile(rows, len(columns)))
        means = self._curves(
            lambda scene: [np.array([places, scene.expected(variable, k)[columns, 0]]) for k in scene.classes], "marked"
        )
        ticks = [(place, self._name(variable, at)) for place, at in enumerate(columns)]
        across, up = Axis("", [(-0.5, len(columns) - 0.5)], ticks), Axis(variable.name, [around(y)])
        caption = f"A dot is a cell, nudged aside; a line has the means of {self._each}."
        caption += _some_columns(len(columns), len(table))
        caption += f" Dots are of {len(rows)} rows." if len(rows) < len(self.rows) else ""
        return self._chart(f"The data: each column of {variable.name}", caption, across, up, [dots, *means])

    def _answers(self, variable: Variable) -> Chart:
        table, levels = np.atleast_2d(self.rows[variable.name]), self.last.record.levels[variable.name]
        answers = [(at, code, level) for at, own in enumerate(levels) for code, level in enumerate(own, 1)]
        shown = answers[:MAX_BARS]
        x = np.array([place + 0.6 * at for place, (at, _, _) in enumerate(shown)])
        answered = ~np.isnan(table) @ self.rows.weight
        members = np.array([(table[at] == code) * self.rows.weight / answered[at] for at, code, _ in shown])

        def fitted(scene: Scene) -> Shape:
            drawn = np.atleast_2d(scene.drawn[variable.name])
            shares = [(drawn[at] == code).mean() for at, code, _ in shown]
            ticks = charts.end_to_end(np.array([[a - 0.45, a + 0.45], [b, b]]) for a, b in zip(x, shares))
            return shape(x=ticks[0], y=ticks[1])

        layers = [replace(layer, style="solid") for layer in self._stacked(x, 0.8, np.nan_to_num(members))]
        if self.true:
            layers.append(Layer(kind="line", colour=TRUE, style="dotted", label="true", fixed=fitted(self.true)))
        layers.append(Layer(kind="line", label="the fit, simulated", frames=list(map(fitted, self.scenes))))
        top = 1.3 * np.nanmax(members.sum(1))
        if variable.axis:
            bars = {at: x[[own == at for own, _, _ in shown]] for at, _, _ in shown}
            centres, widths = zip(*((own.mean(), len(own) + 0.5) for own in bars.values()))
            names = {"text": [self._name(variable, at) for at in bars]}
            layers.append(Layer(kind="heading", fixed=shape(x=centres, size=widths) | names))
        ticks = [(place, short(level)) for place, (_, _, level) in zip(x, shown)]
        across = Axis("" if variable.axis else self._name(variable), [(-0.7, x[-1] + 0.7)], ticks)
        up = Axis("share of the rows", [(0, top)])
        caption = f"Only {len(shown)} of the {len(answers)} answers are shown." if len(shown) < len(answers) else ""
        chart = self._chart(f"The data: answers to {variable.name}", caption, across, up, layers)
        split = (
            f"Each bar is split as the responsibilities for {self.last.latent.name} are." if self.last.latent else ""
        )
        return replace(chart, caption=f"{split} {caption}".strip())

    def _name(self, variable: Variable, at: int = 0) -> str:
        return short(self.columns[variable.name][at])

    def _telling(self, variable: Variable) -> list[int]:
        """Its columns, by the share of their variance that lies between the classes at the end."""
        table, r = self.rows[variable.name], np.nan_to_num(self.last.r) * self.rows.weight
        weight = ~np.isnan(table) * self.rows.weight
        centred = np.nan_to_num(table - (np.nansum(table * weight, 1) / weight.sum(1))[:, None])
        between = ((centred @ r.T) ** 2 / (r.sum(1) + 1e-300)).sum(1) / (centred**2 * weight).sum(1)
        return np.argsort(-between.round(6), kind="stable").tolist()


def _whole_ticks(values: np.ndarray) -> list[tuple[float, str]]:
    """Where round numbers would be fractions."""
    return [(value, f"{value:.0f}") for value in values] if len(values) <= 12 else []


def _some_columns(shown: int, count: int) -> str:
    return f" These are {shown} of the {count:,} columns." if shown < count else ""


def _with_gaps(values: np.ndarray) -> str:
    count = np.isnan(values).sum()
    return f" Not drawn: {plural(count, 'row')} with a gap." if count else ""


def _left_out(place: np.ndarray, bars: int, x: np.ndarray) -> str:
    count = (np.isfinite(x) & ((place < 0) | (place >= bars))).sum()
    return _with_gaps(x) + (f" Off the axis: {plural(count, 'row')}." if count else "")
