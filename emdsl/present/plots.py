"""Pictures of a fit. Which ones apply is read from the model's structure."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from emdsl.errors import Error, UsageError
from emdsl.fit.record import Record
from emdsl.language.model.ir import Variable
from emdsl.present import series
from emdsl.present.estimates import Estimate, Truth
from emdsl.present.scene import MAX_SCATTERED, Bins, Scene, View, short
from emdsl.present.survival import Survival

STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
}
WIDTH = 8.5  # inches
MAX_VARIABLES = 6  # that are pictured
MAX_PARAMETERS, MAX_ENTRIES = 7, 40  # that are followed by iteration, or set beside their true values
MAX_CURVES_NAMED, MAX_GROUPS = 10, 200
TRUE_LINE: dict[str, Any] = {"color": "0.25", "linestyle": ":", "linewidth": 1.6, "label": "true"}


@dataclass(frozen=True)
class Panel:
    title: str
    height: float
    draw: Callable[[Any], None]  # on a figure


def _matplotlib(name: str = "matplotlib") -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise Error("plots need matplotlib. Install it with: pip install matplotlib") from None


@contextmanager
def drawing() -> Iterator[None]:
    with _matplotlib().rc_context(STYLE), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph")
        yield


def as_figure(panels: list[Panel]) -> Any:
    pyplot, heights = _matplotlib("matplotlib.pyplot"), [panel.height + 0.3 for panel in panels]
    # The first figure loads the backend, whose settings `drawing` would undo.
    figure = pyplot.figure(figsize=(WIDTH, sum(heights)), layout="constrained")
    with drawing():
        for panel, part in zip(panels, figure.subfigures(len(panels), height_ratios=heights, squeeze=False)[:, 0]):
            part.suptitle(panel.title, fontweight="bold")
            panel.draw(part)
    figure._repr_mimebundle_ = partial(_on_display, figure)
    return figure


def _on_display(figure: Any, **formats: Any) -> None:
    """A notebook shows a cell's value, and then each figure that is still open."""
    pyplot = _matplotlib("matplotlib.pyplot")
    if pyplot.get_backend().endswith("inline"):
        pyplot.close(figure)


def convergence(record: Record, objective: str, truth: Truth) -> Panel:
    def on(figure: Any) -> None:
        names = list(record.params)[:MAX_PARAMETERS] if len(record.iterates) > 1 else []
        axes = figure.subplots(math.ceil((1 + len(names)) / 4), min(4, 1 + len(names)), squeeze=False).ravel()
        axes[0].plot(range(1, len(record.trace) + 1), record.trace, ".-", color="black")
        axes[0].set_title(objective)
        for axis, name in zip(axes[1:], names):
            values = np.array([np.ravel(params[name])[:MAX_ENTRIES] for params in record.iterates])
            lines = axis.plot(values, linewidth=1)
            for line, true in zip(lines, np.ravel(truth.params.get(name, []))):
                axis.axhline(true, **TRUE_LINE | {"color": line.get_color()})
            if 0 < 1e4 * values.min() < values.max() > 1:
                axis.set_yscale("log")
                axis.yaxis.set_major_formatter("{x:g}")  # the usual labels are mathematics, which is not parsed
                axis.yaxis.set_minor_formatter("")
            axis.set_title(short(name))
        for at, axis in enumerate(axes):
            axis.set(xlabel="iteration", visible=at <= len(names))
            axis.xaxis.get_major_locator().set_params(integer=True, nbins=5)
        axes[0].ticklabel_format(axis="y", useOffset=False)

    has_two_rows = len(record.params) > 3 and len(record.iterates) > 1
    title = "The winning start, by iteration" + (", with the true values dotted" if truth.params else "")
    return Panel(title, 4.6 if has_two_rows else 2.3, on)


def recovery(estimates: list[list[Estimate]], truth: Truth) -> Panel:
    """`estimates` has those of each parameter."""
    shown = [own[:MAX_ENTRIES] for own in estimates if own and own[0].param.name in truth.params][:MAX_PARAMETERS]
    across, down = min(4, len(shown)), math.ceil(len(shown) / 4)

    def on(figure: Any) -> None:
        axes = figure.subplots(down, across, squeeze=False).ravel()
        for axis, own in zip(axes, shown):
            name, places = own[0].param.name, np.arange(len(own))
            axis.hlines(places, *zip(*(row.interval for row in own)), color="C0", linewidth=1)
            axis.plot([row.value for row in own], places, "o", color="C0", label="estimate")
            axis.plot([truth.params[name][row.entry] for row in own], places, "x", color="black", label="true")
            axis.set_yticks(places, [short(", ".join(row.labels)) for row in own])
            axis.set(title=short(name), ylim=(len(own) - 0.5, -0.5))
            axis.margins(x=0.2)
        for axis in axes[len(shown) :]:
            axis.set_visible(False)
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper")
        if truth.notes:
            figure.supxlabel("\n".join(truth.notes), fontsize=8)

    return Panel("The estimates and the true values", down * (1.1 + 0.17 * max(map(len, shown))), on)


class Pictures:
    def __init__(self, scene: Scene, shape: tuple[int, int] | None, truth: Truth) -> None:
        self.scene, self.rows, self.record, self.shape = scene, scene.rows, scene.record, shape
        self.true = scene.under(truth.params) if truth.is_complete else None
        self.names, self.colours = scene.names, [f"C{k}" for k in scene.classes]
        if scene.latent:
            shares = scene.r @ self.rows.weight / self.rows.weight.sum()
            classes = self.record.classes.get(scene.latent.name)
            shares = np.array(classes["shares"]) if classes else shares
            self.names = [f"{short(name)} ({share:.0%})" for name, share in zip(scene.names, shares)]

    def panels(self) -> Iterator[Panel]:
        has_images = False
        for variable in self.scene.variables[:MAX_VARIABLES]:
            views = list(self.scene.views(variable))
            if self.shape and len(self.record.columns[variable.name]) == math.prod(self.shape):
                has_images, views = True, [view for view in views if view is View.SERIES]
                height = 2.0 * math.ceil(len(self.names) / 5)
                yield Panel(f"The mean of {variable.name} in each class", height, partial(self._images, variable))
            yield from (self._panel(variable, view) for view in views if not (has_images and view is View.SCATTER))
        for state in self.scene.model.evolving[:MAX_VARIABLES]:
            title = f"The smoothed {state.name}, and 1.96 deviations to each side"
            count = min(MAX_SCATTERED, len(list(self.scene.effects(state))))
            yield Panel(title, 0.6 + 1.7 * count, partial(series.states, self.scene, state))
        for latent in (own for own in self.scene.with_deviations if own.group and not own.is_chain):
            title = f"The posterior mean of {latent.name} in each group, and 1.96 deviations to each side"
            yield Panel(title, 3, partial(self._effects, latent))
        if self.shape and not has_images:
            raise UsageError(f"no observed variable has {self.shape[0]} x {self.shape[1]} columns")

    def _panel(self, variable: Variable, view: View) -> Panel:
        name = variable.name
        match view:
            case View.ANSWERS:
                height = min(40, 0.9 + 0.2 * sum(len(own) + 0.6 for own in self.record.levels[name][:60]))
                title = f"The probability of each answer to {name}"
                return Panel(
                    title + (", and the true one (×)" if self.true else ""), height, partial(self._answers, variable)
                )
            case View.PROFILES:
                return Panel(f"The mean of {name} in each class", 3.2, partial(self._profiles, variable))
            case View.LINES:
                title = f"The mean of {name} in each class, with other covariates averaged"
                return Panel(title, 3.4, partial(self._lines, variable))
            case View.HISTOGRAM:
                return Panel(f"The data and the fitted distribution of {name}", 3.2, partial(self._histogram, variable))
            case View.SCATTER:
                title = f"The rows, and the region that holds 95% of {'each class' if self.scene.latent else 'the fit'}"
                return Panel(title, 3.8 if len(self.record.columns[name]) == 2 else 3, partial(self._scatter, variable))
            case View.CURVES:
                return Panel(f"The item curves of {name}", 3.4, partial(self._curves, variable))
            case View.SURVIVAL:
                title = f"The chance of exceeding each value of {name}"
                return Panel(title, 3.4, partial(self._survival, variable))
            case View.BINNED:
                return Panel(f"The bins and the fitted distribution of {name}", 3.2, partial(self._binned, variable))
            case View.SERIES:
                title = f"{name} in order" + ", coloured by the most probable path" * bool(self.scene.model.chain)
                return Panel(title, 2.4, partial(series.outcomes, self.scene, variable))
            case View.SMOOTHED:
                height = 0.6 + 1.9 * min(MAX_SCATTERED, len(self.record.columns[name]))
                return Panel(
                    f"{name} in order, and its smoothed mean", height, partial(series.outcomes, self.scene, variable)
                )

    def _legend(self, figure: Any, axis: Any, *, is_needed: bool = False) -> None:
        handles = {label: handle for handle, label in zip(*axis.get_legend_handles_labels())}
        if (self.scene.latent or self.true or is_needed) and len(self.names) <= 12:
            figure.legend(handles.values(), handles, loc="outside right upper")

    def _points(self, axis: Any, x: np.ndarray, y: np.ndarray) -> None:
        colours = np.array(self.colours)[self.scene.r.argmax(0)]
        axis.scatter(x, y, s=np.clip(3000 / len(x), 3, 14), c=colours, alpha=0.55, linewidths=0)

    def _histogram(self, variable: Variable, figure: Any) -> None:
        axis, x, bins = figure.subplots(), np.ravel(self.rows[variable.name]), self.scene.bins(variable)
        x, weight = x[~np.isnan(x)], self.rows.weight[~np.isnan(x)]
        axis.hist(x, bins.edges, weights=weight / weight.sum() / bins.width, color="0.85", edgecolor="white")
        self._densities(variable, bins, axis)
        self._legend(figure, axis)

    def _binned(self, variable: Variable, figure: Any) -> None:
        axis, survival = figure.subplots(), Survival(self.scene, variable)
        left, width, members = survival.bars()
        axis.bar(left, members.sum(1), width, align="edge", color="0.85", edgecolor="white")
        self._densities(variable, survival.bins(), axis)
        self._legend(figure, axis)

    def _survival(self, variable: Variable, figure: Any) -> None:
        names = self.scene.titles(variable)[:MAX_SCATTERED]
        for at, axis in enumerate(figure.subplots(1, len(names), squeeze=False, sharey=True)[0]):
            if np.isnan(np.atleast_2d(self.rows[variable.name])[at]).all():
                continue
            survival = Survival(self.scene, variable, at)
            strata = list(survival.strata())
            for number, stratum in enumerate(strata):
                colour, of = (f"C{number}", f", {stratum.name}") if strata[1:] else ("black", "")
                label = survival.estimator + of
                axis.plot(*survival.empirical(stratum.rows), color=colour, alpha=0.45, linewidth=1.2, label=label)
                axis.plot(*survival.fitted(stratum.draws), color=colour, linewidth=1.6, label=f"the fit{of}")
            for k in self.scene.classes if self.scene.latent and not strata[1:] else ():
                curve = survival.fitted(self.scene.in_class(k))
                axis.plot(*curve, "--", color=self.colours[k], linewidth=1.1, label=self.names[k])
            for true in [Survival(self.true, variable, at)] if self.true else []:
                for stratum in true.strata():
                    axis.plot(*true.fitted(stratum.draws), **TRUE_LINE)
            axis.set(xlabel=names[at], ylabel="probability", ylim=(0, 1.02))
            axis.label_outer()
        self._legend(figure, figure.axes[0], is_needed=True)

    def _densities(self, variable: Variable, bins: Bins, axis: Any) -> None:
        (grid, curves), dot = self.scene.densities(variable, bins), "." if bins.by_value else ""
        for curve, name, colour in zip(curves if self.scene.latent else [], self.names, self.colours):
            axis.plot(grid, curve, f"{dot}-", color=colour, label=name, linewidth=1.3)
        axis.plot(grid, curves.sum(0), f"{dot}--", color="black", label="all", linewidth=1.1)
        if self.true:
            axis.plot(grid, np.nansum(self.true.densities(variable, bins)[1], 0), **TRUE_LINE)
        axis.set(xlabel=self.scene.titles(variable)[0], ylabel="probability" if bins.by_value else "density")

    def _curves(self, variable: Variable, figure: Any) -> None:
        names, trait = self.scene.titles(variable), self.scene.trait(variable)
        assert trait
        axes = figure.subplots(1, len(self.names), sharey=True, squeeze=False)[0]
        for k, axis in enumerate(axes):
            grid, means = self.scene.curves(variable, k)
            axis.plot(grid, means.T, label=names if len(names) > 1 else names[0], linewidth=1.2)
            axis.set(xlabel=short(trait.name), title=self.names[k] if self.scene.latent else "")
        axes[0].set_ylabel("probability" if variable.array.high == 1 else "expected answer")
        if len(names) <= MAX_CURVES_NAMED:
            figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper")

    def _effects(self, latent: Variable, figure: Any) -> None:
        entries = list(self.scene.effects(latent))
        for axis, (name, means, deviations) in zip(figure.subplots(1, len(entries), squeeze=False)[0], entries):
            order = np.argsort(means)[:: math.ceil(len(means) / MAX_GROUPS)]
            low, high = (np.clip(means + by * deviations, latent.array.low, latent.array.high) for by in (-1.96, 1.96))
            axis.vlines(np.arange(len(order)) + 1, low[order], high[order], color="0.75", linewidth=1)
            axis.plot(np.arange(len(order)) + 1, means[order], ".", color="C0")
            axis.axhline(means.mean(), color="0.4", linewidth=0.7)
            axis.set(xlabel="groups, in order" if len(order) == len(means) else "some groups, in order", ylabel=name)

    def _scatter(self, variable: Variable, figure: Any) -> None:
        x, names = self.rows[variable.name], self.record.columns[variable.name]
        pairs = {2: [(0, 1)], 3: [(0, 1), (0, 2), (1, 2)]}.get(len(x), [(0, 1), (0, 2), (2, 3)])
        for axis, (i, j) in zip(figure.subplots(1, len(pairs), squeeze=False)[0], pairs):
            self._points(axis, x[i], x[j])
            for k, (name, colour) in enumerate(zip(self.names, self.colours)):
                if (outline := self.scene.outline(variable, (i, j), k)).size:
                    axis.plot(*outline, color=colour, label=name, linewidth=1.4)
            for outline in [self.true.outline(variable, (i, j), k) for k in self.true.classes] if self.true else []:
                axis.plot(*outline, **TRUE_LINE)
            axis.set(xlabel=short(names[i]), ylabel=short(names[j]))
        self._legend(figure, axis)

    def _lines(self, variable: Variable, figure: Any) -> None:
        columns = self.scene.covariates(variable)[:3]
        for axis, (covariate, at) in zip(figure.subplots(1, len(columns), squeeze=False, sharey=True)[0], columns):
            self._points(axis, np.atleast_2d(self.rows[covariate.name])[at], np.ravel(self.rows[variable.name]))
            grid, means = self.scene.regressions(variable, covariate, at)
            for mean, name, colour in zip(means, self.names, self.colours):
                axis.plot(grid, mean, color=colour, label=name)
            for mean in self.true.regressions(variable, covariate, at)[1] if self.true else []:
                axis.plot(grid, mean, **TRUE_LINE)
            axis.set(
                xlabel=short(self.record.columns[covariate.name][at]),
                ylabel=short(self.record.columns[variable.name][0]),
            )
            axis.label_outer()
        self._legend(figure, axis)

    def _profiles(self, variable: Variable, figure: Any) -> None:
        axis, names = figure.subplots(), self.record.columns[variable.name]
        style = "o-" if len(names) <= 40 else "-"
        for k, (name, colour) in enumerate(zip(self.names, self.colours)):
            axis.plot(self.scene.expected(variable, k)[:, 0], style, color=colour, label=name, markersize=4)
        for means in [self.true.expected(variable, k) for k in self.true.classes] if self.true else []:
            axis.plot(means[:, 0], **TRUE_LINE)
        shown = range(0, len(names), math.ceil(len(names) / 40))
        is_crowded = sum(len(names[at]) + 2 for at in shown) > 90
        axis.set_xticks(
            shown, [short(names[at]) for at in shown], rotation=60 * is_crowded, ha="right" if is_crowded else "center"
        )
        axis.set(ylabel="probability" if variable.array.high == 1 else "mean")
        self._legend(figure, axis)

    def _answers(self, variable: Variable, figure: Any) -> None:
        columns, levels = self.record.columns[variable.name][:60], self.record.levels[variable.name]
        starts = np.cumsum([0, *(len(own) + 0.6 for own in levels)])
        axes = figure.subplots(1, len(self.names), sharey=True, squeeze=False)[0]
        for k, axis in enumerate(axes):
            for start, own, shares in zip(starts, levels[:60], self.scene.expected(variable, k)[..., 0]):
                bars = axis.barh(start + np.arange(len(own)), shares[: len(own)], color=self.colours[k])
                axis.bar_label(bars, fmt="%.2f", padding=2, fontsize=7, visible=not self.true)  # or crosses hide them
            for start, own, shares in zip(starts, levels, self.true.expected(variable, k)[:60]) if self.true else []:
                axis.plot(shares[: len(own), 0], start + np.arange(len(own)), "x", color="black")
            axis.set(title=self.names[k], xlim=(0, 1.2), xticks=[0, 0.5, 1])
        ticks = [
            (start + at, short(level) if at else f"{short(column)}:  {short(level)}")
            for start, column, own in zip(starts, columns, levels)
            for at, level in enumerate(own)
        ]
        axes[0].set_yticks(*zip(*ticks))
        axes[0].set_ylim(ticks[-1][0] + 0.8, -0.8)

    def _images(self, variable: Variable, figure: Any) -> None:
        means = [self.scene.expected(variable, k).reshape(self.shape or -1) for k in range(len(self.names))]
        for k, axis in enumerate(figure.subplots(math.ceil(len(means) / 5), min(5, len(means)), squeeze=False).ravel()):
            axis.set_axis_off()
            if k < len(means):
                axis.imshow(means[k], cmap="gray_r", vmin=np.min(means), vmax=np.max(means))
                axis.set_title(self.names[k])
