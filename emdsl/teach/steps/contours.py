"""Contour lines of a table of heights, by marching squares."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Node = tuple[int, int]
Edge = tuple[Node, Node]  # from a node that is inside to one that is not
MAX_LEVELS = 8


def round_drops(depths: np.ndarray) -> list[float]:
    """Returns the depths below the top that are worth a line each, deepest first: 1, 2, 5, 10 and so on."""
    deepest = np.quantile(depths[np.isfinite(depths)], 0.9)
    rounds = [digit * 10.0**power for power in range(-3, 300) for digit in (1, 2, 5)]
    return [drop for drop in rounds if drop < deepest][::-1][:MAX_LEVELS]


def loops(x: np.ndarray, y: np.ndarray, depths: np.ndarray, drop: float) -> Iterator[np.ndarray]:
    """Yields the outlines, as [2, points], of where `depths` [x, y] is less than `drop`. NaN counts as deeper."""
    # Near a maximum the root of the depth is linear, so it interpolates well. A rim closes each line at the border.
    root, level = np.pad(np.sqrt(np.where(np.isnan(depths), np.inf, depths)), 1, constant_values=np.inf), drop**0.5
    x, y = np.pad(x, 1, "edge"), np.pad(y, 1, "edge")

    def crossing(edge: Edge) -> tuple[float, float]:
        inner, outer = edge
        share = (level - root[inner]) / (root[outer] - root[inner])
        return x[inner[0]] + share * (x[outer[0]] - x[inner[0]]), y[inner[1]] + share * (y[outer[1]] - y[inner[1]])

    onward = dict(_links(root < level))
    while onward:
        edge, loop = next(iter(onward)), []
        while edge in onward:
            loop.append(crossing(edge))
            edge = onward.pop(edge)
        yield np.array(loop).T


def _links(is_inside: np.ndarray) -> Iterator[tuple[Edge, Edge]]:
    """Goes round each square, and links each edge that leaves the region to the next one that enters it."""
    inside = sliding_window_view(is_inside, (2, 2)).sum((2, 3))
    for i, j in np.argwhere((inside > 0) & (inside < 4)).tolist():
        corners = [(i, j), (i + 1, j), (i + 1, j + 1), (i, j + 1)]
        crossed = [(a, b) for a, b in zip(corners, corners[1:] + corners[:1]) if is_inside[a] != is_inside[b]]
        for (a, b), (c, d) in zip(crossed, crossed[1:] + crossed[:1]):
            if is_inside[a]:
                yield (a, b), (d, c)
