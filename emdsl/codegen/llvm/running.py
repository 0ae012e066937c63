"""Weighted means and scatters that are kept up to date as the rows go by."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from emdsl.codegen.llvm.drafts import Draft
from emdsl.codegen.llvm.loops import ROWS, Array, Assign, Axis, Entry, For, Span, Statement
from emdsl.codegen.llvm.scalars import Scalar, as_scalar, where
from emdsl.numerics.moments import Moments

MAX_WORKED_OUT = 10  # columns, up to which their deviations are not worth storing


@dataclass(frozen=True)
class Feature:
    size: int
    at: Callable[[Axis], Any]  # its stored entries, which may also change along the batch


class Weight(NamedTuple):
    value: Scalar
    has_root: bool  # as it is never negative


class Running(ABC):
    """Weighted moments, laid out as in `Moments`: an output has size 1 along any axis of the batch that it ignores.

    `levels` are the positions of the row at hand along further axes, which come first.
    """

    def __init__(
        self, draft: Draft, levels: Sequence[Scalar], batch: Sequence[Axis], weight: Weight, features: Sequence[Feature]
    ) -> None:
        self.draft, self.levels, self.batch, self.features = draft, levels, batch, features
        self.weight, self.has_root = weight
        self.pairs = list(itertools.combinations_with_replacement(range(len(features)), 2))
        self.count = self._output([], 1, 1)
        self.means = [self._output([feature], feature.size, 1) for feature in features]
        both = ((features[a], features[b]) for a, b in self.pairs)
        self.scatters = [self._output(pair, pair[0].size, pair[1].size) for pair in both]
        self.outputs = [self.count, *self.means, *self.scatters]
        self._write()

    @abstractmethod
    def _write(self) -> None:
        """Writes the updates. Of a feature's scatter with itself, only the lower triangle is needed."""

    def result(self, computed: Mapping[Array, np.ndarray]) -> Moments:
        scatters = [computed[array] for array in self.scatters]
        for at, (a, b) in enumerate(self.pairs):
            if a == b:  # only its lower triangle was worked out
                scatters[at] = np.where(np.tri(self.features[a].size, dtype=bool), scatters[at], scatters[at].mT)
        return Moments(computed[self.count], [computed[mean] for mean in self.means], scatters)

    def _over(self, *features: Feature) -> tuple[Axis, ...]:
        """Returns the axes of the batch along which these features or the weight change."""
        changing = self.weight.axes.union(*(feature.at(Axis(feature.size)).axes for feature in features))
        return tuple(axis for axis in self.batch if axis in changing)

    def _output(self, features: Sequence[Feature], *last: int) -> Array:
        batch = (axis.size if axis in self._over(*features) else 1 for axis in self.batch)
        return self.draft.output((*[None] * len(self.levels), *batch, *last))

    def _entry(self, array: Array, i: Axis | int = 0, j: Axis | int = 0) -> Entry:
        """Returns an entry of an output, or of an array of an output's shape with or without the levels."""
        sizes = array.shape[-2 - len(self.batch) : -2]
        batch = (axis if size == axis.size > 1 else 0 for axis, size in zip(self.batch, sizes))
        return array[(*(self.levels if array.is_strided else ()), *batch, i, j)]

    def _beside(self, output: Array) -> Array:
        """Returns a temporary array for one level of the output."""
        return Array(output.shape[len(self.levels) :])


def _stepped(mean: Any, count: Any, total: Any, gained: Any) -> Any:
    """Returns the mean after rows with this total and weight. An old mean of little weight is no base for it."""
    base, new = where(abs(gained) > abs(count), 0, mean), count + gained
    return base + (count * (mean - base) + (total - gained * base)) / (new + (new == 0))


class ByRow(Running):
    """Welford's update, for rows that each have their own level."""

    def _write(self) -> None:
        count, weight, steps = self._entry(self.count), self.weight, self.draft.each_row
        gaps, share = list(map(self._beside, self.means)), self._entry(self._beside(self.count))
        steps.append(Assign(share, weight / (count + weight + (count + weight == 0)), over=self._over()))
        for feature, means, gap_array in zip(self.features, self.means, gaps):
            f, over = Axis(feature.size), self._over(feature)
            mean, gap = self._entry(means, f), self._entry(gap_array, f)
            steps.append(Assign(gap, feature.at(f) - mean, over=(*over, f)))
            new = where(share > 0.5, feature.at(f) - (1 - share) * gap, mean + share * gap)
            steps.append(Assign(mean, new, over=(*over, f)))
        for (a, b), scatters in zip(self.pairs, self.scatters):
            i, j = Axis(self.features[a].size), Axis(self.features[b].size)
            over, triangle = (*self._over(self.features[a], self.features[b]), i, j), (i, j) if a == b else None
            term = count * share * self._entry(gaps[a], i) * self._entry(gaps[b], j)
            steps.append(Assign(self._entry(scatters, i, j), term, over=over, adds=True, triangle=triangle))
        steps.append(Assign(count, weight, over=self._over(), adds=True))


class ByTile(Running):
    """An update for a tile, with deviations from the new mean. All earlier rows count as one, at the old mean."""

    def _write(self) -> None:
        count, gained = self._entry(self.count), self._entry(self._beside(self.count))
        gaps, write = list(map(self._beside, self.means)), self.draft.write
        write(Assign(gained, self.weight, over=self._over(), summed=(ROWS,)))
        for feature, means, gap_array in zip(self.features, self.means, gaps):
            f = Axis(feature.size)
            mean, gap, new = (self._entry(array, f) for array in (means, gap_array, self._beside(means)))
            over = (*self._over(feature), f)
            write(Assign(new, self.weight * feature.at(f), over=over, summed=(ROWS,)))
            write(Assign(new, _stepped(mean, count, new, gained), over=over))
            write(Assign(gap, mean - new, over=over), Assign(mean, new, over=over))
        for (a, b), scatters in zip(self.pairs, self.scatters):
            i, j = Axis(self.features[a].size), Axis(self.features[b].size)
            over = self._over(self.features[a], self.features[b])
            scatter, triangle = self._entry(scatters, i, j), (i, j) if a == b else None
            left, right = (self.features[at].at(f) - self._entry(self.means[at], f) for at, f in ((a, i), (b, j)))
            if min(i.size, j.size) == 1:
                write(_summed(scatter, self.weight * left * (left if triangle else right), (*over, i, j), None))
            elif min(i.size, j.size) <= MAX_WORKED_OUT:
                write(For(over, (_summed(scatter, self.weight * left * right, (i, j), triangle),)))
            else:
                write(For(over, self._from_stored(scatter, (i, j), left, right, triangle)))
            before = count * self._entry(gaps[a], i) * self._entry(gaps[b], j)
            write(Assign(scatter, before, over=(*over, i, j), adds=True, triangle=triangle))
        write(Assign(count, gained, over=self._over(), adds=True))

    def _from_stored(
        self, scatter: Entry, axes: tuple[Axis, Axis], left: Scalar, right: Scalar, triangle: tuple[Axis, Axis] | None
    ) -> tuple[Statement, ...]:
        i, j = axes
        lefts, rights = Array((i.size,), Span.TILE), Array((j.size,), Span.TILE)
        total = _summed(scatter, lefts[i] * rights[j], axes, triangle)
        if not triangle:
            return Assign(lefts[i], self.weight * left, over=(i, ROWS)), Assign(rights[j], right, over=(j, ROWS)), total
        if not self.has_root:
            return For((j, ROWS), (Assign(rights[j], right), Assign(lefts[j], self.weight * rights[j]))), total
        root = Array((), Span.TILE)[()]  # with this on both sides, half as much passes through the cache
        steps = (
            Assign(root, as_scalar(np.sqrt(self.weight)), over=(ROWS,)),
            Assign(rights[j], root * right, over=(j, ROWS)),
        )
        return *steps, _summed(scatter, rights[i] * rights[j], axes, triangle)


def _summed(target: Entry, term: Scalar, over: tuple[Axis, ...], triangle: tuple[Axis, Axis] | None) -> Assign:
    return Assign(target, term, over=over, summed=(ROWS,), adds=True, triangle=triangle)
