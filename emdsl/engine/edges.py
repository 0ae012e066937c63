"""The edges of the parameter space: collapses, estimates of exactly 0 or 1, and scales that run to zero or infinity."""

import itertools
from dataclasses import dataclass

import numpy as np

from emdsl.engine import dials
from emdsl.engine.problem import Collapse, Point, Problem
from emdsl.engine.program import Params, Program, Unknown

EPSILON = np.finfo(float).eps
FLAT = 1e-3  # a change in the objective too small to mean anything


@dataclass(frozen=True)
class Edge:
    name: str
    entry: tuple[int, ...]
    is_infinite: bool


def check_bounded(problem: Problem, point: Point) -> None:
    """Raises where a spread has fallen to the rounding level of its own values, or is still on its way there."""
    unknowns = problem.program.unknowns
    if not any(unknown.is_scale for unknown in unknowns):
        return
    # Rounding errors are coarse, and one nudge may happen to leave them as they were.
    for strength in (1, -2, 3) if any(unknown.is_scale and unknown.is_numeric for unknown in unknowns) else (1,):
        nudged = {u.name: point.params[u.name] * (1 + strength * EPSILON * _ulps(u)) for u in unknowns}
        if not abs(problem.at(nudged).objective - point.objective) < 0.02 + 1e3 * problem.noise(point):
            raise Collapse(point.params)

    # Newton's method gives up on a shape near 1e9, long before that. Other scales may have to move with it.
    scales = [u for u in unknowns if u.is_scale and u.kind == "interval" and not u.is_mixing]
    for unknown in (u for u in scales if u.is_numeric):
        for entry in map(tuple, np.argwhere(np.abs(np.log10(point.params[unknown.name])) > 5)):
            partners = [u.name for u in scales if u.shape == unknown.shape and u is not unknown][:2]
            for factors in itertools.product((30, 1 / 30), *[(1, 30, 1 / 30)] * len(partners)):
                params = point.params
                for name, factor in zip([unknown.name, *partners], factors):
                    params = dials.Dial(name, entry, np.multiply).turned(params, factor)
                if problem.at(params).objective > point.objective + 0.5:
                    raise Collapse(point.params)


def _ulps(unknown: Unknown) -> np.ndarray | int:
    if unknown.kind == "covariance":
        return 256 * np.eye(unknown.shape[-1])
    return 64 if unknown.is_scale and unknown.is_numeric else 4 * (unknown.is_real or unknown.is_scale)


def _bounded(program: Program) -> list[Unknown]:
    return [u for u in program.unknowns if u.kind != "covariance" and np.isfinite([u.low, u.high]).all()]


def softened(program: Program, params: Params, margin: float) -> Params:
    """Probabilities at least this far from 0 and 1, from which EM could never move them."""
    moved = dict(params)
    for unknown in _bounded(program):
        room = margin * (unknown.high - unknown.low)
        moved[unknown.name] = _in_domain(
            unknown, np.clip(params[unknown.name], unknown.low + room, unknown.high - room)
        )
    return moved


def _in_domain(unknown: Unknown, value: np.ndarray) -> np.ndarray:
    return (
        value * unknown.slots / (value * unknown.slots).sum(-1, keepdims=True) if unknown.kind == "simplex" else value
    )


def is_near_edge(program: Program, params: Params, margin: float) -> bool:
    moved = softened(program, params, margin)
    return any(
        not np.allclose(moved[u.name], params[u.name], 0, margin * (u.high - u.low) / 2) for u in _bounded(program)
    )


def snapped(problem: Problem, point: Point) -> Point:
    """EM only approaches an edge. What is close to one and still heading for it is put there, if that does no harm."""
    following = problem.update(point) if is_near_edge(problem.program, point.params, 1e-4) else None
    for margin in (1e-4, 1e-7, 1e-12) if following else ():
        params = dict(point.params)
        for unknown in _bounded(problem.program):
            assert following
            value = params[unknown.name]
            for edge in (unknown.low, unknown.high)[: 1 if unknown.kind == "simplex" else 2]:
                gap = np.abs(value - edge) / (unknown.high - unknown.low)
                heading = np.abs(following[unknown.name] - edge) < 0.9999 * np.abs(value - edge)
                value = np.where((gap < margin) & heading | (gap < 1e-13), edge, value)
            params[unknown.name] = _in_domain(unknown, value)
        if (new := problem.at(params)).objective >= point.objective - problem.noise(point):
            return new
    return point


def pushed(problem: Problem, point: Point, start: Params, tol: float) -> tuple[Point, list[Edge]]:
    """Each scale that can lie on a plateau is tried at other powers of ten, and moved to the best."""
    program, edges = problem.program, []
    for unknown in program.unknowns:
        can_level_off = (
            unknown.is_mixing if unknown.kind == "covariance" else program.has_continuous or unknown.is_numeric
        )
        for dial in dials.each(unknown) if unknown.is_scale and can_level_off else ():
            size, before = (_size(unknown, params[unknown.name][dial.entry]) for params in (point.params, start))
            onward = 10.0 if size > before else 0.1
            probes = (problem.at(dial.turned(point.params, factor)) for factor in (onward, 1 / onward))
            if not any(probe.objective > point.objective - FLAT for probe in probes):
                continue
            found = dials.scan(problem, point, dial, 1, 14)
            best = max(other.objective for other in found.values())
            near = [power for power, other in found.items() if other.objective >= max(best - tol, point.objective)]
            power = min(near, key=abs)
            point, outer = found[power], found.get(power + round(np.log10(onward)))
            if (
                outer is None
                or outer.objective > best - FLAT
                or sum(p.objective > best - 10 * FLAT for p in found.values()) > 2
            ):
                edges.append(Edge(unknown.name, dial.entry, onward > 1 and unknown.kind != "covariance"))
    return point, list(dict.fromkeys(edges))


def _size(unknown: Unknown, value: np.ndarray) -> float:
    return float(np.linalg.det(value) if unknown.kind == "covariance" else value)


def runaways(problem: Problem, small: Problem, point: Point) -> list[Edge]:
    """Coefficients that can grow at no cost but not be done without, as where a covariate separates outcomes."""
    names = [u.name for u in problem.program.unknowns if u.is_real and u.is_numeric and u.is_smooth]
    entries = [(name, entry) for name in names for entry in np.ndindex(point.params[name].shape)]
    by_class = [
        [own for own in entries if own[1][:1] in ((), (k,))]
        for k in range(max((e[0] + 1 for _, e in entries if e), default=0))
    ]

    def loss(on: Problem, base: float, chosen: list, factor: float) -> float:
        params = point.params
        for name, entry in chosen:
            params = dials.Dial(name, entry, np.multiply).turned(params, factor)
        return base - on.at(params).objective

    found: list[Edge] = []
    base = small.at(point.params).objective if entries else 0
    for chosen in [[entry] for entry in entries[:100]] + [entries, *by_class] * (len(entries) > 1):
        if (
            any(Edge(name, entry, True) in found for name, entry in chosen)
            or abs(loss(small, base, chosen, 1.7)) > FLAT
        ):
            continue
        growing, shrinking = (loss(problem, point.objective, chosen, factor) for factor in (1.7, 0.05))
        if growing < FLAT and shrinking > 20 * FLAT:
            found += [Edge(name, entry, True) for name, entry in chosen if point.params[name][entry]]
    return found


def unused(problem: Problem, point: Point) -> list[Edge]:
    """On a simplex, an entry times its slope is its expected count."""
    tables = [u for u in problem.program.unknowns if u.kind == "simplex" and len(u.shape) > 1 and not u.is_numeric]
    score = problem.score(point) if tables else {}
    totals = {u.name: (point.params[u.name] * score[u.name]).sum(-1) for u in tables}
    return [
        Edge(name, tuple(entry), False)
        for name, total in totals.items()
        for entry in np.argwhere(total < 1e-6).tolist()
    ]
