"""Maxima that are none: a spread that shrinks to nothing, a class on a handful of rows, an error of rounding."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from emdsl.fit.engine.classes import memberships
from emdsl.fit.engine.problem import Collapse, Point, Problem
from emdsl.fit.engine.program import Latent, Program
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import by_row, shared_out, take

MAX_ROUNDING = 0.02  # in the objective, past which a spread is down at the last digits of its own values
EXTREME_DECADES = 5  # from one, past which a scale may be on its way to zero or infinity
STRIDE = 30  # the factor by which such a scale is moved
CLEAR_GAIN = 0.5  # in the objective: more than is left to a scale that merely levels off
MAX_PARTNERS = 2  # scales that move with it; each triples the passes
CHECKED_UNITS, CHECKED_ROWS = 3, 4  # groups or rows that are worked out again, and the rows of each group
FALSE_START = 300  # lost by opening a chain in mid-series. The finite stand-in for the log of zero costs about 700


def check_bounded(problem: Problem, point: Point) -> None:
    """Raises where a spread has fallen to the rounding level of its own values, or is still on its way there."""
    unknowns = problem.program.unknowns
    if not (problem.program.has_density or any(unknown.has_prior for unknown in unknowns)):
        return
    if _is_lost_in_rounding(problem, point):
        raise Collapse(point.params)
    for params in _rescalings(problem.program, point.params):
        if problem.at(params).objective > point.objective + CLEAR_GAIN:
            raise Collapse(point.params)


def _is_lost_in_rounding(problem: Problem, point: Point) -> bool:
    # Rounding errors are coarse, and one nudge may happen to leave them as they were.
    strengths = (1, -2, 3) if any(u.domain.is_scale and u.is_numeric for u in problem.program.unknowns) else (1,)
    return not all(problem.rounding(point, nudge) < MAX_ROUNDING + 1e3 * problem.noise(point) for nudge in strengths)


def _rescalings(program: Program, params: Params) -> Iterator[Params]:
    """Each extreme scale moved up and down, alone and with others.

    Newton's method gives up on a shape near 1e9, long before rounding shows, and the rate may have to move with it.
    """
    scales = [u for u in program.unknowns if u.domain.is_scale and not u.domain.axes and not u.is_mixing]
    for unknown in [u for u in scales if u.is_numeric]:
        partners = [u.name for u in scales if u.shape == unknown.shape and u is not unknown][:MAX_PARTNERS]
        choices = [(STRIDE, 1 / STRIDE), *[(1, STRIDE, 1 / STRIDE)] * len(partners)]
        extreme = np.argwhere(np.abs(np.log10(params[unknown.name])) > EXTREME_DECADES)
        for entry, factors in itertools.product(extreme, itertools.product(*choices)):
            moved = {name: np.array(value) for name, value in params.items()}
            for name, factor in zip([unknown.name, *partners], factors):
                moved[name][tuple(entry)] *= factor
            yield moved


def own_parameters(program: Program, latent: Latent) -> float:
    """How many numbers describe each class, without its weight."""
    own = (program.unknown(name) for name in dict(latent.axes))
    return (
        sum(unknown.count for unknown in own if not unknown.is_mixing and not unknown.domain.is_bounded) / latent.size
    )


def handicap(problem: Problem, params: Params) -> float:
    """What a maximum must lead by, if a class with a spread of its own rests on a handful of rows.

    Such a likelihood has no bound, so any few rows that happen to lie close together make a local maximum. By chance
    alone they gain up to about log n for each of the class's parameters.
    """
    program, total = problem.program, 0.0
    latents = [latent for latent in program.classes if latent.has_own_spread and not latent.grouping]
    found = memberships(problem, params) if latents else {}
    for latent in latents:
        sizes, count = found[latent.name].sizes, max(2, own_parameters(program, latent))
        few = min(4 + 2 * max(2, count / program.columns), sizes.sum() / latent.size / 4)
        total += ((sizes > 0.5) & (sizes < few)).sum() * count * math.log(sizes.sum())
    return total


def is_confirmed(problem: Problem, sample: InMemory, params: Params) -> bool:
    """Whether an independent evaluation, in many digits, agrees on the rows that rounding would have favoured."""
    logliks = problem.latents(params, sample.rows).logliks
    rows, places = _suspects(sample.rows, logliks)
    found, precise = problem.latents(params, rows).logliks, problem.program.precise_logliks(params, rows)
    is_inflated = (found - precise > 1e-4 * (1 + np.abs(found))) & (precise > -np.inf)
    if problem.program.has_chain:  # a stretch may begin in a state that no whole series could, which proves nothing
        lost = shared_out(sample.rows, logliks)[places] - shared_out(rows, found)
        is_fair = np.add.reduceat(lost, rows.starts) < FALSE_START
        is_inflated = by_row(rows, is_inflated) & is_fair[rows.group]
    return not is_inflated.any() and not np.isposinf(precise).any()


def _suspects(rows: Block, logliks: np.ndarray) -> tuple[Block, np.ndarray]:
    """The likeliest row or group, and some others; of a group or a chain only a few rows. With their places."""
    chosen = np.unique(np.argsort(-logliks)[np.linspace(0, len(logliks) - 1, CHECKED_UNITS).astype(int)])
    if rows.first is None:
        return take(rows, chosen), chosen
    bounds = np.r_[rows.starts, len(rows)]
    starts = chosen if len(logliks) == len(rows) else bounds[chosen]
    ends = np.minimum(starts + CHECKED_ROWS, bounds[np.searchsorted(bounds, starts, "right")])
    pieces = [np.arange(start, end) for start, end in zip(starts, ends)]
    first, places = np.concatenate([piece == piece[0] for piece in pieces]), np.concatenate(pieces)
    return replace(take(rows, places), first=first), places
