"""Strategies that begin from the best maximum so far, and change one thing about it that EM never would."""

import itertools
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from emdsl.fit.engine import boundary, plateaus
from emdsl.fit.engine.classes import is_unchanged, relabelled
from emdsl.fit.engine.climb import after_newton
from emdsl.fit.engine.coordinates import Coordinates
from emdsl.fit.engine.problem import Point, highest
from emdsl.fit.engine.program import JointClass, Latent
from emdsl.fit.search import bumps, partitions
from emdsl.fit.search.context import SearchContext, Strategy
from emdsl.fit.search.pooled import natural_unit
from emdsl.language.domains import Simplex
from emdsl.numerics.tolerances import NOTICEABLE
from emdsl.rows.backend import Params
from emdsl.rows.independence import Rng

MAX_PERMUTED = 4  # classes, up to which every order is tried
MAX_BUMP_COLUMNS = 6  # in more, no sample is large enough to show a density
MAX_LINE_COVARIATES = 3  # with more, a few rows are hardly ever all of one small class
MAX_SKEWS = 8  # entries
MAX_REFITTED = 30  # parameters
NEAR_EDGE = 1e-4
FAR_AWAY = 4  # of the log of a scale, from its typical value


def relabelling(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    """Puts the same clusters in other classes, where classes are not exchangeable."""
    shares = context.shares(origin.params)
    joints = context.program.joint_classes
    orders = [(joint.key, order) for joint in joints for order in _orders(context, origin, joint, rng)]
    for key, order in orders:
        yield context.fitted_to(shares | {key: order @ shares[key]}, origin.params)


def _orders(context: SearchContext, origin: Point, joint: JointClass, rng: Rng) -> Iterator[np.ndarray]:
    """Yields other orders of the states, each as a matrix from the old states to the new."""
    if all(is_exchangeable(context, origin, latent) for latent in joint.classes) or joint.states > 64:
        return
    states, identity = joint.states, np.eye(joint.states)
    if states > 2:
        for shift in (1, -1):  # every class is taken for the next, as with ages that are off by one
            yield identity[:, np.clip(np.arange(states) + shift, 0, states - 1)]
    if states <= MAX_PERMUTED:
        yield from (identity[list(order)] for order in list(itertools.permutations(range(states)))[1:])
        return
    yield identity[::-1]
    for j, k in rng.permutation(list(itertools.combinations(range(states), 2))):
        order = np.arange(states)
        order[[j, k]] = k, j
        yield identity[order]


def is_exchangeable(context: SearchContext, origin: Point, latent: Latent) -> bool:
    """Tells whether the classes can be renumbered freely. A swap and a rotation generate every order."""
    rotation = np.roll(np.arange(latent.size), 1)
    orders = [rotation, np.r_[1, 0, 2 : latent.size]] if latent.size > 2 else [rotation]
    return bool(latent.axes) and all(
        is_unchanged(context.problem, origin.objective, relabelled(origin.params, latent, order)) for order in orders
    )


def _merges(context: SearchContext, origin: Point, rng: Rng) -> Iterator[tuple[dict, JointClass, int]]:
    """Yields the posteriors with one class merged into another, and that class. Small and overlapping ones go first."""
    shares = context.shares(origin.params)
    joint_classes = [joint for joint in context.program.joint_classes if joint.states > 1]
    while joint_classes:
        joint = joint_classes[rng.integers(len(joint_classes))]
        table, weight = shares[joint.key].copy(), context.features.weights(joint)
        sizes = table @ weight
        freed = partitions.draw_rows(1 / np.sqrt(sizes + 1), rng, 1)[0]
        overlap = table @ (table[freed] * weight) / (sizes[freed] + 1e-9) + 0.1 / joint.states
        overlap[freed] = 0
        table[partitions.draw_rows(overlap, rng, 1)[0]] += table[freed]
        table[freed] = 0
        yield shares | {joint.key: table}, joint, freed


def split_and_merge(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    """Merges two classes, and gives the freed class half of another."""
    if all(joint.states < 3 for joint in context.program.joint_classes):
        return
    for shares, joint, freed in _merges(context, origin, rng):
        table, weight = shares[joint.key], context.features.weights(joint)
        split = partitions.draw_rows(table @ weight, rng, 1)[0]
        how = partitions.k_means if rng.random() < 0.6 else partitions.along_a_line
        half = how(context.features.any(joint, rng), weight * table[split], 2, rng)
        table[freed], table[split] = table[split] * half, table[split] * (1 - half)
        yield context.fitted_to(shares, origin.params)


def neighbourhoods(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    """Gives a freed class the rows around one row, or those that are worst explained."""
    logliks = {joint.key: context.logliks(origin.params, joint) for joint in context.program.joint_classes}
    for shares, joint, freed in _merges(context, origin, rng):
        table, weight, chance = shares[joint.key], context.features.weights(joint), rng.random()
        if chance < 0.15:
            taken = partitions.neighbourhood(logliks[joint.key][None], weight, int(logliks[joint.key].argmin()), rng)
        else:
            rank = np.argsort(np.argsort(logliks[joint.key]))
            centre = partitions.draw_rows(weight / (rank + 3) if chance < 0.4 else weight, rng, 1)[0]
            taken = partitions.neighbourhood(context.features.any(joint, rng), weight, centre, rng)
        yield context.fitted_to(shares | {joint.key: _seeded(table, freed, taken)}, origin.params)


def bump_hunting(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    """Gives a freed class rows that lie far closer together than the fitted density would have them."""
    program = context.program
    if not (program.joint_classes and program.has_density) or program.columns > MAX_BUMP_COLUMNS:
        return
    features, weight, logliks = context.features, context.rows.weight, context.row_logliks(origin.params)
    crowds = bumps.around_points(features.residuals, weight, logliks, rng)
    if len(features.outcomes) == 1 and 0 < len(features.covariates) <= MAX_LINE_COVARIATES:
        lines = bumps.around_lines(features.outcomes[0], features.covariates, weight, logliks, rng)
        crowds = itertools.chain(itertools.islice(lines, 3), crowds)
    merges = _merges(context, origin, rng)
    for taken in crowds:
        for shares, joint, freed in itertools.islice(merges, 3):
            if not (joint.grouping or joint.columns):
                yield context.fitted_to(shares | {joint.key: _seeded(shares[joint.key], freed, taken)}, origin.params)


def _seeded(table: np.ndarray, freed: int, taken: np.ndarray) -> np.ndarray:
    table = np.where(taken, 0.2 * table, table)
    table[freed, taken] = 0.8
    return table


def annealing(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    """Flattens and shakes the posteriors, which finds the close neighbours of a maximum."""
    shares = context.shares(origin.params)
    while shares:
        heated = {
            key: (table + 1e-3) ** rng.uniform(0.3, 1) * rng.gamma(0.3, size=table.shape) + 1e-100
            for key, table in shares.items()
        }
        yield context.fitted_to({key: table / table.sum(0) for key, table in heated.items()}, origin.params)


def scan(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    """Redraws one nonlinear number, or the few that describe one peak or one class."""
    parameters = context.program.nonlinear
    misfit = context.misfit(origin.params) if parameters else None
    while parameters:
        first = parameters[rng.integers(len(parameters))]
        entry, share = tuple(rng.integers(first.shape)) if first.shape else (), rng.choice([0, 0.5, 1])
        chosen = {}
        for parameter in parameters:
            if parameter is first or parameter.shape == first.shape and rng.random() < share:
                chosen[parameter.name] = np.zeros(parameter.shape, bool)
                chosen[parameter.name][entry] = True
        params = context.guessed(origin.params, rng, chosen, misfit)
        if not first.is_smooth and rng.random() < 0.5:  # between corners, each row can have a maximum of its own
            step = np.exp(rng.uniform(-5, -1))
            params = {name: np.asarray(old + step * (params[name] - old)) for name, old in origin.params.items()}
        yield params


def skews(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    """Turns a long tail to the other side, or gives one where there was none. EM does not carry a skew through zero."""
    for parameter in (p for p in context.program.parameters if p.is_skew):
        name, old = parameter.name, origin.params[parameter.name]
        size = np.abs(old) + 1.5 * natural_unit(context.problem, origin, name, context.units)
        for entry, sign in itertools.product(rng.permutation(np.argwhere(parameter.slots))[:MAX_SKEWS], (1, -1)):
            value = np.array(old)
            value[tuple(entry)] = sign * size[tuple(entry)]
            yield _recentred(context, origin.params | {name: value})


def _recentred(context: SearchContext, params: Params) -> Params:
    """Refits the other coefficients, which must make up for a new skew since the latent's mean is not zero."""
    others = [p for p in context.program.parameters if p.domain.is_real and p.is_linear and not p.is_skew]
    if not 0 < sum(p.count for p in others) <= MAX_REFITTED:
        return params
    held = np.flatnonzero(~Coordinates(context.program.parameters).marking(others)).tolist()
    return _after_newton(context, params, held, 3)


def _after_newton(context: SearchContext, params: Params, held: list[int], steps: int) -> Params:
    return after_newton(context.problem, context.problem.at(params), context.typical, NOTICEABLE, held, steps).params


def edges(context: SearchContext, origin: Point, rng: Rng) -> Iterator[Params]:
    """Puts one scale or probability on an edge, or takes all of them off theirs."""
    program, params = context.program, origin.params
    if boundary.is_near_edge(program, params, NEAR_EDGE):
        yield boundary.softened(program, params, 0.05)
    is_chain = program.independence.is_ordered and bool(program.joint_classes)
    if is_chain:  # it starts in one state, so each choice of that state is a maximum
        yield from _corners(context, params, rng)
    scales = list(plateaus.scales(program, params, context.typical))
    strays = [scale for scale in scales if abs(_distance(context.typical, params, scale)) > FAR_AWAY]
    singles = [scale for scale in strays if not scale.parameter.domain.axes]
    inside = reduce(partial(_brought_back, context.typical), singles, params)
    for scale in (scales[at] for at in rng.permutation(len(scales))):
        lowered = scale.times(params, NEAR_EDGE)
        if scale in strays:
            yield _brought_back(context.typical, params, scale)
        elif singles:  # another variance has vanished, and may have to take its place
            lowered = highest(map(context.problem.at, (lowered, scale.times(inside, NEAR_EDGE)))).params
        yield _refitted(context, scale, lowered)
        if scale.parameter.is_numeric:
            yield scale.times(params, 1 / NEAR_EDGE)
    if not is_chain:
        yield from _corners(context, params, rng)


def _distance(typical: Params, params: Params, scale: plateaus.Scale) -> float:
    """Returns how far the log of a scale lies above its typical value."""
    return (scale.coords.position(params) - scale.coords.position(typical))[scale.coordinate]


def _brought_back(typical: Params, params: Params, scale: plateaus.Scale) -> Params:
    return scale.times(params, np.exp(-_distance(typical, params, scale) * scale.parameter.domain.power))


def _refitted(context: SearchContext, scale: plateaus.Scale, params: Params) -> Params:
    """Refits by Newton's method with this scale held, since EM cannot move a latent that has no variance left."""
    program = context.program
    if not (program.has_continuous and scale.parameter.is_mixing and program.count <= MAX_REFITTED):
        return params
    return _after_newton(context, params, [scale.place_in(program)], 4)


def _corners(context: SearchContext, params: Params, rng: Rng) -> Iterator[Params]:
    for parameter in sorted((p for p in context.program.parameters if p.domain.is_bounded), key=lambda p: p.count):
        room = NEAR_EDGE * parameter.domain.width
        for entry in map(tuple, rng.permutation(np.argwhere(parameter.slots))[:8]):
            if isinstance(parameter.domain, Simplex):
                values = [1 / NEAR_EDGE if context.program.independence.is_ordered and len(entry) == 1 else room]
            else:
                values = [parameter.domain.low + room, parameter.domain.high - room]
            for edge in values:
                value = np.array(boundary.softened(context.program, params, NEAR_EDGE)[parameter.name])
                value[entry] = edge
                yield params | {parameter.name: parameter.domain.project(value, parameter.slots)}


SKEWS = Strategy("skews", skews, proposals=2 * MAX_SKEWS, finalists=3)
EDGES = Strategy("edges", edges, proposals=16, finalists=3)
MOVES = (
    Strategy("relabelling", relabelling, proposals=26, finalists=3),
    Strategy("scan", scan, proposals=80, finalists=3),
    Strategy("split and merge", split_and_merge, proposals=12, finalists=2),
    Strategy("bump hunting", bump_hunting, proposals=12, finalists=2),
    Strategy("neighbourhoods", neighbourhoods, proposals=24, finalists=2),
    SKEWS,
    EDGES,
    Strategy("annealing", annealing, proposals=2, finalists=2),
)
