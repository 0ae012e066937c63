"""Charts as plain values: axes, and layers of marks. plots.py draws them, and so does the page of steps."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from emdsl.errors import printable

# Okabe and Ito's colours, and then some of Paul Tol's. Both sets can be told apart with any common colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933", "#882255")
RAMP = ("#442a7a", "#31688e", "#21918c", "#5ec962", "#e8c51c")  # for a number, from low to high
INK, GREY, ACCENT, TRUE = "#1c2330", "#9aa3b0", "#d55e00", "#7b2d9b"
DASHES = ("", "dashed", "dashdot", "short")

Span = tuple[float, float]
Curve = np.ndarray  # [2, points]
Numbers = np.ndarray | Sequence[float]


@dataclass(frozen=True)
class Layer:
    """Marks of one kind. A NaN leaves a gap.

    A rule crosses the chart at each `x` or `y`. Bars and a band rise from `base` to `y`, and hbars run from zero to
    `x`. An area is the inside of closed curves. A heading stands at the top. An image has a matrix of shades as `y`.
    """

    kind: Literal["line", "dots", "cross", "rule", "bars", "hbars", "band", "area", "text", "heading", "image"]
    x: Numbers = ()
    y: Numbers = ()
    _: KW_ONLY
    base: Numbers = ()
    size: Numbers = ()  # the width of each bar or heading, or the relative radius of each dot
    text: Sequence[str] = ()
    colours: Sequence[str] = ()  # one for each dot, in place of `colour`
    colour: str = INK
    style: str = ""  # words such as "thin dashed marked"
    label: str = ""  # its name in the legend


@dataclass(frozen=True)
class Axis:
    label: str = ""
    span: Span | None = None  # by default it holds the marks
    ticks: Sequence[tuple[float, str]] = ()  # by default they are round numbers
    scale: Literal["linear", "log", "whole", "dates"] = "linear"  # dates are days since 1970


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    layers: Sequence[Layer]
    _: KW_ONLY
    title: str = ""
    subject: str = ""  # what it shows, for when it stands outside its panel
    notes: Sequence[str] = ()  # the sentences of its caption


@dataclass(frozen=True)
class Panel:
    """Charts in a grid, under one title."""

    title: str
    charts: Sequence[Chart]
    _: KW_ONLY
    height: float = 3.2  # inches, for each row of the grid
    across: int = 4  # the most charts in a row
    shares_y: bool = False
    shares_legend: bool = True


def short(text: str) -> str:
    return printable(text if len(text) <= 28 else text[:27] + "…")


def nth_colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def nth_line(number: int, x: Numbers, y: Numbers, label: str, style: str = "") -> Layer:
    """Returns one of many lines. Where the colours run out, the dashes change."""
    dash = DASHES[number // len(COLOURS) % len(DASHES)]
    return Layer("line", x, y, colour=nth_colour(number), style=f"{style} {dash}", label=label)


def true_rule(x: float = np.nan, y: float = np.nan) -> list[Layer]:
    """Returns a rule at the true value on either axis, if one is known."""
    across, up = ([value] if np.isfinite(value) else [] for value in (x, y))
    return [Layer("rule", across, up, colour=TRUE, style="dotted", label="true")] if across or up else []


def blended(shares: np.ndarray, colours: Sequence[str]) -> list[str]:
    """Returns one colour for each row of `shares` [colour, row]. A row that has none is grey."""
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    mixed = (shares.T @ channels).round().clip(0, 255)
    return [GREY if np.isnan(rgb).any() else "#" + bytes(rgb.astype(np.uint8)).hex() for rgb in mixed]


def ramped(levels: np.ndarray) -> list[str]:
    """Returns a colour for each number from 0 to 1."""
    place = np.clip(levels, 0, 1) * (len(RAMP) - 1)
    return blended(np.maximum(0, 1 - np.abs(place - np.arange(len(RAMP))[:, None])), RAMP)


def end_to_end(curves: Iterable[Any]) -> Curve:
    """Joins several curves into one, with a gap after each."""
    return np.hstack([np.empty((2, 0)), *(np.c_[np.asarray(curve), [np.nan, np.nan]] for curve in curves)])


def around(values: Any, margin: float = 0.05) -> Span:
    """Returns the range of the finite values, with a share of it added on each side."""
    known = np.asarray(values, float)[np.isfinite(values)]
    low, high = (known.min(), known.max()) if known.size else (0, 0)
    room = margin * (high - low) if high - low > 1e-11 * abs(high) else max(1e-3 * abs(high), 0.5)
    return low - room, high + room
