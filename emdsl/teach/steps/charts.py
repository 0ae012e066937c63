"""What the page's script can draw. It knows nothing of EM."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from emdsl.teach.steps.entries import Span

# Okabe and Ito's colours, and then some of Paul Tol's. Both sets can be told apart with any common colour blindness.
CLASS_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933", "#882255")
RAMP = ("#442a7a", "#31688e", "#21918c", "#5ec962", "#e8c51c")  # for a number, from low to high
INK, GREY, ACCENT, TRUE = "#1c2330", "#9aa3b0", "#d55e00", "#7b2d9b"
DIGITS = 4  # of a curve's own extent, which is finer than any screen

Shape = dict[str, Any]  # some of: x, y, base (of bars), size, colours, text


@dataclass(frozen=True, kw_only=True)
class Layer:
    kind: Literal["line", "dots", "bars", "area", "cross", "rule", "text", "heading"]
    colour: str = INK
    style: str = ""  # classes of page.css
    label: str = ""  # in the legend
    fixed: Shape = field(default_factory=dict)
    frames: list[Shape] = field(default_factory=list)  # what changes, for each of the iterations that are shown


@dataclass(frozen=True)
class Axis:
    label: str
    spans: list[Span]  # one for each frame, or one for all
    ticks: Sequence[tuple[float, str]] = ()  # if not round numbers


@dataclass(frozen=True, kw_only=True)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    layers: list[Layer]


def class_colour(k: int) -> str:
    return CLASS_COLOURS[k % len(CLASS_COLOURS)]


def blended(shares: np.ndarray, colours: Sequence[str]) -> list[str]:
    """One colour for each column of `shares` [colour, rows]. A row that has none is grey."""
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    mixed = (shares.T @ channels).round()
    return [GREY if np.isnan(own).any() else "#" + bytes(own.clip(0, 255).astype(np.uint8)).hex() for own in mixed]


def ramped(levels: np.ndarray) -> list[str]:
    """For numbers from 0 to 1."""
    place = np.clip(levels, 0, 1) * (len(RAMP) - 1)
    return blended(np.maximum(0, 1 - np.abs(place - np.arange(len(RAMP))[:, None])), RAMP)


def shape(extent: float | None = None, **coordinates: Any) -> Shape:
    """With no more digits than show. `extent` is the smallest that any coordinate will be seen at, if not its own."""
    return {name: _rounded(np.ravel(values).astype(float), extent) for name, values in coordinates.items()}


def _rounded(values: np.ndarray, extent: float | None) -> list[float]:
    known = values[np.isfinite(values)]
    size = min(np.ptp(known), extent or np.inf) if len(known) > 2 else 0
    places = DIGITS - int(np.floor(np.log10(size))) if 0 < size < np.inf else None
    return [np.nan if not np.isfinite(x) else x if places is None else round(x, places) for x in values.tolist()]


def end_to_end(curves: Iterable[np.ndarray]) -> np.ndarray:
    """Several curves [2, points] as one, with a gap after each."""
    return np.hstack([np.empty((2, 0)), *(np.c_[curve, [np.nan, np.nan]] for curve in curves)])


def around(values: Any, margin: float = 0.05) -> Span:
    known = np.asarray(values, float)[np.isfinite(values)]
    low, high = (known.min(), known.max()) if known.size else (0, 0)
    room = margin * (high - low) if high - low > 1e-11 * abs(high) else max(1e-3 * abs(high), 0.5)
    return low - room, high + room
