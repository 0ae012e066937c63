"""Strategies that begin afresh, from the pooled fit. Starts of one kind agree with each other, so kinds take turns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from emdsl.fit.engine.problem import Point
from emdsl.fit.engine.program import Program
from emdsl.fit.search import partitions
from emdsl.fit.search.context import SearchContext, Shares, Strategy
from emdsl.fit.search.moves import SKEWS
from emdsl.language.domains import Orthogonal
from emdsl.rows.backend import Params
from emdsl.rows.independence import Rng


def _as_shares(labels: np.ndarray, states: int, rng: Rng) -> np.ndarray:
    return 1.0 * (rng.permutation(states)[:, None] == labels)


def _base(context: SearchContext, origin: Point, rng: Rng) -> Params:
    """Returns the values that a partition's M-step begins from: sometimes drawn ones, if Q has several maxima."""
    return context.guessed(origin.params, rng) if context.program.nonlinear and rng.random() < 0.3 else origin.params


def _partition(context: SearchContext, split: partitions.Partition, rng: Rng, *, is_plain: bool = False) -> Shares:
    shares = {}
    for joint in context.program.joint_classes:
        features = context.features.plain(joint) if is_plain else context.features.any(joint, rng)
        labels = split(features, context.features.weights(joint), joint.states, rng)
        shares[joint.key] = _as_shares(labels, joint.states, rng)
    return shares


def k_means(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    yield context.fitted_to(_partition(context, partitions.k_means_of_components, rng, is_plain=True), origin.params)


def clusters(split: partitions.Partition, context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    yield context.fitted_to(_partition(context, split, rng), _base(context, origin, rng))


def small_subsets(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    """Fits each class to a few random rows, since random classes of many rows are all alike."""
    program, weight = context.program, context.rows.weight
    shares = _partition(context, partitions.at_random, rng)
    if context.rows.first is None:
        lengths = [p.shape[-1] for p in program.parameters if p.shape and (p.domain.is_real or p.domain.axes == 2)]
        few = min(1, (4 + max(lengths, default=1)) * program.joint_classes[0].states / len(weight))
        weight = weight * np.where(rng.random(len(weight)) < few, 1, 0.05 * few)
    yield context.fitted_to(shares, _base(context, origin, rng), weight)


def core_and_outliers(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    """Sorts the rows into classes by how well the pooled fit explains them."""
    shares = {}
    for joint in context.program.joint_classes:
        logliks = context.logliks(origin.params, joint)
        labels = partitions.slices(logliks, context.features.weights(joint), joint.states, rng)
        shares[joint.key] = _as_shares(labels, joint.states, rng)
    yield context.fitted_to(shares, origin.params)


def ordered_classes(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    """Tries classes that rise or fall with the outcomes, as ages or counts do."""
    for split in (partitions.ordered_clusters, partitions.bins, partitions.slices):
        shares = {}
        for joint in context.program.joint_classes:
            labels = split(context.features.plain(joint).sum(0), context.features.weights(joint), joint.states, rng)
            shares[joint.key] = np.eye(joint.states)[:, labels]
        yield context.fitted_to(shares, origin.params)
        yield context.fitted_to({key: table[::-1] for key, table in shares.items()}, origin.params)


def random_design(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    """Draws the nonlinear parameters across their natural ranges."""
    misfit = context.misfit(origin.params)
    while True:
        yield context.guessed(origin.params, rng, misfit=misfit)


def bootstrap(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    """Shakes the scales and loadings, and takes an M-step on rows with random weights."""
    program, params = context.program, dict(origin.params)
    for parameter in (p for p in program.parameters if p.domain.is_scale):
        factor = np.exp(rng.normal(size=() if parameter.domain.axes else parameter.shape))
        params[parameter.name] = np.asarray(params[parameter.name] * factor)
    for name, _ in (axis for factor in program.factors for axis in factor.axes):
        params[name] = params[name] * rng.normal(size=params[name].shape)
    yield context.fitted_to({}, params, context.rows.weight * rng.exponential(size=context.sample.count))


def pooled_fit(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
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


def generic_points(context: SearchContext, estimate: Params) -> Iterator[Params]:
    """Yields values with no equal classes, zeros or other accidents: near the estimate, and then near starts."""
    program, rng = context.program, np.random.default_rng(0)
    # No principal axes are special, and turning them would mix columns of very different sizes.
    shaken = [p for p in program.parameters if p.is_numeric or not isinstance(p.domain, Orthogonal)]
    for number in range(12):
        strategy = strategy_for(program, number)
        params = next(strategy.propose(context, _unsaturated(context), rng)) if number else estimate
        params = params | {p.name: p.domain.jittered(params[p.name], p.slots, rng) for p in shaken}
        if context.problem.at(params).is_valid:
            yield params


def _unsaturated(context: SearchContext) -> Point:
    """Returns the pooled fit with its numeric coefficients at zero, as they may have run until no row responds."""
    coefficients = [p for p in context.program.parameters if p.domain.is_real and p.is_numeric and p.is_regular]
    point = context.problem.at(context.pooled.params | {p.name: np.zeros(p.shape) for p in coefficients})
    return point if point.is_valid else context.pooled


def strategy_for(program: Program, number: int) -> Strategy:
    if program.joint_classes:
        if not program.nonlinear:
            return WITH_CLASSES[number % len(WITH_CLASSES)]
        return RANDOM_DESIGN if number % 4 == 3 else WITH_CLASSES[(number - number // 4) % len(WITH_CLASSES)]
    if number % 2 == 0 and any(p.is_skew for p in program.parameters):
        return SKEWS
    if number == 0:
        return POOLED_FIT
    if not program.nonlinear or number % 6 == 2 or number == 1 and program.is_simple:
        return BOOTSTRAP
    # The best of many draws is often the nearest to the broadest maximum, so some starts take a draw as it comes.
    return RANDOM_DESIGN if number % 2 else replace(RANDOM_DESIGN, proposals=3)
