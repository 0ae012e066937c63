"""Pictures of a fit. Which ones apply is read from the model's structure."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import numpy as np

from emdsl.algebra.evaluate import tabulate
from emdsl.algebra.symbols import ROW
from emdsl.derive.implied import NoClosedForm, conditional_mean
from emdsl.engine.rows import take, without
from emdsl.errors import Error, UsageError, printable
from emdsl.model.ir import Variable
from emdsl.model.laws import Categorical, Tensor
from emdsl.model.sampling import draw, known_values
from emdsl.results.labels import class_names
from emdsl.results.prediction import Predictor, observed_classes, responsibilities
from emdsl.results.record import Record
from emdsl.runtime.blocks import Arrays, Block

STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
}
WIDTH = 8.5  # inches
MAX_VARIABLES = 6  # that are pictured
MAX_SCATTERED = 4  # columns, past which scatter plots alone no longer show how the classes differ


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


def _short(text: str) -> str:
    return printable(text if len(text) <= 28 else text[:27] + "…")


def convergence(record: Record) -> Panel:
    def on(figure: Any) -> None:
        names = list(record.params)[:7] if len(record.iterates) > 1 else []
        axes = figure.subplots(math.ceil((1 + len(names)) / 4), min(4, 1 + len(names)), squeeze=False).ravel()
        axes[0].plot(range(1, len(record.trace) + 1), record.trace, ".-", color="black")
        axes[0].set_title("log-likelihood" if abs(record.trace[-1] - record.loglik) < 1e-6 else "log posterior")
        for axis, name in zip(axes[1:], names):
            values = np.array([np.ravel(params[name])[:40] for params in record.iterates])
            axis.plot(values, linewidth=1)
            axis.set_yscale("log" if 0 < 1e4 * values.min() < values.max() > 1 else "linear")
            axis.set_title(_short(name))
        for at, axis in enumerate(axes):
            axis.set(xlabel="iteration", visible=at <= len(names))
            axis.xaxis.get_major_locator().set_params(integer=True, nbins=5)
        axes[0].ticklabel_format(axis="y", useOffset=False)

    has_two_rows = len(record.params) > 3 and len(record.iterates) > 1
    return Panel("The winning start, by iteration", 4.6 if has_two_rows else 2.3, on)


def criteria(rows: list[dict[str, Any]]) -> Panel:
    fitted, name = [row for row in rows if "bic" in row], next(iter(rows[0]["consts"]))

    def on(figure: Any) -> None:
        axis, places = figure.subplots(), [", ".join(map(str, row["consts"].values())) for row in fitted]
        for key, style in (("bic", "o-"), ("aic", ".--")):
            axis.plot(places, [row[key] for row in fitted], style, label=key.upper())
        axis.set(xlabel=", ".join(rows[0]["consts"]), ylabel="lower is better")
        axis.legend()

    return Panel(f"BIC by {name}", 2.8, on)


class Pictures:
    """`rows` are some of the data, with each group's rows together."""

    def __init__(self, predictor: Predictor, rows: Block, shape: tuple[int, int] | None) -> None:
        self.predictor, self.rows, self.shape = predictor, rows, shape
        self.model, self.record = predictor.model, predictor.record
        self.known = known_values(self.model, self.record.params, self.record.sizes)
        self.posteriors = predictor.posteriors(rows)
        candidates = [v for v in (*self.model.latents, *observed_classes(self.model)) if v.states and not v.axis]
        self.latent = next(
            (v for v in candidates if any(c in self.model.children(v) for c in self.model.observed)), None
        )
        self.first = self.latent.states[0] if self.latent and self.latent.states else 1
        self.r = self._responsibilities(self.posteriors)
        shares = self.r @ rows.weight / rows.weight.sum()
        shares = self.record.classes.get(self.latent.name, {}).get("shares", shares) if self.latent else shares
        names = class_names(self.latent, len(self.r), self.record) if self.latent else ["the fit"]
        self.names = [f"{_short(name)} ({share:.0%})" if self.latent else name for name, share in zip(names, shares)]
        self.colours = [f"C{k}" for k in range(len(self.r))]

    def _responsibilities(self, posteriors: dict[str, np.ndarray]) -> np.ndarray:
        if self.latent:
            return responsibilities(posteriors, self.latent.name, self.first)
        return np.ones((1, len(posteriors["loglik"])))

    def panels(self) -> Iterator[Panel]:
        has_images = False
        for variable in [v for v in self.model.observed if v is not self.latent][:MAX_VARIABLES]:
            assert variable.law
            count = len(self.record.columns[variable.name])
            if self.shape and count == math.prod(self.shape):
                has_images = True
                height = 2.0 * math.ceil(len(self.r) / 5)
                yield Panel(f"The mean of {variable.name} in each class", height, partial(self._images, variable))
            elif panel := self._by_class(variable, count):
                yield panel
            if count > 1 and not variable.law.support.whole and not has_images:
                title = f"The rows, and the region that holds 95% of {'each class' if self.latent else 'the fit'}"
                yield Panel(title, 3.8 if count == 2 else 3, partial(self._scatter, variable))
            if self.model.chain and count == 1:
                title = f"{variable.name} in order, coloured by the most probable path"
                yield Panel(title, 2.4, partial(self._series, variable))
        if self.shape and not has_images:
            raise UsageError(f"no observed variable has {self.shape[0]} x {self.shape[1]} columns")

    def _by_class(self, variable: Variable, count: int) -> Panel | None:
        """What each class expects of a variable with so many columns."""
        name, law = variable.name, variable.law
        assert law
        if isinstance(law, Categorical):
            height = min(40, 0.9 + 0.2 * sum(len(own) + 0.6 for own in self.record.levels[name][:60]))
            return Panel(f"The probability of each answer to {name}", height, partial(self._answers, variable))
        if count > 1 and (law.support.whole or count > MAX_SCATTERED):
            return Panel(f"The mean of {name} in each class", 3.2, partial(self._profiles, variable))
        if count > 1:
            return None
        bounds = {ref.array for ref in law.support.high.free_symbols}  # a number of trials is no covariate
        numeric = [v for v in self.model.read if v.levels is None and v.array not in bounds]
        if covariates := [v for v in numeric if variable in self.model.children(v)]:
            title = f"The mean of {name} in each class, with other covariates averaged"
            return Panel(title, 3.4, partial(self._lines, variable, covariates))
        return Panel(f"The data and the fitted distribution of {name}", 3.2, partial(self._histogram, variable))

    @cached_property
    def _drawn(self) -> Arrays:
        """Draws from the fit at the data's covariates, with a row for each class's value."""
        repeats = max(1, min(60_000, 3_000_000 // sum(map(len, self.record.columns.values()))) // len(self.rows))
        places = np.tile(np.arange(len(self.rows)), repeats)
        if self.rows.first is None:
            weight = self.rows.weight
            places = np.random.default_rng(0).choice(len(weight), len(places), p=weight / weight.sum())
        given = take(without(self.rows, [variable.name for variable in self.model.observed]), places)
        drawn = draw(self.model, self.known, given, np.random.default_rng(0))
        return {
            v.name: drawn[v.name] if v.unit == ROW else drawn[v.name][..., given.group] for v in self.model.variables
        }

    def _in_class(self, k: int) -> np.ndarray:
        return (
            self._drawn[self.latent.name] == k + self.first
            if self.latent
            else np.ones(self._drawn[self.model.observed[0].name].shape[-1], bool)
        )

    def _expected(self, variable: Variable, k: int, changed: Arrays | None = None) -> np.ndarray:
        """Its mean, or its levels' probabilities, in one class: [column, ..., one for each value in `changed`].

        Whatever else it depends on is averaged over the class's draws.
        """
        law, members = variable.law, np.argsort(~self._in_class(k), kind="stable")[: self._in_class(k).sum() or 1][:500]
        count = max((value.shape[-1] for value in (changed or {}).values()), default=1)
        rows = np.arange(count * len(members))
        given = {name: np.tile(drawn[..., members], count) for name, drawn in self._drawn.items()}
        given |= {self.latent.name: np.full(len(rows), k + self.first)} if self.latent else {}
        given |= {name: np.repeat(value, len(members), -1) for name, value in (changed or {}).items()}
        values = self.known | {own.array: given[own.name] for own in self.model.variables}
        try:
            mean = law["p"] if isinstance(law, Categorical) else Tensor(conditional_mean(variable))
            axes = [*filter(None, [variable.axis]), *mean.axes]
            table = tabulate(mean.body, axes, values, dict.fromkeys(self.model.units, rows + 1))
        except NoClosedForm:
            del given[variable.name]
            block = Block(cells=given, weight=np.ones(len(rows)))
            table = draw(self.model, self.known, block, np.random.default_rng(0))[variable.name]
        table = table.reshape(*table.shape[:-1], count, -1).mean(-1)
        return table if variable.axis else table[None]

    def _legend(self, figure: Any, axis: Any) -> None:
        if self.latent and len(self.r) <= 12:
            figure.legend(*axis.get_legend_handles_labels(), loc="outside right upper")

    def _points(self, axis: Any, x: np.ndarray, y: np.ndarray) -> None:
        axis.scatter(
            x, y, s=np.clip(3000 / len(x), 3, 14), c=np.array(self.colours)[self.r.argmax(0)], alpha=0.55, linewidths=0
        )

    def _histogram(self, variable: Variable, figure: Any) -> None:
        assert variable.law
        axis, x = figure.subplots(), np.ravel(self.rows[variable.name])
        x, weight = x[~np.isnan(x)], self.rows.weight[~np.isnan(x)]
        low, high = np.quantile(x, [0.002, 0.998]) if len(x) > 1000 else (x.min(), x.max())
        by_value = variable.law.support.whole and high - low <= 150
        edges = (
            np.arange(np.floor(low) - 0.5, high + 1)
            if by_value
            else np.linspace(low, high, int(np.clip(2.5 * weight.sum() ** 0.4, 8, 60)))
        )
        axis.hist(x, edges, weights=weight / weight.sum() / (edges[1] - edges[0]), color="0.85", edgecolor="white")
        if len(self.model.read) == 1 and self.rows.first is None:
            grid = edges[1:] - 0.5 if by_value else np.linspace(low, high, 400)
            grid = np.unique(grid.round()) if variable.law.support.whole else grid
            found = self.predictor.posteriors(
                Block(cells={variable.name: grid[None] if variable.axis else grid}, weight=np.ones(len(grid)))
            )
            curves = self._responsibilities(found) * np.exp(found["loglik"])
        else:  # the density depends on other columns or other rows, so it is averaged over draws
            drawn, grid = np.ravel(self._drawn[variable.name]), (edges[1:] + edges[:-1]) / 2
            curves = (
                np.array([np.histogram(drawn[self._in_class(k)], edges)[0] for k in range(len(self.r))])
                / len(drawn)
                / (edges[1] - edges[0])
            )
        for curve, name, colour in zip(curves if self.latent else [], self.names, self.colours):
            axis.plot(grid, curve, ".-" if by_value else "-", color=colour, label=name, linewidth=1.3)
        axis.plot(grid, curves.sum(0), ".--" if by_value else "--", color="black", label="all", linewidth=1.1)
        axis.set(xlabel=_short(self.record.columns[variable.name][0]), ylabel="probability" if by_value else "density")
        self._legend(figure, axis)

    def _scatter(self, variable: Variable, figure: Any) -> None:
        x, names = self.rows[variable.name], self.record.columns[variable.name]
        pairs = {2: [(0, 1)], 3: [(0, 1), (0, 2), (1, 2)]}.get(len(x), [(0, 1), (0, 2), (2, 3)])
        circle = np.exp(1j * np.linspace(0, 2 * np.pi, 100))
        for axis, (i, j) in zip(figure.subplots(1, len(pairs), squeeze=False)[0], pairs):
            self._points(axis, x[i], x[j])
            for k in (k for k in range(len(self.r)) if self._in_class(k).sum() > 30):
                drawn = core = self._drawn[variable.name][[i, j]][:, self._in_class(k)]
                for _ in range(4):  # heavy tails would decide the shape
                    centre, root = (
                        core.mean(1, keepdims=True),
                        np.linalg.cholesky(np.cov(core) * (1 + 1e-9 * np.eye(2))),
                    )
                    distance = np.hypot(*np.linalg.solve(root, drawn - centre))
                    core = drawn[:, distance <= np.quantile(distance, 0.95)]
                outline = centre + np.quantile(distance, 0.95) * root @ [circle.real, circle.imag]
                axis.plot(*outline, color=self.colours[k], label=self.names[k], linewidth=1.4)
            axis.set(xlabel=_short(names[i]), ylabel=_short(names[j]))
        self._legend(figure, axis)

    def _lines(self, variable: Variable, covariates: list[Variable], figure: Any) -> None:
        columns = [(v, at) for v in covariates for at in range(len(self.record.columns[v.name]))][:3]
        for axis, (covariate, at) in zip(figure.subplots(1, len(columns), squeeze=False, sharey=True)[0], columns):
            table = np.atleast_2d(self.rows[covariate.name])
            self._points(axis, table[at], np.ravel(self.rows[variable.name]))
            grid = np.repeat(np.nanmean(table, 1, keepdims=True), 60, 1)
            grid[at] = np.linspace(np.nanmin(table[at]), np.nanmax(table[at]), 60)
            for k, (name, colour) in enumerate(zip(self.names, self.colours)):
                axis.plot(
                    grid[at],
                    self._expected(variable, k, {covariate.name: grid if covariate.axis else grid[0]})[0],
                    color=colour,
                    label=name,
                )
            axis.set(
                xlabel=_short(self.record.columns[covariate.name][at]),
                ylabel=_short(self.record.columns[variable.name][0]),
            )
            axis.label_outer()
        self._legend(figure, axis)

    def _profiles(self, variable: Variable, figure: Any) -> None:
        axis, names = figure.subplots(), self.record.columns[variable.name]
        for k, (name, colour) in enumerate(zip(self.names, self.colours)):
            axis.plot(
                self._expected(variable, k)[:, 0],
                "o-" if len(names) <= 40 else "-",
                color=colour,
                label=name,
                markersize=4,
            )
        shown = range(0, len(names), math.ceil(len(names) / 40))
        is_crowded = sum(len(names[at]) + 2 for at in shown) > 90
        axis.set_xticks(
            shown, [_short(names[at]) for at in shown], rotation=60 * is_crowded, ha="right" if is_crowded else "center"
        )
        axis.set(ylabel="probability" if variable.array.high == 1 else "mean")
        self._legend(figure, axis)

    def _answers(self, variable: Variable, figure: Any) -> None:
        columns, levels = self.record.columns[variable.name][:60], self.record.levels[variable.name]
        starts = np.cumsum([0, *(len(own) + 0.6 for own in levels)])
        axes = figure.subplots(1, len(self.r), sharey=True, squeeze=False)[0]
        for k, axis in enumerate(axes):
            for start, own, shares in zip(starts, levels[:60], self._expected(variable, k)[..., 0]):
                bars = axis.barh(start + np.arange(len(own)), shares[: len(own)], color=self.colours[k])
                axis.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
            axis.set(title=self.names[k], xlim=(0, 1.2), xticks=[0, 0.5, 1])
        ticks = [
            (start + at, _short(level) if at else f"{_short(column)}:  {_short(level)}")
            for start, column, own in zip(starts, columns, levels)
            for at, level in enumerate(own)
        ]
        axes[0].set_yticks(*zip(*ticks))
        axes[0].set_ylim(ticks[-1][0] + 0.8, -0.8)

    def _images(self, variable: Variable, figure: Any) -> None:
        means = [self._expected(variable, k).reshape(self.shape or -1) for k in range(len(self.r))]
        for k, axis in enumerate(figure.subplots(math.ceil(len(means) / 5), min(5, len(means)), squeeze=False).ravel()):
            axis.set_axis_off()
            if k < len(means):
                axis.imshow(means[k], cmap="gray_r", vmin=np.min(means), vmax=np.max(means))
                axis.set_title(self.names[k])

    def _series(self, variable: Variable, figure: Any) -> None:
        assert self.model.chain
        axis, x = figure.subplots(), np.ravel(self.rows[variable.name])[:1500]
        axis.plot(np.arange(len(x)) + 1, x, color="0.8", linewidth=0.7, zorder=0)
        axis.scatter(
            np.arange(len(x)) + 1,
            x,
            s=9,
            c=[f"C{state - 1}" for state in self.posteriors[self.model.chain.name][: len(x)]],
        )
        axis.set(xlabel="row", ylabel=_short(self.record.columns[variable.name][0]))
