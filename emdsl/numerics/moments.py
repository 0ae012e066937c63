"""Weighted means and scatters, and squared distances, which stay accurate however far the data lie from zero."""

import itertools
from functools import cached_property

import numpy as np

from emdsl.numerics.arrays import inner, sum_by

MAX_CANCELLATION = 1e5  # by which the terms of a sum may exceed it before a slower, exact way is taken
RESOLUTION = 1e-13  # a spread below this share of the mean is the rounding error of the mean


class Moments:
    """A count [..., 1, 1], a mean [..., F, 1] for each feature, and a scatter [..., F, G] for each pair of them."""

    def __init__(self, count: np.ndarray, means: list[np.ndarray], scatters: list[np.ndarray]) -> None:
        self.count, self.means, self.scatters = count, means, scatters

    def resolved(self) -> list[np.ndarray]:
        """The scatters, with zeros for a feature that is constant. A regression must not fit its rounding errors."""
        pairs = list(itertools.combinations_with_replacement(range(len(self.means)), 2))
        spreads = (scatter.diagonal(0, -2, -1)[..., None] for (a, b), scatter in zip(pairs, self.scatters) if a == b)
        least = self.count * RESOLUTION**2
        constant = [spread < least * mean * mean for spread, mean in zip(spreads, self.means)]
        if not any(map(np.count_nonzero, constant)):
            return self.scatters
        return [scatter * ~(constant[a] | constant[b].mT) for (a, b), scatter in zip(pairs, self.scatters)]

    def __add__(self, other: "Moments") -> "Moments":
        """Chan's update, which pools two blocks without going through raw moments."""
        count = self.count + other.count
        share = per(other.count, count)
        gaps = [b - a for a, b in zip(self.means, other.means)]
        between = [self.count * share * a * b.mT for a, b in itertools.combinations_with_replacement(gaps, 2)]
        # Step from the heavier side, as the mean of a block with no weight is arbitrary.
        is_heavier = share > 0.5
        means = [
            np.where(is_heavier, b, a) + (share - is_heavier) * gap for a, b, gap in zip(self.means, other.means, gaps)
        ]
        return Moments(count, means, [a + b + c for a, b, c in zip(self.scatters, other.scatters, between)])


def per(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return total / (count + (count == 0))


def moments(weight: np.ndarray, *features: np.ndarray) -> Moments:
    """The moments of features [..., F, n] under weights [..., 1, n]."""
    count = weight.sum(-1, keepdims=True)
    means = [per(inner(feature, weight), count) for feature in features]
    for feature in features:  # indicators have a way of their own, as centring would fill in their zeros
        if hasattr(feature, "scatters") and (scatters := feature.scatters(weight, features, means)):
            return Moments(count, means, scatters)
    deviations = [np.asarray(feature) - mean for feature, mean in zip(features, means)]
    if features[0].shape[-2] < 12 or weight.min() < 0:
        pairs = itertools.combinations_with_replacement(deviations, 2)
        return Moments(count, means, [inner(weight * a, b) for a, b in pairs])
    root = np.sqrt(weight)  # the product of a matrix with itself takes half the work
    for deviation in deviations:
        deviation *= root
    return Moments(count, means, [inner(a, b) for a, b in itertools.combinations_with_replacement(deviations, 2)])


def moments_by(levels: list[tuple[np.ndarray, int]], weight: np.ndarray, *features: np.ndarray) -> Moments:
    """The moments of the rows at each level. The levels' axes come first."""
    last, first = range(-len(levels), 0), range(len(levels))
    count = sum_by(weight, *levels)
    means = [per(sum_by(weight * feature, *levels), count) for feature in features]
    row_levels: tuple = (..., *(at for at, _ in levels))
    deviations = [feature - mean[row_levels] for feature, mean in zip(features, means)]
    pairs = itertools.combinations_with_replacement(deviations, 2)
    scatters = [sum_by((weight * a)[..., None, :] * b[..., None, :, :], *levels) for a, b in pairs]
    count, *means = (np.moveaxis(part, last, first)[..., None] for part in (count, *means))
    return Moments(count, means, [np.moveaxis(scatter, last, first) for scatter in scatters])


def centred(x: np.ndarray, centre: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Writes x less its centre to `out`. If x lies row by row, BLAS transposes it in half the time that NumPy takes."""
    turned = np.matmul(np.eye(len(x)), x, out=out) if x.strides[0] < x.strides[1] and len(x) <= 48 else x
    return np.subtract(turned, centre[:, None], out=out)


class Squares:
    """Columns x [D, n] and their squares about the block's centre, so that all classes share one matrix product."""

    def __init__(self, x: np.ndarray) -> None:
        self.x = x
        self.centre = x[:, :: 1 + x.shape[1] // 64].mean(1)

    @cached_property
    def table(self) -> np.ndarray:
        size = len(self.x)
        table = np.empty((1 + 2 * size, self.x.shape[1]))
        table[0] = 1
        np.square(centred(self.x, self.centre, table[1 : 1 + size]), out=table[1 + size :])
        return table

    def distance(self, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The sum over d of scale[..., d] (x[d] - mean[..., d])^2."""
        gap, scale = np.broadcast_arrays(self.centre - mean, scale)
        weighted = scale * gap
        if not np.abs(weighted * gap).max() < MAX_CANCELLATION:
            return (scale[..., None, :] @ (self.x - mean[..., None]) ** 2)[..., 0, :]
        return np.concatenate([(weighted * gap).sum(-1, keepdims=True), 2 * weighted, scale], -1) @ self.table

    def moments(self, weight: np.ndarray) -> Moments:
        """The moments of each column by itself, under weights [..., n]."""
        sums = inner(np.atleast_2d(weight), self.table).reshape(*weight.shape[:-1], -1)[..., None, None]
        count, first, second = np.split(sums, [1, 1 + len(self.x)], -3)
        shift = per(first, count)
        scatter = second - first * shift
        if not (second <= MAX_CANCELLATION * scatter).all():
            return moments(weight[..., None, None, :], self.x[:, None])
        return Moments(count, [self.centre[:, None, None] + shift], [scatter])


class Products:
    """Columns x [D, n] and their products about the block's centre, so that all classes share one matrix product."""

    def __init__(self, x: np.ndarray) -> None:
        self.x = x
        self.centre = x[:, :: 1 + x.shape[1] // 64].mean(1)
        self.upper = np.arange(len(x) + 1) >= np.arange(len(x) + 1)[:, None]

    def pays(self, classes: int) -> bool:
        """Tells whether products, at D^2 a row once, cost less than centring at D a row for every class."""
        return len(self.x) <= 5 * (classes - 1) and self.x.size * classes > 20_000

    @cached_property
    def table(self) -> np.ndarray:
        """The upper triangle of u u', row by row, where u is 1 followed by the centred columns."""
        size = len(self.x) + 1
        table = np.empty((size * (size + 1) // 2, self.x.shape[1]))
        table[0] = 1
        centred(self.x, self.centre, table[1:size])
        start = size
        for d in range(1, size):
            np.multiply(table[d], table[d:size], out=table[start : start + size - d])
            start += size - d
        return table

    def distance(self, mean: np.ndarray, root: np.ndarray) -> np.ndarray:
        """The squared length of root[..., :, :] @ (x - mean[..., :])."""
        shape = np.broadcast_shapes(mean[..., None].shape, root.shape)
        if self.pays(int(np.prod(shape[:-2]))):
            gap = (self.centre - mean)[..., None]
            affine = np.concatenate([root @ gap, np.broadcast_to(root, shape)], -1)
            form = affine.mT @ affine
            reach = np.abs(gap) + np.abs(self.x[:, :8] - self.centre[:, None]).mean(1, keepdims=True)
            if ((np.abs(root) @ reach) ** 2).max() < MAX_CANCELLATION:
                return (form * (2 - np.eye(len(self.upper))))[..., self.upper] @ self.table
        white = root @ (self.x - mean[..., None])
        return np.einsum("...dn,...dn->...n", white, white)

    def moments(self, weight: np.ndarray) -> Moments:
        """The joint moments of the columns under weights [..., n]."""
        if self.pays(weight[..., 0].size):
            sums = np.empty((*weight.shape[:-1], *self.upper.shape))
            sums[..., self.upper] = sums.mT[..., self.upper] = inner(weight, self.table)
            count, first, second = sums[..., :1, :1], sums[..., 1:, :1], sums[..., 1:, 1:]
            shift = per(first, count)
            scatter = second - first * shift.mT
            if (second <= MAX_CANCELLATION * scatter).diagonal(0, -2, -1).all():
                return Moments(count, [self.centre[:, None] + shift], [scatter])
        return moments(weight[..., None, :], self.x)
