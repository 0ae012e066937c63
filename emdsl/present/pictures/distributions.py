"""Pictures of one outcome's distribution: a histogram, or the shares of its answers."""

from dataclasses import replace

import numpy as np

from emdsl.language.model.variables import Variable
from emdsl.language.model.windows import times_counted
from emdsl.present.charts import Axis, Chart, Curve, Layer, Panel, Span, around, end_to_end, nth_colour, short
from emdsl.present.pictures.view import View, off_the_axis, some_columns
from emdsl.present.scene import Scene

MAX_VALUES = 150  # of a count, up to which each has a bar of its own
MAX_BARS, MAX_ITEMS = 40, 60  # side by side, and one below another
ITEM_GAP = 0.6  # bars


def _by_value(variable: Variable, span: Span) -> bool:
    assert variable.law
    return variable.law.support.whole and span[1] - span[0] <= MAX_VALUES


def _edges(variable: Variable, span: Span, count: int, is_rounded: bool = False) -> np.ndarray:
    """Returns the edges of even bins. Those of a count, or of rounded values, hold equally many whole numbers."""
    assert variable.law
    low, high = span
    if variable.law.support.whole or is_rounded and low < high:
        width = 1 if _by_value(variable, span) else np.ceil((high - low) / count)
        return np.arange(np.ceil(low - 0.1) - 0.5, high + width - 0.1, width)
    return np.linspace(low, high, count) if low < high else np.linspace(low - 1, high + 1, count)


def _densities(scene: Scene, variable: Variable, edges: np.ndarray, points: int) -> list[Curve]:
    """Returns each class's share of the density, between the edges."""
    assert variable.law
    if len(scene.model.read) > 1 or scene.rows.first is not None:  # other columns or rows have to be averaged over
        drawn, total = np.ravel(scene.drawn[variable.name]), scene.counted(variable).sum()
        counts = [np.histogram(drawn[scene.counted(variable, k)], edges)[0] for k in scene.classes]
        return [np.array([(edges[1:] + edges[:-1]) / 2, count / total / np.diff(edges)]) for count in counts]
    grid = np.linspace(edges[0], edges[-1], points)
    if variable.law.support.whole:
        grid = np.unique(np.linspace(edges[0] + 0.5, edges[-1] - 0.5, max(points, MAX_VALUES + 1)).round())
    return [np.array([grid, density]) for density in scene.densities(variable, grid)]


def _total(curves: list[Curve]) -> Curve:
    return np.array([curves[0][0], np.nansum([y for _, y in curves], 0)])


def bars_and_density(view: View, variable: Variable, bars: list[Layer], span: Span, count: int) -> Chart:
    """Returns a chart of these bars under the fitted density, which is worked out in `count` bins if it must be."""
    edges, by_value = _edges(variable, span, count), _by_value(variable, span)
    name, points, style = view.columns(variable)[0], 120 if view.is_frame else 400, "marked" if by_value else ""
    curves = _densities(view.scene, variable, edges, points)
    layers = [
        *bars,
        *(view.class_lines(curves, style) if view.scene.latent else []),
        view.whole_fit(_total(curves), style),
        *view.true_line(lambda true: [_total(_densities(true, variable, edges, points))]),
    ]
    tallest = np.max(bars[-1].y)
    top = 1.08 * np.clip(max(np.max(layer.y) for layer in layers[-2:]), tallest, 1.5 * tallest)
    ticks = [(value, f"{value:.0f}") for value in edges[1:] - 0.5] if by_value and len(edges) <= 13 else []
    x = Axis(name, around(edges, 0.02), ticks, "whole" if by_value else "linear")
    y = Axis("probability" if by_value else "density", (0, top))
    return Chart(x, y, layers, subject=name, notes=_split_note(view))


def _split_note(view: View) -> list[str]:
    latent = view.scene.latent
    return [f"Each bar is split as the responsibilities for {latent.name} are."] if latent else []


def histogram(view: View, variable: Variable) -> Panel:
    x, weight = np.ravel(view.scene.rows[variable.name]), times_counted(variable, view.scene.rows)
    seen, total = x[np.isfinite(x)], weight[np.isfinite(x)].sum()
    low, high = np.nanquantile(x[~view.is_stray(x)], [0.002, 0.998] if len(seen) > 1000 else [0, 1])
    count = int(np.clip(2.5 * total**0.4, 8, 60))
    edges = _edges(variable, (low, high), count, is_rounded=not (seen % 1).any())
    centres, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    place = np.where(x == edges[-1], len(centres), np.digitize(x, edges)) - 1
    is_member = place == np.arange(len(centres))[:, None]
    bars = view.stacked(centres, widths, is_member * weight / total / widths[0])
    chart = bars_and_density(view, variable, bars, (low, high), count)
    if view.is_frame and (view.shaded or not _by_value(variable, (low, high))):
        chart = _with_rug(view, chart, x, np.max(bars[-1].y))
    chart = replace(chart, notes=[*chart.notes, *off_the_axis(len(seen) - is_member.sum())])
    return Panel(f"The data and the fitted distribution of {variable.name}", [chart])


def _with_rug(view: View, chart: Chart, x: np.ndarray, tallest: float) -> Chart:
    assert chart.y.span
    rug = view.dots(x, -tallest * np.random.default_rng(0).uniform(0.04, 0.15, len(x)))
    y = replace(chart.y, span=(-0.19 * tallest, chart.y.span[1]))
    return replace(
        chart, y=y, layers=[rug, *chart.layers], notes=[*view.dot_notes(x), "Below the bars is a dot for each row."]
    )


def _answers(view: View, variable: Variable) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
    """Returns, for every possible answer: its column, its number from 0, its place along an axis, and its label."""
    levels = view.scene.record.levels[variable.name]
    items, codes = np.array([(item, code) for item, labels in enumerate(levels) for code in range(len(labels))]).T
    return items, codes, np.arange(len(items)) + ITEM_GAP * items, [short(levels[i][c]) for i, c in zip(items, codes)]


def answer_shares(view: View, variable: Variable) -> Panel:
    every = _answers(view, variable)
    items, codes, x = (column[:MAX_BARS] for column in every[:3])
    table, weight = np.atleast_2d(view.scene.rows[variable.name]), times_counted(variable, view.scene.rows)
    answered = ~np.isnan(table) @ weight
    members = np.nan_to_num((table[items] == codes[:, None] + 1) * weight / answered[items, None])

    def dashes(scene: Scene) -> list[Curve]:
        if variable.lagged:  # a series may have stopped because of its last answer, as at a death
            chances = scene.chances(variable)[codes, items] * weight / answered[items, None]
            shares = np.where(np.isnan(chances + table[items]), members, chances).sum(1)
        else:
            drawn = np.atleast_2d(scene.drawn[variable.name])[:, scene.counted(variable)]
            shares = (drawn[items] == codes[:, None] + 1).mean(1)
        return [np.array([[at - 0.45, at + 0.45], [share, share]]) for at, share in zip(x, shares)]

    layers = [*view.class_keys(), *view.stacked(x, np.full(len(x), 0.8), members, "solid")]
    label = "the fit, given the past" if variable.lagged else "the fit, simulated"
    layers.append(Layer("line", *end_to_end(dashes(view.scene)), label=label))
    names = view.columns(variable)
    if variable.axis:
        bars = np.bincount(items)
        layers.append(Layer("heading", np.bincount(items, x) / bars, size=bars + 0.5, text=names[: len(bars)]))
    across = Axis("" if variable.axis else names[0], (-0.7, x[-1] + 0.7), list(zip(x, every[3])))
    up = Axis("share of the rows", (0, 1.3 * members.sum(1).max()))
    notes = _split_note(view)
    if len(x) < len(every[0]):
        notes.append(f"Only {len(x)} of the {len(every[0])} answers are shown.")
    chart = Chart(across, up, layers + view.true_line(dashes), subject=f"answers to {variable.name}", notes=notes)
    return Panel(f"The share of each answer to {variable.name}", [chart])


def answer_probabilities(view: View, variable: Variable) -> Panel:
    items, codes, y, labels = _answers(view, variable)
    names = view.columns(variable)
    items, codes, y = (column[items < MAX_ITEMS] for column in (items, codes, y))
    ticks = [
        (at, label if code else f"{names[item]}:  {label}") for item, code, at, label in zip(items, codes, y, labels)
    ]
    across = Axis("probability", (0, 1.2), [(0, "0"), (0.5, "0.5"), (1, "1")])
    notes = some_columns(MAX_ITEMS, len(names))
    if any(cause.kind == "data" and cause.array in variable.parents for cause in view.scene.causes(variable)):
        notes.append("Covariates are averaged over.")

    def chart(k: int) -> Chart:
        shares = view.scene.expected(variable, k)[items, codes, 0]
        layers = [Layer("hbars", shares, y, colour=nth_colour(k))]
        if view.true:
            layers.append(Layer("cross", view.true.expected(variable, k)[items, codes, 0], y, label="true"))
        else:  # crosses would hide the numbers
            layers.append(Layer("text", shares, y, text=[f"{share:.2f}" for share in shares]))
        return Chart(across, Axis("", (y[-1] + 0.8, -0.8), ticks), layers, title=view.names[k], notes=notes)

    title = f"The probability of each answer to {variable.name}" + (", and the true one (×)" if view.true else "")
    charts = [chart(k) for k in view.scene.classes]
    return Panel(title, charts, height=min(40, 1.1 + 0.2 * y[-1]), across=6, shares_y=True)
