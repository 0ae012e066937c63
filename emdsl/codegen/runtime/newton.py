"""Newton's method, for the parameters that have no formula.

`q(params, along)` returns the terms of Q that hold them. Given directions it returns their slope and curvature along
those too, or with `curved=False` the slope alone. The first `batch` axes of the parameters run over problems that are
separate, and are solved side by side.
"""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from emdsl.language.domains.domain import Domain, Terms
from emdsl.numerics.matrices import LARGE, solve, spectrum, symmetric
from emdsl.rows.blocks import Arrays

# Eigenvalues of a curvature whose diagonal is one.
NEARLY_FLAT = 1e-9  # below this, a step would lose half its digits
ABOVE_ROUNDING = 1e-11  # no rounding error is as large
ROUNDING = 1e-15  # a smaller one says nothing

BLOCKED = 1e-3  # of a step: with less room than this, a parameter is on its edge
TO_EDGE = 0.999  # of the way to an edge, at most, in one step
NOISE = 1e-14  # of Q's size: what rounding does to its value
NO_GAIN = 1e-10
NEGLIGIBLE = 1e-30  # as a share of a step
ODD_LENGTH = 0.7371  # any that is no power of two, and so rounds differently
NUDGE = 1e-6  # of a parameter, over which a slope is differenced


def newton(q: Terms, params: Arrays, unknowns: dict[str, Domain], batch: int, steps: int = 100) -> list[np.ndarray]:
    """Returns the unknowns' values at the maximum of Q. Each step is shortened until Q does not fall."""
    for name, domain in unknowns.items():
        q, params = domain.restricted(q, name, batch), params | {name: domain.inside(params[name])}
    for _ in range(steps):
        value, gain, change, room = newton_step(q, params, unknowns, batch, is_damped=steps > 1)
        noise = NOISE * (1 + np.abs(value))
        length = np.where(gain > 1e-10 * noise, 1.0, 0.0)
        # A long step for no gain is on its way to infinity, where the slope is rounding and the next would be a leap.
        if (is_level := (gain < NO_GAIN) & (length > 0)).any():
            before = size_of({name: params[name] for name in unknowns}, batch)
            length = np.where(is_level & (size_of(change(length), batch) > 1.01 * before), 0.0, length)
        while length.any():
            moved = params | change(length)
            try:
                falls = ~(q(moved, None)["value"] >= value - noise) & (length > 0)
            except np.linalg.LinAlgError:
                falls = length > 0
            if not falls.any():
                params = moved
                break
            shorter = np.minimum(length, np.maximum(room, BLOCKED * length)) / 3
            length = np.where(falls, np.where((shorter * gain > noise) & (shorter > NEGLIGIBLE), shorter, 0), length)
        if not (length * gain > 100 * noise).any():
            break
    return [params[name] for name in unknowns]


def differenced_terms(function: Callable, params: Arrays, along: Arrays | None) -> dict:
    """Stands for `q`, given a function that returns only a value and its gradient."""
    value, gradient = function(params)
    if along is None:
        return {"value": value}

    def slope(gradient: Arrays) -> np.ndarray:
        return np.sum([np.tensordot(gradient[name], moves, moves.ndim - 1) for name, moves in along.items()], 0)

    def change(at: int, length: float) -> np.ndarray:
        with suppress(np.linalg.LinAlgError):
            return slope(function(params | {n: params[n] + length * along[n][..., at] for n in along})[1]) - here
        return here * np.nan

    here, curvature = slope(gradient), list[np.ndarray]()
    sizes = {name: np.where(params[name] == 0, 1, np.abs(params[name]))[..., None] for name in along}
    speeds = np.vstack([np.abs(along[name] / sizes[name]).reshape(-1, len(here)) for name in along]).max(0)
    for at, length in enumerate(NUDGE / np.where(speeds > 0, speeds, 1)):
        for _ in range(5):  # past an edge it turns back, and if the change is lost in rounding it goes further
            curvature[at:] = [(difference := change(at, length)) / length]
            if not np.isfinite(difference).all():
                length /= -2
            elif abs(difference[at]) <= NEARLY_FLAT * abs(here[at]) + NOISE**1.5 / abs(length):
                length *= 1e4
            else:
                break
    return {"value": value, "slope": here, "curvature": symmetric(np.nan_to_num(curvature))}


def size_of(params: Arrays, batch: int) -> np.ndarray:
    return sum((np.abs(value).sum(tuple(range(batch, np.ndim(value)))) for value in params.values()), np.zeros(()))


def newton_step(q: Terms, params: Arrays, unknowns: dict[str, Domain], batch: int, is_damped: bool) -> tuple:
    """Returns Q's value, a step's promised gain, the parameters after any share of it, and the share that fits."""
    along, down, up = directions(params, unknowns, batch)
    terms = q(params, along)
    usable = np.isfinite(terms["curvature"]).all((-2, -1)) & np.isfinite(terms["slope"]).all(-1)
    slope = np.where(np.expand_dims(usable, -1), terms["slope"], 0)
    information = np.where(np.expand_dims(usable, (-2, -1)), -terms["curvature"], 0)
    entries, diagonal = np.arange(slope.shape[-1]), information.diagonal(0, -2, -1)
    # Over many steps, scales of which only a product matters would drift apart, so each step is held back by the
    # edge ahead of it (Coleman and Li). A single step is not, since a bold one finds more maxima.
    ahead = np.where(slope > 0, up, down)
    drag = np.divide(np.abs(slope), ahead, out=np.zeros_like(slope), where=is_damped & (ahead > 0))

    def solved(is_free: np.ndarray) -> np.ndarray:
        matrix = information * (is_free[..., None] & is_free[..., None, :])
        matrix[..., entries, entries] = np.where(is_free, diagonal + drag, 1)
        values, basis = spectrum(matrix)
        sizes, step = np.where(values == 0, np.inf, np.abs(values)), np.zeros_like(slope)
        if doubtful := (sizes < NEARLY_FLAT).sum(-1).max():
            # Of very many directions, only the weakest are measured again.
            weak = np.argsort(sizes, -1)[..., :doubtful] if len(entries) >= LARGE else entries + 0 * is_free
            axes = np.take_along_axis(basis, weak[..., None, :], -1) * is_free[..., None]
            step = refined_step(q, params, along, axes, np.take_along_axis(np.abs(values), weak, -1), drag, batch)
            np.put_along_axis(sizes, weak, np.inf, -1)
        shares = (slope * is_free)[..., None, :] @ basis / sizes[..., None, :]
        return (step + (basis @ shares.mT)[..., 0]) * is_free

    # What would run into an edge by itself goes most of the way there, and the others are solved for without it.
    pinned = np.abs(slope) > ahead * np.abs(diagonal)
    # What the others would push through an edge that it is already on stays there.
    is_free = ~pinned
    step = solved(is_free)
    while (blocked := np.where(step > 0, up, down) < BLOCKED * np.abs(step)).any():
        is_free = is_free & ~blocked
        step = solved(is_free)
    step = np.where(pinned, np.sign(slope) * ahead, step)

    def change(length: np.ndarray) -> Arrays:
        taken = np.clip(length[..., None] * step, -TO_EDGE * down, TO_EDGE * up)[..., None]
        moved = {name: params[name] + combined(along[name], taken, batch)[..., 0] for name in along}
        return {name: domain.inside(moved[name]) for name, domain in unknowns.items()}

    room = np.fmin.reduce(np.where(step > 0, up, down) / np.abs(step), -1, initial=1)
    return terms["value"], (slope * step).sum(-1) / 2, change, room


def refined_step(
    q: Terms, params: Arrays, along: Arrays, basis: np.ndarray, sizes: np.ndarray, drag: np.ndarray, batch: int
) -> np.ndarray:
    """Returns a step after pulling apart nearly parallel directions, as of an intercept and a timestamp.

    That also blows up the rounding errors along a direction that is exactly flat. They are told from a true curvature
    by coming out differently when the direction is given another length, and no step is taken along them.
    """
    basis = basis / np.sqrt(np.maximum(sizes, ROUNDING))[..., None, :]

    def measured(length: float) -> tuple[np.ndarray, np.ndarray]:
        terms = q(params, {name: combined(along[name], length * basis, batch) for name in along})
        return np.nan_to_num(terms["slope"]) / length, -np.nan_to_num(terms["curvature"]) / length**2

    slope, information = measured(1)
    diagonal = information.diagonal(0, -2, -1)
    real = np.abs(diagonal) > NEARLY_FLAT
    if (real & (sizes < ABOVE_ROUNDING)).any():
        error = np.abs(measured(ODD_LENGTH)[1].diagonal(0, -2, -1) - diagonal)
        is_near_rounding = np.abs(diagonal) * np.maximum(sizes, ROUNDING) <= 10 * ROUNDING
        tolerance = np.where(is_near_rounding, 1e-5, 3e-2)  # there a chance agreement would mean a huge step
        real &= (sizes >= ABOVE_ROUNDING) | (error < tolerance * np.abs(diagonal))
    information = information + basis.mT @ (drag[..., None] * basis)
    return (basis @ solve(information * real[..., None] * real[..., None, :], slope * real)[..., None])[..., 0]


def directions(params: Arrays, unknowns: dict[str, Domain], batch: int) -> tuple[Arrays, np.ndarray, np.ndarray]:
    """Returns the tangents of all the unknowns in one numbering, and how far each can go down and up."""
    tangents, down, up = zip(*(domain.tangents(np.asarray(params[name]), batch) for name, domain in unknowns.items()))
    ends = np.cumsum([moves.shape[-1] for moves in tangents])
    along = {}
    for name, moves, end in zip(unknowns, tangents, ends):
        along[name] = np.zeros((*moves.shape[:-1], ends[-1]))
        along[name][..., end - moves.shape[-1] : end] = moves
    return along, np.concatenate(down, -1), np.concatenate(up, -1)


def combined(along: np.ndarray, weights: np.ndarray, batch: int) -> np.ndarray:
    """Combinations [*batch, A, B] of directions."""
    flat = along.reshape(*along.shape[:batch], math.prod(along.shape[batch:-1]), along.shape[-1])
    return (flat @ weights).reshape(*along.shape[:-1], weights.shape[-1])
