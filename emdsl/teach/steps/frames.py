"""Turns one chart for each frame into the numbers that chart.js draws. A frame has only what has changed."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emdsl.present.charts import Axis, Chart, Layer, Span, around

DIGITS = 5  # of an axis's span, which is finer than any screen
ROOMY = 1.6  # times the span that a frame needs: the most that its axis may have

Frames = list[Chart]  # with the same layers in the same order. Any more that the last one has stay throughout
Json = dict[str, Any]


def halfway(before: Chart, after: Chart) -> Chart:
    """Returns the picture of an M-step: the new fit, over dots and bars that still have the old posterior."""
    layers = (
        old if old and old.kind in ("dots", "bars") else new
        for old, new in itertools.zip_longest(before.layers[: len(after.layers)], after.layers)
    )
    return replace(after, layers=list(layers))


def animated(frames: Frames) -> Json:
    last = frames[-1]
    tracks = [list(filter(None, track)) for track in itertools.zip_longest(*(chart.layers for chart in frames))]
    x, y = _axis([chart.x for chart in frames], tracks, "x"), _axis([chart.y for chart in frames], tracks, "y")
    extents = [min(map(np.ptp, axis["spans"])) for axis in (x, y)]
    return {
        "title": last.title or f"The data: {last.subject}",
        "caption": " ".join(filter(None, last.notes)),
        "x": x,
        "y": y,
        "layers": [_layer(track, *extents) for track in tracks],
    }


def _axis(axes: Sequence[Axis], tracks: list[list[Layer]], name: str) -> Json:
    """Without a span of its own it holds the marks that stay put, as the data do."""
    if spans := [axis.span for axis in axes if axis.span]:
        spans = _steadied(spans)
    else:
        marks = [[np.ravel(getattr(layer, name)) for layer in track] for track in tracks]
        spans = [around(np.concatenate([track[0] for track in marks if _never_changes(track)]), 0.08)]
    return {"label": axes[-1].label, "spans": spans if len(set(spans)) > 1 else spans[:1], "ticks": axes[-1].ticks}


def _steadied(spans: list[Span]) -> list[Span]:
    """An axis that stays put shows the climb, so frames share one for as long as it does not flatten any of them."""

    def union(run: list[Span]) -> Span:
        return min(low for low, _ in run), max(high for _, high in run)

    runs = [spans[:1]]
    for span in spans[1:]:
        longer = [*runs[-1], span]
        if np.ptp(union(longer)) < ROOMY * min(map(np.ptp, longer)):
            runs[-1] = longer
        else:
            runs.append([span])
    return [union(run) for run in runs for _ in run]


def _never_changes(values: Sequence[Any]) -> bool:
    return all(np.array_equal(value, values[0], equal_nan=isinstance(value, np.ndarray)) for value in values)


def _layer(track: list[Layer], width: float, height: float) -> Json:
    last = track[-1]
    extents = {"x": width, "y": height, "base": height, "size": 1000 if last.kind == "dots" else width}
    fields: dict[str, list[Any]] = {
        name: [_rounded(getattr(layer, name), extent) for layer in track] for name, extent in extents.items()
    }
    fields["text"] = [list(layer.text) for layer in track]
    fields["colours"] = ["".join(layer.colours) for layer in track]
    frames = [{name: values[0] for name, values in fields.items() if len(values[0])}]
    for at in range(1, len(track)):
        frames.append({name: line[at] for name, line in fields.items() if not _never_changes(line[at - 1 : at + 1])})
    return {name: getattr(last, name) for name in ("kind", "colour", "style", "label")} | {"frames": frames}


def _rounded(values: Any, extent: float) -> np.ndarray:
    """Returns them with no more digits than show on an axis of this extent, and with NaN for infinity."""
    places = DIGITS - int(np.floor(np.log10(extent))) if 1e-15 < extent < 1e20 else None
    finite = np.where(np.isfinite(values), values, np.nan)
    return finite if places is None else finite.round(places)
