"""False maxima: a spread that shrinks to nothing, a class on a handful of rows, an error of rounding."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from emdsl.fit.engine.classes import memberships
from emdsl.fit.engine.problem import NUDGES, Collapse, Point, Problem
from emdsl.fit.engine.program import Latent, Program
from emdsl.rows.backend import Params
from emdsl.rows.blocks import Block
from emdsl.rows.datasets import InMemory
from emdsl.rows.handling import shared_out, take

MAX_ROUNDING = 0.02  # in the objective, past which a spread is down at the last digits of its own values
EXTREME_DECADES = 5  # from one, past which a scale may be on its way to zero or infinity
RESCALING = 30  # the factor by which such a scale is moved
CLEAR_GAIN = 0.5  # in the objective: more than is left to a scale that merely levels off
MAX_PARTNERS = 2  # scales that move with it; each triples the passes
CHECKED_UNITS, CHECKED_ROWS = 3, 4  # groups or rows that are worked out again, and the rows of each group
FALSE_START = 300  # lost by opening a chain in mid-series. The finite stand-in for the log of zero costs about 700


def check_bounded(problem: Problem, point: Point) -> None:
    """Raises where a spread has fallen to the rounding level of its own values, or is still on its way there."""
    parameters = problem.program.parameters
    if not (problem.program.has_density or any(p.has_prior for p in parameters)):
        return
    nudges = NUDGES if any(p.domain.is_scale and p.is_numeric for p in parameters) else NUDGES[:1]
    if not problem.resolves(point, MAX_ROUNDING + 1e3 * problem.noise(point), nudges):
        raise Collapse(point.params)
    for params in _rescalings(problem.program, point.params):
        if problem.at(params).objective > point.objective + CLEAR_GAIN:
            raise Collapse(point.params)


def _rescalings(program: Program, params: Params) -> Iterator[Params]:
    """Yields the values with each extreme scale moved up and down, alone and with others.

    Newton's method gives up on a shape near 1e9, long before rounding shows, and the rate may have to move with it.
    """
    scales = [p for p in program.parameters if p.domain.is_scale and not p.domain.axes and not p.is_mixing]
    for parameter in [p for p in scales if p.is_numeric]:
        partners = [p.name for p in scales if p.shape == parameter.shape and p is not parameter][:MAX_PARTNERS]
        choices = [(RESCALING, 1 / RESCALING), *[(1, RESCALING, 1 / RESCALING)] * len(partners)]
        extreme = np.argwhere(np.abs(np.log10(params[parameter.name])) > EXTREME_DECADES)
        for entry, factors in itertools.product(extreme, itertools.product(*choices)):
            moved = {name: np.array(value) for name, value in params.items()}
            for name, factor in zip([parameter.name, *partners], factors):
                moved[name][tuple(entry)] *= factor
            yield moved


def parameters_per_class(program: Program, latent: Latent) -> float:
    """Counts the numbers that describe each class, without its weight."""
    indexed = map(program.parameter, dict(latent.axes))
    return sum(p.count for p in indexed if not p.is_mixing and not p.domain.is_bounded) / latent.size


def handicap(problem: Problem, params: Params) -> float:
    """Returns the lead that a maximum needs, if a class with a spread of its own rests on a handful of rows.

    Such a likelihood has no bound, so any few rows that happen to lie close together make a local maximum. By chance
    alone they gain up to about log n for each of the class's parameters.
    """
    program, total = problem.program, 0.0
    latents = [latent for latent in program.classes if latent.has_own_spread and not latent.grouping]
    classes = memberships(problem, params) if latents else {}
    for latent in latents:
        sizes, count = classes[latent.name].sizes, max(2, parameters_per_class(program, latent))
        few = min(4 + 2 * max(2, count / program.columns), sizes.sum() / latent.size / 4)
        total += ((sizes > 0.5) & (sizes < few)).sum() * count * math.log(sizes.sum())
    return total


def is_confirmed(problem: Problem, sample: InMemory, params: Params) -> bool:
    """Tells whether an independent evaluation, in many digits, agrees on the rows that rounding would favour."""
    logliks = problem.latents(params, sample.rows).logliks
    rows, places = _suspects(sample.rows, logliks)
    latents = problem.latents(params, rows)
    if latents.leaves_flat_values_open:  # so these rows have no likelihood
        return True
    computed, precise = latents.logliks, problem.program.model.precise_logliks(params, rows)
    if len(precise) == 1:  # latents that are solved together have one total, whose error any unit may have caused
        precise = computed + (precise - computed.sum())
    is_fair = np.array(True)
    if problem.program.independence.is_ordered:
        # Only a whole stretch has a value, as its first rows may be flat. It may also begin in a state that no whole
        # series could, which proves nothing.
        shares = shared_out(sample.rows, logliks)[places], shared_out(rows, computed), shared_out(rows, precise)
        within, computed, precise = np.add.reduceat(shares, rows.starts, 1)
        is_fair = within - computed < FALSE_START
    is_inflated = (computed - precise > 1e-4 * (1 + np.abs(computed))) & (precise > -np.inf)
    return not (is_inflated & is_fair).any() and not np.isposinf(precise).any()


def _suspects(rows: Block, logliks: np.ndarray) -> tuple[Block, np.ndarray]:
    """Returns the likeliest row or group and some others, cut to a few rows each, with the rows' places."""
    chosen = np.unique(np.argsort(-logliks)[np.linspace(0, len(logliks) - 1, CHECKED_UNITS).astype(int)])
    if rows.first is None:
        return take(rows, chosen), chosen
    bounds = np.r_[rows.starts, len(rows)]
    starts = chosen if len(logliks) == len(rows) else bounds[chosen]
    ends = np.minimum(starts + CHECKED_ROWS, bounds[np.searchsorted(bounds, starts, "right")])
    pieces = [np.arange(start, end) for start, end in zip(starts, ends)]
    first, places = np.concatenate([piece == piece[0] for piece in pieces]), np.concatenate(pieces)
    return replace(take(rows, places), first=first), places
