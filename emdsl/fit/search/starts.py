"""Strategies that begin afresh, from the pooled fit. Starts of one kind agree with each other, so kinds take turns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from emdsl.fit.engine.problem import Point
from emdsl.fit.engine.program import Program
from emdsl.fit.search import partitions
from emdsl.fit.search.ground import Ground, Rng, Shares, Strategy
from emdsl.fit.search.moves import SKEWS
from emdsl.language.domains import Orthogonal
from emdsl.rows.backend import Params


def _as_shares(labels: np.ndarray, states: int, rng: Rng) -> np.ndarray:
    return 1.0 * (rng.permutation(states)[:, None] == labels)


def _base(ground: Ground, origin: Point, rng: Rng) -> Params:
    """Where Q has several maxima, the M-step that follows a partition needs starts of its own."""
    return ground.guessed(origin.params, rng) if ground.program.nonlinear and rng.random() < 0.3 else origin.params


def _partition(ground: Ground, split: partitions.Partition, rng: Rng, *, is_plain: bool = False) -> Shares:
    shares = {}
    for own in ground.program.assignables:
        features = ground.features.plain(own) if is_plain else ground.features.any(own, rng)
        shares[own.key] = _as_shares(split(features, ground.features.weights(own), own.states, rng), own.states, rng)
    return shares


def k_means(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    yield ground.fitted_to(_partition(ground, partitions.k_means_of_components, rng, is_plain=True), origin.params)


def clusters(split: partitions.Partition, ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    yield ground.fitted_to(_partition(ground, split, rng), _base(ground, origin, rng))


def small_subsets(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    """Random classes of many rows are all alike. Those of a few rows differ."""
    program, weight = ground.program, ground.rows.weight
    shares = _partition(ground, partitions.at_random, rng)
    if ground.rows.first is None:
        lengths = [u.shape[-1] for u in program.unknowns if u.shape and (u.domain.is_real or u.domain.axes == 2)]
        few = min(1, (4 + max(lengths, default=1)) * program.assignables[0].states / len(weight))
        weight = weight * np.where(rng.random(len(weight)) < few, 1, 0.05 * few)
    yield ground.fitted_to(shares, _base(ground, origin, rng), weight)


def core_and_outliers(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    """Classes by how well the pooled fit explains the rows."""
    shares = {}
    for own in ground.program.assignables:
        labels = partitions.slices(ground.logliks(origin.params, own), ground.features.weights(own), own.states, rng)
        shares[own.key] = _as_shares(labels, own.states, rng)
    yield ground.fitted_to(shares, origin.params)


def ordered_classes(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    """Classes such as ages or counts rise or fall with the outcomes."""
    for split in (partitions.ordered_clusters, partitions.bins, partitions.slices):
        shares = {}
        for own in ground.program.assignables:
            level = ground.features.plain(own).sum(0)
            shares[own.key] = np.eye(own.states)[:, split(level, ground.features.weights(own), own.states, rng)]
        yield ground.fitted_to(shares, origin.params)
        yield ground.fitted_to({key: table[::-1] for key, table in shares.items()}, origin.params)


def random_design(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    """The nonlinear parameters across their natural ranges."""
    misfit = ground.misfit(origin.params)
    while True:
        yield ground.guessed(origin.params, rng, misfit=misfit)


def bootstrap(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    """Other scales and loadings, and an M-step on rows with random weights."""
    program, params = ground.program, dict(origin.params)
    for unknown in (u for u in program.unknowns if u.domain.is_scale):
        factor = np.exp(rng.normal(size=() if unknown.domain.axes else unknown.shape))
        params[unknown.name] = np.asarray(params[unknown.name] * factor)
    for name, _ in (axis for factor in program.factors for axis in factor.axes):
        params[name] = params[name] * rng.normal(size=params[name].shape)
    yield ground.fitted_to({}, params, ground.rows.weight * rng.exponential(size=ground.sample.count))


def pooled_fit(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    yield origin.params


WITH_CLASSES = (
    Strategy("k-means", k_means),
    Strategy("nearest row", partial(clusters, partitions.nearest_row)),
    Strategy("small subsets", small_subsets),
    Strategy("ordered classes", ordered_classes, proposals=6),
    Strategy("k-means of ranks", partial(clusters, partitions.k_means_of_ranks)),
    Strategy("random projection", partial(clusters, partitions.along_a_line)),
    Strategy("core and outliers", core_and_outliers),
    Strategy("small subsets", small_subsets),
    Strategy("k-means", partial(clusters, partitions.k_means)),
    Strategy("random partition", partial(clusters, partitions.at_random)),
)
RANDOM_DESIGN = Strategy("random design", random_design, proposals=16)
BOOTSTRAP = Strategy("bootstrap", bootstrap)
POOLED_FIT = Strategy("pooled fit", pooled_fit)


def generic_points(ground: Ground, estimate: Params) -> Iterator[Params]:
    """Values with nothing special about them, such as equal classes or a zero: near the estimate, then near starts."""
    program, rng = ground.program, np.random.default_rng(0)
    # No principal axes are special, and turning them would mix columns of very different sizes.
    shaken = [u for u in program.unknowns if u.is_numeric or not isinstance(u.domain, Orthogonal)]
    for number in range(12):
        params = next(strategy_for(program, number).propose(ground, _unsaturated(ground), rng)) if number else estimate
        params = params | {u.name: u.domain.jittered(params[u.name], u.slots, rng) for u in shaken}
        if ground.problem.at(params).is_valid:
            yield params


def _unsaturated(ground: Ground) -> Point:
    """In the pooled fit a coefficient may have run so far that its rows no longer respond to it."""
    coefficients = [u for u in ground.program.unknowns if u.domain.is_real and u.is_numeric and u.is_regular]
    point = ground.problem.at(ground.pooled.params | {u.name: np.zeros(u.shape) for u in coefficients})
    return point if point.is_valid else ground.pooled


def strategy_for(program: Program, number: int) -> Strategy:
    if program.assignables:
        if not program.nonlinear:
            return WITH_CLASSES[number % len(WITH_CLASSES)]
        return RANDOM_DESIGN if number % 4 == 3 else WITH_CLASSES[(number - number // 4) % len(WITH_CLASSES)]
    if number % 2 == 0 and any(unknown.is_skew for unknown in program.unknowns):
        return SKEWS
    if number == 0:
        return POOLED_FIT
    if not program.nonlinear or number % 6 == 2:
        return BOOTSTRAP
    # The best of many draws is often the nearest to the broadest maximum, so some starts take a draw as it comes.
    return RANDOM_DESIGN if number % 2 else replace(RANDOM_DESIGN, proposals=3)
