"""Strategies that begin from the best maximum so far, and change one thing about it that EM never would."""

import itertools
from collections.abc import Iterator

import numpy as np

from emdsl.fit.engine import boundary
from emdsl.fit.engine.chart import Chart
from emdsl.fit.engine.classes import is_unchanged, relabelled
from emdsl.fit.engine.climb import climb_by_newton
from emdsl.fit.engine.problem import Point
from emdsl.fit.engine.program import Assignable, Latent
from emdsl.fit.search import bumps, partitions
from emdsl.fit.search.ground import Ground, Rng, Strategy
from emdsl.fit.search.pooled import natural_unit
from emdsl.language.domains import Simplex
from emdsl.rows.backend import Params

MAX_PERMUTED = 4  # classes, up to which every order is tried
MAX_BUMP_COLUMNS = 6  # in more, no sample is large enough to show a density
MAX_LINE_COVARIATES = 3  # with more, a few rows are hardly ever all of one small class
MAX_SKEWS = 8  # entries
MAX_REFITTED = 30  # parameters
NEAR_EDGE = 1e-4


def relabelling(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    """The same clusters in other classes, where classes are not exchangeable."""
    shares = ground.shares(origin.params)
    orders = [(own.key, order) for own in ground.program.assignables for order in _orders(ground, origin, own, rng)]
    for key, order in orders:
        yield ground.fitted_to(shares | {key: order @ shares[key]}, origin.params)


def _orders(ground: Ground, origin: Point, assignable: Assignable, rng: Rng) -> Iterator[np.ndarray]:
    """Each as a matrix from the old states to the new."""
    if all(is_exchangeable(ground, origin, latent) for latent in assignable.classes) or assignable.states > 64:
        return
    states, identity = assignable.states, np.eye(assignable.states)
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


def is_exchangeable(ground: Ground, origin: Point, latent: Latent) -> bool:
    """A swap and a rotation generate every order."""
    rotation = np.roll(np.arange(latent.size), 1)
    orders = [rotation, np.r_[1, 0, 2 : latent.size]] if latent.size > 2 else [rotation]
    return bool(latent.axes) and all(
        is_unchanged(ground.problem, origin.objective, relabelled(origin.params, latent, order)) for order in orders
    )


def _merges(ground: Ground, origin: Point, rng: Rng) -> Iterator[tuple[dict, Assignable, int]]:
    """The posteriors with one class merged into another, and that class. Small and overlapping ones go first."""
    shares = ground.shares(origin.params)
    assignables = [own for own in ground.program.assignables if own.states > 1]
    while assignables:
        own = assignables[rng.integers(len(assignables))]
        table, weight = shares[own.key].copy(), ground.features.weights(own)
        sizes = table @ weight
        freed = partitions.draw_rows(1 / np.sqrt(sizes + 1), rng, 1)[0]
        overlap = table @ (table[freed] * weight) / (sizes[freed] + 1e-9) + 0.1 / own.states
        overlap[freed] = 0
        table[partitions.draw_rows(overlap, rng, 1)[0]] += table[freed]
        table[freed] = 0
        yield shares | {own.key: table}, own, freed


def split_and_merge(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    """Two classes become one, and the class that is freed takes half of another."""
    if all(own.states < 3 for own in ground.program.assignables):
        return
    for shares, own, freed in _merges(ground, origin, rng):
        table, weight = shares[own.key], ground.features.weights(own)
        split = partitions.draw_rows(table @ weight, rng, 1)[0]
        how = partitions.k_means if rng.random() < 0.6 else partitions.along_a_line
        half = how(ground.features.any(own, rng), weight * table[split], 2, rng)
        table[freed], table[split] = table[split] * half, table[split] * (1 - half)
        yield ground.fitted_to(shares, origin.params)


def neighbourhoods(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    """The class that is freed takes the rows around one row, or those that are worst explained."""
    logliks = {own.key: ground.logliks(origin.params, own) for own in ground.program.assignables}
    for shares, own, freed in _merges(ground, origin, rng):
        table, weight, chance = shares[own.key], ground.features.weights(own), rng.random()
        if chance < 0.15:
            taken = partitions.neighbourhood(logliks[own.key][None], weight, int(logliks[own.key].argmin()), rng)
        else:
            rank = np.argsort(np.argsort(logliks[own.key]))
            centre = partitions.draw_rows(weight / (rank + 3) if chance < 0.4 else weight, rng, 1)[0]
            taken = partitions.neighbourhood(ground.features.any(own, rng), weight, centre, rng)
        yield ground.fitted_to(shares | {own.key: _seeded(table, freed, taken)}, origin.params)


def bump_hunting(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    """The class that is freed takes rows that lie far closer together than the fitted density would have them."""
    program = ground.program
    if not (program.assignables and program.has_density) or program.columns > MAX_BUMP_COLUMNS:
        return
    features, weight, logliks = ground.features, ground.rows.weight, ground.row_logliks(origin.params)
    crowds = bumps.around_points(features.residuals, weight, logliks, rng)
    if len(features.outcomes) == 1 and 0 < len(features.covariates) <= MAX_LINE_COVARIATES:
        lines = bumps.around_lines(features.outcomes[0], features.covariates, weight, logliks, rng)
        crowds = itertools.chain(itertools.islice(lines, 3), crowds)
    merges = _merges(ground, origin, rng)
    for taken in crowds:
        for shares, own, freed in itertools.islice(merges, 3):
            if not (own.grouping or own.columns):
                yield ground.fitted_to(shares | {own.key: _seeded(shares[own.key], freed, taken)}, origin.params)


def _seeded(table: np.ndarray, freed: int, taken: np.ndarray) -> np.ndarray:
    table = np.where(taken, 0.2 * table, table)
    table[freed, taken] = 0.8
    return table


def annealing(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    """The posteriors are flattened and shaken. This finds the close neighbours of a maximum."""
    shares = ground.shares(origin.params)
    while shares:
        heated = {
            key: (table + 1e-3) ** rng.uniform(0.3, 1) * rng.gamma(0.3, size=table.shape) + 1e-100
            for key, table in shares.items()
        }
        yield ground.fitted_to({key: table / table.sum(0) for key, table in heated.items()}, origin.params)


def scan(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    """One nonlinear number, or the few that describe one peak or one class, elsewhere in their ranges."""
    unknowns = ground.program.nonlinear
    misfit = ground.misfit(origin.params) if unknowns else None
    while unknowns:
        first = unknowns[rng.integers(len(unknowns))]
        entry, share = tuple(rng.integers(first.shape)) if first.shape else (), rng.choice([0, 0.5, 1])
        chosen = {}
        for unknown in unknowns:
            if unknown is first or unknown.shape == first.shape and rng.random() < share:
                chosen[unknown.name] = np.zeros(unknown.shape, bool)
                chosen[unknown.name][entry] = True
        params = ground.guessed(origin.params, rng, chosen, misfit)
        if not first.is_smooth and rng.random() < 0.5:  # between corners, each row can have a maximum of its own
            step = np.exp(rng.uniform(-5, -1))
            params = {name: np.asarray(old + step * (params[name] - old)) for name, old in origin.params.items()}
        yield params


def skews(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    """A long tail to the other side, or to either from none. EM does not carry a skew through zero."""
    for unknown in (u for u in ground.program.unknowns if u.is_skew):
        name, old = unknown.name, origin.params[unknown.name]
        size = np.abs(old) + 1.5 * natural_unit(ground.problem, origin, name, ground.units)
        for entry, sign in itertools.product(rng.permutation(np.argwhere(unknown.slots))[:MAX_SKEWS], (1, -1)):
            value = np.array(old)
            value[tuple(entry)] = sign * size[tuple(entry)]
            yield _recentred(ground, origin.params | {name: value})


def _recentred(ground: Ground, params: Params) -> Params:
    """The latent's mean is not zero, so the other coefficients have to make up for a new skew."""
    others = [u for u in ground.program.unknowns if u.domain.is_real and u.is_linear and not u.is_skew]
    if not 0 < sum(u.count for u in others) <= MAX_REFITTED:
        return params
    point, chart = ground.problem.at(params), Chart(ground.program.unknowns)
    held = np.flatnonzero(~chart.marking(others)).tolist()
    steps = climb_by_newton(ground.problem, point, ground.typical, 1e-2, held) if point.is_valid else iter(())
    return [point, *itertools.islice(steps, 3)][-1].params


def edges(ground: Ground, origin: Point, rng: Rng) -> Iterator[Params]:
    """One scale or probability on an edge, or all of them off theirs."""
    program, params = ground.program, origin.params
    if boundary.is_near_edge(program, params, NEAR_EDGE):
        yield boundary.softened(program, params, 0.05)
    if program.has_chain:  # a series starts in one state, so each choice of that state is a maximum
        yield from _corners(ground, params, rng)
    scales = list(boundary.scales(program, params, ground.typical))
    for scale in (scales[at] for at in rng.permutation(len(scales))):
        typical = scale.chart.position(ground.typical)[scale.coordinate]
        if abs(away := scale.chart.position(params)[scale.coordinate] - typical) > 4:
            yield scale.times(params, np.exp(-away * scale.unknown.domain.power))
        yield _refitted(ground, scale, scale.times(params, NEAR_EDGE))
        if scale.unknown.is_numeric:
            yield scale.times(params, 1 / NEAR_EDGE)
    if not program.has_chain:
        yield from _corners(ground, params, rng)


def _refitted(ground: Ground, scale: boundary.Scale, params: Params) -> Params:
    """With no variance left, a latent sits at its mean and EM cannot move that, so Newton's method has to."""
    program = ground.program
    if not (program.has_continuous and scale.unknown.is_mixing and program.count <= MAX_REFITTED):
        return params
    point = ground.problem.at(params)
    held = np.flatnonzero(Chart(program.unknowns).marking([scale.unknown]))[scale.coordinate]
    steps = climb_by_newton(ground.problem, point, ground.typical, 1e-2, [held]) if point.is_valid else iter(())
    return [point, *itertools.islice(steps, 4)][-1].params


def _corners(ground: Ground, params: Params, rng: Rng) -> Iterator[Params]:
    for unknown in sorted((u for u in ground.program.unknowns if u.domain.is_bounded), key=lambda u: u.count):
        room = NEAR_EDGE * unknown.domain.width
        for entry in map(tuple, rng.permutation(np.argwhere(unknown.slots))[:8]):
            if isinstance(unknown.domain, Simplex):
                values = [1 / NEAR_EDGE if ground.program.has_chain and len(entry) == 1 else room]
            else:
                values = [unknown.domain.low + room, unknown.domain.high - room]
            for edge in values:
                value = np.array(boundary.softened(ground.program, params, NEAR_EDGE)[unknown.name])
                value[entry] = edge
                yield params | {unknown.name: unknown.domain.project(value, unknown.slots)}


SKEWS = Strategy("skews", skews, proposals=2 * MAX_SKEWS, finalists=3)
MOVES = (
    Strategy("relabelling", relabelling, proposals=26, finalists=3),
    Strategy("scan", scan, proposals=80, finalists=3),
    Strategy("split and merge", split_and_merge, proposals=12, finalists=2),
    Strategy("bump hunting", bump_hunting, proposals=12, finalists=2),
    Strategy("neighbourhoods", neighbourhoods, proposals=24, finalists=2),
    SKEWS,
    Strategy("edges", edges, proposals=16, finalists=3),
    Strategy("annealing", annealing, proposals=2, finalists=2),
)
