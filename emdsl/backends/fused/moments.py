"""Squared distances, and weighted means and scatters. Each is taken about its own class's mean, so nothing cancels."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emdsl.backends.fused.drafts import Draft, Values, shape_along
from emdsl.backends.fused.loops import ROWS, Array, Assign, Axis, Entry, For, Span, Statement
from emdsl.backends.fused.scalars import Scalar

MAX_WORKED_OUT, MAX_WEIGHED = 4, 12  # columns, up to which deviations, and weighted ones, are not worth storing


def whitened(
    draft: Draft, batch: Sequence[Axis], axes: tuple[Axis, Axis], gap: Scalar, root: Scalar, is_lower: bool
) -> Values:
    """The squared length of the vector whose entry d is the sum over e of root[d, e] gap[e]."""
    (d, e), distance = axes, Array(shape_along(batch), Span.TILE)
    gaps, white = Array((e.size,), Span.LANES), Array((d.size,), Span.LANES)
    steps = (
        Assign(gaps[e], gap, over=(e,)),
        Assign(white[d], root * gaps[e], over=(d,), summed=(e,), triangle=(d, e) if is_lower else None),
        Assign(distance[tuple(batch)], white[d] * white[d], summed=(d,)),
    )
    draft.write(For((*batch, ROWS), steps))
    return Values.of(distance)


@dataclass(frozen=True)
class Feature:
    size: int
    at: Callable[[Axis], Any]  # its stored entries, which may also change along the batch


class Moments:
    """Kept up to date tile by tile. All that came before counts as one more row, which lies at the old mean.

    `outputs` are the count, the means and the scatters, laid out as `runtime.moments.Moments` has them.
    """

    def __init__(self, draft: Draft, batch: Sequence[Axis], weight: Scalar, features: Sequence[Feature]) -> None:
        self.draft, self.batch, self.weight, self.features = draft, batch, weight, features
        over = self._changing(weight)
        count, self.gained = draft.output(self._shape(over, 1, 1)), Array(shape_along(over))[over]
        self.count = self._entry(count, over, 0, 0)
        draft.write(Assign(self.gained, weight, over=over, summed=(ROWS,)))
        self.means = [self._mean(feature) for feature in features]
        pairs = itertools.combinations_with_replacement(range(len(features)), 2)
        self.outputs = [count, *(mean for mean, _ in self.means), *(self._scatter(a, b) for a, b in pairs)]
        draft.write(Assign(self.count, self.gained, over=over, adds=True))

    def _changing(self, *values: Scalar) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.batch if any(axis in value.axes for value in values))

    def _shape(self, over: Sequence[Axis], *last: int) -> tuple[int, ...]:
        return (*(axis.size if axis in over else 1 for axis in self.batch), *last)

    def _entry(self, array: Array, over: Sequence[Axis], *last: Axis | int) -> Entry:
        return array[(*(axis if axis in over else 0 for axis in self.batch), *last)]

    def _mean(self, feature: Feature) -> tuple[Array, Array]:
        """The new mean, and how far the old one lies from it."""
        f, count, gained = Axis(feature.size), self.count, self.gained
        over = self._changing(self.weight, feature.at(f))
        means, gaps = self.draft.output(self._shape(over, f.size, 1)), Array(self._shape(over, f.size, 1))
        mean, gap, new = (self._entry(array, over, f, 0) for array in (means, gaps, Array(gaps.shape)))
        # Step from the old mean only if it has the more weight, as one with none is arbitrary.
        base, total = np.where(abs(gained) > abs(count), 0, mean), count + gained
        moved = base + (count * (mean - base) + (new - gained * base)) / (total + (total == 0))
        self.draft.write(
            Assign(new, self.weight * feature.at(f), over=(*over, f), summed=(ROWS,)),
            Assign(new, moved, over=(*over, f)),
            Assign(gap, mean - new, over=(*over, f)),
            Assign(mean, new, over=(*over, f)),
        )
        return means, gaps

    def _about_mean(self, number: int, f: Axis) -> tuple[Scalar, Scalar]:
        """A row's deviation, and that of the old mean."""
        value = self.features[number].at(f)
        mean, gap = (self._entry(array, self._changing(self.weight, value), f, 0) for array in self.means[number])
        return value - mean, gap

    def _scatter(self, a: int, b: int) -> Array:
        i, j = Axis(self.features[a].size), Axis(self.features[b].size)
        (left, left_gap), (right, right_gap) = self._about_mean(a, i), self._about_mean(b, j)
        over, triangle = self._changing(left, right), (i, j) if a == b else None
        scatters = self.draft.output(self._shape(over, i.size, j.size))
        scatter = self._entry(scatters, over, i, j)
        if min(i.size, j.size) <= MAX_WORKED_OUT:
            right = left if triangle and i.size == 1 else right
            self.draft.write(_summed(scatter, self.weight * left * right, (*over, i, j), triangle))
        else:
            self.draft.write(For(over, self._from_stored(scatter, (i, j), left, right, triangle)))
        between = self.count * left_gap * right_gap
        self.draft.write(Assign(scatter, between, over=(*over, i, j), adds=True, triangle=triangle))
        if triangle:
            mirrored = self._entry(scatters, over, j, i)
            self.draft.after.append(Assign(mirrored, scatter, over=(*over, i, j), triangle=triangle))
        return scatters

    def _from_stored(
        self, scatter: Entry, axes: tuple[Axis, Axis], left: Scalar, right: Scalar, triangle: tuple[Axis, Axis] | None
    ) -> tuple[Statement, ...]:
        i, j = axes
        lefts, rights = Array((i.size,), Span.TILE), Array((j.size,), Span.TILE)
        total = _summed(scatter, lefts[i] * rights[j], axes, triangle)
        if not triangle:
            return Assign(lefts[i], self.weight * left, over=(i, ROWS)), Assign(rights[j], right, over=(j, ROWS)), total
        if j.size <= MAX_WEIGHED:
            total = _summed(scatter, self.weight * rights[i] * rights[j], axes, triangle)
            return Assign(rights[j], right, over=(j, ROWS)), total
        return For((j, ROWS), (Assign(rights[j], right), Assign(lefts[j], self.weight * rights[j]))), total


def _summed(target: Entry, term: Scalar, over: tuple[Axis, ...], triangle: tuple[Axis, Axis] | None) -> Assign:
    return Assign(target, term, over=over, summed=(ROWS,), adds=True, triangle=triangle)
