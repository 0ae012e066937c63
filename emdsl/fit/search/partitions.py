"""Rough ways to split rows into classes. Each finds maxima that the others miss. Features are [F, n], standardised."""

from collections.abc import Callable

import numpy as np

from emdsl.rows.independence import Rng

Partition = Callable[[np.ndarray, np.ndarray, int, Rng], np.ndarray]


def standardised(features: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Returns the features with mean zero and variance one, and missing cells at the mean."""
    seen = ~np.isnan(features)
    count = np.maximum(seen @ weight, 1e-300)[:, None]
    centred = np.where(seen, features - (np.where(seen, features, 0) @ weight)[:, None] / count, 0)
    spread = np.sqrt((centred**2 @ weight)[:, None] / count)
    return np.where(np.ptp(centred, axis=1, keepdims=True) > 0, centred / np.where(spread > 0, spread, 1), 0)


def _distances(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Returns the squared distances [centre, row], less each row's squared length."""
    return (centres**2).sum(0)[:, None] - 2 * centres.T @ features


def draw_rows(weight: np.ndarray, rng: Rng, size: int) -> np.ndarray:
    total = np.cumsum(weight + 1e-300)
    return np.minimum(np.searchsorted(total, rng.random(size) * total[-1]), len(weight) - 1)


def _spread_out(features: np.ndarray, weight: np.ndarray, classes: int, rng: Rng, tries: int) -> np.ndarray:
    """k-means++: each centre is the best of `tries` rows drawn by their distance from the centres so far."""
    lengths, nearest, chosen = (features**2).sum(0), np.full(len(weight), np.inf), list[int]()
    for _ in range(classes):
        candidates = draw_rows(weight * nearest, rng, tries) if chosen else draw_rows(weight, rng, 1)
        options = np.minimum(nearest, np.maximum(_distances(features, features[:, candidates]) + lengths, 0))
        best = (options @ weight).argmin()
        nearest = options[best]
        chosen.append(candidates[best])
    return features[:, chosen]


def k_means(features: np.ndarray, weight: np.ndarray, classes: int, rng: Rng) -> np.ndarray:
    centres, labels = _spread_out(features, weight, classes, rng, 2 + int(2 * np.log(classes))), None
    for _ in range(15):
        labels, previous = _distances(features, centres).argmin(0), labels
        if np.array_equal(labels, previous):
            break
        members = (labels == np.arange(classes)[:, None]) * weight
        centres = np.where(members.any(1), features @ members.T / (members.sum(1) + 1e-300), centres)
    assert labels is not None
    return labels


def k_means_of_components(features: np.ndarray, weight: np.ndarray, classes: int, rng: Rng) -> np.ndarray:
    """Clusters the leading components. In many dimensions rows are mostly noise, but the centres lie along those."""
    if len(features) > 2 * classes + 4:
        axes = rng.normal(size=(len(features), classes))
        for _ in range(5):
            axes = np.linalg.qr(features @ (axes.T @ features * weight).T)[0]
        features = axes.T @ features

    def between(labels: np.ndarray) -> float:
        members = (labels == np.arange(classes)[:, None]) * weight
        return float(((features @ members.T) ** 2 / (members.sum(1) + 1e-300)).sum())

    return max((k_means(features, weight, classes, rng) for _ in range(5)), key=between)


def k_means_of_ranks(features: np.ndarray, weight: np.ndarray, classes: int, rng: Rng) -> np.ndarray:
    """Clusters the ranks, so that outliers and long tails do not get classes of their own."""
    ranks = np.array([np.searchsorted(np.sort(line), line) for line in features.round(9)], float)
    return k_means(standardised(ranks, weight), weight, classes, rng)


def nearest_row(features: np.ndarray, weight: np.ndarray, classes: int, rng: Rng) -> np.ndarray:
    return _distances(features, _spread_out(features, weight, classes, rng, 1)).argmin(0)


def slices(values: np.ndarray, weight: np.ndarray, classes: int, rng: Rng) -> np.ndarray:
    """Cuts the sorted values into classes of random sizes."""
    order, labels = np.argsort(values.round(9), kind="stable"), np.empty(len(values), int)
    share = (np.cumsum(weight[order]) - weight[order] / 2) / weight.sum()
    labels[order] = np.searchsorted(np.cumsum(rng.dirichlet(np.full(classes, 3.0)))[:-1], share)
    return labels


def ordered_clusters(values: np.ndarray, weight: np.ndarray, classes: int, rng: Rng) -> np.ndarray:
    labels = k_means_of_components(values[None], weight, classes, rng)
    means = np.bincount(labels, weight * values, classes) / (np.bincount(labels, weight, classes) + 1e-300)
    return np.argsort(np.argsort(means))[labels]


def bins(values: np.ndarray, weight: np.ndarray, classes: int, rng: Rng) -> np.ndarray:
    """Cuts the range of the values into bins of equal width."""
    return np.digitize(values, np.linspace(values.min(), values.max(), classes + 1)[1:-1])


def along_a_line(features: np.ndarray, weight: np.ndarray, classes: int, rng: Rng) -> np.ndarray:
    return slices(rng.normal(size=len(features)) @ features, weight, classes, rng)


def at_random(features: np.ndarray, weight: np.ndarray, classes: int, rng: Rng) -> np.ndarray:
    return rng.permutation(len(weight)) % classes


def neighbourhood(features: np.ndarray, weight: np.ndarray, centre: int, rng: Rng) -> np.ndarray:
    """Marks the rows nearest to one row: from twice the columns up to some hundreds, or a quarter of all."""
    fewest = 10 + 2 * len(features)
    size = np.exp(rng.uniform(*np.log(np.minimum([fewest, max(fewest, 300)], weight.sum() / 4))))
    order = np.argsort(_distances(features, features[:, [centre]])[0], kind="stable")
    near = np.zeros(len(weight), bool)
    near[order[: 1 + np.searchsorted(np.cumsum(weight[order]), size)]] = True
    return near
