"""All that is found out about a maximum without standard errors."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from emdsl.fit.engine import boundary
from emdsl.fit.engine.classes import Membership, memberships, relabelled
from emdsl.fit.engine.coordinates import Coordinates, per_entry, unflatten
from emdsl.fit.engine.curvature import firmest_pivots
from emdsl.fit.engine.lines import INVOLVED, Flat
from emdsl.fit.engine.peak import Peak
from emdsl.fit.engine.problem import Problem
from emdsl.fit.engine.program import Program
from emdsl.fit.search.driver import Maximum
from emdsl.fit.search.starts import generic_points
from emdsl.infer import rank as ranks
from emdsl.infer.conventions import Conventions
from emdsl.infer.edges import Edge, Kind, Neighbourhood, unused_rows
from emdsl.language.domains import Simplex
from emdsl.rows.backend import Params
from emdsl.rows.threads import computing

Entry = tuple[str, tuple[int, ...]]
COINCIDE = 0.9995  # the cosine between two classes' posteriors
EMPTY = 1e-2  # rows
FEW_ROWS = 300  # enough to tell whether a change of convention keeps the likelihood


@dataclass(frozen=True, kw_only=True)
class Freedom:
    """The model's dimension, and the directions that no outcomes could determine."""

    n_params: int
    references: list[int]  # coordinates that are zero by convention
    rotated: list[str]
    traded: Params  # marks the entries that can change at no cost, if others change too
    spare: int  # the directions in which they can
    held: list[int]  # coordinates that leave none of those directions open
    line: Params = field(default_factory=dict)  # a move of any length that keeps the likelihood, if there is one


@dataclass(frozen=True, kw_only=True)
class Verdict:
    params: Params
    path: list[Params]
    coords: Coordinates
    freedom: Freedom
    edges: list[Edge]
    classes: dict[str, Membership]
    unused: list[Entry]  # rows of a simplex that no data bear on
    is_stationary: bool  # the run came to rest, if only far out
    converged: bool
    peak: Peak | None = None  # if the maximum is regular

    def entries(self, edge: Edge) -> list[Entry]:
        """Returns the entries that an edge concerns; for a covariance or a correlation, the whole matrix."""
        entries = (self.coords.entry(at) for at in sorted(edge.coordinates))
        return list(dict.fromkeys((p.name, entry[:-2] if p.domain.axes == 2 else entry) for p, entry in entries))


def judge(problem: Problem, maximum: Maximum, *, is_identified: bool = False) -> Verdict:
    """Returns the verdict on a maximum. If the model `is_identified`, no flat directions are looked for."""
    problem.meter.stage = "finishing"
    # A prior can make a peak of what the likelihood leaves flat.
    peak = maximum.run.peak
    is_identified |= peak is not None and not peak.lines and not any(p.has_prior for p in problem.program.parameters)
    with computing():
        return _judge(problem, maximum, is_identified)


def _judge(problem: Problem, maximum: Maximum, is_identified: bool) -> Verdict:
    program, run, context = problem.program, maximum.run, maximum.context
    few_rows = problem.on(problem.on(context.sample).sample(FEW_ROWS))
    conventions, classes = Conventions(few_rows, run.point.params), memberships(problem, run.point.params)
    path = run.path if maximum.is_as_given else _in_order(conventions, classes, run.path)
    freedom = _freedom(problem, maximum, conventions, is_identified)

    params = conventions.params
    # A coordinate that is held for a flat direction has to keep its meaning.
    untraded = {p.name for p in program.parameters if p.is_mixing and not freedom.traded[p.name].any()}
    coords = Coordinates.about(program.parameters, params, context.typical, maximum.on_plateaus | untraded)
    around = Neighbourhood(problem, coords, params, context.typical, freedom.held)
    has_stopped = not maximum.interrupted and (run.converged or maximum.is_drifting)
    edges = list(_edges(around, maximum, freedom)) if has_stopped and not run.peak else []
    has_tables = any(isinstance(p.domain, Simplex) and len(p.shape) > 1 for p in program.parameters)
    kinds = {edge.kind for edge in edges}
    # A parameter may well be idle where its class is empty or its height is zero. Elsewhere it was never reached.
    is_stuck = Kind.IDLE in kinds and not _is_degenerate(program, params, kinds, classes.values())
    return Verdict(
        params=params,
        path=path if maximum.is_as_given else list(map(conventions.shifted, path)),
        coords=coords,
        freedom=freedom,
        edges=edges,
        classes=classes,
        unused=unused_rows(problem, around.point) if has_tables else [],
        is_stationary=has_stopped and (run.converged or Kind.RUNAWAY in kinds),
        converged=run.converged and Kind.RUNAWAY not in kinds and not is_stuck,
        peak=run.peak,
    )


def _in_order(conventions: Conventions, classes: dict[str, Membership], path: list[Params]) -> list[Params]:
    """Sorts the classes and the axes of the estimates. It renumbers `classes` alike, and returns the new path."""
    for latent in conventions.program.classes:
        order = conventions.sort_classes(latent, classes[latent.name].sizes)
        classes[latent.name] = classes[latent.name].permuted(order)
        path = [relabelled(params, latent, order) for params in path]
    conventions.sort_axes()
    return path


def _is_degenerate(program: Program, params: Params, kinds: set[Kind], classes: Iterable[Membership]) -> bool:
    """Whether the fit is that of a smaller model: on an edge, or with a class that is empty or the twin of another."""
    if kinds & {Kind.LOW, Kind.HIGH} or boundary.is_near_edge(program, params, 1e-8):
        return True
    return any(member.sizes.min() < EMPTY or np.triu(member.overlap, 1).max() > COINCIDE for member in classes)


def _edges(around: Neighbourhood, maximum: Maximum, freedom: Freedom) -> Iterator[Edge]:
    coords, parameters = around.coords, around.coords.parameters
    free = coords.free(around.params) & ~coords.marking(p for p in parameters if p.domain.is_bounded)
    free[freedom.held] = False
    scales = coords.is_log & coords.marking(p for p in parameters if p.name in maximum.on_plateaus)
    for coordinate in np.flatnonzero(free & scales):
        if edge := around.of_scale(int(coordinate)):
            free[coordinate] = False
            yield edge
    among = free & coords.marking(around.problem.program.model.able_to_run())
    if 0 < among.sum() <= ranks.MAX_SOME:
        yield from around.runaways(maximum.context.sample, among)


def _freedom(problem: Problem, maximum: Maximum, conventions: Conventions, is_identified: bool) -> Freedom:
    program, context = problem.program, maximum.context
    coords = Coordinates(program.parameters)
    real = [p for p in program.parameters if p.domain.is_real]
    conventions.params |= {p.name: np.zeros(p.shape) for p in real if p.unused.all()}
    rotated, turns = conventions.rotate_loadings()
    conventions.choose_signs()
    inside = conventions.params | {name: context.typical[name] for name in maximum.on_plateaus}
    softened, is_real = boundary.softened(program, inside, 1e-3), coords.marking(real)
    is_unused = per_entry(program.parameters, lambda p: p.unused) & coords.free(softened)
    count, unused = program.count - int(is_unused.sum()), np.flatnonzero(is_unused).tolist()
    references = [coordinate for coordinate in unused if is_real[coordinate]]
    among = ranks.examined(problem, softened) & ~is_unused
    points = generic_points(context, inside)
    first = next(points, None) if among.any() and not (maximum.interrupted or is_identified) else None
    if first is None:
        nothing = {p.name: np.zeros(p.shape, bool) for p in program.parameters}
        return Freedom(
            n_params=count - turns, references=references, rotated=rotated, traded=nothing, spare=0, held=unused
        )

    surveys: Sequence[tuple[Params, Flat | ranks.ScoreSpan]]
    everywhere: Flat | ranks.ScoreSpan
    if lines := maximum.run.peak and maximum.run.peak.lines:
        lost, surveys, everywhere = lines.flat(among).count, [(first, lines)], lines
    else:
        rank = ranks.rank(problem, context.sample, among, itertools.chain([first], points), turns)
        lost, surveys, everywhere = rank.lost, rank.surveys, rank.everywhere
    # A prior settles what the likelihood leaves open.
    movable = among & ~coords.marking(p for p in program.parameters if p.has_prior)
    straight = everywhere.flat(movable & is_real)
    references += conventions.fix_references(straight)
    amounts = np.random.default_rng(0).uniform(1, 2, straight.count)
    movable[references] = False
    params, flat = min(((params, span.flat(movable)) for params, span in surveys), key=lambda pair: pair[1].count)
    position = coords.position(params)
    moves = np.linalg.norm(coords.moves(position, flat.directions), axis=1)
    units = np.linalg.norm(coords.moves(position, np.diag(flat.units)[:, movable]), axis=1) if flat.count else 0
    return Freedom(
        n_params=count - max(lost, turns),
        references=references,
        rotated=rotated,
        traded=unflatten(program.parameters, moves > INVOLVED * units),
        spare=max(0, flat.count - turns),
        held=sorted({*unused, *references}) + firmest_pivots(flat.basis),
        line=unflatten(program.parameters, straight.directions @ amounts) if straight.count else {},
    )
