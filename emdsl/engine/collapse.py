"""Maxima that are none: a spread that shrinks to nothing, a class on a handful of rows, an error of rounding."""

import itertools
import math

import numpy as np

from emdsl.engine.classes import memberships
from emdsl.engine.datasets import InMemory, take
from emdsl.engine.problem import Collapse, Point, Problem
from emdsl.engine.program import Latent, Params, Program
from emdsl.runtime.blocks import Block

MAX_ROUNDING = 0.02  # in the objective, past which a spread is down at the last digits of its own values
CHECKED_UNITS, CHECKED_ROWS = 3, 4  # groups or rows that are worked out again, and the rows of each group


def check_bounded(problem: Problem, point: Point) -> None:
    """Raises where a spread has fallen to the rounding level of its own values, or is still on its way there."""
    unknowns = problem.program.unknowns
    if not (problem.program.has_density or any(unknown.has_prior for unknown in unknowns)):
        return
    # Rounding errors are coarse, and one nudge may happen to leave them as they were.
    for strength in (1, -2, 3) if any(unknown.is_scale and unknown.is_numeric for unknown in unknowns) else (1,):
        if not problem.rounding(point, strength) < MAX_ROUNDING + 1e3 * problem.noise(point):
            raise Collapse(point.params)

    # Newton's method gives up on a shape near 1e9, long before that. Other scales may have to move with it.
    scales = [u for u in unknowns if u.is_scale and u.kind == "interval" and not u.is_mixing]
    for unknown in (u for u in scales if u.is_numeric):
        for entry in map(tuple, np.argwhere(np.abs(np.log10(point.params[unknown.name])) > 5)):
            partners = [u.name for u in scales if u.shape == unknown.shape and u is not unknown][:2]
            for factors in itertools.product((30, 1 / 30), *[(1, 30, 1 / 30)] * len(partners)):
                params = {name: np.array(value) for name, value in point.params.items()}
                for name, factor in zip([unknown.name, *partners], factors):
                    params[name][entry] *= factor
                if problem.at(params).objective > point.objective + 0.5:
                    raise Collapse(point.params)


def own_parameters(program: Program, latent: Latent) -> float:
    """How many numbers describe each class, without its weight."""
    own = (program.unknown(name) for name in dict(latent.axes))
    return sum(unknown.count for unknown in own if not unknown.is_mixing and not unknown.is_bounded) / latent.size


def handicap(problem: Problem, params: Params) -> float:
    """What a maximum must lead by, if a class with a spread of its own rests on a handful of rows.

    Such a likelihood has no bound, so any few rows that happen to lie close together make a local maximum. By chance
    alone they gain up to about log n for each of the class's parameters.
    """
    program, total = problem.program, 0.0
    latents = [latent for latent in program.classes if latent.has_own_spread and not latent.per_group]
    found = memberships(problem, params) if latents else {}
    for latent in latents:
        sizes, count = found[latent.name].sizes, max(2, own_parameters(program, latent))
        few = min(4 + 2 * max(2, count / program.columns), sizes.sum() / latent.size / 4)
        total += ((sizes > 0.5) & (sizes < few)).sum() * count * math.log(sizes.sum())
    return total


def is_confirmed(problem: Problem, sample: InMemory, params: Params) -> bool:
    """Whether an independent evaluation, in many digits, agrees on the rows that rounding would have favoured."""
    rows = _suspects(problem, sample.rows, params)
    fast, precise = problem.latents(params, rows)["#loglik"], problem.program.precise_logliks(params, rows)
    # A stretch of a chain may begin in a state that no whole series could, so an impossible row proves nothing.
    is_inflated = (fast - precise > 1e-4 * (1 + np.abs(fast))) & (precise > -np.inf)
    return not is_inflated.any() and not np.isposinf(precise).any()


def _suspects(problem: Problem, rows: Block, params: Params) -> Block:
    """The likeliest row or group, and some others; of a group or a chain only a few rows."""
    logliks = problem.latents(params, rows)["#loglik"]
    chosen = np.unique(np.argsort(-logliks)[np.linspace(0, len(logliks) - 1, CHECKED_UNITS).astype(int)])
    if "#first" not in rows:
        return take(rows, chosen)
    bounds = np.r_[np.flatnonzero(rows["#first"]), len(rows["#first"])]
    starts = chosen if len(logliks) == len(rows["#first"]) else bounds[chosen]
    ends = np.minimum(starts + CHECKED_ROWS, bounds[np.searchsorted(bounds, starts, "right")])
    pieces = [np.arange(start, end) for start, end in zip(starts, ends)]
    first = np.concatenate([piece == piece[0] for piece in pieces])
    return take(rows, np.concatenate(pieces)) | {"#first": first}
