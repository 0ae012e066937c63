"""Draws panels of charts with matplotlib."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from emdsl.errors import Error
from emdsl.present.charts import Axis, Chart, Layer, Panel

SETTINGS = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.titlesize": 9,
    "font.size": 9,
    "legend.frameon": False,
}
LINE_STYLES: dict[str, dict[str, Any]] = {
    "thin": {"linewidth": 1.0},
    "faint": {"linewidth": 0.6, "zorder": 0},
    "dashed": {"linestyle": "--"},
    "dashdot": {"linestyle": "-."},
    "short": {"linestyle": (0, (2, 1))},
    "dotted": {"linestyle": ":"},
    "marked": {"marker": "o", "markersize": 3},
}
WIDTH, TITLE_HEIGHT, CAPTION_LINE = 8.5, 0.3, 0.15  # inches
LETTERS_ACROSS, CAPTION_LETTERS = 90, 140  # that fit in the width of the charts, and in a line of a caption
MAX_TICKS = 40
UNSIGNED = {"png": {"Software": None}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}  # for the same bytes
KEYS_DOWN, MAX_KEYS = 15, 30  # in a legend


def _matplotlib(name: str = "matplotlib") -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise Error("plots need matplotlib. Install it with: pip install matplotlib") from None


@contextmanager
def _drawing() -> Iterator[None]:
    with _matplotlib().rc_context(SETTINGS), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph")
        yield


def as_figure(panels: Sequence[Panel]) -> Any:
    pyplot, heights = _matplotlib("matplotlib.pyplot"), [_height(panel) + TITLE_HEIGHT for panel in panels]
    # The first figure loads the backend, whose settings `_drawing` would undo.
    figure = pyplot.figure(figsize=(WIDTH, sum(heights)), layout="constrained")
    with _drawing():
        for panel, part in zip(panels, figure.subfigures(len(panels), height_ratios=heights, squeeze=False)[:, 0]):
            part.suptitle(panel.title, fontweight="bold")
            _draw_panel(panel, part)
    figure._repr_mimebundle_ = partial(_close_in_notebook, figure)
    return figure


def _close_in_notebook(figure: Any, **formats: Any) -> None:
    """A notebook shows a cell's value, and then each figure that is still open, so it would show this one twice."""
    pyplot = _matplotlib("matplotlib.pyplot")
    if pyplot.get_backend().endswith("inline"):
        pyplot.close(figure)


def as_image(panel: Panel, format: str = "png") -> bytes:
    """Returns the picture without its title, as "png", "pdf" or "svg"."""
    with _drawing():
        figure = _matplotlib("matplotlib.figure").Figure((WIDTH, _height(panel)), layout="constrained")
        _draw_panel(panel, figure)
        figure.savefig(image := io.BytesIO(), format=format, dpi=160, metadata=UNSIGNED[format])
    return image.getvalue()


def _caption(panel: Panel) -> list[str]:
    notes = dict.fromkeys(note for chart in panel.charts for note in chart.notes if note)
    return textwrap.wrap(" ".join(notes), CAPTION_LETTERS)


def _height(panel: Panel) -> float:
    return panel.height * math.ceil(len(panel.charts) / panel.across) + CAPTION_LINE * len(_caption(panel))


def _draw_panel(panel: Panel, figure: Any) -> None:
    charts, across = panel.charts, min(panel.across, len(panel.charts))
    grid = figure.subplots(math.ceil(len(charts) / across), across, squeeze=False, sharey=panel.shares_y).ravel()
    keys = [_draw_chart(chart, axes, LETTERS_ACROSS // across) for chart, axes in zip(charts, grid)]
    for axes in grid[len(charts) :]:
        axes.set_visible(False)
    for axes, chart, below in zip(grid, charts, charts[across:]):
        if chart.x.label == below.x.label:
            axes.set_xlabel("")
    for axes in grid.reshape(-1, across)[:, 1:].flat if panel.shares_y else ():
        axes.set_ylabel("")
    if panel.shares_legend:
        shared = {label: mark for chart_keys in keys for label, mark in chart_keys.items()}
        _legend(grid[across - 1], shared, loc="upper left", bbox_to_anchor=(1, 1), handlelength=2.6)
    else:
        for axes, chart_keys in zip(grid, keys):
            _legend(axes, chart_keys, fontsize=7, frameon=True, edgecolor="none", labelspacing=0.2, handlelength=1.4)
    if caption := _caption(panel):
        figure.supxlabel("\n".join(caption), fontsize=8, color="0.3")


def _legend(axes: Any, keys: dict[str, Any], **options: Any) -> None:
    if 1 < len(keys) <= MAX_KEYS:
        axes.legend(keys.values(), keys, ncols=math.ceil(len(keys) / KEYS_DOWN), **options)


def _draw_chart(chart: Chart, axes: Any, letters: int) -> dict[str, Any]:
    """Returns the marks for its legend, by label. So many letters fit across it."""
    marks = [(layer.label, _draw_layer(layer, axes, letters)) for layer in chart.layers]
    axes.set(title=chart.title, xlabel=chart.x.label, ylabel=chart.y.label)
    _set_scale(chart.x, axes, "x", int(np.clip(letters // 10, 3, 9)))
    _set_scale(chart.y, axes, "y", "auto")
    if chart.x.ticks:
        _set_xticks(chart.x, axes, letters)
    if chart.y.ticks:
        axes.set_yticks(*zip(*chart.y.ticks))
    axes.set(**{name: span for name, span in (("xlim", chart.x.span), ("ylim", chart.y.span)) if span})
    return {label: mark for label, mark in marks if label}


def _set_scale(axis: Axis, axes: Any, name: str, most_ticks: int | str) -> None:
    drawn = getattr(axes, f"{name}axis")
    if axis.scale == "log":
        axes.set(**{f"{name}scale": "log"})
        drawn.set_major_formatter("{x:g}")  # the usual labels are mathematics, which is not parsed
        drawn.set_minor_formatter("")
    elif axis.scale == "dates":
        drawn.set_major_locator(locator := _matplotlib("matplotlib.dates").AutoDateLocator())
        drawn.set_major_formatter(_matplotlib("matplotlib.dates").ConciseDateFormatter(locator))
    elif not axis.ticks:
        drawn.get_major_locator().set_params(integer=axis.scale == "whole", nbins=most_ticks)


def _set_xticks(axis: Axis, axes: Any, letters: int) -> None:
    places, labels = zip(*axis.ticks[:: math.ceil(len(axis.ticks) / MAX_TICKS)])
    is_crowded = len(labels) * (max(map(len, labels)) + 1) > letters
    is_slanted = is_crowded and max(map(len, labels)) > 2
    axes.set_xticks(places, labels, **{"rotation": 60, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {})


def _draw_layer(layer: Layer, axes: Any, letters: int) -> Any:
    """Returns a mark that can stand for it in a legend."""
    x, y, size, styles = np.asarray(layer.x), np.asarray(layer.y), np.asarray(layer.size), layer.style.split()
    line: dict[str, Any] = {"color": layer.colour, "linewidth": 1.5}
    for style in styles:
        line |= LINE_STYLES.get(style, {})
    match layer.kind:
        case "line":
            return axes.plot(x, y, label=layer.label, **line)[0]
        case "rule":
            return [*(axes.axvline(at, **line) for at in x), *(axes.axhline(at, **line) for at in y)][0]
        case "cross":
            return axes.plot(x, y, "x", color=layer.colour)[0]
        case "dots" if "ring" in styles:
            return axes.plot(x, y, "o", markersize=11, markerfacecolor="none", color=layer.colour)[0]
        case "dots":
            area, alpha = (3 * size) ** 2 if len(size) else 20, 0.65 if len(size) else 1
            return axes.scatter(x, y, area, layer.colours or layer.colour, alpha=alpha, linewidths=0)
        case "bars":
            alpha = 0.8 if "solid" in styles else 0.35
            return axes.bar(x, y - layer.base, size, layer.base, color=layer.colour, alpha=alpha, edgecolor="white")
        case "hbars":
            return axes.barh(y, x, color=layer.colour)
        case "band":
            return axes.fill_between(x, layer.base, y, color=layer.colour, alpha=0.22, linewidth=0)
        case "text" | "heading":
            _write(layer, axes, letters)
        case "image":
            axes.set_axis_off()
            axes.imshow(y, cmap="gray_r", vmin=0, vmax=1)
    return None


def _write(layer: Layer, axes: Any, letters: int) -> None:
    if layer.kind == "text":
        for x, y, text in zip(layer.x, layer.y, layer.text):
            axes.annotate(text, (x, y), (2, 0), textcoords="offset points", va="center", fontsize=7)
        return
    for x, width, text in zip(layer.x, layer.size, layer.text):
        room = int(letters * width / sum(layer.size))
        fitted = text if len(text) <= room else text[: room - 1] + "…"
        axes.text(x, 1, fitted, transform=axes.get_xaxis_transform(), ha="center", va="top", fontsize=8)
